//! Plugins that are opened with `RTLD_DEEPBIND`, and so would bind to the C library past the recorder. In a
//! process that was attached to, any plugin would. So would one with an allocator of its own, which is patched.
//!
//! Imports are pointed at hooks before the loader relocates them, so their constructors count too.
//! Each hook passes its call on to what the plugin would have reached alone.

use core::sync::atomic::AtomicUsize;

use heaplapse_shm::layout::flag;

use super::malloc::{allocate, allocate_into, reallocate, release};
use crate::glibc::{self, Module, NewPlugin, imports, loaded, redirect, startup};
use crate::process::{self, LOCAL};
use crate::{config, patch};

type Hook = extern "C" fn(usize, usize, usize) -> usize;

macro_rules! direct {
    ($($real:ident = $name:ident($($argument:ident),*) $body:block)*) => {
        /// Hooks for the C library's allocator, where the program has another.
        const DIRECT: &[(&str, Hook)] = &[$({
            extern "C" fn hook(a: usize, b: usize, c: usize) -> usize {
                static ADDRESS: AtomicUsize = AtomicUsize::new(0);
                let Some(address) = glibc::own_function(&ADDRESS, stringify!($name).as_bytes()) else { return 0 };
                let [$($argument,)* ..] = [a, b, c];
                // SAFETY: the plugin's own call. Registers beyond its arguments are ignored.
                let $real = move || unsafe { core::mem::transmute::<usize, Hook>(address)(a, b, c) };
                $body
            }
            (stringify!($name), hook)
        }),*];
    };
}

direct! {
    real = malloc(size) { allocate(size, real) }
    real = calloc(count, each) { allocate(count.wrapping_mul(each), real) }
    real = realloc(old, size) { reallocate(old, size, real) }
    real = aligned_alloc(_alignment, size) { allocate(size, real) }
    real = memalign(_alignment, size) { allocate(size, real) }
    real = posix_memalign(place, _alignment, size) { allocate_into(place, size, real) }
    real = valloc(size) { allocate(size, real) }
    real = pvalloc(size) { allocate(size, real) }
    real = free(address) {
        release(address);
        real()
    }
    // It calls the program's `realloc`, and is counted there.
    real = reallocarray(_old) { real() }
}

/// # Safety
/// The loader must be the caller of the `calloc` that has returned `block`.
#[cold]
#[inline(never)]
pub(super) unsafe fn follow_loader(block: usize, count: usize, each: usize) {
    // SAFETY: the caller's promise.
    let Some(plugin) = (unsafe { loaded::follow_loader(block, count, each) }) else { return };
    if let Some(header) = process::recording() {
        for (module, link_map) in plugin.new_modules() {
            // SAFETY: it is not even relocated, so none of its code has run.
            if unsafe { patch::search::search(&module, header) } {
                LOCAL.shadow.watch(link_map);
            }
        }
    }
    if config::get().is_none() {
        return;
    }
    if !plugin.is_deep {
        // A recorder that came late is not among the modules in which symbols are looked up.
        if startup::get().is_some_and(startup::Modules::is_recorder_late)
            && plugin.new_modules().filter(|(module, _)| imports::bind_to_hooks(module).is_none()).count() > 0
        {
            process::raise(flag::PLUGIN_UNSEEN);
        }
        return;
    }
    let mut is_seen = !has_own_allocator(&plugin);
    for (module, _) in plugin.new_modules() {
        is_seen &= redirect::bind_imports(&module, |import| hook_for(&plugin, &module, import)).is_some();
    }
    if !is_seen {
        process::raise(flag::PLUGIN_UNSEEN);
    }
}

fn has_own_allocator(plugin: &NewPlugin) -> bool {
    let Some(modules) = startup::get() else { return false };
    plugin.dependencies().find(|module| module.defines(b"malloc")).is_some_and(|allocator| {
        [modules.libc(), modules.allocator()].iter().all(|known| !known.symbols.is_same_module(&allocator))
            && !patch::is_in_module(allocator.bias)
    })
}

fn hook_for(plugin: &NewPlugin, module: &Module, import: u32) -> Option<usize> {
    let modules = startup::get()?;
    let (own, name) = (&modules.recorder().symbols, module.symbols.name_of(import));
    let export = own.answer_to(&module.symbols, import)?;
    // Where no dependency has it, the loader goes on to the recorder by itself.
    let provider = plugin.dependencies().find(|found| found.answer_to(&module.symbols, import).is_some())?;
    let (next, is_glibcs) = (&modules.next_module(name)?.symbols, provider.is_libc_or_libpthread());
    if next.is_same_module(&provider) || (is_glibcs && next.is_libc_or_libpthread()) {
        return Some(own.address_of(export));
    }
    // A C++ runtime of the plugin's own calls `malloc`, and is counted there.
    if !is_glibcs {
        return None;
    }
    let direct = DIRECT.iter().find(|(hooked, _)| hooked.as_bytes() == name);
    if direct.is_none() {
        process::raise(flag::PLUGIN_UNSEEN);
    }
    direct.map(|&(_, hook)| hook as usize)
}
