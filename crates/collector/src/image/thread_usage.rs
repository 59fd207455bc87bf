//! One thread's CPU time, switches and unattributed I/O, from the kernel's running totals.

use heaplapse_shm::counters::{ThreadCounters, Transfers};

#[derive(Default)]
pub(super) struct ThreadUsage {
    /// What the kernel had counted before this image began.
    baseline: ThreadCounters,
    /// As far as it is known, and as far as it is in rows. The I/O is what the hooks did not see.
    known: ThreadCounters,
    reported: ThreadCounters,
    /// The part of the kernel's I/O counters that the hooks saw.
    hooked: Transfers,
    /// The kernel's I/O counters, waiting until the hooks' counts up to that moment have been read.
    io_sample: Option<Transfers>,
    /// The last sample of those counters, and the last one that differed from it.
    newest_io: Transfers,
    previous_io: Transfers,
}

impl ThreadUsage {
    pub(super) fn new(baseline: ThreadCounters) -> Self {
        Self { baseline, ..Self::default() }
    }

    /// What the kernel has counted at least, earlier images included.
    pub(super) fn total(&self) -> ThreadCounters {
        let total = self.baseline.combine(self.known, u64::saturating_add);
        ThreadCounters { io: total.io.combine(self.hooked, u64::saturating_add), ..total }
    }

    pub(super) fn unattributed(&self) -> Transfers {
        self.known.io
    }

    pub(super) fn add_hooked(&mut self, transfers: Transfers) {
        self.hooked = self.hooked.combine(transfers, u64::saturating_add);
    }

    /// The I/O waits for [`Self::apply_io_sample`].
    pub(super) fn take_sample(&mut self, counters: ThreadCounters) {
        let own = counters.combine(self.baseline, u64::saturating_sub);
        self.known = ThreadCounters { io: self.known.io, ..self.known.combine(own, u64::max) };
        self.io_sample = self.io_sample.max(Some(own.io));
    }

    pub(super) fn has_io_sample(&self) -> bool {
        self.io_sample.is_some()
    }

    pub(super) fn apply_io_sample(&mut self) {
        if let Some(sample) = self.io_sample.take() {
            self.known.io = self.known.io.combine(sample.combine(self.hooked, u64::saturating_sub), u64::max);
        }
    }

    /// A thread may be preempted after the kernel has counted a call and before its hook has, and
    /// that call would show twice. It is past that point once it sleeps or has made another call.
    pub(super) fn without_call_under_way(&mut self, sample: Transfers, is_at_rest: bool) -> Transfers {
        if is_at_rest {
            self.previous_io = sample;
        } else if sample != self.newest_io {
            self.previous_io = self.newest_io;
        }
        self.newest_io = sample;
        self.previous_io
    }

    /// What has been learnt since the last call.
    pub(super) fn take_news(&mut self) -> ThreadCounters {
        let reported = std::mem::replace(&mut self.reported, self.known);
        self.known.combine(reported, u64::saturating_sub)
    }
}
