//! The calls that jemalloc, mimalloc, tcmalloc and C23 add to `malloc`. They are not exported, but
//! taken over where the allocator has them.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::cxx::new_like;
use super::malloc::{allocate, allocate_blank, allocate_into, reallocate, release, resize};
use crate::glibc::{Next, redirect};
use crate::heap::Resized;
use crate::process::LOCAL;

type Hook = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

// This is code, not a table: every process would have to relocate a table's pointers as it starts.
macro_rules! extended {
    ($($real:ident = $($name:ident)|+ ($($argument:ident),*) $body:block)*) => {
        #[inline(never)]
        fn each_hook(visit: &mut dyn FnMut(&[u8], usize)) {
            $(extended!(@each visit, $real, [$($name)+], ($($argument),*), $body);)*
        }
    };
    (@each $visit:ident, $real:ident, [$($name:ident)+], $arguments:tt, $body:block) => {
        $(extended!(@one $visit, $real, $name, $arguments, $body);)+
    };
    (@one $visit:ident, $real:ident, $name:ident, ($($argument:ident),*), $body:block) => {{
        extern "C" fn hook(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            let address = Next::kept_in(&ADDRESS, stringify!($name));
            let [$($argument,)* ..] = [a, b, c, d, e, f];
            // SAFETY: the program's own call. Registers beyond its arguments are ignored.
            let $real = move || unsafe { core::mem::transmute::<usize, Hook>(address)(a, b, c, d, e, f) };
            $body
        }
        $visit(stringify!($name).as_bytes(), hook as Hook as usize);
    }};
}

extended! {
    real = mallocx | tc_malloc | tc_malloc_skip_new_handler | tc_valloc | tc_pvalloc | mi_malloc | mi_zalloc
        | mi_malloc_small | mi_zalloc_small | mi_malloc_aligned | mi_zalloc_aligned | mi_malloc_aligned_at
        | mi_zalloc_aligned_at | mi_valloc | mi_pvalloc | mi_umalloc | mi_umalloc_small | mi_umalloc_aligned
        | mi_uzalloc_small | mi_uzalloc_aligned(size) { allocate_blank(size, real) }
    real = tc_memalign | mi_memalign | mi_aligned_alloc | __aligned_alloc | _aligned_malloc(_alignment, size) { allocate_blank(size, real) }
    real = tc_calloc | mi_calloc | mi_mallocn | mi_calloc_aligned | mi_calloc_aligned_at | mi_ucalloc(count, each) {
        allocate(count.wrapping_mul(each), real)
    }
    real = strdup | mi_strdup | mi_mbsdup(text) { allocate(size_of_text(text, usize::MAX), real) }
    real = strndup | mi_strndup(text, most) { allocate(size_of_text(text, most), real) }
    real = tc_posix_memalign | mi_posix_memalign(place, _alignment, size) { allocate_into(place, size, real) }
    real = tc_new | tc_newarray | tc_new_nothrow | tc_newarray_nothrow | mi_new | mi_new_nothrow(size) {
        new_like(size, 0, real)
    }
    real = tc_new_aligned | tc_newarray_aligned | tc_new_aligned_nothrow | tc_newarray_aligned_nothrow
        | mi_new_aligned | mi_new_aligned_nothrow(size, alignment) {
        new_like(size, alignment, real)
    }
    real = mi_new_n(count, each) { new_like(count.saturating_mul(each), 0, real) }
    real = rallocx | tc_realloc | mi_realloc | mi_rezalloc | mi_realloc_aligned | mi_rezalloc_aligned
        | mi_realloc_aligned_at | mi_rezalloc_aligned_at | mi_urealloc | mi_new_realloc(old, size) {
        reallocate(old, size, real)
    }
    real = mi_reallocn | mi_recalloc | mi_reallocarray | mi_recalloc_aligned | mi_recalloc_aligned_at
        | mi_aligned_recalloc | mi_aligned_offset_recalloc | mi_new_reallocn(old, count, each) {
        reallocate(old, count.saturating_mul(each), real)
    }
    real = reallocf | mi_reallocf(old, size) { resize(old, size, || moved_or(Resized::Freed, real())) }
    real = mi_expand | mi__expand(old, size) { resize(old, size, || moved_or(Resized::Failed, real())) }
    real = reallocarr | mi_reallocarr(place, count, each) {
        let mut failure = 0;
        resize(pointer_at(place), count.saturating_mul(each), || {
            failure = real();
            if failure as i32 == 0 { moved_or(Resized::Freed, pointer_at(place)) } else { Resized::Failed }
        });
        failure
    }
    real = mi_realpath(_path, buffer) { if buffer == 0 { count_text(real()) } else { real() } }
    real = mi_dupenv_s(place) {
        let failure = real();
        if failure as i32 == 0 {
            count_text(pointer_at(place));
        }
        failure
    }
    real = mi_heap_malloc | mi_heap_zalloc | mi_heap_malloc_small | mi_heap_zalloc_small | mi_heap_malloc_aligned
        | mi_heap_zalloc_aligned | mi_heap_malloc_aligned_at | mi_heap_zalloc_aligned_at | mi_heap_alloc_new
        | mi_theap_malloc | mi_theap_zalloc | mi_theap_malloc_small | mi_theap_zalloc_small
        | mi_theap_malloc_aligned(_heap, size) { allocate_blank(size, real) }
    real = mi_heap_calloc | mi_heap_mallocn | mi_heap_calloc_aligned | mi_heap_calloc_aligned_at
        | mi_heap_alloc_new_n | mi_theap_calloc(_heap, count, each) { allocate(count.wrapping_mul(each), real) }
    real = mi_heap_realloc | mi_heap_rezalloc | mi_heap_realloc_aligned | mi_heap_rezalloc_aligned
        | mi_heap_realloc_aligned_at | mi_heap_rezalloc_aligned_at | mi_theap_realloc(_heap, old, size) {
        reallocate(old, size, real)
    }
    real = mi_heap_reallocn | mi_heap_recalloc | mi_heap_recalloc_aligned
        | mi_heap_recalloc_aligned_at(_heap, old, count, each) { reallocate(old, count.saturating_mul(each), real) }
    real = mi_heap_reallocf(_heap, old, size) { resize(old, size, || moved_or(Resized::Freed, real())) }
    real = mi_heap_strdup | mi_heap_strndup(_heap) { count_text(real()) }
    real = mi_heap_realpath(_heap, _path, buffer) { if buffer == 0 { count_text(real()) } else { real() } }
    real = mi_heap_destroy(heap) {
        static VISIT_BLOCKS: AtomicUsize = AtomicUsize::new(0);
        release_heap(heap, Next::kept_in(&VISIT_BLOCKS, "mi_heap_visit_blocks"));
        real()
    }
    real = xallocx(old, size) {
        let mut usable = 0;
        resize(old, size, || {
            usable = real();
            if usable >= size { Resized::To(old) } else { Resized::Failed }
        });
        usable
    }
    real = free_sized | free_aligned_sized | dallocx | sdallocx | tc_free | tc_free_sized | tc_free_aligned_sized | tc_cfree | tc_delete
        | tc_delete_sized | tc_delete_nothrow | tc_deletearray | tc_deletearray_sized | tc_deletearray_nothrow
        | tc_delete_aligned | tc_delete_sized_aligned | tc_delete_aligned_nothrow | tc_deletearray_aligned
        | tc_deletearray_sized_aligned | tc_deletearray_aligned_nothrow | mi_free | mi_cfree | mi_free_size
        | mi_free_aligned | mi_free_size_aligned | mi_ufree | mi_free_small | mi_free_small_local
        | mi_free_small_nonnull | mi_free_small_local_nonnull | cfree | __libc_cfree | vfree(address) {
        release(address);
        real()
    }
}

