//! The page's sites and stacks, cut down to what a browser draws at once without changing any total.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heaplapse_analysis::{
    CallTree, Counters, Frame, Group, History, Listing, Memory, Metric, TreeDetail, Usage, text,
};
use heaplapse_format::StackId;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::{Export, NO_STACK, Result, is_program};

const MOST_GROUPS: usize = 1000;
const MOST_NODES: usize = 50_000;
/// The style has a colour for each.
const LAYERS: usize = 6;
const TREND_POINTS: usize = 32;
pub(super) const LONGEST_NAME: usize = 1000;

/// The columns of a site. Frees would only repeat the allocations.
pub(super) fn metrics() -> impl Iterator<Item = Metric> {
    Metric::listed(Listing::Sites).filter(|metric| *metric != Metric::Frees)
}

pub(super) struct Sites<'a> {
    export: &'a Export<'a>,
    /// Those that are listed, the most important first.
    groups: Vec<Group<'a>>,
    unlisted: usize,
    history: History,
}

impl<'a> Sites<'a> {
    pub(super) fn new(export: &'a Export<'a>) -> Result<Self> {
        let mut groups = export.recording.group_sites(&export.heap.sites, export.folding);
        groups.sort_by_cached_key(|group| {
            let is_found = export
                .findings
                .iter()
                .filter_map(|finding| finding.site)
                .any(|site| group.stacks.contains(&site));
            Reverse((is_found, importance(export, &group.counters)))
        });
        let unlisted = groups.len().saturating_sub(MOST_GROUPS);
        groups.truncate(MOST_GROUPS);
        let history = export.recording.history(export.scope, Memory::Heap, TREND_POINTS)?;
        Ok(Self { export, groups, unlisted, history })
    }

    pub(super) fn group_of(&self, site: StackId) -> Option<usize> {
        self.groups.iter().position(|group| group.stacks.contains(&site))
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

    pub(super) fn groups_json(&self) -> Value {
        let with_trend = |group: &Group| {
            let mut object = group_json(&self.export.heap, group);
            object["trend"] = self.history.sum(&group.stacks).into();
            object
        };
        self.groups.iter().map(with_trend).collect()
    }

    /// `nodes` are `[caller, frame]`, and `stacks` are `[node, group, ...metrics]`. A stack whose inner
    /// frames were too small to keep is `[node, "merged", ...]`, at the innermost node that was kept.
    pub(super) fn tree_json(&self) -> Value {
        let sites = &self.export.heap.sites;
        let mut tree = CallTree::new(self.export.recording, TreeDetail::Line);
        let leaves: Vec<_> = sites.iter().map(|site| tree.add(site.stack)).collect();
        let group_of: FxHashMap<StackId, usize> = (self.groups.iter().enumerate())
            .flat_map(|(at, group)| group.stacks.iter().map(move |stack| (*stack, at)))
            .collect();
        let kept = self.nodes_to_keep(&tree, &leaves, &group_of);

        let (mut frames, mut frame_ids, mut nodes) = (Vec::new(), FxHashMap::default(), Vec::new());
        let mut nearest: Vec<Option<usize>> = Vec::new();
        for (node, &keep) in tree.nodes().zip(&kept) {
            let caller = node.caller.and_then(|caller| nearest[caller]);
            nearest.push(if keep { Some(nodes.len()) } else { caller });
            if keep {
                let frame = *frame_ids.entry(node.frame).or_insert_with(|| {
                    frames.push(self.frame_json(&tree.frames()[node.frame]));
                    frames.len() - 1
                });
                nodes.push((caller, frame));
            }
        }

        let stack_json = |node: Option<usize>, group: Value, weights: &[u64]| -> Value {
            [json!(node), group].into_iter().chain(weights.iter().copied().map(Value::from)).collect()
        };
        let (mut whole, mut merged) = (BTreeMap::<_, Vec<u64>>::new(), BTreeMap::<_, Vec<u64>>::new());
        for (site, leaf) in sites.iter().zip(leaves) {
            let node = leaf.and_then(|leaf| nearest[leaf]);
            let weights = if leaf.is_none_or(|leaf| kept[leaf]) {
                whole.entry((node, group_of.get(&site.stack))).or_default()
            } else {
                merged.entry(node).or_default()
            };
            weights.resize(metrics().count(), 0);
            let figures = self.export.heap.site_figures(site);
            for (sum, metric) in weights.iter_mut().zip(metrics()) {
                *sum = sum.wrapping_add(metric.weight(&figures));
            }
        }
        let whole = whole.iter().map(|((node, group), weights)| stack_json(*node, json!(group), weights));
        let merged = merged.iter().map(|(node, weights)| stack_json(*node, json!("merged"), weights));
        json!({"frames": frames, "nodes": nodes, "stacks": whole.chain(merged).collect::<Value>()})
    }

    /// The most important nodes, and each group's most important stack. A node's callers are kept with it.
    fn nodes_to_keep(
        &self,
        tree: &CallTree,
        leaves: &[Option<usize>],
        group_of: &FxHashMap<StackId, usize>,
    ) -> Vec<bool> {
        if tree.nodes().len() <= MOST_NODES {
            return vec![true; tree.nodes().len()];
        }
        let mut below = vec![Counters::default(); tree.nodes().len()];
        let mut best = vec![(0, None); self.groups.len()];
        for (site, &leaf) in self.export.heap.sites.iter().zip(leaves) {
            leaf.into_iter().for_each(|leaf| below[leaf] += site.counters);
            if let Some(&group) = group_of.get(&site.stack) {
                best[group] = best[group].max((importance(self.export, &site.counters), leaf));
            }
        }
        for (at, node) in tree.nodes().enumerate().rev() {
            let counters = below[at];
            node.caller.into_iter().for_each(|caller| below[caller] += counters);
        }
        let ranks: Vec<_> = below.iter().map(|counters| importance(self.export, counters)).collect();
        let Reverse(limit) =
            *ranks.iter().copied().map(Reverse).collect::<Vec<_>>().select_nth_unstable(MOST_NODES).1;
        let mut kept: Vec<_> = ranks.iter().map(|rank| *rank > limit).collect();
        for (_, leaf) in best {
            std::iter::successors(leaf, |&node| tree.node(node).caller).for_each(|node| kept[node] = true);
        }
        kept
    }

    fn frame_json(&self, frame: &Frame) -> Value {
        json!({
            "name": shown(&frame.name()),
            "short": shown(&frame.short_name()),
            "place": shown(&frame.place()),
            "library": frame.module.filter(|module| !is_program(module)).map(|module| shown(text::file_name(&module.path))),
            "folded": self.export.folding.folds(frame),
        })
    }
}

pub(super) fn group_json(usage: &Usage, group: &Group) -> Value {
    let mut object = json!({
                "name": group.frame.map_or(NO_STACK.into(), |frame| shown(&frame.short_name())),
                "place": group.frame.map_or(String::new(), |frame| shown(&frame.place())),
                "stacks": group.stacks.len(),
    });
    let figures = usage.group_figures(group);
    for metric in metrics() {
        object[metric.key()] = metric.amount(&figures).map(|_| metric.weight(&figures)).into();
    }
    object
}

/// The largest share that the counters have of any total, as a fraction of 2^64.
fn importance(export: &Export, counters: &Counters) -> u128 {
    let share = |metric: Metric| {
        Some((u128::from(metric.of(counters)?) << 64) / u128::from(metric.of(&export.heap.totals)?.max(1)))
    };
    metrics().filter_map(share).max().unwrap_or(0)
}

fn shown(name: &str) -> String {
    text::shorten(&text::visible(name), LONGEST_NAME).into()
}
