//! A copy of the program's seccomp filters. The recorder runs each of its own system calls through
//! them first, and leaves out any that the kernel would refuse or kill the program for.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use heaplapse_inspect::seccomp;
pub(crate) use heaplapse_inspect::seccomp::Verdict;

use crate::arch::call;
use crate::sys;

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
    keep(filter, install)
}

/// The filter counts while it is being installed, and stays unless that fails.
fn keep(filter: u64, install: impl FnOnce() -> isize) -> isize {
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
    // SAFETY: both ends of the array were readable.
    Some(store((0..length).map(|index| unsafe { (source as *const u64).add(index).read_unaligned() })))
}

/// Returns the filter's place.
fn store(instructions: impl ExactSizeIterator<Item = u64>) -> u64 {
    let length = instructions.len();
    let start = INSTRUCTIONS_USED.fetch_add(length, Relaxed);
    let Some(copy) = INSTRUCTIONS.get(start..start + length) else { return FORBIDS_ALL };
    copy.iter().zip(instructions).for_each(|(place, instruction)| place.store(instruction, Relaxed));
    (start as u64) << 32 | length as u64
}

/// Takes note of a filter that was installed before the hooks were there, unless it is known.
pub(crate) fn inherit(instructions: &[u64]) {
    let is_it =
        |known: &[AtomicU64]| known.iter().map(|it| it.load(Relaxed)).eq(instructions.iter().copied());
    if !filters().any(is_it) {
        keep(store(instructions.iter().copied()), || 0);
    }
}

/// One that forbids all has no instructions.
#[inline]
fn filters() -> impl Iterator<Item = &'static [AtomicU64]> {
    let places = FILTERS.iter().take(FILTERS_USED.load(Relaxed)).map(|filter| filter.load(Acquire));
    places.filter(|&place| place != 0).map(|place| {
        let (start, length) = ((place >> 32) as usize, place as u32 as usize);
        INSTRUCTIONS.get(start..start + length).unwrap_or_default()
    })
}

#[inline]
pub(crate) fn verdict(number: usize, arguments: &[usize; 6]) -> Verdict {
    let verdicts =
        filters().map(|it| seccomp::verdict(&|at| Some(it.get(at)?.load(Relaxed)), number, arguments));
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
