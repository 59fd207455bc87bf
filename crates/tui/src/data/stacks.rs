//! The call tree of the Stacks tab, and the rows of a tree whose branches open and close.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use heaplapse_analysis::{Memory, Metric, Recording, Scope};
use heaplapse_format::StackId;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::calltree::{CallTree, Layout, Node, Shape, Weight};
use super::metrics::Remains;
use super::{Answer, Data, Query, metrics};
use crate::state::{Browser, State};

const BUILDING: Query = Query::new("building the call tree").large();

/// Whose stacks a call tree has.
#[derive(Clone, Copy, PartialEq)]
enum Sites {
    Of(Memory),
    Io,
}

/// All that a call tree depends on.
#[derive(Clone, PartialEq)]
pub(super) struct TreeKey {
    shape: (Scope, Sites, Layout),
    /// The part of the scope that the weights are of.
    weighed: Scope,
    metric: Metric,
    remains: Remains,
}

/// Patterns are the same if their text is.
#[derive(Clone)]
struct Pattern(Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Data {
    pub(super) fn tree_key(&self, state: &State, metric: Metric) -> TreeKey {
        let layout = Layout { bottom_up: state.stacks.bottom_up, whole: state.whole_names };

        let weighed = if metric == Metric::PeakBytes { state.scope() } else { state.moment() };
        let sites = if metric.is_of_io() { Sites::Io } else { Sites::Of(state.stacks.memory) };
        TreeKey { shape: (state.scope(), sites, layout), weighed, metric, remains: self.remains(state) }
    }

    /// Each site's stack, and its amount.
    fn amounts(
        &self,
        scope: &Scope,
        sites: Sites,
        metric: Metric,
        remains: Remains,
    ) -> Answer<Vec<(StackId, u64)>> {
        Ok(match sites {
            Sites::Of(memory) => {
                let usage = self.usage(scope, memory)?;
                usage
                    .sites
                    .iter()
                    .map(|site| (site.stack, metrics::amount(metric, &usage, site, remains)))
                    .collect()
            }
            Sites::Io => self
                .io_sites(scope)?
                .iter()
                .map(|site| (site.stack, metric.weight(&site.traffic.into())))
                .collect(),
        })
    }

    fn shape(&self, key: &(Scope, Sites, Layout)) -> Answer<Arc<Shape>> {
        self.ask(BUILDING, key.clone(), |data, (scope, sites, layout)| {
            let stacks: Vec<_> = match sites {
                Sites::Of(memory) => {
                    data.usage(scope, *memory)?.sites.iter().map(|site| site.stack).collect()
                }
                Sites::Io => data.io_sites(scope)?.iter().map(|site| site.stack).collect(),
            };
            let stacks = stacks.into_iter().map(|stack| (&data.recording, stack));
            Ok(Shape::new(stacks, &data.folding, *layout).with_sources(&data.sources))
        })
    }

    pub(crate) fn call_tree(&self, state: &State) -> Answer<Arc<CallTree>> {
        self.tree_of(self.tree_key(state, state.stacks.metric))
    }

    /// Whether all of `path` would show in the call tree if that were by `metric`.
    pub(crate) fn weighs(&self, state: &State, metric: Metric, path: &[u64]) -> Answer<bool> {
        Ok(self.tree_of(self.tree_key(state, metric))?.resolve(path).depth == path.len())
    }

    pub(super) fn tree_of(&self, key: TreeKey) -> Answer<Arc<CallTree>> {
        // Asked on its own, so that it is not started anew when the cursor or the metric changes.
        self.shape(&key.shape)?;
        self.ask(BUILDING, key, |data, key| {
            let amounts = data.amounts(&key.weighed, key.shape.1, key.metric, key.remains)?;
            let (amounts, shape) = (FxHashMap::from_iter(amounts), data.shape(&key.shape)?);
            Ok(CallTree::new(shape.clone(), |site| Weight {
                amount: amounts.get(&shape.stack_of(site)).copied().unwrap_or(0),
                change: 0,
            }))
        })
    }

    /// The nodes of [`Self::call_tree`] that [`CallTree::find`] gives.
    pub(crate) fn matches(&self, state: &State, pattern: &Regex) -> Answer<Arc<Vec<Node>>> {
        self.ask(
            Query::new("searching"),
            (self.tree_key(state, state.stacks.metric), Pattern(pattern.clone())),
            |data, (key, pattern)| Ok(data.tree_of(key.clone())?.find(&pattern.0)),
        )
    }

    /// The rows of [`Self::call_tree`] that show. Moving among siblings does not change them.
    pub(crate) fn tree_rows(&self, state: &State) -> Answer<Arc<Vec<TreeRow>>> {
        let (tree, panel) = (self.call_tree(state)?, &state.stacks);
        let selected = panel.browser.selection(&tree, panel.bottom_up);
        let parent = tree.ancestor(selected, selected.depth.saturating_sub(1));
        let key = (self.tree_key(state, panel.metric), parent, panel.browser.opened.clone());
        self.ask(Query::new("listing the tree"), key, |data, (key, parent, opened)| {
            Ok(rows(&*data.tree_of(key.clone())?, key.shape.2.bottom_up, *parent, opened))
        })
    }

    /// One stack on its own, as site 0 of a shape.
    pub(crate) fn one_stack(&self, recording: &Recording, stack: StackId, layout: Layout) -> Shape {
        Shape::new([(recording, stack)].into_iter(), &self.folding, layout)
    }
}

pub(crate) struct TreeRow {
    pub(crate) node: Node,
    /// An only child stands under its parent, or deep stacks would run off the screen.
    pub(crate) indent: usize,
    /// Whether it starts a branch, as one of several children.
    pub(crate) forks: bool,
    /// `None` for a leaf.
    pub(crate) open: Option<bool>,
}

impl Browser {
    /// Until the user moves, the place where the heaviest or most changed path starts to spread out.
    pub(crate) fn selection(&self, tree: &CallTree, bottom_up: bool) -> Node {
        if let Some(path) = &self.selected {
            return tree.resolve(path);
        }
        let (mut node, deepest) = (tree.root(), if bottom_up { 1 } else { 8 });
        let has_changed = tree.children(node).iter().any(|child| tree.weight(*child).change != 0);
        let size =
            |node| if has_changed { tree.weight(node).change.unsigned_abs() } else { tree.amount(node) };
        while let Some(&child) = tree.children(node).iter().min_by_key(|child| Reverse(size(**child))) {
            if node.depth >= deepest || node.depth > 0 && size(child) <= size(node) / 3 {
                break;
            }
            node = child;
        }
        node
    }
}

/// The way to the selection's `parent` is open, and until the user says otherwise, so are the heavy branches.
fn rows(tree: &CallTree, bottom_up: bool, parent: Node, opened: &HashMap<u64, bool>) -> Vec<TreeRow> {
    let total = tree.amount(tree.root());
    let mut rows = Vec::new();
    let mut waiting = vec![(tree.root(), tree.id(tree.root()), 0, false, 0)];
    while let Some((node, id, indent, forks, of_parent)) = waiting.pop() {
        let amount = tree.amount(node);
        let is_heavy = match bottom_up {
            true => node.depth > 1 && amount > of_parent / 2,
            false => !forks || amount >= total / 5,
        };

        let leads_to_selection = tree.holds(node, parent);
        let open = tree
            .branches(node)
            .then(|| node.depth == 0 || leads_to_selection || opened.get(&id).copied().unwrap_or(is_heavy));
        rows.push(TreeRow { node, indent, forks, open });
        if open == Some(true) {
            let children = tree.children(node);
            let forks = children.len() > 1 || node.depth == 0;
            let indent = indent + usize::from(node.depth > 0 && (forks || rows[rows.len() - 1].forks));
            waiting.extend(
                children.iter().rev().map(|child| (*child, tree.id_below(id, *child), indent, forks, amount)),
            );
        }
    }
    rows
}
