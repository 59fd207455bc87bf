//! `growth`: a site that keeps growing, whether or not it is freed in the end.

use std::cmp::Reverse;
use std::ops::Range;

use heaplapse_format::{ProcessId, StackId};
use rustc_hash::FxHashSet;

use super::evidence::{Evidence, Gain, blocks_left};
use super::series::{self, Rise};
use super::subject::{Culprit, Subject};
use super::{Finding, KIB, Kind, MIB, attached, free_lists, harmless, largest, largest_lines};
use crate::{Group, History, Memory, Metric, Recording, Result, Scope};

/// Every site is sampled this often, which takes 50 MB for 100,000 sites.
const COLUMNS: usize = 64;

/// The least bytes and time. Installed software needs more, as its user can do less about it.
const OWN: (u64, u64) = (32 * KIB, 300_000_000);
const INSTALLED: (u64, u64) = (MIB, 800_000_000);
/// The least that counts as part of a larger growth.
const FAINT_BYTES: u64 = OWN.0 / 8;

/// Each process that is looked at by itself takes a query.
const MOST_PROCESSES: usize = 64;

#[derive(Clone)]
pub(super) struct Growth {
    /// The one that grew most is first.
    pub(super) stacks: Vec<StackId>,
    /// The line's other stacks, which did not grow.
    others: Vec<StackId>,
    pub(super) gained: u64,
    pub(super) reached: u64,
    pub(super) span_ns: Range<u64>,
    /// The one process that the figures are of, where there are several.
    pub(super) process: Option<ProcessId>,
    /// What it takes to be reported, which depends on whose code it is.
    pub(super) least_bytes: u64,
    pub(super) is_large: bool,
    pub(super) remarks: Vec<String>,
}

/// What is looked through: the subject's scope, or one process of it.
pub(super) struct View {
    pub(super) scope: Scope,
    pub(super) history: History,
    process: Option<ProcessId>,
}

impl View {
    fn of_process(subject: &Subject, id: ProcessId) -> Result<Self> {
        let scope = subject.lifetime_of(id);
        let process = (subject.usage.processes.len() > 1).then_some(id);
        Ok(Self { history: history(subject.recording, &scope)?, scope, process })
    }
}

pub(super) fn history(recording: &Recording, scope: &Scope) -> Result<History> {
    recording.history(scope, Memory::Heap, COLUMNS)
}

/// `whole` is the [`history`] of the subject's scope.
pub(super) fn find(subject: &Subject, whole: History) -> Result<Vec<Finding>> {
    let mut growths = within(subject, &View { scope: subject.scope.clone(), history: whole, process: None })?;
    for id in early_leavers(subject) {
        let known: FxHashSet<_> = growths.iter().flat_map(|growth| growth.stacks.clone()).collect();
        let more = within(subject, &View::of_process(subject, id)?)?;
        growths.extend(more.into_iter().filter(|growth| !known.contains(&growth.stacks[0])));
    }
    let growths = largest_lines(growths, |growth| gravity(subject, growth));
    growths.into_iter().map(|growth| describe(subject, growth)).collect()
}

/// A lone buffer that doubles is more often a program's data than lost blocks are, and much of it is spare room.
fn gravity(subject: &Subject, growth: &Growth) -> u64 {
    let is_one_buffer = |stack: &StackId| {
        let counters = subject.counters(*stack);
        counters.allocations <= u64::from(u64::BITS) && blocks_left(&counters) <= 1
    };
    let is_lone = growth.stacks.len() <= 2 && growth.stacks.iter().all(is_one_buffer);
    if is_lone { growth.gained / 8 } else { growth.gained }
}

