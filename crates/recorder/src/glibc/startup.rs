//! The modules that the program started with. They are never unloaded, so reading them needs no lock.
//!
//! A recorder that was loaded *late*, by attaching, is listed after them, and acts as if it came right after
//! the program.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::Module;
use super::link_map::Rendezvous;
use super::module::LIBC_MARK;
use crate::attach::detours;
use crate::config::Once;
use crate::{arch, sys};

/// Any beyond these are treated like modules that were loaded later.
const MAX_MODULES: usize = 4096;

pub(crate) struct Modules {
    all: &'static [Module],
    recorder: usize,
    libc: usize,
    loader: usize,
    allocator: usize,
}

static FILE_KEYS: [AtomicU64; MAX_MODULES] = [const { AtomicU64::new(0) }; MAX_MODULES];
/// The control block of the thread that has the stack which the kernel made.
static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);
static LOADER_START: AtomicUsize = AtomicUsize::new(0);
static LOADER_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The first call comes before any second thread or `dlopen`, since both allocate, or else from the `dlopen`
/// of the recorder.
#[inline]
pub(crate) fn get() -> Option<&'static Modules> {
    static MODULES: Once<Modules> = Once::new();
    MODULES.get_or_make(list)
}

static IS_COMPLETE: AtomicBool = AtomicBool::new(false);
static HAD_EARLY_CALLS: AtomicBool = AtomicBool::new(false);

/// Whether the loader has relocated every module and set up thread-local storage. Before that, hooks
/// only pass calls on.
#[inline]
pub(crate) fn is_complete() -> bool {
    #[cold]
    #[inline(never)]
    fn ask_loader() -> bool {
        let Some(rendezvous) = get().and_then(Modules::rendezvous) else { return false };
        // A `dlopen` allocates before it adds a module, so its state is never the first that is seen.
        let state = if rendezvous.is_adding_modules() { &HAD_EARLY_CALLS } else { &IS_COMPLETE };
        state.store(true, Relaxed);
        IS_COMPLETE.load(Relaxed)
    }
    IS_COMPLETE.load(Relaxed) || ask_loader()
}

/// For the recorder's constructor. Before glibc 2.35, the loader reports to the program's copy of
/// `_r_debug` if there is one, and [`is_complete`] never hears.
pub(crate) fn constructors_have_begun() {
    IS_COMPLETE.store(true, Relaxed);
}

pub(crate) fn had_early_calls() -> bool {
    HAD_EARLY_CALLS.load(Relaxed)
}

/// Errs towards `true` until [`get`] has been called.
#[inline(always)]
pub(crate) fn is_in_loader(address: usize) -> bool {
    address.wrapping_sub(LOADER_START.load(Relaxed)) < LOADER_BYTES.load(Relaxed)
}

#[cold]
fn list() -> Option<Modules> {
    static mut STORAGE: [MaybeUninit<Module>; MAX_MODULES] = [MaybeUninit::uninit(); MAX_MODULES];
    // SAFETY: `Once` runs this function once.
    let storage = unsafe { (&raw mut STORAGE).as_mut() }?;
    let mut count = 0;
    Module::each(|module| {
        storage[count].write(module);
        count += 1;
        count == MAX_MODULES
    });
    // SAFETY: that many were written.
    let mut all = unsafe { core::slice::from_raw_parts_mut(storage.as_mut_ptr().cast::<Module>(), count) };
    let exporter = |name: &[u8]| all.iter().rposition(|module| module.defines(name));
    let mut recorder = all.iter().position(|module| module.contains(sys::address_of(&LOADER_START)))?;
    let libc = exporter(LIBC_MARK)?;
    let loader = exporter(b"_rtld_global_ro").unwrap_or(libc);
    if recorder > libc {
        let lasting = count_lasting(&all[..recorder], libc.max(loader) + 1);
        all.swap(lasting, recorder);
        all = &mut all[..=lasting];
        recorder = lasting;
    } else {
        FIRST_THREAD.store(arch::thread_pointer(), Relaxed);
    }
    let Range { start, end } = all[loader].extent();
    LOADER_START.store(start, Relaxed);
    LOADER_BYTES.store(end - start, Relaxed);
    let modules = Modules { all, recorder, libc, loader, allocator: libc };
    Some(Modules { allocator: modules.next_export(b"malloc")?.0, ..modules })
}

