//! A process's threads: who they are, and their frees, I/O, waits and CPU time.

use heaplapse_format::{
    EndpointId, IoKind, IoRow, ProcessRow, Record, Thread, ThreadEnd, ThreadId, ThreadName, ThreadRow,
};
use heaplapse_shm::counters::{ThreadCounters, Transfers};
use heaplapse_shm::note::Note;
use heaplapse_shm::slot::{Io, Usage};
use heaplapse_shm::view::Corrupt;
use heaplapse_text as text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::identity::Identity;
use super::thread_ids::ThreadIds;
use super::thread_usage::ThreadUsage;
use crate::context::Context;
use crate::output::Sink;
use crate::probes::procfs;

/// Each costs three files of /proc, so in a process with more, they take turns.
const SAMPLES_PER_INTERVAL: usize = 48;
/// A thread's slots are read within this many readings of its end.
const READINGS_AFTER_END: u8 = 3;

struct State {
    tid: u32,
    name: String,
    usage: ThreadUsage,
    readings_since_end: Option<u8>,
}

enum Event {
    Start { number: usize, tid: u32 },
    Rename { tid: u32 },
    End { number: u32 },
    UnfinishedWait { number: u32, wait_ns: u64 },
}

pub(crate) struct Threads {
    is_recorded: bool,
    ids: ThreadIds,
    states: FxHashMap<ThreadId, State>,
    running: FxHashMap<u32, ThreadId>,
    /// The tids that have yet to be sampled in this round.
    round: Vec<u32>,
    ended: Vec<ThreadId>,
    first_baseline: ThreadCounters,
    /// What the kernel had counted for the threads that ran before an attach, by tid, until they are heard of.
    pub(super) older: FxHashMap<u32, ThreadCounters>,
    queue: Vec<(u64, Event, String)>,
    changed: FxHashSet<ThreadId>,
    rows: FxHashMap<ThreadId, ThreadRow>,
    io_rows: FxHashMap<(ThreadId, EndpointId), IoRow>,
    /// For a process without the recorder. Once it is a zombie, only root could open this.
    process_io: Option<std::fs::File>,
}

impl Threads {
    pub(crate) fn new(
        identity: &Identity,
        first_baseline: ThreadCounters,
        is_recorded: bool,
        Context { options, sink, .. }: &mut Context,
    ) -> Self {
        let (ids, states, running, round, ended, queue, changed, rows, io_rows) = Default::default();
        let process_io =
            (!is_recorded && options.measured.io).then(|| procfs::open_io(identity.pid)).flatten();
        let mut threads = Self {
            is_recorded,
            ids,
            states,
            running,
            round,
            ended,
            first_baseline,
            older: FxHashMap::default(),
            queue,
            changed,
            rows,
            io_rows,
            process_io,
        };
        if !is_recorded {
            let name = text::program(&identity.command);
            threads.begin(
                identity,
                identity.inner_pid.get(),
                name.chars().take(15).collect(),
                identity.start_ns,
                sink,
            );
        }
        threads
    }

    fn begin(
        &mut self,
        identity: &Identity,
        tid: u32,
        name: String,
        start_ns: u64,
        sink: &mut Sink,
    ) -> ThreadId {
        let is_first = tid == identity.inner_pid.get();
        let baseline = if is_first { Some(self.first_baseline) } else { self.older.remove(&tid) };
        let id = sink.records.begin_thread(Thread {
            process: identity.id,
            tid: if is_first { identity.pid.get() } else { tid },
            name: name.clone(),
            start_ns: if baseline.is_some() { identity.start_ns } else { start_ns.max(identity.start_ns) },
        });
        let usage = ThreadUsage::new(baseline.unwrap_or_default());
        self.states.insert(id, State { tid, name, usage, readings_since_end: None });
        self.running.insert(tid, id);
        id
    }

    fn rename(&mut self, id: ThreadId, name: String, at_ns: u64, sink: &mut Sink) {
        if let Some(state) = self.states.get_mut(&id).filter(|state| state.name != name && !name.is_empty()) {
            state.name.clone_from(&name);
            sink.records.add(Record::ThreadName(ThreadName { thread: id, at_ns, name }));
        }
    }

    fn end(&mut self, id: ThreadId, end_ns: u64, sink: &mut Sink) {
        if let Some(state) = self.states.get_mut(&id).filter(|state| state.readings_since_end.is_none()) {
            state.readings_since_end = Some(0);
            if self.running.get(&state.tid) == Some(&id) {
                self.running.remove(&state.tid);
            }
            self.ended.push(id);
            sink.records.add(Record::ThreadEnd(ThreadEnd { thread: id, end_ns }));
        }
    }

