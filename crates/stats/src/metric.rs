//! The metrics that statistics are made of, and how their values are printed.

use heaplapse_analysis::{Listing, units};
pub(crate) use heaplapse_analysis::{Metric, Unit};

/// The CSV's columns start with these.
const FIRST: [Metric; 7] = [
    Metric::DurationS,
    Metric::CpuS,
    Metric::PeakBytes,
    Metric::MaxRssBytes,
    Metric::Allocations,
    Metric::Read,
    Metric::Written,
];

pub(crate) fn all() -> impl Iterator<Item = Metric> + Clone {
    Metric::listed_after(&FIRST, Listing::Stats)
}

pub(crate) fn named(key: &str) -> Option<Metric> {
    all().find(|metric| metric.key().eq_ignore_ascii_case(key))
}

/// The title within a sentence.
pub(crate) fn in_words(metric: Metric) -> String {
    metric.title().to_lowercase().replace("cpu", "CPU")
}

/// Only a scheduler gives these, so their absence is not worth a word.
pub(crate) fn needs_scheduler(metric: Metric) -> bool {
    matches!(metric, Metric::QueueWaitS | Metric::LaunchDelayS | Metric::TurnaroundEfficiency)
}

/// A ratio of two other metrics is only described: its outliers and drift would repeat theirs.
pub(crate) fn is_ratio(metric: Metric) -> bool {
    metric.unit() == Unit::Share
}

/// Prints a mean, a slope or a prediction, which can be a fraction of a call or far beyond any run's.
pub(crate) trait Rounded {
    fn rounded(self, value: f64) -> String;
}

impl Rounded for Unit {
    fn rounded(self, value: f64) -> String {
        let amount = value.abs();
        let shown = match self {
            Self::Seconds => units::time((amount * 1e9).round() as u64),
            Self::Bytes => units::size(amount.round() as u64),
            Self::Share => percent(amount),
            _ if amount < 100.0 => three_digits(amount),
            _ if amount < 1e9 => units::exact(amount.round() as u64),
            _ => units::count(amount as u64),
        };
        if value < 0.0 && shown != self.rounded(0.0) { format!("-{shown}") } else { shown }
    }
}

impl Rounded for Metric {
    fn rounded(self, value: f64) -> String {
        self.unit().rounded(value)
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
