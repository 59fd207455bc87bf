//! Which time `record --keep` has thinned, and what it has merged.

use heaplapse_format::extras::{MergedThreads, Stretch, merged_processes};
use heaplapse_format::{ProcessId, ThreadId};
use rustc_hash::FxHashMap;

use crate::Recording;

/// The time from the start whose figures are known only for stretches of several intervals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coarse {
    pub until_ns: u64,
    /// The length of the longest stretch.
    pub widest_ns: u64,
}

impl Recording {
    /// `None` if all of it has full detail.
    pub fn coarse(&self) -> Option<Coarse> {
        let stretches = || self.extras().all::<Stretch>();
        Some(Coarse {
            until_ns: stretches().map(|stretch| stretch.to.0).max()?,
            widest_ns: stretches().map(|stretch| stretch.to.0.saturating_sub(stretch.from.0)).max()?,
        })
    }

    /// For how many a process stands, if it is no ordinary one.
    pub fn merged_processes(&self, process: ProcessId) -> Option<u64> {
        merged_processes(&self.process(process).labels)
    }

    /// The same for all threads that are no ordinary ones.
    pub fn merged_threads(&self) -> FxHashMap<ThreadId, u64> {
        self.extras().all::<MergedThreads>().map(|merged| (merged.thread, merged.count)).collect()
    }

    /// How many processes ran, with those that were merged.
    pub fn process_count(&self) -> usize {
        let counts = self.processes().iter().map(|process| merged_processes(&process.labels).unwrap_or(1));
        counts.fold(0, u64::saturating_add) as usize
    }

    /// The same for threads.
    pub fn thread_count(&self) -> usize {
        let more = self.merged_threads().into_values().map(|count| count.saturating_sub(1));
        more.fold(self.threads().len() as u64, u64::saturating_add) as usize
    }
}
