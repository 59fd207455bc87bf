//! The report's sections on the heap, its sizes and mapped memory.

use std::cmp::Reverse;
use std::io::{self, Write};

use clap::ValueEnum;
use heaplapse_analysis::units::{count, counted, exact, size, time};
use heaplapse_analysis::{Counters, Frame, Group, Usage};
use heaplapse_format::Mode;

use crate::report::Report;
use crate::table::Table;

const CALLERS_SHOWN: usize = 3;
const BAR_COLUMNS: u64 = 30;

pub(super) fn heap(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Usage { seen, totals, peak_ns, .. } = report.heap;
    writeln!(out, "\nHEAP")?;
    if !seen {
        return writeln!(out, "  not available: the recorder could not be loaded into the program");
    }
    let how = if report.scope.has_true_peaks() { "" } else { ", taken at intervals' ends" };
    writeln!(out, "  peak         {} at {}{how}", size(totals.peak_bytes), time(peak_ns))?;
    writeln!(out, "  {:<12} {}", left_name(report), size(totals.leaked_bytes))?;
    writeln!(
        out,
        "  allocations  {}, of {} in all",
        exact(totals.allocations),
        size(totals.allocated_bytes)
    )?;
    writeln!(out, "  frees        {}, of which {} temporary", exact(totals.frees), exact(totals.temporary))?;
    let left = left_name(report).to_uppercase();
    sites(report, out, &report.heap, &["AT PEAK", &left, "ALLOCATED", "ALLOCS", "TEMP", "SITE"], |counters| {
        let bytes = [counters.peak_bytes, counters.leaked_bytes, counters.allocated_bytes].map(size);
        [&bytes[..], &[counters.allocations, counters.temporary].map(count)].concat()
    })
}

pub(super) fn mapped(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Usage { totals, peak_ns, .. } = report.mapped;
    if report.mapped.sites.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nMAPPED MEMORY (the program's own anonymous mmap, apart from the heap)")?;
    writeln!(out, "  peak         {} at {}", size(totals.peak_bytes), time(peak_ns))?;
    writeln!(out, "  at the end   {}", size(totals.leaked_bytes))?;
    writeln!(
        out,
        "  maps         {}, of {} in all",
        exact(totals.allocations),
        size(totals.allocated_bytes)
    )?;
    sites(report, out, &report.mapped, &["AT PEAK", "AT END", "MAPPED", "MAPS", "SITE"], |counters| {
        let bytes = [counters.peak_bytes, counters.leaked_bytes, counters.allocated_bytes].map(size);
        [&bytes[..], &[count(counters.allocations)]].concat()
    })
}

/// What is live is called leaked only where the program has had its chance to free it.
fn left_name(report: &Report) -> &'static str {
    if report.recording.ends_at_exit(report.scope) { "leaked" } else { "live at end" }
}

fn sites(
    report: &Report,
    out: &mut impl Write,
    usage: &Usage,
    headings: &[&str],
    figures: impl Fn(&Counters) -> Vec<String>,
) -> io::Result<()> {
    if report.recording.header().mode != Mode::Stacks || usage.sites.is_empty() || report.top() == 0 {
        return Ok(());
    }
    let groups = groups(report, usage);
    let key = report.args.sort.to_possible_value().unwrap_or_default();
    writeln!(out, "\n  Sites by {}", key.get_name())?;
    let mut table = Table::new(headings);
    for group in groups.iter().take(report.top()) {
        let name = group.frame.map_or_else(|| "[no stack]".into(), |frame| describe(report, &frame));
        table.row_with(figures(&group.counters).into_iter().chain([name]), callers(report, group));
    }
    table.write(out)?;
    report.write_rest(out, groups.len())
}

fn groups<'a>(report: &Report<'a>, usage: &Usage) -> Vec<Group<'a>> {
    let recording = report.recording;
    if report.args.full {
        let alone = usage.sites.iter().map(|site| Group {
            frame: recording.frames(site.stack).next(),
            stacks: vec![site.stack],
            counters: site.counters,
        });
        return alone.collect();
    }
    let mut groups = recording.group_sites(&usage.sites, &report.args.fold.folding());
    groups.sort_by_key(|group| Reverse(report.args.sort.of(&group.counters)));
    groups
}

/// The callers in the group's largest stack.
fn callers(report: &Report, group: &Group) -> Vec<String> {
    let folding = report.args.fold.folding();
    let frames =
        report.recording.frames(group.stacks[0]).skip_while(|frame| Some(*frame) != group.frame).skip(1);
    let shown = frames.filter(|frame| report.args.full || !folding.folds(frame));
    let limit = if report.args.full { usize::MAX } else { CALLERS_SHOWN };
    let mut lines: Vec<_> =
        shown.take(limit).map(|frame| format!("from {}", describe(report, &frame))).collect();
    if group.stacks.len() > 1 {
        lines.push(format!("and {}", counted(group.stacks.len() - 1, "other stack", "other stacks")));
    }
    lines
}

pub(super) fn describe(report: &Report, frame: &Frame) -> String {
    let (name, place) = match (report.args.full, frame.file, frame.line) {
        (true, Some(file), Some(line)) => (frame.name(), format!("{file}:{line}").into()),
        (true, ..) => (frame.name(), frame.place()),
        (false, ..) => (frame.short_name(), frame.place()),
    };
    format!("{}  {place}", report.shorten(&name)).trim_end().into()
}

pub(super) fn sizes(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let classes = &report.histogram.classes;
    let Some(most) = classes.iter().map(|class| class.allocations).max() else { return Ok(()) };
    writeln!(out, "\nSIZES")?;
    let mut table = Table::new(&["UP TO", "ALLOCATIONS", "BYTES", ""]);
    for class in classes {
        let bar = "#".repeat((class.allocations as f64 / most as f64 * BAR_COLUMNS as f64).round() as usize);
        let limit = size(*class.bucket.sizes().end()).replace(".00 ", " ").replace(".0 ", " ");
        table.row([limit, exact(class.allocations), size(class.bytes), bar]);
    }
    table.write(out)
}
