//! What `heaplapse.h`, the crate `heaplapse-annotate` and the Python module call.
//!
//! A module that uses the first two has a table of null pointers, and an ELF note that says where. Names would not
//! do: they are stripped, and would need a library to link. Both ends are released, so the note's kind, the table's
//! layout and the exported name never change.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;

use crate::arch::Entry;
use crate::glibc::Module;
use crate::heap::pools;
use crate::{marks, sys};

const NOTE_NAME: &[u8] = b"heaplapse\0";
/// Its contents are the distance from them to the table, in 32 bits.
const NOTE_OF_TABLE: u32 = 1;

type Table = [AtomicUsize; 3];

entry!(unexported alloc, 2, on_alloc);

extern "C" fn on_alloc(address: usize, size: usize, entry: Entry) {
    pools::allocated(address, size, entry.caller());
}

extern "C" fn free(address: usize) {
    pools::freed(address);
}

/// A `length` of `usize::MAX` says that the name ends in a zero. Python finds this by name.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn heaplapse_mark_1(name: *const u8, length: usize) {
    // SAFETY: the program vouches for its string.
    unsafe { marks::set(name, length) };
}

/// Connects every module that is loaded. It takes the loader's lock.
pub(crate) fn fill_all() {
    Module::each(|module| {
        fill(&module);
        false
    });
}

/// The module must be mapped, but need not be relocated. Its code may be running.
pub(crate) fn fill(module: &Module) {
    let hooks = [alloc as *const (), free as *const (), heaplapse_mark_1 as *const ()];
    for note in module.notes().filter(|note| note.kind == NOTE_OF_TABLE && note.name == NOTE_NAME) {
        let Some(distance) = note.contents.first_chunk().map(|bytes| i32::from_ne_bytes(*bytes)) else {
            continue;
        };
        let address = sys::address_of(note.contents).wrapping_add_signed(distance as isize);
        let is_sound = module.segment_at(address).is_some_and(|(segment, protection)| {
            protection & sys::PROT_WRITE != 0 && address + size_of::<Table>() <= segment.end
        });
        if is_sound && address.is_multiple_of(align_of::<Table>()) {
            // SAFETY: it lies in the module's writable memory, and the note says what it is.
            let table = unsafe { &*(address as *const Table) };
            // Frees first, so that no block is counted whose free is then missed.
            table.iter().zip(hooks).rev().for_each(|(place, hook)| place.store(hook as usize, Release));
        }
    }
}
