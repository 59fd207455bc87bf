//! The live blocks: for each, by its address, a cell number and the exact size, in 4 bytes.
//!
//! glibc's blocks are in a [flat] table, which is the quickest. All others are in a [paged] one, which
//! suits any size and alignment. Threads never write the same entry at once, because an address has one
//! owner at a time.

mod around;
mod births;
mod entry;
mod flat;
mod paged;
mod reused;
mod sparse;
#[cfg(test)]
mod tests;

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

pub(super) use around::{FLAT_BYTES, Located};
use births::Births;
pub(super) use entry::Found;
pub(crate) use entry::{Block, EntryId};
use flat::Flat;
pub(super) use flat::SMALL_BYTES;
use heaplapse_shm::layout::tables::Tables;
pub(super) use paged::{Held, Paged};
use reused::Reused;
pub(super) use sparse::{Sparse, WINDOW_BYTES};

use super::pools::Pools;
use crate::glibc::loaded;
use crate::hint::rare;

/// The least distance between two blocks of an allocator that is not glibc's.
pub(super) const MALLOC_SPACING: usize = 8;
/// glibc's smallest chunk.
pub(super) const GLIBC_SPACING: usize = 32;
/// A `link_map` has more bytes than this, and this is more than any code can hold.
const WATCHED_BYTES: usize = 256;

/// A block that has left the table.
#[derive(Clone, Copy)]
pub(crate) struct Taken {
    pub(super) block: Block,
    /// 0 where it is unknown.
    pub(super) born_ns: u64,
}

/// Whose a block is, which decides its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The process's.
    Malloc,
    /// Python's, or one that is linked in.
    Other,
}

#[repr(C)]
pub(crate) struct Shadow {
    /// `malloc_spacing`, or 0 where a block takes more than an entry in the paged table.
    quick_spacing: AtomicUsize,
    /// 0 where its blocks are in the flat table.
    malloc_spacing: AtomicUsize,
    marks_reuse: AtomicBool,
    flat: Flat,
    paged: Paged,
    reused: Reused,
    pub(super) births: Births,
    pub(super) pools: Pools,
}

impl Shadow {
    pub(crate) const fn new() -> Self {
        Self {
            quick_spacing: AtomicUsize::new(0),
            malloc_spacing: AtomicUsize::new(0),
            marks_reuse: AtomicBool::new(false),
            flat: Flat::new(),
            paged: Paged::new(),
            reused: Reused::new(),
            births: Births::new(),
            pools: Pools::new(),
        }
    }

    /// Without a spacing, `malloc`'s blocks go into the flat table.
    pub(super) fn start(&self, malloc_spacing: Option<usize>, marks_reuse: bool) {
        let spacing = malloc_spacing.unwrap_or(0);
        self.malloc_spacing.store(spacing, Relaxed);
        self.quick_spacing.store(if marks_reuse { 0 } else { spacing }, Relaxed);
        self.marks_reuse.store(marks_reuse, Relaxed);
    }

    pub(super) fn publish(&self, tables: &Tables) {
        tables.flat.store(self.flat.address(), Release);
        tables.paged.store(self.paged.address(), Release);
        self.pools.publish(tables);
        if self.marks_reuse.load(Relaxed) {
            tables.reused.store(self.reused.address(), Release);
        }
    }

    #[inline(always)]
    pub(super) fn put(&self, source: Source, address: usize, block: Block) -> Option<EntryId> {
        self.put_quickly(source, address, block)
            .or_else(|| self.put_slowly(source, address, block.cell, block.size))
    }

