//! Charts over time: filled areas, lines, the cursor and the two axes. A series has one value a cell.

use std::ops::Range;

use heaplapse_text::{axis, units};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};

use super::bars::{rising, scaled};
use super::canvas::Canvas;
use crate::text;
use crate::theme::Ink;

pub(crate) struct Plot {
    pub(crate) area: Rect,
    /// The value at the upper edge.
    pub(crate) top: u64,
    /// The cells, from the left edge, whose time is in scope. The rest are greyed.
    pub(crate) lit: Range<u16>,
}

impl Plot {
    /// Fills up to each of `values`, with `part` of it marked out at the foot.
    pub(crate) fn fill(&self, canvas: &mut Canvas, values: &[u64], part: Option<&[u64]>, ink: Ink) {
        let theme = canvas.theme;
        let eighths = |value| scaled(value, self.top, u32::from(self.area.height) * 8);
        for (column, &value) in (0..self.area.width).zip(values) {
            let lit = self.lit.contains(&column);
            let (whole_ink, part_ink) = if lit { (ink, Ink::Site) } else { (Ink::Rule, Ink::SiteOutside) };
            let marked = part.and_then(|part| part.get(usize::from(column))).map_or(0, |&part| eighths(part));
            let whole = eighths(value).max(marked);
            for level in 0..whole.div_ceil(8) {
                let (x, y) = (self.area.x + column, self.area.bottom() - 1 - level as u16);
                let [whole, marked] = [whole, marked].map(|top| top.saturating_sub(level * 8).min(8));
                // A cell has two colours, so one that holds both edges shows the nearer picture.
                if marked > 0 && whole == 8 && marked < 8 && theme.colour {
                    canvas.mark(x, y, rising(marked), part_ink);
                    let behind = Style::from(whole_ink).fg.unwrap_or_default();
                    canvas.cell(x, y).map(|cell| cell.set_bg(behind));
                } else if marked * 2 > whole {
                    canvas.mark(x, y, rising(whole), part_ink);
                } else if part.is_some() && !theme.colour {
                    canvas.mark(x, y, if whole > 3 { '░' } else { '_' }, whole_ink);
                } else {
                    canvas.mark(x, y, rising(whole), whole_ink);
                }
            }
        }
    }

    pub(crate) fn line(&self, canvas: &mut Canvas, values: &[Option<u64>], ink: Ink) {
        let Some(last_row) = self.area.height.checked_sub(1) else { return };
        let row = |value| {
            let level = scaled(value, self.top, u32::from(self.area.height) * 8).saturating_sub(1) / 8;
            self.area.y + last_row - level as u16
        };
        let mut before = None;
        for (x, value) in (self.area.x..self.area.right()).zip(values) {
            let now = value.map(row);
            if let Some(to) = now {
                let from = before.unwrap_or(to);
                for y in from.min(to)..=from.max(to) {
                    let glyph = match (y == from, y == to, to < from) {
                        (true, true, _) => '─',
                        (true, _, true) => '╯',
                        (true, _, false) => '╮',
                        (_, true, true) => '╭',
                        (_, true, false) => '╰',
                        _ => '│',
                    };
                    overlay(canvas, x, y, glyph, ink);
                }
            }
            before = now;
        }
    }

    pub(crate) fn cursor(&self, canvas: &mut Canvas, column: u16) {
        self.rule(canvas, column, '│', Ink::Strong);
    }

    /// A line from top to bottom.
    pub(crate) fn rule(&self, canvas: &mut Canvas, column: u16, glyph: char, ink: Ink) {
        let x = self.area.x + column;
        for y in self.area.y..self.area.bottom() {
            // In a strip of one row, the bar says more than the line would.
            if self.area.height > 1 || canvas.cell(x, y).is_some_and(|cell| cell.symbol() == " ") {
                overlay(canvas, x, y, glyph, ink);
            }
        }
    }

    /// Labels the top and some round sizes in `gutter`, which lies to the left of the plot.
    pub(crate) fn size_axis(&self, canvas: &mut Canvas, gutter: Rect) {
        let [gutter, line] = Layout::horizontal([Constraint::Fill(1), Constraint::Length(1)]).areas(gutter);
        canvas.fill(line, '│', Ink::Rule);
        let Some(last_row) = gutter.height.checked_sub(1) else { return };
        let mut tick = |row: u16, value: u64| {
            let y = gutter.y + row;
            canvas.line(Rect { y, ..gutter }, Ink::Faint.line(units::round_size(value)).right_aligned());
            canvas.mark(line.x, y, '┤', Ink::Rule);
        };
        tick(0, self.top);
        let step = (self.top / u64::from(gutter.height))
            .saturating_mul(if last_row < 7 { 3 } else { 4 })
            .div_ceil(2)
            .max(1)
            .checked_next_power_of_two();
        for value in (1..u64::from(gutter.height)).filter_map(|steps| step?.checked_mul(steps)) {
            let level = u128::from(value) * u128::from(gutter.height) / u128::from(self.top.max(1));
            if level + 2 <= u128::from(last_row) {
                tick(last_row - level as u16, value);
            }
        }
    }
}

/// Draws a thin glyph, and keeps the colour of a full block beneath it.
fn overlay(canvas: &mut Canvas, x: u16, y: u16, glyph: char, ink: Ink) {
    let Some(cell) = canvas.cell(x, y) else { return };
    let behind = if matches!(cell.symbol(), "█" | "▇" | "▆" | "▅") { cell.fg } else { cell.bg };
    canvas.mark(x, y, glyph, ink);
    if let Some(cell) = canvas.cell(x, y).filter(|_| behind != Color::Reset) {
        cell.set_bg(behind);
        // The terminal's own colour, or the block's, might not show on it.
        if [Color::Reset, behind].contains(&cell.fg) {
            cell.set_fg(crate::theme::WHITE);
        }
    }
}

/// Draws a line with round times set into it. `span` is in nanoseconds.
pub(crate) fn time_axis(canvas: &mut Canvas, area: Rect, span: &Range<u64>, column_of: impl Fn(u64) -> u16) {
    canvas.fill(area, '─', Ink::Rule);
    let length = span.end.saturating_sub(span.start).max(1);
    let step = axis::time_step(length / u64::from(area.width / 10).max(3));
    let mut free_from = 0;
    for at in (span.start.div_ceil(step)..=span.end / step).map(|steps| steps * step) {
        let column = column_of(at);
        let label = units::moment(at);
        if column >= free_from && column + 1 + text::width(&label) <= area.width {
            let place = Rect { x: area.x + column, width: area.width - column, ..area };
            let tick = Ink::Rule.span(if column == 0 { "" } else { "┴" });
            free_from = canvas.line(place, tick + Ink::Faint.span(label)).x - area.x + 1;
        }
    }
}
