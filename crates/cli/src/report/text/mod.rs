//! The readable report: what ran, what looks wrong, what was not seen, and then one section a subject.

mod activity;
mod functions;
mod io_sites;
mod lifetimes;
mod marks;
mod memory;
mod parts;
mod workers;

use std::collections::BTreeSet;
use std::io::{self, Write};

use heaplapse_analysis::units::counted;
use heaplapse_analysis::{Figures, Metric, ThreadChoice, text, units};
use heaplapse_format::Mode;

use super::Report;
use crate::findings;

const DEFAULT_TOP: usize = 10;
/// Names and commands are shortened to this many columns.
const NAME_COLUMNS: usize = 100;
const UNKNOWN: &str = "n/a";

pub(super) fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    introduction(report, &mut out)?;
    let has_sections = report.functions.is_none() && report.recording.why_empty(report.scope).is_none();
    if has_sections {
        parts::write(report, &mut out)?;
        findings::write_text(&report.findings, report.recording, &report.args.fold.folding(), &mut out)?;
    }
    warnings(report, &mut out)?;
    if let Some(found) = &report.functions {
        functions::write(report, found, &mut out)?;
    } else if has_sections {
        workers::write(report, &mut out)?;
        marks::write(report, &mut out)?;
        memory::heap(report, &mut out)?;
        memory::sizes(report, &mut out)?;
        lifetimes::write(report, &mut out)?;
        memory::mapped(report, &mut out)?;
        parts::files(report, &mut out)?;
        activity::io(report, &mut out)?;
        activity::vitals(report, &mut out)?;
        activity::processes(report, &mut out)?;
        activity::threads(report, &mut out)?;
    }
    out.flush()
}

fn introduction(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let (recording, header) = (report.recording, report.recording.header());
    writeln!(out, "{}", report.shorten(&text::command_line(&header.command)))?;
    let mut facts = vec![
        format!("ran {} on {}", units::time(recording.duration_ns()), hosts(report)),
        recording.ending(),
        counted(recording.process_count(), "process", "processes"),
        counted(recording.thread_count(), "thread", "threads"),
    ];
    facts.extend(header.labels.iter().map(|(key, value)| format!("{key}={value}")));
    writeln!(out, "  {}", text::visible(&facts.join(", ")))?;
    if let Some(limit) = recording.limit(report.scope) {
        writeln!(out, "  memory limit: {limit}")?;
    }
    if !report.scope.is_everything() {
        writeln!(out, "  scope: {}", text::visible(&scope_parts(report).join(", ")))?;
    }
    let by_mode = match header.mode {
        Mode::Counts => Some("stacks and sizes (--mode counts)"),
        Mode::Sizes => Some("stacks (--mode sizes)"),
        Mode::Stacks => None,
    };
    let by_switches = recording.left_out().into_iter().filter(|part| !matches!(*part, "stacks" | "sizes"));
    let left_out: Vec<_> = by_mode.into_iter().chain(by_switches).collect();
    if !left_out.is_empty() {
        writeln!(out, "  not recorded: {}", left_out.join(", "))?;
    }
    Ok(())
}

fn warnings(report: &Report, out: &mut impl Write) -> io::Result<()> {
    if !report.warnings.is_empty() {
        writeln!(out, "\nWARNINGS")?;
    }
    for warning in &report.warnings {
        writeln!(out, "  {}: {}", text::visible(&warning.kind), text::visible(&warning.message))?;
    }
    Ok(())
}

/// A merged recording's header has no host where its inputs had several.
fn hosts(report: &Report) -> String {
    if !report.recording.header().host.is_empty() {
        return report.recording.header().host.clone();
    }
    let hosts: BTreeSet<_> = report.recording.processes().iter().map(|process| &process.host).collect();
    counted(hosts.len(), "host", "hosts")
}

fn scope_parts(report: &Report) -> Vec<String> {
    let (scope, span) = (report.scope, report.recording.span_ns(report.scope));
    let thread = scope.thread.as_ref().map(|thread| match thread {
        ThreadChoice::NameOrTid(name) => format!("thread {name}"),
        ThreadChoice::Id(id) => format!("thread {}", report.recording.thread(*id).tid),
    });
    let parts = [
        scope.has_time_range().then(|| format!("{} to {}", units::time(span.start), units::time(span.end))),
        scope.pid.map(|pid| format!("pid {pid}")),
        scope.host.as_ref().map(|host| format!("host {host}")),
        thread,
        scope
            .filter
            .as_ref()
            .map(|filter| format!("stacks that match {filter} (I/O totals and vitals stay whole)")),
    ];
    parts
        .into_iter()
        .flatten()
        .chain(scope.labels.iter().map(|(key, value)| format!("{key}={value}")))
        .collect()
}

fn known(value: Option<u64>, show: fn(u64) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

fn shown_value(metric: Metric, figures: &Figures) -> String {
    metric.value(figures).map_or_else(|| UNKNOWN.into(), |value| metric.show(value))
}

impl Report<'_> {
    fn top(&self) -> usize {
        self.args.top.unwrap_or(DEFAULT_TOP)
    }

    fn shorten(&self, name: &str) -> String {
        let columns = if self.args.full { usize::MAX } else { NAME_COLUMNS };
        text::shorten_with(&text::visible(name), columns, "...").into_owned()
    }

    /// Says how many of `count` rows a table left off.
    fn write_rest(&self, out: &mut impl Write, count: usize) -> io::Result<()> {
        match count.saturating_sub(self.top()) {
            0 => Ok(()),
            rest => writeln!(out, "  and {} more (--top lists them)", units::exact(rest as u64)),
        }
    }
}
