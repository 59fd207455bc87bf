//! What the charts over time share: their margins, the time axis, and small charts with one series each.

use heaplapse_analysis::Point;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::marks;
use crate::data::Data;
use crate::state::{State, Target};
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::chart::{Plot, time_axis};

/// A band across the screen: labels, the plot, and the legend.
pub(super) struct Band {
    pub(super) gutter: Rect,
    pub(super) plot: Rect,
    pub(super) legend: Rect,
}

impl Band {
    pub(super) fn new(area: Rect, gutter: u16, legend: u16) -> Self {
        let [gutter, plot, legend] =
            Layout::horizontal([Length(gutter), Fill(1), Length(legend)]).areas(area);
        Self { gutter, plot, legend: inset(legend, 1) }
    }

    /// The part of it that lies in `rows`.
    pub(super) fn within(&self, rows: Rect) -> Self {
        let [gutter, plot, legend] =
            [self.gutter, self.plot, self.legend].map(|part| part.intersection(rows));
        Self { gutter, plot, legend }
    }

    pub(super) fn plot(&self, state: &State, top: u64) -> Plot {
        Plot { area: self.plot, top, lit: state.clock.cells(state.clock.elapsed()) }
    }

    /// Draws the cursor, and makes the plot take the mouse.
    pub(super) fn finish(&self, canvas: &mut Canvas, state: &State, plot: &Plot) {
        if let Some(cell) = state.clock.cursor_cell() {
            plot.cursor(canvas, cell);
        }
        canvas.target(self.plot, Target::Chart);
    }

    /// A series on a scale of its own.
    pub(super) fn strip(&self, canvas: &mut Canvas, state: &State, name: &str, values: &[u64], ink: Ink) {
        self.marked_strip(canvas, state, name, values, None, ink);
    }

    /// The same, with `part` marked out at the foot.
    pub(super) fn marked_strip(
        &self,
        canvas: &mut Canvas,
        state: &State,
        name: &str,
        values: &[u64],
        part: Option<&[u64]>,
        ink: Ink,
    ) {
        let [label, edge] = Layout::horizontal([Fill(1), Length(1)]).areas(self.gutter);
        canvas.fill(edge, '│', Ink::Rule);
        canvas.line(last_row(label), ink.line(name).right_aligned());
        // Some headroom keeps a strip from touching the one above.
        let top = values.iter().copied().max().unwrap_or(0);
        let plot = self.plot(state, top.saturating_add(top / (4 * u64::from(self.plot.height.max(1)))));
        if canvas.theme.colour {
            canvas.fill(last_row(self.plot), '_', Ink::Rule);
        }
        plot.fill(canvas, values, part, ink);
        self.finish(canvas, state, &plot);
    }

    /// The legend of a strip, which stands beside its foot.
    pub(super) fn strip_key(&self, canvas: &mut Canvas, name: Line, value: Line) {
        key(canvas, last_row(self.legend), name, value);
    }

    /// Where the two axes meet.
    pub(super) fn origin(&self, canvas: &mut Canvas) {
        canvas.line(self.gutter, (Ink::Faint.span("0") + Ink::Rule.span("└")).right_aligned());
    }

    pub(super) fn time_axis(&self, canvas: &mut Canvas, state: &State, data: &Data) {
        self.origin(canvas);
        axis(canvas, self.plot, state, data);
    }
}

fn last_row(area: Rect) -> Rect {
    area.rows().next_back().unwrap_or_default()
}

/// One line of a legend: a name on the left and its value on the right.
pub(super) fn key(canvas: &mut Canvas, row: Rect, name: Line, value: Line) {
    let rest = canvas.line(row, value.right_aligned());
    canvas.line(rest, name);
}

/// The times from a chart's left edge to its right.
pub(super) fn window_ns(state: &State, data: &Data) -> std::ops::Range<u64> {
    let window = state.clock.ns(state.clock.window());
    let duration_ns = data.recording.duration_ns();
    window.start..if state.clock.ends_unevenly() { window.end.min(duration_ns) } else { window.end }
}

/// The window's times, with the range drawn heavy and the cursor marked.
pub(super) fn axis(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) {
    let clock = &state.clock;
    let span = window_ns(state, data);
    time_axis(canvas, area, &span, |ns| clock.place_of(ns, &span, area.width.into()) as u16);
    if clock.selected() != clock.whole() {
        for x in clock.cells(clock.selected()).map(|cell| area.x + cell) {
            if canvas.cell(x, area.y).is_some_and(|cell| cell.symbol() == "─") {
                canvas.mark(x, area.y, '━', Ink::Warning);
            }
        }
    }
    marks::on_axis(canvas, area, state);
    if let Some(cell) = clock.cursor_cell() {
        canvas.mark(area.x + cell, area.y, '▲', Ink::Strong);
    }
    canvas.target(area, Target::Chart);
}

pub(super) fn series(points: &[Point], value: impl Fn(&Point) -> u64) -> Vec<u64> {
    points.iter().map(value).collect()
}
