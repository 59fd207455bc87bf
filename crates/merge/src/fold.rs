//! Adds intervals up: rows with one key become one row, and a process keeps only its last peak.

use std::hash::Hash;

use heaplapse_format::{Interval, IoRow, ProcessId, ProcessRow, SiteRow, SiteSizeRow, SizeRow, ThreadRow};
use rustc_hash::{FxHashMap, FxHashSet};

/// A table row whose counters are changes.
pub(crate) trait Row: Copy {
    fn key(&self) -> impl Hash + Eq + use<Self>;
    /// `later` has the same key, and does not come before `self` in time.
    fn add(&mut self, later: &Self);
}

macro_rules! sum {
    ($row:ident, $later:ident: $($field:ident),*) => {
        $($row.$field = $row.$field.wrapping_add($later.$field);)*
    };
}

macro_rules! plain_row {
    ($type:ty, ($($key:ident),*), $($field:ident),*) => {
        impl Row for $type {
            fn key(&self) -> impl Hash + Eq + use<> {
                ($(self.$key,)*)
            }

            fn add(&mut self, later: &Self) {
                sum!(self, later: $($field),*);
            }
        }
    };
}

plain_row!(
    SiteRow,
    (thread, stack),
    allocations,
    allocated_bytes,
    frees,
    freed_bytes,
    temporary,
    peak_offset
);
plain_row!(SizeRow, (thread, bucket), allocations, bytes);
plain_row!(SiteSizeRow, (process, stack, bucket), allocations, bytes);
plain_row!(IoRow, (thread, endpoint), read, written, read_calls, write_calls);
plain_row!(ThreadRow, (thread), frees, cpu_ns, waits, wait_ns);

impl Row for ProcessRow {
    fn key(&self) -> impl Hash + Eq + use<> {
        self.process
    }

    fn add(&mut self, later: &Self) {
        self.max_live_bytes = self.max_live_bytes.max(later.max_live_bytes);
        self.max_mapped_bytes = self.max_mapped_bytes.max(later.max_mapped_bytes);
        self.rss_bytes = later.rss_bytes.or(self.rss_bytes);
        sum!(self, later: cpu_ns, minor_faults, major_faults, voluntary_switches, involuntary_switches);
        for (count, more) in [
            (&mut self.instructions, later.instructions),
            (&mut self.branches, later.branches),
            (&mut self.loads, later.loads),
            (&mut self.stores, later.stores),
        ] {
            *count = count.iter().copied().chain(more).reduce(u64::wrapping_add);
        }
    }
}

/// Leaves each key once, where it first stood.
pub(crate) fn compact<R: Row>(rows: &mut Vec<R>) {
    let mut places = FxHashMap::with_capacity_and_hasher(rows.len(), Default::default());
    for at in 0..rows.len() {
        let (row, free) = (rows[at], places.len());
        match *places.entry(row.key()).or_insert(free) {
            place if place == free => rows[place] = row,
            place => rows[place].add(&row),
        }
    }
    rows.truncate(places.len());
}

/// Sums the short intervals of one recording that fall into one long interval.
#[derive(Default)]
pub(crate) struct Fold {
    sum: Interval,
    heap: Peaks,
    mapped: Peaks,
}

impl Fold {
    /// `owners` has the process of each thread.
    pub(crate) fn add(&mut self, next: Interval, owners: &[ProcessId]) {
        let levels =
            |level: fn(&ProcessRow) -> u64| next.processes.iter().map(move |row| (row.process, level(row)));
        self.heap.add(&mut self.sum.heap, next.heap, levels(|row| row.max_live_bytes), owners);
        self.mapped.add(&mut self.sum.mapped, next.mapped, levels(|row| row.max_mapped_bytes), owners);
        absorb(&mut self.sum.sizes, next.sizes);
        absorb(&mut self.sum.io, next.io);
        absorb(&mut self.sum.threads, next.threads);
        absorb(&mut self.sum.processes, next.processes);
    }

    /// Moves the sum into `merged`, whose other rows are about other processes.
    pub(crate) fn drain_into(&mut self, merged: &mut Interval) {
        let sum = std::mem::take(&mut self.sum);
        merged.heap.extend(sum.heap);
        merged.mapped.extend(sum.mapped);
        merged.sizes.extend(sum.sizes);
        merged.io.extend(sum.io);
        merged.threads.extend(sum.threads);
        merged.processes.extend(sum.processes);
        self.heap.reached.clear();
        self.mapped.reached.clear();
    }
}

fn absorb<R: Row>(sum: &mut Vec<R>, rows: Vec<R>) {
    sum.extend(rows);
    compact(sum);
}

/// Keeps `peak_offset` relative to the end of the long interval.
#[derive(Default)]
struct Peaks {
    highest: FxHashMap<ProcessId, u64>,
    /// The processes that reached a new peak earlier in the long interval.
    reached: FxHashSet<ProcessId>,
}

impl Peaks {
    fn add(
        &mut self,
        sum: &mut Vec<SiteRow>,
        mut rows: Vec<SiteRow>,
        levels: impl Iterator<Item = (ProcessId, u64)>,
        owners: &[ProcessId],
    ) {
        let mut higher = FxHashSet::default();
        for (process, level) in levels {
            let highest = self.highest.entry(process).or_default();
            if level > *highest {
                *highest = level;
                higher.insert(process);
            }
        }
        for row in sum.iter_mut().filter(|row| higher.contains(&owners[row.thread.index()])) {
            row.peak_offset = 0;
        }
        for row in &mut rows {
            let process = &owners[row.thread.index()];
            if self.reached.contains(process) && !higher.contains(process) {
                row.peak_offset = row.freed_bytes.wrapping_sub(row.allocated_bytes) as i64;
            }
        }
        self.reached.extend(higher);
        absorb(sum, rows);
    }
}
