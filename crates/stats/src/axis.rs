//! What `--against` names: the size of each run's job.

use heaplapse_text::units::SIZE_UNITS;

use crate::math::curve::{Curve, Model};
use crate::metric::{self, Metric, Rounded, Unit, three_digits};
use crate::run::{Run, number};
use crate::{Error, select, words};

pub(crate) struct Axis {
    pub(crate) key: String,
    pub(crate) unit: Unit,
    /// Where it is a metric, and no label.
    pub(crate) metric: Option<Metric>,
    /// The size to predict for.
    pub(crate) target: Option<f64>,
}

impl Axis {
    pub(crate) fn new(key: &str, predict: Option<&str>, runs: &[&Run]) -> Result<Self, Error> {
        select::require_field(runs, key, "--against")?;
        let labels = || runs.iter().filter_map(|run| run.label(key));
        let metric = metric::named(key).filter(|_| labels().next().is_none());
        let in_bytes =
            key.to_lowercase().contains("bytes") || labels().any(|text| text.ends_with(['B', 'K', 'M', 'G']));
        let unit = metric.map_or(if in_bytes { Unit::Bytes } else { Unit::Count }, |metric| metric.unit());
        let not_a_number = |text| format!("{text:?} is not a number such as 5000, 1e6, 10M or 1.5GiB");
        let target = predict
            .map(|text| number(text).ok_or_else(|| Error(format!("--predict: {}", not_a_number(text)))));
        let axis = Self { key: key.into(), unit, metric, target: target.transpose()? };
        if runs.iter().all(|run| axis.size(run).is_none()) {
            let example = runs.iter().find_map(|run| run.field(key)).unwrap_or_default();
            return Err(Error(format!("--against {key}: {}", not_a_number(&example))));
        }
        Ok(axis)
    }

    pub(crate) fn size(&self, run: &Run) -> Option<f64> {
        match self.metric {
            Some(metric) => run.value(metric),
            None => number(run.label(&self.key)?),
        }
    }

    /// `input_bytes = 10.0 MiB`.
    pub(crate) fn at(&self, size: f64) -> String {
        format!("{} = {}", self.key, self.unit.rounded(size))
    }

    /// Names the runs that have no size.
    pub(crate) fn gaps(&self, runs: &[&Run]) -> Option<String> {
        let why = |run: &Run| match run.label(&self.key) {
            Some(text) => format!("{} ({text:?} is not a number)", run.name()),
            None => format!("{} (missing)", run.name()),
        };
        let gaps: Vec<String> =
            runs.iter().filter(|run| self.size(run).is_none()).map(|run| why(run)).collect();
        let count = words::count(gaps.len(), "run");
        (!gaps.is_empty())
            .then(|| format!("The fit leaves out {count} with no {}: {}.", self.key, words::list(gaps, 3)))
    }

    /// The curve in words, per a round size near `largest`: a slope per byte would be unreadable.
    pub(crate) fn formula(&self, curve: &Curve, unit: Unit, largest: f64) -> String {
        let (step, name) = match self.unit {
            Unit::Bytes => {
                let power = (largest.abs().log(1024.0) as usize).min(4);
                (1024f64.powi(power as i32), if power == 0 { "byte" } else { SIZE_UNITS[power] }.to_owned())
            }
            _ => {
                let step = 1000f64.powf(largest.abs().log(1000.0).max(0.0).floor());
                (step, if step == 1.0 { "unit".into() } else { Unit::Count.rounded(step) })
            }
        };
        let [a, b] = curve.coefficients();
        match curve.model {
            Model::Constant => unit.rounded(a),
            Model::Linear => {
                let slope = format!("{} per {name} of x", unit.rounded(b * step));
                let offset = unit.rounded(a.abs());
                if offset == unit.rounded(0.0) {
                    slope
                } else {
                    format!("{slope} {} {offset}", if a < 0.0 { '-' } else { '+' })
                }
            }
            Model::Power if step == 1.0 => format!("{} * x^{}", unit.rounded(a), three_digits(b)),
            Model::Power => format!("{} * (x / {name})^{}", unit.rounded(curve.at(step)), three_digits(b)),
        }
    }
}
