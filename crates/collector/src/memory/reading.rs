//! Sorts a process's regions by what they are for.

use std::cell::LazyCell;
use std::ops::Range;

use heaplapse_format::StackId;
use heaplapse_inspect::preload::is_recorders_mapping;
use rustc_hash::FxHashMap;

use super::pages::{Pages, Use, Uses};
use crate::ids::Pid;
use crate::image::footprint::Piece;
use crate::probes::pagemap::{Pagemap, page_bytes};
use crate::probes::procfs;
use crate::probes::smaps::{Region, Regions};
use crate::probes::static_data::StaticData;
use crate::system;

const SEGMENT_NAME: &str = "/memfd:heaplapse";
/// Paths by which the kernel knows memory that is no file on a disk.
const SHARED_MEMORY: [&str; 5] = ["/dev/zero", "/dev/shm/", "/SYSV", "/memfd:", "[anon_shmem:"];
const SHARED_ANONYMOUS_NAME: &str = "[shared anonymous memory]";
/// glibc's arenas, but for the first, begin at multiples of this. What follows each looks like a guard.
pub(super) const ARENA_BYTES: u64 = 64 << 20;
/// Below a thread's stack.
const MOST_GUARD_BYTES: u64 = 64 << 10;
/// How far the stack of a thread that has ended is taken to reach. glibc keeps it for the next.
const USUAL_STACK_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Default)]
pub(super) struct RecorderBytes {
    pub(super) anonymous: u64,
    pub(super) segment: u64,
    pub(super) code: u64,
}

impl RecorderBytes {
    pub(super) fn total(self) -> u64 {
        self.anonymous + self.segment + self.code
    }
}

/// What the anonymous mappings of one site have of a process's memory, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct SiteBytes {
    /// Of the part `mappings`, and of `shared`.
    pub(super) private: u64,
    pub(super) shared: u64,
}

#[derive(Default)]
pub(super) struct Reading {
    pub(super) uses: Uses,
    pub(super) recorder: RecorderBytes,
    pub(super) anonymous: u64,
    pub(super) in_huge_pages: u64,
    pub(super) sites: FxHashMap<StackId, SiteBytes>,
    pub(super) files: FxHashMap<String, u64>,
}

/// A stretch of one region.
struct Stretch {
    range: Range<u64>,
    purpose: Use,
    site: Option<StackId>,
}

impl Reading {
    /// `pieces` are the program's own mappings. `None` if the process died meanwhile.
    pub(super) fn of(pid: Pid, regions: &Regions, pieces: &[Piece], data: &mut StaticData) -> Option<Self> {
        let pagemap = LazyCell::new(|| Pagemap::open(regions.task));
        let descriptors = LazyCell::new(|| thread_descriptors(pid));
        let mut reading = Self::default();
        for (at, region) in regions.all.iter().enumerate().filter(|(_, region)| region.resident != 0) {
            reading.anonymous += region.anonymous;
            reading.in_huge_pages += region.in_huge_pages;
            let pieces = overlapping(pieces, &region.range);
            if region.name == SEGMENT_NAME {
                reading.recorder.segment += region.resident;
            } else if region.is_wiped_on_fork && pieces.is_empty() {
                reading.recorder.anonymous += region.resident;
            } else if is_recorders_mapping(region.name.as_bytes()) {
                reading.recorder.code += region.proportional;
            } else {
                let before = &regions.all[..at];
                let (head, rest) = match region.is_anonymous() {
                    true => purposes(region, before, |first| data.end(first, pid), &descriptors),
                    false => (None, reading.name_file(region)),
                };
                reading.add(region, stretches(region, pieces, head, rest), &pagemap)?;
            }
        }
        Some(reading)
    }

    fn name_file(&mut self, region: &Region) -> Use {
        let name = if region.name == "/dev/zero" { SHARED_ANONYMOUS_NAME } else { &region.name };
        *self.files.entry(name.into()).or_default() += region.proportional;
        if is_shared_memory(region) { Use::Shared } else { Use::Files }
    }

    /// The longest stretch has what the others leave, so a region that is all one needs no look at its pages.
    fn add(
        &mut self,
        region: &Region,
        mut stretches: Vec<Stretch>,
        pagemap: &LazyCell<Option<Pagemap>, impl FnOnce() -> Option<Pagemap>>,
    ) -> Option<()> {
        stretches.sort_by_key(|stretch| stretch.range.end - stretch.range.start);
        let (mut rest, longest) = (Pages::of(region), stretches.len() - 1);
        for (at, Stretch { range, purpose, site }) in stretches.into_iter().enumerate() {
            let pages = if at == longest {
                rest
            } else {
                let present = pagemap.as_ref()?.count(&range)?;
                rest.split_off(present.private, present.shared)
            };
            self.uses[purpose] += pages;
            match (site, purpose) {
                (Some(site), Use::Mappings) => self.sites.entry(site).or_default().private += pages.own(),
                (Some(site), _) => self.sites.entry(site).or_default().shared += pages.own(),
                (None, _) => {}
            }
        }
        Some(())
    }
}

/// The program's, and not the recorder's.
pub(super) fn is_shared_memory(region: &Region) -> bool {
    region.is_shared
        && region.name != SEGMENT_NAME
        && SHARED_MEMORY.iter().any(|start| region.name.starts_with(start))
}

pub(super) fn overlapping<'a>(pieces: &'a [Piece], range: &Range<u64>) -> &'a [Piece] {
    let later = &pieces[pieces.partition_point(|piece| piece.range.end <= range.start)..];
    &later[..later.partition_point(|piece| piece.range.start < range.end)]
}

