//! All that is kept about one process's memory.

use std::io;
use std::rc::Rc;

use heaplapse_format::extras::{Part, Parts, ProcessMemory};
use heaplapse_format::{ProcessId, ProcessRow};

use super::gap::Gap;
use super::model::{Demand, Model};
use super::pages::{Use, fraction};
use super::reading::{Reading, overlapping, within};
use super::watch::Watch;
use super::written::{Besides, Sites, Written, mapped_by_site};
use super::{Origin, family};
use crate::ids::Pid;
use crate::image::Image;
use crate::image::footprint::{Footprint, Piece, Seen};
use crate::image::identity::Identity;
use crate::output::Sink;
use crate::output::records::Records;
use crate::probes::pagemap::{Pagemap, page_bytes};
use crate::probes::procfs;
use crate::probes::smaps::Regions;
use crate::probes::static_data::StaticData;
use crate::{clock, warnings};

/// The kernel's counts of resident pages lag by some pages for each processor. A high-water mark is a spike only if it is
/// above the resident size by this much and this share.
const LEAST_SPIKE: u64 = 512 << 10;
const SPIKE_DIVISOR: u64 = 256;
/// With more than this in small pages, a read of `smaps` could hold up the program's `mmap` for over 10 ms.
const LARGE_BYTES: u64 = 1 << 30;
/// So that is read only once this share of it has changed in its files...
const FILES_DIVISOR: u64 = 32;
/// ... or, if it has relatives, this long after the last time.
const LARGE_FAMILY_NS: u64 = 60_000_000_000;
/// With fewer shared bytes than this, copies are left to the next reading.
pub(super) const LEAST_WATCHED: u64 = 8 << 20;

/// The part `other` is warned of where it is this much, and three quarters of the process's memory.
const LEAST_UNEXPLAINED: u64 = 128 << 20;

/// What a forked child has of its parent's. The recorder sees none of it go.
#[derive(Default)]
struct Heritage {
    live: u64,
    overhead: u64,
    reach: u64,
    pieces: Rc<[Piece]>,
    mapped: u64,
    /// Resident at the fork, and copied since.
    resident: u64,
    copied: u64,
    /// Found to be its own beyond the faults that were known. Those are sampled a moment earlier.
    unmatched: u64,
}

/// By how much a process's pages may differ from its model, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Doubt {
    pub(super) all: u64,
    /// What the last interval added to that.
    pub(super) new: u64,
    of_files: u64,
    /// Faults that made it no larger. They are copies, or pages that came and went.
    pub(super) faults: u64,
    /// New pages of shared memory, which its relatives may or may not have.
    pub(super) shared_memory: u64,
}

pub(super) struct Account {
    pub(super) id: ProcessId,
    pub(super) pid: Pid,
    pub(super) command: Rc<[String]>,
    pub(super) start_ns: u64,
    /// The first of the processes that it descends from by forks alone.
    pub(super) family: ProcessId,
    /// The one that forked it, until it has taken over from that.
    pub(super) forked_by: Option<ProcessId>,
    /// Once it has ended: when, and its mappings then.
    pub(super) end: Option<(u64, Vec<Piece>)>,
    pub(super) footprint: Footprint,
    pub(super) model: Model,
    pub(super) doubt: Doubt,
    /// On the monotonic clock. `None` until it has been read.
    pub(super) read_ns: Option<u64>,
    pub(super) is_unknown: bool,
    /// `None` until it is first needed after a fork.
    pub(super) watch: Option<Watch>,
    pub(super) gap: Gap,
    /// The footprint that the model has followed.
    followed: Footprint,
    heritage: Heritage,
    in_huge_pages: u64,
    /// The highest `other` that is worth a warning, or 0.
    most_other: u64,
    /// The parts at a high within this interval, and those at its end by the same reckoning.
    spike: Option<(Parts, Parts)>,
    sites: Sites,
    written: Written,
}

impl Account {
    pub(super) fn new(identity: &Identity, origin: Origin) -> Self {
        let (mut model, mut forked_by) = (Model::default(), None);
        if let Origin::Fork(parent) = origin {
            forked_by = parent;
            // Until it is known what blocks it has inherited.
            model.unexplained = u64::MAX;
        }
        Self {
            id: identity.id,
            pid: identity.pid,
            command: Rc::clone(&identity.command),
            start_ns: identity.start_ns,
            family: identity.id,
            forked_by,
            end: None,
            footprint: Footprint::default(),
            model,
            doubt: Doubt::default(),
            read_ns: None,
            is_unknown: false,
            watch: None,
            gap: Gap::default(),
            followed: Footprint::default(),
            heritage: Heritage::default(),
            in_huge_pages: 0,
            most_other: 0,
            spike: None,
            sites: Sites::default(),
            written: Written::default(),
        }
    }

    /// Its mappings, with those that it inherited. `image` is `None` once it has ended.
    pub(super) fn pieces(&self, image: Option<&Image>) -> Vec<Piece> {
        let own = self.end.as_ref().map(|(_, pieces)| pieces.clone()).or_else(|| image.map(Image::pieces));
        let mut pieces = own.unwrap_or_default();
        let is_kept = |old: &&Piece| overlapping(&pieces, &old.range).is_empty();
        let kept: Vec<_> = self.heritage.pieces.iter().filter(is_kept).cloned().collect();
        pieces.extend(kept);
        pieces.sort_by_key(|piece| piece.range.start);
        pieces
    }

