//! The outputs of a report, and the sentences that text and HTML share.

mod comparison;
mod csv;
mod html;
mod json;
mod plot;
mod text;

use std::collections::HashMap;

pub use comparison::ChangeTable;
pub use plot::Glyphs;

use crate::Report;
use crate::axis::Axis;
use crate::group::{Group, Outlier};
use crate::math::scaling::SIZES_FOR_ERROR;
use crate::math::{Estimate, RunsNeeded};
use crate::metric::{self, Metric, Rounded, Unit, percent, three_digits};
use crate::run::Run;
use crate::series::{Fit, Series};
use crate::words;

impl Report<'_> {
    /// The group's key, after the names of what it was grouped by.
    fn title(&self, group: &Group) -> String {
        match self.options.group_by.as_slice() {
            [] => group.key.clone(),
            keys => format!("{} = {}", keys.join(", "), group.key),
        }
    }
}

/// A run in a table of runs.
struct Row<'a> {
    run: &'a Run,
    counted: bool,
    odd_in: Vec<Metric>,
}

impl<'a> Group<'a> {
    /// Every run, failed ones too, oldest first.
    fn rows(&self) -> Vec<Row<'a>> {
        let outliers: HashMap<_, _> =
            self.outliers.iter().map(|odd| (&odd.run.file, &odd.oddities)).collect();
        let row = |run: &'a Run, counted| {
            let oddities = outliers.get(&run.file).into_iter().copied().flatten();
            Row { run, counted, odd_in: oddities.map(|(metric, _)| *metric).collect() }
        };
        let counted = self.runs.iter().map(|&run| row(run, true));
        let mut rows: Vec<Row> = counted.chain(self.failed.iter().map(|&run| row(run, false))).collect();
        rows.sort_by_key(|row| row.run.start_ns());
        rows
    }

    fn census(&self) -> String {
        let failed = if self.failed.is_empty() {
            String::new()
        } else {
            format!(", and {} failed", self.failed.len())
        };
        let cost = Unit::Seconds.rounded(self.cost_s);
        format!("{}{failed}, costing {cost} of one core in all", words::count(self.runs.len(), "run"))
    }

    /// What to ask for, as (resource, amount).
    fn requests(&self) -> Vec<(&'static str, String)> {
        let Some(advice) = &self.advice else { return Vec::new() };
        let size = |bytes: u64| Unit::Bytes.rounded(bytes as f64);
        let (mut memory, mut cpus) =
            (advice.memory_bytes.map(size), advice.cpus.map(|cpus| cpus.to_string()));
        let mut all = Vec::new();
        if let Some(shape) = advice.shape {
            all.push((
                "Tasks",
                Some(format!("{} on {}", shape.tasks, words::count(shape.nodes as usize, "node"))),
            ));
            let of_task = advice.task_memory_bytes().map(size);
            memory = memory.zip(of_task).map(|(node, task)| format!("{node} a node, or {task} a task"));
            cpus = cpus.map(|cpus| cpus + " a task");
        }
        let time = advice.time_s.map(|seconds| Unit::Seconds.rounded(seconds));
        all.extend([("Memory", memory), ("CPUs", cpus), ("Time", time)]);
        all.into_iter()
            .map(|(name, amount)| (name, amount.unwrap_or_else(|| "not available".into())))
            .collect()
    }

    fn advice_heading(&self, axis: Option<&Axis>) -> String {
        let target =
            axis.and_then(|axis| Some(format!(" for {}", axis.at(axis.target?)))).unwrap_or_default();
        let mark =
            if self.advice.as_ref().is_some_and(|advice| !advice.reliable) { " (unreliable)" } else { "" };
        format!("Advice{target}{mark}")
    }

    /// The cells under [`OVERVIEW`].
    fn overview(&self) -> [String; 5] {
        let median =
            |metric: Metric| self.series(metric).map_or("-".into(), |s| metric.rounded(s.sample.median()));
        let (runs, failed) = (self.runs.len().to_string(), self.failed.len().to_string());
        [
            Unit::Seconds.rounded(self.cost_s),
            runs,
            failed,
            median(Metric::DurationS),
            median(self.series(Metric::MaxMemoryBytes).map_or(Metric::MaxRssBytes, |series| series.metric)),
        ]
    }
}

