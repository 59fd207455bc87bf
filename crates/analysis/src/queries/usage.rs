//! Who allocated what: the counters of a scope, of its processes and of its sites.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_format::index::{Choice, Detail, High, balance};
use heaplapse_format::{Error, ProcessId, Result, StackId};
use rustc_hash::FxHashMap;

use crate::counters::add;
use crate::engine::prefix_sums::{Cursor, PrefixSums};
use crate::engine::replay::Resolution;
use crate::engine::selection::Selection;
use crate::memos::lock;
use crate::{Counters, Losses, Memory, Recording, Scope};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// False where no process in scope had this memory recorded: the zeros below then mean "unknown".
    pub seen: bool,
    pub totals: Counters,
    /// The end of the interval that holds the peak of the totals.
    pub peak_ns: u64,
    /// Those that lived during the range, by id.
    pub processes: Vec<ProcessUsage>,
    /// Those with any counter above zero, or with anything live at the range's start; by peak, then by bytes
    /// allocated, largest first.
    pub sites: Vec<Site>,
    /// What scans have found of the heap.
    pub losses: Arc<Losses>,
    /// Of the sites that had any.
    pub(crate) live_at_start: FxHashMap<StackId, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProcessUsage {
    pub id: ProcessId,
    /// `None` where the recorder did not see this memory.
    pub counters: Option<Counters>,
    pub peak_ns: u64,
    pub(crate) live_at_start: u64,
}

/// One whole call stack, summed over threads and processes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Site {
    pub stack: StackId,
    pub counters: Counters,
}

impl Usage {
    pub fn of(&self, process: ProcessId) -> Option<&ProcessUsage> {
        self.processes.binary_search_by_key(&process, |usage| usage.id).ok().map(|at| &self.processes[at])
    }

    /// What one of [`Self::sites`] holds at the range's end, less what it held at its start.
    pub fn change_bytes(&self, site: &Site) -> i64 {
        self.change_of(&[site.stack], site.counters)
    }

    /// `counters` are the sum of those stacks'.
    pub(crate) fn change_of(&self, stacks: &[StackId], counters: Counters) -> i64 {
        let at_start = stacks.iter().filter_map(|stack| self.live_at_start.get(stack));
        at_start.fold(counters.live_bytes, |change, held| change.wrapping_sub(*held)).cast_signed()
    }

    pub fn total_change_bytes(&self) -> i64 {
        self.sites.iter().fold(0, |sum, site| sum.wrapping_add(self.change_bytes(site)))
    }
}

/// A caller and the findings both ask for it.
#[derive(Default)]
struct LastHeapUsage(Option<(Scope, Usage)>);

/// The cursors at the peaks are kept for the next query if they are no more than this.
const MOST_KEPT_PEAKS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Peak {
    /// The highest at an interval's end.
    at_end: High,
    /// The highest however brief, where the scope has true peaks.
    brief: High,
}

impl Peak {
    /// Whether the rows of the peak's interval say who held it; otherwise it is that interval's end.
    fn is_brief(&self) -> bool {
        self.brief.bytes >= self.at_end.bytes
    }

    fn high(&self) -> High {
        if self.is_brief() { self.brief } else { self.at_end }
    }
}

impl Recording {
    pub fn usage(&self, scope: &Scope, memory: Memory) -> Result<Usage> {
        if memory != Memory::Heap {
            return self.add_up(scope, memory);
        }
        let memo = self.memos.answers.get::<LastHeapUsage>();
        let LastHeapUsage(last) = &mut *lock(&memo);
        let known = match last.take().filter(|(known, _)| known == scope) {
            Some(known) => known,
            None => (scope.clone(), self.with_losses(scope, |scope| self.add_up(scope, memory))?),
        };
        Ok(last.insert(known).1.clone())
    }

    fn add_up(&self, scope: &Scope, memory: Memory) -> Result<Usage> {
        let selection = self.select(scope);
        self.with_prefix_sums(&selection, memory, |sums| self.add_up_from(sums, scope, &selection, memory))
    }

