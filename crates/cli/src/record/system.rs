//! The system calls of `record` that have no safe wrapper.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MapFlags, ProtFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

// Before `main`, Rust ignores SIGPIPE and opens /dev/null on closed standard descriptors. The
// program must inherit neither.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static CHILD_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_inheritance;

extern "C" fn note_inheritance() {
    // SAFETY: these calls only ask.
    unsafe {
        for (signal, was_ignored) in [(libc::SIGPIPE, &PIPE_WAS_IGNORED), (libc::SIGCHLD, &CHILD_WAS_IGNORED)]
        {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, null(), &mut action);
            was_ignored.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        }
        for (descriptor, was_closed) in WAS_CLOSED.iter().enumerate() {
            was_closed.store(libc::fcntl(descriptor as RawFd, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// While this lives, signals wait in a descriptor instead of acting on `record`.
pub(super) struct HeldSignals {
    previous: libc::sigset_t,
    pub(super) descriptor: File,
}

impl HeldSignals {
    pub(super) fn hold() -> io::Result<Self> {
        // SAFETY: the sets are initialised before use, and the new descriptor has no other owner.
        unsafe {
            let (mut held, mut previous) = (zeroed(), zeroed());
            // A fault of our own ends `record` all the same: the kernel does not let it wait.
            libc::sigfillset(&mut held);
            let descriptor = check(libc::signalfd(-1, &held, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK).into())?;
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut previous);
            // With SIGCHLD ignored, the kernel would throw the exit status away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Ok(Self { previous, descriptor: File::from_raw_fd(descriptor as RawFd) })
        }
    }

    pub(super) fn next(&self) -> Option<Received> {
        const BYTES: usize = size_of::<libc::signalfd_siginfo>();
        let mut bytes = [0; BYTES];
        (&self.descriptor).read_exact(&mut bytes).ok()?;
        // SAFETY: the struct is all integers, and the kernel has filled it in.
        let info = unsafe { std::mem::transmute::<[u8; BYTES], libc::signalfd_siginfo>(bytes) };
        Some(Received {
            signal: info.ssi_signo.cast_signed(),
            sender: info.ssi_pid,
            code: info.ssi_code,
            value: info.ssi_ptr as usize,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Received {
    pub(super) signal: i32,
    /// A pid, or 0 for the kernel.
    pub(super) sender: u32,
    code: i32,
    value: usize,
}

impl Received {
    pub(super) fn is_news_of_child(self) -> bool {
        self.signal == libc::SIGCHLD && self.code > 0
    }

    /// With its value, if it came from `sigqueue`.
    pub(super) fn pass_to(self, pid: u32) {
        if self.code != libc::SI_QUEUE {
            return send_signal(pid, self.signal);
        }
        // SAFETY: the pointer is only carried along.
        unsafe {
            libc::sigqueue(pid as libc::pid_t, self.signal, libc::sigval { sival_ptr: self.value as *mut _ })
        };
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        while self.next().is_some() {}
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, null_mut()) };
    }
}

pub(super) fn send_signal(pid: u32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Lets a signal do to this process what it does by default: stop it until it is continued, or end it.
pub(super) fn suffer(signal: i32) {
    // SAFETY: the sets are initialised before use.
    unsafe {
        let (mut only, mut previous) = (zeroed(), zeroed());
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, &mut previous);
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, null_mut());
    }
}

pub(super) fn die_by(signal: i32) {
    // A core of `record` would overwrite the program's.
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    suffer(signal);
}

/// Stands for the new process's pid in [`spawn`]'s last variable.
pub(super) const PID_PLACEHOLDER: u32 = 4_000_000_000;

/// Starts a program with the signals and descriptors that `record` itself was started with.
///
/// The outer error is ours, and the inner one is that of `exec`.
pub(super) fn spawn(
    path: &CStr,
    arguments: &[CString],
    environment: &[CString],
    signals: &HeldSignals,
) -> io::Result<io::Result<u32>> {
    let mut last = environment.last().map_or(vec![0], |variable| variable.as_bytes_with_nul().to_vec());
    let placeholder = format!(":{PID_PLACEHOLDER}:");
    let pid_at = last.windows(placeholder.len()).position(|window| window == placeholder.as_bytes());
    let pointers =
        |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).chain([null()]).collect();
    let (arguments, mut variables): (Vec<*const c_char>, Vec<_>) =
        (pointers(arguments), pointers(environment));
    let (failure_in, failure_out) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // SAFETY: the child allocates nothing and makes only async-signal-safe calls, on memory that
    // was made ready above.
    let pid = unsafe {
        let pid = check(libc::fork().into())?;
        if pid == 0 {
            if let Some(at) = pid_at {
                let digits = last[at + 1..at + placeholder.len() - 1].iter_mut().rev();
                digits.fold(libc::getpid(), |rest, digit| {
                    *digit = b'0' + (rest % 10) as u8;
                    rest / 10
                });
                variables[environment.len() - 1] = last.as_ptr().cast();
            }
            for (signal, was_ignored) in
                [(libc::SIGPIPE, &PIPE_WAS_IGNORED), (libc::SIGCHLD, &CHILD_WAS_IGNORED)]
            {
                libc::signal(signal, if was_ignored.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            (0..3)
                .filter(|&number| WAS_CLOSED[number as usize].load(Relaxed))
                .for_each(|number| _ = libc::close(number));
            libc::pthread_sigmask(libc::SIG_SETMASK, &signals.previous, null_mut());
            // Unlike `execve`, it runs a script without a `#!` line in the shell.
            libc::execvpe(path.as_ptr(), arguments.as_ptr(), variables.as_ptr());
            libc::write(failure_out.as_raw_fd(), libc::__errno_location().cast(), size_of::<i32>());
            libc::_exit(127);
        }
        pid as u32
    };
    drop(failure_out);
    let mut errno = [0; size_of::<i32>()];
    if File::from(failure_in).read_exact(&mut errno).is_err() {
        return Ok(Ok(pid));
    }
    reap(pid);
    Ok(Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))))
}

/// Gives large blocks mappings of their own. Left to itself, glibc moves blocks of up to 32 MiB into its
/// heap, where each of the collector's tables leaves a resident hole as it doubles.
pub(super) fn map_large_blocks() {
    const LARGE: i32 = 512 << 10;
    const KEPT_AT_THE_TOP: i32 = 8 << 20;
    // SAFETY: these only tune the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE);
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_AT_THE_TOP);
    }
}

