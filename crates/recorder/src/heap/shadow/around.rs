//! Finding a counted block by an address inside it, which is how a pool's memory is told from any other.

use core::ops::Range;

use heaplapse_shm::layout::tables::FLAT_BITS;

use super::Shadow;
use super::entry::Found;
use super::flat::Place;

/// An entry of the flat table stands for this many bytes.
pub(in crate::heap) const FLAT_BYTES: usize = 1 << FLAT_BITS;

pub(in crate::heap) struct Located<'a> {
    /// The lowest that it can be.
    pub(in crate::heap) start: usize,
    /// The block may start this much later, since the flat table does not know.
    pub(in crate::heap) doubt: usize,
    pub(in crate::heap) found: Found<'a>,
}

impl Shadow {
    /// The block that starts last in `range`, which lies in one page.
    pub(in crate::heap) fn last_in(&self, range: Range<usize>) -> Option<Located<'_>> {
        let in_flat = |granule: usize| {
            let start = granule * FLAT_BYTES;
            let found =
                self.flat.by_shortcut(start).or_else(|| self.flat.by_tree(start)).and_then(Place::read)?;
            (!found.is_empty()).then_some(Located { start, doubt: FLAT_BYTES / 2, found })
        };
        let granules = range.start / FLAT_BYTES..range.end.div_ceil(FLAT_BYTES);
        let mut last = self.flat.by_tree(range.start).and_then(|_| granules.rev().find_map(in_flat));
        self.paged.each_in(range, &mut |start, held| {
            if last.as_ref().is_none_or(|last| last.start < start) {
                last = Some(Located { start, doubt: 0, found: held.found });
            }
        });
        last
    }

    /// Whether any block has ever started in the same window as `address`.
    pub(in crate::heap) fn has_window(&self, address: usize) -> bool {
        self.flat.by_tree(address).is_some() || self.paged.has_window(address)
    }
}
