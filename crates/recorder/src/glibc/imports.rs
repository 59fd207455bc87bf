//! Points the imports of a running program at the hooks, as a preload would have, and back again.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::symbols::Relocation;
use super::{Module, redirect, startup};
use crate::arch::{ADDRESS_RELOCATIONS, LAZY_RELOCATION};
use crate::attach::detours;
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Binding {
    Hook,
    Real,
}

/// A function that a module imports, and that the recorder would stand in for.
struct Hooked {
    hook: usize,
    real: usize,
    /// Whether a lookup that has yet to be made would find the real one.
    is_certain: bool,
}

fn hooked(module: &Module, symbol: u32) -> Option<Hooked> {
    let modules = startup::get()?;
    let (own, name) = (&modules.recorder().symbols, module.symbols.name_of(symbol));
    let hook = own.address_of(own.answer_to(&module.symbols, symbol)?);
    let provider = modules.next_module(name)?;
    let real = provider.find(name)?;
    // Where the function itself jumps to the hook, its address stays the same, as does what `dlsym` finds.
    let is_needed = detours::around(real) == real && name != b"dlsym" && modules.is_first(name);
    let is_certain = provider.symbols.is_same_module(&module.symbols) || !module.defines(name);
    is_needed.then_some(Hooked { hook, real, is_certain })
}

/// For a plugin that is mapped but not yet relocated.
pub(crate) fn bind_to_hooks(module: &Module) -> Option<()> {
    redirect::bind_imports(module, |import| Some(hooked(module, import)?.hook))
}

/// The slot of a relocation, with the address that it has and the one that it is to get.
fn change(
    module: &Module,
    relocation: &Relocation,
    to: Binding,
) -> Option<(&'static AtomicUsize, usize, usize)> {
    let place = module.bias.wrapping_add(relocation.offset);
    let is_address = ADDRESS_RELOCATIONS.contains(&relocation.kind) && relocation.addend == 0;
    if !is_address
        || !place.is_multiple_of(size_of::<usize>())
        || module.segment_at(place)?.1 & sys::PROT_WRITE == 0
    {
        return None;
    }
    // SAFETY: it is an aligned word of the module's data.
    let slot = unsafe { AtomicUsize::from_ptr(place as *mut usize) };
    let bound = slot.load(Relaxed);
    // A lazy slot still points into its own module. Most others that do are of virtual functions.
    let is_inside = module.extent().contains(&bound);
    if is_inside && relocation.kind != LAZY_RELOCATION {
        return None;
    }
    let wanted = match (to, hooked(module, relocation.symbol)) {
        (Binding::Hook, Some(it)) if bound == it.real || (is_inside && it.is_certain) => it.hook,
        (Binding::Hook, None) => redirect::taken_over(module, relocation.symbol, bound)?,
        (Binding::Real, Some(it)) if bound == it.hook => it.real,
        _ => return None,
    };
    Some((slot, bound, wanted))
}

/// Other threads may be calling through the slots meanwhile, but none may be loading the module.
pub(crate) fn rebind(module: &Module, to: Binding) -> Option<()> {
    let modules = startup::get()?;
    if [modules.recorder(), modules.loader()].iter().any(|own| own.symbols.is_same_module(&module.symbols)) {
        return Some(());
    }
    let changes = || module.symbols.relocations().filter_map(|relocation| change(module, relocation, to));
    let apply = || {
        for (slot, bound, wanted) in changes() {
            // The program may assign to a variable that started as such an address.
            let _ = slot.compare_exchange(bound, wanted, Relaxed, Relaxed);
        }
    };
    let sealed = module.sealed_data();
    if changes().any(|(slot, ..)| sealed.contains(&sys::address_of(slot))) {
        return module.while_writable(sealed, apply);
    }
    apply();
    Some(())
}
