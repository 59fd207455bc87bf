//! Whether a stopped thread is at a safe moment.
//!
//! A call from outside is like one from a signal handler: it hangs or does harm if the thread has a lock of
//! the C library's or the allocator's, or is half way through changing what belongs to it alone.

use std::ops::Range;

use heaplapse_trace::{Held, Registers};

use crate::arch;
use crate::module::mapping_at;
use crate::process::{Owner, Process};
use crate::unwind::{Stack, Unwinder};

pub(crate) const LOADER_BUSY: &str = "a thread was inside the dynamic loader";

/// A signal frame takes less.
const STACK_ROOM: u64 = 8 << 10;
/// A stack that cannot be unwound is searched for signal frames, unless it has more than this.
const LARGEST_SEARCH: u64 = 8 << 20;

/// The C library makes these only for the program, whether they block or not.
const POLLING_CALLS: &[i64] =
    &[libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_ppoll, libc::SYS_pselect6];
/// No allocator blocks in one of these while it has a lock.
const BLOCKING_CALLS: &[i64] = &[
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_flock,
    libc::SYS_fcntl,
    libc::SYS_openat,
    libc::SYS_msgrcv,
    libc::SYS_mq_timedreceive,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
];

/// Whether the thread waits for the outside world or for a condition, and not for a lock.
fn is_waiting(registers: &Registers) -> bool {
    /// What the word of a lock holds when threads wait for it.
    const CONTENDED: u32 = 2;
    let Some((call, _)) = registers.system_call() else { return false };
    let is_among = |lists: [&[i64]; 2]| lists.iter().any(|list| list.contains(&call.number));
    let waits_for_condition = call.number == libc::SYS_futex
        && match call.arguments[1] as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT => call.arguments[2] as u32 != CONTENDED,
            operation => operation == libc::FUTEX_WAIT_BITSET,
        };
    is_among([POLLING_CALLS, arch::POLLING_CALLS])
        || (registers.is_blocked()
            && (waits_for_condition || is_among([BLOCKING_CALLS, arch::BLOCKING_CALLS])))
}

/// The owners of a thread's frames, without the innermost ones by which it waits.
fn owners_beyond_wait(stack: &Stack, registers: &Registers, process: &Process) -> Vec<Owner> {
    let owners: Vec<_> = stack.frames.iter().map(|&pc| process.owner_of(pc)).collect();
    // A hook keeps nothing across a wait that it passes on, unlike one that is its own.
    let passes_wait_on = is_waiting(registers) && owners.first() == Some(&Owner::Libc);
    owners
        .into_iter()
        .skip_while(|owner| passes_wait_on && matches!(owner, Owner::Libc | Owner::Recorder))
        .collect()
}

/// The part of the thread's own stack that is in use, if it runs on that and has room for a signal. A
/// coroutine's stack may have none, and no guard page either.
fn own_stack(registers: &Registers, is_first: bool, process: &Process) -> Option<Range<u64>> {
    let (sp, control_block) = (registers.sp(), registers.thread_pointer());
    let mapping = &process.mappings[mapping_at(&process.mappings, sp)?];
    if mapping.name == "[stack]" {
        return Some(sp..mapping.range.end);
    }
    // glibc puts the control block at the top of every other thread's stack. The first one's lies in a mapping that
    // the kernel may have joined with coroutines' stacks.
    (!is_first && sp - mapping.range.start >= STACK_ROOM && (sp..mapping.range.end).contains(&control_block))
        .then_some(sp..control_block)
}

/// Whether the thread can make system calls, and run code that needs nothing of the process.
pub(crate) fn can_be_borrowed(held: &Held, process: &Process) -> bool {
    held.can_be_borrowed() && own_stack(held.registers(), held.tid() == process.pid, process).is_some()
}

