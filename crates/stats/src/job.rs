//! The tasks of a job, such as MPI's ranks. Each has a recording of its own, but they are one run.

use std::collections::{BTreeMap, BTreeSet};

use heaplapse_analysis::{Recording, Scope, Worker};
use heaplapse_format::{Header, Summary};

use crate::Options;
use crate::metric::Metric;
use crate::run::Run;

/// Those that together name one launch.
const ID_LABELS: [&str; 3] = ["job", "step", "mpi_job"];
/// Without a launcher's id, tasks that start this long after all others have ended are of another launch.
const LAUNCH_NS: u64 = 1_000_000_000;

#[derive(Clone)]
pub(crate) struct Task {
    host: String,
    peak_bytes: Option<u64>,
    max_rss_bytes: Option<u64>,
    max_memory_bytes: Option<u64>,
    cpu_ns: Option<u64>,
    duration_ns: u64,
}

impl Task {
    fn new(host: &str, duration_ns: u64, value: impl Fn(Metric) -> Option<f64>) -> Self {
        let bytes = |metric| value(metric).map(|bytes| bytes as u64);
        Self {
            host: host.into(),
            peak_bytes: bytes(Metric::PeakBytes),
            max_rss_bytes: bytes(Metric::MaxRssBytes),
            max_memory_bytes: bytes(Metric::MaxMemoryBytes),
            cpu_ns: value(Metric::CpuS).map(|seconds| (seconds * 1e9) as u64),
            duration_ns,
        }
    }

    /// The best measure that there is of it.
    fn memory_bytes(&self) -> u64 {
        self.max_memory_bytes.or(self.max_rss_bytes).or(self.peak_bytes).unwrap_or(0)
    }

    /// A task holds a core even while it waits.
    pub(crate) fn cost_ns(&self) -> u64 {
        self.duration_ns.max(self.cpu_ns.unwrap_or(0))
    }
}

/// How a run's tasks were spread over nodes.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// With those that were not recorded.
    pub(crate) tasks: u64,
    pub(crate) recorded: u64,
    pub(crate) nodes: u64,
    pub(crate) tasks_per_node: u64,
    /// The largest task's part of the fullest node's memory.
    pub(crate) largest_share: f64,
}

impl Run {
    fn by_node(&self) -> Vec<Vec<&Task>> {
        let mut nodes: BTreeMap<&str, Vec<&Task>> = BTreeMap::new();
        self.tasks.iter().for_each(|task| nodes.entry(&task.host).or_default().push(task));
        nodes.into_values().collect()
    }

    /// `None` for a run of one task.
    pub(crate) fn shape(&self) -> Option<Shape> {
        let nodes = self.by_node();
        let memory = |tasks: &Vec<&Task>| tasks.iter().map(|task| task.memory_bytes() as f64).sum::<f64>();
        let largest = self.tasks.iter().map(Task::memory_bytes).max()? as f64;
        let recorded = self.tasks.len() as u64;
        Some(Shape {
            tasks: self.label("tasks").and_then(|tasks| tasks.parse().ok()).unwrap_or(0).max(recorded),
            recorded,
            nodes: nodes.len() as u64,
            tasks_per_node: nodes.iter().map(Vec::len).max()? as u64,
            largest_share: largest / nodes.iter().map(memory).fold(1.0, f64::max),
        })
    }

    /// The run as a scheduler counts it: with the memory of its fullest node, and the CPU time of its busiest task.
    pub(crate) fn as_requested(&self) -> Self {
        if self.tasks.is_empty() {
            return self.clone();
        }
        let nodes = self.by_node();
        let fullest = |bytes: fn(&Task) -> Option<u64>| {
            let sums: Option<Vec<u64>> =
                nodes.iter().map(|tasks| sum(tasks.iter().map(|task| bytes(task)))).collect();
            sums?.into_iter().max()
        };
        let summary = Summary {
            peak_bytes: fullest(|task| task.peak_bytes),
            max_rss_bytes: fullest(|task| task.max_rss_bytes),
            cpu_ns: self.tasks.iter().filter_map(|task| task.cpu_ns).max(),
            ..self.summary.clone()
        };
        let mut run = self.with_summary(summary);
        run.max_memory_bytes = fullest(|task| task.max_memory_bytes);
        run
    }

    /// The ranks of a job whose recordings were merged. It takes reading the whole file.
    pub(crate) fn tasks_of_merge(&self) -> Option<Vec<Task>> {
        let (recording, all) = (Recording::open(&self.file).ok()?, Scope::default());
        let (workers, footprint) = (recording.workers(&all).ok()?, recording.memory(&all).ok()?);
        let ranks: BTreeSet<_> = workers.iter().filter_map(|worker| worker.labels.get("rank")).collect();
        let peak = |worker: &Worker| match worker.processes[..] {
            [only] => footprint.of(only).copied(),
            _ => {
                recording
                    .memory(&Scope { processes: Some(worker.processes.clone()), ..all.clone() })
                    .ok()?
                    .peak
            }
        };
        let task = |worker: &Worker| Task {
            max_memory_bytes: peak(worker).map(|peak| peak.bytes()),
            ..Task::new(&worker.host, self.summary.duration_ns, |metric| metric.value(&worker.figures))
        };
        // Ranks that repeat are of several steps, which did not run side by side.
        (ranks.len() == workers.len()).then(|| workers.iter().map(task).collect())
    }

