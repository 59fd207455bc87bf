//! Counting blocks: what every allocation hook comes down to.

mod cells;
mod counts;
mod lifetimes;
mod open_slots;
pub(crate) mod pools;
mod request;
mod shadow;
mod together;
mod total;

use core::sync::atomic::Ordering::Release;

use heaplapse_shm::layout::tables::Tables;
use heaplapse_shm::session::option;

pub(crate) use cells::Cells;
pub(crate) use counts::{Counts, INLINE_BUCKETS};
pub(crate) use open_slots::OpenSlots;
pub(crate) use request::Request;
pub(crate) use shadow::{Shadow, Source};
pub(crate) use together::release_together;
pub(crate) use total::{Batching, Total};

use self::shadow::{Block, EntryId, Found, Taken};
use crate::arch::{Caller, with_caller};
use crate::config::Config;
use crate::glibc::startup;
use crate::hint::rare;
use crate::lane::{self, Entered, Work};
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

/// Runs `real`, which returns `size` bytes from the process's `malloc` or 0, and counts it.
#[inline(always)]
pub(crate) fn allocate(size: usize, caller: Caller, real: impl FnOnce() -> usize) -> usize {
    Request { size, source: Source::Malloc, caller }.allocate_or(
        #[inline(always)]
        |stacks| stacks.hot_site(caller),
        real,
        |real| allocate_slowly(size, caller.pc, caller.sp, caller.bp, real),
    )
}

/// Takes the caller in pieces, which keeps it in registers on the fast path.
#[cold]
#[inline(never)]
fn allocate_slowly(size: usize, pc: usize, sp: usize, bp: usize, real: impl FnOnce() -> usize) -> usize {
    allocate_anyhow(size, Caller { pc, sp, bp }, real)
}

/// [`allocate`] without the attempt at the usual case.
#[inline(always)]
pub(crate) fn allocate_anyhow(size: usize, caller: Caller, real: impl FnOnce() -> usize) -> usize {
    Request { size, source: Source::Malloc, caller }
        .allocate(|stacks, journal| stacks.site(caller, journal), real)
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

/// [`release`], and then the real call.
#[inline(always)]
pub(crate) fn release_before(source: Source, address: usize, real: impl FnOnce(usize)) {
    release_or(
        source,
        address,
        real,
        |real| if address == 0 { real(0) } else { release_slowly(address, real) },
    );
}

/// [`release_before`] for the usual case, which makes no other call, so that its hook need save no register. Where
/// there is more to do, it leaves all to `otherwise`.
#[inline(always)]
pub(crate) fn release_or<F: FnOnce(usize)>(
    source: Source,
    address: usize,
    real: F,
    otherwise: impl FnOnce(F),
) {
    LOCAL.shadow.with_found_quickly(
        source,
        address,
        #[inline(always)]
        |found| match found {
            Some(found) if !found.is_watched => release_found(found, address, real, otherwise),
            _ => otherwise(real),
        },
    );
}

#[inline(always)]
fn release_found<F: FnOnce(usize)>(found: Found, address: usize, real: F, otherwise: impl FnOnce(F)) {
    let Some(mut entered) = lane::try_enter() else { return otherwise(real) };
    if entered.heap.try_freed_own(found.block, address) {
        found.remove();
        drop(entered);
        return real(address);
    }
    rare();
    let block = found.block_afresh();
    if block.cell == 0 {
        drop(entered);
        return otherwise(real);
    }
    found.remove();
    finish_release(address, block, found.id(), entered, real);
}

#[cold]
#[inline(never)]
fn release_slowly(address: usize, real: impl FnOnce(usize)) {
    release(address);
    real(address);
}

#[inline(never)]
fn finish_release(
    address: usize,
    block: Block,
    entry: EntryId,
    mut entered: Entered,
    real: impl FnOnce(usize),
) {
    if entered.heap.is_thorough() {
        return finish_timed_release(address, block, entry, entered, real);
    }
    if !entered.heap.try_freed_foreign(block) {
        return finish_release_slowly(address, block, entry, entered, real);
    }
    drop(entered);
    real(address);
}

#[inline(never)]
fn finish_timed_release(
    address: usize,
    block: Block,
    entry: EntryId,
    mut entered: Entered,
    real: impl FnOnce(usize),
) {
    if !entered.heap.try_freed_timed(block, entry, address) {
        return finish_release_slowly(address, block, entry, entered, real);
    }
    drop(entered);
    real(address);
}

#[inline(never)]
fn finish_release_slowly(
    address: usize,
    block: Block,
    entry: EntryId,
    mut entered: Entered,
    real: impl FnOnce(usize),
) {
    let work = &mut *entered;
    work.heap.freed(Taken { block, born_ns: LOCAL.shadow.births.time_ns(entry) }, address, &mut work.journal);
    drop(entered);
    real(address);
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
    Request { size, source: Source::Malloc, caller }.resize(
        old,
        |stacks, journal| stacks.site(caller, journal),
        real,
    )
}

/// The new block is not counted, but the old one may have been.
#[cold]
#[inline(never)]
fn resize_uncounted(old: usize, real: impl FnOnce() -> Resized, put_back: impl FnOnce(Block)) -> Resized {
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
fn settle(work: &mut Work, old: usize, block: Option<Taken>, result: &Resized, put_back: impl FnOnce(Block)) {
    match (block, result) {
        (Some(taken), Resized::Failed) => put_back(taken.block),
        (Some(taken), _) => work.heap.freed(taken, old, &mut work.journal),
        (None, _) => {}
    }
}
