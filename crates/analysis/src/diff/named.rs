//! Processes, threads and files of two recordings, matched by name. Those that share a name are summed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heaplapse_format::IoKind;

use super::{Run, Sides};
use crate::{Activity, Recording, Traffic, text};

/// The processes or the threads that have one name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TaskChange {
    pub name: String,
    pub totals: Sides<TaskTotals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskTotals {
    /// How many have the name.
    pub count: u64,
    pub allocations: Option<u64>,
    pub allocated_bytes: Option<u64>,
    /// The highest of any one process. Threads have none.
    pub peak_bytes: Option<u64>,
    pub read: Option<u64>,
    pub written: Option<u64>,
}

/// The I/O with one file, peer or pipe.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EndpointChange {
    pub kind: IoKind,
    pub name: String,
    pub traffic: Sides<Traffic>,
}

impl TaskTotals {
    const ABSENT: Self = Self {
        count: 0,
        allocations: Some(0),
        allocated_bytes: Some(0),
        peak_bytes: Some(0),
        read: Some(0),
        written: Some(0),
    };

    fn add(&mut self, other: Self) {
        let sum = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        *self = Self {
            count: self.count + other.count,
            allocations: sum(self.allocations, other.allocations),
            allocated_bytes: sum(self.allocated_bytes, other.allocated_bytes),
            peak_bytes: self.peak_bytes.zip(other.peak_bytes).map(|(a, b)| a.max(b)),
            read: sum(self.read, other.read),
            written: sum(self.written, other.written),
        };
    }
}

pub(super) fn processes(runs: Sides<&Run>) -> Vec<TaskChange> {
    let tasks = runs.map(|run| {
        let io: BTreeMap<_, _> =
            run.activity.processes.iter().map(|process| (process.id, process.io)).collect();
        let task = |process: &crate::ProcessUsage| {
            let traffic = io.get(&process.id).copied().flatten().map(|io| io.total());
            let totals = TaskTotals {
                count: 1,
                allocations: process.counters.map(|counters| counters.allocations),
                allocated_bytes: process.counters.map(|counters| counters.allocated_bytes),
                peak_bytes: process.counters.map(|counters| counters.peak_bytes),
                read: traffic.map(|traffic| traffic.read),
                written: traffic.map(|traffic| traffic.written),
            };
            (text::program(&run.recording.process(process.id).command), totals)
        };
        run.usage.processes.iter().map(task).collect()
    });
    by_name(tasks, runs.map(|run| text::program(&run.recording.header().command)), TaskTotals::ABSENT)
}

pub(super) fn threads_by_name<'a>(
    recording: &'a Recording,
    activity: &Activity,
) -> BTreeMap<&'a str, TaskTotals> {
    let mut named: BTreeMap<&str, TaskTotals> = BTreeMap::new();
    for thread in activity.each_thread() {
        let info = recording.thread(thread.id);
        let (seen, traffic) = (recording.process(info.process).heap_seen, thread.io.map(|io| io.total()));
        named.entry(&info.name).or_insert(TaskTotals::ABSENT).add(TaskTotals {
            count: 1,
            allocations: seen.then_some(thread.allocations),
            allocated_bytes: seen.then_some(thread.allocated_bytes),
            peak_bytes: None,
            read: traffic.map(|traffic| traffic.read),
            written: traffic.map(|traffic| traffic.written),
        });
    }
    named
}

pub(super) fn threads(runs: Sides<&Run>) -> Vec<TaskChange> {
    let tasks = runs.map(|run| run.threads.iter().map(|(name, totals)| (*name, *totals)).collect());
    // An unnamed thread goes by the first 15 bytes of its program's name.
    let main = runs
        .map(|run| text::program(&run.recording.header().command))
        .map(|name| name.get(..15).unwrap_or(name));
    by_name(tasks, main, TaskTotals { peak_bytes: None, ..TaskTotals::ABSENT })
}

/// The two recorded programs are each other's counterpart, whatever they are called.
fn by_name(tasks: Sides<Vec<(&str, TaskTotals)>>, main: Sides<&str>, absent: TaskTotals) -> Vec<TaskChange> {
    let mut named: BTreeMap<&str, Sides<TaskTotals>> = BTreeMap::new();
    let neither = Sides { old: absent, new: absent };
    let renamed = !tasks.new.iter().any(|(name, _)| *name == main.old);
    for (name, totals) in tasks.old {
        named
            .entry(if renamed && name == main.old { main.new } else { name })
            .or_insert(neither)
            .old
            .add(totals);
    }
    for (name, totals) in tasks.new {
        named.entry(name).or_insert(neither).new.add(totals);
    }
    let mut changes: Vec<_> =
        named.into_iter().map(|(name, totals)| TaskChange { name: name.to_owned(), totals }).collect();
    changes.sort_by_key(|task| {
        Reverse(
            task.totals
                .map(|totals| totals.allocated_bytes)
                .known()
                .map(|bytes| bytes.change().unsigned_abs()),
        )
    });
    changes
}

pub(super) fn without_heap(mut tasks: Vec<TaskChange>) -> Vec<TaskChange> {
    for task in &mut tasks {
        task.totals = task.totals.map(|totals| TaskTotals {
            allocations: None,
            allocated_bytes: None,
            peak_bytes: None,
            ..totals
        });
    }
    tasks
}

pub(super) fn endpoints(runs: Sides<&Run>) -> Vec<EndpointChange> {
    let mut named: BTreeMap<(IoKind, &str), Sides<Traffic>> = BTreeMap::new();
    for (run, is_new) in [(runs.old, false), (runs.new, true)] {
        for used in &run.activity.endpoints {
            let endpoint = &run.recording.endpoints()[used.id.index()];
            let traffic = named.entry((endpoint.kind, &endpoint.name)).or_default();
            *(if is_new { &mut traffic.new } else { &mut traffic.old }) += used.traffic;
        }
    }
    let mut changes: Vec<_> = named
        .into_iter()
        .map(|((kind, name), traffic)| EndpointChange { kind, name: name.to_owned(), traffic })
        .collect();
    changes.sort_by_key(|endpoint| {
        Reverse(endpoint.traffic.map(|traffic| traffic.bytes()).change().unsigned_abs())
    });
    changes
}
