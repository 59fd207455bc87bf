//! What rises as a leak does, and is none.

use std::ops::Range;

use heaplapse_format::{Exit, IoKind, ProcessId, StackId};
use rustc_hash::FxHashSet;

use super::growth::{Growth, View};
use super::origin::Origin;
use super::series;
use super::subject::{FINE_COLUMNS, Subject, sum_of};
use crate::{Group, Memory, Point, ProcessActivity, Result, Scope, Vitals};

/// A job that is still running counts as one that will end for this long.
const SHORT_JOB_NS: u64 = 60_000_000_000;
/// With this many reads from peers and writes to them, a process is taken for a server.
const SERVER_CALLS: u64 = 20;

pub(super) fn leave_out(subject: &Subject, view: &View, candidates: Vec<Growth>) -> Result<Vec<Growth>> {
    let (mut growths, mut full_at) = (Vec::new(), Vec::new());
    for growth in candidates {
        let is_harmless = subject.is_start_up(growth.stacks[0])
            || is_installed_job(subject, &growth.stacks, growth.gained)?
            || is_handed_over(view, &growth)
            || is_sawtooth(subject, view, &growth)?;
        if is_harmless {
            continue;
        }
        match series::final_plateau(&view.history.sum(&growth.stacks), growth.gained) {
            Some(plateau) if turns_over(subject, view, &growth, &plateau)? => full_at.push(plateau.start),
            _ => growths.push(growth),
        }
    }
    // A cache that is full may reuse some of its parts, which then only stop growing when the rest does.
    growths.retain(|growth| {
        let stopped = view.history.times_ns().partition_point(|time| *time < growth.span_ns.end);
        !full_at.iter().any(|at| at.abs_diff(stopped) <= 1)
    });
    Ok(growths)
}

/// Whether the `bytes` of these stacks are the data of installed software that computes flat out and ends, as a
/// compiler does. The first stack is the largest.
pub(super) fn is_installed_job(subject: &Subject, stacks: &[StackId], bytes: u64) -> Result<bool> {
    // Without stacks, nothing says whose code it is.
    if stacks[0] == StackId::EMPTY || subject.origin(stacks[0]) != Origin::Installed {
        return Ok(false);
    }
    let users = subject.users_of(&stacks.iter().copied().collect())?;
    let may_hold = |id: ProcessId| {
        let peak = subject.usage.of(id).and_then(|usage| usage.counters).map_or(0, |it| it.peak_bytes);
        (users.is_empty() || users.contains(&id)) && peak >= bytes / 2 / users.len().max(1) as u64
    };
    let holders: Vec<_> = subject.process_activity()?.iter().filter(|process| may_hold(process.id)).collect();
    Ok(!holders.is_empty() && holders.iter().all(|process| is_job(subject, process)))
}

fn is_job(subject: &Subject, process: &ProcessActivity) -> bool {
    let span = subject.recording.span_ns(&subject.lifetime_of(process.id));
    let lived_ns = span.end - span.start;
    let ends = match subject.recording.process(process.id).exit {
        Exit::Code(_) | Exit::Exec => true,
        Exit::Signal(_) => false,
        _ => subject.recording.process(process.id).end_ns.is_some() || lived_ns < SHORT_JOB_NS,
    };
    ends && computes(&process.vitals, lived_ns) && !is_server(process)
}

fn is_server(process: &ProcessActivity) -> bool {
    let network = process.io.map(|io| io.of(IoKind::Network)).unwrap_or_default();
    network.read_calls.min(network.write_calls) >= SERVER_CALLS
}

/// Those of the `lines` that hold at the end only what a server made as it started: its settings and tables.
pub(super) fn set_up_by_server(subject: &Subject, lines: &[Group]) -> Result<Vec<StackId>> {
    let has_timeline = subject.timeline.len() >= series::FEWEST_SAMPLES && subject.span_ns.start == 0;
    if lines.is_empty() || !has_timeline || !subject.process_activity()?.iter().any(is_server) {
        return Ok(Vec::new());
    }
    // It has started once it has read its first request.
    let serves = |point: &&Point| point.io.of(IoKind::Network).read_calls > 0;
    let started =
        subject.timeline.iter().find(serves).filter(|point| point.end_ns <= subject.span_ns.end / 2);
    let Some(started) = started else { return Ok(Vec::new()) };
    let start = Scope { to_ns: Some(started.end_ns), ..subject.scope.clone() };
    let sites = subject.recording.usage(&start, Memory::Heap)?.sites;
    let is_set_up = |line: &&Group| sum_of(&sites, &line.stacks).allocations == line.counters.allocations;
    Ok(lines.iter().filter(is_set_up).map(|line| line.stacks[0]).collect())
}

pub(super) fn computes(vitals: &Vitals, lived_ns: u64) -> bool {
    // On a crowded machine, a job that never waits of its own accord still gets little time.
    vitals.cpu_ns > Some(lived_ns / 4) || vitals.involuntary_switches > vitals.voluntary_switches
}

/// Whether other sites lost as much meanwhile. A full cache replaces its first entries with ones from another
/// stack, and a conversion frees its input as it goes.
fn is_handed_over(view: &View, growth: &Growth) -> bool {
    let times = view.history.times_ns();
    let from = times.partition_point(|time| *time < growth.span_ns.start).max(1);
    let to = times.partition_point(|time| *time <= growth.span_ns.end);
    // A process that ends takes its blocks with it, so the last sample tells nothing.
    let to = to.min(times.len() - 1);
    let stacks: FxHashSet<_> = growth.stacks.iter().collect();
    let others = view.history.sites().filter(|(stack, _)| !stacks.contains(stack));
    let lost: f64 =
        others.map(|(_, levels)| series::steady_loss(levels.get(from..to).unwrap_or_default())).sum();
    (0.6..1.6).contains(&(lost / growth.gained as f64))
}

/// A sawtooth whose period is close to a column's width looks like a ramp, until it is sampled otherwise.
fn is_sawtooth(subject: &Subject, view: &View, growth: &Growth) -> Result<bool> {
    let has_enough_for_teeth = subject.total(&growth.stacks, None)?.allocated_bytes / 4 > growth.reached;
    if subject.timeline.len() < view.history.times_ns().len() || !has_enough_for_teeth {
        return Ok(false);
    }
    let points = subject.recording.site_timeline(&view.scope, Memory::Heap, &growth.stacks, FINE_COLUMNS)?;
    let levels: Vec<u64> = points.iter().map(|point| point.live_bytes).collect();
    Ok(series::growth(&levels, growth.gained / 4).is_none())
}

/// Whether the site went on allocating as before on its `plateau`, as a cache that evicts does.
fn turns_over(subject: &Subject, view: &View, growth: &Growth, plateau: &Range<usize>) -> Result<bool> {
    let times = view.history.times_ns();
    let (from_ns, to_ns) = (times[plateau.start], times[plateau.end]);
    let scope = Scope { from_ns: Some(from_ns), to_ns: Some(to_ns), ..view.scope.clone() };
    let allocated =
        sum_of(&subject.recording.usage(&scope, Memory::Heap)?.sites, &growth.stacks).allocated_bytes;
    let rose_ns = from_ns.saturating_sub(growth.span_ns.start).max(1);
    let at_old_pace = growth.gained as f64 * (to_ns - from_ns) as f64 / rose_ns as f64;
    Ok(allocated as f64 >= at_old_pace / 2.0)
}