    /// Takes over what `parent`, whose mappings are `pieces`, has now: the fork was within this interval.
    pub(super) fn inherit(&mut self, parent: &mut Self, pieces: Rc<[Piece]>) {
        let Demand { live, overhead, reach, mapped, .. } = parent.model.demand();
        self.model = parent.model.fork();
        let resident = self.model.uses.anonymous().shared;
        self.heritage = Heritage { live, overhead, reach, pieces, mapped, resident, copied: 0, unmatched: 0 };
        self.family = parent.family;
        self.sites = parent.sites.clone();
        self.in_huge_pages = parent.in_huge_pages;
        self.doubt.all = resident;
        parent.watch = None;
    }

    fn demand(&self, live: u64, mapped: u64) -> Demand {
        let (own, inherited) = (&self.footprint, &self.heritage);
        Demand {
            live: live.min(1 << 57) + inherited.live.min(1 << 57),
            overhead: own.overhead + inherited.overhead.min(1 << 57),
            reach: own.reach + inherited.reach.min(1 << 57),
            mapped: mapped.min(1 << 57) + inherited.mapped.min(1 << 57),
            table: own.table,
            segment: own.segment,
            allocations: own.allocations,
        }
    }

    /// Carries the model forward to [`Self::footprint`]. `row` is the process's in this interval, if it has one.
    pub(super) fn follow(&mut self, row: Option<&ProcessRow>, peers: u64) {
        let (old, new, before) = (self.followed, self.footprint, self.model);
        let status = new.status.filter(|_| new.status != old.status);
        if new.seen == Seen::Blocks {
            self.model.unexplained = u64::MAX;
        }
        self.model.follow(status, self.demand(new.live, new.mapped), peers);
        self.followed = new;

        let (old_status, status) = (old.status.unwrap_or_default(), new.status.unwrap_or_default());
        let resident = self.model.resident();
        let is_spike = status.max_bytes > old_status.max_bytes
            && status.max_bytes > resident + LEAST_SPIKE.max(resident / SPIKE_DIVISOR);
        let (live, mapped) = row.map_or((0, 0), |row| (row.max_live_bytes, row.max_mapped_bytes));
        let highest = self.demand(live.max(new.live), mapped.max(new.mapped));
        self.spike = is_spike
            .then(|| (before.parts_at_high(&self.model, status.max_bytes, highest), self.model.parts()));
        self.gap.follow(&self.model, highest.live);

        let of_files = status.of_files.abs_diff(old_status.of_files)
            + status.shared_memory.abs_diff(old_status.shared_memory);
        let faulted = new.minor_faults.saturating_sub(old.minor_faults).saturating_mul(page_bytes());
        let faults = faulted.saturating_sub(resident.saturating_sub(before.resident()));
        let matched = faults.min(std::mem::take(&mut self.heritage.unmatched));
        self.heritage.copied += matched;
        let may_be_copies = (faults - matched).min(self.model.uses.anonymous().shared);
        self.doubt.new = resident.abs_diff(before.resident()).max(of_files) + may_be_copies;
        self.doubt.all = self.doubt.all.saturating_add(self.doubt.new);
        self.doubt.of_files += of_files;
        self.doubt.faults = self.doubt.faults.saturating_add(may_be_copies);
    }

    /// Takes in that so many of its shared bytes are its own now. Those that it did not copy, another has.
    fn note_unshared(&mut self, bytes: u64) {
        let copied = bytes.min(std::mem::take(&mut self.doubt.faults));
        self.heritage.copied += copied;
        self.heritage.unmatched += bytes - copied;
    }

    /// Looks at the sample of its shared pages. `faults` are its whole family's: each copy takes one.
    pub(super) fn look_for_copies(&mut self, faults: u64) -> Option<()> {
        let (unshared, of) = self.watch.as_mut()?.look(self.pid)?;
        let bytes = fraction(self.model.uses.anonymous().shared, unshared, of).min(faults);
        family::copy(&mut self.model.uses, bytes);
        self.note_unshared(bytes);
        Some(())
    }

    fn is_spared_smaps(&self, has_relatives: bool) -> bool {
        let resident = self.model.resident();
        let age_ns = self.read_ns.map_or(0, clock::age_ns);
        self.model.has_been_read
            && resident.saturating_sub(self.in_huge_pages) > LARGE_BYTES
            && self.doubt.of_files < resident / FILES_DIVISOR
            && !(has_relatives && age_ns > LARGE_FAMILY_NS && self.doubt.all > 0)
    }

