//! The I/O tab: a chart for each kind and direction that moved any bytes, over a table.

use heaplapse_analysis::{Io, Traffic};
use heaplapse_format::IoKind;
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::strips::{Band, series};
use super::{amount, below_switches, explain, panes, site_line};
use crate::data::io::{IoColumn, IoTable, Party};
use crate::data::series::{rate, show_rate};
use crate::data::{Answer, Data};
use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;
use crate::widgets::table::{Column, Table};

pub(crate) fn columns(table: IoTable) -> Vec<Column<IoColumn>> {
    let (kind, name) = [("", "FILE"), ("KIND", "PEER"), ("TID", "THREAD"), ("ON", "SITE")][table as usize];
    let mut columns = vec![
        Column::number(IoColumn::Total, "TOTAL", 8, 3),
        Column::number(IoColumn::Read, "READ", 8, 7),
        Column::number(IoColumn::ReadCalls, "CALLS", 5, 4),
        Column::number(IoColumn::ReadSize, "EACH", 5, 1),
        Column::number(IoColumn::Written, "WRITTEN", 8, 7),
        Column::number(IoColumn::WriteCalls, "CALLS", 5, 4),
        Column::number(IoColumn::WriteSize, "EACH", 5, 1),
        match table {
            IoTable::Threads => Column::text(IoColumn::Kind, kind, 7, 5),
            IoTable::Sites => Column::text(IoColumn::Kind, kind, 18, 2),
            _ => Column::text(IoColumn::Kind, kind, 7, 0),
        }
        .rising(),
        Column::text(IoColumn::Name, name, if table == IoTable::Threads { 16 } else { 30 }, 9)
            .stretching()
            .rising(),
    ];
    columns.retain(|column| column.id != IoColumn::Kind || table != IoTable::Files);
    columns
}

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    // While a range is being selected, the charts hold still.
    let scope = if state.clock.anchor.is_some() { state.narrowing.clone() } else { state.scope() };
    let Some(io) = data.activity(&scope)?.io else {
        return explain(canvas, area, "I/O was not recorded: it was turned off, as --no-io does.");
    };
    if io.total() == Traffic::default() {
        return explain(canvas, area, "Nothing was read or written in this scope.");
    }
    let below = charts(canvas, area, state, data, io)?;
    canvas.part(below, |canvas| table(canvas, below, state, data));
    Ok(())
}

fn table(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let [switches, area] = below_switches(area);
    let table = data.io_table(state)?;
    let names = ["files", "peers and pipes", "threads", "sites"];
    let rest = panes(canvas, switches, &names[..data.io_tables().len()], table as usize);
    let folders = &data.recording.header().io_paths;
    if let Some((id, ..)) = state.io.opened {
        let name =
            text::cut_start(&data.recording.endpoints()[id.index()].name, rest.width.saturating_sub(5));
        canvas.line(rest, Ink::Faint.span(" on ") + Ink::Strong.span(name));
    } else if state.narrowing.filter.is_some() && table != IoTable::Sites {
        canvas.line(rest, Ink::Warning.line("only sites are filtered ").right_aligned());
    } else if !folders.is_empty() {
        canvas.line(
            rest,
            Ink::Warning.line(format!(" only files below {} ", folders.join(", "))).right_aligned(),
        );
    }
    let (rows, order, whole) = (data.io_rows(state)?, state.io.order, state.whole_names);
    if rows.is_empty() {
        return explain(canvas, area, "None of these was read or written. Press o for the others.");
    }
    Table::new(&columns(table), rows.len()).sorted(order).draw(
        canvas,
        area,
        &mut state.io.list,
        |row, column, cells| {
            let (party, value) = (rows[row].of, column.of(rows[row].traffic));
            if let (IoColumn::Name, Party::Site { stack, .. }) = (column, party) {
                return site_line("", &data.site_label(&data.recording, stack, whole), cells);
            }
            match column {
                IoColumn::Kind if table == IoTable::Sites => {
                    Ink::Faint.line(text::cut_middle(&data.party_kind(party), cells))
                }
                IoColumn::Name if table == IoTable::Files => {
                    Ink::Plain.line(text::cut_start(&data.party_name(party), cells))
                }
                IoColumn::Name => Ink::Plain.line(text::cut_middle(&data.party_name(party), cells)),
                IoColumn::Kind if text::width(&data.party_kind(party)) > cells => Line::default(),
                IoColumn::Kind => Ink::Faint.line(data.party_kind(party)),
                IoColumn::ReadCalls | IoColumn::WriteCalls => amount(value, units::count),
                IoColumn::ReadSize | IoColumn::WriteSize => {
                    Ink::Faint.line(value.map_or_else(String::new, units::short_size))
                }
                _ => amount(value, units::size),
            }
        },
    );
    Ok(())
}

/// Takes up to half of `area`, and returns the rows below.
fn charts(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data, io: Io) -> Answer<Rect> {
    let bytes =
        |io: &Io, (kind, read): (IoKind, bool)| if read { io.of(kind).read } else { io.of(kind).written };
    let every = Io::KINDS.into_iter().flat_map(|(kind, _)| [(kind, true), (kind, false)]);
    let mut flows: Vec<_> = every.filter(|flow| bytes(&io, *flow) > 0).collect();
    let room = (area.height / 2).saturating_sub(1);
    // Where they do not all fit, the least give way.
    flows.sort_by_key(|flow| std::cmp::Reverse(bytes(&io, *flow)));
    flows.truncate(room.into());
    let Some(most) = flows.first().map(|flow| bytes(&io, *flow)) else { return Ok(area) };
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
    let points = data.timeline(state)?;
    let rates = |flow| series(&points, |point| rate(point, bytes(&point.io, flow)));
    let places = Layout::vertical(heights).split(strips);
    for (&flow, rows) in flows.iter().zip(places.iter()) {
        let kind = if flow.0 == IoKind::Unattributed { "unattr." } else { Io::name_of(flow.0) };
        let (direction, ink) = if flow.1 { ("read", Ink::Read) } else { ("write", Ink::Written) };
        band.within(*rows).strip(canvas, state, &format!("{kind} {direction}"), &rates(flow), ink);
    }
    band.within(axis).time_axis(canvas, state, data);
    canvas.part(band.within(strips).legend, |canvas| {
        let so_far = data.activity(&state.moment())?.io.unwrap_or_default();
        let now =
            state.clock.moment().map(|at| data.as_one_point(&state.scope_of(at..at + 1))).transpose()?;
        for (&flow, rows) in flows.iter().zip(places.iter()) {
            let pace = match &now {
                Some(now) => show_rate(rate(now, bytes(&now.io, flow)), units::short_size),
                None => format!(
                    "max {}",
                    show_rate(rates(flow).into_iter().max().unwrap_or(0), units::short_size)
                ),
            };
            let total = format!("{:>8}", units::size(bytes(&so_far, flow)));
            band.within(*rows).strip_key(canvas, Ink::Plain.line(total), Ink::Faint.line(pace));
        }
        Ok(())
    });
    Ok(below)
}
