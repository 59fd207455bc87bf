//! The running counters of every process's sites, at boundaries between intervals.
//!
//! A range's counters are the difference of two cursors. Counters can be added and taken away alike, so a
//! cursor is reached from the nearest one that was kept, in either direction, whatever the scope.
//!
//! Threads are not told apart: there may be millions, each with the same sites. A scope that chooses threads
//! gets sums of its own, of their rows alone.

use std::sync::Arc;

use heaplapse_format::index::Choice;
use heaplapse_format::{ProcessId, Result, SiteRow, StackId};
use rustc_hash::FxHashMap;

use super::selection::Selection;
use super::walk::Sites;
use crate::memos::lock;
use crate::{Memory, Recording};

const KEPT_BYTES: usize = 64 << 20;
const KEPT_CURSORS: std::ops::RangeInclusive<usize> = 3..=16;
const NO_SLOT: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
pub(crate) struct Sums {
    pub(crate) allocations: u64,
    pub(crate) allocated_bytes: u64,
    pub(crate) frees: u64,
    /// A wrapped balance.
    pub(crate) net_bytes: u64,
    pub(crate) temporary: u64,
}

impl Sums {
    /// `sign` is 1, or -1 wrapped.
    fn add(&mut self, row: &SiteRow, sign: u64) {
        let add = |sum: &mut u64, more: u64| *sum = sum.wrapping_add(more.wrapping_mul(sign));
        add(&mut self.allocations, row.allocations);
        add(&mut self.allocated_bytes, row.allocated_bytes);
        add(&mut self.frees, row.frees);
        add(&mut self.net_bytes, row.net_bytes());
        add(&mut self.temporary, row.temporary);
    }
}

/// The sums over all intervals before a boundary.
#[derive(Clone, Default)]
pub(crate) struct Cursor {
    boundary: u64,
    /// By slot. Those that were met later are missing.
    sums: Arc<Vec<Sums>>,
}

impl Cursor {
    pub(crate) fn sums(&self, slot: usize) -> Sums {
        self.sums.get(slot).copied().unwrap_or_default()
    }
}

/// Gives each pair of process and stack a slot as it is met.
#[derive(Default)]
pub(crate) struct PrefixSums {
    /// By id, where only some threads count.
    threads: Option<Vec<bool>>,
    keys: Vec<(ProcessId, StackId)>,
    /// By stack. Most have only this one, which then takes no hashing to find.
    first_slots: Vec<u32>,
    other_slots: FxHashMap<(ProcessId, StackId), u32>,
    by_process: Vec<Vec<u32>>,
    /// Latest last.
    kept: Vec<Cursor>,
}

/// The sums that are kept for one memory: of all threads, and of those that were last chosen.
#[derive(Default)]
struct Kept {
    all: PrefixSums,
    chosen: PrefixSums,
}

impl Recording {
    /// Lends the sums that suit a selection.
    pub(crate) fn with_prefix_sums<T>(
        &self,
        selection: &Selection,
        memory: Memory,
        read: impl FnOnce(&mut PrefixSums) -> T,
    ) -> T {
        let memo = self.memos.sums.get::<[Kept; 2]>();
        let Kept { all, chosen } = &mut lock(&memo)[memory as usize];
        let Some(threads) = selection.parts.chosen_threads() else { return read(all) };
        // A recording that grows gains threads, which have no rows in what was summed.
        if !chosen.threads.as_ref().is_some_and(|earlier| threads.starts_with(earlier)) {
            *chosen = PrefixSums::default();
        }
        chosen.threads = Some(threads.to_vec());
        read(chosen)
    }
}

impl PrefixSums {
    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn stack(&self, slot: usize) -> StackId {
        self.keys[slot].1
    }

    /// The slot that stands for all with the same stack.
    pub(crate) fn site(&self, slot: usize) -> usize {
        self.first_slots[self.stack(slot).index()] as usize
    }

    /// The chosen slots of one process.
    pub(crate) fn slots(&self, process: ProcessId, selection: &Selection) -> impl Iterator<Item = usize> {
        let all = self.by_process.get(process.index()).into_iter().flatten().map(|slot| *slot as usize);
        all.filter(|slot| selection.has_stack(self.stack(*slot)))
    }

