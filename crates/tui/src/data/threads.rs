//! The process tree with its threads.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{Activity, Memory, Scope, ThreadActivity, ThreadChoice, Traffic};
use heaplapse_format::{ProcessId, ThreadId};

use super::{Answer, Data, Query};
use crate::state::{Order, State};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ThreadColumn {
    /// The order of the tree.
    #[default]
    Lifetime,
    Name,
    Id,
    Allocations,
    Bytes,
    Peak,
    Resident,
    Read,
    Written,
    Cpu,
    Waits,
}

/// A process, or one of its threads. What is `None` was not measured.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadRow {
    pub(crate) process: ProcessId,
    pub(crate) thread: Option<ThreadId>,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: Option<u64>,
    allocations: Option<u64>,
    bytes: Option<u64>,
    peak_bytes: Option<u64>,
    rss_bytes: Option<u64>,
    io: Option<Traffic>,
    cpu_ns: Option<u64>,
    pub(crate) waits: Option<(u64, u64)>,
}

impl ThreadRow {
    pub(crate) fn number(&self, column: ThreadColumn) -> Option<u64> {
        match column {
            ThreadColumn::Allocations => self.allocations,
            ThreadColumn::Bytes => self.bytes,
            ThreadColumn::Peak => self.peak_bytes,
            ThreadColumn::Resident => self.rss_bytes,
            ThreadColumn::Read => self.io.map(|io| io.read),
            ThreadColumn::Written => self.io.map(|io| io.written),
            ThreadColumn::Cpu => self.cpu_ns,
            ThreadColumn::Waits => self.waits.map(|(_, ns)| ns),
            ThreadColumn::Lifetime | ThreadColumn::Name | ThreadColumn::Id => None,
        }
    }
}

/// A place in the list of processes, or in the activity's threads.
#[derive(Clone, Copy)]
enum Entry {
    Process(u32),
    Thread(u32),
}

/// A thread's row is made when it is asked for, since there may be a million.
pub(crate) struct ThreadRows {
    activity: Arc<Activity>,
    /// By id.
    processes: Vec<ThreadRow>,
    /// Each with the lines that lead to it in the tree.
    entries: Vec<(Entry, Arc<str>)>,
}

impl ThreadRows {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn get(&self, data: &Data, row: usize) -> Option<ThreadRow> {
        self.entries.get(row).map(|(entry, _)| self.row(data, *entry))
    }

    pub(crate) fn branch(&self, row: usize) -> &str {
        &self.entries[row].1
    }

    fn row(&self, data: &Data, entry: Entry) -> ThreadRow {
        match entry {
            Entry::Process(at) => self.processes[at as usize],
            Entry::Thread(at) => data.thread_row(&self.activity.thread_at(at as usize)),
        }
    }

    fn find(&self, id: ProcessId) -> Option<usize> {
        self.processes.binary_search_by_key(&id, |row| row.process).ok()
    }

    /// The threads of each process, whose waits it gains.
    fn sort_threads_out(&mut self, data: &Data) -> Vec<Vec<Entry>> {
        let mut threads = vec![Vec::new(); self.processes.len()];
        for (thread, index) in self.activity.each_thread().zip(0..) {
            let row = data.thread_row(&thread);
            let Some(at) = self.find(row.process) else { continue };
            let both = self.processes[at].waits.into_iter().chain(row.waits);
            self.processes[at].waits = both.reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)));
            threads[at].push(Entry::Thread(index));
        }
        threads
    }

    fn sort(&self, data: &Data, entries: &mut [Entry], order: Order<ThreadColumn>) {
        let row = |entry: &Entry| self.row(data, *entry);
        match order.by {
            ThreadColumn::Lifetime => entries.sort_by_cached_key(|entry| {
                let row = row(entry);
                (data.origin(&row), row.start_ns)
            }),
            ThreadColumn::Name => entries.sort_by_cached_key(|entry| data.row_name(&row(entry))),
            ThreadColumn::Id => entries.sort_by_cached_key(|entry| data.row_id(&row(entry))),
            column => entries.sort_by_cached_key(|entry| Reverse(row(entry).number(column))),
        }
        if order.inverted {
            entries.reverse();
        }
    }

    /// Puts under each process its `threads`, and then the processes that it forked.
    fn arrange(&mut self, data: &Data, mut threads: Vec<Vec<Entry>>, order: Order<ThreadColumn>) {
        let (mut roots, mut forks) = (Vec::new(), vec![Vec::new(); self.processes.len()]);
        for (row, index) in self.processes.iter().zip(0..) {
            // Any other order than the tree's ranks all processes against each other.
            match data.forked_by(row.process).and_then(|parent| self.find(parent)) {
                Some(parent) if order.by == ThreadColumn::Lifetime => {
                    forks[parent].push(Entry::Process(index))
                }
                _ => roots.push(Entry::Process(index)),
            }
        }
        self.sort(data, &mut roots, order);
        let mut waiting = vec![Siblings::new(roots, None)];
        while let Some(siblings) = waiting.last_mut() {
            let Some((entry, branch)) = siblings.next() else {
                waiting.pop();
                continue;
            };
            if let Entry::Process(at) = entry {
                let [mut children, mut forked] =
                    [&mut threads, &mut forks].map(|all| std::mem::take(&mut all[at as usize]));
                self.sort(data, &mut children, order);
                self.sort(data, &mut forked, order);
                children.append(&mut forked);
                waiting.push(Siblings::new(children, Some(&branch)));
            }
            self.entries.push((entry, branch));
        }
    }
}

