//! Memory in parts: at its highest, and over time. It belongs to whole processes, whatever the thread or filter.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;

use heaplapse_format::extras::{
    FileMemory, Kind, MappingMemory, Max, MaxMemory, MemoryUnknown, Part, Parts, ProcessMemory, Tally,
};
use heaplapse_format::{ProcessId, Result, StackId};
use rustc_hash::FxHashMap;

use crate::counters::add;
use crate::engine::progress;
use crate::engine::walk::boundaries;
use crate::memos::lock;
use crate::{Recording, Scope};

/// The search for a peak divides a range into so many, and goes into those that could hold it...
const BRANCHES: usize = 64;
/// ... for as long as it has divided fewer ranges than this, which covers 100,000 intervals that all could.
const MOST_DIVISIONS: usize = 2_048;
/// A timeline is made from at most this many steps, or one for each column.
const MOST_STEPS: usize = 4_096;

/// The highest memory of a process or a scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPeak {
    pub parts: Parts,
    /// The end of the first interval that has it.
    pub at_ns: u64,
    /// The recorder's own at its highest, which may be at another time.
    pub recorder_bytes: u64,
    pub(crate) index: u64,
}

impl MemoryPeak {
    pub fn bytes(&self) -> u64 {
        self.parts.total()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Footprint {
    /// `None` unless the memory of every process in scope is known.
    pub peak: Option<MemoryPeak>,
    /// Each one's own, where it is known, by id.
    pub processes: Vec<(ProcessId, MemoryPeak)>,
    /// The next three are at `peak`, and largest first. These are the processes that make it up.
    pub holders: Vec<(ProcessId, Parts)>,
    /// The bytes that each site's anonymous mappings have of it.
    pub mappings: Vec<(StackId, u64)>,
    /// The same for mapped files and shared memory, by path.
    pub files: Vec<(String, u64)>,
}

impl Footprint {
    /// What the mappings of one site have of the peak.
    pub fn by_site(&self) -> impl Fn(StackId) -> Option<u64> {
        let sites: FxHashMap<_, _> = self.mappings.iter().copied().collect();
        move |stack| self.peak.map(|_| sites.get(&stack).copied().unwrap_or(0))
    }

    pub fn of(&self, process: ProcessId) -> Option<&MemoryPeak> {
        self.processes.binary_search_by_key(&process, |(id, _)| *id).ok().map(|at| &self.processes[at].1)
    }
}

/// One interval, or several in a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPoint {
    pub start_ns: u64,
    pub end_ns: u64,
    /// When they were highest in it.
    pub parts: Parts,
}

impl MemoryPoint {
    /// For a stacked chart: the part that fills most of a band of heights, if any reaches into it.
    pub fn part_in(&self, band: &Range<u64>) -> Option<Part> {
        let mut top = 0u64;
        let filled = self.parts.iter().map(|(part, bytes)| {
            let bottom = top;
            top = top.saturating_add(bytes);
            (top.min(band.end).saturating_sub(bottom.max(band.start)), part)
        });
        filled.filter(|(bytes, _)| *bytes != 0).max().map(|(_, part)| part)
    }
}

/// Goes forwards through a scope's memory.
#[derive(Clone)]
pub struct MemoryCursor<'a> {
    rows: Rows<'a>,
    tally: Tally,
    /// The first interval that the tally lacks.
    next: u64,
    /// The rows of the one before it, by process.
    last: Vec<ProcessMemory>,
}

impl MemoryCursor<'_> {
    /// The highest parts in the interval that starts at `start_ns`, which must be later than the last.
    pub fn at(&mut self, start_ns: u64) -> Result<Parts> {
        let later = Scope { from_ns: Some(start_ns), ..Scope::default() };
        let index = self.rows.recording.indexes(&later).start.max(self.next);
        let mut series = self.rows.series(&[self.next, index, index + 1])?;
        self.tally.advance(&series[0]);
        let highest = self.tally.highest(&series[1], &|id| self.rows.life(id));
        self.tally.advance(&series[1]);
        self.next = index + 1;
        self.last = series.remove(1);
        Ok(highest)
    }

    /// One process's highest parts in that interval, if they are known.
    pub fn of(&self, process: ProcessId) -> Option<Parts> {
        let changed = self.last.binary_search_by_key(&process, |row| row.process).ok();
        let parts = changed.map_or_else(|| self.tally.level(process), |at| self.last[at].highest());
        (parts.total() != 0).then_some(parts)
    }
}

