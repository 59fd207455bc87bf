//! The functions that the recorder exports in front of the C library's.
//!
//! Arguments are passed on as plain words. Each hook is `extern "C"` and has no landing pad, so
//! exceptions and cancellation unwind through it.

use heaplapse_shm::layout::{ProcessHeader, flag};
use heaplapse_shm::session::option;

pub(crate) use self::extended::install as take_over_allocator;
pub(crate) use self::lifetime::register_handlers;
pub(crate) use self::locking::unlock_own;
use crate::config::Config;
use crate::glibc;

/// Defines exported functions that share one body, in which `$real` makes the program's own call.
macro_rules! hook {
    ($real:ident = $($name:ident)|+ ($($argument:ident),*) $body:block) => {
        hook!(@each $real, [$($name)+], ($($argument),*), $body);
    };
    (@each $real:ident, [$($name:ident)+], $arguments:tt, $body:block) => {
        $(hook!(@one $real, $name, $arguments, $body);)+
    };
    (@one $real:ident, $name:ident, ($($argument:ident),*), $body:block) => {
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: usize),*) -> usize {
            static NEXT: crate::glibc::Next = crate::glibc::Next::new(stringify!($name));
            // SAFETY: the program's own arguments.
            let $real = move || unsafe { NEXT.call([$($argument),*]) };
            $body
        }
    };
}

mod cxx;
mod environment;
mod exec;
mod extended;
mod forks;
mod io;
mod launch;
mod lifetime;
mod locking;
mod lookups;
mod malloc;
mod mapping;
pub(crate) mod patched;
mod plugins;
mod program;
mod raw;
mod thread;
mod trust;

/// Comes before anything is counted, so that a call that has a lane need not look for these two.
pub(crate) fn pin_allocator() {
    malloc::MALLOC.pin();
    malloc::FREE.pin();
}

/// Puts in the hooks that exporting alone does not, once for each image.
pub(crate) fn install(config: &Config, header: &ProcessHeader) {
    glibc::redirect::match_release();
    crate::leaks::zeroing::install(config, &malloc::MALLOC, &malloc::REALLOC);
    extended::install();
    crate::annotations::fill_all();
    if config.flags & flag::ATTACHED == 0 {
        // SAFETY: the first call of any hook comes before a second thread or a handler can exist.
        unsafe { crate::patch::search::startup_modules(header) };
    }
    if config.wants(option::IO) && !glibc::stdio::patch() {
        header.flags.fetch_or(flag::STDIO_UNSEEN, core::sync::atomic::Ordering::Relaxed);
    }
}

/// Undoes what [`install`] has done for one session's options. No other thread may be running, and the next
/// session must [pin the allocator](pin_allocator) again.
pub(crate) fn forget() {
    malloc::MALLOC.forget();
    malloc::REALLOC.forget();
    crate::leaks::forget();
}
