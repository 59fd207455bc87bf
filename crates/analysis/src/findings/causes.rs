//! Tells which findings have one cause: a line that both grows and leaks, or the lines that fill one container.

use heaplapse_format::StackId;
use rustc_hash::FxHashSet;

use super::evidence::{Evidence, Gain, blocks_left};
use super::subject::{Subject, is_one_line};
use super::{Finding, Kind, MOST_OF_A_KIND};
use crate::{Frame, units};

/// An entry's key, value and node are made within about this many lines of each other.
const NEAR_LINES: u32 = 12;
/// An entry has at most this many blocks from one line.
const MOST_BLOCKS_AN_ENTRY: u64 = 4;
const LINES_LISTED: usize = 4;

/// For people: one finding for each [`Finding::cause`], which has the figures of all that share it.
pub fn by_cause(findings: &[Finding]) -> Vec<Finding> {
    let mut seen = FxHashSet::default();
    let firsts = findings.iter().filter(|finding| seen.insert(finding.cause));
    firsts.map(|first| first.joined.as_deref().unwrap_or(first).clone()).collect()
}

/// Numbers the causes, keeps the findings of the largest of each kind, and words what [`by_cause`] gives.
pub(super) fn join(subject: &Subject, mut findings: Vec<Finding>) -> Vec<Finding> {
    let lines: Vec<_> = findings.iter().map(|finding| Line::of(subject, finding)).collect();
    // For each finding, the first that has its cause.
    let mut firsts: Vec<usize> = (0..findings.len()).collect();
    for later in 0..lines.len() {
        for earlier in 0..later {
            if let (Some(a), Some(b)) = (&lines[earlier], &lines[later])
                && a.shares_cause_with(b)
            {
                let (kept, merged) = (firsts[earlier].min(firsts[later]), firsts[earlier].max(firsts[later]));
                firsts.iter_mut().filter(|first| **first == merged).for_each(|first| *first = kept);
            }
        }
    }
    let mut causes: Vec<(usize, Option<Finding>)> = Vec::new();
    for first in (0..findings.len()).filter(|&at| firsts[at] == at) {
        let kind = findings[first].kind;
        let members = lines.iter().zip(&firsts).filter(|(_, own)| **own == first);
        let members: Vec<&Line> = members.filter_map(|(line, _)| line.as_ref()).collect();
        let of_kind = causes.iter().filter(|(other, _)| findings[*other].kind == kind).count();
        if members.is_empty() || of_kind < MOST_OF_A_KIND {
            causes.push((first, (members.len() > 1).then(|| together(subject, kind, &members))));
        }
    }
    let number_of = |first: usize| causes.iter().position(|(other, _)| *other == first);
    let numbers: Vec<_> = firsts.into_iter().map(number_of).collect();
    for (cause, (first, joined)) in causes.into_iter().enumerate() {
        let (metric, held_by) = (findings[first].metric, findings[first].held_by.clone());
        findings[first].joined = joined.map(|joined| Box::new(Finding { cause, metric, held_by, ..joined }));
    }
    let numbered = findings.into_iter().zip(numbers);
    numbered.filter_map(|(finding, cause)| Some(Finding { cause: cause?, ..finding })).collect()
}

/// A `growth`, a `leak` or a `lost`, and where in the source it is.
struct Line<'a> {
    evidence: &'a Evidence,
    frame: Option<Frame<'a>>,
    /// The same, unless that is a library's: then the user's frame that led there.
    own: Option<Frame<'a>>,
    /// That of `own`.
    caller: Option<Frame<'a>>,
}

impl<'a> Line<'a> {
    fn of(subject: &'a Subject, finding: &'a Finding) -> Option<Self> {
        let evidence = finding.evidence.as_deref()?;
        let (recording, stack) = (subject.recording, evidence.stacks[0]);
        let frame = recording.site_frame(stack, subject.folding);
        let own = subject.own_caller(stack).or(frame);
        Some(Self { evidence, frame, own, caller: recording.callers(stack, own, subject.folding).next() })
    }

    fn is_same(&self, other: &Self) -> bool {
        is_one_line(self.frame, other.frame)
    }

    fn shares_cause_with(&self, other: &Self) -> bool {
        // Figures can be added up only if they are of the same processes.
        let alone = |line: &Self| line.evidence.culprit.filter(|culprit| culprit.has_all);
        if self.is_same(other) {
            return alone(self) == alone(other) || alone(self).is_none() || alone(other).is_none();
        }
        // Everything is called from `main`, and near the rest in a small program.
        let calls = |outer: &Self, inner: &Self| {
            is_near(outer.own, inner.caller) && !outer.own.is_some_and(|frame| is_entry(&frame))
        };
        let is_close = is_near(self.own, other.own) || calls(self, other) || calls(other, self);
        alone(self) == alone(other)
            && (is_one_line(self.own, other.own) || is_close && are_in_step(self.evidence, other.evidence))
    }

