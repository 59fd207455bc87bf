//! Finds the interpreter, and tells its version.
//!
//! Nothing is searched for, except on attaching. A module is looked at once its code is seen running, which also
//! proves it relocated.

use core::ffi::c_char;
use core::mem::transmute;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use heaplapse_shm::layout::flag;
use heaplapse_shm::session::option;

use super::layout::{self, Field, Layout, Markers};
use super::read::{Thread, at};
use super::{code, lifetime, objects};
use crate::glibc::{Module, loaded};
use crate::{config, memory, process};

/// A forked child inherits it, as it does the interpreter.
static INTERPRETER: AtomicPtr<Interpreter> = AtomicPtr::new(null_mut());

pub(crate) struct Interpreter {
    pub(super) layout: Layout,
    pub(super) api: Api,
    /// Its module, which is the whole program where that has it linked in.
    pub(crate) code: Range<usize>,
    /// `_PyEval_EvalFrameDefault`, without the parts that a compiler has moved away as cold.
    pub(crate) evaluator: Range<usize>,
    /// `Py_BytesMain`, which is all that the `python` command runs.
    pub(crate) main: Range<usize>,
    /// Whether its module is known to hold nothing else: it is a library, or has been seen in `main`.
    pub(crate) is_alone_in_module: AtomicBool,
    bias: usize,
}

/// None of these needs the GIL, or allocates.
pub(super) struct Api {
    /// Before 3.12, the first state that the calling thread made, so not that of a sub-interpreter.
    pub(super) state_of_this_thread: extern "C" fn() -> usize,
    /// Before 3.12, of whichever thread has the GIL. Later it is thread-local, which the loader may allocate.
    active_state: extern "C" fn() -> usize,
    pub(super) is_initialized: extern "C" fn() -> i32,
    pub(super) is_finalizing: extern "C" fn() -> i32,
    /// Null unless all three domains have the interpreter's own functions.
    pub(super) allocator_name: extern "C" fn() -> *const c_char,
    pub(super) get_allocator: extern "C" fn(objects::Domain, &mut objects::Allocator),
    pub(super) set_allocator: extern "C" fn(objects::Domain, &objects::Allocator),
}

impl Interpreter {
    /// Whether a call of the evaluator leaves nothing on the C stack to know it by.
    pub(crate) fn lacks_markers(&self) -> bool {
        matches!(self.layout.thread.markers, Markers::Nothing)
    }

    /// For a call from the interpreter's allocator, which has the GIL.
    #[inline(always)]
    pub(super) fn active_thread(&self) -> Option<Thread> {
        // SAFETY: finalization frees no state while another thread has the GIL.
        unsafe { Thread::if_own((self.api.active_state)(), &self.layout) }
    }
}

/// The process's first interpreter of a known version, unless `--python off`.
#[inline(always)]
pub(crate) fn get() -> Option<&'static Interpreter> {
    // SAFETY: it is written before it is published, and stays while anything counts.
    unsafe { INTERPRETER.load(Acquire).as_ref() }
}

/// The calling thread runs code at this address, which may be an interpreter's.
#[inline(never)]
pub(crate) fn notice(address: usize) -> Option<&'static Interpreter> {
    if get().is_some() || !config::wants(option::PYTHON_FRAMES) {
        return get();
    }
    let module = loaded::module_at(address).filter(is_interpreter)?;
    // Only a process that is being recorded hears of unloading, and only of a module whose owner it has asked for.
    process::recording()?;
    loaded::owner_of(address)?;
    adopt(&module)
}

fn is_interpreter(module: &Module) -> bool {
    module.defines(b"PyGILState_GetThisThreadState")
}

/// For each module of a process that is being attached to, just before counting begins.
pub(crate) fn meet_running(module: &Module) {
    if get().is_none() && config::wants(option::PYTHON_FRAMES) && is_interpreter(module) {
        adopt(module).inspect(|interpreter| lifetime::step_in_late(interpreter));
    }
}

/// For each module that is still loaded when counting has ended.
pub(crate) fn leave(module: &Module) {
    if let Some(interpreter) =
        get().filter(|interpreter| interpreter.code == module.extent() && is_interpreter(module))
    {
        lifetime::step_out(interpreter);
    }
}

/// Gives the page that described it, which is the caller's to unmap. No other thread may be running.
pub(crate) fn forget() -> Option<Range<usize>> {
    let place = INTERPRETER.swap(null_mut(), Relaxed) as usize;
    (place != 0).then(|| {
        lifetime::look_away();
        code::forget_all();
        place..place + size_of::<Interpreter>()
    })
}

