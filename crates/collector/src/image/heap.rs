//! Sums a process's heap slots into rows, and works out who held its peak.

use heaplapse_format::{Bucket, Mode, ProcessId, SiteRow, SiteSizeRow, SizeRow, StackId, ThreadId};
use heaplapse_shm::slot::{self, Slot};
use heaplapse_shm::view::Corrupt;
use rustc_hash::FxHashMap;

use super::footprint::{BlockChanges, Blocks};
use crate::output::intervals::Intervals;
use crate::protocol::lanes::Counted;

#[derive(Default)]
pub(crate) struct Heap {
    pub(crate) live: u64,
    pub(crate) peak: u64,
    /// The recorder's own idea of the peak, by which slots name its moment.
    estimated_peak: u64,
    pub(super) blocks: Blocks,
}

/// Whether the counters could have come from the recorder. A call at either end may be half counted,
/// since a thread can die or be preempted between two stores.
fn is_plausible(slot: &slot::Heap) -> bool {
    let sizes = Bucket(slot.bucket).sizes();
    let fits = |count: u64, bytes: u64| {
        count < 1 << 48
            && (count.saturating_sub(1).saturating_mul(*sizes.start())
                ..=(count + 1).saturating_mul(*sizes.end()))
                .contains(&bytes)
    };
    fits(slot.allocations, slot.allocated_bytes)
        && fits(slot.frees, slot.freed_bytes)
        && slot.temporary <= slot.frees
}

fn is_empty(slot: &slot::Heap) -> bool {
    slot.allocations | slot.allocated_bytes | slot.frees | slot.freed_bytes | slot.temporary == 0
}

fn net(allocated_bytes: u64, freed_bytes: u64) -> i64 {
    allocated_bytes.wrapping_sub(freed_bytes) as i64
}

/// The heap slots of one reading. Nothing of them reaches the interval before all have proved sound.
pub(crate) struct Sums {
    process: ProcessId,
    mode: Mode,
    /// The highest total that any thread saw meanwhile.
    estimate: u64,
    rows: Vec<SiteRow>,
    /// Where each row is. A burst of new sites costs less so than with the rows in the map.
    places: FxHashMap<(ThreadId, StackId), u32>,
    sizes: FxHashMap<(ThreadId, Bucket), SizeRow>,
    site_sizes: Vec<SiteSizeRow>,
    frees_made: FxHashMap<ThreadId, u64>,
    /// Of live bytes: until the reading's end, and until its peak.
    change: i64,
    change_to_peak: i64,
    blocks: BlockChanges,
}

impl Sums {
    /// Ready for the heap slots among `slots`.
    pub(crate) fn new(process: ProcessId, mode: Mode, slots: &[Counted]) -> Self {
        let (mut estimate, mut count) = (0, 0);
        for (_, slot) in slots {
            match slot {
                Slot::Turn(turn) => estimate = estimate.max(turn.max_live),
                Slot::Heap(_) => count += 1,
                _ => {}
            }
        }
        Self {
            process,
            mode,
            estimate,
            rows: Vec::with_capacity(count),
            places: FxHashMap::with_capacity_and_hasher(count, Default::default()),
            sizes: FxHashMap::default(),
            site_sizes: Vec::with_capacity(if mode == Mode::Stacks { count } else { 0 }),
            frees_made: FxHashMap::default(),
            change: 0,
            change_to_peak: 0,
            blocks: BlockChanges::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// By the thread that made them, whoever's blocks they were.
    pub(crate) fn frees_made(&self) -> impl Iterator<Item = (ThreadId, u64)> {
        self.frees_made.iter().map(|(&thread, &frees)| (thread, frees))
    }

    /// What `actor` did to the blocks that `thread` allocated at `stack`.
    pub(crate) fn add(
        &mut self,
        actor: ThreadId,
        thread: ThreadId,
        stack: StackId,
        slot: &slot::Heap,
    ) -> Result<(), Corrupt> {
        if !is_plausible(slot) {
            return Err(Corrupt);
        }
        if is_empty(slot) {
            return Ok(());
        }
        let at_end = net(slot.allocated_bytes, slot.freed_bytes);
        let at_peak = if slot.peak_seen >= self.estimate { slot.net_at_peak } else { at_end };
        self.change = self.change.wrapping_add(at_end);
        self.change_to_peak = self.change_to_peak.wrapping_add(at_peak);
        self.blocks.add(slot, at_end, at_peak);

        let place = *self.places.entry((thread, stack)).or_insert_with(|| {
            self.rows.push(SiteRow { thread, stack, ..SiteRow::default() });
            self.rows.len() as u32 - 1
        });
        let row = &mut self.rows[place as usize];
        row.allocations += slot.allocations;
        row.allocated_bytes = row.allocated_bytes.wrapping_add(slot.allocated_bytes);
        row.frees += slot.frees;
        row.freed_bytes = row.freed_bytes.wrapping_add(slot.freed_bytes);
        row.temporary += slot.temporary;
        row.peak_offset = row.peak_offset.wrapping_add(at_peak.wrapping_sub(at_end));

        if slot.frees != 0 {
            *self.frees_made.entry(actor).or_default() += slot.frees;
        }
        if slot.allocations | slot.allocated_bytes != 0 {
            self.add_sizes(thread, stack, slot);
        }
        Ok(())
    }

    fn add_sizes(&mut self, thread: ThreadId, stack: StackId, slot: &slot::Heap) {
        let (bucket, allocations, bytes) = (Bucket(slot.bucket), slot.allocations, slot.allocated_bytes);
        if self.mode >= Mode::Sizes {
            let row = self.sizes.entry((thread, bucket)).or_insert(SizeRow {
                thread,
                bucket,
                ..SizeRow::default()
            });
            row.allocations += allocations;
            row.bytes = row.bytes.wrapping_add(bytes);
        }
        if self.mode == Mode::Stacks {
            self.site_sizes.push(SiteSizeRow { process: self.process, stack, bucket, allocations, bytes });
        }
    }
}

impl Heap {
    /// Returns the interval's true highest total.
    pub(crate) fn add(&mut self, mut sums: Sums, intervals: &mut Intervals) -> u64 {
        self.blocks.add(&sums.blocks);
        let before = self.live;
        self.live = before.saturating_add_signed(sums.change);
        // Slots know what they held only at a new peak. Below that, the estimate has to do.
        let brief = if sums.estimate > self.estimated_peak {
            before.saturating_add_signed(sums.change_to_peak)
        } else {
            sums.estimate.min(self.peak)
        };
        if brief <= self.peak.max(self.live) {
            sums.rows.iter_mut().for_each(|row| row.peak_offset = 0);
        }
        let highest = brief.max(before).max(self.live);
        self.peak = self.peak.max(highest);
        self.estimated_peak = self.estimated_peak.max(sums.estimate);
        append(&mut intervals.rows.heap, sums.rows);
        append(&mut intervals.site_sizes, sums.site_sizes);
        intervals.rows.sizes.extend(sums.sizes.into_values());
        highest
    }
}

/// Copies the shorter of the two, since rows may be in any order.
fn append<T>(all: &mut Vec<T>, mut more: Vec<T>) {
    if all.len() < more.len() {
        std::mem::swap(all, &mut more);
    }
    all.append(&mut more);
}
