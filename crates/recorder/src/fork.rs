//! What a forked child finds of the recorder.
//!
//! As a rule the kernel wipes it all, and the child starts afresh. Two cases need more:
//!
//! - The kernel can't wipe (gVisor, Linux before 4.14). The child then does it, before its first call.
//! - A signal handler forks, and the child may return into a call that it interrupted. That child gets
//!   a copy of everything, cut off from the collector, and is *frozen*: it counts nothing until the
//!   call is over, and then wipes the copy.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};

use heaplapse_shm::layout::flag;

use crate::arch::{self, PAGE, call};
use crate::process::{self, LOCAL, Local};
use crate::ranges::{self, Sharing};
use crate::sys::{self, Advice, HeldSignals};
use crate::{lane, memory, reentry, segment};

// A child inherits these.
static KERNEL_WIPES: AtomicBool = AtomicBool::new(false);
/// Forks under way whose child is to get a copy.
static COPYING: AtomicUsize = AtomicUsize::new(0);
/// Threads that may be about to withhold a mapping.
static WITHHOLDING: AtomicUsize = AtomicUsize::new(0);
/// Where the kernel can't wipe: a page that holds its own address, and that children lack.
static LEFT_OUT: AtomicUsize = AtomicUsize::new(0);
static IS_FROZEN: AtomicBool = AtomicBool::new(false);
/// The process that may thaw, since its `vfork` child would wipe what it only borrows. 0 once it is
/// starting a thread, which may be reading the copy at any time.
static FROZEN_PID: AtomicU32 = AtomicU32::new(0);

/// Tells a forked child from a `vfork` child, which has another pid too, but the parent's memory.
#[repr(align(4096))]
struct Witness {
    is_parent: AtomicBool,
}

/// The kernel wipes it even for a child that gets a copy of the rest.
static WITNESS: Witness = Witness { is_parent: AtomicBool::new(false) };

/// The forks that a thread is in the middle of: a handler can begin one during another.
#[derive(Clone, Copy, Default)]
pub(crate) struct Forking {
    depth: u32,
    parent: u32,
    is_copying: bool,
}

impl Forking {
    pub(crate) fn is_under_way(self) -> bool {
        self.depth != 0
    }
}

/// Where a child goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Child {
    Returns,
    HasOwnStack,
}

fn local_range() -> Range<usize> {
    sys::address_of(&LOCAL)..sys::address_of(&LOCAL) + size_of::<Local>()
}

/// For the start of an image. Its forks inherit the advice along with the zeros.
pub(crate) fn have_local_wiped() {
    let witness = sys::address_of(&WITNESS);
    let is_wiped = [witness..witness + size_of::<Witness>(), local_range()]
        .into_iter()
        .all(|range| sys::advise(range, Advice::WipeOnFork).is_ok());
    KERNEL_WIPES.store(is_wiped, Relaxed);
    if !is_wiped {
        LEFT_OUT.store(leave_page_out().unwrap_or(0), Relaxed);
    }
}

fn leave_page_out() -> Option<usize> {
    let page = memory::inherited(PAGE)?.cast::<usize>();
    let start = page.addr().get();
    // SAFETY: the page is fresh.
    unsafe { page.write(start) };
    sys::advise(start..start + PAGE, Advice::DontFork).ok().map(|()| start)
}

/// For a thread that is in the middle of a fork from `parent`.
fn is_child_of(parent: u32) -> bool {
    if KERNEL_WIPES.load(Relaxed) {
        return !WITNESS.is_parent.load(Relaxed);
    }
    let page = LEFT_OUT.load(Relaxed);
    ![0, parent].contains(&sys::id(call::GETPID)) && sys::peek(page) != Some(page)
}

