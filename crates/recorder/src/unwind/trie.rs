//! The trie of checks.
//!
//! A walk is a pure function of where it starts and of the words that it reads. So the reads of a
//! past walk, as (place, expected value), prove that the stack is the same again. They are kept in
//! runs, innermost first, and a [check](super::check) that fails leads to the run for another value.
//! The loads of a run do not depend on each other, which is what makes this several times faster
//! than a walk. Nothing is read that a walk would not read: places count from the stack pointer, but
//! that is part of the first run's key.

use core::ptr::{NonNull, null_mut};

use super::Site;
use super::check::{self, Check, Failure};
use crate::arch::{self, Caller};
use crate::collections::List;
use crate::memory;

/// Beyond this the trie starts again, which sheds the paths that are no longer hot.
const MAX_BYTES: usize = 16 << 20;
const CHUNK_BYTES: core::ops::RangeInclusive<usize> = 2 << 10..=256 << 10;

/// The golden ratio, in the 32 bits that fit into an instruction.
const SPREAD: u32 = 0x9e37_79b1;

/// One read of a walk.
#[derive(Clone, Copy)]
pub(super) enum Read {
    Stack { offset: i32, value: usize },
    FramePointer(usize),
}

/// Comes before a run that is in the table: the stack pointer and return address for a first run,
/// and else the name of a check of the frame pointer, and its value.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct Key(usize, usize);

static NO_RUNS: [usize; 2] = [0; 2];

#[repr(C)]
pub(super) struct Trie {
    runs: NonNull<*mut Key>,
    /// The table has `1 << (32 - shift)` places.
    shift: u8,
    mask: usize,
    count: usize,
    chunks: List<NonNull<[Check]>>,
    chunk: usize,
    used: usize,
    bytes: usize,
}

impl Trie {
    pub(super) fn new() -> Self {
        let runs = NonNull::from(&NO_RUNS).cast();
        Self { runs, shift: 31, mask: 0, count: 0, chunks: List::default(), chunk: 0, used: 0, bytes: 0 }
    }

    /// The place of the run with this key, or else the free one where it belongs; and what it holds.
    #[inline(always)]
    fn place(&self, key: Key) -> (NonNull<*mut Key>, *mut Key) {
        let hash = (key.1 as u32).wrapping_mul(SPREAD).wrapping_add(key.0 as u32).wrapping_mul(SPREAD);
        let mut index = hash.wrapping_shr(self.shift.into()) as usize;
        loop {
            // SAFETY: the index is below the capacity, and each place is null or a key.
            unsafe {
                let (place, run) = (self.runs.add(index), self.runs.add(index).read());
                if run.is_null() || ((*run).0 == key.0 && (*run).1 == key.1) {
                    return (place, run);
                }
            }
            index = (index + 1) & self.mask;
        }
    }

    #[inline(always)]
    fn run_of(&self, key: Key) -> Option<*mut Check> {
        Some(NonNull::new(self.place(key).1)?.as_ptr().wrapping_add(1).cast())
    }

    #[inline(always)]
    pub(super) fn find(&self, Caller { pc, sp, bp }: Caller) -> Option<NonNull<Site>> {
        let mut run = self.run_of(Key(sp, pc))?;
        loop {
            // SAFETY: a run ends with a check that fails. Each check before that is a read which a
            // walk from this start would make next, given that all earlier ones held.
            unsafe {
                let (failed, word) = arch::follow_checks(sp, run.cast());
                run = match (*failed.cast::<Check>()).failure() {
                    Failure::Found(site) => return Some(site),
                    Failure::Fork(fork) => *fork.place(word),
                    Failure::ByFramePointer(name) => self.run_of(Key(name, bp))?,
                    Failure::Unknown => return None,
                };
            }
        }
    }

