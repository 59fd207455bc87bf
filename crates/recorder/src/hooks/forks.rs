//! Each way to fork by the C library, so that [`crate::fork`] can prepare for the child.

use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::session::option;

use crate::arch::call;
use crate::fork::{self, Child};
use crate::glibc::{self, Next};
use crate::{config, lane, segment, sys};

const CLONE_VM: usize = 0x100;

/// For `fork` and all that is made of it, such as `daemon`.
pub(super) fn register_handlers() {
    glibc::on_fork(before_fork, in_parent, in_child);
}

extern "C" fn before_fork() {
    if config::wants(option::FOLLOW) {
        segment::header().map(|segment| segment.forks_pending.fetch_add(1, Relaxed));
    }
    fork::before(Child::Returns);
}

extern "C" fn in_parent() {
    fork::after_in_parent();
}

extern "C" fn in_child() {
    fork::after_in_child();
    if !fork::is_frozen() {
        lane::enter();
    }
}

hook!(real = _Fork(_none) { fork::around(Child::Returns, real) });

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn clone(
    start: usize,
    stack: usize,
    flags: usize,
    argument: usize,
    parent_tid: usize,
    thread_pointer: usize,
    child_tid: usize,
) -> usize {
    static NEXT: Next = Next::new("clone");
    // SAFETY: the program's own call, passed on.
    let real =
        || unsafe { NEXT.call([start, stack, flags, argument, parent_tid, thread_pointer, child_tid]) };
    if flags & CLONE_VM == 0 { fork::around(Child::HasOwnStack, real) } else { real() }
}

/// Whether a call through `syscall` forks, and returns in the child as in the parent.
pub(super) fn is_fork(number: usize, first: usize, second: usize) -> bool {
    const STACK_IN_CLONE_ARGS: usize = 40;
    let (flags, stack) = match number {
        call::FORK => return true,
        call::CLONE => (Some(first), Some(second)),
        call::CLONE3 => (sys::peek(first), sys::peek(first.wrapping_add(STACK_IN_CLONE_ARGS))),
        _ => return false,
    };
    flags.is_some_and(|flags| flags & CLONE_VM == 0) && stack == Some(0)
}
