//! The system calls that rustix lacks.

#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;

use libc::{c_uint, user_regs_struct};

const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;

/// # Safety
/// Where the request takes `address` or `data` as a pointer, that must be valid for it.
unsafe fn ptrace(request: c_uint, tid: u32, address: usize, data: usize) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    match unsafe { libc::ptrace(request, tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as usize),
    }
}

/// The requests that take no pointer. Those that resume a thread have the signal to deliver, or 0.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Seize,
    Interrupt,
    Continue(i32),
    RunToSystemCall(i32),
    Detach(i32),
}

pub(crate) fn order(tid: u32, order: Order) -> io::Result<()> {
    let (request, data) = match order {
        // Without the first, a thread whose tracer dies at a system call gets a SIGTRAP.
        Order::Seize => (libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC),
        Order::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        Order::Continue(signal) => (libc::PTRACE_CONT, signal),
        Order::RunToSystemCall(signal) => (libc::PTRACE_SYSCALL, signal),
        Order::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: none of these takes a pointer.
    unsafe { ptrace(request, tid, 0, data as usize) }.map(drop)
}

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Interrupt,
    /// The whole process is stopped, as by Ctrl-Z.
    Group,
    /// It is about to get this.
    Signal(i32),
    SystemCall,
    /// It has begun another program, which may have privileges. Nothing of the last one must get into it.
    Exec,
}

impl Stop {
    /// What the thread must be resumed with.
    pub(crate) fn signal(self) -> i32 {
        if let Self::Signal(signal) = self { signal } else { 0 }
    }
}

/// The news stays with the kernel: an exit status is the parent's, and a signal must outlive the tracer.
fn peek_at_news(tid: u32, flags: i32) -> io::Result<Option<Stop>> {
    let flags = flags | libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: the kernel fills in the zeroed `siginfo_t`.
    let (found, code, status) = unsafe {
        let mut info: libc::siginfo_t = zeroed();
        if libc::waitid(libc::P_PID, tid, &mut info, flags) < 0 {
            return Err(io::Error::last_os_error());
        }
        (info.si_pid(), info.si_code, info.si_status())
    };
    if found == 0 {
        return Ok(None);
    }
    if code != libc::CLD_TRAPPED {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    Ok(Some(match (status >> 8, status & 0xff) {
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (_, libc::SIGTRAP) => Stop::Interrupt,
        _ => Stop::Group,
    }))
}

/// Fails once the thread has ended.
pub(crate) fn stop_of(tid: u32) -> io::Result<Option<Stop>> {
    peek_at_news(tid, libc::WNOHANG)
}

pub(crate) fn wait_for_stop(tid: u32) -> io::Result<Stop> {
    loop {
        match peek_at_news(tid, 0) {
            Ok(Some(stop)) => return Ok(stop),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

/// For a traced thread that has ended, and is not its process's first.
pub(crate) fn reap(tid: u32) {
    // SAFETY: the status may be null.
    unsafe { libc::waitpid(tid.cast_signed(), std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
}

/// Whether the signal at which the thread has stopped was raised by its own instruction.
pub(crate) fn caused_its_signal(tid: u32) -> io::Result<bool> {
    // SAFETY: the kernel fills in the zeroed `siginfo_t`.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        ptrace(libc::PTRACE_GETSIGINFO, tid, 0, &raw mut info as usize)?;
        Ok(info.si_code > 0)
    }
}

pub(crate) fn registers(tid: u32) -> io::Result<user_regs_struct> {
    // SAFETY: it is all integers, in the layout that the kernel writes.
    unsafe {
        let mut registers = zeroed();
        ptrace(libc::PTRACE_GETREGS, tid, 0, &raw mut registers as usize)?;
        Ok(registers)
    }
}

pub(crate) fn set_registers(tid: u32, registers: &user_regs_struct) -> io::Result<()> {
    // SAFETY: the kernel reads that structure.
    unsafe { ptrace(libc::PTRACE_SETREGS, tid, 0, std::ptr::from_ref(registers) as usize) }.map(drop)
}

/// At the size that the kernel gives.
pub(crate) fn register_set(tid: u32, kind: usize) -> io::Result<Vec<u8>> {
    /// The largest, with AMX, has 11 KiB.
    const ROOM: usize = 32 << 10;
    let mut bytes = vec![0u8; ROOM];
    let mut place = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: ROOM };
    // SAFETY: the kernel fills at most the buffer, and shortens the length to what it has filled.
    unsafe { ptrace(libc::PTRACE_GETREGSET, tid, kind, &raw mut place as usize) }?;
    Ok(bytes[..place.iov_len].to_vec())
}

pub(crate) fn set_register_set(tid: u32, kind: usize, bytes: &[u8]) -> io::Result<()> {
    let mut place = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel only reads the buffer.
    unsafe { ptrace(libc::PTRACE_SETREGSET, tid, kind, &raw mut place as usize) }.map(drop)
}

/// During `ppoll` and its kin, it is the mask that comes back afterwards.
pub(crate) fn signal_mask(tid: u32) -> io::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes one word.
    unsafe { ptrace(libc::PTRACE_GETSIGMASK, tid, 8, &raw mut mask as usize) }?;
    Ok(mask)
}

pub(crate) fn set_signal_mask(tid: u32, mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads one word.
    unsafe { ptrace(libc::PTRACE_SETSIGMASK, tid, 8, &raw const mask as usize) }.map(drop)
}

/// Where the thread's `struct rseq` lies, or 0.
pub(crate) fn rseq_area(tid: u32) -> io::Result<u64> {
    let mut configuration = [0u64; 3];
    let (bytes, place) = (size_of_val(&configuration), &raw mut configuration as usize);
    // SAFETY: the kernel writes at most that many bytes.
    unsafe { ptrace(libc::PTRACE_GET_RSEQ_CONFIGURATION, tid, bytes, place) }?;
    Ok(configuration[0])
}

/// The instructions of one of the thread's seccomp filters. `None` after the last.
pub(crate) fn seccomp_filter(tid: u32, index: usize) -> io::Result<Option<Vec<u64>>> {
    let mut instructions = vec![0u64; libc::BPF_MAXINSNS as usize];
    // SAFETY: no filter is longer than the buffer.
    match unsafe { ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, instructions.as_mut_ptr() as usize) } {
        Ok(length) => Ok(Some(instructions[..length].to_vec())),
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(None),
        Err(error) => Err(error),
    }
}
