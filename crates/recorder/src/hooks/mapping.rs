//! The program's own anonymous mappings. Changes are logged, and the collector works out whose pages
//! each one hits: a table here would need a lock.

use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::session::option;
use heaplapse_shm::slot::{Mapping, Slot};

use crate::arch::{Caller, with_caller};
use crate::glibc::startup;
use crate::heap::pools;
use crate::process::LOCAL;
use crate::{config, lane, python, sys};

const FAILED: usize = usize::MAX;

/// Taken before a range is given up and after one is got, so that it orders all uses of an address.
fn next_sequence() -> u64 {
    LOCAL.mapping_sequence.fetch_add(1, Relaxed) + 1
}

fn change(sequence: u64, start: usize, length: usize) -> Mapping {
    Mapping { sequence, start: start as u64, length: length as u64, site: None, moved_from: 0, moved_at: 0 }
}

#[inline(never)]
fn log_unmap(mapping: Mapping) -> Option<()> {
    let mut entered = config::wants(option::MAPPINGS).then(lane::enter)??;
    entered.journal.open(Slot::Mapping(mapping)).map(drop)
}

/// `since` is the last sequence number from before the real call. `unmap` is the first half of a move.
#[inline(never)]
fn log_map(mut mapping: Mapping, unmap: Option<Mapping>, since: u64, caller: Caller) -> Option<()> {
    let mut entered = config::wants(option::MAPPINGS).then(|| lane::enter_for(caller))??;
    let work = &mut *entered;
    // Open MPI and UCX replace the C library's functions with ones that call `syscall`, another hook.
    let (sequence, start) = core::mem::replace(&mut work.last_mapped, (mapping.sequence, mapping.start));
    if sequence > since && start == mapping.start {
        return None;
    }
    // SAFETY: sites are permanent and this lane's own.
    mapping.site = Some(unsafe { work.stacks.site(caller, &mut work.journal)?.as_ref() }.number);
    unmap.into_iter().chain([mapping]).try_for_each(|half| work.journal.open(Slot::Mapping(half)).map(drop))
}

/// An allocator also maps outside `malloc`: as it starts, and on threads of its own.
fn is_allocator(return_address: usize) -> bool {
    let is_mallocs = config::get().is_some_and(|config| !config.glibc_malloc)
        && startup::get().is_some_and(|modules| modules.allocator().contains(return_address));
    is_mallocs || crate::patch::is_mapper(return_address)
}

#[inline(always)]
fn mapped(start: usize, length: usize, flags: usize, return_address: usize, since: u64) -> usize {
    if start != FAILED
        && flags & sys::MAP_ANONYMOUS != 0
        && !is_allocator(return_address)
        && !python::maps_an_arena(return_address, length)
    {
        with_caller(|caller| log_map(change(next_sequence(), start, length), None, since, caller));
    } else if start != FAILED && flags & sys::MAP_FIXED != 0 {
        log_unmap(change(next_sequence(), start, length));
    }
    start
}

macro_rules! mmap {
    ($name:ident, $hook:ident) => {
        entry!($name, 6, $hook);

        extern "C" fn $hook(
            hint: usize,
            length: usize,
            protection: usize,
            flags: usize,
            file: usize,
            offset: usize,
            return_address: usize,
        ) -> usize {
            static NEXT: crate::glibc::Next = crate::glibc::Next::new(stringify!($name));
            let since = LOCAL.mapping_sequence.load(Relaxed);
            // SAFETY: the program's own call, passed on.
            let start = unsafe { NEXT.call([hint, length, protection, flags, file, offset]) };
            mapped(start, length, flags, return_address, since)
        }
    };
}

mmap!(mmap, on_mmap);
mmap!(mmap64, on_mmap64);

hook!(real = munmap(start, length) { unmap(start, length, real) });
hook!(real = mremap(old, old_length, length, flags, wanted) { remap([old, old_length, length, flags], real) });

/// For a map through `syscall`, whose caller is not known. Other allocators make theirs that way.
pub(super) fn mapped_raw(start: usize, length: usize, flags: usize) -> usize {
    if config::has_glibc_malloc() { mapped(start, length, flags, 0, u64::MAX) } else { start }
}

#[inline(always)]
pub(super) fn unmap(start: usize, length: usize, real: impl FnOnce() -> usize) -> usize {
    pools::unmapping(start, length);
    let (sequence, result) = (next_sequence(), real());
    if result as i32 == 0 {
        log_unmap(change(sequence, start, length));
    }
    result
}

#[inline(always)]
pub(super) fn remap([old, old_length, length, flags]: [usize; 4], real: impl FnOnce() -> usize) -> usize {
    const DONT_UNMAP: usize = 4;
    let (moved_at, start) = (next_sequence(), real());
    if start != FAILED {
        if start != old && flags & DONT_UNMAP == 0 {
            pools::unmapping(old, old_length);
        }
        let half = |change| Mapping { moved_from: old as u64, moved_at, ..change };
        let unmap = half(change(moved_at, old, if flags & DONT_UNMAP == 0 { old_length } else { 0 }));
        let moved = half(change(next_sequence(), start, length));
        with_caller(|caller| log_map(moved, Some(unmap), moved_at, caller));
    }
    start
}
