//! The allocators that can be patched: how each is known, and what its functions do.

use heaplapse_shm::note::allocator_frame;
use heaplapse_shm::patch::Action::{self, *};

/// What a function does, and the index of the first argument that [`Action`] speaks of.
pub(super) type Call = (Action, u8);
/// Each call, with the names that make it.
type Calls = &'static [(Call, &'static str)];

/// Names are separated by spaces. In a module, all of an allocator's may have any one prefix.
pub(super) struct Family {
    pub(super) name: &'static str,
    /// The innermost frame of its sites.
    pub(super) frame: u32,
    /// Two of these make an allocator. Names that other code has too, such as `mi_free`, are not among them.
    pub(super) signs: &'static str,
    /// With all these among a stripped module's exports, no entry point can be hidden.
    pub(super) exports: &'static str,
    pub(super) calls: &'static [Calls],
    /// The slow path behind the entry points that allocate, by each name that builds give it.
    pub(super) refill: &'static str,
    /// What the recorder calls to learn which blocks go with a heap or an arena.
    pub(super) helper: &'static str,
    /// Parts of the names of the functions that call `mmap`, whatever has been inlined.
    pub(super) mappers: &'static str,
}

pub(super) static FAMILIES: [&Family; 3] = [&JEMALLOC, &MIMALLOC, &TCMALLOC];

pub(super) static JEMALLOC: Family = Family {
    name: "jemalloc",
    frame: allocator_frame::JEMALLOC,
    signs: "mallocx rallocx dallocx sdallocx mallctl malloc_conf malloc_message",
    exports: "malloc calloc realloc free mallocx rallocx dallocx sdallocx",
    calls: &[
        STANDARD,
        &[
            // Redis adds the `_with_usize` forms.
            ((Allocate, 0), "mallocx malloc_with_usize"),
            ((AllocateEach, 0), "calloc_with_usize"),
            ((Resize, 0), "rallocx realloc_with_usize"),
            ((ExpandBy, 0), "xallocx"),
            ((Free, 0), "dallocx sdallocx free_with_usize"),
            ((Control, 0), "mallctl"),
            ((ControlByMib, 0), "mallctlbymib"),
        ],
    ],
    refill: "malloc_default je_malloc_default private_je_malloc_default",
    helper: "mallctlnametomib",
    mappers: "pages_map os_pages_ pages_commit pages_decommit pages_purge pages_boot",
};

pub(super) static MIMALLOC: Family = Family {
    name: "mimalloc",
    frame: allocator_frame::MIMALLOC,
    signs: "mi_zalloc mi_malloc_aligned mi_zalloc_aligned mi_heap_malloc mi_usable_size mi_option_get \
        mi_option_is_enabled mi_process_init mi_thread_init",
    exports: "mi_malloc mi_realloc mi_free mi_malloc_aligned mi_heap_malloc mi_free_size",
    calls: &[&[
        (
            (Allocate, 0),
            "mi_malloc mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned mi_zalloc_aligned \
            mi_malloc_aligned_at mi_zalloc_aligned_at mi_valloc mi_pvalloc mi_umalloc mi_umalloc_small \
            mi_umalloc_aligned mi_uzalloc_small mi_uzalloc_aligned mi_new mi_new_nothrow mi_new_aligned \
            mi_new_aligned_nothrow",
        ),
        (
            (Allocate, 1),
            "mi_memalign mi_aligned_alloc mi_heap_malloc mi_heap_zalloc mi_heap_malloc_small \
            mi_heap_zalloc_small mi_heap_malloc_aligned mi_heap_zalloc_aligned mi_heap_malloc_aligned_at \
            mi_heap_zalloc_aligned_at mi_heap_alloc_new mi_theap_malloc mi_theap_zalloc mi_theap_malloc_small \
            mi_theap_zalloc_small mi_theap_malloc_aligned",
        ),
        (
            (AllocateEach, 0),
            "mi_calloc mi_mallocn mi_calloc_aligned mi_calloc_aligned_at mi_ucalloc mi_new_n",
        ),
        (
            (AllocateEach, 1),
            "mi_heap_calloc mi_heap_mallocn mi_heap_calloc_aligned mi_heap_calloc_aligned_at \
            mi_heap_alloc_new_n mi_theap_calloc",
        ),
        ((AllocateInto, 0), "mi_posix_memalign"),
        ((CopyText, 0), "mi_strdup mi_strndup mi_mbsdup mi_heap_strdup mi_heap_strndup"),
        (
            (Resize, 0),
            "mi_realloc mi_rezalloc mi_realloc_aligned mi_rezalloc_aligned mi_realloc_aligned_at \
            mi_rezalloc_aligned_at mi_urealloc mi_new_realloc",
        ),
        (
            (Resize, 1),
            "mi_heap_realloc mi_heap_rezalloc mi_heap_realloc_aligned mi_heap_rezalloc_aligned \
            mi_heap_realloc_aligned_at mi_heap_rezalloc_aligned_at mi_theap_realloc",
        ),
        (
            (ResizeEach, 0),
            "mi_reallocn mi_recalloc mi_reallocarray mi_recalloc_aligned mi_recalloc_aligned_at \
            mi_aligned_recalloc mi_aligned_offset_recalloc mi_new_reallocn",
        ),
        (
            (ResizeEach, 1),
            "mi_heap_reallocn mi_heap_recalloc mi_heap_recalloc_aligned mi_heap_recalloc_aligned_at",
        ),
        ((ResizeOrFree, 0), "mi_reallocf"),
        ((ResizeOrFree, 1), "mi_heap_reallocf"),
        ((ResizeAt, 0), "mi_reallocarr"),
        ((Expand, 0), "mi_expand mi__expand"),
        (
            (Free, 0),
            "mi_free mi_cfree mi_free_size mi_free_aligned mi_free_size_aligned mi_ufree mi_free_small \
            mi_free_small_local mi_free_small_nonnull mi_free_small_local_nonnull",
        ),
        ((Serve, 0), "mi_heap_new mi_heap_new_ex mi_heap_new_in_arena"),
        ((DestroyHeap, 0), "mi_heap_destroy"),
    ]],
    refill: "_mi_malloc_generic",
    helper: "mi_heap_visit_blocks",
    mappers: "unix_mmap mi_prim_alloc mi_prim_decommit mi_os_prim_alloc mi_os_mem_alloc mi_os_commit",
};