    /// Adds the reads of a walk that has just been made from `caller`.
    pub(super) fn insert(&mut self, caller: Caller, reads: &[Read], site: NonNull<Site>) -> Option<()> {
        if self.bytes > MAX_BYTES {
            self.clear();
        }
        // Each use of the frame pointer starts a run.
        for _ in 0..=reads.len() {
            if self.find(caller).is_some() {
                break;
            }
            self.add_run(caller, reads, site)?;
        }
        Some(())
    }

    /// Follows the reads as far as the trie knows them, and adds a run there.
    fn add_run(&mut self, caller: Caller, mut reads: &[Read], site: NonNull<Site>) -> Option<()> {
        if self.count >= self.mask / 4 {
            self.grow()?;
        }
        let mut key = Key(caller.sp, caller.pc);
        while let Some(mut next) = self.run_of(key) {
            key = loop {
                // SAFETY: `next` only moves on from a check that held, so it stays within its run.
                let known = unsafe { *next };
                let (offset, value) = match *reads.first()? {
                    Read::FramePointer(bp) => break Key(known.frame_pointer_name()?, bp),
                    Read::Stack { offset, value } => (offset, value),
                };
                known.is_of(offset).then_some(())?;
                // SAFETY: as above.
                let Some(holding) = (unsafe { check::expecting(next, value) }) else {
                    let run = self.write_run(0, reads, site)?;
                    // SAFETY: as above, and the run is fresh.
                    return unsafe { check::add_choice(next, run, &mut |checks| self.room(checks)) };
                };
                (next, reads) = (holding.wrapping_add(1), &reads[1..]);
            };
            reads = &reads[1..];
        }
        let run = self.write_run(1, reads, site)?;
        // SAFETY: the run is fresh, and a key is as large as a check. The table has grown at least
        // once, and so is ours.
        unsafe {
            run.cast::<Key>().write(key);
            self.place(key).0.write(run.cast());
        }
        self.count += 1;
        Some(())
    }

    /// The register is not on the stack, so a run ends where the walk used it. Leaves room
    /// for `keys` keys in front.
    fn write_run(&mut self, keys: usize, reads: &[Read], site: NonNull<Site>) -> Option<*mut Check> {
        let length = 1 + reads.iter().take_while(|read| matches!(read, Read::Stack { .. })).count();
        let run = self.room(keys + length)?;
        let checks = reads.iter().map(|read| match *read {
            Read::Stack { offset, value } => Check::expecting(offset, value),
            Read::FramePointer(_) => Check::by_frame_pointer(run as usize),
        });
        for (at, check) in (keys..keys + length).zip(checks.chain([Check::found(site)])) {
            // SAFETY: it is within the room.
            unsafe { run.add(at).write(check) };
        }
        Some(run)
    }

