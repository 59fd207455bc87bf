//! The report's sections on the heap, its sizes and mapped memory.

use std::cmp::Reverse;
use std::io::{self, Write};

use heaplapse_analysis::units::{count, counted, exact, signed_size, size, time};
use heaplapse_analysis::{Frame, Group, Metric, Unit, Usage, text};
use heaplapse_format::{Mode, StackId};

use super::shown_value;
use crate::report::{Report, held};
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
    // From the run's start, the change is just what is live.
    let starts_late = report.recording.span_ns(report.scope).start > 0;
    if starts_late {
        writeln!(out, "  change       {}", signed_size(report.heap.total_change_bytes()))?;
    }
    if report.recording.has_scans() {
        writeln!(out, "  lost         {}", held::total(&report.heap))?;
    }
    writeln!(
        out,
        "  allocations  {}, of {} in all",
        exact(totals.allocations),
        size(totals.allocated_bytes)
    )?;
    writeln!(out, "  frees        {}, of which {} temporary", exact(totals.frees), exact(totals.temporary))?;
    for allocator in report.recording.allocators(&report.heap.sites) {
        writeln!(
            out,
            "  {:<12} {} of the peak, {} allocations of {} in all",
            text::visible(allocator.name),
            size(allocator.counters.peak_bytes),
            exact(allocator.counters.allocations),
            size(allocator.counters.allocated_bytes)
        )?;
    }
    let left = left_name(report).to_uppercase();
    let mut columns = vec![
        (Metric::PeakBytes, "AT PEAK"),
        (Metric::LeakedBytes, &left),
        (Metric::AllocatedBytes, "ALLOCATED"),
        (Metric::Allocations, "ALLOCS"),
        (Metric::Temporary, "TEMP"),
    ];
    if report.heap.losses.are_measured() {
        columns.insert(2, (Metric::LostBytes, "LOST"));
    }
    if starts_late {
        columns.insert(0, (Metric::ChangeBytes, "CHANGE"));
    }
    sites(report, out, &report.heap, &columns)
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
    let columns = [
        (Metric::PeakBytes, "AT PEAK"),
        (Metric::LeakedBytes, "AT END"),
        (Metric::AllocatedBytes, "MAPPED"),
        (Metric::Allocations, "MAPS"),
    ];
    sites(report, out, &report.mapped, &columns)
}

/// What is live is called leaked only where the program has had its chance to free it, and no scan knows better.
fn left_name(report: &Report) -> &'static str {
    let is_leak = report.recording.ends_at_exit(report.scope) && !report.heap.losses.are_measured();
    if is_leak { "leaked" } else { "live at end" }
}

/// The metric of `--sort` gets a column too, where it is not among the `usual` ones.
fn sites(report: &Report, out: &mut impl Write, usage: &Usage, usual: &[(Metric, &str)]) -> io::Result<()> {
    if report.recording.header().mode != Mode::Stacks || usage.sites.is_empty() || report.top() == 0 {
        return Ok(());
    }
    let groups = groups(report, usage);
    let sort = report.args.sort;
    let sort_heading = sort.heading().to_uppercase();
    let mut columns = usual.to_vec();
    if !usual.iter().any(|(metric, _)| *metric == sort) {
        columns.push((sort, &sort_heading));
    }
    writeln!(out, "\n  Sites by {}", sort.key())?;
    let mut table =
        Table::new(&columns.iter().map(|(_, heading)| *heading).chain(["SITE"]).collect::<Vec<_>>());
    for group in groups.iter().take(report.top()) {
        let name = site_name(report, group.frame) + &report.recording.allocator_label(&group.stacks);
        let figures = usage.group_figures(group);
        let cells = columns.iter().map(|&(metric, _)| match metric.amount(&figures) {
            Some(bytes) if metric == Metric::ChangeBytes => signed_size(bytes as i64),
            Some(0..) if metric.unit() == Unit::Count => count(metric.weight(&figures)),
            _ => shown_value(metric, &figures),
        });
        let mut details = callers(report, group.frame, &group.stacks);
        if let Some(way) = report.holders.held_by(&group.stacks).filter(|_| usage.losses.are_measured()) {
            let way = report.recording.describe_way(&way, &report.args.fold.folding(), " -> ");
            details.push(format!("held by {}", text::visible(&way)));
        }
        table.row_with(cells.chain([name]), details);
    }
    table.write(out)?;
    report.write_rest(out, groups.len())
}

pub(super) fn groups<'a>(report: &Report<'a>, usage: &Usage) -> Vec<Group<'a>> {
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
    groups.sort_by_cached_key(|group| Reverse(report.args.sort.amount(&usage.group_figures(group))));
    groups
}

pub(super) fn site_name(report: &Report, frame: Option<Frame>) -> String {
    frame.map_or_else(|| "[no stack]".into(), |frame| describe(report, &frame))
}

/// The callers of `frame` in the first of a group's stacks, which is the largest.
pub(super) fn callers<'a>(report: &Report<'a>, frame: Option<Frame<'a>>, stacks: &[StackId]) -> Vec<String> {
    let folding = report.args.fold.folding();
    let (recording, stack) = (report.recording, stacks[0]);
    let shown: Vec<_> = if report.args.full {
        recording.frames(stack).skip(1).collect()
    } else {
        recording.callers(stack, frame, &folding).take(CALLERS_SHOWN).collect()
    };
    let mut lines: Vec<_> = shown.iter().map(|frame| format!("from {}", describe(report, frame))).collect();
    if stacks.len() > 1 {
        lines.push(format!("and {}", counted(stacks.len() - 1, "other stack", "other stacks")));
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
