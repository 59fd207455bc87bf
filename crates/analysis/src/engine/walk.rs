//! Goes down the file's index: to raw intervals where it must, and only to summaries where it can.

use std::ops::Range;
use std::sync::Arc;

use heaplapse_format::index::{Detail, Digest, Entry, Rows, Shard};
use heaplapse_format::{Error, Interval, Result, SiteRow, StackId};

use super::progress;
use crate::{Memory, Recording};

/// A series is sampled exactly where it was asked for as long as that takes this many more rows,
const EXACT_ROWS: u64 = 1 << 20;
/// at least once a column as long as that takes this many,
const MOST_ROWS: u64 = 2 << 20;
/// and this often whatever it takes, as far as stored sums go.
const FEWEST_SAMPLES: u64 = 12;
/// What a pass over more intervals than this decodes is not kept.
const LONG_PASS: u64 = 4_096;
/// Rows are by thread, so with more threads than this the file has hardly any sums, and every pass decodes
/// more than could be kept.
const MANY_THREADS: usize = 1 << 17;

pub(crate) enum Piece<'a> {
    Interval(&'a Interval),
    Digest(&'a Digest),
}

/// The rows that a walk over sites is after.
#[derive(Clone, Copy)]
pub(crate) struct Sites<'a> {
    pub(crate) memory: Memory,
    /// Sorted. Other stacks may come too.
    pub(crate) wanted: Option<&'a [StackId]>,
}

impl Sites<'_> {
    pub(crate) fn wants(&self, stack: StackId) -> bool {
        self.wanted.is_none_or(|wanted| wanted.binary_search(&stack).is_ok())
    }

    fn shards<'a>(&self, shards: &'a [Shard]) -> impl Iterator<Item = &'a Shard> {
        shards.iter().filter(|shard| {
            self.wanted.is_none_or(|wanted| {
                let next = wanted.get(wanted.partition_point(|stack| stack < shard.stacks().start()));
                next.is_some_and(|stack| shard.stacks().contains(stack))
            })
        })
    }
}

/// Whether `span` lies within `range`, and none of the sorted boundaries `cuts` runs through it.
pub(crate) fn fits(span: &Range<u64>, range: &Range<u64>, cuts: &[u64]) -> bool {
    let next_cut = cuts.get(cuts.partition_point(|cut| *cut <= span.start));
    range.start <= span.start && span.end <= range.end && next_cut.is_none_or(|cut| *cut >= span.end)
}

/// The boundaries that divide `range` as evenly as can be into at most `columns`, both ends included.
pub(crate) fn boundaries(range: &Range<u64>, columns: usize) -> Vec<u64> {
    let length = u128::from(range.end - range.start);
    let columns = length.min(columns as u128);
    (0..=columns).map(|column| range.start + (length * column / columns.max(1)) as u64).collect()
}

fn overlapping<'a>(entries: &'a [Entry], range: &Range<u64>) -> impl Iterator<Item = &'a Entry> {
    let later = &entries[entries.partition_point(|entry| entry.range().end <= range.start)..];
    later
        .iter()
        .take_while(|entry| entry.range().start < range.end)
        .filter(|entry| !entry.range().is_empty() && !range.is_empty())
}

/// A batch, or a node with the shards of its sums.
pub(crate) struct Holder<'a> {
    pub(crate) entry: &'a Entry,
    shards: Option<&'a [Shard]>,
}

impl Recording {
    fn batch(&self, entry: &Entry, detail: Detail, is_long_pass: bool) -> Result<Arc<Rows>> {
        if is_long_pass || self.threads().len() > MANY_THREADS {
            self.store.batch_once(entry, detail).map(Arc::new)
        } else {
            self.store.batch(entry, detail)
        }
    }

    pub(crate) fn each_interval<E: From<Error>>(
        &self,
        range: Range<u64>,
        detail: Detail,
        mut visit: impl FnMut(&Interval) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_piece(self.store.roots(), &range, detail, None, &mut |piece| match piece {
            Piece::Interval(interval) => visit(interval),
            Piece::Digest(_) => Ok(()),
        })
    }

