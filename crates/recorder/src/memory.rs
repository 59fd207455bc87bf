//! The recorder's private memory. It starts as zeros, and a forked child finds zeros there again.
//!
//! Where memory runs out, the process stops recording, so callers only have to give up.

use core::cell::UnsafeCell;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use heaplapse_shm::layout::flag;

use crate::arch::{PAGE, call};
use crate::fork;
use crate::process::{self, LOCAL};
use crate::ranges::{self, Sharing};
use crate::sys::{self, Advice, Errno};

const LINE: usize = 64;
const FIRST_WINDOW: usize = 256 << 10;
/// Windows are small, since `ulimit -v` counts them, but grow so that there are never many.
const WINDOW_BYTES: core::ops::RangeInclusive<usize> = 1 << 20..=256 << 20;
/// Tables from this size on get a mapping of their own, which is returned when they grow.
const OWN_MAPPING: usize = 64 << 10;

/// A range that threads cut pieces from without waiting for each other.
#[repr(C, align(64))]
pub(crate) struct Window {
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) used: AtomicUsize,
    /// For shared memory: where `start` lies in the segment.
    pub(crate) offset: u64,
}

impl Window {
    /// The position of `bytes` fresh bytes.
    pub(crate) fn cut(&self, bytes: usize) -> Option<usize> {
        self.used
            .fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&end| end <= self.bytes))
            .ok()
    }
}

pub(crate) struct Arena {
    window: AtomicPtr<Window>,
    mapped: AtomicUsize,
    first_used: AtomicUsize,
    /// The program has asked for all future mappings to be locked.
    expects_locks: AtomicBool,
}

/// Most processes need no more, and so map nothing.
#[repr(align(64))]
pub(crate) struct FirstWindow(UnsafeCell<[u8; FIRST_WINDOW]>);

// SAFETY: each piece is handed out once.
unsafe impl Sync for FirstWindow {}

impl Arena {
    pub(crate) const fn new() -> Self {
        Self {
            window: AtomicPtr::new(null_mut()),
            mapped: AtomicUsize::new(0),
            first_used: AtomicUsize::new(0),
            expects_locks: AtomicBool::new(false),
        }
    }
}

impl FirstWindow {
    pub(crate) const fn new() -> Self {
        Self(UnsafeCell::new([0; FIRST_WINDOW]))
    }
}

pub(crate) fn expect_locks() {
    LOCAL.arena.expects_locks.store(true, Relaxed);
}

/// Private zeros that use up none of `ulimit -l`.
fn map_unlocked(bytes: usize, flags: usize) -> sys::Result<usize> {
    let map = |bytes| {
        sys::map(bytes, sys::PROT_READ | sys::PROT_WRITE, sys::MAP_PRIVATE | sys::MAP_ANONYMOUS | flags, -1)
    };
    if !LOCAL.arena.expects_locks.load(Relaxed) {
        return map(bytes);
    }
    // Every new mapping is locked, but one that grows stays as it is.
    let seed = map(PAGE)?;
    sys::unlock(seed..seed + PAGE);
    // SAFETY: the page is ours, and nothing refers to it.
    unsafe {
        sys::checked(call::MREMAP, &[seed, PAGE, bytes, sys::MREMAP_MAY_MOVE])
            .inspect_err(|_| sys::unmap(seed, PAGE))
    }
}

/// Stops the recording for want of memory.
pub(crate) fn give_up(error: Errno) {
    process::stop(if error == Errno::AGAIN { flag::LOCK_LIMIT } else { flag::OUT_OF_MEMORY });
}

fn map(bytes: usize) -> Option<NonNull<u8>> {
    let start = map_unlocked(bytes, sys::MAP_NORESERVE).map_err(give_up).ok()?;
    if ranges::add(start, bytes, Sharing::Private).is_none() {
        process::stop(flag::OUT_OF_MEMORY);
        return None;
    }
    fork::withhold(start..start + bytes, Sharing::Private);
    if bytes >= 2 << 20 {
        // Much of it stays untouched, and huge pages would make all of it resident.
        let _ = sys::advise(start..start + bytes, Advice::NoHugePages);
    }
    NonNull::new(start as *mut u8)
}

