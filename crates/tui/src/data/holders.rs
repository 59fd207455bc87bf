//! The Stacks tab's tree of who holds what: roots, the sites that they hold, and what is lost.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::iter::successors;
use std::sync::Arc;

use heaplapse_analysis::{Holder, Holders, Losses, Memory, Root, Scope};
use heaplapse_format::StackId;
use rustc_hash::{FxHashMap, FxHasher};

use super::calltree::Label;
use super::{Answer, Data, Query};
use crate::state::{Held, State};

/// Until the user says otherwise, a branch is open if it has this part of all.
const HEAVY_PART: u64 = 10;

#[derive(Default)]
pub(crate) struct HolderNode {
    /// Stands for its way, and so outlasts the tree as time moves.
    pub(crate) id: u64,
    pub(crate) above: Option<usize>,
    /// Largest first.
    pub(crate) below: Vec<usize>,
    pub(crate) label: Label,
    /// A site, or the mapping that a root is.
    pub(crate) stack: Option<StackId>,
    pub(crate) is_lost: bool,
    pub(crate) bytes: u64,
    pub(crate) blocks: u64,
    pub(crate) total_bytes: u64,
}

#[derive(Default)]
pub(crate) struct HolderTree {
    pub(crate) nodes: Vec<HolderNode>,
    /// Largest first.
    roots: Vec<usize>,
    by_id: FxHashMap<u64, usize>,
    pub(crate) total_bytes: u64,
    /// `None` where nothing has been scanned yet.
    pub(crate) scanned_ns: Option<u64>,
}

pub(crate) struct HolderRow {
    pub(crate) node: usize,
    pub(crate) depth: usize,
    /// `None` for a leaf.
    pub(crate) open: Option<bool>,
}

impl HolderTree {
    fn new(data: &Data, holders: &Holders, losses: &Losses, whole: bool) -> Self {
        let mut tree = Self { scanned_ns: losses.last_scan_ns(), ..Self::default() };
        let named = |name: String| Label { whole_name: name.clone(), name, ..Label::default() };
        let of_site = |stack| HolderNode {
            label: data.site_label(&data.recording, stack, whole),
            stack: Some(stack),
            ..HolderNode::default()
        };
        for way in holders.ways() {
            let node = match &way.holder {
                Holder::Site(stack) => of_site(*stack),
                Holder::Root(root) => HolderNode {
                    label: named(data.recording.root_name(root, &data.folding)),
                    stack: if let Root::Mapping(stack) = root { Some(*stack) } else { None },
                    ..HolderNode::default()
                },
                _ => HolderNode::default(),
            };
            let (bytes, blocks, total_bytes) = (way.bytes, way.blocks, way.total_bytes);
            tree.push(way.above, &way.holder, HolderNode { bytes, blocks, total_bytes, ..node });
        }
        for loss in losses.rows() {
            let lost = |node| HolderNode { is_lost: true, ..node };
            let top = HolderNode { label: named("lost: held by nothing".into()), ..HolderNode::default() };
            let mut at = tree.find_or_push(None, (), || lost(top));
            for stack in loss.with.filter(|with| *with != loss.stack).into_iter().chain([loss.stack]) {
                tree.nodes[at].total_bytes = tree.nodes[at].total_bytes.saturating_add(loss.lost.bytes);
                at = tree.find_or_push(Some(at), stack, || lost(of_site(stack)));
            }
            let node = &mut tree.nodes[at];
            node.total_bytes = node.total_bytes.saturating_add(loss.lost.bytes);
            node.bytes = node.bytes.saturating_add(loss.lost.bytes);
            node.blocks = node.blocks.saturating_add(loss.lost.blocks);
        }
        let mut largest_first: Vec<_> = (0..tree.nodes.len()).collect();
        largest_first.sort_by_key(|&at| Reverse(tree.nodes[at].total_bytes));
        for at in largest_first {
            match tree.nodes[at].above {
                Some(above) => tree.nodes[above].below.push(at),
                None => tree.roots.push(at),
            }
        }
        tree.total_bytes =
            tree.roots.iter().map(|&root| tree.nodes[root].total_bytes).fold(0, u64::saturating_add);
        tree
    }

