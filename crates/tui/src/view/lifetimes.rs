//! The Sizes tab's pane of lifetimes: the selected line's histogram, over a table of all lines.

use heaplapse_analysis::LifetimeClass;
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{amount, explain, site_line};
use crate::data::lifetimes::LifetimeRow;
use crate::data::{Answer, Data};
use crate::state::{List, State, Target};
use crate::theme::Ink;
use crate::widgets::bars::{bar, sparkline};
use crate::widgets::canvas::Canvas;
use crate::widgets::table::{Column, Table};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Life,
    Blocks,
    Share,
    Shape,
    Site,
}

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let rows = data.lifetime_rows(state)?;
    let Some(all) = rows.first() else {
        return explain(canvas, area, "Lifetimes are kept by process, not by thread. Esc widens the scope.");
    };
    if all.classes.is_empty() {
        return explain(canvas, area, "No block was freed in this scope.");
    }
    let selected = &rows[state.sizes.lives.index.min(rows.len() - 1)];
    let height = (all.classes.len() as u16 + 1).min(area.height.saturating_sub(4));
    let [top, below] = Layout::vertical([Length(height), Fill(1)]).areas(area);
    histogram(canvas, top, &all.classes, selected);
    canvas.target(top, Target::Inert);

    let columns = [
        Column::number(Part::Blocks, "FREED", 9, 8),
        Column::number(Part::Life, "HALF WITHIN", 11, 7),
        Column::text(Part::Shape, "SHORT TO LONG", 14, 2),
        Column::text(Part::Site, "SITE", 24, 9).stretching(),
    ];
    let (below, whole) = (canvas.rule(below, Line::default()), state.whole_names);
    Table::new(&columns, rows.len()).draw(canvas, below, &mut state.sizes.lives, |at, column, cells| {
        let row = &rows[at];
        match (column, row.stack) {
            (Part::Blocks, _) => amount(Some(row.freed()), units::count),
            (Part::Life, _) => Ink::Plain.line(row.median().map(LifetimeClass::label).unwrap_or_default()),
            (Part::Shape, _) => Ink::Rate
                .line(sparkline(&all.classes.iter().map(|class| row.blocks_in(class)).collect::<Vec<_>>())),
            (_, Some(stack)) => site_line("", &data.site_label(&data.recording, stack, whole), cells),
            (_, None) => Ink::Strong.line("all"),
        }
    });
    Ok(())
}

/// It has every bucket that the scope uses, so that the rows keep still as the selection moves.
fn histogram(canvas: &mut Canvas, area: Rect, buckets: &[LifetimeClass], row: &LifetimeRow) {
    const COLUMNS: [Column<Part>; 4] = [
        Column::number(Part::Life, "LIVED UP TO", 11, 9),
        Column::number(Part::Blocks, "BLOCKS", 6, 8),
        Column::number(Part::Share, "", 4, 1),
        Column::text(Part::Shape, "", 6, 7).stretching(),
    ];
    let most = row.classes.iter().map(|class| class.blocks).max().unwrap_or(0);
    // Where not all fit, those that matter do.
    let mut list = List::default();
    list.index = buckets.iter().rposition(|bucket| row.blocks_in(bucket) == most).unwrap_or(0);
    Table::new(&COLUMNS, buckets.len()).active(false).draw(canvas, area, &mut list, |at, column, cells| {
        let blocks = row.blocks_in(&buckets[at]);
        match column {
            Part::Life => Ink::Plain.line(buckets[at].label()),
            Part::Blocks => amount(Some(blocks), units::count),
            Part::Share if blocks > 0 => Ink::Faint.line(units::share(blocks, row.freed())),
            Part::Shape => Ink::Rate.line(bar(blocks, most, cells)),
            _ => Line::default(),
        }
    });
}
