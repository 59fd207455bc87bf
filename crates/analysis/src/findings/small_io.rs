//! `small-io`: masses of tiny reads or writes.

use heaplapse_format::{Endpoint, IoKind};

use super::subject::Subject;
use super::{Finding, Kind, largest};
use crate::{Result, Traffic, text, units};

/// A system call takes up to a microsecond, so fewer or rarer ones cost nothing that matters.
const LEAST_CALLS: u64 = 10_000;
const LEAST_A_SECOND: f64 = 1_000.0;
const TINY_BYTES: u64 = 128;

/// The name under which a recording sums the files and peers beyond its limit.
const BEYOND_THE_LIMIT: &str = "(others)";

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    // I/O has no stacks to filter.
    let all_calls = subject.timeline.iter().map(|point| point.io.total()).fold(0u64, |sum, traffic| {
        sum.saturating_add(traffic.read_calls).saturating_add(traffic.write_calls)
    });
    if subject.scope.filter.is_some() || all_calls < LEAST_CALLS {
        return Ok(Vec::new());
    }
    let seconds = units::seconds(subject.duration_ns().max(1));
    let mut tiny = Vec::new();
    for used in subject.recording.lean_activity(&subject.scope)?.endpoints {
        let (endpoint, traffic) = (&subject.recording.endpoints()[used.id.index()], used.traffic);
        let directions = [
            ("reads from", traffic.read_calls, traffic.read),
            ("writes to", traffic.write_calls, traffic.written),
        ];
        for (what, calls, bytes) in directions {
            let masses = calls >= LEAST_CALLS && calls as f64 / seconds >= LEAST_A_SECOND;
            // Calls that return nothing are polls, which a buffer would not save.
            if masses
                && (calls / 2..=calls.saturating_mul(TINY_BYTES)).contains(&bytes)
                && can_batch(endpoint, traffic)
            {
                tiny.push((endpoint, what, calls, bytes));
            }
        }
    }
    let describe = |(endpoint, what, calls, bytes): (&Endpoint, &str, u64, u64)| {
        let message = format!(
            "{} {what} {} moved {} each on average, at {} calls a second. A buffer would save most of them.",
            units::exact(calls),
            text::shorten(&endpoint.name, 80),
            units::size((bytes as f64 / calls as f64).round() as u64),
            units::count((calls as f64 / seconds) as u64),
        );
        Finding::new(Kind::SmallIo, &message)
    };
    Ok(largest(tiny, |(_, _, calls, _)| *calls).into_iter().map(describe).collect())
}

fn can_batch(endpoint: &Endpoint, traffic: Traffic) -> bool {
    match endpoint.kind {
        // Each of the countless files or peers behind it may have had a single call.
        _ if endpoint.name == BEYOND_THE_LIMIT => false,
        IoKind::File | IoKind::Pipe => true,
        // Requests and replies take turns, so each must go out at once.
        IoKind::Network => {
            traffic.read_calls.min(traffic.write_calls) < traffic.read_calls.max(traffic.write_calls) / 8
        }
        // The rest are event counters and timers, whose messages have a fixed size.
        IoKind::Other => endpoint.name.starts_with("/dev/"),
        IoKind::Unattributed => false,
    }
}
