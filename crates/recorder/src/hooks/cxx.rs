//! Every form of C++ `new` and `delete`.
//!
//! The C++ runtimes and the common allocators make `new` the same as `malloc` until that fails, so
//! the hooks call `malloc` themselves, and leave only failures (handlers, `bad_alloc`) to the real
//! operator. Where the program has operators of its own, calls are only passed on, and whatever
//! they get from `malloc` is counted there.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use super::malloc::{self, MALLOC, POSIX_MEMALIGN};
use crate::arch::Entry;
use crate::glibc::{Module, Next, startup};
use crate::heap::{self, Request, Source};
use crate::leaks::zeroing::zeroed;
use crate::process::LOCAL;
use crate::sys;

const ORDINARY: u8 = 1;
const REPLACED: u8 = 2;

static VERDICT: AtomicU8 = AtomicU8::new(0);

#[inline(always)]
fn are_known_as_ordinary() -> bool {
    VERDICT.load(Relaxed) == ORDINARY
}

#[inline(always)]
fn operators_are_ordinary() -> bool {
    #[cold]
    fn judge() -> bool {
        if VERDICT.load(Relaxed) == 0 {
            VERDICT
                .store(if startup::get().is_some_and(are_ordinary) { ORDINARY } else { REPLACED }, Relaxed);
        }
        are_known_as_ordinary()
    }
    are_known_as_ordinary() || judge()
}

fn are_ordinary(modules: &startup::Modules) -> bool {
    let is_runtime = |module: &Module| {
        let name = module.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        ["libstdc++", "libc++"].iter().any(|runtime| name.starts_with(runtime.as_bytes()))
    };
    let is_ordinary = |name: &str| {
        modules
            .next(name.as_bytes())
            .is_none_or(|(module, _)| is_runtime(module) || core::ptr::eq(module, modules.allocator()))
    };
    // The runtime's array and nothrow forms call the plain ones, so one replaced form affects all.
    let operators = OPERATORS.iter().copied().flatten();
    operators.clone().chain(&["malloc", "free"]).all(|name| modules.is_first(name.as_bytes()))
        && operators.copied().all(is_ordinary)
}

/// `alignment` is 0 for the plain forms.
#[inline(always)]
fn try_new(size: usize, alignment: usize) -> usize {
    let mut address = 0;
    // SAFETY: both take any size, and `posix_memalign` checks the alignment.
    unsafe {
        if alignment == 0 {
            return MALLOC.call([size.max(1)]);
        }
        let failure = POSIX_MEMALIGN.call([sys::address_of_mut(&mut address), alignment.max(8), size.max(1)]);
        if failure as i32 == 0 { zeroed(address, size) } else { 0 }
    }
}

/// `real` may throw.
#[inline(always)]
pub(super) fn new_like(size: usize, alignment: usize, real: impl Fn() -> usize) -> usize {
    match malloc::allocate(size, || try_new(size, alignment)) {
        0 => after_failure(size, &real),
        address => address,
    }
}

#[cold]
#[inline(never)]
fn after_failure(size: usize, real: &dyn Fn() -> usize) -> usize {
    match real() {
        // A handler made room, and the operator did not go through the `malloc` hook.
        address if address != 0 && !LOCAL.shadow.holds(address) => malloc::allocate(size, || address),
        address => address,
    }
}

#[inline(always)]
fn on_new(size: usize, alignment: usize, real: impl Fn() -> usize) -> usize {
    if operators_are_ordinary() { new_like(size, alignment, real) } else { real() }
}

#[inline(always)]
fn on_delete(address: usize, real: impl FnOnce() -> usize) -> usize {
    if !operators_are_ordinary() {
        return real();
    }
    // SAFETY: the block came from `malloc` or its kin.
    unsafe { malloc::free(address) };
    0
}

/// The usual forms go on to `free` by a jump. `detail` is whatever the second register holds.
macro_rules! plain_delete {
    ($($name:ident)*) => {$(
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name(address: usize, detail: usize) {
            static NEXT: Next = Next::new(stringify!($name));
            // SAFETY: the block came from `malloc` or its kin, unless the call is passed on.
            unsafe { if are_known_as_ordinary() { malloc::free(address) } else { delete_slowly(address, detail, &NEXT) } }
        }
    )*};
}

/// # Safety
/// The arguments must be valid for `next`.
#[cold]
#[inline(never)]
unsafe extern "C" fn delete_slowly(address: usize, detail: usize, next: &Next) {
    // SAFETY: the caller's promise.
    on_delete(address, || unsafe { next.call([address, detail]) });
}

#[cold]
#[inline(never)]
extern "C" fn new_slowly(size: usize, entry: Entry) -> usize {
    heap::allocate_anyhow(size, entry.caller(), move || try_new(size, 0))
}

macro_rules! plain_new {
    ($name:ident, $hook:ident) => {
        entry!($name, 1, $hook);

        extern "C" fn $hook(size: usize, entry: Entry) -> usize {
            static NEXT: Next = Next::new(stringify!($name));
            // SAFETY: the program's own call, passed on.
            let real = move || unsafe { NEXT.call([size]) };
            if !operators_are_ordinary() {
                return real();
            }
            let caller = entry.caller();
            // SAFETY: it takes any size, and the call has a lane.
            let malloc = move || unsafe { MALLOC.call_pinned(size.max(1)) };
            let request = Request { size, source: Source::Malloc, caller };
            match request.allocate_or(
                #[inline(always)]
                |stacks| stacks.hot_site(caller),
                malloc,
                |_| new_slowly(size, entry),
            ) {
                0 => after_failure(size, &real),
                address => address,
            }
        }
    };
}

macro_rules! operators {
    ($($real:ident = $($name:ident)|+ ($($argument:ident),*) $body:block)*) => {
        $(hook!($real = $($name)|+ ($($argument),*) $body);)*
        const OPERATORS: &[&[&str]] = &[&["_Znwm", "_Znam", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"], $(&[$(stringify!($name)),+]),*];
    };
}

plain_new!(_Znwm, on_new_object);
plain_new!(_Znam, on_new_array);
plain_delete!(_ZdlPv _ZdaPv _ZdlPvm _ZdaPvm);

operators! {
    real = _ZnwmRKSt9nothrow_t | _ZnamRKSt9nothrow_t(size, nothrow) { on_new(size, 0, real) }
    real = _ZnwmSt11align_val_t | _ZnamSt11align_val_t(size, alignment) {
        on_new(size, alignment, real)
    }
    real = _ZnwmSt11align_val_tRKSt9nothrow_t | _ZnamSt11align_val_tRKSt9nothrow_t(size, alignment, nothrow) {
        on_new(size, alignment, real)
    }
    real = _ZdlPvRKSt9nothrow_t | _ZdaPvRKSt9nothrow_t | _ZdlPvSt11align_val_t
        | _ZdaPvSt11align_val_t(address, detail) { on_delete(address, real) }
    real = _ZdlPvmSt11align_val_t | _ZdaPvmSt11align_val_t | _ZdlPvSt11align_val_tRKSt9nothrow_t
        | _ZdaPvSt11align_val_tRKSt9nothrow_t(address, detail, more_detail) { on_delete(address, real) }
}
