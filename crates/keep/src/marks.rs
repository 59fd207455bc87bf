//! Which marks stay exact in old time, and what becomes of a flood of them.

use heaplapse_format::extras::{Cut, Mark};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::census::Census;
use crate::grid::Grid;

const PINNED: usize = 128;
/// A program's marks of one family all stay, up to this many. Of any more, each stretch keeps the first.
const FLOOD: usize = 256;

/// `request 17` is no rarer than `request 18`.
fn family(mark: &Mark) -> Vec<&str> {
    let words = mark.name.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}

/// The boundaries that stretches are to end at. Of too many marks, those stay exact that come long after the last
/// of their family, for their age. Of a flood, only the first does.
pub(crate) fn pins(census: &Census) -> Vec<u64> {
    let (mut last_of_family, mut ranked) = (FxHashMap::default(), Vec::new());
    let mut counts = FxHashMap::default();
    for mark in census.marks.iter().filter(|mark| mark.process.is_some()) {
        *counts.entry(family(mark)).or_insert(0) += 1;
    }
    for mark in &census.marks {
        let boundary = census.boundaries.at_or_before(mark.at.0);
        let last = last_of_family.insert(family(mark), boundary);
        let pause = last.map_or(f64::INFINITY, |last: u64| boundary.abs_diff(last) as f64);
        let is_in_flood = last.is_some() && mark.process.is_some() && counts[&family(mark)] > FLOOD;
        if census.boundaries.has_one_at(mark.at.0) && !is_in_flood {
            ranked.push((pause / (census.last_index + 2).saturating_sub(boundary).max(1) as f64, boundary));
        }
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(PINNED).map(|(_, boundary)| boundary).collect()
}

/// What a draft leaves out. It is told of the file's marks and cuts in their order.
pub(crate) struct Surplus {
    /// By their places among the marks.
    marks: FxHashSet<usize>,
    marks_seen: usize,
    /// By the times that they were planned for.
    cuts: FxHashSet<u64>,
}

impl Surplus {
    pub(crate) fn new(census: &Census, grid: &Grid) -> Self {
        let inside = |boundary| grid.stretch_of(boundary).filter(|stretch| stretch.start < boundary);
        let (mut counts, mut kept, mut marks) =
            (FxHashMap::default(), FxHashSet::default(), FxHashSet::default());
        for (place, mark) in census.marks.iter().enumerate().filter(|(_, mark)| mark.process.is_some()) {
            let count = counts.entry(family(mark)).and_modify(|count| *count += 1).or_insert(1);
            let boundary = census.boundaries.at_or_before(mark.at.0);
            let is_exact = census.boundaries.has_one_at(mark.at.0) && inside(boundary).is_none();
            if let Some(stretch) = grid.stretch_of(boundary)
                && !kept.insert((family(mark), stretch.start))
                && !is_exact
                && *count > FLOOD
            {
                marks.insert(place);
            }
        }
        let (mut cuts, mut next_kept_ns) = (FxHashSet::default(), u64::MAX);
        for Cut { at, planned, .. } in census.cuts.iter().rev() {
            // Without it, its boundary must still come before the next.
            if inside(planned.0 / census.boundaries.interval_ns()).is_some() && planned.0 < next_kept_ns {
                cuts.insert(planned.0);
            } else {
                next_kept_ns = at.0;
            }
        }
        Self { marks, marks_seen: 0, cuts }
    }

    pub(crate) fn has_next_mark(&mut self) -> bool {
        self.marks_seen += 1;
        self.marks.contains(&(self.marks_seen - 1))
    }

    pub(crate) fn has_cut(&self, cut: &Cut) -> bool {
        self.cuts.contains(&cut.planned.0)
    }
}
