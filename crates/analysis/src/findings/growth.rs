//! `growth`: a site that keeps growing, whether or not it is freed in the end.

use std::cmp::Reverse;
use std::ops::Range;

use heaplapse_format::{ProcessId, StackId};
use rustc_hash::FxHashSet;

use super::series::{Rise, sustained_rise};
use super::subject::{Culprit, FINE_COLUMNS, Subject};
use super::{Finding, KIB, Kind, MIB, largest, percent, rate};
use crate::{Counters, History, Memory, Recording, Result, Scope, units};

/// Every site is sampled this often, which takes 50 MB for 100,000 sites.
const COLUMNS: usize = 64;

/// The least bytes and time. Installed software needs more, as its user can do less about it.
const OWN: (u64, u64) = (32 * KIB, 300_000_000);
const INSTALLED: (u64, u64) = (MIB, 800_000_000);

struct Growth {
    /// The one that grew most is first.
    stacks: Vec<StackId>,
    /// Whether other stacks that end in the same line did not grow.
    is_one_caller: bool,
    gained: u64,
    reached: u64,
    span_ns: Range<u64>,
    process: Option<ProcessId>,
}

pub(super) fn history(recording: &Recording, scope: &Scope) -> Result<History> {
    recording.history(scope, Memory::Heap, COLUMNS)
}

/// `whole` is the [`history`] of the subject's scope.
pub(super) fn find(subject: &Subject, whole: History) -> Result<Vec<Finding>> {
    let mut growths = within(subject, &subject.scope, whole)?;
    for (id, scope) in early_leavers(subject) {
        let known: FxHashSet<_> = growths.iter().flat_map(|growth| growth.stacks.clone()).collect();
        let more = within(subject, &scope, history(subject.recording, &scope)?)?
            .into_iter()
            .filter(|growth| !known.contains(&growth.stacks[0]));
        growths.extend(
            more.map(|growth| Growth {
                process: (subject.usage.processes.len() > 1).then_some(id),
                ..growth
            }),
        );
    }
    largest(growths, |growth| growth.gained).iter().map(|growth| describe(subject, growth)).collect()
}

/// The largest processes that lasted a third of the run but not until its end, each for its lifetime. In
/// the sum over processes, their growth looks like a passing phase.
fn early_leavers(subject: &Subject) -> Vec<(ProcessId, Scope)> {
    let (span, duration) = (&subject.span_ns, subject.duration_ns());
    let leavers = subject.usage.processes.iter().filter_map(|process| {
        let info = subject.recording.process(process.id);
        let (from, to) = (info.start_ns.max(span.start), info.end_ns?);
        let scope = Scope { from_ns: Some(from), to_ns: Some(to), ..subject.scope_of(vec![process.id]) };
        let counts = to.saturating_sub(from) >= duration / 3 && to < span.end - duration / 8;
        counts.then_some((process.counters?.peak_bytes, (process.id, scope)))
    });
    largest(leavers.collect(), |(peak, _)| *peak).into_iter().take(3).map(|(_, leaver)| leaver).collect()
}

fn within(subject: &Subject, scope: &Scope, history: History) -> Result<Vec<Growth>> {
    let mut growths = Vec::new();
    let mut sites = subject.unsuppressed(subject.usage.sites.clone());
    // A large package takes seconds to load, and all of it falls on the line that imports it.
    sites.retain(|site| !subject.is_import(site.stack));
    for group in subject.group(&sites) {
        if group.counters.allocated_bytes < OWN.0 {
            continue;
        }
        // A leak can be spread over many callers, or hide among them.
        let one_caller = || {
            let large =
                group.stacks.iter().filter(|stack| subject.counters(**stack).allocated_bytes >= OWN.0);
            let each = large.filter_map(|stack| judge(subject, &history, &[*stack]));
            each.max_by_key(|growth| growth.gained).map(|growth| Growth { is_one_caller: true, ..growth })
        };
        growths.extend(
            judge(subject, &history, &group.stacks).or_else(|| (group.stacks.len() > 1).then(one_caller)?),
        );
    }
    let mut confirmed = Vec::new();
    for growth in largest(growths, |growth| growth.gained) {
        if holds_up_close(subject, scope, &growth)? {
            confirmed.push(growth);
        }
    }
    Ok(confirmed)
}

