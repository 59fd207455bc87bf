//! The one list of metrics: the numbers that sites are sorted by, rules are about and runs are compared in.
//!
//! To add one, give it a row in `list` and, unless it follows from others, a field in [`Figures`], which
//! `queries::figures` fills where it is known. It then shows in every [`Listing`] that its row names.

mod figures;
mod list;

pub use figures::Figures;
pub use list::Metric;

use crate::{Counters, Memory, units};

/// What a metric counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    Bytes,
    Count,
    Seconds,
    /// A ratio, where 1 is all.
    Share,
}

/// Where metrics are offered or shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Listing {
    /// What each site has: `report --sort`, the keys of a site in JSON, and `export --metric`.
    Sites,
    /// What folded stacks can be weighed by besides.
    Mappings,
    /// The totals of `diff`, and its rules.
    Diff,
    Stats,
    Workers,
    /// What each site of I/O has, for `export --metric`.
    Io,
}

/// A metric's row in the list.
struct About {
    key: &'static str,
    aliases: &'static [&'static str],
    title: &'static str,
    heading: &'static str,
    phrase: &'static str,
    unit: Unit,
    memory: Option<Memory>,
    listings: &'static [Listing],
    resolution: f64,
    least_excess: u64,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    /// In bytes, calls or nanoseconds.
    Amount(fn(&Figures) -> Option<i128>),
    Ratio(fn(&Figures) -> Option<f64>),
}

impl Metric {
    /// The totals that a recording of any release can be compared by. [`Self::listed`] has all of today's.
    pub const ALL: &[Self] = &[
        Self::PeakBytes,
        Self::LeakedBytes,
        Self::AllocatedBytes,
        Self::Allocations,
        Self::Frees,
        Self::Temporary,
        Self::MaxRssBytes,
        Self::Read,
        Self::Written,
        Self::CpuS,
        Self::DurationS,
    ];

    /// The metrics of a listing, in the order of the list.
    pub fn listed(listing: Listing) -> impl Iterator<Item = Self> + Clone {
        list::ROWS
            .iter()
            .filter(move |(_, about)| about.listings.contains(&listing))
            .map(|(metric, _)| *metric)
    }

    /// Like [`Self::listed`], for an output whose first columns are promised: those, and then the rest.
    pub fn listed_after(first: &'static [Self], listing: Listing) -> impl Iterator<Item = Self> + Clone {
        first.iter().copied().chain(Self::listed(listing).filter(|metric| !first.contains(metric)))
    }

