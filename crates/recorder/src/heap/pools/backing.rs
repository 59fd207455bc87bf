//! The memory that a pool is carved from, which must not count beside the pool's blocks.
//!
//! A counted block that turns out to hold a pool is counted as freed then. It stays in the shadow table without
//! a cell, so that its real free frees the pool. For a mapping, the collector is told. Either takes a search, so
//! memory for which that has been done is noted as *settled*.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use heaplapse_shm::layout::tables::PAGE_BITS;
use heaplapse_shm::session::option;
use heaplapse_shm::slot::{Mapping, Slot};

use crate::config;
use crate::heap::Counts;
use crate::heap::shadow::{FLAT_BYTES, Located, Sparse, WINDOW_BYTES};
use crate::journal::Journal;
use crate::process::LOCAL;

pub(super) const PAGE_BYTES: usize = 1 << PAGE_BITS;
/// No two blocks of `malloc` that can hold a pool share this many aligned bytes.
const GRANULE: usize = 16;
const WORD_BYTES: usize = GRANULE * u64::BITS as usize;
/// A block with no more than this beside what is announced is that very block, with a header or padding.
const WRAPPER_BYTES: usize = 64;
/// In [`Page::reach`]: no counted block has any of the page.
const UNBACKED: usize = 1;

#[repr(C)]
struct Page {
    /// A bit for each granule.
    settled: [AtomicU64; PAGE_BYTES / WORD_BYTES],
    /// Where the pool's block ends that has the page's last byte. It spares the next page its search.
    reach: AtomicUsize,
}

pub(super) struct Settled(Sparse<Page, PAGE_BITS>);

impl Settled {
    pub(super) const fn new() -> Self {
        Self(Sparse::new())
    }

    pub(super) fn holds(&self, address: usize) -> bool {
        self.page(address).is_some_and(|page| page.holds(address))
    }

    fn page(&self, address: usize) -> Option<&'static Page> {
        // SAFETY: an element of a `Sparse` is permanent, and valid as zeros.
        self.0.by_tree(address).map(|page| unsafe { page.as_ref() })
    }

    fn make(&self, address: usize) -> Option<&'static Page> {
        self.page(address).or_else(|| self.0.make(address).and_then(|_| self.page(address)))
    }

    pub(super) fn forget(&self, range: Range<usize>) {
        let mut from = range.start;
        while from < range.end {
            let Some(page) = self.page(from) else {
                from = (from + 1).next_multiple_of(WINDOW_BYTES);
                continue;
            };
            let next = (from + 1).next_multiple_of(PAGE_BYTES);
            // Looking first leaves the pages of a table that was never used unwritten.
            for (word, mask) in
                page.bits(from..next.min(range.end)).filter(|(word, _)| word.load(Relaxed) != 0)
            {
                word.fetch_and(!mask, Relaxed);
            }
            if next <= range.end && page.reach.load(Relaxed) != 0 {
                page.reach.store(0, Relaxed);
            }
            from = next;
        }
    }
}

impl Page {
    #[inline(always)]
    fn holds(&self, address: usize) -> bool {
        self.settled[address % PAGE_BYTES / WORD_BYTES].load(Relaxed) >> (address / GRANULE % 64) & 1 != 0
    }

    /// Of the granules that `range` touches, which lies in this page.
    fn bits(&self, range: Range<usize>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let words = (range.start / WORD_BYTES..range.end.div_ceil(WORD_BYTES))
            .filter(move |_| range.start < range.end);
        words.map(move |word| {
            let first = range.start.saturating_sub(word * WORD_BYTES) / GRANULE;
            let end = (range.end - word * WORD_BYTES).min(WORD_BYTES).div_ceil(GRANULE);
            (&self.settled[word % self.settled.len()], (u64::MAX << first) & (u64::MAX >> (64 - end)))
        })
    }

