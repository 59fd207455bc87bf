//! What the readable diff says, in text and in Markdown alike.

use heaplapse_analysis::diff::{Blame, Rule, Sides, SiteGroup, TaskChange, TaskTotals, Verdict};
use heaplapse_analysis::{Counters, Frame, Listing, Metric, text, units};
use heaplapse_format::extras::Part;

use super::Comparison;
use super::document::Span::{Code, Plain};
use super::document::{Document, Row};

const DEFAULT_TOP: usize = 10;
pub(super) const RESPONSIBLE_SHOWN: usize = 5;
pub(super) const CALLERS_SHOWN: usize = 2;
const CHANGED_CALLERS_SHOWN: usize = 3;
const NAME_COLUMNS: usize = 100;
pub(super) const UNKNOWN: &str = "n/a";

pub(super) fn document(comparison: &Comparison) -> Document {
    let mut document = Document::default();
    let Comparison { args, recordings, diff, .. } = comparison;
    for (side, path, recording) in
        [("old: ", &args.old, recordings.old), ("new: ", &args.new, recordings.new)]
    {
        let command = shorten(&text::command_line(&recording.header().command));
        document.line([
            Plain(side.into()),
            Code(path.display().to_string()),
            Plain(", of ".into()),
            Code(command),
        ]);
    }
    let groups = diff.changed_groups(*recordings, &comparison.folding);
    rules(comparison, &mut document);
    if !diff.notes.is_empty() {
        document.heading("Notes");
        diff.notes.iter().for_each(|note| document.line([Code(note.clone())]));
    }
    totals(comparison, &mut document);
    memory(comparison, &mut document);
    super::lost::section(comparison, &groups, &mut document);
    sites(comparison, &groups, &mut document);
    document.fold_the_rest();
    sizes(comparison, &mut document);
    super::traffic::tables(comparison, &mut document);
    tasks(comparison, "Processes", &diff.processes, &mut document);
    tasks(comparison, "Threads", &diff.threads, &mut document);
    document
}

fn rules(comparison: &Comparison, document: &mut Document) {
    for (title, broken) in [("Broken rules", true), ("Rules that held", false)] {
        let mut verdicts =
            comparison.verdicts.iter().filter(|(_, verdict)| verdict.broken == broken).peekable();
        if verdicts.peek().is_some() {
            document.heading(title);
        }
        for (rule, verdict) in verdicts {
            document.line([Code(rule.to_string()), Plain(outcome(comparison, rule, verdict))]);
            if broken {
                responsible(comparison, rule, document);
                super::traffic::responsible(comparison, rule, document);
            }
        }
    }
}

fn outcome(comparison: &Comparison, rule: &Rule, verdict: &Verdict) -> String {
    let (metric, limit) = (rule.metric(), verdict.threshold.max(0.0));
    // Rounding must not make a total look equal to a limit that it breaks.
    let is_close =
        metric.show(verdict.total) == metric.show(limit) && verdict.total != limit && limit >= 1000.0;
    let show = |amount: f64| if is_close { units::exact(amount as u64) } else { metric.show(amount) };
    let (total, limit) = (show(verdict.total), show(limit));
    match comparison.diff.total(metric).known().filter(|_| rule.is_relative()) {
        Some(totals) if totals.differ() => {
            format!(": went from {} to {total} ({}); the limit is {limit}.", show(totals.old), share(totals))
        }
        Some(_) => format!(": stayed at {total}; the limit is {limit}."),
        None => format!(": is {total}; the limit is {limit}."),
    }
}

fn responsible(comparison: &Comparison, rule: &Rule, document: &mut Document) {
    let Blame { metric, groups, .. } =
        comparison.diff.blame(rule, comparison.recordings, &comparison.folding);
    if metric.needs_scan() {
        return super::lost::table(comparison, &groups, document);
    }
    let figures = |counters| {
        let values = values(metric, counters);
        vec![metric.show(values.old), metric.show(values.new), change(metric, values)]
    };
    let rows = groups
        .iter()
        .take(RESPONSIBLE_SHOWN)
        .flat_map(|group| site_rows(comparison, group, Some(metric), figures));
    if !groups.is_empty() {
        document.table(&["Old", "New", "Change", "Site responsible"], rows);
    }
}

fn values(metric: Metric, counters: Sides<Counters>) -> Sides<f64> {
    counters.map(|counters| metric.value(&counters.into()).unwrap_or(0.0))
}