/// gperftools' allocator. Its `malloc` and its operators are other names of these functions.
static TCMALLOC: Family = Family {
    name: "tcmalloc",
    frame: allocator_frame::TCMALLOC,
    signs: "tc_newarray tc_deletearray tc_memalign tc_posix_memalign tc_malloc_size tc_set_new_mode tc_version",
    exports: "tc_malloc tc_realloc tc_free tc_memalign tc_new tc_delete",
    calls: &[&[
        (
            (Allocate, 0),
            "tc_malloc tc_malloc_skip_new_handler tc_valloc tc_pvalloc tc_new tc_newarray tc_new_nothrow \
            tc_newarray_nothrow tc_new_aligned tc_newarray_aligned tc_new_aligned_nothrow \
            tc_newarray_aligned_nothrow",
        ),
        ((Allocate, 1), "tc_memalign"),
        ((AllocateEach, 0), "tc_calloc"),
        ((AllocateInto, 0), "tc_posix_memalign"),
        ((Resize, 0), "tc_realloc"),
        (
            (Free, 0),
            "tc_free tc_free_sized tc_free_aligned_sized tc_cfree tc_delete tc_delete_sized tc_delete_nothrow \
            tc_deletearray tc_deletearray_sized tc_deletearray_nothrow tc_delete_aligned tc_delete_sized_aligned \
            tc_delete_aligned_nothrow tc_deletearray_aligned tc_deletearray_sized_aligned \
            tc_deletearray_aligned_nothrow",
        ),
    ]],
    refill: "",
    helper: "",
    mappers: "MmapSysAllocator",
};

pub(super) const STANDARD: Calls = &[
    ((Allocate, 0), "malloc valloc pvalloc"),
    ((Allocate, 1), "memalign aligned_alloc"),
    ((AllocateEach, 0), "calloc"),
    ((AllocateInto, 0), "posix_memalign"),
    ((Resize, 0), "realloc"),
    ((Free, 0), "free cfree free_sized free_aligned_sized"),
];

/// What mimalloc defines beside those when it is the program's `malloc`.
pub(super) const OVERRIDES: Calls = &[
    ((CopyText, 0), "strdup strndup"),
    ((ResizeEach, 0), "reallocarray"),
    ((ResizeOrFree, 0), "reallocf"),
    ((ResizeAt, 0), "reallocarr"),
    ((Free, 0), "vfree"),
];

/// C++'s `new` and `delete`, which have no prefix.
pub(super) const OPERATORS: Calls = &[
    (
        (Allocate, 0),
        "_Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t _ZnwmSt11align_val_t _ZnamSt11align_val_t \
        _ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t",
    ),
    (
        (Free, 0),
        "_ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t _ZdlPvSt11align_val_t \
        _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t \
        _ZdaPvSt11align_val_tRKSt9nothrow_t",
    ),
];

/// A function of the file that has jemalloc's operators.
pub(super) const JEMALLOC_OPERATORS_SIGN: &str = "_ZL9handleOOM";
/// CPython has had a copy of mimalloc since 3.13. It serves only objects, which are counted by other means.
pub(super) const PYTHON_SIGN: &str = "PyObject_Malloc";

/// Picks every name above, under any prefix and with any suffix, and few others. It is asked of each symbol.
pub(super) fn may_matter(name: &[u8]) -> bool {
    const MANGLED: [&str; 6] =
        ["_Znw", "_Zna", "_Zdl", "_Zda", JEMALLOC_OPERATORS_SIGN, "_ZN16MmapSysAllocator"];
    const PARTS: [&str; 10] =
        ["alloc", "free", "mi_", "tc_", "mallctl", "memalign", "dup", "pages_", "mmap", "_Malloc"];
    if name.starts_with(b"_Z") || name.starts_with(b"_RN") {
        return MANGLED.iter().any(|start| name.starts_with(start.as_bytes()));
    }
    str::from_utf8(name).is_ok_and(|name| PARTS.iter().any(|part| name.contains(part)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_picked() {
        let families = || FAMILIES.into_iter();
        let tables = families().flat_map(|family| family.calls).chain([&OVERRIDES, &OPERATORS]);
        let others =
            families().flat_map(|family| [family.signs, family.exports, family.refill, family.helper]);
        let lists = tables.flat_map(|calls| calls.iter().map(|(_, names)| *names)).chain(others);
        let mappers = [JEMALLOC.mappers, MIMALLOC.mappers, "_ZN16MmapSysAllocator5AllocEmPmm"];
        for name in lists.chain(mappers).chain([PYTHON_SIGN]).flat_map(str::split_whitespace) {
            assert!(may_matter(name.as_bytes()), "{name}");
        }
        assert!(!may_matter(b"_ZNSaIcE8allocateEm") && !may_matter(b"main"));
    }
}
