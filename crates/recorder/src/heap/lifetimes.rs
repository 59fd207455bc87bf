//! `--lifetimes`: the time from each block's allocation to its free.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::slot::Slot;
use heaplapse_shm::slot::lifetimes::{Lifetimes, PER_SLOT, bucket_of};

use crate::collections::Table;
use crate::glibc;
use crate::journal::{Counters, Journal};

/// A cell is *busy* after this many allocations, or frees, in one turn. Calls for any other read the clock.
const BUSY_CALLS: u64 = 1024;
/// Calls share a reading only after this many readings without a pause.
const READINGS_BEFORE_SHARING: u32 = 4096;
const PAUSE_NS: u64 = 8_000;
/// Readings are kept about this far apart, which is less than the first bucket.
const BETWEEN_READINGS_NS: core::ops::Range<u64> = 400..800;
const MOST_SHARERS: usize = 15;

/// A lane's clock and counters.
#[derive(Default)]
pub(super) struct Timing {
    clock: Clock,
    /// This turn's, by site and first bucket.
    slots: Table<Counters>,
}

impl Timing {
    /// `calls` is how many blocks the cell has allocated in this turn.
    #[inline(always)]
    pub(super) fn allocated(&mut self, birth: &'static AtomicU64, calls: u64) {
        self.clock.tick(calls, Some(birth), glibc::now_ns);
        birth.store(self.clock.now_ns, Relaxed);
    }

    /// `calls` is how many blocks of the cell the lane has freed in this turn.
    #[inline(always)]
    pub(super) fn freed(&mut self, site: u32, born_ns: u64, calls: u64, journal: &mut Journal) -> Option<()> {
        self.clock.tick(calls, None, glibc::now_ns);
        // A sandbox has forbidden the clock.
        if born_ns == 0 || self.clock.now_ns == 0 {
            return None;
        }
        let bucket = bucket_of(self.clock.now_ns.saturating_sub(born_ns));
        let first_bucket = if bucket < PER_SLOT { 0 } else { PER_SLOT };
        let key = (u64::from(site) + 1) << 8 | first_bucket as u64;
        let slot = self.slots.get(key).or_else(|| self.open(key, site, first_bucket as u32, journal))?;
        slot.add(1 + bucket - first_bucket, 1);
        Some(())
    }

    #[cold]
    fn open(&mut self, key: u64, site: u32, first_bucket: u32, journal: &mut Journal) -> Option<Counters> {
        let slot = journal.open(Slot::Lifetimes(Lifetimes { site, first_bucket, ..Lifetimes::default() }))?;
        self.slots.insert(key, slot).map(|()| slot)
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
    /// How many calls may share that reading, and how many have.
    most_sharers: usize,
    sharers: usize,
    /// The birth of each that was an allocation.
    births: [Option<&'static AtomicU64>; MOST_SHARERS],
    readings_since_pause: u32,
}

impl Clock {
    #[inline(always)]
    fn tick(&mut self, calls: u64, birth: Option<&'static AtomicU64>, read: impl FnOnce() -> u64) {
        let is_busy = calls > BUSY_CALLS;
        if is_busy
            && self.sharers < self.most_sharers
            && let Some(place) = self.births.get_mut(self.sharers)
        {
            *place = birth;
            self.sharers += 1;
        } else {
            self.advance(is_busy, read);
        }
    }

    #[inline(never)]
    fn advance(&mut self, is_busy: bool, read: impl FnOnce() -> u64) {
        let before_ns = core::mem::replace(&mut self.now_ns, read());
        let sharers = core::mem::take(&mut self.sharers);
        let elapsed_ns = self.now_ns.wrapping_sub(before_ns);
        if elapsed_ns > PAUSE_NS {
            // Blocks that came after the pause must not seem to have lived through it. But where the
            // program has turned to something else, the pause came with that.
            if is_busy {
                for birth in self.births.iter().take(sharers).flatten() {
                    let _ = birth.compare_exchange(before_ns, self.now_ns, Relaxed, Relaxed);
                }
            }
            self.readings_since_pause = 0;
            self.most_sharers = 0;
        } else if self.readings_since_pause < READINGS_BEFORE_SHARING {
            self.readings_since_pause += 1;
        } else if elapsed_ns >= BETWEEN_READINGS_NS.end {
            self.most_sharers /= 2;
        } else if elapsed_ns < BETWEEN_READINGS_NS.start && sharers == self.most_sharers {
            self.most_sharers = (sharers * 2 + 1).min(MOST_SHARERS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: u64 = BUSY_CALLS + 1;

    /// Makes calls `step_ns` apart. Returns how many read the time, and the most that any was behind.
    fn run(clock: &mut Clock, true_ns: &mut u64, count: u32, step_ns: u64, calls: u64) -> (u32, u64) {
        let (mut readings, mut behind_ns) = (0, 0);
        for _ in 0..count {
            *true_ns += step_ns;
            clock.tick(calls, None, || {
                readings += 1;
                *true_ns
            });
            behind_ns = behind_ns.max(*true_ns - clock.now_ns);
        }
        (readings, behind_ns)
    }

    #[test]
    fn only_dense_runs_of_busy_cells_share_readings_and_stay_within_a_microsecond() {
        for (step_ns, calls, most_readings) in
            [(20, BUSY, 11_000), (150, BUSY, 30_000), (20, BUSY_CALLS, 100_000)]
        {
            let (readings, behind_ns) = run(&mut Clock::default(), &mut 1, 100_000, step_ns, calls);
            assert!(readings <= most_readings && behind_ns < 1_000, "{step_ns}: {readings}, {behind_ns}");
        }
        assert_eq!(run(&mut Clock::default(), &mut 1, 100_000, 20, BUSY_CALLS).1, 0);
        assert_eq!(run(&mut Clock::default(), &mut 1, 100_000, 500, BUSY).1, 0);
    }

    #[test]
    fn a_pause_ends_the_sharing_and_is_not_added_to_the_blocks_after_it() {
        static BIRTH: AtomicU64 = AtomicU64::new(0);
        let (mut clock, mut true_ns) = (Clock::default(), 1);
        run(&mut clock, &mut true_ns, 10_000, 20, BUSY);
        run(&mut clock, &mut true_ns, 1, 20, 0);
        true_ns += 50_000_000;
        clock.tick(BUSY, Some(&BIRTH), || unreachable!("it shares the last reading"));
        BIRTH.store(clock.now_ns, Relaxed);
        run(&mut clock, &mut true_ns, MOST_SHARERS as u32, 20, BUSY);
        assert!(true_ns - BIRTH.load(Relaxed) < 1_000);
        assert_eq!(run(&mut clock, &mut true_ns, 4_000, 20, BUSY), (4_000, 0));
    }
}
