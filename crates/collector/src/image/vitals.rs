//! A process's resident memory, CPU time, page faults and hardware counters.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heaplapse_format::ProcessRow;
use heaplapse_shm::counters::ThreadCounters;
use heaplapse_shm::{layout, view};

use crate::context::Context;
use crate::ids::Pid;
use crate::options::Options;
use crate::probes::hardware::Counters;
use crate::probes::procfs::{self, Resident};
use crate::{clock, system, warnings};

/// The kernel can take pages from a process that is asleep, so even that is looked at this often.
const IDLE_SAMPLE_NS: u64 = 10_000_000_000;
/// glibc's loader reads this much of each library, in one call.
const LIBRARY_HEADER_BYTES: u64 = 832;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Totals {
    cpu_ns: u64,
    minor_faults: u64,
    major_faults: u64,
}

/// What the kernel had counted for a process when an image began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Baseline {
    totals: Totals,
    pub(crate) thread: ThreadCounters,
    /// The high-water mark of a process that was attached to.
    pub(crate) max_rss_bytes: u64,
    /// Hardware counters would miss them.
    has_other_threads: bool,
}

impl Baseline {
    pub(super) fn of_running(pid: Pid, has_other_threads: bool) -> Option<Self> {
        let (procfs::Stat { minor_faults, major_faults, .. }, cpu_ns) =
            (procfs::Stat::read(pid)?, system::cpu_time_ns(pid.real()?)?);
        Some(Self {
            totals: Totals { cpu_ns, minor_faults, major_faults },
            thread: ThreadCounters::default(),
            max_rss_bytes: procfs::resident(pid)?.max_bytes,
            has_other_threads,
        })
    }

    /// Loading the recorder is none of the program's I/O.
    pub(crate) fn after_loading_recorder(mut self) -> Self {
        self.thread.io.read = self.thread.io.read.saturating_add(LIBRARY_HEADER_BYTES);
        self.thread.io.read_calls = self.thread.io.read_calls.saturating_add(1);
        self
    }
}

/// The recorder's own figures from just before an exit or an `exec`.
pub(crate) struct LastUsage {
    pub(crate) at_ns: u64,
    totals: Totals,
    resident: Resident,
    pub(crate) thread: ThreadCounters,
}

impl LastUsage {
    pub(crate) fn read(shared: &layout::LastUsage) -> Option<Self> {
        // Whatever the program has written there, sums of these must not overflow.
        let bytes = |word: &AtomicU64| word.load(Relaxed).min(1 << 57);
        Some(Self {
            at_ns: Some(shared.at_ns.load(Acquire)).filter(|&at_ns| at_ns != 0)?,
            totals: Totals {
                cpu_ns: shared.cpu_ns.load(Relaxed),
                minor_faults: shared.minor_faults.load(Relaxed),
                major_faults: shared.major_faults.load(Relaxed),
            },
            resident: Resident {
                bytes: bytes(&shared.rss_bytes),
                max_bytes: bytes(&shared.max_rss_bytes),
                anonymous: bytes(&shared.anonymous_bytes),
                of_files: bytes(&shared.file_bytes),
                shared_memory: bytes(&shared.shared_memory_bytes),
                swapped: 0,
            },
            thread: ThreadCounters::from_words(view::load(&shared.thread)),
        })
    }
}

pub(crate) struct Vitals {
    known: Totals,
    reported: Totals,
    cpu_at_sample_ns: u64,
    sampled_ns: u64,
    pub(super) resident: Option<Resident>,
    reported_rss_bytes: Option<u64>,
    pub(crate) max_rss_bytes: Option<u64>,
    /// A mark that is no higher may be from before the image began.
    older_max_rss_bytes: u64,
    hardware: Counters,
}

