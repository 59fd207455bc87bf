//! The words of a process's memory that look like pointers, and where each lies.
//!
//! Only pages that the process has written to are read, so a scan makes none resident but those that were
//! swapped out. They are read through `/proc/PID/mem`: `process_vm_readv` pins pages, which would make the
//! kernel copy all that the process shares with its forks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::tables::{LEAF_BITS, MIDDLE_BITS, TOP_BITS};
use heaplapse_trace::Memory;

use super::{glibc, python};

const ADDRESS_BITS: u32 = TOP_BITS + MIDDLE_BITS + LEAF_BITS;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;
/// What is left of a word beside an address and one bit holds a place within this many bytes.
const PIECE_BYTES: u64 = 8 << (63 - ADDRESS_BITS);
/// A reader takes this much at a time.
const JOB_BYTES: u64 = 16 << 20;
const MAX_READERS: usize = 4;
/// Whether a word can be a pointer is told by the GiB that it points into.
const COARSE_BITS: u32 = 30;

/// Bits of an entry of `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_FILE: u64 = 1 << 61;

#[derive(Clone, Copy)]
pub(super) struct Word {
    pub(super) place: u64,
    pub(super) value: u64,
    /// It had high bits set, which `value` lacks. Some runtimes keep a tag there.
    pub(super) is_tagged: bool,
}

impl Word {
    pub(super) fn new(place: u64, word: u64) -> Self {
        Self { place, value: word & ADDRESS_MASK, is_tagged: word > ADDRESS_MASK }
    }
}

struct Piece {
    start: u64,
    /// Each has, from the high bits down, its index in the piece, whether it is tagged, and its value.
    words: Box<[u64]>,
}

impl Piece {
    fn unpack(&self, packed: u64) -> Word {
        let place = self.start + (packed >> (ADDRESS_BITS + 1)) * 8;
        Word { place, value: packed & ADDRESS_MASK, is_tagged: packed >> ADDRESS_BITS & 1 != 0 }
    }
}

/// Tells most other data from pointers, quickly. It also keeps what says that an object of Python's is immortal.
pub(super) struct Targets {
    lowest: u64,
    coarse: Vec<bool>,
}

impl Targets {
    pub(super) fn new(ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let mut targets = Self { lowest: u64::MAX, coarse: vec![false; 1 << (ADDRESS_BITS - COARSE_BITS)] };
        for Range { start, end } in
            ranges.chain([python::IMMORTAL_COUNTS]).filter(|range| range.end <= 1 << ADDRESS_BITS)
        {
            targets.lowest = targets.lowest.min(start);
            targets.coarse[(start >> COARSE_BITS) as usize..=((end - 1) >> COARSE_BITS) as usize].fill(true);
        }
        targets
    }
}

/// A part of the memory that is to be read.
pub(super) struct Source {
    pub(super) range: Range<u64>,
    /// Otherwise, a page that is still its file's has never been written to.
    pub(super) is_shared: bool,
}

#[derive(Default)]
pub(super) struct Words {
    /// In order.
    pieces: Vec<Piece>,
    /// The places that look like the start of a thread's control block.
    pub(super) control_blocks: Vec<u64>,
}

impl Words {
    /// The process's own processors are idle meanwhile, so a large one is read by several threads.
    pub(super) fn read(tid: u32, memory: &Memory, sources: &[Source], targets: &Targets) -> io::Result<Self> {
        let pagemap = File::open(format!("/proc/{tid}/pagemap"))?;
        let split = |Source { range, is_shared }: &Source| {
            let (end, is_shared) = (range.end, *is_shared);
            let starts = range.clone().step_by(JOB_BYTES as usize);
            starts.map(move |start| Source { range: start..end.min(start + JOB_BYTES), is_shared })
        };
        let (jobs, next): (Vec<_>, _) = (sources.iter().flat_map(split).collect(), AtomicUsize::new(0));
        let work = || {
            let mut reader = Reader::new(memory, &pagemap, targets);
            while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
                reader.read(job)?;
            }
            io::Result::Ok(reader.words)
        };
        let readers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_READERS);
        let helpers = (readers - 1).min(jobs.len() - sources.len());
        std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
            let mut all = work()?;
            for helper in helpers {
                let more = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                all.pieces.extend(more.pieces);
                all.control_blocks.extend(more.control_blocks);
            }
            all.pieces.sort_unstable_by_key(|piece| piece.start);
            Ok(all)
        })
    }

    /// In order.
    pub(super) fn all(&self) -> impl Iterator<Item = Word> {
        self.pieces.iter().flat_map(|piece| piece.words.iter().map(|&packed| piece.unpack(packed)))
    }

    /// In order.
    pub(super) fn within(&self, range: &Range<u64>) -> impl Iterator<Item = Word> {
        let first = self.pieces.partition_point(|piece| piece.start <= range.start).saturating_sub(1);
        let pieces = self.pieces[first..].iter().take_while(|piece| piece.start < range.end);
        let words = pieces.flat_map(|piece| piece.words.iter().map(|&packed| piece.unpack(packed)));
        words.filter(|word| range.contains(&word.place))
    }

    pub(super) fn value_at(&self, place: u64) -> Option<u64> {
        let piece = self.pieces[..self.pieces.partition_point(|piece| piece.start <= place)].last()?;
        let index = piece.words.binary_search_by_key(&place, |&packed| piece.unpack(packed).place).ok()?;
        Some(piece.unpack(piece.words[index]).value)
    }
}

