//! How much memory, how many CPUs and how much time to ask a scheduler for.

use std::collections::BTreeSet;

use crate::axis::Axis;
use crate::group::Group;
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
    /// Whole MiB.
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) cpus: Option<u64>,
    pub(crate) time_s: Option<f64>,
    /// False where a metric that it rests on drifts, or is extrapolated from a poor fit.
    pub(crate) reliable: bool,
    /// What it rests on, and what it doesn't cover.
    pub(crate) notes: Vec<String>,
}

impl Advice {
    pub(crate) fn new(group: &Group, axis: Option<&Axis>, options: &Options) -> Option<Self> {
        let series = |metric| group.series(metric).filter(|series| series.sample.len() >= RUNS_FOR_ADVICE);
        let time = series(Metric::DurationS)?;
        let memory = series(Metric::MaxRssBytes).or_else(|| series(Metric::PeakBytes));
        let target = axis.and_then(|axis| Some((axis, axis.target?)));
        let mut adviser = Adviser { group, options, target, notes: Vec::new() };
        adviser.state_basis(time)?;
        let memory_bytes =
            memory.and_then(|series| adviser.amount(series)).map(|bytes| (bytes / MIB).ceil() * MIB);
        let time_s = adviser.amount(time).map(|seconds| (seconds * 1e3).ceil() / 1e3);
        let busy = series(Metric::CpuEfficiency).map(|series| adviser.cover(&series.sample));
        if let Some((series, bytes)) = memory.zip(memory_bytes) {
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
            memory_bytes: memory_bytes.map(|bytes| bytes.max(MIB) as u64),
            cpus: busy.map(|busy| (busy - SPARE_CPU).ceil().max(1.0) as u64),
            time_s,
            reliable,
            notes: adviser.notes,
        })
    }

    /// To Slurm a limit of 0 means none, and it counts in whole minutes.
    pub(crate) fn sbatch_flags(&self) -> String {
        let memory = self.memory_bytes.map(|bytes| format!("--mem={}M", bytes >> 20));
        let cpus = self.cpus.map(|cpus| format!("--cpus-per-task={cpus}"));
        let time = self.time_s.map(|seconds| {
            let minutes = (seconds / 60.0).ceil().max(1.0) as u64;
            let days = if minutes >= 1440 { format!("{}-", minutes / 1440) } else { String::new() };
            format!("--time={days}{:02}:{:02}:00", minutes / 60 % 24, minutes % 60)
        });
        [memory, cpus, time].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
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

    fn cover(&self, sample: &Sample) -> f64 {
        sample.covering(self.options.share.0).unwrap_or(sample.max())
    }

    /// What covers the share of runs, with or without the outliers.
    fn need(&self, series: &Series, with_outliers: bool) -> Option<f64> {
        let own = self.own_need(series, with_outliers)?;
        let by_heap =
            (series.metric == Metric::MaxRssBytes).then(|| self.resident_by_heap(series, with_outliers));
        Some(by_heap.flatten().map_or(own, |by_heap| by_heap.max(own)))
    }

    /// The part of the predicted heap that runs touch, on top of what they take without it. That baseline
    /// hides a power law from the fit of resident memory, but not from the fit of the heap.
    fn resident_by_heap(&self, resident: &Series, with_outliers: bool) -> Option<f64> {
        let heap = self.target.and(self.group.series(Metric::PeakBytes))?;
        let odd: BTreeSet<_> = resident.outliers().map(|judged| &judged.run.file).collect();
        let usual = heap.judged.iter().filter(|judged| !judged.is_odd && !odd.contains(&judged.run.file));
        let mut runs: Vec<(f64, f64)> = usual
            .filter_map(|judged| Some((judged.point.y, judged.run.value(Metric::MaxRssBytes)?)))
            .collect();
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (least, most) = (runs.first()?, runs.last()?);
        let (allocated, touched) = (most.0 - least.0, (most.1 - least.1).max(0.0));
        let is_all = touched + Metric::MaxRssBytes.resolution() >= ALL_TOUCHED * allocated;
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

    fn amount(&mut self, series: &Series) -> Option<f64> {
        let metric = series.metric;
        let amount = self.need(series, true)?;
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
        let no_larger =
            |run: &Run| self.target.is_none_or(|(axis, at)| axis.size(run).is_some_and(|size| size <= at));
        for (runs, noun) in [(&self.group.runs, "run"), (&self.group.failed, "failed run")] {
            let values =
                runs.iter().filter(|run| no_larger(run)).filter_map(|run| Some((run, run.value(metric)?)));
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
        if basis == Metric::PeakBytes {
            self.notes.push("Resident memory was not measured, so the memory covers only the heap.".into());
        } else if let Some(heap) = heap.filter(|&heap| heap > bytes) {
            self.notes.push(format!(
                "The program allocates {} but touches less. A limit on address space (ulimit -v) must allow for it all.",
                basis.rounded(heap)
            ));
        }
    }
}
