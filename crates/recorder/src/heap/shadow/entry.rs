//! The 4 bytes that stand for a live block.
//!
//! ```text
//!  31                 8   7  6      0
//! ┌────────────────────┬─────────────┐
//! │        cell        │    code     │   in the flat table
//! ├────────────────────┼──────┬──────┤
//! │        cell        │ half │ code │   in the paged table
//! └────────────────────┴──────┴──────┘
//! ```
//!
//! The code is the size, or one of the three highest codes. A block too large for its code covers
//! the next two places too, so its size goes there.

use core::hint::select_unpredictable;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

pub(super) use heaplapse_shm::layout::tables::SPARE;
use heaplapse_shm::layout::tables::{SIZE_PART_BELOW_LARGE, WATCHED_BELOW_LARGE};

use crate::hint::rare;

/// An entry and the two after it. So every table has this many spare entries at its end.
pub(super) type Entries = [AtomicU32; 1 + SPARE];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) cell: u32,
    pub(crate) size: usize,
}

/// The address of a live block's entry, which no other live block has, in whichever table.
#[derive(Clone, Copy)]
pub(crate) struct EntryId(pub(super) usize);

impl EntryId {
    #[inline(always)]
    fn of(entry: &AtomicU32) -> Self {
        Self(core::ptr::from_ref(entry).addr())
    }
}

pub(in crate::heap) struct Found<'a> {
    entry: &'a AtomicU32,
    pub(in crate::heap) block: Block,
    pub(in crate::heap) is_watched: bool,
}

impl Found<'_> {
    /// The fast path need not ask, since it leaves all of cell 0 to the slow one.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.block == Block { cell: 0, size: 0 }
    }

    #[inline(always)]
    pub(in crate::heap) fn id(&self) -> EntryId {
        EntryId::of(self.entry)
    }

    /// For a rare way, so that the usual one need not keep the cell's number.
    #[inline(always)]
    pub(in crate::heap) fn block_afresh(&self) -> Block {
        Block { cell: self.entry.load(Relaxed) >> 8, ..self.block }
    }

    #[inline(always)]
    pub(in crate::heap) fn remove(&self) {
        self.entry.store(0, Relaxed);
    }

    /// Keeps the block, but without its cell. Of several threads, only one gets `true`.
    pub(in crate::heap) fn disown(&self) -> bool {
        let without_cell = |value: u32| (value >> 8 == self.block.cell).then_some(value & 0xff);
        self.block.cell != 0 && self.entry.fetch_update(Relaxed, Relaxed, without_cell).is_ok()
    }

    /// Only for a block that is large in both tables.
    pub(super) fn watch(&self) {
        if !self.is_watched {
            self.entry.store(self.entry.load(Relaxed) - WATCHED_BELOW_LARGE, Relaxed);
        }
    }
}

/// Entries whose highest code is `LARGE`. A bit above that, in the low byte, is the caller's `tag`.
pub(super) struct Coding<const LARGE: u32>;

impl<const LARGE: u32> Coding<LARGE> {
    /// 24 bits of the size of the block before. It may stay behind after that block is freed.
    const SIZE_PART: u32 = LARGE - SIZE_PART_BELOW_LARGE;
    /// Like `LARGE`, for a block whose free means that a module was unloaded.
    const WATCHED: u32 = LARGE - WATCHED_BELOW_LARGE;

    /// Whether so many blocks are large that a branch on it would often be mispredicted.
    const IS_OFTEN_LARGE: bool = LARGE < u8::MAX as u32;

    #[inline(always)]
    pub(super) fn write(entries: &Entries, tag: u32, Block { cell, size }: Block) -> EntryId {
        let [entry, low, high] = entries;
        let [low_part, high_part] = [size, size >> 24].map(|part| (part as u32) << 8 | Self::SIZE_PART);
        if Self::IS_OFTEN_LARGE {
            // A small block's parts go to its own entry, which is written last.
            let is_large = size >= Self::WATCHED as usize;
            entries[2 * usize::from(is_large)].store(high_part, Relaxed);
            entries[usize::from(is_large)].store(low_part, Relaxed);
            entry.store(cell << 8 | tag | select_unpredictable(is_large, LARGE, size as u32), Relaxed);
        } else if size < Self::WATCHED as usize {
            entry.store(cell << 8 | tag | size as u32, Relaxed);
        } else {
            rare();
            entry.store(cell << 8 | tag | LARGE, Relaxed);
            low.store(low_part, Relaxed);
            high.store(high_part, Relaxed);
        }
        EntryId::of(entry)
    }

    #[inline(always)]
    pub(super) fn read([entry, low, high]: &Entries, tag: u32) -> Option<Found<'_>> {
        let value = entry.load(Relaxed);
        // Another tag than the caller's makes a code above `LARGE`.
        let code = (value ^ tag) & 0xff;
        let large_size = || (low.load(Relaxed) >> 8) as usize | ((high.load(Relaxed) >> 8) as usize) << 24;
        let size = match code {
            _ if Self::IS_OFTEN_LARGE && code <= LARGE && code != Self::SIZE_PART => {
                select_unpredictable(code < Self::WATCHED, code as usize, large_size())
            }
            _ if code < Self::WATCHED => code as usize,
            _ => {
                rare();
                if code == Self::SIZE_PART || code > LARGE {
                    return None;
                }
                large_size()
            }
        };
        Some(Found { entry, block: Block { cell: value >> 8, size }, is_watched: code == Self::WATCHED })
    }
}
