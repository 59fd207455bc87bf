//! The last chunk. Its payload ends with its own offset, by which it is found from the end of the file.

use std::io::{self, Read, Write};

use crate::chunk::{self, Appender, Chunk, Seal, from_bincode, to_bincode};
use crate::codec::{Frame, Layouts, Packer, Stated};
use crate::error::Checked;
use crate::extras::{Extra, Extras};
use crate::index::StoredEntry;
use crate::source::Source;
use crate::stored::{self, Totals, Version};
use crate::{End, Gaps, Result};

const OFFSET_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 4;

pub(crate) struct Trailer {
    pub(crate) totals: Totals,
    pub(crate) roots: Vec<StoredEntry>,
    pub(crate) gaps: Gaps,
    /// Those of the summary.
    pub(crate) extras: Extras,
}

impl Trailer {
    pub(crate) fn append(self, out: &mut Appender<impl Write>) -> io::Result<()> {
        let Gaps { part_is_missing, unseen_programs } = self.gaps;
        let figures =
            to_bincode(&(self.totals, self.roots, stored::Gaps { part_is_missing, unseen_programs }))?;
        let payload = [figures, put_extras(&self.extras)?, out.position().to_le_bytes().into()].concat();
        out.append(chunk::TRAILER, &payload).map(drop)
    }

    pub(crate) fn decode(chunk: &Chunk) -> Result<Self> {
        let Version::One = chunk.version;
        chunk.decode(|payload| {
            let without_gaps =
                |_| from_bincode(payload).map(|(totals, roots)| (totals, roots, Default::default()));
            let (totals, roots, stored::Gaps { part_is_missing, unseen_programs }) =
                from_bincode(payload).or_else(without_gaps)?;
            let frames = &mut &payload[..payload.len().saturating_sub(OFFSET_BYTES)];
            Frame::take(frames)?;
            let extras = Frame::take_optional(frames)?.map(get_extras).transpose()?.unwrap_or_default();
            Ok(Self { totals, roots, gaps: Gaps { part_is_missing, unseen_programs }, extras })
        })
    }

    /// The sound trailer that a file ends with, if any, and its offset.
    pub(crate) fn find(source: &Source, seal: Seal) -> Option<(Self, u64)> {
        let (size, mut offset) = (source.len().ok()?, [0; OFFSET_BYTES]);
        source.at(size.checked_sub((OFFSET_BYTES + CHECKSUM_BYTES) as u64)?).read_exact(&mut offset).ok()?;
        let offset = Some(u64::from_le_bytes(offset)).filter(|offset| *offset < size)?;
        let chunk = Chunk::read(&mut source.at(offset), offset, seal).ok()??;
        if chunk.kind != chunk::TRAILER || chunk.end != size {
            return None;
        }
        Some((Self::decode(&chunk).ok()?, offset))
    }

    pub(crate) fn end(&self) -> End {
        End { duration_ns: self.totals.duration_ns, exit: self.totals.exit.into() }
    }
}

/// They come with layouts of their own, since whoever reads a summary reads no definitions.
fn put_extras(extras: &Extras) -> io::Result<Vec<u8>> {
    let (mut layouts, mut stated) = (Layouts::default(), Stated::default());
    stated.rows = extras.rows().cloned().collect();
    if stated.rows.is_empty() {
        return Ok(Vec::new());
    }
    for layout in stated.rows.iter().map(Extra::layout) {
        if layouts.admit(layout)? {
            stated.layouts.push(layout.clone());
        }
    }
    let mut packer = Packer::default();
    stated.put(&mut packer, &layouts);
    packer.frame()
}

fn get_extras(frame: Frame) -> Checked<Extras> {
    let mut extras = Extras::default();
    let stated = frame.unpack(|input| Stated::get(input, &mut Layouts::default()))?;
    stated.rows.into_iter().filter(Extra::is_of_summary).for_each(|row| extras.add(row));
    Ok(extras)
}
