//! What a scan knows of Python's objects.

use std::ops::Range;

use super::words::{Word, Words};

/// An object starts at most this far into its block, after the garbage collector's links and its dictionary.
pub(super) const MOST_BYTES_BEFORE_OBJECT: u64 = 32;
/// The first object is made before the recorder has stepped in. Its pointers lie within this many bytes.
pub(super) const FIRST_OBJECT_BYTES: u64 = 64;
/// The counts of references that make an object immortal: 3.14's is the first, and 3.12's the last.
pub(super) const IMMORTAL_COUNTS: Range<u64> = 3 << 30..1 << 32;
/// The link to the previous object has flags in these bits.
const FLAGS: u64 = 3;

/// For a block's first word. The interpreter never frees such an object, on purpose.
pub(super) fn says_immortal(word: Word) -> bool {
    word.value == IMMORTAL_COUNTS.start || word.value == IMMORTAL_COUNTS.end - 1
}

/// The garbage collector keeps all containers in doubly linked lists. A neighbour there is no holder.
pub(super) fn is_list_link(Word { place, value, .. }: Word, words: &Words) -> bool {
    let leads_to = |from: u64, to: u64| words.value_at(from).is_some_and(|back| back & !FLAGS == to);
    leads_to(value + 8, place) || leads_to(value & !FLAGS, place.wrapping_sub(8))
}
