//! A Perfetto trace: counter tracks for every process and thread, and a slice for each one's lifetime.

mod proto;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use heaplapse_analysis::{Io, Point, text, units};
use heaplapse_format::extras::{Part, Parts};
use heaplapse_format::{ProcessId, ThreadId};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use self::proto::{EventKind, Unit};
use crate::{Error, Export, Result};

/// With this many counters, those of processes and threads that are over get written out and forgotten.
const FEWEST_TO_SWEEP: usize = 1 << 16;
/// A thread's last counts may be collected this many intervals after its end.
const LATE_INTERVALS: u64 = 4;

/// A process, a thread or the whole scope: the parent of some counter tracks.
#[derive(Clone)]
struct Owner {
    track: u64,
    /// Within the scope's range.
    life: Range<u64>,
    /// When it stopped working. A thread's `life` is longer, since its blocks outlive it.
    idle_from_ns: u64,
    heap_seen: bool,
}

struct Counter {
    track: u64,
    last: u64,
    /// The times and values that follow by themselves, unless it is set again by then.
    later: Vec<(u64, u64)>,
    /// From when it cannot change any more, if that is known.
    settled_ns: Option<u64>,
}

struct Trace<'a> {
    out: &'a mut dyn Write,
    interval: String,
    end_ns: u64,
    tracks: u64,
    counters: BTreeMap<(u64, &'static str), Counter>,
}

impl Export<'_> {
    pub fn perfetto(&self, out: &mut dyn Write) -> Result<()> {
        let span = self.recording.span_ns(self.scope);
        let interval = units::time(self.recording.interval_ns());
        let mut trace = Trace { out, interval, end_ns: span.end, tracks: 0, counters: BTreeMap::new() };
        let track = trace.track(proto::Track { name: Some("all processes".into()), ..Default::default() })?;
        let whole = Owner::new(track, span, self.heap.seen);
        trace.lifetime(&whole, &self.command())?;
        for remark in self.remarks() {
            trace.event(whole.life.start, track, EventKind::Instant, Some(remark), None)?;
        }
        let marks = self.recording.marks_in(self.scope);
        if !marks.is_empty() {
            let track = trace.track(proto::Track { name: Some("marks".into()), ..Default::default() })?;
            for mark in marks {
                trace.event(
                    mark.at_ns,
                    track,
                    EventKind::Instant,
                    Some(text::visible(&mark.name).into()),
                    None,
                )?;
            }
        }
        let (processes, threads) = self.describe_owners(&mut trace)?;
        let mut sweep_at = FEWEST_TO_SWEEP;
        self.each_step_with_memory(|step, memory| {
            let during = step.total.start_ns..step.total.end_ns;
            if trace.counters.len() >= sweep_at {
                let late_ns = self.recording.interval_ns().saturating_mul(LATE_INTERVALS);
                trace.sweep(during.start.saturating_sub(late_ns))?;
                sweep_at = FEWEST_TO_SWEEP.max(2 * trace.counters.len());
            }
            trace.process_counters(&whole, &step.total)?;
            if let Some((parts, cursor)) = memory {
                trace.memory(&whole, &during, parts)?;
                for (id, owner) in step.processes.iter().filter_map(|(id, _)| Some((*id, processes.get(id)?)))
                {
                    trace.memory(owner, &during, cursor.of(id).unwrap_or_default())?;
                }
            }
            for (owner, point) in
                step.processes.iter().filter_map(|(id, point)| Some((processes.get(id)?, point)))
            {
                trace.process_counters(owner, point)?;
            }
            for (owner, point) in
                step.threads.iter().filter_map(|(id, point)| Some((threads.get(id)?, point)))
            {
                trace.level(owner, "live heap", &during, point.live_bytes)?;
                trace.work(
                    owner,
                    &during,
                    point.allocations,
                    point.allocated_bytes,
                    point.cpu_ns,
                    &point.io,
                )?;
                trace.amount(owner, "waiting", Unit::Nanoseconds, &during, point.wait_ns)?;
            }
            Ok::<_, Error>(())
        })?;
        Ok(trace.finish()?)
    }

    fn describe_owners(
        &self,
        trace: &mut Trace,
    ) -> io::Result<(FxHashMap<ProcessId, Owner>, FxHashMap<ThreadId, Owner>)> {
        let span = self.recording.span_ns(self.scope);
        let life = |start: u64, end: Option<u64>| {
            let start = start.clamp(span.start, span.end);
            start..end.unwrap_or(span.end).clamp(start, span.end)
        };
        let mut ids = UniqueIds::default();
        let (mut processes, mut threads, mut pids) =
            <(FxHashMap<_, _>, FxHashMap<_, _>, FxHashMap<_, _>)>::default();
        // In reverse, so that the program behind a wrapper's `exec` keeps the real pid.
        for id in self.activity.processes.iter().rev().map(|process| process.id) {
            let info = self.recording.process(id);
            let pid = ids.take(info.pid);
            let mut name = text::program(&info.command).to_owned();
            if pid != info.pid {
                name += &format!(" (pid {})", info.pid);
            }
            if info.host != self.recording.header().host {
                name += &format!(" on {}", info.host);
            }
            let command = info.command.iter().map(|word| text::visible(word).into()).collect();
            let process = Some(proto::Process { pid, command, name: text::visible(&name).into() });
            let track = trace.track(proto::Track { process, ..Default::default() })?;
            let owner = Owner::new(track, life(info.start_ns, info.end_ns), info.heap_seen);
            trace.lifetime(&owner, &text::command_line(&info.command))?;
            processes.insert(id, owner);
            pids.insert(id, (pid, false));
        }
        for id in self.activity.each_thread().map(|thread| thread.id) {
            let info = self.recording.thread(id);
            let Some((pid, has_main)) = pids.get_mut(&info.process) else { continue };
            let is_main = info.tid == self.recording.process(info.process).pid && !*has_main;
            *has_main |= is_main;
            let tid = if is_main { *pid } else { ids.take(info.tid) };
            let mut name = text::visible(&info.name).into_owned();
            if tid != info.tid {
                name += &format!(" (tid {})", info.tid);
            }
            let process: &Owner = &processes[&info.process];
            let thread = Some(proto::Thread { pid: *pid, tid, name: name.clone() });
            let track =
                trace.track(proto::Track { parent: Some(process.track), thread, ..Default::default() })?;
            let owner = Owner::new(track, life(info.start_ns, info.end_ns), process.heap_seen);
            trace.lifetime(&owner, &name)?;
            // Its blocks outlive it.
            threads
                .insert(id, Owner { life: owner.life.start..process.life.end.max(owner.life.end), ..owner });
        }
        Ok((processes, threads))
    }
}

