//! Turns keys and clicks into changes of the state.

mod browse;
mod functions;
mod holders;
mod mouse;
mod overlay;
mod tabs;

use std::path::PathBuf;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use heaplapse_analysis::{Memory, Metric, Scope};

pub(crate) use self::browse::reach_goal;
pub(crate) use self::tabs::{select_finding, show_finding};
use crate::data::calltree::Label;
use crate::data::sites::SiteColumn;
use crate::data::{Answer, Data};

use crate::keymap::{self, Action};
use crate::state::{self, List, Order, Overlay, Prompt, StacksPane, State, Tab};

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Quit,
    Redraw,
    Edit(PathBuf, u32),
}

/// Without an answer that it needs, it may leave `state` half changed.
pub(crate) fn update(state: &mut State, data: &Data, event: &Event) -> Answer<Option<Effect>> {
    match *event {
        Event::Key(key) => press(state, data, key),
        Event::Mouse(mouse) => mouse::handle(state, data, mouse),
        _ => Ok(None),
    }
}

fn press(state: &mut State, data: &Data, key: KeyEvent) -> Answer<Option<Effect>> {
    // Esc and a key that arrive together read as Alt and that key.
    if key.modifiers.contains(KeyModifiers::ALT) {
        press(state, data, KeyCode::Esc.into())?;
        return press(state, data, KeyEvent::new(key.code, key.modifiers - KeyModifiers::ALT));
    }
    let action = keymap::action(state.tab, key);
    if action == Some(Action::Redraw) {
        return Ok(Some(Effect::Redraw));
    }
    state.message = None;
    if overlay::type_key(state, key) {
        return Ok(None);
    }
    action.map_or(Ok(None), |action| act(state, data, action))
}

fn act(state: &mut State, data: &Data, action: Action) -> Answer<Option<Effect>> {
    match action {
        _ if state.overlay.is_some() => overlay::act(state, data, action)?,
        Action::Quit => return Ok(Some(Effect::Quit)),
        Action::Edit => return edit(state, data),
        Action::Help => open(state, Overlay::Help),
        Action::About => open(state, Overlay::About),
        Action::Notes => open(state, Overlay::Notes),
        Action::Choose => open(state, Overlay::Chooser(String::new())),
        Action::Show(tab) => show(state, tab),
        Action::NextTab => show(state, state::after(data.tabs().iter().copied(), state.tab)),
        Action::PreviousTab => show(state, state::after(data.tabs().iter().copied().rev(), state.tab)),
        Action::Filter | Action::Find => {
            let finds = action == Action::Find;
            let before = if finds { state.stacks.find.clone() } else { state.narrowing.filter.clone() };
            let text = before.as_ref().map_or("", state::as_typed).to_owned();
            state.prompt = Some(Prompt { finds, text, error: None, before });
        }
        Action::ClearScope => {
            state.narrowing = Scope::default();
            while state.clock.widen() {}
        }
        Action::WholeNames => {
            state.whole_names = !state.whole_names;
            browse::rename(state);
        }
        Action::NextMarks | Action::PreviousMarks => select_between_marks(state, action == Action::NextMarks),
        Action::Holders => holders::open(state, data)?,
        Action::Back => back(state),
        _ if move_in_time(state, data, action)? => {}
        _ => tabs::act(state, data, action)?,
    }
    Ok(None)
}

/// It turns to what changed there, unless the user is going through the stretches with another order or metric.
fn select_between_marks(state: &mut State, forwards: bool) {
    if state.clock.marks.is_empty() {
        state.message =
            Some("There are no marks. `heaplapse mark FILE NAME` sets one while recording.".into());
        return;
    }
    if state.clock.range.is_none() {
        state.sites.order = Order { by: SiteColumn::Change, inverted: false };
        state.stacks.metric = Metric::ChangeBytes;
    }
    (state.sites.picked, state.sites.list) = (None, List::default());
    state.clock.select_between_marks(forwards);
}

fn open(state: &mut State, overlay: Overlay) {
    state.clock.pause();
    (state.overlay, state.overlay_list) = (Some(overlay), List::default());
}

