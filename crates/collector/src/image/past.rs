//! What the kernel had counted for a process when it was attached to, and which files it had loaded.

use std::fs::File;
use std::sync::Arc;

use heaplapse_shm::counters::ThreadCounters;
use heaplapse_trace::procfs::Status;
use rustc_hash::FxHashMap;

use super::vitals::Baseline;
use crate::ids::Pid;
use crate::probes::code_files::code_files;
use crate::probes::procfs;

/// The life of a process before a recording, which is left out of that.
#[derive(Clone, Debug)]
pub struct Past {
    pub(super) baseline: Baseline,
    /// By their ids in the process's own namespace.
    pub(super) threads: FxHashMap<u32, ThreadCounters>,
    /// With their keys. They go by address, which puts the program's own first.
    pub(crate) files: Vec<(u64, Arc<File>)>,
}

impl Past {
    /// Up to now. `None` if the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let pid = Pid::new(pid.into())?;
        let counters = |tid| {
            let inner = Status::read(tid).ok()?.number("NSpid").unwrap_or(tid);
            Some((inner, procfs::sample_thread(pid, tid, 0, true)?.counters))
        };
        let threads: FxHashMap<_, _> = procfs::tids(pid)?.into_iter().filter_map(counters).collect();
        let baseline = Baseline::of_running(pid, threads.len() > 1)?;
        let files =
            code_files(pid.get()).into_iter().filter_map(|code| Some((code.key, Arc::new(code.file?))));
        Some(Self { baseline, threads, files: files.collect() })
    }
}