/// The rows of the processes in scope whose memory is known.
#[derive(Clone)]
struct Rows<'a> {
    recording: &'a Recording,
    /// By id.
    chosen: Vec<bool>,
    range: Range<u64>,
    is_all_known: bool,
}

impl<'a> Rows<'a> {
    fn new(recording: &'a Recording, scope: &Scope) -> Self {
        let selection = recording.select(scope);
        let (mut chosen, range) = (vec![false; recording.processes().len()], selection.range.clone());
        selection.processes().for_each(|id| chosen[id.index()] = true);
        let mut is_all_known = true;
        for MemoryUnknown { process, .. } in recording.extras().all() {
            let (was_chosen, info) =
                (std::mem::take(&mut chosen[process.index()]), recording.process(process));
            is_all_known &= !(was_chosen && recording.lived_in(&range, info.start_ns, info.end_ns));
        }
        Self { recording, chosen, range, is_all_known }
    }

    fn series(&self, edges: &[u64]) -> Result<Vec<Vec<ProcessMemory>>> {
        let mut series = self.recording.series::<ProcessMemory>(edges)?;
        series.iter_mut().for_each(|rows| rows.retain(|row| self.chosen[row.process.index()]));
        Ok(series)
    }

    fn over(&self, range: Range<u64>) -> Result<Vec<ProcessMemory>> {
        Ok(self.series(&[range.start, range.end])?.remove(0))
    }

    fn life(&self, id: ProcessId) -> Range<u64> {
        let process = self.recording.process(id);
        process.start_ns..process.end_ns.unwrap_or(u64::MAX)
    }

    fn tally_before(&self, index: u64) -> Result<Tally> {
        let mut tally = Tally::default();
        tally.advance(&self.over(0..index)?);
        Ok(tally)
    }

    fn peak(&self, parts: Parts, index: u64) -> MemoryPeak {
        MemoryPeak { parts, at_ns: self.recording.boundary_ns(index + 1), recorder_bytes: 0, index }
    }
}

/// Finds the peaks of a scope and of its processes, in one descent.
struct Search<'a> {
    rows: &'a Rows<'a>,
    peak: MemoryPeak,
    /// The highs whose moments have yet to be found.
    wanted: FxHashMap<ProcessId, u64>,
    found: FxHashMap<ProcessId, MemoryPeak>,
    divisions: usize,
}

impl Search<'_> {
    /// `tally` is from just before the range.
    fn descend(&mut self, range: Range<u64>, mut tally: Tally) -> Result<()> {
        progress::go_on()?;
        self.divisions += 1;
        let (source, edges) = (self.rows, boundaries(&range, BRANCHES));
        let life = |id| source.life(id);
        let mut branches = Vec::new();
        for (rows, edges) in source.series(&edges)?.iter().zip(edges.windows(2)) {
            let span = edges[0]..edges[1];
            let is_wanted = |row: &&ProcessMemory| {
                !self.found.contains_key(&row.process)
                    && self.wanted.get(&row.process) == Some(&row.high_bytes())
            };
            let highs: Vec<_> = rows.iter().filter(is_wanted).collect();
            if span.end - span.start == 1 || rows.is_empty() {
                self.found
                    .extend(highs.iter().map(|row| (row.process, source.peak(row.highest(), span.start))));
                let peak = source.peak(tally.highest(rows, &life), span.start);
                if self.is_beaten_by(peak.bytes(), span.start) {
                    self.peak = peak;
                }
            } else {
                // Only the first branch that has a process's high is to look for it.
                let highs = highs.iter().filter_map(|row| self.wanted.remove_entry(&row.process));
                branches.push((tally.bound(rows, &life), span, tally.clone(), highs.collect::<Vec<_>>()));
            }
            tally.advance(rows);
        }
        branches.sort_by_key(|(bound, ..)| Reverse(*bound));
        for (bound, span, tally, highs) in branches {
            if !highs.is_empty() || (self.is_beaten_by(bound, span.start) && self.divisions < MOST_DIVISIONS)
            {
                self.wanted.extend(highs);
                self.descend(span, tally)?;
            }
        }
        Ok(())
    }

    fn is_beaten_by(&self, bytes: u64, index: u64) -> bool {
        (bytes, Reverse(index)) > (self.peak.bytes(), Reverse(self.peak.index))
    }
}

