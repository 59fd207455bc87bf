//! Which module an address is in, and handing each module's file to the collector while it exists.
//!
//! Wrapping `dlopen` would break the caller's `RUNPATH`, and `dlclose` is not the only way to unload.
//! But the loader allocates a `link_map` for each module and frees it again, and the hooks see both.

use core::ffi::c_char;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use heaplapse_shm::note::{self, Note};
use heaplapse_shm::session::option;

use super::link_map::{Layout, LinkMap, MIN_LINK_MAP_BYTES};
use super::{Module, NewPlugin, c_bytes, redirect, startup};
use crate::collections::spread;
use crate::config;
use crate::link::Link;
use crate::process::{self, LOCAL};
use crate::sys::{self, Descriptor};

struct Plugin {
    link_map: AtomicUsize,
    file_key: AtomicU64,
}

// These are inherited by a forked child, as the modules are.
static PLUGINS: [Plugin; 8192] =
    [const { Plugin { link_map: AtomicUsize::new(0), file_key: AtomicU64::new(0) } }; 8192];
static PLUGINS_USED: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicU64 = AtomicU64::new(0);
/// Some lane has cached that an address is in no module, which the next load can make untrue.
static SAW_GENERATED_CODE: AtomicBool = AtomicBool::new(false);

/// Rises whenever an address may have come to mean other code.
pub(crate) fn generation() -> u64 {
    GENERATION.load(Acquire)
}

fn begin_generation() {
    GENERATION.fetch_add(1, Release);
    process::notify_threads();
}

fn plugins() -> impl Iterator<Item = &'static Plugin> {
    PLUGINS.iter().take(PLUGINS_USED.load(Acquire))
}

pub(crate) struct Owner {
    pub(crate) bias: usize,
    pub(crate) path: &'static [u8],
    pub(crate) file_key: u64,
    pub(crate) unwind_index: Option<usize>,
    pub(crate) is_recorder: bool,
    pub(crate) is_loader: bool,
}

impl Owner {
    fn new(bias: usize, path: &'static [u8], file_key: u64, unwind_index: Option<usize>) -> Self {
        Self {
            bias,
            path: &path[..path.len().min(4096)],
            file_key,
            unwind_index,
            is_recorder: false,
            is_loader: false,
        }
    }

    /// The same for the same file, and never 0.
    pub(crate) fn identity(&self) -> u64 {
        let by_path =
            || self.path.iter().fold(1, |hash, &byte| spread(hash ^ u64::from(byte)).rotate_left(27)) | 1;
        if self.file_key != 0 { self.file_key } else { by_path() }
    }
}

pub(crate) fn owner_of(address: usize) -> Option<Owner> {
    let modules = startup::get()?;
    if let Some((module, key)) = modules.with_file_keys().find(|(module, _)| module.contains(address)) {
        return Some(Owner {
            is_recorder: core::ptr::eq(module, modules.recorder()),
            is_loader: core::ptr::eq(module, modules.loader()),
            ..Owner::new(module.bias, module.path, key.load(Relaxed), module.unwind_index())
        });
    }
    let found = match super::find_object(address) {
        Some(found) => {
            found.map(|found| (found.link_map, Some(found.unwind_index).filter(|&index| index != 0)))
        }
        None => find_with_lock(address),
    };
    let Some((link_map, unwind_index)) = found else {
        SAW_GENERATED_CODE.store(true, Relaxed);
        return None;
    };
    // SAFETY: a module with a frame on this thread's stack is not unloaded meanwhile.
    let (map, path) =
        unsafe { (&*(link_map as *const LinkMap), c_bytes((*(link_map as *const LinkMap)).path)) };
    Some(Owner::new(map.bias, path, file_key_of(link_map, map.path), unwind_index))
}

/// The module of code that is running, and so stays loaded.
pub(crate) fn module_at(address: usize) -> Option<Module> {
    let modules = startup::get()?;
    if let Some(module) = modules.all().iter().find(|module| module.contains(address)) {
        return Some(*module);
    }
    let link_map = match super::find_object(address) {
        Some(found) => found?.link_map,
        None => find_with_lock(address)?.0,
    };
    // SAFETY: the loader has just named it.
    unsafe { module_of(link_map) }
}

