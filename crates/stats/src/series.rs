//! One metric over the runs of one group: its distribution, outliers, drift and fit.

use crate::axis::Axis;
use crate::math::curve::Curve;
use crate::math::sample::Sample;
use crate::math::trend::{Point, Trend};
use crate::math::{self, Estimate, outliers, scaling};
use crate::metric::{self, Metric};
use crate::run::Run;

pub(crate) struct Series<'a> {
    pub(crate) metric: Metric,
    /// Every run's value, outliers included.
    pub(crate) sample: Sample,
    /// The runs that could be held against each other.
    pub(crate) judged: Vec<Judged<'a>>,
    pub(crate) trend: Option<Trend>,
    pub(crate) fit: Option<Fit>,
}

#[derive(Clone, Copy)]
pub(crate) struct Judged<'a> {
    pub(crate) run: &'a Run,
    /// The run's size, or 0 without a fit, and its value.
    pub(crate) point: Point,
    /// The median, or the fit at the run's size.
    pub(crate) expected: f64,
    pub(crate) is_odd: bool,
}

pub(crate) struct Fit {
    pub(crate) curve: Curve,
    pub(crate) held_out_error: Option<f64>,
    /// The least and greatest size that it rests on.
    pub(crate) sizes: [f64; 2],
    pub(crate) prediction: Option<Prediction>,
}

pub(crate) struct Prediction {
    pub(crate) size: f64,
    pub(crate) value: f64,
    /// Of one run.
    pub(crate) interval: [f64; 2],
    pub(crate) extrapolates: bool,
}

impl<'a> Series<'a> {
    /// There is none where no run measured `metric`.
    pub(crate) fn new(metric: Metric, runs: &[&'a Run], axis: Option<&Axis>) -> Option<Self> {
        let sample = Sample::new(runs.iter().filter_map(|run| run.value(metric)))?;
        let mut series = Self { metric, sample, judged: Vec::new(), trend: None, fit: None };
        if metric::is_ratio(metric) || axis.is_some_and(|axis| axis.metric == Some(metric)) {
            return Some(series);
        }
        let measured = |size: &dyn Fn(&Run) -> Option<f64>| -> (Vec<&Run>, Vec<Point>) {
            runs.iter().filter_map(|&run| Some((run, Point { x: size(run)?, y: run.value(metric)? }))).unzip()
        };
        let sized = axis.map(|axis| (axis, measured(&|run| axis.size(run))));
        match sized.filter(|(_, (_, points))| scaling::sizes(points).len() > 1) {
            Some((axis, (runs, points))) => series.judge_by_fit(&runs, &points, axis.target),
            None => {
                let (runs, points) = measured(&|_| Some(0.0));
                let values: Vec<f64> = points.iter().map(|point| point.y).collect();
                let odd = outliers::among(&values, metric.resolution());
                let median = series.sample.median();
                series.judged = judge(&runs, &points, &odd, |_| median);
            }
        }
        series.trend = series.trend_over_time();
        Some(series)
    }

    fn judge_by_fit(&mut self, runs: &[&'a Run], points: &[Point], target: Option<f64>) {
        let resolution = self.metric.resolution();
        let odd = outliers::around_curve(points, resolution);
        let usual = outliers::without(points, &odd);
        let Some(curve) = scaling::choose(&usual, resolution) else { return };
        let sizes = math::bounds(usual.iter().map(|point| point.x));
        let prediction = target.map(|size| Prediction {
            size,
            value: curve.at(size),
            interval: curve.interval(size),
            extrapolates: size < sizes[0] || size > sizes[1],
        });
        self.judged = judge(runs, points, &odd, |size| curve.at(size));
        self.fit = Some(Fit {
            curve,
            held_out_error: scaling::held_out_error(&usual, resolution),
            sizes,
            prediction: prediction.filter(|prediction| prediction.interval[1] < u64::MAX as f64),
        });
    }

    /// With a fit, all runs are brought to one size first, or inputs that grow would pass for drift.
    fn trend_over_time(&self) -> Option<Trend> {
        let first_ns = self.judged.first()?.run.start_ns();
        let usual = self.judged.iter().filter(|judged| !judged.is_odd);
        let points = usual.map(|judged| Point {
            x: (judged.run.start_ns() - first_ns) as f64 / 1e9,
            y: self
                .fit
                .as_ref()
                .map_or(judged.point.y, |fit| fit.curve.rescale(judged.point, math::mean(&fit.sizes))),
        });
        Trend::of(&points.collect::<Vec<_>>())
    }

    pub(crate) fn drift(&self) -> Option<Trend> {
        self.trend.filter(Trend::is_significant)
    }

    pub(crate) fn prediction(&self) -> Option<&Prediction> {
        self.fit.as_ref()?.prediction.as_ref()
    }

    pub(crate) fn outliers(&self) -> impl Iterator<Item = &Judged<'a>> {
        self.judged.iter().filter(|judged| judged.is_odd)
    }

    /// For each size, rising, the run that is closest to what is expected there.
    pub(crate) fn typical(&self) -> Vec<Judged<'a>> {
        let distance = |judged: &Judged| (judged.point.y - judged.expected).abs();
        let mut usual: Vec<Judged> = self.judged.iter().filter(|judged| !judged.is_odd).copied().collect();
        usual.sort_by(|a, b| a.point.x.total_cmp(&b.point.x).then(distance(a).total_cmp(&distance(b))));
        usual.dedup_by(|a, b| a.point.x == b.point.x);
        usual
    }

    /// The figures of the distribution, by their names in every output.
    pub(crate) fn estimates(&self) -> [(&'static str, Option<Estimate>); 5] {
        let quantile = |share| Some(self.sample.quantile(share));
        [
            ("mean", Some(self.sample.mean())),
            ("deviation", self.sample.deviation()),
            ("median", quantile(0.5)),
            ("p95", quantile(0.95)),
            ("p99", quantile(0.99)),
        ]
    }
}

fn judge<'a>(
    runs: &[&'a Run],
    points: &[Point],
    odd: &[bool],
    expect: impl Fn(f64) -> f64,
) -> Vec<Judged<'a>> {
    let all = runs.iter().zip(points).zip(odd);
    all.map(|((&run, &point), &is_odd)| Judged { run, point, expected: expect(point.x), is_odd }).collect()
}
