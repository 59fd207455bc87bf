//! The header of a merged recording: what holds for all of its inputs, and warnings where they differ.

use std::collections::{BTreeMap, BTreeSet};

use heaplapse_format::{Header, Measured, Mode, Warning, WarningKind};
use heaplapse_text::units;

use crate::inputs::Input;

type Switch = fn(&Measured) -> bool;

/// `inputs` is not empty, and is in order of start.
pub(crate) fn common(inputs: &[Input], warnings: &mut Vec<Warning>) -> Header {
    let headers = || inputs.iter().map(|input| &input.header);
    let first = &inputs[0].header;
    let mut sources: Vec<u128> = inputs.iter().flat_map(Input::originals).copied().collect();
    sources.sort_unstable();
    let mut labels = first.labels.clone();
    labels.retain(|key, value| headers().all(|header| header.labels.get(key) == Some(value)));
    let all = |measured: Switch| headers().all(|header| measured(&header.measured));
    let everywhere = headers().any(|header| header.io_paths.is_empty());
    let io_paths: BTreeSet<_> = headers().flat_map(|header| header.io_paths.clone()).collect();
    let header = Header {
        // The same inputs give the same id, so that a database recognises a job that was merged again.
        id: sources
            .iter()
            .fold(1, |id: u128, source| id.rotate_left(29).wrapping_mul(0x1_0000_01b3) ^ source),
        sources,
        command: usual_command(inputs),
        host: if headers().all(|header| header.host == first.host) { first.host.clone() } else { "".into() },
        labels,
        start_unix_ns: first.start_unix_ns,
        interval_ns: headers().map(|header| header.interval_ns).fold(1, u64::max),
        mode: headers().map(|header| header.mode).fold(Mode::Counts, Mode::max),
        measured: Measured {
            io: all(|measured| measured.io),
            mappings: all(|measured| measured.mappings),
            vitals: all(|measured| measured.vitals),
            waits: all(|measured| measured.waits),
            hardware: all(|measured| measured.hardware),
        },
        io_paths: if everywhere { Vec::new() } else { io_paths.into_iter().collect() },
    };
    warnings.extend(differences(inputs, &header));
    header
}

fn usual_command(inputs: &[Input]) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for input in inputs {
        *counts.entry(&input.header.command).or_insert(0) += input.originals().len();
    }
    // Of equals the last wins, which in reverse is the one that started first.
    let commands = inputs.iter().rev().map(|input| &input.header.command);
    commands.max_by_key(|command| counts[command]).cloned().unwrap_or_default()
}

fn differences(inputs: &[Input], merged: &Header) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut some = |differs: &dyn Fn(&Header) -> bool, consequence: &str| {
        let mut odd = inputs.iter().filter(|input| differs(&input.header));
        if let Some(first) = odd.next() {
            let others = match odd.count() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            warnings.push(Warning::new(
                WarningKind::Mixed,
                format!("{}{others} {consequence}", first.path.display()),
            ));
        }
    };
    let interval = units::time(merged.interval_ns);
    some(
        &|header| header.interval_ns < merged.interval_ns,
        &format!("had a shorter interval than others, so all are shown at {interval}"),
    );
    some(
        &|header| header.mode < merged.mode,
        "had a mode with less detail than others: those allocations are in the totals, but lack stacks, \
         and in counts mode sizes too",
    );
    some(
        &|header| header.io_paths.iter().collect::<BTreeSet<_>>() != merged.io_paths.iter().collect(),
        "counted file I/O below fewer folders than others",
    );
    let groups: [(&str, Switch); 4] = [
        ("I/O", |measured| measured.io),
        ("mapped memory", |measured| measured.mappings),
        ("vitals", |measured| measured.vitals),
        ("waits", |measured| measured.waits),
    ];
    for (name, on) in groups {
        if inputs.iter().any(|input| on(&input.header.measured)) {
            some(&|header| !on(&header.measured), &format!("did not measure {name}, so no total is known"));
        }
    }
    warnings
}
