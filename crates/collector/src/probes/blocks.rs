//! A process's live blocks, read from the recorder's tables in that process's memory.
//!
//! The process need not be stopped; a block that comes or goes meanwhile may then be missed, or have a wrong
//! size. The program may have written over the tables, so no pointer in them is followed twice.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use heaplapse_shm::layout::ProcessHeader;
use heaplapse_shm::layout::tables::*;
use rustc_hash::FxHashSet;

const WINDOW_BYTES: u64 = 1 << LEAF_BITS;
const ENTRY_BYTES: usize = size_of::<u32>();
const WORD_BYTES: usize = size_of::<u64>();
/// Sheets that lie at most this far apart are got by one read.
const NEAR_BYTES: u64 = 2048;

/// Another process's memory.
pub(crate) trait Remote {
    fn read_exactly(&self, address: u64, bytes: &mut [u8]) -> io::Result<()>;

    fn words(&self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; count * WORD_BYTES];
        self.read_exactly(address, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }
}

/// `/proc/PID/mem`.
impl Remote for std::fs::File {
    fn read_exactly(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, bytes, address)
    }
}

impl Remote for heaplapse_trace::Memory {
    fn read_exactly(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.read(address, bytes)
    }
}

/// What a process says of its [`Tables`].
#[derive(Clone, Default)]
pub(crate) struct Addresses {
    flat: u64,
    paged: u64,
    pools: u64,
    pub(crate) reused: u64,
    cells: u64,
    ranges: u64,
    recorder: Range<u64>,
    pub(crate) is_scan_due: u64,
    pub(crate) has_glibc_malloc: bool,
}

impl Addresses {
    pub(crate) fn read(ProcessHeader { tables, .. }: &ProcessHeader) -> Self {
        Self {
            flat: tables.flat.load(Acquire),
            paged: tables.paged.load(Acquire),
            pools: tables.pools.load(Acquire),
            reused: tables.reused.load(Acquire),
            cells: tables.cells.load(Acquire),
            ranges: tables.ranges.load(Acquire),
            recorder: tables.recorder_start.load(Acquire)..tables.recorder_end.load(Acquire),
            is_scan_due: tables.is_scan_due.load(Acquire),
            has_glibc_malloc: tables.has_glibc_malloc.load(Acquire) != 0,
        }
    }