fn show(state: &mut State, tab: Tab) {
    // A site that was opened leaves the Stacks tab as it found it.
    if let Some(opened) = state.stacks.opened.take_if(|_| tab != state.tab) {
        state.stacks = *opened.before;
    }
    state.tab = tab;
}

/// Whether [`back`] would change anything.
pub(crate) fn can_go_back(state: &State) -> bool {
    let in_depth = match state.tab {
        Tab::Stacks => {
            state.stacks.find.is_some()
                || state.stacks.opened.is_some()
                || !state.stacks.browser.zoom.is_empty()
        }
        Tab::Sizes => state.sizes.in_sites,
        Tab::Io => state.io.opened.is_some(),
        Tab::Diff => !state.diff.browser.zoom.is_empty(),
        _ => false,
    };
    in_depth || state.clock.clone().widen() || !state.narrowing.is_everything()
}

/// One step outwards: from the tab's own depths first, then from the scope.
fn back(state: &mut State) {
    let opened_from = state.stacks.opened.as_ref().map(|opened| opened.from);
    match (state.tab, opened_from) {
        (Tab::Stacks, _) if state.stacks.find.take().is_some() => {}
        (Tab::Stacks, _)
            if state.stacks.pane == StacksPane::Flame && !state.stacks.browser.zoom.is_empty() =>
        {
            state.stacks.browser.zoom.clear()
        }
        (Tab::Stacks, Some(tab)) => show(state, tab),
        (Tab::Sizes, _) if std::mem::take(&mut state.sizes.in_sites) => {}
        (Tab::Io, _) if state.io.opened.is_some() => {
            if let Some((_, table, list)) = state.io.opened.take() {
                (state.io.table, state.io.list) = (Some(table), list);
            }
        }
        (Tab::Diff, _) if !std::mem::take(&mut state.diff.browser.zoom).is_empty() => {}
        _ if state.clock.widen() || state.narrowing.filter.take().is_some() => {}
        _ => state.narrowing = Scope::default(),
    }
}

/// Tells whether `action` was about time.
fn move_in_time(state: &mut State, data: &Data, action: Action) -> Answer<bool> {
    let before = state.clock.cursor;
    match action {
        Action::Earlier | Action::Later => state.clock.step(action == Action::Later),
        Action::PanEarlier | Action::PanLater => state.clock.pan(action == Action::PanLater),
        Action::ZoomIn | Action::ZoomOut => state.clock.zoom(action == Action::ZoomIn, None),
        Action::ZoomReset => state.clock.unzoom(),
        Action::Start => state.clock.go(0),
        Action::End => state.clock.go(u64::MAX),
        Action::Play => state.clock.play_or_pause(),
        Action::Slower | Action::Faster => {
            state.clock.change_speed(if action == Action::Faster { 1 } else { -1 });
            state.message = Some(format!("Replay speed {}", state.clock.speed_text()));
        }
        Action::Range => state.clock.mark(),
        Action::Enter if state.clock.anchor.is_some() => state.clock.mark(),
        Action::Peak => {
            let memory = if state.tab == Tab::Stacks { state.stacks.memory } else { Memory::Heap };
            // While a range is being selected, the peak is a place to take its end to.
            let scope = if state.clock.anchor.is_some() { state.narrowing.clone() } else { state.scope() };
            state.clock.pause();
            state.clock.go(state.clock.ending_at(data.usage(&scope, memory)?.peak_ns).start);
            return Ok(true);
        }
        _ => return Ok(false),
    }
    // The peak would not move with the cursor.
    if state.tab == Tab::Stacks && state.clock.cursor != before && state.stacks.metric == Metric::PeakBytes {
        state.stacks.metric = Metric::LeakedBytes;
    }
    Ok(true)
}

fn edit(state: &mut State, data: &Data) -> Answer<Option<Effect>> {
    let label = tabs::selected_label(state, data)?;
    let Some(Label { file: Some(file), line, .. }) = label else {
        state.message = Some("No source line is known here. A build with -g has them.".into());
        return Ok(None);
    };
    let found = data.sources.get(&file);
    if found.is_none() {
        state.message = Some(format!("Not on this machine (--source-dir says where it is): {file}"));
    }
    Ok(found.map(|source| Effect::Edit(source.path.clone(), line.unwrap_or(1))))
}