    fn about(self) -> &'static About {
        &list::ROWS[self as usize].1
    }

    /// Its name in JSON, in rules and after flags: `peak_bytes`.
    pub fn key(self) -> &'static str {
        self.about().key
    }

    /// What else a flag takes for its key: `peak`.
    pub fn aliases(self) -> &'static [&'static str] {
        self.about().aliases
    }

    /// Over a section or a chart: `Peak heap`.
    pub fn title(self) -> &'static str {
        self.about().title
    }

    /// Over a narrow column: `Peak`.
    pub fn heading(self) -> &'static str {
        self.about().heading
    }

    /// Within a sentence: `peak heap`.
    pub fn phrase(self) -> &'static str {
        self.about().phrase
    }

    pub fn unit(self) -> Unit {
        self.about().unit
    }

    /// The memory whose blocks it counts, if it counts blocks.
    pub fn memory(self) -> Option<Memory> {
        self.about().memory
    }

    /// Whether it leaves out the programs whose heap was not seen.
    pub fn is_of_heap(self) -> bool {
        self.memory() == Some(Memory::Heap)
    }

    /// Whether only `record --leaks` measures it.
    pub fn needs_scan(self) -> bool {
        matches!(self, Self::LostBytes | Self::LostBlocks)
    }

    /// Whether the stacks that have it are those of [`Recording::io_sites`](crate::Recording::io_sites).
    pub fn is_of_io(self) -> bool {
        self.about().listings.contains(&Listing::Io)
    }

    /// A smaller difference between two runs' values is within the measurement's own noise.
    pub fn resolution(self) -> f64 {
        self.about().resolution
    }

    /// A worker that is less than this amount above the others is not worth anyone's look.
    pub(crate) fn least_excess(self) -> u64 {
        self.about().least_excess
    }

    /// Exactly, in bytes, calls or nanoseconds. A share has only a [`Self::value`].
    pub fn amount(self, figures: &Figures) -> Option<i128> {
        match self.about().source {
            Source::Amount(read) => read(figures),
            Source::Ratio(_) => None,
        }
    }

    /// The [`Self::amount`] as the width of something drawn, which is 0 where it is unknown or negative.
    pub fn weight(self, figures: &Figures) -> u64 {
        self.amount(figures).and_then(|amount| amount.try_into().ok()).unwrap_or(0)
    }

    /// In bytes, calls or seconds, or as a ratio.
    pub fn value(self, figures: &Figures) -> Option<f64> {
        match self.about().source {
            Source::Amount(read) => read(figures).map(|amount| self.value_of(amount)),
            Source::Ratio(read) => read(figures).filter(|ratio| ratio.is_finite()),
        }
    }

    /// An [`Self::amount`] as a [`Self::value`].
    pub fn value_of(self, amount: i128) -> f64 {
        if self.unit() == Unit::Seconds { amount as f64 / 1e9 } else { amount as f64 }
    }

    /// Its amount among a site's counters, if they have it.
    pub fn of(self, counters: &Counters) -> Option<u64> {
        self.amount(&Figures::from(*counters))?.try_into().ok()
    }

    /// Prints a [`Self::value`].
    pub fn show(self, value: f64) -> String {
        let show = |size: f64| match self.unit() {
            Unit::Bytes => units::size(size.round() as u64),
            Unit::Count => units::exact(size.round() as u64),
            Unit::Seconds => units::time((size * 1e9).round() as u64),
            Unit::Share => units::percent(size, 1.0, 0),
        };
        let shown = show(value.abs());
        if value < 0.0 && shown != show(0.0) { format!("-{shown}") } else { shown }
    }

    /// Like [`show`](Self::show), with a sign unless the change is zero.
    pub fn show_change(self, change: f64) -> String {
        let sign = if change == 0.0 {
            ""
        } else if change > 0.0 {
            "+"
        } else {
            "-"
        };
        format!("{sign}{}", self.show(change.abs()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_metric_has_names_of_its_own_and_a_listing() {
        let mut names = BTreeSet::new();
        for (metric, about) in list::ROWS {
            assert!(!about.listings.is_empty() && !about.title.is_empty(), "{metric:?}");
            assert!(!about.heading.is_empty() && !about.phrase.is_empty(), "{metric:?}");
            for name in about.aliases.iter().chain([&about.key]) {
                assert!(!name.is_empty() && names.insert(name), "{metric:?} as {name:?}");
            }
        }
    }

    #[test]
    fn what_was_not_measured_is_unknown() {
        assert!(list::ROWS.iter().all(|(metric, _)| metric.value(&Figures::default()).is_none()));
        let counters = Counters { peak_bytes: u64::MAX, frees: 2, ..Counters::default() };
        let amounts = [Metric::PeakBytes, Metric::Frees, Metric::Read].map(|metric| metric.of(&counters));
        assert_eq!(amounts, [Some(u64::MAX), Some(2), None]);
    }

    #[test]
    fn promised_columns_come_first() {
        let keys: Vec<_> = Metric::listed_after(&[Metric::CpuS], Listing::Workers).map(Metric::key).collect();
        assert_eq!(keys[..4], ["cpu_s", "peak_bytes", "leaked_bytes", "max_rss_bytes"]);
        assert_eq!(keys.iter().filter(|key| **key == "cpu_s").count(), 1);
    }

    #[test]
    fn a_value_keeps_its_sign() {
        assert_eq!([-2048.0, -0.1, 5.0].map(|value| Metric::Read.show(value)), ["-2.00 KiB", "0 B", "5 B"]);
    }
}
