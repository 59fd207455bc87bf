//! `--lifetimes`: the time from each block's allocation to its free.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::slot::Slot;
use heaplapse_shm::slot::lifetimes::{EDGES_NS, Lifetimes, PER_SLOT, bucket_of};

use crate::collections::Table;
use crate::glibc;
use crate::journal::{Counters, Journal};

/// A cell is *busy* after this many allocations, or frees, in one turn. Calls for any other read the clock.
const BUSY_CALLS: u64 = 1024;
/// One more call may share a reading for each so many since the last pause, which bounds the share of calls
/// that the next pause can hide among.
const CALLS_FOR_EACH_SHARER: usize = 128;
const PAUSE_NS: u64 = 8_000;
/// Shared readings are kept about this far apart.
const BETWEEN_READINGS_NS: u64 = 2_000;
const MOST_SHARERS: usize = 31;

type Birth = &'static AtomicU64;

/// A lane's clock and counters.
#[derive(Default)]
pub(super) struct Timing {
    clock: Clock,
    /// This turn's, by [`key`].
    slots: Table<Counters>,
}

/// The site, and the first bucket of the slot.
#[inline(always)]
fn key(site: u32, first_bucket: usize) -> u64 {
    u64::from(site) << 8 | (first_bucket as u64 + 1)
}

// In each method, `calls` is how many such calls the lane has counted for the cell in this turn.
impl Timing {
    pub(super) fn allocated(&mut self, birth: Birth, calls: u64) {
        if !self.try_allocated(birth, calls) {
            self.clock.advance(calls, glibc::now_ns());
            birth.store(self.clock.now_ns, Relaxed);
        }
    }

    /// The usual case, which makes no call. Returns `false`, having changed nothing, for any other.
    #[inline(always)]
    pub(super) fn try_allocated(&mut self, birth: Birth, calls: u64) -> bool {
        let shares = self.clock.try_share(calls, Some(birth));
        if shares {
            birth.store(self.clock.now_ns, Relaxed);
        }
        shares
    }

    pub(super) fn freed(&mut self, site: u32, born_ns: u64, calls: u64, journal: &mut Journal) -> Option<()> {
        if !self.clock.try_share(calls, None) {
            self.clock.advance(calls, glibc::now_ns());
        }
        // A sandbox has forbidden the clock.
        if born_ns == 0 || self.clock.now_ns == 0 {
            return None;
        }
        let bucket = bucket_of(self.clock.age_ns(born_ns));
        let first_bucket = bucket - bucket % PER_SLOT;
        let slot = self.slots.get(key(site, first_bucket)).or_else(|| {
            let empty = Lifetimes { site, first_bucket: first_bucket as u32, ..Lifetimes::default() };
            let slot = journal.open(Slot::Lifetimes(empty))?;
            self.slots.insert(key(site, first_bucket), slot).map(|()| slot)
        })?;
        slot.add(1 + bucket % PER_SLOT, 1);
        Some(())
    }

    /// As [`Self::try_allocated`]. It takes no block of an unknown birth, which would seem too old.
    #[inline(always)]
    pub(super) fn try_freed(&mut self, site: u32, born_ns: u64, calls: u64) -> bool {
        let age_ns = self.clock.age_ns(born_ns);
        if age_ns <= EDGES_NS[PER_SLOT - 1]
            && let Some(slot) = self.slots.get(key(site, 0))
            && self.clock.try_share(calls, None)
        {
            slot.add(1 + bucket_of(age_ns), 1);
            return true;
        }
        false
    }

    pub(super) fn end_turn(&mut self) {
        self.slots.clear();
    }
}

/// Reading the time costs about as much as a `malloc` and its `free`. So in a long and dense run of calls,
/// those of busy cells share a reading. The pause that ends the run can then hide among a few of them.
#[derive(Default)]
struct Clock {
    now_ns: u64,
    /// How long after the reading before that one a call may have come, and still have shared it.
    slack_ns: u64,
    /// How many calls may share the reading, and how many have.
    most_sharers: usize,
    sharers: usize,
    calls_since_pause: usize,
    /// The birth of each that was an allocation.
    births: [Option<Birth>; MOST_SHARERS + 1],
}

