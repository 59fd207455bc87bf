//! `leak`: blocks that were still live when their process exited.

use std::borrow::Cow;
use std::cmp::Reverse;

use heaplapse_format::{Exit, StackId};
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, blocks_left};
use super::origin::{Origin, Purpose};
use super::subject::{Subject, is_one_line, sum_of};
use super::{Finding, KIB, Kind, MIB, harmless, largest_lines};
use crate::{Counters, Group, Memory, Metric, Result, Site, Usage};

/// Less than both is a setting or a name, made once and kept.
const LEAST_BYTES: u64 = KIB;
const LEAST_BLOCKS: u64 = 4;

/// In code without names, a runtime's own blocks look like any others, so each process must leave more than
/// runtimes do: libstdc++ keeps 72 KiB for exceptions, and tokio a block for each signal.
const LEAST_NAMELESS_BYTES: u64 = 128 * KIB;
const LEAST_NAMELESS_BLOCKS: u64 = 100;

/// A program that leaves blocks from more lines than this has chosen not to clean up.
const MOST_LINES_IF_TIDY: usize = 16;

/// Telling a stack's origin reads all its names, so only the lines that left most are looked at.
const MOST_LINES_JUDGED: usize = 500;

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    let Some(usage) = usage_of_exited(subject)? else { return Ok(Vec::new()) };
    let left = usage.sites.iter().filter(|site| site.counters.leaked_bytes > 0).copied().collect();
    let mut left: Vec<Site> = subject.unsuppressed(left);
    left.sort_by_key(|site| Reverse(site.counters.leaked_bytes));
    let mut lines = subject.group(&left);
    lines.sort_by_key(|line| Reverse(line.counters.leaked_bytes));
    let judged = lines.iter().take(MOST_LINES_JUDGED).flat_map(|line| &line.stacks);
    let mut origins: FxHashMap<StackId, Origin> =
        judged.map(|stack| (*stack, subject.origin_of_leftover(*stack))).collect();
    left.retain(|site| origins.get(&site.stack).is_some_and(|origin| *origin != Origin::Runtime));
    for stack in kept_by_libraries(subject, &usage, &left) {
        origins.insert(stack, Origin::Installed);
    }

    // A line that calls a library may have both blocks that it lost and blocks that the library keeps.
    let (users, installed): (Vec<_>, Vec<_>) = left.iter().partition(|site| origins[&site.stack].is_users());
    let groups = [subject.group(&users), subject.group(&installed)].concat();
    let origin = |group: &Group| origins[&group.stacks[0]];
    let tidy = groups.iter().filter(|group| origin(group).is_users()).count() <= MOST_LINES_IF_TIDY;
    let all_at_peak = usage.sites.iter().fold(0u64, |sum, site| sum.saturating_add(site.counters.peak_bytes));
    let whole_lines = subject.group(&usage.sites);
    let mut leaks = Vec::new();
    for group in groups {
        let is_leak = match origin(&group) {
            Origin::Own => exceeds(&group.counters, LEAST_BYTES, LEAST_BLOCKS),
            Origin::Likely if tidy && group.frame.is_some_and(|frame| frame.function.is_none()) => {
                exceeds_runtimes(subject, &group)?
            }
            Origin::Likely if tidy => exceeds(&group.counters, LEAST_BYTES, LEAST_BLOCKS),
            _ => {
                stands_out(&group.counters, &usage, all_at_peak)
                    // The line of a program's own allocation wrapper has nearly all that is left, and all else too.
                    && group.counters.leaked_bytes >= whole_line(&whole_lines, &group).peak_bytes / 4
                    && !harmless::is_installed_job(subject, &group.stacks, group.counters.leaked_bytes)?
            }
        };
        if is_leak {
            leaks.push(group);
        }
    }
    let set_up = harmless::set_up_by_server(subject, &leaks)?;
    leaks.retain(|group| !set_up.contains(&group.stacks[0]));
    let groups = largest_lines(leaks, |group| group.counters.leaked_bytes);
    groups.iter().map(|group| describe(subject, &usage, group, whole_line(&whole_lines, group))).collect()
}

fn exceeds(counters: &Counters, bytes: u64, blocks: u64) -> bool {
    counters.leaked_bytes >= bytes || blocks_left(counters) >= blocks
}

fn exceeds_runtimes(subject: &Subject, group: &Group) -> Result<bool> {
    let processes = subject.users_of(&group.stacks.iter().copied().collect())?.len().max(1) as u64;
    Ok(exceeds(&group.counters, LEAST_NAMELESS_BYTES * processes, LEAST_NAMELESS_BLOCKS * processes))
}

