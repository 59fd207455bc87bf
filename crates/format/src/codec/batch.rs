//! A batch: everything that one flush wrote, in a chunk that is sound as a whole or not at all.
//!
//! Its frames hold definitions, intervals and, in a large batch, the heap's sites. The intervals then
//! have one heap row a thread, so that a timeline can be drawn without decoding any site. The extras of
//! its intervals, if it has any, come last.

use std::io;
use std::ops::Range;

use super::catalog::{Catalog, MAX_INDEX};
use super::definitions::{Definitions, Dictionary};
use super::extras::get_series;
use super::frame::Frame;
use super::rows::{get_rows, get_tables, put_rows, put_tables};
use super::site_sizes;
use super::tables::{Packer, Unpacker, put_varint};
use crate::error::{Checked, ensure};
use crate::extras::Extra;
use crate::index::{Detail, Digest};
use crate::stored::Version;
use crate::{Interval, SiteSizeRow, parallel};

/// Sites get a frame of their own from this many rows on, where they outnumber their sums this far.
const APART_ROWS: usize = 1_024;
const APART_RATIO: usize = 16;
/// Encoding this many takes far longer than starting a thread.
const THREAD_ROWS: usize = 4_096;

/// What a batch says about itself before anything is decompressed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Outline {
    /// From its first interval to after its last; empty if it has none.
    pub(crate) range: Range<u64>,
    /// The rows of heap, mappings and sizes by site.
    pub(crate) rows: [u64; 3],
}

/// What a writer has gathered for a batch.
pub(crate) struct Pending<'a> {
    pub(crate) outline: &'a Outline,
    pub(crate) definitions: &'a Definitions,
    pub(crate) intervals: &'a [Interval],
    /// One for each interval.
    pub(crate) digests: &'a [Digest],
    /// For each interval, its extras, folded.
    pub(crate) series: &'a [Vec<Extra>],
    /// Sorted and summed.
    pub(crate) site_sizes: &'a [SiteSizeRow],
}

impl Pending<'_> {
    pub(crate) fn encode(&self, dictionary: &mut Dictionary, catalog: &Catalog) -> io::Result<Vec<u8>> {
        let Outline { range, rows } = self.outline;
        let definitions = || {
            let mut packer = Packer::default();
            if self.definitions.len() > 0 {
                self.definitions.put(&mut packer, dictionary, &catalog.layouts);
            }
            packer.frame()
        };
        // The user waits for the last batch of a run.
        let is_large = self.definitions.len().min(rows[0] as usize) >= THREAD_ROWS;
        let (tables, definitions) = parallel::both(is_large, || self.encode_tables(catalog), definitions);
        let mut payload = Vec::new();
        [range.start, range.end - range.start]
            .iter()
            .chain(rows)
            .for_each(|number| put_varint(&mut payload, *number));
        Ok([payload, definitions?, tables?, self.encode_series(catalog)?].concat())
    }

    fn encode_series(&self, catalog: &Catalog) -> io::Result<Vec<u8>> {
        let mut rows = Vec::new();
        for (interval, extras) in self.intervals.iter().zip(self.series) {
            rows.extend(extras.iter().map(|extra| (interval.index - self.outline.range.start, extra)));
        }
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        rows.sort_by(|(_, a), (_, b)| a.order(b));
        let mut packer = Packer::default();
        catalog.layouts.put_rows(&mut packer, rows);
        packer.frame()
    }

    /// The frames of intervals and sites.
    fn encode_tables(&self, catalog: &Catalog) -> io::Result<Vec<u8>> {
        let ([mut intervals, mut sites], rows) = (<[Packer; 2]>::default(), self.outline.rows);
        let heap = self.intervals.iter().map(|interval| &interval.heap[..]);
        let by_thread = self.digests.iter().map(|digest| &digest.sums.heap[..]);
        if rows[0] as usize >= APART_ROWS.max(APART_RATIO * by_thread.clone().map(<[_]>::len).sum::<usize>())
        {
            put_tables(&mut intervals, self.intervals, by_thread, &[]);
            put_rows(&mut sites, heap, catalog.contexts());
            site_sizes::put(&mut sites, self.site_sizes, self.intervals, catalog);
        } else if !(self.intervals.is_empty() && self.site_sizes.is_empty()) {
            put_tables(&mut intervals, self.intervals, heap, catalog.contexts());
            site_sizes::put(&mut intervals, self.site_sizes, self.intervals, catalog);
        }
        Ok([intervals.frame()?, sites.frame()?].concat())
    }
}