    /// Gives the stored digests that fit between `cuts`, and intervals for the rest or without `cuts`.
    pub(crate) fn each_piece<E: From<Error>>(
        &self,
        entries: &[Entry],
        range: &Range<u64>,
        detail: Detail,
        cuts: Option<&[u64]>,
        visit: &mut dyn FnMut(Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        for entry in overlapping(entries, range) {
            progress::go_on()?;
            if entry.is_batch() {
                let is_long = cuts.is_none() && range.end - range.start > LONG_PASS;
                if is_long {
                    progress::report(entry.range().end - range.start, range.end - range.start);
                }
                let rows = self.batch(entry, detail, is_long)?;
                let mut intervals = rows.intervals.iter().filter(|interval| range.contains(&interval.index));
                intervals.try_for_each(|interval| visit(Piece::Interval(interval)))?;
                continue;
            }
            let node = self.store.node(entry)?;
            match node.digest.as_ref().filter(|_| cuts.is_some_and(|cuts| fits(&entry.range(), range, cuts)))
            {
                Some(digest) => visit(Piece::Digest(digest))?,
                None => self.each_piece(&node.children, range, detail, cuts, visit)?,
            }
        }
        Ok(())
    }

    /// Gives what holds the rows of a range in order of time: stored sums where those fit between `cuts`,
    /// and else batches, which may reach beyond the range.
    pub(crate) fn each_holder(
        &self,
        entries: &[Entry],
        (range, cuts): (&Range<u64>, &[u64]),
        memory: Memory,
        visit: &mut dyn FnMut(Holder) -> Result<()>,
    ) -> Result<()> {
        for entry in overlapping(entries, range).filter(|entry| entry.cost(memory.table()) > 0) {
            progress::go_on()?;
            if entry.is_batch() {
                visit(Holder { entry, shards: None })?;
                continue;
            }
            let node = self.store.node(entry)?;
            match node.sums(memory.table()).filter(|_| fits(&entry.range(), range, cuts)) {
                shards @ Some(_) => visit(Holder { entry, shards })?,
                None => self.each_holder(&node.children, (range, cuts), memory, visit)?,
            }
        }
        Ok(())
    }

    /// Gives a holder's rows with the span that they are of. One span's may come in several parts.
    pub(crate) fn each_rows(
        &self,
        holder: &Holder,
        sites: Sites,
        mut visit: impl FnMut(Range<u64>, &[SiteRow]),
    ) -> Result<()> {
        match holder.shards {
            Some(shards) => sites.shards(shards).try_for_each(|shard| {
                self.store
                    .shard(shard, sites.memory.table())
                    .map(|rows| visit(holder.entry.range(), &rows.sites))
            }),
            None => {
                let rows =
                    self.batch(holder.entry, sites.memory.choose(Detail::Sites, Detail::Threads), false)?;
                rows.intervals.iter().for_each(|interval| {
                    visit(interval.index..interval.index + 1, sites.memory.rows(interval))
                });
                Ok(())
            }
        }
    }

    /// The rows that the holders of a range have.
    pub(crate) fn cost(&self, range: Range<u64>, sites: Sites) -> Result<u64> {
        self.cost_below(self.store.roots(), &range, sites, &mut |_, _| {})
    }

    /// Also tells `summed` of each node whose sums would be used, with their cost.
    fn cost_below(
        &self,
        entries: &[Entry],
        range: &Range<u64>,
        sites: Sites,
        summed: &mut dyn FnMut(&Entry, u64),
    ) -> Result<u64> {
        let (table, mut total) = (sites.memory.table(), 0u64);
        for entry in overlapping(entries, range).filter(|entry| entry.cost(table) > 0) {
            let is_inside = fits(&entry.range(), range, &[]);
            let cost = if entry.is_batch() || (is_inside && !entry.has_sums()) {
                entry.cost(table)
            } else {
                let node = self.store.node(entry)?;
                match node.sums(table).filter(|_| is_inside) {
                    Some(shards) => {
                        let cost = sites.shards(shards).map(Shard::row_count).sum();
                        summed(entry, cost);
                        cost
                    }
                    None => self.cost_below(&node.children, range, sites, summed)?,
                }
            };
            total = total.saturating_add(cost);
        }
        Ok(total)
    }

    /// Moves the inner `edges` of a series to the ends of stored sums, where reaching them exactly would
    /// take too long. Sums of like length are opened all together or not at all, so the result stays even.
    pub(crate) fn affordable(&self, mut edges: Vec<u64>, sites: Sites) -> Result<Vec<u64>> {
        let (Some(&start), Some(&end)) = (edges.first(), edges.last()) else { return Ok(edges) };
        let (range, column) = (start..end, (end - start) / (edges.len() as u64 - 1).max(1));
        let length = |entry: &Entry| entry.range().end - entry.range().start;
        let mut closed = Vec::new();
        let mut spent = 0u64;
        self.cost_below(self.store.roots(), &range, sites, &mut |entry, cost| {
            closed.push((entry.clone(), cost))
        })?;
        loop {
            closed.retain(|(entry, _)| !fits(&entry.range(), &range, &edges));
            let Some(longest) = closed.iter().map(|(entry, _)| length(entry)).max() else { break };
            let (opened, mut rest): (Vec<_>, Vec<_>) =
                closed.iter().cloned().partition(|(entry, _)| length(entry) > longest / 2);
            let mut has_sums_below = true;
            for (entry, cost) in &opened {
                let (children, known) = (&self.store.node(entry)?.children, rest.len());
                let below = self.cost_below(children, &range, sites, &mut |entry, cost| {
                    rest.push((entry.clone(), cost))
                })?;
                spent = spent.saturating_add(below.saturating_sub(*cost));
                has_sums_below &= rest.len() > known;
            }
            let is_too_coarse = has_sums_below && longest > column.max((end - start) / FEWEST_SAMPLES);
            if !is_too_coarse && spent > if longest > column { MOST_ROWS } else { EXACT_ROWS } {
                break;
            }
            closed = rest;
        }
        for span in closed.iter().map(|(entry, _)| entry.range()) {
            let inside = edges.partition_point(|edge| *edge <= span.start)
                ..edges.partition_point(|edge| *edge < span.end);
            for edge in &mut edges[inside] {
                *edge = if *edge - span.start < span.end - *edge { span.start } else { span.end };
            }
        }
        edges.dedup();
        Ok(edges)
    }
}
