//! Marks that wait for their interval to end. Whoever set one is answered once it has.

mod desk;
mod request;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use heaplapse_format::extras::{Mark, Time};

use self::desk::{Caller, Desk};
pub use self::request::{MarkError, send_mark};
use crate::output::records::Records;

pub(crate) struct Marks {
    desk: Desk,
    from_outside: Vec<(String, Caller)>,
}

impl Marks {
    pub(crate) fn new(recording: u128) -> io::Result<Self> {
        Ok(Self { desk: Desk::open(recording)?, from_outside: Vec::new() })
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

    pub(crate) fn are_waiting(&self) -> bool {
        !self.from_outside.is_empty()
    }

    /// Writes those that wait. `at_ns` is the end of the interval that was closed last.
    pub(crate) fn set(&mut self, at_ns: u64, records: &mut Records) {
        for (name, _) in &self.from_outside {
            records.add_extra(Mark::new(Time(at_ns), name.clone(), None));
        }
        // The caller's next command may well ask for the mark.
        records.flush();
        let is_written = records.check().is_ok();
        for (_, caller) in self.from_outside.drain(..) {
            if is_written {
                caller.confirm(at_ns);
            }
        }
    }
}
