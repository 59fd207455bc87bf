//! When each live block was allocated, for `--lifetimes`.
//!
//! The times go by the address of a block's entry, so one array serves every table, and is as dense as they are.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::entry::EntryId;
use super::sparse::Sparse;

#[repr(C)]
pub(in crate::heap) struct Births {
    is_on: AtomicBool,
    /// One for each 4 bytes, which is an entry's size.
    times_ns: Sparse<AtomicU64, 2>,
}

impl Births {
    pub(super) const fn new() -> Self {
        Self { is_on: AtomicBool::new(false), times_ns: Sparse::new() }
    }

    pub(in crate::heap) fn turn_on(&self) {
        self.is_on.store(true, Relaxed);
    }

    #[inline(always)]
    pub(in crate::heap) fn are_kept(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// The usual case of [`Self::place`], which makes no call.
    #[inline(always)]
    pub(in crate::heap) fn place_quickly(&self, EntryId(address): EntryId) -> Option<&'static AtomicU64> {
        // SAFETY: an element of a `Sparse` is permanent, and valid as zeros.
        Some(unsafe { self.times_ns.by_shortcut(address)?.as_ref() })
    }

    #[inline(always)]
    pub(in crate::heap) fn place(&self, entry: EntryId) -> Option<&'static AtomicU64> {
        // SAFETY: as above.
        self.place_quickly(entry).or_else(|| Some(unsafe { self.times_ns.make(entry.0)?.as_ref() }))
    }

    /// 0 where it is unknown.
    #[inline(always)]
    pub(in crate::heap) fn time_ns(&self, entry: EntryId) -> u64 {
        if self.are_kept() { self.place(entry).map_or(0, |place| place.load(Relaxed)) } else { 0 }
    }
}
