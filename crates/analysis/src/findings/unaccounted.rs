//! `unaccounted`: resident memory that grows while the heap does not.

use super::origin::Origin;
use super::series::{Rise, sustained_rise};
use super::subject::Subject;
use super::{Finding, Kind, MIB, rate};
use crate::{Memory, Point, Result, units};

/// Code and stacks that are touched for the first time add a few MiB to any young process.
const LEAST_BYTES: u64 = 8 * MIB;
const LEAST_NS: u64 = 700_000_000;

const SHORT_JOB_NS: u64 = 60_000_000_000;

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    // Resident memory belongs to whole processes, and an unseen heap may be what grows.
    let whole = subject.scope.thread.is_none() && subject.scope.filter.is_none();
    if !whole || subject.usage.processes.iter().any(|process| process.counters.is_none()) {
        return Ok(Vec::new());
    }
    let points: Vec<&Point> = subject.timeline.iter().filter(|point| point.rss_bytes.is_some()).collect();
    let resident: Vec<u64> = points.iter().filter_map(|point| point.rss_bytes).collect();
    let Some(Rise { first, last, last_step, gained }) = sustained_rise(&resident, LEAST_BYTES) else {
        return Ok(Vec::new());
    };
    let (start, end) = (points[first], points[last]);
    let highest = |points: &[&Point]| points.iter().map(|point| point.peak_bytes).max().unwrap_or(0);
    let heap = highest(&points[..=last]);
    // The allocator's overhead can make small blocks take four times their size.
    let heap_grew = heap.saturating_sub(highest(&points[..=first])) > gained / 5;
    // A large block becomes resident only as it is written to.
    let untouched = heap.saturating_sub(resident[first]);
    let heap_has_room = untouched > gained / 2 || resident[last].saturating_sub(heap) < gained / 2;
    if heap_grew || heap_has_room || end.end_ns - start.end_ns < LEAST_NS || is_short_installed_job(subject)?
    {
        return Ok(Vec::new());
    }
    let span_ns = start.end_ns..points[last_step].end_ns;
    let message = format!(
        "Resident memory grew by {} at {} while the heap stayed within {}. {}",
        units::size(gained),
        rate(gained, span_ns.end - span_ns.start),
        units::size(heap),
        cause(subject, end.mapped_bytes.saturating_sub(start.mapped_bytes) >= gained / 2)?
    );
    Ok(vec![Finding { span_ns: Some(span_ns), ..Finding::new(Kind::Unaccounted, &message) }])
}

/// A compiler or a virtual machine fills pools of its own for as long as it computes.
fn is_short_installed_job(subject: &Subject) -> Result<bool> {
    if subject.duration_ns() >= SHORT_JOB_NS {
        return Ok(false);
    }
    let mapped = subject.recording.usage(&subject.scope, Memory::Mapped)?;
    let largest = [&subject.usage, &mapped].into_iter().flat_map(|usage| usage.sites.iter().take(20));
    let origin = largest.map(|site| subject.origin(site.stack)).max();
    let vitals = subject.recording.lean_activity(&subject.scope)?.vitals;
    // On a crowded machine, a job that never waits of its own accord still gets little time.
    let computes = vitals.cpu_ns > Some(subject.duration_ns() / 4)
        || vitals.involuntary_switches > vitals.voluntary_switches;
    // Under a script, the pools are those of the interpreter and its packages.
    Ok(matches!(origin, Some(Origin::Installed | Origin::Script)) && computes)
}

fn cause(subject: &Subject, mappings_grew: bool) -> Result<String> {
    if !mappings_grew {
        return Ok("Look for mappings that fill up, thread stacks, or a fragmented heap.".to_owned());
    }
    let history = subject.recording.history(&subject.scope, Memory::Mapped, 16)?;
    let slope = |stack| history.growth(&[stack]);
    let fastest =
        history.sites().map(|(stack, _)| stack).max_by(|a, b| slope(*a).total_cmp(&slope(*b)).then(a.cmp(b)));
    let name = fastest.map(|stack| subject.site_name(stack, "")).filter(|name| !name.is_empty());
    let most = name.map(|name| format!(", most of all at {name}")).unwrap_or_default();
    Ok(format!("The program's own mappings grew with it{most}."))
}
