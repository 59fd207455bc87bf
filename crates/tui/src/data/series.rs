//! The charts' series: a value for each cell of the zoomed window.

use std::ops::Range;
use std::sync::Arc;

use heaplapse_analysis::{Footprint, Memory, MemoryPoint, Point, Scope};
use heaplapse_format::StackId;
use heaplapse_format::extras::Parts;
use heaplapse_text::units;

use super::{Answer, Data, Query};
use crate::state::State;

pub(crate) struct Spike {
    pub(crate) bytes: u64,
    /// Between intervals' ends, sites are known only at a process's own peak.
    pub(crate) has_sites: bool,
}

const CHARTING: Query = Query::new("drawing the chart");

/// The point under each cell.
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
    fn points(&self, scope: &Scope, columns: u16) -> Answer<Arc<Vec<Point>>> {
        self.ask(CHARTING, (scope.clone(), columns), |data, (scope, columns)| {
            Ok(data.recording.timeline(scope, usize::from(*columns))?)
        })
    }

    pub(crate) fn timeline(&self, state: &State) -> Answer<Vec<Point>> {
        let points = self.points(&state.scope_of(state.clock.window()), state.clock.columns)?;
        let points = spread(&points, cells(state), |point| point.end_ns);
        Ok(points.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn memory_points(&self, scope: &Scope, columns: u16) -> Answer<Arc<Vec<MemoryPoint>>> {
        self.ask(CHARTING, (scope.clone(), columns), |data, (scope, columns)| {
            Ok(data.recording.memory_timeline(scope, usize::from(*columns))?)
        })
    }

    /// Empty where memory is unknown, or is not the scope's own: a thread or a filter has none.
    pub(crate) fn memory_timeline(&self, state: &State) -> Answer<Vec<MemoryPoint>> {
        let scope = state.scope_of(state.clock.window());
        if !self.recording.has_memory() || scope.thread.is_some() || scope.filter.is_some() {
            return Ok(Vec::new());
        }
        let points = self.memory_points(&scope, state.clock.columns)?;
        if points.is_empty() {
            return Ok(Vec::new());
        }
        Ok(spread(&points, cells(state), |point| point.end_ns)
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect())
    }

    pub(crate) fn limit(&self, state: &State) -> Answer<Option<u64>> {
        let limit = self.ask(CHARTING, state.scope_of(state.clock.window()), |data, scope| {
            Ok(data.recording.limit(scope).map(|limit| limit.bytes))
        });
        limit.map(|bytes| *bytes)
    }

    pub(crate) fn footprint(&self, scope: &Scope) -> Answer<Arc<Footprint>> {
        self.ask(Query::new("adding up the memory"), scope.clone(), |data, scope| {
            Ok(data.recording.memory(scope)?)
        })
    }

    pub(crate) fn highest_memory(&self, scope: &Scope) -> Answer<Parts> {
        Ok(self.memory_points(scope, 1)?.first().map(|point| point.parts).unwrap_or_default())
    }

    /// The most that `stacks` held under each cell.
    pub(crate) fn site_timeline(&self, state: &State, stacks: &[StackId]) -> Answer<Vec<u64>> {
        let key = (state.scope_of(state.clock.window()), state.clock.columns, stacks.to_vec());
        let points = self.ask(CHARTING, key, |data, (scope, columns, stacks)| {
            let held = data.recording.site_timeline(scope, Memory::Heap, stacks, usize::from(*columns))?;
            Ok(data.points(scope, *columns)?.iter().map(|point| point.end_ns).zip(held).collect::<Vec<_>>())
        })?;
        let held = spread(&points, cells(state), |(end_ns, _)| *end_ns);
        Ok(held.into_iter().map(|point| point.map_or(0, |(_, site)| site.peak_bytes)).collect())
    }

    pub(crate) fn as_one_point(&self, scope: &Scope) -> Answer<Arc<Point>> {
        self.ask(CHARTING, scope.clone(), |data, scope| {
            Ok(data.recording.timeline(scope, 1)?.pop().unwrap_or_default())
        })
    }

    /// A spike that the chart shows and the scope's peak misses, since it came and went within an interval.
    pub(crate) fn missed_spike(&self, state: &State) -> Answer<Option<Spike>> {
        let scope = state.scope();
        if scope.has_true_peaks() {
            return Ok(None);
        }
        let peak = self.usage(&scope, Memory::Heap)?.totals.peak_bytes;
        let bytes = self.as_one_point(&scope)?.peak_bytes;
        if bytes <= peak.saturating_add(peak / 10) {
            return Ok(None);
        }
        let run = self.usage(&state.narrowing, Memory::Heap)?;
        let mut processes = run.processes.iter().filter_map(|process| process.counters);
        let has_sites = self.has_stacks() && processes.any(|process| process.peak_bytes == bytes);
        Ok(Some(Spike { bytes, has_sites }))
    }
}
