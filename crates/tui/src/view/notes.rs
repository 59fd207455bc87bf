//! Findings and warnings: the first of each on the first screen, and all of them in a box.

use heaplapse_analysis::{Memory, Usage};
use heaplapse_format::WarningKind;
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{explain, popup};
use crate::data::notes::Note;
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{List, State, Target};
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::table::selectable;

/// A note after its heading, wrapped into at most `most` lines.
fn lines(note: &Note, heading: &str, cells: u16, most: usize) -> Vec<Line<'static>> {
    let wrapped = text::wrap(&format!("{heading} {}", note.message), cells.saturating_sub(2));
    let line = |index: usize| {
        let line = if index + 1 == most { wrapped[index..].join(" ") } else { wrapped[index].clone() };
        match line.strip_prefix(heading) {
            Some(rest) if index == 0 => Ink::Warning.span(format!("! {heading}")) + Ink::Plain.span(rest),
            _ => Ink::Plain.line(format!("  {line}")),
        }
    };
    (0..wrapped.len().min(most)).map(line).collect()
}

fn heading(note: &Note) -> String {
    if note.finding.is_some() { format!("{}:", note.kind) } else { "warning:".into() }
}

/// Writes `lines` at the foot of `area`, and returns the rows above them.
pub(super) fn at_foot(canvas: &mut Canvas, area: Rect, lines: Vec<Line>, click: Option<Action>) -> Rect {
    let [above, foot] = Layout::vertical([Fill(1), Length(lines.len() as u16)]).areas(area);
    canvas.lines(inset(foot, 1), lines);
    if let Some(action) = click {
        canvas.target(foot, Target::Key(action));
    }
    above
}

/// Takes the rows that it needs from the foot of `area`, and more if there are `spare` ones. Returns the rest.
pub(super) fn draw_first(
    canvas: &mut Canvas,
    mut area: Rect,
    spare: u16,
    state: &State,
    data: &Data,
) -> Answer<Rect> {
    let notes = data.notes(state)?;
    let findings = notes.iter().filter(|note| note.finding.is_some()).count();
    let most = usize::from(area.height / 10 + spare).clamp(1, 3);
    let cells = area.width.saturating_sub(2);
    let usage = data.usage(&state.scope(), Memory::Heap)?;
    if let Some(note) = notes[findings..].iter().find(|note| matters(note, &usage, data)) {
        let most = if findings == 0 { most } else { usize::from(area.height >= 20) };
        area = at_foot(canvas, area, lines(note, &heading(note), cells, most), Some(Action::Notes));
    }
    if let Some(at) = state.sites.finding.checked_rem(findings) {
        let note = &notes[at];
        let heading =
            if findings > 1 { format!("{} ({}/{findings}):", note.kind, at + 1) } else { heading(note) };
        area = at_foot(canvas, area, lines(note, &heading, cells, most), Some(Action::Next));
    }
    Ok(area)
}

/// Missing symbols earn a place on the first screen only where they cost one of the largest sites its name.
fn matters(warning: &Note, usage: &Usage, data: &Data) -> bool {
    let frames =
        usage.sites.iter().take(3).filter_map(|site| data.recording.site_frame(site.stack, &data.folding));
    let mut nameless = frames.filter(|frame| frame.function.is_none()).filter_map(|frame| frame.module);
    warning.kind != WarningKind::NoSymbols.name()
        || nameless.any(|module| warning.message.contains(text::file_name(&module.path)))
}

/// Takes a row from the foot of `area` where the chart is higher than the scope's peak, to say why.
pub(super) fn draw_missed_spike(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) -> Answer<Rect> {
    let Some(spike) = data.missed_spike(state)? else { return Ok(area) };
    let fact = Ink::Warning.span(format!("{} between intervals' ends: ", units::size(spike.bytes)));
    let line = match spike.has_sites {
        true => fact + Ink::Key.span("x") + Ink::Plain.span(" clears the scope and shows who held it."),
        false => fact + Ink::Plain.span("who held it was not recorded."),
    };
    Ok(at_foot(canvas, area, vec![line], spike.has_sites.then_some(Action::ClearScope)))
}

pub(super) fn draw_all(canvas: &mut Canvas, state: &mut State, data: &Data) -> Answer<()> {
    const TITLE: &str = "Findings and warnings";
    let (notes, width) = (data.notes(state)?, popup::width(canvas, 100));
    if notes.is_empty() {
        let area = popup::open(canvas, TITLE, width.min(60), 3);
        return explain(canvas, area, "Nothing looks wrong in this scope, and nothing was missed.");
    }
    let list = &mut state.overlay_list;
    list.scroll(notes.len(), 1);
    // Each line with its note. ratatui's list would leave out a note that is taller than the box.
    let mut rows = Vec::new();
    for (index, note) in notes.iter().enumerate() {
        if index > 0 {
            rows.push((None, Line::default()));
        }
        rows.extend(
            lines(note, &heading(note), width - 2, usize::MAX).into_iter().map(|line| (Some(index), line)),
        );
    }
    let area = popup::open(canvas, TITLE, width, rows.len());
    let is_selected = |(index, _): &(Option<usize>, Line)| *index == Some(list.index);
    let mut window = List::default();
    for row in [rows.iter().rposition(is_selected), rows.iter().position(is_selected)].into_iter().flatten() {
        window.index = row;
        window.scroll(rows.len(), area.height.into());
    }
    canvas.scrollbar(area, window.top, rows.len());
    let [area, _scrollbar] = Layout::horizontal([Fill(1), Length(1)]).areas(area);
    for (place, (index, line)) in area.rows().zip(rows.into_iter().skip(window.top)) {
        canvas.line(inset(place, 1), line);
        if let Some(index) = index {
            selectable(canvas, place, index, list);
        }
    }
    Ok(())
}
