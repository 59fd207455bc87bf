//! The trie of checks.
//!
//! A walk is a pure function of where it starts and of the words that it reads. So the reads of a
//! past walk, as (place, expected value), prove that the stack is the same again. They are kept in
//! runs, innermost first, and a [check](super::check) that fails leads to the run for another value.
//! The loads of a run do not depend on each other, which is what makes this several times faster
//! than a walk. Nothing is read that a walk would not read: places count from the stack pointer, but
//! that is part of the first run's key. The read that leads to a thread's outermost frame is left out.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::check::{self, Check};
use crate::arch::Caller;
use crate::collections::List;
use crate::hint::{as_it_is, rare_afresh};
use crate::memory;

/// Beyond this the trie starts again, which sheds the paths that are no longer hot.
const MAX_BYTES: usize = 16 << 20;
const CHUNK_BYTES: core::ops::RangeInclusive<usize> = 2 << 10..=256 << 10;

/// The golden ratio, in the 31 bits that fit into an instruction.
const SPREAD: usize = 0x4f1b_bcdd;

/// One read of a walk.
#[derive(Clone, Copy)]
pub(super) enum Read {
    Stack { offset: i32, value: usize },
    FramePointer(usize),
}

/// Comes before a first run: the stack pointer and the return address.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct Key(usize, usize);

impl Key {
    #[inline(always)]
    fn hash(self) -> usize {
        self.0.wrapping_add(self.1.wrapping_mul(8)).wrapping_mul(SPREAD) >> 32
    }
}

/// The key of what a free place of the table holds, so that the usual search need not ask whether it is free.
static NO_RUN: Key = Key(0, 0);

fn no_run() -> *mut Check {
    (&raw const NO_RUN).cast_mut().wrapping_add(1).cast()
}

/// # Safety
/// `run` must be from the table.
#[inline(always)]
unsafe fn key_of(run: *mut Check) -> Key {
    // SAFETY: the caller's promise.
    unsafe { *run.cast::<Key>().sub(1) }
}

/// Each stack has a `Leaf`, which lies right after its last run, until the trie is cleared.
#[repr(C)]
pub(super) struct Trie<Leaf> {
    runs: NonNull<*mut Check>,
    /// The table has one place more than this.
    mask: usize,
    count: usize,
    chunks: List<NonNull<[Check]>>,
    chunk: usize,
    used: usize,
    bytes: usize,
    leaves: PhantomData<Leaf>,
}

impl<Leaf: Copy> Trie<Leaf> {
    pub(super) fn new() -> Option<Self> {
        let runs = NonNull::from(memory::keep(no_run())?);
        Some(Self {
            runs,
            mask: 0,
            count: 0,
            chunks: List::default(),
            chunk: 0,
            used: 0,
            bytes: 0,
            leaves: PhantomData,
        })
    }

    #[inline(always)]
    fn place_at(&self, index: usize) -> NonNull<*mut Check> {
        // SAFETY: the index is below the capacity.
        unsafe { self.runs.add(index & self.mask) }
    }

    /// The place of the run with this key, or else the free one where it belongs.
    #[inline(always)]
    fn place(&self, key: Key) -> NonNull<*mut Check> {
        // SAFETY: each place holds a run.
        let is_it = |run| run == no_run() || unsafe { key_of(run) } == key;
        let mut index = key.hash();
        // SAFETY: as above.
        while !is_it(unsafe { self.place_at(index).read() }) {
            index += 1;
        }
        self.place_at(index)
    }

