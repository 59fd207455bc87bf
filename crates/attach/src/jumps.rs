//! Writes the jumps at the start of an allocator's functions, and takes them out again.

use std::collections::HashSet;

use heaplapse_shm::control::JUMP_WORDS;
use heaplapse_trace::Memory;

use crate::Error;
use crate::arch::JUMP_BYTES;
use crate::visit::{Try, Visit};

/// A change of a function's first bytes.
pub(crate) struct Jump {
    pub(crate) address: u64,
    pub(crate) original: [u8; JUMP_BYTES],
    pub(crate) code: [u8; JUMP_BYTES],
    /// The instructions that it overlaps take this many bytes.
    pub(crate) moved_bytes: u64,
}

pub(crate) fn code_in(word: u64) -> [u8; JUMP_BYTES] {
    std::array::from_fn(|index| word.to_le_bytes()[index])
}

impl Jump {
    /// Those that the recorder has listed.
    pub(crate) fn all_in(output: &[u64]) -> impl Iterator<Item = Self> {
        output.as_chunks::<JUMP_WORDS>().0.iter().map(|&[address, moved_bytes, code, original]| Self {
            address,
            original: code_in(original),
            code: code_in(code),
            moved_bytes,
        })
    }

    fn inner_addresses(&self) -> impl Iterator<Item = u64> {
        (1..self.moved_bytes.min(u8::MAX.into())).map(|offset| self.address.wrapping_add(offset))
    }
}

/// Writes them at a moment when no thread is part of the way through the instructions that they replace.
pub(crate) fn put_in(visit: &mut Visit, jumps: &[Jump]) -> Result<(), Error> {
    if jumps.is_empty() {
        return Ok(());
    }
    let inner: HashSet<u64> = jumps.iter().flat_map(Jump::inner_addresses).collect();
    let is_inside = |pc: &u64| inner.contains(pc);
    visit.at_standstill(|mut all| {
        if all.has_thread(|held, process, unwinder| {
            unwinder.stack(held.registers(), process).frames.iter().any(is_inside)
        }) {
            return Ok(Try::Again(
                "some thread was always at the start of the allocator, or there were too many",
            ));
        }
        let memory = &all.process.memory;
        for jump in jumps {
            let code = memory.bytes(jump.address, JUMP_BYTES)?;
            if code != jump.original && code != jump.code {
                return Err(Error::Patched);
            }
        }
        jumps.iter().try_for_each(|jump| memory.write(jump.address, &jump.code))?;
        Ok(Try::Done(()))
    })
}

/// All threads must be stopped. None can be inside a jump, which is one instruction.
pub(crate) fn take_out(jumps: &[Jump], memory: &Memory) -> Result<(), Error> {
    for jump in jumps.iter().rev() {
        // Its module may be gone. Or another tool has put its own there, and moved ours.
        if memory.bytes(jump.address, JUMP_BYTES).is_ok_and(|code| code == jump.code) {
            memory.write(jump.address, &jump.original)?;
        }
    }
    Ok(())
}
