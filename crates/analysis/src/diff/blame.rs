//! Which sites are behind a broken rule.

use std::cmp::Reverse;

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
        let metric = if rule.metric() == Metric::MaxRssBytes { Metric::PeakBytes } else { rule.metric() };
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
}
