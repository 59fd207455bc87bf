//! Takes a walk on from code without unwind tables, such as a JIT's: by frame pointers, and by the tables again
//! wherever code has them.
//!
//! The register may hold anything, so all that follows is a guess. It stands only if each frame pointer leads up the
//! stack to a return address, and the walk ends where a whole one does. Otherwise the stack is cut where the guess began.

use core::ops::Range;

use heaplapse_shm::note::{CUT_FRAME, GENERATED_FRAME};

use super::{Outcome, Place, Position, Walker};
use crate::arch::Caller;
use crate::glibc::loaded;
use crate::journal::Journal;
use crate::unwind::rules::{HIDDEN_FRAME, Rule, Step};
use crate::unwind::trace::MAX_STEPS;

/// A runtime keeps its code together: HotSpot in 240 MiB.
const CODE_CACHE_BYTES: usize = 256 << 20;

enum Guess {
    Proved,
    /// It has come too far to be chance, and no stack may be longer.
    TooDeep,
    Wrong,
}

impl Walker {
    /// `rule` is that of the frame at `at`, which has been listed.
    #[cold]
    #[inline(never)]
    pub(super) fn past_tables<const LEARN: bool, const UNTIL: bool>(
        &mut self,
        rule: Rule,
        at: Position,
        start: Caller,
        stop: &Range<usize>,
        journal: &mut Journal,
    ) -> Option<Outcome> {
        let certain = self.frames.len();
        match self.guess::<LEARN, UNTIL>(rule, at, start, stop, journal)? {
            Guess::Proved => return Some(Outcome::Repeatable),
            Guess::TooDeep => {}
            Guess::Wrong => {
                self.frames.truncate(certain);
                self.places.truncate(certain);
            }
        }
        self.frames.push(CUT_FRAME).map(|()| self.ended_in_the_unknown(at.sp))
    }

    fn guess<const LEARN: bool, const UNTIL: bool>(
        &mut self,
        mut rule: Rule,
        mut at: Position,
        start: Caller,
        stop: &Range<usize>,
        journal: &mut Journal,
    ) -> Option<Guess> {
        for _ in self.frames.len()..MAX_STEPS {
            let caller = if rule.is(Step::NoTables) {
                self.by_frame_pointer::<LEARN>(rule, &mut at, start, journal)?
            } else {
                self.by_tables::<LEARN>(rule, &mut at, start, journal)?
            };
            let Some(caller) = caller.filter(|caller| caller.frame() != GENERATED_FRAME) else {
                return Some(Guess::Wrong);
            };
            rule = caller;
            if rule.frame() != HIDDEN_FRAME {
                self.frames.push(rule.frame())?;
                if UNTIL {
                    let address = at.pc.wrapping_sub(1);
                    self.places.push(Place { address, sp: at.sp })?;
                    if stop.contains(&address) {
                        return Some(Guess::Proved);
                    }
                }
            }
            if rule.is(Step::End) {
                // Any pointer to a function looks like the planted address with which a coroutine's stack ends.
                let is_chance = rule.frame() == HIDDEN_FRAME && self.guard.is_known_as_own(at.sp);
                return Some(if is_chance { Guess::Wrong } else { Guess::Proved });
            }
        }
        Some(Guess::TooDeep)
    }

    /// Moves `at` to its caller, and gives that one's rule. The inner `None` means that there is none.
    fn by_tables<const LEARN: bool>(
        &mut self,
        rule: Rule,
        at: &mut Position,
        start: Caller,
        journal: &mut Journal,
    ) -> Option<Option<Rule>> {
        let sp = at.sp;
        if self.step::<LEARN>(rule, at, start).is_err() || at.sp <= sp {
            return Some(None);
        }
        self.rules.at(at.pc.wrapping_sub(1), journal).map(Some)
    }

    /// As [`Self::by_tables`].
    fn by_frame_pointer<const LEARN: bool>(
        &mut self,
        rule: Rule,
        at: &mut Position,
        start: Caller,
        journal: &mut Journal,
    ) -> Option<Option<Rule>> {
        let callee = at.pc.wrapping_sub(1);
        // The step reads it again, and notes it down.
        let bp = self.frame_pointer::<false>(at.bp_at, start);
        if !bp.is_some_and(|bp| self.guard.guess_frame(at.sp, bp)) {
            return self.rules.lacks_frame_pointer(callee, rule).map(|()| None);
        }
        if self.step::<LEARN>(Rule::BY_FRAME_POINTER, at, start).is_err() {
            return Some(None);
        }
        let caller = at.pc.wrapping_sub(1);
        if self.rules.can_return_to(at.pc) {
            return self.rules.at(caller, journal).map(Some);
        }
        // An interpreter may push a return address and jump, as HotSpot's does.
        let is_in_same_cache = caller.abs_diff(callee) < CODE_CACHE_BYTES
            && !self.guard.is_known_as_own(caller)
            && [callee, caller].into_iter().all(|address| loaded::owner_of(address).is_none());
        if is_in_same_cache { self.rules.generated(caller, journal).map(Some) } else { Some(None) }
    }
}