impl Clock {
    /// Where readings are shared, it errs on the short side, so that a block that is gone at once seems to be.
    #[inline(always)]
    fn age_ns(&self, born_ns: u64) -> u64 {
        self.now_ns.saturating_sub(born_ns + self.slack_ns)
    }

    #[inline(always)]
    fn try_share(&mut self, calls: u64, birth: Option<Birth>) -> bool {
        let shares = calls > BUSY_CALLS && self.sharers < self.most_sharers;
        if shares {
            self.births[self.sharers % self.births.len()] = birth;
            self.sharers += 1;
        }
        shares
    }

    fn advance(&mut self, calls: u64, now_ns: u64) {
        let before_ns = core::mem::replace(&mut self.now_ns, now_ns);
        let sharers = core::mem::take(&mut self.sharers);
        let elapsed_ns = now_ns.wrapping_sub(before_ns);
        self.slack_ns = if sharers > 0 && elapsed_ns <= PAUSE_NS { elapsed_ns } else { 0 };
        if elapsed_ns > PAUSE_NS || now_ns == 0 {
            // Blocks that came after the pause must not seem to have lived through it. But where the
            // program has turned to something else, the pause came with that.
            if calls > BUSY_CALLS {
                for birth in self.births.iter().take(sharers).flatten() {
                    let _ = birth.compare_exchange(before_ns, now_ns, Relaxed, Relaxed);
                }
            }
            self.calls_since_pause = 0;
            self.most_sharers = 0;
            return;
        }
        self.calls_since_pause += sharers + 1;
        let calls_in_time = BETWEEN_READINGS_NS * (sharers as u64 + 1) / elapsed_ns.max(1);
        self.most_sharers = (calls_in_time as usize)
            .saturating_sub(1)
            .min(self.calls_since_pause / CALLS_FOR_EACH_SHARER)
            .min(2 * self.most_sharers + 1)
            .min(MOST_SHARERS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: u64 = BUSY_CALLS + 1;

    /// Makes calls `step_ns` apart, each of which ends a life that the one before began. Returns how many
    /// read the time, the most that any was behind, and the longest life.
    fn run(clock: &mut Clock, true_ns: &mut u64, count: u32, step_ns: u64, calls: u64) -> (u32, u64, u64) {
        let (mut readings, mut behind_ns, mut longest_ns, mut born_ns) = (0, 0, 0, *true_ns);
        for _ in 0..count {
            *true_ns += step_ns;
            if !clock.try_share(calls, None) {
                clock.advance(calls, *true_ns);
                readings += 1;
            }
            behind_ns = behind_ns.max(*true_ns - clock.now_ns);
            longest_ns = longest_ns.max(clock.age_ns(born_ns));
            born_ns = clock.now_ns;
        }
        (readings, behind_ns, longest_ns)
    }

    #[test]
    fn only_dense_runs_of_busy_cells_share_readings_and_no_life_seems_longer_for_it() {
        for (step_ns, most_readings) in [(20, 3_700), (150, 8_100)] {
            let (readings, behind_ns, longest_ns) =
                run(&mut Clock::default(), &mut 1, 100_000, step_ns, BUSY);
            assert!(readings <= most_readings && behind_ns < 2_000, "{step_ns}: {readings}, {behind_ns}");
            assert_eq!(longest_ns, step_ns);
        }
        assert_eq!(run(&mut Clock::default(), &mut 1, 100_000, 20, BUSY_CALLS), (100_000, 0, 20));
        assert_eq!(run(&mut Clock::default(), &mut 1, 100_000, 1_500, BUSY), (100_000, 0, 1_500));
    }

    #[test]
    fn a_pause_ends_the_sharing_and_is_not_added_to_the_blocks_after_it() {
        static BIRTH: AtomicU64 = AtomicU64::new(0);
        let (mut timing, mut true_ns) = (Timing::default(), 1);
        run(&mut timing.clock, &mut true_ns, 10_000, 20, BUSY);
        run(&mut timing.clock, &mut true_ns, 1, 20, 0);
        true_ns += 50_000_000;
        assert!(timing.try_allocated(&BIRTH, BUSY));
        run(&mut timing.clock, &mut true_ns, MOST_SHARERS as u32, 20, BUSY);
        assert!(timing.clock.age_ns(BIRTH.load(Relaxed)) < 1_000);
        assert_eq!(run(&mut timing.clock, &mut true_ns, 100, 20, BUSY).0, 100);
    }
}
