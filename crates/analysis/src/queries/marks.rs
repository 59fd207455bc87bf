//! The moments that were named.

use heaplapse_format::extras::{self, Boundaries, Extras};
use heaplapse_format::{Error, ProcessId, Result};

use crate::engine::coarse::Stretches;
use crate::engine::replay::Resolution;
use crate::{Recording, Scope, text, units};

/// An error names this many, and counts the rest.
const NAMES_LISTED: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mark {
    pub at_ns: u64,
    pub name: String,
    /// 1 for the first mark of its name.
    pub number: usize,
    /// `None` for one that `heaplapse mark` set.
    pub process: Option<ProcessId>,
    /// Whether an interval ends here. If not, a range that starts or ends here takes in the whole interval.
    pub is_exact: bool,
}

impl Mark {
    /// What [`Recording::find_mark`] knows it by: `deploy`, and then `deploy#2`.
    pub fn label(&self) -> String {
        if self.number == 1 { self.name.clone() } else { format!("{}#{}", self.name, self.number) }
    }

    pub(crate) fn all_of(extras: &Extras, boundaries: &Boundaries, stretches: &Stretches) -> Vec<Self> {
        let mut stored: Vec<extras::Mark> = extras.all().collect();
        stored.sort_by_key(|mark| mark.at);
        let mut counts = rustc_hash::FxHashMap::default();
        let numbered = stored.into_iter().map(|mark| Self {
            at_ns: mark.at.0,
            number: *counts.entry(mark.name.clone()).and_modify(|count| *count += 1).or_insert(1),
            name: mark.name,
            process: mark.process,
            is_exact: boundaries.has_one_at(mark.at.0)
                && stretches.has_boundary(boundaries.at_or_before(mark.at.0)),
        });
        numbered.collect()
    }
}

/// A mark that a recording does not have. It says which it has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchMark(String);

impl Recording {
    /// In order of time.
    pub fn marks(&self) -> &[Mark] {
        &self.defined.marks
    }

    /// Those within a scope's times, with both ends. A mark is a moment of the whole recording, whoever set it.
    pub fn marks_in(&self, scope: &Scope) -> &[Mark] {
        let span = self.span_ns(scope);
        let end_ns = if span.end == self.duration_ns() { u64::MAX } else { span.end };
        let passed = &self.marks()[..self.marks().partition_point(|mark| mark.at_ns <= end_ns)];
        &passed[passed.partition_point(|mark| mark.at_ns < span.start)..]
    }

    /// Each of [`Self::marks_in`], with the scope's live heap at it, or at the end of the interval that it is inside.
    pub fn heap_at_marks(&self, scope: &Scope) -> Result<Vec<(&Mark, u64)>> {
        let marks = self.marks_in(scope);
        let boundary = |mark: &Mark| self.boundaries().at_or_after(mark.at_ns).min(self.interval_count());
        let edges: Vec<_> = marks.iter().map(boundary).collect();
        let Some(&last) = edges.last() else { return Ok(Vec::new()) };
        let (mut levels, mut live_bytes) = (Vec::new(), 0);
        self.replay(&self.select(scope).over(0..last), Resolution::Within(&edges), |moment| {
            levels.resize(edges.partition_point(|edge| *edge <= moment.digest.first), live_bytes);
            live_bytes = moment.level.live_bytes;
            Ok::<_, Error>(())
        })?;
        levels.resize(edges.len(), live_bytes);
        Ok(marks.iter().zip(levels).collect())
    }

    /// `label` is a name, for the first mark that has it, or `NAME#N` for the nth.
    pub fn find_mark(&self, label: &str) -> std::result::Result<&Mark, NoSuchMark> {
        let find =
            |name: &str, number| self.marks().iter().find(|mark| mark.name == name && mark.number == number);
        let numbered = || {
            let (name, number) = label.rsplit_once('#')?;
            find(name, number.parse().ok()?)
        };
        find(label, 1).or_else(numbered).ok_or_else(|| {
            NoSuchMark(text::visible(&format!("there is no mark '{label}'; {}", self.listed_marks())).into())
        })
    }

    fn listed_marks(&self) -> String {
        let names: Vec<_> =
            self.marks().iter().filter(|mark| mark.number == 1).map(|mark| &mark.name).collect();
        let with_count = |name: &&String| match self.marks().iter().filter(|mark| mark.name == **name).count()
        {
            1 => format!("'{name}'"),
            count => format!("'{name}' (#1 to #{count})"),
        };
        let listed = names.iter().take(NAMES_LISTED).map(with_count).collect::<Vec<_>>().join(", ");
        match names.len() {
            0 => "the recording has no marks".into(),
            1..=NAMES_LISTED => format!("the recording has {listed}"),
            all => {
                let rest = units::exact((all - NAMES_LISTED) as u64);
                format!("the recording has {listed} and {rest} more, which `report --json` lists")
            }
        }
    }
}
