//! How much memory, how many CPUs and how much time to ask a scheduler for.

use std::collections::BTreeSet;

use crate::axis::Axis;
use crate::group::Group;
use crate::job::Shape;
use crate::kills::{self, Floor};
use crate::math::RunsNeeded;
use crate::math::sample::Sample;
use crate::metric::{self, Metric, Rounded, percent};
use crate::run::Run;
use crate::series::Series;
use crate::{Options, words};

pub(crate) const RUNS_FOR_ADVICE: usize = 5;
const MIB: f64 = 1_048_576.0;
/// A program that keeps 2.05 CPUs busy is better off with 2 than in the queue for 3.
const SPARE_CPU: f64 = 0.1;
/// A fit that misses held-out runs by more than this is no guide beyond them.
const LARGE_ERROR: f64 = 0.1;
/// Resident memory that gains this share of what the heap gains follows the heap.
const ALL_TOUCHED: f64 = 0.8;

pub(crate) struct Advice {
    /// For each node, in whole MiB.
    pub(crate) memory_bytes: Option<u64>,
    /// `None` for one task.
    pub(crate) shape: Option<Shape>,
    /// For each task.
    pub(crate) cpus: Option<u64>,
    pub(crate) time_s: Option<f64>,
    /// False where a metric that it rests on drifts or is extrapolated from a poor fit, or the memory is only a
    /// lower bound.
    pub(crate) reliable: bool,
    /// What it rests on, and what it doesn't cover.
    pub(crate) notes: Vec<String>,
}

impl Advice {
    pub(crate) fn new(group: &Group, axis: Option<&Axis>, options: &Options) -> Option<Self> {
        let target = axis.and_then(|axis| Some((axis, axis.target?)));
        let mut adviser = Adviser { group, options, target, notes: Vec::new() };
        let all = || group.runs.iter().chain(&group.failed).copied();
        let floor = Floor::of(all().filter(|run| adviser.is_no_larger(run)));
        let mut advice = Self::from_runs(&mut adviser, floor.as_ref()).or_else(|| {
            // Too few runs have finished, maybe because of the limit.
            let largest = group.series(Metric::MaxMemoryBytes).filter(|_| target.is_none());
            let bytes = largest.map(|series| whole_mib(series.sample.max() * (1.0 + options.margin.0)));
            floor.as_ref()?;
            Some(Self {
                memory_bytes: bytes,
                shape: None,
                cpus: None,
                time_s: None,
                reliable: false,
                notes: Vec::new(),
            })
        })?;
        if let Some(floor) = floor {
            advice.stay_above(&floor, options);
        }
        advice.notes.extend(kills::doubt(all()));
        advice.take_shape(all());
        Some(advice)
    }

    /// A run that was killed would have taken more, by an amount that nobody knows.
    fn stay_above(&mut self, Floor { bytes, evidence }: &Floor, options: &Options) {
        let least = whole_mib(least_above(*bytes, options));
        if self.memory_bytes > Some(least) {
            return self.notes.push(format!("{evidence}. The memory is above that."));
        }
        self.memory_bytes = Some(least);
        self.reliable = false;
        self.notes.push(format!(
            "Unreliable, because {evidence}. The memory is that plus the margin, and may still be too little: record a run with it."
        ));
    }

