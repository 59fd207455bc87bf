//! The page's sites: the groups that it lists, and those that its chart draws.

use std::cmp::Reverse;

use heaplapse_analysis::{Counters, Group, History, Lifetimes, Listing, Memory, Metric, Usage};
use heaplapse_format::StackId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::shown;
use crate::{Export, NO_STACK, Result};

const MOST_GROUPS: usize = 1000;
/// The style has a colour for each.
const LAYERS: usize = 6;
const TREND_POINTS: usize = 32;

pub(super) struct Sites<'a> {
    export: &'a Export<'a>,
    /// The columns of a site.
    pub(super) metrics: Vec<Metric>,
    /// Those that are listed, the most important first.
    groups: Vec<Group<'a>>,
    places: FxHashMap<StackId, usize>,
    unlisted: usize,
    history: History,
}

impl<'a> Sites<'a> {
    pub(super) fn new(export: &'a Export<'a>) -> Result<Self> {
        let first = export.heap.site_figures(&export.heap.sites.first().copied().unwrap_or_default());
        // Frees would only repeat the allocations.
        let is_column = |metric: &Metric| *metric != Metric::Frees && metric.amount(&first).is_some();
        let metrics = Metric::listed(Listing::Sites).filter(is_column).collect();

        let found: FxHashSet<_> = export.findings.iter().filter_map(|finding| finding.site).collect();
        let mut groups = export.recording.group_sites(&export.heap.sites, export.folding);
        groups.sort_by_cached_key(|group| {
            Reverse((
                group.stacks.iter().any(|stack| found.contains(stack)),
                importance(export, &group.counters),
            ))
        });
        let unlisted = groups.len().saturating_sub(MOST_GROUPS);
        groups.truncate(MOST_GROUPS);
        let places = groups
            .iter()
            .enumerate()
            .flat_map(|(at, group)| group.stacks.iter().map(move |stack| (*stack, at)))
            .collect();
        let history = export.recording.history(export.scope, Memory::Heap, TREND_POINTS)?;
        Ok(Self { export, metrics, groups, places, unlisted, history })
    }

    pub(super) fn group_of(&self, site: StackId) -> Option<usize> {
        self.places.get(&site).copied()
    }

    /// The most important of each group.
    pub(super) fn chief_stacks(&self) -> impl Iterator<Item = StackId> + use<> {
        let mut best = vec![None; self.groups.len()];
        for site in &self.export.heap.sites {
            if let Some(group) = self.group_of(site.stack) {
                best[group] = best[group].max(Some((importance(self.export, &site.counters), site.stack)));
            }
        }
        best.into_iter().flatten().map(|(_, stack)| stack)
    }

    pub(super) fn note(&self) -> Option<String> {
        super::left_out(self.unlisted, "sites")
    }

    /// The groups that get a layer of the chart: those that held the most over time, if it can be seen.
    pub(super) fn layers(&self) -> Vec<(usize, &[StackId])> {
        let named = self.groups.iter().enumerate().filter(|(_, group)| group.frame.is_some());
        let mut layers: Vec<_> = named.map(|(at, group)| (self.history.sum(&group.stacks), at)).collect();
        layers.retain(|(held, _)| held.iter().any(|bytes| *bytes > self.export.heap.totals.peak_bytes / 200));
        layers.sort_by_cached_key(|(held, _)| {
            Reverse(held.iter().map(|bytes| u128::from(*bytes)).sum::<u128>())
        });
        layers.iter().take(LAYERS).map(|&(_, at)| (at, &self.groups[at].stacks[..])).collect()
    }

    pub(super) fn groups_json(&self, lifetimes: Option<&Lifetimes>) -> Result<Value> {
        let Export { recording, scope, folding, .. } = self.export;
        let holders = recording.holders(scope)?;
        let with_details = |group: &Group| {
            let mut object = group_json(&self.export.heap, group);
            object["trend"] = self.history.sum(&group.stacks).into();
            object["allocator"] = recording.allocator_label(&group.stacks).into();
            if let Some(way) = holders.held_by(&group.stacks) {
                object["heldBy"] = shown(&recording.describe_way(&way, folding, " → ")).into();
            }
            if let Some(lifetimes) = lifetimes {
                object["lifetimes"] = super::lifetimes_json(&lifetimes.of_sites(&group.stacks));
            }
            object
        };
        Ok(self.groups.iter().map(with_details).collect())
    }
}

pub(super) fn group_json(usage: &Usage, group: &Group) -> Value {
    let mut object = json!({
        "name": group.frame.map_or(NO_STACK.into(), |frame| shown(&frame.short_name())),
        "place": group.frame.map_or(String::new(), |frame| shown(&frame.place())),
        "stacks": group.stacks.len(),
    });
    let figures = usage.group_figures(group);
    for metric in Metric::listed(Listing::Sites) {
        object[metric.key()] = metric.amount(&figures).map(super::number).into();
    }
    object
}

/// The largest share that the counters have of any total, as a fraction of 2^64.
fn importance(export: &Export, counters: &Counters) -> u128 {
    let share = |metric: Metric| {
        Some((u128::from(metric.of(counters)?) << 64) / u128::from(metric.of(&export.heap.totals)?.max(1)))
    };
    Metric::listed(Listing::Sites).filter_map(share).max().unwrap_or(0)
}
