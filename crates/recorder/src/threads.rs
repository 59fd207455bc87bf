//! The threads of the process: giving each a lane, and taking it back once the thread is gone.

use core::cell::Cell;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use heaplapse_shm::note::Note;

use crate::arch::{ADDRESS_BITS, call};
use crate::config::Once;
use crate::lane::{self, Lane};
use crate::process::{self, LOCAL};
use crate::sys::{self, HeldSignals};
use crate::{glibc, heap, leaks, reentry, usage};

pub(crate) struct Registry {
    threads_begun: AtomicU32,
    lanes_made: AtomicU32,
    alive: AtomicU32,
    /// Every lane that a thread has had for its own.
    all: AtomicPtr<Lane>,
    /// A stack of lanes whose thread has begun to exit. The high bits count pops, against ABA.
    leaving: AtomicUsize,
}

/// Who has a lane. Other threads read this.
#[derive(Default)]
pub(crate) struct Tenant {
    thread: AtomicU32,
    tid: AtomicU32,
    is_leaving: AtomicU32,
    next: AtomicPtr<Lane>,
    next_leaving: AtomicUsize,
    /// The start routine and argument of the thread that the lane is being handed to.
    pub(crate) start: Cell<(usize, usize)>,
    /// How many calls of `pthread_create` it is in the middle of.
    pub(crate) creating: Cell<u32>,
    /// The size of the thread's stack, if its creator gave one.
    pub(crate) stack_bytes: Cell<Option<usize>>,
    /// Bytes and calls of the recorder's own reads on this thread.
    pub(crate) own_reads: [AtomicU64; 2],
    /// When its wait on a condition variable began, or 0.
    pub(crate) waiting_since_ns: AtomicU64,
}

impl Tenant {
    pub(crate) fn thread(&self) -> u32 {
        self.thread.load(Relaxed)
    }

    pub(crate) fn tid(&self) -> u32 {
        self.tid.load(Relaxed)
    }

    pub(crate) fn is_creating(&self) -> bool {
        self.creating.get() != 0
    }

    pub(crate) fn copy_from(&self, other: &Self) {
        self.thread.store(other.thread(), Relaxed);
        self.tid.store(other.tid(), Relaxed);
        self.stack_bytes.set(other.stack_bytes.get());
    }
}

impl Registry {
    pub(crate) const fn new() -> Self {
        Self {
            threads_begun: AtomicU32::new(0),
            lanes_made: AtomicU32::new(0),
            alive: AtomicU32::new(0),
            all: AtomicPtr::new(null_mut()),
            leaving: AtomicUsize::new(0),
        }
    }
}

const ADDRESS_MASK: usize = (1 << ADDRESS_BITS) - 1;

pub(crate) fn next_lane_number() -> u32 {
    LOCAL.threads.lanes_made.fetch_add(1, Relaxed) + 1
}

pub(crate) fn is_alone() -> bool {
    LOCAL.threads.alive.load(Relaxed) <= 1
}

fn all_lanes() -> impl Iterator<Item = &'static Lane> {
    // SAFETY: lanes are permanent.
    let follow = |link: &AtomicPtr<Lane>| unsafe { link.load(Acquire).as_ref() };
    core::iter::successors(follow(&LOCAL.threads.all), move |lane| follow(&lane.tenant.next))
}

/// The tenants of the threads that have not begun to exit.
pub(crate) fn running() -> impl Iterator<Item = &'static Tenant> {
    let tenants = all_lanes().map(|lane| &lane.tenant);
    tenants.filter(|tenant| tenant.tid() != 0 && tenant.is_leaving.load(Relaxed) == 0)
}

/// Whether no call has a lane, and no new thread has yet to find its start routine in one. All other threads
/// must be stopped.
pub(crate) fn have_all_left() -> bool {
    all_lanes().all(|first| {
        first.tenant.start.get() == (0, 0)
            && !first.forking().is_under_way()
            && reentry::chain(first).all(|lane| lane.mark().is_none())
    })
}

fn enlist(lane: &'static Lane) {
    let _ = LOCAL.threads.all.fetch_update(Release, Relaxed, |first| {
        lane.tenant.next.store(first, Relaxed);
        Some(core::ptr::from_ref(lane).cast_mut())
    });
}

/// The calling thread has left `old` for `new`.
pub(crate) fn moved(old: &Lane, new: &'static Lane) {
    let copy = |from: &AtomicU64, to: &AtomicU64| to.store(from.load(Relaxed), Relaxed);
    old.tenant.own_reads.iter().zip(&new.tenant.own_reads).for_each(|(from, to)| copy(from, to));
    new.tenant.creating.set(old.tenant.creating.get());
    copy(&old.tenant.waiting_since_ns, &new.tenant.waiting_since_ns);
    if old.tenant.is_leaving.swap(1, Relaxed) != 0 {
        vacate(new);
    }
    enlist(new);
}

