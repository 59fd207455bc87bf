//! Named moments, and the intervals that were ended early for them.

use super::{Extras, Time};
use crate::{Header, ProcessId, extra_kind};

extra_kind! {
    /// A moment that a program or a user has named. The figures at it are exact if an interval ends there.
    pub struct Mark = 35 in Definitions {
        at: Time,
        name: String,
        /// `None` for one from outside.
        process: Option<ProcessId>,
    }
}

extra_kind! {
    /// Says that an interval ended early, and so that the next one began early.
    pub struct Cut = 36 in Definitions {
        at: Time,
        /// Where its index alone would have it end.
        planned: Time,
    }
}

/// When intervals begin. Boundary `n` is the start of interval `n`, and the end of the one before. It lies
/// at `n` times the interval's length, unless a [`Cut`] has moved it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boundaries {
    interval_ns: u64,
    /// Numbers and times. Both rise.
    moved: Vec<(u64, u64)>,
}

impl Default for Boundaries {
    fn default() -> Self {
        Self::every(1)
    }
}

impl Boundaries {
    pub fn every(interval_ns: u64) -> Self {
        Self { interval_ns: interval_ns.max(1), moved: Vec::new() }
    }

    pub fn of(header: &Header, extras: &Extras) -> Self {
        let mut boundaries = Self::every(header.interval_ns);
        // A release without cuts carries them into a merge, where they hold for one input only.
        if header.sources.len() <= 1 {
            extras.all::<Cut>().for_each(|cut| boundaries.add(&cut));
        }
        boundaries
    }

    /// A cut that would not keep the boundaries rising is ignored.
    pub fn add(&mut self, cut: &Cut) {
        let (number, at_ns) = (cut.planned.0 / self.interval_ns, cut.at.0);
        let is_next = number > self.moved.last().map_or(0, |(last, _)| *last);
        if is_next && self.time_ns(number - 1) < at_ns && at_ns < self.time_ns(number) {
            self.moved.push((number, at_ns));
        }
    }

    /// The usual length of an interval.
    pub fn interval_ns(&self) -> u64 {
        self.interval_ns
    }

    pub fn time_ns(&self, boundary: u64) -> u64 {
        match self.moved.binary_search_by_key(&boundary, |(number, _)| *number) {
            Ok(found) => self.moved[found].1,
            Err(_) => boundary.saturating_mul(self.interval_ns),
        }
    }

    /// The last boundary that is not after a time.
    pub fn at_or_before(&self, ns: u64) -> u64 {
        let passed = &self.moved[..self.moved.partition_point(|(_, at_ns)| *at_ns <= ns)];
        passed.last().map_or(0, |(number, _)| *number).max(ns / self.interval_ns)
    }

    /// The first boundary that is not before a time.
    pub fn at_or_after(&self, ns: u64) -> u64 {
        ns.checked_sub(1).map_or(0, |earlier| self.at_or_before(earlier).saturating_add(1))
    }

    pub fn has_one_at(&self, ns: u64) -> bool {
        self.time_ns(self.at_or_before(ns)) == ns
    }

    /// The nearest time that has the same place among the intervals, were none of them cut.
    pub fn uncut_ns(&self, ns: u64) -> u64 {
        let planned_ns = self.at_or_before(ns).saturating_mul(self.interval_ns);
        if self.has_one_at(ns) { planned_ns } else { ns.max(planned_ns.saturating_add(1)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut_at(cuts: &[(u64, u64)]) -> Boundaries {
        let mut boundaries = Boundaries::every(100);
        cuts.iter().for_each(|&(at, planned)| boundaries.add(&Cut::new(Time(at), Time(planned))));
        boundaries
    }

    #[test]
    fn times_and_boundaries_lead_to_each_other() {
        let boundaries = cut_at(&[(105, 200), (107, 300), (307, 400), (650, 700)]);
        let times: Vec<_> = (0..10).map(|boundary| boundaries.time_ns(boundary)).collect();
        assert_eq!(times, [0, 100, 105, 107, 307, 500, 600, 650, 800, 900]);
        for ns in 0..900 {
            let (before, after) = (boundaries.at_or_before(ns), boundaries.at_or_after(ns));
            assert_eq!(before as usize, times.iter().rposition(|&time| time <= ns).unwrap());
            assert_eq!(after as usize, times.iter().position(|&time| time >= ns).unwrap());
            let uncut_ns = boundaries.uncut_ns(ns);
            assert_eq!((uncut_ns / 100, uncut_ns.div_ceil(100)), (before, after));
        }
    }

    #[test]
    fn a_cut_that_makes_no_sense_is_ignored() {
        let cuts = [(0, 0), (50, 200), (150, 200), (160, 200), (20, 100), (400, 300), (1, u64::MAX)];
        assert_eq!(cut_at(&cuts), cut_at(&[(150, 200)]));
    }
}
