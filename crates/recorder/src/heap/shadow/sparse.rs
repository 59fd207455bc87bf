//! An array over the whole address space, of which only the used parts are mapped.
//!
//! One reserved range would be simpler, but `ulimit -v` would count it.

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use heaplapse_shm::layout::flag;
use heaplapse_shm::layout::tables::{LEAF_BITS, MIDDLE_BITS, TOP_BITS};

use super::entry::SPARE;
use crate::arch::ADDRESS_BITS;
use crate::hint::as_it_is;
use crate::{memory, process, sys};

const _: () = assert!(TOP_BITS + MIDDLE_BITS + LEAF_BITS == ADDRESS_BITS);

/// What one leaf covers.
pub(in crate::heap) const WINDOW_BYTES: usize = 1 << LEAF_BITS;
const LEAF_MASK: usize = WINDOW_BYTES - 1;
/// With this many, the index of a shortcut takes one instruction less, and 128 GiB in a row have one each.
pub(super) const MANY_SHORTCUTS: usize = 1 << 15;

type Middle<T> = [AtomicPtr<T>; 1 << MIDDLE_BITS];

/// Leads to a leaf in one step. The first leaf that asks for it keeps it.
#[repr(C)]
struct Shortcut<T> {
    /// The [`name_of`] the leaf's addresses.
    name: AtomicUsize,
    /// Where the leaf would start if it began at address 0.
    origin: AtomicPtr<T>,
}

/// Odd, and the same for all addresses of one leaf. Its low bits also say where its shortcut is, in words.
#[inline(always)]
fn name_of(address: usize) -> usize {
    address >> (LEAF_BITS - 1) | 1
}

/// One `T` for each `1 << SHIFT` bytes. Each starts as zeros, is permanent, and has [`SPARE`] more after it.
#[repr(C)]
pub(in crate::heap) struct Sparse<T, const SHIFT: u32, const SHORTCUTS: usize = 4096> {
    shortcuts: [Shortcut<T>; SHORTCUTS],
    top: [AtomicPtr<Middle<T>>; 1 << TOP_BITS],
}

impl<T, const SHIFT: u32, const SHORTCUTS: usize> Sparse<T, SHIFT, SHORTCUTS> {
    pub(in crate::heap) const fn new() -> Self {
        Self {
            shortcuts: [const { Shortcut { name: AtomicUsize::new(0), origin: AtomicPtr::new(null_mut()) } };
                _],
            top: [const { AtomicPtr::new(null_mut()) }; _],
        }
    }

    /// Where the collector begins to read it.
    pub(super) fn address(&self) -> u64 {
        sys::address_of(&self.top) as u64
    }

    /// The place of `address`, if its leaf has a shortcut, as nearly all do.
    #[inline(always)]
    pub(in crate::heap) fn by_shortcut(&self, address: usize) -> Option<NonNull<T>> {
        let shortcut = self.shortcut(address);
        if shortcut.name.load(Acquire) != name_of(address) {
            return None;
        }
        // SAFETY: the origin was stored before the name, and leads into a leaf as the tree would.
        Some(unsafe { NonNull::new_unchecked(shortcut.origin.load(Relaxed).wrapping_add(address >> SHIFT)) })
    }

    #[inline(always)]
    fn shortcut(&self, address: usize) -> &Shortcut<T> {
        let word = as_it_is(name_of(address) % (2 * SHORTCUTS));
        // SAFETY: that is the second of an element's two words.
        unsafe { &*self.shortcuts.as_ptr().cast::<usize>().add(word).sub(1).cast() }
    }

    /// The place of `address`, if its leaf exists.
    pub(in crate::heap) fn by_tree(&self, address: usize) -> Option<NonNull<T>> {
        let middle = self.top.get(address >> (LEAF_BITS + MIDDLE_BITS))?.load(Acquire);
        // SAFETY: tables are permanent, and the index lies within a leaf.
        unsafe {
            let leaf = middle.as_ref()?[(address >> LEAF_BITS) % (1 << MIDDLE_BITS)].load(Acquire);
            Some(NonNull::new(leaf)?.add((address & LEAF_MASK) >> SHIFT))
        }
    }

    /// The place of `address`, whose leaf is made if need be.
    #[cold]
    #[inline(never)]
    pub(in crate::heap) fn make(&self, address: usize) -> Option<NonNull<T>> {
        let Some(top) = self.top.get(address >> (LEAF_BITS + MIDDLE_BITS)) else {
            process::stop(flag::OUT_OF_MEMORY);
            return None;
        };
        // SAFETY: the table is permanent, and valid as zeros.
        let middle = unsafe { &*memory::fill(top, size_of::<Middle<T>>())? };
        let bytes = ((1 << (LEAF_BITS - SHIFT)) + SPARE) * size_of::<T>();
        let leaf = memory::fill(&middle[(address >> LEAF_BITS) % (1 << MIDDLE_BITS)], bytes)?;
        let shortcut = self.shortcut(address);
        let origin = leaf.wrapping_sub((address & !LEAF_MASK) >> SHIFT);
        // An allocator's failure must find no place.
        if address > LEAF_MASK
            && !origin.is_null()
            && shortcut.origin.load(Relaxed).is_null()
            && shortcut.origin.compare_exchange(null_mut(), origin, Relaxed, Relaxed).is_ok()
        {
            shortcut.name.store(name_of(address), Release);
        }
        self.by_tree(address)
    }
}
