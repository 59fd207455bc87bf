//! A stack of the recorder's own for work that re-entry takes, since a handler's stack can be tiny.

use core::cell::Cell;
use core::ptr::NonNull;

use crate::arch::{self, register};
use crate::memory;
use crate::sys::HeldSignals;
use crate::unwind::Registers;

/// Several times what the work takes. Only the pages that it touches become resident.
const BYTES: usize = 32 << 10;

/// One thread's, made at its first use.
#[derive(Default)]
pub(super) struct SpareStack(Cell<Option<NonNull<u8>>>);

impl SpareStack {
    /// Runs `work`, which must call no hook, and gives it the registers of the stack that it has left.
    /// It stays on that one where signals can't be held or there is no memory.
    #[inline(never)]
    pub(super) fn run(&self, held: &HeldSignals, work: &mut dyn FnMut(&Registers)) {
        if self.0.get().is_none() && held.is_in_force() {
            self.0.set(memory::permanent(BYTES));
        }
        let mut registers = [0; register::COUNT];
        arch::capture(&mut registers);
        match self.0.get().filter(|_| held.is_in_force()) {
            // SAFETY: it is this thread's, and neither a handler nor a hook can come to use it too.
            Some(stack) => unsafe {
                arch::run_on_stack(stack.addr().get() + BYTES, &mut || work(&registers))
            },
            None => work(&registers),
        }
    }

    pub(super) fn take_over(&self, other: &Self) {
        self.0.set(other.0.get());
    }
}
