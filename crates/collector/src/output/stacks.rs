//! The prefix tree of all stacks, at four bytes a node.
//!
//! A new stack branches off a known one and goes on through nodes that are all new. Those get
//! consecutive ids, so only the first needs an entry in a map.

use heaplapse_format::{Stack, StackId};
use rustc_hash::FxHashMap;

use crate::system;

/// With the writer's part, a node takes about 20 bytes. This bounds the collector's memory.
const MAX_NODES: usize = 1 << 24;
/// Where memory is limited, the tree grows only while there is room for its tables and the writer's to
/// double, and for the rows of as many sites...
const ROOM_FOR_EACH_NODE: usize = 32;
/// ... and for a batch to be written.
const ROOM_FOR_WRITING: usize = 48 << 20;
/// That is tested each time the tree has grown by this many nodes.
const ROOM_STEP: usize = 1 << 16;
/// In `follows`, for a node whose caller is not the node before it. No location has this id.
const BRANCHES: u32 = u32::MAX;

/// Why the tree takes no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Full {
    Nodes,
    Memory,
}

pub(crate) struct Stacks {
    /// At `n`, the location of stack `n + 1` if stack `n` is its caller.
    follows: Vec<u32>,
    branches: FxHashMap<Stack, StackId>,
    full: Option<Full>,
    max_nodes: usize,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { follows: Vec::new(), branches: FxHashMap::default(), full: None, max_nodes: MAX_NODES }
    }
}

impl Stacks {
    pub(crate) fn node_count(&self) -> usize {
        self.follows.len()
    }

    /// `define` is called if the stack is new. An outermost frame is never refused.
    #[inline]
    pub(crate) fn id(&mut self, stack: Stack, define: impl FnOnce()) -> Result<StackId, Full> {
        let follower = self.follows.get(stack.caller.index()).copied();
        if follower == Some(stack.location.0) {
            return Ok(StackId(stack.caller.0 + 1));
        }
        // The newest node has no callee yet.
        let is_branch = follower.is_some();
        if is_branch && let Some(&known) = self.branches.get(&stack) {
            return Ok(known);
        }
        if let Some(full) = self.full
            && stack.caller != StackId::EMPTY
        {
            return Err(full);
        }
        self.follows.push(if is_branch { BRANCHES } else { stack.location.0 });
        let nodes = self.follows.len();
        if is_branch {
            self.branches.insert(stack, StackId(nodes as u32));
        }
        if nodes >= self.max_nodes {
            self.full = Some(Full::Nodes);
        } else if nodes.is_multiple_of(ROOM_STEP)
            && !system::has_room_for(nodes * ROOM_FOR_EACH_NODE + ROOM_FOR_WRITING)
        {
            self.full = Some(Full::Memory);
        }
        define();
        Ok(StackId(nodes as u32))
    }
}

#[cfg(test)]
mod tests {
    use heaplapse_format::LocationId;

    use super::*;

    fn stack(caller: u32, location: u32) -> Stack {
        Stack { caller: StackId(caller), location: LocationId(location) }
    }

    #[test]
    fn ids_are_those_of_a_plain_map() {
        let (mut random, mut stacks, mut plain) =
            (fastrand::Rng::with_seed(1), Stacks::default(), FxHashMap::default());
        for _ in 0..2000 {
            let mut caller = 0;
            for _ in 0..random.usize(1..12) {
                let (stack, next) = (stack(caller, random.u32(0..3)), plain.len() as u32 + 1);
                caller = *plain.entry(stack).or_insert(next);
                let mut is_new = false;
                assert_eq!(stacks.id(stack, || is_new = true), Ok(StackId(caller)));
                assert_eq!(is_new, caller == next);
            }
        }
        assert!(stacks.branches.len() <= 2000 && plain.len() > 3000, "{}", plain.len());
    }

    #[test]
    fn a_full_tree_still_finds_its_stacks_and_takes_outermost_frames() {
        let mut stacks = Stacks { max_nodes: 2, ..Stacks::default() };
        let ids = [(0, 7), (1, 8), (2, 9), (1, 9), (1, 8), (0, 9)]
            .map(|(caller, location)| stacks.id(stack(caller, location), || ()).map(|id| id.0));
        assert_eq!(ids, [Ok(1), Ok(2), Err(Full::Nodes), Err(Full::Nodes), Ok(2), Ok(3)]);
    }
}
