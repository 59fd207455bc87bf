//! What one recording is asked to do, once flags, config file and defaults are combined.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use heaplapse_analysis::Folding;
use heaplapse_collector::Options;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    /// Empty where there is a `pid` to attach to.
    pub(crate) command: Vec<OsString>,
    pub(crate) pid: Option<u32>,
    /// A file or a folder; a new file in the current folder where there is none.
    pub(crate) output: Option<PathBuf>,
    pub(crate) options: Options,
    /// Whether the recording goes on while children outlive the first process.
    pub(crate) waits_for_children: bool,
    pub(crate) duration: Option<Duration>,
    /// The recording is finished, and the program left running, once the file is this large.
    pub(crate) max_file_bytes: Option<u64>,
    pub(crate) quiet: bool,
    /// Names the sites of the summary.
    pub(crate) folding: Folding,
    /// The series that this run is part of, which prints one summary for all.
    pub(crate) series: Option<Plan>,
}

/// The runs of `--repeat` and `--warmup`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub(super) warmups: u32,
    pub(super) runs: u32,
    pub(super) wants_folder: bool,
}

impl Plan {
    /// There is none for a single plain run.
    pub(super) fn new(repeat: Option<u32>, warmup: Option<u32>) -> Option<Self> {
        let plan =
            Self { warmups: warmup.unwrap_or(0), runs: repeat.unwrap_or(1), wants_folder: repeat.is_some() };
        (plan.wants_folder || plan.warmups > 0).then_some(plan)
    }
}
