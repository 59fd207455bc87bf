//! Memory in parts. Folding would keep each process's own high, and those add up to more than was ever held.

use heaplapse_format::ProcessId;
use heaplapse_format::extras::{Extra, Kind, Parts, ProcessMemory, Tally};
use rustc_hash::FxHashMap;

use super::NewIds;
use crate::plan::Plan;

/// Finds the moment of each stretch at which the processes together held most.
#[derive(Default)]
pub(super) struct Fullest {
    /// With the old ids.
    tally: Tally,
    bytes: u64,
    /// What each held at that moment, by its new id.
    shares: FxHashMap<ProcessId, Parts>,
}

impl Fullest {
    /// Takes the extras of an interval, with the old ids.
    pub(super) fn add(&mut self, extras: &[Extra], plan: &Plan, ids: &NewIds) {
        let rows: Vec<_> = extras.iter().filter_map(ProcessMemory::of).collect();
        let lives = |process| plan.life(process);
        let bytes = self.tally.highest(&rows, &lives).total();
        if bytes > self.bytes {
            let mut shares: FxHashMap<_, _> = self.tally.levels().collect();
            rows.iter().for_each(|row| _ = shares.remove(&row.process));
            shares.extend(Tally::together(&rows, &lives).map(|row| (row.process, row.highest())));
            self.bytes = bytes;
            self.shares.clear();
            for (process, share) in shares {
                *self.shares.entry(ids.processes[process.index()].id).or_default() += share;
            }
        }
        self.tally.advance(&rows);
    }

    /// Gives a folded row of the stretch the high of that moment.
    pub(super) fn correct(&self, extra: Extra) -> Extra {
        let Some(folded) = ProcessMemory::of(&extra) else { return extra };
        let share = self.shares.get(&folded.process).copied().unwrap_or_default();
        let mut row = ProcessMemory::at(
            folded.process,
            folded.level(),
            Some(share).filter(|share| *share != folded.level()),
        );
        row.recorder = folded.recorder;
        row.swapped = folded.swapped;
        row.inherited = folded.inherited;
        row.copied = folded.copied;
        row.into()
    }

    pub(super) fn begin_stretch(&mut self) {
        self.bytes = 0;
        self.shares.clear();
    }
}
