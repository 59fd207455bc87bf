//! A copy of the program's seccomp filters. The recorder runs each of its own system calls through
//! them first, and leaves out any that the kernel would refuse or kill the program for.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::arch::{AUDIT_ARCH, call};
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Allow,
    /// The call fails with an error.
    Refuse,
    /// The call kills, traps, or goes to a supervisor.
    Harm,
}

const GET_SECCOMP: usize = 21;
const MAX_FILTERS: usize = 32;
/// The kernel's own limit for all of a thread's filters.
const MAX_INSTRUCTIONS: usize = 1 << 15;
/// A filter's place holds this where it can't be copied, and for strict mode.
const FORBIDS_ALL: u64 = u64::MAX;

// Inherited by forked children, as filters are. A filter of one thread counts for all.
static INSTRUCTIONS: [AtomicU64; MAX_INSTRUCTIONS] = [const { AtomicU64::new(0) }; MAX_INSTRUCTIONS];
static INSTRUCTIONS_USED: AtomicUsize = AtomicUsize::new(0);
/// Each is a start and a length in `INSTRUCTIONS`, or 0.
static FILTERS: [AtomicU64; MAX_FILTERS] = [const { AtomicU64::new(0) }; MAX_FILTERS];
static FILTERS_USED: AtomicUsize = AtomicUsize::new(0);

/// Runs `install`, which sets the `sock_fprog` at `program`, or strict mode where there is none.
pub(crate) fn installing(program: Option<usize>, install: impl FnOnce() -> isize) -> isize {
    // Libraries pass a null program to test for support.
    let Some(filter) = program.map_or(Some(FORBIDS_ALL), copy) else { return install() };
    let index = FILTERS_USED.fetch_add(1, Relaxed);
    let place = &FILTERS[index.min(MAX_FILTERS - 1)];
    place.store(if index < MAX_FILTERS { filter } else { FORBIDS_ALL }, Release);
    let result = install();
    if result < 0 && index < MAX_FILTERS {
        place.store(0, Release);
        let _ = FILTERS_USED.compare_exchange(index + 1, index, Relaxed, Relaxed);
    }
    result
}

fn copy(program: usize) -> Option<u64> {
    // An earlier filter may forbid the probe, and the program is then taken on trust.
    let may_probe = verdict(call::RT_SIGPROCMASK, &[0xffff, program, 0, 8, 0, 0]) == Verdict::Allow;
    let read = |address: usize| match may_probe || address < 4096 {
        true => sys::peek(address),
        // SAFETY: the program hands this memory to the kernel as a filter.
        false => Some(unsafe { (address as *const usize).read_unaligned() }),
    };
    let (length, source) = (usize::from(read(program)? as u16), read(program + 8)?);
    read(source).and(read(source + length.checked_sub(1)? * 8))?;
    let start = INSTRUCTIONS_USED.fetch_add(length, Relaxed);
    let Some(copy) = INSTRUCTIONS.get(start..start + length) else { return Some(FORBIDS_ALL) };
    for (index, instruction) in copy.iter().enumerate() {
        // SAFETY: both ends of the array were readable.
        instruction.store(unsafe { (source as *const u64).add(index).read_unaligned() }, Relaxed);
    }
    Some((start as u64) << 32 | length as u64)
}

#[inline]
pub(crate) fn verdict(number: usize, arguments: &[usize; 6]) -> Verdict {
    let filters = FILTERS.iter().take(FILTERS_USED.load(Relaxed));
    let verdicts = filters.map(|filter| filter.load(Acquire)).filter(|&filter| filter != 0).map(|filter| {
        let (start, length) = ((filter >> 32) as usize, filter as u32 as usize);
        let action =
            INSTRUCTIONS.get(start..start + length).and_then(|program| run(program, number, arguments));
        match action.map(|action| action >> 16) {
            Some(0x7fff | 0x7ffc) => Verdict::Allow,
            Some(0x0005) => Verdict::Refuse,
            _ => Verdict::Harm,
        }
    });
    verdicts.max().unwrap_or(Verdict::Allow)
}

/// Whether the thread has no filter at all, not even one that it inherited.
pub(crate) fn is_absent() -> bool {
    // SAFETY: takes no pointer.
    unsafe { sys::checked(call::PRCTL, &[GET_SECCOMP]) == Ok(0) }
}

