//! The one table. It drops columns to fit, and hands ratatui's table only the rows that show.

use ratatui::layout::{Alignment, Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::{self, Row, StatefulWidget, TableState};

use super::canvas::Canvas;
use crate::keymap::Action;
use crate::state::{List, Order, Target};
use crate::text;
use crate::theme::Ink;

const GAP: u16 = 2;
/// Stands before the selected row.
const POINTER: &str = "▶ ";
/// The column that orders the rows outranks all but their names.
const SORTED_RANK: u8 = 8;

#[derive(Clone, Copy)]
pub(crate) struct Column<C> {
    pub(crate) id: C,
    title: &'static str,
    width: u16,
    /// The lowest go first on a narrow screen.
    rank: u8,
    alignment: Alignment,
    stretches: bool,
    rises: bool,
}

impl<C: Copy> Column<C> {
    pub(crate) const fn number(id: C, title: &'static str, width: u16, rank: u8) -> Self {
        // A title from elsewhere may be longer than the figures.
        let width = if title.len() > width as usize { title.len() as u16 } else { width };
        Self { id, title, width, rank, alignment: Alignment::Right, stretches: false, rises: false }
    }

    pub(crate) const fn text(id: C, title: &'static str, width: u16, rank: u8) -> Self {
        Self { alignment: Alignment::Left, ..Self::number(id, title, width, rank) }
    }

    /// It shares in the width that is left over.
    pub(crate) const fn stretching(self) -> Self {
        Self { stretches: true, ..self }
    }

    /// Sorting by it puts the least first.
    pub(crate) const fn rising(self) -> Self {
        Self { rises: true, ..self }
    }

    fn constraint(&self) -> Constraint {
        if self.stretches { Constraint::Min(self.width) } else { Constraint::Length(self.width) }
    }
}

pub(crate) struct Table<'a, C> {
    columns: &'a [Column<C>],
    rows: usize,
    order: Option<Order<C>>,
    active: bool,
}

impl<'a, C: Copy + PartialEq> Table<'a, C> {
    pub(crate) fn new(columns: &'a [Column<C>], rows: usize) -> Self {
        Self { columns, rows, order: None, active: true }
    }

    pub(crate) fn sorted(self, order: impl Into<Option<Order<C>>>) -> Self {
        Self { order: order.into(), ..self }
    }

    /// An inactive table takes no clicks and shows its selection quietly.
    pub(crate) fn active(self, active: bool) -> Self {
        Self { active, ..self }
    }

    fn order_by(&self, column: &Column<C>) -> Option<Order<C>> {
        self.order.filter(|order| order.by == column.id)
    }

    /// Each column that fits, and where it lies within `area`.
    pub(crate) fn layout(&self, area: Rect) -> Vec<(Column<C>, Rect)> {
        let margins = [Constraint::Length(text::width(POINTER)), Constraint::Fill(1), Constraint::Length(1)];
        let [_, area, _] = Layout::horizontal(margins).areas(area);
        let columns = text::keep_fitting(self.columns.to_vec(), GAP, area.width, |column| {
            let least = if self.order_by(column).is_some() { SORTED_RANK } else { 0 };
            (column.width, column.rank.max(least))
        });
        let places = Layout::horizontal(columns.iter().map(Column::constraint)).spacing(GAP).split(area);
        columns.into_iter().zip(places.iter().copied()).collect()
    }

    /// `cell` is given a row, a column and its width.
    pub(crate) fn draw(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        list: &mut List,
        mut cell: impl FnMut(usize, C, u16) -> Line<'static>,
    ) {
        let columns = self.layout(area);
        let [head, body] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        let shown = list.scroll(self.rows, body.height.into());
        let rows = shown.clone().map(|row| {
            Row::new(columns.iter().map(|(column, place)| {
                text::fit(cell(row, column.id, place.width), place.width).alignment(column.alignment)
            }))
        });
        widgets::Table::new(rows, columns.iter().map(|(_, place)| place.width))
            .column_spacing(GAP)
            .highlight_symbol(Ink::Faint.span(POINTER))
            .render(body, canvas.buffer, &mut TableState::new().with_selected(list.index - list.top));
        for (column, place) in &columns {
            self.draw_title(canvas, place.intersection(head), column);
        }
        if self.active {
            let beside_scrollbar = Rect { width: body.width.saturating_sub(1), ..body };
            shown.zip(beside_scrollbar.rows()).for_each(|(row, place)| selectable(canvas, place, row, list));
        }
        canvas.scrollbar(body, list.top, self.rows);
    }

    fn draw_title(&self, canvas: &mut Canvas, place: Rect, column: &Column<C>) {
        let index = self.columns.iter().position(|other| other.id == column.id);
        if let Some(index) = index
            && self.active
            && self.order.is_some()
        {
            canvas.target(place, Target::Key(Action::SortBy(index)));
        }
        let title = column.title.to_uppercase();
        let Some(order) = self.order_by(column) else {
            canvas.line(place, Ink::Faint.line(title).alignment(column.alignment));
            return;
        };
        let arrow = Ink::Key.span(if order.inverted == column.rises { "▼" } else { "▲" });
        // The arrow may hang into the gap, so that the title stays over its column.
        let place = Rect { x: place.x.saturating_sub(1), width: place.width + 1, ..place };
        canvas.line(place, (arrow + Ink::Strong.span(title)).alignment(column.alignment));
    }
}

/// Makes a click on `place` select row `index` of `list`, or open it if it is selected already.
pub(crate) fn selectable(canvas: &mut Canvas, place: Rect, index: usize, list: &List) {
    if index == list.index {
        canvas.highlight(place);
        canvas.target(place, Target::Key(Action::Enter));
    } else {
        canvas.target(place, Target::Key(Action::Select(index)));
    }
}

#[cfg(test)]
mod tests {
    use ratatui::buffer::Buffer;

    use super::*;
    use crate::theme::Theme;

    #[test]
    fn only_the_cells_that_show_are_asked_for() {
        let columns =
            [Column::number('a', "A", 8, 2), Column::number('b', "B", 8, 1), Column::text('c', "C", 8, 3)];
        let (area, mut list, mut asked) = (Rect::new(0, 0, 24, 3), List::default(), Vec::new());
        list.index = 999_999;
        let mut buffer = Buffer::empty(area);
        let mut canvas = Canvas::new(&mut buffer, Theme { colour: true, unicode: true });
        Table::new(&columns, 1_000_000).draw(&mut canvas, area, &mut list, |row, column, _| {
            asked.push((row, column));
            Line::from(row.to_string())
        });
        assert_eq!(asked, [(999_998, 'a'), (999_998, 'c'), (999_999, 'a'), (999_999, 'c')]);
        let last: String = buffer.content[48..].iter().map(|cell| cell.symbol()).collect();
        assert_eq!(last, "▶   999999  999999     ┃");
    }
}