/// Keeps a mapping of the recorder's from children.
pub(crate) fn withhold(range: Range<usize>, sharing: Sharing) {
    WITHHOLDING.fetch_add(1, SeqCst);
    if KERNEL_WIPES.load(Relaxed) && COPYING.load(SeqCst) == 0 {
        let advice = if sharing == Sharing::Private { Advice::WipeOnFork } else { Advice::DontFork };
        let _ = sys::advise(range, advice);
    }
    // A child starts with none, but may return to here.
    let _ = WITHHOLDING.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

// Other threads can fork at any moment of these two. If their child has `LOCAL`, it has all the rest.

fn begin_copying() {
    /// The wait must end, since the one that it is for may be the call that this handler interrupted.
    const PATIENCE_MS: u32 = 100;
    COPYING.fetch_add(1, SeqCst);
    // Advice that another thread has already decided on must not come after this.
    for _ in (0..PATIENCE_MS).take_while(|_| WITHHOLDING.load(SeqCst) != 0) {
        sys::sleep_ms(1);
    }
    ranges::for_each(|range, sharing| {
        let advice = if sharing == Sharing::Private { Advice::KeepOnFork } else { Advice::DoFork };
        let _ = sys::advise(range, advice);
    });
    let _ = sys::advise(local_range(), Advice::KeepOnFork);
}

fn end_copying() {
    if COPYING.fetch_sub(1, SeqCst) == 1 {
        withhold(local_range(), Sharing::Private);
        ranges::for_each(|range, sharing| {
            if !segment::is_first_window(range.start) {
                withhold(range, sharing);
            }
        });
    }
}

pub(crate) fn before(child: Child) {
    look_around();
    if is_frozen() || (lane::current().is_none() && lane::enter().is_none()) {
        return;
    }
    let held = HeldSignals::new();
    WITNESS.is_parent.store(true, Relaxed);
    let needs_copy = child == Child::Returns && reentry::has_unfinished_call(&held);
    let Some(lane) = lane::current() else { return };
    let Forking { depth, is_copying, .. } = lane.forking();
    if needs_copy {
        reentry::save_marks(lane);
        if !is_copying {
            begin_copying();
        }
    }
    lane.set_forking(Forking {
        depth: depth + 1,
        parent: sys::id(call::GETPID),
        is_copying: is_copying || needs_copy,
    });
}

pub(crate) fn after_in_parent() {
    let Some(lane) = lane::current().filter(|lane| lane.forking().is_under_way() && !is_frozen()) else {
        return;
    };
    let _held = HeldSignals::new();
    let forking = lane.forking();
    if forking.depth > 1 {
        return lane.set_forking(Forking { depth: forking.depth - 1, ..forking });
    }
    if forking.is_copying {
        end_copying();
    }
    lane.set_forking(Forking::default());
}

fn is_forking() -> bool {
    lane::current().is_some_and(|lane| lane.forking().is_under_way())
}

/// Runs `real`, which forks without the C library's handlers, and returns 0 in the child.
pub(crate) fn around(child: Child, real: impl FnOnce() -> usize) -> usize {
    before(child);
    let result = real();
    if result as i32 == 0 {
        after_in_child()
    } else {
        after_in_parent()
    }
    result
}

pub(crate) fn is_frozen() -> bool {
    IS_FROZEN.load(Relaxed)
}

/// A child may call a hook before [`after_in_child`], or have no such moment.
#[inline]
fn look_for_child() {
    if let Some(forking) = lane::current().map(|lane| lane.forking())
        && forking.is_under_way()
        && is_child_of(forking.parent)
    {
        after_in_child();
    }
}

/// Comes first in each call's slow path.
#[inline]
pub(crate) fn look_around() {
    look_for_child();
    if is_frozen() {
        try_to_thaw();
    }
}

/// Makes up for what the kernel has not wiped. It may be called again.
pub(crate) fn after_in_child() {
    let _held = HeldSignals::new();
    COPYING.store(0, Relaxed);
    WITHHOLDING.store(0, Relaxed);
    if process::is_fresh() {
        return arch::set_thread_word(0);
    }
    if is_frozen() || !(is_forking() || process::is_borrowed()) {
        return;
    }
    match lane::current().filter(|lane| lane.forking().is_copying) {
        Some(lane) => {
            IS_FROZEN.store(true, Relaxed);
            FROZEN_PID.store(if lane.tenant.is_creating() { 0 } else { sys::id(call::GETPID) }, Relaxed);
            segment::cut_off();
            reentry::restore_marks(lane);
        }
        None => {
            segment::unmap_later_windows();
            wipe();
        }
    }
}

fn may_thaw() -> bool {
    let pid = FROZEN_PID.load(Relaxed);
    is_frozen() && pid != 0 && pid == sys::id(call::GETPID)
}

#[cold]
fn try_to_thaw() {
    if FROZEN_PID.load(Relaxed) == 0 {
        return segment::raise_in_owner(flag::FORKED_IN_HOOK);
    }
    let held = HeldSignals::new();
    // A handler may have thawed it meanwhile.
    let Some(lane) = lane::current().filter(|_| is_frozen()) else { return };
    match reentry::state_of_frozen_call(lane, &held) {
        reentry::Frozen::Over if may_thaw() => wipe(),
        reentry::Frozen::Running => {}
        _ => segment::raise_in_owner(flag::FORKED_IN_HOOK),
    }
}

/// The process is ending, so no call that it interrupted will go on.
pub(crate) fn before_exit() {
    look_for_child();
    if may_thaw() {
        let _held = HeldSignals::new();
        wipe();
    }
}

/// A call that starts a thread. The new thread finds its start routine in a lane, so a child that is
/// forked meanwhile needs a copy, and can never tell when that may go.
pub(crate) struct Creating(());

impl Creating {
    pub(crate) fn begin() -> Self {
        // This also thaws a child that can be thawed.
        lane::enter();
        lane::current().inspect(|lane| lane.tenant.creating.update(|count| count + 1));
        compiler_fence(SeqCst);
        if is_frozen() {
            FROZEN_PID.store(0, Relaxed);
            segment::raise_in_owner(flag::FORKED_IN_HOOK);
        }
        Self(())
    }
}

impl Drop for Creating {
    fn drop(&mut self) {
        lane::current().inspect(|lane| lane.tenant.creating.update(|count| count.saturating_sub(1)));
    }
}

/// Does what the kernel would have done. The process has one thread, and signals are held.
fn wipe() {
    arch::set_thread_word(0);
    ranges::for_each(|range, sharing| {
        if sharing == Sharing::Private {
            // SAFETY: nothing uses it any more.
            let _ = unsafe { sys::discard(range) };
        }
    });
    // SAFETY: as above.
    unsafe { zero_local() };
    have_local_wiped();
    IS_FROZEN.store(false, Relaxed);
}

/// # Safety
/// Nothing may go on with what it has read there.
pub(crate) unsafe fn zero_local() {
    // SAFETY: zeros are a valid `Local`, all of which can be changed through a shared reference.
    unsafe {
        if sys::discard(local_range()).is_err() {
            (&raw const LOCAL).cast_mut().write_bytes(0, 1);
        }
    }
}