    /// Brings the model up to date from /proc. It is an error if that is not allowed.
    pub(super) fn read(
        &mut self,
        image: &Image,
        has_relatives: bool,
        data: &mut StaticData,
        records: &mut Records,
    ) -> io::Result<()> {
        let pieces = self.pieces(Some(image));
        if self.is_spared_smaps(has_relatives) {
            self.read_ns.get_or_insert_with(clock::monotonic_ns);
            let regions = Regions::without_sizes(self.pid)?;
            self.read_mappings(&regions, &pieces);
            self.written.add_writable(self.id, &regions, &image.pieces(), records);
            self.doubt.all = u64::from(self.doubt.all > 0);
            return Ok(());
        }
        let regions = Regions::with_sizes(self.pid)?;
        let reading = Reading::of(self.pid, &regions, &pieces, data);
        // The file ends early if the process does.
        let status = procfs::resident(self.pid).filter(|_| !regions.all.is_empty() && !image.is_leaving());
        let (Some(reading), Some(status)) = (reading, status) else { return Ok(()) };

        let shared = self.model.uses.anonymous().shared;
        self.model.take(&reading, status);
        let still_shared = self.model.uses.anonymous().shared;
        self.note_unshared(shared.saturating_sub(still_shared));
        self.doubt = Doubt::default();
        self.read_ns = Some(clock::monotonic_ns());
        self.in_huge_pages = reading.in_huge_pages;
        let is_watched = has_relatives && still_shared >= LEAST_WATCHED;
        self.watch = Some(is_watched.then(|| Watch::after_reading(&regions)).flatten().unwrap_or_default());
        self.forget_unmapped(&regions);
        self.sites = Sites { read: reading.sites, mapped: mapped_by_site(&pieces) };
        self.written.forget_sites_part();
        self.written.add_writable(self.id, &regions, &image.pieces(), records);
        self.written.add_files(self.id, reading.files, records);
        Ok(())
    }

    pub(super) fn take_census(&mut self, image: &Image, sink: &mut Sink) {
        let has_relatives = self.model.uses[Use::Allocator].shared != 0;
        self.gap.explain(image, &self.model, self.heritage.live, has_relatives, sink);
        self.written.forget_row();
    }

    fn forget_unmapped(&mut self, regions: &Regions) {
        let is_mapped = |piece: &&Piece| {
            let next = regions.all.get(regions.all.partition_point(|it| it.range.end <= piece.range.start));
            next.is_some_and(|region| region.range.start < piece.range.end)
        };
        self.heritage.pieces = self.heritage.pieces.iter().filter(is_mapped).cloned().collect();
    }

    /// Tells the program's private mappings from the allocators' pages, without `smaps`.
    fn read_mappings(&mut self, regions: &Regions, pieces: &[Piece]) -> Option<()> {
        let pagemap = Pagemap::open(regions.task)?;
        let mut sites = Sites { read: self.sites.read.clone(), mapped: mapped_by_site(pieces) };
        sites.read.values_mut().for_each(|site| site.private = 0);
        let (mut resident, has_shared) = (0, self.model.uses[Use::Mappings].shared != 0);
        for region in regions.all.iter().filter(|region| region.is_anonymous() && region.is_accessible) {
            for Piece { range, site } in within(pieces, &region.range) {
                let present = pagemap.count(&range)?;
                let bytes = present.private + if has_shared { present.shared } else { 0 };
                sites.read.entry(site).or_default().private += bytes;
                resident += bytes;
            }
        }
        self.model.correct_mappings(resident);
        self.sites = sites;
        self.written.forget_sites_part();
        Some(())
    }

    /// Once, at its end. Where blocks or mappings are not all counted, that is the reason, and is said elsewhere.
    fn warn_of_unexplained(&mut self, parts: Parts, records: &mut Records) {
        if self.model.unexplained == 0 && parts[Part::Other] >= LEAST_UNEXPLAINED.max(parts.total() / 4 * 3) {
            self.most_other = self.most_other.max(parts[Part::Other]);
        }
        if self.end.is_some() && self.most_other != 0 {
            records.warn(warnings::unexplained(&self.command, self.most_other));
        }
    }

    /// Its row for this interval, if it needs one. The rows of its sites go to `records`.
    pub(super) fn row(&mut self, image: Option<&Image>, records: &mut Records) -> Option<ProcessMemory> {
        let status = self.footprint.status.filter(|_| !self.is_unknown)?;
        let parts = self.model.parts();
        // A reading or a relative may have changed the parts since the spike was reckoned.
        let on_top = |(high, end): (Parts, Parts)| {
            Parts::from_fn(|part| (parts[part] + high[part]).saturating_sub(end[part]))
        };
        let brief = self.spike.take().map(on_top).filter(|brief| brief.total() > parts.total());
        self.warn_of_unexplained(brief.unwrap_or(parts), records);
        let mut written = std::mem::take(&mut self.written);
        written.add_sites(self.id, &self.sites, parts[Part::Mappings], || self.pieces(image), records);
        self.written = written;
        let besides = Besides {
            recorder: self.model.recorder.total(),
            swapped: status.swapped,
            inherited: self.heritage.resident,
            copied: self.heritage.copied.min(self.heritage.resident),
        };
        match self.end {
            Some(_) => self.written.row(self.id, Parts::default(), brief.or(Some(parts)), besides),
            None => self.written.row(self.id, parts, brief, besides),
        }
    }
}
