//! The three rows on top of every tab: the run, the tabs and the scope.

use heaplapse_analysis::{Memory, ThreadChoice, Usage};
use heaplapse_text::units::{self, moment};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use crate::data::{Data, News};
use crate::keymap::Action;
use crate::state::{self, State, Target, Work};
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) {
    let [first, second, third] = Layout::vertical([1, 1, 1]).areas(area);
    run(canvas, inset(first, 1), state, data);
    let rest = tabs(canvas, second, state, data);
    badge(canvas, rest, state, data);
    canvas.fill(third, '─', Ink::Rule);
    let rest = canvas.line(third, (place(state, data) + Ink::Rule.span("─")).right_aligned());
    canvas.rule(rest, scope(state, data, rest.width.saturating_sub(4)));
    canvas.target(rest, Target::Key(Action::Choose));
}

fn run(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) {
    let recording = &data.recording;
    let status = match (recording.complete(), data.news) {
        (true, _) if recording.ended_out_of_memory() => Ink::Bad.line(recording.ending()),
        (true, _) => super::ending(recording.exit()),
        _ if data.is_damaged() => Ink::Bad.line("damaged"),
        (false, News::Fresh) => Ink::Good.line("● live"),
        (false, News::Silent { seconds }) => {
            let silence = if seconds < 60 { format!("{seconds}s") } else { format!("{}m", seconds / 60) };
            Ink::Warning.line(format!("no news for {silence}"))
        }
        (false, News::Never) => Ink::Warning.line("unfinished"),
    };
    let mut facts = vec![(Ink::Plain.line(units::time(recording.duration_ns())), 6), (status, 8)];
    if data.recording.has_memory()
        && let Ok(Some(peak)) = data.footprint(&state.scope()).map(|footprint| footprint.peak)
    {
        facts.push((Ink::Faint.span("memory ") + Ink::Strong.span(units::size(peak.bytes())), 7));
    }
    if let Ok(usage) = data.usage(&state.scope(), Memory::Heap) {
        facts.extend(totals(&usage, state, data, area.width));
    }
    if let Some(limit) = recording.limit(&state.scope()) {
        facts.push((Ink::Faint.span("limit ") + Ink::Plain.span(units::size(limit.bytes)), 7));
    }
    let title = data.title.clone().unwrap_or_else(|| text::brief_command(&recording.header().command));
    let facts = text::join_fitting(facts, "   ", area.width.saturating_sub(text::width(&title).min(20) + 3));
    let title = text::cut_end(&title, area.width.saturating_sub(text::line_width(&facts) + 3));
    let rest = canvas.line(area, Ink::Strong.span(title + "   "));
    canvas.line(rest, facts);
}

/// The scope's figures, each with its rank.
fn totals(usage: &Usage, state: &State, data: &Data, cells: u16) -> Vec<(Line<'static>, u8)> {
    let mut facts = Vec::new();
    if usage.seen {
        let mut peak = Ink::Faint.span("peak ") + Ink::Strong.span(units::size(usage.totals.peak_bytes));
        if cells >= 90 {
            peak += Ink::Faint.span(format!(" at {}", units::time(usage.peak_ns)));
        }
        peak += Ink::Faint.span(super::peak_caveat(&state.scope()));
        let noun = if usage.totals.allocations == 1 { " allocation" } else { " allocations" };
        let allocations = Ink::Plain.span(units::count(usage.totals.allocations)) + Ink::Faint.span(noun);
        facts.extend([(peak, 9), (allocations, 5)]);
    } else if !data.recording.processes().is_empty() {
        facts.push((Ink::Warning.line("heap not seen"), 9));
    }
    if usage.processes.len() > 1 {
        facts.push((Ink::Plain.span(usage.processes.len().to_string()) + Ink::Faint.span(" processes"), 3));
    }
    facts
}

/// Returns what is left of the row.
fn tabs(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) -> Rect {
    let mut rest = area;
    for &tab in data.tabs() {
        let (number, title) = (format!(" {} ", tab as usize + 1), format!("{} ", tab.title()));
        let name = match tab == state.tab {
            true => Ink::Selected.line(number + &title),
            false if area.width < 60 => Ink::Key.line(number),
            false => Ink::Key.span(number) + Ink::Plain.span(title),
        };
        rest = canvas.button(rest, name, Action::Show(tab));
    }
    rest
}

