//! Reads a process's lanes: every note that is there, and the slots of the epochs that are closed.
//!
//! The collector closes an epoch by advancing the process's clock, and each thread begins a new turn
//! at its next call. A turn is final once its lane has begun a later one: the lane's `epoch` is
//! stored after all that the turn holds.
//!
//! A lane's newest turn is never known to be final. A busy lane has one call to finish. A lane that
//! looks idle may have one too, since the busy mark is set without a fence, which would cost more
//! than all the counting. So that turn is reported as it is and kept, and what it has gained is
//! reported when the lane is busy, has moved on, or has ended. No count depends on how long the
//! collector waits, and the program's processors are never interrupted to make sure.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use heaplapse_shm::layout::{EPOCH_MASK, LaneHeader, ProcessHeader};
use heaplapse_shm::note::{DecodeError, Note};
use heaplapse_shm::slot::{SLOT_WORDS, Slot};
use heaplapse_shm::view::{self, Corrupt, Cursor, View};

/// A slot, or what was added to it, with the thread whose turn it is in.
pub(crate) type Counted = (u32, Slot);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Closed {
    Epoch(u64),
    /// The process has ended or stopped counting.
    All,
}

/// What a lane's header showed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Marks {
    epoch: u64,
    is_busy: bool,
}

impl Marks {
    fn of(shared: &LaneHeader) -> Self {
        let is_busy = shared.busy.load(Acquire) != 0;
        Self { epoch: shared.epoch.load(Acquire), is_busy }
    }
}

/// What a lane's header tells a scan for lost blocks.
pub(crate) struct ScanMarks {
    pub(crate) is_resizing: bool,
    pub(crate) thread_argument: u64,
    pub(crate) parked: u64,
}

#[derive(Default)]
struct Lane {
    offset: u64,
    slots: Cursor,
    notes: Cursor,
    /// The start of a note whose rest is yet to come.
    unparsed: Vec<u8>,
    /// Whether it has been seen outside any call of the closed epoch.
    is_settled: bool,
    /// The slots from the cursor on, as they have been reported.
    reported: Vec<Slot>,
    /// At the last reading, if its newest turn was reported then.
    reported_at: Option<Marks>,
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// Oldest first.
    lanes: Vec<Lane>,
    turns_reported: u64,
    /// What is closed but not yet read.
    closed: Option<Closed>,
    had_call_under_way: bool,
}

impl Lanes {
    /// Returns whether there is anything to wait for and read.
    pub(crate) fn close_epoch(&mut self, header: &ProcessHeader) -> bool {
        let has_news = self.had_call_under_way || header.turns.load(Acquire) != self.turns_reported;
        if self.closed.is_none() && has_news {
            self.closed = Some(Closed::Epoch(header.clock.fetch_add(1, SeqCst) & EPOCH_MASK));
            self.lanes.iter_mut().for_each(|lane| lane.is_settled = false);
        }
        self.closed.is_some()
    }

    /// For a process that has ended or stopped counting.
    pub(crate) fn close_all(&mut self) {
        self.closed = Some(Closed::All);
    }

    pub(crate) fn has_closed_epoch(&self) -> bool {
        self.closed.is_some()
    }

    /// Whether a call from before the last interval's end may have yet to be reported.
    pub(crate) fn is_behind(&self) -> bool {
        self.has_closed_epoch() || self.had_call_under_way
    }

    /// Whether the calls of the closed epoch have returned, so that its slots show one moment. A call
    /// that was under way at the last reading too is not waited for again.
    pub(crate) fn has_settled(&mut self, view: View, header: &ProcessHeader) -> Result<bool, Corrupt> {
        let Some(Closed::Epoch(closed)) = self.closed else { return Ok(true) };
        let mut has_settled = self.discover(view, header)?;
        for lane in self.lanes.iter_mut().filter(|lane| !lane.is_settled) {
            let marks = Marks::of(view.at(lane.offset).ok_or(Corrupt)?);
            lane.is_settled = !marks.is_busy || marks.epoch > closed;
            has_settled &= lane.is_settled || lane.reported_at == Some(marks);
        }
        Ok(has_settled)
    }

    /// Returns `false` if some lie beyond the view, which was made before they were.
    fn discover(&mut self, view: View, header: &ProcessHeader) -> Result<bool, Corrupt> {
        let known = self.lanes.last().map_or(0, |lane| lane.offset);
        let mut offset = header.lanes.load(Acquire);
        let (mut found, mut landmark) = (Vec::new(), 0);
        while offset != known {
            // Brent's method finds a loop.
            if offset == landmark || offset == 0 {
                return Err(Corrupt);
            }
            let Some(lane) = view.at::<LaneHeader>(offset) else { return Ok(false) };
            found.push(offset);
            landmark = if found.len().is_power_of_two() { offset } else { landmark };
            offset = lane.next.load(Relaxed);
        }
        self.lanes.extend(found.into_iter().rev().map(|offset| Lane { offset, ..Lane::default() }));
        Ok(true)
    }

    pub(crate) fn scan_marks(
        &mut self,
        view: View,
        header: &ProcessHeader,
    ) -> Result<Vec<ScanMarks>, Corrupt> {
        self.discover(view, header)?;
        let marks = |lane: &Lane| {
            let shared = view.at::<LaneHeader>(lane.offset).ok_or(Corrupt)?;
            Ok(ScanMarks {
                // A call that was left by a jump never takes this back.
                is_resizing: shared.is_resizing.load(Acquire) != 0 && Marks::of(shared).is_busy,
                thread_argument: shared.thread_argument.load(Acquire),
                parked: shared.parked.load(Acquire),
            })
        };
        self.lanes.iter().map(marks).collect()
    }

