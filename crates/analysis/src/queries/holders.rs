//! Who holds what is not lost: the ways that lead from roots through sites, at the processes' last scans.

use std::cmp::Reverse;
use std::iter::successors;

use heaplapse_format::extras::Held;
use heaplapse_format::{Result, StackId};
use rustc_hash::FxHashMap;

use crate::{Folding, Recording, Scope, text};

/// A sentence names at most this many sites of a way.
const MOST_NAMED: usize = 5;

/// Where a chain of pointers starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Root {
    /// A variable, or a description such as `the main thread's stack`.
    Named(String),
    /// One of the program's own mappings, by its site.
    Mapping(StackId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Holder {
    Root(Root),
    Site(StackId),
}

/// A root, or some of a site's blocks: those that are held through one chain of sites.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Way {
    pub holder: Holder,
    /// The place of the way that it continues. `None` for a root.
    pub above: Option<usize>,
    pub bytes: u64,
    pub blocks: u64,
    /// With all that is held through it.
    pub total_bytes: u64,
}

/// The way to a site's blocks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HeldBy {
    pub root: Root,
    /// The sites that own them, from the root down.
    pub stacks: Vec<StackId>,
    /// How much is held this way.
    pub bytes: u64,
}

/// Each site's main ways, summed over processes. A filter does not apply, since a way leads through any site.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holders {
    ways: Vec<Way>,
    by_stack: FxHashMap<StackId, Vec<usize>>,
}

impl Holders {
    /// Each comes after the one that it continues.
    pub fn ways(&self) -> &[Way] {
        &self.ways
    }

    /// The places of the ways that end in these sites.
    pub fn ways_to(&self, stacks: &[StackId]) -> impl Iterator<Item = usize> {
        stacks.iter().filter_map(|stack| self.by_stack.get(stack)).flatten().copied()
    }

    /// The place of the way that holds most of these sites' bytes.
    pub fn main_way(&self, stacks: &[StackId]) -> Option<usize> {
        self.ways_to(stacks).max_by_key(|&way| (self.ways[way].bytes, self.ways[way].blocks, Reverse(way)))
    }

    /// `None` if none of these sites' blocks is held.
    pub fn held_by(&self, stacks: &[StackId]) -> Option<HeldBy> {
        let (way, mut owners) = (&self.ways[self.main_way(stacks)?], Vec::new());
        for above in successors(way.above, |&above| self.ways[above].above) {
            match &self.ways[above].holder {
                Holder::Site(stack) => owners.insert(0, *stack),
                Holder::Root(root) => {
                    return Some(HeldBy { root: root.clone(), stacks: owners, bytes: way.bytes });
                }
            }
        }
        None
    }
}

impl Recording {
    pub fn holders(&self, scope: &Scope) -> Result<Holders> {
        let mut holders = Holders::default();
        let Some((selection, left)) = self.select_scanned(scope) else { return Ok(holders) };
        let mut rows = self.series::<Held>(&[0, selection.range.end])?.concat();
        rows.retain(|row| left.contains(&row.process));
        rows.sort_by_key(|row| (row.process, row.way));
        // A level that has gone is all zeros. A root has no blocks, and so is known only by what continues it.
        let mut is_needed = FxHashMap::default();
        for row in rows.iter().rev() {
            if *is_needed.entry((row.process, row.way)).or_insert(row.blocks.0 > 0)
                && let Some(holder) = row.holder
            {
                is_needed.insert((row.process, holder), true);
            }
        }
        let (mut places, mut known) = (FxHashMap::default(), FxHashMap::default());
        for row in rows.into_iter().filter(|row| is_needed[&(row.process, row.way)]) {
            let above = row.holder.and_then(|holder| places.get(&(row.process, holder)).copied());
            let holder = match (row.holder, above, row.stack, row.root) {
                (None, _, _, Some(name)) => Holder::Root(Root::Named(name)),
                (None, _, Some(stack), None) => Holder::Root(Root::Mapping(stack)),
                (Some(_), Some(_), Some(stack), _) => Holder::Site(stack),
                _ => continue,
            };
            let place = *known.entry((above, holder.clone())).or_insert_with(|| {
                if let Holder::Site(stack) = holder {
                    holders.by_stack.entry(stack).or_default().push(holders.ways.len());
                }
                holders.ways.push(Way { holder, above, bytes: 0, blocks: 0, total_bytes: 0 });
                holders.ways.len() - 1
            });
            places.insert((row.process, row.way), place);
            let way = &mut holders.ways[place];
            way.bytes = way.bytes.saturating_add(row.bytes.0);
            way.blocks = way.blocks.saturating_add(row.blocks.0);
            way.total_bytes = way.total_bytes.saturating_add(row.total_bytes.0);
        }
        Ok(holders)
    }

    /// A variable's name, or a description.
    pub fn root_name(&self, root: &Root, folding: &Folding) -> String {
        match root {
            Root::Named(name) => name.clone(),
            Root::Mapping(stack) => match self.site_frame(*stack, folding) {
                Some(frame) => format!("a mapping from {}", frame.short_name()),
                None => "a mapping".into(),
            },
        }
    }

    /// `cache → Table::grow → Entry::new (entry.cpp:9)`, with `arrow` between the steps. A function that follows itself is named once.
    pub fn describe_way(&self, held_by: &HeldBy, folding: &Folding, arrow: &str) -> String {
        let frames = held_by.stacks.iter().filter_map(|stack| self.site_frame(*stack, folding));
        let mut names: Vec<_> =
            frames.map(|frame| text::shorten(&frame.short_name(), 60).into_owned()).collect();
        names.dedup();
        if names.len() > MOST_NAMED {
            names.splice(1..names.len() - (MOST_NAMED - 2), ["...".to_owned()]);
        }
        // The function alone may not tell which of its containers it is.
        let last = held_by.stacks.last().and_then(|stack| self.site_frame(*stack, folding));
        if let (Some(name), Some(frame)) = (names.last_mut(), last.filter(|frame| frame.line.is_some())) {
            *name += &format!(" ({})", frame.place());
        }
        names.insert(0, text::shorten(&self.root_name(&held_by.root, folding), 80).into_owned());
        names.join(arrow)
    }
}
