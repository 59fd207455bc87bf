//! Samples of the pages that a family shares. They tell how many were copied, and how much shared memory is in use,
//! at a cost that does not grow with the processes.

use std::ops::Range;

use super::pages::{Pages, fraction};
use super::reading::is_shared_memory;
use crate::ids::Pid;
use crate::probes::pagemap::{Page, Pagemap};
use crate::probes::smaps::{Region, Regions};

/// Copies at random places are then known to within 4% of what was shared, two times in three.
const PAGES: usize = 192;
/// Of mappings whose sizes are unknown, most may be empty.
const TRIES_FOR_EACH_PAGE: usize = 8;

/// Addresses whose pages were shared at the last look.
#[derive(Clone, Default)]
pub(super) struct Watch(Vec<u64>);

impl Watch {
    pub(super) fn after_reading(regions: &Regions) -> Option<Self> {
        let is_mostly_empty = |region: &Region| Pages::of(region).shared < region.bytes() / 16;
        let ranges = writable(regions).filter(|region| !is_mostly_empty(region));
        let pagemap = Pagemap::open(regions.task)?;
        let is_shared = |address: &u64| pagemap.page(*address) == Some(Page::Shared);
        Some(Self(spread(ranges, PAGES).into_iter().filter(is_shared).collect()))
    }

    /// For a child that has not been read, and for its parent: all that it has was shared at the fork.
    pub(super) fn after_fork(child: Pid) -> Option<Self> {
        let regions = Regions::without_sizes(child).ok()?;
        let pagemap = Pagemap::open(regions.task)?;
        let mut addresses = spread(writable(&regions), PAGES * TRIES_FOR_EACH_PAGE);
        addresses.retain(|&address| pagemap.page(address).is_some_and(Page::is_resident));
        let step = (addresses.len() / PAGES).max(1);
        Some(Self(addresses.into_iter().step_by(step).collect()))
    }

    /// How many of the pages are no longer shared, and how many are still there.
    pub(super) fn look(&mut self, pid: Pid) -> Option<(u64, u64)> {
        let pagemap = Pagemap::open(pid)?;
        let pages: Vec<_> = self.0.iter().map(|&address| pagemap.page(address)).collect::<Option<_>>()?;
        let mut states = pages.iter();
        self.0.retain(|_| states.next() == Some(&Page::Shared));
        let private = pages.iter().filter(|&&page| page == Page::Private).count() as u64;
        Some((private, private + self.0.len() as u64))
    }
}

/// How much of the first process's shared memory is resident in any of them. Relatives have it at the same addresses.
pub(super) fn shared_memory_in_use(pids: &[Pid]) -> Option<u64> {
    /// Neighbours cost no more to ask for than one page.
    const RUN: u64 = 8;
    /// With fewer runs that have any page, the sample says too little.
    const FEWEST_HITS: usize = 24;
    let regions = Regions::without_sizes(*pids.first()?).ok()?;
    let segments = regions.all.iter().filter(|region| is_shared_memory(region));
    let addresses = spread(segments.clone(), PAGES);
    let mut in_use = vec![0u64; addresses.len()];
    for pagemap in pids.iter().filter_map(|&pid| Pagemap::open(pid)) {
        for (bits, &address) in
            in_use.iter_mut().zip(&addresses).filter(|(bits, _)| bits.count_ones() < RUN as u32)
        {
            let pages = pagemap.pages(address, RUN).into_iter().flatten();
            *bits |= pages.fold(0, |bits, page| bits << 1 | u64::from(page.is_resident()));
        }
    }
    let pages = in_use.iter().map(|bits| u64::from(bits.count_ones())).sum();
    let bytes = fraction(segments.map(Region::bytes).sum(), pages, RUN * addresses.len() as u64);
    (in_use.iter().filter(|&&bits| bits != 0).count() >= FEWEST_HITS).then_some(bytes)
}

fn writable(regions: &Regions) -> impl Iterator<Item = &Region> + Clone {
    regions
        .all
        .iter()
        .filter(|region| region.is_anonymous() && region.is_writable && !region.is_wiped_on_fork)
}

/// One address in each of `count` equal slices, at a place that keeps step with no pattern of the program's.
fn spread<'a>(regions: impl Iterator<Item = &'a Region> + Clone, count: usize) -> Vec<u64> {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    let slice = regions.clone().map(Region::bytes).sum::<u64>() as f64 / count as f64;
    let offset = |index: usize| ((index as f64 + (index as f64 * GOLDEN_RATIO).fract()) * slice) as u64;
    let (mut addresses, mut passed) = (Vec::new(), 0);
    for Range { start, end } in regions.map(|region| region.range.clone()) {
        while addresses.len() < count && offset(addresses.len()) < passed + end - start {
            addresses.push(start + offset(addresses.len()).saturating_sub(passed));
        }
        passed += end - start;
    }
    addresses
}
