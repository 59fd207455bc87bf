//! The collector's end: bounds-checked reading of memory that the program may have scribbled on.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{Block, Log, Shared};

/// Shared memory that makes no sense.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// The part of a segment that is mapped.
#[derive(Clone, Copy)]
pub struct View<'a>(pub &'a [AtomicU64]);

impl<'a> View<'a> {
    pub fn at<T: Shared>(self, offset: u64) -> Option<&'a T> {
        let start = usize::try_from(offset / 8).ok()?;
        let words = self.0.get(start..start.checked_add(size_of::<T>() / 8)?)?;
        let pointer = words.as_ptr().cast::<T>();
        // SAFETY: the words are in bounds and aligned for `T`, which is nothing but such words.
        (offset.is_multiple_of(8) && pointer.is_aligned()).then(|| unsafe { &*pointer })
    }
}

/// The reader's place in a [`Log`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    block: u64,
    position: usize,
    released: u64,
}

impl Cursor {
    /// Offers `take` each run of unread words, until it takes fewer than it is offered.
    ///
    /// A block beyond the view is left for later: the segment grew after the view was made.
    pub fn read(
        &mut self,
        view: View,
        log: &Log,
        take: impl FnMut(&[AtomicU64]) -> Result<usize, Corrupt>,
    ) -> Result<(), Corrupt> {
        let released = self.released;
        *self = self.peek(view, log, take)?;
        if self.released != released {
            log.released.store(self.released, Release);
        }
        Ok(())
    }

    /// Like [`Self::read`], but the words stay unread. Returns the place after them.
    pub fn peek(
        mut self,
        view: View,
        log: &Log,
        mut take: impl FnMut(&[AtomicU64]) -> Result<usize, Corrupt>,
    ) -> Result<Self, Corrupt> {
        if self.block == 0 {
            self.block = log.first.load(Acquire);
        }
        let mut landmark = self.block;
        // A writer that keeps pace must not hold the reader for ever.
        for step in 0..=view.0.len() * 8 / size_of::<Block>() {
            let Some(block) = view.at::<Block>(self.block).filter(|_| self.block != 0) else { break };
            let next = block.next.load(Acquire);
            let unread = block.words.get(self.position..block.used.load(Acquire) as usize).ok_or(Corrupt)?;
            let taken = take(unread)?;
            self.position += taken;
            if taken < unread.len() || next == 0 {
                break;
            }
            // A block is used again only after it has been released, so this is a loop. Brent's method finds it.
            if next == landmark {
                return Err(Corrupt);
            }
            if (step + 1).is_power_of_two() {
                landmark = next;
            }
            self = Self { block: next, position: 0, released: self.released + 1 };
        }
        Ok(self)
    }
}

pub fn load<const N: usize>(words: &[AtomicU64; N]) -> [u64; N] {
    core::array::from_fn(|index| words[index].load(Relaxed))
}
