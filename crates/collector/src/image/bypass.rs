//! Judges, at an image's end, whether much of its memory went past the hooks.

use std::fs::File;

use heaplapse_format::Warning;
use heaplapse_shm::layout::flag;

use crate::context::Context;
use crate::warnings;

/// Resident memory may exceed what was seen by this much and this factor without a word.
const RESIDENT_SLACK: u64 = 128 << 20;
const RESIDENT_FACTOR: u64 = 3;
/// Rust's runtime maps less than this for itself.
const RUNTIME_MAPPINGS: u64 = 1 << 20;

pub(super) struct Seen<'a> {
    pub(super) flags: u64,
    pub(super) heap_peak: u64,
    pub(super) mapped_peak: u64,
    pub(super) max_rss: Option<u64>,
    /// With its key.
    pub(super) program: Option<(u64, &'a File)>,
}

impl Seen<'_> {
    pub(super) fn bypass(&self, command: &[String], context: &mut Context) -> Option<Warning> {
        // A `malloc` of the program's own that passes its calls on is seen.
        if self.flags & flag::OWN_MALLOC != 0 && self.heap_peak == 0 {
            return Some(warnings::own_malloc(command));
        }
        if let Some(allocator) = self.linked_in(context) {
            return Some(warnings::linked_in(command, allocator));
        }
        let explained = self.heap_peak.saturating_add(self.mapped_peak);
        let tolerated = explained.saturating_mul(RESIDENT_FACTOR).saturating_add(RESIDENT_SLACK);
        let rss = self.max_rss.filter(|&rss| rss > tolerated)?;
        Some(warnings::resident(command, rss, explained, context.options.measured))
    }

    /// An allocator that calls `malloc` is seen, so the program is searched only if it mapped more.
    fn linked_in(&self, context: &mut Context) -> Option<&'static str> {
        let (key, file) = self.program?;
        let allocators = &mut context.probes.allocators;
        if (self.mapped_peak > self.heap_peak || !context.options.measured.mappings)
            && let Some(name) = allocators.linked_into(key, file)
        {
            return Some(name);
        }
        let maps_its_heap = self.mapped_peak > self.heap_peak.max(RUNTIME_MAPPINGS);
        (maps_its_heap && allocators.has_rust_allocator(key, file)).then_some("a Rust global allocator")
    }
}