fn judge(subject: &Subject, history: &History, stacks: &[StackId]) -> Option<Growth> {
    // The first sample is from before the program started.
    let levels = history.sum(stacks);
    let (levels, times) = (levels.get(1..)?, &history.times_ns()[1..]);
    let Rise { first, last, last_step, gained } = sustained_rise(levels, OWN.0)?;

    let mut stacks = stacks.to_vec();
    stacks.sort_by_cached_key(|stack| {
        let own = history.sum(&[*stack]);
        let floor = |at: usize| own[1..][at.saturating_sub(3)..=at].iter().copied().min().unwrap_or(0);
        Reverse(floor(last).saturating_sub(floor(first)))
    });
    let (least_bytes, least_ns) = if subject.origin(stacks[0]).is_users() { OWN } else { INSTALLED };
    // What rises from the first sample on has done so from the start.
    let (start, gained) = match first {
        0 if levels[0] <= gained / 4 && levels[..=last].is_sorted() => {
            (history.times_ns()[0], levels[last].saturating_sub(history.sum(&stacks)[0]))
        }
        _ => (times[first], gained),
    };
    (gained >= least_bytes && times[last] - start >= least_ns).then_some(Growth {
        stacks,
        is_one_caller: false,
        gained,
        reached: levels[last],
        span_ns: start..times[last_step],
        process: None,
    })
}

fn total(subject: &Subject, stacks: &[StackId]) -> Counters {
    let mut total = Counters::default();
    stacks.iter().for_each(|stack| total += subject.counters(*stack));
    total
}

/// A sawtooth whose period is close to a column's width looks like a ramp, until it is sampled otherwise.
fn holds_up_close(subject: &Subject, scope: &Scope, growth: &Growth) -> Result<bool> {
    let too_little_for_teeth = total(subject, &growth.stacks).allocated_bytes / 4 <= growth.reached;
    if subject.timeline.len() <= COLUMNS || too_little_for_teeth {
        return Ok(true);
    }
    let points = subject.recording.site_timeline(scope, Memory::Heap, &growth.stacks, FINE_COLUMNS)?;
    let levels: Vec<u64> = points.iter().map(|point| point.live_bytes).collect();
    Ok(sustained_rise(&levels, growth.gained / 4).is_some())
}

fn describe(subject: &Subject, growth: &Growth) -> Result<Finding> {
    let stack = growth.stacks[0];
    let culprit = match growth.process {
        None => subject.culprit(&subject.usage, &growth.stacks, |counters| {
            counters.peak_bytes.max(counters.leaked_bytes)
        })?,
        Some(id) => Some(Culprit { id, has_all: true }),
    };
    let caller = subject.caller_name(stack).filter(|_| growth.is_one_caller);
    let mut who = subject.site_name(stack, "The heap") + &subject.process_phrase(culprit);
    if let Some(caller) = caller {
        who = format!("{}, called from {caller},", who.trim_end_matches(','));
    }
    let lasted_ns = growth.span_ns.end - growth.span_ns.start;
    let whole_run = !subject.scope.has_time_range();
    let left = match growth.process {
        None => total(subject, &growth.stacks).leaked_bytes,
        Some(id) => subject.with_sites_of(id, |sites| {
            let stacks: FxHashSet<_> = growth.stacks.iter().collect();
            let own = sites.iter().filter(|site| stacks.contains(&site.stack));
            own.fold(0u64, |sum, site| sum.saturating_add(site.counters.leaked_bytes))
        })?,
    };
    let ending = match () {
        () if whole_run && subject.recording.complete() && left <= growth.gained / 10 => {
            ". It was freed only at the end, so a leak checker would miss it".to_owned()
        }
        () if left >= growth.gained / 2 => format!(", and held {} at the end", units::size(left)),
        () => String::new(),
    };
    let message = format!(
        "{who} grew by {} at {}, for {} of the {}{ending}.",
        units::size(growth.gained),
        rate(growth.gained, lasted_ns),
        percent(lasted_ns, subject.duration_ns()),
        if whole_run { "run" } else { "range" },
    );
    let (process, span_ns) = (culprit.map(|culprit| culprit.id), Some(growth.span_ns.clone()));
    Ok(Finding { site: Some(stack), process, span_ns, ..Finding::new(Kind::Growth, &message) })
}
