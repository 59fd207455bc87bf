//! The histogram of sizes, and the sites that fill one of its buckets.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{Counters, Scope, Site, SizeClass};
use heaplapse_format::Bucket;

use super::{Answer, Data, Query};
use crate::state::State;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum SizesPane {
    #[default]
    Scope,
    Site,
    Lifetimes,
}

pub(crate) struct Sizes {
    /// Every bucket that the scope uses, so that the rows keep still during a replay.
    pub(crate) classes: Vec<SizeClass>,
    pub(crate) note: Option<&'static str>,
    pub(crate) selected: usize,
}

const COUNTING: Query = Query::new("counting the sizes");

impl Data {
    pub(crate) fn sizes_panes(&self) -> &'static [SizesPane] {
        &[SizesPane::Scope, SizesPane::Site, SizesPane::Lifetimes]
            [..2 + usize::from(self.recording.has_lifetimes())]
    }

    pub(crate) fn sizes(&self, state: &State) -> Answer<Sizes> {
        let table = (state.sizes.pane == SizesPane::Site).then(|| self.site_table(state)).transpose()?;
        let stacks =
            table.map(|table| table.selected(state).map_or(Vec::new(), |(group, _)| group.stacks.clone()));
        let histogram = |scope: Scope| {
            self.ask(COUNTING, (scope, stacks.clone()), |data, (scope, stacks)| {
                Ok(match stacks {
                    Some(stacks) => data.recording.site_histogram(scope, stacks)?,
                    None => data.recording.histogram(scope)?,
                })
            })
        };
        let (all, now) = (histogram(state.scope())?, histogram(state.moment())?);
        let class = |bucket| {
            let known = now.classes.iter().find(|class| class.bucket == bucket).copied();
            known.unwrap_or(SizeClass { bucket, allocations: 0, bytes: 0 })
        };
        let classes: Vec<_> = all.classes.iter().map(|all| class(all.bucket)).collect();
        let commonest = all.classes.iter().max_by_key(|class| class.allocations).map(|class| class.bucket);
        let row_of = |bucket: Option<Bucket>| classes.iter().position(|class| Some(class.bucket) == bucket);
        let selected = row_of(state.sizes.bucket).or(row_of(commonest)).unwrap_or(0);
        Ok(Sizes { classes, note: now.note, selected })
    }

    /// One stack of each group, with the group's allocations and bytes in the bucket. Most allocations first.
    pub(crate) fn sites_of_bucket(&self, state: &State, bucket: Bucket) -> Answer<Arc<Vec<Site>>> {
        self.ask(COUNTING, (state.narrowing.clone(), bucket), |data, (scope, bucket)| {
            let shares = data.recording.sites_of_bucket(scope, *bucket)?;
            let sites = shares.into_iter().map(|share| Site {
                stack: share.stack,
                counters: Counters {
                    allocations: share.allocations,
                    allocated_bytes: share.bytes,
                    ..Counters::default()
                },
            });
            let groups = data.recording.group_sites(&sites.collect::<Vec<_>>(), &data.folding);
            let mut sites: Vec<_> = groups
                .into_iter()
                .map(|group| Site { stack: group.stacks[0], counters: group.counters })
                .collect();
            sites.sort_by_key(|site| Reverse(site.counters.allocations));
            Ok(sites)
        })
    }
}
