//! Gathers the compared sites that end in one line of the user's code, as the report does.

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use super::names::bare_function;
use super::sites::{Weights, figures_of};
use super::{Diff, Sides, SiteChange};
use crate::{Counters, Figures, Folding, Frame, Lost, Recording, Site, text};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SiteGroup<'a> {
    /// The line, as the new recording has it unless it is gone.
    pub frame: Option<Frame<'a>>,
    /// The site that changed most, of those that the new recording has if any of them changed.
    pub largest: &'a SiteChange,
    pub sites: usize,
    /// Of the whole line, with its sites that did not change.
    pub counters: Sides<Counters>,
    /// Those of its sites that changed.
    pub changed: Vec<&'a SiteChange>,
    change_bytes: Sides<i64>,
    lost: Sides<Option<Lost>>,
}

/// The changed sites of a line that have the same nearest callers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CallerChange<'a> {
    /// Innermost first.
    pub frames: Vec<Frame<'a>>,
    pub counters: Sides<Counters>,
}

impl<'a> SiteGroup<'a> {
    pub fn figures(&self) -> Sides<Figures> {
        figures_of(self.counters, self.change_bytes, self.lost)
    }

    /// The changed sites by their `depth` nearest callers, in the order of [`Self::changed`].
    pub fn changed_callers(
        &self,
        recordings: Sides<&'a Recording>,
        folding: &'a Folding,
        depth: usize,
    ) -> Vec<CallerChange<'a>> {
        let (mut callers, mut places) = (Vec::new(), FxHashMap::default());
        for site in &self.changed {
            let (recording, stack) = site.stack(recordings);
            let named_after = recording.site_frame(stack, folding);
            let frames: Vec<_> = recording.callers(stack, named_after, folding).take(depth).collect();
            let names: Vec<_> = frames.iter().map(|frame| (frame.name(), frame.place())).collect();
            let at = *places.entry(names).or_insert_with(|| {
                callers.push(CallerChange { frames, counters: Sides::default() });
                callers.len() - 1
            });
            add(&mut callers[at].counters, site);
        }
        callers
    }

    fn of(frame: Option<Frame<'a>>, sites: &[&'a SiteChange]) -> Self {
        let mut group = Self {
            frame,
            largest: sites[0],
            sites: 0,
            counters: Sides::default(),
            changed: Vec::new(),
            change_bytes: Sides::default(),
            lost: Sides::<Lost>::default().map(Some),
        };
        sites.iter().for_each(|site| group.take_in(site));
        group
    }

    fn take_in(&mut self, site: &'a SiteChange) {
        self.sites += 1;
        add(&mut self.counters, site);
        self.lost = self.lost.zip(site.lost).map(|(sum, more)| [sum, more].into_iter().sum());
        self.change_bytes =
            self.change_bytes.zip(site.change_bytes).map(|(sum, more)| sum.wrapping_add(more));
        if site.changed {
            if !self.largest.changed {
                self.largest = site;
            }
            self.changed.push(site);
        }
    }
}

impl Diff {
    /// Of the lines that have a changed site, largest change first.
    pub fn changed_groups<'a>(
        &'a self,
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) -> Vec<SiteGroup<'a>> {
        let mut groups = self.groups(recordings, folding);
        groups.retain(|group| !group.changed.is_empty());
        groups
    }

    /// Of all sites, largest change first.
    pub fn groups<'a>(&'a self, recordings: Sides<&'a Recording>, folding: &Folding) -> Vec<SiteGroup<'a>> {
        let mut groups = Vec::new();
        let present = self.sites.iter().filter_map(|site| Some((*site.stacks.new.first()?, site)));
        for (frame, sites) in by_line(recordings.new, present, folding) {
            groups.push(SiteGroup::of(frame, &sites));
        }
        if self.sites.iter().any(|site| site.stacks.new.is_empty()) {
            self.add_gone_sites(&mut groups, recordings, folding);
        }
        let weights = Weights::new(self.totals.map(Option::unwrap_or_default));
        // What unchanged sites held at the peak may differ by chance.
        groups.sort_by_cached_key(|group| {
            let mut counters = Sides::default();
            group.changed.iter().for_each(|site| add(&mut counters, site));
            weights.rank(counters)
        });
        groups
    }

    /// These have the old build's lines. One joins the group of a site that shared its line and is still there, or
    /// else the group that has its line's name and number.
    fn add_gone_sites<'a>(
        &'a self,
        groups: &mut Vec<SiteGroup<'a>>,
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) {
        let name = |frame: Option<Frame<'a>>| {
            let frame = frame?;
            Some((bare_function(frame.function?), frame.file.map(text::file_name), frame.line))
        };
        let mut places = FxHashMap::default();
        for (at, group) in groups.iter().enumerate() {
            places.entry(name(group.frame)).or_insert(at);
        }
        places.remove(&None);
        let earlier = self.sites.iter().filter_map(|site| Some((*site.stacks.old.first()?, site)));
        for (frame, sites) in by_line(recordings.old, earlier, folding) {
            let (gone, stayed): (Vec<_>, Vec<_>) =
                sites.into_iter().partition(|site| site.stacks.new.is_empty());
            if gone.is_empty() {
                continue;
            }
            let today =
                stayed.first().map_or(frame, |site| recordings.new.site_frame(site.stacks.new[0], folding));
            match places.get(&name(today)) {
                Some(&at) => gone.into_iter().for_each(|site| groups[at].take_in(site)),
                None => groups.push(SiteGroup::of(frame, &gone)),
            }
        }
    }
}

/// Each site is given with its stack in `recording`.
fn by_line<'a>(
    recording: &'a Recording,
    sites: impl Iterator<Item = (StackId, &'a SiteChange)>,
    folding: &Folding,
) -> impl Iterator<Item = (Option<Frame<'a>>, Vec<&'a SiteChange>)> {
    let (stacks, sites): (Vec<_>, Vec<_>) =
        sites.map(|(stack, site)| (Site { stack, ..Site::default() }, site)).unzip();
    let lines = recording.group_sites(&stacks, folding);
    // Under Python, several sites can go by one stack.
    let numbered =
        lines.iter().enumerate().flat_map(|(at, line)| line.stacks.iter().map(move |stack| (*stack, at)));
    let places: FxHashMap<StackId, usize> = numbered.collect();
    let mut members = vec![Vec::new(); lines.len()];
    for (Site { stack, .. }, site) in stacks.into_iter().zip(sites) {
        members[places[&stack]].push(site);
    }
    lines.into_iter().map(|line| line.frame).zip(members)
}

fn add(sum: &mut Sides<Counters>, site: &SiteChange) {
    sum.old += site.counters.old;
    sum.new += site.counters.new;
}
