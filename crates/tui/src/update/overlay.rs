//! Keys while an overlay or a prompt is open.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{self, Goal, List, Overlay, State};

/// Tells whether `key` is one that edits.
fn edit_line(text: &mut String, key: KeyEvent) -> bool {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = text.pop(),
        (KeyCode::Char('u'), true) => text.clear(),
        (KeyCode::Char('w'), true) => {
            let kept =
                text.trim_end_matches(|c: char| !c.is_alphanumeric()).trim_end_matches(char::is_alphanumeric);
            text.truncate(kept.len());
        }
        (KeyCode::Char(c), false) => text.push(c),
        _ => return false,
    }
    true
}

/// Tells whether `key` was taken as typing. A pattern applies as it is typed.
pub(super) fn type_key(state: &mut State, key: KeyEvent) -> bool {
    if let Some(Overlay::Chooser(typed)) = &mut state.overlay {
        let edited = edit_line(typed, key);
        if edited {
            state.overlay_list = List::default();
        }
        return edited;
    }
    let Some(mut prompt) = state.prompt.take() else { return false };
    let pattern = if prompt.finds { &mut state.stacks.find } else { &mut state.narrowing.filter };
    if key.code == KeyCode::Esc {
        *pattern = prompt.before;
        return true;
    }
    if key.code == KeyCode::Enter && prompt.error.is_none() {
        if prompt.finds && pattern.is_some() {
            state.stacks.goal = Some(Goal::FirstMatch);
        }
        return true;
    }
    if edit_line(&mut prompt.text, key) {
        let parsed = state::pattern(&prompt.text);
        prompt.error = parsed.as_ref().err().map(|error| {
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        });
        if let Ok(parsed) = parsed {
            *pattern = (!prompt.text.is_empty()).then_some(parsed);
        }
    }
    state.prompt = Some(prompt);
    true
}

pub(super) fn act(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    let index = state.overlay_list.index;
    if state.overlay_list.walk_drawn(action) {
        return Ok(());
    }
    match (state.overlay.take(), action) {
        (Some(Overlay::Chooser(typed)), Action::Enter) => {
            let choices = data.choices(state, &typed)?;
            if let Some(choice) = choices.get(index).or(choices.last()) {
                state.narrowing = data.chosen(&state.narrowing, choice.part.clone());
            }
        }
        (Some(Overlay::Notes), Action::Enter) => super::show_finding(state, data, index)?,
        _ => {}
    }
    Ok(())
}
