//! The charts' series: a value for each cell of the zoomed window.

use std::ops::Range;

use heaplapse_analysis::{Memory, Point, Scope, SitePoint};
use heaplapse_format::StackId;
use heaplapse_text::units;

use super::{Data, Memo};
use crate::state::State;

pub(crate) struct Spike {
    pub(crate) bytes: u64,
    /// Between intervals' ends, sites are known only at a process's own peak.
    pub(crate) has_sites: bool,
}

type SiteKey = (Scope, u16, Vec<StackId>);

#[derive(Default)]
pub(super) struct Memos {
    points: Memo<(Scope, u16), Vec<Point>>,
    site: Memo<SiteKey, Vec<(Point, SitePoint)>>,
    now: Memo<Scope, Point>,
}

/// The point under each cell. Points are placed by their own times, so those of an earlier zoom still fit.
fn spread<T: Copy>(
    points: &[T],
    cells: impl Iterator<Item = Range<u64>>,
    end_ns: impl Fn(&T) -> u64,
) -> Vec<Option<T>> {
    let under =
        |cell: Range<u64>| points.get(points.partition_point(|point| end_ns(point) <= cell.start)).copied();
    cells.map(under).collect()
}

/// For each cell of the chart, its span of time.
fn cells(state: &State) -> impl Iterator<Item = Range<u64>> {
    (0..state.clock.columns).map(|column| state.clock.ns(state.clock.under(column)))
}

/// Thousandths of `amount` for each second of `point`, so that a slow trickle is neither none nor one a second.
pub(crate) fn rate(point: &Point, amount: u64) -> u64 {
    let seconds = units::seconds(point.end_ns.saturating_sub(point.start_ns));
    if seconds > 0.0 { (amount as f64 * 1000.0 / seconds).ceil() as u64 } else { 0 }
}

/// Prints a [`rate`].
pub(crate) fn show_rate(rate: u64, unit: fn(u64) -> String) -> String {
    match rate {
        1..1000 => format!("<{}/s", unit(1)),
        _ => format!("{}/s", unit(rate.saturating_add(500) / 1000)),
    }
}

impl Data {
    fn points(&self, scope: &Scope, columns: u16) -> std::rc::Rc<Vec<Point>> {
        let query = || self.or_fail(self.recording.timeline(scope, columns.into()));
        self.memos.series.points.get(&self.pace, (scope.clone(), columns), query)
    }

    pub(crate) fn timeline(&self, state: &State) -> Vec<Point> {
        let points = self.points(&state.scope_of(state.clock.window()), state.clock.columns);
        spread(&points, cells(state), |point| point.end_ns)
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect()
    }

    /// The most that `stacks` held under each cell.
    pub(crate) fn site_timeline(&self, state: &State, stacks: &[StackId]) -> Vec<u64> {
        let (scope, columns) = (state.scope_of(state.clock.window()), state.clock.columns);
        let points =
            self.memos.series.site.get(&self.pace, (scope.clone(), columns, stacks.to_vec()), || {
                let held =
                    self.or_fail(self.recording.site_timeline(&scope, Memory::Heap, stacks, columns.into()));
                self.points(&scope, columns).iter().copied().zip(held).collect()
            });
        let held = spread(&points, cells(state), |(point, _)| point.end_ns);
        held.into_iter().map(|point| point.map_or(0, |(_, site)| site.peak_bytes)).collect()
    }

    /// The interval at the cursor, or without one, the whole scope as one point.
    pub(crate) fn now(&self, state: &State) -> Point {
        let scope =
            state.clock.moment().map_or_else(|| state.scope(), |cursor| state.scope_of(cursor..cursor + 1));
        self.as_one_point(&scope)
    }

    pub(crate) fn as_one_point(&self, scope: &Scope) -> Point {
        let query = || self.or_fail(self.recording.timeline(scope, 1)).pop().unwrap_or_default();
        *self.memos.series.now.get(&self.pace, scope.clone(), query)
    }

    /// A spike that the chart shows and the scope's peak misses, since it came and went within an interval.
    pub(crate) fn missed_spike(&self, state: &State) -> Option<Spike> {
        let scope = Some(state.scope()).filter(|scope| !scope.has_true_peaks())?;
        let (bytes, peak) =
            (self.as_one_point(&scope).peak_bytes, self.usage(&scope, Memory::Heap).totals.peak_bytes);
        (bytes > peak.saturating_add(peak / 10)).then(|| {
            let has_sites = self.has_stacks() && {
                let run = self.usage(&state.narrowing, Memory::Heap);
                let mut processes = run.processes.iter().filter_map(|process| process.counters);
                processes.any(|process| process.peak_bytes == bytes)
            };
            Spike { bytes, has_sites }
        })
    }
}