fn adopt(module: &Module) -> Option<&'static Interpreter> {
    match examine(module) {
        Ok(interpreter) => {
            let place = memory::inherited(size_of::<Interpreter>())?.cast::<Interpreter>();
            // SAFETY: the page is fresh.
            unsafe { place.write(interpreter) };
            let _ = INTERPRETER.compare_exchange(null_mut(), place.as_ptr(), Release, Relaxed);
        }
        Err(reason) => process::raise(reason),
    }
    get()
}

/// The loader has unloaded the module with this bias.
pub(crate) fn unloaded(bias: usize) {
    if get().is_some_and(|interpreter| interpreter.bias == bias) {
        INTERPRETER.store(null_mut(), Release);
        lifetime::forget();
        code::forget_all();
    }
}

/// An error is the flag that says why it is left alone.
fn examine(module: &Module) -> Result<Interpreter, u64> {
    let (minor, is_free_threaded) =
        (minor_version(module)?, module.find(b"_Py_MergeZeroLocalRefcount").is_some());
    let extent_of = |name| module.find_sized(name).map(|(start, size)| start..start + size);
    let mut layouts = layout::KNOWN.iter();
    let layout = layouts.find(|layout| layout.minor == minor && layout.is_free_threaded == is_free_threaded);
    let interpreter = layout.filter(|layout| has_sizes_of(module, layout)).and_then(|&layout| {
        Some(Interpreter {
            layout,
            api: api(module)?,
            code: module.extent(),
            evaluator: extent_of(b"_PyEval_EvalFrameDefault")?,
            main: extent_of(b"Py_BytesMain").unwrap_or_default(),
            is_alone_in_module: AtomicBool::new(!module.path.is_empty()),
            bias: module.bias,
        })
    });
    interpreter.ok_or(flag::PYTHON_UNUSUAL)
}

fn minor_version(module: &Module) -> Result<u8, u64> {
    /// Alphas and betas come before this, and their structures still change.
    const RELEASE_CANDIDATE: u8 = 0xc0;
    let [.., newest] = &layout::KNOWN;
    let Some(version) = module.find(b"Py_Version") else {
        // It came with 3.11. Each of these came with the version that it stands for.
        let marks = [(10, &b"Py_NewRef"[..]), (9, b"PyFrame_GetBack")];
        let mark = marks.into_iter().find(|(_, name)| module.find(name).is_some());
        return mark.map(|(minor, _)| minor).ok_or(flag::PYTHON_TOO_OLD);
    };
    // SAFETY: it is a constant `unsigned long`.
    match (unsafe { at::<usize>(version, 0) } as u32).to_be_bytes() {
        [3, minor, _, level] if minor <= newest.minor && level >= RELEASE_CANDIDATE => Ok(minor),
        _ => Err(flag::PYTHON_TOO_NEW),
    }
}

/// Forks of CPython, and builds that trace references, have the version but other structures.
fn has_sizes_of(module: &Module, layout: &Layout) -> bool {
    let size = |name| {
        let its_type = module.find(name)?;
        // SAFETY: a type is far larger than that, whatever its layout.
        Some(unsafe { at::<usize>(its_type, layout.offset(Field::Contents)) })
    };
    size(b"PyCode_Type") == Some(layout.code.basic_size)
        && size(b"PyFrame_Type") == Some(layout.frame.basic_size)
}

#[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
fn api(module: &Module) -> Option<Api> {
    let renamed = |new: &[u8], old: &[u8]| module.find(new).or_else(|| module.find(old));
    // SAFETY: these are their declarations in each known version.
    unsafe {
        Some(Api {
            state_of_this_thread: transmute(module.find(b"PyGILState_GetThisThreadState")?),
            active_state: transmute(renamed(b"PyThreadState_GetUnchecked", b"_PyThreadState_UncheckedGet")?),
            is_initialized: transmute(module.find(b"Py_IsInitialized")?),
            is_finalizing: transmute(renamed(b"Py_IsFinalizing", b"_Py_IsFinalizing")?),
            allocator_name: transmute(module.find(b"_PyMem_GetCurrentAllocatorName")?),
            get_allocator: transmute(module.find(b"PyMem_GetAllocator")?),
            set_allocator: transmute(module.find(b"PyMem_SetAllocator")?),
        })
    }
}
