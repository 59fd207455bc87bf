//! The C allocator's entry points.

use crate::arch::{Caller, Entry, with_caller};
use crate::config::has_glibc_malloc;
use crate::glibc::{Next, startup};
use crate::heap::{self, Request, Resized, Source};
use crate::lane;
use crate::leaks::zeroing::zeroed;

pub(super) static MALLOC: Next = Next::new("malloc");
pub(super) static FREE: Next = Next::new("free");
pub(super) static POSIX_MEMALIGN: Next = Next::new("posix_memalign");
static CALLOC: Next = Next::new("calloc");
pub(super) static REALLOC: Next = Next::new("realloc");

entry!(malloc, 1, on_malloc);
entry!(calloc, 2, on_calloc);
entry!(realloc, 2, on_realloc);

extern "C" fn on_malloc(size: usize, entry: Entry) -> usize {
    let caller = entry.caller();
    // SAFETY: the program's own call, passed on while it has a lane.
    let real = move || unsafe { MALLOC.call_pinned(size) };
    Request { size, source: Source::Malloc, caller }.allocate_or(
        #[inline(always)]
        |stacks| stacks.hot_site(caller),
        real,
        |_| malloc_slowly(size, entry),
    )
}

#[cold]
#[inline(never)]
extern "C" fn malloc_slowly(size: usize, entry: Entry) -> usize {
    // SAFETY: the program's own call, passed on.
    heap::allocate_anyhow(size, entry.caller(), move || unsafe { MALLOC.call([size]) })
}

extern "C" fn on_calloc(count: usize, each: usize, entry: Entry) -> usize {
    let (size, caller) = (count.wrapping_mul(each), entry.caller());
    if startup::is_in_loader(caller.pc) {
        return loader_calloc(count, each, caller.pc, caller.sp, caller.bp);
    }
    // SAFETY: as above. It fails where the product wraps.
    heap::allocate(size, caller, || unsafe { CALLOC.call([count, each]) })
}

/// Takes the caller in pieces, which keeps it in registers on the fast path.
#[cold]
#[inline(never)]
fn loader_calloc(count: usize, each: usize, pc: usize, sp: usize, bp: usize) -> usize {
    calloc_for_loader(count, each, pc, |counted| {
        // SAFETY: the program's own call, passed on.
        allocate_from(Caller { pc, sp, bp }, counted, &mut || unsafe { CALLOC.call([count, each]) })
    })
}

/// For a `calloc` that may be the loader's. `allocate` makes the call, and counts the size that it is given.
pub(super) fn calloc_for_loader(
    count: usize,
    each: usize,
    pc: usize,
    allocate: impl FnOnce(usize) -> usize,
) -> usize {
    // A new thread's vector of thread-local blocks, in which one entry is the recorder's.
    const VECTOR_ENTRY: usize = 16;
    let size = count.wrapping_mul(each);
    let is_vector =
        each == VECTOR_ENTRY && count > 0 && startup::get().is_some() && startup::is_in_loader(pc);
    let address = allocate(if is_vector { size.wrapping_sub(VECTOR_ENTRY) } else { size });
    if startup::is_in_loader(pc) {
        loader_allocated(address, size);
        // SAFETY: the caller is the loader.
        unsafe { super::plugins::follow_loader(address, count, each) };
    }
    address
}

#[cold]
fn loader_allocated(address: usize, size: usize) {
    if let Some(mut entered) = lane::enter()
        && entered.loading.loader_allocated(address, size)
    {
        entered.ask_for_attention();
    }
}

extern "C" fn on_realloc(old: usize, size: usize, entry: Entry) -> usize {
    // SAFETY: as above.
    heap::resize(old, size, entry.caller(), || resized(size, unsafe { REALLOC.call([old, size]) }))
}

