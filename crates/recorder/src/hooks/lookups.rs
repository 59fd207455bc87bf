//! Ways to an allocator that lead past the recorder. They are left open, since libraries that hook the C
//! library themselves rely on them, but the user is told.
//!
//! The loader goes by the caller's return address, so these hooks jump on and leave no frame.

use core::ffi::c_char;

use heaplapse_shm::layout::flag;

use crate::arch::Jump;
use crate::glibc::{self, Next, startup};
use crate::process;

const RTLD_DEFAULT: usize = 0;
const RTLD_NEXT: usize = usize::MAX;
const FIRST_NAMESPACE: usize = 0;

dispatching_entry!(
    #[cfg_attr(panic = "abort", unsafe(no_mangle))]
    dlsym,
    on_dlsym
);

extern "C" fn on_dlsym(handle: usize, name: *const c_char) -> Jump {
    static NEXT: Next = Next::new("dlsym");
    let target = NEXT.address();
    // Wrappers pass their calls on by `RTLD_NEXT`, and those have been counted already.
    let is_library = !matches!(handle, RTLD_DEFAULT | RTLD_NEXT)
        && startup::get().is_some_and(|modules| !modules.is_handle_of_program(handle));
    // SAFETY: the loader is about to read the same name.
    if is_library && matches!(unsafe { glibc::c_bytes(name) }, b"malloc" | b"calloc" | b"realloc" | b"free") {
        warn(flag::ALLOCATOR_LOOKED_UP);
    }
    Jump { target, first_argument: handle }
}

dispatching_entry!(
    #[cfg_attr(panic = "abort", unsafe(no_mangle))]
    dlmopen,
    on_dlmopen
);

extern "C" fn on_dlmopen(namespace: usize) -> Jump {
    static NEXT: Next = Next::new("dlmopen");
    let target = NEXT.address();
    if namespace != FIRST_NAMESPACE {
        warn(flag::OTHER_NAMESPACE);
    }
    Jump { target, first_argument: namespace }
}

fn warn(flag: u64) {
    // This may be the first call of a forked child, which then begins its image.
    if process::recording().is_some() {
        process::raise(flag);
    }
}