    #[inline]
    pub(crate) fn slot(&mut self, recording: &Recording, row: &SiteRow) -> usize {
        let key = (recording.thread(row.thread).process, row.stack);
        match self.first_slots.get(row.stack.index()) {
            Some(&first) if first != NO_SLOT && self.keys[first as usize] == key => first as usize,
            _ => self.other_slot(recording, key),
        }
    }

    fn other_slot(&mut self, recording: &Recording, key: (ProcessId, StackId)) -> usize {
        self.first_slots.resize(recording.defined.stacks.len() + 1, NO_SLOT);
        let (first, next) = (&mut self.first_slots[key.1.index()], self.keys.len() as u32);
        let slot = if *first == NO_SLOT { first } else { self.other_slots.entry(key).or_insert(NO_SLOT) };
        if *slot == NO_SLOT {
            *slot = next;
            self.keys.push(key);
            self.by_process.resize_with(recording.processes().len(), Vec::new);
            self.by_process[key.0.index()].push(next);
        }
        *slot as usize
    }

    /// A cursor that is kept for later.
    pub(crate) fn at(&mut self, recording: &Recording, memory: Memory, boundary: u64) -> Result<Cursor> {
        let mut cursor = Cursor::default();
        if boundary > 0 {
            self.seek(recording, memory, &mut cursor, boundary)?;
            self.kept.retain(|kept| kept.boundary != boundary);
            self.kept.push(cursor.clone());
            let room = (KEPT_BYTES / (self.len() * size_of::<Sums>()).max(1))
                .clamp(*KEPT_CURSORS.start(), *KEPT_CURSORS.end());
            self.kept.drain(..self.kept.len().saturating_sub(room));
        }
        Ok(cursor)
    }

    pub(crate) fn seek(
        &mut self,
        recording: &Recording,
        memory: Memory,
        cursor: &mut Cursor,
        boundary: u64,
    ) -> Result<()> {
        let sites = Sites { memory, wanted: None };
        let way = |from: &Cursor| from.boundary.min(boundary)..from.boundary.max(boundary);
        let mut least = recording.cost(way(cursor), sites)?;
        // Copying a cursor takes as long as decoding this many rows.
        let copying = self.len() as u64 / 4;
        for other in self.kept.iter().chain([&Cursor::default()]) {
            let cost = match () {
                () if other.boundary == boundary => 0,
                () if least <= copying => continue,
                () => recording.cost(way(other), sites)?.saturating_add(copying),
            };
            if cost < least {
                (least, *cursor) = (cost, other.clone());
            }
        }
        let (range, sign) = (way(cursor), if boundary < cursor.boundary { u64::MAX } else { 1 });
        recording.each_holder(recording.store.roots(), (&range, &[]), memory, &mut |holder| {
            let sums = Arc::make_mut(&mut cursor.sums);
            recording.each_rows(&holder, sites, |span, rows| {
                for row in if range.contains(&span.start) { rows } else { &[] } {
                    if self.threads.as_ref().is_some_and(|chosen| !chosen[row.thread.index()]) {
                        continue;
                    }
                    let slot = self.slot(recording, row);
                    if sums.len() <= slot {
                        sums.resize(self.len(), Sums::default());
                    }
                    sums[slot].add(row, sign);
                }
            })
        })?;
        cursor.boundary = boundary;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Builder;
    use crate::{Scope, ThreadChoice};

    #[test]
    fn a_slot_serves_all_the_threads_of_a_process() {
        let mut run = Builder::new("server");
        let sites = ["parse", "reply"].map(|name| run.stack(name));
        for request in 0..100 {
            let thread = run.thread(Builder::MAIN, ["even", "odd"][request % 2]);
            run.alloc(thread, sites[0], 1, 10).alloc(thread, sites[request % 2], 1, 10).tick();
        }
        let recording = run.build();
        for (thread, allocations, slots) in [(None, 200, 2), (Some("even"), 100, 1), (Some("odd"), 100, 2)] {
            let thread = thread.map(|name| ThreadChoice::NameOrTid(name.into()));
            let scope = Scope { thread, ..Scope::default() };
            assert_eq!(recording.usage(&scope, Memory::Heap).unwrap().totals.allocations, allocations);
            let selection = recording.select(&scope);
            assert_eq!(recording.with_prefix_sums(&selection, Memory::Heap, |sums| sums.len()), slots);
        }
    }
}
