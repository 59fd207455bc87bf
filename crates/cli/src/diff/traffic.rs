//! The readable diff's tables of I/O: by file or peer, and by the code that made it.

use heaplapse_analysis::diff::{IoLineChange, Rule, Sides};
use heaplapse_analysis::{Io, Metric, Traffic};

use super::Comparison;
use super::document::{Document, Row};
use super::sections::{CALLERS_SHOWN, RESPONSIBLE_SHOWN, change, describe, limited, mark, shorten};

pub(super) fn tables(comparison: &Comparison, document: &mut Document) {
    let Some(io) = comparison.diff.io else { return };
    let kinds = Io::KINDS.map(|(kind, name)| (format!("all {name}"), io.map(|io| io.of(kind))));
    let endpoints =
        comparison.diff.endpoints.iter().map(|endpoint| (shorten(&endpoint.name), endpoint.traffic));
    let changed: Vec<_> =
        kinds.into_iter().chain(endpoints).filter(|(_, traffic)| traffic.differ()).collect();
    if !changed.is_empty() {
        document.heading("I/O");
        limited(
            comparison,
            document,
            &["Read", "Reads", "Written", "Writes", "Where"],
            &changed,
            |(name, traffic)| [Row { figures: changes(*traffic), name: name.clone(), details: Vec::new() }],
        );
    }
    let mut lines = comparison.diff.io_lines(comparison.recordings, &comparison.folding);
    lines.retain(|line| line.traffic.differ());
    if !lines.is_empty() {
        document.heading("I/O by site");
        limited(comparison, document, &["Read", "Reads", "Written", "Writes", "Site"], &lines, |line| {
            [line_row(comparison, line, changes(line.traffic))]
        });
    }
}

/// The lines that moved the bytes read or written the way that broke the rule.
pub(super) fn responsible(comparison: &Comparison, rule: &Rule, document: &mut Document) {
    let metric = rule.metric();
    let lines = comparison.diff.io_lines_behind(rule, comparison.recordings, &comparison.folding);
    let rows = lines.iter().take(RESPONSIBLE_SHOWN).map(|line| {
        let values = line.traffic.map(|traffic| metric.value(&traffic.into()).unwrap_or(0.0));
        line_row(
            comparison,
            line,
            vec![metric.show(values.old), metric.show(values.new), change(metric, values)],
        )
    });
    if !lines.is_empty() {
        document.table(&["Old", "New", "Change", "Site responsible"], rows);
    }
}

fn changes(traffic: Sides<Traffic>) -> Vec<String> {
    let moved =
        |metric, amount: fn(Traffic) -> u64| change(metric, traffic.map(|traffic| amount(traffic) as f64));
    vec![
        moved(Metric::Read, |traffic| traffic.read),
        moved(Metric::IoCalls, |traffic| traffic.read_calls),
        moved(Metric::Written, |traffic| traffic.written),
        moved(Metric::IoCalls, |traffic| traffic.write_calls),
    ]
}

fn line_row(comparison: &Comparison, line: &IoLineChange, figures: Vec<String>) -> Row {
    let ((recording, stack), folding) = (line.largest.stack(comparison.recordings), &comparison.folding);
    let callers = recording.callers(stack, recording.site_frame(stack, folding), folding).take(CALLERS_SHOWN);
    Row {
        figures,
        name: line.frame.as_ref().map_or("[no stack]".into(), describe) + mark(line.traffic),
        details: callers.map(|frame| format!("from {}", describe(&frame))).collect(),
    }
}
