//! `mlockall`. The recorder's memory is left out, so that all of `ulimit -l` is the program's.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::{ADDRESS_BITS, PAGE, call};
use crate::glibc::startup;
use crate::sys::{self, Descriptor};
use crate::{lane, memory, process, ranges};

const CURRENT: usize = 1;
const FUTURE: usize = 2;
const ON_FAULT: usize = 4;

hook!(real = mlockall(flags) { lock_all(flags, real) });

pub(super) fn lock_all(flags: usize, real: impl FnOnce() -> usize) -> usize {
    let flags = flags as u32 as usize;
    if flags & !(CURRENT | FUTURE | ON_FAULT) != 0 || process::recording().is_none() {
        return real();
    }
    if flags & FUTURE != 0 {
        memory::expect_locks();
    }
    let result = real();
    if flags & CURRENT == 0 {
        return result;
    }
    if result as i32 != 0 {
        return lock_piece_by_piece(flags).map_or(result, |()| 0);
    }
    unlock_own();
    result
}

pub(crate) fn unlock_own() {
    for_each_own(sys::unlock);
}

fn for_each_own(mut visit: impl FnMut(Range<usize>)) {
    if let Some(Range { start, end }) = startup::get().map(|modules| modules.recorder().extent()) {
        visit(start & !(PAGE - 1)..end.next_multiple_of(PAGE));
    }
    ranges::for_each(|range, _| visit(range));
}

/// The kernel compares the limit with all that is mapped. Fails unless the recorder's share tipped that.
#[cold]
fn lock_piece_by_piece(flags: usize) -> Option<()> {
    let [limit, _] = sys::limit(sys::RLIMIT_MEMLOCK, None).ok()?;
    let (mut all, mut programs) = (0, 0);
    for_each_mapping(&mut |mapping| {
        all += mapping.len() as u64;
        for_each_of_programs(mapping, &mut |piece| programs += piece.len() as u64);
    })?;
    if !(programs..all).contains(&limit) {
        return None;
    }
    if flags & FUTURE != 0 {
        // SAFETY: takes no pointer.
        unsafe { sys::checked(call::MLOCKALL, &[flags & !CURRENT]) }.ok()?;
    }
    let (number, how) = if flags & ON_FAULT == 0 { (call::MLOCK, 0) } else { (call::MLOCK2, 1) };
    for_each_mapping(&mut |mapping| {
        for_each_of_programs(mapping, &mut |piece| {
            // SAFETY: changes nothing that the program reads. `mlockall` ignores each mapping's errors too.
            let _ = unsafe { sys::checked(number, &[piece.start, piece.len(), how]) };
        });
    })
}

/// The parts of a mapping that are not the recorder's: the kernel joins neighbours that are alike.
fn for_each_of_programs(mut rest: Range<usize>, visit: &mut dyn FnMut(Range<usize>)) {
    while !rest.is_empty() {
        let mut lowest = rest.end..rest.end;
        for_each_own(|own| {
            if own.end > rest.start && own.start < lowest.start {
                lowest = own;
            }
        });
        if rest.start < lowest.start {
            visit(rest.start..lowest.start);
        }
        rest.start = lowest.end;
    }
}

/// Each line of the file starts with `START-END `, in hexadecimal.
fn for_each_mapping(visit: &mut dyn FnMut(Range<usize>)) -> Option<()> {
    let file = Descriptor::open(sys::AT_FDCWD, sys::address_of(c"/proc/thread-self/maps")).ok()?;
    let (mut buffer, mut bounds, mut field) = ([0; 512], [0usize; 2], 0);
    loop {
        let text = file.read(&mut buffer).ok()?;
        if let Some(entered) = lane::enter() {
            entered.tenant().own_reads[0].fetch_add(text.len() as u64, Relaxed);
            entered.tenant().own_reads[1].fetch_add(1, Relaxed);
        }
        if text.is_empty() {
            return Some(());
        }
        for &byte in text {
            match (bounds.get_mut(field), char::from(byte).to_digit(16)) {
                (Some(bound), Some(digit)) => *bound = *bound << 4 | digit as usize,
                (Some(_), None) => field += 1,
                (None, _) if byte == b'\n' => {
                    // The page of `vsyscall` is the kernel's.
                    if bounds[0] >> ADDRESS_BITS == 0 {
                        visit(bounds[0]..bounds[1]);
                    }
                    (bounds, field) = ([0; 2], 0);
                }
                (None, _) => {}
            }
        }
    }
}
