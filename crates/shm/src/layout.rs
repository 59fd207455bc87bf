//! The headers in shared memory. They refer to each other by offset in the segment; 0 is "none".

pub mod tables;

use core::sync::atomic::AtomicU64;

use crate::counters::ThreadCounters;

/// A type that may be laid over any shared bytes.
///
/// # Safety
/// It must be `repr(C)` and made of `AtomicU64` alone.
pub unsafe trait Shared {}

/// The size of a segment's sparse file, where no limit on file sizes is lower.
pub const SEGMENT_BYTES: u64 = 1 << 38;

/// The start of a segment: one memfd, made by one process.
#[repr(C, align(64))]
pub struct SegmentHeader {
    /// Everything below this offset has been handed out.
    pub used: AtomicU64,
    /// A list of the forked children that could not make a segment of their own.
    pub guests: AtomicU64,
    /// Guests that the collector has yet to see.
    pub unseen_guests: AtomicU64,
    /// Forks whose child may still turn up as a guest.
    pub forks_pending: AtomicU64,
    /// Set by the collector when it stops collecting.
    pub detached: AtomicU64,
}

/// Where the header of the process that made the segment lies.
pub const OWNER_OFFSET: u64 = size_of::<SegmentHeader>() as u64;

/// The low bits of [`ProcessHeader::clock`] count epochs.
pub const EPOCH_MASK: u64 = (1 << 40) - 1;
/// Adding this to the clock sends every thread through its slow path once, within the same epoch.
pub const NOTICE: u64 = EPOCH_MASK + 1;

#[repr(C, align(64))]
pub struct ProcessHeader {
    /// Read on every call, so it has a cache line to itself. Starts at epoch 1.
    pub clock: AtomicU64,
    _rest_of_line: [AtomicU64; 7],
    pub lanes: AtomicU64,
    /// How many turns all lanes have begun: the collector skips a process that began none.
    pub turns: AtomicU64,
    /// Bits from [`flag`].
    pub flags: AtomicU64,
    /// The wait status plus one, once the process has begun to exit.
    pub exit_status: AtomicU64,
    /// Taken at exit and before `exec`, when the collector would come too late.
    pub last_usage: LastUsage,
    pub guest: Guest,
    pub tables: tables::Tables,
    /// Set while a scan for lost blocks waits for the calls of `realloc` to end. New ones hold back.
    pub is_scan_due: AtomicU64,
}

#[repr(C)]
pub struct LastUsage {
    pub at_ns: AtomicU64,
    pub cpu_ns: AtomicU64,
    pub minor_faults: AtomicU64,
    pub major_faults: AtomicU64,
    pub rss_bytes: AtomicU64,
    pub max_rss_bytes: AtomicU64,
    /// These three make up `rss_bytes`.
    pub anonymous_bytes: AtomicU64,
    pub file_bytes: AtomicU64,
    pub shared_memory_bytes: AtomicU64,
    /// The calling thread's [`ThreadCounters`], the recorder's own reads included. They live on in
    /// the next image.
    pub thread: [AtomicU64; ThreadCounters::WORDS],
}

/// What a guest would have said in its [`crate::note::Note::Hello`].
#[repr(C)]
pub struct Guest {
    pub next: AtomicU64,
    pub pid: AtomicU64,
    pub image: AtomicU64,
    pub parent_image: AtomicU64,
    pub at_ns: AtomicU64,
}

