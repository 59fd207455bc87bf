//! Calls in a stopped thread.
//!
//! The thread's whole state is first written to its stack as a signal frame. Between calls it is *parked*
//! before the C library's code for returning from a signal, and each function returns to that code. So
//! without a tracer it restores itself. With one it never gets that far: the system call is turned into
//! another, and in the end ptrace restores it, which unlike a signal keeps the remaining time of a sleep.

use std::io;

use crate::arch::{ExtendedState, SignalFrame};
use crate::system::{self, Order, Stop};
use crate::{Call, Error, Held, RED_ZONE, Registers};

/// Calls run on a stack of their own, since the thread's may be tiny. Their data lies there too.
const STACK_BYTES: u64 = 2 << 20;
/// The part that is kept for the calls themselves.
const CALL_BYTES: u64 = 256 << 10;
/// These kill a thread that causes one while it is blocked.
const FAULTS: [i32; 6] =
    [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];
const HARMLESS: Call = Call { number: libc::SYS_getpid, arguments: [0; 6] };

fn all_signals_but_faults() -> u64 {
    FAULTS.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1)))
}

/// What becomes of a system call that a function is about to make.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Step {
    Make,
    MakeInstead(Call),
    Fail {
        errno: i32,
    },
    /// The function is left where it is, and never goes on.
    Abandon,
}

/// Sees the system calls of a function.
pub trait Watcher {
    fn before(&mut self, call: &Call) -> Step;
    /// `call` is the one that was made.
    fn after(&mut self, _call: &Call, _result: i64) {}
}

/// The thread is put back as it was when this is dropped.
pub struct Borrowed<'a> {
    held: Held<'a>,
    extended: ExtendedState,
    mask: u64,
    /// Where the thread goes without a tracer.
    frame: SignalFrame,
    parked: Registers,
    /// How it was parked at first, on its own stack.
    parked_at_home: Registers,
    /// The start of the stack's mapping, once it is there.
    stack: Option<u64>,
    /// The part of the stack above this is in use.
    top: u64,
}

