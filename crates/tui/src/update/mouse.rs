//! Clicks, drags and the wheel, read against the targets of the last frame.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Rect;

use super::{Effect, act, browse};
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{State, Tab, Target};

pub(super) fn handle(state: &mut State, data: &Data, mouse: MouseEvent) -> Answer<Option<Effect>> {
    let at = (mouse.column, mouse.row).into();
    let hit = state.targets.iter().rev().find(|(area, _)| area.contains(at)).copied();
    let cell = |chart: Rect| mouse.column.saturating_sub(chart.x);
    if let MouseEventKind::Down(_) = mouse.kind {
        (state.message, state.prompt) = (None, None);
    }
    let action = match (mouse.kind, hit) {
        (MouseEventKind::Down(MouseButton::Left), Some((chart, Target::Chart))) => {
            state.drag = Some((chart, cell(chart)));
            None
        }
        (MouseEventKind::Drag(MouseButton::Left), _) => {
            if let Some((chart, from)) = state.drag
                && (cell(chart) != from || state.clock.anchor.is_some())
            {
                state.clock.drag(from, cell(chart));
            }
            None
        }
        (MouseEventKind::Up(MouseButton::Left), _) => {
            if let Some((_, from)) = state.drag.take() {
                state.clock.release(from);
            }
            None
        }
        (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, Some((chart, Target::Chart))) => {
            let around = state.clock.under(cell(chart)).start;
            state.clock.zoom(mouse.kind == MouseEventKind::ScrollUp, Some(around));
            None
        }
        (MouseEventKind::ScrollLeft, Some((_, Target::Chart))) => Some(Action::PanEarlier),
        (MouseEventKind::ScrollRight, Some((_, Target::Chart))) => Some(Action::PanLater),
        (MouseEventKind::ScrollUp, _) => Some(Action::Up),
        (MouseEventKind::ScrollDown, _) => Some(Action::Down),
        (MouseEventKind::Down(MouseButton::Right), _) => Some(Action::Back),
        (MouseEventKind::Down(MouseButton::Left), Some((_, target))) => click(state, data, target)?,
        _ => None,
    };
    action.map_or(Ok(None), |action| act(state, data, action))
}

fn click(state: &mut State, data: &Data, target: Target) -> Answer<Option<Action>> {
    Ok(match target {
        Target::Key(action) => Some(action),
        Target::Frame(node) => {
            let on_stacks = state.tab == Tab::Stacks;
            let tree = if on_stacks { data.call_tree(state)? } else { data.diff_tree(state)? };
            let browser = if on_stacks { &mut state.stacks.browser } else { &mut state.diff.browser };
            // The node belongs to the tree that was drawn, which keys since then may have replaced.
            browse::select(browser, &tree, tree.resolve(&tree.path(node)));
            None
        }
        Target::Chart | Target::Inert => None,
    })
}
