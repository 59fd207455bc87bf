//! The report's table of the code that read and wrote.

use std::io::{self, Write};

use heaplapse_analysis::units::{counted, size};
use heaplapse_analysis::{IoGroup, Traffic};

use super::activity::{traffic_cells, traffic_table};
use super::memory::{callers, site_name};
use crate::report::Report;

/// `total` is all the I/O in scope.
pub(super) fn write(report: &Report, total: Traffic, out: &mut impl Write) -> io::Result<()> {
    let Some(sites) = report.io_sites.as_deref().filter(|sites| !sites.is_empty() && report.top() > 0) else {
        return Ok(());
    };
    let (recording, folding) = (report.recording, report.args.fold.folding());
    let groups = if report.args.full {
        let alone = sites.chunks(1).flat_map(|site| recording.group_io_sites(site, &folding));
        alone.collect()
    } else {
        recording.group_io_sites(sites, &folding)
    };
    let mut table = traffic_table("SITE", [].into_iter());
    for group in groups.iter().take(report.top()) {
        let frame = if report.args.full { recording.frames(group.stacks[0]).next() } else { group.frame };
        let below = endpoints(report, group).into_iter().chain(callers(report, frame, &group.stacks));
        table.row_with(traffic_cells(group.traffic, site_name(report, frame)), below.collect());
    }
    writeln!(out)?;
    table.write(out)?;
    report.write_rest(out, groups.len())?;
    let stackless =
        groups.iter().fold(total.bytes(), |rest, group| rest.saturating_sub(group.traffic.bytes()));
    if stackless > 0 && report.scope.filter.is_none() {
        writeln!(out, "  {} moved without a stack", size(stackless))?;
    }
    Ok(())
}

fn endpoints(report: &Report, group: &IoGroup) -> Option<String> {
    let (first, others) = group.endpoints.split_first()?;
    let name = report.shorten(&report.recording.endpoints()[first.id.index()].name);
    Some(match others.len() {
        0 => format!("on {name}"),
        more => format!("on {name} and {}", counted(more, "other", "others")),
    })
}
