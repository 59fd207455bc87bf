//! Blocks that the program announces: those of its own pools, and of allocators that no hook sees.
//!
//! They have a table of their own, since a pool may lie inside a block that is in the shadow table. The
//! calls are the program's word, so a wrong one must leave everything else as it is.

mod backing;

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use heaplapse_shm::layout::tables::Tables;

use self::backing::{Backing, Settled};
use super::Counts;
use super::shadow::{Block, EntryId, Held, Paged, Taken};
use crate::arch::{ADDRESS_BITS, Caller, PAGE};
use crate::journal::Journal;
use crate::lane::{self, Work};
use crate::process::LOCAL;
use crate::threads;

const END_OF_MEMORY: usize = 1 << ADDRESS_BITS;

#[repr(C)]
pub(super) struct Pools {
    is_used: AtomicBool,
    blocks: Paged,
    settled: Settled,
}

impl Pools {
    pub(super) const fn new() -> Self {
        Self { is_used: AtomicBool::new(false), blocks: Paged::new(), settled: Settled::new() }
    }

    pub(super) fn publish(&self, tables: &Tables) {
        tables.pools.store(self.blocks.address(), Release);
    }
}

/// Counts a block. One that was announced at the same address before is counted as freed.
#[inline(always)]
pub(crate) fn allocated(address: usize, size: usize, caller: Caller) {
    if size < END_OF_MEMORY
        && LOCAL.shadow.pools.settled.holds_quickly(address)
        && let Some(vacancy) = LOCAL.shadow.pools.blocks.vacancy_quickly(address, size)
        && let Some(mut entered) = lane::try_enter_for(caller)
        && let Some(site) = entered.stacks.known_site(caller)
    {
        let work = &mut *entered;
        return work
            .heap
            .allocated_by(site, address, size, &mut work.journal, |block| Some(vacancy.fill(block)));
    }
    allocated_slowly(address, size, caller.pc, caller.sp, caller.bp);
}

/// Takes the caller in pieces, which keeps it in registers on the fast path.
#[inline(never)]
fn allocated_slowly(address: usize, size: usize, pc: usize, sp: usize, bp: usize) -> Option<()> {
    if address == 0 || address.checked_add(size)? >= END_OF_MEMORY {
        return None;
    }
    let caller = Caller { pc, sp, bp };
    let mut entered = lane::enter_for(caller)?;
    let Work { heap, stacks, journal, .. } = &mut *entered;
    if backing::settle(address, size, heap, journal)? == Backing::IsTheBlock {
        return None;
    }
    if !LOCAL.shadow.pools.is_used.load(Relaxed) {
        LOCAL.shadow.pools.is_used.store(true, Relaxed);
    }
    let site = stacks.site(caller, journal)?;
    let vacancy = LOCAL
        .shadow
        .pools
        .blocks
        .vacate(address, size, &mut |start, held| count_free(start, &held, heap, journal))?;
    heap.allocated_by(site, address, size, journal, |block| Some(vacancy.fill(block)));
    Some(())
}

/// Counts the free of a block, if it was counted.
#[inline(always)]
pub(crate) fn freed(address: usize) {
    let Some(held) = LOCAL.shadow.pools.blocks.held(address) else { return };
    let Some(mut entered) = lane::try_enter() else { return freed_slowly(address) };
    let Work { heap, journal, .. } = &mut *entered;
    if held.take() {
        let block = if threads::is_alone() { held.found.block } else { plausible(held.found.block) };
        if !heap.try_freed(block, address) {
            count_taken(address, held.found.id(), block, heap, journal);
        }
    }
}

/// A forked child may start afresh on the way into its lane, so the block is looked for anew.
#[cold]
#[inline(never)]
fn freed_slowly(address: usize) {
    if let Some(mut entered) = lane::enter()
        && let Some(held) = LOCAL.shadow.pools.blocks.held(address)
    {
        let Work { heap, journal, .. } = &mut *entered;
        count_free(address, &held, heap, journal);
    }
}

fn count_free(address: usize, held: &Held, heap: &mut Counts, journal: &mut Journal) {
    if held.take() {
        count_taken(address, held.found.id(), plausible(held.found.block), heap, journal);
    }
}

#[inline(never)]
fn count_taken(address: usize, entry: EntryId, block: Block, heap: &mut Counts, journal: &mut Journal) {
    heap.freed(Taken { block, born_ns: LOCAL.shadow.births.time_ns(entry) }, address, journal);
}

/// A large block's size has entries of its own, which wrong calls on two threads at once can tear. The
/// collector would take a size outside the cell's bucket for damage.
#[inline(always)]
fn plausible(block: Block) -> Block {
    // SAFETY: the tables hold claimed numbers.
    let bucket = unsafe { LOCAL.cells.get(block.cell) }.site_and_bucket.load(Relaxed) as u8;
    let largest = 8usize.wrapping_shl(bucket.into());
    let smallest = if bucket == 0 { 0 } else { largest / 2 + 1 };
    Block { size: block.size.max(smallest).min(largest), ..block }
}

/// The memory that a pool was carved from has been given up, and its blocks with it.
#[cold]
#[inline(never)]
pub(super) fn released(range: Range<usize>, heap: &mut Counts, journal: &mut Journal) {
    let range = range.start..range.end.min(END_OF_MEMORY);
    LOCAL
        .shadow
        .pools
        .blocks
        .each_in(range.clone(), &mut |start, held| count_free(start, &held, heap, journal));
    LOCAL.shadow.pools.settled.forget(range);
}

/// The same for pages that are being unmapped.
#[inline(always)]
pub(crate) fn unmapping(start: usize, length: usize) {
    // The call will fail otherwise.
    if LOCAL.shadow.pools.is_used.load(Relaxed)
        && start.is_multiple_of(PAGE)
        && start.checked_add(length).is_some_and(|end| end <= END_OF_MEMORY)
        && let Some(mut entered) = lane::enter()
    {
        let Work { heap, journal, .. } = &mut *entered;
        released(start..(start + length).next_multiple_of(PAGE), heap, journal);
    }
}
