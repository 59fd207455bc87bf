//! Plots made of characters.

use crate::math;
use crate::math::density::Density;
use crate::series::{Fit, Series};

pub(super) const COLUMNS: usize = 30;
const ROWS: usize = 4;

/// The characters that plots may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Glyphs {
    Unicode,
    Ascii,
}

struct Marks {
    /// From empty to full.
    bars: [char; 9],
    run: char,
    curve: char,
    outlier: char,
    prediction: char,
}

impl Glyphs {
    fn marks(self) -> Marks {
        let (bars, run, curve, prediction) = match self {
            Self::Unicode => ([' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'], '●', '·', '◆'),
            Self::Ascii => ([' ', '_', '.', '.', ':', ':', ':', '#', '#'], 'o', '.', '*'),
        };
        Marks { bars, run, curve, outlier: '!', prediction }
    }

    pub(super) fn legend(self) -> String {
        let Marks { run, curve, outlier, prediction, .. } = self.marks();
        format!("{run} run  {outlier} outlier  {curve} fit  {prediction} prediction  | its range")
    }
}

/// Rows of [`COLUMNS`] characters, top first.
pub(super) fn density(density: &Density, glyphs: Glyphs) -> Vec<String> {
    let cells = density.cells(COLUMNS);
    let [_, top] = math::bounds(cells.iter().copied());
    // Rounding up keeps a lone run in sight, however many others there are.
    let eighths = |cell: f64| (cell / top * (8 * ROWS) as f64 - 1e-3).ceil() as usize;
    let row = |row: usize| {
        cells.iter().map(|&cell| glyphs.marks().bars[eighths(cell).saturating_sub(8 * row).min(8)]).collect()
    };
    (0..ROWS).rev().map(row).collect()
}

/// The sizes and values that a plot of the fit must hold.
pub(super) fn extent(series: &Series, fit: &Fit) -> ([f64; 2], f64) {
    let points = || series.judged.iter().map(|judged| judged.point);
    let sizes = math::bounds(points().map(|p| p.x).chain(fit.prediction.as_ref().map(|p| p.size)));
    let predicted = fit.prediction.iter().flat_map(|p| [p.value, p.interval[1]]).filter(|y| y.is_finite());
    let [_, top] = math::bounds(points().map(|p| p.y).chain(predicted));
    (sizes, top)
}

/// The runs around their curve, with zero at the bottom.
pub(super) fn scatter(series: &Series, fit: &Fit, glyphs: Glyphs) -> Vec<String> {
    const ROWS: usize = 6;
    let marks = glyphs.marks();
    let ([left, right], top) = extent(series, fit);
    let mut grid = [[' '; COLUMNS]; ROWS];
    let mut put = |x: f64, y: f64, mark| {
        let cell = |share: f64, cells: usize| ((share * (cells - 1) as f64).round() as usize).min(cells - 1);
        grid[cell(y / top, ROWS)][cell((x - left) / (right - left), COLUMNS)] = mark;
    };
    for x in (0..COLUMNS).map(|column| left + (right - left) * column as f64 / (COLUMNS - 1) as f64) {
        put(x, fit.curve.at(x), marks.curve);
    }
    series.judged.iter().for_each(|judged| put(judged.point.x, judged.point.y, marks.run));
    series.outliers().for_each(|judged| put(judged.point.x, judged.point.y, marks.outlier));
    if let Some(prediction) = &fit.prediction {
        let [low, high] = prediction.interval;
        for step in 0..=ROWS {
            put(prediction.size, low + (high - low) * step as f64 / ROWS as f64, '|');
        }
        put(prediction.size, prediction.value, marks.prediction);
    }
    grid.iter().rev().map(|row| row.iter().collect()).collect()
}

/// The labels of both ends, under a plot.
pub(super) fn scale([left, right]: [String; 2]) -> String {
    format!("{left}{right:>room$}", room = COLUMNS.saturating_sub(left.len()))
}