/// Whether a new image, which inherits the filters but not this copy, may load the recorder.
pub(crate) fn spares_new_image() -> bool {
    // The arguments that filters commonly look at, as the recorder gives them.
    const ARGUMENTS: &[(usize, [usize; 4])] = &[
        (call::SOCKET, [1, 0x8_0005, 0, 0]),
        (call::SETSOCKOPT, [3, 1, 20, 0]),
        (call::SETSOCKOPT, [3, 1, 21, 0]),
        (call::GETSOCKOPT, [3, 1, 3, 0]),
        (call::GETSOCKOPT, [3, 1, 17, 0]),
        (call::GETSOCKOPT, [3, 1, 28, 0]),
        (call::OPENAT, [sys::AT_FDCWD as usize, 0, 0o2_004_400, 0]),
        (call::FCNTL, [3, 1033, 2, 0]),
        (call::PRCTL, [16, 0, 0, 0]),
        (call::PRCTL, [GET_SECCOMP, 0, 0, 0]),
        (call::MMAP, [0, 4096, 3, 1]),
        (call::MMAP, [0, 4096, 3, 0x4022]),
        (call::MMAP, [0, 4096, 1, 2]),
        (call::MREMAP, [0, 0, 4096, 1]),
        (call::MPROTECT, [0, 4096, 3, 0]),
        (call::MPROTECT, [0, 4096, 5, 0]),
        (call::MPROTECT, [0, 4096, 7, 0]),
        (call::MADVISE, [0, 4096, sys::Advice::DontFork as usize, 0]),
        (call::MADVISE, [0, 4096, sys::Advice::NoHugePages as usize, 0]),
        (call::MADVISE, [0, 4096, sys::Advice::WipeOnFork as usize, 0]),
        (call::RT_SIGPROCMASK, [0xffff, 0, 0, 8]),
        (call::RT_SIGPROCMASK, [sys::HeldSignals::BLOCK, 0, 0, 8]),
        (call::RT_SIGPROCMASK, [sys::HeldSignals::SET, 0, 0, 8]),
    ];
    let others = call::MADE.iter().filter(|&&number| ARGUMENTS.iter().all(|&(listed, _)| listed != number));
    let mut calls = others.map(|&number| (number, [0; 4])).chain(ARGUMENTS.iter().copied());
    FILTERS_USED.load(Relaxed) == 0
        || calls.all(|(number, [a, b, c, d])| verdict(number, &[a, b, c, d, 0, 0]) != Verdict::Harm)
}

/// Classic BPF over a `seccomp_data`. `None` for an instruction that seccomp does not take.
#[cold]
fn run(program: &[AtomicU64], number: usize, arguments: &[usize; 6]) -> Option<u32> {
    let field = |offset: u32| match offset / 4 {
        0 => Some(number as u32),
        1 => Some(AUDIT_ARCH),
        2 | 3 => Some(0),
        word => arguments.get(word as usize / 2 - 2).map(|argument| (argument >> (word % 2 * 32)) as u32),
    };
    let (mut a, mut x, mut scratch, mut next) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let instruction = program.get(next)?.load(Relaxed);
        next += 1;
        let (code, k) = (instruction as u16, (instruction >> 32) as u32);
        let operand = if code & 8 == 0 { k } else { x };
        let skip = |holds: bool| usize::from((instruction >> if holds { 16 } else { 24 }) as u8);
        match code {
            0x00 => a = k,
            0x01 => x = k,
            0x02 => *scratch.get_mut(k as usize)? = a,
            0x03 => *scratch.get_mut(k as usize)? = x,
            0x20 => a = field(k)?,
            0x60 => a = *scratch.get(k as usize)?,
            0x61 => x = *scratch.get(k as usize)?,
            0x80 => a = 64,
            0x81 => x = 64,
            0x07 => x = a,
            0x87 => a = x,
            0x06 => return Some(k),
            0x16 => return Some(a),
            0x05 => next += k as usize,
            0x15 | 0x1d => next += skip(a == operand),
            0x25 | 0x2d => next += skip(a > operand),
            0x35 | 0x3d => next += skip(a >= operand),
            0x45 | 0x4d => next += skip(a & operand != 0),
            0x04 | 0x0c => a = a.wrapping_add(operand),
            0x14 | 0x1c => a = a.wrapping_sub(operand),
            0x24 | 0x2c => a = a.wrapping_mul(operand),
            0x34 | 0x3c => a = a.checked_div(operand)?,
            0x44 | 0x4c => a |= operand,
            0x54 | 0x5c => a &= operand,
            0x64 | 0x6c => a = a.wrapping_shl(operand),
            0x74 | 0x7c => a = a.wrapping_shr(operand),
            0xa4 | 0xac => a ^= operand,
            0x84 => a = a.wrapping_neg(),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_sees_the_call_and_its_arguments() {
        const ALLOW: u32 = 0x7fff_0000;
        // Allows only mmap without PROT_EXEC.
        let program = [
            (0x20, 0, 0, 0),
            (0x15, 0, 3, 9),
            (0x20, 0, 0, 32),
            (0x45, 1, 0, 4),
            (6, 0, 0, ALLOW),
            (6, 0, 0, 0),
        ]
        .map(|(code, yes, no, k): (u64, u64, u64, u32)| {
            AtomicU64::new(code | yes << 16 | no << 24 | u64::from(k) << 32)
        });
        assert_eq!(run(&program, 9, &[0, 4096, 3, 0, 0, 0]), Some(ALLOW));
        assert_eq!(run(&program, 9, &[0, 4096, 7, 0, 0, 0]), Some(0));
        assert_eq!(run(&program, 2, &[0; 6]), Some(0));
        assert_eq!(run(&program[..3], 9, &[0; 6]), None);
    }
}
