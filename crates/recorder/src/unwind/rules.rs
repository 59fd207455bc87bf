//! A lane's cache of what to do at each return address, and its numbers for frames and modules.

use heaplapse_shm::note::{CUT_FRAME, FIRST_FRAME, GENERATED_FRAME, Note};

use super::calls;
use super::cfi::{self, Cfa, Frame, Saved};
use super::expression::frame_pointer_offset;
use crate::arch::register;
use crate::collections::{List, Table};
use crate::glibc::loaded::{self, Owner};
use crate::journal::Journal;
use crate::python;

/// The number of a frame that is left out of stacks, such as the recorder's own.
pub(super) const HIDDEN_FRAME: u32 = (1 << 29) - 1;
/// Generated code can have any number of addresses, so the cache starts again at this size.
const MAX_RULES: usize = 1 << 20;

/// How to find the CFA. The return address lies just below it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    FromSp,
    /// The same for a frame too large for a rule, which holds the number of its size in a list.
    FarFromSp,
    FromBp,
    /// A realigned frame: the CFA is stored near the frame pointer, and so is the caller's.
    StoredAtBp,
    /// The outermost frame.
    End,
    /// The code has no unwind tables, but may keep a frame pointer.
    NoTables,
    /// Nothing is known about the caller.
    Cut,
    /// Only the walk with all registers can go on from here.
    Unusual,
}

/// One word, because a walk's time goes into fetching these: from the low end, the step (3 bits),
/// the frame's number (29), where the frame pointer is saved (8, in words) and the CFA's offset (24).
#[derive(Clone, Copy)]
pub(super) struct Rule(u64);

impl Rule {
    const BP_UNCHANGED: i8 = i8::MIN;

    /// For a frame that has pushed its caller's frame pointer, and points its own at that.
    pub(super) const BY_FRAME_POINTER: Self =
        Self(16 << 40 | (-2i8 as u8 as u64) << 32 | Step::FromBp as u64);

    /// `None` where an offset does not fit.
    fn new(frame: u32, step: Step, cfa_offset: i32, bp_offset: Option<i32>) -> Option<Self> {
        let in_words = |offset: i32| {
            i8::try_from(offset / 8).ok().filter(|&words| offset % 8 == 0 && words != Self::BP_UNCHANGED)
        };
        let bp_words = bp_offset.map_or(Some(Self::BP_UNCHANGED), in_words)?;
        let offsets = cfa_offset.checked_mul(256)? as u32 | u32::from(bp_words as u8);
        Some(Self(u64::from(offsets) << 32 | Self::without_offsets(frame, step).0))
    }

    fn without_offsets(frame: u32, step: Step) -> Self {
        Self(u64::from(frame) << 3 | step as u64)
    }

    #[inline(always)]
    pub(super) fn is(self, step: Step) -> bool {
        self.0 & 7 == step as u64
    }

    #[inline(always)]
    pub(super) fn frame(self) -> u32 {
        self.0 as u32 >> 3
    }

    #[inline(always)]
    pub(super) fn cfa_offset(self) -> isize {
        self.0 as isize >> 40
    }

    /// Where the caller's frame pointer is saved, if it is.
    #[inline(always)]
    pub(super) fn bp_offset(self) -> Option<isize> {
        Some((self.0 >> 32) as i8)
            .filter(|&words| words != Self::BP_UNCHANGED)
            .map(|words| isize::from(words) * 8)
    }

    fn simplify(frame: u32, unwind: &Frame, far: &mut List<i32>) -> Option<Self> {
        let saved = &unwind.row.saved;
        if saved[register::PC] == Saved::Undefined {
            return Some(Self::without_offsets(frame, Step::End));
        }
        if unwind.is_signal || saved[register::PC] != Saved::At(-8) || saved[register::SP] != Saved::Unchanged
        {
            return None;
        }
        let near_bp = |expression, is_loaded| {
            frame_pointer_offset(unwind.code(expression)?, is_loaded)?.try_into().ok()
        };
        let (step, cfa_offset) = match unwind.row.cfa {
            Cfa::Register(base, offset) if usize::from(base) == register::SP => (Step::FromSp, offset),
            Cfa::Register(base, offset) if usize::from(base) == register::BP => (Step::FromBp, offset),
            Cfa::Register(..) => return None,
            Cfa::Expression(expression) => (Step::StoredAtBp, near_bp(expression, true)?),
        };
        let bp_offset = match (saved[register::BP], step == Step::StoredAtBp) {
            (Saved::Unchanged, false) => None,
            (Saved::At(offset), false) => Some(offset),
            (Saved::AtExpression(expression), true) => Some(near_bp(expression, false)?),
            _ => return None,
        };
        Self::new(frame, step, cfa_offset, bp_offset).or_else(|| {
            if step != Step::FromSp {
                return None;
            }
            let known = far.iter().position(|&offset| offset == cfa_offset);
            let number = known.or_else(|| far.push(cfa_offset).map(|()| far.len() - 1))?;
            Self::new(frame, Step::FarFromSp, number as i32, bp_offset)
        })
    }
}

