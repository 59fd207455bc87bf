//! A paged table for blocks that the program announces itself, and so may get wrong.
//!
//! The usual call writes only entries that are marked as [`VACANT`]. Any other is a reason to look closely: at
//! what is in the way, and at the memory that the block lies in.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::tables::{
    HALF_BIT, PAGE_BITS, PAGED_LARGE, SIZE_PART_BELOW_LARGE, WATCHED_BELOW_LARGE,
};

use super::{COARSEST_BITS, Code, Paged, Sheet, is_long_enough};
use crate::heap::shadow::entry::{Block, Entries, EntryId, Found, SPARE};
use crate::heap::shadow::sparse::WINDOW_BYTES;

const PAGE_BYTES: usize = 1 << PAGE_BITS;
/// Two blocks can share an entry only if they start less than this far apart.
const REACH_OF_ENTRIES: usize = (1 + SPARE) << COARSEST_BITS;
/// The memory counts for nothing else, and no sheet has a block there. Readers pass over it as a part of a size,
/// none of which has this value.
const VACANT: u32 = 1 << HALF_BIT | (PAGED_LARGE - SIZE_PART_BELOW_LARGE);

/// Where a new block's entry may go.
#[derive(Clone, Copy)]
pub(in crate::heap) struct Vacancy {
    entries: &'static Entries,
    tag: u32,
}

impl Vacancy {
    #[inline(always)]
    pub(in crate::heap) fn fill(self, block: Block) -> EntryId {
        Code::write(self.entries, self.tag, block)
    }
}

/// A block that was in the table a moment ago.
pub(in crate::heap) struct Held {
    entries: &'static Entries,
    pub(in crate::heap) found: Found<'static>,
}

impl Held {
    #[inline(always)]
    pub(in crate::heap) fn remove(&self) {
        used_by(self.entries, self.found.block.size).iter().for_each(|entry| entry.store(VACANT, Relaxed));
    }

    /// Removes it, unless another thread has.
    pub(in crate::heap) fn take(&self) -> bool {
        let is_its =
            |value: u32| value >> 8 == self.found.block.cell && (value | 1 << HALF_BIT) & 0xff != VACANT;
        let is_ours =
            self.entries[0].fetch_update(Relaxed, Relaxed, |value| is_its(value).then_some(0)).is_ok();
        if is_ours {
            self.remove();
        }
        is_ours
    }
}

/// The entries of a block of this size, with repeats for a small one: a branch would often be mispredicted.
#[inline(always)]
fn used_by(entries: &Entries, size: usize) -> [&AtomicU32; 1 + SPARE] {
    let step = usize::from(size >= (PAGED_LARGE - WATCHED_BELOW_LARGE) as usize);
    [&entries[0], &entries[step], &entries[2 * step]]
}

impl Sheet {
    #[inline(always)]
    fn held(self, address: usize) -> Option<Held> {
        let (entries, tag) = self.place(address)?;
        Some(Held { entries, found: Code::read(entries, tag).filter(|found| found.block.cell != 0)? })
    }

    fn downwards(self) -> impl Iterator<Item = Self> + Clone {
        core::iter::successors(Some(self), |sheet| sheet.below())
    }

    /// The granules that a range within its page touches, with their entries.
    fn granules(self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &'static Entries)> {
        let bytes = 1 << self.granule_bits();
        let starts = (range.start & !(bytes - 1)..range.end).step_by(bytes);
        starts.filter_map(move |start| Some((start..start + bytes, self.place(start)?.0)))
    }
}

impl Paged {
    /// The usual case of [`Self::vacate`]. It makes no call, and `None` proves nothing.
    #[inline(always)]
    pub(in crate::heap) fn vacancy_quickly(&self, address: usize, size: usize) -> Option<Vacancy> {
        let sheet = Self::top_sheet(self.top_sheets.by_shortcut(address)?)?;
        let (entries, tag) = sheet.place(address)?;
        let is_vacant = is_long_enough(sheet.granule_bits(), size)
            && used_by(entries, size).iter().all(|entry| entry.load(Relaxed) == VACANT);
        is_vacant.then_some(Vacancy { entries, tag })
    }