impl Vitals {
    pub(crate) fn new(pid: Pid, baseline: Baseline, context: &mut Context) -> Self {
        let hardware =
            if baseline.has_other_threads { Counters::default() } else { context.probes.hardware.open(pid) };
        if hardware.lacked_descriptors {
            context.sink.records.warn(warnings::no_descriptors_for_counters());
        }
        Self {
            known: baseline.totals,
            reported: baseline.totals,
            cpu_at_sample_ns: 0,
            sampled_ns: 0,
            resident: None,
            reported_rss_bytes: None,
            max_rss_bytes: None,
            older_max_rss_bytes: baseline.max_rss_bytes,
            hardware,
        }
    }

    fn take(&mut self, totals: Totals, mut resident: Resident) {
        if resident.max_bytes <= self.older_max_rss_bytes {
            resident.max_bytes = resident.bytes;
        }
        self.known = Totals {
            cpu_ns: self.known.cpu_ns.max(totals.cpu_ns),
            minor_faults: self.known.minor_faults.max(totals.minor_faults),
            major_faults: self.known.major_faults.max(totals.major_faults),
        };
        // A zombie has no memory, and a sandbox may forbid asking.
        if resident.bytes != 0 {
            self.resident = Some(resident);
            self.max_rss_bytes = self.max_rss_bytes.max(Some(resident.max_bytes.max(resident.bytes)));
        }
    }

    /// Returns whether its threads have run since the last sample, and should be sampled. If not, this
    /// is one cheap call.
    pub(crate) fn sample(&mut self, pid: Pid, Context { options, sink, .. }: &mut Context) -> bool {
        let Some(cpu_ns) = pid.real().and_then(system::cpu_time_ns) else { return false };
        let has_run = std::mem::replace(&mut self.cpu_at_sample_ns, cpu_ns) != cpu_ns;
        if options.measured.vitals && (has_run || clock::age_ns(self.sampled_ns) > IDLE_SAMPLE_NS) {
            self.sampled_ns = clock::monotonic_ns();
            let stat = procfs::Stat::read(pid);
            if stat.is_none() && procfs::is_hidden(pid) {
                sink.records.warn(warnings::hidden_in_proc());
            }
            let (minor_faults, major_faults) =
                stat.map_or((0, 0), |stat| (stat.minor_faults, stat.major_faults));
            self.take(
                Totals { cpu_ns, minor_faults, major_faults },
                procfs::resident(pid).unwrap_or_default(),
            );
        }
        if has_run {
            self.read_hardware();
        }
        has_run && (options.measured.vitals || options.measured.io)
    }

    pub(crate) fn take_last(&mut self, last: &LastUsage, options: &Options) {
        if options.measured.vitals {
            self.take(last.totals, last.resident);
        }
    }

    /// Of the process, earlier images included.
    pub(crate) fn cpu_ns(&self) -> u64 {
        self.known.cpu_ns
    }

    pub(super) fn minor_faults(&self) -> u64 {
        self.known.minor_faults
    }

    pub(crate) fn read_hardware(&mut self) {
        self.hardware.read();
    }

    /// Returns whether anything has changed.
    pub(crate) fn add_to(&mut self, row: &mut ProcessRow) -> bool {
        let reported = std::mem::replace(&mut self.reported, self.known);
        row.cpu_ns = self.known.cpu_ns - reported.cpu_ns;
        row.minor_faults = self.known.minor_faults - reported.minor_faults;
        row.major_faults = self.known.major_faults - reported.major_faults;
        let rss_bytes = self.resident.map(|resident| resident.bytes);
        if rss_bytes != self.reported_rss_bytes {
            row.rss_bytes = rss_bytes;
            self.reported_rss_bytes = rss_bytes;
        }
        let events = self.hardware.take();
        [row.instructions, row.branches, row.loads, row.stores] = events;
        self.known != reported || row.rss_bytes.is_some() || events.iter().flatten().any(|&count| count != 0)
    }

    pub(crate) fn baseline(&self, thread: ThreadCounters) -> Baseline {
        Baseline { totals: self.known, thread, ..Baseline::default() }
    }
}
