//! `churn`: masses of blocks that are gone at once, and buffers that grow by copying.

mod buffers;

use std::cmp::Reverse;

use heaplapse_format::StackId;

use self::buffers::Doublings;
use super::origin::Origin;
use super::subject::Subject;
use super::{Finding, Kind, MIB, largest, percent};
use crate::{Counters, Group, LifetimeClass, Lifetimes, Memory, Result, units};

/// The least wasted allocations, and the least a second. An allocation and its free take some tens of
/// nanoseconds, so installed software must be losing a few percent of its time to them.
const OWN: (u64, f64) = (100_000, 10_000.0);
const INSTALLED: (u64, f64) = (5_000_000, 1_000_000.0);

const SHORT_LIFE_NS: u64 = 1_000_000;
/// What a line held is a query of its own, so only those with the most frees are asked about.
const MOST_ASKED: usize = 10;
const COLUMNS: usize = 64;

const LEAST_STEPS: u64 = 1_000;
const LEAST_STEPPED_BYTES: u64 = 16 * MIB;

/// What one line could do without.
struct Waste<'a> {
    group: &'a Group<'a>,
    /// 0 unless they are masses, and half of the line's allocations.
    short_lived: u64,
    doublings: Option<Doublings>,
}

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
        if let Some(finding) = buffers::small_steps(subject, group)? {
            stepped.push(group.stacks[0]);
            findings.push(finding);
        }
    }
    let suspects = groups.iter().filter(|group| {
        !stepped.contains(&group.stacks[0]) && are_masses(subject, group, group.counters.frees)
    });
    let wasted =
        |waste: &Waste| waste.short_lived.max(waste.doublings.map_or(0, |doublings| doublings.count));
    for waste in largest(wastes(subject, suspects.collect())?, wasted) {
        findings.push(describe(subject, &waste)?);
    }
    findings.truncate(super::MOST_OF_A_KIND);
    Ok(findings)
}

fn wastes<'a>(subject: &Subject, mut suspects: Vec<&'a Group<'a>>) -> Result<Vec<Waste<'a>>> {
    if suspects.is_empty() {
        return Ok(Vec::new());
    }
    suspects.sort_by_key(|group| Reverse(group.counters.frees));
    let lifetimes = subject.recording.lifetimes(&subject.scope)?;
    let mut wastes = Vec::new();
    for (rank, (group, doublings)) in suspects.iter().zip(buffers::doublings(subject, &suspects)?).enumerate()
    {
        let short_lived = match &lifetimes {
            // Without stacks, there is no line to send anyone to.
            _ if group.frame.is_none() || are_temporaries(group, group.counters.frees) => 0,
            Some(lifetimes) => timed_as_short(lifetimes, group),
            None if rank < MOST_ASKED => inferred_as_short(subject, group)?,
            None => 0,
        };
        let short_lived = short_lived.max(group.counters.temporary);
        let is_churn =
            short_lived >= group.counters.allocations / 2 && are_masses(subject, group, short_lived);
        let doublings = doublings.filter(|doublings| are_masses(subject, group, doublings.count));
        if is_churn || doublings.is_some() {
            wastes.push(Waste { group, short_lived: if is_churn { short_lived } else { 0 }, doublings });
        }
    }
    Ok(wastes)
}

/// Whether nearly all of so many blocks of the group are.
fn are_temporaries(group: &Group, blocks: u64) -> bool {
    group.counters.temporary >= blocks / 10 * 9
}

fn timed_as_short(lifetimes: &Lifetimes, group: &Group) -> u64 {
    let mut classes = lifetimes.of_sites(&group.stacks);
    classes.retain(|class| class.max_ns <= SHORT_LIFE_NS);
    LifetimeClass::total(&classes)
}

