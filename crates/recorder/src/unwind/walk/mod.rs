//! Walks the stack: with cached rules and two registers where that will do, else with all of them.

mod frame_pointers;

use core::ops::{ControlFlow, Range};

use heaplapse_shm::note::{CUT_FRAME, GENERATED_FRAME, MAX_FRAMES};

use super::guard::Guard;
use super::rules::{HIDDEN_FRAME, Rule, Rules, Step};
use super::sites::StackHash;
use super::trace::{Ending, MAX_STEPS, trace_to_last};
use super::trie::Read;
use crate::arch::Caller;
use crate::collections::List;
use crate::glibc::startup;
use crate::hint::rare;
use crate::journal::Journal;

impl StackHash {
    pub(super) fn of(frames: &[u32]) -> Self {
        let fold = |state: u64, value: u64, factor: u64| {
            let product = u128::from(state ^ value) * u128::from(factor);
            product as u64 ^ (product >> 64) as u64
        };
        let mix =
            |(a, b), value| (fold(a, value, 0x9e37_79b9_7f4a_7c15), fold(b, value, 0xd6e8_feb8_6659_fd93));
        let (pairs, rest) = frames.as_chunks();
        let start = mix((0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344), frames.len() as u64);
        let words = pairs.iter().map(|&[low, high]: &[u32; 2]| u64::from(low) | u64::from(high) << 32);
        let (key, fingerprint) = mix(words.fold(start, mix), rest.first().copied().unwrap_or(0).into());
        Self { key, fingerprint }
    }
}

/// Where one of a walk's frames is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// A byte of the call instruction.
    pub(super) address: usize,
    pub(super) sp: usize,
}

#[derive(PartialEq, Eq)]
enum Outcome {
    /// The same reads would give the same frames.
    Repeatable,
    /// It met memory that may be gone, or be there, next time.
    Fragile,
    Unusual,
}

/// Where a walk by rules has got to.
#[derive(Clone, Copy)]
struct Position {
    pc: usize,
    sp: usize,
    /// Where the frame pointer was last saved. Most code uses the register for data, so it is read
    /// only once a rule asks for it.
    bp_at: Option<usize>,
}

enum Halt {
    /// The rule leads to no caller.
    ByRule,
    Unreadable,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Walker {
    pub(super) guard: Guard,
    /// A frame that takes all registers then ends the stack.
    pub(super) is_brief: bool,
    rules: Rules,
    frames: List<u32>,
    reads: List<Read>,
    places: List<Place>,
}

impl Walker {
    /// One for [`Self::find_hook`] alone.
    pub(super) fn scout() -> Self {
        Self { rules: Rules::nameless(), ..Self::default() }
    }

    /// Innermost first.
    pub(super) fn frames(&self) -> &[u32] {
        &self.frames
    }

    pub(super) fn walk(&mut self, caller: Caller, journal: &mut Journal) -> Option<StackHash> {
        if self.by_rules::<false, false>(caller, &(0..0), journal)? == Outcome::Unusual {
            if self.is_brief { self.frames.push(CUT_FRAME)? } else { self.with_all_registers(journal)? }
        }
        self.finish(caller)
    }

    /// Like [`Self::walk`], but it keeps [`Self::places`], and ends with the first frame whose code is in `stop`.
    /// The inner `None` means that a signal's frame came first.
    pub(super) fn walk_until(
        &mut self,
        caller: Caller,
        stop: &Range<usize>,
        journal: &mut Journal,
    ) -> Option<Option<StackHash>> {
        if self.by_rules::<false, true>(caller, stop, journal)? == Outcome::Unusual
            && (self.is_brief || !self.with_all_registers_until(stop, journal)?)
        {
            return Some(None);
        }
        self.finish(caller).map(Some)
    }

    /// One for each of [`Self::frames`], except a mark at their end.
    pub(super) fn places(&self) -> &[Place] {
        &self.places
    }

    /// Adds the frame [through](Caller::through) which the walk has started, if any.
    #[inline(always)]
    fn add_innermost(&mut self, caller: Caller) -> Option<()> {
        if let (_, Some(frame)) = caller.apart() {
            rare();
            self.frames.push(frame)?;
            self.frames.rotate_right(1);
            self.places.push(Place { address: 0, sp: caller.sp })?;
            self.places.rotate_right(1);
        }
        Some(())
    }

    #[inline(always)]
    fn finish(&mut self, caller: Caller) -> Option<StackHash> {
        self.add_innermost(caller)?;
        if self.frames.len() > MAX_FRAMES {
            self.frames.truncate(MAX_FRAMES);
            self.places.truncate(MAX_FRAMES);
            self.frames.push(CUT_FRAME)?;
        }
        Some(StackHash::of(&self.frames))
    }

