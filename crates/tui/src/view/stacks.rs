//! The Stacks tab: a flame graph or a tree, over the selected frame's source.

use heaplapse_analysis::{Memory, Metric, Unit};
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;
use regex::Regex;

use super::{
    amount, below_switches, explain, frame, functions, holders, notes, panes, site_line, sites, switch,
};
use crate::data::calltree::{CallTree, Label};
use crate::data::stacks::TreeRow;
use crate::data::{Answer, Data, Unanswered, metrics};
use crate::keymap::Action;
use crate::state::{StacksPane, State};
use crate::text;
use crate::theme::Ink;
use crate::widgets::bars::bar;
use crate::widgets::canvas::Canvas;
use crate::widgets::flame::Flame;
use crate::widgets::table::{Column, Table};

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let (panel, metric) = (&state.stacks, state.stacks.metric);
    let metric_name = metrics::name(metric, data.remains(state));
    let memory_name = match panel.memory {
        _ if metric.is_of_io() => "I/O",
        Memory::Heap => "heap",
        Memory::Mapped => "mapped",
    };
    let [switches, mut area] = below_switches(area);
    let offered = StacksPane::offered(data.recording.has_scans()).len();
    let rest =
        panes(canvas, switches, &["flame", "tree", "functions", "holders"][..offered], panel.pane as usize);
    if panel.pane == StacksPane::Holders {
        return holders::draw(canvas, rest, area, state, data);
    }
    let rest = switch(canvas, rest, "m", metric_name, Action::Metric);
    let rest = match panel.pane {
        StacksPane::Functions => rest,
        _ => {
            switch(canvas, rest, "I", if panel.bottom_up { "bottom-up" } else { "top-down" }, Action::Invert)
        }
    };
    let rest = if metric.is_of_io() { rest } else { switch(canvas, rest, "M", memory_name, Action::Memory) };
    switch(canvas, rest, "w", if state.whole_names { "whole" } else { "folded" }, Action::WholeNames);

    if !metric.is_of_io()
        && let Some(reason) = sites::why_none(state, data)?
    {
        return explain(canvas, area, reason);
    }
    if !metric.is_of_io() && panel.memory == Memory::Mapped && !data.recording.header().measured.mappings {
        return explain(canvas, area, "Mapped memory was not recorded.");
    }
    if metric.needs_scan() && !data.usage(&state.moment(), panel.memory)?.losses.are_measured() {
        return explain(canvas, area, "No scan covers this scope and moment. Press m for another metric.");
    }
    if panel.goal.is_some() {
        return Err(Unanswered::Pending);
    }
    let (tree, show) = (data.call_tree(state)?, metrics::unit(metric));
    let total = tree.amount(tree.root());
    if total == 0 {
        let nothing = format!("Nothing in this scope counts as {memory_name}, {metric_name}.");
        return explain(canvas, area, &format!("{nothing} Press m for another metric."));
    }
    let is_peak = metric == Metric::PeakBytes;
    if is_peak && panel.memory == Memory::Heap {
        area = notes::draw_missed_spike(canvas, area, state, data)?;
    }
    if panel.pane == StacksPane::Functions {
        return functions::draw(canvas, area, state, data);
    }
    // Processes peak at different times, so their sites can add up to more than the header's peak.
    let is_sum = is_peak && total > data.usage(&state.scope(), panel.memory)?.totals.peak_bytes;
    let mut caveat = String::from(if is_sum { "  (each process at its own peak)" } else { "" });
    if metric.needs_scan() && data.usage(&state.moment(), panel.memory)?.losses.total().is_none() {
        caveat = "  (some processes have no scan)".into();
    }
    // A frame has no negative width.
    if metric == Metric::ChangeBytes {
        let net = data.usage(&state.moment(), panel.memory)?.total_change_bytes();
        if let shrunk @ 1.. = total.wrapping_sub(net.cast_unsigned()) {
            caveat = format!("  (other stacks shrank by {})", show(shrunk));
        }
    }
    let selected = panel.browser.selection(&tree, panel.bottom_up);
    let metric_name = match (metric, tree.amount(selected)) {
        (Metric::Allocations, 1) => "allocation",
        (Metric::Temporary, 1) => "temporary",
        (Metric::IoCalls, 1) => "I/O call",
        _ => metric_name,
    };
    let (amount, own) = (tree.amount(selected), tree.own_amount(selected));
    let mut facts = Ink::Site.span(show(amount))
        + Ink::Plain.span(format!(" {metric_name}, {}", units::share(amount, total)));
    if !panel.bottom_up && (1..amount).contains(&own) {
        facts += Ink::Faint.span(format!("; {} its own", show(own)));
    }
    let tree_rows = (panel.pane == StacksPane::Tree).then(|| data.tree_rows(state)).transpose()?;
    // A short tree leaves more room for the source.
    let spare =
        tree_rows.as_ref().map_or(0, |rows| usize::from(area.height).saturating_sub(rows.len() + 2) as u16);
    let detail_rows = frame::node_height(area.height, &tree).max(spare);
    let [area, detail] = Layout::vertical([Fill(1), Length(detail_rows)]).areas(area);
    frame::node(canvas, detail, data, &tree, selected, facts, &show);
    if let Some(tree_rows) = tree_rows {
        rows(canvas, area, state, &tree, &tree_rows, &caveat);
        return Ok(());
    }
    let panel = &mut state.stacks;
    let flame = Flame {
        tree: &tree,
        zoom: tree.resolve(&panel.browser.zoom),
        selected,
        root_name: &format!("all  {}{caveat}", show(total)),
        find: panel.find.as_ref().or(state.narrowing.filter.as_ref()),
        differential: false,
    };
    flame.draw(canvas, area, &mut panel.browser.list);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Amount,
    Share,
    Bar,
    Own,
    Name,
}

