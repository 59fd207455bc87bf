//! Lanes: everything that one thread writes to, so that no thread ever waits for another.
//!
//! A hook enters its thread's lane, counts, and leaves. While it is inside, the lane bears its *mark*:
//! the collector waits for that to clear, and other calls of the thread go by way of [`reentry`].

use core::cell::{Cell, UnsafeCell};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize, compiler_fence};

use heaplapse_shm::layout::{EPOCH_MASK, LaneHeader, ProcessHeader};

use crate::arch::{self, Caller};
use crate::fork::Forking;
use crate::glibc::loaded::LoadWatch;
use crate::hint::rare;
use crate::journal::Journal;
use crate::threads::{self, Tenant};
use crate::{config, heap, io, memory, process, reentry, segment, sys, unwind};

#[repr(C)]
pub(crate) struct Lane {
    /// `shared`, for the fast path. `None` while the thread forks: a child must not touch the parent's.
    gate: Cell<Option<&'static LaneHeader>>,
    /// `None` in a forked child, where the lane has been wiped.
    shared: Option<&'static LaneHeader>,
    /// While the real allocator runs: the return address of the call that has the lane. Else 0.
    serving: AtomicUsize,
    /// The clock when the lane last caught up with it. 0 sends the next call down the slow path.
    seen_clock: Cell<u64>,
    work: UnsafeCell<Work>,
    forking: Cell<Forking>,
    pub(crate) nesting: reentry::Nesting,
    pub(crate) tenant: Tenant,
}

#[repr(C)]
pub(crate) struct Work {
    clock: &'static AtomicU64,
    epoch: u64,
    pub(crate) heap: heap::Counts,
    pub(crate) stacks: unwind::Stacks,
    pub(crate) io: io::Counts,
    pub(crate) journal: Journal,
    pub(crate) loading: LoadWatch,
    pub(crate) status_buffer: Option<NonNull<u8>>,
    /// The sequence number and start of the last mapping that the lane logged.
    pub(crate) last_mapped: (u64, u64),
}

/// A lane that this call is using. The program's code runs meanwhile only by [`Entered::serve`].
pub(crate) struct Entered {
    pub(crate) lane: &'static Lane,
    shared: &'static LaneHeader,
}

#[inline(always)]
fn by_thread_word() -> Option<&'static Lane> {
    // SAFETY: the word is null or a lane, which is permanent. Zeros are valid for `gate` and `shared`,
    // and nothing else is read before one of them is checked.
    unsafe { (arch::thread_word() as *const Lane).as_ref() }
}

/// The first of the calling thread's lanes.
#[inline(always)]
pub(crate) fn current() -> Option<&'static Lane> {
    by_thread_word().filter(|lane| lane.shared.is_some())
}

/// A lane of the calling thread, for a call that counts whoever makes it. `None` if nothing is recorded.
///
/// A forked child may start afresh in here, so nothing of `LOCAL` may be read before and used after.
#[inline(always)]
pub(crate) fn enter() -> Option<Entered> {
    try_enter().or_else(|| reentry::enter(None))
}

/// Like [`enter`], for a call that asks for memory. Also `None` if an allocator makes it, to serve another.
#[inline(always)]
pub(crate) fn enter_for(caller: Caller) -> Option<Entered> {
    try_enter_for(caller).or_else(|| reentry::enter(Some(caller)))
}

/// The calling thread's first lane, if it is free and up to date.
#[inline(always)]
pub(crate) fn try_enter() -> Option<Entered> {
    try_enter_by(None)
}

#[inline(always)]
pub(crate) fn try_enter_for(caller: Caller) -> Option<Entered> {
    try_enter_by(Some(caller))
}

#[inline(always)]
fn try_enter_by(caller: Option<Caller>) -> Option<Entered> {
    let lane = by_thread_word()?;
    let entered = lane.occupy_by(lane.gate.get()?, caller)?;
    if !entered.is_up_to_date() {
        rare();
        return None;
    }
    Some(entered)
}