/// The report, the findings and the vitals all ask for it.
#[derive(Default)]
struct LastFootprint(Option<(Scope, Footprint)>);

impl Recording {
    /// Whether any process's memory was recorded in parts.
    pub fn has_memory(&self) -> bool {
        self.extras().all::<MaxMemory>().any(|row| row.high.0 != 0)
    }

    pub fn memory(&self, scope: &Scope) -> Result<Footprint> {
        if !self.has_memory() {
            return Ok(Footprint::default());
        }
        let memo = self.memos.answers.get::<LastFootprint>();
        let LastFootprint(last) = &mut *lock(&memo);
        let known = match last.take().filter(|(known, _)| known == scope) {
            Some(known) => known,
            None => (scope.clone(), self.find_footprint(&Rows::new(self, scope))?),
        };
        Ok(last.insert(known).1.clone())
    }

    fn find_footprint(&self, rows: &Rows) -> Result<Footprint> {
        let Range { start, end } = rows.range;
        if start >= end {
            return Ok(Footprint::default());
        }
        let (mut tally, whole) = (rows.tally_before(start)?, rows.over(start..end)?);
        let wanted = whole.iter().map(|row| (row.process, row.high_bytes())).collect();
        let mut search =
            Search { rows, peak: MemoryPeak::default(), wanted, found: FxHashMap::default(), divisions: 0 };
        search.descend(start..end, tally.clone())?;
        let Search { mut peak, mut found, .. } = search;
        tally.advance(&rows.over(start..start + 1)?);
        for (process, level) in tally.levels() {
            if found.get(&process).is_none_or(|own| own.bytes() < level.total()) {
                found.insert(process, rows.peak(level, start));
            }
        }

        // The recorder keeps what it has taken, so its sum is highest when the most processes that took it live.
        let mut recorders = rows.over(0..end)?;
        recorders.retain(|row| found.contains_key(&row.process));
        for row in &mut recorders {
            row.high = row.recorder.unwrap_or(Max(0));
            found.entry(row.process).and_modify(|own| own.recorder_bytes = row.high_bytes());
        }
        peak.recorder_bytes = Tally::default().bound(&recorders, &|id| rows.life(id));

        let mut footprint = Footprint { processes: found.into_iter().collect(), ..Footprint::default() };
        footprint.processes.sort_unstable_by_key(|(id, _)| *id);
        if rows.is_all_known && peak.bytes() != 0 {
            self.explain(&mut footprint, peak, rows)?;
        }
        Ok(footprint)
    }

    fn explain(&self, footprint: &mut Footprint, peak: MemoryPeak, rows: &Rows) -> Result<()> {
        let changed = rows.over(peak.index..peak.index + 1)?;
        let mut holders: FxHashMap<_, _> = rows.tally_before(peak.index)?.levels().collect();
        changed.iter().for_each(|row| _ = holders.remove(&row.process));
        let life = |id| rows.life(id);
        holders.extend(Tally::together(&changed, &life).map(|row| (row.process, row.highest())));
        let moment = Moment {
            index: peak.index,
            holders: &holders,
            brief: changed.iter().filter(|row| row.brief().is_some()).map(|row| row.process).collect(),
        };
        footprint.mappings = moment.sum(self, Part::Mappings, |row: MappingMemory| {
            (row.process, row.stack, row.resident.kib_as_bytes())
        })?;
        footprint.files = moment
            .sum(self, Part::Files, |row: FileMemory| (row.process, row.path, row.resident.kib_as_bytes()))?;
        footprint.holders = holders.into_iter().collect();
        footprint.holders.sort_unstable_by_key(|(id, parts)| (Reverse(parts.total()), *id));
        footprint.peak = Some(peak);
        Ok(())
    }

