//! `lost`: blocks to which a scan found no chain of pointers. And, for a `growth`, who holds what has grown.

use std::cmp::Reverse;

use heaplapse_format::{ProcessId, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::evidence::Evidence;
use super::subject::{Culprit, Subject};
use super::{Finding, Kind, MOST_LINES, Suppressions};
use crate::{HeldBy, Holders, Loss, Lost, Metric, Result, Scope, Site, text, units};

const LINES_NAMED: usize = 2;
/// What was freed before the last scan may have been held at one of this many marks before it.
const MARKS_TRIED: usize = 3;

/// What one line has dropped.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Dropped {
    own: Lost,
    /// What hangs from those blocks, by line and largest first. The line is `None` where it is the same.
    with_them: Vec<(Option<String>, Lost)>,
}

impl Dropped {
    pub(super) fn total(&self) -> Lost {
        self.with_them.iter().map(|(_, lost)| *lost).chain([self.own]).sum()
    }

    /// `other` is what another line of the same cause has dropped.
    pub(super) fn add(&mut self, other: &Self) {
        self.own += other.own;
        for (line, lost) in &other.with_them {
            match self.with_them.iter_mut().find(|(known, _)| known == line) {
                Some((_, sum)) => *sum += *lost,
                None => self.with_them.push((line.clone(), *lost)),
            }
        }
    }

    /// To follow the line's name.
    pub(super) fn deed(&self) -> String {
        let (lost, them) =
            (format!("lost {}", self.total()), if self.own.blocks == 1 { "it" } else { "them" });
        if self.with_them.is_empty() {
            return format!("{lost}: nothing points to {them}");
        }
        let were = |blocks: u64| if blocks == 1 { "was" } else { "were" };
        let others: Lost = self.with_them.iter().map(|(_, lost)| *lost).sum();
        format!(
            "{lost}: {} ({}) {} dropped, and {} ({}) {} lost with {them}{}",
            units::exact(self.own.blocks),
            units::size(self.own.bytes),
            were(self.own.blocks),
            units::exact(others.blocks),
            units::size(others.bytes),
            were(others.blocks),
            self.sources()
        )
    }

    fn sources(&self) -> String {
        if self.with_them.iter().all(|(line, _)| line.is_none()) {
            return String::new();
        }
        let named = self.with_them.iter().take(LINES_NAMED);
        let mut lines: Vec<_> =
            named.map(|(line, _)| line.as_deref().unwrap_or("the same line").to_owned()).collect();
        if self.with_them.len() > LINES_NAMED {
            lines.push(units::counted(self.with_them.len() - LINES_NAMED, "more line", "more lines"));
        }
        let last = lines.pop().unwrap_or_default();
        if lines.is_empty() {
            format!(", from {last}")
        } else {
            format!(", from {} and {last}", lines.join(", "))
        }
    }
}

fn sites_of(stacks: impl Iterator<Item = StackId>) -> Vec<Site> {
    let mut seen = FxHashSet::default();
    stacks.filter(|stack| seen.insert(*stack)).map(|stack| Site { stack, ..Site::default() }).collect()
}

/// One for each line that has dropped blocks: the user's own first, and then the largest.
pub(super) fn find(subject: &Subject, suppressions: &Suppressions) -> Vec<Finding> {
    let losses = subject.usage.losses.without(suppressions.matcher(subject.recording));
    let mut rows = losses.rows().to_vec();
    rows.sort_by_key(|row| (row.with.is_some(), Reverse(row.lost), row.stack));
    // A filter or a suppression may leave blocks without the dropped one that they hang from.
    let dropped: FxHashSet<_> = rows.iter().filter(|row| row.with.is_none()).map(|row| row.stack).collect();
    let mut by_leader = FxHashMap::<StackId, Vec<Loss>>::default();
    let leader = |row: &Loss| row.with.filter(|with| dropped.contains(with)).unwrap_or(row.stack);
    rows.iter().for_each(|row| by_leader.entry(leader(row)).or_default().push(*row));

    let lines = subject.recording.group_sites(&sites_of(rows.iter().map(leader)), subject.folding);
    let with_rows =
        |stacks: Vec<StackId>| (stacks.iter().flat_map(|stack| &by_leader[stack]).copied().collect(), stacks);
    let mut lines: Vec<(Vec<Loss>, _)> = lines.into_iter().map(|line| with_rows(line.stacks)).collect();
    lines.sort_by_cached_key(|(rows, stacks)| {
        Reverse((subject.origin(stacks[0]).is_users(), rows.iter().map(|row| row.lost).sum::<Lost>()))
    });
    lines.truncate(MOST_LINES);
    lines.into_iter().map(|(rows, stacks)| describe(subject, &rows, stacks, &dropped)).collect()
}

