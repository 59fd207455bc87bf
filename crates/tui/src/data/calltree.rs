//! A call tree that is never built: the stacks are sorted once, and a node is a run of them with a
//! common start. Moving in time then costs one sum over the sites, however deep their stacks are.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use heaplapse_analysis::{Folding, Frame, Progress, Recording};
use heaplapse_format::{Location, LocationId, StackId};
use regex::Regex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::source::Sources;
use crate::text;

/// A frame as it is shown.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Label {
    pub(crate) name: String,
    pub(crate) whole_name: String,
    pub(crate) place: String,
    /// Like ` [jemalloc]`, or empty.
    pub(crate) allocator: String,
    pub(crate) file: Option<String>,
    pub(crate) line: Option<u32>,
    pub(crate) module: String,
    pub(crate) folds: bool,
}

impl Label {
    pub(crate) fn new(frame: &Frame, folding: &Folding, whole: bool) -> Self {
        let whole_name = frame.name().into_owned();
        Self {
            name: if whole { whole_name.clone() } else { frame.short_name().into_owned() },
            whole_name,
            place: frame.place().into_owned(),
            allocator: String::new(),
            file: frame.file.map(Into::into),
            line: frame.line,
            module: frame.module.map_or("", |module| text::file_name(&module.path)).into(),
            folds: folding.folds(frame),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    /// Bottom-up, a node is a line, as a site is. Top-down it is a function.
    pub(crate) bottom_up: bool,
    pub(crate) whole: bool,
}

struct Step {
    key: u64,
    label: Label,
    /// Stands for a run of callers without symbols in one module, whose addresses tell a reader nothing.
    nameless: Option<u32>,
}

/// The stacks of some sites, without their weights.
#[derive(Default)]
pub(crate) struct Shape {
    steps: Vec<Step>,
    /// Each site's place in the order given, and its steps from the root. Sorted by their keys.
    paths: Vec<(usize, Box<[u32]>)>,
    /// In the order given.
    stacks: Vec<StackId>,
    /// Whether the source of any frame that does not fold is on this machine.
    has_source: bool,
}

impl Shape {
    pub(crate) fn new<'a>(
        sites: impl Iterator<Item = (&'a Recording, StackId)>,
        folding: &Folding,
        layout: Layout,
    ) -> Self {
        let mut shape = Self::default();
        let mut known: FxHashMap<(*const Recording, LocationId), Vec<u32>> = FxHashMap::default();
        for (site, (recording, stack)) in sites.take_while(|_| !Progress::is_called_off()).enumerate() {
            let mut path = Vec::new();
            for location in recording.locations_of(stack) {
                let add = || {
                    recording.frames_at(location).map(|frame| shape.add(&frame, folding, layout)).collect()
                };
                path.extend_from_slice(known.entry((recording, location)).or_insert_with(add));
            }
            if !layout.whole {
                // Installed native code does not fold by itself, but may give way to the user's.
                let site_frame = recording.site_frame(stack, folding);
                path.drain(
                    ..recording.frames(stack).position(|frame| Some(frame) == site_frame).unwrap_or(0),
                );
                shape.fold(&mut path, || site_frame.map(|frame| frame.name().into()));
            }
            if !layout.bottom_up {
                path.reverse();
            }
            shape.paths.push((site, path.into()));
            shape.stacks.push(stack);
        }
        let key = |step: &u32| shape.steps[*step as usize].key;
        shape.paths.sort_unstable_by(|(_, a), (_, b)| a.iter().map(key).cmp(b.iter().map(key)));
        shape
    }

    pub(crate) fn with_sources(mut self, sources: &Sources) -> Self {
        let labels = self.steps.iter().map(|step| &step.label).filter(|label| !label.folds);
        let files: FxHashSet<_> = labels.filter_map(|label| label.file.as_ref()).collect();
        self.has_source = files.into_iter().any(|file| sources.has(file));
        self
    }

    fn add(&mut self, frame: &Frame, folding: &Folding, layout: Layout) -> u32 {
        let label = Label::new(frame, folding, layout.whole);
        let nameless =
            (frame.function.is_none() && matches!(frame.location, Location::Code { .. })).then(|| {
                let name = format!("[{}]", label.module);
                let whole_name = format!("code without symbols in {}", label.module);
                let label = Label { name, whole_name, module: label.module.clone(), ..Label::default() };
                self.push(label, None, layout)
            });
        self.push(label, nameless, layout)
    }

    fn push(&mut self, label: Label, nameless: Option<u32>, layout: Layout) -> u32 {
        let key = match layout.bottom_up {
            true => FxBuildHasher.hash_one((&label.whole_name, &label.file, label.line)),
            // The top level of every Python file has this name.
            false if label.name == "<module>" => FxBuildHasher.hash_one((&label.name, &label.file)),
            false => FxBuildHasher.hash_one(&label.name),
        };
        self.steps.push(Step { key, label, nameless });
        self.steps.len() as u32 - 1
    }

    /// `path` is innermost first. Where none of it is the user's, the frame that names the site stays.
    fn fold(&self, path: &mut Vec<u32>, site_name: impl FnOnce() -> Option<String>) {
        let step = |step: &u32| &self.steps[*step as usize];
        if path.iter().all(|at| step(at).label.folds) {
            let name = site_name();
            *path = path
                .iter()
                .copied()
                .find(|at| Some(&step(at).label.whole_name) == name.as_ref())
                .into_iter()
                .collect();
            return;
        }
        path.retain(|at| !step(at).label.folds);
        let mut before = None;
        let mut innermost = true;
        path.retain_mut(|at| {
            let run = step(at).nameless.filter(|_| !innermost);
            innermost = false;
            *at = run.unwrap_or(*at);
            let key = run.map(|run| step(&run).key);
            std::mem::replace(&mut before, key) != key || key.is_none()
        });
    }

    pub(crate) fn stack_of(&self, site: usize) -> StackId {
        self.stacks[site]
    }

    /// The labels of a site's path, from the root.
    pub(crate) fn labels_of(&self, site: usize) -> impl Iterator<Item = &Label> {
        self.steps_of(site).map(|step| &step.label)
    }

    pub(crate) fn keys_of(&self, site: usize) -> Vec<u64> {
        self.steps_of(site).map(|step| step.key).collect()
    }

    fn steps_of(&self, site: usize) -> impl Iterator<Item = &Step> {
        let path = self.paths.iter().find(|(at, _)| *at == site);
        path.into_iter().flat_map(|(_, path)| path).map(|step| &self.steps[*step as usize])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Weight {
    /// A frame's width.
    pub(crate) amount: u64,
    /// In a diff: new less old.
    pub(crate) change: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    start: usize,
    end: usize,
    /// The root, which stands for everything, is at 0.
    pub(crate) depth: usize,
}

/// The children of a node with more stacks are listed as the tree is made, since a key would wait for that.
const MANY_STACKS: usize = 1_000;

pub(crate) struct CallTree {
    shape: Arc<Shape>,
    /// Running totals over the shape's paths, from zero.
    sums: Vec<Weight>,
    children: Mutex<FxHashMap<Node, Arc<[Node]>>>,
}

impl CallTree {
    pub(crate) fn new(shape: Arc<Shape>, weigh: impl Fn(usize) -> Weight) -> Self {
        let mut sums = vec![Weight::default()];
        for (site, _) in &shape.paths {
            let (sum, more) = (sums[sums.len() - 1], weigh(*site));
            sums.push(Weight {
                amount: sum.amount.saturating_add(more.amount),
                change: sum.change.wrapping_add(more.change),
            });
        }
        let tree = Self { shape, sums, children: Mutex::default() };
        let mut waiting = vec![tree.root()];
        while let Some(node) = waiting.pop() {
            waiting.extend(tree.children(node).iter().filter(|child| child.end - child.start > MANY_STACKS));
        }
        tree
    }

    pub(crate) fn has_source(&self) -> bool {
        self.shape.has_source
    }

    /// Those with any weight.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = (StackId, u64)> {
        let amounts = self.sums.windows(2).map(|pair| pair[1].amount - pair[0].amount);
        let stacks = self.shape.paths.iter().map(|(site, _)| self.shape.stacks[*site]);
        stacks.zip(amounts).filter(|(_, amount)| *amount > 0)
    }

    pub(crate) fn root(&self) -> Node {
        Node { start: 0, end: self.shape.paths.len(), depth: 0 }
    }

    pub(crate) fn weight(&self, node: Node) -> Weight {
        let (start, end) = (self.sums[node.start], self.sums[node.end]);
        Weight { amount: end.amount - start.amount, change: end.change.wrapping_sub(start.change) }
    }

    pub(crate) fn amount(&self, node: Node) -> u64 {
        self.weight(node).amount
    }

    fn step(&self, path: usize, level: usize) -> Option<&Step> {
        self.shape.paths.get(path)?.1.get(level).map(|step| &self.shape.steps[*step as usize])
    }

    /// `None` for the root.
    pub(crate) fn label(&self, node: Node) -> Option<&Label> {
        self.step(node.start, node.depth.checked_sub(1)?).map(|step| &step.label)
    }

    pub(crate) fn path(&self, node: Node) -> Vec<u64> {
        (0..node.depth).filter_map(|level| self.step(node.start, level)).map(|step| step.key).collect()
    }

    /// The same in every tree that has this path.
    pub(crate) fn id(&self, node: Node) -> u64 {
        (1..=node.depth).fold(0, |parent, depth| self.id_below(parent, Node { depth, ..node }))
    }

    /// The [`Self::id`] of `node`, from its parent's.
    pub(crate) fn id_below(&self, parent: u64, node: Node) -> u64 {
        FxBuildHasher.hash_one((parent, self.step(node.start, node.depth - 1).map(|step| step.key)))
    }

    pub(crate) fn holds(&self, outer: Node, inner: Node) -> bool {
        outer.depth <= inner.depth && outer.start <= inner.start && inner.end <= outer.end
    }

    fn child(&self, parent: Node, key: u64) -> Node {
        let paths = &self.shape.paths[parent.start..parent.end];
        let key_of = |path: &[u32]| path.get(parent.depth).map(|step| self.shape.steps[*step as usize].key);
        Node {
            start: parent.start + paths.partition_point(|(_, path)| key_of(path) < Some(key)),
            end: parent.start + paths.partition_point(|(_, path)| key_of(path) <= Some(key)),
            depth: parent.depth + 1,
        }
    }

    /// As much of `path` as has any weight.
    pub(crate) fn resolve(&self, path: &[u64]) -> Node {
        let mut node = self.root();
        for key in path {
            match self.child(node, *key) {
                child if self.amount(child) > 0 => node = child,
                _ => break,
            }
        }
        node
    }

    pub(crate) fn ancestor(&self, node: Node, depth: usize) -> Node {
        self.resolve(&self.path(Node { depth: depth.min(node.depth), ..node }))
    }

    /// What a node holds in the stacks that end with it. Being the shortest, they come first.
    pub(crate) fn own_amount(&self, node: Node) -> u64 {
        let ending =
            self.shape.paths[node.start..node.end].partition_point(|(_, path)| path.len() <= node.depth);
        self.amount(Node { end: node.start + ending, ..node })
    }

    pub(crate) fn branches(&self, node: Node) -> bool {
        self.own_amount(node) < self.amount(node)
    }

    /// Those with any weight, heaviest first.
    pub(crate) fn children(&self, parent: Node) -> Arc<[Node]> {
        let list = || {
            let (mut children, mut start) = (Vec::new(), parent.start);
            while start < parent.end {
                let child =
                    self.step(start, parent.depth).map(|step| self.child(Node { start, ..parent }, step.key));
                start = child.map_or(start + 1, |child| child.end);
                children.extend(child.filter(|child| self.amount(*child) > 0));
            }
            children.sort_by_key(|child| {
                (Reverse(self.amount(*child)), self.label(*child).map(|label| &label.name))
            });
            children.into()
        };
        self.children
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(parent)
            .or_insert_with(list)
            .clone()
    }

    /// The lines of a node's function that its stacks pass through, heaviest first.
    pub(crate) fn lines(&self, node: Node) -> Vec<(&Label, u64)> {
        let Some(level) = node.depth.checked_sub(1) else { return Vec::new() };
        // By step first, since hashing a file's name for each stack would make a key wait.
        let mut by_step = FxHashMap::<u32, u64>::default();
        for start in node.start..node.end {
            let amount = self.amount(Node { start, end: start + 1, ..node });
            if amount > 0 {
                *by_step.entry(self.shape.paths[start].1[level]).or_default() += amount;
            }
        }
        let mut lines: FxHashMap<_, (&Label, u64)> = FxHashMap::default();
        for (step, amount) in by_step {
            let label = &self.shape.steps[step as usize].label;
            lines.entry((&label.file, label.line)).or_insert((label, 0)).1 += amount;
        }
        let mut lines: Vec<_> = lines.into_values().collect();
        lines.sort_by_key(|(label, amount)| (Reverse(*amount), label.line, &label.file));
        lines
    }

    /// The matching nodes nearest to the root, heaviest first. No two share a stack.
    pub(crate) fn find(&self, pattern: &Regex) -> Vec<Node> {
        let matches: Vec<bool> =
            self.shape.steps.iter().map(|step| pattern.is_match(&step.label.name)).collect();
        let (mut found, mut start) = (Vec::new(), 0);
        while let Some((_, path)) = self.shape.paths.get(start) {
            let Some(level) = path.iter().position(|step| matches[*step as usize]) else {
                start += 1;
                continue;
            };
            let keys = self.path(Node { start, end: start + 1, depth: level + 1 });
            let node = keys.into_iter().fold(self.root(), |node, key| self.child(node, key));
            if self.amount(node) > 0 {
                found.push(node);
            }
            start = node.end.max(start + 1);
        }
        found.sort_by_key(|node| Reverse(self.amount(*node)));
        found
    }
}
