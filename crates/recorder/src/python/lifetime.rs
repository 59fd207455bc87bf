//! The start and the end of an interpreter's life, of which a process may see several.
//!
//! The recorder steps into the allocators while the interpreter starts: they have been chosen by then, and
//! there is one thread. Attaching steps in at any time, and out again. At the end, finalization frees the states of daemon threads that still run without the
//! GIL, and may be reading their frames in a hook. So its first `PyMem_RawFree` waits for those *readers*.
//! That is the one place where a thread waits for another.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};

use heaplapse_shm::layout::flag;
use heaplapse_shm::session::option;

use super::interpreter::{self, Interpreter};
use super::objects::{self, Allocator, Domain};
use super::read::{Start, Thread};
use crate::arch::with_caller;
use crate::process::{self, LOCAL};
use crate::{config, glibc, lane, memory, sys};

/// An arena has at least this, and a chunk of the interpreter's stack of frames has less.
const ARENA_BYTES: usize = 256 << 10;
/// A node of pymalloc's map of its arenas has at least this.
const ARENA_MAP_BYTES: usize = 128 << 10;
/// A reader that takes longer has been jumped out of, or is the waiting thread itself, under a signal handler.
const MAX_WAIT_MS: u32 = 2000;

// A forked child inherits these, as it does the interpreter.
/// From the start to the first free of finalization.
static IS_ALIVE: AtomicBool = AtomicBool::new(false);
static COUNTS_OBJECTS: AtomicBool = AtomicBool::new(false);
/// Whether the wrappers are in the allocators, maybe beneath another's.
static HAS_STEPPED_IN: AtomicBool = AtomicBool::new(false);
static REAL_RAW_FREE: AtomicUsize = AtomicUsize::new(0);
static REAL_RAW_CALLOC: AtomicUsize = AtomicUsize::new(0);

/// The interpreter's module is gone.
pub(super) fn forget() {
    IS_ALIVE.store(false, Relaxed);
    COUNTS_OBJECTS.store(false, Relaxed);
    HAS_STEPPED_IN.store(false, Relaxed);
}

/// The session is over, and the interpreter may live on.
pub(super) fn look_away() {
    IS_ALIVE.store(false, Relaxed);
}

/// For an interpreter that may be running on other threads. One that is still starting is left to the usual way.
pub(super) fn step_in_late(interpreter: &Interpreter) {
    let api = &interpreter.api;
    if (api.is_initialized)() == 0 || (api.is_finalizing)() != 0 {
        return;
    }
    // When tracemalloc stops, it puts back what it found. Wrappers above it would go, and their blocks seem leaked.
    if !(api.allocator_name)().is_null() {
        return step_in(interpreter);
    }
    if !HAS_STEPPED_IN.load(Relaxed) {
        wrap_raw(interpreter);
    }
    if config::wants(option::PYTHON_OBJECTS) {
        let is_counted = COUNTS_OBJECTS.load(Relaxed);
        process::raise(if is_counted { flag::PYTHON_OBJECTS } else { flag::PYTHON_ALLOCATOR_TAKEN });
    }
    IS_ALIVE.store(true, Release);
}

/// Takes the wrappers out, unless another's lie above them. Nothing may be counting.
pub(super) fn step_out(interpreter: &Interpreter) {
    let mut raw = Allocator::default();
    (interpreter.api.get_allocator)(Domain::Raw, &mut raw);
    if raw.free == on_raw_free as *const () as usize
        && (!COUNTS_OBJECTS.load(Relaxed) || objects::unwrap(interpreter))
    {
        let (calloc, free) = (REAL_RAW_CALLOC.load(Relaxed), REAL_RAW_FREE.load(Relaxed));
        (interpreter.api.set_allocator)(Domain::Raw, &Allocator { calloc, free, ..raw });
        COUNTS_OBJECTS.store(false, Relaxed);
        HAS_STEPPED_IN.store(false, Relaxed);
    }
}