    #[inline(always)]
    fn run_of(&self, key: Key) -> Option<*mut Check> {
        // SAFETY: each place holds a run.
        unsafe {
            let run = self.place_at(key.hash()).read();
            if key_of(run).0 == key.0 && key_of(run).1 == key.1 {
                return Some(run);
            }
            rare_afresh();
            Some(self.place(Key(as_it_is(key.0), key.1)).read()).filter(|&run| run != no_run())
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, caller: Caller) -> Option<NonNull<Leaf>> {
        self.find_or(caller, &None)
    }

    /// Gives `otherwise` for a caller from which no stack at all has been learned.
    #[inline(always)]
    pub(super) fn find_or(&self, caller: Caller, otherwise: &Option<NonNull<Leaf>>) -> Option<NonNull<Leaf>> {
        let Some(run) = self.run_of(Key(caller.sp, caller.pc)) else { return *otherwise };
        // SAFETY: the run is the caller's.
        unsafe { check::follow(run, caller) }.map(NonNull::cast)
    }

    /// Adds the reads of a walk that has just been made from `caller`.
    pub(super) fn insert(&mut self, caller: Caller, reads: &[Read], leaf: Leaf) -> Option<()> {
        if self.bytes > MAX_BYTES {
            self.clear();
        }
        let key = Key(caller.sp, caller.pc);
        if let Some(first) = self.run_of(key) {
            return self.branch_off(first, reads, leaf);
        }
        if self.count >= self.mask / 4 {
            self.grow()?;
        }
        let run = self.write_run(1, reads, leaf)?;
        // SAFETY: the run is fresh, and a key is as large as a check.
        unsafe {
            run.cast::<Key>().write(key);
            self.place(key).write(run.add(1));
        }
        self.count += 1;
        Some(())
    }

    /// Follows the reads from a first run as far as the trie knows them, and adds a run there.
    fn branch_off(&mut self, mut next: *mut Check, mut reads: &[Read], leaf: Leaf) -> Option<()> {
        while let [read, rest @ ..] = reads {
            // SAFETY: `next` only moves on from a check that held, so it stays within its run. New runs are fresh.
            unsafe {
                next = match *read {
                    Read::Stack { offset, value } => {
                        (*next).is_of(offset).then_some(())?;
                        let Some(holding) = check::expecting(next, value) else {
                            let run = self.write_run(0, reads, leaf)?;
                            return check::add_choice(next, run, &mut |checks| self.room(checks));
                        };
                        holding.add(1)
                    }
                    Read::FramePointer(bp) => match check::after_frame_pointer(next, bp)? {
                        Ok(after) => after,
                        Err(place) => return self.write_run(0, reads, leaf).map(|run| *place = run as usize),
                    },
                };
            }
            reads = rest;
        }
        Some(())
    }

    /// Leaves room for `keys` keys in front.
    fn write_run(&mut self, keys: usize, reads: &[Read], leaf: Leaf) -> Option<*mut Check> {
        let pairs = reads.iter().filter(|read| matches!(read, Read::FramePointer(_))).count();
        let checks = keys + reads.len() + pairs + 1;
        let run = self.room(checks + size_of::<Leaf>().div_ceil(size_of::<Check>()))?;
        const { assert!(align_of::<Leaf>() <= align_of::<Check>()) };
        let place = run.wrapping_add(checks).cast::<Leaf>();
        // SAFETY: it is within the room.
        unsafe { place.write(leaf) };
        let mut at = keys;
        let mut write = |check| {
            // SAFETY: it is within the room.
            unsafe { run.add(at).write(check) };
            at += 1;
        };
        for read in reads {
            match *read {
                Read::Stack { offset, value } => write(Check::expecting(offset, value)),
                Read::FramePointer(bp) => Check::of_frame_pointer(bp).into_iter().for_each(&mut write),
            }
        }
        write(Check::found(place as usize));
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
        let old_capacity = self.mask + 1;
        let capacity = (old_capacity * 2).max(256);
        let runs = memory::borrow(capacity * size_of::<usize>())?.cast();
        let old = core::mem::replace(&mut self.runs, runs);
        self.mask = capacity - 1;
        self.free_all_places();
        // SAFETY: the old table is ours, and the new one has room.
        unsafe {
            for run in (0..old_capacity).map(|index| old.add(index).read()).filter(|&run| run != no_run()) {
                self.place(key_of(run)).write(run);
            }
            memory::give_back(old.as_ptr().cast(), old_capacity * size_of::<usize>());
        }
        Some(())
    }

    fn free_all_places(&mut self) {
        // SAFETY: the table is ours.
        unsafe { core::slice::from_raw_parts_mut(self.runs.as_ptr(), self.mask + 1) }.fill(no_run());
    }

    pub(super) fn clear(&mut self) {
        if self.count != 0 {
            self.free_all_places();
        }
        (self.count, self.chunk, self.used, self.bytes) = (0, 0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn found(trie: &Trie<usize>, caller: Caller) -> Option<usize> {
        // SAFETY: a leaf stays until the trie is cleared.
        trie.find(caller).map(|leaf| unsafe { leaf.read() })
    }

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
        let paths = 0..4 << (2 * DEPTH);
        let is_learned = |path: usize| !path.is_multiple_of(3);
        let mut trie = Trie::new().unwrap();
        for path in paths.clone().filter(|&path| is_learned(path)) {
            let (caller, reads) = lay_out(path);
            trie.insert(caller, &reads, path).unwrap();
        }
        for path in paths {
            let (caller, _) = lay_out(path);
            assert_eq!(found(&trie, caller), is_learned(path).then_some(path));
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
        let count: usize = WIDTHS.iter().product();
        // Strides with no factor in common with the number of paths reach each once.
        for stride in [1, 901, 7_919, 16_199] {
            let paths: Vec<_> = (0..count).map(|turn| turn * stride % count).collect();
            let mut trie = Trie::new().unwrap();
            for &path in &paths {
                let (caller, reads) = lay_out(path);
                assert_eq!(trie.find(caller), None);
                trie.insert(caller, &reads, path).unwrap();
            }
            // Links between the first window and later ones may not reach, and are lost.
            for &path in &paths {
                let (caller, reads) = lay_out(path);
                assert!(found(&trie, caller).is_none_or(|leaf| leaf == path));
                trie.insert(caller, &reads, path).unwrap();
            }
            for path in paths {
                let (caller, _) = lay_out(path);
                assert_eq!(found(&trie, caller), Some(path));
                // A stack may end in 0, which the empty places of a fork must not take for theirs.
                stack[1 + path % WIDTHS.len()].set(0);
                assert_eq!(found(&trie, caller), None);
            }
        }
    }
}