/// The largest processes that lasted a third of the run but not until its end. In the sum over processes, their
/// growth looks like a passing phase.
fn early_leavers(subject: &Subject) -> Vec<ProcessId> {
    let (span, duration) = (&subject.span_ns, subject.duration_ns());
    let leavers = subject.usage.processes.iter().filter_map(|process| {
        let info = subject.recording.process(process.id);
        let (from, to) = (info.start_ns.max(span.start), info.end_ns?);
        let counts = to.saturating_sub(from) >= duration / 3 && to < span.end - duration / 8;
        counts.then_some((process.counters?.peak_bytes, process.id))
    });
    largest(leavers.collect(), |(peak, _)| *peak).into_iter().take(3).map(|(_, id)| id).collect()
}

fn within(subject: &Subject, view: &View) -> Result<Vec<Growth>> {
    let mut sites = subject.unsuppressed(subject.usage.sites.clone());
    // A large package takes seconds to load, and all of it falls on the line that imports it.
    sites.retain(|site| !subject.is_import(site.stack));
    let mut candidates = Vec::new();
    for line in subject.group(&sites) {
        if line.counters.allocated_bytes >= FAINT_BYTES {
            candidates.extend(of_line(subject, view, &line)?);
        }
    }
    // Only the container that keeps Python's objects can be reported while it is small.
    candidates.retain(|growth| growth.is_large || subject.recording.has_python_in(growth.stacks[0]));
    let mut confirmed = Vec::new();
    for growth in harmless::leave_out(subject, view, largest_lines(candidates, |growth| growth.gained))? {
        confirmed.extend(by_process(subject, growth)?);
    }
    free_lists::blame_keepers(subject, view, &mut confirmed)?;
    confirmed.retain(|growth| growth.is_large);
    Ok(confirmed)
}

/// A leak can be spread over many callers, or hide among callers that fill a cache or come and go.
fn of_line(subject: &Subject, view: &View, line: &Group) -> Result<Option<Growth>> {
    let whole = judge(subject, view, &line.stacks)?;
    if line.stacks.len() == 1 {
        return Ok(whole);
    }
    let rises = |stacks: &[StackId]| {
        view.history.sum(stacks).get(1..).and_then(|levels| series::growth(levels, FAINT_BYTES)).is_some()
    };
    let (rising, others): (Vec<_>, Vec<_>) = (line.stacks.iter())
        .partition(|stack| subject.counters(**stack).allocated_bytes >= FAINT_BYTES && rises(&[**stack]));
    if rising.is_empty() || others.is_empty() || whole.is_some() && rises(&others) {
        return Ok(whole);
    }
    Ok(match (whole, judge(subject, view, &rising)?) {
        (Some(whole), Some(part)) if whole.gained.abs_diff(part.gained) <= part.gained / 8 => Some(whole),
        (whole, part) => part.map(|part| Growth { others, ..part }).or(whole),
    })
}

fn judge(subject: &Subject, view: &View, stacks: &[StackId]) -> Result<Option<Growth>> {
    let (all_levels, all_times) = (view.history.sum(stacks), view.history.times_ns());
    // The first sample is from before the program started.
    let (Some(levels), Some(times)) = (all_levels.get(1..), all_times.get(1..)) else { return Ok(None) };
    let Some(Rise { first, last, last_step, gained }) = series::growth(levels, FAINT_BYTES) else {
        return Ok(None);
    };
    let mut stacks = stacks.to_vec();
    stacks.sort_by_cached_key(|stack| {
        let own = view.history.sum(&[*stack]);
        let floor = |at: usize| own[1..][at.saturating_sub(3)..=at].iter().copied().min().unwrap_or(0);
        Reverse(floor(last).saturating_sub(floor(first)))
    });
    let (mut span_ns, mut gained, mut reached) = (times[first]..times[last_step], gained, levels[last]);
    if series::hardly_falls(&levels[first..=last]) {
        // What rises from the first sample on has done so from the start.
        if first == 0 && levels[0] <= gained / 4 {
            span_ns.start = all_times[0];
            gained = reached.saturating_sub(all_levels[0]);
        }
        // The samples miss the last moments, which the table of sites has.
        let counters = subject.total(&stacks, view.process)?;
        let near = reached..=reached.saturating_add(gained / 6);
        if let Some(top) =
            [counters.leaked_bytes, counters.peak_bytes].into_iter().find(|top| near.contains(top))
        {
            gained += top - reached;
            reached = top;
            if last_step == last && top > levels[last] {
                span_ns.end = times[(last + 1).min(times.len() - 1)];
            }
        }
    }
    let (least_bytes, least_ns) = if subject.origin(stacks[0]).is_users() { OWN } else { INSTALLED };
    Ok((times[last] - span_ns.start >= least_ns).then_some(Growth {
        stacks,
        others: Vec::new(),
        gained,
        reached,
        span_ns,
        process: view.process,
        least_bytes,
        is_large: gained >= least_bytes,
        remarks: Vec::new(),
    }))
}

