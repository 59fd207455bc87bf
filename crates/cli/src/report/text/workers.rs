//! The report's comparison of a job's ranks, tasks or executors.

use std::cmp::Reverse;
use std::io::{self, Write};

use heaplapse_analysis::units::size;
use heaplapse_analysis::{Listing, Metric, Worker, text};

use super::{NAME_COLUMNS, memory, shown_value};
use crate::report::Report;
use crate::table::Table;

pub(super) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let workers = &report.workers;
    if workers.is_empty() || report.top() == 0 {
        return Ok(());
    }
    // Where not all fit, those that matter are kept, and still shown in order of name.
    let mut shown: Vec<usize> = (0..workers.len()).collect();
    shown.sort_by_key(|&at| {
        let worker = &workers[at];
        Reverse((worker.oddness(), Metric::PeakBytes.amount(&worker.figures)))
    });
    shown.truncate(report.top());
    shown.sort_unstable();

    writeln!(out, "\nWORKERS")?;
    let metrics = Metric::listed(Listing::Workers);
    // The last place of each column is for the star.
    let headings: Vec<_> = metrics.clone().map(|metric| metric.heading().to_uppercase() + " ").collect();
    let mut table =
        Table::new(&headings.iter().map(String::as_str).chain(["HOST", "WORKER"]).collect::<Vec<_>>());
    for worker in shown.iter().map(|&at| &workers[at]) {
        let figures = metrics.clone().map(|metric| {
            shown_value(metric, &worker.figures) + if worker.standout(metric).is_some() { "*" } else { " " }
        });
        let cells = figures.chain([worker.host.clone(), report.shorten(&worker.name)]);
        table.row(cells);
    }
    table.write(out)?;
    report.write_rest(out, workers.len())?;
    for line in report.heap.workers_note(workers).iter().flat_map(|note| text::wrap(note, NAME_COLUMNS)) {
        writeln!(out, "  {line}")?;
    }
    shown.iter().try_for_each(|&at| explain(report, &workers[at], out))
}

fn explain(report: &Report, worker: &Worker, out: &mut impl Write) -> io::Result<()> {
    if let Some(exit) = worker.failure {
        writeln!(out, "\n  ! {} failed: {}", report.shorten(&worker.name), text::ending(exit))?;
    }
    if worker.standouts.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n  * {} stands out", report.shorten(&worker.name))?;
    worker.standouts.iter().try_for_each(|standout| writeln!(out, "    {standout}"))?;
    let folding = report.args.fold.folding();
    let Some(site) = worker.site else { return Ok(()) };
    let Some(frame) = report.recording.site_frame(site.stack, &folding) else { return Ok(()) };
    let (peak, left) = (size(site.counters.peak_bytes), size(site.counters.leaked_bytes));
    let name = memory::describe(report, &frame);
    writeln!(
        out,
        "    the site that differs most: {} ({peak} at the peak, {left} at the end)",
        text::visible(&name)
    )
}
