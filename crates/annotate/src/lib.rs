#![doc = include_str!("../README.md")]
#![no_std]

use core::alloc::{GlobalAlloc, Layout};

/// Counts a block that a pool has just handed out. A null address is ignored, and the block is never touched.
#[inline(always)]
pub fn alloc<T: ?Sized>(address: *const T, size: usize) {
    table::call::<0>(address.cast::<u8>() as usize, size);
}

/// Counts the free of a block. Call it before the pool can hand the address out again. An unknown address is
/// ignored.
#[inline(always)]
pub fn free<T: ?Sized>(address: *const T) {
    table::call::<8>(address.cast::<u8>() as usize, 0);
}

/// Names this moment, for `--from mark:NAME` and `--to mark:NAME`. The first 200 bytes of the name are kept.
#[inline(always)]
pub fn mark(name: &str) {
    table::call::<16>(name.as_ptr() as usize, name.len());
}

/// An allocator that announces the blocks of another. Those that heaplapse sees anyway count once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traced<A>(pub A);

impl<A> Traced<A> {
    /// The same as `Traced(allocator)`.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

// SAFETY: each call is passed on unchanged, and the recorder neither unwinds nor uses the program's allocator.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Traced<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { self.0.alloc(layout) };
        alloc(block, layout.size());
        block
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { self.0.alloc_zeroed(layout) };
        alloc(block, layout.size());
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        free(block);
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        free(old);
        // SAFETY: the caller's promise.
        let block = unsafe { self.0.realloc(old, layout, size) };
        let (kept, kept_size) = if block.is_null() { (old, layout.size()) } else { (block, size) };
        alloc(kept, kept_size);
        block
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_pointer_width = "64", not(miri)))]
mod table {
    use core::arch::asm;

    /// Each program or library has one table of three null pointers, which the recorder finds by an ELF note and
    /// fills in. Both are defined beside each use, where no optimiser can part them from it, and the linker keeps
    /// one copy. `heaplapse.h` defines the same.
    #[inline(always)]
    #[allow(named_asm_labels)]
    pub(crate) fn call<const OFFSET: usize>(first: usize, second: usize) {
        let hook: usize;
        // SAFETY: it reads one word of the table that it defines.
        unsafe {
            asm!(
                ".ifndef heaplapse_table_1",
                ".pushsection .bss.heaplapse,\"awG\",@nobits,heaplapse_table_1,comdat",
                ".weak heaplapse_table_1",
                ".hidden heaplapse_table_1",
                ".balign 8",
                "heaplapse_table_1: .zero 24",
                ".popsection",
                ".pushsection .note.heaplapse,\"aG\",@note,heaplapse_table_1,comdat",
                ".balign 4",
                ".long 10, 4, 1",
                ".asciz \"heaplapse\"",
                ".balign 4",
                ".long heaplapse_table_1 - .",
                ".popsection",
                ".endif",
                "mov {hook}, qword ptr [rip + heaplapse_table_1 + {offset}]",
                hook = out(reg) hook,
                offset = const OFFSET,
                options(nostack, readonly, preserves_flags),
            );
        }
        if hook != 0 {
            // SAFETY: only the recorder writes the table, and its functions take at most these two words. The empty
            // statement prevents a tail call, which would take the caller off the stack.
            unsafe {
                core::mem::transmute::<usize, extern "C" fn(usize, usize)>(hook)(first, second);
                asm!("", options(nomem, nostack, preserves_flags));
            }
        }
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_pointer_width = "64", not(miri))))]
mod table {
    #[inline(always)]
    pub(crate) fn call<const OFFSET: usize>(_: usize, _: usize) {}
}
