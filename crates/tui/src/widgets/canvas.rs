//! The screen's buffer, and what a click on each place of it would mean.

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Alignment, Constraint, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{
    Block, Borders, Clear, Scrollbar, ScrollbarOrientation, ScrollbarState, StatefulWidget, Widget,
};

use crate::data::Answer;
use crate::keymap::Action;
use crate::state::{Target, Work};
use crate::text;
use crate::theme::{Ink, Theme};

/// A legend is narrower, and stays empty while it waits.
const WIDE_ENOUGH_TO_EXPLAIN: u16 = 40;

pub(crate) struct Canvas<'a> {
    pub(crate) buffer: &'a mut Buffer,
    pub(crate) theme: Theme,
    /// Later ones lie on top.
    pub(crate) targets: Vec<(Rect, Target)>,
    /// The last whole frame, if it is of the same tab and scope.
    pub(crate) earlier: Option<&'a Buffer>,
    pub(crate) work: Option<Work>,
}

/// `area` without `cells` on its left and on its right.
pub(crate) fn inset(area: Rect, cells: u16) -> Rect {
    area.inner(Margin::new(cells, 0))
}

impl<'a> Canvas<'a> {
    pub(crate) fn new(buffer: &'a mut Buffer, theme: Theme) -> Self {
        Self { buffer, theme, targets: Vec::new(), earlier: None, work: None }
    }

    pub(crate) fn area(&self) -> Rect {
        self.buffer.area
    }

    pub(crate) fn target(&mut self, area: Rect, target: Target) {
        self.targets.push((area, target));
    }

    pub(crate) fn cell(&mut self, x: u16, y: u16) -> Option<&mut Cell> {
        self.buffer.cell_mut((x, y))
    }

    pub(crate) fn mark(&mut self, x: u16, y: u16, glyph: char, ink: Ink) {
        if let Some(cell) = self.cell(x, y) {
            cell.set_char(glyph).set_style(Style::reset().patch(ink));
        }
    }

    pub(crate) fn fill(&mut self, area: Rect, glyph: char, ink: Ink) {
        area.positions().for_each(|at| self.mark(at.x, at.y, glyph, ink));
    }

    /// Writes on the first row of `area`, from the left or the right, and returns what is left of that row.
    pub(crate) fn line<'l>(&mut self, area: Rect, line: impl Into<Line<'l>>) -> Rect {
        let line = text::fit(line.into(), area.width);
        let taken = text::line_width(&line).min(area.width);
        let x = if line.alignment == Some(Alignment::Right) { area.x } else { area.x + taken };
        line.render(area, self.buffer);
        Rect::new(x, area.y, area.width - taken, area.height.min(1))
    }

    /// Writes as many of `lines` as `area` has rows.
    pub(crate) fn lines<'l>(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'l>>) {
        for (row, line) in area.rows().zip(lines) {
            self.line(row, line);
        }
    }

    /// A [`line`](Self::line) that takes a click.
    pub(crate) fn button<'l>(&mut self, area: Rect, line: impl Into<Line<'l>>, action: Action) -> Rect {
        let rest = self.line(area, line);
        let x = if rest.x == area.x { rest.right() } else { area.x };
        self.target(Rect { x, width: area.width - rest.width, ..rest }, Target::Key(action));
        rest
    }

    pub(crate) fn highlight(&mut self, area: Rect) {
        for at in area.positions() {
            if let Some(cell) = self.buffer.cell_mut(at) {
                self.theme.highlight(cell);
            }
        }
    }

    /// Greys what is drawn.
    pub(crate) fn fade(&mut self, area: Rect) {
        self.buffer.set_style(area, Style::reset().patch(Ink::Rule));
    }

    /// Draws the borders of `block` with `title` set into the upper one, and returns the inside.
    pub(crate) fn block<'l>(&mut self, area: Rect, block: Block, title: impl Into<Line<'l>>) -> Rect {
        let mut set = Ink::Rule.span("─") + Ink::Plain.span(" ");
        set.extend(text::fit(title.into(), area.width.saturating_sub(2)));
        let block = block.border_style(Ink::Rule).title(text::fit(set + Ink::Plain.span(" "), u16::MAX));
        let inside = block.inner(area);
        block.render(area, self.buffer);
        inside
    }

    /// A line across the top of `area` with a title set into it. Returns the rows below.
    pub(crate) fn rule<'l>(&mut self, area: Rect, title: impl Into<Line<'l>>) -> Rect {
        self.block(area, Block::new().borders(Borders::TOP), title)
    }

    /// Shows on the right edge of `area` which of `rows` are in view from `top` on, unless all are.
    pub(crate) fn scrollbar(&mut self, area: Rect, top: usize, rows: usize) {
        let hidden = rows.saturating_sub(area.height.into());
        if hidden > 0 && !area.is_empty() {
            Scrollbar::new(ScrollbarOrientation::VerticalRight)
                .begin_symbol(None)
                .end_symbol(None)
                .track_symbol(None)
                .thumb_symbol("┃")
                .thumb_style(Ink::Rule)
                .render(area, self.buffer, &mut ScrollbarState::new(hidden + 1).position(top));
        }
    }

    /// Draws a part of the screen that can wait for its answers while the rest goes on. Until then it shows
    /// in grey what it showed before, or else what it waits for.
    pub(crate) fn part(&mut self, area: Rect, draw: impl FnOnce(&mut Self) -> Answer<()>) {
        let targets = self.targets.len();
        if draw(self).is_ok() {
            return;
        }
        self.targets.truncate(targets);
        Clear.render(area, self.buffer);
        if let Some(earlier) = self.earlier {
            area.positions().for_each(|at| self.buffer[at] = earlier[at].clone());
            self.fade(area);
        } else if area.width >= WIDE_ENOUGH_TO_EXPLAIN {
            self.say_working(area);
        }
    }

    pub(crate) fn say_working(&mut self, area: Rect) {
        self.notice(area, &self.work.map_or("Working…".into(), |work| format!("Working: {}…", work.doing)));
    }

    /// Says, in the middle of `area`, why there is nothing else there.
    pub(crate) fn notice(&mut self, area: Rect, message: &str) {
        let lines = text::wrap(message, area.width.saturating_sub(2).min(72));
        let middle = area.centered_vertically(Constraint::Length(lines.len() as u16));
        self.lines(middle, lines.into_iter().map(|line| Line::from(line).centered()));
    }
}
