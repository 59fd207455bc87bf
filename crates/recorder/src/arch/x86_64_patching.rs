//! x86-64: the code that leads from a patched function to its hook, and from there back into the function.

use core::arch::asm;

use super::Caller;

pub(crate) const JUMP_BYTES: usize = 5;
pub(crate) const STUB_BYTES: usize = 24;
/// A trampoline this near to its function can reach all that the function does, in any usual module.
pub(crate) const REACH: usize = 1 << 30;

/// No code lies that high, so a return address has room for a frame's number from this bit on.
const FRAME_SHIFT: u32 = 56;

impl Caller {
    /// The same, as the start of a stack that has one of [`heaplapse_shm::note::allocator_frame`] innermost.
    /// It is only for finding a site, which is then another one than without.
    #[inline(always)]
    pub(crate) fn through(self, frame: Innermost) -> Self {
        Self { pc: self.pc | frame.0, ..self }
    }

    /// Undoes [`Self::through`].
    #[inline(always)]
    pub(crate) fn apart(self) -> (Self, Option<u32>) {
        let frame = (self.pc >> FRAME_SHIFT) as u32;
        (Self { pc: self.pc & ((1 << FRAME_SHIFT) - 1), ..self }, (frame != 0).then_some(frame))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Innermost(usize);

impl Innermost {
    pub(crate) const fn new(frame: u32) -> Self {
        Self((frame as usize) << FRAME_SHIFT)
    }
}

/// A word that a stub passes in a vector register, since a function's own arguments may take all the others.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Passed(f64);

impl Passed {
    #[inline(always)]
    pub(crate) fn word(self) -> usize {
        self.0.to_bits() as usize
    }
}

/// Like [`super::Entry`], for a [`stub`].
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PatchedEntry {
    sp: Passed,
    bp: Passed,
}

impl PatchedEntry {
    #[inline(always)]
    pub(crate) fn caller(self) -> Caller {
        Caller {
            // SAFETY: on entry the stack pointer points at the return address.
            pc: unsafe { *(self.sp.word() as *const usize) },
            sp: self.sp.word() + 8,
            bp: self.bp.word(),
        }
    }
}

/// Code that jumps to the hook whose address lies `hook` bytes from its start. After the function's arguments
/// it passes a [`PatchedEntry`], and as [`Passed`] the word that lies `word` bytes from its start.
pub(crate) fn stub(hook: usize, word: usize) -> [u8; STUB_BYTES] {
    // movq xmm0, rsp; movq xmm1, rbp; movq xmm2, [word]
    load_and_jump(b"\x66\x48\x0f\x6e\xc4\x66\x48\x0f\x6e\xcd\xf3\x0f\x7e\x15", word, hook)
}

/// Like [`stub`], for a function of at most three arguments. The hook gets only the word, as its fourth.
pub(crate) fn short_stub(hook: usize, word: usize) -> [u8; STUB_BYTES] {
    // mov rcx, [word]
    load_and_jump(b"\x48\x8b\x0d", word, hook)
}

fn load_and_jump(load: &[u8], word: usize, hook: usize) -> [u8; STUB_BYTES] {
    const TRAP: u8 = 0xcc;
    let (mut code, mut end) = ([TRAP; STUB_BYTES], 0);
    for (instruction, operand) in [(load, word), (b"\xff\x25", hook)] {
        code[end..end + instruction.len()].copy_from_slice(instruction);
        end += instruction.len() + size_of::<u32>();
        code[end - size_of::<u32>()..end].copy_from_slice(&((operand - end) as u32).to_le_bytes());
    }
    code
}

/// `None` where it is too far.
pub(crate) fn jump(from: usize, to: usize) -> Option<[u8; JUMP_BYTES]> {
    let [a, b, c, d] = i32::try_from(to.wrapping_sub(from + JUMP_BYTES) as isize).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// Whether the processor checks return addresses. A trampoline makes a call by a push and a jump.
pub(crate) fn has_shadow_stack() -> bool {
    let mut pointer = 0usize;
    // SAFETY: only reads a register, and does nothing where there is no shadow stack.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer != 0
}
