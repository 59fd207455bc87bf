//! A program whose global allocator is `Traced`: around the system's, or around one that no hook sees.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heaplapse_annotate::{Traced, mark};

/// Takes its memory from the system's allocator at its first call, and never gives any back.
struct Bump(AtomicUsize);

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.0.load(Relaxed) == 0 {
            self.0.store(System.alloc(Layout::new::<[u64; 1 << 18]>()) as usize, Relaxed);
        }
        let start = self.0.load(Relaxed).next_multiple_of(layout.align());
        self.0.store(start + layout.size(), Relaxed);
        start as *mut u8
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[cfg(bump)]
#[global_allocator]
static ALLOCATOR: Traced<Bump> = Traced(Bump(AtomicUsize::new(0)));

#[cfg(not(bump))]
#[global_allocator]
static ALLOCATOR: Traced<System> = Traced::new(System);

#[inline(never)]
fn work() {
    for size in 1..=100 {
        let mut bytes = black_box(Vec::<u8>::with_capacity(size));
        bytes.reserve_exact(2 * size);
        black_box(bytes).leak();
        drop(black_box(vec![0u8; size]));
    }
}

fn main() {
    mark("before");
    work();
    mark("after");
    static POOL: [u8; 64] = [1; 64];
    heaplapse_annotate::alloc(&POOL[0], 7);
    heaplapse_annotate::alloc(POOL[8..].as_ptr(), 9);
    heaplapse_annotate::free(&POOL[0]);
    mark("pooled");
}
