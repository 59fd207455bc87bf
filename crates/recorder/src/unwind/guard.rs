//! Which addresses a walk may read. Unwind tables can be wrong, and stacks can be anywhere.
//!
//! | Memory | It is read |
//! |---|---|
//! | The thread's own stack | Directly: it lasts as long as the thread |
//! | Another stack that the call is running on | Directly, once the kernel has vouched for the page |
//! | Wherever a frame pointer leads from there | By the kernel, since another thread may unmap it at any moment |
//! | Anything but the thread's own stack, past code without unwind tables | By the kernel: the frame pointer may be none |

use core::ops::Range;

use crate::arch::{self, PAGE};
use crate::{glibc, sys};

/// How far below its top a stack of unknown size may reach, by `ulimit -s`, which can be changed or lifted.
const UNKNOWN_STACK_BYTES: core::ops::RangeInclusive<u64> = 64 << 20..=4 << 30;
/// The outermost frame of the first thread lies within this of the top.
const OUTERMOST_FRAME: usize = 256;
/// Reads this close to the start of a page may lie past the end of a stack in the page before.
const OVERSHOOT: usize = 256;
/// On a stack whose end is unknown, a frame pointer that is further off than this is taken for data.
const LARGEST_FOREIGN_FRAME: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Guard {
    /// What the present walk may read without asking.
    start: usize,
    length: usize,
    /// The part of the thread's own stack that is known to be mapped.
    own: Range<usize>,
    /// Nothing below this is the thread's own stack.
    floor: usize,
    stack_bytes: Option<usize>,
    /// The present walk may have left the stack that it began on.
    has_leapt: bool,
    /// The present walk has passed code without unwind tables.
    is_guessing: bool,
    /// The last address that the present walk had to ask about.
    asked: usize,
}

impl Guard {
    /// For the calling thread, whose stack has this size if its creator said so.
    pub(crate) fn new(stack_bytes: Option<usize>) -> Self {
        Self { stack_bytes, ..Self::default() }
    }

    #[inline]
    pub(super) fn begin_walk(&mut self, sp: usize) {
        let end = if self.is_own(sp) { self.own.end } else { (sp | (PAGE - 1)) + 1 };
        (self.start, self.length) = (sp, (end - sp).saturating_sub(7));
        self.has_leapt = false;
        self.is_guessing = false;
        self.asked = 0;
    }

    /// Whether an address that is or was in use as a stack is in the thread's own.
    #[inline]
    pub(crate) fn is_own(&mut self, sp: usize) -> bool {
        self.own.contains(&sp) || self.extend_to(sp)
    }

    pub(super) fn is_at_top(&self, sp: usize) -> bool {
        self.own.end.abs_diff(sp) < OUTERMOST_FRAME
    }

    #[cold]
    fn extend_to(&mut self, sp: usize) -> bool {
        if self.own.end == 0 {
            let top = glibc::stack_top(arch::thread_pointer());
            // A stack that the program supplies has no guard page, and may have any mapping for a
            // neighbour. Its size includes the control block, which is above `top`.
            let bytes = self.stack_bytes.map_or_else(unknown_stack_bytes, |bytes| bytes.saturating_sub(PAGE));
            (self.own, self.floor) = (top..top, top.saturating_sub(bytes));
        }
        if !(self.floor..self.own.start).contains(&sp) {
            return false;
        }
        // Upwards, since probing below the first thread's stack would make it grow.
        let page = sp & !(PAGE - 1);
        match (page + PAGE..self.own.start).step_by(PAGE).find(|&page| !sys::is_readable(page)) {
            Some(hole) => self.floor = hole + PAGE,
            None => self.own.start = page.max(self.floor),
        }
        self.own.contains(&sp)
    }

    /// Notes a step that a frame pointer gave. Tables can't tell a large frame from a switch of
    /// stacks, but no stack in use has less than a page to spare.
    #[inline(always)]
    pub(super) fn leap(&mut self, from: usize, to: usize) {
        if to.wrapping_sub(from) > PAGE && !(self.own.contains(&from) && self.own.contains(&to)) {
            self.has_leapt = true;
        }
    }

    /// Whether `bp` can be the frame pointer of the frame at `sp`. If so, the rest of the walk is a guess.
    pub(super) fn guess_frame(&mut self, sp: usize, bp: usize) -> bool {
        let end =
            if self.own.contains(&sp) { self.own.end } else { sp.saturating_add(LARGEST_FOREIGN_FRAME) };
        let can_be = bp.is_multiple_of(8) && bp >= sp && bp.saturating_add(16) <= end;
        self.is_guessing |= can_be;
        can_be
    }

    pub(super) fn is_known_as_own(&self, address: usize) -> bool {
        self.own.contains(&address)
    }

    /// Whether the present walk has read what may be gone next time.
    pub(super) fn has_leapt(&self) -> bool {
        self.has_leapt
    }

    /// Whether a walk that found no outermost frame may have run off the end of a coroutine's stack.
    pub(super) fn may_have_overshot(&self, last_read: usize) -> bool {
        last_read == self.asked || (last_read / PAGE == self.asked / PAGE && last_read % PAGE < OVERSHOOT)
    }

    #[inline(always)]
    pub(crate) fn read(&mut self, address: usize) -> Option<usize> {
        if address.wrapping_sub(self.start) >= self.length {
            return self.ask(address);
        }
        // SAFETY: the address is in a page that is known to be readable.
        Some(unsafe { (address as *const usize).read_unaligned() })
    }

    #[cold]
    fn ask(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if self.own.contains(&address) {
            (self.start, self.length) = (self.own.start, self.own.len().saturating_sub(7));
        } else if self.has_leapt || self.is_guessing {
            self.has_leapt = true;
            return sys::read_word(address).ok();
        } else if sys::is_readable(address) {
            (self.start, self.length) = (address & !(PAGE - 1), PAGE - 7);
            self.asked = address;
        } else {
            return None;
        }
        // SAFETY: it is on the thread's own stack, or the kernel has just read it.
        Some(unsafe { *(address as *const usize) })
    }
}

fn unknown_stack_bytes() -> usize {
    let soft = sys::limit(sys::RLIMIT_STACK, None).map_or(0, |[soft, _]| soft);
    soft.clamp(*UNKNOWN_STACK_BYTES.start(), *UNKNOWN_STACK_BYTES.end()) as usize
}
