//! Draws the state. Each panel has a file, and changes nothing but how far it is scrolled.
//!
//! A panel gives up with `?` where an answer is missing, and the nearest [`Canvas::part`] then stands in for it.

mod about;
mod chooser;
mod diff;
mod footer;
mod frame;
pub(crate) mod functions;
mod header;
mod heap_chart;
mod help;
mod holders;
pub(crate) mod io;
mod lifetimes;
mod marks;
mod memory_chart;
mod notes;
mod popup;
pub(crate) mod sites;
mod sizes;
mod source;
mod stacks;
mod strips;
pub(crate) mod threads;
mod timeline;
pub(crate) mod workers;

use heaplapse_analysis::Scope;
use heaplapse_format::Exit;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use crate::data::calltree::Label;
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{Overlay, State, Tab};
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;

const SMALLEST: (u16, u16) = (50, 14);
const UNKNOWN: &str = "n/a";

pub(crate) fn draw(canvas: &mut Canvas, state: &mut State, data: &Data) {
    let screen = canvas.area();
    if screen.width < SMALLEST.0 || screen.height < SMALLEST.1 {
        let (width, height) = SMALLEST;
        return canvas.notice(
            screen,
            &format!("Please make this window at least {width}x{height}, or press q to quit."),
        );
    }
    if let Some(cause) = data.failure() {
        return canvas
            .notice(screen, &format!("The recording can no longer be read: {cause}. Press q to quit."));
    }
    let [top, body, bottom] = Layout::vertical([Length(3), Fill(1), Length(1)]).areas(screen);
    canvas.part(body, |canvas| tab(canvas, body, state, data));
    header::draw(canvas, top, state, data);
    footer::draw(canvas, bottom, state, data);
    if overlay(canvas, state, data).is_err() {
        let area = popup::open(canvas, "Please wait", popup::width(canvas, 60), 3);
        canvas.say_working(area);
    }
}

fn tab(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    match (state.tab, &*data.why_empty(state)?) {
        (Tab::Diff, _) => diff::draw(canvas, area, state, data),
        _ if data.awaits_first_process() => {
            explain(canvas, area, "Nothing is written yet. This view follows the recording as it grows.")
        }
        (_, Some(reason)) => {
            let advice = if state.narrowing.is_everything() { "" } else { " Esc widens the scope." };
            explain(canvas, area, &format!("Nothing to show: {reason}.{advice}"))
        }
        (Tab::Timeline, _) => timeline::draw(canvas, area, state, data),
        (Tab::Stacks, _) => stacks::draw(canvas, area, state, data),
        (Tab::Sizes, _) => sizes::draw(canvas, area, state, data),
        (Tab::Io, _) => io::draw(canvas, area, state, data),
        (Tab::Threads, _) => threads::draw(canvas, area, state, data),
    }
}

fn overlay(canvas: &mut Canvas, state: &mut State, data: &Data) -> Answer<()> {
    match state.overlay.clone() {
        Some(Overlay::Help) => help::draw(canvas, state),
        Some(Overlay::About) => about::draw(canvas, state, data)?,
        Some(Overlay::Notes) => notes::draw_all(canvas, state, data)?,
        Some(Overlay::Chooser(typed)) => chooser::draw(canvas, state, data, &typed),
        None => {}
    }
    Ok(())
}

/// Ends a panel that has nothing to show, with the reason.
fn explain(canvas: &mut Canvas, area: Rect, reason: &str) -> Answer<()> {
    canvas.notice(area, reason);
    Ok(())
}

/// `lead`, then a function and its place, within `cells`. A line is worth a part of the name, and a module or an allocator is not.
fn site_line(lead: impl Into<Line<'static>>, label: &Label, cells: u16) -> Line<'static> {
    let lead = lead.into();
    let cells = cells.saturating_sub(text::line_width(&lead));
    let (name, place) = (text::width(&label.name), text::width(&label.place));
    let kept = if label.line.is_some() { name.min(cells / 5 * 3) } else { name };
    let room = cells.saturating_sub(kept.saturating_add(2));
    let shows_place = (1..=room).contains(&place) || room >= 12 && label.line.is_some();
    let place =
        if shows_place { format!("  {}", text::cut_start(&label.place, room)) } else { String::new() };
    let name = text::cut_middle(&label.name, cells.saturating_sub(text::width(&place)));
    let ink = if label.folds { Ink::Faint } else { Ink::Plain };
    let fits = text::width(&name) + text::width(&place) + text::width(&label.allocator) <= cells;
    lead + ink.span(name) + Ink::Faint.span(place + if fits { &label.allocator } else { "" })
}

/// Follows a peak, which a range, thread or filter keeps from being the true one.
fn peak_caveat(scope: &Scope) -> &'static str {
    if scope.has_true_peaks() { "" } else { " (at intervals' ends)" }
}

/// Zero recedes, so that the eye finds what is there.
fn amount(value: Option<u64>, show: impl Fn(u64) -> String) -> Line<'static> {
    match value {
        None => Ink::Faint.line(UNKNOWN),
        Some(0) => Ink::Faint.line("0"),
        Some(value) => Ink::Plain.line(show(value)),
    }
}

fn signed(change: i64, show: impl Fn(u64) -> String) -> Line<'static> {
    match change.signum() {
        0 => Ink::Faint.line("–"),
        1 => Ink::Bad.line(format!("+{}", show(change.unsigned_abs()))),
        _ => Ink::Good.line(format!("-{}", show(change.unsigned_abs()))),
    }
}

fn ending(exit: Exit) -> Line<'static> {
    let ink = match exit {
        Exit::Exec => return Ink::Faint.line("replaced by exec"),
        Exit::Code(0) => Ink::Good,
        Exit::Code(_) | Exit::Signal(_) => Ink::Bad,
        Exit::StillRunning | Exit::Unwatched => Ink::Plain,
        Exit::Unknown => Ink::Faint,
    };
    ink.line(heaplapse_analysis::text::ending(exit))
}

/// The views that `o` goes through, with the current one marked. Returns what is left of the row.
fn panes(canvas: &mut Canvas, area: Rect, names: &[&str], current: usize) -> Rect {
    let mut rest = canvas.line(area, Ink::Key.span(" o "));
    for (index, name) in names.iter().enumerate() {
        let name = match index == current {
            true => Ink::Strong.span(format!("[{name}]")),
            false => Ink::Faint.span(format!(" {name} ")),
        };
        rest = canvas.button(rest, name, Action::Pane(index));
    }
    rest
}

/// A setting, after the key that changes it. Returns what is left of the row.
fn switch(canvas: &mut Canvas, area: Rect, key: &str, value: &str, action: Action) -> Rect {
    canvas.button(area, Ink::Key.span(format!("   {key} ")) + Ink::Strong.span(value), action)
}

/// A row for [`panes`] and switches, and the rest of `area`.
fn below_switches(area: Rect) -> [Rect; 2] {
    Layout::vertical([Length(1), Fill(1)]).areas(area)
}
