//! A lane's heap counters.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::slot::{Heap, Slot, bucket_of, word};

use super::cells::{Cell, OWNER_HOLD};
use super::lifetimes::Timing;
use super::open_slots::TurnNumber;
use super::shadow::{Block, EntryId, Source, Taken};
use super::total::{Batching, Share};
use crate::collections::{List, Table};
use crate::hint::rare;
use crate::journal::{Counters, Journal};
use crate::process::LOCAL;
use crate::unwind::{HotSite, Site};

/// A site holds its cells for sizes up to 16 KiB itself.
pub(crate) const INLINE_BUCKETS: usize = 12;

/// No cell has it.
const NO_STAMP: u64 = u64::MAX;

/// How far the usual way has got with an allocation.
#[must_use]
pub(super) enum Attempt {
    Counted,
    /// It is counted, and [`Counts::rise`] must follow.
    Risen,
    /// Nothing has changed.
    Failed,
}

#[repr(C)]
pub(crate) struct Counts {
    /// What the fast path looks for in a cell: `stamp`, unless the lane [is thorough](Self::is_thorough).
    quick_stamp: u64,
    /// The newest block, whose free would make it a temporary.
    newest: usize,
    share: Share,
    turn: TurnNumber,
    /// The lane's number and a count of its turns. A cell with this stamp has a slot in this turn.
    stamp: u64,
    /// The stamps from this one to the present are the present thread's.
    first_stamp: u64,
    /// This turn's slots for other threads' cells.
    foreign: Table<Counters>,
    touched: List<(u32, Counters)>,
    owned: List<(u32, NonNull<Site>)>,
    large: Table<u32>,
    spare_cells: u32,
    timing: Option<Timing>,
}

impl Counts {
    pub(crate) fn new(lane_number: u32) -> Self {
        let stamp = u64::from(lane_number) << 40;
        Self {
            quick_stamp: NO_STAMP,
            stamp,
            newest: 0,
            share: Share::default(),
            turn: TurnNumber::FIRST,
            first_stamp: stamp,
            foreign: Table::default(),
            touched: List::default(),
            owned: List::default(),
            large: Table::default(),
            spare_cells: 0,
            timing: LOCAL.shadow.births.are_kept().then(Timing::default),
        }
    }

    /// Whether there is more to do for each block than to count it. All then take the slow path, so that
    /// the fast one need not ask.
    pub(super) fn is_thorough(&self) -> bool {
        self.timing.is_some()
    }

    #[inline(always)]
    pub(super) fn allocated(
        &mut self,
        source: Source,
        site: NonNull<Site>,
        address: usize,
        size: usize,
        journal: &mut Journal,
    ) {
        match self.try_allocated_from(source, site, address, size) {
            Attempt::Counted => {}
            Attempt::Risen => self.rise(journal),
            Attempt::Failed => self.allocated_slowly(site, address, size, journal, move |block| {
                LOCAL.shadow.put(source, address, block)
            }),
        }
    }

    /// `put` adds the block to the shadow table.
    #[inline(always)]
    pub(super) fn allocated_by(
        &mut self,
        site: NonNull<Site>,
        address: usize,
        size: usize,
        journal: &mut Journal,
        put: impl FnOnce(Block) -> Option<EntryId> + Copy,
    ) {
        match self.try_allocated(site, address, size, put) {
            Attempt::Counted => {}
            Attempt::Risen => self.rise(journal),
            Attempt::Failed => self.allocated_slowly(site, address, size, journal, put),
        }
    }

    /// The most usual case: a small block, from a stack that has had one of its bucket in this turn.
    #[inline(always)]
    pub(super) fn try_allocated_again(
        &mut self,
        hot: &HotSite,
        address: usize,
        size: usize,
        put: impl FnOnce(Block) -> Option<EntryId>,
    ) -> Attempt {
        let Some((cell, slot)) = hot.slots.get(size, self.turn) else { return Attempt::Failed };
        if put(Block { cell, size }).is_none() {
            rare();
            return Attempt::Failed;
        }
        self.count_allocation(slot, address, size)
    }

