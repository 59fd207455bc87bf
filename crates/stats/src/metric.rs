//! What is measured of each run, and how its values are printed.

use heaplapse_analysis::units;
use heaplapse_format::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Seconds,
    Bytes,
    Count,
    Share,
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        let amount = value.abs();
        let shown = match self {
            Self::Seconds => units::time((amount * 1e9).round() as u64),
            Self::Bytes => units::size(amount.round() as u64),
            Self::Count if amount < 100.0 => three_digits(amount),
            Self::Count if amount < 1e9 => units::exact(amount.round() as u64),
            Self::Count => units::count(amount as u64),
            Self::Share => percent(amount),
        };
        if value < 0.0 && shown != self.show(0.0) { format!("-{shown}") } else { shown }
    }
}

/// With no trailing zeros.
pub(crate) fn three_digits(value: f64) -> String {
    format!("{value:.2e}").parse().unwrap_or(value).to_string()
}

/// `250%`, `12%`, `1.5%`, `0.03%`.
pub(crate) fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        value => units::percent(share, 1.0, usize::from(value < 9.95) + usize::from(value < 0.095)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Duration,
    Cpu,
    PeakHeap,
    Resident,
    Allocations,
    Read,
    Written,
    QueueWait,
    LaunchDelay,
    CpuEfficiency,
    TurnaroundEfficiency,
}

pub(crate) struct About {
    /// In JSON and CSV, and after `--against` and `--where`.
    pub(crate) key: &'static str,
    pub(crate) title: &'static str,
    pub(crate) unit: Unit,
    /// A smaller difference is within the measurement's own noise, or too small to look into.
    pub(crate) resolution: f64,
}

impl Metric {
    pub(crate) const ALL: [Self; 11] = [
        Self::Duration,
        Self::Cpu,
        Self::PeakHeap,
        Self::Resident,
        Self::Allocations,
        Self::Read,
        Self::Written,
        Self::QueueWait,
        Self::LaunchDelay,
        Self::CpuEfficiency,
        Self::TurnaroundEfficiency,
    ];

    pub(crate) fn about(self) -> About {
        let (key, title, unit, resolution) = match self {
            Self::Duration => ("duration_s", "Duration", Unit::Seconds, 0.01),
            Self::Cpu => ("cpu_s", "CPU time", Unit::Seconds, 0.02),
            Self::PeakHeap => ("peak_bytes", "Peak heap", Unit::Bytes, 4096.0),
            Self::Resident => ("max_rss_bytes", "Peak resident memory", Unit::Bytes, 1_048_576.0),
            Self::Allocations => ("allocations", "Allocations", Unit::Count, 10.0),
            Self::Read => ("read", "Read", Unit::Bytes, 4096.0),
            Self::Written => ("written", "Written", Unit::Bytes, 4096.0),
            Self::QueueWait => ("queue_wait_s", "Queue wait", Unit::Seconds, 1.0),
            Self::LaunchDelay => ("launch_delay_s", "Launch delay", Unit::Seconds, 0.05),
            Self::CpuEfficiency => ("cpu_efficiency", "Efficiency (CPU / duration)", Unit::Share, 0.0),
            Self::TurnaroundEfficiency => {
                ("turnaround_efficiency", "Efficiency (run / turnaround)", Unit::Share, 0.0)
            }
        };
        About { key, title, unit, resolution }
    }

    pub(crate) fn key(self) -> &'static str {
        self.about().key
    }

    pub(crate) fn named(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|metric| metric.key().eq_ignore_ascii_case(key))
    }

    pub(crate) fn show(self, value: f64) -> String {
        self.about().unit.show(value)
    }

    /// The title within a sentence.
    pub(crate) fn phrase(self) -> String {
        self.about().title.to_lowercase().replace("cpu", "CPU")
    }

    /// Only a scheduler gives these, so their absence is not worth a word.
    pub(crate) fn needs_scheduler(self) -> bool {
        matches!(self, Self::QueueWait | Self::LaunchDelay | Self::TurnaroundEfficiency)
    }

    /// A ratio of two other metrics is only described: its outliers and drift would repeat theirs.
    pub(crate) fn is_ratio(self) -> bool {
        self.about().unit == Unit::Share
    }

    pub(crate) fn of(self, summary: &Summary) -> Option<f64> {
        let whole = |count: Option<u64>| count.map(|count| count as f64);
        let duration = units::seconds(summary.duration_ns);
        let value = match self {
            Self::Duration => Some(duration),
            Self::Cpu => summary.cpu_ns.map(units::seconds),
            Self::PeakHeap => whole(summary.peak_bytes),
            Self::Resident => whole(summary.max_rss_bytes),
            Self::Allocations => whole(summary.allocations),
            Self::Read => whole(summary.read),
            Self::Written => whole(summary.written),
            Self::QueueWait | Self::LaunchDelay => {
                Some(units::parse_time(summary.header.labels.get(self.key())?).ok()?.as_secs_f64())
            }
            Self::CpuEfficiency => Some(Self::Cpu.of(summary)? / duration),
            Self::TurnaroundEfficiency => {
                let waited = Self::QueueWait.of(summary)? + Self::LaunchDelay.of(summary).unwrap_or(0.0);
                Some(duration / (waited + duration))
            }
        };
        value.filter(|value| value.is_finite())
    }
}
