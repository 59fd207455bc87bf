//! Counting the blocks of an allocator that is not the process's `malloc`, and that may choose their sites itself.

use core::ptr::NonNull;

use super::Resized;
use super::shadow::{Block, EntryId};
use crate::arch::Caller;
use crate::journal::Journal;
use crate::lane::{self, Work};
use crate::leaks::Resizing;
use crate::process::LOCAL;
use crate::unwind::{Site, Stacks};

/// One call of such an allocator.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) size: usize,
    /// The least distance between the starts of two of its blocks.
    pub(crate) spacing: usize,
    pub(crate) caller: Caller,
}

impl Request {
    /// Runs `real`, which returns a block or 0, and counts that at `site`.
    #[inline(always)]
    pub(crate) fn allocate(
        self,
        site: impl FnOnce(&mut Stacks, &mut Journal) -> Option<NonNull<Site>>,
        real: impl FnOnce() -> usize,
    ) -> usize {
        let Some(mut entered) = lane::enter_for(self.caller) else { return real() };
        let work = &mut *entered;
        let site = site(&mut work.stacks, &mut work.journal);
        let address = entered.serve(self.caller, real);
        self.count(&mut entered, site, address);
        address
    }

    /// Runs `real`, which resizes the block at `old`, or makes one if that is 0.
    #[inline(always)]
    pub(crate) fn resize(
        self,
        old: usize,
        site: impl FnOnce(&mut Stacks, &mut Journal) -> Option<NonNull<Site>>,
        real: impl FnOnce() -> Resized,
    ) -> usize {
        let put_back = |block| _ = self.put(old, block);
        let Some(mut entered) = lane::enter_for(self.caller) else {
            return super::resize_uncounted(old, real, put_back).address();
        };
        let _resizing = Resizing::begin(entered.lane);
        let work = &mut *entered;
        let site = site(&mut work.stacks, &mut work.journal);
        let block = LOCAL.shadow.take(old);
        let result = entered.serve(self.caller, real);
        super::settle(&mut entered, old, block, &result, put_back);
        self.count(&mut entered, site, result.address());
        result.address()
    }

    #[inline(always)]
    fn put(self, address: usize, block: Block) -> Option<EntryId> {
        LOCAL.shadow.put_spaced(address, block, self.spacing)
    }

    #[inline(always)]
    fn count(self, work: &mut Work, site: Option<NonNull<Site>>, address: usize) {
        if address != 0
            && let Some(site) = site
        {
            work.heap.allocated_by(
                site,
                address,
                self.size,
                &mut work.journal,
                #[inline(always)]
                move |block| self.put(address, block),
            );
        }
    }
}

/// [`super::release`] for the usual case, and a block of such an allocator. It makes no call. Returns `false`,
/// having changed nothing, where there is more to do.
#[inline(always)]
pub(crate) fn try_release_spaced(address: usize) -> bool {
    let Some(found) = LOCAL.shadow.find_spaced_quickly(address) else { return address == 0 };
    let is_counted = !found.is_watched
        && lane::try_enter().is_some_and(|mut entered| entered.heap.try_freed(found.block, address));
    if is_counted {
        found.remove();
    }
    is_counted
}
