//! Resident pages, by what they are for and by whether other processes have them too.

use std::ops::{AddAssign, Index, IndexMut};

use crate::probes::smaps::Region;

/// `bytes` times `part / whole`, and 0 of nothing.
pub(super) fn fraction(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part)).checked_div(whole.into()).unwrap_or(0) as u64
}

/// Bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pages {
    pub(super) private: u64,
    pub(super) shared: u64,
    /// What `shared` counts for in this process.
    pub(super) share: u64,
}

impl Pages {
    pub(super) fn of(region: &Region) -> Self {
        let private = region.private.min(region.resident);
        Self {
            private,
            shared: region.resident - private,
            share: region.proportional.saturating_sub(private),
        }
    }

    pub(super) fn resident(self) -> u64 {
        self.private + self.shared
    }

    /// What they add to the process's memory.
    pub(super) fn own(self) -> u64 {
        self.private + self.share
    }

    /// Takes away up to so many bytes of each kind, and gives what was taken.
    pub(super) fn split_off(&mut self, private: u64, shared: u64) -> Self {
        let (private, shared) = (private.min(self.private), shared.min(self.shared));
        let share = fraction(self.share, shared, self.shared);
        *self =
            Self { private: self.private - private, shared: self.shared - shared, share: self.share - share };
        Self { private, shared, share }
    }

    /// Private pages go first. Returns how many bytes went.
    pub(super) fn shrink(&mut self, bytes: u64) -> u64 {
        self.split_off(bytes, bytes.saturating_sub(self.private)).resident()
    }
}

impl AddAssign for Pages {
    fn add_assign(&mut self, more: Self) {
        self.private += more.private;
        self.shared += more.shared;
        self.share += more.share;
    }
}

/// The parts, but for `heap`: the kernel cannot tell that from the rest of the allocator's pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Allocator,
    Mappings,
    Stacks,
    Other,
    Files,
    Shared,
}

impl Use {
    /// Those that a forked child gets a copy of.
    pub(super) const ANONYMOUS: [Self; 4] = [Self::Allocator, Self::Mappings, Self::Stacks, Self::Other];
    pub(super) const OF_FILES: [Self; 2] = [Self::Files, Self::Shared];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Uses([Pages; 6]);

impl Uses {
    pub(super) fn anonymous(&self) -> Pages {
        let mut sum = Pages::default();
        Use::ANONYMOUS.into_iter().for_each(|purpose| sum += self[purpose]);
        sum
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.0.iter_mut().zip(more.0).for_each(|(pages, more)| *pages += more);
    }

    pub(super) fn without_shares(self) -> Self {
        Self(self.0.map(|pages| Pages { share: 0, ..pages }))
    }
}

impl Index<Use> for Uses {
    type Output = Pages;

    fn index(&self, purpose: Use) -> &Pages {
        &self.0[purpose as usize]
    }
}

impl IndexMut<Use> for Uses {
    fn index_mut(&mut self, purpose: Use) -> &mut Pages {
        &mut self.0[purpose as usize]
    }
}
