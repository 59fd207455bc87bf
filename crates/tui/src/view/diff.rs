//! The Diff tab: both runs on one chart, over the change in sites, stacks, sizes or I/O.

use heaplapse_analysis::diff::{Diff, Sides};
use heaplapse_analysis::{Counters, Io, Metric, Traffic};
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::sizes::bucket_name;
use super::strips::Band;
use super::{amount, below_switches, explain, frame, notes, panes, signed, site_line, switch};
use crate::data::diff::DiffPane;
use crate::data::metrics::{self, Remains};
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{Order, State};
use crate::text;
use crate::theme::Ink;
use crate::widgets::bars::bar;
use crate::widgets::canvas::Canvas;
use crate::widgets::chart::{Plot, time_axis};
use crate::widgets::flame::Flame;
use crate::widgets::table::{Column, Table};

type Unit = fn(u64) -> String;

pub(super) fn draw(canvas: &mut Canvas, mut area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let diff = data.diff(&state.scope())?;
    let remains = data.diff_remains(state);
    let Some(diff) = &*diff else {
        return explain(canvas, area, "There is nothing to compare with. Run: heaplapse view NEW --base OLD");
    };
    let pane = state.diff.pane;
    if area.height >= if pane == DiffPane::Flame { 30 } else { 14 } {
        let [top, below] = Layout::vertical([Length((area.height / 3).clamp(7, 12)), Fill(1)]).areas(area);
        chart(canvas, top, state, data, diff)?;
        area = below;
    }
    let shown = diff.notes.iter().take(usize::from(area.height / 6));
    let notes = shown.map(|note| Ink::Warning.span("! ") + Ink::Plain.span(note)).collect();
    let [switches, area] = below_switches(notes::at_foot(canvas, area, notes, None));
    let rest = panes(canvas, switches, &["sites", "flame", "sizes", "I/O"], pane as usize);
    if matches!(pane, DiffPane::Sites | DiffPane::Flame) {
        let metric = state.diff.metric.or((pane == DiffPane::Flame).then_some(Metric::PeakBytes));
        switch(
            canvas,
            rest,
            "m",
            metric.map_or("largest change", |metric| metrics::name(metric, remains)),
            Action::Metric,
        );
    }
    match pane {
        DiffPane::Sites | DiffPane::Flame if diff.sites.is_empty() => {
            canvas.notice(area, "There are no sites to compare.")
        }
        DiffPane::Sites => sites(canvas, area, state, data)?,
        DiffPane::Flame => flame(canvas, area, state, data)?,
        DiffPane::Sizes => sizes(canvas, area, state, diff),
        DiffPane::Io => {
            let lines = data.changed_io_lines(state)?;
            io(canvas, area, state, diff, &lines);
        }
    }
    Ok(())
}

fn relative(sides: Sides<u64>) -> Line<'static> {
    match sides {
        Sides { old: 0, new: 1.. } => Ink::Bad.line("new"),
        _ => signed(sides.change(), |change| match change / sides.old.max(1) {
            10.. => format!("{}×", units::count(change / sides.old)),
            _ => units::share(change, sides.old),
        }),
    }
}

fn chart(canvas: &mut Canvas, area: Rect, state: &State, data: &Data, diff: &Diff) -> Answer<()> {
    let band = Band::new(area, 7, if area.width >= 76 { 37 } else { 1 });
    let [chart, axis] = Layout::vertical([Fill(1), Length(1)]).areas(area).map(|rows| band.within(rows));
    let points = data.diff_timelines(state, chart.plot.width)?;
    let heaps =
        Sides::as_ref(&points).map(|points| points.iter().map(|point| point.peak_bytes).collect::<Vec<_>>());
    let top = heaps.old.iter().chain(&heaps.new).copied().max().unwrap_or(0);
    let plot = Plot { area: chart.plot, top, lit: 0..u16::MAX };
    plot.size_axis(canvas, chart.gutter);
    plot.fill(canvas, &heaps.new, None, Ink::Heap);
    plot.line(canvas, &heaps.old.iter().copied().map(Some).collect::<Vec<_>>(), Ink::Site);
    let both = || points.old.iter().chain(&points.new);
    let span = both().map(|point| point.start_ns).min().unwrap_or(0)
        ..both().map(|point| point.end_ns).max().unwrap_or(0);
    axis.origin(canvas);
    let length = u128::from(span.end.saturating_sub(span.start).max(1));
    let column_of = |ns| (u128::from(ns - span.start) * u128::from(axis.plot.width) / length) as u16;
    time_axis(canvas, axis.plot, &span, column_of);
    totals(canvas, band.legend, diff, data.diff_remains(state));
    Ok(())
}