pub(super) fn moved_or(otherwise: Resized, address: usize) -> Resized {
    if address == 0 { otherwise } else { Resized::To(address) }
}

pub(super) fn pointer_at(place: usize) -> usize {
    // SAFETY: the call that is passed on uses the same place, and checks it only for null.
    unsafe { (place as *const usize).as_ref() }.copied().unwrap_or(0)
}

/// The bytes of at most `most` characters and a zero.
pub(super) fn size_of_text(text: usize, most: usize) -> usize {
    // SAFETY: the allocator reads or writes the same characters. mimalloc takes null too.
    let is_text = |&at: &usize| text != 0 && unsafe { *(text as *const u8).add(at) } != 0;
    (0..most).take_while(is_text).count() + 1
}

/// For a new text, whose size is known only afterwards. It may have come through another hook.
#[inline(always)]
fn count_text(text: usize) -> usize {
    if text != 0 && !LOCAL.shadow.holds(text) {
        allocate(size_of_text(text, usize::MAX), || text);
    }
    text
}

/// Counts the frees of all that a heap of mimalloc's still holds, by its `mi_heap_visit_blocks`.
pub(super) fn release_heap(heap: usize, visit_blocks: usize) {
    extern "C" fn visit(_heap: usize, _area: usize, block: usize, bytes: usize) -> bool {
        // An aligned block starts inside a larger one. A block of 0 stands for a whole area.
        let mut starts = (block..block + bytes).step_by(size_of::<usize>());
        if block != 0
            && let Some(start) = starts.find(|&start| LOCAL.shadow.holds(start))
        {
            release(start);
        }
        true
    }
    if heap != 0 && crate::process::recording().is_some() {
        // SAFETY: the caller may destroy the heap, and so may visit it.
        let visit_blocks = unsafe { core::mem::transmute::<usize, Hook>(visit_blocks) };
        visit_blocks(heap, true.into(), visit as *const () as usize, 0, 0, 0);
    }
}

/// glibc's own `strdup`, `free_sized` and their kin call `malloc` and `free`, and are counted there.
pub(crate) fn install() {
    // mimalloc makes all its other calls out of these, and each would pass through two hooks.
    let is_foundation = |name: &[u8]| name.starts_with(b"mi_heap_") || name.starts_with(b"mi_theap_");
    // A process may be attached to again.
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        redirect::take_over(each_hook, is_foundation);
    }
}
