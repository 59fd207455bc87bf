//! Which pointers between Python's objects stand for references.

use super::words::{Word, Words};

/// An object starts at most this far into its block, after the garbage collector's links and its dictionary.
pub(super) const MOST_BYTES_BEFORE_OBJECT: u64 = 32;
/// The link to the previous object has flags in these bits.
const FLAGS: u64 = 3;

/// The garbage collector keeps all containers in doubly linked lists. A neighbour there is no holder.
pub(super) fn is_list_link(Word { place, value, .. }: Word, words: &Words) -> bool {
    let leads_to = |from: u64, to: u64| words.value_at(from).is_some_and(|back| back & !FLAGS == to);
    leads_to(value + 8, place) || leads_to(value & !FLAGS, place.wrapping_sub(8))
}
