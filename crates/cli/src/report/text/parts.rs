//! The report's sections on memory in parts, and on the mappings and files in it.

use std::cmp::Reverse;
use std::io::{self, Write};

use heaplapse_analysis::units::{counted, percent, size, time};
use heaplapse_analysis::{Counters, MemoryPeak, MemoryPoint, Site};
use heaplapse_format::extras::Part;

use super::memory::site_name;
use crate::report::Report;
use crate::table::Table;

const COLUMNS: usize = 48;
/// One for each part's line of the legend.
const ROWS: u64 = Part::ALL.len() as u64;
const GUTTER: usize = 10;
/// A limit is drawn unless it is so many times the peak, and would flatten the chart.
const MOST_SQUASHED: u64 = 2;

pub(super) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Some(peak) = report.memory.peak else { return Ok(()) };
    let is_narrowed = report.scope.thread.is_some() || report.scope.filter.is_some();
    let whole = if is_narrowed { " of whole processes" } else { "" };
    writeln!(out, "\nMEMORY (resident{whole}, with shared pages counted once)")?;
    let holders = match report.memory.holders.len() {
        ..2 => String::new(),
        count => format!(", in {}", counted(count, "process", "processes")),
    };
    let limit = report.recording.limit(report.scope).map(|limit| limit.bytes);
    let of_limit = limit.map_or_else(String::new, |limit| {
        format!(", {} of the limit of {}", percent(peak.bytes() as f64, limit as f64, 0), size(limit))
    });
    writeln!(out, "  {} at {}{holders}{of_limit}", size(peak.bytes()), time(peak.at_ns))?;
    if let Some(largest) = largest(report, &peak) {
        writeln!(out, "  {largest}")?;
    }
    let points = report.recording.memory_timeline(report.scope, COLUMNS)?;
    chart(out, &points, &peak, limit.filter(|limit| limit / MOST_SQUASHED <= peak.bytes()))?;
    if report.heap.totals.peak_bytes / 2 > peak.bytes() {
        writeln!(
            out,
            "  the heap's peak of {} was mostly not resident",
            size(report.heap.totals.peak_bytes)
        )?;
    }
    if peak.recorder_bytes != 0 {
        writeln!(out, "  the recorder took up to {} besides", size(peak.recorder_bytes))?;
    }
    Ok(())
}

/// What the largest part is, where no other section leads with that.
fn largest(report: &Report, peak: &MemoryPeak) -> Option<String> {
    let (part, _) = peak.parts.iter().max_by_key(|&(_, bytes)| bytes)?;
    let most = match part {
        Part::Heap => return None,
        Part::Mappings => {
            mapping_lines(report).first().map(|(name, bytes)| format!("; {} at {name}", size(*bytes)))
        }
        Part::Files | Part::Shared => report
            .memory
            .files
            .first()
            .map(|(path, bytes)| format!("; {} of {}", size(*bytes), report.shorten(path))),
        _ => None,
    };
    Some(format!("largest part: {} ({}){}", part.name(), part.meaning(), most.unwrap_or_default()))
}

fn glyph(part: Part) -> char {
    match part {
        Part::Heap => '#',
        Part::Allocator => '+',
        Part::Mappings => 'm',
        Part::Files => 'f',
        Part::Shared => 's',
        Part::Stacks => 't',
        _ => '.',
    }
}

/// The parts stacked over time, with each one's bytes at the peak beside them.
fn chart(
    out: &mut impl Write,
    points: &[MemoryPoint],
    peak: &MemoryPeak,
    limit: Option<u64>,
) -> io::Result<()> {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return Ok(()) };
    let top = peak.bytes().max(limit.unwrap_or(0));
    let edge = |row: u64| (u128::from(top) * u128::from(row) / u128::from(ROWS)) as u64;
    for (row, part) in (0..ROWS).rev().zip(Part::ALL.into_iter().rev()) {
        let band = edge(row)..edge(row + 1);
        let limit = limit.filter(|limit| band.contains(&limit.saturating_sub(1)));
        let cell = |column: usize| {
            let point = &points[column * points.len() / COLUMNS];
            let is_filled = point.parts.total() > if row == 0 { 0 } else { band.start.midpoint(band.end) };
            let blank = if limit.is_some() { '-' } else { ' ' };
            point.part_in(&band).filter(|_| is_filled).map_or(blank, glyph)
        };
        let label = match limit {
            Some(_) => "limit".into(),
            None if row + 1 == ROWS => size(top),
            None => String::new(),
        };
        let (cells, bytes) = ((0..COLUMNS).map(cell).collect::<String>(), peak.parts[part]);
        let share = percent(bytes as f64, peak.bytes() as f64, 0);
        writeln!(
            out,
            "{label:>GUTTER$} |{cells}  {} {:<9} {:>9} {share:>4}",
            glyph(part),
            part.name(),
            size(bytes)
        )?;
    }
    let (from, to) = (format!(" {} ", time(first.start_ns)), format!(" {} ", time(last.end_ns)));
    writeln!(out, "{:>GUTTER$} +{from}{to:->rest$}", 0, rest = COLUMNS.saturating_sub(from.chars().count()))
}

pub(super) fn files(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let (lines, files) = (mapping_lines(report), &report.memory.files);
    let files = files.iter().map(|(path, bytes)| (report.shorten(path), *bytes)).collect();
    for (title, heading, rows) in
        [("RESIDENT MAPPINGS", "SITE", lines), ("MAPPED FILES AND SHARED MEMORY", "PATH", files)]
    {
        if rows.is_empty() || report.top() == 0 {
            continue;
        }
        writeln!(out, "\n{title} (when memory was highest)")?;
        let mut table = Table::new(&["RESIDENT", heading]);
        rows.iter().take(report.top()).for_each(|(name, bytes)| table.row([size(*bytes), name.clone()]));
        table.write(out)?;
        report.write_rest(out, rows.len())?;
    }
    Ok(())
}

/// The name of each line that maps memory, and what it has of the peak. Largest first.
fn mapping_lines(report: &Report) -> Vec<(String, u64)> {
    let site = |&(stack, peak_bytes): &(_, u64)| Site {
        stack,
        counters: Counters { peak_bytes, ..Counters::default() },
    };
    let sites: Vec<_> = report.memory.mappings.iter().map(site).collect();
    let mut groups = report.recording.group_sites(&sites, &report.args.fold.folding());
    groups.sort_by_key(|group| Reverse(group.counters.peak_bytes));
    groups.iter().map(|group| (site_name(report, group.frame), group.counters.peak_bytes)).collect()
}
