//! The Stacks tab's list of functions.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::Frame;

use super::calltree::Label;
use super::{Answer, Data, Query};
use crate::state::{FunctionsPanel, Order, State};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum FunctionColumn {
    #[default]
    Total,
    Own,
    Name,
}

pub(crate) struct FunctionRow {
    /// Its `place` has no line, though `line` is one of its own, to edit.
    pub(crate) label: Label,
    pub(crate) own: u64,
    pub(crate) total: u64,
    /// Rows of the same table, largest first.
    pub(crate) callers: Vec<(usize, u64)>,
    pub(crate) callees: Vec<(usize, u64)>,
}

impl FunctionRow {
    /// Outlasts the table, as time moves or the order changes.
    pub(crate) fn identity(&self) -> (String, String) {
        (self.label.whole_name.clone(), self.label.place.clone())
    }
}

pub(crate) struct FunctionTable {
    pub(crate) rows: Vec<FunctionRow>,
    /// Of all stacks.
    pub(crate) total: u64,
}

impl FunctionsPanel {
    pub(crate) fn selected_row(&self, table: &FunctionTable) -> usize {
        let Some((name, place)) = &self.picked else { return 0 };
        let is_picked = |row: &FunctionRow| row.label.whole_name == *name && row.label.place == *place;
        table.rows.iter().position(is_picked).unwrap_or(0)
    }
}

impl Data {
    /// Of the same stacks and weights as [`Self::call_tree`].
    pub(crate) fn functions(&self, state: &State) -> Answer<Arc<FunctionTable>> {
        self.call_tree(state)?;
        let key =
            (self.tree_key(state, state.stacks.metric), state.whole_names, state.stacks.functions.order);
        self.ask(Query::new("adding up the functions").large(), key, |data, (key, whole, order)| {
            let tree = data.tree_of(key.clone())?;
            let found = data.recording.functions(tree.stacks(), (!whole).then_some(&data.folding))?;
            let rows = found.into_iter().map(|function| FunctionRow {
                label: Label {
                    place: Frame { line: None, ..function.frame }.place().into(),
                    ..Label::new(&function.frame, &data.folding, *whole)
                },
                own: function.own,
                total: function.total,
                callers: function.callers,
                callees: function.callees,
            });
            Ok(FunctionTable { rows: sorted(rows.collect(), *order), total: tree.amount(tree.root()) })
        })
    }
}

fn sorted(rows: Vec<FunctionRow>, order: Order<FunctionColumn>) -> Vec<FunctionRow> {
    // A caller was met after its callees, and of equals should come first.
    let mut rows: Vec<_> = rows.into_iter().enumerate().rev().collect();
    match order.by {
        FunctionColumn::Total => rows.sort_by_key(|(_, row)| (Reverse(row.total), row.own)),
        FunctionColumn::Own => rows.sort_by_key(|(_, row)| Reverse((row.own, row.total))),
        FunctionColumn::Name => rows.sort_by(|(_, a), (_, b)| a.label.name.cmp(&b.label.name)),
    }
    if order.inverted {
        rows.reverse();
    }
    let mut new_places = vec![0; rows.len()];
    rows.iter().enumerate().for_each(|(new, (old, _))| new_places[*old] = new);
    for calls in rows.iter_mut().flat_map(|(_, row)| [&mut row.callers, &mut row.callees]) {
        calls.iter_mut().for_each(|(at, _)| *at = new_places[*at]);
        calls.sort_by_key(|(at, amount)| (Reverse(*amount), *at));
    }
    rows.into_iter().map(|(_, row)| row).collect()
}
