//! Where small blocks from one hot stack are being counted.
//!
//! The way from a site to a slot leads through a cell, by three loads that wait for each other and may each miss the
//! cache. So its end is kept in the trie, right after the checks that were just read.

use heaplapse_shm::slot::bucket_of;

use super::shadow::SMALL_BYTES;
use crate::hint::rare;
use crate::journal::Counters;

const BUCKETS: usize = bucket_of(SMALL_BYTES - 1) + 1;

/// A count of a lane's turns. It stops at its highest, and nothing is kept from then on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TurnNumber(u32);

impl TurnNumber {
    pub(super) const FIRST: Self = Self(1);

    pub(super) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

#[derive(Clone, Copy)]
struct OpenSlot {
    slot: Counters,
    /// Times 256, as in an entry of the shadow table.
    cell: u32,
    turn: TurnNumber,
}

#[derive(Clone, Copy)]
pub(crate) struct OpenSlots([OpenSlot; BUCKETS]);

impl Default for OpenSlots {
    fn default() -> Self {
        Self([OpenSlot { slot: Counters::nowhere(), cell: 0, turn: TurnNumber(0) }; BUCKETS])
    }
}

impl OpenSlots {
    /// The cell for this size, and its slot in this turn.
    #[inline(always)]
    pub(super) fn get(&self, size: usize, turn: TurnNumber) -> Option<(u32, Counters)> {
        static WORDS_BEFORE: [u8; SMALL_BYTES] = {
            let (mut table, mut size) = ([0; SMALL_BYTES], 0);
            while size < SMALL_BYTES {
                table[size] = (bucket_of(size) * size_of::<OpenSlot>() / size_of::<u64>()) as u8;
                size += 1;
            }
            table
        };
        let Some(&words) = WORDS_BEFORE.get(size) else {
            rare();
            return None;
        };
        // SAFETY: the table has the place of an element for each size.
        let open = unsafe { &*self.0.as_ptr().cast::<u64>().add(words.into()).cast::<OpenSlot>() };
        if open.turn != turn {
            rare();
            return None;
        }
        // SAFETY: `keep` has made it so.
        unsafe { core::hint::assert_unchecked(open.cell.is_multiple_of(256)) };
        Some((open.cell >> 8, open.slot))
    }

    pub(super) fn keep(&mut self, size: usize, turn: TurnNumber, cell: u32, slot: Counters) {
        if size < SMALL_BYTES && turn != turn.next() {
            self.0[bucket_of(size)] = OpenSlot { slot, cell: cell << 8, turn };
        }
    }
}