/// Zeros that are never given back, aligned to a cache line.
pub(crate) fn permanent(bytes: usize) -> Option<NonNull<u8>> {
    let (arena, bytes) = (&LOCAL.arena, bytes.next_multiple_of(LINE));
    let fits = |used| Some(used + bytes).filter(|&end| end <= FIRST_WINDOW);
    if let Ok(position) = arena.first_used.fetch_update(Relaxed, Relaxed, fits) {
        return NonNull::new(LOCAL.first_window.0.get().cast::<u8>().wrapping_add(position));
    }
    // SAFETY: windows are never unmapped.
    if let Some(window) = unsafe { arena.window.load(Acquire).as_ref() }
        && let Some(position) = window.cut(bytes)
    {
        return NonNull::new((window.start + position) as *mut u8);
    }
    let used = size_of::<Window>() + bytes;
    let wanted = (arena.mapped.load(Relaxed) / 8).clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end());
    let size = wanted.max(used * 2).next_multiple_of(PAGE);
    let window = map(size)?.cast::<Window>();
    arena.mapped.fetch_add(size, Relaxed);
    // SAFETY: the mapping is fresh, and holds the header and the piece.
    unsafe {
        window.write(Window { start: window.as_ptr() as usize, bytes: size, used: used.into(), offset: 0 });
        arena.window.store(window.as_ptr(), Release);
        Some(window.add(1).cast())
    }
}

pub(crate) fn keep<T>(value: T) -> Option<&'static mut T> {
    const { assert!(align_of::<T>() <= LINE) };
    let mut place = permanent(size_of::<T>())?.cast::<T>();
    // SAFETY: the place is fresh, aligned and never given back.
    unsafe {
        place.write(value);
        Some(place.as_mut())
    }
}

/// The table of zeros behind `slot`, made by whichever thread asks first.
#[cold]
pub(crate) fn fill<T>(slot: &AtomicPtr<T>, bytes: usize) -> Option<*mut T> {
    let known = slot.load(Acquire);
    if !known.is_null() {
        return Some(known);
    }
    let fresh = permanent(bytes)?.cast().as_ptr();
    Some(slot.compare_exchange(null_mut(), fresh, Release, Acquire).map_or_else(|winner| winner, |_| fresh))
}

/// Zeros for a table that may be outgrown.
pub(crate) fn borrow(bytes: usize) -> Option<NonNull<u8>> {
    if bytes < OWN_MAPPING { permanent(bytes) } else { map(bytes) }
}

/// # Safety
/// The memory must come from [`borrow`] with this size, and not be used again.
pub(crate) unsafe fn give_back(start: *mut u8, bytes: usize) {
    if bytes >= OWN_MAPPING {
        let start = start as usize;
        // SAFETY: the caller's promise.
        unsafe {
            if ranges::remove(start) {
                sys::unmap(start, bytes)
            } else {
                _ = sys::discard(start..start + bytes)
            }
        }
    }
}

/// Zeros that, unlike all the rest, a forked child gets a copy of.
pub(crate) fn inherited(bytes: usize) -> Option<NonNull<u8>> {
    NonNull::new(map_unlocked(bytes, 0).ok()? as *mut u8)
}

/// Lends at least `bytes` zeros, aligned to a word. Small buffers lie on the stack, so that they
/// work in a `vfork` child and leave nothing in its parent.
pub(crate) fn with_buffer<T>(bytes: usize, work: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
    #[repr(align(8))]
    struct Aligned<const BYTES: usize>([u8; BYTES]);

    #[inline(never)]
    fn on_stack<const BYTES: usize>(work: &mut dyn FnMut(&mut [u8])) {
        work(&mut Aligned([0; BYTES]).0);
    }

    let (mut work, mut result) = (Some(work), None);
    let mut once = |buffer: &mut [u8]| result = work.take().map(|work| work(buffer));
    match bytes {
        0..=1024 => on_stack::<1024>(&mut once),
        1025..=4096 => on_stack::<4096>(&mut once),
        4097..=16384 => on_stack::<16384>(&mut once),
        _ => {
            let start = inherited(bytes)?.as_ptr() as usize;
            // SAFETY: the mapping is ours alone, and the slice ends before it does.
            unsafe {
                once(core::slice::from_raw_parts_mut(start as *mut u8, bytes));
                sys::unmap(start, bytes);
            }
        }
    }
    result
}

/// Appends to a buffer, and drops what does not fit.
pub(crate) struct Text<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Text<'a> {
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    pub(crate) fn add(&mut self, piece: &[u8]) -> &mut Self {
        let room = &mut self.buffer[self.length..];
        let length = piece.len().min(room.len());
        room[..length].copy_from_slice(&piece[..length]);
        self.length += length;
        self
    }

    pub(crate) fn add_number(&mut self, number: u32) -> &mut Self {
        if number >= 10 {
            self.add_number(number / 10);
        }
        self.add(&[b'0' + (number % 10) as u8])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Empty where the text filled the buffer, and so may be cut.
    pub(crate) fn c_string(&mut self) -> &core::ffi::CStr {
        core::ffi::CStr::from_bytes_until_nul(self.add(b"\0").bytes()).unwrap_or_default()
    }
}