/// What one thread has freed is of no use to another, which has an arena of its own.
pub(super) fn give_back_free_memory() {
    // SAFETY: this only unmaps pages that hold no block.
    unsafe { libc::malloc_trim(0) };
}

/// Closes a descriptor that was inherited, and that nothing in this process owns.
pub(super) fn close_inherited(descriptor: RawFd) {
    // SAFETY: everything that this process opens itself is close-on-exec.
    unsafe {
        if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
            libc::close(descriptor);
        }
    }
}

/// Forks a process that only answers, for each signal number that it is sent over the socket,
/// whether that signal reaches it within `patience_ms`. Signals must be held. No `wait` for
/// ordinary children sees it, and it ends when the socket closes.
pub(super) fn spawn_witness(patience_ms: i64) -> io::Result<(u32, OwnedFd)> {
    unsafe extern "C" {
        static program_invocation_name: *mut u8;
    }
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let title_bytes: usize = std::env::args_os().map(|word| word.len() + 1).sum();
    // SAFETY: the child allocates nothing and makes only system calls. The arguments lie in one
    // run from `program_invocation_name` on, and it has its own copy of them.
    unsafe {
        let pid = check(libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0))?;
        if pid != 0 {
            return Ok((pid as u32, ours));
        }
        // `pkill heaplapse` must miss it, or its signal would seem to have gone to the whole group.
        let title = c"signal-witness";
        libc::prctl(libc::PR_SET_NAME, title.as_ptr());
        program_invocation_name.write_bytes(0, title_bytes);
        program_invocation_name.copy_from(title.as_ptr().cast(), title.count_bytes().min(title_bytes - 1));
        libc::dup2(theirs.as_raw_fd(), 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            (1..1024).for_each(|descriptor| _ = libc::close(descriptor));
        }
        let mut byte = 0u8;
        while libc::read(0, (&raw mut byte).cast(), 1) == 1 {
            let (mut only, patience) =
                (zeroed(), libc::timespec { tv_sec: 0, tv_nsec: patience_ms * 1_000_000 });
            libc::sigemptyset(&mut only);
            libc::sigaddset(&mut only, byte.into());
            byte = (libc::sigtimedwait(&only, null_mut(), &patience) > 0).into();
            libc::write(0, (&raw const byte).cast(), 1);
        }
        libc::_exit(0)
    }
}

