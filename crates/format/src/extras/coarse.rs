//! What `record --keep` says of the old time that it has thinned.

use super::Time;
use crate::{Labels, ThreadId, extra_kind};

/// The label of a process that stands for several, with their number. They all ended in one [`Stretch`].
///
/// What they left behind never was in memory together, so it has no level in its last interval.
pub const MERGED_PROCESSES: &str = "merged_processes";

/// For how many processes one with these labels stands, if it is no ordinary one.
pub fn merged_processes(labels: &Labels) -> Option<u64> {
    labels.get(MERGED_PROCESSES)?.parse().ok()
}

extra_kind! {
    /// Intervals that were folded into one, which is stored as the last of them.
    pub struct Stretch = 25 in Definitions {
        from: Time,
        to: Time,
    }
}

extra_kind! {
    /// Says that a thread stands for several that have ended.
    pub struct MergedThreads = 26 in Definitions {
        thread: ThreadId,
        count: u64,
    }
}
