//! Stacks as a prefix tree of distinct frames, for outputs that write each once. An inlined call is a node of its own.

use std::borrow::Cow;

use heaplapse_format::{LocationId, StackId};
use rustc_hash::FxHashMap;

use crate::{Frame, Recording};

/// What tells two frames of a [`CallTree`] apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TreeDetail {
    Function,
    Line,
}

/// The frame at this place in [`CallTree::frames`], called from the node `caller`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TreeNode {
    pub caller: Option<usize>,
    pub frame: usize,
}

type FrameKey<'a> = (Cow<'a, str>, Option<(Option<&'a str>, Option<u32>, Option<&'a str>)>);

/// A node's place plus one, or 0 for none. There are millions, so it is kept small.
type Link = u32;

pub struct CallTree<'a> {
    frames: Vec<Frame<'a>>,
    /// Each one's caller and frame.
    nodes: Vec<(Link, u32)>,
    recording: &'a Recording,
    detail: TreeDetail,
    frame_ids: FxHashMap<FrameKey<'a>, usize>,
    node_ids: FxHashMap<(Link, u32), Link>,
    locations: FxHashMap<LocationId, Vec<usize>>,
    /// By stack id.
    stacks: Vec<Link>,
}

fn place(link: Link) -> Option<usize> {
    (link as usize).checked_sub(1)
}

impl<'a> CallTree<'a> {
    pub fn new(recording: &'a Recording, detail: TreeDetail) -> Self {
        Self {
            frames: Vec::new(),
            nodes: Vec::new(),
            recording,
            detail,
            frame_ids: FxHashMap::default(),
            node_ids: FxHashMap::default(),
            locations: FxHashMap::default(),
            stacks: vec![0; recording.defined.stacks.len() + 1],
        }
    }

    /// Returns the node of the stack's innermost frame. The empty stack has none.
    pub fn add(&mut self, mut stack: StackId) -> Option<usize> {
        let mut new = Vec::new();
        while let Some(link) = self.recording.node(stack).filter(|_| self.stacks[stack.index()] == 0) {
            new.push((stack, link.location));
            stack = link.caller;
        }
        let mut node = *self.stacks.get(stack.index())?;
        for (stack, location) in new.into_iter().rev() {
            let frames = self.locations.remove(&location).unwrap_or_else(|| {
                self.recording.frames_at(location).rev().map(|frame| self.add_frame(frame)).collect()
            });
            node = frames.iter().fold(node, |caller, &frame| self.add_node(caller, frame as u32));
            self.locations.insert(location, frames);
            self.stacks[stack.index()] = node;
        }
        place(node)
    }

    /// Returns its place in [`Self::frames`].
    pub fn add_frame(&mut self, frame: Frame<'a>) -> usize {
        let place = (frame.file, frame.line, frame.module.map(|module| module.path.as_str()));
        let key = (frame.name(), (self.detail == TreeDetail::Line).then_some(place));
        *self.frame_ids.entry(key).or_insert_with(|| {
            self.frames.push(frame);
            self.frames.len() - 1
        })
    }

    fn add_node(&mut self, caller: Link, frame: u32) -> Link {
        *self.node_ids.entry((caller, frame)).or_insert_with(|| {
            self.nodes.push((caller, frame));
            self.nodes.len() as Link
        })
    }

    pub fn frames(&self) -> &[Frame<'a>] {
        &self.frames
    }

    pub fn node(&self, at: usize) -> TreeNode {
        let (caller, frame) = self.nodes[at];
        TreeNode { caller: place(caller), frame: frame as usize }
    }

    /// Callers come before their callees.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = TreeNode> + ExactSizeIterator {
        (0..self.nodes.len()).map(|at| self.node(at))
    }

    /// Places in [`Self::frames`], innermost first.
    pub fn path(&self, node: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(node, |&node| self.node(node).caller).map(|node| self.node(node).frame)
    }
}