/// Forks a process that continues this one whenever `program` is not stopped, until it is killed.
/// Signals must be held.
pub(super) fn spawn_waker(program: u32) -> io::Result<u32> {
    let (stat, parent) = (File::open(format!("/proc/{program}/stat"))?, rustix::process::getpid());
    // SAFETY: the child allocates nothing, makes only system calls, and never returns.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) })?;
    if pid != 0 {
        return Ok(pid as u32);
    }
    while rustix::process::getppid() == Some(parent) {
        // The state follows the name, which may hold brackets itself.
        let mut start = [0; 64];
        let length = rustix::io::pread(&stat, &mut start, 0).unwrap_or(0);
        let after_name = start[..length].rsplit(|&byte| byte == b')').next().unwrap_or_default();
        if !matches!(after_name, [b' ', b'T' | b't', ..]) {
            let _ = rustix::process::kill_process(parent, rustix::process::Signal::CONT);
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    // SAFETY: ends the child without running the parent's handlers.
    unsafe { libc::_exit(0) }
}

/// A change in a child of the calling thread. One that has ended stays a zombie until [`reap`].
pub(super) enum ChildEvent {
    NoChildren,
    Nothing,
    Stopped { pid: u32, signal: i32 },
    Ended { pid: u32 },
}

pub(super) fn next_child_event() -> ChildEvent {
    // SAFETY: the kernel fills in the zeroed `siginfo_t`.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let flags = libc::WNOHANG | libc::__WNOTHREAD;
        if libc::waitid(libc::P_ALL, 0, &mut info, flags | libc::WEXITED | libc::WNOWAIT) < 0 {
            return ChildEvent::NoChildren;
        }
        if info.si_pid() != 0 {
            return ChildEvent::Ended { pid: info.si_pid() as u32 };
        }
        libc::waitid(libc::P_ALL, 0, &mut info, flags | libc::WSTOPPED);
        match info.si_pid() {
            0 => ChildEvent::Nothing,
            pid => ChildEvent::Stopped { pid: pid as u32, signal: info.si_status() },
        }
    }
}

/// Of one child, and without using the news up. `NoChildren` once it has been reaped.
pub(super) fn state_of_child(pid: u32) -> ChildEvent {
    let options =
        WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match Pid::from_raw(pid.cast_signed()).and_then(|child| waitid(WaitId::Pid(child), options).ok()) {
        None => ChildEvent::NoChildren,
        Some(None) => ChildEvent::Nothing,
        Some(Some(status)) => match status.stopping_signal() {
            Some(signal) => ChildEvent::Stopped { pid, signal },
            None => ChildEvent::Ended { pid },
        },
    }
}

/// Waits for a child to end, and returns its wait status.
pub(super) fn reap(pid: u32) -> i32 {
    let mut status = 0;
    // SAFETY: the kernel writes one integer.
    unsafe { libc::waitpid(pid as libc::pid_t, &mut status, libc::__WALL) };
    status
}

/// A program's file, of which only a few pages will be looked at, and only for a moment.
pub(super) struct FileView {
    start: *mut libc::c_void,
    bytes: usize,
}

impl FileView {
    pub(super) fn map(file: &File) -> io::Result<Self> {
        let bytes = file.metadata()?.len() as usize;
        // SAFETY: the kernel picks an address that is free.
        let start =
            unsafe { rustix::mm::mmap(null_mut(), bytes, ProtFlags::READ, MapFlags::PRIVATE, file, 0) }?;
        Ok(Self { start, bytes })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped. Like the loader, this relies on nobody rewriting the program meanwhile.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes) }
    }
}

impl Drop for FileView {
    fn drop(&mut self) {
        // SAFETY: no slice outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.start, self.bytes) };
    }
}
