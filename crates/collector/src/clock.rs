//! The time of a recording.

use std::time::SystemTime;

use rustix::time::{ClockId, clock_gettime};

/// The monotonic clock, which the recorder reads too, counted from the start of a recording.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub(crate) start_ns: u64,
    pub(crate) start_unix_ns: u64,
}

impl Clock {
    pub fn start() -> Self {
        let start_unix_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        Self { start_ns: monotonic_ns(), start_unix_ns }
    }

    pub fn now_ns(self) -> u64 {
        monotonic_ns() - self.start_ns
    }
}

pub(crate) fn monotonic_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// How long ago the monotonic clock showed this.
pub(crate) fn age_ns(then_ns: u64) -> u64 {
    monotonic_ns().saturating_sub(then_ns)
}