    /// Lets [`Self::try_allocated_again`] succeed, if the site has a slot for this size.
    #[inline(always)]
    pub(super) fn keep_slot(&self, hot: &mut HotSite, size: usize) {
        if let Some(number) = inline_cell(hot.site, size)
            // SAFETY: a site holds claimed numbers or 0.
            && let Some(slot) = unsafe { LOCAL.cells.get(number) }.slot_if_stamped(self.quick_stamp)
        {
            hot.slots.keep(size, self.turn, number, slot);
        }
    }

    /// The usual case of [`Self::allocated`].
    #[inline(always)]
    pub(super) fn try_allocated_from(
        &mut self,
        source: Source,
        site: NonNull<Site>,
        address: usize,
        size: usize,
    ) -> Attempt {
        self.try_allocated(
            site,
            address,
            size,
            #[inline(always)]
            |block| LOCAL.shadow.put_quickly(source, address, block),
        )
    }

    /// The usual case, which makes no call of its own.
    #[inline(always)]
    pub(super) fn try_allocated(
        &mut self,
        site: NonNull<Site>,
        address: usize,
        size: usize,
        put: impl FnOnce(Block) -> Option<EntryId>,
    ) -> Attempt {
        let Some(number) = inline_cell(site, size) else { return Attempt::Failed };
        // SAFETY: a site holds claimed numbers or 0.
        let cell = unsafe { LOCAL.cells.get(number) };
        let Some(slot) = cell.slot_if_stamped(self.quick_stamp) else { return Attempt::Failed };
        if put(Block { cell: number, size }).is_none() {
            rare();
            return Attempt::Failed;
        }
        self.count_allocation(slot, address, size)
    }

    /// [`Self::try_allocated`] for a lane that times its blocks.
    #[inline(always)]
    pub(super) fn try_allocated_timed(
        &mut self,
        source: Source,
        site: NonNull<Site>,
        address: usize,
        size: usize,
    ) -> Attempt {
        if self.is_thorough()
            && let Some(number) = inline_cell(site, size)
            // SAFETY: a site holds claimed numbers or 0.
            && let Some(slot) = unsafe { LOCAL.cells.get(number) }.slot_if_stamped(self.stamp)
            && let Some(timing) = &mut self.timing
            // Where the rest fails, the slow path writes the same entry again.
            && let Some(entry) = LOCAL.shadow.put_quickly(source, address, Block { cell: number, size })
            && let Some(birth) = LOCAL.shadow.births.place_quickly(entry)
            && timing.try_allocated(birth, slot.get(word::ALLOCATIONS))
        {
            return self.count_allocation(slot, address, size);
        }
        Attempt::Failed
    }

    #[inline(never)]
    pub(super) fn allocated_slowly(
        &mut self,
        site: NonNull<Site>,
        address: usize,
        size: usize,
        journal: &mut Journal,
        put: impl FnOnce(Block) -> Option<EntryId>,
    ) {
        let opened = match inline_cell(site, size) {
            None | Some(0) => self.open_for_allocation(site, bucket_of(size), journal),
            Some(number) => {
                // SAFETY: a site holds claimed numbers.
                Some(number).zip(self.own_slot(number, unsafe { LOCAL.cells.get(number) }, journal))
            }
        };
        let Some((number, slot)) = opened else { return };
        let Some(entry) = put(Block { cell: number, size }) else { return };
        if let Attempt::Risen = self.count_allocation(slot, address, size) {
            self.rise(journal);
        }
        if let Some(timing) = &mut self.timing
            && let Some(birth) = LOCAL.shadow.births.place(entry)
        {
            timing.allocated(birth, slot.get(word::ALLOCATIONS));
        }
    }

    #[inline(always)]
    fn count_allocation(&mut self, slot: Counters, address: usize, size: usize) -> Attempt {
        save_if_peak_has_passed(slot);
        slot.add(word::ALLOCATIONS, 1);
        slot.add(word::ALLOCATED_BYTES, size as u64);
        self.newest = address;
        if self.share.add(size) {
            rare();
            return Attempt::Risen;
        }
        Attempt::Counted
    }

    #[inline(always)]
    pub(super) fn rise(&mut self, journal: &Journal) {
        self.share.rise(journal.turn);
    }

    pub(super) fn is_newest(&self, address: usize) -> bool {
        address == self.newest
    }

