//! `unaccounted`: resident memory that grows while the heap does not.

use std::ops::Range;

use heaplapse_format::extras::{Part, Parts};

use super::origin::Origin;
use super::series::{Rise, sustained_rise};
use super::subject::{FINE_COLUMNS, Subject};
use super::{Finding, Kind, MIB, harmless, rate};
use crate::{Memory, Point, Result, units};

/// Code and stacks that are touched for the first time add a few MiB to any young process.
const LEAST_BYTES: u64 = 8 * MIB;
const LEAST_NS: u64 = 700_000_000;

const SHORT_JOB_NS: u64 = 60_000_000_000;

pub(super) fn find<'a>(subject: &'a Subject) -> Result<Vec<Finding>> {
    // Resident memory belongs to whole processes, and an unseen heap may be what grows.
    let whole = subject.scope.thread.is_none() && subject.scope.filter.is_none();
    if !whole || subject.usage.processes.iter().any(|process| process.counters.is_none()) {
        return Ok(Vec::new());
    }
    // Without its parts, it has shared pages once for each process.
    let memory = subject.recording.memory_timeline(&subject.scope, FINE_COLUMNS)?;
    let resident = |(at, point): (usize, &'a Point)| match memory.get(at) {
        Some(known) => Some(((point, known.parts), known.parts.total())),
        None => Some(((point, Parts::default()), point.rss_bytes?)),
    };
    let ((points, parts), resident): ((Vec<_>, Vec<_>), Vec<_>) =
        subject.timeline.iter().enumerate().filter_map(resident).unzip();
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
    let gain = |part: Part| parts[last][part].saturating_sub(parts[first][part]);
    let cause = match Part::ALL.into_iter().max_by_key(|&part| gain(part)).filter(|&part| gain(part) != 0) {
        // Blocks that are written for the first time, or copied.
        Some(Part::Heap) => return Ok(Vec::new()),
        Some(Part::Mappings) => mappings_grew(subject)?,
        Some(part) => part_grew(subject, part, gain(part))?,
        None if end.mapped_bytes.saturating_sub(start.mapped_bytes) >= gained / 2 => mappings_grew(subject)?,
        None => "Look for mappings that fill up, thread stacks, or a fragmented heap.".into(),
    };
    let span_ns = start.end_ns..points[last_step].end_ns;
    let message = format!(
        "Resident memory grew by {} at {} while the heap stayed within {}. {}",
        units::size(gained),
        rate(gained, span_ns.end - span_ns.start),
        units::size(heap),
        cause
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
    let computes = harmless::computes(&vitals, subject.duration_ns());
    // Under a script, the pools are those of the interpreter and its packages.
    Ok(matches!(origin, Some(Origin::Installed | Origin::Script)) && computes)
}

/// Each of these names the cause, and says what to do.
pub(super) fn drop_if_explained(findings: &mut Vec<Finding>) {
    let explaining = findings.iter().filter(|it| matches!(it.kind, Kind::Fragmentation | Kind::CopiedPages));
    let spans: Vec<_> = explaining.filter_map(|finding| finding.span_ns.clone()).collect();
    let is_explained =
        |own: &Range<u64>| spans.iter().any(|span| span.start < own.end && own.start < span.end);
    findings.retain(|it| it.kind != Kind::Unaccounted || !it.span_ns.as_ref().is_some_and(is_explained));
}

fn part_grew(subject: &Subject, part: Part, gained: u64) -> Result<String> {
    let files = subject.recording.memory(&subject.scope)?.files;
    let most = match files.first() {
        Some((path, _)) if matches!(part, Part::Files | Part::Shared) => format!(", most of all {path}"),
        _ => String::new(),
    };
    Ok(format!("{} of that is the part `{}`: {}{most}.", units::size(gained), part.name(), part.meaning()))
}

fn mappings_grew(subject: &Subject) -> Result<String> {
    let history = subject.recording.history(&subject.scope, Memory::Mapped, 16)?;
    let slope = |stack| history.growth(&[stack]);
    let fastest =
        history.sites().map(|(stack, _)| stack).max_by(|a, b| slope(*a).total_cmp(&slope(*b)).then(a.cmp(b)));
    // One that fills up does not grow.
    let fullest = subject.recording.memory(&subject.scope)?.mappings.first().map(|(stack, _)| *stack);
    let site = fastest.filter(|stack| slope(*stack) > 0.0).or(fullest).or(fastest);
    let name = site.map(|stack| subject.site_name(stack, "")).filter(|name| !name.is_empty());
    let most = name.map(|name| format!(", most of all at {name}")).unwrap_or_default();
    Ok(format!("The program's own mappings grew with it{most}."))
}