    /// Makes room for a block. `evict` gets those that overlap its start, and must take them. Also returns
    /// whether that took a new sheet.
    pub(in crate::heap) fn vacate(
        &self,
        address: usize,
        size: usize,
        evict: &mut dyn FnMut(usize, Held),
    ) -> Option<(Vacancy, bool)> {
        let (size, page) = (size.max(1), address & !(PAGE_BYTES - 1));
        let near = address.saturating_sub(REACH_OF_ENTRIES).max(page)..address + size.min(REACH_OF_ENTRIES);
        self.each_in(near, &mut |start, held| {
            if start + held.found.block.size.max(1) > address {
                evict(start, held);
            }
        });
        let before = self.sheet_at(address).map(Sheet::granule_bits);
        let sheet = self.fitting_sheet(address, size)?;
        let (entries, tag) = sheet.place(address)?;
        Some((Vacancy { entries, tag }, before != Some(sheet.granule_bits())))
    }

    /// Lets the usual call use those parts of a page in which every byte `is_settled`.
    pub(in crate::heap) fn mark_vacant(&self, page: usize, is_settled: impl Fn(usize) -> bool) {
        let Some(sheet) = self.sheet_at(page) else { return };
        let mark = |entry: &AtomicU32| _ = entry.compare_exchange(0, VACANT, Relaxed, Relaxed);
        for (granule, [entry, spares @ ..]) in sheet.granules(page..page + PAGE_BYTES) {
            // A coarser sheet's blocks start where a granule of this one does.
            let is_below = sheet.downwards().skip(1).any(|lower| lower.held(granule.start).is_some());
            if is_settled(granule.start) && is_settled(granule.end - 1) && !is_below {
                mark(entry);
            }
            if granule.end == page + PAGE_BYTES {
                spares.iter().for_each(mark);
            }
        }
    }

    /// Takes back [`Self::mark_vacant`] for a range that has no blocks left.
    pub(in crate::heap) fn unmark(&self, range: Range<usize>) {
        self.each_page(range, |top, part| {
            for (_, [entry, ..]) in
                top.granules(part).filter(|(_, [entry, ..])| entry.load(Relaxed) == VACANT)
            {
                let _ = entry.compare_exchange(VACANT, 0, Relaxed, Relaxed);
            }
        });
    }

    fn sheet_at(&self, address: usize) -> Option<Sheet> {
        Self::top_sheet(self.top_sheets.by_tree(address)?)
    }

    /// The usual case of [`Self::held`]. It makes no call, and `None` proves nothing.
    #[inline(always)]
    pub(in crate::heap) fn held_quickly(&self, address: usize) -> Option<Held> {
        Self::top_sheet(self.top_sheets.by_shortcut(address)?)?.held(address)
    }

    pub(in crate::heap) fn held(&self, address: usize) -> Option<Held> {
        self.sheet_at(address)?.downwards().find_map(|sheet| sheet.held(address))
    }

    /// Whether any block has ever started in the same page as `address`.
    #[inline(always)]
    pub(in crate::heap) fn has_page(&self, address: usize) -> bool {
        self.sheet_at(address).is_some()
    }

    /// The same for its [`WINDOW_BYTES`].
    pub(in crate::heap) fn has_window(&self, address: usize) -> bool {
        self.top_sheets.by_tree(address).is_some()
    }

    /// Visits the blocks that start in `range`, in no order.
    pub(in crate::heap) fn each_in(&self, range: Range<usize>, visit: &mut dyn FnMut(usize, Held)) {
        self.each_page(range, |top, part| {
            for sheet in top.downwards() {
                for (granule, [entry, ..]) in sheet.granules(part.clone()) {
                    let start =
                        granule.start + (entry.load(Relaxed) as usize >> HALF_BIT & 1) * granule.len() / 2;
                    if let Some(held) = sheet.held(start).filter(|_| part.contains(&start)) {
                        visit(start, held);
                    }
                }
            }
        });
    }

    /// Visits each page that has a sheet, with its part of `range`.
    fn each_page(&self, range: Range<usize>, mut visit: impl FnMut(Sheet, Range<usize>)) {
        let mut from = range.start;
        while from < range.end {
            let step = if self.has_window(from) { PAGE_BYTES } else { WINDOW_BYTES };
            let to = (from + 1).next_multiple_of(step).min(range.end);
            if let Some(top) = self.sheet_at(from) {
                visit(top, from..to);
            }
            from = to;
        }
    }
}