const OVERVIEW: [&str; 5] = ["Cost", "Runs", "Failed", "Median time", "Median memory"];

impl Series<'_> {
    fn heading(&self, group: &Group) -> String {
        match (self.metric.title(), self.sample.len()) {
            (title, runs) if runs < group.runs.len() => format!("{title} ({})", words::count(runs, "run")),
            (title, _) => title.into(),
        }
    }

    /// The value, where there is only one.
    fn sole_value(&self) -> Option<String> {
        let every = if self.sample.len() > 1 { " in every run" } else { "" };
        (self.sample.min() == self.sample.max()).then(|| self.metric.rounded(self.sample.min()) + every)
    }

    fn interval_heading(&self) -> &'static str {
        if self.drift().is_some() { "95% interval (unreliable)" } else { "95% interval" }
    }

    /// Rows of name, value and interval.
    fn figures(&self) -> Vec<[String; 3]> {
        let row = |name: &str, Estimate { value, interval }| {
            let interval = match interval {
                // The mean's lower end can be negative, which no metric is.
                Ok([_, high]) if name == "mean" => format!("+/- {}", self.metric.rounded(high - value)),
                Ok(interval) => span(self.metric, interval),
                Err(RunsNeeded(runs)) => format!("needs {runs} runs"),
            };
            [name.into(), self.metric.rounded(value), interval]
        };
        self.estimates().into_iter().filter_map(|(name, estimate)| Some(row(name, estimate?))).collect()
    }

    fn drift_sentence(&self) -> Option<String> {
        let drift = self.drift()?;
        let p = if drift.p_value < 0.001 { "p < 0.001".into() } else { format!("p = {:.3}", drift.p_value) };
        let way = if drift.change > 0.0 { "up" } else { "down" };
        Some(format!("Drifts {way} by {} over these runs ({p}).", percent(drift.change.abs())))
    }

    /// Rows of name and text.
    fn fit_figures(&self, fit: &Fit, axis: &Axis) -> Vec<[String; 2]> {
        let formula = axis.formula(&fit.curve, self.metric.unit(), fit.sizes[1]);
        let error = fit.held_out_error.map_or_else(
            || format!("needs {SIZES_FOR_ERROR} sizes"),
            |error| format!("{} on held-out runs", percent(error)),
        );
        let mut rows = vec![[fit.curve.model.name().into(), formula], ["error".into(), error]];
        if let Some(prediction) = &fit.prediction {
            let mark = if prediction.extrapolates { " (extrapolated)" } else { "" };
            rows.push(["predicted".into(), self.metric.rounded(prediction.value) + mark]);
            let mark = if self.drift().is_some() { " (unreliable)" } else { "" };
            rows.push(["95% range".into(), span(self.metric, prediction.interval) + mark]);
        }
        rows
    }
}

impl Outlier<'_> {
    fn sentence(&self) -> String {
        let oddities = self.oddities.iter().map(|(metric, judged)| {
            let (value, expected) = (judged.point.y, judged.expected);
            let times = if value >= 2.0 * expected && expected > 0.0 {
                format!("{}x the usual", three_digits(value / expected))
            } else {
                "usually".into()
            };
            format!(
                "{} {} ({times} {})",
                metric::in_words(*metric),
                metric.rounded(value),
                metric.rounded(expected)
            )
        });
        oddities.collect::<Vec<_>>().join(", ")
    }
}

fn span(metric: Metric, [low, high]: [f64; 2]) -> String {
    let (low, high) = (metric.rounded(low), metric.rounded(high));
    if low == high { low } else { format!("{low} to {high}") }
}
