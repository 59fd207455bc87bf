//! How long freed blocks lived, counted in buckets.

use super::SLOT_WORDS;

const SECOND: u64 = 1_000_000_000;
const HOUR: u64 = 3_600 * SECOND;

/// The longest life in each bucket. No run outlasts the last.
pub const EDGES_NS: [u64; 2 * PER_SLOT] = [
    1_000,
    10_000,
    100_000,
    1_000_000,
    10_000_000,
    100_000_000,
    SECOND,
    10 * SECOND,
    60 * SECOND,
    600 * SECOND,
    HOUR,
    10 * HOUR,
    100 * HOUR,
    1_000_000 * HOUR,
];

/// A slot has its key, and then this many buckets.
pub const PER_SLOT: usize = SLOT_WORDS - 1;

/// The blocks of a site that the turn's thread freed, in some neighbouring buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifetimes {
    pub site: u32,
    /// A multiple of [`PER_SLOT`].
    pub first_bucket: u32,
    pub blocks: [u64; PER_SLOT],
}

impl Lifetimes {
    pub(crate) fn since(mut self, earlier: Self) -> Option<Self> {
        for (now, then) in self.blocks.iter_mut().zip(earlier.blocks) {
            *now = now.checked_sub(then)?;
        }
        Some(self)
    }
}

#[inline(always)]
pub fn bucket_of(life_ns: u64) -> usize {
    EDGES_NS.iter().position(|&edge| life_ns <= edge).unwrap_or(EDGES_NS.len() - 1)
}