fn totals(comparison: &Comparison, document: &mut Document) {
    let Sides { old, new } = comparison.recordings;
    let has_scans = old.has_scans() || new.has_scans();
    let rows =
        Metric::listed(Listing::Diff).filter(|metric| has_scans || !metric.needs_scan()).map(|metric| {
            let totals = comparison.diff.total(metric);
            let Sides { old, new } =
                totals.map(|total| total.map_or(UNKNOWN.into(), |total| metric.show(total)));
            let (change, share) =
                totals.known().map(|totals| (change(metric, totals), share(totals))).unzip();
            let figures = vec![old, new, change.unwrap_or(UNKNOWN.into()), share.unwrap_or_default()];
            Row { figures, name: metric.key().into(), details: Vec::new() }
        });
    document.heading("Totals");
    document.table(&["Old", "New", "Change", "%", "Total"], rows);
}

/// Only where a part has changed by more than two runs of one program differ in.
fn memory(comparison: &Comparison, document: &mut Document) {
    let (metric, Some(parts)) = (Metric::MaxMemoryBytes, comparison.diff.memory.known()) else { return };
    let of = |part: Part| parts.map(|parts| parts[part] as f64);
    if Part::ALL.map(of).iter().all(|bytes| (bytes.new - bytes.old).abs() < metric.resolution()) {
        return;
    }
    let row = |part: Part| {
        let bytes = of(part);
        let figures =
            vec![metric.show(bytes.old), metric.show(bytes.new), change(metric, bytes), share(bytes)];
        Row { figures, name: part.name().into(), details: Vec::new() }
    };
    document.heading("Memory at its highest");
    document.table(&["Old", "New", "Change", "%", "Part"], Part::ALL.map(row));
}

pub(super) fn sites(comparison: &Comparison, groups: &[SiteGroup], document: &mut Document) {
    if comparison.diff.sites.is_empty() {
        return;
    }
    document.heading("Changed sites");
    if groups.is_empty() {
        return document.line([Plain("No site changed.".into())]);
    }
    let metrics = [
        Metric::PeakBytes,
        Metric::LeakedBytes,
        Metric::AllocatedBytes,
        Metric::Allocations,
        Metric::Temporary,
    ];
    let figures = |counters| metrics.map(|metric| change(metric, values(metric, counters))).into();
    let headings = &["At peak", "Leaked", "Allocated", "Allocs", "Temp", "Site"];
    limited(comparison, document, headings, groups, |group| site_rows(comparison, group, None, figures));
}

/// A line's row. Where it has several stacks, the callers that changed have rows beneath it, in the order of `metric`.
fn site_rows(
    comparison: &Comparison,
    group: &SiteGroup,
    metric: Option<Metric>,
    figures: impl Fn(Sides<Counters>) -> Vec<String>,
) -> Vec<Row> {
    let Comparison { recordings, folding, .. } = comparison;
    let name = group.frame.as_ref().map_or("[no stack]".into(), describe) + mark(group.counters);
    let mut line = Row { figures: figures(group.counters), name, details: Vec::new() };
    let from = |frame: &Frame| format!("from {}", describe(frame));
    let mut callers = group.changed_callers(*recordings, folding, CALLERS_SHOWN);
    if let Some(metric) = metric {
        let moved = |counters| values(metric, counters).new - values(metric, counters).old;
        callers.retain(|caller| moved(caller.counters) != 0.0);
        callers.sort_by(|a, b| moved(b.counters).abs().total_cmp(&moved(a.counters).abs()));
    }
    if callers.iter().all(|caller| caller.counters == group.counters) {
        let (recording, stack) = group.largest.stack(*recordings);
        let frames = recording.callers(stack, recording.site_frame(stack, folding), folding);
        line.details.extend(frames.take(CALLERS_SHOWN).map(|frame| from(&frame)));
        if group.sites > 1 {
            line.details
                .push(format!("and {}", units::counted(group.sites - 1, "other stack", "other stacks")));
        }
        return vec![line];
    }
    let mut rows = vec![line];
    for caller in callers.iter().take(CHANGED_CALLERS_SHOWN) {
        let mut lines = caller.frames.iter().map(from);
        let nearest = lines.next().unwrap_or_else(|| "with no caller".into());
        let name = format!("  {nearest}{}", mark(caller.counters));
        rows.push(Row {
            figures: figures(caller.counters),
            name,
            details: lines.map(|line| format!("  {line}")).collect(),
        });
    }
    if let (Some(last), Some(rest @ 1..)) =
        (rows.last_mut(), callers.len().checked_sub(CHANGED_CALLERS_SHOWN))
    {
        last.details
            .push(format!("and {} that changed", units::counted(rest, "other caller", "other callers")));
    }
    rows
}

