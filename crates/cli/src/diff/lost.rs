//! The lines whose lost blocks changed, or broke a rule.

use std::cmp::Reverse;

use heaplapse_analysis::Metric;
use heaplapse_analysis::diff::{Sides, SiteGroup};

use super::Comparison;
use super::document::{Document, Row};
use super::sections::{UNKNOWN, describe, limited};

const HEADINGS: &[&str] = &["Old", "New", "Old blocks", "New blocks", "Site"];

fn row(group: &SiteGroup) -> [Row; 1] {
    let shown = |metric: Metric| {
        let show = |figures| metric.value(&figures).map_or(UNKNOWN.into(), |value| metric.show(value));
        let Sides { old, new } = group.figures().map(show);
        [old, new]
    };
    let name = group.frame.as_ref().map_or("[no stack]".into(), describe);
    [Row { figures: [Metric::LostBytes, Metric::LostBlocks].map(shown).concat(), name, details: Vec::new() }]
}

pub(super) fn table(comparison: &Comparison, groups: &[SiteGroup], document: &mut Document) {
    if !groups.is_empty() {
        limited(comparison, document, HEADINGS, groups, row);
    }
}

pub(super) fn section(comparison: &Comparison, groups: &[SiteGroup], document: &mut Document) {
    let moved = |group: &SiteGroup, metric: Metric| {
        group.figures().map(|figures| metric.weight(&figures)).change().unsigned_abs()
    };
    let mut changed = groups.to_vec();
    changed.retain(|group| moved(group, Metric::LostBytes) > 0 || moved(group, Metric::LostBlocks) > 0);
    changed.sort_by_cached_key(|group| Reverse(moved(group, Metric::LostBytes)));
    if !changed.is_empty() {
        document.heading("Lost");
        table(comparison, &changed, document);
    }
}
