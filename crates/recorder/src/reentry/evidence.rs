//! What the stack proves about the calls that have the thread's lanes.

use core::ops::{ControlFlow, Range};

use crate::arch;
use crate::glibc::startup;
use crate::lane::Lane;
use crate::sys::{self, Errno};
use crate::unwind::{self, Ending, Guard, Registers};

/// A larger frame may hold a stack of its own, for a coroutine or a signal handler. `MINSIGSTKSZ`.
const SMALL_FRAME: usize = 2048;
/// No allocator's frames take more than this.
const ALLOCATOR_FRAMES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Evidence {
    /// The allocator makes the present call, to serve one that has a lane.
    pub(super) is_inner: bool,
    pub(super) found_abandoned: bool,
    /// A signal interrupted the recorder's own code, with or without a lane.
    pub(super) interrupts_recorder: bool,
}

impl Evidence {
    /// Gives `abandoned` each of the lanes whose call can never go on; it must clear the lane's mark.
    /// Signals must be held.
    #[inline(never)]
    pub(super) fn gather(
        guard: &mut Guard,
        start: &Registers,
        taken: impl Iterator<Item = &'static Lane> + Clone,
        own_mark: Option<usize>,
        abandoned: &mut dyn FnMut(&'static Lane),
    ) -> Self {
        let marked = || taken.clone().filter_map(|lane| Some((lane, lane.mark()?)));
        let mut found_abandoned = false;
        let mut give_up = |lane| {
            found_abandoned = true;
            abandoned(lane);
        };
        // Two calls can't be at one place, and a call that goes on keeps its return address.
        for (lane, mark) in marked() {
            if Some(mark) == own_mark
                || lane.serving().is_some_and(|address| !may_hold(mark.wrapping_sub(8), address))
            {
                give_up(lane);
            }
        }

        let mut evidence = Self::default();
        let (mut met_signal, mut is_one_stack) = (false, true);
        let ending = unwind::trace(guard, start, &mut |frame| {
            evidence.interrupts_recorder |= frame.is_recorder && frame.is_interrupted;
            met_signal |= frame.is_signal;
            is_one_stack &= frame.sp < frame.caller_sp;
            if met_signal {
                return ControlFlow::Continue(());
            }
            let is_small = frame.caller_sp.wrapping_sub(frame.sp) < SMALL_FRAME;
            for (lane, mark) in marked() {
                if frame.is_recorder && mark == frame.caller_sp && lane.serving() == Some(frame.caller_pc) {
                    evidence.is_inner = true;
                    return ControlFlow::Break(());
                }
                if is_small && frame.sp < mark && mark <= frame.caller_sp {
                    give_up(lane);
                }
            }
            ControlFlow::Continue(())
        });

        let sp = start[arch::register::SP];
        match ending {
            _ if met_signal => {}
            // Nothing on the thread's own stack lives below the frames that lead back to its start.
            Ending::StartOfThread if is_one_stack && guard.is_own(sp) => {
                for (lane, mark) in marked() {
                    if mark < sp && guard.is_own(mark) {
                        give_up(lane);
                    }
                }
            }
            // An allocator without unwind tables hides the way to the hook, but not a signal's frame.
            Ending::Lost { sp } => {
                evidence.is_inner = marked().any(|(lane, mark)| {
                    lane.serving().is_some()
                        && mark.wrapping_sub(sp) < ALLOCATOR_FRAMES
                        && has_no_signal_frame(guard, sp..mark)
                });
            }
            _ => {}
        }
        Self { found_abandoned, ..evidence }
    }
}

/// Errs towards `true` where a sandbox forbids looking.
fn may_hold(address: usize, value: usize) -> bool {
    match sys::read_word(address) {
        Ok(word) => word == value,
        Err(error) => error != Errno::FAULT,
    }
}

/// The kernel gives a handler the C library's code for returning from a signal as its return address.
fn has_no_signal_frame(guard: &mut Guard, stack: Range<usize>) -> bool {
    let is_in_libc = |word| startup::get().is_some_and(|modules| modules.libc().contains(word));
    let returns_from_signal = |word| is_in_libc(word) && sys::peek(word) == Some(arch::SIGNAL_RETURN_CODE);
    stack.len() < arch::SMALLEST_SIGNAL_FRAME
        || stack.step_by(8).all(|place| guard.read(place).is_some_and(|word| !returns_from_signal(word)))
}
