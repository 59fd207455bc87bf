//! What an image's counts and vitals say about its resident memory.

use std::ops::Range;

use heaplapse_format::{Bucket, ProcessRow, StackId};
use heaplapse_shm::slot;

use super::{Image, LEAVING_NS};
use crate::output::Sink;
use crate::probes::blocks::Addresses;
use crate::probes::procfs::Resident;

/// glibc's header of 8 bytes, and what rounding to 16 adds on average.
pub(crate) const OVERHEAD_OF_BLOCK: u64 = 16;

/// The recorder's table takes this share of the addresses of small blocks, and a page for a large one.
const TABLE_DIVISOR: f64 = 8.0;
const PAGE: u64 = 4096;

/// What a process's heap takes beyond its live bytes follows from these.
#[derive(Default)]
pub(super) struct Blocks {
    allocations: u64,
    allocated_bytes: u64,
    live: u64,
    /// The bytes of the recorder's table that the live blocks need. It keeps the most that they ever did.
    table: u64,
    table_peak: u64,
}

/// What one reading of the slots changes in [`Blocks`].
#[derive(Default)]
pub(super) struct BlockChanges {
    allocations: u64,
    allocated_bytes: u64,
    frees: u64,
    table: i64,
    table_at_peak: i64,
}

impl BlockChanges {
    /// The slot's live bytes changed by `at_end` in all, and by `at_peak` until the heap's peak.
    pub(super) fn add(&mut self, slot: &slot::Heap, at_end: i64, at_peak: i64) {
        self.allocations = self.allocations.wrapping_add(slot.allocations);
        self.allocated_bytes = self.allocated_bytes.saturating_add(slot.allocated_bytes);
        self.frees = self.frees.wrapping_add(slot.frees);
        let calls = slot.allocations + slot.frees;
        let mean = slot.allocated_bytes.saturating_add(slot.freed_bytes) / calls.max(1);
        let size = mean.clamp(1, *Bucket(slot.bucket).sizes().end());
        let for_each_byte =
            ((size + OVERHEAD_OF_BLOCK) as f64 / TABLE_DIVISOR).min(PAGE as f64) / size as f64;
        self.table = self.table.saturating_add((at_end as f64 * for_each_byte) as i64);
        self.table_at_peak = self.table_at_peak.saturating_add((at_peak as f64 * for_each_byte) as i64);
    }
}

impl Blocks {
    /// With room for size classes, alignment, and what an allocator takes for itself.
    fn reach(&self) -> u64 {
        let padded = self.allocated_bytes.saturating_add(self.allocations.saturating_mul(64));
        padded.saturating_add(padded / 4).saturating_add(4 << 20)
    }

    pub(super) fn add(&mut self, changes: &BlockChanges) {
        self.allocations = self.allocations.wrapping_add(changes.allocations);
        self.allocated_bytes = self.allocated_bytes.saturating_add(changes.allocated_bytes);
        self.live = self.live.saturating_add(changes.allocations).saturating_sub(changes.frees);
        let highest = self.table.saturating_add_signed(changes.table.max(changes.table_at_peak));
        self.table = self.table.saturating_add_signed(changes.table);
        self.table_peak = self.table_peak.max(highest);
    }
}

/// Whole pages of the program's own anonymous mappings.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) range: Range<u64>,
    pub(crate) site: StackId,
}

/// Which of the anonymous pages that nothing else explains are known to be the allocators'.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Seen {
    /// Every block and every mapping is counted.
    All,
    /// Only what the live blocks fill.
    #[default]
    Blocks,
}

/// Sizes are in bytes, and leave out what was inherited.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// The last sample, unless there has been none.
    pub(crate) status: Option<Resident>,
    pub(crate) minor_faults: u64,
    pub(crate) seen: Seen,
    pub(crate) live: u64,
    pub(crate) overhead: u64,
    /// The most that the allocators can hold, by all that was ever allocated.
    pub(crate) reach: u64,
    pub(crate) allocations: u64,
    /// With a page to spare for each mapping.
    pub(crate) mapped: u64,
    /// The most that the recorder's table of blocks and its shared memory can have resident.
    pub(crate) table: u64,
    pub(crate) segment: u64,
}

impl Image {
    pub(crate) fn footprint(&self, has_mappings: bool) -> Footprint {
        let (heap, mappings) = (&self.counts.heap, &self.counts.mappings);
        // Shared memory is not trusted, and sums of these must not overflow.
        let sane = |bytes: u64| bytes.min(1 << 57);
        Footprint {
            status: self.vitals.resident,
            minor_faults: self.vitals.minor_faults(),
            seen: if self.area.is_some() && has_mappings && !self.is_attached() {
                Seen::All
            } else {
                Seen::Blocks
            },
            live: sane(heap.live),
            overhead: sane(heap.blocks.live.saturating_mul(OVERHEAD_OF_BLOCK)),
            reach: sane(heap.blocks.reach()),
            allocations: heap.blocks.allocations,
            mapped: sane(mappings.spanned()),
            table: sane(heap.blocks.table_peak),
            segment: sane(self.area.as_ref().map_or(0, |area| area.segment.used_bytes())),
        }
    }

    /// For an interval in which only its memory changed.
    pub(crate) fn idle_row(&self) -> ProcessRow {
        ProcessRow {
            process: self.identity.id,
            max_live_bytes: self.counts.heap.live,
            max_mapped_bytes: self.counts.mappings.live,
            ..ProcessRow::default()
        }
    }

    pub(crate) fn table_addresses(&self) -> Option<Addresses> {
        self.area.as_ref()?.header(Addresses::read)
    }

    pub(crate) fn known_stack(&self, site: u32, sink: &mut Sink) -> Option<StackId> {
        self.counts.sites.known_stack(site, sink)
    }

    /// By address.
    pub(crate) fn pieces(&self) -> Vec<Piece> {
        let piece = |(range, site): (Range<u64>, _)| Piece {
            range: range.start..range.end.next_multiple_of(PAGE),
            site,
        };
        self.counts.mappings.ranges().map(piece).collect()
    }

    /// Whether /proc may show the next image, or one that is being torn down.
    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving_for_ns().is_some_and(|time| time < LEAVING_NS)
    }
}
