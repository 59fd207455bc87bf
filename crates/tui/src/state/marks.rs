//! The recording's marks among the viewer's intervals, and the stretches from each to the next.

use std::ops::Range;

use heaplapse_analysis::Recording;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PlacedMark {
    pub(crate) label: String,
    /// The boundaries on either side of it, which are one if it is exact.
    pub(crate) before: u64,
    pub(crate) after: u64,
}

/// In order of time.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Marks(Vec<PlacedMark>);

impl Marks {
    pub(crate) fn of(recording: &Recording) -> Self {
        let boundaries = recording.boundaries();
        let placed = recording.marks().iter().map(|mark| PlacedMark {
            label: mark.label(),
            before: boundaries.at_or_before(mark.at_ns),
            after: boundaries.at_or_after(mark.at_ns),
        });
        Self(placed.collect())
    }

    /// The first at the start of one of these intervals, or inside one.
    pub(crate) fn first_in(&self, intervals: Range<u64>) -> Option<&PlacedMark> {
        let first = self.0.partition_point(|mark| mark.before < intervals.start);
        self.0.get(first).filter(|mark| mark.before < intervals.end)
    }

    pub(crate) fn exactly_at(&self, boundary: u64) -> Option<&PlacedMark> {
        self.first_in(boundary..boundary + 1).filter(|mark| mark.after == boundary)
    }

    /// From the start to the first, from each to the next, and from the last to the end. None is empty, and no
    /// two are the same.
    pub(crate) fn stretches(&self, intervals: u64) -> Vec<Range<u64>> {
        let starts = [0].into_iter().chain(self.0.iter().map(|mark| mark.before));
        let ends = self.0.iter().map(|mark| mark.after.min(intervals)).chain([intervals]);
        let mut stretches: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
        stretches.retain(|stretch| !stretch.is_empty());
        stretches.dedup();
        stretches
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
