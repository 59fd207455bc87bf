//! Calls that come before the loader has relocated the recorder.
//!
//! A library's IFUNC resolvers run as that library is relocated, and the recorder's turn is nearly the
//! last. Until then its tables of pointers hold offsets or zeros. A hook gets as far as
//! [`super::startup::get`] without them, and the recorder then relocates itself. The loader later
//! writes the same values again.

use super::link_map::{LinkMap, Rendezvous};
use super::module::Info;
use super::symbols::{DT_DEBUG, DT_RELA, DT_RELASZ, Relocation, dynamic_entries};
use super::{Module, Symbols};
use crate::arch::{self, ADDRESS_RELOCATIONS, RELATIVE_RELOCATION};

unsafe extern "C" {
    static _r_debug: Rendezvous;
}

/// Null until the recorder is relocated.
static mut RENDEZVOUS: *const Rendezvous = &raw const _r_debug;

/// The program's entry in the loader's list. From here on, the recorder is relocated.
#[inline(never)]
pub(super) fn first_link_map() -> Option<&'static LinkMap> {
    // SAFETY: only the loader writes it, and not while a hook runs. The compiler takes it for constant.
    let rendezvous = unsafe { (&raw const RENDEZVOUS).read_volatile().as_ref() };
    match rendezvous {
        // A program that has its own copy of `_r_debug` gets that filled last of all.
        Some(rendezvous) => rendezvous.first.or_else(first_by_auxiliary_vector),
        None => {
            relocate_own_pointers();
            first_by_auxiliary_vector().inspect(|first| bind_imports(first))
        }
    }
}

/// Must call nothing through a pointer, which includes `memcpy`.
#[inline(never)]
fn relocate_own_pointers() {
    let (bias, dynamic) = arch::own_header_and_dynamic_section();
    let (mut table, mut bytes) = (0, 0);
    // SAFETY: the recorder's own section.
    for [tag, value] in unsafe { dynamic_entries(dynamic) } {
        match tag {
            // Some releases of the loader have added the bias.
            DT_RELA => table = if value < bias { bias + value } else { value },
            DT_RELASZ => bytes = value,
            _ => {}
        }
    }
    for index in 0..bytes / size_of::<Relocation>() {
        // SAFETY: the recorder's own table. The places stay writable until the loader has been there.
        unsafe {
            let relocation = &*(table as *const Relocation).add(index);
            if relocation.kind == RELATIVE_RELOCATION {
                ((bias + relocation.offset) as *mut usize).write_volatile(bias + relocation.addend);
            }
        }
    }
}

#[inline(never)]
fn bind_imports(first: &'static LinkMap) {
    let (bias, dynamic) = arch::own_header_and_dynamic_section();
    // SAFETY: the recorder's own section.
    let own = unsafe { Symbols::new(bias, dynamic) };
    for relocation in own.relocations().filter(|relocation| ADDRESS_RELOCATIONS.contains(&relocation.kind)) {
        let mut modules = first.onwards().map(LinkMap::symbols);
        if let Some(address) =
            modules.find_map(|module| Some(module.address_of(module.answer_to(&own, relocation.symbol)?)))
        {
            // SAFETY: as in `relocate_own_pointers`.
            unsafe { ((bias + relocation.offset) as *mut usize).write_volatile(address + relocation.addend) };
        }
    }
}

/// Only for the time of relocation, when every call is on the stack that the kernel made.
#[inline(never)]
fn first_by_auxiliary_vector() -> Option<&'static LinkMap> {
    const AT_PHDR: usize = 3;
    const AT_PHENT: usize = 4;
    const AT_PHNUM: usize = 5;
    const AT_BASE: usize = 7;
    const SEGMENT_HEADER_BYTES: usize = 56;
    // SAFETY: the vector lies above every frame, has the first three in this order, and ends with a zero
    // tag as a dynamic section does. What they point to is mapped.
    unsafe {
        let mut place = arch::stack_pointer() as *const usize;
        let (segments, segment_count) = loop {
            match place.cast::<[usize; 6]>().read_volatile() {
                [AT_PHDR, segments, AT_PHENT, SEGMENT_HEADER_BYTES, AT_PHNUM, count] => {
                    break (segments, count as u16);
                }
                _ => place = place.add(1),
            }
        };
        let [_, loader] = dynamic_entries(place as usize).find(|&[tag, _]| tag == AT_BASE)?;
        let rendezvous = if loader != 0 {
            Module::new(&Info::of_header(loader)).find(b"_r_debug")?
        } else {
            // The loader was run by name.
            let program = Module::new(&Info::of_program(segments, segment_count)?);
            dynamic_entries(program.dynamic_section()?).find(|&[tag, _]| tag == DT_DEBUG)?[1]
        };
        (rendezvous as *const Rendezvous).as_ref()?.first
    }
}