/// Perfetto tells processes and threads apart by number alone, but `exec` keeps a pid and hosts share them.
#[derive(Default)]
struct UniqueIds(FxHashSet<u32>);

impl UniqueIds {
    /// `id` the first time, and then a number above every real one.
    fn take(&mut self, id: u32) -> u32 {
        const PID_LIMIT: u32 = 1 << 22;
        let spares = PID_LIMIT + self.0.len() as u32..;
        [id].into_iter().chain(spares).find(|id| self.0.insert(*id)).unwrap_or(id)
    }
}

impl Owner {
    fn new(track: u64, life: Range<u64>, heap_seen: bool) -> Self {
        Self { track, idle_from_ns: life.end, life, heap_seen }
    }

    /// Its part of an interval. If it has none, its last counts were collected late, and get all of it.
    fn part_of(&self, during: &Range<u64>) -> Range<u64> {
        let part = during.start.max(self.life.start)..during.end.min(self.life.end);
        if part.is_empty() { during.clone() } else { part }
    }
}

impl Trace<'_> {
    fn process_counters(&mut self, owner: &Owner, point: &Point) -> io::Result<()> {
        let during = point.start_ns..point.end_ns;
        if owner.heap_seen {
            self.level(owner, "live heap", &during, point.live_bytes)?;
            let Range { start, end } = owner.part_of(&during);
            let later = [(end, point.live_bytes)].into_iter().chain(self.release(owner, end)).collect();
            self.set((owner, "highest heap"), Unit::Bytes, false, (start, point.peak_bytes), later)?;
        }
        self.level(owner, "mapped", &during, point.mapped_bytes)?;
        self.level(owner, "resident", &during, point.rss_bytes.unwrap_or(0))?;
        self.work(owner, &during, point.allocations, point.allocated_bytes, point.cpu_ns, &point.io)
    }

    fn memory(&mut self, owner: &Owner, during: &Range<u64>, parts: Parts) -> io::Result<()> {
        const NAMES: [&str; Part::ALL.len()] = [
            "memory: heap",
            "memory: allocator",
            "memory: mappings",
            "memory: files",
            "memory: shared",
            "memory: stacks",
            "memory: other",
        ];
        self.level(owner, "memory", during, parts.total())?;
        NAMES
            .into_iter()
            .zip(parts.iter())
            .try_for_each(|(name, (_, bytes))| self.level(owner, name, during, bytes))
    }

    fn work(
        &mut self,
        owner: &Owner,
        during: &Range<u64>,
        allocations: u64,
        bytes: u64,
        cpu_ns: u64,
        io: &Io,
    ) -> io::Result<()> {
        self.amount(owner, "allocations", Unit::Count, during, allocations)?;
        self.amount(owner, "allocated", Unit::Bytes, during, bytes)?;
        self.amount(owner, "read", Unit::Bytes, during, io.total().read)?;
        self.amount(owner, "written", Unit::Bytes, during, io.total().written)?;
        self.amount(owner, "CPU", Unit::Nanoseconds, during, cpu_ns)
    }

    /// Bytes that were held at the interval's end, and from then on until the owner's.
    fn level(
        &mut self,
        owner: &Owner,
        name: &'static str,
        during: &Range<u64>,
        bytes: u64,
    ) -> io::Result<()> {
        let end = owner.part_of(during).end;
        let gone = self.release(owner, end).into_iter().collect();
        match self.counters.get(&(owner.track, name)) {
            Some(counter) if counter.last == bytes && end <= owner.life.end => Ok(()),
            _ => self.set((owner, name), Unit::Bytes, false, (end, bytes), gone),
        }
    }

    /// What an owner holds drops to zero just after its end, unless the trace ends with it.
    fn release(&self, owner: &Owner, last_seen: u64) -> Option<(u64, u64)> {
        let end = owner.life.end.max(last_seen);
        (end < self.end_ns).then(|| (end + 1, 0))
    }

    /// What was done in one interval. The values of such a track add up to the total.
    fn amount(
        &mut self,
        owner: &Owner,
        name: &'static str,
        unit: Unit,
        during: &Range<u64>,
        value: u64,
    ) -> io::Result<()> {
        let Range { start, end } = owner.part_of(during);
        if value == 0 { Ok(()) } else { self.set((owner, name), unit, true, (start, value), vec![(end, 0)]) }
    }

    /// A counter gets its track with its first value above zero, so what was not measured has none.
    fn set(
        &mut self,
        (owner, name): (&Owner, &'static str),
        unit: Unit,
        per_interval: bool,
        (ns, value): (u64, u64),
        later: Vec<(u64, u64)>,
    ) -> io::Result<()> {
        let key @ (parent, _) = (owner.track, name);
        let (track, due) = match self.counters.remove(&key) {
            Some(counter) => (counter.track, counter.later),
            None if value == 0 => return Ok(()),
            None => {
                let name =
                    Some(if per_interval { format!("{name} per {}", self.interval) } else { name.into() });
                let counter = Some(proto::Counter { unit: unit as i32 });
                (
                    self.track(proto::Track { parent: Some(parent), name, counter, ..Default::default() })?,
                    Vec::new(),
                )
            }
        };
        // What is still held can be freed by another thread at any time.
        let settled_ns = (per_interval || value == 0).then_some(owner.idle_from_ns);
        self.counters.insert(key, Counter { track, last: value, later, settled_ns });
        due.into_iter()
            .filter(|(at, _)| *at < ns)
            .chain([(ns, value)])
            .try_for_each(|sample| self.sample(track, sample))
    }

    /// Writes the rest of the counters that settled before `ns`, and forgets them.
    fn sweep(&mut self, ns: u64) -> io::Result<()> {
        for (key, counter) in std::mem::take(&mut self.counters) {
            if counter.settled_ns.is_some_and(|settled| settled < ns) {
                counter.later.into_iter().try_for_each(|sample| self.sample(counter.track, sample))?;
            } else {
                self.counters.insert(key, counter);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        for Counter { track, later, .. } in std::mem::take(&mut self.counters).into_values() {
            later.into_iter().try_for_each(|sample| self.sample(track, sample))?;
        }
        Ok(())
    }

    fn sample(&mut self, track: u64, (ns, value): (u64, u64)) -> io::Result<()> {
        self.event(ns, track, EventKind::Counter, None, Some(value))
    }

    fn lifetime(&mut self, owner: &Owner, name: &str) -> io::Result<()> {
        self.event(owner.life.start, owner.track, EventKind::SliceBegin, Some(name.into()), None)?;
        self.event(owner.life.end, owner.track, EventKind::SliceEnd, None, None)
    }

    fn event(
        &mut self,
        ns: u64,
        track: u64,
        kind: EventKind,
        name: Option<String>,
        value: Option<u64>,
    ) -> io::Result<()> {
        let event = Some(proto::Event { kind: kind as i32, track, name, value });
        self.write(proto::Packet { timestamp: Some(ns), event, ..Default::default() })
    }

    fn track(&mut self, track: proto::Track) -> io::Result<u64> {
        self.tracks += 1;
        self.write(proto::Packet {
            track: Some(proto::Track { uuid: self.tracks, ..track }),
            ..Default::default()
        })?;
        Ok(self.tracks)
    }

    /// Traces of one packet each, one after another, are one trace.
    fn write(&mut self, packet: proto::Packet) -> io::Result<()> {
        self.out.write_all(
            &proto::Trace { packet: Some(proto::Packet { sequence: 1, ..packet }) }.encode_to_vec(),
        )
    }
}