    /// What the closed epochs have added to the slots.
    pub(crate) fn read_slots(&mut self, view: View, header: &ProcessHeader) -> Result<Vec<Counted>, Corrupt> {
        let mut slots = Vec::new();
        let Some(closed) = self.closed else { return Ok(slots) };
        if !self.discover(view, header)? {
            return Ok(slots);
        }
        self.closed = None;
        for lane in &mut self.lanes {
            self.turns_reported += lane.read_slots(view, closed, &mut slots)?;
        }
        self.had_call_under_way =
            self.lanes.iter().any(|lane| lane.reported_at.is_some_and(|marks| marks.is_busy));
        Ok(slots)
    }

    /// For a process that has ended, and so began no turn and no lane after the last view was made.
    /// A thread that dies between counting its turn and opening it leaves at most one turn missing.
    pub(crate) fn has_read_every_turn(&self, header: &ProcessHeader) -> bool {
        let unread = header.turns.load(Acquire).checked_sub(self.turns_reported);
        self.closed.is_none() && unread.is_some_and(|unread| unread <= self.lanes.len() as u64)
    }

    /// Gives `take` each new note, with the number of its lane.
    pub(crate) fn read_notes(
        &mut self,
        view: View,
        header: &ProcessHeader,
        mut take: impl FnMut(usize, Note) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        self.discover(view, header)?;
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            lane.read_notes(view, |note| take(number, note))?;
        }
        Ok(())
    }
}

impl Lane {
    fn read_notes(
        &mut self,
        view: View,
        mut take: impl FnMut(Note) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        let shared = view.at::<LaneHeader>(self.offset).ok_or(Corrupt)?;
        let mut bytes = std::mem::take(&mut self.unparsed);
        self.notes.read(view, &shared.notes, |words| {
            let start = bytes.len();
            bytes.resize(start + size_of_val(words), 0);
            for (place, word) in bytes[start..].as_chunks_mut().0.iter_mut().zip(words) {
                *place = word.load(Relaxed).to_le_bytes();
            }
            let mut rest = &bytes[..];
            loop {
                match Note::decode(rest) {
                    Ok((note, after)) => rest = take(note).map(|()| after)?,
                    Err(DecodeError::Incomplete) => break,
                    Err(DecodeError::Invalid) => return Err(Corrupt),
                }
            }
            bytes.drain(..bytes.len() - rest.len());
            Ok(words.len())
        })?;
        // There can be very many lanes, so none keeps a buffer that it does not need.
        bytes.shrink_to_fit();
        self.unparsed = bytes;
        Ok(())
    }

    /// Returns how many turns were new.
    fn read_slots(&mut self, view: View, closed: Closed, out: &mut Vec<Counted>) -> Result<u64, Corrupt> {
        let shared = view.at::<LaneHeader>(self.offset).ok_or(Corrupt)?;
        let marks = Marks::of(shared);
        let last_closed = match closed {
            Closed::Epoch(_) if !marks.is_busy && self.reported_at == Some(marks) => return Ok(0),
            Closed::Epoch(epoch) => epoch,
            Closed::All => u64::MAX,
        };
        let is_final = |epoch| closed == Closed::All || (epoch < marks.epoch && epoch <= last_closed);
        let earlier = std::mem::take(&mut self.reported).into_iter();
        let mut reading = Reading { earlier, thread: None, new_turns: 0, out };
        self.slots.read(view, &shared.slots, |words| reading.take(words, is_final, drop))?;

        self.reported_at = (closed != Closed::All && marks.epoch <= last_closed).then_some(marks);
        if self.reported_at.is_some() {
            let is_closed = |epoch| epoch <= last_closed;
            self.slots.peek(view, &shared.slots, |words| {
                reading.take(words, is_closed, |slot| self.reported.push(slot))
            })?;
        }
        // A log never shrinks.
        if reading.earlier.len() == 0 { Ok(reading.new_turns) } else { Err(Corrupt) }
    }
}

/// One pass over a lane's slots.
struct Reading<'a> {
    /// Those that are still to come, as they were last reported.
    earlier: std::vec::IntoIter<Slot>,
    thread: Option<u32>,
    new_turns: u64,
    out: &'a mut Vec<Counted>,
}

impl Reading<'_> {
    /// Takes slots up to the first turn whose epoch is not wanted. Returns how many words they fill.
    fn take(
        &mut self,
        words: &[AtomicU64],
        is_wanted: impl Fn(u64) -> bool,
        mut keep: impl FnMut(Slot),
    ) -> Result<usize, Corrupt> {
        for (index, words) in words.as_chunks::<SLOT_WORDS>().0.iter().enumerate() {
            let slot = Slot::decode(view::load(words)).ok_or(Corrupt)?;
            if let Slot::Turn(turn) = slot {
                if !is_wanted(turn.epoch) {
                    return Ok(index * SLOT_WORDS);
                }
                self.thread = Some(turn.thread);
                self.new_turns += u64::from(self.earlier.len() == 0);
            }
            let thread = self.thread.ok_or(Corrupt)?;
            match self.earlier.next() {
                None => self.out.push((thread, slot)),
                Some(earlier) if earlier == slot => {}
                Some(earlier) => self.out.push((thread, slot.since(earlier).ok_or(Corrupt)?)),
            }
            keep(slot);
        }
        Ok(words.len())
    }
}
