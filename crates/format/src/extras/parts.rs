//! Memory in parts, and how that of several processes adds up. docs/memory.md defines the words.

use std::ops::{AddAssign, Index, IndexMut, Range, SubAssign};

use rustc_hash::FxHashMap;

use super::{Max, MaxMemory, ProcessMemory};
use crate::ProcessId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Part {
    Heap,
    Allocator,
    Mappings,
    Files,
    Shared,
    Stacks,
    Other,
}

impl Part {
    pub const ALL: [Self; 7] =
        [Self::Heap, Self::Allocator, Self::Mappings, Self::Files, Self::Shared, Self::Stacks, Self::Other];

    /// As in JSON.
    pub fn name(self) -> &'static str {
        ["heap", "allocator", "mappings", "files", "shared", "stacks", "other"][self as usize]
    }

    /// What it holds, in a few words.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Heap => "live blocks",
            Self::Allocator => "free pages that it keeps, headers and rounding",
            Self::Mappings => "the program's own anonymous mmap",
            Self::Files => "mapped files and code",
            Self::Shared => "shared memory",
            Self::Stacks => "threads' stacks",
            Self::Other => "static data, and what is not known",
        }
    }
}

/// Bytes for each [`Part`]. Sums wrap, since a damaged file may hold any number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts([u64; Part::ALL.len()]);

impl Parts {
    pub fn from_fn(bytes: impl FnMut(Part) -> u64) -> Self {
        Self(Part::ALL.map(bytes))
    }

    /// The memory that they make up.
    pub fn total(&self) -> u64 {
        self.0.into_iter().fold(0, u64::wrapping_add)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Part, u64)> + use<> {
        Part::ALL.into_iter().zip(self.0)
    }

    /// The same proportions, with another total.
    pub(super) fn scaled_to(self, total: u64) -> Self {
        let known = u128::from(self.total().max(1));
        let mut scaled = Self::from_fn(|part| (u128::from(self[part]) * u128::from(total) / known) as u64);
        scaled[Part::Other] = scaled[Part::Other].wrapping_add(total.wrapping_sub(scaled.total()));
        scaled
    }
}

impl Index<Part> for Parts {
    type Output = u64;

    fn index(&self, part: Part) -> &u64 {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for Parts {
    fn index_mut(&mut self, part: Part) -> &mut u64 {
        &mut self.0[part as usize]
    }
}

impl AddAssign for Parts {
    fn add_assign(&mut self, more: Self) {
        *self = Self::from_fn(|part| self[part].wrapping_add(more[part]));
    }
}

impl SubAssign for Parts {
    fn sub_assign(&mut self, less: Self) {
        *self = Self::from_fn(|part| self[part].wrapping_sub(less[part]));
    }
}

/// When each process began and ended. One that still runs ends at `u64::MAX`.
pub type Lives<'a> = &'a dyn Fn(ProcessId) -> Range<u64>;

/// The memory of some processes at an interval's end. The collector, `merge` and queries all add it up by this.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Of those that have any.
    levels: FxHashMap<ProcessId, Parts>,
    sum: Parts,
}

impl Tally {
    pub fn sum(&self) -> Parts {
        self.sum
    }

    pub fn levels(&self) -> impl Iterator<Item = (ProcessId, Parts)> {
        self.levels.iter().map(|(&process, &level)| (process, level))
    }

    pub fn level(&self, process: ProcessId) -> Parts {
        self.levels.get(&process).copied().unwrap_or_default()
    }

    /// Moves on to the end of the time that `rows` are of.
    pub fn advance(&mut self, rows: &[ProcessMemory]) {
        for row in rows {
            let level = row.level();
            self.sum -= self.levels.remove(&row.process).unwrap_or_default();
            self.sum += level;
            if level != Parts::default() {
                self.levels.insert(row.process, level);
            }
        }
    }