/// The sites among `left` that are an installed library's own affair, although the user's code is in their stack.
///
/// Where a call into a library gave back most of what it held, the program did its part of cleaning up. What
/// remains is the library's if the call set it up, or if the site never frees anything. Otherwise the program may
/// have freed some of the call's results and lost the rest. A call that cleans up has no results.
fn kept_by_libraries(subject: &Subject, usage: &Usage, left: &[Site]) -> Vec<StackId> {
    let suspects: Vec<_> = left
        .iter()
        .filter_map(|site| Some((site, subject.library_call(site.stack)?)))
        .filter(|(site, call)| call.purpose != Purpose::Other || site.counters.frees == 0)
        .collect();
    let mut below: FxHashMap<StackId, Counters> =
        suspects.iter().map(|(_, call)| (call.stack, Counters::default())).collect();
    if below.is_empty() {
        return Vec::new();
    }
    for site in &usage.sites {
        let caller = |stack: &StackId| Some(subject.recording.node(*stack)?.caller);
        for stack in std::iter::successors(Some(site.stack), caller) {
            below.entry(stack).and_modify(|sum| *sum += site.counters);
        }
    }
    let cleaned_up = |call: StackId| below[&call].leaked_bytes <= below[&call].peak_bytes / 4;
    suspects
        .iter()
        .filter(|(_, call)| call.purpose == Purpose::CleanUp || cleaned_up(call.stack))
        .map(|(site, _)| site.stack)
        .collect()
}

/// A process that was killed, replaced by `exec` or still running had no chance to clean up. Of one that was
/// scanned, `lost` has the facts.
fn usage_of_exited<'a>(subject: &'a Subject) -> Result<Option<Cow<'a, Usage>>> {
    if subject.span_ns.end < subject.recording.duration_ns() {
        return Ok(None);
    }
    let holders = subject
        .usage
        .processes
        .iter()
        .filter(|process| process.counters.is_some_and(|counters| counters.leaked_bytes > 0));
    let (exited, others): (Vec<_>, Vec<_>) = holders.map(|process| process.id).partition(|id| {
        let process = subject.recording.process(*id);
        let is_scanned = subject.usage.losses.of_process(*id).is_some();
        !is_scanned && process.end_ns.is_some() && matches!(process.exit, Exit::Code(_) | Exit::Unknown)
    });
    Ok(match (exited.is_empty(), others.is_empty()) {
        (true, _) => None,
        (false, true) => Some(Cow::Borrowed(&subject.usage)),
        (false, false) => Some(Cow::Owned(subject.recording.usage(&subject.scope_of(exited), Memory::Heap)?)),
    })
}

/// Installed software often leaves its heap to the kernel on purpose. That excuse fails where one
/// line leaves many blocks, and nearly all that is left, while the rest of the program cleans up.
fn stands_out(group: &Counters, usage: &Usage, all_at_peak: u64) -> bool {
    let others_left = usage.totals.leaked_bytes.saturating_sub(group.leaked_bytes);
    let others_at_peak = all_at_peak.saturating_sub(group.peak_bytes);
    group.leaked_bytes >= MIB
        && blocks_left(group) >= 16
        && others_left <= group.leaked_bytes / 4
        && others_left <= others_at_peak / 4 * 3
}

fn whole_line(lines: &[Group], part: &Group) -> Counters {
    lines.iter().find(|line| is_one_line(line.frame, part.frame)).map_or(part.counters, |line| line.counters)
}

/// `line` has the counters of all the stacks that end where the group's do.
fn describe(subject: &Subject, usage: &Usage, group: &Group, line: Counters) -> Result<Finding> {
    let culprit = subject.culprit(usage, &group.stacks, |counters| counters.leaked_bytes)?;
    let (mut left, line) = match culprit {
        // The others may have made blocks at this line too, and freed them.
        Some(culprit) if culprit.has_all => subject.with_sites_of(culprit.id, |sites| {
            (sum_of(sites, &group.stacks), whole_line(&subject.group(sites), group))
        })?,
        _ => (group.counters, line),
    };
    // As in the table of sites, the blocks of the line's stacks that left nothing count too.
    left.frees = line.allocations.saturating_sub(blocks_left(&left));
    left.allocations = line.allocations;
    let evidence = Evidence { left: Some(left), ..Evidence::of(group.stacks.clone(), culprit) };
    Ok(Finding { metric: Metric::LeakedBytes, ..evidence.into_finding(subject, Kind::Leak) })
}
