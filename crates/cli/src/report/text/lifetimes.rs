//! The report's section on how long blocks lived.

use std::cmp::Reverse;
use std::io::{self, Write};

use heaplapse_analysis::LifetimeClass;
use heaplapse_analysis::units::{count, exact, share};
use heaplapse_format::Mode;

use super::memory::{callers, groups, site_name};
use crate::report::Report;
use crate::table::Table;

pub(super) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    if !report.recording.has_lifetimes() || !report.heap.seen {
        return Ok(());
    }
    writeln!(out, "\nLIFETIMES (of the blocks that were freed, the share that lived for up to so long)")?;
    let Some(lifetimes) = &report.lifetimes else { return writeln!(out, "  not available by thread") };
    let all = lifetimes.of_all();
    let edges: Vec<_> = all.iter().map(|class| class.label()).collect();
    let headings = ["FREED"].into_iter().chain(edges.iter().map(String::as_str)).chain(["SITE"]);
    let mut table = Table::new(&headings.collect::<Vec<_>>());
    let cells = |classes: &[LifetimeClass], name: String| {
        let total = LifetimeClass::total(classes);
        let shares = all.iter().map(|column| {
            let class = classes.iter().find(|class| class.max_ns == column.max_ns);
            class.map_or_else(|| "-".into(), |class| share(class.blocks, total))
        });
        [count(total)].into_iter().chain(shares).chain([name]).collect::<Vec<_>>()
    };
    table.row(cells(&all, "all".into()));
    let mut lines = Vec::new();
    if report.recording.header().mode == Mode::Stacks {
        let timed =
            groups(report, &report.heap).into_iter().map(|group| (lifetimes.of_sites(&group.stacks), group));
        lines.extend(timed.filter(|(classes, _)| !classes.is_empty()));
    }
    lines.sort_by_key(|(classes, _)| Reverse(LifetimeClass::total(classes)));
    for (classes, group) in lines.iter().take(report.top()) {
        // Whole stacks are told apart by their callers.
        let below = if report.args.full { callers(report, group.frame, &group.stacks) } else { Vec::new() };
        table.row_with(cells(classes, site_name(report, group.frame)), below);
    }
    table.write(out)?;
    report.write_rest(out, lines.len())?;
    match report.heap.totals.frees.saturating_sub(LifetimeClass::total(&all)) {
        0 => Ok(()),
        untimed => writeln!(out, "  {} more were freed, and not timed", exact(untimed)),
    }
}