    /// The reads of a walk until `stop`, unless they can't stand in for it.
    pub(super) fn reads(
        &mut self,
        caller: Caller,
        stop: &Range<usize>,
        journal: &mut Journal,
    ) -> Option<&[Read]> {
        self.reads.clear();
        let is_repeatable = self.by_rules::<true, true>(caller, stop, journal)? == Outcome::Repeatable;
        if is_repeatable && self.ends_in_start_of_thread(journal)? {
            self.reads.truncate(self.reads.len() - 1);
        }
        self.add_innermost(caller)?;
        (is_repeatable && !self.guard.has_leapt()).then_some(&self.reads)
    }

    /// Whether the last read led from the function that starts a thread or the program to the outermost frame.
    /// That function has no other caller, so the read proves nothing.
    fn ends_in_start_of_thread(&mut self, journal: &mut Journal) -> Option<bool> {
        let (&[.., starter, outermost], Some(&Read::Stack { value, .. })) =
            (&self.places[..], self.reads.last())
        else {
            return Some(false);
        };
        Some(
            value.wrapping_sub(1) == outermost.address
                && self.rules.at(outermost.address, journal)?.is(Step::End)
                && startup::get()?.is_starter(starter.address, outermost.address),
        )
    }

    /// While learning, a read too far from the start to note down counts as one that failed.
    #[inline(always)]
    fn read<const LEARN: bool>(&mut self, address: usize, caller: Caller) -> Option<usize> {
        let value = self.guard.read(address)?;
        if LEARN {
            let offset = i32::try_from(address.wrapping_sub(caller.sp) as isize).ok()?;
            self.reads.push(Read::Stack { offset, value })?;
        }
        Some(value)
    }

    #[inline(always)]
    fn frame_pointer<const LEARN: bool>(&mut self, saved_at: Option<usize>, start: Caller) -> Option<usize> {
        match saved_at {
            Some(address) => self.read::<LEARN>(address, start),
            None if LEARN => self.reads.push(Read::FramePointer(start.bp)).map(|()| start.bp),
            None => Some(start.bp),
        }
    }

    /// Moves on to the caller of the frame at `at`, in a walk that began at `start`.
    #[inline(always)]
    fn step<const LEARN: bool>(&mut self, rule: Rule, at: &mut Position, start: Caller) -> Result<(), Halt> {
        // What the offset of the saved frame pointer counts from.
        let base;
        if rule.is(Step::FromSp) {
            at.sp = at.sp.wrapping_add_signed(rule.cfa_offset());
            base = at.sp;
        } else if rule.is(Step::FromBp) || rule.is(Step::StoredAtBp) {
            let bp = self.frame_pointer::<LEARN>(at.bp_at, start).ok_or(Halt::Unreadable)?;
            let near_bp = bp.wrapping_add_signed(rule.cfa_offset());
            self.guard.leap(at.sp, near_bp);
            if rule.is(Step::StoredAtBp) {
                at.sp = self.read::<LEARN>(near_bp, start).ok_or(Halt::Unreadable)?;
                self.guard.leap(near_bp, at.sp);
                base = bp;
            } else {
                at.sp = near_bp;
                base = near_bp;
            }
        } else if rule.is(Step::FarFromSp) {
            at.sp = at.sp.wrapping_add_signed(self.rules.far_offset(rule).ok_or(Halt::Unreadable)?);
            base = at.sp;
        } else {
            return Err(Halt::ByRule);
        }
        at.bp_at = rule.bp_offset().map(|offset| base.wrapping_add_signed(offset)).or(at.bp_at);
        at.pc = self.read::<LEARN>(at.sp.wrapping_sub(8), start).ok_or(Halt::Unreadable)?;
        Ok(())
    }

    #[inline(never)]
    fn by_rules<const LEARN: bool, const UNTIL: bool>(
        &mut self,
        caller: Caller,
        stop: &Range<usize>,
        journal: &mut Journal,
    ) -> Option<Outcome> {
        let mut at = Position { pc: caller.apart().0.pc, sp: caller.sp, bp_at: None };
        self.guard.begin_walk(at.sp);
        self.frames.clear();
        self.places.clear();
        for _ in 0..MAX_STEPS {
            let address = at.pc.wrapping_sub(1);
            let rule = self.rules.at(address, journal)?;
            if rule.frame() != HIDDEN_FRAME {
                self.frames.push(rule.frame())?;
                if UNTIL {
                    self.places.push(Place { address, sp: at.sp })?;
                    if stop.contains(&address) {
                        return Some(Outcome::Repeatable);
                    }
                }
            }
            match self.step::<LEARN>(rule, &mut at, caller) {
                Err(Halt::ByRule) if rule.is(Step::NoTables) => {
                    return self.past_tables::<LEARN, UNTIL>(rule, at, caller, stop, journal);
                }
                Err(Halt::ByRule) => return self.stop_at(rule, at.sp),
                Err(Halt::Unreadable) => return self.frames.push(CUT_FRAME).map(|()| Outcome::Fragile),
                Ok(()) if at.pc == 0 => return Some(self.ended_in_the_unknown(at.sp)),
                Ok(()) => {}
            }
        }
        self.frames.push(CUT_FRAME).map(|()| Outcome::Repeatable)
    }

