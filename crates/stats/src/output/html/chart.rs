//! The page's plots, as SVG.

use std::collections::HashSet;

use heaplapse_text::{axis, units};

use super::safe;
use crate::axis::Axis;
use crate::math;
use crate::math::density::Density;
use crate::metric::{self, Rounded, Unit};
use crate::output::plot;
use crate::series::{Fit, Series};

const WIDTH: f64 = 380.0;
const STEPS: usize = 120;

/// Maps values to a stretch of the picture.
#[derive(Clone, Copy)]
struct Scale {
    values: [f64; 2],
    pixels: [f64; 2],
    unit: Unit,
}

impl Scale {
    /// To a tenth of a pixel.
    fn pixel(&self, value: f64) -> f64 {
        let share = ((value - self.values[0]) / (self.values[1] - self.values[0])).clamp(0.0, 1.0);
        (10.0 * (self.pixels[0] + share * (self.pixels[1] - self.pixels[0]))).round() / 10.0
    }

    /// The middles of [`STEPS`] equal cells.
    fn steps(&self) -> impl DoubleEndedIterator<Item = f64> {
        let [low, high] = self.values;
        (0..STEPS).map(move |step| low + (high - low) * (step as f64 + 0.5) / STEPS as f64)
    }

    /// Up to five round values, as (pixel, label), no two of them printed alike.
    fn ticks(&self) -> Vec<(f64, String)> {
        let [low, high] = self.values;
        let least = (high - low) / 5.0;
        let step = match self.unit {
            Unit::Bytes => axis::size_step(least),
            Unit::Seconds => units::seconds(axis::time_step((least * 1e9).ceil() as u64)),
            _ => axis::step(least),
        };
        let values =
            (0..6).map(|i| ((low / step).ceil() + f64::from(i)) * step).filter(|&value| value <= high);
        let mut ticks: Vec<_> = values.map(|value| (self.pixel(value), self.unit.rounded(value))).collect();
        ticks.dedup_by(|a, b| a.1 == b.1);
        ticks
    }
}

fn path(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.map(|(x, y)| format!("{x},{y} ")).collect()
}

/// `body` over a grid with the labels of `x`, which runs along `floor`.
fn picture(label: &str, x: &Scale, floor: f64, body: &str) -> String {
    let tick = |(at, text): (f64, String)| {
        let (below, text) = (floor + 22.0, safe(&text));
        format!(
            "<path class=grid d='M{at},6V{floor}'/><text x={at} y={below} text-anchor=middle>{text}</text>"
        )
    };
    let (ticks, height): (String, _) = (x.ticks().into_iter().map(tick).collect(), floor + 28.0);
    format!("<svg viewBox='0 0 {WIDTH} {height}' role=img aria-label='{label}'>{ticks}{body}</svg>")
}

/// The density, with a stroke under it for each run.
pub(super) fn density(series: &Series, density: &Density) -> String {
    let floor = 110.0;
    let cells = density.cells(STEPS);
    let x = Scale { values: density.range(), pixels: [26.0, WIDTH - 26.0], unit: series.metric.unit() };
    let y = Scale { values: [0.0, math::bounds(cells.iter().copied())[1]], pixels: [floor, 8.0], ..x };
    let outline = path(x.steps().zip(cells).map(|(at, cell)| (x.pixel(at), y.pixel(cell))));
    let [left, right] = x.pixels;
    let mut body = format!("<polygon class=band points='{left},{floor} {outline}{right},{floor}'/>");
    body += &format!("<polyline class=curve points='{outline}'/>");
    let usual = series.sample.values().to_vec();
    for (class, values) in [("rug", usual), ("'rug odd'", series.outliers().map(|odd| odd.point.y).collect())]
    {
        let mut pixels: Vec<f64> = values.into_iter().map(|value| x.pixel(value).round()).collect();
        pixels.dedup();
        let strokes: String = pixels.iter().map(|at| format!("M{at},{floor}v8")).collect();
        body += &format!("<path class={class} d='{strokes}'/>");
    }
    picture(&format!("Density of {}", metric::in_words(series.metric)), &x, floor, &body)
}

/// The runs against their size, with the curve, its 95% band and the prediction.
pub(super) fn scatter(series: &Series, fit: &Fit, axis: &Axis) -> String {
    let floor = 170.0;
    let ([least, most], top) = plot::extent(series, fit);
    let room = 0.04 * (most - least);
    let start = if least >= 0.0 { (least - room).max(0.0) } else { least - room };
    let x = Scale { values: [start, most + room], pixels: [62.0, WIDTH - 24.0], unit: axis.unit };
    let y = Scale { values: [0.0, 1.15 * top], pixels: [floor, 6.0], unit: series.metric.unit() };
    let mut body = String::new();
    for (at, text) in y.ticks() {
        let ([left, right], text) = (x.pixels, safe(&text));
        body += &format!("<path class=grid d='M{left},{at}H{right}'/>");
        body += &format!("<text x={left} y={at} dx=-6 dy=4 text-anchor=end>{text}</text>");
    }
    let edge = |end: usize| move |size| (x.pixel(size), y.pixel(fit.curve.interval(size)[end]));
    body += &format!(
        "<polygon class=band points='{}'/>",
        path(x.steps().map(edge(0)).chain(x.steps().rev().map(edge(1))))
    );
    body += &format!(
        "<polyline class=curve points='{}'/>",
        path(x.steps().map(|s| (x.pixel(s), y.pixel(fit.curve.at(s)))))
    );
    // Thousands of runs on one spot are one dot.
    let mut taken = HashSet::new();
    for judged in &series.judged {
        let (cx, cy) = (x.pixel(judged.point.x), y.pixel(judged.point.y));
        if taken.insert((cx as u32 / 2, cy as u32 / 2, judged.is_odd)) {
            let class = if judged.is_odd { "odd" } else { "run" };
            let title = safe(&format!("{}: {}", judged.run.name(), series.metric.rounded(judged.point.y)));
            body += &format!("<circle class={class} cx={cx} cy={cy} r=3><title>{title}</title></circle>");
        }
    }
    if let Some(prediction) = &fit.prediction {
        let (at, [low, high]) = (x.pixel(prediction.size), prediction.interval.map(|end| y.pixel(end)));
        let middle = y.pixel(prediction.value);
        body += &format!("<path class=prediction d='M{at},{low}V{high}M{at},{middle}m0,-5l5,5l-5,5l-5,-5z'>");
        body += "<title>The prediction, with its 95% range</title></path>";
        let (shift, anchor) = if at > WIDTH / 2.0 { (-9, "end") } else { (9, "start") };
        // A narrow range would put its two labels on top of each other.
        let heights = [low.max(middle + 8.0), high.min(middle - 8.0)];
        for (height, value) in heights.into_iter().zip(prediction.interval) {
            let text = safe(&series.metric.rounded(value));
            body += &format!(
                "<text class=range x={at} y={height} dx={shift} dy=4 text-anchor={anchor}>{text}</text>"
            );
        }
    }
    picture(&format!("Plot of {} against the size", metric::in_words(series.metric)), &x, floor, &body)
}