/// Deeper generations are drawn at this depth.
const DEEPEST: usize = 8;

/// The children of one row that are still to come.
struct Siblings {
    entries: std::vec::IntoIter<Entry>,
    branch: Arc<str>,
    last_branch: Arc<str>,
}

impl Siblings {
    fn new(entries: Vec<Entry>, parents_branch: Option<&str>) -> Self {
        let stem = parents_branch.map(|branch| {
            branch.chars().take(2 * DEEPEST).collect::<String>().replace('├', "│").replace('└', " ")
        });
        let branch = |twig| stem.as_ref().map_or(String::new(), |stem| format!("{stem}{twig} ")).into();
        Self { entries: entries.into_iter(), branch: branch('├'), last_branch: branch('└') }
    }

    fn next(&mut self) -> Option<(Entry, Arc<str>)> {
        let entry = self.entries.next()?;
        Some((entry, if self.entries.len() == 0 { self.last_branch.clone() } else { self.branch.clone() }))
    }
}

impl Data {
    pub(crate) fn thread_rows(&self, state: &State) -> Answer<Arc<ThreadRows>> {
        self.ask(
            Query::new("sorting the threads").large(),
            (state.moment(), state.threads.order),
            |data, (scope, order)| {
                let activity = data.activity(scope)?;
                let mut rows = ThreadRows {
                    processes: data.process_rows(scope, &activity)?,
                    activity,
                    entries: Vec::new(),
                };
                let mut threads = rows.sort_threads_out(data);
                if scope.thread.is_none() {
                    // A lone thread would only repeat its process.
                    threads.iter_mut().filter(|threads| threads.len() == 1).for_each(Vec::clear);
                }
                rows.arrange(data, threads, *order);
                Ok(rows)
            },
        )
    }

    /// The images of one pid stand side by side, or a chain of wrappers would take all the width.
    fn forked_by(&self, id: ProcessId) -> Option<ProcessId> {
        let process = self.recording.process(id);
        let mut ancestors = std::iter::successors(process.parent, |id| self.recording.process(*id).parent);
        ancestors.find(|id| self.recording.process(*id).pid != process.pid)
    }

    /// When a process's pid started, and as which image, which keeps that pid's images together.
    fn origin(&self, row: &ThreadRow) -> Option<(u64, ProcessId)> {
        let process = |id: ProcessId| self.recording.process(id);
        let own = row.thread.is_none().then_some(row.process);
        let before =
            |id: &ProcessId| process(*id).parent.filter(|parent| process(*parent).pid == process(*id).pid);
        std::iter::successors(own, before).last().map(|first| (process(first).start_ns, first))
    }

    fn process_rows(&self, scope: &Scope, activity: &Activity) -> Answer<Vec<ThreadRow>> {
        let usage = self.usage(scope, Memory::Heap)?;
        let processes = activity.processes.iter().map(|process| {
            let (info, counters) =
                (self.recording.process(process.id), usage.of(process.id).and_then(|usage| usage.counters));
            ThreadRow {
                process: process.id,
                start_ns: info.start_ns,
                end_ns: info.end_ns,
                allocations: counters.map(|counters| counters.allocations),
                bytes: counters.map(|counters| counters.allocated_bytes),
                peak_bytes: counters.map(|counters| counters.peak_bytes),
                rss_bytes: process.vitals.max_rss_bytes,
                io: process.io.map(|io| io.total()),
                cpu_ns: process.vitals.cpu_ns,
                ..ThreadRow::default()
            }
        });
        Ok(processes.collect())
    }

    fn thread_row(&self, thread: &ThreadActivity) -> ThreadRow {
        let info = self.recording.thread(thread.id);
        let seen = self.recording.process(info.process).heap_seen;
        ThreadRow {
            process: info.process,
            thread: Some(thread.id),
            start_ns: info.start_ns,
            end_ns: info.end_ns,
            allocations: seen.then_some(thread.allocations),
            bytes: seen.then_some(thread.allocated_bytes),
            io: thread.io.map(|io| io.total()),
            cpu_ns: thread.cpu_ns,
            waits: thread.waits.zip(thread.wait_ns),
            ..ThreadRow::default()
        }
    }

    /// A thread's name, or a process's program without its folder.
    pub(crate) fn row_name(&self, row: &ThreadRow) -> &str {
        row.thread.map_or_else(|| self.program(row.process), |id| &self.recording.thread(id).name)
    }

    pub(crate) fn program(&self, process: ProcessId) -> &str {
        self.recording.process(process).command.first().map_or("?", |path| crate::text::file_name(path))
    }

    pub(crate) fn row_id(&self, row: &ThreadRow) -> u32 {
        row.thread.map_or(self.recording.process(row.process).pid, |id| self.recording.thread(id).tid)
    }

    /// `scope` narrowed to a process or thread, in terms that `report` has flags for.
    pub(crate) fn narrowed(&self, scope: &Scope, process: ProcessId, thread: Option<ThreadId>) -> Scope {
        let info = self.recording.process(process);
        let many_hosts = self.recording.processes().iter().any(|other| other.host != info.host);
        Scope {
            pid: Some(info.pid),
            host: many_hosts.then(|| info.host.clone()),
            thread: thread.map(|id| ThreadChoice::NameOrTid(self.recording.thread(id).tid.to_string())),
            ..scope.clone()
        }
    }
}
