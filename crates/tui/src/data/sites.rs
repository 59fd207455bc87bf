//! The table of sites. Growth, trend and peak are the scope's, and the rest follows the moment shown.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{Counters, History, Memory, Progress, Scope};
use heaplapse_format::StackId;
use heaplapse_text::units;
use rustc_hash::FxHashMap;

use super::metrics::Remains;
use super::{Answer, Data, Query, Unanswered};
use crate::state::{Order, State};
use crate::widgets::bars::scaled;

const TREND_POINTS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum SiteColumn {
    Change,
    Growth,
    Live,
    Lost,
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
    groups: Arc<Groups>,
    /// A group, and its counters at the moment shown.
    rows: Vec<(usize, Counters)>,
    /// By group.
    row_of_group: Vec<usize>,
    /// By group, from the scope's start to the moment shown.
    changes: Vec<i64>,
    /// By group, at the last scan before the moment shown.
    lost: Vec<Option<u64>>,
}

impl Groups {
    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    pub(crate) fn of(&self, stack: StackId) -> Option<&Group> {
        self.of_stack.get(&stack).map(|group| &self.list[*group])
    }
}

impl SiteTable {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn get(&self, row: usize) -> Option<(&Group, Counters)> {
        self.rows.get(row).map(|(group, counters)| (&self.groups.list[*group], *counters))
    }

    pub(crate) fn change_bytes(&self, row: usize) -> i64 {
        self.rows.get(row).map_or(0, |(group, _)| self.changes[*group])
    }

    pub(crate) fn lost_bytes(&self, row: usize) -> Option<u64> {
        self.lost[self.rows.get(row)?.0]
    }

    pub(crate) fn row_of(&self, stack: StackId) -> Option<usize> {
        self.groups.of_stack.get(&stack).map(|group| self.row_of_group[*group])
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

impl Group {
    fn new(stacks: Vec<StackId>, peak_bytes: u64, history: &History, seconds: f64) -> Self {
        let trend = history.sum(&stacks).into_iter().skip(1).collect::<Vec<_>>();
        let highest = trend.iter().copied().max().unwrap_or(0);
        // As in the slope, freeing everything at exit does not count.
        let lean = correlation(&trend[..trend.len().saturating_sub(1)]);
        let slope = history.growth(&stacks);
        let is_large = lean.abs() > 0.5 && slope.abs() * seconds > highest as f64 / 4.0;
        // A step or two has a slope too, but is no growth.
        let steps = trend
            .windows(2)
            .filter(|pair| pair[0] != pair[1] && (pair[0] < pair[1]) == (slope > 0.0))
            .count();
        let is_clear = (lean.abs() > 0.9 || is_large) && steps >= 4;
        Self {
            stacks,
            peak_bytes,
            growth: if is_clear { slope.round() as i64 } else { 0 },
            trend: trend.iter().map(|&bytes| scaled(bytes, highest, 255) as u8).collect(),
            lean: (lean * 1000.0) as i64,
        }
    }
}

impl Data {
    pub(crate) fn groups(&self, scope: &Scope) -> Answer<Arc<Groups>> {
        self.ask(Query::new("following each site's trend").large(), scope.clone(), |data, scope| {
            let usage = data.usage(scope, Memory::Heap)?;
            let history = data.recording.history(scope, Memory::Heap, TREND_POINTS)?;
            let span = data.recording.span_ns(scope);
            let seconds = units::seconds(span.end - span.start);
            let grouped = data.recording.group_sites(&usage.sites, &data.folding);
            let mut groups = Groups { list: Vec::new(), of_stack: FxHashMap::default() };
            for group in grouped.into_iter().take_while(|_| !Progress::is_called_off()) {
                groups.of_stack.extend(group.stacks.iter().map(|stack| (*stack, groups.list.len())));
                groups.list.push(Group::new(group.stacks, group.counters.peak_bytes, &history, seconds));
            }
            Ok(groups)
        })
    }

    pub(crate) fn site_table(&self, state: &State) -> Answer<Arc<SiteTable>> {
        // Asked on its own, so that it is not started anew when the cursor or the order changes.
        self.groups(&state.scope())?;
        if state.sites.awaits_finding {
            return Err(Unanswered::Pending);
        }
        let key = (state.scope(), state.moment(), self.remains(state), state.sites.order);
        self.ask(Query::new("sorting the sites").large(), key, |data, (scope, moment, remains, order)| {
            let groups = data.groups(scope)?;
            let mut rows = data.site_rows(&groups, moment, *remains)?;
            let changes = data.site_changes(&groups, moment)?;
            let usage = data.usage(moment, Memory::Heap)?;
            let lost: Vec<_> =
                groups.list.iter().map(|group| Some(usage.losses.of_stacks(&group.stacks)?.bytes)).collect();
            data.sort_sites(&mut rows, &groups, &changes, &lost, *order);
            let mut row_of_group = vec![0; rows.len()];
            for (row, (group, _)) in rows.iter().enumerate() {
                row_of_group[*group] = row;
            }
            Ok(SiteTable { groups, rows, row_of_group, changes, lost })
        })
    }

    fn site_rows(&self, groups: &Groups, moment: &Scope, remains: Remains) -> Answer<Vec<(usize, Counters)>> {
        let mut rows: Vec<_> = (0..groups.len()).map(|group| (group, Counters::default())).collect();
        for site in &self.usage(moment, Memory::Heap)?.sites {
            if let Some(&group) = groups.of_stack.get(&site.stack) {
                rows[group].1 += site.counters;
            }
        }
        for (group, counters) in &mut rows {
            counters.peak_bytes = groups.list[*group].peak_bytes;
            if remains != Remains::Live {
                counters.live_bytes = counters.leaked_bytes;
            }
        }
        Ok(rows)
    }

    fn site_changes(&self, groups: &Groups, moment: &Scope) -> Answer<Vec<i64>> {
        let (usage, mut changes) = (self.usage(moment, Memory::Heap)?, vec![0i64; groups.len()]);
        for site in &usage.sites {
            if let Some(&group) = groups.of_stack.get(&site.stack) {
                changes[group] = changes[group].wrapping_add(usage.change_bytes(site));
            }
        }
        Ok(changes)
    }

    fn sort_sites(
        &self,
        rows: &mut [(usize, Counters)],
        groups: &Groups,
        changes: &[i64],
        lost: &[Option<u64>],
        order: Order<SiteColumn>,
    ) {
        if order.by == SiteColumn::Site {
            let name =
                |group: &Group| self.site_label(&self.recording, group.stacks[0], false).name.to_lowercase();
            rows.sort_by_cached_key(|(group, _)| name(&groups.list[*group]));
        } else {
            rows.sort_by_cached_key(|(group, counters)| {
                let first: i128 = match order.by {
                    SiteColumn::Change => changes[*group].into(),
                    SiteColumn::Growth => groups.list[*group].growth.into(),
                    SiteColumn::Trend => groups.list[*group].lean.into(),
                    SiteColumn::Live => counters.live_bytes.into(),
                    SiteColumn::Lost => lost[*group].map_or(-1, i128::from),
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
    }
}