/// Whether the thread may also call the C library. An error says why not.
pub(crate) fn check(held: &Held, process: &Process, unwinder: &mut Unwinder) -> Result<(), &'static str> {
    const IN_HANDLER: &str = "its threads were handling signals";
    const IN_LIBRARY: &str = "its threads were inside the C library or the allocator, or waiting for a lock";
    if !held.can_be_borrowed() {
        return Err(IN_HANDLER);
    }
    let used = own_stack(held.registers(), held.tid() == process.pid, process)
        .ok_or("its threads were running on stacks of their own making")?;
    let registers = held.program_registers();
    if process.has_own_malloc && !is_waiting(&registers) {
        return Err("it has a malloc of its own, and none of its threads was waiting");
    }
    let stack = unwinder.stack(&registers, process);
    if stack.is_in_handler || stack.lost_at.is_some_and(|sp| may_have_signal_frame(sp..used.end, process)) {
        return Err(IN_HANDLER);
    }
    if !is_programs_alone(&owners_beyond_wait(&stack, &registers, process), stack.lost_at.is_none()) {
        return Err(IN_LIBRARY);
    }
    if process.is_loader_busy() { Err(LOADER_BUSY) } else { Ok(()) }
}

/// Whether the frames are the program's, apart from those that have started the thread. Any other may have a
/// lock, as the C library has during some callbacks.
fn is_programs_alone(mut owners: &[Owner], is_whole: bool) -> bool {
    if is_whole {
        // The very last is `_start` or `clone`.
        owners = owners.split_last().map_or(owners, |(_, inner)| inner);
        while let [inner @ .., Owner::Libc] = owners {
            owners = inner;
        }
    }
    !owners.is_empty() && owners.iter().all(|&owner| owner == Owner::Program)
}

fn may_have_signal_frame(stack: Range<u64>, process: &Process) -> bool {
    let Some(bytes) = stack.end.checked_sub(stack.start).filter(|&bytes| bytes <= LARGEST_SEARCH) else {
        return true;
    };
    let words = process.memory.words(stack.start & !7, bytes as usize / 8);
    words.map_or(true, |words| process.signal_returns.iter().any(|code| words.contains(code)))
}

/// Whether the thread may go on with something that it has read of the recorder's memory.
pub(crate) fn is_in_recorder(held: &Held, process: &Process, unwinder: &mut Unwinder) -> bool {
    /// What the recorder calls without a lane has small frames.
    const NEAR_WORDS: u64 = 64;
    let registers = held.program_registers();
    let stack = unwinder.stack(&registers, process);
    // It may be in a stub without tables. One that waits would be there for good, with whatever its frame has.
    let may_have_called = |sp: u64| {
        let mut words =
            (0..NEAR_WORDS).map_while(|index| process.memory.word(sp.wrapping_add(8 * index)).ok());
        words.any(|word| process.owner_of(word) == Owner::Recorder)
    };
    owners_beyond_wait(&stack, &registers, process).contains(&Owner::Recorder)
        || (!registers.is_blocked() && stack.lost_at.is_some_and(may_have_called))
}

#[cfg(test)]
mod tests {
    use Owner::{Libc, Program, Recorder, Runtime};

    use super::*;

    #[test]
    fn only_the_frames_that_start_a_thread_may_be_the_c_librarys() {
        assert!(is_programs_alone(&[Program, Program, Libc, Libc, Program], true));
        assert!(is_programs_alone(&[Program, Libc, Libc], true));
        assert!(is_programs_alone(&[Program], false));
        for unsafe_stack in [
            &[Libc, Program, Libc, Libc][..],
            &[Program, Libc, Program, Libc, Libc],
            &[Program, Runtime, Runtime],
            &[Recorder, Program, Libc, Libc],
            &[Libc, Libc],
            &[Program],
        ] {
            assert!(!is_programs_alone(unsafe_stack, true), "{unsafe_stack:?}");
        }
        assert!(!is_programs_alone(&[Program, Libc], false));
    }
}
