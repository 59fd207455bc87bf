//! The calling thread's Python frames, as a lane knows them, and where they belong among its native ones.

use super::chain::{Chain, Hash, Spot};
use super::interpreter::Interpreter;
use super::layout::{Markers, OWNED_BY_EVALUATOR};
use super::lifetime::{Reader, Reading};
use super::read::{Start, Thread};
use crate::collections::List;
use crate::journal::Journal;

pub(crate) struct Frames {
    chain: Chain,
    start: Start,
    reader: &'static Reader,
    runs: List<Run>,
}

/// The frames that one call of the evaluator runs.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    /// How many of them show.
    pub(crate) length: usize,
    /// An address in that call's native frame, where one is known.
    pub(crate) marker: Option<usize>,
}

impl Frames {
    /// Frames beyond the innermost `limit` are left out.
    pub(crate) fn new(limit: usize) -> Option<Self> {
        let (chain, reader) = (Chain::new(limit)?, Reader::enlist()?);
        Some(Self { chain, start: Start::default(), reader, runs: List::default() })
    }

    /// What `find` has for the spot of a thread that has the GIL, if the callers there were read last time.
    #[inline(always)]
    pub(crate) fn recall<T>(
        &self,
        thread: Thread,
        python: &Interpreter,
        find: impl FnOnce(Spot) -> Option<T>,
    ) -> Option<T> {
        self.chain.recall(thread.innermost(&python.layout)?, &python.layout, find)
    }

    /// That of the frames that were just read, unless the innermost is hidden or has not started.
    #[inline(always)]
    pub(crate) fn spot(&self) -> Option<Spot> {
        self.chain.spot()
    }

    /// Reads the frames of a thread that has the GIL.
    #[inline(always)]
    pub(crate) fn read_active(
        &mut self,
        thread: Thread,
        python: &Interpreter,
        journal: &mut Journal,
    ) -> Option<()> {
        self.start = thread.start(&python.layout);
        self.chain.follow(self.start.innermost(&python.layout), &python.layout, journal)
    }

    /// Reads the frames of any thread, and they stay readable while the result lasts. `is_beneath_it` says that
    /// the interpreter's code is on the thread's stack; without that, the stack must be unknown further out.
    pub(crate) fn read(
        &mut self,
        python: &Interpreter,
        is_beneath_it: bool,
        journal: &mut Journal,
    ) -> Option<Reading> {
        // A thread that had no frames last time may have a state that another thread has freed since.
        if !is_beneath_it && self.numbers().is_empty() {
            return None;
        }
        let (reading, start) = self.reader.begin(python, is_beneath_it)?;
        self.start = start;
        self.chain.follow(start.innermost(&python.layout), &python.layout, journal)?;
        Some(reading)
    }

    /// Outermost first.
    #[inline(always)]
    pub(crate) fn numbers(&self) -> &[u32] {
        self.chain.numbers()
    }

    /// Whether there are more frames, beyond the limit.
    pub(crate) fn is_cut(&self) -> bool {
        self.chain.is_cut()
    }

    #[inline(always)]
    pub(crate) fn hash(&self) -> Hash {
        self.chain.hash()
    }

    /// Divides the frames that were just read into runs, innermost first, and stops after `most`.
    pub(crate) fn divide(&mut self, python: &Interpreter, most: usize) -> Option<()> {
        let layout = &python.layout;
        let (mut cframe, mut length) = (self.start.cframe(), 0);
        self.runs.clear();
        for (frame, shows) in self.chain.frames() {
            length += usize::from(shows);
            let marker = match layout.thread.markers {
                Markers::Nothing => None,
                Markers::EntryFrames if frame.owner(layout) == OWNED_BY_EVALUATOR => Some(frame.address()),
                Markers::EntryFrames => continue,
                Markers::CFrames { .. } => {
                    let outer = cframe.and_then(|cframe| cframe.previous(layout));
                    let outer_frame = outer.and_then(|outer| outer.innermost(layout));
                    if !layout.has_frame_objects() && frame.previous(layout) != outer_frame {
                        continue;
                    }
                    core::mem::replace(&mut cframe, outer).map(|cframe| cframe.address())
                }
            };
            self.runs.push(Run { length: core::mem::take(&mut length), marker })?;
            if self.runs.len() == most {
                return Some(());
            }
        }
        if length > 0 { self.runs.push(Run { length, marker: None }) } else { Some(()) }
    }

    pub(crate) fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub(crate) fn change_thread(&mut self) {
        self.chain.clear();
    }
}
