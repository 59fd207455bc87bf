//! A scope, worked out for one recording.

use std::ops::Range;
use std::sync::Arc;

use heaplapse_format::index::{Choice, Levels};
use heaplapse_format::{ProcessId, StackId, ThreadId};
use regex::Regex;

use crate::memos::lock;
use crate::{Recording, Scope, ThreadChoice, ThreadInfo};

/// What is chosen, by id.
#[derive(Clone)]
pub(crate) struct Parts {
    processes: Vec<bool>,
    threads: Vec<bool>,
    /// Whether a chosen process may have threads that are not.
    splits_processes: bool,
    pub(crate) stacks: Option<Arc<[bool]>>,
}

impl Parts {
    pub(crate) fn are_all(&self) -> bool {
        self.stacks.is_none() && !self.processes.contains(&false) && !self.threads.contains(&false)
    }

    /// By id, unless the threads are just those of the chosen processes.
    pub(crate) fn chosen_threads(&self) -> Option<&[bool]> {
        self.splits_processes.then_some(&self.threads)
    }

    /// Whether these agree with `earlier` on all that the recording had defined then.
    pub(crate) fn extend(&self, earlier: &Self) -> bool {
        self.processes.starts_with(&earlier.processes)
            && self.threads.starts_with(&earlier.threads)
            && match (&self.stacks, &earlier.stacks) {
                (Some(stacks), Some(earlier)) => stacks.starts_with(earlier),
                (stacks, earlier) => stacks.is_none() && earlier.is_none(),
            }
    }
}

#[derive(Clone)]
pub(crate) struct Selection<'a> {
    recording: &'a Recording,
    /// Indexes of intervals.
    pub(crate) range: Range<u64>,
    pub(crate) parts: Parts,
    /// The processes that ended last in an interval at whose end no other ran, each with that interval, in
    /// order. Such a process still counts there, so that a run's last level is what it left behind.
    pub(crate) stand_ins: Vec<(u64, ProcessId)>,
}

impl Choice for Selection<'_> {
    fn owner(&self, thread: ThreadId) -> ProcessId {
        self.recording.thread(thread).process
    }

    fn has_process(&self, process: ProcessId) -> bool {
        self.parts.processes[process.index()]
    }

    fn has_thread(&self, thread: ThreadId) -> bool {
        self.parts.threads[thread.index()]
    }

    fn is_merged(&self, process: ProcessId) -> bool {
        self.recording.merged_processes(process).is_some()
    }

    fn has_stack(&self, stack: StackId) -> bool {
        self.parts.stacks.as_ref().is_none_or(|stacks| stacks.get(stack.index()) == Some(&true))
    }
}

impl Selection<'_> {
    pub(crate) fn processes(&self) -> impl Iterator<Item = ProcessId> {
        (0..).map(ProcessId).zip(&self.parts.processes).filter(|(_, chosen)| **chosen).map(|(id, _)| id)
    }

    /// The same parts, over other intervals.
    pub(crate) fn over(&self, range: Range<u64>) -> Self {
        Self { range, ..self.clone() }
    }

    /// The first interval at whose end a process is no part of the sums.
    fn leaves_at(&self, process: ProcessId) -> Option<u64> {
        let last = self.recording.process(process).last_index?;
        Some(
            last + u64::from(
                last >= self.range.start && self.stand_ins.binary_search(&(last, process)).is_ok(),
            ),
        )
    }

    /// Whether a process is part of the sums at the end of the interval before `boundary`.
    pub(crate) fn counts(&self, process: ProcessId, boundary: u64) -> bool {
        self.leaves_at(process).is_none_or(|index| index >= boundary)
    }

    /// As they are before the first interval.
    pub(crate) fn levels(&self) -> Levels {
        let mut levels = Levels::default();
        self.processes()
            .for_each(|id| self.leaves_at(id).into_iter().for_each(|index| levels.will_leave(id, index)));
        levels
    }

    fn find_stand_ins(&self) -> Vec<(u64, ProcessId)> {
        let life = |id| {
            let process = self.recording.process(id);
            let last = process.last_index.unwrap_or(u64::MAX);
            (self.recording.boundaries().at_or_before(process.start_ns).min(last), (last, process.end_ns, id))
        };
        let mut lives: Vec<_> = self.processes().map(life).collect();
        lives.sort_unstable();
        let (mut stand_ins, mut latest) = (Vec::new(), (0, None, ProcessId(0)));
        for (at, (_, ending)) in lives.iter().enumerate() {
            latest = latest.max(*ending);
            if latest.0 < lives.get(at + 1).map_or(u64::MAX, |(first, _)| *first) && !self.is_merged(latest.2)
            {
                stand_ins.push((latest.0, latest.2));
            }
        }
        stand_ins
    }
}

/// A pattern, and the stacks that it matches.
#[derive(Default)]
struct LastFilter(Option<(String, Arc<[bool]>)>);

impl Recording {
    pub(crate) fn select(&self, scope: &Scope) -> Selection<'_> {
        let mut processes = vec![scope.processes.is_none(); self.processes().len()];
        for id in scope.processes.iter().flatten() {
            processes.get_mut(id.index()).into_iter().for_each(|chosen| *chosen = true);
        }
        for (chosen, process) in processes.iter_mut().zip(self.processes()) {
            *chosen = *chosen && self.matches(process, scope);
        }
        let chosen = |(id, thread): (u32, &ThreadInfo)| {
            processes[thread.process.index()]
                && match &scope.thread {
                    None => true,
                    Some(ThreadChoice::Id(wanted)) => wanted.0 == id,
                    Some(ThreadChoice::NameOrTid(name)) => {
                        *name == thread.name || name.parse() == Ok(thread.tid)
                    }
                }
        };
        let threads: Vec<bool> = (0..).zip(self.threads()).map(chosen).collect();
        if scope.thread.is_some() {
            processes.fill(false);
            for (thread, chosen) in self.threads().iter().zip(&threads) {
                processes[thread.process.index()] |= chosen;
            }
        }
        let parts = Parts {
            processes,
            threads,
            splits_processes: scope.thread.is_some(),
            stacks: scope.filter.as_ref().map(|filter| self.filtered(filter)),
        };
        let selection =
            Selection { recording: self, range: self.indexes(scope), parts, stand_ins: Vec::new() };
        Selection { stand_ins: selection.find_stand_ins(), ..selection }
    }

    fn filtered(&self, filter: &Regex) -> Arc<[bool]> {
        let memo = self.memos.answers.get::<LastFilter>();
        let LastFilter(last) = &mut *lock(&memo);
        last.take_if(|(pattern, _)| pattern != filter.as_str());
        last.get_or_insert_with(|| (filter.as_str().into(), self.stacks_matching(filter).into())).1.clone()
    }
}
