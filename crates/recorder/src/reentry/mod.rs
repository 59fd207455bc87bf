//! Calls that find their thread's lane taken.
//!
//! Such a call takes a lane further down the thread's chain, and the stack then tells what it is: the
//! allocator's own call, which is not counted, or any other, which is. See "Re-entry" in ARCHITECTURE.md.

mod aside;
mod evidence;

use core::cell::Cell;

use self::aside::SpareStack;
use self::evidence::Evidence;
use crate::arch::Caller;
use crate::heap::Batching;
use crate::lane::{self, Entered, Lane};
use crate::sys::HeldSignals;
use crate::unwind::Guard;
use crate::{fork, process, threads};

/// Where a call that has a lane can't be proved gone, it is looked for again after this many others.
const CALLS_BETWEEN_SEARCHES: u32 = 256;

/// A lane's place among those of its thread. The chain changes only while signals are held.
#[derive(Default)]
pub(crate) struct Nesting {
    next: Cell<Option<&'static Lane>>,
    /// Calls in a row that found one of the thread's lanes taken.
    detours: Cell<u32>,
    /// A call left it half way through changing a table, so it is never used again.
    is_retired: Cell<bool>,
    /// The mark is in shared memory, which a frozen child has to give up.
    mark_at_fork: Cell<Option<usize>>,
    spare_stack: SpareStack,
}

/// `first` and the lanes after it.
pub(crate) fn chain(first: &'static Lane) -> impl Iterator<Item = &'static Lane> + Clone {
    core::iter::successors(Some(first), |lane| lane.nesting.next.get())
}

/// Whether the lanes of a thread that is gone can serve another.
pub(crate) fn is_sound(first: &'static Lane) -> bool {
    !first.nesting.is_retired.get() && chain(first).all(|lane| lane.mark().is_none())
}

/// The slow way into a lane. A call that asks for memory gives its `caller`.
#[cold]
#[inline(never)]
pub(crate) fn enter(caller: Option<Caller>) -> Option<Entered> {
    fork::look_around();
    loop {
        let header = process::recording()?;
        let first = lane::current().or_else(|| threads::adopt(None))?;
        let (mut entered, is_new) = match chain(first).find_map(|lane| lane.occupy(caller)) {
            Some(entered) => (entered, false),
            None => (lengthen_chain(caller)?, true),
        };
        let own = entered.lane;
        // A signal handler may have retired either meanwhile.
        if first.nesting.is_retired.get() || own.nesting.is_retired.get() {
            continue;
        }
        if !entered.is_up_to_date() {
            entered.catch_up(header)?;
        }
        let taken = taken_lanes(first).filter(|&lane| !core::ptr::eq(lane, own));
        if taken.clone().next().is_none() {
            first.nesting.detours.set(0);
        } else {
            // The first lane may be free, but the allocator that another call waits for must not get in unasked.
            if core::ptr::eq(own, first) {
                first.ask_for_attention();
            }
            let is_inner = caller.map_or(Some(false), |caller| is_inner(&mut entered, caller, taken.clone()));
            if is_inner == Some(true) {
                return None;
            }
            let detours = first.nesting.detours.replace(first.nesting.detours.get().wrapping_add(1));
            if is_inner.is_none() || is_new || detours.is_multiple_of(CALLS_BETWEEN_SEARCHES) {
                let (guard, mut evidence) = (entered.stacks.guard(), Evidence::default());
                first.nesting.spare_stack.run(&HeldSignals::new(), &mut |start| {
                    evidence = Evidence::gather(guard, start, taken.clone(), own.mark(), &mut take_back);
                });
                if evidence.is_inner && is_inner.is_none() {
                    return None;
                }
                if evidence.found_abandoned {
                    continue;
                }
            }
        }
        if caller.is_some() && !core::ptr::eq(own, first) {
            first.ask_for_attention();
        }
        return Some(entered);
    }
}

/// Whether the allocator makes this call to serve one that has a lane. `None` where the cached rules
/// can't tell.
fn is_inner(
    entered: &mut Entered,
    caller: Caller,
    taken: impl Iterator<Item = &'static Lane> + Clone,
) -> Option<bool> {
    let served = taken.filter_map(|lane| lane.mark().zip(lane.serving()));
    if served.clone().next().is_none() {
        return Some(false);
    }
    let work = &mut **entered;
    work.stacks.has_hook_among_callers(caller, &mut work.journal, &|sp, pc| {
        served.clone().any(|call| call == (sp, pc))
    })
}

/// Runs `work`, which must call no hook, on the thread's spare stack.
pub(crate) fn aside(work: &mut dyn FnMut()) {
    let held = HeldSignals::new();
    if let Some(first) = lane::current() {
        first.nesting.spare_stack.run(&held, &mut |_| work());
    }
}

/// Another lane for the thread whose first is `first`.
#[inline(never)]
fn twin(first: &Lane, batching: Batching) -> Option<&'static Lane> {
    let twin = Lane::create()?;
    twin.change_thread(&first.tenant, batching)?;
    Some(twin)
}

