//! The report's section on marks.

use std::io::{self, Write};

use heaplapse_analysis::units::{moment, signed_size, size};

use super::UNKNOWN;
use crate::report::Report;
use crate::table::Table;

pub(super) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    if report.marks.is_empty() || report.top() == 0 {
        return Ok(());
    }
    writeln!(out, "\nMARKS (--from mark:NAME and --to mark:NAME narrow to them)")?;
    let mut table = Table::new(&["AT", "HEAP", "CHANGE", "NAME"]);
    let mut previous = None;
    for &(mark, live_bytes) in report.marks.iter().take(report.top()) {
        let change =
            previous.replace(live_bytes).map(|before: u64| live_bytes.wrapping_sub(before).cast_signed());
        let [heap, change] = match report.heap.seen {
            true => [size(live_bytes), change.map(signed_size).unwrap_or_default()],
            false => [UNKNOWN.into(), String::new()],
        };
        let caveat = if mark.is_exact { "" } else { "  (inside an interval; the heap is that at its end)" };
        table.row([moment(mark.at_ns), heap, change, report.shorten(&mark.label()) + caveat]);
    }
    table.write(out)?;
    report.write_rest(out, report.marks.len())
}
