//! The last row: a prompt, a message, or the keys that matter most here.

use ratatui::layout::Rect;

use crate::data::Data;
use crate::data::diff::DiffPane;
use crate::data::io::IoTable;
use crate::data::sizes::SizesPane;
use crate::keymap::{self, Action};
use crate::state::{Overlay, Prompt, StacksPane, State, Tab};
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};

/// Keys, a word, a rank, and what a click on them does.
type Hint = (&'static str, &'static str, u8, Action);

const CLOSE: Hint = ("Esc", "close", 9, Action::Back);

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &State, data: &Data) {
    let area = inset(area, 1);
    if let Some(prompt) = &state.prompt {
        return draw_prompt(canvas, area, prompt);
    }
    let waiting =
        state.keys_wait.then_some("The last key acts once the figures are there. Esc takes it back.");
    if let Some(message) = waiting.or(state.message.as_deref()) {
        canvas.line(area, Ink::Warning.span(message));
        return;
    }
    let hints: Vec<Hint> = match &state.overlay {
        Some(Overlay::Chooser(_)) => {
            vec![("↑↓", "move", 1, Action::Down), ("Enter", "choose", 9, Action::Enter), CLOSE]
        }
        Some(Overlay::Notes) => {
            vec![("↑↓", "move", 1, Action::Down), ("Enter", "go to the site", 9, Action::Enter), CLOSE]
        }
        Some(_) => vec![("↑↓", "scroll", 1, Action::Down), CLOSE],
        None if state.clock.anchor.is_some() => vec![
            ("←→", "move the range's end", 5, Action::Later),
            ("v", "finish", 9, Action::Range),
            ("Esc", "cancel", 9, Action::Back),
        ],
        None => keymap::bindings(state.tab).filter_map(|binding| hint(state, data, binding)).collect(),
    };
    let label = |(keys, word, ..): &Hint| Ink::Key.span(keys) + Ink::Plain.span(format!(" {word}"));
    let mut rest = area;
    for hint in text::keep_fitting(hints, 2, area.width, |hint| (text::line_width(&label(hint)), hint.2)) {
        rest = canvas.button(rest, label(&hint), hint.3);
        rest = canvas.line(rest, " ".repeat(rest.width.min(2).into()));
    }
}

/// What a key does just now, where that differs from its usual word.
fn hint(state: &State, data: &Data, binding: &keymap::Binding) -> Option<Hint> {
    let ((word, rank), action) = (binding.footer?, binding.keys.first()?.1);
    let on_stacks = state.tab == Tab::Stacks;
    let on_functions = on_stacks && state.stacks.pane == StacksPane::Functions;
    let on_holders = on_stacks && state.stacks.pane == StacksPane::Holders;
    let findings =
        || data.notes(state).unwrap_or_default().iter().filter(|note| note.finding.is_some()).count();
    let (word, rank) = match action {
        Action::Play if state.clock.is_playing() => ("pause", 9),
        Action::Slower if state.clock.is_playing() => (word, 8),
        Action::Slower => return None,
        Action::Enter if on_stacks && state.stacks.pane == StacksPane::Tree => ("open", rank),
        Action::Enter if on_holders => ("open", rank),
        Action::Metric | Action::Invert if on_holders => return None,
        Action::Holders if !data.recording.has_scans() => return None,
        Action::Enter if on_functions => return None,
        Action::Left if on_functions => return Some(("←→", "caller/callee", rank, action)),
        Action::Sort if on_stacks && !on_functions => return None,
        Action::Enter if state.tab == Tab::Sizes && state.sizes.in_sites => ("source", rank),
        Action::Enter if state.tab == Tab::Sizes && state.sizes.pane == SizesPane::Lifetimes => {
            ("source", rank)
        }
        Action::Other if state.tab == Tab::Sizes && data.recording.has_lifetimes() => ("next view", rank),
        Action::Enter if state.tab == Tab::Io => match data.io_table(state).ok()? {
            IoTable::Sites => ("source", rank),
            IoTable::Threads => ("narrow", rank),
            _ if data.recording.why_no_io_sites().is_some() => return None,
            _ => (word, rank),
        },
        Action::Back if crate::update::can_go_back(state) => (word, 8),
        Action::Back => return None,
        Action::NextMarks if state.clock.marks.is_empty() => return None,
        Action::Next if findings() < 2 => {
            return None;
        }
        Action::Left if state.tab == Tab::Diff && state.diff.pane != DiffPane::Flame => return None,
        Action::Enter | Action::Metric
            if state.tab == Tab::Diff && matches!(state.diff.pane, DiffPane::Sizes | DiffPane::Io) =>
        {
            return None;
        }
        Action::Other if state.tab == Tab::Threads && data.has_workers(state) != Ok(true) => return None,
        _ => (word, rank),
    };
    Some((binding.shown, word, rank, action))
}

fn draw_prompt(canvas: &mut Canvas, area: Rect, prompt: &Prompt) {
    let advice = match &prompt.error {
        Some(error) => Ink::Bad.line(text::cut_end(error, area.width / 2)),
        None if !prompt.text.is_empty() => Ink::Faint.line("Enter keeps it, Esc cancels"),
        None if prompt.finds => Ink::Faint.line("a regex on function names"),
        None => Ink::Faint.line("a regex on functions, files and modules"),
    };
    let rest = canvas.line(area, advice.right_aligned());
    let rest = canvas.line(rest, Ink::Key.span(if prompt.finds { "find " } else { "filter " }));
    let typed = text::cut_start(&prompt.text, rest.width.saturating_sub(2));
    canvas.line(rest, Ink::Plain.span(typed) + Ink::Selected.span(" "));
}