/// Hears of each anonymous mapping, and says whether it is memory for objects, which are counted one by one.
///
/// The first object makes the first arena. Later ones are made beneath the wrappers, and so are not counted.
pub(crate) fn maps_an_arena(return_address: usize, length: usize) -> bool {
    // It is 0 for a call through `syscall`, which no interpreter makes.
    if return_address == 0 {
        return false;
    }
    let interpreter = interpreter::notice(return_address).filter(|it| it.code.contains(&return_address));
    // Where nothing is recorded, the interpreter may be long gone, and other code in its place.
    let is_starting = |it: &&Interpreter| process::recording().is_some() && starting_thread(it).is_some();
    let Some(interpreter) = interpreter.filter(is_starting) else { return false };
    step_in(interpreter);
    length >= ARENA_BYTES && COUNTS_OBJECTS.load(Relaxed)
}

/// The calling thread, if it is starting the interpreter.
fn starting_thread(interpreter: &Interpreter) -> Option<Thread> {
    let api = &interpreter.api;
    let is_starting = (api.is_initialized)() == 0 && (api.is_finalizing)() == 0;
    // SAFETY: nothing frees a state at that stage.
    is_starting.then(|| unsafe { Thread::if_own((api.state_of_this_thread)(), &interpreter.layout) })?
}

/// Wraps the allocators, unless the wrappers are there from earlier in this life, or from the last.
fn step_in(interpreter: &Interpreter) {
    let api = &interpreter.api;
    // SAFETY: it is null or a constant.
    let name = unsafe { glibc::c_bytes((api.allocator_name)()) };
    // Without a name, the wrappers may lie beneath another's, and a second set would call itself.
    if !name.is_empty() || !HAS_STEPPED_IN.load(Relaxed) {
        wrap_raw(interpreter);
        if config::wants(option::PYTHON_OBJECTS) {
            count_objects(interpreter, name);
        }
    }
    IS_ALIVE.store(true, Release);
}

fn wrap_raw(Interpreter { api, .. }: &Interpreter) {
    let mut raw = Allocator::default();
    (api.get_allocator)(Domain::Raw, &mut raw);
    REAL_RAW_FREE.store(raw.free, Release);
    REAL_RAW_CALLOC.store(raw.calloc, Release);
    let (calloc, free) = (on_raw_calloc as *const () as usize, on_raw_free as *const () as usize);
    (api.set_allocator)(Domain::Raw, &Allocator { calloc, free, ..raw });
    HAS_STEPPED_IN.store(true, Relaxed);
}

fn count_objects(interpreter: &Interpreter, allocator: &[u8]) {
    // With the GIL, `sys.getallocatedblocks` knows mimalloc only by its functions, and would give 0.
    let may_wrap = interpreter.layout.is_free_threaded || !allocator.starts_with(b"mimalloc");
    COUNTS_OBJECTS.store(may_wrap, Relaxed);
    if !may_wrap {
        return process::raise(flag::PYTHON_OBJECTS_UNSEEN);
    }
    objects::wrap(interpreter);
    if !allocator.starts_with(b"malloc") {
        process::raise(flag::PYTHON_OBJECTS);
    }
}

/// The call that maps the first arena began before the wrappers were there, and goes on to make the map of
/// arenas. That is the allocator's own memory, as it is for later arenas.
extern "C" fn on_raw_calloc(context: usize, count: usize, each: usize) -> usize {
    // SAFETY: it is the domain's own function, stored before this one took its place.
    let calloc: extern "C" fn(usize, usize, usize) -> usize =
        unsafe { core::mem::transmute(REAL_RAW_CALLOC.load(Acquire)) };
    let real = move || calloc(context, count, each);
    let is_arena_map = each >= ARENA_MAP_BYTES
        && COUNTS_OBJECTS.load(Relaxed)
        && interpreter::get().is_some_and(|it| (it.api.is_initialized)() == 0);
    if !is_arena_map {
        return real();
    }
    with_caller(|caller| match lane::enter_for(caller) {
        Some(mut entered) => entered.serve(caller, real),
        None => real(),
    })
}

