//! A box over the middle of the screen.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use crate::keymap::Action;
use crate::state::{List, Target};
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};

/// The width inside a box that would like `wanted`.
pub(super) fn width(canvas: &Canvas, wanted: u16) -> u16 {
    wanted.min(canvas.area().width.saturating_sub(4))
}

/// Draws the box as near to the given inner size as fits, and returns its inside. A click elsewhere closes it.
pub(super) fn open(canvas: &mut Canvas, title: &str, width: u16, rows: usize) -> Rect {
    let [behind, _footer] = Layout::vertical([Fill(1), Length(1)]).areas(canvas.area());
    canvas.target(behind, Target::Key(Action::Back));
    canvas.fade(behind);
    let height = rows.saturating_add(2).min(behind.height.into()) as u16;
    let area = behind.centered(Length(width + 4), Length(height));
    canvas.target(area, Target::Inert);
    Clear.render(area, canvas.buffer);
    canvas.block(area, Block::bordered().border_type(BorderType::Rounded), Ink::Strong.span(title))
}

/// A box of lines that scroll, in columns of one width.
pub(super) fn columns(
    canvas: &mut Canvas,
    title: &str,
    width: u16,
    columns: Vec<Vec<Line>>,
    list: &mut List,
) {
    let rows = columns.iter().map(Vec::len).max().unwrap_or(0);
    let area = open(canvas, title, width, rows);
    // With a window of one row, the selection is the first line shown.
    list.scroll(rows.saturating_sub(area.height.into()) + 1, 1);
    let places = Layout::horizontal(vec![Fill(1); columns.len()]).split(inset(area, 1));
    for (place, lines) in places.iter().zip(columns) {
        canvas.lines(*place, lines.into_iter().skip(list.index));
    }
    canvas.scrollbar(area, list.index, rows);
}
