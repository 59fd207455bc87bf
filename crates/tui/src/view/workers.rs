//! The Threads tab of a job: its workers side by side, with a `*` on each figure that stands out.

use heaplapse_analysis::{Worker, WorkerMetric};
use heaplapse_text::units;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{amount, site_line};
use crate::data::Data;
use crate::data::workers::WorkerColumn;
use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::bars::bar;
use crate::widgets::canvas::{Canvas, inset};
use crate::widgets::table::{Column, Table};

pub(crate) const COLUMNS: [Column<WorkerColumn>; 9] = [
    Column::text(WorkerColumn::Name, "WORKER", 16, 9).stretching().rising(),
    Column::text(WorkerColumn::Host, "HOST", 8, 3).stretching().rising(),
    Column::number(WorkerColumn::Metric(WorkerMetric::PeakBytes), "PEAK", 6, 8),
    Column::text(WorkerColumn::Bar, "", 10, 0).stretching(),
    Column::number(WorkerColumn::Metric(WorkerMetric::LeakedBytes), "AT END", 6, 7),
    Column::number(WorkerColumn::Metric(WorkerMetric::MaxRssBytes), "RSS", 6, 2),
    Column::number(WorkerColumn::Metric(WorkerMetric::Read), "READ", 6, 5),
    Column::number(WorkerColumn::Metric(WorkerMetric::Written), "WROTE", 6, 4),
    Column::number(WorkerColumn::Metric(WorkerMetric::Cpu), "CPU", 7, 6),
];

pub(super) fn draw(canvas: &mut Canvas, area: Rect, state: &mut State, data: &Data) {
    let (workers, order) = (data.worker_rows(state), state.threads.worker_order);
    state.threads.list.index = state.selected_worker(&workers);
    let Some(selected) = workers.get(state.threads.list.index) else {
        return canvas.notice(area, "Fewer than two workers had started by this time.");
    };
    let [area, detail] = Layout::vertical([Fill(1), Length((area.height / 3).min(6))]).areas(area);
    describe(canvas, detail, data, selected, state.whole_names);
    let peak = |worker: &Worker| worker.value(WorkerMetric::PeakBytes).unwrap_or(0);
    let highest = workers.iter().map(peak).max().unwrap_or(0);
    Table::new(&COLUMNS, workers.len()).sorted(order).draw(
        canvas,
        area,
        &mut state.threads.list,
        |row, column, cells| {
            let worker = &workers[row];
            match column {
                WorkerColumn::Name => {
                    let ink = if worker.stands_out.is_empty() { Ink::Plain } else { Ink::Warning };
                    ink.line(text::cut_middle(&worker.name, cells))
                }
                WorkerColumn::Host => Ink::Faint.line(text::cut_middle(&worker.host, cells)),
                WorkerColumn::Bar => Ink::Heap.line(bar(peak(worker), highest, cells)),
                WorkerColumn::Metric(metric) => {
                    let show = if metric == WorkerMetric::Cpu { units::time } else { units::short_size };
                    match worker.excess(metric) {
                        Some(excess) => Ink::Warning.line(format!("*{}", show(excess.value))),
                        None => amount(worker.value(metric), show),
                    }
                }
            }
        },
    );
}

fn describe(canvas: &mut Canvas, area: Rect, data: &Data, worker: &Worker, whole: bool) {
    let labels: String = worker.labels.iter().map(|(key, value)| format!("  {key}={value}")).collect();
    let title = Ink::Strong.span(&worker.name) + Ink::Faint.span(format!("  on {}{labels}", worker.host));
    let area = inset(canvas.rule(area, title), 2);
    let mut lines: Vec<Line> = Vec::new();
    if let Some(site) = worker.site {
        let label = data.site_label(&data.recording, site.stack, whole);
        lines.push(site_line(Ink::Faint.span("the site that differs most: "), &label, area.width));
    }
    for excess in &worker.stands_out {
        let [value, typical] = [excess.value, excess.typical].map(|value| excess.metric.show(value));
        let fact = format!("{} {value}, against the others' median of {typical}", excess.metric.name());
        lines.push(Ink::Warning.span("* ") + Ink::Plain.span(fact));
    }
    if worker.stands_out.is_empty() {
        lines.push(Ink::Faint.line("It does not stand out."));
    }
    canvas.lines(area, lines);
}
