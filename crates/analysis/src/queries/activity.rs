//! What processes and threads did besides holding memory: I/O, CPU, waits and vitals.

use std::cmp::Reverse;

use heaplapse_format::index::Choice;
use heaplapse_format::{EndpointId, Error, ProcessId, ProcessRow, Result};
use rustc_hash::FxHashMap;

use super::thread_table::{ThreadActivity, ThreadTable};
use crate::counters::add;
use crate::engine::replay::Resolution;
use crate::{Io, Recording, Scope, Traffic};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    pub io: Option<Io>,
    /// Of the whole of each process in scope, whatever the thread or filter.
    pub vitals: Vitals,
    /// Threads that started in the range, apart from the first of each process.
    pub threads_created: u64,
    /// Those that lived during the range, by id.
    pub processes: Vec<ProcessActivity>,
    /// Empty in a [`Recording::lean_activity`]. [`Self::each_thread`] has them either way.
    pub threads: Vec<ThreadActivity>,
    /// Files, peers and pipes, busiest first.
    pub endpoints: Vec<EndpointActivity>,
    /// The threads, unless `threads` has them.
    table: ThreadTable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vitals {
    /// The kernel's high-water mark; under a time range, the highest sample.
    pub max_rss_bytes: Option<u64>,
    /// [`Recording::memory`] has its parts.
    pub max_memory_bytes: Option<u64>,
    pub cpu_ns: Option<u64>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,
    pub voluntary_switches: Option<u64>,
    pub involuntary_switches: Option<u64>,
    pub instructions: Option<u64>,
    pub branches: Option<u64>,
    pub loads: Option<u64>,
    pub stores: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ProcessActivity {
    pub id: ProcessId,
    pub io: Option<Io>,
    pub vitals: Vitals,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct EndpointActivity {
    pub id: EndpointId,
    pub traffic: Traffic,
}

impl Activity {
    /// The threads that lived during the range, by id. Each is made as it is asked for.
    pub fn each_thread(&self) -> impl ExactSizeIterator<Item = ThreadActivity> + DoubleEndedIterator + Clone {
        let count = self.threads.len().max(self.table.len());
        (0..count).map(|at| self.thread_at(at))
    }

    /// The thread at one place in [`Self::each_thread`]. It panics beyond their number.
    pub fn thread_at(&self, at: usize) -> ThreadActivity {
        self.threads.get(at).copied().unwrap_or_else(|| self.table.get(at))
    }

    pub(crate) fn forget_threads(&mut self) {
        self.table = ThreadTable::default();
    }

    /// The condition-variable waits of all threads, and the nanoseconds spent in them.
    pub fn waits(&self) -> Option<(u64, u64)> {
        let known = self.each_thread().filter_map(|thread| thread.waits.zip(thread.wait_ns));
        known.reduce(|sum, more| (sum.0.wrapping_add(more.0), sum.1.wrapping_add(more.1)))
    }
}

impl Vitals {
    fn new(measured: bool) -> Self {
        let zero = measured.then_some(0);
        Self {
            cpu_ns: zero,
            minor_faults: zero,
            major_faults: zero,
            voluntary_switches: zero,
            involuntary_switches: zero,
            ..Self::default()
        }
    }

    fn count(&mut self, row: &ProcessRow) {
        add_known(&mut self.cpu_ns, row.cpu_ns);
        add_known(&mut self.minor_faults, row.minor_faults);
        add_known(&mut self.major_faults, row.major_faults);
        add_known(&mut self.voluntary_switches, row.voluntary_switches);
        add_known(&mut self.involuntary_switches, row.involuntary_switches);
        let sums = [&mut self.instructions, &mut self.branches, &mut self.loads, &mut self.stores];
        for (sum, more) in sums.into_iter().zip([row.instructions, row.branches, row.loads, row.stores]) {
            more.into_iter().for_each(|more| add(sum.get_or_insert(0), more));
        }
    }
}

fn add_known(sum: &mut Option<u64>, more: u64) {
    sum.iter_mut().for_each(|sum| add(sum, more));
}

impl Recording {
    /// Takes 256 bytes for each thread. [`Self::lean_activity`] takes about a quarter of that.
    pub fn activity(&self, scope: &Scope) -> Result<Activity> {
        let mut activity = self.lean_activity(scope)?;
        activity.threads = activity.each_thread().collect();
        activity.forget_threads();
        Ok(activity)
    }

    /// An [`Self::activity`] whose threads are only to be had from [`Activity::each_thread`].
    pub fn lean_activity(&self, scope: &Scope) -> Result<Activity> {
        let selection = self.select(scope);
        let measured = self.header().measured;
        let (io, vitals) = (measured.io.then(Io::default), Vitals::new(measured.vitals));
        let idle_process = |id| ProcessActivity { id, io, vitals };
        let mut activity = Activity { io, vitals, ..Activity::default() };
        let mut processes: Vec<_> =
            (0..self.processes().len() as u32).map(ProcessId).map(idle_process).collect();
        let mut threads = ThreadTable::new(self, scope);
        let mut endpoints: FxHashMap<EndpointId, Traffic> = FxHashMap::default();
        self.replay(&selection, Resolution::Within(&[]), |moment| {
            let interval = &moment.digest.sums;
            threads.count(self, interval);
            for row in &interval.io {
                let process = &mut processes[self.thread(row.thread).process.index()];
                for io in [&mut activity.io, &mut process.io].into_iter().flatten() {
                    io.count(self.endpoints()[row.endpoint.index()].kind, Traffic::of(row));
                }
                *endpoints.entry(row.endpoint).or_default() += Traffic::of(row);
            }
            for row in &interval.processes {
                activity.vitals.count(row);
                processes[row.process.index()].vitals.count(row);
            }
            for highs in &moment.digest.processes {
                let highest = &mut processes[highs.process.index()].vitals.max_rss_bytes;
                *highest = highs.ends.rss_bytes.max(*highest);
            }
            activity.vitals.max_rss_bytes = activity.vitals.max_rss_bytes.max(moment.digest.total.rss_bytes);
            Ok::<_, Error>(())
        })?;

        let range = &selection.range;
        let (mut has_thread, mut busy) = (vec![false; processes.len()], vec![false; processes.len()]);
        let merged = self.merged_threads();
        threads.retain(|id, is_active| {
            let info = self.thread(id);
            let is_first = !std::mem::replace(&mut has_thread[info.process.index()], true);
            let is_listed =
                selection.has_thread(id) && (is_active || self.lived_in(range, info.start_ns, info.end_ns));
            if is_listed {
                busy[info.process.index()] |= is_active;
                if self.lived_in(range, info.start_ns, Some(info.start_ns.saturating_add(1))) {
                    let firsts = if is_first { self.merged_processes(info.process).unwrap_or(1) } else { 0 };
                    add(&mut activity.threads_created, merged.get(&id).unwrap_or(&1).saturating_sub(firsts));
                }
            }
            is_listed
        });
        activity.table = threads;
        let memory = self.memory(scope)?;
        activity.vitals.max_memory_bytes = memory.peak.map(|peak| peak.bytes());
        for id in selection.processes() {
            let (mut process, info) = (processes[id.index()], self.process(id));
            process.vitals.max_memory_bytes = memory.of(id).map(|peak| peak.bytes());
            if !scope.has_time_range() {
                process.vitals.max_rss_bytes = process.vitals.max_rss_bytes.max(info.max_rss_bytes);
            }
            if busy[id.index()] || self.lived_in(range, info.start_ns, info.end_ns) {
                activity.vitals.max_rss_bytes =
                    activity.vitals.max_rss_bytes.max(process.vitals.max_rss_bytes);
                activity.processes.push(process);
            }
        }
        activity.endpoints =
            endpoints.into_iter().map(|(id, traffic)| EndpointActivity { id, traffic }).collect();
        activity.endpoints.sort_unstable_by_key(|endpoint| (Reverse(endpoint.traffic.bytes()), endpoint.id));
        Ok(activity)
    }
}