    /// Counts any free.
    #[inline(always)]
    pub(super) fn freed(&mut self, Taken { block, born_ns }: Taken, address: usize, journal: &mut Journal) {
        if block.cell == 0 {
            return super::pools::released(address..address + block.size, self, journal);
        }
        // SAFETY: the shadow table holds claimed numbers.
        let cell = unsafe { LOCAL.cells.get(block.cell) };
        let is_own = (self.first_stamp..=self.stamp).contains(&cell.stamp.load(Relaxed));
        let slot = if is_own {
            self.own_slot(block.cell, cell, journal)
        } else {
            self.foreign_slot(block.cell, cell, journal)
        };
        let Some(slot) = slot else { return };
        self.count_free(slot, block.size, is_own.then_some(address));
        if let Some(timing) = &mut self.timing {
            timing.freed(cell.site_and_bucket.load(Relaxed) >> 8, born_ns, frees(slot), journal);
        }
    }

    /// Counts a free, if its cell is the thread's own and has a slot in this turn, and the lane is not thorough.
    #[inline(always)]
    pub(super) fn try_freed_own(&mut self, block: Block, address: usize) -> bool {
        // SAFETY: the shadow table holds claimed numbers.
        let cell = unsafe { LOCAL.cells.get(block.cell) };
        let Some(slot) = cell.slot_if_stamped(self.quick_stamp) else { return false };
        self.count_free(slot, block.size, Some(address));
        true
    }

    /// The same for a lane that times its blocks.
    #[inline(always)]
    pub(super) fn try_freed_timed(&mut self, block: Block, entry: EntryId, address: usize) -> bool {
        // SAFETY: the shadow table holds claimed numbers.
        let cell = unsafe { LOCAL.cells.get(block.cell) };
        if let Some(slot) = cell.slot_if_stamped(self.stamp)
            && let Some(timing) = &mut self.timing
            && let Some(birth) = LOCAL.shadow.births.place_quickly(entry)
            && timing.try_freed(cell.site_and_bucket.load(Relaxed) >> 8, birth.load(Relaxed), frees(slot))
        {
            self.count_free(slot, block.size, Some(address));
            return true;
        }
        false
    }

    /// The same for another thread's cell, and a lane that is not thorough.
    #[inline(always)]
    pub(super) fn try_freed_foreign(&mut self, block: Block) -> bool {
        let Some(slot) = self.foreign.get(block.cell.into()) else { return false };
        self.count_free(slot, block.size, None);
        true
    }

    #[inline(always)]
    pub(super) fn try_freed(&mut self, block: Block, address: usize) -> bool {
        self.try_freed_own(block, address) || self.try_freed_foreign(block)
    }

    /// `own` is the block's address, if this thread has allocated it.
    #[inline(always)]
    fn count_free(&mut self, slot: Counters, size: usize, own: Option<usize>) {
        save_if_peak_has_passed(slot);
        let is_temporary = own == Some(self.newest);
        slot.add(word::OTHER_FREES + usize::from(is_temporary), 1);
        slot.add(word::FREED_BYTES, size as u64);
        self.share.subtract(size);
    }

    #[inline(never)]
    fn open_for_allocation(
        &mut self,
        mut site: NonNull<Site>,
        bucket: usize,
        journal: &mut Journal,
    ) -> Option<(u32, Counters)> {
        // SAFETY: sites are permanent and this lane's own.
        let Site { cells, number: site_number, .. } = unsafe { site.as_mut() };
        let key = *site_number << 8 | bucket as u32;
        let mut number =
            cells.get(bucket).copied().unwrap_or_else(|| self.large.get(key.into()).unwrap_or(0));
        if number == 0 {
            number = LOCAL.cells.claim(&mut self.spare_cells)?;
            // SAFETY: just claimed.
            let cell = unsafe { LOCAL.cells.get(number) };
            cell.holds.store(OWNER_HOLD, Relaxed);
            cell.site_and_bucket.store(key, Relaxed);
            cell.owner.store(journal.thread, Relaxed);
            match cells.get_mut(bucket) {
                Some(inline) => *inline = number,
                None => self.large.insert(key.into(), number)?,
            }
            self.owned.push((number, site))?;
        }
        // SAFETY: claimed above or earlier.
        Some((number, self.own_slot(number, unsafe { LOCAL.cells.get(number) }, journal)?))
    }

