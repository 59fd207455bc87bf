//! Sites taken together by the line of the user's code that they are named after.

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use crate::{Counters, Folding, Frame, Recording, Site};

/// The sites whose stacks end in one line of the user's code.
#[derive(Clone, Debug, PartialEq)]
pub struct Group<'a> {
    /// `None` for the one site of a recording without stacks.
    pub frame: Option<Frame<'a>>,
    /// In the order in which the sites were given.
    pub stacks: Vec<StackId>,
    pub counters: Counters,
}

impl Recording {
    /// Groups sites by their [`Self::site_frame`]'s function, file and line, in order of first appearance.
    pub fn group_sites(&self, sites: &[Site], folding: &Folding) -> Vec<Group<'_>> {
        let places: Vec<_> =
            self.with_ranks(folding, |ranks| sites.iter().map(|site| ranks.best(self, site.stack)).collect());
        let (mut groups, mut by_place, mut by_name) =
            (Vec::new(), FxHashMap::default(), FxHashMap::default());
        for (site, place) in sites.iter().zip(places) {
            // Names are slow to hash, and most sites share their place with others.
            let at = *by_place.entry(place).or_insert_with(|| {
                let frame = place.and_then(|place| self.frame_in(place));
                let name = frame.map(|frame| {
                    (
                        frame.function,
                        frame.file,
                        frame.line,
                        frame.function.is_none().then_some(frame.location),
                    )
                });
                *by_name.entry(name).or_insert_with(|| {
                    groups.push(Group { frame, stacks: Vec::new(), counters: Counters::default() });
                    groups.len() - 1
                })
            });
            groups[at].stacks.push(site.stack);
            groups[at].counters += site.counters;
        }
        groups
    }
}