    fn end_ns(&self) -> u64 {
        self.start_ns().saturating_add(self.summary.duration_ns)
    }

    /// Whether a launcher has said which job it is a task of. The batch script of a job may run several launchers.
    pub(crate) fn has_launch_id(&self) -> bool {
        self.label("mpi_job").is_some() || self.label("step").is_some_and(|step| step != "batch")
    }
}

/// Unknown if any part is.
fn sum(mut parts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    parts.try_fold(0u64, |sum, part| Some(sum.saturating_add(part?)))
}

#[derive(Default)]
struct Launch<'a> {
    ranks: BTreeMap<u64, &'a Run>,
    end_ns: u64,
}

/// The same runs, oldest first, with the tasks of each job joined. `None` if there are none to join.
pub(crate) fn join_tasks(runs: &[Run]) -> Option<Vec<Run>> {
    let (mut launches, mut others) = (BTreeMap::<_, Vec<Launch>>::new(), Vec::new());
    for run in runs {
        let Some(rank) = run.label("rank").and_then(|rank| rank.parse().ok()) else {
            others.push(run);
            continue;
        };
        let has_id = run.has_launch_id();
        let program = if has_id { "" } else { run.program() };
        let known = launches.entry((ID_LABELS.map(|key| run.label(key)), program)).or_default();
        // An id may be used again, and a task may run several recorded commands in a row.
        let is_open = |launch: &Launch| {
            !launch.ranks.contains_key(&rank)
                && (has_id || run.start_ns() <= launch.end_ns.saturating_add(LAUNCH_NS))
        };
        let place = known.iter().position(is_open).unwrap_or_else(|| {
            known.push(Launch::default());
            known.len() - 1
        });
        known[place].ranks.insert(rank, run);
        known[place].end_ns = known[place].end_ns.max(run.end_ns());
    }
    let launches: Vec<Vec<&Run>> =
        launches.into_values().flatten().map(|launch| launch.ranks.into_values().collect()).collect();
    if launches.iter().all(|tasks| tasks.len() == 1) {
        return None;
    }
    let mut joined: Vec<Run> =
        launches.iter().map(|tasks| join(tasks)).chain(others.into_iter().cloned()).collect();
    joined.sort_by_key(Run::start_ns);
    Some(joined)
}

/// `tasks` are in order of rank. Peaks are added up, as if they had come at once.
fn join(tasks: &[&Run]) -> Run {
    let first = tasks[0];
    if tasks.len() == 1 {
        return first.clone();
    }
    let start_unix_ns = tasks.iter().map(|task| task.start_ns()).fold(u64::MAX, u64::min);
    let mut header = Header { start_unix_ns, ..first.summary.header.clone() };
    // What a scheduler measured of the launch differs a little between tasks.
    header.labels.retain(|key, value| {
        crate::metric::named(key).is_some()
            || tasks.iter().all(|task| task.summary.header.labels.get(key) == Some(value))
    });
    if tasks.iter().any(|task| task.summary.header.host != header.host) {
        header.host.clear();
    }
    let of_task =
        |run: &Run| Task::new(&run.summary.header.host, run.summary.duration_ns, |metric| run.value(metric));
    // The job goes by the name of the task that says most about it.
    let weight = |task: &&&Run| (task.out_of_memory, task.failure().is_some(), of_task(task).memory_bytes());
    let telling = tasks.iter().rev().max_by_key(weight).unwrap_or(&first);
    let total = |part: fn(&Summary) -> Option<u64>| sum(tasks.iter().map(|task| part(&task.summary)));
    let failed = tasks.iter().chain([telling]).rfind(|task| task.failure().is_some()).unwrap_or(telling);
    let summary = Summary {
        header,
        duration_ns: tasks.iter().map(|task| task.end_ns() - start_unix_ns).fold(0, u64::max),
        cpu_ns: total(|task| task.cpu_ns),
        peak_bytes: total(|task| task.peak_bytes),
        max_rss_bytes: total(|task| task.max_rss_bytes),
        allocations: total(|task| task.allocations),
        frees: total(|task| task.frees),
        allocated_bytes: total(|task| task.allocated_bytes),
        leaked_bytes: total(|task| task.leaked_bytes),
        temporary: total(|task| task.temporary),
        read: total(|task| task.read),
        written: total(|task| task.written),
        ..failed.summary.clone()
    };
    let mut job = telling.with_summary(summary);
    job.max_memory_bytes = sum(tasks.iter().map(|task| task.max_memory_bytes));
    job.tasks = tasks.iter().map(|task| of_task(task)).collect();
    job
}

/// Whether the user chooses or groups by something in which the tasks of a job differ, and so means single tasks.
pub(crate) fn tells_tasks_apart(options: &Options, tasks: &[Run], jobs: &[Run]) -> bool {
    let by_file: BTreeMap<_, _> = tasks.iter().map(|task| (&task.file, task)).collect();
    let keys = options.conditions.iter().map(|condition| &condition.key).chain(&options.group_by);
    keys.chain(&options.against).any(|key| {
        let is_lost = |job: &Run| match key.to_lowercase().as_str() {
            "host" => job.summary.header.host.is_empty(),
            _ => job.label(key).is_none() && by_file[&job.file].label(key).is_some(),
        };
        jobs.iter().filter(|job| !job.tasks.is_empty()).any(is_lost)
    })
}