#[derive(Default)]
pub(super) struct Rules {
    by_address: Table<Rule>,
    return_addresses: Table<bool>,
    // These two go by file, not by address, so they outlast any unloading. Generated code has module 0.
    frames: Table<u32>,
    modules: Table<u32>,
    /// The sizes of the frames whose step is [`Step::FarFromSp`].
    far: List<i32>,
    /// Frames get no numbers, so the collector never hears of them.
    is_nameless: bool,
}

impl Rules {
    pub(super) fn nameless() -> Self {
        Self { is_nameless: true, ..Self::default() }
    }

    /// `address` is a byte of the call instruction, or of the instruction that a signal interrupted.
    #[inline(always)]
    pub(super) fn at(&mut self, address: usize, journal: &mut Journal) -> Option<Rule> {
        self.by_address.get(address as u64).or_else(|| self.learn(address, journal))
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, address: usize, journal: &mut Journal) -> Option<Rule> {
        let rule = match loaded::owner_of(address) {
            None if calls::call_before(address.wrapping_add(1)).is_some() => {
                self.generated(address, journal)?
            }
            None => Rule::without_offsets(GENERATED_FRAME, Step::End),
            Some(owner) => self.in_module(&owner, address, journal)?,
        };
        if self.by_address.len() >= MAX_RULES {
            self.forget_addresses();
        }
        if address != 0 {
            self.by_address.insert(address as u64, rule)?;
        }
        Some(rule)
    }

    /// The rule for an address in no module, which is known to be code.
    pub(super) fn generated(&mut self, address: usize, journal: &mut Journal) -> Option<Rule> {
        let address = address as u64;
        if address == 0 || !self.can_number(address) {
            return Some(Rule::without_offsets(GENERATED_FRAME, Step::End));
        }
        let frame = self.frame(address, Note::GeneratedFrame { address }, journal)?;
        Some(Rule::without_offsets(frame, Step::NoTables))
    }

    /// The code at `address` has been seen to use the register for data, so no walk need read it again.
    pub(super) fn lacks_frame_pointer(&mut self, address: usize, rule: Rule) -> Option<()> {
        self.by_address.insert(address as u64, Rule::without_offsets(rule.frame(), Step::Cut))
    }

    /// See [`calls::can_return_to`].
    pub(super) fn can_return_to(&mut self, pc: usize) -> bool {
        self.return_addresses.get(pc as u64).unwrap_or_else(|| {
            let can = calls::can_return_to(pc);
            if pc != 0 && self.return_addresses.len() < MAX_RULES {
                self.return_addresses.insert(pc as u64, can);
            }
            can
        })
    }

    fn in_module(&mut self, owner: &Owner, address: usize, journal: &mut Journal) -> Option<Rule> {
        let unwind = describe(owner, address);
        if unwind.is_none() && is_planted(owner, address) {
            return Some(Rule::without_offsets(HIDDEN_FRAME, Step::End));
        }
        let frame = if owner.is_recorder { HIDDEN_FRAME } else { self.number(owner, address, journal)? };
        Some(match unwind {
            Some(unwind) => Rule::simplify(frame, &unwind, &mut self.far)
                .unwrap_or(Rule::without_offsets(frame, Step::Unusual)),
            // The loader's entry point has no unwind table.
            None => Rule::without_offsets(frame, if owner.is_loader { Step::End } else { Step::NoTables }),
        })
    }

    fn number(&mut self, owner: &Owner, address: usize, journal: &mut Journal) -> Option<u32> {
        if self.is_nameless {
            return Some(FIRST_FRAME);
        }
        let module = self.modules.get(owner.identity()).or_else(|| {
            python::notice(address);
            let number = self.modules.len() as u32;
            journal.note(Note::Module { key: owner.file_key, path: owner.path })?;
            self.modules.insert(owner.identity(), number).map(|()| number)
        })?;
        let address = address.wrapping_sub(owner.bias) as u64;
        if module >= u16::MAX.into() || !self.can_number(address) {
            return Some(CUT_FRAME);
        }
        let key = u64::from(module + 1) << 48 | address;
        self.frame(key, Note::Frame { module: module.into(), address }, journal)
    }

    fn can_number(&self, address: u64) -> bool {
        address >> 48 == 0 && self.frames.len() < HIDDEN_FRAME as usize / 2
    }

    fn frame(&mut self, key: u64, definition: Note, journal: &mut Journal) -> Option<u32> {
        self.frames.get(key).or_else(|| {
            let number = FIRST_FRAME + self.frames.len() as u32;
            journal.note(definition)?;
            self.frames.insert(key, number).map(|()| number)
        })
    }

    pub(super) fn far_offset(&self, rule: Rule) -> Option<isize> {
        self.far.get(rule.cfa_offset() as usize).map(|&offset| offset as isize)
    }

    pub(super) fn forget_addresses(&mut self) {
        self.by_address.clear();
        self.return_addresses.clear();
    }
}

/// Whether no call led here: `makecontext` and its kin plant a function's start as the return address.
pub(super) fn is_planted(owner: &Owner, address: usize) -> bool {
    describe(owner, address + 1).is_some_and(|next| next.function_start == address + 1)
}

pub(super) fn describe(owner: &Owner, address: usize) -> Option<Frame> {
    // SAFETY: a module with a frame on this thread's stack is not unloaded meanwhile.
    unsafe { cfi::find(owner.unwind_index?, address) }
}