/// A line may also make blocks that last, by way of other callers. Its busiest stack is then judged alone.
fn inferred_as_short(subject: &Subject, group: &Group) -> Result<u64> {
    if has_short_lives(subject, &group.stacks, &group.counters)? {
        return Ok(group.counters.frees);
    }
    let busiest = subject.counters(group.stacks[0]);
    let is_short = group.stacks.len() > 1 && has_short_lives(subject, &group.stacks[..1], &busiest)?;
    Ok(if is_short { busiest.frees } else { 0 })
}

/// By Little's law, the mean life of a byte is the mean level over the rate of allocation. So this needs no
/// block timed, and holds in whatever order they are freed. Each column counts with its highest level, and the
/// process's peak as one more, since that also shows what came and went between two intervals' ends.
fn has_short_lives(subject: &Subject, stacks: &[StackId], counters: &Counters) -> Result<bool> {
    let columns = subject.recording.site_timeline(&subject.scope, Memory::Heap, stacks, COLUMNS)?;
    let levels = columns.iter().map(|column| column.peak_bytes).chain([counters.peak_bytes]);
    let mean_level = levels.map(|bytes| bytes as f64).sum::<f64>() / (columns.len() + 1) as f64;
    Ok(mean_level <= per_second(subject, counters.allocated_bytes) * units::seconds(SHORT_LIFE_NS))
}

fn per_second(subject: &Subject, count: u64) -> f64 {
    count as f64 / units::seconds(subject.duration_ns().max(1))
}

fn are_masses(subject: &Subject, group: &Group, allocations: u64) -> bool {
    let exceeds = |(least, pace)| allocations >= least && per_second(subject, allocations) >= pace;
    exceeds(OWN)
        // Each value that a script computes is an object, and no buffer would save it.
        && !subject.is_pythons(group.stacks[0])
        && (exceeds(INSTALLED) || group.frame.is_none() || is_users_native_code(subject, group.stacks[0]))
}

fn is_users_native_code(subject: &Subject, stack: StackId) -> bool {
    let least = if subject.recording.has_python_in(stack) { Origin::Own } else { Origin::Likely };
    subject.origin(stack) >= least
}

fn describe(subject: &Subject, &Waste { group, short_lived, doublings }: &Waste) -> Result<Finding> {
    let sizes =
        |it: Doublings| format!("from {} up to {}", units::size(it.first_size), units::size(it.last_size));
    if let (0, Some(doublings)) = (short_lived, doublings) {
        let deed = format!(
            "seems to grow buffers by copying: it doubled them {} times, {}. Reserving their size would save that.",
            units::count(doublings.count),
            sizes(doublings),
        );
        return finding(subject, group, doublings.stack, |counters| counters.frees, &deed);
    }
    let counters = &group.counters;
    let (count, word, remedy) = if are_temporaries(group, short_lived) {
        (counters.temporary, "temporary", "One reused buffer would save them.")
    } else {
        (short_lived, "short-lived", "Reusing the blocks would save them.")
    };
    let mut deed = format!(
        "made {} {word} allocations, {} a second and {} of all, of {} on average. {remedy}",
        units::count(count),
        units::count(per_second(subject, count) as u64),
        percent(count, subject.usage.totals.allocations),
        units::size(counters.allocated_bytes / counters.allocations.max(1)),
    );
    if let Some(doublings) = doublings {
        deed += &format!(
            " It seems to grow buffers by copying, {}: reserving their size would save {}.",
            sizes(doublings),
            units::count(doublings.count),
        );
    }
    finding(subject, group, group.stacks[0], |counters| counters.frees, &deed)
}

/// Names the line, and the process that has most of its `amount`, before their `deed`.
fn finding(
    subject: &Subject,
    group: &Group,
    stack: StackId,
    amount: fn(&Counters) -> u64,
    deed: &str,
) -> Result<Finding> {
    let culprit = subject.culprit(&subject.usage, &group.stacks, amount)?;
    let message =
        format!("{}{} {deed}", subject.site_name(stack, "The program"), subject.process_phrase(culprit));
    Ok(Finding {
        site: Some(stack),
        process: culprit.map(|culprit| culprit.id),
        ..Finding::new(Kind::Churn, &message)
    })
}