    fn add_up_from(
        &self,
        prefix_sums: &mut PrefixSums,
        scope: &Scope,
        selection: &Selection,
        memory: Memory,
    ) -> Result<Usage> {
        let range = selection.range.clone();
        let (mut highest, peaks) = self.peaks(scope, selection, memory)?;
        let (before, after) =
            (prefix_sums.at(self, memory, range.start)?, prefix_sums.at(self, memory, range.end)?);
        let mut sites = vec![Counters::default(); prefix_sums.len()];
        self.add_at_peaks(prefix_sums, selection, memory, &peaks, &mut sites)?;

        let mut usage = Usage::default();
        let is_measured = memory == Memory::Heap || self.header().measured.mappings;
        let peak_ns = |peak: High| self.boundary_ns(peak.index.max(range.start) + 1);
        for id in selection.processes() {
            let process = self.process(id);
            let lived = self.lived_in(&range, process.start_ns, process.end_ns);
            let running = selection.counts(id, range.end);
            let leaks = running || (lived && range.end == self.interval_count());
            let was_running = selection.counts(id, range.start);
            let (mut sum, mut live_at_start) = (Counters::default(), 0);
            for slot in prefix_sums.slots(id, selection) {
                let (old, new) = (before.sums(slot), after.sums(slot));
                let counters = Counters {
                    allocations: new.allocations.wrapping_sub(old.allocations),
                    frees: new.frees.wrapping_sub(old.frees),
                    allocated_bytes: new.allocated_bytes.wrapping_sub(old.allocated_bytes),
                    temporary: new.temporary.wrapping_sub(old.temporary),
                    leaked_bytes: if leaks { balance(new.net_bytes) } else { 0 },
                    live_bytes: if running { balance(new.net_bytes) } else { 0 },
                    peak_bytes: 0,
                };
                sites[prefix_sums.site(slot)] += counters;
                sum += counters;
                if was_running && let held @ 1.. = balance(old.net_bytes) {
                    add(usage.live_at_start.entry(prefix_sums.stack(slot)).or_default(), held);
                    add(&mut live_at_start, held);
                }
            }
            usage.totals += sum;
            let own = peaks[id.index()].high();
            highest.raise(own);
            if lived || sum != Counters::default() {
                let counters =
                    (process.heap_seen && is_measured).then_some(Counters { peak_bytes: own.bytes, ..sum });
                usage.processes.push(ProcessUsage { id, counters, peak_ns: peak_ns(own), live_at_start });
            }
        }
        usage.seen = is_measured
            && (usage.processes.is_empty()
                || usage.processes.iter().any(|process| process.counters.is_some()));
        (usage.totals.peak_bytes, usage.peak_ns) = (highest.bytes, peak_ns(highest));
        for (slot, counters) in
            sites.into_iter().enumerate().filter(|(slot, _)| prefix_sums.site(*slot) == *slot)
        {
            let (stack, peak_bytes) = (prefix_sums.stack(slot), balance(counters.peak_bytes));
            let counters = Counters { peak_bytes, ..counters };
            if counters != Counters::default() || usage.live_at_start.contains_key(&stack) {
                usage.sites.push(Site { stack, counters });
            }
        }
        usage.sites.sort_unstable_by_key(|site| {
            (Reverse((site.counters.peak_bytes, site.counters.allocated_bytes)), site.stack)
        });
        Ok(usage)
    }

    /// The highest sum at an interval's end, and the peak of each process by id.
    fn peaks(&self, scope: &Scope, selection: &Selection, memory: Memory) -> Result<(High, Vec<Peak>)> {
        let (mut highest, mut peaks) = (High::default(), vec![Peak::default(); self.processes().len()]);
        self.replay(selection, Resolution::Within(&[]), |moment| {
            for highs in &moment.digest.processes {
                let peak = &mut peaks[highs.process.index()];
                peak.at_end.raise(memory.choose(highs.ends.live, highs.ends.mapped));
                if scope.has_true_peaks() {
                    peak.brief.raise(memory.choose(highs.live, highs.mapped));
                }
            }
            highest.raise(memory.choose(moment.digest.total.live, moment.digest.total.mapped));
            Ok::<_, Error>(())
        })?;
        Ok((highest, peaks))
    }

    /// Adds what each site held at each process's peak to its `peak_bytes`, as a wrapped balance.
    fn add_at_peaks(
        &self,
        prefix_sums: &mut PrefixSums,
        selection: &Selection,
        memory: Memory,
        peaks: &[Peak],
        sites: &mut Vec<Counters>,
    ) -> Result<()> {
        let index_of = |id: &ProcessId| peaks[id.index()].high().index;
        let mut peaking: Vec<_> =
            selection.processes().filter(|id| peaks[id.index()].high().bytes > 0).collect();
        peaking.sort_by_key(index_of);
        let moments: Vec<_> = peaking.chunk_by(|a, b| index_of(a) == index_of(b)).collect();
        let mut cursor = Cursor::default();
        for together in &moments {
            let index = index_of(&together[0]);
            if moments.len() <= MOST_KEPT_PEAKS {
                cursor = prefix_sums.at(self, memory, index + 1)?;
            } else {
                prefix_sums.seek(self, memory, &mut cursor, index + 1)?;
            }
            let mut offsets = Vec::new();
            if together.iter().any(|id| peaks[id.index()].is_brief()) {
                self.each_interval(index..index + 1, Detail::Sites, |interval| {
                    for row in memory
                        .rows(interval)
                        .iter()
                        .filter(|row| row.peak_offset != 0 && selection.has_row(row))
                    {
                        let process = selection.owner(row.thread);
                        if peaks[process.index()].is_brief() && together.binary_search(&process).is_ok() {
                            offsets.push((prefix_sums.slot(self, row), row.peak_offset.cast_unsigned()));
                        }
                    }
                    Ok::<_, Error>(())
                })?;
            }
            sites.resize(prefix_sums.len(), Counters::default());
            let slots = together.iter().flat_map(|id| prefix_sums.slots(*id, selection));
            for (slot, bytes) in slots.map(|slot| (slot, cursor.sums(slot).net_bytes)).chain(offsets) {
                add(&mut sites[prefix_sums.site(slot)].peak_bytes, bytes);
            }
        }
        Ok(())
    }
}
