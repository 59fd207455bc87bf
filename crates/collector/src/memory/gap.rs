//! The gap between a process's live blocks and its allocators' resident pages. A wide one that stays is worth a census.

use std::cmp::Reverse;

use heaplapse_format::StackId;
use heaplapse_format::extras::{KeptPages, Last, Max, Part, PinnedPages, UntouchedBlocks};
use heaplapse_text as text;
use rustc_hash::FxHashMap;

use super::census::{self, BySite, Census};
use super::model::Model;
use super::pages::{Use, fraction};
use super::written::changes;
use crate::clock;
use crate::image::Image;
use crate::output::Sink;
use crate::probes::smaps::Regions;

/// It is wide from this many bytes on, and this share of the larger side...
const LEAST_BYTES: u64 = 24 << 20;
const DIVISOR: u64 = 4;
/// ... and it stays once it has changed by less than that share for this long.
const STAYING_NS: u64 = 300_000_000;
const MOST_SITES: usize = 32;

#[derive(Default)]
pub(super) struct Gap {
    /// Below 0 where blocks are not resident, and 0 unless it is wide.
    bytes: i64,
    /// On the monotonic clock.
    since_ns: u64,
    at_last_census: i64,
    /// The most that the live blocks have needed.
    needed: u64,
    written: FxHashMap<StackId, u64>,
}

fn differs(old: i64, new: i64) -> bool {
    old.abs_diff(new) > old.unsigned_abs() / DIVISOR
}

/// The part `allocator`, less headers and rounding.
fn kept(model: &Model) -> u64 {
    let pages = model.uses[Use::Allocator];
    model.parts()[Part::Allocator].saturating_sub(fraction(
        model.demand().overhead,
        pages.own(),
        pages.resident(),
    ))
}

impl Gap {
    /// `highest_live` is of this interval.
    pub(super) fn follow(&mut self, model: &Model, highest_live: u64) {
        let (demand, resident) = (model.demand(), model.uses[Use::Allocator].resident());
        self.needed = self.needed.max(highest_live + demand.overhead);
        let least = LEAST_BYTES.max(resident.max(demand.live) / DIVISOR);
        let bytes = match (kept(model), demand.live.saturating_sub(resident)) {
            (kept, _) if kept >= least => kept as i64,
            (_, missing) if missing >= least => -(missing as i64),
            _ => 0,
        };
        if differs(self.bytes, bytes) {
            self.bytes = bytes;
            self.since_ns = clock::monotonic_ns();
        }
    }

    /// How wide it is, if a census is due.
    pub(super) fn due(&self) -> Option<u64> {
        let is_due =
            self.bytes != 0 && self.bytes != self.at_last_census && clock::age_ns(self.since_ns) > STAYING_NS;
        is_due.then_some(self.bytes.unsigned_abs())
    }

    /// `inherited` are live bytes that the recorder's table lacks. Their pages would seem free.
    pub(super) fn explain(
        &mut self,
        image: &Image,
        model: &Model,
        inherited: u64,
        has_relatives: bool,
        sink: &mut Sink,
    ) -> Option<()> {
        self.at_last_census = self.bytes;
        let (process, addresses) = (image.identity.id, image.table_addresses()?);
        let regions = Regions::without_sizes(image.identity.pid).ok()?;
        let census = Census::take(&regions, &addresses, has_relatives);
        if self.bytes < 0 {
            for (stack, bytes) in largest(&census?.untouched, image, sink) {
                sink.records.add_extra(UntouchedBlocks::new(process, stack, Max::kib_of(bytes)));
            }
            return Some(());
        }
        let kept = kept(model);
        let census = census.filter(|_| inherited < kept / DIVISOR);
        let pinned = census.as_ref().map(|census| census.pinned.values().sum::<u64>().min(kept));
        let trimmable =
            census.as_ref().zip(pinned).map(|(census, pinned)| census.trimmable.min(kept - pinned));
        let by_site = census.map(|census| largest(&census.pinned, image, sink)).unwrap_or_default();
        for (stack, bytes) in changes(&mut self.written, by_site, 64 << 10) {
            sink.records.add_extra(PinnedPages::new(process, stack, Last::kib_of(bytes)));
        }
        sink.records.add_extra(KeptPages::new(
            process,
            if addresses.has_glibc_malloc { "glibc" } else { other_allocator(&regions) }.into(),
            Last::kib_of(kept),
            Last::kib_of(self.needed),
            Last(census::arenas(&regions).filter(|arena| arena.name.is_empty()).count() as u64),
            pinned.map(Last::kib_of),
            trimmable.map(Last::kib_of),
        ));
        Some(())
    }
}

fn other_allocator(regions: &Regions) -> &'static str {
    let is_loaded =
        |name: &&str| regions.all.iter().any(|region| text::file_name(&region.name).contains(name));
    ["jemalloc", "mimalloc", "tcmalloc"].into_iter().find(is_loaded).unwrap_or_default()
}

fn largest(by_site: &BySite, image: &Image, sink: &mut Sink) -> FxHashMap<StackId, u64> {
    let mut sites: Vec<_> = by_site.iter().collect();
    sites.sort_unstable_by_key(|&(site, bytes)| (Reverse(bytes), site));
    let mut by_stack = FxHashMap::default();
    for (&site, bytes) in sites.into_iter().take(MOST_SITES) {
        if let Some(stack) = image.known_stack(site, sink) {
            *by_stack.entry(stack).or_default() += bytes;
        }
    }
    by_stack
}
