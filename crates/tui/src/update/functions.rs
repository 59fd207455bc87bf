//! Moving about the list of functions.

use crate::data::functions::FunctionTable;
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{FunctionsPanel, State};
use crate::view;

pub(super) fn act(state: &mut State, data: &Data, action: Action) -> Answer<()> {
    let panel = &mut state.stacks.functions;
    if super::tabs::sort(&mut panel.order, &mut panel.list, &view::functions::COLUMNS, action) {
        panel.picked = None;
        return Ok(());
    }
    let table = data.functions(state)?;
    let panel = &mut state.stacks.functions;
    panel.list.index = panel.selected_row(&table);
    let (at, Some(row)) = (panel.list.index, table.rows.get(panel.list.index)) else { return Ok(()) };
    let heaviest = |calls: &[(usize, u64)]| calls.iter().map(|(other, _)| *other).find(|other| *other != at);
    let target = match action {
        Action::Left => heaviest(&row.callers),
        Action::Right | Action::Enter => heaviest(&row.callees),
        _ => panel.list.walk(action, table.rows.len()).then_some(panel.list.index),
    };
    pick(panel, &table, target.unwrap_or(at));
    Ok(())
}

/// Selects the next or the previous match, or the first if `forwards` is `None`.
pub(super) fn to_match(
    state: &mut State,
    data: &Data,
    pattern: &regex::Regex,
    forwards: Option<bool>,
) -> Answer<()> {
    let table = data.functions(state)?;
    let found: Vec<_> =
        (0..table.rows.len()).filter(|at| pattern.is_match(&table.rows[*at].label.name)).collect();
    let panel = &mut state.stacks.functions;
    let at = super::browse::next_match(&found, panel.selected_row(&table), forwards);
    state.message = Some(match found.get(at) {
        Some(row) => {
            pick(panel, &table, *row);
            format!("Match {} of {}. n and N go through them.", at + 1, found.len())
        }
        None => "No function matches.".into(),
    });
    Ok(())
}

fn pick(panel: &mut FunctionsPanel, table: &FunctionTable, row: usize) {
    panel.picked = Some(table.rows[row].identity());
}