    /// `None` where [`Footprint::peak`] is.
    pub fn memory_cursor(&self, scope: &Scope) -> Result<Option<MemoryCursor<'_>>> {
        let cursor = |_| MemoryCursor {
            rows: Rows::new(self, scope),
            tally: Tally::default(),
            next: 0,
            last: Vec::new(),
        };
        Ok(self.memory(scope)?.peak.map(cursor))
    }

    /// Has the columns of [`Self::timeline`], or none where [`Footprint::peak`] is unknown.
    pub fn memory_timeline(&self, scope: &Scope, columns: usize) -> Result<Vec<MemoryPoint>> {
        let Some(peak) = self.memory(scope)?.peak else { return Ok(Vec::new()) };
        let rows = Rows::new(self, scope);
        let (mut tally, edges) = (rows.tally_before(rows.range.start)?, boundaries(&rows.range, columns));
        let point = |column: &[u64]| {
            progress::go_on()?;
            let range = column[0]..column[1];
            let mut highest = if range.contains(&peak.index) { peak.parts } else { Parts::default() };
            let steps = boundaries(&range, MOST_STEPS.div_ceil(edges.len()));
            let is_exact = steps.len() as u64 > range.end - range.start;
            for changed in rows.series(&steps)? {
                let in_one_interval = is_exact.then(|| tally.highest(&changed, &|id| rows.life(id)));
                tally.advance(&changed);
                let parts = in_one_interval.unwrap_or(tally.sum());
                if parts.total() > highest.total() {
                    highest = parts;
                }
            }
            let (start_ns, end_ns) = (self.boundary_ns(range.start), self.boundary_ns(range.end));
            Ok(MemoryPoint { start_ns, end_ns, parts: highest })
        };
        edges.windows(2).map(point).collect()
    }
}

/// The interval of a peak.
struct Moment<'a> {
    index: u64,
    holders: &'a FxHashMap<ProcessId, Parts>,
    /// In order: those whose high was before its end, and may have had what they held at its start.
    brief: Vec<ProcessId>,
}

impl Moment<'_> {
    /// Adds up the holders' levels of one kind by their keys, largest first. They are of `part`, or of shared memory.
    fn sum<K: Kind, Key: Ord + Hash>(
        &self,
        recording: &Recording,
        part: Part,
        fields: fn(K) -> (ProcessId, Key, u64),
    ) -> Result<Vec<(Key, u64)>> {
        let mut levels: FxHashMap<(ProcessId, Key), u64> = FxHashMap::default();
        let rows = recording.series::<K>(&[0, self.index, self.index + 1])?.into_iter().flatten().map(fields);
        for (process, key, bytes) in rows.filter(|(process, ..)| self.holders.contains_key(process)) {
            let level = levels.entry((process, key)).or_default();
            *level = if self.brief.binary_search(&process).is_ok() { bytes.max(*level) } else { bytes };
        }
        let mut sums: FxHashMap<Key, u64> = FxHashMap::default();
        let mut by_process: FxHashMap<ProcessId, u128> = FxHashMap::default();
        levels
            .iter()
            .for_each(|((process, _), &bytes)| *by_process.entry(*process).or_default() += u128::from(bytes));
        for ((process, key), bytes) in levels.into_iter().filter(|(_, bytes)| *bytes != 0) {
            // A level is from the last reading, and others may have come to share its pages since.
            let (parts, all) = (self.holders[&process], by_process[&process]);
            let room = u128::from(parts[part].saturating_add(parts[Part::Shared]));
            add(sums.entry(key).or_default(), (u128::from(bytes) * room.min(all) / all) as u64);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        Ok(sums)
    }
}
