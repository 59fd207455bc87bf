//! The Timeline tab's chart: memory in parts, or else the heap and other memory, with the selected site and rates.

use std::ops::Range;

use heaplapse_analysis::{Memory, Point};
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::memory_chart::MemoryChart;
use super::strips::{self, Band, series};
use super::{amount, marks};
use crate::data::series::{rate, show_rate};
use crate::data::{Answer, Data};
use crate::state::State;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;

const GUTTER: u16 = 8;
const LEGEND: u16 = 19;
/// The parts of memory have longer names.
const WIDE_LEGEND: u16 = 23;
/// Other memory shares the heap's chart if it runs above it, but no more than this many times.
const MOST_SQUASHED: u64 = 2;

/// Memory other than the heap.
struct Level {
    name: &'static str,
    ink: Ink,
    bytes: fn(&Point) -> Option<u64>,
}

const LEVELS: [Level; 2] = [
    Level { name: "RSS", ink: Ink::Resident, bytes: |point| point.rss_bytes },
    Level { name: "mapped", ink: Ink::Mapped, bytes: |point| Some(point.mapped_bytes) },
];

/// Something that is shown for each second.
struct Rate {
    name: &'static str,
    ink: Ink,
    amount: fn(&Point) -> u64,
    unit: fn(u64) -> String,
}

const ALLOCATIONS: Rate =
    Rate { name: "allocs", ink: Ink::Rate, amount: |point| point.allocations, unit: units::count };
const IO: Rate =
    Rate { name: "I/O", ink: Ink::Read, amount: |point| point.io.total().bytes(), unit: units::size };

/// A row of its own below the heap.
enum Strip {
    Level(Level),
    Rate(Rate),
}

pub(super) fn band(area: Rect, data: &Data) -> Band {
    let legend = if data.recording.has_memory() { WIDE_LEGEND } else { LEGEND };
    Band::new(area, GUTTER, if area.width >= 70 { legend } else { 1 })
}

/// Only the site and the legend depend on the range and the cursor, so the chart stays while those move.
pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) -> Answer<()> {
    let memory = data.memory_timeline(state)?;
    if memory.is_empty() {
        return draw_heap(canvas, area, state, data);
    }
    draw_memory(canvas, area, state, data, &MemoryChart { points: &memory, limit: data.limit(state)? })
}

/// The heap gets rows of its own where the parts don't show its shape: it is a sliver of them, or is not resident.
fn draw_memory(
    canvas: &mut Canvas,
    area: Rect,
    state: &State,
    data: &Data,
    memory: &MemoryChart,
) -> Answer<()> {
    let (band, points) = (band(area, data), data.timeline(state)?);
    let is_unseen = data.usage(&state.scope(), Memory::Heap).is_ok_and(|usage| !usage.seen);
    let heap = series(&points, |point| point.peak_bytes);
    let heap_top = heap.iter().copied().max().unwrap_or(0);
    let is_apart = !is_unseen
        && !(memory.top() / 3..=memory.highest().saturating_add(memory.highest() / 8)).contains(&heap_top);
    let heap_rows = if is_apart { (area.height / 4).max(1) } else { 0 };
    let mut strips = rates(data, is_unseen);
    strips.truncate(area.height.saturating_sub(6 + heap_rows).into());
    let [chart, axis, own, below] =
        Layout::vertical([Fill(1), Length(1), Length(heap_rows), Length(strips.len() as u16)]).areas(area);
    let (chart, own) = (band.within(chart), band.within(own));

    let held = held_by_site(state, data).unwrap_or(None);
    memory.draw(canvas, &chart, state, held.as_deref().filter(|_| !is_apart));
    band.within(axis).time_axis(canvas, state, data);
    if is_apart {
        own.marked_strip(canvas, state, "live", &heap, held.as_deref(), Ink::Heap);
    }
    for (strip, row) in strips.iter().zip(below.rows()) {
        strip.draw(canvas, &band.within(row), state, &points);
    }
    canvas.part(band.legend, |canvas| {
        let scope = state.scope_of(described(state));
        let (now, site) = (data.as_one_point(&scope)?, site_bytes(state, data)?);
        memory.legend(canvas, chart.legend, state, data.highest_memory(&scope)?, site.filter(|_| !is_apart));
        let live = if state.clock.moment().is_some() { now.live_bytes } else { now.peak_bytes };
        let keys = [(Ink::Heap, "live heap", Some(live)), (Ink::Site, "site", site)];
        for (row, (ink, name, bytes)) in own.legend.rows().zip(keys.into_iter().filter(|key| key.2.is_some()))
        {
            strips::key(canvas, row, ink.line(name), amount(bytes, units::size));
        }
        for (strip, row) in strips.iter().zip(below.rows()) {
            strip.key(canvas, &band.within(row), state, &now);
        }
        Ok(())
    });
    Ok(())
}