    fn take_shape<'a>(&mut self, runs: impl Iterator<Item = &'a Run>) {
        let jobs: Vec<(&Run, Shape)> = runs.filter_map(|run| Some((run, run.shape()?))).collect();
        let shapes = || jobs.iter().map(|(_, shape)| *shape);
        let Some(shape) = shapes().max_by_key(|shape| (shape.tasks, shape.recorded)) else { return };
        let largest_share = shapes().map(|shape| shape.largest_share).fold(0.0, f64::max);
        self.shape = Some(Shape { largest_share, ..shape });
        self.notes.push("The memory is for a node: the sum of its tasks' peaks, on the fullest one.".into());
        if shapes().any(|other| other.tasks != shape.tasks) {
            self.notes.push(
                "The runs differ in their number of tasks. Add --group-by tasks for advice on each.".into(),
            );
        }
        if shape.recorded < shape.tasks {
            self.reliable = false;
            self.notes.push(format!(
                "Only {} of {} tasks were recorded, so add the memory of the others that share a node with them.",
                shape.recorded, shape.tasks
            ));
        }
        if jobs.iter().any(|(run, _)| !run.has_launch_id() && run.summary.header.sources.is_empty()) {
            self.notes.push("Ranks without a launcher's job id were put together by their times.".into());
        }
    }

    pub(crate) fn tasks(&self) -> u64 {
        self.shape.map_or(1, |shape| shape.tasks)
    }

    /// What covers the largest task, in whole MiB.
    pub(crate) fn task_memory_bytes(&self) -> Option<u64> {
        let share = self.shape.map_or(1.0, |shape| shape.largest_share);
        Some(whole_mib((self.memory_bytes? as f64 * share).floor()))
    }

    /// By the runs that count, if there are enough.
    fn from_runs(adviser: &mut Adviser, floor: Option<&Floor>) -> Option<Self> {
        let group = adviser.group;
        let series = |metric| group.series(metric).filter(|series| series.sample.len() >= RUNS_FOR_ADVICE);
        let time = series(Metric::DurationS)?;
        let memory =
            [Metric::MaxMemoryBytes, Metric::MaxRssBytes, Metric::PeakBytes].into_iter().find_map(series);
        adviser.state_basis(time)?;
        let least = floor.map_or(0.0, |floor| least_above(floor.bytes, adviser.options));
        let memory_bytes = memory.and_then(|series| adviser.amount(series, least));
        let time_s = adviser.amount(time, 0.0).map(|seconds| (seconds * 1e3).ceil() / 1e3);
        let busy = series(Metric::CpuEfficiency).map(|series| adviser.cover(&series.sample));
        if let Some((series, bytes)) = memory.zip(memory_bytes) {
            adviser.state_measure(series);
            adviser.compare_with_heap(series.metric, bytes);
        }
        let used = [memory, series(Metric::CpuS), Some(time)].into_iter().flatten();
        let drifting: Vec<String> =
            used.filter(|s| s.drift().is_some()).map(|s| metric::in_words(s.metric)).collect();
        let mut reliable = drifting.is_empty();
        if !reliable {
            let verb = if drifting.len() == 1 { "drifts" } else { "drift" };
            let names = words::list(drifting, 3);
            adviser
                .notes
                .push(format!("Unreliable, because {names} {verb}. Use --since to keep to recent runs."));
        }
        for series in [memory, Some(time)].into_iter().flatten() {
            let extrapolated =
                series.fit.as_ref().filter(|_| series.prediction().is_some_and(|p| p.extrapolates));
            if let Some(error) =
                extrapolated.and_then(|fit| fit.held_out_error).filter(|&error| error > LARGE_ERROR)
            {
                reliable = false;
                adviser.notes.push(format!(
                    "Unreliable, because it extrapolates a fit of {} that is off by {} on held-out runs. Record a run nearer to that size.",
                    metric::in_words(series.metric),
                    percent(error)
                ));
            }
        }
        Some(Self {
            memory_bytes: memory_bytes.map(whole_mib),
            shape: None,
            cpus: busy.map(|busy| (busy - SPARE_CPU).ceil().max(1.0) as u64),
            time_s,
            reliable,
            notes: std::mem::take(&mut adviser.notes),
        })
    }

    /// To Slurm a limit of 0 means none, and it counts in whole minutes.
    pub(crate) fn sbatch_flags(&self) -> String {
        let tasks = self.shape.map(|Shape { tasks, recorded, nodes, tasks_per_node, .. }| match nodes {
            // Where the others ran is unknown.
            _ if recorded < tasks => format!("--ntasks={tasks}"),
            1 => format!("--nodes=1 --ntasks={tasks}"),
            _ => format!("--nodes={nodes} --ntasks={tasks} --ntasks-per-node={tasks_per_node}"),
        });
        let memory = self.memory_bytes.map(|bytes| format!("--mem={}M", bytes >> 20));
        let cpus = self.cpus.map(|cpus| format!("--cpus-per-task={cpus}"));
        let time = self.time_s.map(|seconds| {
            let minutes = (seconds / 60.0).ceil().max(1.0) as u64;
            let days = if minutes >= 1440 { format!("{}-", minutes / 1440) } else { String::new() };
            format!("--time={days}{:02}:{:02}:00", minutes / 60 % 24, minutes % 60)
        });
        [tasks, memory, cpus, time].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

fn whole_mib(bytes: f64) -> u64 {
    ((bytes / MIB).ceil().max(1.0) * MIB) as u64
}

/// With the margin, and above `bytes` even without one.
fn least_above(bytes: f64, options: &Options) -> f64 {
    (bytes * (1.0 + options.margin.0)).max(bytes + 1.0)
}

struct Adviser<'a> {
    group: &'a Group<'a>,
    options: &'a Options,
    /// The size to advise for. Without one, the advice is for runs like the recorded ones.
    target: Option<(&'a Axis, f64)>,
    notes: Vec<String>,
}

impl Adviser<'_> {
    /// There is no basis where a size was asked for and cannot be predicted.
    fn state_basis(&mut self, time: &Series) -> Option<()> {
        let (share, margin) = (self.options.share.to_string(), self.options.margin.to_string());
        let margin = format!("plus a margin of {margin} on memory and time");
        self.notes.push(match (self.target, time.sample.covering(self.options.share.0)) {
            (Some((axis, size)), _) => {
                time.prediction()?;
                format!("By the fit, this covers {share} of runs at {}, {margin}.", axis.at(size))
            }
            (None, Ok(_)) => format!("This covers {share} of runs, {margin}."),
            (None, Err(RunsNeeded(needed))) => format!(
                "{} are too few to cover {share} (that takes {needed}), so this is the largest run {margin}.",
                words::count(time.sample.len(), "run")
            ),
        });
        Some(())
    }

    /// Says what the memory rests on, unless that is every run's memory.
    fn state_measure(&mut self, memory: &Series) {
        self.notes.push(match memory.metric {
            Metric::MaxMemoryBytes if memory.sample.len() == self.group.runs.len() => return,
            Metric::MaxMemoryBytes => format!(
                "The memory rests on the {} that measured it. The others have only resident sizes (RSS).",
                words::count(memory.sample.len(), "run")
            ),
            Metric::MaxRssBytes => "The memory rests on resident sizes (RSS), in which a page counts for each process that shares it, so it may be far too high. Recordings of this release measure it without that.".into(),
            _ => "Resident memory was not measured, so the memory covers only the heap.".into(),
        });
    }

    fn is_no_larger(&self, run: &Run) -> bool {
        self.target.is_none_or(|(axis, at)| axis.size(run).is_some_and(|size| size <= at))
    }

    fn cover(&self, sample: &Sample) -> f64 {
        sample.covering(self.options.share.0).unwrap_or(sample.max())
    }

    /// What covers the share of runs, with or without the outliers.
    fn need(&self, series: &Series, with_outliers: bool) -> Option<f64> {
        let own = self.own_need(series, with_outliers)?;
        let is_resident = matches!(series.metric, Metric::MaxMemoryBytes | Metric::MaxRssBytes);
        let by_heap = is_resident.then(|| self.resident_by_heap(series, with_outliers));
        Some(by_heap.flatten().map_or(own, |by_heap| by_heap.max(own)))
    }

    /// The part of the predicted heap that runs touch, on top of what they take without it. That baseline
    /// hides a power law from the fit of resident memory, but not from the fit of the heap.
    fn resident_by_heap(&self, resident: &Series, with_outliers: bool) -> Option<f64> {
        let heap = self.target.and(self.group.series(Metric::PeakBytes))?;
        let odd: BTreeSet<_> = resident.outliers().map(|judged| &judged.run.file).collect();
        let usual = heap.judged.iter().filter(|judged| !judged.is_odd && !odd.contains(&judged.run.file));
        let mut runs: Vec<(f64, f64)> =
            usual.filter_map(|judged| Some((judged.point.y, judged.run.value(resident.metric)?))).collect();
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (least, most) = (runs.first()?, runs.last()?);
        let (allocated, touched) = (most.0 - least.0, (most.1 - least.1).max(0.0));
        let is_all = touched + resident.metric.resolution() >= ALL_TOUCHED * allocated;
        let share = if is_all { 1.0 } else { touched / allocated };
        let baseline = runs.iter().map(|(heap, resident)| resident - share * heap).reduce(f64::min)?;
        Some(share * self.own_need(heap, with_outliers)? + baseline * (1.0 + self.options.margin.0))
    }

    /// By the series' own runs and fit.
    fn own_need(&self, series: &Series, with_outliers: bool) -> Option<f64> {
        let runs = series.judged.iter().filter(|judged| with_outliers || !judged.is_odd);
        let need = match self.target {
            None if with_outliers => self.cover(&series.sample),
            None => self.cover(&Sample::new(runs.map(|judged| judged.point.y))?),
            Some(_) => {
                let (curve, size) = (series.fit.as_ref()?.curve, series.prediction()?.size);
                let rescaled = Sample::new(runs.map(|judged| curve.rescale(judged.point, size)))?;
                // A curve that has fallen to zero has left the range in which it means anything.
                Some(self.cover(&rescaled).max(curve.bound(size, self.options.share.0)))
                    .filter(|&need| need > 0.0)?
            }
        };
        Some(need * (1.0 + self.options.margin.0))
    }

    fn amount(&mut self, series: &Series, least: f64) -> Option<f64> {
        let metric = series.metric;
        let amount = self.need(series, true)?;
        if amount <= least {
            return Some(least);
        }
        let resource = if metric == Metric::DurationS { "time" } else { "memory" };
        if self.own_need(series, true).is_some_and(|own| 1.05 * own < amount) {
            self.notes.push(
                "The memory follows the predicted heap, which outgrows the fit of resident memory.".into(),
            );
        }
        if let Some(usual) = self.need(series, false).filter(|&usual| 1.05 * usual < amount) {
            let usual = metric.rounded(usual);
            self.notes
                .push(format!("The {resource} allows for the outliers. Without them, {usual} would do."));
        }
        for (runs, noun) in [(&self.group.runs, "run"), (&self.group.failed, "failed run")] {
            let values = runs
                .iter()
                .filter(|run| self.is_no_larger(run))
                .filter_map(|run| Some((run, run.value(metric)?)));
            let mut beyond: Vec<_> = values.filter(|&(_, value)| value > amount).collect();
            beyond.sort_by(|a, b| b.1.total_cmp(&a.1));
            if !beyond.is_empty() {
                let named =
                    beyond.iter().map(|(run, value)| format!("{} ({})", run.name(), metric.rounded(*value)));
                let (count, named) = (words::count(beyond.len(), noun), words::list(named, 2));
                self.notes.push(format!("The {resource} leaves out {count} that took more: {named}."));
            }
        }
        Some(amount)
    }

    fn compare_with_heap(&mut self, basis: Metric, bytes: f64) {
        let heap = self.group.series(Metric::PeakBytes).and_then(|heap| match self.target {
            Some(_) => Some(heap.prediction()?.value),
            None => Some(heap.sample.median()),
        });
        if basis != Metric::PeakBytes
            && let Some(heap) = heap.filter(|&heap| heap > bytes)
        {
            self.notes.push(format!(
                "The program allocates {} but touches less. A limit on address space (ulimit -v) must allow for it all.",
                basis.rounded(heap)
            ));
        }
    }
}
