//! Marks on the charts over time: a sign on the axis, a line through the plot, and a name at its top.

use ratatui::layout::Rect;

use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;
use crate::widgets::chart::Plot;

/// Lines that are closer than this many cells, on average, would hide the chart.
const LEAST_GAP: usize = 4;
const LONGEST_NAME: u16 = 24;

pub(super) fn on_axis(canvas: &mut Canvas, area: Rect, state: &State) {
    for (cell, _) in state.clock.marked_cells() {
        if canvas.cell(area.x + cell, area.y).is_some_and(|cell| matches!(cell.symbol(), "─" | "━" | "┴"))
        {
            canvas.mark(area.x + cell, area.y, '◆', Ink::Key);
        }
    }
}

pub(super) fn on_plot(canvas: &mut Canvas, plot: &Plot, state: &State) {
    let marked = state.clock.marked_cells();
    if marked.len() * LEAST_GAP > plot.area.width.into() {
        return;
    }
    let next_cells = marked.iter().skip(1).map(|(cell, _)| *cell).chain([plot.area.width]);
    let mut free_from = 0;
    for (&(cell, label), next) in marked.iter().zip(next_cells) {
        plot.rule(canvas, cell, '┊', Ink::Key);
        let (left, right) = (cell.saturating_sub(free_from), next.saturating_sub(cell + 1));
        // A name stands after its line, unless there is too little room there and more before it.
        let is_after = right >= text::width(label).min(left);
        let name = text::cut_end(label, if is_after { right } else { left }.min(LONGEST_NAME));
        let width = text::width(&name);
        let start = if is_after { cell + 1 } else { cell - width };
        if plot.area.height > 2 && (width > 2 || name == label) {
            canvas.line(Rect { x: plot.area.x + start, width, height: 1, ..plot.area }, Ink::Chip.span(name));
        }
        free_from = (start + width).max(cell + 1) + 1;
    }
}
