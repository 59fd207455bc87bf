//! One stopped thread.

use std::io;

use crate::system::{self, Order, Stop};
use crate::{Error, Registers, Tracer, arch, interrupted};

/// It runs on when this is dropped, with any signal that it was about to get.
pub struct Held<'a> {
    pub(crate) tracer: &'a Tracer<'a>,
    pub(crate) tid: u32,
    pub(crate) stop: Stop,
    pub(crate) registers: Registers,
}

impl<'a> Held<'a> {
    pub(crate) fn new(tracer: &'a Tracer<'a>, tid: u32, stop: Stop) -> io::Result<Self> {
        let mut held = Self { tracer, tid, stop, registers: Registers::of(tid)? };
        // A process that was stopped before has had its calls cut short by that.
        if !matches!(stop, Stop::Group | Stop::Exec) {
            let _ = interrupted::make_up(&mut held);
        }
        Ok(held)
    }

    pub fn tid(&self) -> u32 {
        self.tid
    }

    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    /// The same, but as in the program's own call where the thread is finishing a transfer for an earlier stop.
    pub fn program_registers(&self) -> Registers {
        self.registers.before_rest_of_transfer(self.tracer.memory).unwrap_or(self.registers)
    }

    /// The content of its vector registers, where pointers can be too.
    pub fn vector_words(&self) -> Result<Vec<u64>, Error> {
        Ok(arch::ExtendedState::of(self.tid)?.words())
    }

    /// Whether its process is stopped anyway, as by Ctrl-Z.
    pub fn is_suspended(&self) -> bool {
        self.stop == Stop::Group
    }

    /// Its seccomp filters, each instruction as one word. Reading them takes `CAP_SYS_ADMIN`.
    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<u64>>> {
        (0..).map_while(|index| system::seccomp_filter(self.tid, index).transpose()).collect()
    }

    /// Whether it would be the same thread after a detour. A signal must be delivered first, and the kernel
    /// can abort a restartable sequence only if it finds the thread there.
    pub fn can_be_borrowed(&self) -> bool {
        self.stop == Stop::Interrupt && self.is_in_restartable_sequence() != Some(true)
    }

    fn is_in_restartable_sequence(&self) -> Option<bool> {
        let (memory, area) = (self.tracer.memory, system::rseq_area(self.tid).ok()?);
        let sequence = memory.word(area.wrapping_add(8)).ok()?;
        let [_, start, length] = memory.words(sequence, 3).ok()?.try_into().ok()?;
        Some(self.registers.pc().wrapping_sub(start) < length)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let _ = system::order(self.tid, Order::Detach(self.stop.signal()));
    }
}
