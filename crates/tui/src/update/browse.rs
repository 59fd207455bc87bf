//! Moving about a call tree, as a flame graph or as rows.

use heaplapse_analysis::Metric;
use heaplapse_format::StackId;

use crate::data::calltree::{CallTree, Layout, Node};
use crate::data::metrics;
use crate::data::stacks::TreeRow;
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{Browser, Goal, Opened, StacksPane, StacksPanel, State, Tab};

/// Sideways moves pass over frames that are this many times narrower than the graph, and so unseen.
const NARROWEST: u64 = 200;

pub(super) fn in_flame(browser: &mut Browser, tree: &CallTree, bottom_up: bool, action: Action) {
    let (node, zoom) = (browser.selection(tree, bottom_up), tree.resolve(&browser.zoom));
    let down = |levels: usize| {
        let heaviest = std::iter::successors(Some(node), |node| tree.children(*node).first().copied());
        heaviest.take(levels.saturating_add(1)).last().unwrap_or(node)
    };
    let target = match action {
        Action::Up => tree.ancestor(node, node.depth.saturating_sub(1)),
        Action::PageUp => tree.ancestor(node, node.depth.saturating_sub(browser.list.page())),
        Action::First => zoom,
        Action::Down => down(1),
        Action::PageDown => down(browser.list.page()),
        Action::Last => down(usize::MAX),
        Action::Left | Action::Right => {
            let mut level = vec![zoom];
            for _ in zoom.depth..node.depth {
                level = level.iter().flat_map(|parent| tree.children(*parent).to_vec()).collect();
                level.retain(|other| {
                    tree.holds(*other, node) || tree.amount(*other) >= tree.amount(zoom) / NARROWEST
                });
            }
            if action == Action::Left {
                level.reverse();
            }
            level.into_iter().skip_while(|other| *other != node).nth(1).unwrap_or(node)
        }
        Action::Enter => {
            browser.zoom = if node == zoom { Vec::new() } else { tree.path(node) };
            node
        }
        _ => return,
    };
    select(browser, tree, target);
}

pub(super) fn in_tree(
    browser: &mut Browser,
    tree: &CallTree,
    rows: &[TreeRow],
    bottom_up: bool,
    action: Action,
) {
    let node = browser.selection(tree, bottom_up);
    browser.list.index = rows.iter().position(|row| row.node == node).unwrap_or(0);
    // What was open only to show the selection stays open when it moves on.
    for row in rows.iter().filter(|row| row.node != node && tree.holds(row.node, node)) {
        browser.opened.insert(tree.id(row.node), true);
    }
    let open = rows[browser.list.index].open;
    let target = match (action, open) {
        _ if browser.list.walk(action, rows.len()) => rows[browser.list.index].node,
        (Action::Left | Action::Enter, Some(true)) | (Action::Right | Action::Enter, Some(false)) => {
            browser.opened.insert(tree.id(node), open == Some(false));
            node
        }
        (Action::Left, _) => tree.ancestor(node, node.depth.saturating_sub(1)),
        (Action::Right, _) => tree.children(node).first().copied().unwrap_or(node),
        _ => return,
    };
    select(browser, tree, target);
}

pub(super) fn select(browser: &mut Browser, tree: &CallTree, node: Node) {
    let path = tree.path(node);
    browser.zoom.truncate(path.iter().zip(&browser.zoom).take_while(|(a, b)| a == b).count());
    browser.selected = Some(path);
}

