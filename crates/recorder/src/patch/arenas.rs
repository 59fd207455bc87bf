//! jemalloc's arenas, whose blocks all go when one is reset or destroyed.
//!
//! jemalloc tells a block's arena, but crashes when asked about an address that is far from any of its own.
//! So from the program's first `arenas.create` on, the regions in which it returns blocks are noted.

use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use heaplapse_shm::layout::flag;

use super::Patch;
use crate::arch::PAGE;
use crate::hint::rare;
use crate::process::{self, LOCAL};
use crate::{glibc, heap, sys};

/// Less than a leaf of jemalloc's tree of addresses covers, however it is built.
const REGION_BITS: u32 = 26;
const NO_SUCH_NAME: i32 = 2;

type Control = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

pub(crate) struct Arenas {
    has_any: AtomicBool,
    /// A set of the regions' numbers plus one, by open addressing.
    regions: [AtomicU32; 4096],
}

impl Arenas {
    pub(super) const fn new() -> Self {
        Self { has_any: AtomicBool::new(false), regions: [const { AtomicU32::new(0) }; _] }
    }

    pub(super) fn clear(&self) {
        if self.has_any.swap(false, Relaxed) {
            self.regions.iter().for_each(|region| region.store(0, Relaxed));
        }
    }

    /// For each block that the allocator returns, or 0. Returns it.
    #[inline(always)]
    pub(crate) fn note(&self, address: usize) -> usize {
        if self.has_any.load(Relaxed) && address != 0 {
            rare();
            self.add((address >> REGION_BITS) as u32 + 1);
        }
        address
    }

    #[inline(never)]
    fn add(&self, region: u32) {
        let (before, after) = self.regions.split_at(region as usize % self.regions.len());
        let take = |place: &AtomicU32| match place.load(Relaxed) {
            0 => {
                place.compare_exchange(0, region, Relaxed, Relaxed).err().is_none_or(|other| other == region)
            }
            other => other == region,
        };
        if !after.iter().chain(before).any(take) {
            self.has_any.store(false, Relaxed);
        }
    }

    fn pages(&self) -> impl Iterator<Item = usize> {
        let regions = self.regions.iter().filter_map(|region| region.load(Relaxed).checked_sub(1));
        let starts = regions.map(|region| (region as usize) << REGION_BITS);
        starts.flat_map(|start| (start..start + (1 << REGION_BITS)).step_by(PAGE))
    }
}

/// A call of `mallctl`.
pub(crate) fn control(patch: &Patch, [name, a, b, c, d, e]: [usize; 6]) -> usize {
    // SAFETY: it takes five of these, and ignores the sixth.
    let control = unsafe { transmute::<usize, Control>(patch.real()) };
    // SAFETY: jemalloc is about to read the name.
    let text = unsafe { glibc::c_bytes(name as *const _) };
    if text == b"arenas.create" {
        patch.allocator.arenas.has_any.store(true, Relaxed);
    }
    let real = || control(name, a, b, c, d, e);
    let Some(arena) = arena_emptied_by(text) else { return real() };
    let look_up = |[a, b, c, d]: [usize; 4]| control(sys::address_of(c"arenas.lookup"), a, b, c, d, 0) as i32;
    empty(&patch.allocator.arenas, arena, &look_up, real)
}

fn arena_emptied_by(name: &[u8]) -> Option<usize> {
    let rest = name.strip_prefix(b"arena.")?;
    str::from_utf8(rest.strip_suffix(b".destroy").or(rest.strip_suffix(b".reset"))?).ok()?.parse().ok()
}

/// A call of `mallctlbymib`, which has a number for each part of the name.
pub(crate) fn control_by_mib(patch: &Patch, [mib, length, a, b, c, d]: [usize; 6]) -> usize {
    // SAFETY: that is its type.
    let control = unsafe { transmute::<usize, Control>(patch.real()) };
    let real = || control(mib, length, a, b, c, d);
    let Some(name_to_mib) = patch.allocator.helper().filter(|_| (2..=3).contains(&length)) else {
        return real();
    };
    let mib_of = |name: &core::ffi::CStr| {
        let (mut mib, mut length) = ([usize::MAX; 3], 3usize);
        // SAFETY: it takes the first three of these.
        let name_to_mib = unsafe { transmute::<usize, Control>(name_to_mib) };
        name_to_mib(
            sys::address_of(name),
            sys::address_of_mut(&mut mib),
            sys::address_of_mut(&mut length),
            0,
            0,
            0,
        );
        mib
    };
    // SAFETY: jemalloc is about to read them.
    let given = unsafe { core::slice::from_raw_parts(mib as *const usize, length) };
    let &[first, arena, last] = given else {
        if *given == mib_of(c"arenas.create")[..2] {
            patch.allocator.arenas.has_any.store(true, Relaxed);
        }
        return real();
    };
    if ![c"arena.0.destroy", c"arena.0.reset"].into_iter().any(|name| mib_of(name) == [first, 0, last]) {
        return real();
    }
    let lookup = mib_of(c"arenas.lookup");
    let look_up = |[a, b, c, d]: [usize; 4]| control(sys::address_of(&lookup), 2, a, b, c, d) as i32;
    empty(&patch.allocator.arenas, arena, &look_up, real)
}

/// Runs `real`, which frees the blocks of `arena` if it returns 0. `look_up` calls `arenas.lookup`.
fn empty(
    arenas: &Arenas,
    arena: usize,
    look_up: &dyn Fn([usize; 4]) -> i32,
    real: impl Fn() -> usize,
) -> usize {
    if process::recording().is_none() {
        return real();
    }
    let can_tell = core::cell::Cell::new(arenas.has_any.load(Relaxed));
    let is_in_arena = |address: usize| {
        let (mut index, mut bytes) = (0u32, size_of::<u32>());
        let (index_at, bytes_at) = (sys::address_of_mut(&mut index), sys::address_of_mut(&mut bytes));
        let failure = look_up([index_at, bytes_at, sys::address_of(&address), size_of::<usize>()]);
        // It came with jemalloc 5.1.
        can_tell.set(can_tell.get() && failure != NO_SUCH_NAME);
        failure == 0 && index as usize == arena
    };
    // All blocks that start in one page have one arena.
    let blocks = || {
        let pages =
            arenas.pages().filter(|&page| LOCAL.shadow.starts_in(page).next().is_some_and(is_in_arena));
        pages.flat_map(|page| LOCAL.shadow.starts_in(page))
    };
    let mut failure = 0;
    let is_counted = heap::release_together(blocks().count(), blocks(), || {
        failure = real();
        failure as i32 == 0
    });
    if failure as i32 == 0 && !(is_counted && can_tell.get()) {
        process::raise(flag::DESTRUCTION_UNSEEN);
    }
    failure
}
