//! One check of the [trie](super::trie), and the ways on from it.
//!
//! A place with two known values has a *link* from one to the other: a branch, which costs nothing
//! where one value is the usual one. A place with more has a *fork*: the value picks the next run
//! from a small table, so there is no branch to mispredict.
//!
//! A run is followed until a check fails, and `otherwise` then says what comes next. So a run ends
//! with a check that is made to fail, and whose `value` is free to hold something else.
//!
//! ```text
//!  offset   otherwise                      value             when the word differs
//! ┌───────┬──────────────────────────────┬─────────────────┐
//! │ place │ 1  biased distance in bytes 0│ expected word   │ link: go on at that check
//! │ place │ 0  multiplier       shift (5)│ table of runs   │ fork: go on at table[word * otherwise >> shift]
//! │ place │ -1  UNKNOWN                  │ expected word   │ the stack is not in the trie
//! │  -8   │  0  FOUND                    │ the leaf        │ done
//! │  -8   │ -3  BY_FRAME_POINTER         │ frame pointer   │ go on after the next check if the register has it,
//! │  -8   │ -1  UNKNOWN                  │ another run     │ and else at that run
//! └───────┴──────────────────────────────┴─────────────────┘
//!          bit 31                   bit 0
//! ```

use core::ptr::NonNull;

use crate::arch::{self, BY_FRAME_POINTER, Caller, LINK_BIAS};
use crate::collections::spread;
use crate::sys;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Check {
    offset: i32,
    /// What to do if the value differs, as in the table above.
    otherwise: i32,
    value: usize,
}

const UNKNOWN: i32 = -1;
/// The value is the leaf.
const FOUND: i32 = 0;
/// With one start and the same inner frames, only `alloca` and its kin give the frame pointer a second value.
const MOST_FRAME_POINTERS: usize = 64;
/// Holds the caller's return address, which is neither 0 nor ours, so a check of it for those fails.
const RETURN_ADDRESS: i32 = -8;

const FAILING: Check = Check { offset: RETURN_ADDRESS, otherwise: UNKNOWN, value: 0 };
/// A fork compares the first with the word at its own place, which may be 0.
static DEAD_END: [Check; 2] = [FAILING; 2];

/// Hands out permanent room for this many checks.
pub(super) type Room<'a> = &'a mut dyn FnMut(usize) -> Option<*mut Check>;

/// Follows the checks from the start of a run.
///
/// # Safety
/// The run must be in the trie, and be the first for `caller`.
#[inline(always)]
pub(super) unsafe fn follow(run: *const Check, caller: Caller) -> Option<NonNull<()>> {
    // SAFETY: a run ends with a check that fails. Each check before that is a read which a walk from this
    // start would make next, given that all earlier ones held.
    NonNull::new(unsafe { arch::follow_checks(caller, run.cast()) } as *mut ())
}

impl Check {
    pub(super) fn expecting(offset: i32, value: usize) -> Self {
        Self { offset, otherwise: UNKNOWN, value }
    }

    pub(super) fn found(leaf: usize) -> Self {
        Self { otherwise: FOUND, value: leaf, ..FAILING }
    }

    /// The register is not on the stack, so it takes two.
    pub(super) fn of_frame_pointer(bp: usize) -> [Self; 2] {
        let no_other = Self { value: sys::address_of(&DEAD_END), ..FAILING };
        [Self { otherwise: BY_FRAME_POINTER, value: bp, ..FAILING }, no_other]
    }

    pub(super) fn is_of(self, offset: i32) -> bool {
        self.offset == offset && offset != RETURN_ADDRESS
    }

    fn fork(self) -> Option<Fork> {
        (self.otherwise > 0).then_some(Fork { places: self.value as *mut _, factor: self.otherwise as u32 })
    }

    fn ends_run(self) -> bool {
        self.otherwise == FOUND || self.fork().is_some()
    }
}

