//! The writing end of the protocol, over plain memory.

use std::io;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::{
    BLOCK_WORDS, Block, EPOCH_MASK, LaneHeader, Log, OWNER_OFFSET, ProcessHeader, SegmentHeader, Shared,
};
use heaplapse_shm::note::{FIRST_FRAME, Note};
use heaplapse_shm::slot::{EMPTY_SITE, Heap, RawSlot, Slot, Turn, bucket_of, word};
use heaplapse_shm::view::View;

use crate::protocol::segment::{Area, Memory, Segment};

pub(super) const SEGMENT_BYTES: usize = 256 << 10;
pub(super) const FIRST_TID: u64 = 100;

/// Like a mapping, it shows only as much as it has been asked to.
struct Plain {
    words: &'static [AtomicU64],
    bytes: usize,
    most_bytes: usize,
}

impl Memory for Plain {
    fn words(&self) -> &[AtomicU64] {
        &self.words[..self.bytes / 8]
    }

    fn grow(&mut self, bytes: usize) -> io::Result<()> {
        let bytes = bytes.clamp(self.bytes, SEGMENT_BYTES);
        if bytes > self.most_bytes {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.bytes = bytes;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Process {
    pub(super) view: View<'static>,
    pub(super) segment: &'static SegmentHeader,
    pub(super) header: &'static ProcessHeader,
}

impl Process {
    pub(super) fn new() -> Self {
        let words = Vec::from_iter((0..SEGMENT_BYTES / 8 + 8).map(|_| AtomicU64::new(0))).leak();
        let view = View(&words[words.as_ptr().align_offset(64)..]);
        let process = Self { view, segment: view.at(0).unwrap(), header: view.at(OWNER_OFFSET).unwrap() };
        process.segment.used.store(OWNER_OFFSET + size_of::<ProcessHeader>() as u64, Relaxed);
        process.header.clock.store(1, Relaxed);
        process
    }

    /// As a collector has it that can map this much.
    pub(super) fn area(self, most_bytes: usize) -> Area {
        let segment = Segment::new(Plain { words: self.view.0, bytes: self.used() as usize, most_bytes });
        Area::of_owner(segment)
    }

    pub(super) fn used(self) -> u64 {
        self.segment.used.load(Relaxed)
    }

    pub(super) fn epoch(self) -> u64 {
        self.header.clock.load(Relaxed) & EPOCH_MASK
    }

    fn allocate<T: Shared>(self) -> (&'static T, u64) {
        let offset = self.segment.used.fetch_add(size_of::<T>() as u64, Relaxed);
        (self.view.at(offset).unwrap(), offset)
    }

    /// A forked child in the same segment, which could not learn its pid.
    pub(super) fn guest(self, key: u64, parent_key: u64) -> Self {
        let (header, offset) = self.allocate::<ProcessHeader>();
        header.clock.store(1, Relaxed);
        header.guest.image.store(key, Relaxed);
        header.guest.parent_image.store(parent_key, Relaxed);
        header.guest.next.store(self.segment.guests.swap(offset, Relaxed), Relaxed);
        Self { header, ..self }
    }

    /// A new lane with a new thread in it.
    pub(super) fn thread(self, number: u32) -> Lane {
        let (shared, offset) = self.allocate::<LaneHeader>();
        shared.next.store(self.header.lanes.swap(offset, Relaxed), Relaxed);
        let (slots, notes) = (Writer::new(self, &shared.slots), Writer::new(self, &shared.notes));
        let mut lane = Lane { process: self, shared, offset, thread: number, turn: None, slots, notes };
        lane.start_thread(number);
        lane
    }

    pub(super) fn begin_exit(self, code: u64) {
        self.header.exit_status.store((code << 8) + 1, Relaxed);
    }
}

pub(super) struct Writer {
    process: Process,
    pub(super) log: &'static Log,
    /// With their offsets, oldest first.
    pub(super) blocks: Vec<(&'static Block, u64)>,
    used: usize,
}

impl Writer {
    fn new(process: Process, log: &'static Log) -> Self {
        Self { process, log, blocks: Vec::new(), used: BLOCK_WORDS }
    }

    /// Returns where they are. The reader does not see them before [`Self::publish`].
    pub(super) fn put(&mut self, words: &[u64]) -> &'static [AtomicU64] {
        if self.used + words.len() > BLOCK_WORDS {
            self.publish();
            let (block, offset) = self.process.allocate();
            self.blocks.last().map_or(&self.log.first, |(last, _)| &last.next).store(offset, Relaxed);
            self.blocks.push((block, offset));
            self.used = 0;
        }
        let place = &self.blocks.last().unwrap().0.words[self.used..][..words.len()];
        place.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        self.used += words.len();
        place
    }

    pub(super) fn publish(&self) {
        if let Some((block, _)) = self.blocks.last() {
            block.used.store(self.used as u64, Relaxed);
        }
    }
}

/// A slot that is open.
#[derive(Clone, Copy)]
pub(super) struct Counters(pub(super) &'static RawSlot);

impl Counters {
    pub(super) fn add(self, word: usize, amount: u64) {
        self.0[word].fetch_add(amount, Relaxed);
    }

    pub(super) fn allocated(self, bytes: u64) {
        self.add(word::ALLOCATIONS, 1);
        self.add(word::ALLOCATED_BYTES, bytes);
    }

    pub(super) fn freed(self, bytes: u64) {
        self.add(word::OTHER_FREES, 1);
        self.add(word::FREED_BYTES, bytes);
    }
}

pub(super) fn words_of(note: Note) -> Vec<u64> {
    let mut words = Vec::new();
    note.encode(&mut |word| words.push(word));
    words
}

pub(super) struct Lane {
    process: Process,
    pub(super) shared: &'static LaneHeader,
    pub(super) offset: u64,
    thread: u32,
    /// The epoch and the slot of the turn that is under way.
    turn: Option<(u64, Counters)>,
    pub(super) slots: Writer,
    pub(super) notes: Writer,
}

impl Lane {
    pub(super) fn start_thread(&mut self, number: u32) {
        let thread = number.into();
        self.note(Note::ThreadStart { thread, tid: FIRST_TID + thread, at_ns: 0, name: b"worker" });
        self.thread = number;
        self.turn = None;
    }

    pub(super) fn note(&mut self, note: Note) {
        words_of(note).into_iter().for_each(|word| _ = self.notes.put(&[word]));
        self.notes.publish();
    }

    /// Defines a module, and in it a frame at each address from 0 up to `count`.
    pub(super) fn define_frames(&mut self, count: u64) {
        self.note(Note::Module { key: 0, path: b"/nowhere/module.so" });
        (0..count).for_each(|address| self.note(Note::Frame { module: 0, address }));
    }

    /// `addresses` are those of [`Self::define_frames`], outermost first.
    pub(super) fn define_site(&mut self, site: u32, kept: u64, addresses: &[u32]) {
        let frames: Vec<u8> =
            addresses.iter().rev().flat_map(|address| (FIRST_FRAME + address).to_ne_bytes()).collect();
        self.note(Note::Site { site: site.into(), kept, frames: &frames });
    }

    pub(super) fn open(&mut self, slot: Slot) -> Counters {
        let words = self.slots.put(&slot.encode());
        self.slots.publish();
        Counters(words.first_chunk().unwrap())
    }

    /// Begins a call, and a turn if the epoch is new. Returns the turn's slot.
    pub(super) fn enter(&mut self) -> Counters {
        self.shared.busy.store(1, Relaxed);
        let epoch = self.process.epoch();
        if self.turn.is_none_or(|(known, _)| known != epoch) {
            self.process.header.turns.fetch_add(1, Relaxed);
            self.turn =
                Some((epoch, self.open(Slot::Turn(Turn { thread: self.thread, epoch, ..Turn::default() }))));
            self.shared.epoch.store(epoch, Relaxed);
        }
        self.turn.unwrap().1
    }

    pub(super) fn leave(&self) {
        self.shared.busy.store(0, Relaxed);
    }

    pub(super) fn heap_slot(&mut self, owner: u32, site: u32, bytes: u64) -> Counters {
        self.open(Slot::Heap(Heap {
            owner,
            site,
            bucket: bucket_of(bytes as usize) as u8,
            ..Heap::default()
        }))
    }

    /// A whole call, which leaves one slot of any kind.
    pub(super) fn call(&mut self, slot: Slot) -> Counters {
        self.enter();
        let counters = self.open(slot);
        self.leave();
        counters
    }

    pub(super) fn malloc_at(&mut self, site: u32, bytes: u64) -> Counters {
        self.enter();
        let counters = self.heap_slot(self.thread, site, bytes);
        counters.allocated(bytes);
        self.leave();
        counters
    }

    pub(super) fn malloc(&mut self, bytes: u64) -> Counters {
        self.malloc_at(EMPTY_SITE, bytes)
    }

    pub(super) fn free(&mut self, owner: u32, bytes: u64) {
        self.enter();
        self.heap_slot(owner, EMPTY_SITE, bytes).freed(bytes);
        self.leave();
    }
}