fn lengthen_chain(caller: Option<Caller>) -> Option<Entered> {
    let held = HeldSignals::new();
    let (first, mut lane) = (lane::current()?, None);
    first.nesting.spare_stack.run(&held, &mut |_| lane = twin(first, Batching::Never));
    let lane = lane?;
    let entered = lane.occupy(caller)?;
    chain(first).last()?.nesting.next.set(Some(lane));
    Some(entered)
}

/// Deals with a lane whose call was left by a jump, an exception or a cancellation.
fn take_back(lane: &'static Lane) {
    let Some(first) = lane::current() else { return };
    first.nesting.detours.set(0);
    if lane.serving().is_some() {
        return lane.evict();
    }
    let next = lane.nesting.next.get();
    if core::ptr::eq(lane, first) {
        // Without memory for it, the process has stopped recording.
        if let Some(fresh) = twin(first, Batching::Usual) {
            fresh.nesting.next.set(next);
            fresh.nesting.spare_stack.take_over(&first.nesting.spare_stack);
            fresh.set_forking(first.forking());
            fresh.make_current();
            threads::moved(first, fresh);
        }
    } else if let Some(before) =
        chain(first).find(|before| before.nesting.next.get().is_some_and(|after| core::ptr::eq(after, lane)))
    {
        before.nesting.next.set(next);
    }
    lane.nesting.is_retired.set(true);
    lane.evict();
    if let Some(mut entered) = lane.occupy(None) {
        entered.heap.set_batching(Batching::Never);
        entered.ask_for_attention();
    }
}

fn taken_lanes(first: &'static Lane) -> impl Iterator<Item = &'static Lane> + Clone {
    chain(first).filter(|lane| lane.mark().is_some())
}

/// For a caller that has no lane itself.
fn examine(first: &'static Lane, held: &HeldSignals, abandoned: &mut dyn FnMut(&'static Lane)) -> Evidence {
    let mut evidence = Evidence::default();
    first.nesting.spare_stack.run(held, &mut |start| {
        let mut guard = Guard::new(first.tenant.stack_bytes.get());
        evidence = Evidence::gather(&mut guard, start, taken_lanes(first), None, abandoned);
    });
    evidence
}

/// Takes back the lanes of all calls of this thread that are provably gone.
pub(crate) fn take_back_abandoned() {
    if lane::current().is_some_and(|first| taken_lanes(first).next().is_some()) {
        let held = HeldSignals::new();
        lane::current().map(|first| examine(first, &held, &mut take_back));
    }
}

/// Whether a call of this thread may yet go on with what it has read of the recorder's memory.
pub(crate) fn has_unfinished_call(held: &HeldSignals) -> bool {
    lane::current().is_some_and(|first| examine(first, held, &mut take_back).interrupts_recorder)
        || lane::current()
            .is_some_and(|first| taken_lanes(first).next().is_some() || first.tenant.is_creating())
}

pub(crate) fn save_marks(first: &'static Lane) {
    chain(first).for_each(|lane| lane.nesting.mark_at_fork.set(lane.mark()));
}

pub(crate) fn restore_marks(first: &'static Lane) {
    chain(first).for_each(|lane| lane.set_mark(lane.nesting.mark_at_fork.get()));
}

/// How far the call is for whose sake a child is [frozen](crate::fork).
pub(crate) enum Frozen {
    /// The present call comes from elsewhere, and goes uncounted.
    Waiting,
    /// Its allocator makes the present call.
    Running,
    Over,
}

pub(crate) fn state_of_frozen_call(first: &'static Lane, held: &HeldSignals) -> Frozen {
    let evidence = examine(first, held, &mut Lane::evict);
    if evidence.is_inner {
        Frozen::Running
    } else if evidence.interrupts_recorder || taken_lanes(first).next().is_some() {
        Frozen::Waiting
    } else {
        Frozen::Over
    }
}
