//! An addr2line context that sees one unit alone.

use std::sync::Arc;

use addr2line::{Frame, LookupContinuation, LookupResult};
use gimli::{DebugAbbrev, DebugAbbrevOffset, DwAt, DwForm, LittleEndian, Reader, Section as _};

use super::Sections;
use super::units::Unit;
use crate::section::Section;

/// An attribute code that DWARF leaves unused. Like the two that it stands in for, it takes one byte.
const IGNORED: u8 = 0x04;

pub(super) struct Context {
    context: addr2line::Context<Section>,
    split: Option<Arc<Sections>>,
}

impl Context {
    /// `split` is the rest of `unit`, where that is a skeleton.
    pub(super) fn new(unit: &Unit, split: Option<&Unit>) -> Option<Self> {
        let context = addr2line::Context::from_dwarf(alone(unit)?).ok()?;
        Some(Self { context, split: split.and_then(alone).map(Arc::new) })
    }

    /// Innermost first.
    pub(super) fn frames(&self, address: u64) -> Vec<Frame<'_, Section>> {
        self.find_frames(address).unwrap_or_else(|_| {
            // The lines may be sound where the entries are damaged.
            let location = self.context.find_location(address).ok().flatten();
            vec![Frame { dw_die_offset: None, function: None, location }]
        })
    }

    fn find_frames(&self, address: u64) -> gimli::Result<Vec<Frame<'_, Section>>> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Load { continuation, .. } => lookup = continuation.resume(self.split.clone()),
                LookupResult::Output(frames) => break frames?,
            }
        };
        std::iter::from_fn(|| frames.next().transpose()).collect()
    }
}

/// The sections of a file that has no other unit.
#[expect(clippy::arc_with_non_send_sync, reason = "gimli links sections by `Arc`")]
fn alone(unit: &Unit) -> Option<Sections> {
    let (all, header) = (&unit.sections, &unit.parsed.header);
    let mut info = all.debug_info.reader().clone();
    info.skip(header.offset().as_debug_info_offset()?.0).ok()?;
    info.truncate(header.length_including_self()).ok()?;
    let strings = |supplement: &Sections| {
        Arc::new(Sections { debug_str: supplement.debug_str.clone(), ..Sections::default() })
    };
    let mut sections = Sections {
        debug_info: info.into(),
        debug_addr: all.debug_addr.clone(),
        debug_line: all.debug_line.clone(),
        debug_line_str: all.debug_line_str.clone(),
        debug_str: all.debug_str.clone(),
        debug_str_offsets: all.debug_str_offsets.clone(),
        ranges: all.ranges.clone(),
        file_type: all.file_type,
        sup: all.sup().map(strings),
        ..Sections::default()
    };
    let mut table = all.debug_abbrev.reader().clone();
    table.skip(header.debug_abbrev_offset().0).ok()?;
    let table = without_links(table).ok()?;
    let abbreviations = DebugAbbrev::new(&table, LittleEndian).abbreviations(DebugAbbrevOffset(0)).ok()?;
    sections.abbreviations_cache.set::<Section>(header.debug_abbrev_offset(), Arc::new(abbreviations));
    Some(sections)
}

/// A copy of the abbreviations at the start of `table`, in which no entry links to its declaration.
///
/// addr2line follows those links for names, and gives up the function if one leads to a unit that
/// it does not see, as they do after link-time optimisation or `dwz`.
fn without_links(table: Section) -> gimli::Result<Vec<u8>> {
    let (mut rest, mut links) = (table.clone(), Vec::new());
    while !rest.is_empty() && rest.read_uleb128()? != 0 {
        let (_tag, _has_children) = (rest.read_uleb128()?, rest.read_u8()?);
        loop {
            let at = rest.offset_from(&table);
            let (name, form) = (DwAt(rest.read_uleb128_u16()?), DwForm(rest.read_uleb128_u16()?));
            match name {
                gimli::DW_AT_null => break,
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => links.push(at),
                _ => {}
            }
            if form == gimli::DW_FORM_implicit_const {
                rest.skip_leb128()?;
            }
        }
    }
    let mut bytes = table.clone().split(rest.offset_from(&table))?.to_slice()?.into_owned();
    for at in links {
        bytes[at] = IGNORED;
    }
    Ok(bytes)
}
