//! The Timeline tab's chart of memory in parts, with the selected site in its heap and the limit above it.

use std::cmp::Reverse;

use heaplapse_analysis::MemoryPoint;
use heaplapse_format::extras::{Part, Parts};
use heaplapse_text::units;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::amount;
use super::strips::{self, Band};
use crate::state::State;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;
use crate::widgets::stack::Look;

/// The limit is drawn unless it is so many times the highest memory, and would flatten the chart.
const MOST_SQUASHED: u64 = 3;
const SITE: Look = Look { ink: Ink::Site, glyph: '█' };

fn look(part: Part) -> Look {
    let (ink, glyph) = match part {
        Part::Heap => (Ink::Heap, '░'),
        Part::Allocator => (Ink::Resident, '+'),
        Part::Mappings => (Ink::Mapped, 'm'),
        Part::Files => (Ink::Read, 'f'),
        Part::Shared => (Ink::Written, 's'),
        Part::Stacks => (Ink::Stacks, 't'),
        _ => (Ink::Faint, '.'),
    };
    Look { ink, glyph }
}

pub(super) struct MemoryChart<'a> {
    /// One for each cell.
    pub(super) points: &'a [MemoryPoint],
    pub(super) limit: Option<u64>,
}

impl MemoryChart<'_> {
    pub(super) fn highest(&self) -> u64 {
        self.points.iter().map(|point| point.parts.total()).max().unwrap_or(0)
    }

    /// The top of the chart.
    pub(super) fn top(&self) -> u64 {
        self.highest().max(self.drawn_limit().unwrap_or(0))
    }

    fn drawn_limit(&self) -> Option<u64> {
        self.limit.filter(|limit| limit / MOST_SQUASHED <= self.highest())
    }

    /// `held` is what the selected site has under each cell.
    pub(super) fn draw(&self, canvas: &mut Canvas, band: &Band, state: &State, held: Option<&[u64]>) {
        let plot = band.plot(state, self.top());
        plot.size_axis(canvas, band.gutter);
        for (column, point) in (0..plot.area.width).zip(self.points) {
            let mut parts = point.parts;
            let site = held
                .and_then(|held| held.get(usize::from(column)))
                .map_or(0, |&bytes| bytes.min(parts[Part::Heap]));
            parts[Part::Heap] -= site;
            let layers =
                [(SITE, site)].into_iter().chain(parts.iter().map(|(part, bytes)| (look(part), bytes)));
            plot.stack(canvas, column, &layers.collect::<Vec<_>>());
        }
        if let Some(limit) = self.drawn_limit() {
            plot.line(canvas, &vec![Some(limit); self.points.len()], Ink::Bad);
        }
        band.finish(canvas, state, &plot);
    }

    /// The sum, the limit and as many of the largest parts as fit, which are in the chart's order.
    pub(super) fn legend(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        state: &State,
        now: Parts,
        site: Option<u64>,
    ) {
        let colour = canvas.theme.colour;
        let size = |bytes| amount(Some(bytes), units::size);
        let key = |look: Look, name: &str, bytes| {
            let glyph = if colour { '■' } else { look.glyph };
            (look.ink.span(format!("{glyph} ")) + Ink::Plain.span(name), size(bytes))
        };
        let mut keys = vec![(Ink::Strong.line("memory"), size(now.total()))];
        keys.extend(self.limit.map(|limit| (Ink::Bad.span("─ ") + Ink::Plain.span("limit"), size(limit))));
        let mut parts: Vec<_> = now.iter().filter(|&(_, bytes)| bytes != 0).collect();
        parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let room = usize::from(area.height).saturating_sub(keys.len());
        parts.truncate(room.saturating_sub(usize::from(site.is_some() && room > 1)));
        parts.sort_by_key(|&(part, _)| Reverse(part));
        keys.extend(parts.into_iter().map(|(part, bytes)| key(look(part), part.name(), bytes)));
        keys.extend(site.map(|bytes| key(SITE, "site", bytes)));
        if keys.len() < area.height.into() {
            let highest = if state.clock.is_zoomed() { "highest in view" } else { "highest" };
            let moment = if state.clock.moment().is_some() { "at the cursor" } else { highest };
            keys.insert(0, (Ink::Faint.line(moment), Line::default()));
        }
        for (row, (name, value)) in area.rows().zip(keys) {
            strips::key(canvas, row, name, value);
        }
    }
}
