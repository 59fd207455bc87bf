//! Everything that is known about one group of runs.

use std::collections::{BTreeMap, BTreeSet};

use heaplapse_analysis::diff::Mismatch;

use crate::advice::{Advice, RUNS_FOR_ADVICE};
use crate::axis::Axis;
use crate::math::outliers::RUNS_FOR_OUTLIERS;
use crate::math::scaling::SIZES_FOR_FIT;
use crate::math::trend::RUNS_FOR_DRIFT;
use crate::metric::{self, Metric, Rounded, three_digits};
use crate::run::{self, Run};
use crate::series::{Judged, Series};
use crate::{Options, select, words};

pub(crate) struct Group<'a> {
    pub(crate) key: String,
    /// The runs that count, oldest first.
    pub(crate) runs: Vec<&'a Run>,
    pub(crate) failed: Vec<&'a Run>,
    /// Seconds of one core, over all runs. A run holds a core even while it waits.
    pub(crate) cost_s: f64,
    pub(crate) series: Vec<Series<'a>>,
    /// Oddest first.
    pub(crate) outliers: Vec<Outlier<'a>>,
    pub(crate) advice: Option<Advice>,
    /// Why something is missing, or should be read with care.
    pub(crate) notes: Vec<String>,
}

pub(crate) struct Outlier<'a> {
    pub(crate) run: &'a Run,
    pub(crate) typical: &'a Run,
    /// Oddest first.
    pub(crate) oddities: Vec<(Metric, Judged<'a>)>,
}

impl<'a> Group<'a> {
    pub(crate) fn new(key: String, all: Vec<&'a Run>, axis: Option<&Axis>, options: &Options) -> Self {
        let has_tasks = all.iter().any(|run| !run.tasks.is_empty());
        let requested: Option<Vec<Run>> =
            has_tasks.then(|| all.iter().map(|run| run.as_requested()).collect());
        let mut group = Self::without_advice(key, all, axis, options);
        group.advice = match &requested {
            Some(runs) => Advice::new(
                &Group::without_advice(String::new(), runs.iter().collect(), axis, options),
                axis,
                options,
            ),
            None => Advice::new(&group, axis, options),
        };
        group
    }

    fn without_advice(key: String, all: Vec<&'a Run>, axis: Option<&Axis>, options: &Options) -> Self {
        let cost_s = all.iter().map(|run| run.cost_s()).sum();
        let count_all = select::is_about_exit(options);
        let (runs, failed): (Vec<&Run>, _) =
            all.into_iter().partition(|run| count_all || run.failure().is_none());
        let mismatch = run::mismatch(&runs, &[]);
        let comparable = metric::all().filter(|metric| !mismatch.spoils(*metric));
        let series: Vec<Series> = comparable.filter_map(|metric| Series::new(metric, &runs, axis)).collect();
        let outliers = outliers(&series);
        let mut group = Self { key, runs, failed, cost_s, series, outliers, advice: None, notes: Vec::new() };
        group.notes = group.notes(axis, options, &mismatch);
        group
    }

    pub(crate) fn series(&self, metric: Metric) -> Option<&Series<'a>> {
        self.series.iter().find(|series| series.metric == metric)
    }

    fn notes(&self, axis: Option<&Axis>, options: &Options, mismatch: &Mismatch) -> Vec<String> {
        if self.runs.is_empty() {
            return vec!["No run succeeded. Add --where exit=failed to describe the failed ones.".into()];
        }
        let mut notes = Vec::new();
        if let Some(note) = mismatch.note() {
            notes.push(format!("{note} Use --since or --where to keep to runs that were recorded alike."));
        }
        let needed = RUNS_FOR_ADVICE.max(RUNS_FOR_DRIFT).max(RUNS_FOR_OUTLIERS);
        if self.runs.len() < needed {
            let more = needed - self.runs.len();
            notes.push(format!(
                "Outliers, drift and advice need {needed} runs: record {more} more (--repeat {more})."
            ));
        }
        let missing = metric::all()
            .filter(|&m| !mismatch.spoils(m))
            // The advice says what stands in for it.
            .filter(|&m| m != Metric::MaxMemoryBytes)
            .filter(|&m| !metric::needs_scheduler(m) && !metric::is_ratio(m) && self.series(m).is_none());
        let missing = words::list(missing.map(metric::in_words), metric::all().count());
        if !missing.is_empty() {
            notes.push(format!("Not measured in these runs: {missing}."));
        }
        if let Some(axis) = axis {
            let commands: BTreeSet<String> = self.runs.iter().map(|run| run.command()).collect();
            if commands.len() > 1 && options.group_by.is_empty() {
                notes.push(format!("These commands are taken as one job: {}.", words::list(commands, 2)));
            }
            notes.extend(axis.gaps(&self.runs));
            notes.extend(self.scaling_note(axis));
        }
        notes
    }

    fn scaling_note(&self, axis: &Axis) -> Option<String> {
        let fits: Vec<_> = self.series.iter().filter_map(|series| series.fit.as_ref()).collect();
        if fits.is_empty() {
            let sizes: BTreeSet<u64> =
                self.runs.iter().filter_map(|run| axis.size(run)).map(f64::to_bits).collect();
            let (key, count) = (&axis.key, sizes.len());
            return Some(format!(
                "A fit needs runs at {SIZES_FOR_FIT} different values of {key}, and these have {count}."
            ));
        }
        let size = axis.target?;
        if fits.iter().any(|fit| fit.prediction.is_none()) {
            return Some(format!(
                "{} is too far from the recorded sizes to predict every metric.",
                axis.at(size)
            ));
        }
        let extrapolating = fits.iter().filter(|fit| fit.prediction.as_ref().is_some_and(|p| p.extrapolates));
        let [least, most] =
            extrapolating.map(|fit| fit.sizes).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
        let place = if size > most && most > 0.0 {
            format!(
                "{} times the largest size that was fitted ({})",
                three_digits(size / most),
                axis.unit.rounded(most)
            )
        } else {
            format!(
                "outside the sizes that were fitted ({} to {})",
                axis.unit.rounded(least),
                axis.unit.rounded(most)
            )
        };
        Some(format!(
            "The prediction extrapolates: {} is {place}. It holds only if the program keeps to the same curve.",
            axis.at(size)
        ))
    }
}

fn outliers<'a>(all: &[Series<'a>]) -> Vec<Outlier<'a>> {
    let oddness = |(metric, judged): &(Metric, Judged)| {
        let resolution = metric.resolution();
        ((judged.point.y + resolution) / (judged.expected + resolution)).ln().abs()
    };
    let mut oddities = Vec::new();
    for series in all.iter().filter(|series| series.outliers().next().is_some()) {
        let typical = series.typical();
        for &judged in series.outliers() {
            let size = judged.point.x;
            let next = typical.partition_point(|other| other.point.x < size);
            let near = typical.iter().skip(next.saturating_sub(1)).take(2);
            let nearest = near.min_by(|a, b| (a.point.x - size).abs().total_cmp(&(b.point.x - size).abs()));
            oddities.extend(nearest.map(|typical| ((series.metric, judged), typical.run)));
        }
    }
    oddities.sort_by(|a, b| oddness(&b.0).total_cmp(&oddness(&a.0)));
    let (mut outliers, mut places) = (Vec::new(), BTreeMap::new());
    for (oddity, typical) in oddities {
        let run = oddity.1.run;
        let place = *places.entry(&run.file).or_insert_with(|| {
            outliers.push(Outlier { run, typical, oddities: Vec::new() });
            outliers.len() - 1
        });
        outliers[place].oddities.push(oddity);
    }
    outliers
}
