//! The list of hosts, labels, threads and processes that the scope can be narrowed to.

use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::{amount, explain, popup};
use crate::data::{Answer, Data};
use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::table::{Column, Table};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Kind,
    Name,
    Threads,
    Bytes,
}

const COLUMNS: [Column<Part>; 4] = [
    Column::text(Part::Kind, "", 7, 8),
    Column::text(Part::Name, "", 20, 9).stretching(),
    Column::number(Part::Threads, "THREADS", 7, 1),
    Column::number(Part::Bytes, "ALLOCATED", 9, 2),
];

pub(super) fn draw(canvas: &mut Canvas, state: &mut State, data: &Data, typed: &str) {
    // The box keeps its size while typing narrows the list.
    let rows = data.choices(state, "").map_or(1, |choices| choices.len());
    let area = popup::open(canvas, "Narrow the scope to", popup::width(canvas, 76), rows + 2);
    let [search, area] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let hint = Ink::Faint.span(if typed.is_empty() { "type to search" } else { "" });
    let shown = Ink::Plain.span(text::cut_start(typed, area.width.saturating_sub(6)));
    canvas.line(inset(search, 2), shown + Ink::Selected.span(" ") + hint);
    if list(canvas, area, state, data, typed).is_err() {
        canvas.say_working(area);
    }
}

fn list(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data, typed: &str) -> Answer<()> {
    let choices = data.choices(state, typed)?;
    if choices.is_empty() {
        return explain(canvas, area, "Nothing has that in its name.");
    }
    Table::new(&COLUMNS, choices.len()).draw(canvas, area, &mut state.overlay_list, |row, part, _| {
        let choice = &choices[row];
        match part {
            Part::Kind => Ink::Faint.line(choice.kind),
            Part::Name => Ink::Plain.line(&choice.name),
            Part::Threads => Ink::Plain.line(choice.threads.to_string()),
            Part::Bytes => amount(choice.allocated_bytes, units::size),
        }
    });
    Ok(())
}
