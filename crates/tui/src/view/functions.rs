//! The Stacks tab's list of functions, over the selected one's callers and callees.

use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{amount, explain, site_line};
use crate::data::functions::{FunctionColumn, FunctionTable};
use crate::data::{Answer, Data, metrics};
use crate::state::State;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::table::{Column, Table};

pub(crate) const COLUMNS: [Column<FunctionColumn>; 3] = [
    Column::number(FunctionColumn::Total, "TOTAL", 13, 8),
    Column::number(FunctionColumn::Own, "OWN", 8, 7),
    Column::text(FunctionColumn::Name, "FUNCTION", 28, 9).stretching().rising(),
];

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let (table, show) = (data.functions(state)?, metrics::unit(state.stacks.metric));
    let find = state.stacks.find.as_ref().or(state.narrowing.filter.as_ref());
    let panel = &mut state.stacks.functions;
    panel.list.index = panel.selected_row(&table);
    let Some(selected) = table.rows.get(panel.list.index) else {
        return explain(canvas, area, "These stacks have no frames.");
    };
    let [area, detail] = Layout::vertical([Fill(1), Length((area.height * 2 / 5).min(12))]).areas(area);
    let [left, right] = Layout::horizontal([Fill(1), Fill(1)]).areas(detail);
    calls(canvas, left, "← called from", &table, &selected.callers, show);
    calls(canvas, right, "→ calls", &table, &selected.callees, show);
    Table::new(&COLUMNS, table.rows.len()).sorted(panel.order).draw(
        canvas,
        area,
        &mut panel.list,
        |at, column, cells| {
            let row = &table.rows[at];
            match column {
                FunctionColumn::Total => {
                    Ink::Plain.span(show(row.total))
                        + Ink::Faint.span(format!(" {:>4}", units::share(row.total, table.total)))
                }
                FunctionColumn::Own => amount(Some(row.own), show),
                FunctionColumn::Name => {
                    let is_match = find.is_some_and(|pattern| pattern.is_match(&row.label.name));
                    site_line(Ink::Warning.span(if is_match { "* " } else { "" }), &row.label, cells)
                }
            }
        },
    );
    Ok(())
}

fn calls(
    canvas: &mut Canvas,
    area: Rect,
    title: &'static str,
    table: &FunctionTable,
    calls: &[(usize, u64)],
    show: fn(u64) -> String,
) {
    let area = inset(canvas.rule(area, Ink::Strong.span(title)), 1);
    let room = usize::from(area.height);
    let shown = if calls.len() > room { room.saturating_sub(1) } else { calls.len() };
    let line = |(at, amount): &(usize, u64)| {
        site_line(Ink::Site.span(format!("{:>8}  ", show(*amount))), &table.rows[*at].label, area.width)
    };
    let mut lines: Vec<Line> = calls[..shown].iter().map(line).collect();
    match calls.len() - shown {
        0 if calls.is_empty() => lines.push(Ink::Faint.line("nothing")),
        0 => {}
        more => lines.push(Ink::Faint.line(format!("… {more} more"))),
    }
    canvas.lines(area, lines);
}