    fn id_below(&self, above: Option<usize>, step: impl Hash) -> u64 {
        let mut hasher = FxHasher::default();
        (above.map(|above| self.nodes[above].id), step).hash(&mut hasher);
        hasher.finish()
    }

    fn push(&mut self, above: Option<usize>, step: impl Hash, node: HolderNode) -> usize {
        let id = self.id_below(above, step);
        self.by_id.insert(id, self.nodes.len());
        self.nodes.push(HolderNode { id, above, ..node });
        self.nodes.len() - 1
    }

    fn find_or_push(
        &mut self,
        above: Option<usize>,
        step: impl Hash,
        node: impl FnOnce() -> HolderNode,
    ) -> usize {
        let known = self.by_id.get(&self.id_below(above, &step)).copied();
        known.unwrap_or_else(|| self.push(above, step, node()))
    }

    /// A node, and those above it.
    pub(crate) fn upwards(&self, node: usize) -> impl Iterator<Item = usize> {
        successors(Some(node), |&at| self.nodes[at].above)
    }

    /// `None` where what was picked is not in the tree.
    pub(crate) fn find(&self, picked: &Held) -> Option<usize> {
        match picked {
            Held::Way(id) => self.by_id.get(id).copied(),
            Held::Sites(stacks) => (0..self.nodes.len())
                .filter(|&at| self.nodes[at].blocks > 0)
                .filter(|&at| self.nodes[at].stack.is_some_and(|stack| stacks.binary_search(&stack).is_ok()))
                .max_by_key(|&at| self.nodes[at].bytes),
        }
    }

    /// The way to `selected` is open whatever `opened` says.
    fn rows(&self, selected: Option<usize>, opened: &HashMap<u64, bool>) -> Vec<HolderRow> {
        let above_selection: Vec<_> =
            selected.into_iter().flat_map(|node| self.upwards(node).skip(1)).collect();
        let mut waiting: Vec<_> = self.roots.iter().rev().map(|&root| (root, 0)).collect();
        let mut rows = Vec::new();
        while let Some((at, depth)) = waiting.pop() {
            let node = &self.nodes[at];
            let is_heavy = node.total_bytes >= self.total_bytes / HEAVY_PART;
            let is_open = above_selection.contains(&at) || opened.get(&node.id).copied().unwrap_or(is_heavy);
            rows.push(HolderRow { node: at, depth, open: (!node.below.is_empty()).then_some(is_open) });
            if is_open {
                waiting.extend(node.below.iter().rev().map(|&below| (below, depth + 1)));
            }
        }
        rows
    }
}

/// The rows that show, and which of them is selected.
pub(crate) struct HolderTable {
    pub(crate) tree: Arc<HolderTree>,
    pub(crate) rows: Vec<HolderRow>,
    pub(crate) selected: usize,
    /// Whether what was picked is neither held nor lost here.
    pub(crate) lacks_picked: bool,
}

impl HolderTable {
    pub(crate) fn selected_node(&self) -> Option<&HolderNode> {
        Some(&self.tree.nodes[self.rows.get(self.selected)?.node])
    }
}

impl Data {
    fn holder_tree(&self, key: &(Scope, bool)) -> Answer<Arc<HolderTree>> {
        self.ask(Query::new("following the holders").large(), key.clone(), |data, (scope, whole)| {
            let (holders, usage) = (data.recording.holders(scope)?, data.usage(scope, Memory::Heap)?);
            Ok(HolderTree::new(data, &holders, &usage.losses, *whole))
        })
    }

    /// As of the last scans before the moment shown.
    pub(crate) fn holders(&self, state: &State) -> Answer<Arc<HolderTable>> {
        let (of_tree, panel) = ((state.moment(), state.whole_names), &state.stacks.holders);
        // Asked on its own, so that it is not started anew when the selection moves.
        self.holder_tree(&of_tree)?;
        let key = (of_tree, panel.picked.clone(), panel.opened.clone());
        self.ask(Query::new("listing the holders"), key, |data, (of_tree, picked, opened)| {
            let tree = data.holder_tree(of_tree)?;
            let node = picked.as_ref().and_then(|picked| tree.find(picked));
            let rows = tree.rows(node, opened);
            let selected = rows.iter().position(|row| Some(row.node) == node).unwrap_or(0);
            Ok(HolderTable { tree, rows, selected, lacks_picked: picked.is_some() && node.is_none() })
        })
    }
}
