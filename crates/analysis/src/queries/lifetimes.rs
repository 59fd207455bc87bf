//! How long the blocks that were freed had lived.

use std::collections::BTreeMap;

use heaplapse_format::extras::{SiteDetail, SiteLifetime};
use heaplapse_format::index::Choice;
use heaplapse_format::{Result, StackId};
use rustc_hash::FxHashMap;

use crate::counters::add;
use crate::{Recording, Scope, units};

/// The blocks that lived for longer than the bucket before allows, and for at most `max_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LifetimeClass {
    pub max_ns: u64,
    pub blocks: u64,
}

/// A histogram for each site. Each has the classes that have blocks, shortest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lifetimes {
    sites: FxHashMap<StackId, Vec<LifetimeClass>>,
}

fn add_up<'a>(classes: impl Iterator<Item = &'a LifetimeClass>) -> Vec<LifetimeClass> {
    let mut sums = BTreeMap::new();
    classes.for_each(|class| add(sums.entry(class.max_ns).or_default(), class.blocks));
    sums.into_iter().map(|(max_ns, blocks)| LifetimeClass { max_ns, blocks }).collect()
}

impl Lifetimes {
    pub fn of_site(&self, stack: StackId) -> &[LifetimeClass] {
        self.sites.get(&stack).map_or(&[], Vec::as_slice)
    }

    /// Of some sites together.
    pub fn of_sites(&self, stacks: &[StackId]) -> Vec<LifetimeClass> {
        add_up(stacks.iter().flat_map(|stack| self.of_site(*stack)))
    }

    pub fn of_all(&self) -> Vec<LifetimeClass> {
        add_up(self.sites.values().flatten())
    }
}

impl LifetimeClass {
    /// Its upper edge: `10us`, `1m`.
    pub fn label(&self) -> String {
        if self.max_ns < 1_000_000 { units::time(self.max_ns) } else { units::moment(self.max_ns) }
    }

    pub fn total(classes: &[Self]) -> u64 {
        classes.iter().fold(0, |sum, class| sum.saturating_add(class.blocks))
    }
}

impl Recording {
    /// Whether it was made with `--lifetimes`.
    pub fn has_lifetimes(&self) -> bool {
        self.extras().has_site_detail(SiteDetail::Lifetimes)
    }

    /// Of the blocks that were freed in the scope's range. `None` unless the recording
    /// [has lifetimes](Self::has_lifetimes), and for a single thread, since they are kept by process.
    pub fn lifetimes(&self, scope: &Scope) -> Result<Option<Lifetimes>> {
        if !self.has_lifetimes() || scope.thread.is_some() {
            return Ok(None);
        }
        let (selection, mut lifetimes) = (self.select(scope), Lifetimes::default());
        for row in self.series::<SiteLifetime>(&[selection.range.start, selection.range.end])?.remove(0) {
            if selection.has_process(row.process) && selection.has_stack(row.stack) {
                let class = LifetimeClass { max_ns: row.max_us.saturating_mul(1_000), blocks: row.blocks.0 };
                lifetimes.sites.entry(row.stack).or_default().push(class);
            }
        }
        lifetimes.sites.values_mut().for_each(|classes| *classes = add_up(classes.iter()));
        Ok(Some(lifetimes))
    }
}