/// A lane for a new thread. Threads still free memory after their last destructor, so a lane is
/// used again only once the kernel no longer knows its thread.
pub(crate) fn vacant_lane(stack_bytes: Option<usize>) -> Option<&'static Lane> {
    let mut still_there = [None; 8];
    let mut found = None;
    for place in &mut still_there {
        let Some(lane) = pop_leaving() else { break };
        if lane.tenant.tid() == 0 || sys::thread_is_gone(process::pid(), lane.tenant.tid()) {
            if !reentry::is_sound(lane) {
                continue;
            }
            found = Some(lane);
            break;
        }
        *place = Some(lane);
    }
    still_there.into_iter().flatten().for_each(vacate);
    let lane = found.or_else(|| Lane::create().inspect(|lane| enlist(lane)))?;
    lane.tenant.tid.store(0, Relaxed);
    lane.tenant.stack_bytes.set(stack_bytes);
    Some(lane)
}

pub(crate) fn vacate(lane: &'static Lane) {
    lane.tenant.is_leaving.store(1, Relaxed);
    leaks::keep_thread_argument(lane, 0);
    let _ = LOCAL.threads.leaving.fetch_update(Release, Relaxed, |top| {
        lane.tenant.next_leaving.store(top & ADDRESS_MASK, Relaxed);
        Some(top & !ADDRESS_MASK | sys::address_of(lane))
    });
}

fn pop_leaving() -> Option<&'static Lane> {
    // SAFETY: the low bits are null or a lane, which is permanent.
    let lane_of = |top: usize| unsafe { ((top & ADDRESS_MASK) as *const Lane).as_ref() };
    let below = |top: usize| {
        Some((top | ADDRESS_MASK).wrapping_add(1) | lane_of(top)?.tenant.next_leaving.load(Relaxed))
    };
    LOCAL.threads.leaving.fetch_update(Acquire, Acquire, below).ok().and_then(lane_of)
}

/// Makes the calling thread known, in the lane that its creator prepared or in any other.
pub(crate) fn adopt(prepared: Option<&'static Lane>) -> Option<&'static Lane> {
    static EXIT_KEY: Once<u32> = Once::new();
    let _held = HeldSignals::new();
    // A signal handler may have come first.
    if let Some(lane) = lane::current() {
        if let Some(prepared) = prepared {
            lane.tenant.stack_bytes.set(prepared.tenant.stack_bytes.get());
            for lane in reentry::chain(lane) {
                if let Some(mut entered) = lane.occupy(None) {
                    entered.stacks.change_thread(prepared.tenant.stack_bytes.get());
                }
            }
            vacate(prepared);
        }
        return Some(lane);
    }
    let lane = prepared.or_else(|| vacant_lane(None))?;
    let (thread, tid) = (LOCAL.threads.threads_begun.fetch_add(1, Relaxed), sys::id(call::GETTID));
    if tid == process::pid() {
        glibc::startup::claim_first_stack();
    }
    lane.tenant.thread.store(thread, Relaxed);
    lane.tenant.tid.store(tid, Relaxed);
    lane.tenant.is_leaving.store(0, Relaxed);
    lane.tenant.creating.set(0);
    lane.tenant.own_reads.iter().for_each(|count| count.store(0, Relaxed));
    lane.tenant.waiting_since_ns.store(0, Relaxed);
    if LOCAL.threads.alive.fetch_add(1, Relaxed) == 1 {
        process::notify_threads();
    }
    lane.change_thread(&lane.tenant, heap::Batching::Usual)?;
    for nested in reentry::chain(lane).skip(1) {
        nested.change_thread(&lane.tenant, heap::Batching::Never)?;
    }
    lane.make_current();
    let mut entered = lane.occupy(None)?;
    entered.catch_up(process::recording()?)?;
    // The time is taken first: a rename by another thread either has a later one or is seen here.
    let at_ns = glibc::now_ns();
    let mut name = [0; 16];
    entered.journal.note(Note::ThreadStart {
        thread: thread.into(),
        tid: tid.into(),
        at_ns,
        name: sys::thread_name(&mut name),
    })?;
    // The C library may allocate for the key.
    drop(entered);
    if let Some(&key) = EXIT_KEY.get_or_make(|| glibc::create_thread_key(on_thread_exit)) {
        glibc::arm_thread_key(key);
    }
    Some(lane)
}

extern "C" fn on_thread_exit(_: usize) {
    // The key may have been armed in an earlier session. A lane for the thread now would arm it again.
    if lane::current().is_none() {
        return;
    }
    reentry::take_back_abandoned();
    let Some(mut entered) = lane::enter() else { return };
    let tenant = entered.tenant();
    usage::note_unfinished_wait(&mut entered, tenant);
    usage::sample_own_thread(&mut entered);
    let (thread, mut name) = (entered.journal.thread.into(), [0; 16]);
    entered.journal.note(Note::ThreadEnd {
        thread,
        at_ns: glibc::now_ns(),
        name: sys::thread_name(&mut name),
    });
    entered.heap.set_batching(heap::Batching::Never);
    if LOCAL.threads.alive.fetch_sub(1, Relaxed) == 2 {
        process::notify_threads();
    }
    lane::current().inspect(|lane| vacate(lane));
}
