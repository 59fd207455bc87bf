//! The Timeline tab's table of sites.

use heaplapse_analysis::{Memory, Metric};
use heaplapse_format::Mode;
use heaplapse_text::units;
use ratatui::layout::Rect;
use ratatui::text::Line;
use rustc_hash::FxHashSet;

use super::{amount, explain, signed, site_line};
use crate::data::metrics::{self, Remains};
use crate::data::sites::SiteColumn;
use crate::data::{Answer, Data};
use crate::state::State;
use crate::theme::Ink;
use crate::widgets::bars::sparkline;
use crate::widgets::canvas::Canvas;
use crate::widgets::table::{Column, Table};

pub(crate) fn columns(state: &State, data: &Data, remains: Remains, width: u16) -> Vec<Column<SiteColumn>> {
    // One more figure must not take the room of the site's line.
    let site_width = if data.recording.has_scans() { 34 } else { 28 };
    let mut columns = vec![
        Column::number(SiteColumn::Growth, "GROWTH", 8, 5),
        Column::number(SiteColumn::Live, metrics::name(Metric::LeakedBytes, remains), 8, 6),
        Column::number(SiteColumn::Peak, "AT PEAK", 8, 7),
        Column::number(SiteColumn::Allocations, "ALLOCS", 6, 4),
        Column::number(SiteColumn::Temporary, "TEMP", 5, 1),
        Column::text(SiteColumn::Trend, "TREND", if width >= 110 { 16 } else { 8 }, 2),
        Column::text(SiteColumn::Site, "SITE", site_width, 9).stretching().rising(),
    ];
    if data.recording.has_scans() {
        columns.insert(2, Column::number(SiteColumn::Lost, "LOST", 8, 8));
    }
    // From the run's start, the change is just what is live.
    if state.clock.selected().start > 0 || state.sites.order.by == SiteColumn::Change {
        columns.insert(0, Column::number(SiteColumn::Change, "CHANGE", 9, 8));
    }
    columns
}

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let table = data.site_table(state)?;
    if let Some(reason) = why_none(state, data)? {
        return explain(canvas, area, reason);
    }
    if table.len() == 0 {
        return explain(canvas, area, "Nothing was allocated or held in this scope.");
    }
    let notes = data.notes(state).unwrap_or_default();
    let stacks = notes.iter().flat_map(|note| &note.finding).flat_map(|finding| &finding.stacks);
    let flagged: FxHashSet<_> = stacks.filter_map(|stack| table.row_of(*stack)).collect();
    let (order, whole) = (state.sites.order, state.whole_names);
    state.sites.list.index = table.selected_row(state);

    let columns = columns(state, data, data.remains(state), area.width);
    Table::new(&columns, table.len()).sorted(order).draw(
        canvas,
        area,
        &mut state.sites.list,
        |row, column, cells| {
            let Some((group, counters)) = table.get(row) else { return Line::default() };
            match column {
                SiteColumn::Change => signed(table.change_bytes(row), units::size),
                SiteColumn::Growth => signed(group.growth, |rate| format!("{}/s", units::short_size(rate))),
                SiteColumn::Live => amount(Some(counters.live_bytes), units::size),
                SiteColumn::Lost => amount(table.lost_bytes(row), units::size),
                SiteColumn::Peak => amount(Some(counters.peak_bytes), units::size),
                SiteColumn::Allocations => amount(Some(counters.allocations), units::count),
                SiteColumn::Temporary => amount(Some(counters.temporary), units::count),
                SiteColumn::Trend => {
                    let ink = if group.growth > 0 { Ink::Bad } else { Ink::Heap };
                    ink.line(sparkline(&resample(&group.trend, cells.into())))
                }
                SiteColumn::Site => {
                    let mark = Ink::Warning.span(if flagged.contains(&row) { "! " } else { "" });
                    site_line(mark, &data.line_label(&data.recording, &group.stacks, whole), cells)
                }
            }
        },
    );
    Ok(())
}

/// Why the recording has no sites of the heap in this scope, whatever was allocated.
pub(super) fn why_none(state: &State, data: &Data) -> Answer<Option<&'static str>> {
    Ok(match data.recording.header().mode {
        _ if !data.usage(&state.scope(), Memory::Heap)?.seen => {
            Some("The heap could not be seen here. Press ! for the reason.")
        }
        Mode::Counts => Some("No sites: --mode counts left stacks and sizes out."),
        Mode::Sizes => Some("No sites: --mode sizes left stacks out."),
        Mode::Stacks => None,
    })
}

/// The highest value under each of `cells`.
fn resample(values: &[u8], cells: usize) -> Vec<u64> {
    let edge = |cell: usize| cell * values.len() / cells;
    let under = |cell| values.iter().take(edge(cell + 1).max(edge(cell) + 1)).skip(edge(cell)).copied().max();
    (0..cells).filter_map(under).map(u64::from).collect()
}
