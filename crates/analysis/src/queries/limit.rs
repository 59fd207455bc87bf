//! The cgroup's memory limit, and the kills for lack of memory.

use std::fmt;

use heaplapse_format::extras::{LimitUsage, OomKill, ProcessLimit};
use heaplapse_format::{Exit, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::memos::lock;
use crate::{Recording, Scope, text, units};

const SIGKILL: i32 = 9;

/// A cgroup's limit. Its figures are the cgroup's own, over the whole recording, so they include the page cache
/// and processes that were not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    pub bytes: u64,
    pub peak_bytes: Option<u64>,
    pub oom_kills: u64,
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", units::size(self.bytes))?;
        if let Some(peak) = self.peak_bytes {
            write!(out, ", of which the cgroup used up to {}", units::size(peak))?;
        }
        match self.oom_kills {
            0 => Ok(()),
            kills => write!(out, ", with {}", units::counted(kills as usize, "kill", "kills")),
        }
    }
}

/// A process that the kernel killed for lack of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kill {
    pub process: ProcessId,
    pub at_ns: u64,
    /// `None` where no limit that could be seen had been reached.
    pub limit_bytes: Option<u64>,
}

/// A report asks of each process.
#[derive(Default)]
struct Verdicts(Option<FxHashMap<ProcessId, bool>>);

impl Recording {
    /// The limit that killed in the scope, or else the tightest that its processes had at its end.
    pub fn limit(&self, scope: &Scope) -> Option<Limit> {
        self.extras().all::<ProcessLimit>().find(|row| row.bytes.is_some())?;
        let killed_at = self.kills(scope).iter().find_map(|kill| kill.limit_bytes);
        let bytes = killed_at.or_else(|| self.limits_of_processes(scope).into_values().min())?;
        let usage = self.extras().all::<LimitUsage>().find(|usage| usage.bytes == bytes);
        Some(Limit {
            bytes,
            peak_bytes: usage.as_ref().map(|usage| usage.peak_bytes.0).filter(|peak| *peak > 0),
            oom_kills: usage.map_or(0, |usage| usage.oom_kills.0.max(usage.killed.0)),
        })
    }

    /// Of the scope's processes that had one at its end.
    pub(crate) fn limits_of_processes(&self, scope: &Scope) -> FxHashMap<ProcessId, u64> {
        let (in_scope, mut limits) = (self.living_in(scope), FxHashMap::default());
        let end_ns = if scope.to_ns.is_some() { self.span_ns(scope).end } else { u64::MAX };
        for row in self.extras().all::<ProcessLimit>() {
            if in_scope.contains(&row.process) && row.since.is_none_or(|since| since.0 <= end_ns) {
                limits.insert(row.process, row.bytes);
            }
        }
        limits.into_iter().filter_map(|(process, bytes)| Some((process, bytes?))).collect()
    }

    fn living_in(&self, scope: &Scope) -> FxHashSet<ProcessId> {
        let selection = self.select(scope);
        let lived = |id: &ProcessId| {
            let process = self.process(*id);
            self.lived_in(&selection.range, process.start_ns, process.end_ns)
        };
        selection.processes().filter(lived).collect()
    }

    /// In order of time.
    pub fn kills(&self, scope: &Scope) -> Vec<Kill> {
        let kill = |OomKill { process, limit_bytes, .. }| {
            let at_ns = self.process(process).end_ns.unwrap_or(u64::MAX).min(self.duration_ns());
            Kill { process, at_ns, limit_bytes }
        };
        let mut kills: Vec<Kill> = self.extras().all().map(kill).collect();
        if !kills.is_empty() {
            let (in_scope, end_ns) = (self.living_in(scope), self.span_ns(scope).end);
            kills.retain(|kill| in_scope.contains(&kill.process) && kill.at_ns <= end_ns);
            kills.sort_by_key(|kill| kill.at_ns);
        }
        kills
    }

    /// Whether the kernel killed a process for lack of memory. `None` where that was not watched or not seen.
    pub fn oom_killed(&self, process: ProcessId) -> Option<bool> {
        let memo = self.memos.answers.get::<Verdicts>();
        let Verdicts(verdicts) = &mut *lock(&memo);
        verdicts.get_or_insert_with(|| self.verdicts()).get(&process).copied()
    }

    fn verdicts(&self) -> FxHashMap<ProcessId, bool> {
        let any_kill = self.extras().all::<LimitUsage>().any(|usage| usage.oom_kills.0 > 0);
        let is_known = |id: &ProcessId| match (self.process(*id).end_ns, self.process(*id).exit) {
            (None, _) | (_, Exit::Unwatched) => false,
            (_, Exit::Unknown) => !any_kill,
            _ => true,
        };
        let watched = self.extras().all::<ProcessLimit>().map(|row| row.process).filter(is_known);
        let killed = self.extras().all::<OomKill>().map(|kill| (kill.process, true));
        watched.map(|process| (process, false)).chain(killed).collect()
    }

    /// Whether the recorded command itself, or in a merged job that of a task, was killed for lack of memory.
    pub fn ended_out_of_memory(&self) -> bool {
        // Through `exec`, the command's last image keeps the pid of its first.
        let is_command = |id: ProcessId| {
            let mut line = std::iter::successors(Some(id), |id| self.process(*id).parent);
            line.all(|ancestor| self.process(ancestor).pid == self.process(id).pid)
        };
        self.exit() == Exit::Signal(SIGKILL)
            && self.extras().all::<OomKill>().any(|kill| is_command(kill.process))
    }

    /// How the command ended, in words.
    pub fn ending(&self) -> String {
        ending(self.exit(), self.ended_out_of_memory())
    }

    /// The same for one process.
    pub fn ending_of(&self, process: ProcessId) -> String {
        ending(self.process(process).exit, self.oom_killed(process) == Some(true))
    }
}

fn ending(exit: Exit, is_out_of_memory: bool) -> String {
    if is_out_of_memory { "killed: out of memory".into() } else { text::ending(exit) }
}