/// How many findings and warnings there are, in the longest wording that fits.
fn badge(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) {
    let Ok(notes) = data.notes(state) else { return };
    let found = notes.iter().filter(|note| note.finding.is_some()).count();
    let warned = notes.len() - found;
    let findings = units::counted(found, "finding", "findings");
    let warnings = units::counted(warned, "warning", "warnings");
    let mut wordings = match (found, warned) {
        (0, 0) => return,
        (_, 0) => vec![findings],
        (0, _) => vec![warnings],
        _ => vec![format!("{findings}, {warnings}"), format!("{findings}, {warned} more")],
    };
    wordings.push(units::counted(notes.len(), "note", "notes"));
    let mut badges = wordings.iter().map(|wording| Ink::Warning.line(format!("! {wording} ")));
    if let Some(badge) = badges.find(|badge| text::line_width(badge) <= area.width) {
        canvas.button(area, badge.right_aligned(), Action::Notes);
    }
}

/// The parts that narrow anything stand out, and are the last to be left out.
fn scope(state: &State, data: &Data, cells: u16) -> Line<'static> {
    let (scope, mut narrowed) = (state.scope(), Vec::new());
    if scope.has_time_range() {
        let span = data.recording.span_ns(&scope);
        let end = if scope.to_ns.is_some() { moment(span.end) } else { "end".into() };
        narrowed.push(format!("{}–{end}", moment(span.start)));
        let selected = state.clock.selected();
        let label = |boundary| state.clock.marks.exactly_at(boundary).map(|mark| &mark.label);
        narrowed.extend(match (label(selected.start), label(selected.end)) {
            (Some(from), Some(to)) => Some(format!("{from} → {to}")),
            (Some(from), None) => Some(format!("after {from}")),
            (None, to) => to.map(|to| format!("before {to}")),
        });
    }
    narrowed.extend(scope.host.iter().map(|host| format!("host {host}")));
    narrowed.extend(scope.labels.iter().map(|(key, value)| format!("{key}={value}")));
    narrowed.extend(scope.pid.map(|pid| format!("pid {pid}")));
    narrowed.extend(scope.thread.as_ref().map(|choice| {
        let (thread, typed) = match choice {
            ThreadChoice::Id(id) => (data.recording.threads().get(id.index()), ""),
            ThreadChoice::NameOrTid(typed) => {
                let tid = typed.parse().ok();
                (data.recording.threads().iter().rfind(|thread| Some(thread.tid) == tid), typed.as_str())
            }
        };
        thread.map_or_else(
            || format!("thread {typed}"),
            |thread| format!("thread {} {}", thread.tid, thread.name),
        )
    }));
    narrowed.extend(scope.filter.as_ref().map(|filter| format!("/{}/", state::as_typed(filter))));

    let mut parts = vec![(Ink::Faint.line("scope"), 1)];
    if !scope.has_time_range() {
        parts.push((Ink::Plain.line("whole run"), 2));
    }
    let needed =
        narrowed.iter().fold(0u16, |sum, part| sum.saturating_add(text::width(part)).saturating_add(4));
    let each = if needed > cells { (cells / narrowed.len().max(1) as u16).saturating_sub(4) } else { cells };
    parts.extend(
        narrowed.iter().map(|part| (Ink::Chip.line(format!(" {} ", text::cut_middle(part, each))), 9)),
    );
    if scope.thread.is_none() {
        parts.push((Ink::Plain.line("all threads"), 0));
    }
    text::join_fitting(parts, "  ", cells)
}

/// Where the viewer is in time, and whether figures are still missing.
fn place(state: &State, data: &Data) -> Line<'static> {
    let (clock, mut line) = (&state.clock, Line::default());
    if data.is_waiting() {
        line += Ink::Warning.span(match state.work {
            Some(Work { percent: Some(percent), .. }) => format!(" working… {percent}% "),
            Some(Work { seconds: seconds @ 1.., .. }) => format!(" working… {seconds}s "),
            _ => " working… ".into(),
        });
    }
    if let Some(coarse) = data.recording.coarse() {
        line += Ink::Faint.span(format!(" coarse until {} ", units::time(coarse.until_ns)));
    }
    if clock.is_zoomed() {
        line += Ink::Faint.span(" zoomed ");
    }
    if clock.is_playing() {
        line += Ink::Good.span(format!(" ▶ {} ", clock.speed_text()));
    }
    if clock.moment().is_some() {
        line += Ink::Faint.span(" at ");
        line += Ink::Strong.span(moment(data.recording.span_ns(&state.moment()).end) + " ");
    }
    line
}
