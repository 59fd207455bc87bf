//! The text of `report --functions`.

use std::io::{self, Write};

use heaplapse_analysis::{Frame, units};

use super::memory::describe;
use crate::report::Report;
use crate::report::functions::{Amounts, Functions};
use crate::table::Table;

/// Of callers, and of callees.
const CALLS_SHOWN: usize = 3;

pub(super) fn write(report: &Report, functions: &Functions, out: &mut impl Write) -> io::Result<()> {
    let metric = report.args.sort;
    writeln!(out, "\nFUNCTIONS by {}", metric.key())?;
    if functions.all.is_empty() {
        return writeln!(out, "  none: no stack was recorded in this scope");
    }
    if !functions.is_known(metric) {
        return writeln!(out, "  not available: this recording does not have it");
    }
    let show = |amounts: &Amounts| metric.show(metric.value_of(amounts.sorted_by()));
    let name = |frame: Frame| {
        let file = frame.file.filter(|_| report.args.full).map(|file| format!("  {file}"));
        match file {
            Some(file) => report.shorten(&frame.name()) + &file,
            None => describe(report, &Frame { line: None, ..frame }),
        }
    };
    let lines = |verb: &str, calls: &[(usize, Amounts)]| {
        let calls: Vec<_> = calls.iter().filter(|(_, amounts)| amounts.sorted_by() != 0).collect();
        let shown = if report.args.full { calls.len() } else { calls.len().min(CALLS_SHOWN) };
        let line = |(at, amounts): &&(usize, Amounts)| {
            format!("{verb} {:>8}  {}", show(amounts), name(functions.all[*at].frame))
        };
        let mut lines: Vec<_> = calls[..shown].iter().map(line).collect();
        if shown < calls.len() {
            lines.push(format!("{verb} {} more", units::exact((calls.len() - shown) as u64)));
        }
        lines
    };
    let mut listed = functions.largest(report.top());
    listed.retain(|function| function.total.sorted_by() != 0);
    let mut table = Table::new(&["TOTAL", "SHARE", "OWN", "FUNCTION"]);
    for function in &listed {
        let share =
            match (u64::try_from(function.total.sorted_by()), u64::try_from(functions.whole.sorted_by())) {
                (Ok(part), Ok(whole)) if part <= whole => units::share(part, whole),
                // Changes have both signs, so that one is no share of their sum.
                _ => String::new(),
            };
        table.row_with(
            [show(&function.total), share, show(&function.own), name(function.frame)],
            [lines("from ", &function.callers), lines("calls", &function.callees)].concat(),
        );
    }
    table.write(out)?;
    let count = functions.all.iter().filter(|function| function.total.sorted_by() != 0).count();
    report.write_rest(out, report.top().saturating_add(count - listed.len()))
}