    /// The usual case of [`Self::put`], which makes no call.
    #[inline(always)]
    pub(super) fn put_quickly(&self, source: Source, address: usize, block: Block) -> Option<EntryId> {
        if source == Source::Other {
            let is_plain = !self.marks_reuse.load(Relaxed);
            return if is_plain { self.paged.put_quickly(address, block, MALLOC_SPACING) } else { None };
        }
        // Under another `malloc` the flat table stays empty, so this need not ask whose it is.
        let Some(place) = self.flat.by_shortcut(address) else {
            rare();
            let spacing = self.quick_spacing.load(Relaxed);
            return if spacing == 0 { None } else { self.paged.put_quickly(address, block, spacing) };
        };
        Some(place.write(block))
    }

    #[inline(never)]
    fn put_slowly(&self, source: Source, address: usize, cell: u32, size: usize) -> Option<EntryId> {
        let block = Block { cell, size };
        if source == Source::Other {
            return self.put_spaced(address, block, MALLOC_SPACING);
        }
        if let spacing @ 1.. = self.malloc_spacing.load(Relaxed) {
            return self.put_spaced(address, block, spacing);
        }
        Some(self.flat.make(address)?.write(block))
    }

    /// Adds a block of any allocator whose blocks start at least `spacing` bytes apart.
    #[inline(always)]
    fn put_spaced(&self, address: usize, block: Block, spacing: usize) -> Option<EntryId> {
        if self.marks_reuse.load(Relaxed) && block.cell != 0 {
            rare();
            self.reused.mark(address, block.size.max(spacing))?;
        }
        self.paged.put(address, block, spacing)
    }

    /// The usual case of a search for a block. It makes no call, and neither `None`
    /// nor an [empty](Found::is_empty) entry proves anything. `then` is compiled once for each table.
    #[inline(always)]
    pub(super) fn with_found_quickly<'a, T>(
        &'a self,
        source: Source,
        address: usize,
        then: impl FnOnce(Option<Found<'a>>) -> T,
    ) -> T {
        if source == Source::Malloc {
            if let Some(place) = self.flat.by_shortcut(address) {
                return then(place.read());
            }
            rare();
        }
        then(self.paged.find_quickly(address))
    }

    /// `None` for a block that was not counted: it is inherited, or older than the hooks.
    #[inline(always)]
    pub(super) fn find(&self, address: usize) -> Option<Found<'_>> {
        self.with_found_quickly(Source::Malloc, address, |found| found)
            .filter(|found| !found.is_empty())
            .or_else(|| self.find_slowly(address))
    }

    #[inline(never)]
    fn find_slowly(&self, address: usize) -> Option<Found<'_>> {
        self.flat
            .by_tree(address)
            .and_then(flat::Place::read)
            .filter(|found| !found.is_empty())
            .or_else(|| self.paged.find(address))
    }

    #[inline(always)]
    pub(super) fn take(&self, address: usize) -> Option<Taken> {
        let found = self.find(address)?;
        found.remove();
        if found.is_watched {
            loaded::unloaded(address);
        }
        self.taken(&found)
    }

    /// What is to be counted for a block of any table, before its address can be used again. One without a cell
    /// is the loader's if it is watched, and otherwise holds a pool.
    #[inline(always)]
    pub(super) fn taken(&self, found: &Found) -> Option<Taken> {
        (found.block.cell != 0 || !found.is_watched)
            .then(|| Taken { block: found.block, born_ns: self.births.time_ns(found.id()) })
    }

    /// The blocks of the paged table that start in the page at this address.
    pub(crate) fn starts_in(&self, page: usize) -> impl Iterator<Item = usize> {
        self.paged.starts_in(page)
    }

    pub(crate) fn holds(&self, address: usize) -> bool {
        self.find(address).is_some()
    }

    /// Reports the free of the loader's record of a module to [`loaded::unloaded`], counted or not.
    pub(crate) fn watch(&self, address: usize) {
        if self.find(address).is_none_or(|found| found.block.size < WATCHED_BYTES) {
            self.put(Source::Malloc, address, Block { cell: 0, size: WATCHED_BYTES });
        }
        if let Some(found) = self.find(address) {
            found.watch();
        }
    }
}
