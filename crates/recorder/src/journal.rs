//! A lane's two logs in shared memory, from the writer's side.
//!
//! Other processes can write there too, so nothing that is read back is used as an address.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heaplapse_shm::layout::{BLOCK_WORDS, Block, LaneHeader, Log, ProcessHeader, flag};
use heaplapse_shm::note::Note;
use heaplapse_shm::slot::{RawSlot, SLOT_WORDS, Slot, Turn};

use crate::{memory, process, segment};

/// A log that grows to 512 MiB unread has lost its collector.
const MAX_UNREAD_BLOCKS: u64 = 1 << 17;

/// Counters that only this thread changes, so a plain load and store will do.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Counters(&'static RawSlot);

impl From<&'static RawSlot> for Counters {
    #[inline(always)]
    fn from(slot: &'static RawSlot) -> Self {
        Self(slot)
    }
}

impl Counters {
    /// For state that has yet to get a slot. Nobody reads it.
    pub(crate) fn nowhere() -> Self {
        static NOWHERE: RawSlot = [const { AtomicU64::new(0) }; SLOT_WORDS];
        Self(&NOWHERE)
    }

    pub(crate) fn as_ptr(self) -> *const RawSlot {
        self.0
    }

    #[inline(always)]
    pub(crate) fn get(self, word: usize) -> u64 {
        // SAFETY: no other thread writes it. Unlike an atomic load, this one can be part of a comparison.
        unsafe { *self.0[word].as_ptr() }
    }

    #[inline(always)]
    pub(crate) fn set(self, word: usize, value: u64) {
        self.0[word].store(value, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn add(self, word: usize, amount: u64) {
        self.set(word, self.0[word].load(Relaxed).wrapping_add(amount));
    }
}

pub(crate) struct Journal {
    pub(crate) turn: Counters,
    pub(crate) thread: u32,
    slots: Writer,
    notes: Writer,
}

impl Journal {
    pub(crate) fn new(lane: &'static LaneHeader) -> Self {
        Self {
            turn: Counters::nowhere(),
            thread: 0,
            slots: Writer::new(&lane.slots),
            notes: Writer::new(&lane.notes),
        }
    }

    pub(crate) fn begin_turn(
        &mut self,
        process: &ProcessHeader,
        lane: &LaneHeader,
        epoch: u64,
    ) -> Option<()> {
        process.turns.fetch_add(1, Relaxed);
        self.turn = self.open(Slot::Turn(Turn { thread: self.thread, epoch, ..Turn::default() }))?;
        lane.epoch.store(epoch, Release);
        Some(())
    }

    pub(crate) fn open(&mut self, slot: Slot) -> Option<Counters> {
        let words = self.slots.take(SLOT_WORDS)?.first_chunk()?;
        words.iter().zip(slot.encode()).for_each(|(word, value)| word.store(value, Relaxed));
        self.slots.publish();
        Some(Counters(words))
    }

    pub(crate) fn note(&mut self, note: Note) -> Option<()> {
        let mut is_whole = true;
        note.encode(&mut |value| match self.notes.take(1).filter(|_| is_whole) {
            Some([word]) => word.store(value, Relaxed),
            _ => is_whole = false,
        });
        is_whole.then(|| self.notes.publish())
    }
}

/// A block, in a private ring of all the writer's blocks: the newest leads on to the oldest.
struct Page {
    block: &'static Block,
    offset: u64,
    next: NonNull<Page>,
}

struct Writer {
    log: &'static Log,
    newest: Option<NonNull<Page>>,
    block: Option<&'static Block>,
    used: usize,
    begun: u64,
    reused: u64,
}

impl Writer {
    fn new(log: &'static Log) -> Self {
        Self { log, newest: None, block: None, used: BLOCK_WORDS, begun: 0, reused: 0 }
    }

    #[inline]
    fn take(&mut self, words: usize) -> Option<&'static [AtomicU64]> {
        if self.used + words > BLOCK_WORDS {
            self.begin_block()?;
        }
        self.used += words;
        self.block?.words.get(self.used - words..self.used)
    }

    #[inline]
    fn publish(&self) {
        if let Some(block) = self.block {
            block.used.store(self.used as u64, Release);
        }
    }

    #[cold]
    fn begin_block(&mut self) -> Option<()> {
        let released = self.log.released.load(Acquire).min(self.begun.saturating_sub(1));
        // SAFETY: pages are permanent, and only this writer touches them.
        let page = unsafe {
            match self.newest {
                Some(newest) if self.reused < released => {
                    self.reused += 1;
                    &mut *newest.as_ref().next.as_ptr()
                }
                _ if self.begun - released > MAX_UNREAD_BLOCKS => {
                    process::stop(flag::OVERRUN);
                    return None;
                }
                newest => {
                    let (block, offset) = segment::allocate()?;
                    let page = memory::keep(Page { block, offset, next: NonNull::dangling() })?;
                    let itself = NonNull::from(&mut *page);
                    page.next = newest
                        .map_or(itself, |mut newest| core::mem::replace(&mut newest.as_mut().next, itself));
                    page
                }
            }
        };
        page.block.next.store(0, Relaxed);
        page.block.used.store(0, Relaxed);
        self.publish();
        self.block.map_or(&self.log.first, |block| &block.next).store(page.offset, Release);
        (self.block, self.used, self.begun) = (Some(page.block), 0, self.begun + 1);
        self.newest = Some(NonNull::from(page));
        Some(())
    }
}
