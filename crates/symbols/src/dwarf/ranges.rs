//! Values by address range. Ranges may overlap.

use gimli::Range;

pub(super) struct RangeMap<T> {
    /// Sorted by start. The number is the highest end of this and all earlier ranges.
    entries: Vec<(Range, u64, T)>,
}

/// Linkers point the ranges of code that they dropped at 0 or 1.
fn is_live(range: &Range) -> bool {
    1 < range.begin && range.begin < range.end
}

impl<T> RangeMap<T> {
    pub(super) fn new(mut ranges: Vec<(Range, T)>) -> Self {
        ranges.retain(|(range, _)| is_live(range));
        ranges.sort_by_key(|(range, _)| range.begin);
        let mut reach = 0;
        let entries = ranges.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            (range, reach, value)
        });
        Self { entries: entries.collect() }
    }

    /// The values whose range holds `address`, latest start first.
    pub(super) fn holders(&self, address: u64) -> impl Iterator<Item = &T> {
        let before = &self.entries[..self.entries.partition_point(|(range, ..)| range.begin <= address)];
        let reaching = before.iter().rev().take_while(move |(_, reach, _)| *reach > address);
        reaching.filter(move |(range, ..)| address < range.end).map(|(.., value)| value)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(.., value)| value)
    }
}
