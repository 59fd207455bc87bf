//! Makes up for the system call that a stop has cut short.
//!
//! The kernel restarts most calls by itself. Some fail with `EINTR` instead, and are marked for a restart
//! here, which begins their timeout afresh. A blocking transfer that had moved some bytes returns that
//! count, and is sent through a few instructions that move the rest and add the two up. In both cases a signal
//! with a handler still ends the call, as it would have.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use object::NativeEndian;

use crate::{Call, Held, RED_ZONE, arch, procfs};

/// Those that a stop makes fail, the calls on sockets only where those have a timeout.
const FAILING: &[i64] = &[
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_preadv2,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_pwritev2,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
];
const PAGE: u64 = 4096;

pub(crate) fn make_up(held: &mut Held) -> io::Result<()> {
    let Some((call, result)) = held.registers.system_call() else { return Ok(()) };
    if result == -i64::from(libc::EINTR)
        && FAILING.iter().chain(arch::FAILING_CALLS).any(|&it| it == call.number)
    {
        held.registers.restart_unless_handled();
        return held.registers.apply(held.tid);
    }
    if result <= 0 {
        return Ok(());
    }
    let mut stack = Stack { top: held.registers.sp().wrapping_sub(RED_ZONE) & !7, words: Vec::new() };
    let Some(rest) = rest_of(held, call, result as u64, &mut stack) else { return Ok(()) };
    let code =
        place_for_code(held).filter(|_| held.tracer.memory.is_of(held.tid)).ok_or(io::ErrorKind::NotFound)?;
    let sp = stack.push(&held.registers.saved_for_rest());
    held.tracer.memory.write(code, arch::REST_OF_TRANSFER)?;
    held.tracer.memory.write_words(sp, &stack.words)?;
    // These are what a thread gets back after it has been borrowed.
    held.registers = held.registers.in_rest_of_transfer(code, sp, rest);
    held.registers.apply(held.tid)
}

/// Words that are to go below a thread's stack.
struct Stack {
    top: u64,
    words: Vec<u64>,
}

impl Stack {
    fn push(&mut self, words: &[u64]) -> u64 {
        self.words.splice(..0, words.iter().copied());
        self.top.wrapping_sub(8 * self.words.len() as u64)
    }
}

/// The call that moves what `call` has left after `done` bytes, if only a signal makes it leave any.
fn rest_of(held: &Held, call: Call, done: u64, stack: &mut Stack) -> Option<Call> {
    let (memory, mut rest) = (held.tracer.memory, call);
    let [descriptor, data, size, fourth, ..] = call.arguments;
    let left = |size: u64| size.checked_sub(done).filter(|&left| left > 0);
    let has = |flags: u64, flag: i32| flags as i32 & flag != 0;
    let mut rest_of_vector = |vector, count: u64| {
        let (pieces, mut to_skip) =
            (memory.words(vector, 2 * count.min(libc::UIO_MAXIOV as u64) as usize).ok()?, done);
        let mut rest = Vec::new();
        for &[start, length] in pieces.as_chunks().0 {
            let skipped = length.min(to_skip);
            to_skip -= skipped;
            if skipped < length {
                rest.extend([start.wrapping_add(skipped), length - skipped]);
            }
        }
        (!rest.is_empty()).then(|| [stack.push(&rest), rest.len() as u64 / 2])
    };
    let [to, count] = match call.number {
        libc::SYS_writev => rest_of_vector(data, size)?,
        libc::SYS_sendmsg if !has(size, libc::MSG_DONTWAIT) => {
            let [name, name_length, vector, count] = memory.words(data, 4).ok()?.try_into().ok()?;
            let [vector, count] = rest_of_vector(vector, count)?;
            // Control messages went with the first byte.
            [stack.push(&[name, name_length, vector, count, 0, 0, 0]), size]
        }
        libc::SYS_sendfile => {
            rest.arguments[3] = left(fourth)?;
            [data, size]
        }
        number => {
            let waits_for_all =
                has(fourth, libc::MSG_WAITALL) && !has(fourth, libc::MSG_PEEK | libc::MSG_DONTWAIT);
            let is_whole = number == libc::SYS_write
                || (number == libc::SYS_sendto && !has(fourth, libc::MSG_DONTWAIT))
                || (number == libc::SYS_recvfrom && waits_for_all)
                || number == libc::SYS_read;
            [data.wrapping_add(done), left(size).filter(|_| is_whole)?]
        }
    };
    rest.arguments[1..3].copy_from_slice(&[to, count]);
    moves_all(held.tid, descriptor as u32, call.number == libc::SYS_read)?.then_some(rest)
}

/// Whether the descriptor is one on which a transfer waits until it is whole, unless a signal comes.
fn moves_all(tid: u32, descriptor: u32, is_plain_read: bool) -> Option<bool> {
    /// Of /dev/zero and /dev/urandom.
    const MEMORY_DEVICES: u32 = 1;
    let path = format!("/proc/{tid}/fd/{descriptor}");
    let file = fs::metadata(&path).ok()?;
    let kind = file.file_type();
    if is_plain_read {
        return Some(kind.is_char_device() && rustix::fs::major(file.rdev()) == MEMORY_DEVICES);
    }
    let is_stream = || {
        let mut name = [0; 32];
        let length = rustix::fs::getxattr(&path, "system.sockprotoname", &mut name).unwrap_or(0);
        [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|stream| name[..length].starts_with(stream))
    };
    let is_terminal = || fs::read_link(&path).is_ok_and(|target| target.starts_with("/dev/pts"));
    let info = fs::read_to_string(format!("/proc/{tid}/fdinfo/{descriptor}")).ok()?;
    let flags =
        i32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()?;
    Some(
        flags & libc::O_NONBLOCK == 0
            && (kind.is_fifo() || (kind.is_socket() && is_stream()) || is_terminal()),
    )
}

/// The end of the last page of the loader's code or the vDSO's, which nothing uses.
fn place_for_code(held: &Held) -> Option<u64> {
    let room = arch::REST_OF_TRANSFER.len() as u64;
    [libc::AT_BASE, libc::AT_SYSINFO_EHDR].into_iter().find_map(|tag| {
        let start = procfs::auxiliary(held.tid, tag).ok()??;
        let segments = held.tracer.memory.segments(start).ok()?;
        let code = segments.iter().find(|segment| {
            segment.p_type.get(NativeEndian) == libc::PT_LOAD
                && segment.p_flags.get(NativeEndian) & libc::PF_X != 0
        })?;
        let end =
            start.checked_add(code.p_vaddr.get(NativeEndian))?.checked_add(code.p_memsz.get(NativeEndian))?;
        end.checked_next_multiple_of(PAGE)?.checked_sub(room).filter(|&place| place >= end)
    })
}
