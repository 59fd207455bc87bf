//! The metrics of `analysis`, in the viewer's words. One that is not named here shows as `analysis` words it.

use heaplapse_analysis::{Counters, Listing, Metric, Recording, Site, Unit, Usage};
use heaplapse_text::units;

/// What a site's bytes at the end of a scope are called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Remains {
    /// In the processes that still run at that moment.
    Live,
    /// With what the others held when they ended.
    AtEnd,
    /// The same, where the whole program has exited.
    AtExit,
}

/// What `m` goes through in the Stacks tab.
pub(crate) fn of_stacks(recording: &Recording) -> impl Iterator<Item = Metric> + Clone + use<> {
    let of_io: &[_] =
        if recording.why_no_io_sites().is_none() { &[Metric::IoBytes, Metric::IoCalls] } else { &[] };
    offered(recording.has_scans()).chain(of_io.iter().copied())
}

/// Those of the heap and of mappings.
pub(crate) fn of_sites() -> impl Iterator<Item = Metric> + Clone {
    use Metric::{AllocatedBytes, Allocations, LeakedBytes, PeakBytes, Temporary};
    Metric::listed_after(&[PeakBytes, LeakedBytes, Allocations, AllocatedBytes, Temporary], Listing::Sites)
}

/// Those of [`of_sites`] that a recording can have.
pub(crate) fn offered(has_scans: bool) -> impl Iterator<Item = Metric> + Clone {
    of_sites().filter(move |metric| has_scans || !metric.needs_scan())
}

/// The columns of a diff's sites: what sums of counters have, and the lost bytes.
pub(crate) fn of_changes(has_scans: bool) -> impl Iterator<Item = Metric> {
    offered(has_scans)
        .filter(|metric| metric.of(&Counters::default()).is_some() || *metric == Metric::LostBytes)
}

pub(crate) fn amount(metric: Metric, usage: &Usage, site: &Site, remains: Remains) -> u64 {
    match (metric, remains) {
        (Metric::LeakedBytes, Remains::Live) => site.counters.live_bytes,
        _ => metric.weight(&usage.site_figures(site)),
    }
}

/// What follows a site's amount.
pub(crate) fn name(metric: Metric, remains: Remains) -> &'static str {
    match (metric, remains) {
        (Metric::PeakBytes, _) => "at peak",
        (Metric::LeakedBytes, Remains::Live) => "live",
        (Metric::LeakedBytes, Remains::AtEnd) => "at end",
        (Metric::LeakedBytes, Remains::AtExit) => "at exit",
        (Metric::Temporary, _) => "temporaries",
        _ => metric.phrase(),
    }
}

/// For a column that is little wider than its figures.
pub(crate) fn heading(metric: Metric) -> &'static str {
    match metric {
        Metric::Allocations => "allocs",
        Metric::AllocatedBytes => "bytes",
        Metric::Temporary => "temp",
        Metric::MaxRssBytes => "RSS",
        Metric::Written => "wrote",
        _ => metric.heading(),
    }
}

/// Prints an amount.
pub(crate) fn unit(metric: Metric) -> fn(u64) -> String {
    match metric.unit() {
        Unit::Bytes => units::size,
        Unit::Seconds => units::time,
        _ => units::count,
    }
}
