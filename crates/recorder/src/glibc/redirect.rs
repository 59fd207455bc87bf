//! Steers calls to the recorder, or away from it, where preloading alone does not.
//!
//! It edits the importing module, an allocator's symbol table or the recorder's own, and never the C
//! library's: Open MPI and UCX look `munmap` up there and overwrite the code that they find.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicUsize};

use super::symbols::{HIDDEN_VERSION, Symbol};
use super::{Module, startup};
use crate::arch::ADDRESS_RELOCATIONS;

/// Edited symbols and the values that they had, for the recorder's own lookups.
static EDITS: [[AtomicUsize; 2]; 256] = [const { [const { AtomicUsize::new(0) }; 2] }; 256];
static EDITS_USED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn original_value(symbol: *mut Symbol) -> usize {
    // SAFETY: the symbol is in a loaded table, and its value is an aligned word.
    let value = unsafe { AtomicUsize::from_ptr(&raw mut (*symbol).value) }.load(Acquire);
    let mut edits = EDITS.iter().take(EDITS_USED.load(Acquire));
    edits
        .find(|[edited, _]| edited.load(Acquire) == symbol as usize)
        .map_or(value, |[_, old]| old.load(Relaxed))
}

/// From now on the loader binds the module's `name` to `hook`. The table must be writable.
fn point_at(module: &Module, name: &[u8], hook: usize) -> Option<()> {
    const FUNCTION: u8 = 2;
    let symbol = module.symbols.symbol(module.symbols.index_of(name)?);
    // SAFETY: as in `original_value`; the caller has made the table writable.
    let value = unsafe {
        ((*symbol).info & 0xf == FUNCTION).then(|| AtomicUsize::from_ptr(&raw mut (*symbol).value))
    }?;
    let [edited, old] = EDITS.get(EDITS_USED.fetch_add(1, Release))?;
    old.store(value.load(Relaxed), Relaxed);
    edited.store(symbol as usize, Release);
    value.store(hook.wrapping_sub(module.bias), Release);
    Some(())
}

/// Makes the loader bind a module's imports to the addresses that `choose` gives for their indexes,
/// whether it does so at once or at the first call. `None` means that the module cannot be changed.
pub(crate) fn bind_imports(module: &Module, choose: impl Fn(u32) -> Option<usize>) -> Option<()> {
    const HIDDEN: u8 = 2;
    let mut chosen = module.symbols.imports().filter_map(|index| Some((index, choose(index)?))).peekable();
    if chosen.peek().is_none() {
        return Some(());
    }
    module.while_writable(module.symbols.table(), || {
        for (index, address) in chosen {
            let symbol = module.symbols.symbol(index);
            // SAFETY: the table is writable meanwhile. The loader takes a hidden symbol's value from the
            // module itself, and no other module's lookup finds it.
            unsafe {
                (*symbol).value = address.wrapping_sub(module.bias);
                AtomicU8::from_ptr(&raw mut (*symbol).visibility).store(HIDDEN, Release);
            }
        }
    })
}

/// Rewrites the addresses that the loader has filled in, as in the GOT, to those that `choose` gives for
/// a symbol's index and the present address. The module must be relocated.
pub(crate) fn rewrite_slots(module: &Module, choose: impl Fn(u32, usize) -> Option<usize>) {
    for relocation in module.symbols.relocations().filter(|found| ADDRESS_RELOCATIONS.contains(&found.kind)) {
        let slot = module.bias.wrapping_add(relocation.offset);
        // SAFETY: the loader has written a word there.
        let bound = unsafe { (slot as *const usize).read_unaligned() };
        if let Some(address) = choose(relocation.symbol, bound) {
            // SAFETY: as above, and the slot is writable meanwhile.
            let write = || unsafe { (slot as *mut usize).write_unaligned(address) };
            module.while_writable(slot..slot + size_of::<usize>(), write);
        }
    }
}

/// Passes the name and the address of each hook to its argument.
type EachHook = fn(&mut dyn FnMut(&[u8], usize));