/// The check that expects `value`, among `check` and the others for its place.
///
/// # Safety
/// `check` must be in the trie.
pub(super) unsafe fn expecting(check: *mut Check, value: usize) -> Option<*mut Check> {
    // SAFETY: links and forks lead to checks of the trie.
    unsafe {
        let first = (*check).fork().map_or(check, |fork| *fork.place(value));
        chain(first).find(|&choice| (*choice).value == value)
    }
}

/// Where the way goes on after `check` and the other checks of the frame pointer there, if one expects `bp`.
/// Otherwise, the place that is to lead to a run for it. `None` where there can be none.
///
/// # Safety
/// `check` must be in the trie.
pub(super) unsafe fn after_frame_pointer(
    mut check: *mut Check,
    bp: usize,
) -> Option<Result<*mut Check, *mut usize>> {
    for _ in 0..MOST_FRAME_POINTERS {
        // SAFETY: such checks come in pairs, of which the second leads to a run of the trie or to the dead end.
        unsafe {
            if (*check).otherwise != BY_FRAME_POINTER {
                return None;
            }
            if (*check).value == bp {
                return Some(Ok(check.add(2)));
            }
            let other = &raw mut (*check.add(1)).value;
            check = *other as *mut Check;
            if is_dead_end(check) {
                return Some(Err(other));
            }
        }
    }
    None
}

/// Makes `run`, which starts with a new value for the place of `check`, a way on from there.
///
/// # Safety
/// Both must be in the trie, and `check` must be the first one for its place.
pub(super) unsafe fn add_choice(check: *mut Check, run: *mut Check, room: Room) -> Option<()> {
    // SAFETY: the caller's promise; links and forks lead to checks of the trie.
    unsafe {
        let fork = match (*check).fork() {
            Some(fork) if fork.suits((*run).value) => {
                fork.add(run);
                return Some(());
            }
            Some(fork) => Fork::of(fork.runs().chain([run]), room)?,
            None if (*check).otherwise == UNKNOWN && link(check, run) => return Some(()),
            None => {
                let (first, second) = (copy_of_run(check, room)?, linked(check));
                let fork = Fork::of([Some(first), second, Some(run)].into_iter().flatten(), room)?;
                // In case the stack ever holds the address of the table.
                *check.add(1) = FAILING;
                fork
            }
        };
        ((*check).otherwise, (*check).value) = (fork.factor as i32, fork.places as usize);
    }
    Some(())
}

/// # Safety
/// `check` must be in the trie.
unsafe fn linked(check: *mut Check) -> Option<*mut Check> {
    // SAFETY: the caller's promise.
    let otherwise = unsafe { *check }.otherwise;
    (otherwise < 0 && otherwise % 2 == 0)
        .then(|| check.wrapping_byte_offset((otherwise - LINK_BIAS) as isize))
}

/// Fails where `to` is too far away. The stacks behind it are then learned anew.
///
/// # Safety
/// `from` must be in the trie.
unsafe fn link(from: *mut Check, to: *mut Check) -> bool {
    let biased = (to as isize).wrapping_sub(from as isize) + LINK_BIAS as isize;
    let distance = i32::try_from(biased).ok().filter(|&biased| biased < 0);
    // SAFETY: the caller's promise.
    unsafe { (*from).otherwise = distance.unwrap_or(UNKNOWN) };
    distance.is_some()
}

/// `first` and those that it links to. Each link is read before its check is given out.
///
/// # Safety
/// `first` must be in the trie, or the dead end.
unsafe fn chain(first: *mut Check) -> impl Iterator<Item = *mut Check> + Clone {
    // SAFETY: the caller's promise, and links lead to checks of the trie.
    core::iter::successors(Some(first).filter(|&first| !is_dead_end(first)), |&check| unsafe {
        linked(check)
    })
}

fn is_dead_end(check: *mut Check) -> bool {
    core::ptr::eq(check, DEAD_END.as_ptr())
}

