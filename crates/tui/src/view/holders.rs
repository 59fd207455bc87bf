//! The Stacks tab's tree of holders, over the selected site's stack and source.

use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::{amount, explain, frame, site_line};
use crate::data::{Answer, Data};
use crate::state::State;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;
use crate::widgets::table::{Column, Table};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Total,
    Share,
    Own,
    Blocks,
    Name,
}

const COLUMNS: [Column<Part>; 5] = [
    Column::number(Part::Total, "IN ALL", 8, 8),
    Column::number(Part::Share, "", 4, 3),
    Column::number(Part::Own, "OWN", 8, 5),
    Column::number(Part::Blocks, "BLOCKS", 6, 2),
    Column::text(Part::Name, "ROOT, THEN WHAT IT HOLDS", 40, 9).stretching(),
];

/// `status` is what is left of the row of switches.
pub(super) fn draw(
    canvas: &mut Canvas,
    status: Rect,
    area: Rect,
    state: &mut State,
    data: &Data,
) -> Answer<()> {
    let table = data.holders(state)?;
    let (tree, whole) = (&table.tree, state.whole_names);
    let Some(selected) = table.selected_node() else {
        let reason = match tree.scanned_ns {
            _ if state.narrowing.thread.is_some() => "A scan knows no threads. Esc widens the scope.",
            None => "No scan was made up to this moment. There is one at each mark, and at the end.",
            Some(_) => "Nothing was live at the last scan.",
        };
        return explain(canvas, area, reason);
    };
    let scan = tree.scanned_ns.map(|ns| format!("   scan at {}", units::time(ns))).unwrap_or_default();
    let lack = if table.lacks_picked { ", when that site had no blocks" } else { "" };
    canvas.line(status, Ink::Faint.span(scan) + Ink::Warning.span(lack));

    let [area, detail] = Layout::vertical([Fill(1), Length((area.height * 2 / 5).min(12))]).areas(area);
    match selected.stack {
        Some(stack) => frame::site(canvas, detail, data, &data.recording, &[stack], whole),
        None => _ = canvas.rule(detail, Ink::Strong.span(&selected.label.name)),
    }
    let list = &mut state.stacks.holders.list;
    list.index = table.selected;
    Table::new(&COLUMNS, table.rows.len()).draw(canvas, area, list, |at, column, cells| {
        let (row, node) = (&table.rows[at], &tree.nodes[table.rows[at].node]);
        match column {
            Part::Total => {
                (if node.is_lost { Ink::Bad } else { Ink::Plain }).line(units::size(node.total_bytes))
            }
            Part::Share => Ink::Faint.line(units::share(node.total_bytes, tree.total_bytes)),
            Part::Own | Part::Blocks if row.depth == 0 => Ink::Faint.line(""),
            Part::Own => amount(Some(node.bytes), units::size),
            Part::Blocks => amount(Some(node.blocks), units::count),
            Part::Name => {
                // A deep selection slides the whole tree to the left.
                let deepest = usize::from(cells / 6);
                let indent =
                    row.depth.saturating_sub(table.rows[table.selected].depth.saturating_sub(deepest));
                let twig = row.open.map_or("• ", |is_open| if is_open { "▾ " } else { "▸ " });
                site_line(Ink::Key.span("  ".repeat(indent.min(deepest + 3)) + twig), &node.label, cells)
            }
        }
    });
    Ok(())
}