fn rates(data: &Data, is_heap_unseen: bool) -> Vec<Strip> {
    let rates = [(ALLOCATIONS, !is_heap_unseen), (IO, data.recording.header().measured.io)];
    rates.into_iter().filter(|(_, is_measured)| *is_measured).map(|(rate, _)| Strip::Rate(rate)).collect()
}

fn draw_heap(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) -> Answer<()> {
    let band = band(area, data);
    let points = data.timeline(state)?;
    let is_unseen = data.usage(&state.scope(), Memory::Heap).is_ok_and(|usage| !usage.seen);
    let heap = series(&points, |point| point.peak_bytes);
    let heap_top = heap.iter().copied().max().unwrap_or(0);

    let (mut lines, mut strips, mut top) = (Vec::new(), Vec::new(), heap_top);
    for level in LEVELS {
        let Some(highest @ 1..) = points.iter().filter_map(level.bytes).max() else { continue };
        if is_unseen || (heap_top..=heap_top.saturating_mul(MOST_SQUASHED)).contains(&highest) {
            top = top.max(highest);
            lines.push(level);
        } else {
            strips.push(Strip::Level(level));
        }
    }
    strips.extend(rates(data, is_unseen));
    strips.truncate(area.height.saturating_sub(5).into());
    let [chart, axis, below] =
        Layout::vertical([Fill(1), Length(1), Length(strips.len() as u16)]).areas(area);

    let chart = band.within(chart);
    let plot = chart.plot(state, top);
    let held = held_by_site(state, data).unwrap_or(None);
    plot.size_axis(canvas, chart.gutter);
    plot.fill(canvas, &heap, held.as_deref(), Ink::Heap);
    for level in &lines {
        plot.line(canvas, &points.iter().map(level.bytes).collect::<Vec<_>>(), level.ink);
    }
    marks::on_plot(canvas, &plot, state);
    chart.finish(canvas, state, &plot);
    band.within(axis).time_axis(canvas, state, data);

    for (strip, row) in strips.iter().zip(below.rows()) {
        strip.draw(canvas, &band.within(row), state, &points);
    }

    canvas.part(band.legend, |canvas| {
        let now = data.as_one_point(&state.scope_of(described(state)))?;
        for (strip, row) in strips.iter().zip(below.rows()) {
            strip.key(canvas, &band.within(row), state, &now);
        }
        legend(canvas, chart.legend, state, data, &now, &lines)
    });
    Ok(())
}

/// The intervals that the legend is about: the cursor's, or what shows of the scope, or else the window.
fn described(state: &State) -> Range<u64> {
    let (window, selected) = (state.clock.window(), state.clock.selected());
    let shown = window.start.max(selected.start)..window.end.min(selected.end);
    match state.clock.moment() {
        Some(cursor) => cursor..cursor + 1,
        None if shown.is_empty() => window,
        None => shown,
    }
}

