//! What the runs that ran out of memory say about the memory that a job needs.

use heaplapse_format::extras::{Extras, LimitUsage};
use heaplapse_format::{Exit, Summary};

use crate::metric::{Metric, Rounded, Unit};
use crate::run::Run;
use crate::words;

const SIGKILL: i32 = 9;

/// The kernel killed a process of the run for lack of memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OutOfMemory {
    /// `None` where the machine ran out.
    pub(crate) limit_bytes: Option<u64>,
    /// Or else the recording stops just short of the limit.
    pub(crate) is_certain: bool,
}

impl OutOfMemory {
    pub(crate) fn of(summary: &Summary, extras: &Extras) -> Option<Self> {
        let of_limit = |usage: LimitUsage| {
            let (limit_bytes, is_certain) =
                (Some(usage.bytes).filter(|bytes| *bytes > 0), usage.killed.0 > 0);
            (is_certain || (usage.stops_at_limit() && !summary.is_whole()))
                .then_some(Self { limit_bytes, is_certain })
        };
        extras.all().filter_map(of_limit).max()
    }

    pub(crate) fn in_words(self) -> String {
        let doubt = if self.is_certain { "" } else { "probably " };
        match self.limit_bytes {
            Some(bytes) => {
                format!("{doubt}out of memory at a limit of {}", Unit::Bytes.rounded(bytes as f64))
            }
            None => "out of memory".into(),
        }
    }
}

/// Memory that is known to be too little.
pub(crate) struct Floor {
    pub(crate) bytes: f64,
    /// Names the runs and the figure, without a full stop.
    pub(crate) evidence: String,
}

impl Floor {
    pub(crate) fn of<'a>(runs: impl Iterator<Item = &'a Run>) -> Option<Self> {
        let too_little = |run: &'a Run| {
            let limit = run.out_of_memory?.limit_bytes.map(|bytes| bytes as f64);
            Some((run, limit.or_else(|| run.value(Metric::MaxMemoryBytes))?, limit.is_some()))
        };
        let killed: Vec<_> = runs.filter_map(too_little).collect();
        let &(run, bytes, is_limit) = killed.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let evidence = format!(
            "{} ran out of memory, {} {} {}",
            words::count(killed.len(), "run"),
            if killed.len() == 1 { run.name() } else { format!("such as {}", run.name()) },
            if is_limit { "at a limit of" } else { "with" },
            Unit::Bytes.rounded(bytes)
        );
        Some(Self { bytes, evidence })
    }
}

/// For the runs that were killed before recordings said why.
pub(crate) fn doubt<'a>(runs: impl Iterator<Item = &'a Run>) -> Option<String> {
    let is_unexplained = |run: &&Run| {
        run.summary.exit == Exit::Signal(SIGKILL)
            && run.out_of_memory.is_none()
            && run.max_memory_bytes.is_none()
    };
    let count = runs.filter(is_unexplained).count();
    (count > 0).then(|| {
        format!(
            "SIGKILL ended {} whose recording does not say why. If memory ran out, ask for more than the limit of that time.",
            words::count(count, "run")
        )
    })
}