fn rows(canvas: &mut Canvas, area: Rect, state: &mut State, tree: &CallTree, rows: &[TreeRow], caveat: &str) {
    let panel = &mut state.stacks;
    let (metric, bottom_up, total) = (panel.metric, panel.bottom_up, tree.amount(tree.root()));
    let selected = panel.browser.selection(tree, bottom_up);
    let index = rows.iter().position(|row| row.node == selected).unwrap_or(0);
    let find = panel.find.as_ref().or(state.narrowing.filter.as_ref());
    let show = metrics::unit(metric);
    let unit = if metric.unit() == Unit::Count { "CALLS" } else { "BYTES" };
    let names = if bottom_up { "SITE, THEN ITS CALLERS" } else { "FUNCTION, THEN WHAT IT CALLS" };
    let mut columns = vec![
        Column::number(Part::Amount, unit, 8, 8),
        Column::number(Part::Share, "", 4, 5),
        Column::text(Part::Bar, "", 10, 1),
    ];
    if !bottom_up {
        columns.push(Column::number(Part::Own, "OWN", 8, 2));
    }
    columns.push(Column::text(Part::Name, names, 44, 9).stretching());
    let list = &mut panel.browser.list;
    // Some of what follows the selection stays in view.
    list.index = index + usize::from(area.height / 2);
    list.scroll(rows.len(), area.height.saturating_sub(1).into());
    list.index = index;
    Table::new(&columns, rows.len()).draw(canvas, area, list, |at, column, cells| {
        let row = &rows[at];
        match column {
            Part::Amount => Ink::Plain.line(show(tree.amount(row.node))),
            Part::Share => Ink::Faint.line(units::share(tree.amount(row.node), total)),
            Part::Bar => Ink::Heap.line(bar(tree.amount(row.node), total, cells)),
            Part::Own => amount(Some(tree.own_amount(row.node)), show),
            Part::Name => {
                // A deep selection slides the whole tree to the left.
                let deepest = usize::from(cells / 6);
                let indent = row.indent.saturating_sub(rows[index].indent.saturating_sub(deepest));
                match tree.label(row.node) {
                    Some(label) => site_line(
                        twig(row, indent.min(deepest + 3), find, label),
                        &placed(label, bottom_up),
                        cells,
                    ),
                    None => Ink::Strong.span("all") + Ink::Faint.span(caveat),
                }
            }
        }
    });
}

/// What leads a row's name: its indent, whether it is open, and whether it was found.
fn twig(row: &TreeRow, indent: usize, find: Option<&Regex>, label: &Label) -> Line<'static> {
    let twig = match row.open {
        Some(false) => "▸ ",
        Some(true) if row.forks => "▾ ",
        None if row.forks => "• ",
        _ => "  ",
    };
    let matched = find.is_some_and(|pattern| pattern.is_match(&label.name));
    Ink::Key.span("  ".repeat(indent) + twig) + Ink::Warning.span(if matched { "* " } else { "" })
}

/// Top-down, a row is a function, which has a file but no one line.
fn placed(label: &Label, bottom_up: bool) -> Label {
    let file = label.file.as_deref().map_or(label.module.as_str(), text::file_name);
    Label { place: if bottom_up { label.place.clone() } else { file.into() }, ..label.clone() }
}