/// The modules of the start come first in the list, and end with the last that one of them needs.
fn count_lasting(modules: &[Module], at_least: usize) -> usize {
    let file_name = |path: &'static [u8]| path.rsplit(|&byte| byte == b'/').next();
    let (mut count, mut next) = (at_least.min(modules.len()), 0);
    while next < count {
        for name in modules[next].symbols.needed() {
            let is_it =
                |it: &Module| it.symbols.own_name() == Some(name) || file_name(it.path) == file_name(name);
            count = count.max(modules.iter().position(is_it).map_or(0, |position| position + 1));
        }
        next += 1;
    }
    count
}

pub(super) fn first_thread() -> usize {
    FIRST_THREAD.load(Relaxed)
}

/// For the thread whose id is the pid, where the recorder came late. In a child that was forked from another
/// thread it is wrong, which only makes walks slower.
pub(crate) fn claim_first_stack() {
    let _ = FIRST_THREAD.compare_exchange(0, arch::thread_pointer(), Relaxed, Relaxed);
}

impl Modules {
    pub(crate) fn is_recorder_late(&self) -> bool {
        self.recorder > self.libc
    }

    /// How many modules are looked in before the recorder.
    fn ahead(&self) -> usize {
        if self.is_recorder_late() { 1 } else { self.recorder }
    }

    pub(crate) fn all(&self) -> &'static [Module] {
        self.all
    }

    pub(crate) fn recorder(&self) -> &'static Module {
        &self.all[self.recorder]
    }

    pub(crate) fn libc(&self) -> &'static Module {
        &self.all[self.libc]
    }

    /// Whether the code at `address`, which an `outermost` frame has called, starts the program or a thread.
    /// A coroutine's first frame is outermost too, and may call anything in the C library.
    pub(crate) fn is_starter(&self, address: usize, outermost: usize) -> bool {
        let libc = self.libc();
        let holds = |(start, size): (usize, usize)| address.wrapping_sub(start) < size;
        libc.contains(address)
            && (libc.contains(outermost) || libc.find_sized(b"__libc_start_main").is_some_and(holds))
    }

    pub(super) fn loader(&self) -> &'static Module {
        &self.all[self.loader]
    }

    pub(super) fn rendezvous(&self) -> Option<&'static Rendezvous> {
        // SAFETY: that is its type.
        unsafe { (self.loader().find(b"_r_debug")? as *const Rendezvous).as_ref() }
    }

    /// Whether `dlopen` gave this for the program itself, so that a search by it finds the hooks.
    pub(crate) fn is_handle_of_program(&self, handle: usize) -> bool {
        let first = self.rendezvous().and_then(|rendezvous| rendezvous.first);
        first.is_some_and(|map| sys::address_of(map) == handle)
    }

    /// The module whose `malloc` the recorder's passes calls on to.
    pub(crate) fn allocator(&self) -> &'static Module {
        &self.all[self.allocator]
    }

    pub(super) fn with_file_keys(&self) -> impl Iterator<Item = (&'static Module, &'static AtomicU64)> {
        self.all.iter().zip(&FILE_KEYS)
    }

    /// What a call of this name would reach without the recorder, and in which module.
    pub(crate) fn next(&self, name: &[u8]) -> Option<(&'static Module, usize)> {
        let (position, index) = self.next_export(name)?;
        Some((&self.all[position], detours::around(self.all[position].symbols.address_of(index))))
    }

    pub(crate) fn next_module(&self, name: &[u8]) -> Option<&'static Module> {
        Some(&self.all[self.next_export(name)?.0])
    }

    fn next_export(&self, name: &[u8]) -> Option<(usize, u32)> {
        (self.ahead()..self.all.len()).filter(|&position| position != self.recorder).find_map(|position| {
            let symbols = &self.all[position].symbols;
            let is_reached = |index| {
                if position != self.libc
                    && let Some(version) = symbols.version_of(index)
                {
                    return self.is_asked_for(name, version, symbols.is_hidden(index));
                }
                !symbols.is_hidden(index)
            };
            Some((position, symbols.export_where(name, is_reached)?))
        })
    }

    /// Whether calls of a name reach a library's export of this version. They ask for the C library's
    /// version, unless their module was linked with that library. `libc_malloc_debug.so` has the C
    /// library's versions, all hidden.
    fn is_asked_for(&self, name: &[u8], version: &[u8], is_hidden: bool) -> bool {
        let libc = &self.libc().symbols;
        let Some(usual) = libc.index_of(name) else { return !is_hidden };
        libc.version_of(usual) == Some(version)
            || (!is_hidden && self.all.iter().any(|module| module.symbols.needs_version(version)))
    }

    /// Whether no module in front of the recorder defines the name.
    pub(crate) fn is_first(&self, name: &[u8]) -> bool {
        self.all[..self.ahead()].iter().all(|module| !module.defines(name))
    }
}