    /// The recorder's module and its mappings, in no order.
    pub(crate) fn recorder_ranges(&self, memory: &impl Remote) -> io::Result<Vec<Range<u64>>> {
        let (mut ranges, mut chunk, mut seen) = (vec![self.recorder.clone()], self.ranges, Seen::default());
        while chunk != 0 {
            let words = memory.words(seen.once(chunk)?, 1 + CHUNK_RANGES * RANGE_WORDS)?;
            for &[start, bytes, _] in words[1..].as_chunks::<RANGE_WORDS>().0 {
                if start > CLAIMED_RANGE as u64 {
                    ranges.push(start..start.saturating_add(bytes));
                }
            }
            chunk = words[0];
        }
        Ok(ranges)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LiveBlock {
    /// In the flat table, it may be 16 too low.
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// `None` for a block that is not counted, or whose cell is newer than the [`Shadow`].
    pub(crate) site: Option<u32>,
    /// It is from one of the program's own pools, and so may lie inside another block.
    pub(crate) is_pooled: bool,
    /// It is the loader's record of a module.
    pub(crate) is_watched: bool,
}

#[derive(Default)]
struct Seen(FxHashSet<u64>);

impl Seen {
    fn once(&mut self, pointer: u64) -> io::Result<u64> {
        if self.0.insert(pointer) { Ok(pointer) } else { Err(damaged()) }
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the program has written over the recorder's tables")
}

/// The leaves of the sparse array whose top is at `top`: the first address that each covers, and its own.
pub(crate) fn leaves(memory: &impl Remote, top: u64) -> io::Result<Vec<(u64, u64)>> {
    let (mut leaves, mut seen) = (Vec::new(), Seen::default());
    if top == 0 {
        return Ok(leaves);
    }
    let used = |pointers: Vec<u64>| (0u64..).zip(pointers).filter(|&(_, pointer)| pointer != 0);
    for (high, middle) in used(memory.words(top, 1 << TOP_BITS)?) {
        for (low, leaf) in used(memory.words(seen.once(middle)?, 1 << MIDDLE_BITS)?) {
            leaves.push(((high << MIDDLE_BITS | low) << LEAF_BITS, seen.once(leaf)?));
        }
    }
    Ok(leaves)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Flat,
    Paged,
    Pools,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Leaf {
    window: u64,
    table: Table,
    at: u64,
}

/// Which parts of the tables a process had at one moment, and the sites of its cells.
pub(crate) struct Shadow {
    /// In order.
    leaves: Vec<Leaf>,
    /// By cell.
    sites: Vec<Option<u32>>,
}

impl Shadow {
    pub(crate) fn open(memory: &impl Remote, addresses: &Addresses) -> io::Result<Self> {
        let mut all = Vec::new();
        let Addresses { flat, paged, pools, .. } = *addresses;
        for (table, top) in [(Table::Flat, flat), (Table::Paged, paged), (Table::Pools, pools)] {
            all.extend(leaves(memory, top)?.into_iter().map(|(window, at)| Leaf { window, table, at }));
        }
        all.sort_unstable();
        Ok(Self { leaves: all, sites: sites_of_cells(memory, addresses.cells)? })
    }

    /// The ranges in which blocks have ever started, in order.
    pub(crate) fn windows(&self) -> Vec<Range<u64>> {
        let windows = self.leaves.chunk_by(|one, other| one.window == other.window);
        windows.map(|leaves| leaves[0].window..leaves[0].window + WINDOW_BYTES).collect()
    }

    /// The blocks that start in `range`, in order.
    pub(crate) fn blocks(&self, memory: &impl Remote, range: Range<u64>) -> io::Result<Vec<LiveBlock>> {
        let mut blocks = self.decode(&self.copy(memory, range.clone())?);
        blocks.retain(|block| range.contains(&block.address));
        Ok(blocks)
    }

    /// The first half of [`Self::blocks`], for the whole pages around `range`. It is all that needs the process.
    pub(crate) fn copy(&self, memory: &impl Remote, range: Range<u64>) -> io::Result<Entries> {
        let mut entries = Entries::default();
        let first = self.leaves.partition_point(|leaf| leaf.window + WINDOW_BYTES <= range.start);
        for leaf in self.leaves[first..].iter().take_while(|leaf| leaf.window < range.end) {
            let pages = (range.start.max(leaf.window) - leaf.window) >> PAGE_BITS
                ..(range.end - leaf.window).min(WINDOW_BYTES).div_ceil(1 << PAGE_BITS);
            match leaf.table {
                _ if pages.is_empty() => {}
                Table::Flat => entries.copy_flat(memory, leaf, pages)?,
                Table::Paged | Table::Pools => entries.copy_paged(memory, leaf, pages)?,
            }
        }
        entries.sheets.sort_unstable_by_key(|sheet| sheet.covers);
        Ok(entries)
    }

    /// The second half.
    pub(crate) fn decode(&self, entries: &Entries) -> Vec<LiveBlock> {
        let mut blocks = Vec::new();
        for sheet in &entries.sheets {
            sheet.decode(&entries.bytes[sheet.bytes.clone()], &self.sites, &mut blocks);
        }
        blocks.sort_by_key(|block| block.address);
        blocks
    }
}

fn sites_of_cells(memory: &impl Remote, chunks: u64) -> io::Result<Vec<Option<u32>>> {
    let mut sites = Vec::new();
    if chunks == 0 {
        return Ok(sites);
    }
    for (number, chunk) in memory.words(chunks, MAX_CELLS / CHUNK_CELLS)?.into_iter().enumerate() {
        if chunk != 0 {
            sites.resize(number * CHUNK_CELLS, None);
            let cells = memory.words(chunk, CHUNK_CELLS * CELL_WORDS)?;
            let site = |&[stamp, .., last]: &[u64; CELL_WORDS]| (stamp != 0).then_some(last as u32 >> 8);
            sites.extend(cells.as_chunks().0.iter().map(site));
        }
    }
    Ok(sites)
}

/// A copy of a part of the tables.
#[derive(Default)]
pub(crate) struct Entries {
    bytes: Vec<u8>,
    sheets: Vec<Sheet>,
}

/// A run of entries: a page's in a paged table, and any number of pages' in the flat one.
struct Sheet {
    table: Table,
    /// The address that its first entry stands for.
    covers: u64,
    granule_bits: u32,
    /// Where it is in the copy, with the spare entries.
    bytes: Range<usize>,
}

/// A sheet that has yet to be read.
struct Wanted {
    at: Range<u64>,
    covers: u64,
    granule_bits: u32,
}

impl Wanted {
    fn new(pointer: u64, covers: u64) -> Self {
        let (start, granule_bits) =
            (pointer & !(GRANULE_MASK as u64), (pointer as usize & GRANULE_MASK) as u32);
        let bytes = WORD_BYTES + ((1 << (PAGE_BITS - granule_bits)) + SPARE) * ENTRY_BYTES;
        Self { at: start..start.saturating_add(bytes as u64), covers, granule_bits }
    }
}

impl Entries {
    /// The pages in which a block of a paged table has ever started, in order and some more than once.
    pub(crate) fn pages(&self) -> impl Iterator<Item = Range<u64>> {
        let paged = self.sheets.iter().filter(|sheet| sheet.table == Table::Paged);
        paged.map(|sheet| sheet.covers..sheet.covers + (1 << PAGE_BITS))
    }

    /// Returns where the bytes are in the copy.
    fn append(&mut self, memory: &impl Remote, address: u64, bytes: usize) -> io::Result<usize> {
        let start = self.bytes.len();
        self.bytes.resize(start + bytes, 0);
        memory.read_exactly(address, &mut self.bytes[start..]).map(|()| start)
    }

    fn copy_flat(&mut self, memory: &impl Remote, leaf: &Leaf, pages: Range<u64>) -> io::Result<()> {
        const PAGE_OF_ENTRIES: u64 = (ENTRY_BYTES as u64) << (PAGE_BITS - FLAT_BITS);
        let bytes = ((pages.end - pages.start) * PAGE_OF_ENTRIES) as usize + SPARE * ENTRY_BYTES;
        let start = self.append(memory, leaf.at.saturating_add(pages.start * PAGE_OF_ENTRIES), bytes)?;
        let covers = leaf.window + (pages.start << PAGE_BITS);
        self.sheets.push(Sheet {
            table: leaf.table,
            covers,
            granule_bits: FLAT_BITS,
            bytes: start..start + bytes,
        });
        Ok(())
    }

    fn copy_paged(&mut self, memory: &impl Remote, leaf: &Leaf, pages: Range<u64>) -> io::Result<()> {
        let first = leaf.at.saturating_add(pages.start * WORD_BYTES as u64);
        let tops = memory.words(first, (pages.end - pages.start) as usize)?;
        let used = pages.zip(tops).filter(|&(_, top)| top != 0);
        let mut wanted: Vec<_> =
            used.map(|(page, top)| Wanted::new(top, leaf.window + (page << PAGE_BITS))).collect();
        while !wanted.is_empty() {
            wanted = self.copy_sheets(memory, leaf.table, wanted)?;
        }
        Ok(())
    }

    /// Returns the sheets below these.
    fn copy_sheets(
        &mut self,
        memory: &impl Remote,
        table: Table,
        mut wanted: Vec<Wanted>,
    ) -> io::Result<Vec<Wanted>> {
        let mut below = Vec::new();
        wanted.sort_unstable_by_key(|sheet| sheet.at.start);
        if wanted.windows(2).any(|pair| pair[0].at.end > pair[1].at.start) {
            return Err(damaged());
        }
        for run in wanted.chunk_by(|one, next| next.at.start - one.at.end <= NEAR_BYTES) {
            let (first, last) = (run[0].at.start, run[run.len() - 1].at.end);
            let copy = self.append(memory, first, (last - first) as usize)?;
            for &Wanted { ref at, covers, granule_bits } in run {
                let (start, end) = (copy + (at.start - first) as usize, copy + (at.end - first) as usize);
                self.sheets.push(Sheet { table, covers, granule_bits, bytes: start + WORD_BYTES..end });
                let next = u64::from_ne_bytes(*self.bytes[start..end].first_chunk().ok_or_else(damaged)?);
                if next != 0 {
                    // Each is coarser than the one above it, so this ends.
                    let next = Wanted::new(next, covers);
                    if next.granule_bits <= granule_bits {
                        return Err(damaged());
                    }
                    below.push(next);
                }
            }
        }
        Ok(below)
    }
}

impl Sheet {
    fn decode(&self, bytes: &[u8], sites: &[Option<u32>], blocks: &mut Vec<LiveBlock>) {
        let large = if self.table == Table::Flat { FLAT_LARGE } else { PAGED_LARGE };
        let entries = bytes.as_chunks::<ENTRY_BYTES>().0;
        let entry = |index: usize| u32::from_ne_bytes(entries[index]);
        for index in 0..entries.len() - SPARE {
            let (value, code) = (entry(index), entry(index) & large);
            if value == 0 || code == large - SIZE_PART_BELOW_LARGE {
                continue;
            }
            let size = if code < large - WATCHED_BELOW_LARGE {
                code.into()
            } else {
                u64::from(entry(index + 1) >> 8) | u64::from(entry(index + 2) >> 8) << 24
            };
            let halves = 2 * index as u64 + u64::from((value & 0xff & !large) >> HALF_BIT);
            blocks.push(LiveBlock {
                address: self.covers + (halves << self.granule_bits) / 2,
                size,
                site: sites.get(value as usize >> 8).copied().flatten(),
                is_pooled: self.table == Table::Pools,
                is_watched: code == large - WATCHED_BELOW_LARGE,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Memory that starts at address 0, with tables that are built by hand.
    struct Fake(Vec<u8>);

    impl Remote for Fake {
        fn read_exactly(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
            let rest = self.0.get(address as usize..).and_then(|rest| rest.get(..bytes.len()));
            rest.map(|rest| bytes.copy_from_slice(rest)).ok_or(io::ErrorKind::UnexpectedEof.into())
        }
    }

    impl Fake {
        fn zeros(&mut self, bytes: usize) -> u64 {
            self.0.resize(self.0.len() + bytes, 0);
            (self.0.len() - bytes) as u64
        }

        fn set(&mut self, address: u64, bytes: &[u8]) {
            self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
        }

        /// The top of an array whose one leaf covers [`WINDOW`].
        fn sparse(&mut self, leaf: u64) -> u64 {
            let (top, middle) = (self.zeros(8 << TOP_BITS), self.zeros(8 << MIDDLE_BITS));
            self.set(top + 8, &middle.to_ne_bytes());
            self.set(middle + 16, &leaf.to_ne_bytes());
            top
        }
    }

    const WINDOW: u64 = 1 << (MIDDLE_BITS + LEAF_BITS) | 2 << LEAF_BITS;

    /// Also gives the lower of the two sheets of its second page.
    fn process() -> (Fake, Addresses, u64) {
        let mut memory = Fake(vec![0; 64]);
        let (cells, chunk) = (memory.zeros(8 * MAX_CELLS / CHUNK_CELLS), memory.zeros(32 * CHUNK_CELLS));
        memory.set(cells, &chunk.to_ne_bytes());
        memory.set(chunk + 32, &[1]);
        memory.set(chunk + 32 + 24, &(7u32 << 8 | 3).to_ne_bytes());

        let flat = memory.zeros((4 << (LEAF_BITS - FLAT_BITS)) + 8);
        memory.set(flat + 4 * 3, &(1u32 << 8 | 200).to_ne_bytes());
        let (paged, coarse, fine) = (memory.zeros(8 << 10), memory.zeros(528), memory.zeros(2064));
        memory.set(paged + 8, &(fine | 3).to_ne_bytes());
        memory.set(fine, &(coarse | 5).to_ne_bytes());
        memory.set(fine + 8 + 4, &(1u32 << 8 | 8).to_ne_bytes());
        let large = [1u32 << 8 | 1 << HALF_BIT | PAGED_LARGE, 5 << 8 | 0x7e, 1 << 8 | 0x7e];
        memory.set(coarse + 8 + 4 * 127, large.map(u32::to_ne_bytes).as_flattened());
        let (flat, paged) = (memory.sparse(flat), memory.sparse(paged));
        (memory, Addresses { flat, paged, cells, ..Addresses::default() }, coarse)
    }

    fn list(
        memory: &Fake,
        addresses: &Addresses,
        range: Range<u64>,
    ) -> io::Result<Vec<(u64, u64, Option<u32>)>> {
        let blocks = Shadow::open(memory, addresses)?.blocks(memory, range)?;
        Ok(blocks.iter().map(|block| (block.address - WINDOW, block.size, block.site)).collect())
    }

    #[test]
    fn blocks_of_both_tables_and_all_sheets_are_listed_in_order() {
        let (memory, addresses, _) = process();
        let all = [(96, 200, Some(7)), (4096 + 8, 8, Some(7)), (8192 - 16, (1 << 24) + 5, Some(7))];
        assert_eq!(list(&memory, &addresses, 0..u64::MAX).unwrap(), all);
        assert_eq!(list(&memory, &addresses, WINDOW + 4100..WINDOW + 5000).unwrap(), all[1..2]);
        assert_eq!(Shadow::open(&memory, &addresses).unwrap().windows().len(), 1);
    }

    #[test]
    fn a_loop_or_a_wild_pointer_in_the_tables_is_an_error() {
        let (mut memory, addresses, coarse) = process();
        for below in [coarse | 5, u64::MAX, 1 << 40 | 6] {
            memory.set(coarse, &below.to_ne_bytes());
            assert!(list(&memory, &addresses, 0..u64::MAX).is_err());
        }
    }
}
