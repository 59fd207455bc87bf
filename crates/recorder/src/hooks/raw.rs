//! `prctl` and `syscall`, through which programs name threads, sandbox themselves, map, close, fork and exec.

use super::launch::{Way, launch};
use super::program::Target;
use super::{forks, locking, mapping, thread};
use crate::arch::{Jump, call};
use crate::glibc::{Next, Strings};
use crate::{fork, io, lane, process, sandbox, sys};

static SYSCALL: Next = Next::new("syscall");

fn sandboxing(program: Option<usize>, real: impl FnOnce() -> usize) -> usize {
    // A process that has yet to start recording could not reach the collector afterwards.
    lane::enter();
    sandbox::installing(program, || real() as i32 as isize) as usize
}

fn on_prctl(option: usize, second: usize, third: usize, real: impl FnOnce() -> usize) -> usize {
    const SET_NAME: i32 = 15;
    const SET_SECCOMP: i32 = 22;
    match (option as i32, second) {
        (SET_SECCOMP, 1) => sandboxing(None, real),
        (SET_SECCOMP, 2) => sandboxing(Some(third), real),
        (SET_NAME, _) => {
            let result = real();
            if result as i32 == 0 && process::recording().is_some() && !process::is_borrowed() {
                thread::renamed(None, sys::thread_name(&mut [0; 16]));
            }
            result
        }
        _ => real(),
    }
}

hook!(real = prctl(option, second, third, fourth, fifth) { on_prctl(option, second, third, real) });

// Other calls must find no frame of ours: `vfork` returns twice, and a seventh argument is on the stack.
dispatching_entry!(
    #[cfg_attr(panic = "abort", unsafe(no_mangle))]
    syscall,
    choose
);

extern "C" fn choose(number: usize, first: usize, second: usize) -> Jump {
    let target = match number {
        _ if forks::is_fork(number, first, second) => forking as *const () as usize,
        call::MLOCKALL => watched as *const () as usize,
        call::MMAP => map as *const () as usize,
        call::PRCTL | call::SECCOMP | call::MUNMAP | call::MREMAP => watched as *const () as usize,
        call::CLOSE | call::DUP2 | call::DUP3 | call::CLOSE_RANGE => watched as *const () as usize,
        call::EXECVE | call::EXECVEAT => exec as *const () as usize,
        _ => SYSCALL.address(),
    };
    Jump { target, first_argument: number }
}

extern "C" fn map(
    number: usize,
    hint: usize,
    length: usize,
    access: usize,
    flags: usize,
    file: usize,
    offset: usize,
) -> usize {
    // SAFETY: the program's own call, passed on.
    let start = unsafe { SYSCALL.call([number, hint, length, access, flags, file, offset]) };
    mapping::mapped_raw(start, length, flags)
}

extern "C" fn exec(number: usize, a: usize, b: usize, c: usize, d: usize, flags: usize) -> usize {
    let strings = |address| Strings(address as *const _);
    if number == call::EXECVE {
        // SAFETY: the program's own call, with a valid environment.
        let real = |environment: Strings| unsafe { SYSCALL.call([number, a, b, environment.0 as usize]) };
        return launch(Way::Exec, Target::At(sys::AT_FDCWD, a), strings(b), strings(c), &real);
    }
    // SAFETY: as above.
    let real =
        |environment: Strings| unsafe { SYSCALL.call([number, a, b, c, environment.0 as usize, flags]) };
    launch(Way::Exec, Target::below(a as i32, b), strings(c), strings(d), &real)
}

extern "C" fn forking(number: usize, a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
    // SAFETY: the program's own call, which has no sixth argument.
    fork::around(fork::Child::Returns, || unsafe { SYSCALL.call([number, a, b, c, d, e]) })
}

extern "C" fn watched(number: usize, a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
    // SAFETY: the program's own call. None of these has a sixth argument.
    let real = || unsafe { SYSCALL.call([number, a, b, c, d, e]) };
    match (number, a as u32) {
        (call::PRCTL, _) => on_prctl(a, b, c, real),
        (call::SECCOMP, 0) if b as u32 == 0 && c == 0 => sandboxing(None, real),
        (call::SECCOMP, 1) => sandboxing(Some(c), real),
        (call::MLOCKALL, _) => locking::lock_all(a, real),
        (call::MUNMAP, _) => mapping::unmap(a, b, real),
        (call::MREMAP, _) => mapping::remap([a, b, c, d], real),
        (call::CLOSE, _) => io::closing(a as i32, real),
        (call::DUP2 | call::DUP3, _) => io::closing(b as i32, real),
        (call::CLOSE_RANGE, _) => io::closing_range(a as u32, b as u32, real),
        _ => real(),
    }
}
