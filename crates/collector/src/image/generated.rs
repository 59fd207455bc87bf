//! Names one image's frames of generated code from its perf map.

use std::sync::Arc;

use heaplapse_format::LocationId;
use heaplapse_symbols::Root;
use rustc_hash::FxHashMap;

use super::identity::Identity;
use crate::output::Sink;
use crate::probes::perf_map::PerfMap;
use crate::warnings;

#[derive(Default)]
pub(super) struct GeneratedCode {
    /// The root that the process had at first, unless that is ours.
    first_root: Option<Arc<Root>>,
    /// `None` until a site has such a frame.
    map: Option<PerfMap>,
    /// Whether the map has been read in this interval.
    is_fresh: bool,
    /// By address, those that the map did not have yet. Java writes it only as it exits.
    nameless: FxHashMap<u64, LocationId>,
}

impl GeneratedCode {
    pub(super) fn new(first_root: Option<Arc<Root>>) -> Self {
        Self { first_root, ..Self::default() }
    }

    /// For what is at `address` now: a later site may find other code there.
    pub(super) fn location(&mut self, address: u64, identity: &Identity, sink: &mut Sink) -> LocationId {
        self.refresh(identity, sink);
        match self.map.as_ref().and_then(|map| map.name_at(address)) {
            Some(name) => sink.catalog.generated_location(name, &mut sink.records),
            None => *self
                .nameless
                .entry(address)
                .or_insert_with(|| sink.catalog.nameless_generated_location(&mut sink.records)),
        }
    }

    /// Comes before each reading of the image's notes.
    pub(super) fn catch_up(&mut self, identity: &Identity, sink: &mut Sink) {
        self.is_fresh = false;
        if !self.nameless.is_empty() {
            self.refresh(identity, sink);
        }
    }

    pub(super) fn end(&mut self, identity: &Identity, sink: &mut Sink) {
        self.catch_up(identity, sink);
        if let Some(map) = &self.map
            && let Some(fault) = map.fault
        {
            sink.records.warn(warnings::perf_map(fault, &map.file_name, &identity.command));
        }
    }

    fn refresh(&mut self, identity: &Identity, sink: &mut Sink) {
        if std::mem::replace(&mut self.is_fresh, true) {
            return;
        }
        let map = self.map.get_or_insert_with(|| {
            let started = sink.intervals.wall_time(identity.start_ns);
            PerfMap::of_process(identity.pid, identity.inner_pid, self.first_root.as_deref(), started)
        });
        map.refresh();
        self.nameless.retain(|&address, &mut location| {
            let Some(name) = map.name_at(address) else { return true };
            sink.catalog.name_generated(location, name, &mut sink.records);
            false
        });
    }
}
