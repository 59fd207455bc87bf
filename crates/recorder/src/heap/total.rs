//! The process's live total and its peak.
//!
//! Threads add to the shared total in batches, so each knows it to within a batch per other thread,
//! and a lone thread knows it exactly. That only picks the moment of the peak: the collector then
//! adds up what every slot held at that moment.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU64};

use heaplapse_shm::slot::word;

use crate::hint::rare_afresh;
use crate::journal::Counters;
use crate::process::LOCAL;
use crate::threads;

/// Half of the 64 KiB a thread that is promised, since both the true peak and the moment picked
/// may be misjudged by this much.
const BATCH: i64 = 32 << 10;

#[repr(align(64))]
struct OwnLine<T>(T);

pub(crate) struct Total {
    live: OwnLine<AtomicI64>,
    /// Its value also names the moment: it only rises.
    peak: OwnLine<AtomicU64>,
}

impl Total {
    pub(crate) const fn new() -> Self {
        Self { live: OwnLine(AtomicI64::new(0)), peak: OwnLine(AtomicU64::new(0)) }
    }

    #[inline(always)]
    pub(super) fn peak(&self) -> u64 {
        self.peak.0.load(Relaxed)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Batching {
    Usual,
    /// For a lane that may never be entered again, and so must hold nothing back.
    Never,
}

/// A thread's part of the total.
#[derive(Default)]
pub(super) struct Share {
    /// The bytes that are yet to be added to the total, plus `batch`. So a free only has to look at its sign.
    level: i64,
    /// `level` may rise this far before anything has to be looked at.
    ceiling: i64,
    batch: i64,
}

impl Share {
    /// Returns whether [`Self::rise`] must follow.
    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize) -> bool {
        self.level = self.level.wrapping_add(bytes as i64);
        self.level > self.ceiling
    }

    #[inline(always)]
    pub(super) fn subtract(&mut self, bytes: usize) {
        self.level = self.level.wrapping_sub(bytes as i64);
        if self.level < 0 {
            rare_afresh();
            self.flush();
        }
    }

    #[inline(always)]
    fn pending(&self) -> i64 {
        self.level - self.batch
    }

    #[inline(never)]
    pub(super) fn rise(&mut self, turn: Counters) {
        let (total, batch) = (&LOCAL.total, self.batch);
        if self.pending() > batch {
            self.flush();
        }
        let shared = total.live.0.load(Relaxed);
        let live = (shared + self.pending()).max(0) as u64;
        let highest = turn.get(word::MAX_LIVE).max(live);
        turn.set(word::MAX_LIVE, highest);
        let is_alone = threads::is_alone();
        if live > total.peak() {
            if is_alone {
                total.peak.0.store(live, Relaxed)
            } else {
                _ = total.peak.0.fetch_max(live, Relaxed)
            }
        }
        // Among several threads the peak rises in steps, or a growing heap would write it on every call.
        let step = if is_alone { 0 } else { (live / 64) as i64 };
        self.ceiling = (highest as i64 - shared).max(self.pending() + step).min(batch) + batch;
    }

    #[inline(always)]
    fn flush(&mut self) {
        LOCAL.total.live.0.fetch_add(self.pending(), Relaxed);
        self.level = self.batch;
        self.look_again();
    }

    /// The next allocation compares the total with the peak.
    pub(super) fn look_again(&mut self) {
        self.ceiling = i64::MIN;
    }

    pub(super) fn set_batching(&mut self, batching: Batching) {
        self.flush();
        self.batch = match batching {
            Batching::Usual => BATCH,
            Batching::Never => 0,
        };
        self.level = self.batch;
    }
}
