//! A lane's sites, by the hashes of their stacks, and the notes that define them.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::flag;
use heaplapse_shm::note::Note;
use heaplapse_shm::slot::{FIRST_SITE, MAX_SITES, MERGED_SITE};

use crate::collections::{List, Table};
use crate::heap::{INLINE_BUCKETS, OpenSlots};
use crate::journal::Journal;
use crate::process::{self, LOCAL};
use crate::{config, memory};

/// One whole stack, as one lane knows it.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Site {
    /// The present thread's cell for each small size bucket, or 0.
    pub(crate) cells: [u32; INLINE_BUCKETS],
    pub(crate) number: u32,
    pub(super) walks: u32,
    /// The half of the stack's hash that is not its key.
    fingerprint: u64,
}

impl Site {
    /// One whose number needs no note.
    pub(super) fn fixed(number: u32) -> Option<NonNull<Self>> {
        memory::keep(Self { number, ..Self::default() }).map(NonNull::from)
    }
}

/// A site as the usual path finds it, with its open slots at hand.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct HotSite {
    pub(crate) slots: OpenSlots,
    pub(crate) site: NonNull<Site>,
}

impl HotSite {
    pub(super) fn new(site: NonNull<Site>) -> Self {
        Self { slots: OpenSlots::default(), site }
    }
}

/// 128 bits of hash over a stack's frames: two stacks of a run never share them in practice.
#[derive(Clone, Copy)]
pub(crate) struct StackHash {
    pub(crate) key: u64,
    pub(crate) fingerprint: u64,
}

/// What all lanes share.
pub(crate) struct Sites {
    made: AtomicU32,
}

impl Sites {
    pub(crate) const fn new() -> Self {
        Self { made: AtomicU32::new(0) }
    }
}

/// Whether further stacks go to the merged site.
pub(crate) fn has_no_room_for_sites() -> bool {
    let most = config::get().map_or(0, |config| config.session.max_stacks.min(MAX_SITES / 2));
    LOCAL.sites.made.load(Relaxed) >= most || LOCAL.cells.is_crowded()
}

pub(super) struct KnownSites {
    by_key: Table<NonNull<Site>>,
    /// Sites are cut from a run of them, which spares the arena's atomics.
    unused: &'static mut [Site],
    merged: NonNull<Site>,
    /// The frames of the site that was defined last, which the next one builds on. Outermost first.
    previous: List<u32>,
}

impl KnownSites {
    pub(super) fn new() -> Option<Self> {
        let merged = Site::fixed(MERGED_SITE)?;
        Some(Self { by_key: Table::default(), unused: &mut [], merged, previous: List::default() })
    }

    /// An error is the hash to define it with.
    #[inline(always)]
    pub(super) fn find(&self, hash: StackHash) -> Result<NonNull<Site>, StackHash> {
        // Odd, so never 0.
        let mut key = hash.key | 1;
        loop {
            match self.by_key.get(key) {
                // SAFETY: sites are permanent and this lane's own.
                Some(site) if unsafe { site.as_ref() }.fingerprint == hash.fingerprint => return Ok(site),
                Some(_) => key = key.wrapping_add(2),
                None => return Err(StackHash { key, ..hash }),
            }
        }
    }

    /// The stack is `outer`, outermost first, and below that `inner`, innermost first.
    pub(super) fn define(
        &mut self,
        hash: StackHash,
        outer: &[u32],
        inner: &[u32],
        journal: &mut Journal,
    ) -> Option<NonNull<Site>> {
        if has_no_room_for_sites() {
            process::raise(flag::STACKS_MERGED);
            return Some(self.merged);
        }
        let number = FIRST_SITE + LOCAL.sites.made.fetch_add(1, Relaxed);
        self.announce(number, outer, inner, journal)?;
        if self.unused.is_empty() {
            let count = self.by_key.len().clamp(8, 256);
            let start = memory::permanent(count * size_of::<Site>())?;
            // SAFETY: the memory is fresh, permanent and aligned, and zeros are a valid site.
            self.unused = unsafe { core::slice::from_raw_parts_mut(start.as_ptr().cast(), count) };
        }
        let site = self.unused.split_off_first_mut()?;
        (site.number, site.fingerprint) = (number, hash.fingerprint);
        let site = NonNull::from(site);
        self.by_key.insert(hash.key, site).map(|()| site)
    }

    fn announce(&mut self, number: u32, outer: &[u32], inner: &[u32], journal: &mut Journal) -> Option<()> {
        let outer_kept = common_start(outer, &self.previous);
        let inner_kept = if outer_kept == outer.len() {
            inner.iter().rev().zip(&self.previous[outer_kept..]).take_while(|(new, old)| new == old).count()
        } else {
            0
        };
        let kept = outer_kept + inner_kept;
        self.previous.truncate(kept);
        let mut fresh = inner[..inner.len() - inner_kept].iter().chain(outer[outer_kept..].iter().rev());
        fresh.try_for_each(|&frame| self.previous.push(frame))?;
        // The note has them innermost first.
        let fresh = &mut self.previous[kept..];
        // SAFETY: any `u32` is four valid bytes.
        let frames = unsafe { core::slice::from_raw_parts(fresh.as_ptr().cast(), size_of_val(fresh)) };
        journal.note(Note::Site { site: number.into(), kept: kept as u64, frames })?;
        fresh.reverse();
        Some(())
    }
}

/// The length of what both start with. Most of a deep stack is the same as last time, so it takes strides.
fn common_start(first: &[u32], second: &[u32]) -> usize {
    const STRIDE: usize = 8;
    let strides = first.as_chunks::<STRIDE>().0.iter().zip(second.as_chunks::<STRIDE>().0);
    let start = STRIDE * strides.take_while(|(first, second)| first == second).count();
    start + first[start..].iter().zip(&second[start..]).take_while(|(first, second)| first == second).count()
}
