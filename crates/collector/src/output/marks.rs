//! The marks of all programs together, on their way into the file.

use heaplapse_format::ProcessId;
use heaplapse_format::extras::{Mark, Time};
use heaplapse_shm::marks::{Fate, MAX_NAME_BYTES};

use super::Sink;
use crate::{clock, secrets, warnings};

impl Sink {
    /// Each process has thinned its own marks, but there may be any number of processes.
    pub(crate) fn admit_mark(&mut self, name: &[u8], may_cut: bool) -> Fate {
        let fate = self.mark_pace.admit(name, may_cut, clock::monotonic_ns(), self.intervals.length_ns());
        if fate == Fate::Dropped {
            self.records.warn(warnings::marks_thinned());
        }
        fate
    }

    /// Writes a mark that no interval ends at.
    pub(crate) fn list_mark(&mut self, name: &[u8], process: Option<ProcessId>, monotonic_ns: u64) {
        let at = Time(self.intervals.true_time_of(monotonic_ns));
        self.records.add_extra(Mark::new(at, recorded_name(name), process));
    }
}

/// A program may name a mark after the request that it serves.
pub(crate) fn recorded_name(name: &[u8]) -> String {
    secrets::mask_urls(&heaplapse_text::from_bytes(&name[..name.len().min(MAX_NAME_BYTES)]))
}
