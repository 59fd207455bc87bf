//! The old time that `record --keep` has thinned. A *stretch* of it is stored as one interval at its end.

use std::ops::Range;

use heaplapse_format::Header;
use heaplapse_format::extras::{Boundaries, Extras, Stretch};

/// In intervals, in order and apart.
#[derive(Default)]
pub(crate) struct Stretches(Vec<Range<u64>>);

impl Stretches {
    /// A merge of several recordings has none, since those of its inputs overlap.
    pub(crate) fn of(header: &Header, extras: &Extras, boundaries: &Boundaries) -> Self {
        let mut all: Vec<Range<u64>> = Vec::new();
        for Stretch { from, to, .. } in extras.all().filter(|_| header.sources.len() <= 1) {
            let stretch = boundaries.at_or_before(from.0)..boundaries.at_or_before(to.0);
            if !stretch.is_empty() && all.last().is_none_or(|last| last.end <= stretch.start) {
                all.push(stretch);
            }
        }
        Self(all)
    }

    /// The stretch that has an interval, or else that interval alone.
    pub(crate) fn around(&self, index: u64) -> Range<u64> {
        let next = self.0.get(self.0.partition_point(|stretch| stretch.end <= index));
        next.filter(|stretch| stretch.contains(&index)).cloned().unwrap_or(index..index.saturating_add(1))
    }

    /// Whether figures are known at a boundary.
    pub(crate) fn has_boundary(&self, boundary: u64) -> bool {
        self.around(boundary).start == boundary
    }

    /// With the whole of each stretch that it touches.
    pub(crate) fn widen(&self, range: Range<u64>) -> Range<u64> {
        match range.end.checked_sub(1) {
            Some(last) if !range.is_empty() => self.around(range.start).start..self.around(last).end,
            _ => range,
        }
    }
}