pub(crate) struct Batch<'a> {
    pub(crate) outline: Outline,
    definitions: Frame<'a>,
    intervals: Frame<'a>,
    sites: Frame<'a>,
    /// Whatever follows those.
    rest: &'a [u8],
}

impl<'a> Batch<'a> {
    pub(crate) fn parse(version: Version, payload: &'a [u8]) -> Checked<Self> {
        let Version::One = version;
        let mut input = Unpacker::plain(payload);
        let (start, length) = (input.number()?, input.number()?);
        ensure(start.saturating_add(length) <= MAX_INDEX, "an interval lies absurdly late")?;
        let outline = Outline {
            range: start..start + length,
            rows: [input.number()?, input.number()?, input.number()?],
        };
        let rest = &mut input.rest();
        Ok(Self {
            outline,
            definitions: Frame::take(rest)?,
            intervals: Frame::take(rest)?,
            sites: Frame::take(rest)?,
            rest,
        })
    }

    pub(crate) fn has_definitions(&self) -> bool {
        !self.definitions.is_empty()
    }

    pub(crate) fn definitions(
        &self,
        dictionary: &mut Dictionary,
        catalog: &mut Catalog,
    ) -> Checked<Definitions> {
        if !self.has_definitions() {
            return Ok(Definitions::default());
        }
        self.definitions.unpack(|input| Definitions::get(input, dictionary, &mut catalog.layouts))
    }

    /// The extras of its intervals, of one kind or of all, each with its interval's index.
    pub(crate) fn series(&self, kind: Option<u32>, catalog: &Catalog) -> Checked<Vec<(u64, Extra)>> {
        let Some(frame) = Frame::take_optional(&mut { self.rest })? else { return Ok(Vec::new()) };
        let (rows, range) = (frame.unpack(|input| get_series(input, kind, catalog))?, &self.outline.range);
        ensure(
            rows.iter().all(|(at, _)| *at < range.end - range.start),
            "an interval lies outside its chunk",
        )?;
        Ok(rows.into_iter().map(|(at, row)| (range.start + at, row)).collect())
    }

    /// Gives sizes by site only at [`Detail::SiteSizes`].
    pub(crate) fn rows(
        &self,
        detail: Detail,
        catalog: &Catalog,
    ) -> Checked<(Vec<Interval>, Vec<SiteSizeRow>)> {
        if self.intervals.is_empty() {
            return Ok(Default::default());
        }
        let sizes = |input: &mut Unpacker, intervals: &[Interval]| match detail {
            Detail::SiteSizes => site_sizes::get(input, intervals, catalog),
            _ => Ok(Vec::new()),
        };
        self.intervals.unpack(|input| {
            let mut intervals =
                get_tables(input, if self.sites.is_empty() { catalog.contexts() } else { &[] })?;
            for interval in &intervals {
                ensure(self.outline.range.contains(&interval.index), "an interval lies outside its chunk")?;
                catalog.check_interval(interval)?;
            }
            let site_sizes = if self.sites.is_empty() {
                sizes(input, &intervals)?
            } else if detail == Detail::Threads {
                Vec::new()
            } else {
                self.sites.unpack(|input| {
                    for (rows, interval) in
                        get_rows(input, intervals.len(), catalog.contexts())?.into_iter().zip(&mut intervals)
                    {
                        catalog.check_sites(&rows)?;
                        interval.heap = rows;
                    }
                    sizes(input, &intervals)
                })?
            };
            Ok((intervals, site_sizes))
        })
    }
}
