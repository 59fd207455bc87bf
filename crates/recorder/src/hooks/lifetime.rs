//! The start and the end of a process, and the ends of its children.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use heaplapse_shm::note::Note;

use super::{environment, forks};
use crate::glibc::{Next, startup};
use crate::sys::ResourceUsage;
use crate::{fork, glibc, lane, leaks, process, sys, usage};

#[used]
#[cfg_attr(panic = "abort", unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = on_load;

/// Counting starts at the first call of any hook, which may be earlier. But handlers can't be
/// registered from there: the C library allocates while it holds the locks on their lists.
extern "C" fn on_load() {
    startup::constructors_have_begun();
    leaks::zeroing::constructors_have_run();
    if lane::enter().is_some() {
        register_handlers();
    }
    environment::hide_from_launcher();
}

/// They stay for good.
pub(crate) fn register_handlers() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        glibc::on_exit(on_exit);
        forks::register_handlers();
    }
}

/// Every module calls this before its constructors, if anybody defines it. The recorder's own constructor comes
/// after those of the libraries, which may use an allocator that has yet to be patched.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
extern "C" fn __gmon_start__() {
    startup::constructors_have_begun();
    process::recording();
}

extern "C" fn on_exit(code: i32) {
    fork::before_exit();
    if let Some(header) = process::recording().filter(|_| !process::is_borrowed()) {
        leaks::before_exit();
        header.exit_status.store(u64::from(code as u8) << 8 | 1, Release);
        usage::sample_process();
    }
}

hook!(real = _exit | _Exit | quick_exit(code) {
    on_exit(code as i32);
    real()
});

/// Only its parent can learn the last CPU time of a process that a signal ended, and before Linux 6.15
/// also that one did.
fn reaped(pid: i32, status: i32, cpu_ns: u64) -> Option<()> {
    let has_ended = status & 0x7f != 0x7f;
    let mut entered = (pid > 0 && has_ended).then(lane::enter)??;
    entered.journal.note(Note::ChildExit { pid: pid as u64, status: status as u64, cpu_ns })
}

/// `real` takes the places for the status and the usage, which are ours where the program has none.
fn waited(status: usize, usage: usize, real: impl FnOnce(usize, usize) -> usize) -> usize {
    let (mut own_status, mut own_usage) = (0i32, ResourceUsage::default());
    let status = if status == 0 { sys::address_of_mut(&mut own_status) } else { status };
    let usage = if usage == 0 { sys::address_of_mut(&mut own_usage) } else { usage };
    let result = real(status, usage);
    if result as i32 > 0 {
        // SAFETY: the kernel has just written them, or they are ours.
        let (status, times) = unsafe { (*(status as *const i32), (*(usage as *const ResourceUsage)).times) };
        reaped(result as i32, status, times.iter().map(|[s, us]| s * 1_000_000_000 + us * 1_000).sum());
    }
    result
}

static WAIT4: Next = Next::new("wait4");

/// The C library makes `wait` and `waitpid` out of `wait4`, so that can stand in, unless one is wrapped.
fn is_plain_wait(next: &Next) -> bool {
    !next.is_wrapped() && !WAIT4.is_wrapped()
}

macro_rules! wait {
    ($name:ident($($argument:ident),*), $status:ident, $pid:expr, $options:expr) => {
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: usize),*) -> usize {
            static NEXT: Next = Next::new(stringify!($name));
            // SAFETY: the program's own call or its equal, with places for the results.
            waited($status, 0, |$status, usage| unsafe {
                if is_plain_wait(&NEXT) { WAIT4.call([$pid, $status, $options, usage]) } else { NEXT.call([$($argument),*]) }
            })
        }
    };
}

wait!(wait(status), status, usize::MAX, 0);
wait!(waitpid(pid, status, options), status, pid, options);

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn wait3(status: usize, options: usize, usage: usize) -> usize {
    static NEXT: Next = Next::new("wait3");
    // SAFETY: the program's own call, with places for the results.
    waited(status, usage, |status, usage| unsafe { NEXT.call([status, options, usage]) })
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn wait4(pid: usize, status: usize, options: usize, usage: usize) -> usize {
    // SAFETY: as above.
    waited(status, usage, |status, usage| unsafe { WAIT4.call([pid, status, options, usage]) })
}

hook!(real = waitid(kind, id, info, options) {
    let result = real();
    if result as i32 == 0 && info != 0 {
        // SAFETY: the kernel has just written this `siginfo_t`.
        match unsafe { *(info as *const [i32; 7]) } {
            [_, _, 1, _, pid, _, code] => reaped(pid, code << 8, 0),
            [_, _, 2 | 3, _, pid, _, signal] => reaped(pid, signal, 0),
            _ => None,
        };
    }
    result
});