impl Lane {
    pub(crate) fn create() -> Option<&'static Self> {
        let (header, config) = (process::recording()?, config::get()?);
        let (shared, offset) = segment::allocate::<LaneHeader>()?;
        let work = Work {
            clock: &header.clock,
            epoch: 0,
            heap: heap::Counts::new(threads::next_lane_number()),
            stacks: unwind::Stacks::new(config)?,
            io: io::Counts::default(),
            journal: Journal::new(shared),
            loading: LoadWatch::default(),
            status_buffer: None,
            last_mapped: (0, 0),
        };
        let lane = memory::keep(Self {
            gate: Cell::new(Some(shared)),
            shared: Some(shared),
            serving: AtomicUsize::new(0),
            seen_clock: Cell::new(0),
            work: UnsafeCell::new(work),
            forking: Cell::default(),
            nesting: reentry::Nesting::default(),
            tenant: Tenant::default(),
        })?;
        segment::push(&header.lanes, &shared.next, offset);
        Some(lane)
    }

    pub(crate) fn header(&self) -> Option<&'static LaneHeader> {
        self.shared
    }

    /// Marks the lane, if it is free, with the caller's stack pointer, or else with the present one.
    #[inline(always)]
    pub(crate) fn occupy(&'static self, caller: Option<Caller>) -> Option<Entered> {
        self.occupy_by(self.shared?, caller)
    }

    #[inline(always)]
    fn occupy_by(&'static self, shared: &'static LaneHeader, caller: Option<Caller>) -> Option<Entered> {
        let was_free = match caller {
            Some(caller) => arch::mark_if_clear(&shared.busy, caller.sp),
            None => arch::mark_here_if_clear(&shared.busy),
        };
        was_free.then(|| Entered { lane: self, shared })
    }

    /// A place on the stack of the call that has the lane. Other processes can write it, so it is
    /// only a claim.
    pub(crate) fn mark(&self) -> Option<usize> {
        Some(self.shared?.busy.load(Relaxed) as usize).filter(|&mark| mark != 0)
    }

    pub(crate) fn set_mark(&self, mark: Option<usize>) {
        self.shared.inspect(|shared| shared.busy.store(mark.unwrap_or(0) as u64, Release));
    }

    /// The return address of the call that has the lane, while the real allocator serves it.
    pub(crate) fn serving(&self) -> Option<usize> {
        Some(self.serving.load(Relaxed)).filter(|&address| address != 0)
    }

    /// Takes the lane from a call that will never go on.
    pub(crate) fn evict(&self) {
        self.serving.store(0, Relaxed);
        self.set_mark(None);
    }

    pub(crate) fn forking(&self) -> Forking {
        self.forking.get()
    }

    pub(crate) fn set_forking(&self, forking: Forking) {
        self.forking.set(forking);
        self.gate.set(if forking.is_under_way() { None } else { self.shared });
    }

    /// The next call takes the slow path.
    pub(crate) fn ask_for_attention(&self) {
        self.seen_clock.set(0);
        compiler_fence(SeqCst);
    }

    /// Hands the lane, which must be free, to the thread that `tenant` stands for.
    pub(crate) fn change_thread(&'static self, tenant: &Tenant, batching: heap::Batching) -> Option<()> {
        self.tenant.copy_from(tenant);
        let mut entered = self.occupy(None)?;
        entered.heap.change_thread(batching);
        entered.stacks.change_thread(tenant.stack_bytes.get());
        entered.loading = LoadWatch::default();
        entered.journal.thread = tenant.thread();
        entered.end_turn();
        Some(())
    }

    /// Makes it the first lane of the calling thread.
    pub(crate) fn make_current(&'static self) {
        arch::set_thread_word(sys::address_of(self));
    }
}

impl Entered {
    /// Runs the real allocator for the call from `caller`, for which the lane was entered. What that
    /// allocates or maps is not counted. It may throw, jump or be cancelled.
    #[inline(always)]
    pub(crate) fn serve<T>(&mut self, caller: Caller, real: impl FnOnce() -> T) -> T {
        self.lane.serving.store(caller.pc, Release);
        let result = real();
        self.lane.serving.store(0, Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: it was there on entry. Fetching it again is cheaper than keeping it across the call.
        self.shared = unsafe { self.lane.shared.unwrap_unchecked() };
        result
    }

    /// The calling thread, whichever of its lanes this is.
    pub(crate) fn tenant(&self) -> &'static Tenant {
        &current().unwrap_or(self.lane).tenant
    }

    /// Later counts go to new slots.
    pub(crate) fn end_turn(&mut self) {
        self.epoch = 0;
        self.ask_for_attention();
    }

    pub(crate) fn ask_for_attention(&mut self) {
        self.lane.ask_for_attention();
    }

    /// The clock is read only once the lane is marked, or the collector could close the epoch in between.
    #[inline(always)]
    pub(crate) fn is_up_to_date(&self) -> bool {
        self.clock.load(Acquire) == self.lane.seen_clock.get()
    }

    pub(crate) fn catch_up(&mut self, header: &ProcessHeader) -> Option<()> {
        let (lane, shared) = (self.lane, self.shared);
        let work = &mut **self;
        let clock = work.clock.load(Acquire);
        if clock & EPOCH_MASK != work.epoch {
            work.heap.end_turn();
            work.io.end_turn();
            work.journal.begin_turn(header, shared, clock & EPOCH_MASK)?;
            work.epoch = clock & EPOCH_MASK;
        }
        let is_loading = work.loading.poll();
        work.stacks.forget_unloaded_code();
        work.heap.look_again();
        // The notice of a stop may be in the clock that was just read.
        process::recording()?;
        lane.seen_clock.set(if is_loading { 0 } else { clock });
        compiler_fence(SeqCst);
        Some(())
    }
}

impl Deref for Entered {
    type Target = Work;

    #[inline(always)]
    fn deref(&self) -> &Work {
        // SAFETY: the mark keeps every other call of this thread out, and no other thread enters.
        unsafe { &*self.lane.work.get() }
    }
}

impl DerefMut for Entered {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Work {
        // SAFETY: as above.
        unsafe { &mut *self.lane.work.get() }
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        self.shared.busy.store(0, Release);
    }
}
