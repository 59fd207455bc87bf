//! How large the allocations were.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use heaplapse_format::index::{Choice, Detail, Entry, Table};
use heaplapse_format::{Bucket, Error, Mode, ProcessId, Result, SiteSizeRow, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::counters::add;
use crate::engine::progress;
use crate::engine::replay::Resolution;
use crate::memos::lock;
use crate::{Recording, Scope};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Histogram {
    /// The classes that have allocations, smallest first.
    pub classes: Vec<SizeClass>,
    /// Says so if the mode left sizes out, or a part of the scope could not be honoured.
    pub note: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass {
    pub bucket: Bucket,
    pub allocations: u64,
    pub bytes: u64,
}

/// One site's share of a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteSizes {
    pub stack: StackId,
    pub allocations: u64,
    pub bytes: u64,
}

impl Histogram {
    fn new(classes: BTreeMap<Bucket, (u64, u64)>, note: Option<&'static str>) -> Self {
        let used = classes.into_iter().filter(|(_, (allocations, _))| *allocations > 0);
        let classes =
            used.map(|(bucket, (allocations, bytes))| SizeClass { bucket, allocations, bytes }).collect();
        Self { classes, note }
    }
}

/// The whole run's sizes by site, as far as the file has been read.
#[derive(Default)]
struct SiteSizeSums {
    rows: Arc<FxHashMap<SiteSizeKey, (u64, u64)>>,
    unseen_from: u64,
}

type SiteSizeKey = (StackId, ProcessId, Bucket);

impl SiteSizeSums {
    fn add(&mut self, rows: &[SiteSizeRow]) {
        let sums = Arc::make_mut(&mut self.rows);
        for row in rows {
            count(sums.entry((row.stack, row.process, row.bucket)).or_default(), row.allocations, row.bytes);
        }
    }
}

fn count(sum: &mut (u64, u64), allocations: u64, bytes: u64) {
    add(&mut sum.0, allocations);
    add(&mut sum.1, bytes);
}

impl Recording {
    pub fn histogram(&self, scope: &Scope) -> Result<Histogram> {
        if scope.filter.is_some() || self.header().mode == Mode::Counts {
            return self.histogram_where(scope, |_| true);
        }
        let selection = self.select(scope);
        let mut classes = BTreeMap::new();
        self.replay(&selection, Resolution::Within(&[]), |moment| {
            for row in &moment.digest.sums.sizes {
                count(classes.entry(row.bucket).or_default(), row.allocations, row.bytes);
            }
            Ok::<_, Error>(())
        })?;
        Ok(Histogram::new(classes, None))
    }

    /// The histogram of some sites together.
    pub fn site_histogram(&self, scope: &Scope, stacks: &[StackId]) -> Result<Histogram> {
        if self.header().mode != Mode::Stacks {
            return self.histogram(scope);
        }
        let wanted: FxHashSet<_> = stacks.iter().collect();
        self.histogram_where(scope, |stack| wanted.contains(&stack))
    }

    /// The sites that fill a bucket, most allocations first. [`Self::site_sizes_note`] applies.
    pub fn sites_of_bucket(&self, scope: &Scope, bucket: Bucket) -> Result<Vec<SiteSizes>> {
        let mut sums = FxHashMap::default();
        self.each_site_size(scope, |row| {
            if row.bucket == bucket {
                count(sums.entry(row.stack).or_default(), row.allocations, row.bytes);
            }
        })?;
        let mut sites: Vec<_> = sums
            .into_iter()
            .map(|(stack, (allocations, bytes))| SiteSizes { stack, allocations, bytes })
            .collect();
        sites.sort_unstable_by_key(|site| (Reverse(site.allocations), site.stack));
        Ok(sites)
    }

    /// Why sizes by site are missing, or do not follow all of this scope.
    pub fn site_sizes_note(&self, scope: &Scope) -> Option<&'static str> {
        match (self.header().mode, scope.has_time_range(), scope.thread.is_some()) {
            (Mode::Counts, ..) => Some("--mode counts left sizes out"),
            (Mode::Sizes, ..) => Some("--mode sizes left stacks out"),
            (_, true, true) => Some("sizes by site cover the whole run and all threads"),
            (_, true, false) => Some("sizes by site cover the whole run"),
            (_, false, true) => Some("sizes by site cover all threads"),
            (_, false, false) => None,
        }
    }

    /// Visits the sizes of the sites in scope, in no order. [`Self::site_sizes_note`] applies.
    pub fn each_site_size(&self, scope: &Scope, mut visit: impl FnMut(&SiteSizeRow)) -> Result<()> {
        let selection = self.select(scope);
        let memo = self.memos.sums.get::<SiteSizeSums>();
        let mut sums = lock(&memo);
        if let Err(error) = self.catch_up(self.store.roots(), &mut sums) {
            *sums = SiteSizeSums::default();
            return Err(error);
        }
        sums.unseen_from = self.store.roots().last().map_or(0, |last| last.offsets().end() + 1);
        let rows = sums.rows.clone();
        drop(sums);
        for (&(stack, process, bucket), &(allocations, bytes)) in rows.iter() {
            if selection.has_process(process) && selection.has_stack(stack) {
                visit(&SiteSizeRow { process, stack, bucket, allocations, bytes });
            }
        }
        Ok(())
    }

    /// Adds the sizes by site that the file has gained since they were last asked for.
    fn catch_up(&self, entries: &[Entry], sums: &mut SiteSizeSums) -> Result<()> {
        let unseen_from = sums.unseen_from;
        for entry in entries
            .iter()
            .filter(|entry| *entry.offsets().end() >= unseen_from && entry.cost(Table::SiteSizes) > 0)
        {
            progress::go_on()?;
            if entry.is_batch() {
                sums.add(&self.store.batch_once(entry, Detail::SiteSizes)?.site_sizes);
                continue;
            }
            let node = self.store.node(entry)?;
            let Some(shards) =
                node.sums(Table::SiteSizes).filter(|_| *entry.offsets().start() >= unseen_from)
            else {
                self.catch_up(&node.children, sums)?;
                continue;
            };
            for shard in shards {
                sums.add(&self.store.shard(shard, Table::SiteSizes)?.site_sizes);
            }
        }
        Ok(())
    }

    fn histogram_where(&self, scope: &Scope, wanted: impl Fn(StackId) -> bool) -> Result<Histogram> {
        let mut classes = BTreeMap::new();
        self.each_site_size(scope, |row| {
            if wanted(row.stack) {
                count(classes.entry(row.bucket).or_default(), row.allocations, row.bytes);
            }
        })?;
        Ok(Histogram::new(classes, self.site_sizes_note(scope)))
    }
}
