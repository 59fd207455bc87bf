//! The Threads tab: the process tree with its threads, their lifetimes and their counters.

use std::ops::Range;

use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{amount, below_switches, ending, explain, panes, strips, workers};
use crate::data::threads::{ThreadColumn, ThreadRow};
use crate::data::{Answer, Data};
use crate::state::{Clock, State};
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::table::{Column, Table};

pub(crate) const COLUMNS: [Column<ThreadColumn>; 11] = [
    Column::text(ThreadColumn::Name, "PROCESS OR THREAD", 24, 9).stretching().rising(),
    Column::number(ThreadColumn::Id, "ID", 7, 2).rising(),
    Column::text(ThreadColumn::Lifetime, "LIFETIME", 14, 8).stretching().rising(),
    Column::number(ThreadColumn::Allocations, "ALLOCS", 6, 7),
    Column::number(ThreadColumn::Bytes, "BYTES", 5, 7),
    Column::number(ThreadColumn::Peak, "PEAK", 5, 5),
    Column::number(ThreadColumn::Resident, "RSS", 5, 0),
    Column::number(ThreadColumn::Read, "READ", 5, 4),
    Column::number(ThreadColumn::Written, "WROTE", 5, 3),
    Column::number(ThreadColumn::Cpu, "CPU", 6, 6),
    Column::number(ThreadColumn::Waits, "WAITED", 6, 1),
];

pub(super) fn draw(canvas: &mut Canvas, mut area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    if data.has_workers(state)? {
        let [switches, below] = below_switches(area);
        panes(canvas, switches, &["workers", "tree"], state.threads.as_tree.into());
        area = below;
    }
    if data.shows_workers(state)? {
        return workers::draw(canvas, area, state, data);
    }
    let (rows, order) = (data.thread_rows(state)?, state.threads.order);
    if rows.len() == 0 {
        return explain(canvas, area, "No process in this scope was running at this time.");
    }
    let detail_rows = if area.height >= 16 { 3 } else { 0 };
    let table_rows = (rows.len() + 1).min(area.height.saturating_sub(detail_rows + 1).into()) as u16;
    let [area, axis, _, detail] =
        Layout::vertical([Length(table_rows), Length(1), Fill(1), Length(detail_rows)]).areas(area);
    let table = Table::new(&COLUMNS, rows.len()).sorted(order);
    if let Some((_, place)) =
        table.layout(axis).into_iter().find(|(column, _)| column.id == ThreadColumn::Lifetime)
    {
        state.clock.columns = place.width;
        strips::axis(canvas, place, state, data);
    }
    let (clock, window) = (state.clock.clone(), strips::window_ns(state, data));
    table.draw(canvas, area, &mut state.threads.list, |at, column, cells| {
        let Some(row) = &rows.get(data, at) else { return Line::default() };
        let value = row.number(column);
        match column {
            ThreadColumn::Name => name(data, row, rows.branch(at), cells),
            ThreadColumn::Id => Ink::Faint.line(data.row_id(row).to_string()),
            ThreadColumn::Lifetime => lifetime(row, &clock, &window, cells),
            ThreadColumn::Peak | ThreadColumn::Resident if row.thread.is_some() => Line::default(),
            ThreadColumn::Allocations => amount(value, units::count),
            ThreadColumn::Cpu | ThreadColumn::Waits => amount(value, units::time),
            _ => amount(value, units::short_size),
        }
    });
    if let Some(row) = rows.get(data, state.threads.list.index) {
        describe(canvas, detail, state, data, &row);
    }
    Ok(())
}

fn name(data: &Data, row: &ThreadRow, branch: &str, cells: u16) -> Line<'static> {
    let branch = text::cut_start(branch, cells / 2);
    let name = text::cut_middle(data.row_name(row), cells.saturating_sub(text::width(&branch)));
    if row.thread.is_some() {
        return Ink::Rule.span(branch) + Ink::Plain.span(name);
    }
    let mut line = Ink::Rule.span(branch) + Ink::Strong.span(name);
    if let [_, arguments @ ..] = &data.recording.process(row.process).command[..]
        && !arguments.is_empty()
    {
        line += Ink::Faint.span(format!(" {}", text::brief_command(arguments)));
    }
    line
}

fn lifetime(row: &ThreadRow, clock: &Clock, window: &Range<u64>, cells: u16) -> Line<'static> {
    const PARTS: u64 = 1 << 20;
    let cell = |ns: u64| clock.place_of(ns, window, u64::from(cells) * PARTS) as f64 / PARTS as f64;
    let (first, last) =
        (cell(row.start_ns).floor() as usize, cell(row.end_ns.unwrap_or(u64::MAX)).ceil() as usize);
    let ink = if row.thread.is_some() { Ink::Rate } else { Ink::Heap };
    ink.line(" ".repeat(first) + &"━".repeat(last.saturating_sub(first)))
}

fn describe(canvas: &mut Canvas, area: Rect, state: &State, data: &Data, row: &ThreadRow) {
    let process = data.recording.process(row.process);
    let until = row.end_ns.map_or_else(|| "the end".into(), units::time);
    let mut facts = vec![(Ink::Plain.line(format!("from {} to {until}", units::time(row.start_ns))), 9)];
    let mut fact = |text: String, rank| facts.push((Ink::Plain.line(text), rank));
    if let Some((waits, ns)) = row.waits.filter(|(waits, _)| *waits > 0) {
        let noun = if waits == 1 { "wait" } else { "waits" };
        fact(format!("{} {noun} took {}", units::count(waits), units::time(ns)), 7);
    }
    if let Some(bytes) = row.number(ThreadColumn::Peak) {
        fact(format!("peak {}{}", units::size(bytes), super::peak_caveat(&state.moment())), 6);
    }
    if let Some(bytes) = row.number(ThreadColumn::Resident) {
        fact(format!("RSS {}", units::size(bytes)), 6);
    }
    let title = match row.thread.map(|id| data.recording.thread(id)) {
        Some(thread) => {
            thread
                .former_names
                .iter()
                .for_each(|(name, until)| fact(format!("named {name} until {}", units::time(*until)), 1));
            format!("thread {} of process {}", thread.tid, process.pid)
        }
        None => {
            process.labels.iter().for_each(|(key, value)| fact(format!("{key}={value}"), 2));
            if data.recording.oom_killed(row.process) == Some(true) {
                facts.push((Ink::Bad.line(data.recording.ending_of(row.process)), 8));
            } else if process.end_ns.is_some() {
                facts.push((ending(process.exit), 8));
            }
            format!("process {} on {}", process.pid, process.host)
        }
    };
    let area = inset(canvas.rule(area, Ink::Strong.span(title)), 2);
    let command = Ink::Faint.line(text::command_line(&process.command));
    canvas.lines(area, [command, text::join_fitting(facts, " · ", area.width)]);
}
