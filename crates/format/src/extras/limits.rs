//! The memory limits of cgroups, and the kernel's kills for lack of memory.

use super::{Last, Max, Sum, Time};
use crate::{ProcessId, extra_kind};

extra_kind! {
    /// The tightest limit of a process's cgroup and its ancestors. A process without this row was not watched
    /// for kills either.
    pub struct ProcessLimit = 20 in Definitions {
        process: ProcessId,
        /// `None` is from its start.
        since: Option<Time>,
        /// `None` where no limit applies.
        bytes: Option<u64>,
    }
}

extra_kind! {
    /// The kernel killed this process for lack of memory.
    pub struct OomKill = 21 in Definitions {
        process: ProcessId,
        /// The limit that had been reached. `None` where it was none that could be seen, such as the machine's memory.
        limit_bytes: Option<u64>,
    }
}

extra_kind! {
    /// What happened under the limits of one size during the recording.
    pub struct LimitUsage = 22 in Summary {
        /// 0 for kills without a limit.
        bytes: u64,
        /// The cgroup's own figure, which has the page cache and other processes in it.
        peak_bytes: Max,
        /// The cgroup's own count, which has other processes in it.
        oom_kills: Max,
        /// The recorded processes among those.
        killed: Sum,
        /// How often a kill came to be imminent, and how often that ceased or the recording ended in order. Unlike
        /// a level, the difference survives a merge.
        approaches: Sum,
        retreats: Sum,
        /// What the kernel could not take back, when a kill was last imminent.
        held_bytes: Option<Last>,
    }
}

impl LimitUsage {
    /// Whether a recording stops without an end at a moment when a kill was imminent.
    pub fn stops_at_limit(&self) -> bool {
        self.approaches > self.retreats
    }
}