fn describe(subject: &Subject, rows: &[Loss], stacks: Vec<StackId>, dropped: &FxHashSet<StackId>) -> Finding {
    let (hanging, own): (Vec<&Loss>, Vec<&Loss>) =
        rows.iter().partition(|row| row.with.is_some_and(|with| dropped.contains(&with)));
    let mut by_stack = FxHashMap::<StackId, Lost>::default();
    hanging.iter().for_each(|row| *by_stack.entry(row.stack).or_default() += row.lost);
    let others = sites_of(hanging.iter().map(|row| row.stack));
    let own_name = subject.site_name(stacks[0], "");
    let mut with_them: Vec<(_, Lost)> = (subject.recording.group_sites(&others, subject.folding).iter())
        .map(|line| {
            let name = Some(subject.site_name(line.stacks[0], "")).filter(|name| *name != own_name);
            (name, line.stacks.iter().map(|stack| by_stack[stack]).sum())
        })
        .collect();
    with_them.sort_by_key(|(_, lost)| Reverse(*lost));

    let stacks = sites_of(stacks.into_iter().chain(others.iter().map(|site| site.stack)));
    let evidence = Evidence {
        dropped: Some(Dropped { own: own.iter().map(|row| row.lost).sum(), with_them }),
        ..Evidence::of(stacks.iter().map(|site| site.stack).collect(), culprit(subject, rows))
    };
    Finding { metric: Metric::LostBytes, ..evidence.into_finding(subject, Kind::Lost) }
}

fn culprit(subject: &Subject, rows: &[Loss]) -> Option<Culprit> {
    let mut by_process = FxHashMap::<ProcessId, Lost>::default();
    rows.iter().for_each(|row| *by_process.entry(row.process).or_default() += row.lost);
    let (&id, &most) = by_process.iter().max_by_key(|&(&id, &lost)| (lost, Reverse(id)))?;
    let has_all = by_process.len() == 1;
    let has_most = has_all || most.bytes > by_process.values().copied().sum::<Lost>().bytes / 5 * 3;
    (subject.usage.processes.len() > 1 && has_most).then_some(Culprit { id, has_all })
}

/// Makes each `growth` say who holds it, if a scan knows.
pub(super) fn add_holders(subject: &Subject, findings: &mut [Finding]) -> Result<()> {
    if !subject.recording.has_scans() || !findings.iter().any(|finding| finding.kind == Kind::Growth) {
        return Ok(());
    }
    let marks = subject.recording.marks_in(&subject.scope).iter().rev().take(MARKS_TRIED);
    for mark in [None].into_iter().chain(marks.map(Some)) {
        let to_ns = mark.map(|mark| mark.at_ns).or(subject.scope.to_ns);
        let holders = subject.recording.holders(&Scope { to_ns, ..subject.scope.clone() })?;
        for finding in findings.iter_mut().filter(|it| it.kind == Kind::Growth && it.held_by.is_none()) {
            let Some(evidence) = finding.evidence.as_deref_mut() else { continue };
            let Some(held_by) = main_holder(subject, &holders, evidence) else { continue };
            let way = subject.recording.describe_way(&held_by, subject.folding, " → ");
            evidence.holder = Some(match mark {
                None => format!("It is held by {way}."),
                Some(mark) => format!("At the mark {} it was held by {way}.", mark.label()),
            });
            finding.message = text::visible(&evidence.message(subject)).into_owned();
            finding.held_by = Some(held_by);
        }
    }
    Ok(())
}

/// The few blocks that are in use beside a leak, or are left of a container, say nothing of who holds the growth.
fn main_holder(subject: &Subject, holders: &Holders, evidence: &Evidence) -> Option<HeldBy> {
    let held: u64 =
        holders.ways_to(&evidence.stacks).map(|way| holders.ways()[way].bytes).fold(0, u64::saturating_add);
    let lost = subject.usage.losses.of_stacks(&evidence.stacks).unwrap_or_default().bytes;
    let is_large = held > lost && held >= evidence.gain.as_ref()?.bytes / 20;
    holders.held_by(&evidence.stacks).filter(|_| is_large)
}
