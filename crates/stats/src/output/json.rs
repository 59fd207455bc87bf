//! The report as JSON.

use serde_json::{Map, Value, json};

use crate::Report;
use crate::group::Group;
use crate::math::RunsNeeded;
use crate::math::density::Density;
use crate::metric::{self, Metric};
use crate::series::Series;

const DENSITY_CELLS: usize = 32;

impl Report<'_> {
    /// The value of the key `against`.
    pub fn json_against(&self) -> Value {
        json!(self.axis.as_ref().map(|axis| json!({"key": axis.key, "predict": axis.target})))
    }

    /// The items of `groups`, one at a time, since there may be as many as there are runs.
    pub fn json_groups(&self) -> impl Iterator<Item = Value> {
        self.groups.iter().map(|group| self.group(group))
    }

    fn group(&self, group: &Group) -> Value {
        let per_metric = |value: &dyn Fn(&Series) -> Option<Value>| -> Map<String, Value> {
            let entry = |metric: Metric| (metric.key().into(), json!(group.series(metric).and_then(value)));
            metric::all().map(entry).collect()
        };
        let outliers = group.outliers.iter().map(|outlier| {
            json!({
                "file": outlier.run.name(),
                "metrics": outlier.oddities.iter().map(|(metric, _)| metric.key()).collect::<Value>(),
                "typical": outlier.typical.name(),
                "diff": outlier.run.diff_command(outlier.typical),
            })
        });
        let advice = group.advice.as_ref().map(|advice| {
            json!({
                "memory_bytes": advice.memory_bytes,
                "task_memory_bytes": advice.task_memory_bytes(),
                "tasks": advice.tasks(),
                "nodes": advice.shape.map_or(1, |shape| shape.nodes),
                "cpus": advice.cpus,
                "time_s": advice.time_s,
                "sbatch": advice.sbatch_flags(),
                "share": self.options.share.0,
                "margin": self.options.margin.0,
                "reliable": advice.reliable,
                "notes": advice.notes,
            })
        });
        let predictions: Map<String, Value> =
            group.series.iter().filter_map(|s| Some((s.metric.key().into(), prediction(s)?))).collect();
        json!({
            "key": group.key,
            "runs": group.runs.len(),
            "cost_s": group.cost_s,
            "metrics": per_metric(&|series| Some(self.metric(series))),
            "outliers": outliers.collect::<Value>(),
            "failed": group.failed.iter().map(|run| json!({"file": run.name(), "reason": run.failure()})).collect::<Value>(),
            "advice": advice,
            "prediction": Some(predictions).filter(|all| !all.is_empty()),
            "notes": group.notes,
        })
    }

    fn metric(&self, series: &Series) -> Value {
        let sample = &series.sample;
        let mut object = json!({"runs": sample.len(), "min": sample.min(), "max": sample.max()});
        let mut needed = Map::new();
        for (name, estimate) in series.estimates() {
            let interval_key = if name == "mean" { "ci95".into() } else { format!("{name}_ci95") };
            object[name] = json!(estimate.map(|estimate| estimate.value));
            object[&interval_key] = json!(estimate.and_then(|estimate| estimate.interval.ok()));
            if let Some(Err(RunsNeeded(runs))) = estimate.map(|estimate| estimate.interval) {
                needed.insert(interval_key, runs.into());
            }
        }
        object["runs_needed"] = needed.into();
        object["density"] = json!(Density::new(sample, self.options.bandwidth).map(|density| {
            json!({"bandwidth": density.bandwidth, "range": density.range(), "cells": density.cells(DENSITY_CELLS)})
        }));
        object["outliers"] = series.outliers().map(|judged| judged.run.name()).collect();
        object["drifts"] = series.drift().is_some().into();
        object["trend"] =
            json!(series.trend.map(|trend| json!({"change": trend.change, "p_value": trend.p_value})));
        object["fit"] = json!(series.fit.as_ref().map(|fit| {
            let [a, b] = fit.curve.coefficients();
            let model = fit.curve.model.name();
            json!({"model": model, "a": a, "b": b, "sizes": fit.sizes, "held_out_error": fit.held_out_error})
        }));
        object
    }
}

fn prediction(series: &Series) -> Option<Value> {
    let prediction = series.prediction()?;
    Some(json!({
        "value": prediction.value,
        "low": prediction.interval[0],
        "high": prediction.interval[1],
        "held_out_error": series.fit.as_ref()?.held_out_error,
        "extrapolates": prediction.extrapolates,
    }))
}
