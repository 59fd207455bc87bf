//! What the tree hears of its processes.

use std::os::fd::OwnedFd;

use heaplapse_inspect::Obstacle;

use crate::ids::{ImageKey, Pid};
use crate::probes::files::OpenFiles;
use crate::protocol::segment::Area;

pub(crate) enum Message {
    Started(Arrival),
    /// The process is about to run this in its own place.
    Execs(Arrival),
    ExecFailed {
        pid: Pid,
    },
    Files {
        pid: Pid,
        files: OpenFiles,
    },
}

/// A program that has started, or is about to.
pub(crate) struct Arrival {
    pub(crate) pid: Pid,
    /// As its own namespace has it.
    pub(crate) parent_pid: Option<Pid>,
    /// On the monotonic clock.
    pub(crate) at_ns: u64,
    /// Words that each end in a zero. Empty where it is the parent's.
    pub(crate) command: Vec<u8>,
    pub(crate) pidfd: Option<OwnedFd>,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Recorded(Hello),
    Unseen(Obstacle),
}

#[derive(Default)]
pub(crate) struct Hello {
    pub(crate) key: Option<ImageKey>,
    /// Of the image that it was forked from, if it was.
    pub(crate) parent_key: Option<ImageKey>,
    /// As its own namespace has it.
    pub(crate) inner_pid: Option<Pid>,
    /// `None` if the collector could not take its memory.
    pub(crate) area: Option<Area>,
}