/// What the result of a `realloc` to `size` means.
#[inline(always)]
pub(super) fn resized(size: usize, result: usize) -> Resized {
    match result {
        0 if size == 0 => Resized::Freed,
        0 => Resized::Failed,
        address => Resized::To(address),
    }
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
#[inline(never)]
pub(super) unsafe extern "C" fn free(address: usize) {
    // SAFETY: the program's own call, passed on after it has had a lane.
    let real = |address| _ = unsafe { FREE.call_pinned(address) };
    heap::release_or(Source::Malloc, address, real, |_| free_slowly(address));
}

#[cold]
#[inline(never)]
extern "C" fn free_slowly(address: usize) {
    if address != 0 {
        release(address);
    }
    // SAFETY: the program's own call, passed on.
    unsafe { FREE.call([address]) };
}

// The many rarer hooks share one copy of the counting, so that the library stays small.

#[inline(always)]
pub(super) fn allocate(size: usize, mut real: impl FnMut() -> usize) -> usize {
    with_caller(|caller| allocate_from(caller, size, &mut real))
}

/// For a call whose block has no contents.
#[inline(always)]
pub(super) fn allocate_blank(size: usize, real: impl Fn() -> usize) -> usize {
    allocate(size, || zeroed(real(), size))
}

#[inline(never)]
fn allocate_from(caller: Caller, size: usize, real: &mut dyn FnMut() -> usize) -> usize {
    heap::allocate(size, caller, real)
}

#[inline(always)]
pub(super) fn resize(old: usize, size: usize, mut real: impl FnMut() -> Resized) -> usize {
    with_caller(|caller| resize_from(caller, old, size, &mut real))
}

#[inline(never)]
fn resize_from(caller: Caller, old: usize, size: usize, real: &mut dyn FnMut() -> Resized) -> usize {
    heap::resize(old, size, caller, real)
}

#[inline(always)]
pub(super) fn reallocate(old: usize, size: usize, real: impl Fn() -> usize) -> usize {
    resize(old, size, || resized(size, real()))
}

#[inline(never)]
pub(super) fn release(address: usize) {
    heap::release(address);
}

hook!(real = reallocarray(old, count, each) {
    // glibc's calls `realloc`, which may be the program's own.
    match count.checked_mul(each).filter(|_| startup::get().is_some_and(|modules| modules.is_first(b"realloc"))) {
        // SAFETY: this is what `reallocarray` means.
        Some(size) => reallocate(old, size, || unsafe { REALLOC.call([old, size]) }),
        None => real(),
    }
});

hook!(real = aligned_alloc | memalign(alignment, size) { allocate_blank(size, real) });
hook!(real = valloc | pvalloc(size) { allocate_blank(size, real) });
hook!(real = posix_memalign(place, alignment, size) { allocate_into(place, size, real) });

// A program that defines `malloc` or `free` can pass its calls on by these names. So does a preloaded
// wrapper, whose calls have been counted already.
hook!(real = __libc_malloc(size) { if has_glibc_malloc() { allocate_blank(size, real) } else { real() } });
hook!(real = __libc_memalign(alignment, size) { if has_glibc_malloc() { allocate_blank(size, real) } else { real() } });
hook!(real = __libc_valloc | __libc_pvalloc(size) { if has_glibc_malloc() { allocate_blank(size, real) } else { real() } });
hook!(real = __libc_calloc(count, each) {
    if has_glibc_malloc() { allocate(count.wrapping_mul(each), real) } else { real() }
});
hook!(real = __libc_realloc(old, size) { if has_glibc_malloc() { reallocate(old, size, real) } else { real() } });
hook!(real = __libc_free(address) {
    release(address);
    real()
});

/// For the functions that return an error number and put the block at `place`.
#[inline(always)]
pub(super) fn allocate_into(place: usize, size: usize, real: impl Fn() -> usize) -> usize {
    let mut failure = 0;
    allocate(size, || {
        failure = real();
        // SAFETY: a call that succeeds has written there.
        if failure as i32 == 0 { zeroed(unsafe { *(place as *const usize) }, size) } else { 0 }
    });
    failure
}
