//! Judges, at an image's end, whether much of its memory went past the hooks.

use std::fs::File;
use std::sync::Arc;

use heaplapse_format::Warning;
use heaplapse_shm::layout::flag;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::{linked_in, warnings};

/// Resident memory may exceed what was seen by this much and this factor without a word.
const RESIDENT_SLACK: u64 = 128 << 20;
const RESIDENT_FACTOR: u64 = 3;
/// Rust's runtime maps less than this for itself.
const RUNTIME_MAPPINGS: u64 = 1 << 20;
/// jemalloc maps less than this before its first block.
const IDLE_ALLOCATOR_MAPPINGS: u64 = 16 << 20;

pub(super) struct Seen<'a> {
    pub(super) flags: u64,
    pub(super) heap_peak: u64,
    pub(super) mapped_peak: u64,
    /// At the end.
    pub(super) mapped: u64,
    pub(super) max_rss: Option<u64>,
    /// With its key.
    pub(super) program: Option<(u64, &'a File)>,
    pub(super) stripped: &'a FxHashMap<u64, Arc<File>>,
}

impl Seen<'_> {
    pub(super) fn warn(&self, command: &[String], context: &mut Context) {
        let mut unseen: Vec<_> = self.in_program(command, context).into_iter().collect();
        unseen.extend(self.in_libraries(context));
        if !unseen.is_empty() || self.flags & (flag::ALLOCATORS_UNSEARCHED | flag::ALLOCATIONS_UNSEEN) != 0 {
            linked_in::state(false, true, &mut context.sink.records);
        }
        if unseen.is_empty() {
            unseen.extend(self.resident(command, context));
        }
        unseen.into_iter().for_each(|warning| context.sink.records.warn(warning));
    }

    fn in_program(&self, command: &[String], context: &mut Context) -> Option<Warning> {
        let plan = self.program.and_then(|(key, _)| context.probes.allocators.known(key));
        // What became of those that its symbols show has been said.
        if plan.as_ref().is_some_and(|plan| !plan.allocators.is_empty()) {
            return None;
        }
        // A `malloc` of the program's own that passes its calls on is seen.
        let has_own_malloc = self.flags & flag::OWN_MALLOC != 0 && self.heap_peak == 0;
        match (self.linked_in(has_own_malloc, context), plan) {
            (Some(allocator), Some(plan)) if plan.is_stripped => {
                Some(warnings::stripped(&plan.module_name(), allocator))
            }
            (Some(allocator), _) => Some(warnings::linked_in(command, allocator)),
            (None, _) => has_own_malloc.then(|| warnings::own_malloc(command)),
        }
    }

    fn in_libraries(&self, context: &mut Context) -> Vec<Warning> {
        if context.options.measured.mappings
            && self.mapped_peak <= self.heap_peak.min(IDLE_ALLOCATOR_MAPPINGS)
        {
            return Vec::new();
        }
        let allocators = &mut context.probes.allocators;
        let libraries =
            self.stripped.iter().filter(|(key, _)| self.program.is_none_or(|(program, _)| program != **key));
        let warning_for = |(&key, file): (&u64, &Arc<File>)| {
            let allocator = allocators.traced_in(key, file)?;
            Some(warnings::stripped(&allocators.known(key)?.module_name(), allocator))
        };
        libraries.filter_map(warning_for).collect()
    }

    /// Where memory is measured in parts, those say what the rest is.
    fn resident(&self, command: &[String], context: &Context) -> Option<Warning> {
        let has_parts = context.options.measures_memory() && context.options.measured.mappings;
        if has_parts || self.flags & flag::ATTACHED != 0 {
            return None;
        }
        let explained = self.heap_peak.saturating_add(self.mapped_peak);
        let tolerated = explained.saturating_mul(RESIDENT_FACTOR).saturating_add(RESIDENT_SLACK);
        let rss = self.max_rss.filter(|&rss| rss > tolerated)?;
        Some(warnings::resident(command, rss, explained, context.options.measured))
    }

    /// An allocator that calls `malloc` is seen, so the program is searched only if it mapped more.
    fn linked_in(&self, has_own_malloc: bool, context: &mut Context) -> Option<&'static str> {
        // What an allocator maps before its first block is announced, or for its own tables, proves nothing.
        let (key, file) = self.program.filter(|_| {
            self.flags & flag::POOLS == 0 || self.mapped > self.heap_peak.max(IDLE_ALLOCATOR_MAPPINGS)
        })?;
        let allocators = &mut context.probes.allocators;
        if (has_own_malloc || self.mapped_peak > self.heap_peak || !context.options.measured.mappings)
            && let Some(name) = allocators.traced_in(key, file)
        {
            return Some(name);
        }
        let maps_its_heap = self.mapped_peak > self.heap_peak.max(RUNTIME_MAPPINGS);
        (maps_its_heap && allocators.has_rust_allocator(key, file)).then_some("a Rust global allocator")
    }
}
