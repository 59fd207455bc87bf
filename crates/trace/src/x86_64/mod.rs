//! x86-64: registers, and the conventions of calls.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("tracing supports only x86-64");

mod frame;

use std::io;

pub(crate) use self::frame::{ExtendedState, SignalFrame};
use crate::{Call, Memory, system};

/// A function may keep data this far below its stack pointer.
pub const RED_ZONE: u64 = 128;
/// `mov rax, 15; syscall`, to which a signal handler returns.
pub const SIGNAL_RETURN_CODE: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Calls that a stop makes fail, and that newer processors lack.
pub(crate) const FAILING_CALLS: &[i64] = &[libc::SYS_epoll_wait];

/// Makes a system call, adds what it has moved to the count so far, and goes on as if that were the
/// result of the program's own call. The stack has [`Registers::saved_for_rest`].
#[rustfmt::skip]
pub(crate) const REST_OF_TRANSFER: &[u8] = &[
    0x0f, 0x05,       // syscall
    0x48, 0x85, 0xc0, // test rax, rax
    0x79, 0x02,       // jns +2
    0x31, 0xc0,       // xor eax, eax
    0x59,             // pop rcx
    0x48, 0x01, 0xc8, // add rax, rcx
    0x5e,             // pop rsi
    0x5a,             // pop rdx
    0x41, 0x5a,       // pop r10
    0x9d,             // popf
    0x59,             // pop rcx
    0x5c,             // pop rsp
    0xff, 0xe1,       // jmp rcx
];

const SYSCALL_BYTES: u64 = 2;
/// The kernel's own results for a call that it will restart: from `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_UNLESS_HANDLED: i64 = -514;
const NO_CALL: u64 = u64::MAX;

/// A thread's general registers.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    /// The DWARF number of the stack pointer.
    pub const SP: usize = 7;

    pub(crate) fn of(tid: u32) -> io::Result<Self> {
        system::registers(tid).map(Self)
    }

    pub(crate) fn apply(&self, tid: u32) -> io::Result<()> {
        system::set_registers(tid, &self.0)
    }

    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// The thread's control block. Its thread-local storage lies just below.
    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// All of them but the program counter, by DWARF number.
    pub fn words(&self) -> [u64; 16] {
        let it = &self.0;
        [
            it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp, it.r8, it.r9, it.r10, it.r11,
            it.r12, it.r13, it.r14, it.r15,
        ]
    }

    /// The system call that the thread is in or just leaving, and its result so far.
    pub fn system_call(&self) -> Option<(Call, i64)> {
        /// Calls of 32-bit code have other numbers.
        const CODE_SEGMENT_64: u64 = 0x33;
        let it = &self.0;
        let call =
            Call { number: it.orig_rax as i64, arguments: [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9] };
        (call.number >= 0 && it.cs == CODE_SEGMENT_64).then_some((call, self.result()))
    }

    /// Whether it was blocked in a system call, and will go back to that.
    pub fn is_blocked(&self) -> bool {
        self.system_call().is_some_and(|(_, result)| RESTARTS.contains(&result))
    }

    /// Where it goes on, unless a signal comes.
    pub fn next_pc(&self) -> u64 {
        if self.is_blocked() { self.pc().wrapping_sub(SYSCALL_BYTES) } else { self.pc() }
    }

    pub(crate) fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub(crate) fn with_result(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }

    pub(crate) fn restart_unless_handled(&mut self) {
        *self = self.with_result(RESTART_UNLESS_HANDLED);
    }

    /// For a thread that is entering a system call.
    pub(crate) fn making(mut self, call: Call) -> Self {
        let it = &mut self.0;
        it.orig_rax = call.number as u64;
        [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9] = call.arguments;
        self
    }

    /// Outside any system call, as after the `ret` to `address` with the stack pointer at `place`.
    pub(crate) fn returned_to(mut self, address: u64, place: u64) -> Self {
        self.0.rip = address;
        self.0.rsp = place + 8;
        self.0.orig_rax = NO_CALL;
        self
    }

    /// At the start of `function`, whose return address lies at `place`.
    pub(crate) fn calling(mut self, function: u64, arguments: &[u64], place: u64) -> Self {
        const DIRECTION_AND_ALIGNMENT_CHECK: u64 = 1 << 10 | 1 << 18;
        let it = &mut self.0;
        [it.rdi, it.rsi, it.rdx, it.rcx, it.r8, it.r9] = Call::new(0, arguments).arguments;
        it.rip = function;
        it.rsp = place;
        it.eflags &= !DIRECTION_AND_ALIGNMENT_CHECK;
        self
    }

    /// What [`REST_OF_TRANSFER`] takes off the stack.
    pub(crate) fn saved_for_rest(&self) -> [u64; 7] {
        let it = &self.0;
        [it.rax, it.rsi, it.rdx, it.r10, it.eflags, it.rip, it.rsp]
    }

    /// For a thread that is blocked in [`REST_OF_TRANSFER`].
    pub(crate) fn before_rest_of_transfer(mut self, memory: &Memory) -> Option<Self> {
        while self.is_blocked()
            && memory.bytes(self.next_pc(), REST_OF_TRANSFER.len()).ok()? == REST_OF_TRANSFER
        {
            let it = &mut self.0;
            let [_, rsi, rdx, r10, _, rip, rsp] = memory.words(it.rsp, 7).ok()?.try_into().ok()?;
            (rsp > it.rsp).then_some(())?;
            [it.rsi, it.rdx, it.r10, it.rip, it.rsp] = [rsi, rdx, r10, rip, rsp];
        }
        Some(self)
    }

    /// As if interrupted in the system call of [`REST_OF_TRANSFER`], which lies at `code`.
    pub(crate) fn in_rest_of_transfer(self, code: u64, sp: u64, rest: Call) -> Self {
        let mut registers = self.making(rest).with_result(RESTART_UNLESS_HANDLED);
        registers.0.rip = code + SYSCALL_BYTES;
        registers.0.rsp = sp;
        registers
    }
}
