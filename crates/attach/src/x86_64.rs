//! x86-64: jumps, signal frames, and the system calls that newer processors lack.

use heaplapse_trace::Memory;

pub(crate) const PAGE: u64 = 4096;
/// It fills in where a thread-local variable lies from the thread pointer.
pub(crate) const THREAD_OFFSET_RELOCATION: u32 = object::elf::R_X86_64_TPOFF64;
/// The DWARF number of the return address, and how many general registers come before it.
pub(crate) const RETURN_ADDRESS: usize = 16;

pub(crate) const POLLING_CALLS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_poll, libc::SYS_select];
pub(crate) const BLOCKING_CALLS: &[i64] = &[libc::SYS_pause];

pub(crate) const JUMP_BYTES: usize = 5;
/// How far from a function its trampoline may be, which leaves room for what its first instructions refer to.
pub(crate) const REACH: u64 = 1 << 30;

pub(crate) fn jump(from: u64, to: u64) -> [u8; JUMP_BYTES] {
    let [a, b, c, d] = (to.wrapping_sub(from + JUMP_BYTES as u64) as u32).to_le_bytes();
    [0xe9, a, b, c, d]
}

/// It reaches any address, and changes no register.
pub(crate) fn far_jump(to: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &to.to_le_bytes()].concat()
}

/// A debugger's or a uprobe's would trap where nobody expects it, if it were moved.
pub(crate) fn starts_with_breakpoint(code: &[u8]) -> bool {
    const END_BRANCH: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    code.strip_prefix(END_BRANCH).unwrap_or(code).starts_with(&[0xcc])
}

/// The registers that a signal has interrupted, by DWARF number. `sp` is that with which its handler returns.
pub(crate) fn interrupted_registers(sp: u64, memory: &Memory) -> Option<[u64; RETURN_ADDRESS + 1]> {
    const CONTEXT: u64 = 40;
    const PLACES: [usize; RETURN_ADDRESS + 1] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    let context = memory.words(sp.wrapping_add(CONTEXT), PLACES.len()).ok()?;
    Some(PLACES.map(|place| context[place]))
}