/// A sum over processes also rises as more of them start, which is no growth. Where one process has nearly all of
/// it, the figures become that one's.
fn by_process(subject: &Subject, growth: Growth) -> Result<Option<Growth>> {
    if growth.process.is_some() || subject.usage.processes.len() < 2 {
        return Ok(Some(growth));
    }
    let mut users = Vec::from_iter(subject.users_of(&growth.stacks.iter().copied().collect())?);
    if users.len() < 2 {
        return Ok(Some(growth));
    }
    let peak =
        |id: &ProcessId| subject.usage.of(*id).and_then(|usage| usage.counters).map(|it| it.peak_bytes);
    users.sort_by_key(|id| (Reverse(peak(id)), *id));
    let least = (growth.gained / 4 / users.len() as u64).max(1);
    let mut most = None;
    for id in users.into_iter().take(MOST_PROCESSES) {
        let scope = subject.lifetime_of(id);
        let points = subject.recording.site_timeline(&scope, Memory::Heap, &growth.stacks, COLUMNS)?;
        let levels: Vec<u64> = points.iter().map(|point| point.live_bytes).collect();
        most = most.max(series::growth(&levels, least).map(|rise| (rise.gained, id)));
    }
    let Some((gained, id)) = most else { return Ok(None) };
    if gained >= growth.gained / 5 * 4
        && let Some(own) = judge(subject, &View::of_process(subject, id)?, &growth.stacks)?
        && own.gained >= growth.gained / 10 * 9
    {
        return Ok(Some(Growth { others: growth.others, ..own }));
    }
    Ok(Some(growth))
}

fn describe(subject: &Subject, mut growth: Growth) -> Result<Finding> {
    growth.remarks.extend(attached::doubt(subject, &growth.span_ns, growth.gained));
    let culprit = match growth.process {
        None => subject.culprit(&subject.usage, &growth.stacks, |counters| {
            counters.peak_bytes.max(counters.leaked_bytes)
        })?,
        Some(id) => Some(Culprit { id, has_all: true }),
    };
    let held = subject.total(&growth.stacks, growth.process)?.leaked_bytes;
    let held_by_others = subject.total(&growth.others, growth.process)?.leaked_bytes;
    let callers: FxHashSet<_> = growth.stacks.iter().map(|stack| subject.caller_name(*stack)).collect();
    let is_one_caller = !growth.others.is_empty()
        && callers.len() == 1
        && !growth.others.iter().any(|stack| callers.contains(&subject.caller_name(*stack)));
    let gain = Gain {
        bytes: growth.gained,
        span_ns: growth.span_ns,
        held,
        held_by_line: held.saturating_add(held_by_others),
    };
    let evidence = Evidence {
        caller: callers.into_iter().next().flatten().filter(|_| is_one_caller),
        gain: Some(gain),
        remarks: growth.remarks,
        ..Evidence::of(growth.stacks, culprit)
    };
    let metric = if held >= growth.gained / 2 { Metric::LeakedBytes } else { Metric::PeakBytes };
    Ok(Finding { metric, ..evidence.into_finding(subject, Kind::Growth) })
}