    fn room(&mut self, checks: usize) -> Option<*mut Check> {
        while self.chunks.get(self.chunk).is_none_or(|chunk| self.used + checks > chunk.len()) {
            if self.chunk < self.chunks.len() {
                (self.chunk, self.used) = (self.chunk + 1, 0);
                continue;
            }
            let length =
                checks.max(self.bytes.clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end()) / size_of::<Check>());
            let start = memory::permanent(length * size_of::<Check>())?;
            self.chunks.push(NonNull::slice_from_raw_parts(start.cast(), length))?;
        }
        self.used += checks;
        self.bytes += checks * size_of::<Check>();
        Some(self.chunks[self.chunk].cast::<Check>().as_ptr().wrapping_add(self.used - checks))
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let old_capacity = if self.mask == 0 { 0 } else { self.mask + 1 };
        let capacity = (old_capacity * 2).max(256);
        let runs = memory::borrow(capacity * size_of::<usize>())?.cast();
        let old = core::mem::replace(&mut self.runs, runs);
        (self.shift, self.mask) = (32 - capacity.ilog2() as u8, capacity - 1);
        // SAFETY: the old table came from `borrow` unless there was none; the new one has room.
        unsafe {
            for run in (0..old_capacity).map(|index| old.add(index).read()).filter(|run| !run.is_null()) {
                self.place(*run).0.write(run);
            }
            memory::give_back(old.as_ptr().cast(), old_capacity * size_of::<usize>());
        }
        Some(())
    }

    pub(super) fn clear(&mut self) {
        if self.count != 0 {
            // SAFETY: a table that holds something is ours.
            unsafe { core::slice::from_raw_parts_mut(self.runs.as_ptr(), self.mask + 1) }.fill(null_mut());
        }
        (self.count, self.chunk, self.used, self.bytes) = (0, 0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn every_learned_stack_is_found_and_no_other() {
        // A path is a number in base 4: the value at each level, then the frame pointer.
        const DEPTH: usize = 5;
        let stack: [Cell<usize>; DEPTH + 1] = std::array::from_fn(|_| Cell::new(7));
        let lay_out = |path: usize| {
            let digit = |level: usize| 0x1000 + (path >> (2 * level) & 3);
            let mut reads: Vec<_> = (0..DEPTH)
                .map(|level| Read::Stack { offset: 8 * level as i32, value: digit(level) })
                .collect();
            (0..DEPTH).for_each(|level| stack[1 + level].set(digit(level)));
            reads.insert(2, Read::FramePointer(digit(DEPTH)));
            (Caller { pc: 7, sp: stack[1].as_ptr() as usize, bp: digit(DEPTH) }, reads)
        };
        let sites: Vec<Site> = (0..4 << (2 * DEPTH)).map(|_| Site::default()).collect();
        let is_learned = |path: usize| !path.is_multiple_of(3);
        let mut trie = Trie::new();
        for path in (0..sites.len()).filter(|&path| is_learned(path)) {
            let (caller, reads) = lay_out(path);
            trie.insert(caller, &reads, NonNull::from(&sites[path])).unwrap();
        }
        for (path, site) in sites.iter().enumerate() {
            let (caller, _) = lay_out(path);
            assert_eq!(trie.find(caller), is_learned(path).then(|| NonNull::from(site)));
            assert_eq!(trie.find(Caller { sp: caller.sp + 16, ..caller }), None, "another stack");
        }
        trie.clear();
        assert_eq!(trie.find(lay_out(1).0), None);
    }

    #[test]
    fn places_with_many_values_keep_them_all_in_any_order() {
        const WIDTHS: [usize; 4] = [3, 300, 2, 9];
        let stack: [Cell<usize>; WIDTHS.len() + 1] = std::array::from_fn(|_| Cell::new(7));
        let lay_out = |mut path: usize| {
            let reads = (0..).zip(WIDTHS).map(|(level, width)| {
                let digit = path % width;
                // Some differ only in the half that a fork does not look at.
                let value = 0x1000 + digit / 2 * 16 + ((digit % 2) << 40);
                path /= width;
                stack[1 + level].set(value);
                Read::Stack { offset: 8 * level as i32, value }
            });
            (Caller { pc: 7, sp: stack[1].as_ptr() as usize, bp: 0 }, reads.collect::<Vec<_>>())
        };
        let sites: Vec<Site> = (0..WIDTHS.iter().product()).map(|_| Site::default()).collect();
        // Strides with no factor in common with the number of paths reach each once.
        for stride in [1, 901, 7_919, 16_199] {
            let paths: Vec<_> = (0..sites.len()).map(|turn| turn * stride % sites.len()).collect();
            let mut trie = Trie::new();
            for &path in &paths {
                let (caller, reads) = lay_out(path);
                assert_eq!(trie.find(caller), None);
                trie.insert(caller, &reads, NonNull::from(&sites[path])).unwrap();
            }
            // Links between the first window and later ones may not reach, and are lost.
            for &path in &paths {
                let (caller, reads) = lay_out(path);
                assert!(trie.find(caller).is_none_or(|site| site == NonNull::from(&sites[path])));
                trie.insert(caller, &reads, NonNull::from(&sites[path])).unwrap();
            }
            for path in paths {
                assert_eq!(trie.find(lay_out(path).0), Some(NonNull::from(&sites[path])));
            }
        }
    }
}
