//! Whether a word that a frame pointer has led to can be a return address.

use super::cfi::Cfa;
use super::rules::describe;
use crate::arch::{self, Call, PAGE, register};
use crate::glibc::loaded::{self, Owner};
use crate::sys;

/// A function that sets its frame pointer does so within this many bytes, and keeps it for longer than a stride.
const PROLOGUE_BYTES: usize = 64;
const STRIDE: usize = 4;

/// The kernel does the reading, since `pc` may be anything.
pub(super) fn call_before(pc: usize) -> Option<Call> {
    let from_start_of_page = || {
        let missing = 8usize.checked_sub(pc % PAGE)?;
        sys::read_word(pc & !(PAGE - 1)).ok()?.checked_shl(8 * missing as u32)
    };
    arch::call_ending(sys::read_word(pc.checked_sub(8)?).ok().or_else(from_start_of_page)?)
}

/// Whether code without unwind tables can return to `pc`. Such code may leave its caller's frame pointer in place.
/// That frame is then found in place of its own, and gives itself away if it was called by name.
pub(super) fn can_return_to(pc: usize) -> bool {
    match call_before(pc) {
        None => false,
        Some(Call::Indirect) => true,
        Some(Call::Direct(offset)) => !loaded::owner_of(pc - 1)
            .is_some_and(|owner| sets_frame_pointer(&owner, pc.wrapping_add_signed(offset))),
    }
}

fn sets_frame_pointer(owner: &Owner, function: usize) -> bool {
    let frames =
        (0..PROLOGUE_BYTES).step_by(STRIDE).map_while(|at| describe(owner, function.checked_add(at)?));
    frames
        .take_while(|frame| frame.function_start == function)
        .any(|frame| matches!(frame.row.cfa, Cfa::Register(base, _) if usize::from(base) == register::BP))
}