/// Cut to `range`.
pub(super) fn within(pieces: &[Piece], range: &Range<u64>) -> impl Iterator<Item = Piece> {
    let cut = |piece: &Piece| Piece {
        range: piece.range.start.max(range.start)..piece.range.end.min(range.end),
        ..*piece
    };
    overlapping(pieces, range).iter().map(cut)
}

/// Where a region's first bytes end, if they are for something else than the rest, and what for.
type Head = Option<(u64, Use)>;

/// Of an anonymous region, apart from the program's own mappings in it.
fn purposes(
    region: &Region,
    before: &[Region],
    end_of_module: impl FnOnce(&Region) -> Option<u64>,
    descriptors: &LazyCell<Vec<u64>, impl FnOnce() -> Vec<u64>>,
) -> (Head, Use) {
    match &*region.name {
        "[stack]" => return (None, Use::Stacks),
        "[vdso]" => return (None, Use::Files),
        _ => {}
    }
    let Range { start, end } = region.range;
    let below = before.last().filter(|below| below.range.end == start);
    if let Some(first) = below.and_then(|below| module_ending_in(below, before)) {
        let unknown = if region.name == "[heap]" { start } else { end };
        return (Some((end_of_module(first).unwrap_or(unknown), Use::Other)), Use::Allocator);
    }
    let has_guard = below.is_some_and(|below| {
        !below.is_accessible && below.bytes() <= MOST_GUARD_BYTES && !start.is_multiple_of(ARENA_BYTES)
    });
    if !has_guard && !region.refuses_huge_pages {
        return (None, Use::Allocator);
    }
    // A thread's descriptor is at the top of its stack. Before Linux 6.7, the next mapping is joined to that.
    let top = descriptors.iter().rev().find(|address| region.range.contains(address));
    let top = top.map(|address| address + 1).or(has_guard.then(|| start + USUAL_STACK_BYTES));
    (top.map(|top| (top, Use::Stacks)), Use::Allocator)
}

/// The first region of the module whose data is in `last`, which is the last of `regions`.
fn module_ending_in<'a>(last: &Region, regions: &'a [Region]) -> Option<&'a Region> {
    let own = || regions.iter().rev().take_while(|it| it.inode == last.inode || !it.is_accessible);
    let is_data = last.is_writable && !last.is_shared && !last.is_anonymous();
    if !is_data || !own().any(|region| region.is_executable) {
        return None;
    }
    // In a small module, the first page of the file is in several regions.
    own().filter(|region| region.inode == last.inode && region.offset == 0).last()
}

/// An address in the descriptor of each thread but the first, in order.
fn thread_descriptors(pid: Pid) -> Vec<u64> {
    let others = procfs::tids(pid).into_iter().flatten().filter(|&tid| tid != pid.get());
    let mut addresses: Vec<_> = others.filter_map(system::robust_list).collect();
    addresses.sort_unstable();
    addresses
}

/// Covers the region.
fn stretches(region: &Region, pieces: &[Piece], head: Head, rest: Use) -> Vec<Stretch> {
    let Range { start, end } = region.range;
    let (head_end, head_purpose) = head.unwrap_or((start, rest));
    let head_end = head_end.clamp(start, end).next_multiple_of(page_bytes());
    let (mut stretches, mut reached) = (Vec::new(), start);
    let mut reach = |end: u64, purpose, site| {
        if reached < end {
            stretches.push(Stretch { range: reached..end, purpose, site });
            reached = end;
        }
    };
    for piece in pieces.iter().filter(|_| rest != Use::Files) {
        reach(head_end.min(piece.range.start), head_purpose, None);
        reach(piece.range.start, rest, None);
        reach(
            piece.range.end.min(end),
            if rest == Use::Shared { rest } else { Use::Mappings },
            Some(piece.site),
        );
    }
    reach(head_end, head_purpose, None);
    reach(end, rest, None);
    stretches
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn anonymous(range: Range<u64>, is_accessible: bool) -> Region {
        Region { range, is_accessible, is_writable: is_accessible, ..Region::default() }
    }

    fn sorted(region: &Region, before: &[Region], pieces: &[Piece]) -> Vec<(u64, Use)> {
        let descriptors = LazyCell::new(|| vec![12 * MIB - 1000]);
        let (head, rest) =
            purposes(region, before, |first| Some(first.range.start + 3 * MIB - 5), &descriptors);
        stretches(region, pieces, head, rest).iter().map(|it| (it.range.end / MIB, it.purpose)).collect()
    }

    #[test]
    fn a_stack_that_the_kernel_joined_with_a_block_and_a_mapping_is_told_from_them() {
        let guard = [anonymous(10 * MIB - 4096..10 * MIB, false)];
        let piece = [Piece { range: 20 * MIB..30 * MIB, site: StackId(1) }];
        assert_eq!(
            sorted(&anonymous(10 * MIB..40 * MIB, true), &guard, &piece),
            [(12, Use::Stacks), (20, Use::Allocator), (30, Use::Mappings), (40, Use::Allocator)]
        );
    }

    #[test]
    fn what_is_left_of_a_full_arena_is_no_guard_for_the_next() {
        let rest = [anonymous(64 * MIB - 4096..64 * MIB, false)];
        assert_eq!(sorted(&anonymous(64 * MIB..99 * MIB, true), &rest, &[]), [(99, Use::Allocator)]);
    }

    #[test]
    fn static_data_ends_where_its_module_does() {
        let file = |range, offset| Region { inode: 9, offset, ..anonymous(range, true) };
        let module = [Region { is_executable: true, ..file(MIB..2 * MIB, 0) }, file(2 * MIB..3 * MIB, MIB)];
        assert_eq!(
            sorted(&anonymous(3 * MIB..9 * MIB, true), &module, &[]),
            [(4, Use::Other), (9, Use::Allocator)]
        );
    }
}