/// # Safety
/// It must be in the loader's list.
unsafe fn module_of(link_map: usize) -> Option<Module> {
    let modules = startup::get()?;
    let layout = Layout::learn(modules.rendezvous()?.first?, modules.all().first()?)?;
    // SAFETY: the caller's promise.
    Some(layout.module_of(unsafe { &*(link_map as *const LinkMap) }))
}

/// For glibc before 2.35.
fn find_with_lock(address: usize) -> Option<(usize, Option<usize>)> {
    let first = startup::get()?.rendezvous()?.first?;
    let mut found = None;
    Module::each(|module| {
        if module.contains(address) {
            let map = first.onwards().find(|map| map.path.cast() == module.path.as_ptr());
            found = map.map(|map| (sys::address_of(map), module.unwind_index()));
        }
        found.is_some()
    });
    found
}

fn open(path: usize) -> Option<(Descriptor, u64)> {
    let file = Descriptor::open(sys::AT_FDCWD, path).ok()?;
    let stat = sys::status(file.0).ok().filter(|stat| stat.mode & sys::S_IFMT == sys::S_IFREG)?;
    Some((file, note::file_key(stat.device, stat.inode, stat.size, stat.modified[0], stat.modified[1])))
}

/// Registers a module that was loaded after the start, if that has not been done.
fn file_key_of(link_map: usize, path: *const c_char) -> u64 {
    if let Some(known) = plugins().find(|plugin| plugin.link_map.load(Acquire) == link_map) {
        return known.file_key.load(Relaxed);
    }
    let key = open(path as usize).map_or(0, |(file, key)| {
        let link = config::get().and_then(|config| Link::connect(config).ok());
        link.map(|link| link.send(&[Note::File { key }], &[file.0]));
        key
    });
    register(link_map, key);
    key
}

/// For a module that was loaded before the session began, and whose file the collector has.
pub(crate) fn set_file_key(link_map: usize, module: &Module, key: u64) {
    let mut lasting = startup::get().into_iter().flat_map(startup::Modules::with_file_keys);
    match lasting.find(|(known, _)| known.symbols.is_same_module(&module.symbols)) {
        Some((_, place)) => place.store(key, Relaxed),
        None => register(link_map, key),
    }
}

/// Between two sessions, nothing tells of unloading. No other thread may be running.
pub(crate) fn forget_plugins() {
    plugins().for_each(|plugin| plugin.link_map.store(0, Relaxed));
    PLUGINS_USED.store(0, Relaxed);
}

fn register(link_map: usize, key: u64) {
    const CLAIMED: usize = 1;
    let claim = |(_, plugin): &(usize, &Plugin)| {
        plugin.link_map.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok()
    };
    if let Some((index, plugin)) = PLUGINS.iter().enumerate().find(claim) {
        plugin.file_key.store(key, Relaxed);
        plugin.link_map.store(link_map, Release);
        PLUGINS_USED.fetch_max(index + 1, Release);
    }
    LOCAL.shadow.watch(link_map);
}

/// The loader is freeing a watched `link_map`.
#[cold]
pub(crate) fn unloaded(link_map: usize) {
    // SAFETY: the real `free` comes after this.
    let bias = unsafe { (*(link_map as *const LinkMap)).bias };
    crate::python::unloaded(bias);
    // SAFETY: the loader unmaps a module first.
    unsafe { crate::patch::unloaded(bias) };
    for plugin in plugins() {
        let _ = plugin.link_map.compare_exchange(link_map, 0, Release, Relaxed);
    }
    begin_generation();
}

/// A forked child has its parent's plugins, but an empty shadow table.
pub(crate) fn watch_inherited() {
    plugins()
        .map(|plugin| plugin.link_map.load(Relaxed))
        .filter(|&map| map > 1)
        .for_each(|map| LOCAL.shadow.watch(map));
}

/// A few files at a time, since the program may be short of descriptors.
pub(crate) fn send_startup_files(link: &Link) -> Option<()> {
    const BATCH: usize = 8;
    let modules = startup::get()?;
    let others = modules.with_file_keys().filter(|&(module, _)| !core::ptr::eq(module, modules.recorder()));
    let mut files = others
        .filter_map(|(module, key)| open_file_of(module).inspect(|(_, found)| key.store(*found, Relaxed)));
    loop {
        let batch: [_; BATCH] = core::array::from_fn(|_| files.next());
        let count = batch.iter().flatten().count();
        let notes = batch.each_ref().map(|file| Note::File { key: file.as_ref().map_or(0, |(_, key)| *key) });
        let descriptors = batch.each_ref().map(|file| file.as_ref().map_or(-1, |(file, _)| file.0));
        if count == 0 || !link.send(&notes[..count], &descriptors[..count]) || count < BATCH {
            return Some(());
        }
    }
}

