//! The part of a recording that a query is about.

use std::ops::Range;

use heaplapse_format::index::Table;
use heaplapse_format::{Interval, Labels, ProcessId, SiteRow, ThreadId};
use regex::Regex;

use crate::{ProcessInfo, Recording};

/// The default is everything, and each part that is set narrows it.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The range takes in every interval that it touches.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// Every image that had this pid.
    pub pid: Option<u32>,
    /// These images.
    pub processes: Option<Vec<ProcessId>>,
    /// Blocks go by the thread that allocated them.
    pub thread: Option<ThreadChoice>,
    /// Keeps the stacks in which a function, source file or module matches. Totals of I/O and vitals stay whole.
    pub filter: Option<Regex>,
    pub host: Option<String>,
    /// Keeps the processes that have all of these.
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThreadChoice {
    /// Every thread with this last name, or this tid.
    NameOrTid(String),
    Id(ThreadId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Memory {
    #[default]
    Heap,
    /// The program's own anonymous mappings.
    Mapped,
}

impl Memory {
    pub(crate) fn table(self) -> Table {
        self.choose(Table::Heap, Table::Mapped)
    }

    pub(crate) fn choose<T>(self, heap: T, mapped: T) -> T {
        if self == Self::Heap { heap } else { mapped }
    }

    pub(crate) fn rows(self, interval: &Interval) -> &[SiteRow] {
        self.choose(&interval.heap[..], &interval.mapped)
    }
}

impl Scope {
    pub fn has_time_range(&self) -> bool {
        self.from_ns.is_some() || self.to_ns.is_some()
    }

    /// Whether peaks are the true ones, however brief. Otherwise they are taken at intervals' ends.
    pub fn has_true_peaks(&self) -> bool {
        !self.has_time_range() && self.thread.is_none() && self.filter.is_none()
    }

    pub fn is_everything(&self) -> bool {
        self.has_true_peaks() && !self.chooses_processes()
    }

    fn chooses_processes(&self) -> bool {
        self.pid.is_some() || self.processes.is_some() || self.host.is_some() || !self.labels.is_empty()
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        (self.from_ns, self.to_ns, self.pid) == (other.from_ns, other.to_ns, other.pid)
            && (&self.processes, &self.thread) == (&other.processes, &other.thread)
            && (&self.host, &self.labels) == (&other.host, &other.labels)
            && self.filter.as_ref().map(Regex::as_str) == other.filter.as_ref().map(Regex::as_str)
    }
}

impl Recording {
    pub(crate) fn matches(&self, process: &ProcessInfo, scope: &Scope) -> bool {
        let label = |key| process.labels.get(key).or_else(|| self.header().labels.get(key));
        scope.pid.is_none_or(|pid| pid == process.pid)
            && scope.host.as_ref().is_none_or(|host| host.eq_ignore_ascii_case(&process.host))
            && scope.labels.iter().all(|(key, value)| label(key) == Some(value))
    }

    /// A process's own labels, and those of the recording that it does not override.
    pub fn labels_of(&self, process: ProcessId) -> Labels {
        self.header().labels.clone().into_iter().chain(self.process(process).labels.clone()).collect()
    }

    pub(crate) fn indexes(&self, scope: &Scope) -> Range<u64> {
        let count = self.interval_count();
        let to = scope.to_ns.filter(|to| *to < self.duration_ns());
        let end = to.map_or(count, |to| self.boundaries().at_or_after(to));
        let first = match scope.from_ns {
            Some(from) if from > self.duration_ns() => count,
            from => self.boundaries().at_or_before(from.unwrap_or(0)),
        };
        let range = self.defined.stretches.widen(first.min(end)..end);
        range.start..range.end.min(count)
    }

    /// The times that a scope covers, once it is widened to whole intervals and cut to the recording.
    pub fn span_ns(&self, scope: &Scope) -> Range<u64> {
        let range = self.indexes(scope);
        self.boundary_ns(range.start)..self.boundary_ns(range.end)
    }

    /// Whether a scope reaches the program's exit, so that what is live at its end has leaked.
    pub fn ends_at_exit(&self, scope: &Scope) -> bool {
        self.has_ended() && self.span_ns(scope).end == self.duration_ns()
    }

    /// Whether something that lived from `start_ns` to `end_ns` did so during these intervals.
    pub(crate) fn lived_in(&self, range: &Range<u64>, start_ns: u64, end_ns: Option<u64>) -> bool {
        (range.end == self.interval_count() || start_ns < self.boundary_ns(range.end))
            && (range.start == 0 || end_ns.is_none_or(|end| end > self.boundary_ns(range.start)))
    }
}
