//! Blocks that the program announces: those of its own pools, and of allocators that no hook sees.
//!
//! They have a table of their own, since a pool may lie inside a block that is in the shadow table. The
//! calls are the program's word, so a wrong one must leave everything else as it is.

mod backing;

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use heaplapse_shm::layout::flag;
use heaplapse_shm::layout::tables::Tables;

use self::backing::{Backing, PAGE_BYTES, Settled};
use super::counts::{Attempt, Counts};
use super::shadow::{Block, Held, Paged, Taken};
use crate::arch::{ADDRESS_BITS, Caller, PAGE};
use crate::journal::Journal;
use crate::lane::{self, Entered, Work};
use crate::process::{self, LOCAL};

const END_OF_MEMORY: usize = 1 << ADDRESS_BITS;

#[repr(C)]
pub(super) struct Pools {
    is_used: AtomicBool,
    /// The program has announced a block that was live, or freed one that was not. If two threads did so at once, both
    /// would count one free. So from then on a free takes a locked instruction, which costs as much as all the rest.
    is_careless: AtomicBool,
    blocks: Paged,
    settled: Settled,
}

impl Pools {
    pub(super) const fn new() -> Self {
        Self {
            is_used: AtomicBool::new(false),
            is_careless: AtomicBool::new(false),
            blocks: Paged::new(),
            settled: Settled::new(),
        }
    }

    /// Every free reads the line, so it is written only once.
    fn note_wrong_call(&self) {
        if !self.is_careless.load(Relaxed) {
            self.is_careless.store(true, Relaxed);
        }
    }

    pub(super) fn publish(&self, tables: &Tables) {
        tables.pools.store(self.blocks.address(), Release);
    }
}

/// Counts a block. One that was announced at the same address before is counted as freed.
#[inline(always)]
pub(crate) fn allocated(address: usize, size: usize, caller: Caller) {
    if let Some(vacancy) = LOCAL.shadow.pools.blocks.vacancy_quickly(address, size)
        && let Some(mut entered) = lane::try_enter_for(caller)
        && let Some(mut hot) = entered.stacks.hot_site(caller)
    {
        // SAFETY: nothing changes the trie meanwhile.
        let (hot, put) = (unsafe { hot.as_mut() }, |block| Some(vacancy.fill(block)));
        let mut attempt = entered.heap.try_allocated_again(hot, address, size, put);
        if let Attempt::Failed = attempt {
            entered.heap.keep_slot(hot, size);
            // It leaves large sizes to the slow way, and so all that are impossible.
            attempt = entered.heap.try_allocated(hot.site, address, size, put);
        }
        match attempt {
            Attempt::Counted => return,
            Attempt::Risen => return rise(entered),
            Attempt::Failed => {}
        }
    }
    allocated_slowly(address, size, caller.pc, caller.sp, caller.bp);
}

#[inline(never)]
fn rise(mut entered: Entered) {
    let Work { heap, journal, .. } = &mut *entered;
    heap.rise(journal);
}

/// Takes the caller in pieces, which keeps it in registers on the fast path.
#[cold]
#[inline(never)]
fn allocated_slowly(address: usize, size: usize, pc: usize, sp: usize, bp: usize) -> Option<()> {
    if address == 0 || address.checked_add(size)? >= END_OF_MEMORY {
        return None;
    }
    let caller = Caller { pc, sp, bp };
    let mut entered = lane::enter_for(caller)?;
    let Work { heap, stacks, journal, .. } = &mut *entered;
    let pools = &LOCAL.shadow.pools;
    let vacancy = pools.blocks.vacancy_quickly(address, size).or_else(|| {
        let backing =
            backing::settle(address, size, heap, journal).filter(|&found| found != Backing::IsTheBlock)?;
        if !pools.is_used.load(Relaxed) {
            pools.is_used.store(true, Relaxed);
            process::raise(flag::POOLS);
        }
        let (vacancy, is_new_sheet) = pools.blocks.vacate(address, size, &mut |start, held| {
            pools.note_wrong_call();
            count_free(start, &held, heap, journal);
        })?;
        if is_new_sheet || backing == Backing::IsNewlySettled {
            pools.blocks.mark_vacant(address & !(PAGE_BYTES - 1), |address| pools.settled.holds(address));
        }
        Some(vacancy)
    })?;
    let site = stacks.site(caller, journal)?;
    heap.allocated_by(site, address, size, journal, |block| Some(vacancy.fill(block)));
    Some(())
}

/// Counts the free of a block, if it was counted.
#[inline(always)]
pub(crate) fn freed(address: usize) {
    let pools = &LOCAL.shadow.pools;
    if let Some(held) = pools.blocks.held_quickly(address)
        && !pools.is_careless.load(Relaxed)
        && let Some(mut entered) = lane::try_enter()
        && entered.heap.try_freed_own(held.found.block, address)
    {
        return held.remove();
    }
    freed_slowly(address);
}

#[inline(never)]
fn freed_slowly(address: usize) {
    let pools = &LOCAL.shadow.pools;
    // A forked child may start afresh on the way into its lane, so the block is looked for only then.
    if pools.blocks.has_page(address)
        && let Some(mut entered) = lane::enter()
    {
        let Work { heap, journal, .. } = &mut *entered;
        match pools.blocks.held(address) {
            Some(held) if !pools.is_careless.load(Relaxed) && heap.try_freed(held.found.block, address) => {
                held.remove()
            }
            Some(held) => count_free(address, &held, heap, journal),
            None => pools.note_wrong_call(),
        }
    }
}

fn count_free(address: usize, held: &Held, heap: &mut Counts, journal: &mut Journal) {
    if let Some(taken) = LOCAL.shadow.taken(&held.found)
        && held.take()
    {
        heap.freed(Taken { block: plausible(taken.block), ..taken }, address, journal);
    }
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
    LOCAL.shadow.pools.blocks.unmark(range.clone());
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
