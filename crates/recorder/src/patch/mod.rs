//! Allocators that are linked into a module: the first bytes of their functions become jumps to hooks.
//!
//! [`search`] asks the collector for a plan, while none of a module's code can be running. [`prepare()`] sets up
//! what the jumps lead to, and `hooks/patched.rs` has the hooks. A forked child inherits all of it.

pub(crate) mod arenas;
pub(crate) mod inner;
mod prepare;
pub(crate) mod search;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use heaplapse_shm::layout::flag;
use heaplapse_shm::patch::{Action, MAX_MAPPERS, MAX_TRAMPOLINE_BYTES};

use self::arenas::Arenas;
pub(crate) use self::prepare::prepare;
use crate::arch::{Innermost, JUMP_BYTES, STUB_BYTES};
use crate::glibc::startup;
use crate::{lane, process, reentry, sys};

/// All that belongs to one patched function. It lies near that, and can be run but not changed.
#[repr(C, align(64))]
pub(crate) struct Patch {
    /// Where the jump leads.
    stub: [u8; STUB_BYTES],
    /// The instructions that the jump has replaced, and a jump to the next.
    trampoline: [u8; MAX_TRAMPOLINE_BYTES],
    /// What the stub passes to the hook.
    passed: usize,
    hook: usize,
    pub(crate) frame: Innermost,
    pub(crate) allocator: &'static Allocator,
    pub(crate) action: Action,
    pub(crate) first_argument: u8,
    jump: Jump,
}

impl Patch {
    /// Calling this is calling the function as it was.
    #[inline(always)]
    pub(crate) fn real(&self) -> usize {
        sys::address_of(&self.trampoline)
    }
}

/// It may be written only while no thread is past the first of the bytes that are moved, and within them.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Jump {
    pub(crate) address: usize,
    pub(crate) moved_bytes: u8,
    pub(crate) code: [u8; JUMP_BYTES],
    pub(crate) original: [u8; JUMP_BYTES],
}

/// One copy of an allocator.
pub(crate) struct Allocator {
    /// The address of its first function, or 0 where this place is free.
    first_entry: AtomicUsize,
    bias: AtomicUsize,
    /// The start and the size of the mapping that holds its [`Patch`]es.
    patches: [AtomicUsize; 2],
    /// How many there are, once all are made.
    patch_count: AtomicUsize,
    helper: AtomicUsize,
    /// The link-time addresses and the sizes of its functions that call `mmap`.
    mappers: [[AtomicU32; 2]; MAX_MAPPERS],
    /// How often its slow path was called with no hook on the way.
    stray_refills: AtomicU32,
    pub(crate) arenas: Arenas,
}

static ALLOCATORS: [Allocator; 64] = [const { Allocator::new() }; _];
static ALLOCATORS_USED: AtomicUsize = AtomicUsize::new(0);

fn allocators() -> impl Iterator<Item = &'static Allocator> {
    let used = ALLOCATORS.iter().take(ALLOCATORS_USED.load(Acquire));
    used.filter(|allocator| allocator.first_entry.load(Acquire) != 0)
}

impl Allocator {
    const fn new() -> Self {
        Self {
            first_entry: AtomicUsize::new(0),
            bias: AtomicUsize::new(0),
            patches: [const { AtomicUsize::new(0) }; _],
            patch_count: AtomicUsize::new(0),
            helper: AtomicUsize::new(0),
            mappers: [const { [const { AtomicU32::new(0) }; _] }; _],
            stray_refills: AtomicU32::new(0),
            arenas: Arenas::new(),
        }
    }

    fn claim(first_entry: usize, bias: usize) -> Option<&'static Self> {
        let is_claimed =
            |place: &Self| place.first_entry.compare_exchange(0, first_entry, Acquire, Relaxed).is_ok();
        let index = ALLOCATORS.iter().position(is_claimed)?;
        ALLOCATORS[index].bias.store(bias, Relaxed);
        ALLOCATORS_USED.fetch_max(index + 1, Release);
        Some(&ALLOCATORS[index])
    }

    /// # Safety
    /// No jump may lead to its patches.
    unsafe fn forget(&self) {
        self.patch_count.store(0, Release);
        let [start, bytes] = self.patches.each_ref().map(|word| word.swap(0, Relaxed));
        if start != 0 {
            // SAFETY: the caller's promise.
            unsafe { sys::unmap(start, bytes) };
        }
        self.mappers.iter().flatten().for_each(|word| word.store(0, Relaxed));
        self.stray_refills.store(0, Relaxed);
        self.arenas.clear();
        self.first_entry.store(0, Release);
    }

    fn patches(&self) -> &'static [Patch] {
        let (count, start) = (self.patch_count.load(Acquire), self.patches[0].load(Relaxed));
        // SAFETY: they are there until the allocator is forgotten.
        if count == 0 { &[] } else { unsafe { core::slice::from_raw_parts(start as *const Patch, count) } }
    }

    /// For each call of its slow path. Inlined entry points lead there soon, and are not seen otherwise.
    pub(crate) fn note_refill(&self) {
        /// A few may be the allocator's own, or have been under way when counting began.
        const HARMLESS: u32 = 3;
        let is_served =
            lane::current().is_some_and(|first| reentry::chain(first).any(|lane| lane.serving().is_some()));
        if !is_served
            && process::recording().is_some()
            && self.stray_refills.fetch_add(1, Relaxed) >= HARMLESS
        {
            process::raise(flag::ALLOCATIONS_UNSEEN);
        }
    }

    /// `mi_heap_visit_blocks` or `mallctlnametomib`, unless the linker has left it out.
    pub(crate) fn helper(&self) -> Option<usize> {
        Some(self.helper.load(Relaxed)).filter(|&address| address != 0)
    }
}

/// Of all allocators, whether they are in the code at present or not.
pub(crate) fn jumps() -> impl Iterator<Item = Jump> {
    allocators().flat_map(Allocator::patches).map(|patch| patch.jump)
}

/// Whether a call of `mmap` that returns there is a patched allocator's own.
pub(crate) fn is_mapper(return_address: usize) -> bool {
    allocators().any(|allocator| {
        let address = return_address.wrapping_sub(allocator.bias.load(Relaxed) + 1);
        let holds = |[start, bytes]: &[AtomicU32; 2]| {
            address.wrapping_sub(start.load(Relaxed) as usize) < bytes.load(Relaxed) as usize
        };
        allocator.mappers.iter().any(holds)
    })
}

/// A process's flags, with what its patches change. It may have inherited those.
pub(crate) fn amend(mut flags: u64) -> u64 {
    if allocators().next().is_some() {
        flags |= flag::LINKED_IN;
    }
    if startup::get().is_some_and(|modules| is_in_module(modules.all()[0].bias)) {
        flags &= !flag::OWN_MALLOC;
    }
    flags
}

/// Whether the module with this bias has a patched allocator.
pub(crate) fn is_in_module(bias: usize) -> bool {
    allocators().any(|allocator| allocator.bias.load(Relaxed) == bias)
}

/// # Safety
/// The module with this bias must be gone.
pub(crate) unsafe fn unloaded(bias: usize) {
    for allocator in allocators().filter(|allocator| allocator.bias.load(Relaxed) == bias) {
        // SAFETY: the jumps were in the module.
        unsafe { allocator.forget() };
    }
}
