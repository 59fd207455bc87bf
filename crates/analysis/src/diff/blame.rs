//! Which sites are behind a broken rule.

use std::cmp::Reverse;

use heaplapse_format::extras::{Part, Parts};

use super::{Diff, Rule, Sides, SiteGroup};
use crate::{Folding, Metric, Recording};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Blame<'a> {
    /// What the sites are judged by, which is the rule's metric wherever sites have that.
    pub metric: Metric,
    /// The most to blame first.
    pub groups: Vec<SiteGroup<'a>>,
}

impl Diff {
    /// The sites that moved the total the way that broke the rule. Where none did, or the old total would
    /// break it too, those that make it up.
    pub fn blame<'a>(
        &'a self,
        rule: &Rule,
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) -> Blame<'a> {
        // Resident memory has no sites, but follows the heap's peak.
        let is_resident = matches!(rule.metric(), Metric::MaxRssBytes | Metric::MaxMemoryBytes);
        let metric = if is_resident { Metric::PeakBytes } else { rule.metric() };
        if rule.metric() == Metric::MaxMemoryBytes && !self.is_heap_to_blame(rule) {
            return Blame { metric, groups: Vec::new() };
        }
        let amounts = |group: &SiteGroup| group.figures().map(|figures| metric.amount(&figures).unwrap_or(0));
        let push = |group: &SiteGroup| {
            let Sides { old, new } = amounts(group);
            if rule.is_upper_limit() { new - old } else { old - new }
        };
        let mut groups = self.changed_groups(recordings, folding);
        groups.retain(|group| push(group) > 0);
        groups.sort_by_cached_key(|group| Reverse(push(group)));
        let was_broken = self.total(rule.metric()).old.is_some_and(|old| rule.is_broken(old, old));
        if (groups.is_empty() || was_broken) && rule.is_upper_limit() {
            groups = self.groups(recordings, folding);
            groups.retain(|group| amounts(group).new > 0);
            groups.sort_by_cached_key(|group| Reverse(amounts(group).new));
        }
        Blame { metric, groups }
    }

    /// Whether the heap, with what its allocator holds, is a fair share of the memory that breaks a rule.
    fn is_heap_to_blame(&self, rule: &Rule) -> bool {
        let new = self.memory.new.unwrap_or_default();
        let old = self.memory.old.filter(|_| rule.is_relative()).unwrap_or_default();
        let heap = |parts: Parts| parts[Part::Heap].saturating_add(parts[Part::Allocator]);
        heap(new).abs_diff(heap(old)) >= new.total().abs_diff(old.total()) / 4
    }
}
