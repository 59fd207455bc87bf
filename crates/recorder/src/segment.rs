//! The recorder's side of shared memory: a sparse memfd, mapped a window at a time.
//!
//! Its descriptor is closed at once. Further windows are made by `mremap` from an earlier one, so
//! they need no descriptor, and work inside a sandbox.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use heaplapse_shm::layout::{OWNER_OFFSET, ProcessHeader, SEGMENT_BYTES, SegmentHeader, Shared, flag};

use crate::arch::{PAGE, call};
use crate::fork;
use crate::memory::{self, Window};
use crate::process::LOCAL;
use crate::ranges::{self, Sharing};
use crate::sys::{self, Descriptor, Errno, HeldSignals};

const FIRST_WINDOW: usize = 256 << 10;
const LARGEST_WINDOW: usize = 4 << 20;
/// With no collector to take them, guests would fill the segment for ever.
const MAX_UNSEEN_GUESTS: u64 = 4096;

// A forked child inherits the first window, and these with it.
static HEADER: AtomicPtr<SegmentHeader> = AtomicPtr::new(null_mut());
static FILE_BYTES: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Windows {
    newest: AtomicPtr<Window>,
}

impl Windows {
    pub(crate) const fn new() -> Self {
        Self { newest: AtomicPtr::new(null_mut()) }
    }
}

pub(crate) fn header() -> Option<&'static SegmentHeader> {
    // SAFETY: the first window is unmapped only by a fresh forked child, which has one thread.
    unsafe { HEADER.load(Relaxed).as_ref() }
}

/// Makes this process's own segment, and keeps it if `hand_over` says that the collector has it.
pub(crate) fn create(hand_over: impl FnOnce(&Descriptor) -> bool) -> Option<&'static ProcessHeader> {
    const CLOEXEC_AND_SEALING: usize = 3;
    const ADD_SEALS: usize = 1033;
    const SEAL_SHRINK: usize = 2;
    // Growing a file past `ulimit -f` raises SIGXFSZ, so the soft limit is lifted for that one call.
    let [soft, hard] = sys::limit(sys::RLIMIT_FSIZE, None).ok()?;
    let lifted = soft < SEGMENT_BYTES && sys::limit(sys::RLIMIT_FSIZE, Some(&[hard, hard])).is_ok();
    let bytes = SEGMENT_BYTES.min(if lifted { hard } else { soft }) & !(PAGE as u64 - 1);
    // SAFETY: the name is a C string, and the other calls take no pointer.
    let memory = unsafe {
        Descriptor::from_call(call::MEMFD_CREATE, &[sys::address_of(c"heaplapse"), CLOEXEC_AND_SEALING])
            .and_then(|memory| {
                sys::checked(call::FTRUNCATE, &[memory.0 as usize, bytes as usize])?;
                sys::checked(call::FCNTL, &[memory.0 as usize, ADD_SEALS, SEAL_SHRINK])?;
                Ok(memory)
            })
    };
    if lifted {
        let _ = sys::limit(sys::RLIMIT_FSIZE, Some(&[soft, hard]));
    }
    let memory = memory.ok().filter(|_| bytes >= 4 * PAGE as u64)?;

    let start = sys::map(FIRST_WINDOW, sys::PROT_READ | sys::PROT_WRITE, sys::MAP_SHARED, memory.0).ok()?;
    let usable = FIRST_WINDOW.min(bytes as usize);
    // SAFETY: both headers lie in the first page of the new mapping, and are valid as zeros.
    let (segment, header) = unsafe {
        (&*(start as *const SegmentHeader), &*((start + OWNER_OFFSET as usize) as *const ProcessHeader))
    };
    segment.used.store(usable as u64, Relaxed);
    header.clock.store(1, Relaxed);
    let kept = hand_over(&memory);
    if kept {
        fork_has_arrived();
    }
    let unwanted = if kept { HEADER.swap(start as *mut _, Relaxed) as usize } else { start };
    if unwanted != 0 {
        // SAFETY: either nobody has seen it, or it is the parent's, which this child no longer needs.
        unsafe { sys::unmap(unwanted, FIRST_WINDOW) };
    }
    kept.then(|| FILE_BYTES.store(bytes, Relaxed))?;
    ranges::add(start, FIRST_WINDOW, Sharing::WithCollector)?;
    let used = (OWNER_OFFSET as usize + size_of::<ProcessHeader>()).into();
    LOCAL.segment.newest.store(memory::keep(Window { start, bytes: usable, used, offset: 0 })?, Release);
    Some(header)
}

/// For a forked child that cannot reach the collector: takes room in the segment that it inherited.
pub(crate) fn join_as_guest(
    pid: u32,
    image: u64,
    parent_image: u64,
    at_ns: u64,
) -> Option<&'static ProcessHeader> {
    let segment = header().filter(|segment| segment.unseen_guests.load(Relaxed) < MAX_UNSEEN_GUESTS)?;
    let Ok(window) = map_window(sys::address_of(segment), 0, 16 * PAGE) else {
        raise_in_owner(flag::CHILD_LOST);
        return None;
    };
    LOCAL.segment.newest.store(window, Release);
    let (header, offset) = allocate::<ProcessHeader>()?;
    header.clock.store(1, Relaxed);
    header.guest.pid.store(pid.into(), Relaxed);
    header.guest.image.store(image, Relaxed);
    header.guest.parent_image.store(parent_image, Relaxed);
    header.guest.at_ns.store(at_ns, Relaxed);
    segment.unseen_guests.fetch_add(1, Relaxed);
    push(&segment.guests, &header.guest.next, offset);
    fork_has_arrived();
    Some(header)
}

