//! A moment that the program names. The thread waits until the collector has ended the interval, so that nothing
//! which it does afterwards, in this process or through another, is counted before the mark.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::{EPOCH_MASK, flag};
use heaplapse_shm::marks::{Fate, MAX_NAME_BYTES, Pace};
use heaplapse_shm::note::Note;

use crate::ask::{self, Patience};
use crate::process::{self, LOCAL};
use crate::{config, glibc, lane, leaks};

const HEARD_WITHIN_MS: u64 = 1_000;
const ANSWERED_WITHIN_MS: u64 = 2_000;
/// The collector may scan the heap first.
const SCANNED_WITHIN_MS: u64 = 60_000;

pub(crate) struct Marks {
    pace: Pace,
    /// The epoch in which a wait was in vain. The collector is not waited for again until it has closed that.
    unanswered_epoch: AtomicU64,
}

impl Marks {
    pub(crate) const fn new() -> Self {
        Self { pace: Pace::new(), unanswered_epoch: AtomicU64::new(0) }
    }
}

/// # Safety
/// `name` must be null, or lead to `length` bytes, or to a C string where that is `usize::MAX`.
pub(crate) unsafe fn set(name: *const u8, length: usize) -> Option<()> {
    // SAFETY: the caller's promise.
    let name = unsafe { read_name(name, length) }?;
    // Entering begins a turn, which the collector takes for news, and starts a forked child afresh.
    drop(lane::enter()?);
    let (header, interval_ns) = (process::recording()?, config::get()?.session.interval_ns);
    let (at_ns, epoch) = (glibc::now_ns(), header.clock.load(Relaxed) & EPOCH_MASK);
    let may_wait = LOCAL.marks.unanswered_epoch.load(Relaxed) != epoch;
    let note = Note::Mark { at_ns, name };
    match LOCAL.marks.pace.admit(name, may_wait, at_ns, interval_ns) {
        Fate::Exact if hand_over(note, epoch) => {
            LOCAL.marks.pace.waited(name, glibc::now_ns().saturating_sub(at_ns))
        }
        Fate::Exact | Fate::Kept => lane::enter()?.journal.note(note)?,
        Fate::Dropped if header.flags.load(Relaxed) & flag::MARKS_THINNED == 0 => {
            process::raise(flag::MARKS_THINNED)
        }
        Fate::Dropped => {}
    }
    Some(())
}

/// Returns whether the collector has the mark, or will when it goes on. A sandbox can keep it out of reach.
fn hand_over(note: Note, epoch: u64) -> bool {
    let for_answer_ms = if leaks::is_on() { SCANNED_WITHIN_MS } else { ANSWERED_WITHIN_MS };
    let patience = Patience { to_be_heard_ms: HEARD_WITHIN_MS, for_answer_ms };
    leaks::parked(|| {
        let Some(link) = ask::send(&[note], &[]) else { return false };
        if ask::wait(&link, patience, &mut []).is_none() {
            LOCAL.marks.unanswered_epoch.store(epoch, Relaxed);
        }
        true
    })
}

/// # Safety
/// As for [`set`].
unsafe fn read_name<'a>(name: *const u8, length: usize) -> Option<&'a [u8]> {
    if name.is_null() {
        return None;
    }
    let length = match length {
        // SAFETY: the caller's promise. Nothing after the zero is read.
        usize::MAX => (0..=MAX_NAME_BYTES).take_while(|&at| unsafe { *name.add(at) } != 0).count(),
        length => length,
    };
    // SAFETY: the caller's promise.
    let name = unsafe { core::slice::from_raw_parts(name, length.min(MAX_NAME_BYTES + 1)) };
    let is_inside_character = |at: &usize| name.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let end = (1..=length.min(MAX_NAME_BYTES)).rfind(|at| !is_inside_character(at))?;
    Some(&name[..end])
}
