//! Counting blocks: what every allocation hook comes down to.

mod cells;
mod counts;
mod lifetimes;
mod shadow;
mod spaced;
mod total;

use core::sync::atomic::Ordering::Release;

use heaplapse_shm::layout::tables::Tables;
use heaplapse_shm::session::option;

pub(crate) use cells::Cells;
pub(crate) use counts::{Counts, INLINE_BUCKETS};
pub(crate) use shadow::Shadow;
pub(crate) use spaced::{Request, try_release_spaced};
pub(crate) use total::{Batching, Total};

use crate::arch::{Caller, with_caller};
use crate::config::Config;
use crate::glibc::startup;
use crate::lane::{self, Work};
use crate::leaks::{self, Resizing};
use crate::process::LOCAL;
use crate::ranges;

/// `has_older_blocks` says that the heap has some that were never counted.
pub(crate) fn start(config: &Config, has_older_blocks: bool, tables: &Tables) -> Option<()> {
    leaks::start(config);
    let malloc_spacing = match config.glibc_malloc {
        // A scan needs exact addresses.
        true if leaks::is_on() => Some(shadow::GLIBC_SPACING),
        true => None,
        false => Some(shadow::MALLOC_SPACING),
    };
    LOCAL.shadow.start(malloc_spacing, has_older_blocks && leaks::is_on());
    if config.wants(option::LIFETIMES) {
        LOCAL.shadow.births.turn_on();
    }
    LOCAL.cells.start()?;

    let recorder = startup::get()?.recorder().extent();
    tables.recorder_start.store(recorder.start as u64, Release);
    tables.recorder_end.store(recorder.end as u64, Release);
    tables.ranges.store(ranges::address(), Release);
    tables.has_glibc_malloc.store(config.glibc_malloc.into(), Release);
    tables.cells.store(LOCAL.cells.address(), Release);
    LOCAL.shadow.publish(tables);
    Some(())
}

/// Runs `real`, which returns a block of `size` bytes or 0, and counts it.
#[inline(always)]
pub(crate) fn allocate(size: usize, caller: Caller, real: impl FnOnce() -> usize) -> usize {
    // The stack comes first, while the branch predictor still remembers the way here.
    if let Some(mut entered) = lane::try_enter_for(caller)
        && let Some(site) = entered.stacks.known_site(caller)
    {
        let address = entered.serve(caller, real);
        let work = &mut *entered;
        if address != 0 {
            work.heap.allocated(site, address, size, &mut work.journal);
        }
        return address;
    }
    allocate_slowly(size, caller.pc, caller.sp, caller.bp, real)
}

/// Takes the caller in pieces, which keeps it in registers on the fast path.
#[cold]
#[inline(never)]
fn allocate_slowly(size: usize, pc: usize, sp: usize, bp: usize, real: impl FnOnce() -> usize) -> usize {
    let caller = Caller { pc, sp, bp };
    let Some(mut entered) = lane::enter_for(caller) else { return real() };
    let work = &mut *entered;
    let site = work.stacks.site(caller, &mut work.journal);
    let address = entered.serve(caller, real);
    let work = &mut *entered;
    if address != 0
        && let Some(site) = site
    {
        work.heap.allocated(site, address, size, &mut work.journal);
    }
    address
}

/// Counts the free of a block. It must come before the real call, which lets the address be reused.
#[inline(always)]
pub(crate) fn release(address: usize) {
    let entered = match lane::try_enter() {
        None if LOCAL.shadow.holds(address) => lane::enter(),
        None => return,
        entered => entered,
    };
    if let Some(block) = LOCAL.shadow.take(address)
        && let Some(mut entered) = entered
    {
        let work = &mut *entered;
        work.heap.freed(block, address, &mut work.journal);
    }
}

/// [`release`] for the usual case. It makes no call, so its hook need save no register. Returns
/// `false`, having changed nothing, where there is more to do.
#[inline(always)]
pub(crate) fn try_release(address: usize) -> bool {
    let Some(found) = LOCAL.shadow.find_quickly(address) else { return address == 0 };
    let is_counted = !found.is_watched
        && lane::try_enter().is_some_and(|mut entered| entered.heap.try_freed(found.block, address));
    if is_counted {
        found.remove();
    }
    is_counted
}

pub(crate) enum Resized {
    To(usize),
    Freed,
    Failed,
}

impl Resized {
    #[inline(always)]
    fn address(&self) -> usize {
        if let Self::To(address) = *self { address } else { 0 }
    }
}

/// Runs `real`, which resizes the block at `old`, or makes one if that is 0.
#[inline(always)]
pub(crate) fn resize(old: usize, size: usize, caller: Caller, real: impl FnOnce() -> Resized) -> usize {
    let put_back = |block| _ = LOCAL.shadow.put(old, block);
    let Some(mut entered) = lane::enter_for(caller) else {
        return resize_uncounted(old, real, put_back).address();
    };
    let _resizing = Resizing::begin(entered.lane);
    let work = &mut *entered;
    let site = work.stacks.site(caller, &mut work.journal);
    let block = LOCAL.shadow.take(old);
    let result = entered.serve(caller, real);
    let work = &mut *entered;
    settle(work, old, block, &result, put_back);
    if let (Some(site), &Resized::To(address)) = (site, &result) {
        work.heap.allocated(site, address, size, &mut work.journal);
    }
    result.address()
}

/// The new block is not counted, but the old one may have been.
#[cold]
#[inline(never)]
fn resize_uncounted(
    old: usize,
    real: impl FnOnce() -> Resized,
    put_back: impl FnOnce(shadow::Block),
) -> Resized {
    let entered = if LOCAL.shadow.holds(old) { lane::enter() } else { None };
    let Some(mut entered) = entered else { return real() };
    let _resizing = Resizing::begin(entered.lane);
    let block = LOCAL.shadow.take(old);
    let result = with_caller(|caller| {
        entered.lane.set_mark(Some(caller.sp));
        entered.serve(caller, real)
    });
    settle(&mut entered, old, block, &result, put_back);
    result
}

/// Counts the free of a block that was resized, or puts it back.
#[inline(always)]
fn settle(
    work: &mut Work,
    old: usize,
    block: Option<shadow::Taken>,
    result: &Resized,
    put_back: impl FnOnce(shadow::Block),
) {
    match (block, result) {
        (Some(taken), Resized::Failed) => put_back(taken.block),
        (Some(taken), _) => work.heap.freed(taken, old, &mut work.journal),
        (None, _) => {}
    }
}
