//! The call tree of the Stacks tab, and the rows of a tree whose branches open and close.

use std::cmp::Reverse;
use std::rc::Rc;

use heaplapse_analysis::{Counters, Memory, Recording, Scope};
use heaplapse_format::StackId;
use heaplapse_text::units;
use rustc_hash::FxHashMap;

use super::calltree::{CallTree, Layout, Node, Shape, Weight};
use super::{Data, Memo};
use crate::state::{Browser, State};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Metric {
    #[default]
    Peak,
    Live,
    Allocations,
    Allocated,
    Temporary,
}

impl Metric {
    pub(crate) const ALL: [Self; 5] =
        [Self::Peak, Self::Live, Self::Allocations, Self::Allocated, Self::Temporary];

    pub(crate) fn name(self, at_exit: bool) -> &'static str {
        match self {
            Self::Peak => "at peak",
            Self::Live if at_exit => "at exit",
            Self::Live => "live",
            Self::Allocations => "allocations",
            Self::Allocated => "bytes allocated",
            Self::Temporary => "temporaries",
        }
    }

    pub(crate) fn of(self, counters: &Counters, at_exit: bool) -> u64 {
        match self {
            Self::Peak => counters.peak_bytes,
            Self::Live if at_exit => counters.leaked_bytes,
            Self::Live => counters.live_bytes,
            Self::Allocations => counters.allocations,
            Self::Allocated => counters.allocated_bytes,
            Self::Temporary => counters.temporary,
        }
    }

    pub(crate) fn unit(self) -> fn(u64) -> String {
        match self {
            Self::Allocations | Self::Temporary => units::count,
            _ => units::size,
        }
    }

    pub(crate) fn show(self, amount: u64) -> String {
        self.unit()(amount)
    }
}

type ShapeKey = (Scope, Memory, Layout);

#[derive(Default)]
pub(super) struct Memos {
    shape: Memo<ShapeKey, Shape, 1>,
    tree: Memo<(ShapeKey, Scope, Metric, bool), CallTree, 1>,
}

impl Data {
    pub(crate) fn call_tree(&self, state: &State) -> Rc<CallTree> {
        let (memory, metric, at_exit) = (state.stacks.memory, state.stacks.metric, self.is_at_exit(state));
        let layout = Layout { bottom_up: state.stacks.bottom_up, whole: state.whole_names };
        let scope = state.scope();
        let weighed = if metric == Metric::Peak { scope.clone() } else { state.moment() };
        let key = (scope.clone(), memory, layout);
        self.memos.stacks.tree.get(&self.pace, (key.clone(), weighed.clone(), metric, at_exit), || {
            let sites = &self.usage(&scope, memory).sites;
            let stacks = sites.iter().map(|site| (&self.recording, site.stack));
            let shape =
                self.memos.stacks.shape.get(&self.pace, key, || Shape::new(stacks, &self.folding, layout));
            let now = self.usage(&weighed, memory);
            let amounts: FxHashMap<_, _> =
                now.sites.iter().map(|site| (site.stack, metric.of(&site.counters, at_exit))).collect();
            CallTree::new(shape, |site| Weight {
                amount: amounts.get(&sites[site].stack).map_or(0, |&n| n),
                change: 0,
            })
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

    /// Until the user says otherwise, the heavy branches are open.
    pub(crate) fn rows(&self, tree: &CallTree, bottom_up: bool) -> Vec<TreeRow> {
        let (selected, total) = (self.selection(tree, bottom_up), tree.amount(tree.root()));
        let mut rows = Vec::new();
        let mut waiting = vec![(tree.root(), 0, false, 0)];
        while let Some((node, indent, forks, of_parent)) = waiting.pop() {
            let amount = tree.amount(node);
            let is_heavy = match bottom_up {
                true => node.depth > 1 && amount > of_parent / 2,
                false => !forks || amount >= total / 5,
            };
            let chosen = || self.opened.get(&tree.id(node)).copied();
            let leads_to_selection = node != selected && tree.holds(node, selected);
            let open = tree.branches(node).then(|| {
                node.depth == 0
                    || leads_to_selection
                    || (!self.opened.is_empty()).then(chosen).flatten().unwrap_or(is_heavy)
            });
            rows.push(TreeRow { node, indent, forks, open });
            if open == Some(true) {
                let children = tree.children(node);
                let forks = children.len() > 1 || node.depth == 0;
                let indent = indent + usize::from(node.depth > 0 && (forks || rows[rows.len() - 1].forks));
                waiting.extend(children.iter().rev().map(|child| (*child, indent, forks, amount)));
            }
        }
        rows
    }
}