/// The most that the selected site held under each cell.
fn held_by_site(state: &State, data: &Data) -> Answer<Option<Vec<u64>>> {
    if !data.has_stacks() {
        return Ok(None);
    }
    let groups = data.groups(&state.scope())?;
    let picked = state.sites.picked.and_then(|stack| groups.of(stack));
    let group = match picked {
        Some(group) => Some(group),
        None => data.site_table(state)?.get(0).and_then(|(first, _)| groups.of(first.stacks[0])),
    };
    let Some(group) = group else { return Ok(None) };
    let mut held = data.site_timeline(state, &group.stacks)?;
    let usage = data.usage(&state.scope(), Memory::Heap)?;
    if usage.processes.len() == 1 {
        // The one moment between intervals' ends at which a site's share is known.
        for cell in state.clock.cells(state.clock.ending_at(usage.peak_ns)).map(usize::from) {
            held[cell] = held[cell].max(group.peak_bytes);
        }
    }
    Ok(Some(held))
}

/// What the legend says of the selected site.
fn site_bytes(state: &State, data: &Data) -> Answer<Option<u64>> {
    let Some(held) = held_by_site(state, data)? else { return Ok(None) };
    Ok(match state.clock.moment() {
        Some(_) => data.site_table(state)?.selected(state).map(|(_, counters)| counters.live_bytes),
        None => state.clock.cells(described(state)).map(|cell| held[usize::from(cell)]).max(),
    })
}

fn legend(
    canvas: &mut Canvas,
    area: Rect,
    state: &State,
    data: &Data,
    now: &Point,
    lines: &[Level],
) -> Answer<()> {
    let held = held_by_site(state, data)?;
    let at_cursor = state.clock.moment().is_some();
    let seen = data.usage(&state.scope(), Memory::Heap)?.seen;
    let name = |glyph, ink: Ink, name| ink.span(glyph) + Ink::Plain.span(name);
    let size = |bytes| amount(bytes, units::size);

    let heap_glyph = if canvas.theme.colour || held.is_none() { "■ " } else { "░ " };
    let heap = if at_cursor { now.live_bytes } else { now.peak_bytes };
    let mut keys = vec![(name(heap_glyph, Ink::Heap, "heap"), size(seen.then_some(heap)))];
    if now.peak_bytes > heap.saturating_add(heap / 10) {
        keys.push((Ink::Faint.line("  up to"), size(Some(now.peak_bytes))));
    }
    if held.is_some() {
        keys.push((name("■ ", Ink::Site, "site"), size(site_bytes(state, data)?)));
    }
    keys.extend(lines.iter().map(|level| (name("─ ", level.ink, level.name), size((level.bytes)(now)))));
    if keys.len() < area.height.into() {
        let highest = if state.clock.is_zoomed() { "highest in view" } else { "highest" };
        keys.insert(0, (Ink::Faint.line(if at_cursor { "at the cursor" } else { highest }), Line::default()));
    }
    for (row, (name, value)) in area.rows().zip(keys) {
        strips::key(canvas, row, name, value);
    }
    Ok(())
}

impl Strip {
    fn draw(&self, canvas: &mut Canvas, band: &Band, state: &State, points: &[Point]) {
        let (name, ink, values) = match self {
            Self::Level(level) => {
                (level.name, level.ink, series(points, |point| (level.bytes)(point).unwrap_or(0)))
            }
            Self::Rate(of) => (of.name, of.ink, series(points, |point| rate(point, (of.amount)(point)))),
        };
        band.strip(canvas, state, name, &values, ink);
    }

    fn key(&self, canvas: &mut Canvas, band: &Band, state: &State, now: &Point) {
        let (summary, value) = match self {
            Self::Level(level) => ("max", amount((level.bytes)(now), units::size)),
            Self::Rate(of) => {
                ("mean", amount(Some(rate(now, (of.amount)(now))), |rate| show_rate(rate, of.unit)))
            }
        };
        let summary = if state.clock.moment().is_some() { "" } else { summary };
        band.strip_key(canvas, Ink::Faint.line(summary), value);
    }
}