pub(super) fn describe(frame: &Frame) -> String {
    format!("{}  {}", shorten(&frame.short_name()), frame.place()).trim_end().to_owned()
}

pub(super) fn mark<T: Default + PartialEq>(counters: Sides<T>) -> &'static str {
    match counters.map(|counters| counters == T::default()) {
        Sides { old: true, .. } => "  (new)",
        Sides { new: true, .. } => "  (gone)",
        _ => "",
    }
}

fn sizes(comparison: &Comparison, document: &mut Document) {
    let changed =
        comparison.diff.histogram.iter().filter(|size| size.allocations.differ() || size.bytes.differ());
    let rows: Vec<_> = changed
        .map(|size| {
            let Sides { old, new } = size.allocations.map(units::exact);
            let calls = change(Metric::Allocations, size.allocations.map(|count| count as f64));
            let bytes = change(Metric::AllocatedBytes, size.bytes.map(|bytes| bytes as f64));
            let limit = units::size(*size.bucket.sizes().end()).replace(".00 ", " ").replace(".0 ", " ");
            Row { figures: vec![old, new, calls, bytes], name: format!("up to {limit}"), details: Vec::new() }
        })
        .collect();
    if !rows.is_empty() {
        document.heading("Allocations by size");
        document.table(&["Old", "New", "Change", "Bytes", "Size"], rows);
    }
}

fn tasks(comparison: &Comparison, title: &str, tasks: &[TaskChange], document: &mut Document) {
    let changed: Vec<_> = tasks.iter().filter(|task| task.totals.differ()).collect();
    let row = |task: &&TaskChange| {
        let moved = |metric, amount: fn(TaskTotals) -> Option<u64>| {
            let amounts = task.totals.map(amount).known();
            amounts.map_or(UNKNOWN.into(), |amounts| change(metric, amounts.map(|amount| amount as f64)))
        };
        let Sides { old, new } = task.totals.map(|totals| totals.count);
        let figures = vec![
            if old == new { new.to_string() } else { format!("{old} to {new}") },
            moved(Metric::AllocatedBytes, |totals| totals.allocated_bytes),
            moved(Metric::Allocations, |totals| totals.allocations),
            moved(Metric::Read, |totals| totals.read),
            moved(Metric::Written, |totals| totals.written),
        ];
        [Row { figures, name: shorten(&task.name), details: Vec::new() }]
    };
    // A lone one would only repeat the totals.
    if !changed.is_empty() && (tasks.len() > 1 || tasks[0].totals.map(|totals| totals.count).differ()) {
        document.heading(title);
        limited(
            comparison,
            document,
            &["Count", "Allocated", "Allocs", "Read", "Written", "Name"],
            &changed,
            row,
        );
    }
}

/// A table of the first `--top` items, and how many it left off.
pub(super) fn limited<T, Rows: IntoIterator<Item = Row>>(
    comparison: &Comparison,
    document: &mut Document,
    headings: &'static [&'static str],
    items: &[T],
    rows: impl Fn(&T) -> Rows,
) {
    let top = comparison.args.top.unwrap_or(DEFAULT_TOP);
    document.table(headings, items.iter().take(top).flat_map(rows));
    if items.len() > top {
        document.line([Plain(format!(
            "and {} more (--top lists them)",
            units::exact((items.len() - top) as u64)
        ))]);
    }
}

pub(super) fn change(metric: Metric, amounts: Sides<f64>) -> String {
    if amounts.differ() { metric.show_change(amounts.new - amounts.old) } else { "0".into() }
}

fn share(amounts: Sides<f64>) -> String {
    let (change, sign) =
        ((amounts.new - amounts.old).abs(), if amounts.new < amounts.old { '-' } else { '+' });
    match change / amounts.old {
        _ if !amounts.differ() => String::new(),
        f64::INFINITY => "from 0".into(),
        ratio => format!("{sign}{}", units::percent(change, amounts.old, usize::from(ratio < 0.9995))),
    }
}

pub(super) fn shorten(name: &str) -> String {
    text::shorten_with(&text::visible(name), NAME_COLUMNS, "...").into_owned()
}
