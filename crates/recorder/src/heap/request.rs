//! One call that asks an allocator for memory.

use core::ptr::NonNull;

use super::counts::Attempt;
use super::shadow::SMALL_BYTES;
use super::{Resized, Source};
use crate::arch::Caller;
use crate::hint::{as_it_is, rare};
use crate::journal::Journal;
use crate::lane::{self, Entered, Work};
use crate::leaks::Resizing;
use crate::process::LOCAL;
use crate::unwind::{HotSite, Site, Stacks};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) size: usize,
    pub(crate) source: Source,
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

    /// [`Self::allocate`] for the usual case, in which there is a `hot_site`. Where there is more to do, it leaves
    /// all to `otherwise`.
    #[inline(always)]
    pub(crate) fn allocate_or<F: FnOnce() -> usize>(
        self,
        hot_site: impl FnOnce(&Stacks) -> Option<NonNull<HotSite>>,
        real: F,
        otherwise: impl FnOnce(F) -> usize,
    ) -> usize {
        let Self { size, source, caller } = self;
        // The stack comes first, while the branch predictor still remembers the way here.
        if let Some(mut entered) = lane::try_enter_for(caller)
            && let Some(hot) = hot_site(&entered.stacks)
        {
            let address = entered.serve(caller, real);
            // All that is rare goes on by a jump, so that the hook has few registers to save. No table
            // has a place for 0, so a failure is among that.
            // SAFETY: no other site is looked for while the call has its lane.
            let hot = unsafe { &mut *hot.as_ptr() };
            if size >= SMALL_BYTES {
                rare();
                return match source {
                    Source::Malloc => finish_large::<true>(address, size, hot, entered),
                    Source::Other => finish_large::<false>(address, size, hot, entered),
                };
            }
            let attempt = entered.heap.try_allocated_again(
                hot,
                address,
                size,
                #[inline(always)]
                |block| LOCAL.shadow.put_quickly(source, address, block),
            );
            return finish(attempt, address, size, hot, entered, source);
        }
        otherwise(real)
    }

    /// Runs `real`, which resizes the block at `old`, or makes one if that is 0.
    #[inline(always)]
    pub(crate) fn resize(
        self,
        old: usize,
        site: impl FnOnce(&mut Stacks, &mut Journal) -> Option<NonNull<Site>>,
        real: impl FnOnce() -> Resized,
    ) -> usize {
        let put_back = move |block| _ = LOCAL.shadow.put(self.source, old, block);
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
    fn count(self, work: &mut Work, site: Option<NonNull<Site>>, address: usize) {
        if address != 0
            && let Some(site) = site
        {
            work.heap.allocated(self.source, site, address, self.size, &mut work.journal);
        }
    }
}

#[inline(never)]
fn rise(address: usize, mut entered: Entered) -> usize {
    let work = &mut *entered;
    work.heap.rise(&work.journal);
    // Or the caller would keep the address itself, and could not jump here.
    as_it_is(address)
}

#[inline(always)]
fn finish(
    attempt: Attempt,
    address: usize,
    size: usize,
    hot: &mut HotSite,
    entered: Entered,
    source: Source,
) -> usize {
    match attempt {
        Attempt::Counted => address,
        Attempt::Risen => rise(address, entered),
        Attempt::Failed => finish_allocation(address, size, hot, entered, source),
    }
}

#[inline(never)]
fn finish_large<const IS_MALLOC: bool>(
    address: usize,
    size: usize,
    hot: &mut HotSite,
    mut entered: Entered,
) -> usize {
    let source = if IS_MALLOC { Source::Malloc } else { Source::Other };
    let attempt = entered.heap.try_allocated_from(source, hot.site, address, size);
    finish(attempt, as_it_is(address), size, hot, entered, source)
}

#[inline(never)]
fn finish_allocation(
    address: usize,
    size: usize,
    hot: &mut HotSite,
    mut entered: Entered,
    source: Source,
) -> usize {
    match entered.heap.try_allocated_timed(source, hot.site, address, size) {
        Attempt::Counted => as_it_is(address),
        Attempt::Risen => rise(address, entered),
        Attempt::Failed => finish_allocation_slowly(address, size, hot, entered, source),
    }
}

#[inline(never)]
fn finish_allocation_slowly(
    address: usize,
    size: usize,
    hot: &mut HotSite,
    mut entered: Entered,
    source: Source,
) -> usize {
    let work = &mut *entered;
    if address != 0 {
        let put = move |block| LOCAL.shadow.put(source, address, block);
        work.heap.allocated_slowly(hot.site, address, size, &mut work.journal, put);
        work.heap.keep_slot(hot, size);
    }
    as_it_is(address)
}