fn totals(canvas: &mut Canvas, area: Rect, diff: &Diff, remains: Remains) {
    let of = |pick: fn(Counters) -> u64| diff.totals.map(|totals| totals.map(pick));
    let moved = Sides {
        old: diff.io.map(|io| io.old.total().bytes()),
        new: diff.io.map(|io| io.new.total().bytes()),
    };
    let rows: [(_, _, Unit); 6] = [
        ("peak", of(|totals| totals.peak_bytes), units::size),
        (metrics::name(Metric::LeakedBytes, remains), of(|totals| totals.leaked_bytes), units::size),
        ("allocs", of(|totals| totals.allocations), units::count),
        ("bytes", of(|totals| totals.allocated_bytes), units::size),
        ("temp", of(|totals| totals.temporary), units::count),
        ("I/O", moved, units::size),
    ];
    let key = |glyph, ink: Ink, name| ink.span(glyph) + Ink::Plain.span(name);
    let heading =
        [Line::default(), key("─ ", Ink::Site, "old"), key("■ ", Ink::Heap, "new"), Line::default()];
    let memory = diff.memory.map(|parts| parts.map(|parts| parts.total()));
    let memory = memory.known().map(|_| ("memory", memory, units::size as Unit));
    let rows = memory.into_iter().chain(rows).map(|(name, sides, show)| {
        let change = sides.known().map(relative).unwrap_or_default();
        [Ink::Faint.line(name), amount(sides.old, show), amount(sides.new, show), change]
    });
    let columns = Layout::horizontal([Fill(1), Length(10), Length(10), Length(7)]).split(area);
    for (row, cells) in area.rows().zip([heading].into_iter().chain(rows)) {
        for (column, cell) in columns.iter().zip(cells) {
            canvas.line(row.intersection(*column), cell.right_aligned());
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// The change in the row's first, second or later number.
    Change(usize),
    Old(usize),
    New(usize),
    Bar,
    Name,
}

/// The cell of a number that both recordings have.
fn compared(part: Part, number: impl Fn(usize) -> (Sides<u64>, Unit)) -> Line<'static> {
    let (Part::Change(at) | Part::Old(at) | Part::New(at)) = part else { return Line::default() };
    let (sides, show) = number(at);
    match part {
        Part::Change(_) => signed(sides.change(), show),
        Part::Old(_) => amount(Some(sides.old), show),
        _ => amount(Some(sides.new), show),
    }
}

fn sites(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let (shown, remains): (Vec<_>, _) =
        (metrics::of_changes(data.both_have_scans()).collect(), data.diff_remains(state));
    let column = |(at, &metric): (usize, &Metric)| {
        let is_held = matches!(metric, Metric::PeakBytes | Metric::LeakedBytes);
        let title = if is_held { metrics::name(metric, remains) } else { metrics::heading(metric) };
        let width = if metric.unit() == heaplapse_analysis::Unit::Bytes { 9 } else { 6 };
        Column::number(Part::Change(at), title, width, 7usize.saturating_sub(at) as u8)
    };
    let mut columns: Vec<_> = shown.iter().enumerate().map(column).collect();
    columns.push(Column::text(Part::Name, "SITE", 30, 9).stretching());
    let sites = data.changed_sites(state)?;
    if sites.is_empty() {
        return explain(canvas, area, "No site changed.");
    }
    let detail_rows = if area.height >= 18 { 7 } else { u16::from(area.height >= 8) };
    let [area, detail] = Layout::vertical([Fill(1), Length(detail_rows)]).areas(area);
    let whole = state.whole_names;
    let order = shown
        .iter()
        .position(|metric| Some(*metric) == state.diff.metric)
        .map(|at| Order { by: Part::Change(at), inverted: false });
    Table::new(&columns, sites.len()).sorted(order).draw(
        canvas,
        area,
        &mut state.diff.list,
        |row, part, cells| {
            let site = &sites[row];
            if part != Part::Name {
                return compared(part, |at| (site.amounts(shown[at]), metrics::unit(shown[at])));
            }
            let mark = match site.gone {
                true => Ink::Good.span("gone "),
                false => Ink::Bad.span(if site.counters.old == Counters::default() { "new " } else { "" }),
            };
            site_line(mark, &data.site_label(data.recording_of(site), site.stack, whole), cells)
        },
    );
    let site = &sites[state.diff.list.index];
    frame::site(canvas, detail, data, data.recording_of(site), &[site.stack], whole);
    Ok(())
}

fn flame(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let (tree, metric) = (data.diff_tree(state)?, state.diff.metric.unwrap_or(Metric::PeakBytes));
    if tree.amount(tree.root()) == 0 {
        return explain(canvas, area, "Neither recording has any of this. Press m for another metric.");
    }
    let name = metrics::name(metric, data.diff_remains(state));
    let browser = &mut state.diff.browser;
    let selected = browser.selection(&tree, false);
    let facts = match tree.weight(selected).change {
        0 => Ink::Faint.line("no change"),
        change => signed(change, metrics::unit(metric)),
    };
    let facts = facts + Ink::Plain.span(format!(" {name}"));
    let [area, detail] =
        Layout::vertical([Fill(1), Length(frame::node_height(area.height, &tree))]).areas(area);
    frame::node(canvas, detail, data, &tree, selected, facts, &|_| String::new());
    let root_name = "all  (red and + grew, green and - shrank)";
    let flame = Flame {
        tree: &tree,
        zoom: tree.resolve(&browser.zoom),
        selected,
        root_name,
        find: None,
        differential: true,
    };
    flame.draw(canvas, area, &mut browser.list);
    Ok(())
}

fn sizes(canvas: &mut Canvas, area: Rect, state: &mut State, diff: &Diff) {
    const COLUMNS: [Column<Part>; 8] = [
        Column::number(Part::Name, "SIZE", 11, 9),
        Column::number(Part::Old(0), "WAS", 5, 4),
        Column::number(Part::New(0), "ALLOCS", 6, 8),
        Column::number(Part::Change(0), "CHANGE", 6, 8),
        Column::number(Part::Old(1), "WAS", 8, 2),
        Column::number(Part::New(1), "BYTES", 8, 7),
        Column::number(Part::Change(1), "CHANGE", 9, 7),
        Column::text(Part::Bar, "", 8, 5).stretching(),
    ];
    let classes = &diff.histogram;
    if classes.is_empty() {
        return canvas.notice(area, "There are no sizes to compare.");
    }
    let most = classes.iter().map(|class| class.bytes.change().unsigned_abs()).max().unwrap_or(0);
    Table::new(&COLUMNS, classes.len()).draw(canvas, area, &mut state.diff.list, |row, part, cells| {
        let (class, change) = (&classes[row], classes[row].bytes.change());
        match part {
            Part::Name => Ink::Plain.line(bucket_name(class.bucket)),
            Part::Bar => {
                let ink = if change > 0 { Ink::Bad } else { Ink::Good };
                ink.line(bar(change.unsigned_abs(), most, cells))
            }
            _ => compared(part, |at| {
                if at == 0 { (class.allocations, units::count) } else { (class.bytes, units::size) }
            }),
        }
    });
}

fn io(canvas: &mut Canvas, area: Rect, state: &mut State, diff: &Diff, lines: &[(String, Sides<Traffic>)]) {
    const COLUMNS: [Column<Part>; 8] = [
        Column::number(Part::Old(0), "WAS", 8, 1),
        Column::number(Part::New(0), "READ", 8, 7),
        Column::number(Part::Change(0), "CHANGE", 9, 7),
        Column::number(Part::Old(1), "WAS", 8, 1),
        Column::number(Part::New(1), "WRITTEN", 8, 6),
        Column::number(Part::Change(1), "CHANGE", 9, 6),
        Column::number(Part::Change(2), "CALLS", 6, 5),
        Column::text(Part::Name, "KIND, SITE, FILE OR PEER", 24, 9).stretching(),
    ];
    let Some(io) = diff.io else { return canvas.notice(area, "I/O was not recorded in both.") };
    let kinds = Io::KINDS.map(|(kind, name)| (format!("all {name}"), Ink::Strong, io.map(|io| io.of(kind))));
    let endpoints = diff.endpoints.iter().filter(|endpoint| endpoint.traffic.differ());
    let rows: Vec<_> = (kinds.into_iter().filter(|(.., traffic)| *traffic != Sides::default()))
        .chain(lines.iter().map(|(name, traffic)| (name.clone(), Ink::Site, *traffic)))
        .chain(endpoints.map(|endpoint| (endpoint.name.clone(), Ink::Plain, endpoint.traffic)))
        .collect();
    if rows.is_empty() {
        return canvas.notice(area, "Neither run read or wrote anything in this scope.");
    }
    Table::new(&COLUMNS, rows.len()).draw(canvas, area, &mut state.diff.list, |row, part, cells| {
        let (name, ink, traffic) = &rows[row];
        match part {
            Part::Name => ink.line(text::cut_middle(name, cells)),
            _ => compared(part, |at| match at {
                0 => (traffic.map(|traffic| traffic.read), units::size),
                1 => (traffic.map(|traffic| traffic.written), units::size),
                _ => (traffic.map(|traffic| traffic.calls()), units::count),
            }),
        }
    });
}
