//! A paged table for blocks that the program announces itself, and so may get wrong.
//!
//! An entry is written only where none is in the way, and taken by one thread alone. So no call, however wrong,
//! makes a block be freed twice.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::tables::{HALF_BIT, PAGE_BITS, PAGED_LARGE, WATCHED_BELOW_LARGE};

use super::{COARSEST_BITS, Code, Paged, Sheet, is_long_enough};
use crate::heap::shadow::entry::{Block, Entries, EntryId, Found, SPARE};
use crate::heap::shadow::sparse::WINDOW_BYTES;
use crate::threads;

const PAGE_BYTES: usize = 1 << PAGE_BITS;
/// Two blocks can share an entry only if they start less than this far apart.
const REACH_OF_ENTRIES: usize = (1 + SPARE) << COARSEST_BITS;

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
    value: u32,
    pub(in crate::heap) found: Found<'static>,
}

impl Held {
    /// Removes it, unless another thread has. Its size must not stay behind, where it would look like a block.
    #[inline(always)]
    pub(in crate::heap) fn take(&self) -> bool {
        let used = used_by(self.entries, self.found.block.size);
        let is_ours =
            threads::is_alone() || used[0].compare_exchange(self.value, 0, Relaxed, Relaxed).is_ok();
        if is_ours {
            used.iter().for_each(|entry| entry.store(0, Relaxed));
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
        let value = entries[0].load(Relaxed);
        Some(Held { entries, value, found: Code::read(entries, tag).filter(|found| found.block.cell != 0)? })
    }

    #[inline(always)]
    fn downwards(self) -> impl Iterator<Item = Self> {
        core::iter::successors(Some(self), |sheet| sheet.below())
    }
}

impl Paged {
    /// The usual case of [`Self::vacate`]. It makes no call, and `None` proves nothing.
    #[inline(always)]
    pub(in crate::heap) fn vacancy_quickly(&self, address: usize, size: usize) -> Option<Vacancy> {
        let sheet = Self::top_sheet(self.top_sheets.by_shortcut(address)?)?;
        let (entries, tag) = sheet.place(address)?;
        let is_vacant = is_long_enough(sheet.granule_bits(), size)
            && used_by(entries, size).iter().fold(0, |any, entry| any | entry.load(Relaxed)) == 0
            && sheet.below().is_none_or(|below| below.downwards().all(|lower| lower.held(address).is_none()));
        is_vacant.then_some(Vacancy { entries, tag })
    }

    /// Makes room for a block. `evict` gets those that overlap its start, and must take them.
    pub(in crate::heap) fn vacate(
        &self,
        address: usize,
        size: usize,
        evict: &mut dyn FnMut(usize, Held),
    ) -> Option<Vacancy> {
        let (size, page) = (size.max(1), address & !(PAGE_BYTES - 1));
        let near = address.saturating_sub(REACH_OF_ENTRIES).max(page)..address + size.min(REACH_OF_ENTRIES);
        self.each_in(near, &mut |start, held| {
            if start + held.found.block.size.max(1) > address {
                evict(start, held);
            }
        });
        let (entries, tag) = self.fitting_sheet(address, size)?.place(address)?;
        Some(Vacancy { entries, tag })
    }

    #[inline(always)]
    pub(in crate::heap) fn held(&self, address: usize) -> Option<Held> {
        let place = self.top_sheets.by_shortcut(address).or_else(|| self.top_sheets.by_tree(address))?;
        Self::top_sheet(place)?.downwards().find_map(|sheet| sheet.held(address))
    }

    /// Whether any block has ever started in the same [`WINDOW_BYTES`] as `address`.
    pub(in crate::heap) fn has_window(&self, address: usize) -> bool {
        self.top_sheets.by_tree(address).is_some()
    }

    /// Visits the blocks that start in `range`, in no order.
    pub(in crate::heap) fn each_in(&self, range: Range<usize>, visit: &mut dyn FnMut(usize, Held)) {
        let mut from = range.start;
        while from < range.end {
            let Some(place) = self.top_sheets.by_tree(from) else {
                from = (from + 1).next_multiple_of(WINDOW_BYTES);
                continue;
            };
            let to = (from + 1).next_multiple_of(PAGE_BYTES).min(range.end);
            for sheet in Self::top_sheet(place).into_iter().flat_map(Sheet::downwards) {
                let granule = 1 << sheet.granule_bits();
                for first in (from & !(granule - 1)..to).step_by(granule) {
                    let Some(([entry, ..], _)) = sheet.place(first) else { continue };
                    let start = first + (entry.load(Relaxed) as usize >> HALF_BIT & 1) * granule / 2;
                    if let Some(held) = sheet.held(start).filter(|_| (from..to).contains(&start)) {
                        visit(start, held);
                    }
                }
            }
            from = to;
        }
    }
}
