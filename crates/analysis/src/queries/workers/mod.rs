//! The ranks, tasks or executors of a job side by side, and which of them stand out.

mod names;
mod notes;
mod subset;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use heaplapse_format::extras::MERGED_PROCESSES;
use heaplapse_format::index::{Level, Levels};
use heaplapse_format::{Error, Exit, Labels, Mode, ProcessId, Result};
use rustc_hash::FxHashMap;

pub use self::subset::{Excess, WorkerMetric};
use crate::{Figures, Listing, Memory, Metric, Recording, Scope, Site, Usage, text};

/// Each takes a pass over the recording.
const MOST_SITES: usize = 3;

/// The processes that share a host and labels, such as one rank and its children.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Worker {
    /// What tells it from the others, such as `rank 2`.
    pub name: String,
    pub host: String,
    pub labels: Labels,
    /// Those in scope.
    pub processes: Vec<ProcessId>,
    /// For each metric of [`Listing::Workers`], what a scope of just its processes has.
    pub figures: Figures,
    pub standouts: Vec<Standout>,
    /// How its first program ended, if that was by a signal or with a code other than 0.
    pub failure: Option<Exit>,
    /// Those of `standouts` that a [`WorkerMetric`] can name.
    pub stands_out: Vec<Excess>,
    /// The site that explains most of its excess heap, with this worker's counters. Only the three
    /// workers with the most excess have one.
    pub site: Option<Site>,
}

/// A metric in which a worker is far above the others that run the same program. Both numbers are
/// [amounts](Metric::amount).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standout {
    pub metric: Metric,
    pub value: u64,
    /// The median of the others.
    pub typical: u64,
}

impl fmt::Display for Standout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let show = |amount: u64| self.metric.show(self.metric.value_of(amount.into()));
        let (phrase, value, typical) = (self.metric.phrase(), show(self.value), show(self.typical));
        write!(formatter, "{phrase}: {value}, against {typical} for the others' median")
    }
}

impl Worker {
    pub fn standout(&self, metric: Metric) -> Option<Standout> {
        self.standouts.iter().copied().find(|standout| standout.metric == metric)
    }

    /// The more it calls for a look, the higher: by having failed, then by standing out.
    pub fn oddness(&self) -> impl Ord + use<> {
        (self.failure.is_some(), self.site.is_some(), self.standouts.len())
    }

    fn amount(&self, metric: Metric) -> Option<u64> {
        metric.amount(&self.figures)?.try_into().ok()
    }

    fn heap_excess(&self) -> Option<Standout> {
        self.standout(Metric::LeakedBytes).or(self.standout(Metric::PeakBytes))
    }
}

impl Recording {
    /// In the order of their names; none unless the scope has at least two.
    pub fn workers(&self, scope: &Scope) -> Result<Vec<Worker>> {
        let mut members: BTreeMap<_, Vec<ProcessId>> = BTreeMap::new();
        for id in self.select(scope).processes() {
            // Processes that `--keep` has merged are still their worker's.
            let labels: Vec<_> =
                self.process(id).labels.iter().filter(|(key, _)| *key != MERGED_PROCESSES).collect();
            members.entry((&self.process(id).host, labels)).or_default().push(id);
        }
        if members.len() < 2 {
            return Ok(Vec::new());
        }
        let worker = |((host, _), processes): ((&String, _), Vec<ProcessId>)| Worker {
            host: host.clone(),
            labels: self.labels_of(processes[0]),
            failure: self.failure_of(&processes),
            processes,
            ..Worker::default()
        };
        let mut workers: Vec<Worker> = members.into_iter().map(worker).collect();
        names::assign(&mut workers);
        workers.sort_by(|a, b| names::naturally(&a.name, &b.name));

        let heap = self.usage(scope, Memory::Heap)?;
        workers.iter_mut().for_each(|worker| worker.processes.retain(|id| heap.of(*id).is_some()));
        workers.retain(|worker| !worker.processes.is_empty());
        if workers.len() < 2 {
            return Ok(Vec::new());
        }
        self.measure(&mut workers, scope, &heap)?;
        self.compare(&mut workers);
        if self.header().mode == Mode::Stacks {
            self.blame(&mut workers, scope, &heap)?;
        }
        Ok(workers)
    }

    fn failure_of(&self, processes: &[ProcessId]) -> Option<Exit> {
        let pid = self.process(processes[0]).pid;
        let images = processes.iter().map(|id| self.process(*id)).filter(|image| image.pid == pid);
        let exit = images.map(|image| image.exit).find(|exit| *exit != Exit::Exec)?;
        matches!(exit, Exit::Signal(_) | Exit::Code(1..)).then_some(exit)
    }

