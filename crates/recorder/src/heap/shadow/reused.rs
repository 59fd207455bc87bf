//! Which bytes a counted block has ever covered, for a leak scan of a heap that has older blocks too.
//!
//! Those are in no table, so all the rest of the heap has to count as roots. What is marked here holds none
//! of them, only what freed blocks have left behind.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::tables::REUSED_BYTES;

use super::sparse::Sparse;

const WORD_COVERS: usize = REUSED_BYTES * u64::BITS as usize;
/// Allocators give a larger block's pages back when it is freed, and it may never be touched.
const LARGEST_BLOCK: usize = 32 << 20;

pub(super) struct Reused(Sparse<AtomicU64, { WORD_COVERS.ilog2() }>);

impl Reused {
    pub(super) const fn new() -> Self {
        Self(Sparse::new())
    }

    pub(super) fn address(&self) -> u64 {
        self.0.address()
    }

    #[inline(never)]
    pub(super) fn mark(&self, mut address: usize, bytes: usize) -> Option<()> {
        let end = address + if bytes <= LARGEST_BLOCK { bytes } else { 0 };
        while address < end {
            let last = (address | (WORD_COVERS - 1)).min(end - 1);
            let bit = |address: usize| address % WORD_COVERS / REUSED_BYTES;
            let bits = (u64::MAX << bit(address)) & (u64::MAX >> (63 - bit(last)));
            // SAFETY: an element of a `Sparse` is permanent, and valid as zeros.
            let word = unsafe { self.0.by_shortcut(address).or_else(|| self.0.make(address))?.as_ref() };
            if word.load(Relaxed) & bits != bits {
                word.fetch_or(bits, Relaxed);
            }
            address = last + 1;
        }
        Some(())
    }
}
