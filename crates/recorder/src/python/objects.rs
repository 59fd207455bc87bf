//! Counts what `PyMem_Malloc` and `PyObject_Malloc` serve, by wrapping their allocators.
//!
//! What those get from `malloc` or `mmap` meanwhile is not counted again. Only the functions are replaced, and
//! the context stays, so a thread that sees half of the change still makes a sound call.

use core::mem::transmute;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::interpreter::{self, Interpreter};
use super::read::Thread;
use crate::arch::{Caller, Entry};
use crate::heap::{self, Request, Resized, Source};
use crate::journal::Journal;
use crate::leaks::zeroing::zeroed;
use crate::unwind::{Site, Stacks};

/// `PyMemAllocatorDomain`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) enum Domain {
    Raw,
    Memory,
    Object,
}

/// `PyMemAllocatorEx`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Allocator {
    pub(super) context: usize,
    pub(super) malloc: usize,
    pub(super) calloc: usize,
    pub(super) realloc: usize,
    pub(super) free: usize,
}

/// The functions that one domain had.
struct Real {
    malloc: AtomicUsize,
    calloc: AtomicUsize,
    realloc: AtomicUsize,
    free: AtomicUsize,
}

type OfTwo = extern "C" fn(usize, usize) -> usize;
type OfThree = extern "C" fn(usize, usize, usize) -> usize;

macro_rules! wrappers {
    ($module:ident, $domain:expr) => {
        mod $module {
            use super::*;

            static REAL: Real = Real::new();

            entry!(unexported malloc, 2, on_malloc);
            entry!(unexported calloc, 3, on_calloc);
            entry!(unexported realloc, 3, on_realloc);

            extern "C" fn on_malloc(context: usize, size: usize, entry: Entry) -> usize {
                REAL.malloc(context, size, entry.caller())
            }

            extern "C" fn on_calloc(context: usize, count: usize, each: usize, entry: Entry) -> usize {
                REAL.calloc(context, count, each, entry.caller())
            }

            extern "C" fn on_realloc(context: usize, old: usize, size: usize, entry: Entry) -> usize {
                REAL.realloc(context, old, size, entry.caller())
            }

            extern "C" fn free(context: usize, address: usize) {
                REAL.free(context, address);
            }

            pub(super) fn wrap(interpreter: &Interpreter) {
                let [malloc, calloc, realloc] = [malloc, calloc, realloc].map(|stub| stub as usize);
                let free = free as *const () as usize;
                REAL.replace($domain, Allocator { context: 0, malloc, calloc, realloc, free }, interpreter);
            }

            pub(super) fn beneath(interpreter: &Interpreter) -> Option<Allocator> {
                REAL.beneath($domain, free as *const () as usize, interpreter)
            }
        }
    };
}

wrappers!(memory, Domain::Memory);
wrappers!(object, Domain::Object);

/// The wrappers must not be in place already, at whatever depth.
pub(super) fn wrap(interpreter: &Interpreter) {
    memory::wrap(interpreter);
    object::wrap(interpreter);
}

/// Returns `false`, having changed nothing, where other wrappers lie above.
pub(super) fn unwrap(interpreter: &Interpreter) -> bool {
    let Some((memory, object)) = memory::beneath(interpreter).zip(object::beneath(interpreter)) else {
        return false;
    };
    (interpreter.api.set_allocator)(Domain::Memory, &memory);
    (interpreter.api.set_allocator)(Domain::Object, &object);
    true
}

/// The interpreter is asked for the thread at once, since that may allocate, and so must not run inside a lane.
#[inline(always)]
fn active() -> Option<(&'static Interpreter, Option<Thread>)> {
    interpreter::get().map(|python| (python, python.active_thread()))
}

#[inline(always)]
fn site_of(caller: Caller) -> impl FnOnce(&mut Stacks, &mut Journal) -> Option<NonNull<Site>> {
    let active = active();
    move |stacks, journal| {
        let (python, thread) = active?;
        match thread.and_then(|thread| stacks.hot_object_site(python, thread)) {
            // SAFETY: it has just been found.
            Some(hot) => Some(unsafe { hot.as_ref() }.site),
            None => stacks.object_site(python, thread, caller, journal),
        }
    }
}