    /// The most that was held in the next interval, which has these rows, one for a process at most.
    ///
    /// The highs of all that lived at the same time are taken to have come at once.
    pub fn highest(&self, rows: &[ProcessMemory], lives: Lives) -> Parts {
        let mut highest = self.sum;
        rows.iter().for_each(|row| highest -= self.level(row.process));
        Self::together(rows, lives).for_each(|row| highest += row.highest());
        highest
    }

    /// The rows that count in [`Self::highest`].
    pub fn together<'a>(
        rows: &'a [ProcessMemory],
        lives: Lives<'a>,
    ) -> impl Iterator<Item = &'a ProcessMemory> {
        let (_, at_ns) = fullest(rows, ProcessMemory::high_bytes, lives);
        rows.iter().filter(move |row| life(lives, row.process).contains(&at_ns))
    }

    /// What [`Self::highest`] cannot exceed in any of the next intervals, whose rows fold to these.
    pub fn bound(&self, rows: &[ProcessMemory], lives: Lives) -> u64 {
        let before = |row: &ProcessMemory| self.level(row.process).total();
        let unchanged = rows.iter().map(before).fold(self.sum.total(), u64::wrapping_sub);
        unchanged.wrapping_add(fullest(rows, |row| row.high_bytes().max(before(row)), lives).0)
    }
}

/// Never empty.
fn life(lives: Lives, process: ProcessId) -> Range<u64> {
    let Range { start, end } = lives(process);
    start..end.max(start.saturating_add(1))
}

/// The highest sum over processes that were alive at once, and when the last of them began.
fn fullest(rows: &[ProcessMemory], bytes: impl Fn(&ProcessMemory) -> u64, lives: Lives) -> (u64, u64) {
    let mut changes = Vec::with_capacity(2 * rows.len());
    for row in rows {
        let (life, bytes) = (life(lives, row.process), i128::from(bytes(row)));
        changes.extend([(life.start, bytes), (life.end, -bytes)]);
    }
    changes.sort_unstable();
    let (mut sum, mut fullest) = (0, (0, 0));
    for (at_ns, change) in changes {
        sum += change;
        if sum > i128::from(fullest.0) {
            fullest = (sum as u64, at_ns);
        }
    }
    fullest
}

/// Keeps a recording's [`MaxMemory`] up to date while it is written.
#[derive(Debug, Default)]
pub struct HighWater {
    tally: Tally,
    highest: u64,
}

impl HighWater {
    /// Takes in the next interval, and gives a row to write if that has a new high.
    pub fn advance(&mut self, rows: &[ProcessMemory], lives: Lives) -> Option<MaxMemory> {
        let bytes = self.tally.highest(rows, lives).total();
        self.tally.advance(rows);
        (bytes > self.highest).then(|| {
            self.highest = bytes;
            MaxMemory::new(Max(bytes >> 10), Max(false))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap(kib: u64) -> Parts {
        Parts::from_fn(|part| if part == Part::Heap { kib << 10 } else { 0 })
    }

    #[test]
    fn only_processes_that_lived_at_the_same_time_add_up() {
        let lives = |process: ProcessId| [0..u64::MAX, 10..20, 20..30, 25..26][process.index()].clone();
        let mut tally = Tally::default();
        tally.advance(&[ProcessMemory::at(ProcessId(0), heap(5), None)]);
        let brief = |process, kib| ProcessMemory::at(ProcessId(process), heap(0), Some(heap(kib)));
        let rows = [brief(1, 100), brief(2, 70), brief(3, 40)];
        assert_eq!(tally.highest(&rows, &lives), heap(115));
        assert_eq!(tally.highest(&rows[..2], &lives), heap(105));
        tally.advance(&rows);
        assert_eq!(tally.sum(), heap(5));
    }

    #[test]
    fn a_bound_covers_the_level_from_before_a_fall() {
        let mut tally = Tally::default();
        tally.advance(&[ProcessMemory::at(ProcessId(0), heap(50), None)]);
        let rows = [ProcessMemory::at(ProcessId(0), heap(7), None)];
        assert_eq!((tally.bound(&rows, &|_| 0..9), tally.highest(&rows, &|_| 0..9)), (50 << 10, heap(7)));
    }
}
