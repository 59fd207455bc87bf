//! The sites of two recordings side by side, ordered by how much they changed.

use std::cmp::Reverse;

use heaplapse_format::StackId;

use super::identity::Identities;
use super::{Sides, pairing};
use crate::{Counters, Figures, Lost, Recording, Site, Usage};

/// One site as both recordings have it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SiteChange {
    /// None where the site is absent, and several where the compiler made copies of the call.
    pub stacks: Sides<Vec<StackId>>,
    pub counters: Sides<Counters>,
    pub changed: bool,
    pub(super) change_bytes: Sides<i64>,
    pub(super) lost: Sides<Option<Lost>>,
}

impl SiteChange {
    pub fn figures(&self) -> Sides<Figures> {
        figures_of(self.counters, self.change_bytes, self.lost)
    }

    /// The stack to show: the new recording's, unless the site is gone.
    pub fn stack<'a>(&self, recordings: Sides<&'a Recording>) -> (&'a Recording, StackId) {
        match self.stacks.new.first() {
            Some(stack) => (recordings.new, *stack),
            None => (recordings.old, self.stacks.old.first().copied().unwrap_or_default()),
        }
    }
}

pub(super) fn figures_of(
    counters: Sides<Counters>,
    change_bytes: Sides<i64>,
    lost: Sides<Option<Lost>>,
) -> Sides<Figures> {
    counters.zip(change_bytes).zip(lost).map(|((counters, change), lost)| Figures {
        change_bytes: Some(change),
        lost,
        ..counters.into()
    })
}

/// Where `peaks_are_comparable` is false, a site's share of the peak is down to timing and is no change
/// by itself.
pub(super) fn compare(
    recordings: Sides<&Recording>,
    usage: Sides<&Usage>,
    peaks_are_comparable: bool,
) -> Vec<SiteChange> {
    let mut identities = Identities::new(recordings.old, recordings.new);
    let (old, old_outlines) = identities.describe(recordings.old, &usage.old.sites);
    let (new, new_outlines) = identities.describe(recordings.new, &usage.new.sites);
    let change = |[old, new]: pairing::Pair| {
        let change_bytes = usage.zip(Sides { old: &old, new: &new }).map(|(usage, members)| {
            members.iter().fold(0i64, |sum, &index| sum.wrapping_add(usage.change_bytes(&usage.sites[index])))
        });
        let lost = usage.zip(Sides { old: &old, new: &new }).map(|(usage, members)| {
            let of_site = |&index: &usize| usage.losses.of_stacks(&[usage.sites[index].stack]);
            members.iter().map(of_site).sum::<Option<Lost>>().filter(|_| usage.losses.are_measured())
        });
        let members = usage.zip(Sides { old: &old_outlines, new: &new_outlines }).zip(Sides { old, new });
        let sites = members.map(|((usage, outlines), members)| {
            // The counters of several stacks belong to what those have in common.
            let site = |&index: &usize| match members.len() {
                1 => usage.sites[index],
                _ => Site { stack: outlines[index], ..usage.sites[index] },
            };
            members.iter().map(site).collect::<Vec<_>>()
        });
        let counters = sites.as_ref().map(|sites| {
            let mut sum = Counters::default();
            sites.iter().for_each(|site| sum += site.counters);
            sum
        });
        let compared = counters.map(|counters| Counters {
            peak_bytes: if peaks_are_comparable { counters.peak_bytes } else { 0 },
            live_bytes: 0,
            ..counters
        });
        let stacks = sites.map(|sites| {
            let mut stacks: Vec<_> = sites.iter().map(|site| site.stack).collect();
            stacks.dedup();
            stacks
        });
        let changed = compared.differ() || lost.known().is_some_and(|lost| lost.differ());
        SiteChange { stacks, counters, changed, change_bytes, lost }
    };
    let bare = std::cell::LazyCell::new(|| identities.bare_numbers());
    let pairs = pairing::pair([&old, &new], |number| bare[number as usize]);
    drop((old, new));
    let mut sites: Vec<_> = pairs.into_iter().map(change).collect();
    let weights = Weights::new(usage.map(|usage| usage.totals));
    sites.sort_by_cached_key(|site| (!site.changed, weights.rank(site.counters)));
    sites
}

/// Bytes that pass through weigh less than bytes that are held: all of them together weigh as much as
/// the peak.
pub(super) struct Weights {
    passing: f64,
}

impl Weights {
    pub(super) fn new(totals: Sides<Counters>) -> Self {
        let peak = totals.old.peak_bytes.max(totals.new.peak_bytes);
        let passed = totals.old.allocated_bytes.max(totals.new.allocated_bytes);
        Self { passing: (peak as f64 / passed.max(1) as f64).min(1.0) }
    }

    /// The larger the change, the lower.
    pub(super) fn rank(&self, counters: Sides<Counters>) -> impl Ord + use<> {
        let moved = |counter: fn(Counters) -> u64| counters.map(counter).change().unsigned_abs();
        let held = moved(|counters| counters.peak_bytes).max(moved(|counters| counters.leaked_bytes));
        let passed = moved(|counters| counters.allocated_bytes);
        Reverse((
            held.max((passed as f64 * self.passing) as u64),
            passed,
            moved(|counters| counters.allocations),
        ))
    }
}
