//! The thorough walk: it starts inside the recorder, where every register is known, reads the tables
//! afresh, and needs no lane. It goes through signal frames and any other unusual rule.

use core::ops::ControlFlow;

use heaplapse_shm::note::MAX_FRAMES;

use super::cfi::{self, Cfa, Saved};
use super::expression::evaluate;
use super::guard::Guard;
use super::rules;
use crate::arch::{self, register};
use crate::glibc::{loaded, startup};

/// Hidden frames take steps too, so a loop of them must end as well.
pub(super) const MAX_STEPS: usize = MAX_FRAMES + 64;

pub(crate) type Registers = [usize; register::COUNT];

pub(crate) struct Frame {
    /// A byte of the call instruction, or of the instruction that a signal interrupted.
    pub(super) address: usize,
    pub(crate) sp: usize,
    pub(crate) caller_sp: usize,
    pub(crate) caller_pc: usize,
    pub(crate) is_recorder: bool,
    /// It is the kernel's, between a handler and what that interrupted.
    pub(crate) is_signal: bool,
    pub(crate) is_interrupted: bool,
}

pub(crate) enum Ending {
    /// The visitor wanted no more.
    Stopped,
    StartOfThread,
    /// At the outermost frame of some other stack.
    Outermost,
    /// At a frame whose caller can't be found.
    Lost {
        sp: usize,
    },
}

/// Shows `visit` each frame that has a caller, innermost first. The frame in which `start` was
/// [captured](arch::capture) must still be there.
pub(crate) fn trace(
    guard: &mut Guard,
    start: &Registers,
    visit: &mut dyn FnMut(&Frame) -> ControlFlow<()>,
) -> Ending {
    let mut registers = *start;
    follow(guard, &mut registers, visit).0
}

/// Starts here, and also gives the address in the last frame, where `visit` has not seen that.
#[cold]
#[inline(never)]
pub(super) fn trace_to_last(
    guard: &mut Guard,
    visit: &mut dyn FnMut(&Frame) -> ControlFlow<()>,
) -> (Ending, Option<usize>) {
    let mut registers = [0; register::COUNT];
    arch::capture(&mut registers);
    follow(guard, &mut registers, visit)
}

/// The registers of the recorder's caller, or of the one beyond up to `libc_frames` of the C library's.
#[cold]
#[inline(never)]
pub(crate) fn registers_of_program(guard: &mut Guard, mut libc_frames: usize) -> Option<Registers> {
    let (modules, mut registers) = (startup::get()?, [0; register::COUNT]);
    arch::capture(&mut registers);
    let (ending, _) = follow(guard, &mut registers, &mut |frame| {
        if libc_frames > 0 && modules.libc().contains(frame.caller_pc) {
            libc_frames -= 1;
        } else if !modules.recorder().contains(frame.caller_pc) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    matches!(ending, Ending::Stopped).then_some(registers)
}

#[inline(always)]
fn follow(
    guard: &mut Guard,
    registers: &mut Registers,
    visit: &mut dyn FnMut(&Frame) -> ControlFlow<()>,
) -> (Ending, Option<usize>) {
    guard.begin_walk(registers[register::SP]);
    let mut is_interrupted = false;
    for _ in 0..MAX_STEPS {
        let address = registers[register::PC].wrapping_sub((!is_interrupted).into());
        let frame = match step(guard, address, is_interrupted, registers) {
            Ok(frame) => frame,
            Err(ending) => return (ending, Some(address)),
        };
        if visit(&frame).is_break() {
            return (Ending::Stopped, None);
        }
        if frame.caller_pc == 0 {
            return (Ending::Outermost, None);
        }
        is_interrupted = frame.is_signal;
    }
    (Ending::Lost { sp: registers[register::SP] }, None)
}

/// Turns `registers` into the caller's.
#[inline(never)]
fn step(
    guard: &mut Guard,
    address: usize,
    is_interrupted: bool,
    registers: &mut Registers,
) -> Result<Frame, Ending> {
    let sp = registers[register::SP];
    let owner = loaded::owner_of(address).ok_or(Ending::Lost { sp })?;
    let Some(unwind) = rules::describe(&owner, address) else {
        return Err(if rules::is_planted(&owner, address) { Ending::Outermost } else { Ending::Lost { sp } });
    };
    if unwind.row.saved[register::PC] == Saved::Undefined {
        let is_in_libc = startup::get().is_some_and(|modules| modules.libc().contains(address));
        return Err(if is_in_libc || guard.is_at_top(sp) {
            Ending::StartOfThread
        } else {
            Ending::Outermost
        });
    }
    *registers = caller_of(guard, &unwind, registers).ok_or(Ending::Lost { sp })?;
    Ok(Frame {
        address,
        sp,
        caller_sp: registers[register::SP],
        caller_pc: registers[register::PC],
        is_recorder: owner.is_recorder,
        is_signal: unwind.is_signal,
        is_interrupted,
    })
}

fn caller_of(guard: &mut Guard, frame: &cfi::Frame, registers: &Registers) -> Option<Registers> {
    let compute = |guard: &mut Guard, expression, cfa| {
        evaluate(frame.code(expression)?, cfa, registers, |address| guard.read(address))
    };
    let cfa = match frame.row.cfa {
        Cfa::Register(base, offset) => registers.get(usize::from(base))?.wrapping_add_signed(offset as isize),
        Cfa::Expression(expression) => compute(guard, expression, None)?,
    };
    let is_from_sp = matches!(frame.row.cfa, Cfa::Register(base, _) if usize::from(base) == register::SP);
    // What a signal interrupted is as much this thread's as the handler is.
    if !is_from_sp && !frame.is_signal {
        guard.leap(registers[register::SP], cfa);
    }
    let mut caller = *registers;
    caller[register::SP] = cfa;
    for (value, saved) in caller.iter_mut().zip(frame.row.saved) {
        *value = match saved {
            Saved::Unchanged => continue,
            Saved::Undefined => 0,
            Saved::At(offset) => guard.read(cfa.wrapping_add_signed(offset as isize))?,
            Saved::Is(offset) => cfa.wrapping_add_signed(offset as isize),
            Saved::InRegister(other) => *registers.get(usize::from(other))?,
            Saved::AtExpression(expression) => {
                compute(guard, expression, Some(cfa)).and_then(|at| guard.read(at))?
            }
            Saved::IsExpression(expression) => compute(guard, expression, Some(cfa))?,
        };
    }
    Some(caller)
}
