//! The recorder's part of a scan for lost blocks. The collector does the scanning, from outside.
//!
//! A scan takes every word that looks like a pointer for one. So new blocks are [zeroed](zeroing), and a thread
//! that waits for a scan says where its own frames begin. It must also see every pointer, so it never comes in
//! the middle of a `realloc`.

pub(crate) mod zeroing;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::compiler_fence;

use heaplapse_shm::layout::{LaneHeader, PARKED_WORDS};
use heaplapse_shm::note::Note;
use heaplapse_shm::session::option;

use crate::arch::{self, register};
use crate::ask::{Patience, ask};
use crate::config::Config;
use crate::lane::{self, Lane};
use crate::process;
use crate::sys::{self, HeldSignals};
use crate::unwind::{self, Guard, Registers};

/// The longest that a `realloc` holds back for a scan that is about to stop the process.
const MAX_HOLD_MS: u32 = 200;
/// The collector may be busy with the scans of other processes.
const AT_EXIT: Patience = Patience { to_be_heard_ms: 20_000, for_answer_ms: 40_000 };
/// `exit` and the function that runs its handlers.
const FRAMES_OF_EXIT: usize = 2;

/// A forked child inherits it.
static IS_ON: AtomicBool = AtomicBool::new(false);

pub(crate) fn start(config: &Config) {
    IS_ON.store(config.wants(option::LEAKS), Relaxed);
}

pub(crate) fn forget() {
    IS_ON.store(false, Relaxed);
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// While this lasts, a block may be in no table, and its pointers with it.
pub(crate) struct Resizing(Option<&'static LaneHeader>);

impl Resizing {
    #[inline(always)]
    pub(crate) fn begin(lane: &Lane) -> Self {
        Self(if is_on() { announce_resizing(lane) } else { None })
    }
}

impl Drop for Resizing {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(shared) = self.0 {
            shared.is_resizing.store(0, Release);
        }
    }
}

#[inline(never)]
fn announce_resizing(lane: &Lane) -> Option<&'static LaneHeader> {
    // Among many busy threads, the collector would never find a moment without one.
    let is_due = &process::recording()?.is_scan_due;
    if is_due.load(Acquire) != 0 {
        (0..MAX_HOLD_MS).take_while(|_| is_due.load(Acquire) != 0).for_each(|_| sys::sleep_ms(1));
        // The collector may be gone.
        is_due.store(0, Relaxed);
    }
    let shared = lane.header()?;
    shared.is_resizing.store(1, Relaxed);
    compiler_fence(SeqCst);
    Some(shared)
}

/// The C library would have this in the control block of the lane's thread, where it now has the lane.
pub(crate) fn keep_thread_argument(lane: &Lane, argument: usize) {
    if is_on() {
        lane.header().inspect(|shared| shared.thread_argument.store(argument as u64, Release));
    }
}

/// Waits for the process's last scan, unless it never had a block.
pub(crate) fn before_exit() {
    if is_on() && process::LOCAL.cells.has_any() {
        // A thread that has made no call yet has no lane.
        drop(lane::enter());
        parked(|| ask(&[Note::LastScan {}], &[], AT_EXIT, &mut []).is_some());
    }
}

/// What [`LaneHeader::parked`] points to.
#[repr(C)]
struct Parked {
    thread_pointer: usize,
    sp: usize,
    registers: Registers,
}

const _: () = assert!(size_of::<Parked>() == PARKED_WORDS * size_of::<u64>());

/// Runs `wait`, during which a scan sees the thread as it was when the program called in. The frames since
/// then have gaps, with whatever earlier calls have left there.
#[inline(never)]
pub(crate) fn parked<T>(wait: impl FnOnce() -> T) -> T {
    let Some(shared) = is_on().then(lane::current).flatten().and_then(Lane::header) else { return wait() };
    // A handler's frames would be left out too.
    let _held = HeldSignals::new();
    let Some(registers) = unwind::registers_of_program(&mut Guard::new(None), FRAMES_OF_EXIT) else {
        return wait();
    };
    let state = Parked { thread_pointer: arch::thread_pointer(), sp: registers[register::SP], registers };
    shared.parked.store(sys::address_of(&state) as u64, Release);
    let result = wait();
    shared.parked.store(0, Release);
    core::hint::black_box(&state);
    result
}