/// # Safety
/// `start` must be in the trie.
unsafe fn copy_of_run(start: *mut Check, room: Room) -> Option<*mut Check> {
    // SAFETY: every run has an end, and the copy is as long.
    unsafe {
        let length = 1 + (0..).take_while(|&at| !(*start.add(at)).ends_run()).count();
        let copy = room(length)?;
        copy.copy_from_nonoverlapping(start, length);
        for at in 0..length {
            linked(start.add(at)).map(|to| link(copy.add(at), to));
        }
        Some(copy)
    }
}

/// A table of runs by the value that they start with. Runs that share a place are linked, and the
/// word before the table counts the runs. Its unsafe methods need the fork to be in the trie.
#[derive(Clone, Copy)]
struct Fork {
    places: *mut *mut Check,
    /// Below 2^31. Its lowest five bits are also the shift that leaves an index.
    factor: u32,
}

impl Fork {
    /// Up to this many runs, factors are tried until each run has a place to itself.
    const MOST_APART: usize = 8;
    const TRIES: u64 = 24;

    fn index(self, value: usize) -> usize {
        (value as u32).wrapping_mul(self.factor).wrapping_shr(self.factor) as usize
    }

    fn place(self, value: usize) -> *mut *mut Check {
        self.places.wrapping_add(self.index(value))
    }

    fn capacity(self) -> usize {
        1 << (32 - self.factor % 32)
    }

    fn capacity_for(runs: usize) -> usize {
        (runs * 3 / 2).next_power_of_two()
    }

    fn count(self) -> *mut usize {
        self.places.wrapping_sub(1).cast()
    }

    /// # Safety
    /// The runs must be in the trie, and two or more.
    unsafe fn of(runs: impl Iterator<Item = *mut Check> + Clone, room: Room) -> Option<Self> {
        let count = runs.clone().count();
        let capacity = Self::capacity_for(count);
        let places = room(1 + capacity / 2)?.wrapping_add(1).cast();
        let attempt = |number| {
            let factor = (spread(number) >> 33) as u32 & !0x1f | (32 - capacity.ilog2());
            Self { places, factor }
        };
        // SAFETY: the caller's promise, and the room is fresh and holds the count and the places.
        unsafe {
            let keeps_apart = |fork: &Self| {
                let taken = runs.clone().fold(0u64, |taken, run| taken | 1 << fork.index((*run).value));
                taken.count_ones() as usize == count
            };
            let tries = if count <= Self::MOST_APART { Self::TRIES } else { 0 };
            let fork = (1..=tries).map(attempt).find(keeps_apart).unwrap_or(attempt(1));
            *fork.count() = 0;
            (0..capacity).for_each(|at| *places.add(at) = DEAD_END.as_ptr().cast_mut());
            runs.for_each(|run| fork.add(run));
            Some(fork)
        }
    }

    /// Whether one more run, for this value, can do without a new table.
    unsafe fn suits(self, value: usize) -> bool {
        // SAFETY: a fork's table is permanent.
        let (count, sharer) = unsafe { (*self.count() + 1, *self.place(value)) };
        Self::capacity_for(count) <= self.capacity() && (count > Self::MOST_APART || is_dead_end(sharer))
    }

    unsafe fn add(self, run: *mut Check) {
        // SAFETY: a fork's table is permanent, and the run is in the trie.
        unsafe {
            let sharer = self.place((*run).value).replace(run);
            (*run).otherwise = UNKNOWN;
            if !is_dead_end(sharer) {
                link(run, sharer);
            }
            *self.count() += 1;
        }
    }

    unsafe fn runs(self) -> impl Iterator<Item = *mut Check> + Clone {
        // SAFETY: each place holds a run of the trie, or the dead end.
        (0..self.capacity()).flat_map(move |at| unsafe { chain(*self.places.add(at)) })
    }
}
