//! Walking the tree of holders.

use std::cmp::Reverse;

use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{Held, HoldersPanel, Opened, StacksPane, StacksPanel, State, Tab};

pub(super) fn act(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    let table = data.holders(state)?;
    let (tree, panel) = (&table.tree, &mut state.stacks.holders);
    let Some(row) = table.rows.get(table.selected) else { return Ok(()) };
    let node = &tree.nodes[row.node];
    // What was open only to show the selection stays open when it moves on.
    panel.opened.extend(tree.upwards(row.node).skip(1).map(|above| (tree.nodes[above].id, true)));
    panel.list.index = table.selected;
    let target = match (action, row.open) {
        (Action::Next | Action::Previous, _) => {
            return super::browse::to_match(state, data, Some(action == Action::Next));
        }
        _ if panel.list.walk(action, table.rows.len()) => table.rows[panel.list.index].node,
        (Action::Left | Action::Enter, Some(true)) | (Action::Right | Action::Enter, Some(false)) => {
            panel.opened.insert(node.id, row.open == Some(false));
            row.node
        }
        (Action::Left, _) => node.above.unwrap_or(row.node),
        (Action::Right, _) => node.below.first().copied().unwrap_or(row.node),
        _ => return Ok(()),
    };
    panel.picked = Some(Held::Way(tree.nodes[target].id));
    Ok(())
}

/// Selects the next or the previous match, or the largest if `forwards` is `None`.
pub(super) fn to_match(
    state: &mut State,
    data: &Data,
    pattern: &regex::Regex,
    forwards: Option<bool>,
) -> Answer<()> {
    let table = data.holders(state)?;
    let mut found: Vec<_> =
        table.tree.nodes.iter().filter(|node| pattern.is_match(&node.label.name)).collect();
    found.sort_by_key(|node| Reverse(node.total_bytes));
    let found: Vec<_> = found.iter().map(|node| node.id).collect();
    let at = super::browse::next_match(&found, table.selected_node().map_or(0, |node| node.id), forwards);
    state.message = Some(match found.get(at) {
        Some(&id) => {
            state.stacks.holders.picked = Some(Held::Way(id));
            format!("Match {} of {}. n and N go through them.", at + 1, found.len())
        }
        None => "No root or site matches.".into(),
    });
    Ok(())
}

/// Shows the way to the site that is selected on the Timeline.
pub(super) fn open(state: &mut State, data: &Data) -> Answer<()> {
    if !data.recording.has_scans() {
        state.message = Some("Nothing was scanned. `record --leaks` finds who holds what.".into());
        return Ok(());
    }
    let table = data.site_table(state)?;
    let Some((group, _)) = table.selected(state) else { return Ok(()) };
    let mut stacks = group.stacks.clone();
    stacks.sort_unstable();
    let before = std::mem::take(&mut state.stacks).into();
    state.stacks = StacksPanel {
        pane: StacksPane::Holders,
        holders: HoldersPanel { picked: Some(Held::Sites(stacks.into())), ..HoldersPanel::default() },
        opened: Some(Opened { stack: group.stacks[0], from: state.tab, before }),
        ..StacksPanel::default()
    };
    state.tab = Tab::Stacks;
    Ok(())
}