    fn settle(&self, range: Range<usize>) {
        self.bits(range).for_each(|(word, mask)| _ = word.fetch_or(mask, Relaxed));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backing {
    WasSettled,
    IsNewlySettled,
    /// The program announces what `malloc`, or a patched allocator, has counted already.
    IsTheBlock,
}

/// Makes sure that the memory of an announced block counts for nothing else. `None` if recording has stopped.
#[inline(always)]
pub(super) fn settle(
    address: usize,
    size: usize,
    heap: &mut Counts,
    journal: &mut Journal,
) -> Option<Backing> {
    // The usual wrapper, which comes here at every call.
    if heap.is_newest(address)
        && LOCAL
            .shadow
            .find(address)
            .is_some_and(|found| is_wrapped(found.block.size, size) && found.block.cell != 0)
    {
        return Some(Backing::IsTheBlock);
    }
    settle_by_search(address, size, heap, journal)
}

fn is_wrapped(counted: usize, announced: usize) -> bool {
    counted <= announced + WRAPPER_BYTES
}

#[inline(never)]
fn settle_by_search(
    address: usize,
    size: usize,
    heap: &mut Counts,
    journal: &mut Journal,
) -> Option<Backing> {
    let settled = &LOCAL.shadow.pools.settled;
    if settled.holds(address) {
        return Some(Backing::WasSettled);
    }
    let whole = address & !(PAGE_BYTES - 1)..(address | (PAGE_BYTES - 1)) + 1;
    let pool = match search(address, size, whole.start) {
        Search::Pool(range) => Some(range),
        Search::Counted(block) if is_wrapped(block.found.block.size, size) => {
            return Some(Backing::IsTheBlock);
        }
        Search::Counted(block) => {
            if let Some(taken) = LOCAL.shadow.taken(&block.found).filter(|_| block.found.disown()) {
                // It was not short-lived, whichever block is the newest.
                heap.freed(taken, usize::MAX, journal);
            }
            Some(certain_part(&block))
        }
        Search::Nothing => None,
    };
    let page = settled.make(address)?;
    page.settle(address..address + 1);
    if let Some(pool) = pool {
        page.settle(pool.start.max(whole.start)..pool.end.min(whole.end));
        if pool.end >= whole.end {
            page.reach.store(pool.end, Relaxed);
        }
    } else if LOCAL.shadow.last_in(whole.clone()).is_none() {
        let page_start = whole.start as u64;
        page.settle(whole);
        page.reach.store(UNBACKED, Relaxed);
        if config::wants(option::MAPPINGS) {
            let sequence = LOCAL.mapping_sequence.fetch_add(1, Relaxed) + 1;
            journal.open(Slot::Mapping(Mapping::pool_at(sequence, page_start)))?;
        }
    }
    Some(Backing::IsNewlySettled)
}

enum Search {
    /// A block that is known to hold a pool.
    Pool(Range<usize>),
    Counted(Located<'static>),
    Nothing,
}

fn certain_part(block: &Located) -> Range<usize> {
    block.start + block.doubt..block.start + block.found.block.size
}

/// Blocks do not overlap, so only the last that starts before `address` can hold it.
fn search(address: usize, size: usize, page: usize) -> Search {
    // These bytes may be the end of one chunk, and share their entry of the flat table with the next.
    let may_be_tail = address % FLAT_BYTES + size <= FLAT_BYTES / 4;
    let nearest = match LOCAL.shadow.last_in(page..address + 1) {
        Some(block) if may_be_tail && block.doubt > 0 && address < block.start + FLAT_BYTES => {
            let earlier = LOCAL.shadow.last_in(page..block.start).or_else(|| last_before(page));
            earlier.filter(|it| address < it.start + it.doubt + it.found.block.size).or(Some(block))
        }
        nearest => nearest,
    };
    let before = page.checked_sub(1).and_then(|last| LOCAL.shadow.pools.settled.page(last));
    let nearest = match (nearest, before.map_or(0, |before| before.reach.load(Relaxed))) {
        (Some(block), _) => Some(block),
        (None, UNBACKED) => None,
        (None, reach) if reach > address => return Search::Pool(page..reach),
        (None, _) => last_before(page),
    };
    match nearest.filter(|block| address < block.start + block.found.block.size + block.doubt / 2) {
        Some(block) if block.found.is_watched => Search::Nothing,
        Some(block) if block.found.block.cell == 0 => Search::Pool(certain_part(&block)),
        // Its entries were read while its owner was writing them.
        Some(block) if super::plausible(block.found.block) != block.found.block => Search::Nothing,
        Some(block) => Search::Counted(block),
        None => Search::Nothing,
    }
}

fn last_before(mut end: usize) -> Option<Located<'static>> {
    // No block is larger than the heap has ever been, and that is known to well within this.
    let lowest = end.saturating_sub(2 * LOCAL.total.peak() as usize + WINDOW_BYTES);
    while end > lowest {
        if !LOCAL.shadow.has_window(end - 1) {
            end = (end - 1) & !(WINDOW_BYTES - 1);
        } else if let Some(block) = LOCAL.shadow.last_in(end - PAGE_BYTES..end) {
            return Some(block);
        } else {
            end -= PAGE_BYTES;
        }
    }
    None
}