    fn measure(&self, workers: &mut [Worker], scope: &Scope, heap: &Usage) -> Result<()> {
        let activity = self.lean_activity(scope)?;
        let activities: FxHashMap<_, _> =
            activity.processes.iter().map(|process| (process.id, process)).collect();
        let together = self.highest_sums(workers, scope)?;
        for (worker, together) in workers.iter_mut().zip(together) {
            let counters = || worker.processes.iter().filter_map(|id| heap.of(*id)?.counters);
            let activities = || worker.processes.iter().filter_map(|id| activities.get(id));
            let traffic = || activities().filter_map(|process| Some(process.io?.total()));
            worker.figures = Figures {
                peak_bytes: counters().map(|counters| counters.peak_bytes.max(together.live_bytes)).max(),
                leaked_bytes: counters().map(|counters| counters.leaked_bytes).reduce(u64::wrapping_add),
                max_rss_bytes: activities()
                    .filter_map(|process| process.vitals.max_rss_bytes)
                    .chain(together.rss_bytes)
                    .max(),
                read: traffic().map(|traffic| traffic.read).reduce(u64::wrapping_add),
                written: traffic().map(|traffic| traffic.written).reduce(u64::wrapping_add),
                cpu_ns: activities().filter_map(|process| process.vitals.cpu_ns).reduce(u64::wrapping_add),
                ..Figures::default()
            };
        }
        Ok(())
    }

    /// The most that each worker's processes held at the same time, in one pass for all of them.
    fn highest_sums(&self, workers: &[Worker], scope: &Scope) -> Result<Vec<Level>> {
        let mut highest = vec![Level::default(); workers.len()];
        let mut levels = vec![Levels::default(); workers.len()];
        // Each process's worker, and what the process held at its last step.
        let mut members: FxHashMap<ProcessId, (usize, u64)> = FxHashMap::default();
        for (at, worker) in workers.iter().enumerate().filter(|(_, worker)| worker.processes.len() > 1) {
            for &id in &worker.processes {
                members.insert(id, (at, 0));
                self.process(id).last_index.into_iter().for_each(|index| levels[at].will_leave(id, index));
            }
        }
        if members.is_empty() {
            return Ok(highest);
        }
        self.each_step(scope, |step| {
            let mut changed = BTreeSet::new();
            for (id, point) in &step.processes {
                let Some((at, held)) = members.get_mut(id) else { continue };
                let live_bytes = point.live_bytes.wrapping_sub(std::mem::replace(held, point.live_bytes));
                levels[*at].change(*id, Level { live_bytes, mapped_bytes: 0, rss_bytes: point.rss_bytes });
                changed.insert(*at);
            }
            for at in changed {
                levels[at].leave_before(self.boundaries().at_or_before(step.total.start_ns) + 1);
                highest[at].live_bytes = highest[at].live_bytes.max(levels[at].sum().live_bytes);
                highest[at].rss_bytes = highest[at].rss_bytes.max(levels[at].sum().rss_bytes);
            }
            Ok::<_, Error>(())
        })?;
        Ok(highest)
    }

    /// Only like is compared with like: a batch script is no measure for the tasks that it starts.
    fn compare(&self, workers: &mut [Worker]) {
        let mut peers: BTreeMap<_, Vec<&mut Worker>> = BTreeMap::new();
        for worker in workers {
            let program = self.process(worker.processes[0]).command.first();
            peers.entry(program.map(|program| text::file_name(program))).or_default().push(worker);
        }
        for peers in peers.values_mut() {
            for metric in Metric::listed(Listing::Workers) {
                let spread = Spread::of(peers.iter().filter_map(|worker| worker.amount(metric)).collect());
                for worker in peers.iter_mut() {
                    if let Some(standout) =
                        worker.amount(metric).and_then(|value| spread.excess(metric, value))
                    {
                        worker.standouts.push(standout);
                        worker.stands_out.extend(Excess::of(standout));
                    }
                }
            }
        }
    }

    fn blame(&self, workers: &mut [Worker], scope: &Scope, heap: &Usage) -> Result<()> {
        let others = workers.len() as u64 - 1;
        let mut odd: Vec<_> =
            workers.iter_mut().filter_map(|worker| Some((worker.heap_excess()?, worker))).collect();
        odd.sort_by_key(|(excess, _)| Reverse(excess.value - excess.typical));
        for (excess, worker) in odd.into_iter().take(MOST_SITES) {
            let bytes = |site: &Site| excess.metric.of(&site.counters).unwrap_or(0);
            let of_all: FxHashMap<_, _> = heap.sites.iter().map(|site| (site.stack, bytes(site))).collect();
            let above_others = |site: &Site| {
                let of_others = of_all.get(&site.stack).map_or(0, |all| all.saturating_sub(bytes(site)));
                bytes(site).saturating_sub(of_others / others)
            };
            let own = Scope { processes: Some(worker.processes.clone()), ..scope.clone() };
            worker.site = self.usage(&own, Memory::Heap)?.sites.into_iter().max_by_key(above_others);
        }
        Ok(())
    }
}

/// One metric over a group of peers.
struct Spread {
    sorted: Vec<u64>,
    /// The median distance from the median.
    deviation: u64,
}

impl Spread {
    fn of(mut sorted: Vec<u64>) -> Self {
        sorted.sort_unstable();
        let median = sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0);
        let mut distances: Vec<u64> = sorted.iter().map(|value| value.abs_diff(median)).collect();
        distances.sort_unstable();
        Self { deviation: distances.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0), sorted }
    }

    fn excess(&self, metric: Metric, value: u64) -> Option<Standout> {
        // A value that is above the others' median has no say in where that lies.
        let others = self.sorted.split_last()?.1;
        let typical = others.get(others.len() / 2)?.midpoint(others[(others.len() - 1) / 2]);
        let least = metric.least_excess().max(typical / 2).max(self.deviation.saturating_mul(5));
        (value.saturating_sub(typical) >= least).then_some(Standout { metric, value, typical })
    }
}
