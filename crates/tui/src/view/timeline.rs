//! The first screen: memory over time, the sites, and what looks wrong.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::{frame, heap_chart, notes, sites};
use crate::data::{Answer, Data};
use crate::state::State;
use crate::widgets::canvas::Canvas;

/// From this many rows on, the selected site's stack and source get a panel.
const TALL: u16 = 30;

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let height = area.height;
    // Asked before the sites, which take longer.
    state.clock.columns = heap_chart::band(area, data).plot.width;
    _ = data.timeline(state);
    if canvas.earlier.is_some() {
        // Without these, the parts would lie elsewhere than in the earlier frame.
        data.groups(&state.scope())?;
        data.notes(state)?;
    }
    // What takes long to count is many.
    let count = data.groups(&state.scope()).map_or(usize::MAX, |groups| groups.len());
    let sites = if data.has_stacks() { count } else { 0 };
    let area = notes::draw_first(canvas, area, u16::from(count < 6), state, data).unwrap_or(area);
    let area = notes::draw_missed_spike(canvas, area, state, data).unwrap_or(area);

    let detail_rows = match height {
        _ if sites == 0 => 0,
        TALL.. => height / 5 + 1,
        16.. => 1,
        _ => 0,
    };
    let table_rows = if data.has_stacks() { sites.clamp(3, height.into()) as u16 + 1 } else { 3 };
    // Few sites leave more room for the chart.
    let spare = area.height.saturating_sub(detail_rows + table_rows);
    let chart_rows = (height * 9 / 20).max(5).max(spare.min(height * 3 / 5));
    let [chart, _, below] =
        Layout::vertical([Length(chart_rows), Length((height >= TALL).into()), Fill(1)]).areas(area);

    canvas.part(chart, |canvas| heap_chart::draw(canvas, chart, state, data));
    canvas.part(below, |canvas| {
        let [rows, detail] = Layout::vertical([Fill(1), Length(detail_rows)]).areas(below);
        sites::draw(canvas, rows, state, data)?;
        if let Some((group, _)) = data.site_table(state)?.selected(state) {
            frame::site(canvas, detail, data, &data.recording, &group.stacks, state.whole_names);
        }
        Ok(())
    });
    Ok(())
}
