//! How long the blocks of each line lived.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{LifetimeClass, Memory};
use heaplapse_format::StackId;

use super::{Answer, Data, Query};
use crate::state::State;

pub(crate) struct LifetimeRow {
    /// One of the line's stacks, or `None` for all lines together.
    pub(crate) stack: Option<StackId>,
    pub(crate) classes: Vec<LifetimeClass>,
}

impl LifetimeRow {
    pub(crate) fn freed(&self) -> u64 {
        LifetimeClass::total(&self.classes)
    }

    pub(crate) fn blocks_in(&self, bucket: &LifetimeClass) -> u64 {
        self.classes.iter().find(|class| class.max_ns == bucket.max_ns).map_or(0, |class| class.blocks)
    }

    /// The class of the middle block.
    pub(crate) fn median(&self) -> Option<&LifetimeClass> {
        let (half, mut so_far) = (self.freed().div_ceil(2), 0u64);
        self.classes.iter().find(|class| {
            so_far = so_far.saturating_add(class.blocks);
            so_far >= half
        })
    }
}

impl Data {
    /// All lines together, and then each, by the blocks freed up to the moment shown. Empty where unknown.
    pub(crate) fn lifetime_rows(&self, state: &State) -> Answer<Arc<Vec<LifetimeRow>>> {
        self.ask(Query::new("adding up the lifetimes").large(), state.moment(), |data, scope| {
            let Some(lifetimes) = data.recording.lifetimes(scope)? else { return Ok(Vec::new()) };
            let mut rows = vec![LifetimeRow { stack: None, classes: lifetimes.of_all() }];
            if data.has_stacks() {
                let mut sites = data.usage(scope, Memory::Heap)?.sites.clone();
                sites.retain(|site| !lifetimes.of_site(site.stack).is_empty());
                sites.sort_by_key(|site| Reverse(site.counters.frees));
                rows.extend(data.recording.group_sites(&sites, &data.folding).iter().map(|group| {
                    LifetimeRow { stack: Some(group.stacks[0]), classes: lifetimes.of_sites(&group.stacks) }
                }));
            }
            rows.sort_by_cached_key(|row| Reverse(row.freed()));
            Ok(rows)
        })
    }
}