    #[inline(never)]
    fn stop_at(&mut self, rule: Rule, sp: usize) -> Option<Outcome> {
        if rule.is(Step::Unusual) {
            Some(Outcome::Unusual)
        } else if rule.is(Step::Cut) {
            self.frames.push(CUT_FRAME).map(|()| self.ended_in_the_unknown(sp))
        } else if rule.frame() == GENERATED_FRAME {
            Some(self.ended_in_the_unknown(sp))
        } else {
            Some(Outcome::Repeatable)
        }
    }

    fn ended_in_the_unknown(&self, sp: usize) -> Outcome {
        if self.guard.may_have_overshot(sp.wrapping_sub(8)) { Outcome::Fragile } else { Outcome::Repeatable }
    }

    /// See [`super::Stacks::has_hook_among_callers`].
    pub(super) fn find_hook(
        &mut self,
        caller: Caller,
        journal: &mut Journal,
        is_wanted: &dyn Fn(usize, usize) -> bool,
    ) -> Option<bool> {
        let mut at = Position { pc: caller.pc, sp: caller.sp, bp_at: None };
        self.guard.begin_walk(at.sp);
        for _ in 0..MAX_STEPS {
            let rule = self.rules.at(at.pc.wrapping_sub(1), journal)?;
            match self.step::<false>(rule, &mut at, caller) {
                Ok(()) if rule.frame() == HIDDEN_FRAME && is_wanted(at.sp, at.pc) => return Some(true),
                Ok(()) if at.pc == 0 => return Some(false),
                Ok(()) => {}
                Err(_) => return (rule.is(Step::End) && rule.frame() != GENERATED_FRAME).then_some(false),
            }
        }
        Some(false)
    }

    #[cold]
    #[inline(never)]
    fn with_all_registers(&mut self, journal: &mut Journal) -> Option<()> {
        let Self { guard, rules, frames, .. } = self;
        frames.clear();
        let mut add = |address| {
            let rule = rules.at(address, journal)?;
            if rule.frame() != HIDDEN_FRAME {
                frames.push(rule.frame())?;
            }
            Some(rule)
        };
        let (ending, last) = trace_to_last(guard, &mut |frame| match add(frame.address) {
            Some(_) => ControlFlow::Continue(()),
            None => ControlFlow::Break(()),
        });
        let is_whole = match (ending, last) {
            (Ending::Stopped, _) => return None,
            (_, Some(address)) => add(address)?.is(Step::End),
            (ending, None) => !matches!(ending, Ending::Lost { .. }),
        };
        if is_whole { Some(()) } else { frames.push(CUT_FRAME) }
    }

    /// Returns `false` where a signal's frame comes before `stop`.
    #[cold]
    #[inline(never)]
    fn with_all_registers_until(&mut self, stop: &Range<usize>, journal: &mut Journal) -> Option<bool> {
        let Self { guard, places, .. } = self;
        places.clear();
        let (mut is_in_handler, mut has_stopped, mut last_sp) = (false, false, 0);
        let (_, last) = trace_to_last(guard, &mut |frame| {
            (is_in_handler, has_stopped, last_sp) =
                (frame.is_signal, stop.contains(&frame.address), frame.caller_sp);
            let is_kept =
                frame.is_recorder || places.push(Place { address: frame.address, sp: frame.sp }).is_some();
            if is_kept && !is_in_handler && !has_stopped {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        if is_in_handler {
            return Some(false);
        }
        let mut is_whole = has_stopped;
        if let Some(address) = last {
            let rule = self.rules.at(address, journal)?;
            is_whole = rule.is(Step::End);
            if rule.frame() != HIDDEN_FRAME {
                self.places.push(Place { address, sp: last_sp })?;
            }
        }
        self.frames.clear();
        for place in self.places.iter() {
            self.frames.push(self.rules.at(place.address, journal)?.frame())?;
        }
        if !is_whole {
            self.frames.push(CUT_FRAME)?;
        }
        Some(true)
    }

    pub(super) fn forget_code(&mut self) {
        self.rules.forget_addresses();
    }
}
