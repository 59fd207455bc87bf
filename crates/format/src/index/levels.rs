//! Follows the memory that processes hold, and its sum, from one interval's end to the next.
//!
//! The writer makes its digests with this, and so does a query that reads raw intervals.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::digest::{Digest, High, Highs, ProcessHighs};
use crate::codec::Row;
use crate::{Exit, Interval, ProcessEnd, ProcessId, SiteRow, StackId, ThreadId};

/// The rows that count. By default, all do.
pub trait Choice {
    fn owner(&self, thread: ThreadId) -> ProcessId;

    fn has_process(&self, _: ProcessId) -> bool {
        true
    }

    fn has_thread(&self, _: ThreadId) -> bool {
        true
    }

    fn has_stack(&self, _: StackId) -> bool {
        true
    }

    /// Whether a process [stands for several](crate::extras::MERGED_PROCESSES).
    fn is_merged(&self, _: ProcessId) -> bool {
        false
    }

    fn has_row(&self, row: &SiteRow) -> bool {
        self.has_thread(row.thread) && self.has_stack(row.stack)
    }
}

/// What a process, or several, held at an interval's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub live_bytes: u64,
    pub mapped_bytes: u64,
    pub rss_bytes: Option<u64>,
}

impl Level {
    pub fn highs(self, index: u64) -> Highs {
        let high = |bytes| High { bytes, index: if bytes == 0 { 0 } else { index } };
        Highs { live: high(self.live_bytes), mapped: high(self.mapped_bytes), rss_bytes: self.rss_bytes }
    }

    fn settled(self) -> Self {
        Self { live_bytes: balance(self.live_bytes), mapped_bytes: balance(self.mapped_bytes), ..self }
    }
}

/// Bytes allocated less bytes freed. Counters are read one after another while the program runs, so a
/// balance can dip below zero for an interval.
pub fn balance(wrapped: u64) -> u64 {
    wrapped.cast_signed().max(0).cast_unsigned()
}

#[derive(Clone, Debug, Default)]
pub struct Levels {
    /// Live and mapped bytes are wrapped balances.
    running: FxHashMap<ProcessId, Level>,
    leaving: BTreeSet<(u64, ProcessId)>,
    /// By id.
    gone: Vec<bool>,
    live_bytes: u64,
    mapped_bytes: u64,
    rss_bytes: u64,
    with_rss: usize,
}

impl Levels {
    /// The process is no part of the sum at the end of interval `index`, or ever after.
    pub fn will_leave(&mut self, process: ProcessId, index: u64) {
        self.leaving.insert((index, process));
    }

    /// A process leaves in its last interval, unless the recording ended first.
    pub(crate) fn note_end(&mut self, end: &ProcessEnd, last_index: u64) {
        if end.exit != Exit::StillRunning {
            self.will_leave(end.process, last_index);
        }
    }

    /// The next interval at whose end a process leaves.
    pub fn next_leaving(&self) -> Option<u64> {
        self.leaving.first().map(|(index, _)| *index)
    }

    pub fn sum(&self) -> Level {
        let Self { live_bytes, mapped_bytes, rss_bytes, with_rss, .. } = *self;
        Level { live_bytes, mapped_bytes, rss_bytes: (with_rss > 0).then_some(rss_bytes) }
    }

    /// Moves to the end of `interval`, and digests its chosen rows. With `everyone`, the digest also has
    /// the levels of the running processes that did not change.
    pub fn digest(&mut self, interval: &Interval, choice: &impl Choice, everyone: bool) -> Digest {
        fn chosen<R: Copy>(rows: &[R], keep: impl Fn(&R) -> bool) -> Vec<R> {
            rows.iter().copied().filter(keep).collect()
        }
        let index = interval.index;
        let sums = Interval {
            index,
            heap: by_thread(&interval.heap, choice),
            mapped: by_thread(&interval.mapped, choice),
            sizes: chosen(&interval.sizes, |row| choice.has_thread(row.thread)),
            io: chosen(&interval.io, |row| choice.has_thread(row.thread)),
            threads: chosen(&interval.threads, |row| choice.has_thread(row.thread)),
            processes: chosen(&interval.processes, |row| choice.has_process(row.process)),
        };
        self.leave_before(index);
        let mut changed = self.apply(&sums, choice);
        changed.extend(self.running.keys().filter(|_| everyone));
        changed.retain(|&process| !(self.leaving.contains(&(index, process)) && choice.is_merged(process)));
        let at_end = changed.into_iter().filter_map(|process| {
            let ends = self.running.get(&process)?.settled().highs(index);
            Some(ProcessHighs { process, ends, ..ProcessHighs::default() })
        });
        let brief = sums.processes.iter().map(|row| {
            let highs =
                Level { live_bytes: row.max_live_bytes, mapped_bytes: row.max_mapped_bytes, rss_bytes: None }
                    .highs(index);
            ProcessHighs {
                process: row.process,
                ends: Highs::default(),
                live: highs.live,
                mapped: highs.mapped,
            }
        });
        let processes = at_end.chain(brief).collect();
        self.leave_before(index + 1);
        let mut digest = Digest { first: index, sums, total: self.sum().highs(index), processes };
        digest.sum_up();
        digest
    }

