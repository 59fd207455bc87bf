//! Says in plain sentences what looks wrong in a recording. docs/findings.md lists the thresholds.

mod attached;
mod causes;
mod churn;
mod copied_pages;
mod evidence;
mod fragmentation;
mod free_lists;
mod growth;
mod harmless;
mod leak;
mod lost;
mod origin;
mod out_of_memory;
mod pattern;
mod ranking;
mod resident;
mod series;
mod small_io;
mod spike;
mod subject;
mod suppressions;
#[cfg(test)]
mod tests;
mod unaccounted;
mod untouched;

use std::cmp::Reverse;
use std::ops::Range;

use heaplapse_format::{ProcessId, StackId, parallel};

pub use causes::by_cause;
use evidence::Evidence;
use subject::Subject;
pub use suppressions::{Suppressions, SuppressionsError};

use crate::{Folding, HeldBy, Metric, Recording, Result, Scope, text, units};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// More would bury the worst, and the table of sites has them all.
const MOST_OF_A_KIND: usize = 5;
/// One cause can have many lines, so more of those are looked at.
const MOST_LINES: usize = 24;
/// With this many, the history of the sites is worth a thread of its own.
const THREAD_SITES: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    Growth,
    Leak,
    Unaccounted,
    Spike,
    Churn,
    SmallIo,
    Lost,
    Fragmentation,
    Untouched,
    CopiedPages,
    OutOfMemory,
}

impl Kind {
    /// As the report and its JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfMemory => "out-of-memory",
            Self::Growth => "growth",
            Self::Leak => "leak",
            Self::Lost => "lost",
            Self::Unaccounted => "unaccounted",
            Self::Spike => "spike",
            Self::Churn => "churn",
            Self::SmallIo => "small-io",
            Self::Fragmentation => "fragmentation",
            Self::Untouched => "untouched",
            Self::CopiedPages => "copied-pages",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    pub kind: Kind,
    /// A sentence or two with the evidence, safe to show.
    pub message: String,
    /// The heap site that has the largest part in it, which is among the scope's sites.
    pub site: Option<StackId>,
    /// Where there are several processes and one has most of it.
    pub process: Option<ProcessId>,
    /// When it happened, unless it is about the whole run.
    pub span_ns: Option<Range<u64>>,
    /// The heap sites that it is about, with the largest part first, which is `site`.
    pub stacks: Vec<StackId>,
    /// What shows best in `stacks` what is wrong with them.
    pub metric: Metric,
    /// Findings that have one cause share this number. See [`by_cause`].
    pub cause: usize,
    /// Of a `growth`, where a scan knows.
    pub held_by: Option<HeldBy>,
    evidence: Option<Box<Evidence>>,
    /// On the first of several that have one cause: all of them as one.
    joined: Option<Box<Finding>>,
}

impl Finding {
    fn new(kind: Kind, message: &str) -> Self {
        Self {
            kind,
            message: text::visible(message).into_owned(),
            site: None,
            process: None,
            span_ns: None,
            stacks: Vec::new(),
            metric: Metric::PeakBytes,
            cause: 0,
            held_by: None,
            evidence: None,
            joined: None,
        }
    }
}

impl Recording {
    /// The gravest kind first, and within a kind the largest. A healthy program has none.
    /// Each is of one kind and one line, for scripts. People are shown them [`by_cause`].
    pub fn findings(
        &self,
        scope: &Scope,
        folding: &Folding,
        suppressions: &Suppressions,
    ) -> Result<Vec<Finding>> {
        let subject = Subject::new(self, scope.clone(), folding, suppressions)?;
        let kinds = [
            fragmentation::find,
            copied_pages::find,
            leak::find,
            unaccounted::find,
            untouched::find,
            spike::find,
            churn::find,
            small_io::find,
        ];
        let can_grow = subject.timeline.len() >= series::FEWEST_SAMPLES;
        let (others, history) = parallel::both(
            can_grow && subject.usage.sites.len() >= THREAD_SITES,
            || kinds.map(|find| find(&subject)),
            || can_grow.then(|| growth::history(self, scope)),
        );
        let mut findings = out_of_memory::find(&subject)?;
        findings.extend(lost::find(&subject, suppressions));
        if let Some(history) = history {
            findings.extend(growth::find(&subject, history?)?);
        }
        lost::add_holders(&subject, &mut findings)?;
        for found in others {
            findings.extend(found?);
        }
        unaccounted::drop_if_explained(&mut findings);
        for finding in &mut findings {
            ranking::add_stacks(&subject, finding)?;
        }
        Ok(causes::join(&subject, findings))
    }
}

fn largest<T>(candidates: Vec<T>, size: impl Fn(&T) -> u64) -> Vec<T> {
    largest_lines(candidates, size).into_iter().take(MOST_OF_A_KIND).collect()
}

/// For the kinds that are cut to [`MOST_OF_A_KIND`] only once their causes are known.
fn largest_lines<T>(mut candidates: Vec<T>, size: impl Fn(&T) -> u64) -> Vec<T> {
    candidates.sort_by_key(|candidate| Reverse(size(candidate)));
    candidates.truncate(MOST_LINES);
    candidates
}

fn percent(part: u64, whole: u64) -> String {
    let whole = whole.max(1);
    units::percent(part.min(whole) as f64, whole as f64, 0)
}

/// `2.90 MiB/s`, or by the minute or hour where a second's worth says little.
fn rate(bytes: u64, ns: u64) -> String {
    let per_second = bytes as f64 / units::seconds(ns.max(1));
    let (seconds, unit) = [(1.0, "s"), (60.0, "min")]
        .into_iter()
        .find(|(seconds, _)| per_second * seconds >= KIB as f64)
        .unwrap_or((3600.0, "h"));
    format!("{}/{unit}", units::size((per_second * seconds) as u64))
}
