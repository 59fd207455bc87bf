//! Lays a process's live blocks over its resident pages, to see which blocks pin free memory and which were never written.
//!
//! The process runs on meanwhile. Of a large heap, a sample is taken.

use std::fs::File;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::budget::thread_cpu_ns;
use super::pages::fraction;
use super::reading::ARENA_BYTES;
use crate::image::footprint::OVERHEAD_OF_BLOCK;
use crate::probes::blocks::{Addresses, LiveBlock, Shadow};
use crate::probes::pagemap::{Page, Pagemap, page_bytes};
use crate::probes::smaps::{Region, Regions};

/// The sample is complete once it has so many windows, and has taken so much CPU time.
const FEWEST_WINDOWS: usize = 16;
const ENOUGH_NS: u64 = 25_000_000;

/// Bytes, by the recorder's number for a site.
pub(super) type BySite = FxHashMap<u32, u64>;

#[derive(Default)]
pub(super) struct Census {
    /// What is free in the pages that blocks lie in. Each block has as much of that as of the page's live bytes.
    pub(super) pinned: BySite,
    pub(super) untouched: BySite,
    /// glibc's resident pages in which no block lies.
    pub(super) trimmable: u64,
}

/// The heaps of glibc's arenas.
pub(super) fn arenas(regions: &Regions) -> impl Iterator<Item = &Region> {
    let is_heap = |it: &&Region| it.name == "[heap]" || it.range.start.is_multiple_of(ARENA_BYTES);
    regions.all.iter().filter(|region| region.is_anonymous() && region.is_writable).filter(is_heap)
}

struct Counter {
    pagemap: Pagemap,
    arenas: Vec<Range<u64>>,
    /// Without relatives, a page that is shared is the kernel's page of zeros.
    has_relatives: bool,
    census: Census,
    /// The resident pages of `arenas` in which a block lies.
    occupied: u64,
}

impl Census {
    pub(super) fn take(regions: &Regions, addresses: &Addresses, has_relatives: bool) -> Option<Self> {
        let start_ns = thread_cpu_ns();
        let memory = File::open(format!("/proc/{}/mem", regions.task)).ok()?;
        let shadow = Shadow::open(&memory, addresses).ok()?;
        let arenas =
            arenas(regions).filter(|_| addresses.has_glibc_malloc).map(|it| it.range.clone()).collect();
        let pagemap = Pagemap::open(regions.task)?;
        let mut counter = Counter { pagemap, arenas, has_relatives, census: Self::default(), occupied: 0 };

        // In this order, any first few are evenly spread.
        let mut windows: Vec<_> = (0u32..).zip(shadow.windows()).collect();
        windows.sort_by_key(|(index, _)| index.reverse_bits());
        let (all, mut seen) = (windows.len(), 0);
        for (_, window) in windows {
            if seen >= FEWEST_WINDOWS && thread_cpu_ns() - start_ns > ENOUGH_NS {
                break;
            }
            counter.add(window.clone(), &shadow.blocks(&memory, window).ok()?)?;
            seen += 1;
        }
        let scaled = |bytes: u64| fraction(bytes, all as u64, seen as u64);
        let in_arenas: Option<u64> = counter.arenas.iter().map(|arena| counter.resident(arena)).sum();
        let mut census = counter.census;
        census.trimmable = in_arenas?.saturating_sub(scaled(counter.occupied));
        census
            .pinned
            .values_mut()
            .chain(census.untouched.values_mut())
            .for_each(|bytes| *bytes = scaled(*bytes));
        Some(census)
    }
}

impl Counter {
    fn resident(&self, range: &Range<u64>) -> Option<u64> {
        let present = self.pagemap.count(range)?;
        Some(present.private + if self.has_relatives { present.shared } else { 0 })
    }

    fn is_in_arena(&self, address: u64) -> bool {
        let next = self.arenas.get(self.arenas.partition_point(|arena| arena.end <= address));
        next.is_some_and(|arena| arena.contains(&address))
    }

    /// `blocks` start in `window`.
    fn add(&mut self, window: Range<u64>, blocks: &[LiveBlock]) -> Option<()> {
        let (page, length) = (page_bytes(), window.end - window.start);
        let is_written = |state| state == Page::Private || (state == Page::Shared && self.has_relatives);
        let written: Vec<bool> = self.pagemap.pages(window.start, length / page)?.map(is_written).collect();
        // Each page of the window that a block lies in, and with how many bytes.
        let spans = |block: &LiveBlock| {
            let start = block.address - window.start;
            let end = (start + block.size + OVERHEAD_OF_BLOCK).min(length);
            let within = move |at: u64| (at as usize, end.min((at + 1) * page) - start.max(at * page));
            (start / page..end.div_ceil(page)).map(within)
        };
        let mut used = vec![0; written.len()];
        blocks.iter().flat_map(spans).for_each(|(at, bytes)| used[at] += bytes);

        for block in blocks {
            let (mut pinned, mut untouched) = (0, 0);
            for (at, bytes) in spans(block) {
                match written[at] {
                    true => pinned += page.saturating_sub(used[at]) * bytes / used[at],
                    false => untouched += bytes,
                }
            }
            let beyond = window.end..block.address + block.size;
            if !beyond.is_empty() {
                // A block that changes while it is read can have any size.
                let Some(resident) = self.resident(&beyond) else { continue };
                untouched += (beyond.end - beyond.start).saturating_sub(resident);
                self.occupied += if self.is_in_arena(block.address) { resident } else { 0 };
            }
            for (by_site, bytes) in
                [(&mut self.census.pinned, pinned), (&mut self.census.untouched, untouched)]
            {
                if let (Some(site), 1..) = (block.site, bytes) {
                    *by_site.entry(site).or_default() += bytes;
                }
            }
        }
        let occupied = (0..written.len()).filter(|&at| written[at] && used[at] != 0);
        self.occupied +=
            occupied.filter(|&at| self.is_in_arena(window.start + at as u64 * page)).count() as u64 * page;
        Some(())
    }
}
