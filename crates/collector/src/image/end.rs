//! Why an image ends, and what is left of it.

use heaplapse_format::{ProcessEnd, ThreadId};

use super::counts::Reaped;
use super::footprint::{Footprint, Piece};
use super::identity::Identity;
use super::vitals::Baseline;
use crate::ids::Pid;
use crate::probes::life::Life;

/// Times are those of the recording.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Exec {
        at_ns: u64,
    },
    Death,
    /// A new child has its pid, so it has died unnoticed.
    PidReused {
        at_ns: u64,
    },
    RecordingOver,
}

impl Cause {
    /// When another image took its pid, if one has.
    pub(super) fn known_time_ns(self) -> Option<u64> {
        match self {
            Self::Exec { at_ns } | Self::PidReused { at_ns } => Some(at_ns),
            Self::Death | Self::RecordingOver => None,
        }
    }
}

/// The CPU time of a process as of its last sample.
#[derive(Clone, Copy)]
pub(crate) struct SampledCpu {
    pub(crate) cpu_ns: u64,
    pub(crate) only_thread: Option<(ThreadId, u64)>,
}

pub(crate) struct Ended {
    pub(crate) identity: Identity,
    pub(crate) life: Life,
    pub(crate) record: ProcessEnd,
    pub(crate) footprint: (Footprint, Vec<Piece>),
    /// For the next image, after an `exec`.
    pub(crate) baseline: Baseline,
    /// If it took no last figures itself.
    pub(crate) sampled_cpu: Option<SampledCpu>,
    pub(crate) reaped: Vec<(Pid, Reaped)>,
}
