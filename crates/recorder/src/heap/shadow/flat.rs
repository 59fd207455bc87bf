//! The table for glibc's blocks: an entry for each 32 bytes, its smallest chunk.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use heaplapse_shm::layout::tables::{FLAT_BITS, FLAT_LARGE, WATCHED_BELOW_LARGE};

use super::entry::{Block, Coding, Entries, EntryId, Found};
use super::sparse::{MANY_SHORTCUTS, Sparse};

type Code = Coding<FLAT_LARGE>;

/// A block below this size needs only its own entry.
pub(in crate::heap) const SMALL_BYTES: usize = (FLAT_LARGE - WATCHED_BELOW_LARGE) as usize;

pub(super) struct Flat(Sparse<AtomicU32, FLAT_BITS, MANY_SHORTCUTS>);

/// Where a block that starts at some address has its entry.
pub(super) struct Place<'a>(&'a Entries);

impl Flat {
    pub(super) const fn new() -> Self {
        Self(Sparse::new())
    }

    pub(super) fn address(&self) -> u64 {
        self.0.address()
    }

    #[inline(always)]
    pub(super) fn by_shortcut(&self, address: usize) -> Option<Place<'_>> {
        self.0.by_shortcut(address).map(Place::at)
    }

    pub(super) fn by_tree(&self, address: usize) -> Option<Place<'_>> {
        self.0.by_tree(address).map(Place::at)
    }

    pub(super) fn make(&self, address: usize) -> Option<Place<'_>> {
        self.0.make(address).map(Place::at)
    }
}

impl<'a> Place<'a> {
    #[inline(always)]
    fn at(entry: NonNull<AtomicU32>) -> Self {
        // SAFETY: an entry of a `Sparse` is permanent, valid as zeros, and followed by the spare ones.
        Self(unsafe { entry.cast().as_ref() })
    }

    #[inline(always)]
    pub(super) fn write(self, block: Block) -> EntryId {
        Code::write(self.0, 0, block)
    }

    #[inline(always)]
    pub(super) fn read(self) -> Option<Found<'a>> {
        Code::read(self.0, 0)
    }
}
