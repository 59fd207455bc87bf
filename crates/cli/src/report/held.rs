//! What `report` says of a scan for lost blocks.

use heaplapse_analysis::Folding;
use heaplapse_analysis::{HeldBy, Recording, Site, Usage, units};
use heaplapse_format::StackId;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

/// Writes `held_by`, which refers to sites by their places in the JSON.
pub(super) struct WayWriter<'a> {
    recording: &'a Recording,
    folding: Folding,
    places: FxHashMap<StackId, usize>,
}

impl<'a> WayWriter<'a> {
    pub(super) fn new(recording: &'a Recording, folding: Folding, listed: &[Site]) -> Self {
        let listed = if recording.has_scans() { listed } else { &[] };
        Self { recording, folding, places: listed.iter().map(|site| site.stack).zip(0..).collect() }
    }

    pub(super) fn json(&self, held_by: &HeldBy) -> Value {
        let sites: Vec<_> = held_by.stacks.iter().map(|stack| self.places.get(stack)).collect();
        json!({"root": self.recording.root_name(&held_by.root, &self.folding), "sites": sites, "bytes": held_by.bytes})
    }
}

/// What follows "lost" among the heap's totals.
pub(super) fn total(heap: &Usage) -> String {
    let losses = &heap.losses;
    let amount = losses.found();
    match (losses.last_scan_ns(), losses.unscanned().len()) {
        _ if !losses.are_measured() => "unknown: no scan was made in this scope".into(),
        (_, count @ 1..) => {
            format!(
                "unknown: {} no scan, and the others lost {amount}",
                units::counted(count, "process has", "processes have")
            )
        }
        (Some(ns), 0) => format!("{amount}, by the scan at {}", units::time(ns)),
        (None, 0) => amount.to_string(),
    }
}
