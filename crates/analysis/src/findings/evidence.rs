//! The figures behind a `growth`, a `leak` or a `lost`, and the sentence that they make. They are kept with the finding, so
//! that those of one cause can be told as one.

use std::ops::Range;

use heaplapse_format::StackId;

use super::lost::Dropped;
use super::subject::{Culprit, Subject, frame_name};
use super::{Finding, Kind, percent, rate};
use crate::{Counters, units};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Evidence {
    /// The largest part first. There is at least one.
    pub(super) stacks: Vec<StackId>,
    pub(super) culprit: Option<Culprit>,
    /// Where one of the line's callers has it all.
    pub(super) caller: Option<String>,
    /// How many lines it has beside that of the first stack.
    pub(super) more_lines: usize,
    pub(super) gain: Option<Gain>,
    /// Of the stacks that leaked.
    pub(super) left: Option<Counters>,
    pub(super) dropped: Option<Dropped>,
    /// The sentence on who holds what has grown.
    pub(super) holder: Option<String>,
    /// Whole sentences, to follow the figures.
    pub(super) remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Gain {
    pub(super) bytes: u64,
    pub(super) span_ns: Range<u64>,
    /// At the end, by the stacks that grew.
    pub(super) held: u64,
    /// The same with the line's other stacks, as the table of sites has it.
    pub(super) held_by_line: u64,
}

impl Evidence {
    pub(super) fn of(stacks: Vec<StackId>, culprit: Option<Culprit>) -> Self {
        Self {
            stacks,
            culprit,
            caller: None,
            more_lines: 0,
            gain: None,
            left: None,
            dropped: None,
            holder: None,
            remarks: Vec::new(),
        }
    }

    pub(super) fn into_finding(self, subject: &Subject, kind: Kind) -> Finding {
        Finding {
            site: Some(self.stacks[0]),
            stacks: self.stacks.clone(),
            process: self.culprit.map(|culprit| culprit.id),
            span_ns: self.gain.as_ref().map(|gain| gain.span_ns.clone()),
            evidence: Some(Box::new(self.clone())),
            ..Finding::new(kind, &self.message(subject))
        }
    }

    pub(super) fn message(&self, subject: &Subject) -> String {
        let deed = match (&self.gain, &self.left) {
            (gain, _) if self.dropped.is_some() => {
                let growth = gain.iter().map(|gain| gain.pace(subject) + ", and ");
                growth.chain(self.dropped.iter().map(Dropped::deed)).collect()
            }
            (Some(gain), Some(left)) => {
                let bytes = units::size(left.leaked_bytes);
                format!("{}, and leaked {bytes} at exit{}", gain.pace(subject), blocks(subject, left))
            }
            (Some(gain), None) => gain.pace(subject) + &gain.ending(subject),
            (None, left) => {
                let left = left.unwrap_or_default();
                format!("left {} live at exit{}", units::size(left.leaked_bytes), blocks(subject, &left))
            }
        };
        let remarks = self.holder.iter().chain(&self.remarks).cloned();
        let sentences = [format!("{} {deed}.", self.who(subject))].into_iter().chain(remarks);
        sentences.collect::<Vec<_>>().join(" ")
    }

    fn who(&self, subject: &Subject) -> String {
        let mut who =
            subject.site_name(self.stacks[0], if self.gain.is_some() { "The heap" } else { "The program" });
        if self.more_lines > 0 {
            who += &format!(" and {}", units::counted(self.more_lines, "more line", "more lines"));
        }
        who += &subject.process_phrase(self.culprit);
        match subject
            .own_caller(self.stacks[0])
            .map(|frame| frame_name(&frame))
            .or_else(|| self.caller.clone())
        {
            Some(caller) => format!("{}, called from {caller},", who.trim_end_matches(',')),
            None => who,
        }
    }
}

impl Gain {
    fn pace(&self, subject: &Subject) -> String {
        let lasted_ns = self.span_ns.end - self.span_ns.start;
        format!(
            "grew by {} at {}, for {} of the {}",
            units::size(self.bytes),
            rate(self.bytes, lasted_ns),
            percent(lasted_ns, subject.duration_ns()),
            if subject.scope.has_time_range() { "range" } else { "run" },
        )
    }

    fn ending(&self, subject: &Subject) -> String {
        let (held, by_line) = (units::size(self.held), units::size(self.held_by_line));
        if !subject.scope.has_time_range() && subject.recording.complete() && self.held <= self.bytes / 10 {
            ". It was freed only at the end, so a leak checker would miss it".to_owned()
        } else if self.held < self.bytes / 2 {
            String::new()
        } else if held == by_line {
            format!(", and held {held} at the end")
        } else {
            format!(", and held {held} of the site's {by_line} at the end")
        }
    }
}

pub(super) fn blocks_left(counters: &Counters) -> u64 {
    counters.allocations.saturating_sub(counters.frees)
}

fn blocks(subject: &Subject, counters: &Counters) -> String {
    let (blocks, made) = (blocks_left(counters), units::exact(counters.allocations));
    match blocks {
        // The range's counters leave out the blocks from before it.
        _ if subject.span_ns.start > 0 => String::new(),
        1 if counters.frees == 0 => ", in one block".to_owned(),
        _ if counters.frees == 0 => format!(": none of its {made} blocks was freed"),
        _ => format!(
            ": {} of its {made} blocks ({})",
            units::exact(blocks),
            percent(blocks, counters.allocations)
        ),
    }
}