/// Selects the next or the previous match, or the heaviest if `forwards` is `None`.
pub(super) fn to_match(state: &mut State, data: &Data, forwards: Option<bool>) -> Answer<()> {
    let Some(pattern) = state.stacks.find.as_ref().or(state.narrowing.filter.as_ref()) else {
        state.message = Some("Press f to find frames.".into());
        return Ok(());
    };
    if state.stacks.pane == StacksPane::Functions {
        return super::functions::to_match(state, data, &pattern.clone(), forwards);
    }
    if state.stacks.pane == StacksPane::Holders {
        return super::holders::to_match(state, data, &pattern.clone(), forwards);
    }
    let tree = data.call_tree(state)?;
    let found = data.matches(state, pattern)?;
    let selected = state.stacks.browser.selection(&tree, state.stacks.bottom_up);
    let at = next_match(&found, selected, forwards);
    state.message = Some(match found.get(at) {
        Some(node) => {
            select(&mut state.stacks.browser, &tree, *node);
            let amount =
                metrics::unit(state.stacks.metric)(found.iter().map(|node| tree.amount(*node)).sum());
            format!("Match {} of {}; together {amount}. n and N go through them.", at + 1, found.len())
        }
        None if state.whole_names => "No frame matches.".into(),
        None => "No frame matches. w shows the frames that are folded away.".into(),
    });
    Ok(())
}

/// The place in `found` after or before `selected`, or else the first.
pub(super) fn next_match<T: PartialEq>(found: &[T], selected: T, forwards: Option<bool>) -> usize {
    match found.iter().position(|one| *one == selected).zip(forwards) {
        Some((at, true)) => (at + 1) % found.len(),
        Some((at, false)) => (at + found.len() - 1) % found.len(),
        None => 0,
    }
}

/// Shows a site with its callers below it, by `metric` unless it has none of that.
pub(super) fn open_site(state: &mut State, data: &Data, stack: StackId, metric: Metric) {
    if !data.has_stacks() {
        state.message = Some("This recording has no stacks. The default --mode takes them.".into());
        return;
    }
    let opened = Some(Opened { stack, from: state.tab, before: std::mem::take(&mut state.stacks).into() });
    state.stacks =
        StacksPanel { pane: StacksPane::Tree, bottom_up: true, metric, opened, ..StacksPanel::default() };
    state.stacks.goal = Some(Goal::OpenedSite);
    state.tab = Tab::Stacks;
}

/// Selects what the Stacks tab is to select, if the answers for that are there.
pub(crate) fn reach_goal(state: &mut State, data: &Data) {
    let reached = match (state.stacks.goal, &state.stacks.opened) {
        _ if state.tab != Tab::Stacks => return,
        (Some(Goal::OpenedSite), Some(opened)) if state.stacks.bottom_up => {
            select_site(state, data, opened.stack)
        }
        (Some(Goal::FirstMatch), _) if state.stacks.find.is_some() => to_match(state, data, None),
        _ => Ok(()),
    };
    if reached.is_ok() {
        state.stacks.goal = None;
    }
}

fn select_site(state: &mut State, data: &Data, stack: StackId) -> Answer<()> {
    let shape = data.one_stack(&data.recording, stack, Layout { bottom_up: true, whole: state.whole_names });
    let depth = shape.labels_of(0).position(|label| !label.folds).unwrap_or(0) + 1;
    let path: Vec<_> = shape.keys_of(0).into_iter().take(depth).collect();
    let is_of_io = state.stacks.metric.is_of_io();
    let alike = metrics::of_stacks(&data.recording).filter(|metric| metric.is_of_io() == is_of_io);
    for metric in [state.stacks.metric].into_iter().chain(alike) {
        if data.weighs(state, metric, &path)? {
            state.stacks.metric = metric;
            break;
        }
    }
    let tree = data.call_tree(state)?;
    state.stacks.browser.opened.insert(tree.id(tree.resolve(&path)), true);
    state.stacks.browser.selected = Some(path);
    Ok(())
}

/// Paths mean nothing once the frames have other names, but a site that was opened can be found again.
pub(super) fn rename(state: &mut State) {
    (state.stacks.browser, state.diff.browser) = Default::default();
    if state.stacks.opened.is_some() {
        state.stacks.goal = Some(Goal::OpenedSite);
    }
}
