//! The table of sites. Growth, trend and peak are the scope's, and the rest follows the moment shown.

use std::cmp::Reverse;
use std::rc::Rc;

use heaplapse_analysis::{Counters, Memory, Scope};
use heaplapse_format::StackId;
use heaplapse_text::units;
use rustc_hash::FxHashMap;

use super::{Data, Memo};
use crate::state::{Order, State};
use crate::widgets::bars::scaled;

const TREND_POINTS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum SiteColumn {
    Growth,
    Live,
    #[default]
    Peak,
    Allocations,
    Temporary,
    Trend,
    Site,
}

/// The stacks that end in one line of the user's code.
pub(crate) struct Group {
    /// The one that held the most at the peak comes first.
    pub(crate) stacks: Vec<StackId>,
    pub(crate) peak_bytes: u64,
    /// Bytes a second, or zero where the slope is only noise.
    pub(crate) growth: i64,
    /// Live bytes at even steps through the scope, out of 255, since there may be 100,000 of these.
    pub(crate) trend: Box<[u8]>,
    /// Which way the trend leans, and how surely, from -1000 to 1000.
    lean: i64,
}

pub(crate) struct Groups {
    list: Vec<Group>,
    of_stack: FxHashMap<StackId, usize>,
}

pub(crate) struct SiteTable {
    groups: Rc<Groups>,
    /// A group, and its counters at the moment shown.
    rows: Vec<(usize, Counters)>,
    pub(crate) at_exit: bool,
}

type TableKey = (Scope, Scope, bool, Order<SiteColumn>);

#[derive(Default)]
pub(super) struct Memos {
    groups: Memo<Scope, Groups, 1>,
    table: Memo<TableKey, SiteTable, 1>,
}

impl SiteTable {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn get(&self, row: usize) -> Option<(&Group, Counters)> {
        self.rows.get(row).map(|(group, counters)| (&self.groups.list[*group], *counters))
    }

    pub(crate) fn row_of(&self, stack: StackId) -> Option<usize> {
        let wanted = self.groups.of_stack.get(&stack)?;
        self.rows.iter().position(|(group, _)| group == wanted)
    }

    pub(crate) fn selected_row(&self, state: &State) -> usize {
        state.sites.picked.and_then(|stack| self.row_of(stack)).unwrap_or(0)
    }

    pub(crate) fn selected(&self, state: &State) -> Option<(&Group, Counters)> {
        self.get(self.selected_row(state))
    }
}

/// The correlation of `values` with time.
fn correlation(values: &[u64]) -> f64 {
    let count = values.len() as f64;
    let mean = values.iter().map(|&value| value as f64).sum::<f64>() / count;
    let offsets = || {
        values.iter().enumerate().map(|(at, &value)| (at as f64 - (count - 1.0) / 2.0, value as f64 - mean))
    };
    let spread =
        offsets().map(|(t, _)| t * t).sum::<f64>() * offsets().map(|(_, value)| value * value).sum::<f64>();
    if spread > 0.0 { offsets().map(|(t, value)| t * value).sum::<f64>() / spread.sqrt() } else { 0.0 }
}

impl Data {
    fn groups(&self, scope: &Scope) -> Rc<Groups> {
        let query = || {
            let history = self.or_fail(self.recording.history(scope, Memory::Heap, TREND_POINTS));
            let span = self.recording.span_ns(scope);
            let seconds = units::seconds(span.end - span.start);
            let grouped = self.recording.group_sites(&self.usage(scope, Memory::Heap).sites, &self.folding);
            let mut groups = Groups { list: Vec::new(), of_stack: FxHashMap::default() };
            for group in grouped {
                let trend = history.sum(&group.stacks).into_iter().skip(1).collect::<Vec<_>>();
                let highest = trend.iter().copied().max().unwrap_or(0);
                // As in the slope, freeing everything at exit does not count.
                let lean = correlation(&trend[..trend.len().saturating_sub(1)]);
                let slope = history.growth(&group.stacks);
                let is_large = lean.abs() > 0.5 && slope.abs() * seconds > highest as f64 / 4.0;
                // A step or two has a slope too, but is no growth.
                let steps = trend
                    .windows(2)
                    .filter(|pair| pair[0] != pair[1] && (pair[0] < pair[1]) == (slope > 0.0))
                    .count();
                let is_clear = (lean.abs() > 0.9 || is_large) && steps >= 4;
                groups.of_stack.extend(group.stacks.iter().map(|stack| (*stack, groups.list.len())));
                groups.list.push(Group {
                    stacks: group.stacks,
                    peak_bytes: group.counters.peak_bytes,
                    growth: if is_clear { slope.round() as i64 } else { 0 },
                    trend: trend.iter().map(|&bytes| scaled(bytes, highest, 255) as u8).collect(),
                    lean: (lean * 1000.0) as i64,
                });
            }
            groups
        };
        self.memos.sites.groups.get(&self.pace, scope.clone(), query)
    }

    pub(crate) fn site_table(&self, state: &State) -> Rc<SiteTable> {
        let (scope, moment, order, at_exit) =
            (state.scope(), state.moment(), state.sites.order, self.is_at_exit(state));
        self.memos.sites.table.get(&self.pace, (scope.clone(), moment.clone(), at_exit, order), || {
            let groups = self.groups(&scope);
            let mut rows: Vec<_> = (0..groups.list.len()).map(|group| (group, Counters::default())).collect();
            for site in &self.usage(&moment, Memory::Heap).sites {
                groups
                    .of_stack
                    .get(&site.stack)
                    .into_iter()
                    .for_each(|group| rows[*group].1 += site.counters);
            }
            for (group, counters) in &mut rows {
                counters.peak_bytes = groups.list[*group].peak_bytes;
                counters.live_bytes = if at_exit { counters.leaked_bytes } else { counters.live_bytes };
            }
            if order.by == SiteColumn::Site {
                let name = |group: &Group| {
                    self.site_label(&self.recording, group.stacks[0], false).name.to_lowercase()
                };
                rows.sort_by_cached_key(|(group, _)| name(&groups.list[*group]));
            } else {
                rows.sort_by_cached_key(|(group, counters)| {
                    let first: i128 = match order.by {
                        SiteColumn::Growth => groups.list[*group].growth.into(),
                        SiteColumn::Trend => groups.list[*group].lean.into(),
                        SiteColumn::Live => counters.live_bytes.into(),
                        SiteColumn::Allocations => counters.allocations.into(),
                        SiteColumn::Temporary => counters.temporary.into(),
                        SiteColumn::Peak | SiteColumn::Site => 0,
                    };
                    Reverse((first, counters.peak_bytes))
                });
            }
            if order.inverted {
                rows.reverse();
            }
            SiteTable { groups, rows, at_exit }
        })
    }
}