    /// Notes come lane by lane, so they wait to be put in order.
    pub(crate) fn queue(&mut self, note: Note) -> Result<(), Corrupt> {
        let (at_ns, event, name) = match note {
            Note::ThreadStart { thread, tid, at_ns, name } => {
                (at_ns, Event::Start { number: thread as usize, tid: tid as u32 }, name)
            }
            Note::ThreadName { tid, at_ns, name } => (at_ns, Event::Rename { tid: tid as u32 }, name),
            Note::ThreadEnd { thread, at_ns, name } => (at_ns, Event::End { number: thread as u32 }, name),
            Note::UnfinishedWait { thread, wait_ns } => {
                (0, Event::UnfinishedWait { number: thread as u32, wait_ns }, &[][..])
            }
            _ => return Err(Corrupt),
        };
        // Those without a time, as in a strict sandbox, come last and in the order in which they came.
        self.queue.push((if at_ns == 0 { u64::MAX } else { at_ns }, event, text::from_bytes(name)));
        Ok(())
    }

    pub(crate) fn apply_queue(&mut self, identity: &Identity, sink: &mut Sink) -> Result<(), Corrupt> {
        self.queue.sort_by_key(|(at_ns, ..)| *at_ns);
        for (at_ns, event, name) in std::mem::take(&mut self.queue) {
            let at_ns = sink.intervals.time_of(at_ns);
            match event {
                Event::Start { number, tid } => {
                    self.ids.check(number)?;
                    let id = self.begin(identity, tid, name, at_ns, sink);
                    self.ids.insert(number, id);
                }
                Event::Rename { tid } => {
                    if let Some(&id) = self.running.get(&tid) {
                        self.rename(id, name, at_ns, sink);
                    }
                }
                Event::UnfinishedWait { number, wait_ns } => self.waited(number, 0, wait_ns)?,
                Event::End { number } => {
                    let id = self.id(number)?;
                    self.rename(id, name, at_ns, sink);
                    self.end(id, at_ns, sink);
                }
            }
        }
        Ok(())
    }

    /// The thread of a process that has had no other, and its CPU time with that of earlier images.
    pub(crate) fn only(&self) -> Option<(ThreadId, u64)> {
        let (&id, state) =
            self.states.iter().next().filter(|_| self.states.len() == 1 && self.ids.count() <= 1)?;
        Some((id, state.usage.total().cpu_ns))
    }

    pub(crate) fn id(&self, number: u32) -> Result<ThreadId, Corrupt> {
        self.ids.get(number as usize).ok_or(Corrupt)
    }

    fn row(&mut self, thread: ThreadId) -> &mut ThreadRow {
        self.rows.entry(thread).or_insert(ThreadRow { thread, ..ThreadRow::default() })
    }

    fn add_io(&mut self, thread: ThreadId, endpoint: EndpointId, transfers: Transfers) {
        let row =
            self.io_rows.entry((thread, endpoint)).or_insert(IoRow { thread, endpoint, ..IoRow::default() });
        row.read = row.read.saturating_add(transfers.read);
        row.read_calls = row.read_calls.saturating_add(transfers.read_calls);
        row.written = row.written.saturating_add(transfers.written);
        row.write_calls = row.write_calls.saturating_add(transfers.write_calls);
    }

    pub(crate) fn freed(&mut self, thread: ThreadId, frees: u64) {
        self.row(thread).frees += frees;
    }

    pub(crate) fn waited(&mut self, number: u32, waits: u64, wait_ns: u64) -> Result<(), Corrupt> {
        if waits | wait_ns != 0 {
            let row = self.row(self.id(number)?);
            (row.waits, row.wait_ns) = (row.waits.saturating_add(waits), row.wait_ns.saturating_add(wait_ns));
        }
        Ok(())
    }

    /// `endpoint` is `None` for I/O that is not to be shown.
    pub(crate) fn transferred(
        &mut self,
        number: u32,
        endpoint: Option<EndpointId>,
        io: &Io,
    ) -> Result<(), Corrupt> {
        let (id, transfers) = (self.id(number)?, io.transfers());
        if io.in_kernel_counters
            && let Some(state) = self.states.get_mut(&id)
        {
            state.usage.add_hooked(transfers);
        }
        if let Some(endpoint) = endpoint
            && transfers != Transfers::default()
        {
            self.add_io(id, endpoint, transfers);
        }
        Ok(())
    }

    /// `is_in_step` says that the hooks' counts have been read up to the same moment and no further.
    pub(crate) fn used(&mut self, usage: &Usage, is_in_step: bool) {
        if let Ok(id) = self.id(usage.thread) {
            self.take_counters(id, usage.counters, is_in_step);
        }
    }

    fn take_counters(&mut self, id: ThreadId, counters: ThreadCounters, is_in_step: bool) {
        let Some(state) = self.states.get_mut(&id) else { return };
        state.usage.take_sample(counters);
        if is_in_step {
            state.usage.apply_io_sample();
        }
        self.changed.insert(id);
    }

    /// The hooks have counted all that the samples hold, and maybe more, so the rest is a lower
    /// bound. The exact figure comes when the thread ends.
    pub(crate) fn apply_io_samples(&mut self) {
        for id in &self.changed {
            if let Some(state) = self.states.get_mut(id) {
                state.usage.apply_io_sample();
            }
        }
    }

