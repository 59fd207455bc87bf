//! Zeroes new blocks, since a pointer that an earlier block has left there would hide a leak.
//!
//! The process's `malloc` is swapped for one that zeroes, so that a run without a scan pays nothing. Its blocks
//! are zeroed up to their usable size, which some programs fill.

use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::arch::{PAGE, call};
use crate::config::Config;
use crate::glibc::{self, Next, startup};
use crate::sys;

/// From this size on, the kernel is asked which pages are there. The others must not become resident.
const ASKED_FROM: usize = 32 << 10;

static REAL_MALLOC: AtomicUsize = AtomicUsize::new(0);
static REAL_REALLOC: AtomicUsize = AtomicUsize::new(0);
/// The `malloc_usable_size` that belongs to them, or 0.
static USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Before its constructor has run, an allocator may call `malloc` to answer that, as tcmalloc does.
static MAY_ASK: AtomicBool = AtomicBool::new(false);

type OfOne = extern "C" fn(usize) -> usize;
type OfTwo = extern "C" fn(usize, usize) -> usize;

pub(crate) fn install(config: &Config, malloc: &Next, realloc: &Next) -> Option<()> {
    let modules = startup::get().filter(|_| super::is_on())?;
    // Before 2.34, glibc's heap checks can be turned on at any time. They keep their own bytes around a block.
    let may_check = config.glibc_malloc && modules.next(b"__malloc_hook").is_some();
    let usable_size = modules.next(b"malloc_usable_size").filter(|_| !may_check);
    if let Some((_, address)) = usable_size.filter(|&(module, _)| core::ptr::eq(module, modules.allocator()))
    {
        USABLE_SIZE.store(address, Relaxed);
    }
    let zeroing_malloc: OfOne = if config.glibc_malloc && !may_check { glibc_malloc } else { other_malloc };
    malloc.divert(zeroing_malloc as usize, &REAL_MALLOC);
    realloc.divert(zeroing_realloc as OfTwo as usize, &REAL_REALLOC);
    Some(())
}

/// For the recorder's own constructor, which runs after those of the libraries behind it.
pub(crate) fn constructors_have_run() {
    MAY_ASK.store(true, Relaxed);
}

#[inline(always)]
fn real_malloc(size: usize) -> usize {
    // SAFETY: it was stored before its wrapper took its place.
    unsafe { transmute::<usize, OfOne>(REAL_MALLOC.load(Relaxed))(size) }
}

extern "C" fn glibc_malloc(size: usize) -> usize {
    let address = real_malloc(size);
    if address != 0
        // SAFETY: glibc's `malloc` has just returned it.
        && let Some(usable) = unsafe { glibc::usable_bytes_of_chunk(address) }
    {
        zero(address, usable);
    }
    address
}

extern "C" fn other_malloc(size: usize) -> usize {
    let address = real_malloc(size);
    zero_from(0, address, size);
    address
}

/// What `realloc` keeps is all that was usable, whatever had been asked for.
extern "C" fn zeroing_realloc(old: usize, size: usize) -> usize {
    let kept = if old == 0 { Some(0) } else { usable_bytes(old) };
    // SAFETY: as in `real_malloc`.
    let address = unsafe { transmute::<usize, OfTwo>(REAL_REALLOC.load(Relaxed))(old, size) };
    // A size of 0 is an allocator's way to say that it does not know the block.
    if let Some(kept) = kept.filter(|&kept| kept != 0 || old == 0) {
        zero_from(kept, address, size);
    }
    address
}

fn usable_bytes(address: usize) -> Option<usize> {
    if !MAY_ASK.load(Relaxed) {
        return None;
    }
    // SAFETY: it is null or that function, and the block is its allocator's.
    unsafe { transmute::<usize, Option<OfOne>>(USABLE_SIZE.load(Relaxed)) }.map(|usable| usable(address))
}

/// Zeroes a block of the process's `malloc`, or none, from `offset` on.
fn zero_from(offset: usize, address: usize, size: usize) {
    if address != 0 {
        zero(address + offset, usable_bytes(address).unwrap_or(0).max(size).saturating_sub(offset));
    }
}

/// For the result of any other call that gives `size` bytes without contents, or 0. Returns it.
#[inline(always)]
pub(crate) fn zeroed(address: usize, size: usize) -> usize {
    if super::is_on() && address != 0 {
        zero_any(address, size);
    }
    address
}

/// The bytes must be part of a block that the program has yet to get, and have no contents.
#[inline(always)]
fn zero(start: usize, bytes: usize) {
    const STORES: usize = 17;
    if !(16..=STORES * 16).contains(&bytes) {
        return zero_any(start, bytes);
    }
    // Stores that overlap at the end cost less than a branch on the size, which is often mispredicted.
    for index in 0..STORES {
        // SAFETY: the 16 bytes lie within those.
        unsafe { ((start + (index * 16).min(bytes - 16)) as *mut [u8; 16]).write([0; 16]) };
    }
}

#[inline(never)]
fn zero_any(start: usize, bytes: usize) {
    // SAFETY: each range lies within the bytes that were given to `zero`.
    let fill = |from: usize, to: usize| unsafe { (from as *mut u8).write_bytes(0, to - from) };
    let end = start + bytes;
    if bytes < ASKED_FROM {
        return fill(start, end);
    }
    let mut is_resident = [0u8; 256];
    for first in (start & !(PAGE - 1)..end).step_by(is_resident.len() * PAGE) {
        let length = (end - first).min(is_resident.len() * PAGE);
        // SAFETY: the kernel writes a byte for each page, and there is room for those.
        if unsafe { sys::checked(call::MINCORE, &[first, length, sys::address_of_mut(&mut is_resident)]) }
            .is_err()
        {
            return;
        }
        for (page, is_resident) in (first..first + length).step_by(PAGE).zip(&is_resident) {
            if is_resident & 1 != 0 {
                fill(page.max(start), (page + PAGE).min(end));
            }
        }
    }
}
