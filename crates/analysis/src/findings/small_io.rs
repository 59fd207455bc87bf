//! `small-io`: masses of tiny reads or writes, and the code that makes them.

use heaplapse_format::{Endpoint, EndpointId, IoKind, StackId};
use rustc_hash::FxHashMap;

use super::subject::Subject;
use super::{Finding, Kind, largest};
use crate::{IoGroup, Result, Traffic, text, units};

/// A system call takes up to a microsecond, so fewer or rarer ones cost nothing that matters.
const LEAST_CALLS: u64 = 10_000;
const LEAST_A_SECOND: f64 = 1_000.0;
const TINY_BYTES: u64 = 128;

/// The name under which a recording sums the files and peers beyond its limit.
const BEYOND_THE_LIMIT: &str = "(others)";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Read,
    Write,
}

/// Calls in one direction.
#[derive(Clone, Copy)]
struct Flow {
    calls: u64,
    bytes: u64,
}

impl Direction {
    const BOTH: [Self; 2] = [Self::Read, Self::Write];

    fn of(self, traffic: Traffic) -> Flow {
        match self {
            Self::Read => Flow { calls: traffic.read_calls, bytes: traffic.read },
            Self::Write => Flow { calls: traffic.write_calls, bytes: traffic.written },
        }
    }
}

impl Flow {
    fn is_tiny(self, seconds: f64) -> bool {
        let Self { calls, bytes } = self;
        // Calls that return nothing are polls, which a buffer would not save.
        calls >= LEAST_CALLS
            && calls as f64 / seconds >= LEAST_A_SECOND
            && (calls / 2..=calls.saturating_mul(TINY_BYTES)).contains(&bytes)
    }
}

/// A line of code, by one of its stacks, and its calls on one endpoint.
type Caller = (StackId, Flow);

struct Case<'a> {
    endpoint: &'a Endpoint,
    direction: Direction,
    flow: Flow,
    caller: Option<Caller>,
}

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    let Subject { recording, scope, .. } = subject;
    let all_calls =
        subject.timeline.iter().fold(0u64, |sum, point| sum.saturating_add(point.io.total().calls()));
    if all_calls < LEAST_CALLS {
        return Ok(Vec::new());
    }
    let seconds = units::seconds(subject.duration_ns().max(1));
    let sites = recording.io_sites(scope)?.unwrap_or_default();
    let callers = busiest_callers(&recording.group_io_sites(&sites, subject.folding));
    let mut cases = Vec::new();
    for used in recording.lean_activity(scope)?.endpoints {
        let endpoint = &recording.endpoints()[used.id.index()];
        for direction in Direction::BOTH {
            let caller = callers.get(&(used.id, direction)).copied();
            // A filter applies to sites alone. And one line's tiny calls can hide behind another's large ones.
            let whole = scope.filter.is_none().then(|| direction.of(used.traffic));
            let mut flows = whole.into_iter().chain(caller.map(|(_, flow)| flow));
            if let Some(flow) = flows.find(|flow| flow.is_tiny(seconds))
                && can_batch(endpoint, used.traffic)
            {
                cases.push(Case { endpoint, direction, flow, caller });
            }
        }
    }
    Ok(largest(cases, |case| case.flow.calls).iter().map(|case| describe(subject, case, seconds)).collect())
}

/// The line that made the most calls, for each endpoint and direction.
fn busiest_callers(lines: &[IoGroup]) -> FxHashMap<(EndpointId, Direction), Caller> {
    let mut callers = FxHashMap::<_, Caller>::default();
    for (line, used) in lines.iter().flat_map(|line| line.endpoints.iter().map(move |used| (line, used))) {
        for direction in Direction::BOTH {
            let (key, flow) = ((used.id, direction), direction.of(used.traffic));
            if flow.calls > callers.get(&key).map_or(0, |(_, most)| most.calls) {
                callers.insert(key, (line.stacks[0], flow));
            }
        }
    }
    callers
}

fn describe(subject: &Subject, case: &Case, seconds: f64) -> Finding {
    let Flow { calls, bytes } = case.flow;
    let code = case.caller.map_or_else(String::new, |(stack, own)| {
        let name = subject.site_name(stack, "The program");
        if own.calls >= calls {
            format!(" They come from {name}.")
        } else {
            format!(" {} come from {name}.", units::share(own.calls, calls))
        }
    });
    let message = format!(
        "{} {} {} moved {} each on average, at {} calls a second.{code} A buffer would save most of them.",
        units::exact(calls),
        if case.direction == Direction::Read { "reads from" } else { "writes to" },
        text::shorten(&case.endpoint.name, 80),
        units::size((bytes as f64 / calls as f64).round() as u64),
        units::count((calls as f64 / seconds) as u64),
    );
    Finding::new(Kind::SmallIo, &message)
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
