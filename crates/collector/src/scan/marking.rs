//! Follows the pointers from the roots. What they reach is held, and the rest is lost.
//!
//! A block's holder is the first that is found: a global before any other root, then the shortest way, and a
//! weak pointer only where there is no other.

use std::collections::VecDeque;

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use super::graph::{Graph, RootEdge};
use super::holders::{Step, Way, Ways};
use super::roots::Origin;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Amount {
    pub(crate) bytes: u64,
    pub(crate) blocks: u64,
}

impl Amount {
    pub(super) fn add(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.blocks += 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loss {
    pub(crate) stack: StackId,
    /// The site of the dropped block through which alone they can be reached. `None` for the dropped ones.
    pub(crate) with: Option<StackId>,
}

pub(crate) struct Verdict {
    pub(crate) lost: FxHashMap<Loss, Amount>,
    pub(crate) ways: Vec<Way>,
}

pub(super) fn judge(
    graph: &Graph,
    mut stack_of: impl FnMut(u32) -> StackId,
    mut name_root: impl FnMut(Origin, u64) -> Step,
) -> Verdict {
    let mut stacks = FxHashMap::default();
    for run in graph.blocks.chunk_by(|one, next| one.site() == next.site()) {
        stacks.entry(run[0].site()).or_insert_with_key(|&site| stack_of(site));
    }
    let stack_of = |block: usize| stacks[&graph.blocks[block].site()];
    let mut marker = Marker {
        graph,
        stack_of: &stack_of,
        ways: Ways::default(),
        way_of: vec![NONE; graph.blocks.len()],
        fresh: VecDeque::new(),
        with_weak_edges: Vec::new(),
    };
    let is_global = |root: &RootEdge| matches!(root.origin, Origin::Module(_));
    for (is_weak, wants_globals) in [(false, true), (false, false), (true, true), (true, false)] {
        if is_weak && wants_globals {
            marker.follow_weak_edges();
        }
        for root in &graph.from_roots {
            if (root.edge.is_weak(), is_global(root)) == (is_weak, wants_globals)
                && marker.way_of[root.edge.target()] == NONE
            {
                let way = marker.ways.root(name_root(root.origin, root.place));
                marker.reach(root.edge.target(), way);
            }
        }
        marker.follow_strong_edges();
    }
    marker.follow_weak_edges();

    let mut lost = FxHashMap::<_, Amount>::default();
    for (block, dropped) in dropped_with(graph, &marker.way_of) {
        let loss = Loss { stack: stack_of(block), with: (dropped != block).then(|| stack_of(dropped)) };
        lost.entry(loss).or_default().add(graph.blocks[block].size());
    }
    Verdict { lost, ways: marker.ways.into_main_ways() }
}

struct Marker<'a> {
    graph: &'a Graph,
    stack_of: &'a dyn Fn(usize) -> StackId,
    ways: Ways,
    /// By block. `NONE` until it is reached.
    way_of: Vec<u32>,
    /// Reached blocks whose pointers have yet to be followed, and those of which only the weak ones have.
    fresh: VecDeque<u32>,
    with_weak_edges: Vec<u32>,
}

impl Marker<'_> {
    fn reach(&mut self, block: usize, holder: u32) {
        if self.way_of[block] == NONE {
            self.way_of[block] =
                self.ways.hold(holder, (self.stack_of)(block), self.graph.blocks[block].size());
            self.fresh.push_back(block as u32);
        }
    }

    fn follow_strong_edges(&mut self) {
        while let Some(block) = self.fresh.pop_front() {
            let (edges, way) = (self.graph.edges_of(block as usize), self.way_of[block as usize]);
            edges.iter().filter(|edge| !edge.is_weak()).for_each(|edge| self.reach(edge.target(), way));
            if edges.iter().any(|edge| edge.is_weak()) {
                self.with_weak_edges.push(block);
            }
        }
    }

    fn follow_weak_edges(&mut self) {
        while !self.with_weak_edges.is_empty() {
            for block in std::mem::take(&mut self.with_weak_edges) {
                let (edges, way) = (self.graph.edges_of(block as usize), self.way_of[block as usize]);
                edges.iter().for_each(|edge| self.reach(edge.target(), way));
            }
            self.follow_strong_edges();
        }
    }
}

