//! The I/O tab: a chart for each kind and direction that moved any bytes, over a table.

use heaplapse_analysis::{Io, Traffic};
use heaplapse_format::IoKind;
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::strips::{Band, series};
use super::{amount, below_switches, panes};
use crate::data::Data;
use crate::data::io::{IoColumn, IoTable};
use crate::data::series::{rate, show_rate};
use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;
use crate::widgets::table::{Column, Table};

pub(crate) fn columns(table: IoTable) -> Vec<Column<IoColumn>> {
    let (kind, name) = [("", "FILE"), ("KIND", "PEER"), ("TID", "THREAD")][table as usize];
    let mut columns = vec![
        Column::number(IoColumn::Total, "TOTAL", 8, 3),
        Column::number(IoColumn::Read, "READ", 8, 7),
        Column::number(IoColumn::ReadCalls, "CALLS", 5, 4),
        Column::number(IoColumn::ReadSize, "EACH", 5, 1),
        Column::number(IoColumn::Written, "WRITTEN", 8, 7),
        Column::number(IoColumn::WriteCalls, "CALLS", 5, 4),
        Column::number(IoColumn::WriteSize, "EACH", 5, 1),
        Column::text(IoColumn::Kind, kind, 7, if table == IoTable::Threads { 5 } else { 0 }).rising(),
        Column::text(IoColumn::Name, name, if table == IoTable::Threads { 16 } else { 30 }, 9)
            .stretching()
            .rising(),
    ];
    columns.retain(|column| column.id != IoColumn::Kind || table != IoTable::Files);
    columns
}

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) {
    let Some(io) = data.activity(&state.scope()).io else {
        return canvas.notice(area, "I/O was not recorded: it was turned off, as --no-io does.");
    };
    if io.total() == Traffic::default() {
        return canvas.notice(area, "Nothing was read or written in this scope.");
    }
    let [switches, area] = below_switches(charts(canvas, area, state, data, io));
    let table = data.io_table(state);
    let rest = panes(canvas, switches, &["files", "peers and pipes", "threads"], table as usize);
    let folders = &data.recording.header().io_paths;
    if state.narrowing.filter.is_some() {
        canvas.line(rest, Ink::Warning.line("I/O has no stacks to filter ").right_aligned());
    } else if !folders.is_empty() {
        canvas.line(
            rest,
            Ink::Warning.line(format!(" only files below {} ", folders.join(", "))).right_aligned(),
        );
    }
    let (rows, order) = (data.io_rows(state), state.io.order);
    if rows.is_empty() {
        return canvas.notice(area, "None of these was read or written. Press o for the others.");
    }
    Table::new(&columns(table), rows.len()).sorted(order).draw(
        canvas,
        area,
        &mut state.io.list,
        |row, column, cells| {
            let (row, value) = (&rows[row], column.of(rows[row].traffic));
            match column {
                IoColumn::Name if table == IoTable::Files => {
                    Ink::Plain.line(text::cut_start(&row.name, cells))
                }
                IoColumn::Name => Ink::Plain.line(text::cut_middle(&row.name, cells)),
                IoColumn::Kind if text::width(&row.kind) > cells => Line::default(),
                IoColumn::Kind => Ink::Faint.line(&row.kind),
                IoColumn::ReadCalls | IoColumn::WriteCalls => amount(value, units::count),
                IoColumn::ReadSize | IoColumn::WriteSize => {
                    Ink::Faint.line(value.map_or_else(String::new, units::short_size))
                }
                _ => amount(value, units::size),
            }
        },
    );
}

/// Takes up to half of `area`, and returns the rows below.
fn charts(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data, io: Io) -> Rect {
    let bytes =
        |io: &Io, (kind, read): (IoKind, bool)| if read { io.of(kind).read } else { io.of(kind).written };
    let every = Io::KINDS.into_iter().flat_map(|(kind, _)| [(kind, true), (kind, false)]);
    let mut flows: Vec<_> = every.filter(|flow| bytes(&io, *flow) > 0).collect();
    let room = (area.height / 2).saturating_sub(1);
    // Where they do not all fit, the least give way.
    flows.sort_by_key(|flow| std::cmp::Reverse(bytes(&io, *flow)));
    flows.truncate(room.into());
    let Some(most) = flows.first().map(|flow| bytes(&io, *flow)) else { return area };
    // On a scale of its own, a trickle would look like a flood.
    flows.retain(|flow| bytes(&io, *flow) >= most / 1000);
    flows.sort_by_key(|(kind, read)| (*kind, !read));
    // Those that matter get the spare rows.
    let matters = |flow| bytes(&io, flow) >= most / 20;
    let spare = (room - flows.len() as u16) / flows.iter().filter(|flow| matters(**flow)).count() as u16;
    let height = |flow| 1 + if matters(flow) { spare.min(4) } else { 0 };

    let heights: Vec<_> = flows.iter().map(|flow| height(*flow)).collect();
    let [strips, axis, below] =
        Layout::vertical([Length(heights.iter().sum()), Length(1), Fill(1)]).areas(area);
    let band = Band::new(area, 16, if area.width >= 70 { 23 } else { 1 });
    state.clock.columns = band.plot.width;
    let (points, now, so_far) =
        (data.timeline(state), data.now(state), data.activity(&state.moment()).io.unwrap_or_default());
    let at_cursor = state.clock.moment().is_some();
    for (flow, rows) in flows.into_iter().zip(Layout::vertical(heights).split(strips).iter()) {
        let strip = band.within(*rows);
        let rates = series(&points, |point| rate(point, bytes(&point.io, flow)));
        let kind = if flow.0 == IoKind::Unattributed { "unattr." } else { Io::name_of(flow.0) };
        let (direction, ink) = if flow.1 { ("read", Ink::Read) } else { ("write", Ink::Written) };
        strip.strip(canvas, state, &format!("{kind} {direction}"), &rates, ink);
        let pace = match at_cursor {
            true => show_rate(rate(&now, bytes(&now.io, flow)), units::short_size),
            false => {
                format!("max {}", show_rate(rates.iter().copied().max().unwrap_or(0), units::short_size))
            }
        };
        let total = format!("{:>8}", units::size(bytes(&so_far, flow)));
        strip.strip_key(canvas, Ink::Plain.line(total), Ink::Faint.line(pace));
    }
    band.within(axis).time_axis(canvas, state, data);
    below
}
