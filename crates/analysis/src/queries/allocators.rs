//! Which allocator serves a site, where that is not the process's `malloc`.
//!
//! The file has it as the innermost frame of the site's stack. A [`Recording`] takes that frame off, so that
//! the stack reads as it would with `malloc`. One call that uses two allocators is then two sites with like stacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heaplapse_format::extras::ALLOCATORS_MODULE;
use heaplapse_format::{Location, LocationId, Module, Stack, StackId};
use rustc_hash::FxHashMap;

use crate::{Counters, Recording, Site};

/// All the sites of one allocator.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Allocator<'a> {
    pub name: &'a str,
    pub counters: Counters,
}

#[derive(Default)]
pub(crate) struct AllocatorFrames {
    locations: Vec<LocationId>,
    of_stacks: FxHashMap<StackId, LocationId>,
}

impl AllocatorFrames {
    pub(crate) fn add_location(&mut self, id: LocationId, location: Location, modules: &[Module]) {
        if matches!(location, Location::Code { module, .. } if modules[module.index()].path == ALLOCATORS_MODULE)
        {
            self.locations.push(id);
        }
    }

    /// What stands for the stack that is defined after all those of `earlier`.
    pub(crate) fn take_off(&mut self, stack: Stack, earlier: &[Stack]) -> Stack {
        if !self.locations.contains(&stack.location) {
            return stack;
        }
        self.of_stacks.insert(StackId(earlier.len() as u32 + 1), stack.location);
        stack.caller.index().checked_sub(1).map_or(stack, |caller| earlier[caller])
    }
}

impl Recording {
    /// Such as `jemalloc`. `None` for the process's `malloc`, whichever that is, and for Python's objects.
    pub fn allocator_of(&self, stack: StackId) -> Option<&str> {
        let location = *self.defined.allocators.of_stacks.get(&stack)?;
        Some(self.frames_at(location).next()?.function?.trim_matches(['[', ']']))
    }

    /// Like ` [jemalloc]`, to follow the name of a line with these stacks. Empty if none has an allocator.
    pub fn allocator_label(&self, stacks: &[StackId]) -> String {
        let mut names: Vec<_> = stacks.iter().map(|&stack| self.allocator_of(stack)).collect();
        names.sort_unstable();
        names.dedup();
        if names.iter().all(Option::is_none) {
            return String::new();
        }
        let names: Vec<_> = names.iter().rev().map(|name| name.unwrap_or("other")).collect();
        format!(" [{}]", crate::text::visible(&names.join(", ")))
    }

    /// Those that [`Self::allocator_of`] names, by their share of the peak.
    pub fn allocators(&self, sites: &[Site]) -> Vec<Allocator<'_>> {
        let mut sums: BTreeMap<&str, Counters> = BTreeMap::new();
        for site in sites {
            if let Some(name) = self.allocator_of(site.stack) {
                *sums.entry(name).or_default() += site.counters;
            }
        }
        let mut allocators: Vec<_> =
            sums.into_iter().map(|(name, counters)| Allocator { name, counters }).collect();
        allocators.sort_by_key(|allocator| Reverse(allocator.counters.peak_bytes));
        allocators
    }
}