/// With its key.
pub(crate) fn open_file_of(module: &Module) -> Option<(Descriptor, u64)> {
    match module.path {
        [] => open(program_path(module)),
        // The vDSO has a name, but no file.
        path if !path.contains(&b'/') => None,
        path => open(sys::address_of(path)),
    }
}

fn program_path(program: &Module) -> usize {
    const OWN: &core::ffi::CStr = c"/proc/self/exe";
    let identity =
        |path: usize| sys::status_at(sys::AT_FDCWD, path).ok().map(|stat| (stat.device, stat.inode));
    // Where the loader was run by name, it is the process's file, and the program is its argument.
    let is_loader = |own| {
        startup::get().is_some_and(|modules| identity(sys::address_of(modules.loader().path)) == Some(own))
    };
    match identity(sys::address_of(OWN)) {
        Some(own) if !is_loader(own) => sys::address_of(OWN),
        _ => super::initial_arguments_and_environment()
            .0
            .pointers()
            .next()
            .map_or(sys::address_of(program.path), |path| path as usize),
    }
}

/// Follows a `dlopen` by the loader's calls of `calloc`, and gives the plugin at the one moment
/// when its modules are all mapped and none is relocated: as the loader checks their versions.
///
/// # Safety
/// The loader must be the caller, and the result must not outlive its call.
pub(crate) unsafe fn follow_loader(block: usize, count: usize, each: usize) -> Option<NewPlugin> {
    /// `struct r_found_version`. What the loader allocates without its lock has other sizes.
    const VERSION_BYTES: usize = 24;
    static NEWEST: AtomicUsize = AtomicUsize::new(0);
    let modules = startup::get()?;
    if each == 1 && count >= MIN_LINK_MAP_BYTES {
        NEWEST.store(block, Relaxed);
        redirect::withdraw_unbacked_hooks();
    } else if each == VERSION_BYTES
        && let newest @ 1.. = NEWEST.swap(0, Relaxed)
    {
        // SAFETY: the caller's promise.
        return unsafe {
            NewPlugin::being_opened(modules.rendezvous()?.first?, modules.all().first()?, newest)
        };
    }
    None
}

/// Follows a block that the loader has allocated until it proves to be a loaded module, or not.
#[derive(Default)]
pub(crate) struct LoadWatch {
    candidate: usize,
    calls_left: u32,
}

impl LoadWatch {
    /// Returns whether the lane must look again on its next call.
    pub(crate) fn loader_allocated(&mut self, address: usize, size: usize) -> bool {
        let may_be_module = address != 0 && size >= MIN_LINK_MAP_BYTES;
        if may_be_module {
            *self = Self { candidate: address, calls_left: 16 };
        }
        may_be_module
    }

    /// Returns whether the lane must look again on its next call.
    pub(crate) fn poll(&mut self) -> bool {
        use core::mem::offset_of;
        let candidate = core::mem::take(&mut self.candidate);
        // A load that failed has freed the block, so nothing in it is taken on trust.
        let field = |offset: usize| sys::peek(candidate + offset).unwrap_or(0);
        if candidate == 0 || field(offset_of!(LinkMap, itself)) != candidate {
            return false;
        }
        let previous = field(offset_of!(LinkMap, previous));
        if previous == 0 || sys::peek(previous.wrapping_add(offset_of!(LinkMap, next))) != Some(candidate) {
            self.calls_left -= 1;
            self.candidate = if self.calls_left > 0 { candidate } else { 0 };
            return self.calls_left > 0;
        }
        // SAFETY: the one before it in the list has just led to it.
        if let Some(module) = unsafe { module_of(candidate) } {
            crate::annotations::fill(&module);
        }
        if config::wants(option::STACKS) {
            file_key_of(candidate, field(offset_of!(LinkMap, path)) as *const c_char);
        }
        if SAW_GENERATED_CODE.swap(false, Relaxed) {
            begin_generation();
        }
        false
    }
}