struct Reader<'a> {
    memory: &'a Memory,
    pagemap: &'a File,
    targets: &'a Targets,
    entries: Vec<u8>,
    bytes: Vec<u8>,
    packed: Vec<u64>,
    words: Words,
}

impl<'a> Reader<'a> {
    fn new(memory: &'a Memory, pagemap: &'a File, targets: &'a Targets) -> Self {
        let (bytes, packed) = (vec![0; PIECE_BYTES as usize], vec![0; PIECE_BYTES as usize / 8]);
        Self { memory, pagemap, targets, entries: Vec::new(), bytes, packed, words: Words::default() }
    }

    fn read(&mut self, Source { range, is_shared }: &Source) -> io::Result<()> {
        let page = rustix::param::page_size() as u64;
        let (mut entries, first) = (std::mem::take(&mut self.entries), range.start / page);
        entries.resize((range.end.div_ceil(page) - first) as usize * 8, 0);
        self.pagemap.read_exact_at(&mut entries, first * 8)?;
        let is_written = |entry: &[u8; 8]| {
            let entry = u64::from_ne_bytes(*entry);
            entry & (PRESENT | SWAPPED) != 0 && (*is_shared || entry & OF_FILE == 0)
        };
        let mut start = first * page;
        for run in entries.as_chunks().0.chunk_by(|one, next| is_written(one) == is_written(next)) {
            let end = start + run.len() as u64 * page;
            if is_written(&run[0]) {
                let (start, end) = (start.max(range.start) & !7, end.min(range.end) & !7);
                for start in (start..end).step_by(PIECE_BYTES as usize) {
                    self.read_piece(start, (end - start).min(PIECE_BYTES) as usize);
                }
            }
            start = end;
        }
        self.entries = entries;
        Ok(())
    }

    fn read_piece(&mut self, start: u64, length: usize) {
        // Such memory is a guard, or hidden from the kernel itself. The caller finds out if the process has died.
        if self.memory.read(start, &mut self.bytes[..length]).is_err() {
            // One such page must not hide its neighbours.
            let (page, end) = (rustix::param::page_size() as u64, start + length as u64);
            let pages = start / page..end.div_ceil(page);
            for number in pages.clone().filter(|_| pages.end - pages.start > 1) {
                let from = start.max(number * page);
                self.read_piece(from, (end.min((number + 1) * page) - from) as usize);
            }
            return;
        }
        let (Targets { lowest, coarse }, mut count) = (self.targets, 0);
        for (index, bytes) in self.bytes[..length].as_chunks().0.iter().enumerate() {
            let word = u64::from_ne_bytes(*bytes);
            let value = word & ADDRESS_MASK;
            // A branch here would be mispredicted all the time.
            self.packed[count] = ((index as u64) << 1 | u64::from(word != value)) << ADDRESS_BITS | value;
            count += usize::from((value >= *lowest) & coarse[(value >> COARSE_BITS) as usize]);
        }
        if count > 0 {
            let piece = Piece { start, words: self.packed[..count].into() };
            let words = piece.words.iter().map(|&packed| piece.unpack(packed));
            let starts = words.map(|word| (word.place, word.value)).filter(|&(place, value)| {
                place == value
                    && glibc::may_start_control_block(place, &self.bytes[(place - start) as usize..length])
            });
            self.words.control_blocks.extend(starts.map(|(place, _)| place));
            self.words.pieces.push(piece);
        }
    }
}
