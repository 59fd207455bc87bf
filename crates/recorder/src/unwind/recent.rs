//! The sites of a thread's recent Python objects, by the innermost frame's place and its callers.
//!
//! Most objects come from a place that has just had others. They then need no frame numbered, no hash and no table
//! of sites, and the chain of frames stays as it is.

use core::ptr::NonNull;

use super::{HotSite, Site};
use crate::collections::spread;
use crate::memory;
use crate::python::Spot;

const PLACE_BITS: u32 = 9;

#[repr(C, align(64))]
struct Place {
    spot: Spot,
    hot: HotSite,
}

/// Each spot has one place, and the newest keeps it.
pub(super) struct Recent(NonNull<Place>);

impl Recent {
    pub(super) fn new() -> Option<Self> {
        memory::permanent(size_of::<Place>() << PLACE_BITS).map(|start| Self(start.cast()))
    }

    #[inline(always)]
    fn place(&self, spot: Spot) -> *mut Place {
        self.0.as_ptr().wrapping_add((spread(spot.digest()) >> (u64::BITS - PLACE_BITS)) as usize)
    }

    /// It lasts until the next [`Self::keep`].
    #[inline(always)]
    pub(super) fn find(&self, spot: Spot) -> Option<NonNull<HotSite>> {
        let place = self.place(spot);
        // SAFETY: the places are permanent. Zeros are a spot that no thread is ever at.
        unsafe { ((*place).spot == spot).then(|| NonNull::new_unchecked(&raw mut (*place).hot)) }
    }

    pub(super) fn keep(&mut self, spot: Spot, site: NonNull<Site>) {
        if self.find(spot).is_none() {
            // SAFETY: the places are permanent.
            unsafe { self.place(spot).write(Place { spot, hot: HotSite::new(site) }) };
        }
    }
}