extern "C" fn on_raw_free(context: usize, address: usize) {
    if IS_ALIVE.load(Acquire) && interpreter::get().is_some_and(|it| (it.api.is_finalizing)() != 0) {
        wait_for_readers();
        IS_ALIVE.store(false, Release);
    }
    // SAFETY: it is the domain's own function, stored before this one took its place.
    let real =
        unsafe { core::mem::transmute::<usize, extern "C" fn(usize, usize)>(REAL_RAW_FREE.load(Acquire)) };
    real(context, address);
}

#[cold]
fn wait_for_readers() {
    // Either a reader sees that finalization has begun, or this sees the reader.
    fence(SeqCst);
    // SAFETY: readers are permanent.
    let follow = |link: &AtomicPtr<Reader>| unsafe { link.load(Acquire).as_ref() };
    let readers = || core::iter::successors(follow(&LOCAL.python_readers.0), |reader| follow(&reader.next));
    for _ in 0..MAX_WAIT_MS {
        if !readers().any(|reader| reader.is_reading.load(Acquire)) {
            return;
        }
        sys::sleep_ms(1);
    }
}

/// A list with a [`Reader`] for each lane that has met the interpreter.
pub(crate) struct Readers(AtomicPtr<Reader>);

impl Readers {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }
}

#[derive(Default)]
pub(super) struct Reader {
    is_reading: AtomicBool,
    next: AtomicPtr<Reader>,
}

/// While it lasts, finalization frees nothing.
pub(crate) struct Reading(&'static Reader);

impl Drop for Reading {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_reading.store(false, Release);
    }
}

impl Reader {
    pub(super) fn enlist() -> Option<&'static Self> {
        let reader = &*memory::keep(Self::default())?;
        let _ = LOCAL.python_readers.0.fetch_update(Release, Relaxed, |first| {
            reader.next.store(first, Relaxed);
            Some(core::ptr::from_ref(reader).cast_mut())
        });
        Some(reader)
    }

    /// For a thread that may lack the GIL. `is_beneath_it` says that the interpreter's code is on its stack.
    #[inline(always)]
    pub(super) fn begin(
        &'static self,
        interpreter: &Interpreter,
        is_beneath_it: bool,
    ) -> Option<(Reading, Start)> {
        // A dead interpreter may be unloaded at any moment, unless it is running here.
        let is_starting = || is_beneath_it && starts_without_arenas(interpreter);
        if !(IS_ALIVE.load(Acquire) || is_starting()) {
            return None;
        }
        let (api, reading) = (&interpreter.api, Reading(self));
        self.is_reading.store(true, SeqCst);
        if (api.is_finalizing)() != 0 {
            return None;
        }
        // SAFETY: finalization's free of the state waits for this reader.
        let thread = unsafe { Thread::if_own((api.state_of_this_thread)(), &interpreter.layout) }?;
        let start = thread.start(&interpreter.layout);
        // It clears the state first, and with `-X dev` a wrapper above the recorder's may fill it with rubbish.
        ((api.is_finalizing)() == 0).then_some((reading, start))
    }
}

/// Steps in where nothing has been mapped by the time that Python code runs, as under `PYTHONMALLOC=malloc`.
/// Before that, the interpreter swaps its raw allocator back and forth, and would drop the wrapper.
#[cold]
fn starts_without_arenas(interpreter: &Interpreter) -> bool {
    let layout = &interpreter.layout;
    if starting_thread(interpreter).is_some_and(|thread| thread.start(layout).innermost(layout).is_some()) {
        step_in(interpreter);
    }
    IS_ALIVE.load(Acquire)
}
