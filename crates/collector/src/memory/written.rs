//! Turns a process's figures into rows, where they differ enough from those in the file.

use std::hash::Hash;

use heaplapse_format::extras::{
    FileMemory, Last, MappingMemory, Max, Part, Parts, ProcessMemory, WritableMappings,
};
use heaplapse_format::{ProcessId, StackId};
use rustc_hash::FxHashMap;

use super::pages::fraction;
use super::reading::{SiteBytes, within};
use crate::image::footprint::Piece;
use crate::output::records::Records;
use crate::probes::smaps::Regions;

/// A smaller change of a part is not written, nor one below this share of the process's memory.
const LEAST_CHANGE: u64 = 32 << 10;
const CHANGE_DIVISOR: u64 = 256;
/// The same for a file, by its own size. Each process has dozens of libraries.
const LEAST_FILE_CHANGE: u64 = 128 << 10;
const ITEM_DIVISOR: u64 = 64;
const LEAST_WRITABLE: u64 = 16 << 20;

/// What a row has beside the parts, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Besides {
    pub(super) recorder: u64,
    pub(super) swapped: u64,
    pub(super) inherited: u64,
    pub(super) copied: u64,
}

/// The resident part of each site's mappings: as last read, with how much the site had mapped then.
#[derive(Clone, Default)]
pub(super) struct Sites {
    pub(super) read: FxHashMap<StackId, SiteBytes>,
    pub(super) mapped: FxHashMap<StackId, u64>,
}

pub(super) fn mapped_by_site(pieces: &[Piece]) -> FxHashMap<StackId, u64> {
    let mut mapped = FxHashMap::default();
    pieces
        .iter()
        .for_each(|piece| *mapped.entry(piece.site).or_default() += piece.range.end - piece.range.start);
    mapped
}

impl Sites {
    /// Makes them add up to `part`. What that has gained goes to what was mapped since, then to what has room.
    fn carried_to(&self, part: u64, pieces: &[Piece]) -> FxHashMap<StackId, u64> {
        let of = |(site, mapped): (StackId, u64)| {
            let SiteBytes { private, shared } = self.read.get(&site).copied().unwrap_or_default();
            (site, mapped, private.min(mapped), shared.min(mapped))
        };
        let mut sites: Vec<_> = mapped_by_site(pieces).into_iter().map(of).collect();
        for is_fresh_only in [true, false] {
            let room = |&(site, mapped, private, shared): &(StackId, u64, u64, u64)| {
                let old = if is_fresh_only { self.mapped.get(&site).copied().unwrap_or(0) } else { 0 };
                if shared == 0 { mapped.saturating_sub(old.max(private)) } else { 0 }
            };
            let gained = part.saturating_sub(sites.iter().map(|site| site.2).sum());
            let all_room: u64 = sites.iter().map(room).sum();
            sites.iter_mut().for_each(|site| site.2 += fraction(gained.min(all_room), room(site), all_room));
        }
        let sum: u64 = sites.iter().map(|site| site.2).sum();
        let resident = |(site, _, private, shared)| (site, fraction(private, part.min(sum), sum) + shared);
        sites.into_iter().map(resident).collect()
    }
}

#[derive(Default)]
pub(super) struct Written {
    /// `None` where other rows have been written since: without a row of the process, they would miss this interval.
    last: Option<(Parts, Besides)>,
    sites: FxHashMap<StackId, u64>,
    /// The part that `sites` add up to. `None` after a reading.
    sites_part: Option<u64>,
    files: FxHashMap<String, u64>,
    writable: FxHashMap<StackId, u64>,
}

impl Written {
    /// `None` if the file has the same already, near enough.
    pub(super) fn row(
        &mut self,
        process: ProcessId,
        level: Parts,
        brief: Option<Parts>,
        besides: Besides,
    ) -> Option<ProcessMemory> {
        let least = LEAST_CHANGE.max(level.total() / CHANGE_DIVISOR);
        let is_as_before = self.last.is_some_and(|(last, beside_last)| {
            let others = [(beside_last.recorder, besides.recorder), (beside_last.copied, besides.copied)];
            let mut pairs = Part::ALL.map(|part| (last[part], level[part])).into_iter().chain(others);
            pairs.all(|(old, new)| old.abs_diff(new) < least)
        });
        if is_as_before && brief.is_none() {
            return None;
        }
        self.last = Some((level, besides));
        let stored = |bytes: u64| Some(Max::kib_of(bytes)).filter(|kib| kib.0 != 0);
        let mut row = ProcessMemory::at(process, level, brief);
        row.recorder = stored(besides.recorder);
        row.swapped = stored(besides.swapped);
        row.inherited = stored(besides.inherited);
        row.copied = stored(besides.copied);
        Some(row)
    }

    pub(super) fn add_files(
        &mut self,
        process: ProcessId,
        files: FxHashMap<String, u64>,
        records: &mut Records,
    ) {
        for (path, bytes) in changes(&mut self.files, files, LEAST_FILE_CHANGE) {
            self.last = None;
            records.add_extra(FileMemory::new(process, path, Last::kib_of(bytes)));
        }
    }

    /// `pieces` are the process's own.
    pub(super) fn add_writable(
        &mut self,
        process: ProcessId,
        regions: &Regions,
        pieces: &[Piece],
        records: &mut Records,
    ) {
        let writable = regions.all.iter().filter(|region| region.is_anonymous() && region.is_writable);
        let pieces: Vec<_> = writable.flat_map(|region| within(pieces, &region.range)).collect();
        for (site, bytes) in mapped_by_site(&pieces).into_iter().filter(|(_, bytes)| *bytes >= LEAST_WRITABLE)
        {
            let written = self.writable.entry(site).or_default();
            if bytes > *written + *written / ITEM_DIVISOR {
                *written = bytes;
                self.last = None;
                records.add_extra(WritableMappings::new(process, site, Max::kib_of(bytes)));
            }
        }
    }

    pub(super) fn forget_row(&mut self) {
        self.last = None;
    }

    pub(super) fn forget_sites_part(&mut self) {
        self.sites_part = None;
    }

    /// `part` is the process's `mappings`.
    pub(super) fn add_sites(
        &mut self,
        process: ProcessId,
        sites: &Sites,
        part: u64,
        pieces: impl FnOnce() -> Vec<Piece>,
        records: &mut Records,
    ) {
        if self.sites_part.is_some_and(|old| old.abs_diff(part) < LEAST_CHANGE.max(part / ITEM_DIVISOR)) {
            return;
        }
        self.sites_part = Some(part);
        for (site, bytes) in changes(&mut self.sites, sites.carried_to(part, &pieces()), 1 << 10) {
            self.last = None;
            records.add_extra(MappingMemory::new(process, site, Last::kib_of(bytes), Max::kib_of(bytes)));
        }
    }
}

/// Brings `written` up to date, and gives what that changed.
pub(super) fn changes<K: Clone + Eq + Hash>(
    written: &mut FxHashMap<K, u64>,
    mut now: FxHashMap<K, u64>,
    least: u64,
) -> Vec<(K, u64)> {
    written.keys().for_each(|key| _ = now.entry(key.clone()).or_default());
    now.retain(|key, bytes| {
        let old = written.get(key).copied().unwrap_or(0);
        old.abs_diff(*bytes) >= least.max(old / ITEM_DIVISOR) || (old != 0 && *bytes == 0)
    });
    written.extend(now.clone());
    written.retain(|_, bytes| *bytes != 0);
    now.into_iter().collect()
}
