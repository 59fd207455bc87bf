//! CPU time that is earned as the recording goes on, and may be overdrawn by one job.

use rustix::time::{ClockId, clock_gettime};

use crate::clock;

pub(super) struct Budget {
    /// The share of a core that it earns.
    rate: f64,
    /// What it starts with, and the most that it saves up.
    savings_ns: f64,
    balance_ns: f64,
    earned_until_ns: u64,
}

pub(super) fn thread_cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Budget {
    pub(super) fn new(rate: f64, savings_ns: u64) -> Self {
        let savings_ns = savings_ns as f64;
        Self { rate, savings_ns, balance_ns: savings_ns, earned_until_ns: clock::monotonic_ns() }
    }

    /// As a share of the most that it can be: below 0 while it is overdrawn.
    pub(super) fn balance(&mut self) -> f64 {
        let now_ns = clock::monotonic_ns();
        let earned = (now_ns - std::mem::replace(&mut self.earned_until_ns, now_ns)) as f64 * self.rate;
        self.balance_ns = (self.balance_ns + earned).min(self.savings_ns);
        self.balance_ns / self.savings_ns
    }

    /// `start_ns` is the [`thread_cpu_ns`] from before the job.
    pub(super) fn charge_since(&mut self, start_ns: u64) {
        self.balance_ns -= (thread_cpu_ns() - start_ns) as f64;
    }
}