    fn bytes(&self) -> u64 {
        match self.evidence {
            Evidence { gain: Some(gain), .. } => gain.bytes,
            Evidence { dropped: Some(dropped), .. } => dropped.total().bytes,
            Evidence { left, .. } => left.unwrap_or_default().leaked_bytes,
        }
    }
}

fn is_near(a: Option<Frame>, b: Option<Frame>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return false };
    let are_lines_near = a.line.zip(b.line).is_some_and(|(a, b)| a.abs_diff(b) <= NEAR_LINES);
    a.function.is_some() && (a.function, a.file) == (b.function, b.file) && are_lines_near
}

fn is_entry(frame: &Frame) -> bool {
    let name = frame.short_name();
    name == "<module>" || name.rsplit("::").next() == Some("main")
}

fn are_in_step(a: &Evidence, b: &Evidence) -> bool {
    if let (Some(a), Some(b)) = (&a.gain, &b.gain) {
        let (a, b) = (&a.span_ns, &b.span_ns);
        let shared = a.end.min(b.end).saturating_sub(a.start.max(b.start));
        // A table that doubles takes its last step as early as halfway.
        return shared >= (a.end.max(b.end) - a.start.min(b.start)) / 5 * 2;
    }
    let Some((a, b)) = a.left.zip(b.left).map(|(a, b)| (blocks_left(&a), blocks_left(&b))) else {
        return false;
    };
    let (fewer, more) = (a.min(b), a.max(b));
    fewer > 1 && more.is_multiple_of(fewer) && more / fewer <= MOST_BLOCKS_AN_ENTRY
}

/// `members` are in the order of the findings: what was lost, what grew, then what leaked, each largest first.
fn together(subject: &Subject, kind: Kind, members: &[&Line]) -> Finding {
    let mut all = members[0].evidence.clone();
    let mut lines = vec![members[0]];
    for member in &members[1..] {
        let Evidence { stacks, gain, left, dropped, holder, remarks, .. } = member.evidence;
        let known: FxHashSet<StackId> = all.stacks.iter().copied().collect();
        all.stacks.extend(stacks.iter().filter(|stack| !known.contains(stack)));
        match (&mut all.gain, gain) {
            (Some(sum), Some(more)) => sum.add(more),
            (None, more) => all.gain.clone_from(more),
            (Some(_), None) => {}
        }
        if let (Some(sum), Some(more)) = (&mut all.dropped, dropped) {
            sum.add(more);
        }
        all.holder = all.holder.or_else(|| holder.clone());
        if let Some(more) = left {
            *all.left.get_or_insert_default() += *more;
        }
        for remark in remarks {
            if !all.remarks.contains(remark) {
                all.remarks.push(remark.clone());
            }
        }
        match lines.iter_mut().find(|line| line.is_same(member)) {
            // A line's losses include those of the lines that hang from it, and its growth is its own.
            Some(line) if line.evidence.dropped.is_some() && gain.is_some() => *line = member,
            Some(_) => {}
            None => lines.push(member),
        }
        if member.evidence.culprit != all.culprit {
            all.culprit = all.culprit.or(member.evidence.culprit).map(|culprit| culprit.mostly());
        }
    }
    if lines.len() > 1 {
        all.more_lines = lines.len() - 1;
        all.caller = None;
        all.remarks.insert(0, shares(&lines));
    }
    all.into_finding(subject, kind)
}

fn shares(lines: &[&Line]) -> String {
    let share = |line: &&Line| {
        let place =
            line.frame.map(|frame| if frame.line.is_some() { frame.place() } else { frame.short_name() });
        format!("{} at {}", units::size(line.bytes()), place.unwrap_or_default())
    };
    let mut listed: Vec<String> = lines.iter().take(LINES_LISTED).map(share).collect();
    if lines.len() > LINES_LISTED {
        listed.push(format!("and {} more", lines.len() - LINES_LISTED));
    }
    format!("By line: {}.", listed.join(", "))
}

impl Gain {
    fn add(&mut self, more: &Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.held = self.held.saturating_add(more.held);
        self.held_by_line = self.held_by_line.saturating_add(more.held_by_line);
        self.span_ns = self.span_ns.start.min(more.span_ns.start)..self.span_ns.end.max(more.span_ns.end);
    }
}
