//! Why the workers' figures, the totals and the timeline need not add up to each other.

use super::Worker;
use crate::{Metric, Usage, units};

impl Usage {
    /// Why the timeline ends below what was left behind, if it shows.
    pub fn ends_note(&self) -> Option<String> {
        let (left, last) = (units::size(self.totals.leaked_bytes), units::size(self.totals.live_bytes));
        (left != last).then(|| {
            format!("The processes left {left} behind, each at its own end. The timeline ends at {last}, without those that had ended before.")
        })
    }

    /// What a reader who adds up the columns of `workers` would wonder about.
    pub fn workers_note(&self, workers: &[Worker]) -> Option<String> {
        let peaks = workers.iter().map(|worker| Metric::PeakBytes.weight(&worker.figures));
        let (apart, together) = (peaks.fold(0, u64::saturating_add), self.totals.peak_bytes);
        let peaks = (apart > together && units::size(apart) != units::size(together)).then(|| {
            let (apart, together) = (units::size(apart), units::size(together));
            format!("The workers peak at different times: their peaks add up to {apart}, and they held {together} at once.")
        });
        peaks.into_iter().chain(self.ends_note()).reduce(|first, second| format!("{first} {second}"))
    }
}
