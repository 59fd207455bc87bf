//! Gathers the compared sites that end in one line of the user's code, as the report does.

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use super::names::bare_function;
use super::sites::Weights;
use super::{Diff, Sides, SiteChange};
use crate::{Counters, Figures, Folding, Frame, Recording, Site, text};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SiteGroup<'a> {
    /// The frame of `largest` that the group is named after.
    pub frame: Option<Frame<'a>>,
    /// The site that changed most, of those that the new recording has if it has any.
    pub largest: &'a SiteChange,
    pub sites: usize,
    pub counters: Sides<Counters>,
}

impl SiteGroup<'_> {
    pub fn figures(&self) -> Sides<Figures> {
        self.counters.map(Figures::from)
    }
}

impl Diff {
    /// Of the changed sites alone, largest change first.
    pub fn changed_groups<'a>(
        &'a self,
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) -> Vec<SiteGroup<'a>> {
        self.group(self.changed_sites(), recordings, folding)
    }

    /// Of all sites, largest change first.
    pub fn groups<'a>(&'a self, recordings: Sides<&'a Recording>, folding: &Folding) -> Vec<SiteGroup<'a>> {
        self.group(&self.sites, recordings, folding)
    }

    fn group<'a>(
        &self,
        sites: &'a [SiteChange],
        recordings: Sides<&'a Recording>,
        folding: &Folding,
    ) -> Vec<SiteGroup<'a>> {
        let mut groups = Vec::<SiteGroup>::new();
        let mut lines: FxHashMap<_, usize> = FxHashMap::default();
        let any_gone = sites.iter().any(|site| site.stacks.new.is_empty());
        // Sites that are gone have the old build's lines, and join a group only where that line stayed.
        for (recording, gone) in [(recordings.new, false), (recordings.old, true)] {
            let chosen = sites.iter().filter(|site| site.stacks.new.is_empty() == gone);
            let chosen: Vec<(StackId, &SiteChange)> =
                chosen.map(|site| (site.stack(recordings).1, site)).collect();
            let stacks: Vec<_> = chosen.iter().map(|&(stack, _)| Site { stack, ..Site::default() }).collect();
            let by_stack: FxHashMap<_, _> = chosen.into_iter().collect();
            for group in recording.group_sites(&stacks, folding) {
                let mut counters = Sides::<Counters>::default();
                for site in group.stacks.iter().map(|stack| by_stack[stack]) {
                    counters.old += site.counters.old;
                    counters.new += site.counters.new;
                }
                let (largest, sites) = (by_stack[&group.stacks[0]], group.stacks.len());
                let line = group.frame.filter(|_| any_gone).and_then(|frame| {
                    Some((bare_function(frame.function?), frame.file.map(text::file_name), frame.line))
                });
                if let Some(&at) = line.as_ref().filter(|_| gone).and_then(|line| lines.get(line)) {
                    groups[at].counters.old += counters.old;
                    groups[at].sites += sites;
                    continue;
                }
                if let Some(line) = line.filter(|_| !gone) {
                    lines.entry(line).or_insert(groups.len());
                }
                groups.push(SiteGroup { frame: group.frame, largest, sites, counters });
            }
        }
        let weights = Weights::new(self.totals.map(Option::unwrap_or_default));
        groups.sort_by_cached_key(|group| weights.rank(group.counters));
        groups
    }
}