    /// Moves to the end of a digest that was made with the same choice.
    pub fn skip(&mut self, digest: &Digest, choice: &impl Choice) {
        self.apply(&digest.sums, choice);
        self.leave_before(digest.sums.index + 1);
    }

    fn apply(&mut self, sums: &Interval, choice: &impl Choice) -> Vec<ProcessId> {
        let none = Level::default();
        let heap = sums
            .heap
            .iter()
            .map(|row| (choice.owner(row.thread), Level { live_bytes: row.net_bytes(), ..none }));
        let mapped = sums
            .mapped
            .iter()
            .map(|row| (choice.owner(row.thread), Level { mapped_bytes: row.net_bytes(), ..none }));
        let resident =
            sums.processes.iter().map(|row| (row.process, Level { rss_bytes: row.rss_bytes, ..none }));
        heap.chain(mapped)
            .chain(resident)
            .inspect(|(process, by)| self.change(*process, *by))
            .map(|(process, _)| process)
            .collect()
    }

    /// Adds wrapped changes of live and mapped bytes, and replaces any resident size.
    pub fn change(&mut self, process: ProcessId, by: Level) {
        if self.gone.get(process.index()) != Some(&true) {
            let level = self.running.entry(process).or_default();
            let new = Level {
                live_bytes: level.live_bytes.wrapping_add(by.live_bytes),
                mapped_bytes: level.mapped_bytes.wrapping_add(by.mapped_bytes),
                rss_bytes: by.rss_bytes.or(level.rss_bytes),
            };
            let old = std::mem::replace(level, new);
            self.replace(old.settled(), new.settled());
        }
    }

    /// Lets the processes go that leave before interval `boundary`.
    pub fn leave_before(&mut self, boundary: u64) {
        while let Some(&(_, process)) = self.leaving.first().filter(|(index, _)| *index < boundary) {
            self.leaving.pop_first();
            self.gone.resize(self.gone.len().max(process.index() + 1), false);
            self.gone[process.index()] = true;
            let level = self.running.remove(&process).unwrap_or_default();
            self.replace(level.settled(), Level::default());
        }
    }

    fn replace(&mut self, old: Level, new: Level) {
        let swap = |sum: u64, old: u64, new: u64| sum.wrapping_sub(old).wrapping_add(new);
        self.live_bytes = swap(self.live_bytes, old.live_bytes, new.live_bytes);
        self.mapped_bytes = swap(self.mapped_bytes, old.mapped_bytes, new.mapped_bytes);
        self.rss_bytes = swap(self.rss_bytes, old.rss_bytes.unwrap_or(0), new.rss_bytes.unwrap_or(0));
        self.with_rss =
            self.with_rss + usize::from(new.rss_bytes.is_some()) - usize::from(old.rss_bytes.is_some());
    }
}

fn by_thread(rows: &[SiteRow], choice: &impl Choice) -> Vec<SiteRow> {
    let mut sums: FxHashMap<ThreadId, SiteRow> = FxHashMap::default();
    for run in rows.chunk_by(|a, b| a.thread == b.thread) {
        let mut chosen = run.iter().filter(|row| choice.has_row(row)).peekable();
        if let Some(&&SiteRow { thread, .. }) = chosen.peek() {
            let sum = sums.entry(thread).or_insert(SiteRow { thread, ..SiteRow::default() });
            chosen.for_each(|row| sum.absorb(row));
        }
    }
    sums.into_values().collect()
}