/// Each lost block, with the dropped one that it was lost with, or itself. Of a ring, one block counts as dropped.
fn dropped_with(graph: &Graph, way_of: &[u32]) -> impl Iterator<Item = (usize, usize)> {
    let lost = || (0..way_of.len()).filter(|&block| way_of[block] == NONE);
    let targets = |block| {
        graph
            .edges_of(block)
            .iter()
            .map(|edge| edge.target())
            .filter(move |&target| target != block && way_of[target] == NONE)
    };
    let mut is_pointed_to = vec![false; way_of.len()];
    lost().flat_map(targets).for_each(|target| is_pointed_to[target] = true);

    let (mut leaders, mut open) = (vec![NONE; way_of.len()], Vec::new());
    for leader in lost().filter(|&block| !is_pointed_to[block]).chain(lost()) {
        if leaders[leader] != NONE {
            continue;
        }
        leaders[leader] = leader as u32;
        open.push(leader);
        while let Some(block) = open.pop() {
            for target in targets(block) {
                if leaders[target] == NONE {
                    open.push(target);
                } else if leaders[target] != target as u32 {
                    continue;
                }
                // It is new, or an earlier leader that turns out to hang from this one.
                leaders[target] = leader as u32;
            }
        }
    }
    lost().map(move |block| {
        let mut leader = block;
        while leaders[leader] as usize != leader {
            // Halving the way keeps the next one short.
            leaders[leader] = leaders[leaders[leader] as usize];
            leader = leaders[leader] as usize;
        }
        (block, leader)
    })
}

#[cfg(test)]
mod tests {
    use super::super::graph::Edge;
    use super::*;

    fn to(target: usize) -> Edge {
        Edge::new(target, false)
    }

    fn verdict(blocks: &[(u32, &[Edge])], roots: &[(Origin, Edge)]) -> Verdict {
        let roots = roots.iter().map(|&(origin, edge)| RootEdge { origin, place: 0, edge }).collect();
        let name =
            |origin, _| Step::Root(if origin == Origin::Module(0) { "global" } else { "other" }.into());
        judge(&Graph::made_up(blocks, roots), StackId, name)
    }

    /// Each as its root, its sites, its own blocks and its total.
    fn ways(verdict: &Verdict) -> Vec<String> {
        let mut names: Vec<String> = Vec::new();
        for way in &verdict.ways {
            names.push(match (&way.step, way.holder) {
                (Step::Site(stack), Some(holder)) => format!("{} {}", names[holder], stack.0),
                (Step::Root(name), None) => name.to_string(),
                other => panic!("{other:?}"),
            });
        }
        let with_figures =
            |(name, way): (_, &Way)| format!("{name}: {} of {}", way.own.blocks, way.total_bytes);
        names.into_iter().zip(&verdict.ways).map(with_figures).collect()
    }

    #[test]
    fn a_global_is_the_holder_before_a_stack_and_a_list_is_one_step() {
        let blocks: [(_, &[_]); 5] = [(1, &[to(1)]), (2, &[to(2)]), (2, &[to(3), to(4)]), (2, &[]), (3, &[])];
        let verdict = verdict(&blocks, &[(Origin::Stack(0), to(2)), (Origin::Module(0), to(0))]);
        assert_eq!(
            ways(&verdict),
            ["global: 0 of 5", "global 1: 1 of 5", "global 1 2: 3 of 4", "global 1 2 3: 1 of 1"]
        );
        assert!(verdict.lost.is_empty());
    }

    #[test]
    fn a_weak_pointer_holds_only_what_nothing_else_does() {
        let blocks: [(_, &[_]); 4] =
            [(1, &[Edge::new(1, true), Edge::new(2, true)]), (2, &[]), (3, &[to(3)]), (4, &[])];
        let found = ways(&verdict(&blocks, &[(Origin::Module(0), to(0)), (Origin::Stack(0), to(1))]));
        assert!(
            found.contains(&"other 2: 1 of 1".into()) && found.contains(&"global 1 3 4: 1 of 1".into()),
            "{found:?}"
        );
    }

    #[test]
    fn of_a_list_or_a_ring_one_block_is_dropped_and_the_rest_are_lost_with_it() {
        let list_backwards: [(_, &[_]); 3] = [(2, &[]), (2, &[to(0)]), (1, &[to(1)])];
        let ring_below_ring: [(_, &[_]); 4] =
            [(4, &[to(4)]), (4, &[to(3)]), (3, &[to(6)]), (3, &[to(5), to(3)])];
        let verdict = verdict(&[&list_backwards[..], &ring_below_ring].concat(), &[]);
        let row =
            |(loss, amount): (&Loss, &Amount)| (loss.stack.0, loss.with.map(|with| with.0), amount.blocks);
        let mut rows: Vec<_> = verdict.lost.iter().map(row).collect();
        rows.sort_unstable();
        assert_eq!(rows, [(1, None, 1), (2, Some(1), 2), (3, None, 1), (3, Some(3), 1), (4, Some(3), 2)]);
    }
}