/// For a child that has no header of its own to raise a flag in.
pub(crate) fn raise_in_owner(flags: u64) {
    if let Some(segment) = header() {
        // SAFETY: the owner's header follows the segment's in the inherited window.
        let owner = unsafe { &*((sys::address_of(segment) + OWNER_OFFSET as usize) as *const ProcessHeader) };
        owner.flags.fetch_or(flags, Relaxed);
    }
}

/// Gives the first window, which is the caller's to unmap.
pub(crate) fn forget() -> Option<core::ops::Range<usize>> {
    let start = HEADER.swap(null_mut(), Relaxed) as usize;
    (start != 0).then_some(start..start + FIRST_WINDOW)
}

/// The one that children inherit.
pub(crate) fn is_first_window(start: usize) -> bool {
    start == HEADER.load(Relaxed) as usize
}

/// For a child that has inherited the other windows too, and is about to forget them.
pub(crate) fn unmap_later_windows() {
    ranges::for_each(|range, sharing| {
        if sharing == Sharing::WithCollector && !is_first_window(range.start) {
            // SAFETY: it is as if the kernel had left them out.
            unsafe { sys::unmap(range.start, range.len()) };
        }
    });
}

/// For a child that may yet write to its parent's windows: puts private zeros in their place. It keeps
/// a copy of the first, where the child may have to become a guest.
pub(crate) fn cut_off() {
    const FLAGS: usize = sys::MAP_PRIVATE | sys::MAP_ANONYMOUS | sys::MAP_NORESERVE | sys::MAP_FIXED;
    let first = HEADER.load(Relaxed) as usize;
    // SAFETY: an old size of 0 makes a second mapping.
    let copy = unsafe { sys::checked(call::MREMAP, &[first, 0, FIRST_WINDOW, sys::MREMAP_MAY_MOVE]) };
    HEADER.store(copy.unwrap_or(0) as *mut _, Relaxed);
    ranges::for_each(|range, sharing| {
        if sharing == Sharing::WithCollector {
            let arguments = [range.start, range.len(), sys::PROT_READ | sys::PROT_WRITE, FLAGS, usize::MAX];
            // SAFETY: the range is ours, and any bytes are valid in shared memory.
            let _ = unsafe { sys::checked(call::MMAP, &arguments) };
        }
    });
}

/// The collector need no longer keep the inherited segment for this child's sake.
fn fork_has_arrived() {
    header().map(|inherited| {
        inherited.forks_pending.fetch_update(Release, Relaxed, |forks| forks.checked_sub(1))
    });
}

/// Puts the item at `offset`, whose link is `next`, at the head of a list.
pub(crate) fn push(head: &AtomicU64, next: &AtomicU64, offset: u64) {
    let _ = head.fetch_update(Release, Relaxed, |first| {
        next.store(first, Relaxed);
        Some(offset)
    });
}

/// Fresh zeros, and their offset in the segment.
pub(crate) fn allocate<T: Shared>() -> Option<(&'static T, u64)> {
    const { assert!(size_of::<T>().is_multiple_of(64) && size_of::<T>() <= PAGE) };
    // SAFETY: windows live as long as the process.
    let mut window = unsafe { LOCAL.segment.newest.load(Acquire).as_ref() }?;
    loop {
        if let Some(position) = window.cut(size_of::<T>()) {
            // SAFETY: the piece is mapped for good and aligned, and any bytes are a valid `T`.
            return Some((
                unsafe { &*((window.start + position) as *const T) },
                window.offset + position as u64,
            ));
        }
        let last_page = window.bytes - PAGE;
        let bytes = (window.bytes * 2).min(LARGEST_WINDOW);
        let next = map_window(window.start + last_page, window.offset + last_page as u64, bytes);
        let next = next.map_err(memory::give_up).ok()?;
        LOCAL.segment.newest.store(next, Release);
        window = next;
    }
}

/// Claims more of the file, and maps it by stretching a copy of the page at `anchor` over it.
#[cold]
fn map_window(anchor: usize, anchor_offset: u64, wanted: usize) -> sys::Result<&'static mut Window> {
    // A handler's child must find the window in the list.
    let _held = HeldSignals::new();
    let (offset, bytes, gap) = claim(anchor_offset, wanted).ok_or(Errno::NOMEM)?;
    // SAFETY: an old size of 0 makes a second mapping and leaves the first; only the new one is trimmed.
    let start = unsafe {
        let copy = sys::checked(call::MREMAP, &[anchor, 0, gap + bytes, sys::MREMAP_MAY_MOVE])?;
        sys::unmap(copy, gap);
        copy + gap
    };
    ranges::add(start, bytes, Sharing::WithCollector).ok_or(Errno::NOMEM)?;
    fork::withhold(start..start + bytes, Sharing::WithCollector);
    memory::keep(Window { start, bytes, used: 0.into(), offset }).ok_or(Errno::NOMEM)
}

/// The offset and size of a fresh part of the file, and how far it lies after `anchor_offset`.
fn claim(anchor_offset: u64, wanted: usize) -> Option<(u64, usize, usize)> {
    if fork::is_frozen() {
        return None;
    }
    let offset = header()?.used.fetch_add(wanted as u64, Relaxed);
    let bytes = wanted.min(FILE_BYTES.load(Relaxed).checked_sub(offset)? as usize) & !(PAGE - 1);
    let gap = offset.checked_sub(anchor_offset)? as usize;
    (bytes > 0 && gap.is_multiple_of(PAGE)).then_some((offset, bytes, gap))
}