    pub(crate) fn sample(&mut self, identity: &Identity, context: &mut Context) {
        if !self.is_recorded {
            self.discover(identity, context.sink);
        }
        if self.round.is_empty() {
            // In a pid namespace, only the first thread's outer id is known.
            let is_visible = |&tid: &u32| !identity.is_apart() || tid == identity.inner_pid.get();
            self.round = self.running.keys().copied().filter(is_visible).collect();
        }
        for tid in self.round.split_off(self.round.len().saturating_sub(SAMPLES_PER_INTERVAL)) {
            self.sample_one(tid, identity, context);
        }
    }

    fn sample_one(
        &mut self,
        tid: u32,
        identity: &Identity,
        Context { options, sink, .. }: &mut Context,
    ) -> Option<()> {
        let id = *self.running.get(&tid)?;
        let usage = &mut self.states.get_mut(&id)?.usage;
        let outer_tid = if tid == identity.inner_pid.get() { identity.pid.get() } else { tid };
        let mut sample =
            procfs::sample_thread(identity.pid, outer_tid, usage.total().cpu_ns, options.measured.io)?;
        if self.is_recorded {
            sample.counters.io = usage.without_call_under_way(sample.counters.io, sample.is_at_rest);
        }
        self.take_counters(id, sample.counters, !self.is_recorded);
        self.rename(id, sample.name, sink.intervals.now_ns(), sink);
        Some(())
    }

    fn discover(&mut self, identity: &Identity, sink: &mut Sink) {
        let Some(tids) = procfs::tids(identity.pid) else { return };
        let gone: Vec<_> =
            self.running.iter().filter(|(tid, _)| !tids.contains(tid)).map(|(_, &id)| id).collect();
        gone.into_iter().for_each(|id| self.end(id, sink.intervals.now_ns(), sink));
        for tid in tids {
            if !self.running.contains_key(&tid) {
                self.begin(identity, tid, procfs::name_of(tid), sink.intervals.now_ns(), sink);
            }
        }
    }

    /// For a process that could not take its own last figures.
    pub(crate) fn sample_at_end(&mut self, identity: &Identity, context: &mut Context) {
        self.round.clear();
        self.sample(identity, context);
        self.apply_io_samples();
        // The process's total holds what its threads did after their last samples, but also its children's.
        if let Some(file) = &self.process_io
            && procfs::Stat::read(identity.pid).is_some_and(|stat| !stat.has_reaped_children)
            && let Some(total) = procfs::read_io(file)
            && let Some(&first) = self.running.get(&identity.inner_pid.get())
        {
            let others = self.states.iter().filter(|(id, _)| **id != first);
            let io = others.fold(total, |rest, (_, other)| {
                rest.combine(other.usage.unattributed(), u64::saturating_sub)
            });
            self.take_counters(first, ThreadCounters { io, ..ThreadCounters::default() }, true);
        }
    }

    /// What the next image inherits, where this one could not say.
    pub(crate) fn first_thread_counters(&self, identity: &Identity) -> ThreadCounters {
        let state = self.running.get(&identity.inner_pid.get()).and_then(|id| self.states.get(id));
        state.map_or(self.first_baseline, |state| state.usage.total())
    }

    /// Called after each reading.
    pub(crate) fn forget_ended(&mut self) {
        self.ended.retain(|id| {
            let readings = self.states.get_mut(id).and_then(|state| state.readings_since_end.as_mut());
            let is_needed = readings.is_some_and(|readings| {
                *readings += 1;
                *readings <= READINGS_AFTER_END
            });
            is_needed || self.states.remove(id).is_none()
        });
    }

    /// Returns whether there were any.
    pub(crate) fn add_rows(
        &mut self,
        process: &mut ProcessRow,
        Context { options, sink, .. }: &mut Context,
    ) -> bool {
        if let Some(keeper) = sink.records.keeper() {
            self.ids.follow(keeper);
        }
        for id in std::mem::take(&mut self.changed) {
            let Some(state) = self.states.get_mut(&id) else { continue };
            let new = state.usage.take_news();
            if state.usage.has_io_sample() {
                self.changed.insert(id);
            }
            if options.measured.vitals {
                process.voluntary_switches =
                    process.voluntary_switches.saturating_add(new.voluntary_switches);
                process.involuntary_switches =
                    process.involuntary_switches.saturating_add(new.involuntary_switches);
                if new.cpu_ns != 0 {
                    self.row(id).cpu_ns = new.cpu_ns;
                }
            }
            if new.io != Transfers::default() {
                let endpoint =
                    sink.endpoints.id(IoKind::Unattributed, "unattributed".into(), &mut sink.records);
                self.add_io(id, endpoint, new.io);
            }
        }
        let has_any = !self.rows.is_empty() || !self.io_rows.is_empty();
        sink.intervals.rows.threads.extend(std::mem::take(&mut self.rows).into_values());
        sink.intervals.rows.io.extend(std::mem::take(&mut self.io_rows).into_values());
        has_any || process.voluntary_switches != 0 || process.involuntary_switches != 0
    }
}