pub mod flag {
    /// The recorder could get no more memory, and stopped counting.
    pub const OUT_OF_MEMORY: u64 = 1;
    /// The collector fell too far behind, and the recorder stopped counting.
    pub const OVERRUN: u64 = 1 << 1;
    /// Stacks beyond the limit were merged into one.
    pub const STACKS_MERGED: u64 = 1 << 2;
    /// The program defines `malloc` itself, and that is not patched.
    pub const OWN_MALLOC: u64 = 1 << 3;
    /// A child is not recorded, and the collector could not be told which.
    pub const CHILD_LOST: u64 = 1 << 4;
    /// Python's objects are counted, which `malloc` alone would not have seen.
    pub const PYTHON_OBJECTS: u64 = 1 << 5;
    /// The C library's stream tables could not be patched.
    pub const STDIO_UNSEEN: u64 = 1 << 6;
    /// Python's objects were to be counted, but are in an allocator that must not be wrapped.
    pub const PYTHON_OBJECTS_UNSEEN: u64 = 1 << 7;
    /// Each is a reason why an interpreter is recorded as any other program is.
    pub const PYTHON_TOO_OLD: u64 = 1 << 8;
    pub const PYTHON_TOO_NEW: u64 = 1 << 9;
    pub const PYTHON_UNUSUAL: u64 = 1 << 10;
    /// Hooks were called while the loader was still relocating, and not counted.
    pub const EARLY_CALLS: u64 = 1 << 12;
    /// A deep-bound plugin calls past the recorder.
    pub const PLUGIN_UNSEEN: u64 = 1 << 13;
    /// The program asked one library for `malloc` or its kin, and so got a pointer that leads past the recorder.
    pub const ALLOCATOR_LOOKED_UP: u64 = 1 << 14;
    /// The program called `dlmopen` for a namespace that has no recorder.
    pub const OTHER_NAMESPACE: u64 = 1 << 15;
    /// The program has locked all the memory that it may, so the recorder could map none, and stopped counting.
    pub const LOCK_LIMIT: u64 = 1 << 16;
    /// A child was forked in the middle of a hook, and made calls before that had returned.
    pub const FORKED_IN_HOOK: u64 = 1 << 17;
    /// The program has announced blocks that no hook had seen.
    pub const POOLS: u64 = 1 << 28;
    /// Some of the program's marks came too fast to be kept.
    pub const MARKS_THINNED: u64 = 1 << 29;
    /// The process, or one that it was forked from, was running before the recording began.
    pub const ATTACHED: u64 = 1 << 32;
    /// In such a process, `free` or `realloc` could be hooked only where it is imported.
    pub const COPIED_POINTERS_UNSEEN: u64 = 1 << 33;
    /// In such a process, Python's objects were to be counted, but another tool had wrapped their allocator.
    pub const PYTHON_ALLOCATOR_TAKEN: u64 = 1 << 34;
    /// A module may have an allocator, but the collector could not be asked.
    pub const ALLOCATORS_UNSEARCHED: u64 = 1 << 22;
    /// A patched allocator destroyed a heap or an arena, and could not tell which blocks that had.
    pub const DESTRUCTION_UNSEEN: u64 = 1 << 23;
    /// A patched allocator returned a block that still counted as live.
    pub const FREES_UNSEEN: u64 = 1 << 24;
    /// An allocator that is linked in is patched.
    pub const LINKED_IN: u64 = 1 << 25;
    /// A patched allocator was asked for memory past its entry points.
    pub const ALLOCATIONS_UNSEEN: u64 = 1 << 26;
}

/// One writer's logs. A lane serves one thread at a time.
#[repr(C, align(64))]
pub struct LaneHeader {
    /// The stack pointer of the call that is using the lane, or 0.
    pub busy: AtomicU64,
    /// The epoch of the lane's newest turn. Slots of earlier turns no longer change.
    pub epoch: AtomicU64,
    pub next: AtomicU64,
    /// [`crate::slot`]s: counters, which change until their turn is over.
    pub slots: Log,
    /// [`crate::note`]s: definitions, which never change.
    pub notes: Log,
    /// These three are kept only for a scan for lost blocks. The lane's call is a `realloc` or the like.
    pub is_resizing: AtomicU64,
    /// What the thread's start routine is or was called with.
    pub thread_argument: AtomicU64,
    /// While the thread waits for the collector: the address of [`PARKED_WORDS`] words. They are its thread
    /// pointer, and the stack pointer and the registers that it had as the program called in.
    pub parked: AtomicU64,
}

pub const PARKED_WORDS: usize = 19;

/// A queue of [`Block`]s with one writer and one reader.
#[repr(C)]
pub struct Log {
    pub first: AtomicU64,
    /// How many blocks the reader has left behind, for the writer to use again.
    pub released: AtomicU64,
}

pub const BLOCK_WORDS: usize = 504;

#[repr(C, align(64))]
pub struct Block {
    /// Set once `used` is final.
    pub next: AtomicU64,
    pub used: AtomicU64,
    _rest_of_line: [AtomicU64; 6],
    pub words: [AtomicU64; BLOCK_WORDS],
}

// SAFETY: `repr(C)`, and only atomics.
unsafe impl Shared for SegmentHeader {}
// SAFETY: as above.
unsafe impl Shared for ProcessHeader {}
// SAFETY: as above.
unsafe impl Shared for LaneHeader {}
// SAFETY: as above.
unsafe impl Shared for Block {}
