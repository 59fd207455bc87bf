//! Adds intervals up, for `merge` and `--keep`: rows with one key become one row, and a process keeps only its
//! last peak.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::extras::{self, Extra};
use crate::{
    Bucket, EndpointId, Interval, IoRow, ProcessId, ProcessRow, SiteRow, SiteSizeRow, SizeRow, StackId,
    ThreadId, ThreadRow,
};

/// A table row whose counters are changes.
pub trait Row: Copy {
    type Key: Hash + Eq;

    fn key(&self) -> Self::Key;
    /// `later` has the same key, and does not come before `self` in time.
    fn add(&mut self, later: &Self);
}

macro_rules! sum {
    ($row:ident, $later:ident: $($field:ident),*) => {
        $($row.$field = $row.$field.wrapping_add($later.$field);)*
    };
}

macro_rules! plain_row {
    ($type:ty, ($($key:ident: $key_type:ty),*), $($field:ident),*) => {
        impl Row for $type {
            type Key = ($($key_type,)*);

            fn key(&self) -> Self::Key {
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
    (thread: ThreadId, stack: StackId),
    allocations,
    allocated_bytes,
    frees,
    freed_bytes,
    temporary,
    peak_offset
);
plain_row!(SizeRow, (thread: ThreadId, bucket: Bucket), allocations, bytes);
plain_row!(SiteSizeRow, (process: ProcessId, stack: StackId, bucket: Bucket), allocations, bytes);
plain_row!(IoRow, (thread: ThreadId, endpoint: EndpointId), read, written, read_calls, write_calls);
plain_row!(ThreadRow, (thread: ThreadId), frees, cpu_ns, waits, wait_ns);

impl Row for ProcessRow {
    type Key = ProcessId;

    fn key(&self) -> ProcessId {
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

/// Has each key once, where it first stood.
pub struct Table<R: Row> {
    rows: Vec<R>,
    places: FxHashMap<R::Key, usize>,
}

impl<R: Row> Default for Table<R> {
    fn default() -> Self {
        Self { rows: Vec::new(), places: FxHashMap::default() }
    }
}

impl<R: Row> Table<R> {
    /// Returns the place of its key.
    fn add(&mut self, row: R) -> usize {
        let place = *self.places.entry(row.key()).or_insert(self.rows.len());
        match self.rows.get_mut(place) {
            Some(sum) => sum.add(&row),
            None => self.rows.push(row),
        }
        place
    }

    pub fn extend(&mut self, rows: Vec<R>) {
        rows.into_iter().for_each(|row| _ = self.add(row));
    }

    pub fn take(&mut self) -> Vec<R> {
        std::mem::take(self).rows
    }
}

/// Leaves each key once, where it first stood.
pub fn compact<R: Row>(rows: &mut Vec<R>) {
    let mut table = Table::default();
    table.extend(std::mem::take(rows));
    *rows = table.take();
}

/// Extras that are folded by key as they come, in order of time.
#[derive(Default)]
pub struct Extras {
    rows: Vec<Extra>,
    /// How many rows the last folding left.
    folded: usize,
}

impl Extras {
    pub fn add(&mut self, extra: Extra) {
        self.rows.push(extra);
        if self.rows.len() > 2 * self.folded.max(512) {
            extras::fold(&mut self.rows);
            self.folded = self.rows.len();
        }
    }

    pub fn take(&mut self) -> Vec<Extra> {
        extras::fold(&mut self.rows);
        std::mem::take(self).rows
    }
}

/// Sums the short intervals of one recording that fall into one long interval.
#[derive(Default)]
pub struct Fold {
    heap: Sites,
    mapped: Sites,
    sizes: Table<SizeRow>,
    io: Table<IoRow>,
    threads: Table<ThreadRow>,
    processes: Table<ProcessRow>,
}

impl Fold {
    /// `owners` has the process of each thread.
    pub fn add(&mut self, next: Interval, owners: &[ProcessId]) {
        let levels =
            |level: fn(&ProcessRow) -> u64| next.processes.iter().map(move |row| (row.process, level(row)));
        self.heap.add(next.heap, levels(|row| row.max_live_bytes), owners);
        self.mapped.add(next.mapped, levels(|row| row.max_mapped_bytes), owners);
        self.sizes.extend(next.sizes);
        self.io.extend(next.io);
        self.threads.extend(next.threads);
        self.processes.extend(next.processes);
    }

    /// Moves the sum into `merged`, whose other rows are about other processes.
    pub fn drain_into(&mut self, merged: &mut Interval) {
        merged.heap.extend(self.heap.take());
        merged.mapped.extend(self.mapped.take());
        merged.sizes.extend(self.sizes.take());
        merged.io.extend(self.io.take());
        merged.threads.extend(self.threads.take());
        merged.processes.extend(self.processes.take());
    }
}

/// Keeps `peak_offset` relative to the end of the long interval, at a cost that does not grow with the sum.
#[derive(Default)]
struct Sites {
    table: Table<SiteRow>,
    /// For each row: its process, the peak to which its offset refers, and that offset.
    offsets: Vec<(ProcessId, u64, i64)>,
    highest: FxHashMap<ProcessId, u64>,
    /// Of the processes that have reached a new peak in the long interval: in which short one.
    peaks: FxHashMap<ProcessId, u64>,
    /// The number of the short interval.
    step: u64,
}

impl Sites {
    fn add(
        &mut self,
        rows: Vec<SiteRow>,
        levels: impl Iterator<Item = (ProcessId, u64)>,
        owners: &[ProcessId],
    ) {
        self.step += 1;
        for (process, level) in levels {
            let highest = self.highest.entry(process).or_default();
            if level > *highest {
                *highest = level;
                self.peaks.insert(process, self.step);
            }
        }
        for row in rows {
            let process = owners[row.thread.index()];
            let peak = self.peaks.get(&process).copied().unwrap_or(0);
            let is_after_peak = peak != 0 && peak != self.step;
            let change =
                if is_after_peak { row.net_bytes().cast_signed().wrapping_neg() } else { row.peak_offset };
            let place = self.table.add(row);
            if place == self.offsets.len() {
                self.offsets.push((process, peak, 0));
            }
            let (_, known_peak, known) = self.offsets[place];
            let before = if known_peak == peak { known } else { 0 };
            self.offsets[place] = (process, peak, before.wrapping_add(change));
        }
    }

    fn take(&mut self) -> Vec<SiteRow> {
        let mut rows = self.table.take();
        for (row, (process, peak, offset)) in rows.iter_mut().zip(std::mem::take(&mut self.offsets)) {
            // A row that has not changed since an earlier peak held the same at the last.
            let is_of_last_peak = self.peaks.get(&process).copied().unwrap_or(0) == peak;
            row.peak_offset = if is_of_last_peak { offset } else { 0 };
        }
        self.peaks.clear();
        rows
    }
}
