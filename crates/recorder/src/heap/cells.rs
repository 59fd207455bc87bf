//! Cells: one for each thread, site and size bucket. A live block leads to its cell, and the cell to
//! the slot that its owner is counting in.

use core::ptr::{null_mut, without_provenance_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI64, AtomicPtr, AtomicU32, AtomicU64};

use heaplapse_shm::layout::flag;
use heaplapse_shm::layout::tables::{CELL_WORDS, CHUNK_CELLS, MAX_CELLS};
use heaplapse_shm::slot::RawSlot;

use crate::hint::{as_it_is, rare};
use crate::journal::Counters;
use crate::{memory, process, sys};

/// Beyond this, new stacks are merged, which leaves room for every thread's merged site.
const CROWDED: u32 = 12 << 20;
/// Keeps a cell in use while its thread lives, in whatever order the counts are settled.
pub(super) const OWNER_HOLD: i64 = 1 << 60;

#[repr(C, align(32))]
pub(super) struct Cell {
    /// The owner's stamp in the turn in which it last touched the cell.
    pub(super) stamp: AtomicU64,
    /// That turn's slot, for the owner alone; or, as a bare address, the number of the next unused cell.
    slot: AtomicPtr<RawSlot>,
    /// Live blocks as of the ends of all turns, plus `OWNER_HOLD`.
    pub(super) holds: AtomicI64,
    /// The site, and the bucket in the low byte.
    pub(super) site_and_bucket: AtomicU32,
    pub(super) owner: AtomicU32,
}

// The collector reads these from outside.
const _: () = assert!(size_of::<Cell>() == CELL_WORDS * size_of::<u64>());
const _: () = assert!(core::mem::offset_of!(Cell, stamp) == 0);
const _: () = assert!(core::mem::offset_of!(Cell, site_and_bucket) == (CELL_WORDS - 1) * size_of::<u64>());

impl Cell {
    /// Its slot, if it has this stamp.
    #[inline(always)]
    pub(super) fn slot_if_stamped(&self, stamp: u64) -> Option<Counters> {
        let slot = self.slot.load(Relaxed);
        if self.stamp.load(Relaxed) != stamp {
            rare();
            return None;
        }
        // SAFETY: only the lane that a stamp stands for asks with it, and has set both. Slots stay mapped.
        unsafe {
            core::hint::assert_unchecked(!slot.is_null());
            Some(Counters::from(&*slot))
        }
    }

    pub(super) fn set_slot(&self, slot: Counters, stamp: u64) {
        self.slot.store(slot.as_ptr().cast_mut(), Relaxed);
        self.stamp.store(stamp, Relaxed);
    }
}

#[repr(C)]
pub(crate) struct Cells {
    made: AtomicU32,
    /// A list of cells whose thread is gone and whose blocks are all freed.
    unused: AtomicU32,
    chunks: [AtomicPtr<Cell>; MAX_CELLS / CHUNK_CELLS],
    /// Where each chunk would start if it began with cell 0.
    origins: [AtomicPtr<Cell>; MAX_CELLS / CHUNK_CELLS],
}

impl Cells {
    pub(crate) const fn new() -> Self {
        Self {
            made: AtomicU32::new(0),
            unused: AtomicU32::new(0),
            chunks: [const { AtomicPtr::new(null_mut()) }; _],
            origins: [const { AtomicPtr::new(null_mut()) }; _],
        }
    }

    /// Makes cell 0, which stands for "none": no stamp matches it.
    pub(super) fn start(&self) -> Option<()> {
        self.fresh().map(drop)
    }

    pub(super) fn address(&self) -> u64 {
        sys::address_of(&self.chunks) as u64
    }

    /// Whether any block has been counted.
    pub(crate) fn has_any(&self) -> bool {
        self.made.load(Relaxed) > 1
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.made.load(Relaxed) > CROWDED
    }

    /// # Safety
    /// The number must be 0 or come from [`Cells::claim`].
    #[inline(always)]
    pub(super) unsafe fn get(&self, number: u32) -> &'static Cell {
        let word = as_it_is(number as usize * CELL_WORDS);
        // SAFETY: the chunk was made before the number was handed out, and is permanent.
        unsafe {
            let origin = self.origins.get_unchecked(number as usize / CHUNK_CELLS).load(Relaxed);
            &*origin.cast::<u64>().wrapping_add(word).cast()
        }
    }

    /// A cell for the caller, who keeps a list of its own in `spare`. Taking the whole shared list
    /// at once avoids the ABA problem.
    pub(super) fn claim(&self, spare: &mut u32) -> Option<u32> {
        if *spare == 0 && self.unused.load(Relaxed) != 0 {
            *spare = self.unused.swap(0, Acquire);
        }
        if *spare == 0 {
            return self.fresh();
        }
        // SAFETY: the lists hold claimed numbers.
        let next = unsafe { self.get(*spare) }.slot.load(Relaxed).addr() as u32;
        Some(core::mem::replace(spare, next))
    }

    fn fresh(&self) -> Option<u32> {
        let number = self.made.fetch_add(1, Relaxed);
        let Some(chunk) = self.chunks.get(number as usize / CHUNK_CELLS) else {
            process::stop(flag::OUT_OF_MEMORY);
            return None;
        };
        let (index, start) =
            (number as usize / CHUNK_CELLS, memory::fill(chunk, CHUNK_CELLS * size_of::<Cell>())?);
        self.origins[index].store(start.wrapping_sub(index * CHUNK_CELLS), Relaxed);
        Some(number)
    }

    /// Changes a cell's holds, and lets it be claimed again if none is left.
    ///
    /// # Safety
    /// As for [`Cells::get`].
    pub(super) unsafe fn settle(&self, number: u32, change: i64) {
        // SAFETY: the caller's promise.
        let cell = unsafe { self.get(number) };
        if change != 0 && cell.holds.fetch_add(change, AcqRel).wrapping_add(change) == 0 {
            let _ = self.unused.fetch_update(Release, Relaxed, |first| {
                cell.slot.store(without_provenance_mut(first as usize), Relaxed);
                Some(number)
            });
        }
    }
}
