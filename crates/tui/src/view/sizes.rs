//! The Sizes tab: the histogram by count and by bytes, over the sites that fill the selected bucket.

use heaplapse_analysis::{Memory, SizeClass};
use heaplapse_format::Bucket;
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{amount, below_switches, explain, lifetimes, panes, site_line, sites};
use crate::data::sizes::SizesPane;
use crate::data::{Answer, Data};
use crate::keymap::Action;
use crate::state::{State, Target};
use crate::theme::Ink;
use crate::widgets::bars::bar;
use crate::widgets::canvas::Canvas;
use crate::widgets::table::{Column, Table};

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Name,
    /// Each of these is of the count, or else of the bytes.
    Amount(bool),
    Share(bool),
    Bar(bool),
    Mean,
}

/// `17–32 B`, `0.5–1 KiB`, `4–8 MiB`. A rounded lower end belongs to the bucket before.
pub(super) fn bucket_name(bucket: Bucket) -> String {
    let (low, high) = bucket.sizes().into_inner();
    let unit = high.ilog2() / 10;
    let name = units::SIZE_UNITS[unit as usize];
    match high >> (10 * unit) {
        high if unit == 0 => format!("{low}–{high} {name}"),
        1 => format!("0.5–1 {name}"),
        high => format!("{}–{high} {name}", high / 2),
    }
}

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let [switches, area] = below_switches(area);
    let names = &["scope", "selected site", "lifetimes"][..data.sizes_panes().len()];
    let rest = panes(canvas, switches, names, state.sizes.pane as usize);
    if state.sizes.pane == SizesPane::Lifetimes {
        return lifetimes::draw(canvas, area, state, data);
    }
    let sizes = data.sizes(state)?;
    let rest = match sizes.note {
        Some(note) if !sizes.classes.is_empty() => {
            canvas.line(rest, Ink::Warning.line(format!(" {note} ")).right_aligned())
        }
        _ => rest,
    };
    if state.sizes.pane == SizesPane::Site
        && data.has_stacks()
        && let Some((group, _)) = data.site_table(state)?.selected(state)
    {
        let label = data.site_label(&data.recording, group.stacks[0], state.whole_names);
        canvas.line(rest, site_line("  ", &label, rest.width));
    }
    let Some(selected) = sizes.classes.get(sizes.selected) else {
        let unknown = sizes.note.is_some() || !data.usage(&state.scope(), Memory::Heap)?.seen;
        let reason = if unknown { sites::why_none(state, data)? } else { None };
        return explain(canvas, area, reason.unwrap_or("Nothing was allocated in this scope."));
    };
    let wanted = sizes.classes.len() as u16 + 1;
    let below = if state.sizes.in_sites {
        area.height / 2
    } else {
        area.height.saturating_sub(wanted).max(4 * u16::from(data.has_stacks()))
    };
    let [top, area] =
        Layout::vertical([Length(wanted.min(area.height.saturating_sub(below))), Fill(1)]).areas(area);
    if state.sizes.in_sites {
        canvas.target(top, Target::Key(Action::Back));
    }
    state.sizes.buckets.index = sizes.selected;
    histogram(canvas, top, state, &sizes.classes);
    if area.height >= 3 && data.has_stacks() {
        canvas.part(area, |canvas| bucket_sites(canvas, area, state, data, selected.bucket));
    }
    Ok(())
}

fn histogram(canvas: &mut Canvas, area: Rect, state: &mut State, classes: &[SizeClass]) {
    const COLUMNS: [Column<Part>; 7] = [
        Column::number(Part::Name, "SIZE", 11, 9),
        Column::number(Part::Amount(true), "ALLOCS", 6, 8),
        Column::number(Part::Share(true), "", 4, 1),
        Column::text(Part::Bar(true), "", 6, 7).stretching(),
        Column::number(Part::Amount(false), "BYTES", 8, 8),
        Column::number(Part::Share(false), "", 4, 1),
        Column::text(Part::Bar(false), "", 6, 7).stretching(),
    ];
    let of = |class: &SizeClass, count: bool| if count { class.allocations } else { class.bytes };
    let all = |count| classes.iter().map(move |class| of(class, count));
    let table = Table::new(&COLUMNS, classes.len()).active(!state.sizes.in_sites);
    table.draw(canvas, area, &mut state.sizes.buckets, |row, column, cells| {
        let class = &classes[row];
        match column {
            Part::Name => Ink::Plain.line(bucket_name(class.bucket)),
            Part::Amount(count) => {
                amount(Some(of(class, count)), if count { units::count } else { units::size })
            }
            Part::Share(count) if class.allocations > 0 => {
                Ink::Faint.line(units::share(of(class, count), all(count).fold(0, u64::saturating_add)))
            }
            Part::Bar(count) => {
                let ink = if count { Ink::Rate } else { Ink::Heap };
                ink.line(bar(of(class, count), all(count).max().unwrap_or(0), cells))
            }
            _ => Line::default(),
        }
    });
}

fn bucket_sites(
    canvas: &mut Canvas,
    area: Rect,
    state: &mut State,
    data: &Data,
    bucket: Bucket,
) -> Answer<()> {
    const COLUMNS: [Column<Part>; 4] = [
        Column::number(Part::Amount(true), "ALLOCS", 11, 8),
        Column::number(Part::Amount(false), "BYTES", 8, 7),
        Column::number(Part::Mean, "MEAN", 8, 1),
        Column::text(Part::Name, "SITE", 24, 9).stretching(),
    ];
    let sites = data.sites_of_bucket(state, bucket)?;
    let (low, high) = bucket.sizes().into_inner();
    let mut title = Ink::Strong.span(format!("{} to {} bytes", units::exact(low), units::exact(high)))
        + Ink::Plain.span(format!("  {}", units::counted(sites.len(), "site", "sites")));
    if let Some(note) = data.recording.site_sizes_note(&state.moment()) {
        title += Ink::Warning.span(format!("  {note}"));
    }
    let area = canvas.rule(area, title);
    if !state.sizes.in_sites {
        canvas.target(area, Target::Key(Action::Enter));
    }
    let whole = state.whole_names;
    let table = Table::new(&COLUMNS, sites.len()).active(state.sizes.in_sites);
    table.draw(canvas, area, &mut state.sizes.sites, |row, column, cells| {
        let counters = sites[row].counters;
        match column {
            Part::Amount(true) => amount(Some(counters.allocations), units::count),
            Part::Amount(false) => amount(Some(counters.allocated_bytes), units::size),
            Part::Mean => amount(counters.allocated_bytes.checked_div(counters.allocations), units::size),
            _ => site_line("", &data.site_label(&data.recording, sites[row].stack, whole), cells),
        }
    });
    Ok(())
}
