//! The list of the recorder's own mappings, which the program's forks and memory locks treat apart.

use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use heaplapse_shm::layout::tables::{CHUNK_RANGES, CLAIMED_RANGE, RANGE_WORDS};

use crate::process::LOCAL;
use crate::{memory, sys};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Private,
    WithCollector,
}

#[repr(C)]
struct Entry {
    start: AtomicUsize,
    bytes: AtomicUsize,
    is_shared: AtomicBool,
}

const _: () = assert!(size_of::<Entry>() == RANGE_WORDS * size_of::<u64>());

#[repr(C)]
struct Chunk {
    next: AtomicPtr<Chunk>,
    entries: [Entry; CHUNK_RANGES],
}

#[repr(C)]
pub(crate) struct Ranges {
    /// How many threads are acting on the listed ranges.
    readers: AtomicUsize,
    first: Chunk,
}

impl Ranges {
    pub(crate) const fn new() -> Self {
        let entries = [const {
            Entry {
                start: AtomicUsize::new(0),
                bytes: AtomicUsize::new(0),
                is_shared: AtomicBool::new(false),
            }
        }; _];
        Self { readers: AtomicUsize::new(0), first: Chunk { next: AtomicPtr::new(null_mut()), entries } }
    }
}

/// Where the collector begins to read the list.
pub(crate) fn address() -> u64 {
    sys::address_of(&LOCAL.ranges.first) as u64
}

fn chunks() -> impl Iterator<Item = &'static Chunk> {
    // SAFETY: chunks are never unmapped, and are valid as zeros.
    core::iter::successors(Some(&LOCAL.ranges.first), |chunk| unsafe { chunk.next.load(Acquire).as_ref() })
}

/// The mappings that the list has made for itself.
pub(crate) fn own_pages() -> impl Iterator<Item = Range<usize>> {
    chunks().skip(1).map(|chunk| sys::address_of(chunk)..sys::address_of(chunk) + size_of::<Chunk>())
}

fn entries() -> impl Iterator<Item = &'static Entry> {
    chunks().flat_map(|chunk| &chunk.entries)
}

pub(crate) fn add(start: usize, bytes: usize, sharing: Sharing) -> Option<()> {
    let claim = |entry: &&Entry| {
        entry.start.load(Relaxed) == 0
            && entry.start.compare_exchange(0, CLAIMED_RANGE, Acquire, Relaxed).is_ok()
    };
    loop {
        if let Some(entry) = entries().find(claim) {
            entry.bytes.store(bytes, Relaxed);
            entry.is_shared.store(sharing == Sharing::WithCollector, Relaxed);
            entry.start.store(start, SeqCst);
            return Some(());
        }
        let fresh = memory::inherited(size_of::<Chunk>())?.cast().as_ptr();
        while chunks().last()?.next.compare_exchange(null_mut(), fresh, Release, Relaxed).is_err() {}
    }
}

/// Returns whether the range may be unmapped. If not, a reader might go on to act on whatever took its place.
pub(crate) fn remove(start: usize) -> bool {
    entries().find(|entry| entry.start.load(Relaxed) == start).inspect(|entry| entry.start.store(0, SeqCst));
    LOCAL.ranges.readers.load(SeqCst) == 0
}

/// Each range stays mapped while `visit` has it.
pub(crate) fn for_each(mut visit: impl FnMut(Range<usize>, Sharing)) {
    LOCAL.ranges.readers.fetch_add(1, SeqCst);
    for entry in entries() {
        let start = entry.start.load(SeqCst);
        let (bytes, is_shared) = (entry.bytes.load(SeqCst), entry.is_shared.load(SeqCst));
        if start > CLAIMED_RANGE && entry.start.load(SeqCst) == start {
            visit(start..start + bytes, if is_shared { Sharing::WithCollector } else { Sharing::Private });
        }
    }
    LOCAL.ranges.readers.fetch_sub(1, SeqCst);
}
