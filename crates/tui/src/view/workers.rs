//! The Threads tab of a job: its workers side by side, with a `*` on each figure that stands out.

use heaplapse_analysis::{Listing, Memory, Metric, Unit, Worker};
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{amount, ending, explain, site_line};
use crate::data::workers::WorkerColumn;
use crate::data::{Answer, Data, metrics};
use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::bars::bar;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::table::{Column, Table};

pub(crate) fn columns() -> Vec<Column<WorkerColumn>> {
    let mut columns = vec![
        Column::text(WorkerColumn::Name, "WORKER", 16, 9).stretching().rising(),
        Column::text(WorkerColumn::Host, "HOST", 8, 3).stretching().rising(),
    ];
    for metric in Metric::listed(Listing::Workers) {
        let rank = match metric {
            Metric::PeakBytes => 8,
            Metric::LeakedBytes => 7,
            Metric::CpuS => 6,
            Metric::Read | Metric::Written => 4,
            _ => 2,
        };
        let width = if metric.unit() == Unit::Seconds { 7 } else { 6 };
        columns.push(Column::number(WorkerColumn::Metric(metric), metrics::heading(metric), width, rank));
        if metric == Metric::PeakBytes {
            columns.push(Column::text(WorkerColumn::Bar, "", 10, 0).stretching());
        }
    }
    columns
}

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) -> Answer<()> {
    let (workers, order) = (data.worker_rows(state)?, state.threads.worker_order);
    state.threads.list.index = state.selected_worker(&workers);
    let Some(selected) = workers.get(state.threads.list.index) else {
        return explain(canvas, area, "Fewer than two workers had started by this time.");
    };
    let note = data.usage(&state.moment(), Memory::Heap)?.workers_note(&workers);
    let lines = explanation(data, selected, note, state.whole_names, area.width.saturating_sub(4));
    let rows = (lines.len() as u16 + 1).max((area.height / 3).min(6)).min(area.height * 2 / 3);
    let [area, detail] = Layout::vertical([Fill(1), Length(rows)]).areas(area);
    let labels: String = selected.labels.iter().map(|(key, value)| format!("  {key}={value}")).collect();
    let title = Ink::Strong.span(&selected.name) + Ink::Faint.span(format!("  on {}{labels}", selected.host));
    let detail = inset(canvas.rule(detail, title), 2);
    canvas.lines(detail, lines);
    let peak = |worker: &Worker| Metric::PeakBytes.weight(&worker.figures);
    let highest = workers.iter().map(peak).max().unwrap_or(0);
    Table::new(&columns(), workers.len()).sorted(order).draw(
        canvas,
        area,
        &mut state.threads.list,
        |row, column, cells| {
            let worker = &workers[row];
            match column {
                WorkerColumn::Name => {
                    let (ink, name) = match (worker.failure, worker.standouts.is_empty()) {
                        (Some(_), _) => (Ink::Bad, format!("{} failed", worker.name)),
                        (None, false) => (Ink::Warning, worker.name.clone()),
                        (None, true) => (Ink::Plain, worker.name.clone()),
                    };
                    ink.line(text::cut_middle(&name, cells))
                }
                WorkerColumn::Host => Ink::Faint.line(text::cut_middle(&worker.host, cells)),
                WorkerColumn::Bar => Ink::Heap.line(bar(peak(worker), highest, cells)),
                WorkerColumn::Metric(metric) => {
                    let show =
                        if metric.unit() == Unit::Bytes { units::short_size } else { metrics::unit(metric) };
                    match worker.standout(metric) {
                        Some(standout) => Ink::Warning.line(format!("*{}", show(standout.value))),
                        None => amount(
                            metric.amount(&worker.figures).and_then(|amount| amount.try_into().ok()),
                            show,
                        ),
                    }
                }
            }
        },
    );
    Ok(())
}

fn explanation(
    data: &Data,
    worker: &Worker,
    note: Option<String>,
    whole: bool,
    cells: u16,
) -> Vec<Line<'static>> {
    let mut lines: Vec<Line> = worker.failure.map(ending).into_iter().collect();
    if let Some(site) = worker.site {
        let label = data.site_label(&data.recording, site.stack, whole);
        lines.push(site_line(Ink::Faint.span("the site that differs most: "), &label, cells));
    }
    for standout in &worker.standouts {
        let mut star = "* ";
        for line in text::wrap(&standout.to_string(), cells.saturating_sub(2)) {
            lines.push(Ink::Warning.span(std::mem::replace(&mut star, "  ")) + Ink::Plain.span(line));
        }
    }
    if lines.is_empty() {
        lines.push(Ink::Faint.line("It does not stand out."));
    }
    lines.extend(note.iter().flat_map(|note| text::wrap(note, cells)).map(|line| Ink::Faint.line(line)));
    lines
}