impl<'a> Borrowed<'a> {
    /// The system calls that borrowing makes in the thread, which its seccomp filters must allow.
    pub fn own_calls() -> [(&'static str, Call); 4] {
        let unmap = Call::new(libc::SYS_munmap, &[0, STACK_BYTES]);
        let restore = Call::new(libc::SYS_rt_sigreturn, &[]);
        [("mmap", Self::map_stack()), ("munmap", unmap), ("getpid", HARMLESS), ("rt_sigreturn", restore)]
    }

    fn map_stack() -> Call {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        Call::new(libc::SYS_mmap, &[0, STACK_BYTES, access as u64, flags as u64, u64::MAX])
    }

    /// `signal_return` is where the process has [`crate::SIGNAL_RETURN_CODE`]. The thread's stack must have
    /// room for a signal, and it must have no shadow stack.
    pub fn new(held: Held<'a>, signal_return: u64) -> Result<Self, Error> {
        if !held.tracer.memory.is_of(held.tid) {
            return Err(Error::Gone);
        }
        if !held.can_be_borrowed() {
            return Err(Error::Busy);
        }
        let (tid, registers) = (held.tid, held.registers);
        let (extended, mask) = (ExtendedState::of(tid)?, system::signal_mask(tid)?);
        let frame = SignalFrame::new(&registers, &extended, mask);
        let place = frame.write_below(registers.sp().wrapping_sub(RED_ZONE), 0, held.tracer.memory)?;
        let parked = registers.returned_to(signal_return, place);
        parked.apply(tid)?;

        let mut thread =
            Self { held, extended, mask, frame, parked, parked_at_home: parked, stack: None, top: 0 };
        system::set_signal_mask(tid, all_signals_but_faults())?;
        let stack = thread.system_call(Self::map_stack())?.map_err(Error::Io)?;
        thread.stack = Some(stack);
        thread.top = stack + STACK_BYTES;
        Ok(thread)
    }

    pub fn tid(&self) -> u32 {
        self.held.tid
    }

    /// Those of the program.
    pub fn registers(&self) -> &Registers {
        &self.held.registers
    }

    /// Gives the address of room for the data of a call.
    pub fn reserve(&mut self, bytes: usize) -> Result<u64, Error> {
        let address = self.top.saturating_sub(bytes as u64) & !15;
        if self.stack.is_none_or(|stack| address < stack + CALL_BYTES) {
            return Err(Error::Io(io::ErrorKind::OutOfMemory.into()));
        }
        self.top = address;
        Ok(address)
    }

    /// Copies such data into the process, and gives its address.
    pub fn place(&mut self, bytes: &[u8]) -> Result<u64, Error> {
        let address = self.reserve(bytes.len())?;
        self.held.tracer.memory.write(address, bytes)?;
        Ok(address)
    }

    /// Should the tracer die, the thread calls `function` before it restores itself. The last one comes first.
    pub fn call_if_abandoned(&mut self, function: u64, arguments: &[u64]) -> Result<(), Error> {
        let (memory, signal_return) = (self.held.tracer.memory, self.parked.pc());
        let after = self.frame.write_below(self.top, signal_return, memory)?;
        let calling = self.parked.calling(function, arguments, after);
        self.frame = SignalFrame::new(&calling, &self.extended, all_signals_but_faults());
        self.top = self.frame.write_below(after, 0, memory)?;
        self.parked = self.parked.returned_to(signal_return, self.top);
        Ok(self.parked.apply(self.tid())?)
    }

    /// The inner error is that of the call.
    pub fn system_call(&mut self, call: Call) -> Result<io::Result<u64>, Error> {
        self.run_to_system_call()?;
        Ok(match self.make_and_park(call)? {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            value => Ok(value as u64),
        })
    }

    /// Calls a function, however long that takes. Its result is lost, so it must leave any in memory.
    pub fn call(&mut self, function: u64, arguments: &[u64], watcher: &mut dyn Watcher) -> Result<(), Error> {
        let (tid, signal_return) = (self.tid(), self.parked.pc());
        let place = self.frame.write_below(self.top, signal_return, self.held.tracer.memory)?;
        self.parked.calling(function, arguments, place).apply(tid)?;
        let returned = self.parked.returned_to(signal_return, place);
        loop {
            self.run_to_system_call()?;
            let mut registers = Registers::of(tid)?;
            let (call, _) = registers.system_call().ok_or(Error::Gone)?;
            if call.number == libc::SYS_rt_sigreturn && registers.sp() == returned.sp() {
                return self.make_and_park(HARMLESS).map(drop);
            }
            let step = watcher.before(&call);
            let made = match step {
                Step::Make => call,
                Step::MakeInstead(other) => other,
                Step::Fail { .. } => HARMLESS,
                Step::Abandon => return self.make_and_park(HARMLESS).map(drop),
            };
            if made != call {
                registers.making(made).apply(tid)?;
            }
            self.run_to_system_call()?;
            registers = Registers::of(tid)?;
            let result = if let Step::Fail { errno } = step { -i64::from(errno) } else { registers.result() };
            if made != call {
                registers.making(call).with_result(result).apply(tid)?;
            }
            watcher.after(&made, result);
        }
    }

    /// For a thread that is entering another system call.
    fn make_and_park(&mut self, call: Call) -> Result<i64, Error> {
        self.parked.making(call).apply(self.tid())?;
        self.run_to_system_call()?;
        let result = Registers::of(self.tid())?.result();
        self.parked.apply(self.tid())?;
        Ok(result)
    }

    /// To the next entry or exit. After a fault the thread is parked, and never gets the signal.
    fn run_to_system_call(&mut self) -> Result<(), Error> {
        let tid = self.tid();
        while self.held.stop != Stop::Exec {
            system::order(tid, Order::RunToSystemCall(self.held.stop.signal()))?;
            self.held.stop = system::wait_for_stop(tid)?;
            match self.held.stop {
                Stop::SystemCall => return Ok(()),
                Stop::Signal(signal) if FAULTS.contains(&signal) && system::caused_its_signal(tid)? => {
                    self.held.stop = Stop::Interrupt;
                    self.parked.apply(tid)?;
                    return Err(Error::Faulted { signal });
                }
                // Should its process be stopped, it joins that when it is let go.
                _ => {}
            }
        }
        Err(Error::Gone)
    }

    fn put_back(&mut self) -> Result<(), Error> {
        let tid = self.tid();
        if self.held.stop == Stop::Exec {
            return Ok(());
        }
        if let Some(stack) = self.stack {
            self.parked = self.parked_at_home;
            let _ = self.system_call(Call::new(libc::SYS_munmap, &[stack, STACK_BYTES]))?;
        }
        // The kernel restarts a call only on its way out of this kind of stop.
        if self.held.stop == Stop::SystemCall {
            system::order(tid, Order::Interrupt)?;
            system::order(tid, Order::Continue(0))?;
            self.held.stop = system::wait_for_stop(tid)?;
        }
        self.extended.apply(tid)?;
        system::set_signal_mask(tid, self.mask)?;
        Ok(self.held.registers.apply(tid)?)
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // Where this fails, the thread is dead or restores itself.
        let _ = self.put_back();
    }
}
