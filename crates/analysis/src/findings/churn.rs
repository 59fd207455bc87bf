//! `churn`: masses of temporaries, and buffers that are grown in small steps.

use std::cmp::Reverse;

use heaplapse_format::StackId;

use super::origin::Origin;
use super::subject::Subject;
use super::{Finding, Kind, MIB, largest, percent};
use crate::{Group, Result, SizeClass, units};

/// The least temporaries, and the least a second. An allocation and its free take some tens of
/// nanoseconds, so installed software must be losing a few percent of its time to them.
const OWN: (u64, f64) = (100_000, 10_000.0);
const INSTALLED: (u64, f64) = (5_000_000, 1_000_000.0);

const LEAST_STEPS: u64 = 1_000;
const LEAST_STEPPED_BYTES: u64 = 16 * MIB;

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    let mut busy = subject.usage.sites.clone();
    busy.retain(|site| site.counters.frees > 0);
    busy.sort_by_key(|site| Reverse(site.counters.allocations));
    let groups = subject.group(&busy);

    let mut findings = Vec::new();
    let may_be_stepped = |group: &&Group| {
        group.frame.is_some()
            && group.counters.frees >= LEAST_STEPS
            && group.counters.allocated_bytes >= LEAST_STEPPED_BYTES
    };
    let mut stepped: Vec<StackId> = Vec::new();
    for group in
        largest(groups.iter().filter(may_be_stepped).collect(), |group| group.counters.allocated_bytes)
    {
        if let Some(finding) = small_steps(subject, group)? {
            stepped.push(group.stacks[0]);
            findings.push(finding);
        }
    }
    let churning =
        groups.iter().filter(|group| !stepped.contains(&group.stacks[0]) && has_masses(subject, group));
    for group in largest(churning.collect(), |group| group.counters.temporary) {
        findings.push(temporaries(subject, group)?);
    }
    findings.truncate(super::MOST_OF_A_KIND);
    Ok(findings)
}

fn per_second(subject: &Subject, count: u64) -> f64 {
    count as f64 / units::seconds(subject.duration_ns().max(1))
}

fn has_masses(subject: &Subject, group: &Group) -> bool {
    let temporary = group.counters.temporary;
    let exceeds = |(least, pace)| temporary >= least && per_second(subject, temporary) >= pace;
    exceeds(OWN)
        && temporary >= group.counters.allocations / 2
        // Each value that a script computes is an object, and no buffer would save it.
        && !subject.is_pythons(group.stacks[0])
        && (exceeds(INSTALLED) || group.frame.is_none() || is_users_native_code(subject, group.stacks[0]))
}

fn is_users_native_code(subject: &Subject, stack: StackId) -> bool {
    let least = if subject.recording.has_python_in(stack) { Origin::Own } else { Origin::Likely };
    subject.origin(stack) >= least
}

fn temporaries(subject: &Subject, group: &Group) -> Result<Finding> {
    let (stack, counters) = (group.stacks[0], &group.counters);
    let culprit = subject.culprit(&subject.usage, &group.stacks, |counters| counters.temporary)?;
    let message = format!(
        "{}{} made {} temporary allocations, {} a second and {} of all, of {} on average. One reused buffer \
         would save them.",
        subject.site_name(stack, "The program"),
        subject.process_phrase(culprit),
        units::count(counters.temporary),
        units::count(per_second(subject, counters.temporary) as u64),
        percent(counters.temporary, subject.usage.totals.allocations),
        units::size(counters.allocated_bytes / counters.allocations.max(1)),
    );
    Ok(Finding {
        site: Some(stack),
        process: culprit.map(|culprit| culprit.id),
        ..Finding::new(Kind::Churn, &message)
    })
}

fn small_steps(subject: &Subject, group: &Group) -> Result<Option<Finding>> {
    let histogram = subject.recording.site_histogram(&subject.scope, &group.stacks)?;
    let (stack, counters) = (group.stacks[0], &group.counters);
    let Some(top) = histogram.classes.last().filter(|_| histogram.note.is_none()) else { return Ok(None) };
    let Some(irregularity) = irregularity(&histogram.classes) else { return Ok(None) };
    // Sizes that are drawn at random spread evenly too, but with the irregularity of chance, near 1.
    let mut inner = subject.recording.frames(stack).take_while(|frame| subject.folding.folds(frame));
    let reallocates = inner.any(|frame| frame.name().to_lowercase().contains("realloc"));
    let one_at_a_time = counters.peak_bytes / 4 <= *top.bucket.sizes().end();
    if !(irregularity < 0.1 || irregularity < 3.0 && reallocates) || !one_at_a_time {
        return Ok(None);
    }
    // The sizes in the top class run evenly from its start to the largest.
    let largest = (top.bytes / top.allocations).saturating_mul(2).saturating_sub(*top.bucket.sizes().start());
    let culprit = subject.culprit(&subject.usage, &group.stacks, |counters| counters.allocated_bytes)?;
    let message = format!(
        "{}{} seems to grow a buffer in small steps: {} allocations of evenly rising size, up to about {}, \
         asked for {} in all. Doubling it or reserving its size would save them.",
        subject.site_name(stack, "The program"),
        subject.process_phrase(culprit),
        units::exact(counters.allocations),
        units::size(largest),
        units::size(counters.allocated_bytes),
    );
    Ok(Some(Finding {
        site: Some(stack),
        process: culprit.map(|culprit| culprit.id),
        ..Finding::new(Kind::Churn, &message)
    }))
}

/// Each size class is twice as wide as the one before, so a buffer that grows by a fixed step visits it
/// twice as often. This is the mean chi-squared departure from that, over the largest full classes.
fn irregularity(classes: &[SizeClass]) -> Option<f64> {
    const CLASSES: usize = 6;
    let full = classes.get(classes.len().checked_sub(CLASSES + 1)?..classes.len() - 1)?;
    let total: f64 = full.iter().map(|class| class.allocations as f64).sum();
    let departure = |(at, class): (usize, &SizeClass)| {
        let expected = total * f64::from(1 << at) / f64::from((1 << CLASSES) - 1);
        (class.allocations as f64 - expected).powi(2) / expected
    };
    let unbroken = usize::from(full[CLASSES - 1].bucket.0 - full[0].bucket.0) == CLASSES - 1;
    unbroken.then(|| full.iter().enumerate().map(departure).sum::<f64>() / (CLASSES - 1) as f64)
}