    #[inline(never)]
    fn foreign_slot(&mut self, number: u32, cell: &Cell, journal: &mut Journal) -> Option<Counters> {
        // The fast path looks for the number alone.
        let key = u64::from(number) | u64::from(self.is_thorough()) << 32;
        self.foreign.get(key).or_else(|| {
            let slot = self.open(number, cell, journal)?;
            self.foreign.insert(key, slot).map(|()| slot)
        })
    }

    #[inline(always)]
    fn own_slot(&mut self, number: u32, cell: &Cell, journal: &mut Journal) -> Option<Counters> {
        cell.slot_if_stamped(self.stamp).or_else(|| {
            let slot = self.open(number, cell, journal)?;
            cell.set_slot(slot, self.stamp);
            Some(slot)
        })
    }

    #[inline(never)]
    fn open(&mut self, number: u32, cell: &Cell, journal: &mut Journal) -> Option<Counters> {
        let (key, owner) = (cell.site_and_bucket.load(Relaxed), cell.owner.load(Relaxed));
        let heap = Heap {
            owner,
            site: key >> 8,
            bucket: key as u8,
            peak_seen: LOCAL.total.peak(),
            ..Heap::default()
        };
        let slot = journal.open(Slot::Heap(heap))?;
        self.touched.push((number, slot)).map(|()| slot)
    }

    /// Must come before the journal opens another slot, which may overwrite this turn's.
    pub(crate) fn end_turn(&mut self) {
        for &(number, slot) in self.touched.iter() {
            let change = slot.get(word::ALLOCATIONS).wrapping_sub(frees(slot));
            // SAFETY: only claimed numbers are touched.
            unsafe { LOCAL.cells.settle(number, change as i64) };
        }
        self.touched.clear();
        self.foreign.clear();
        if let Some(timing) = &mut self.timing {
            timing.end_turn();
        }
        self.stamp += 1;
        self.turn = self.turn.next();
        self.quick_stamp = if self.is_thorough() { NO_STAMP } else { self.stamp };
    }

    /// Lets go of the last thread's cells. Those with live blocks stay until these are freed.
    pub(crate) fn change_thread(&mut self, batching: Batching) {
        self.end_turn();
        for &(number, mut site) in self.owned.iter() {
            // SAFETY: sites are permanent and this lane's own, and the number was claimed.
            unsafe {
                site.as_mut().cells = [0; INLINE_BUCKETS];
                LOCAL.cells.settle(number, -OWNER_HOLD);
            }
        }
        self.owned.clear();
        self.large.clear();
        (self.first_stamp, self.newest) = (self.stamp, 0);
        self.set_batching(batching);
    }

    pub(crate) fn set_batching(&mut self, batching: Batching) {
        self.share.set_batching(batching);
    }

    pub(crate) fn look_again(&mut self) {
        self.share.look_again();
    }
}

/// The site's cell for a size of the inline buckets, or 0. [`bucket_of`] is in a table, since `bsr` is
/// microcode on AMD before Zen 4.
#[inline(always)]
fn inline_cell(site: NonNull<Site>, size: usize) -> Option<u32> {
    const LARGEST: usize = 8 << (INLINE_BUCKETS - 1);
    static BY_WORDS: [u8; LARGEST / 8 + 1] = {
        let (mut table, mut words) = ([0; LARGEST / 8 + 1], 0);
        while words < table.len() {
            table[words] = bucket_of(words * 8) as u8;
            words += 1;
        }
        table
    };
    if size > LARGEST {
        rare();
        return None;
    }
    // SAFETY: sites are permanent and this lane's own, and the table holds only inline buckets.
    Some(*unsafe { site.as_ref().cells.get_unchecked(usize::from(BY_WORDS[size.div_ceil(8)])) })
}

#[inline(always)]
fn frees(slot: Counters) -> u64 {
    slot.get(word::OTHER_FREES).wrapping_add(slot.get(word::TEMPORARY))
}

/// A slot that has not changed since the last peak still shows what it held then.
#[inline(always)]
fn save_if_peak_has_passed(slot: Counters) {
    let peak = LOCAL.total.peak();
    if slot.get(word::PEAK_SEEN) != peak {
        rare();
        slot.set(
            word::NET_AT_PEAK,
            slot.get(word::ALLOCATED_BYTES).wrapping_sub(slot.get(word::FREED_BYTES)),
        );
        slot.set(word::PEAK_SEEN, peak);
    }
}