#[inline(always)]
fn allocate(size: usize, caller: Caller, real: impl FnOnce() -> usize) -> usize {
    let active = active();
    Request { size, source: Source::Other, caller }.allocate_or(
        #[inline(always)]
        |stacks| {
            let (python, thread) = active?;
            stacks.hot_object_site(python, thread?)
        },
        real,
        |real| allocate_slowly(size, caller.sp, caller.bp, caller.pc, real),
    )
}

/// Takes the caller in pieces, which keeps it in registers on the fast path.
#[inline(never)]
fn allocate_slowly(size: usize, sp: usize, bp: usize, pc: usize, real: impl FnOnce() -> usize) -> usize {
    let (caller, active) = (Caller { pc, sp, bp }, active());
    let site = |stacks: &mut Stacks, journal: &mut Journal| {
        active.and_then(|(python, thread)| stacks.object_site(python, thread, caller, journal))
    };
    Request { size, source: Source::Other, caller }.allocate(site, real)
}

impl Real {
    const fn new() -> Self {
        let [malloc, calloc, realloc, free] = [const { AtomicUsize::new(0) }; 4];
        Self { malloc, calloc, realloc, free }
    }

    fn replace(&self, domain: Domain, wrappers: Allocator, interpreter: &Interpreter) {
        let mut real = Allocator::default();
        (interpreter.api.get_allocator)(domain, &mut real);
        self.malloc.store(real.malloc, Release);
        self.calloc.store(real.calloc, Release);
        self.realloc.store(real.realloc, Release);
        self.free.store(real.free, Release);
        (interpreter.api.set_allocator)(domain, &Allocator { context: real.context, ..wrappers });
    }

    /// What the domain had, if it now has the wrappers, of which `own_free` is one.
    fn beneath(&self, domain: Domain, own_free: usize, interpreter: &Interpreter) -> Option<Allocator> {
        let mut present = Allocator::default();
        (interpreter.api.get_allocator)(domain, &mut present);
        let [malloc, calloc, realloc, free] =
            [&self.malloc, &self.calloc, &self.realloc, &self.free].map(|real| real.load(Relaxed));
        (present.free == own_free).then_some(Allocator {
            context: present.context,
            malloc,
            calloc,
            realloc,
            free,
        })
    }

    #[inline(always)]
    fn malloc(&self, context: usize, size: usize, caller: Caller) -> usize {
        // SAFETY: the interpreter's own function, stored before the wrapper took its place.
        let real = move || unsafe { transmute::<usize, OfTwo>(self.malloc.load(Relaxed))(context, size) };
        allocate(size, caller, move || zeroed(real(), size))
    }

    #[inline(always)]
    fn calloc(&self, context: usize, count: usize, each: usize, caller: Caller) -> usize {
        // SAFETY: as above. It fails where the product wraps.
        let real =
            move || unsafe { transmute::<usize, OfThree>(self.calloc.load(Relaxed))(context, count, each) };
        allocate(count.wrapping_mul(each), caller, real)
    }

    #[inline(always)]
    fn realloc(&self, context: usize, old: usize, size: usize, caller: Caller) -> usize {
        // SAFETY: as above.
        let real =
            move || unsafe { transmute::<usize, OfThree>(self.realloc.load(Relaxed))(context, old, size) };
        // Unlike C's, it frees nothing for a size of 0.
        Request { size, source: Source::Other, caller }.resize(old, site_of(caller), || match real() {
            0 => Resized::Failed,
            address => Resized::To(address),
        })
    }

    #[inline(always)]
    fn free(&self, context: usize, address: usize) {
        // SAFETY: as above.
        heap::release_before(Source::Other, address, move |address| unsafe {
            transmute::<usize, extern "C" fn(usize, usize)>(self.free.load(Relaxed))(context, address)
        });
    }
}
