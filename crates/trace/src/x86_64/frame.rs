//! x86-64: the vector registers, and the signal frame from which the kernel restores a whole thread.

use std::arch::x86_64::__cpuid_count;
use std::io;
use std::ops::Range;

use super::Registers;
use crate::{Memory, memory, system};

const NT_X86_XSTATE: usize = 0x202;
/// The part of an XSAVE area that is left to software, where a signal frame describes the area.
const DESCRIPTION: Range<usize> = 464..512;
/// The features that are not in their initial state.
const FEATURES: Range<usize> = 512..520;
/// x87, SSE and the header.
const SMALLEST: usize = 576;
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];

/// An XSAVE area in the standard format.
pub(crate) struct ExtendedState(Vec<u8>);

impl ExtendedState {
    pub(crate) fn of(tid: u32) -> io::Result<Self> {
        system::register_set(tid, NT_X86_XSTATE).map(Self)
    }

    pub(crate) fn apply(&self, tid: u32) -> io::Result<()> {
        system::set_register_set(tid, NT_X86_XSTATE, &self.0)
    }

    pub(crate) fn words(&self) -> Vec<u64> {
        memory::words(&self.0).collect()
    }

    /// The kernel refuses an area that is larger than the thread's own, which lacks AMX until it is used.
    fn for_signal_frame(&self) -> Vec<u8> {
        const X87_AND_SSE: u64 = 3;
        let features = memory::words(&self.0[FEATURES]).sum::<u64>() | X87_AND_SSE;
        let ends = (2..64).filter(|feature| features >> feature & 1 != 0).map(end_of_feature);
        let size = ends.fold(SMALLEST, usize::max).min(self.0.len());
        let mut area = self.0[..size].to_vec();
        let description = [MAGIC[0], size as u32 + 4, features as u32, (features >> 32) as u32, size as u32];
        area[DESCRIPTION].fill(0);
        area[DESCRIPTION][..20].copy_from_slice(object::pod::bytes_of_slice(&description));
        area.extend(MAGIC[1].to_ne_bytes());
        area
    }
}

#[allow(unsafe_code, unused_unsafe, reason = "newer compilers know it to be safe")]
fn end_of_feature(feature: u32) -> usize {
    // SAFETY: every x86-64 processor has the instruction.
    let leaf = unsafe { __cpuid_count(0xd, feature) };
    (leaf.ebx + leaf.eax) as usize
}

/// `struct rt_sigframe`.
pub(crate) struct SignalFrame {
    /// `struct sigcontext`, up to its pointer to the extended state.
    context: [u64; 23],
    mask: u64,
    extended: Vec<u8>,
}

impl SignalFrame {
    pub(crate) fn new(registers: &Registers, extended: &ExtendedState, mask: u64) -> Self {
        let it = &registers.0;
        // A return from a signal restarts no call, so the thread goes back to make it again.
        let (rax, rip) = (if registers.is_blocked() { it.orig_rax } else { it.rax }, registers.next_pc());
        let segments = it.cs | it.ss << 48;
        let context = [
            it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15, it.rdi, it.rsi, it.rbp, it.rbx,
            it.rdx, rax, it.rcx, it.rsp, rip, it.eflags, segments, 0, 0, 0, 0,
        ];
        Self { context, mask, extended: extended.for_signal_frame() }
    }

    /// Returns where it starts, which is with `return_address`, and aligned as at a function's entry.
    pub(crate) fn write_below(&self, top: u64, return_address: u64, memory: &Memory) -> io::Result<u64> {
        /// It has extended state and a stack segment.
        const FLAGS: u64 = 7;
        /// The kernel ignores a signal stack with invalid flags, and so keeps the thread's own.
        const SAME_SIGNAL_STACK: [u64; 3] = [0, 0x7f, 0];
        let extended = top.wrapping_sub(self.extended.len() as u64) & !63;
        let (reserved, signal_info) = ([0; 8], [0; 16]);
        let words = [
            &[return_address, FLAGS, 0][..],
            &SAME_SIGNAL_STACK,
            &self.context,
            &[extended],
            &reserved,
            &[self.mask],
            &signal_info,
        ]
        .concat();
        let start = (extended.wrapping_sub(8 * words.len() as u64) & !15).wrapping_sub(8);
        memory.write(extended, &self.extended)?;
        memory.write_words(start, &words)?;
        Ok(start)
    }
}
