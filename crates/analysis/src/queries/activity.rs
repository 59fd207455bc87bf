//! What processes and threads did besides holding memory: I/O, CPU, waits and vitals.

use std::cmp::Reverse;

use heaplapse_format::index::Choice;
use heaplapse_format::{EndpointId, Error, ProcessId, ProcessRow, Result, ThreadId};
use rustc_hash::FxHashMap;

use super::counters::add;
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
    pub threads: Vec<ThreadActivity>,
    /// Files, peers and pipes, busiest first.
    pub endpoints: Vec<EndpointActivity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vitals {
    /// The kernel's high-water mark; under a time range, the highest sample.
    pub max_rss_bytes: Option<u64>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ThreadActivity {
    pub id: ThreadId,
    /// This and `allocated_bytes` mean nothing where the process's heap was not seen.
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// The calls that it made, which have no stack: unknown under a filter.
    pub frees: Option<u64>,
    pub io: Option<Io>,
    pub cpu_ns: Option<u64>,
    pub waits: Option<u64>,
    pub wait_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct EndpointActivity {
    pub id: EndpointId,
    pub traffic: Traffic,
}

impl Activity {
    /// The condition-variable waits of all threads, and the nanoseconds spent in them.
    pub fn waits(&self) -> Option<(u64, u64)> {
        let known = self.threads.iter().filter_map(|thread| thread.waits.zip(thread.wait_ns));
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
    pub fn activity(&self, scope: &Scope) -> Result<Activity> {
        let selection = self.select(scope);
        let measured = self.header().measured;
        let (io, vitals) = (measured.io.then(Io::default), Vitals::new(measured.vitals));
        let idle_process = |id| ProcessActivity { id, io, vitals };
        let idle_thread = |id| {
            let seen = self.process(self.thread(id).process).heap_seen;
            let waits = (seen && measured.waits).then_some(0);
            let frees = (seen && scope.filter.is_none()).then_some(0);
            ThreadActivity {
                id,
                frees,
                io,
                cpu_ns: vitals.cpu_ns,
                waits,
                wait_ns: waits,
                ..Default::default()
            }
        };
        let mut activity = Activity { io, vitals, ..Activity::default() };
        let mut processes: Vec<_> =
            (0..self.processes().len() as u32).map(ProcessId).map(idle_process).collect();
        let mut threads: Vec<_> = (0..self.threads().len() as u32).map(ThreadId).map(idle_thread).collect();
        let mut endpoints: FxHashMap<EndpointId, Traffic> = FxHashMap::default();
        self.replay(&selection, Resolution::Within(&[]), |moment| {
            let interval = &moment.digest.sums;
            for row in &interval.heap {
                add(&mut threads[row.thread.index()].allocations, row.allocations);
                add(&mut threads[row.thread.index()].allocated_bytes, row.allocated_bytes);
            }
            for row in &interval.threads {
                let thread = &mut threads[row.thread.index()];
                add_known(&mut thread.frees, row.frees);
                add_known(&mut thread.cpu_ns, row.cpu_ns);
                add_known(&mut thread.waits, row.waits);
                add_known(&mut thread.wait_ns, row.wait_ns);
            }
            for row in &interval.io {
                let process = &mut processes[self.thread(row.thread).process.index()];
                for io in [&mut activity.io, &mut process.io, &mut threads[row.thread.index()].io]
                    .into_iter()
                    .flatten()
                {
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
        for (thread, info) in threads.into_iter().zip(self.threads()) {
            let is_first = !std::mem::replace(&mut has_thread[info.process.index()], true);
            let active = thread != idle_thread(thread.id);
            if selection.has_thread(thread.id) && (active || self.lived_in(range, info.start_ns, info.end_ns))
            {
                busy[info.process.index()] |= active;
                activity.threads_created += u64::from(
                    !is_first && self.lived_in(range, info.start_ns, Some(info.start_ns.saturating_add(1))),
                );
                activity.threads.push(thread);
            }
        }
        for id in selection.processes() {
            let (mut process, info) = (processes[id.index()], self.process(id));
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
