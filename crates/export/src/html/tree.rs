//! The page's call tree, cut down to what a browser draws at once without changing any total.

use std::collections::BTreeMap;

use heaplapse_analysis::{CallTree, Frame, TreeDetail, text};
use heaplapse_format::StackId;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::shown;
use super::sites::Sites;
use crate::{Export, is_program};

const MOST_NODES: usize = 50_000;

pub(super) struct Tree<'a> {
    export: &'a Export<'a>,
    whole: CallTree<'a>,
    /// For each node of `whole`, whether the page has it.
    kept: Vec<bool>,
    /// For each node of `whole`, its place on the page or else its nearest caller's.
    nearest: Vec<Option<u32>>,
}

impl<'a> Tree<'a> {
    /// Of the heap's sites, and of the `wanted` stacks, which are kept whole.
    pub(super) fn new(export: &'a Export<'a>, sites: &Sites, wanted: impl Iterator<Item = StackId>) -> Self {
        let mut whole = CallTree::new(export.recording, TreeDetail::Line);
        let leaves: Vec<_> = export.heap.sites.iter().map(|site| whole.add(site.stack)).collect();
        let wanted: Vec<_> = wanted.chain(sites.chief_stacks()).map(|stack| whole.add(stack)).collect();
        let mut kept = most_important(export, sites, &whole, &leaves);
        for leaf in wanted {
            std::iter::successors(leaf, |&node| whole.node(node).caller).for_each(|node| kept[node] = true);
        }
        let (mut nearest, mut places) = (Vec::with_capacity(kept.len()), 0..);
        for (node, &keep) in whole.nodes().zip(&kept) {
            nearest.push(if keep { places.next() } else { node.caller.and_then(|caller| nearest[caller]) });
        }
        Self { export, whole, kept, nearest }
    }

    /// Of a stack that was wanted.
    pub(super) fn node_of(&mut self, stack: StackId) -> Option<u32> {
        self.nearest[self.whole.add(stack)?]
    }

    /// `nodes` are `[caller, frame]`, and `stacks` are `[node, group, ...metrics]`. A stack whose inner
    /// frames were too small to keep is `[node, "merged", ...]`, at the innermost node that was kept.
    pub(super) fn into_json(mut self, sites: &Sites) -> Value {
        let (mut frames, mut frame_ids, mut nodes) = (Vec::new(), FxHashMap::default(), Vec::new());
        for (node, _) in self.whole.nodes().zip(&self.kept).filter(|(_, keep)| **keep) {
            let frame = *frame_ids.entry(node.frame).or_insert_with(|| {
                frames.push(self.frame_json(&self.whole.frames()[node.frame]));
                frames.len() - 1
            });
            nodes.push((node.caller.and_then(|caller| self.nearest[caller]), frame));
        }

        let (mut whole, mut merged) = (BTreeMap::<_, Vec<i128>>::new(), BTreeMap::<_, Vec<i128>>::new());
        for site in &self.export.heap.sites {
            let leaf = self.whole.add(site.stack);
            let node = leaf.and_then(|leaf| self.nearest[leaf]);
            let amounts = if leaf.is_none_or(|leaf| self.kept[leaf]) {
                whole.entry((node, sites.group_of(site.stack))).or_default()
            } else {
                merged.entry(node).or_default()
            };
            amounts.resize(sites.metrics.len(), 0);
            let figures = self.export.heap.site_figures(site);
            for (sum, metric) in amounts.iter_mut().zip(&sites.metrics) {
                *sum += metric.amount(&figures).unwrap_or(0);
            }
        }
        let stack_json = |node: Option<u32>, group: Value, amounts: &[i128]| -> Value {
            [json!(node), group].into_iter().chain(amounts.iter().copied().map(super::number)).collect()
        };
        let whole = whole.iter().map(|((node, group), amounts)| stack_json(*node, json!(group), amounts));
        let merged = merged.iter().map(|(node, amounts)| stack_json(*node, json!("merged"), amounts));
        json!({"frames": frames, "nodes": nodes, "stacks": whole.chain(merged).collect::<Value>()})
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

/// By node, whether it is among those with the largest share of any metric. Its callers then are too.
fn most_important(export: &Export, sites: &Sites, tree: &CallTree, leaves: &[Option<usize>]) -> Vec<bool> {
    let count = tree.nodes().len();
    if count <= MOST_NODES {
        return vec![true; count];
    }
    let mut shares = vec![0f32; count];
    for metric in &sites.metrics {
        let (mut below, mut total) = (vec![0f64; count], 0.0);
        for (site, leaf) in export.heap.sites.iter().zip(leaves) {
            let weight = metric.weight(&export.heap.site_figures(site)) as f64;
            total += weight;
            leaf.iter().for_each(|&leaf| below[leaf] += weight);
        }
        for (at, node) in tree.nodes().enumerate().rev() {
            shares[at] = shares[at].max((below[at] / f64::max(total, 1.0)) as f32);
            node.caller.into_iter().for_each(|caller| below[caller] += below[at]);
        }
    }
    let limit = *shares.clone().select_nth_unstable_by(MOST_NODES, |a, b| b.total_cmp(a)).1;
    shares.iter().map(|share| *share > limit).collect()
}
