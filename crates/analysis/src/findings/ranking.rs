//! The stacks that a finding is about, in the order of what is wrong with them.

use std::cmp::Reverse;

use super::subject::Subject;
use super::{Finding, Kind};
use crate::{Counters, Metric, Result, Site};

/// Where a detector named only one stack, adds the rest of its line, and makes the largest of them the site.
pub(super) fn add_stacks(subject: &Subject, finding: &mut Finding) -> Result<()> {
    let (Some(site), []) = (finding.site, &finding.stacks[..]) else { return Ok(()) };
    let line_in = |sites: &[Site]| {
        let line = subject.group(sites).into_iter().find(|line| line.stacks.contains(&site))?;
        // A line's stacks are in the order of the sites.
        let mut stacks = line.stacks.iter().peekable();
        let own = sites.iter().filter(|site| stacks.next_if_eq(&&site.stack).is_some());
        Some((own.copied().collect::<Vec<_>>(), line.counters))
    };
    let line = match finding.process {
        Some(id) => subject.with_sites_of(id, line_in)?,
        None => line_in(&subject.usage.sites),
    };
    let (mut sites, counters) = line.unwrap_or_default();
    if finding.kind == Kind::Churn {
        finding.metric = churn_metric(&counters);
    }
    let weight = |site: &Site| finding.metric.weight(&subject.usage.site_figures(site));
    sites.retain(|site| weight(site) > 0);
    sites.sort_by_cached_key(|site| Reverse(weight(site)));
    finding.stacks = sites.iter().map(|site| site.stack).collect();
    if finding.stacks.is_empty() {
        finding.stacks.push(site);
    }
    finding.site = finding.stacks.first().copied();
    Ok(())
}

/// The steps of a growing buffer are no temporaries.
fn churn_metric(counters: &Counters) -> Metric {
    if counters.temporary >= counters.allocations / 2 { Metric::Temporary } else { Metric::Allocations }
}