/// Sends every call of these functions of an allocator other than glibc's to their hooks, whether it is
/// bound yet or not. The recorder cannot export them: programs test for `mallocx` to see whether
/// jemalloc is there. The allocator's own calls of those that `stays_direct` picks pass no hook.
pub(crate) fn take_over(each_hook: EachHook, stays_direct: fn(&[u8]) -> bool) -> Option<()> {
    let modules = startup::get()?;
    let allocator =
        Some(modules.allocator()).filter(|&allocator| !core::ptr::eq(allocator, modules.libc()))?;
    // A hook passes its call on to the first definition. If that were a wrapper's, it would come back.
    let is_allocators = |name: &[u8]| {
        allocator.defines(name)
            && modules.next_module(name).is_some_and(|first| core::ptr::eq(first, allocator))
    };
    allocator.while_writable(allocator.symbols.table(), || {
        each_hook(&mut |name, hook| {
            if is_allocators(name) {
                point_at(allocator, name, hook);
            }
        });
    })?;
    rewrite_slots(allocator, |symbol, bound| {
        let name = allocator.symbols.name_of(symbol);
        // A lazy slot still points into its own module.
        (stays_direct(name) && allocator.contains(bound) && modules.is_first(name))
            .then(|| modules.next(name).map(|(_, address)| address))?
            .filter(|&address| address != bound)
    });
    for module in modules.all().iter().filter(|&module| !core::ptr::eq(module, allocator)) {
        rewrite_slots(module, |symbol, bound| taken_over(module, symbol, bound));
    }
    Some(())
}

/// The hook for an import that was bound to the allocator before [`take_over`].
pub(super) fn taken_over(module: &Module, symbol: u32, bound: usize) -> Option<usize> {
    let allocator = startup::get()?.allocator();
    if !allocator.contains(bound) || allocator.symbols.is_same_module(&module.symbols) {
        return None;
    }
    let export = allocator.symbols.symbol(allocator.symbols.answer_to(&module.symbols, symbol)?);
    // SAFETY: the symbol is in the table.
    let value = unsafe { (*export).value };
    (value != original_value(export)).then(|| allocator.bias.wrapping_add(value))
}

/// Takes back each hook that has nothing to pass its calls on to, such as `operator new` in a C program,
/// so that a plugin binds as it would alone. Most programs open none, and never pay for this.
pub(super) fn withdraw_unbacked_hooks() -> Option<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    let modules = startup::get().filter(|_| !DONE.swap(true, Relaxed))?;
    let own = &modules.recorder().symbols;
    modules.recorder().while_writable(own.table(), || {
        let is_unbacked =
            |name: &[u8]| !name.starts_with(b"heaplapse_") && modules.next_module(name).is_none();
        for index in own.exports().filter(|&index| is_unbacked(own.name_of(index))) {
            // SAFETY: the table is writable meanwhile. The loader passes over a symbol without a value.
            unsafe { (*own.symbol(index)).value = 0 };
        }
    })
}

/// Makes the recorder offer the functions that this release of glibc has, and no others: a program that
/// tests for one must get the answer that it gets alone.
pub(crate) fn match_release() -> Option<()> {
    let modules = startup::get()?;
    let (recorder, libc) = (modules.recorder(), modules.libc());
    let others = || modules.all().iter().filter(|&module| !core::ptr::eq(module, recorder));
    if !libc.defines(b"close_range") {
        // Before glibc 2.34, weak references have found hooks for which there is no function.
        for module in others() {
            let is_unbacked = |symbol| modules.next_module(module.symbols.name_of(symbol)).is_none();
            rewrite_slots(module, |symbol, bound| {
                (recorder.contains(bound) && is_unbacked(symbol)).then_some(0)
            });
        }
        withdraw_unbacked_hooks();
    }
    // These have a hidden version, so only programs that are built for a newer glibc find them by themselves.
    const RECENT: [&[u8]; 2] = [b"pidfd_spawn", b"pidfd_spawnp"];
    if !libc.defines(RECENT[0]) {
        return Some(());
    }
    let own = &recorder.symbols;
    let version_table = own.version_word(0)? as usize..own.version_word(own.count())? as usize;
    recorder.while_writable(version_table, || {
        for word in RECENT.iter().filter_map(|name| own.version_word(own.export_where(name, |_| true)?)) {
            // SAFETY: the table is writable meanwhile.
            unsafe { AtomicU16::from_ptr(word) }.fetch_and(!HIDDEN_VERSION, Relaxed);
        }
    })?;
    for module in others() {
        let hook_for = |symbol| {
            let name = (!module.symbols.has_version(symbol)).then(|| module.symbols.name_of(symbol))?;
            (RECENT.contains(&name) && modules.is_first(name)).then(|| recorder.find(name))?
        };
        if module.symbols.imports().any(|symbol| hook_for(symbol).is_some()) {
            rewrite_slots(module, |symbol, _| hook_for(symbol));
        }
    }
    Some(())
}
