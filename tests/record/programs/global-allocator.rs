//! Has mimalloc for its global allocator, as the crate of that name does.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

extern "C" {
    fn mi_malloc_aligned(size: usize, alignment: usize) -> *mut u8;
    fn mi_realloc_aligned(old: *mut u8, size: usize, alignment: usize) -> *mut u8;
    fn mi_free(block: *mut u8);
}

struct Mimalloc;

unsafe impl GlobalAlloc for Mimalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        mi_malloc_aligned(layout.size(), layout.align())
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        mi_realloc_aligned(old, size, layout.align())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        mi_free(block)
    }
}

#[global_allocator]
static ALLOCATOR: Mimalloc = Mimalloc;

#[inline(never)]
fn grows_and_leaks() {
    for _ in 0..100 {
        let mut bytes = black_box(Vec::<u8>::with_capacity(10));
        bytes.reserve_exact(1000);
        drop(black_box(bytes));
        black_box(Box::leak(Box::new([0u8; 24])));
    }
}

fn main() {
    std::thread::spawn(grows_and_leaks).join().unwrap();
}
