//! Who an image is.

use std::rc::Rc;

use heaplapse_format::ProcessId;

use crate::ids::{ImageKey, Pid};

pub(crate) struct Identity {
    pub(crate) id: ProcessId,
    pub(crate) pid: Pid,
    /// As its own namespace has it.
    pub(crate) inner_pid: Pid,
    /// `None` without a recorder.
    pub(crate) key: Option<ImageKey>,
    pub(crate) command: Rc<[String]>,
    pub(crate) start_ns: u64,
}

impl Identity {
    /// Whether the pids and tids that it tells of mean nothing to the collector.
    pub(crate) fn is_apart(&self) -> bool {
        self.pid != self.inner_pid
    }
}
