//! What the findings on resident memory share.

use std::cmp::Reverse;

use heaplapse_format::extras::Kind;
use heaplapse_format::{ProcessId, StackId};

use super::subject::{Culprit, Subject};
use crate::{Counters, Result, Site};

/// The stacks of one line of the user's code, largest first, and their bytes.
pub(super) struct Line {
    pub(super) stacks: Vec<StackId>,
    pub(super) bytes: u64,
}

impl Subject<'_> {
    /// Resident memory belongs to whole processes.
    pub(super) fn has_memory(&self) -> bool {
        self.recording.has_memory() && self.scope.thread.is_none() && self.scope.filter.is_none()
    }

    /// The rows of one kind from the start until `end`, folded, for the processes in scope.
    pub(super) fn rows_until<K: Kind>(&self, end: u64, process: fn(&K) -> ProcessId) -> Result<Vec<K>> {
        let mut rows = self.recording.series::<K>(&[0, end])?.remove(0);
        rows.retain(|row| self.usage.of(process(row)).is_some());
        Ok(rows)
    }

    pub(super) fn end_index(&self) -> u64 {
        self.recording.indexes(&self.scope).end
    }

    /// `None` where there is no other.
    pub(super) fn among_several(&self, id: ProcessId) -> Option<Culprit> {
        (self.usage.processes.len() > 1).then_some(Culprit { id, has_all: true })
    }

    /// Largest first.
    pub(super) fn lines(&self, sites: impl Iterator<Item = (StackId, u64)>) -> Vec<Line> {
        let site =
            |(stack, peak_bytes)| Site { stack, counters: Counters { peak_bytes, ..Counters::default() } };
        let mut sites: Vec<_> = sites.filter(|(_, bytes)| *bytes != 0).map(site).collect();
        sites.sort_by_key(|site| Reverse(site.counters.peak_bytes));
        let groups = self.recording.group_sites(&sites, self.folding).into_iter();
        let mut lines: Vec<_> =
            groups.map(|it| Line { stacks: it.stacks, bytes: it.counters.peak_bytes }).collect();
        lines.sort_by_key(|line| Reverse(line.bytes));
        lines
    }

    /// Those that are among the scope's heap sites, as a finding's must be.
    pub(super) fn heap_stacks(&self, line: Option<&Line>) -> Vec<StackId> {
        let stacks = line.into_iter().flat_map(|line| &line.stacks).copied();
        stacks.filter(|&stack| self.counters(stack) != Counters::default()).collect()
    }
}
