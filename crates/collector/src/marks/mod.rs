//! Marks that wait for their interval to end. Whoever set one is answered once it has.

mod desk;
mod request;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use heaplapse_format::ProcessId;
use heaplapse_format::extras::{Mark, Time};
use heaplapse_shm::marks::Fate;
use heaplapse_shm::note::Note;

use self::desk::{Caller, Desk};
pub use self::request::{MarkError, send_mark};
use crate::inbox::question::{Asked, Reply};
use crate::output::Sink;
use crate::output::marks::recorded_name;

pub(crate) struct Marks {
    desk: Desk,
    from_outside: Vec<(String, Caller)>,
    from_programs: Vec<(String, Option<ProcessId>, Reply)>,
}

impl Marks {
    pub(crate) fn new(recording: u128) -> io::Result<Self> {
        Ok(Self { desk: Desk::open(recording)?, from_outside: Vec::new(), from_programs: Vec::new() })
    }

    pub(crate) fn accept_from_writers_of(&mut self, is_recording: impl Fn(&File) -> bool + 'static) {
        self.desk.is_recording = Box::new(is_recording);
    }

    /// Readable when there is something for [`Self::hear`].
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.desk.descriptor()
    }

    pub(crate) fn hear(&mut self) {
        self.from_outside.extend(self.desk.take_requests());
    }

    /// Unlike a caller from outside, a program is never kept until an interval ends by itself.
    pub(crate) fn hear_program(&mut self, asked: Asked, process: Option<ProcessId>, sink: &mut Sink) {
        let Some(Note::Mark { at_ns, name }) = asked.note() else { return };
        let (is_waiting, may_share) = (asked.reply.is_awaited(), self.are_waiting());
        let is_exact = match sink.admit_mark(name, is_waiting && !may_share) {
            Fate::Exact => true,
            Fate::Kept => is_waiting && may_share,
            Fate::Dropped => return asked.reply.send(&[]),
        };
        if is_exact && sink.intervals.try_to_end_now() {
            self.from_programs.push((recorded_name(name), process, asked.reply));
        } else {
            sink.list_mark(name, process, at_ns);
            asked.reply.send(&[]);
        }
    }

    pub(crate) fn are_waiting(&self) -> bool {
        !self.from_outside.is_empty() || !self.from_programs.is_empty()
    }

    /// Writes those that wait, at the end of the interval that was closed last.
    pub(crate) fn set(&mut self, sink: &mut Sink) {
        let at_ns = sink.intervals.start_ns() - 1;
        for (name, process, reply) in self.from_programs.drain(..) {
            reply.send(&[]);
            sink.records.add_extra(Mark::new(Time(at_ns), name, process));
        }
        if self.from_outside.is_empty() {
            return;
        }
        for (name, _) in &self.from_outside {
            sink.records.add_extra(Mark::new(Time(at_ns), name.clone(), None));
        }
        // The caller's next command may well ask for the mark.
        sink.hand_over();
        sink.records.flush();
        let is_written = sink.records.check().is_ok();
        for (_, caller) in self.from_outside.drain(..) {
            if is_written {
                caller.confirm(at_ns);
            }
        }
    }
}
