//! One input while it is merged: its ids and times are turned into those of the merged recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;

use heaplapse_format::extras::{
    Boundaries, Counted, Counting, Cut, Extra, Kind, LostInAll, MaxMemory, Place, Role,
};
use heaplapse_format::fold::{self, Fold};
use heaplapse_format::{
    End, EndpointId, Exit, Header, Interval, Item, Labels, Location, LocationId, Measured, ModuleId, Process,
    ProcessEnd, ProcessId, Reader, Record, Stack, StackId, Thread, ThreadEnd, ThreadId, ThreadName, Warning,
    WarningKind,
};
use heaplapse_text::units;

use crate::sink::Sink;

/// Moves an input's times by whole intervals of its own, so that each stays in its interval.
struct Clock {
    interval_ns: u64,
    shift: u64,
    merged_interval_ns: u64,
    /// Inputs have one boundary for each interval between them, so marks move to where theirs was planned.
    /// `None` for the only input, whose cuts are passed on.
    undone_cuts: Option<Boundaries>,
}

impl Clock {
    fn new(input: &Header, merged: &Header) -> Self {
        let interval_ns = input.interval_ns.max(1);
        let late_ns = input.start_unix_ns.saturating_sub(merged.start_unix_ns);
        let shift = late_ns.saturating_add(interval_ns / 2) / interval_ns;
        let undone_cuts = (merged.sources.len() > 1).then(|| Boundaries::every(interval_ns));
        Self { interval_ns, shift, merged_interval_ns: merged.interval_ns, undone_cuts }
    }

    fn end_of(&self, index: u64) -> u64 {
        index.saturating_add(1).saturating_mul(self.interval_ns)
    }

    fn uncut(&self, ns: u64) -> u64 {
        self.undone_cuts.as_ref().map_or(ns, |boundaries| boundaries.uncut_ns(ns))
    }

    fn time(&self, ns: u64) -> u64 {
        self.shifted(self.uncut(ns))
    }

    fn shifted(&self, ns: u64) -> u64 {
        ns.saturating_add(self.shift.saturating_mul(self.interval_ns))
    }

    /// The merged interval in which the input's interval ends.
    fn index(&self, index: u64) -> u64 {
        (self.shifted(self.end_of(index)) - 1) / self.merged_interval_ns
    }

    /// Where intervals don't nest, an end must not come before the interval that has the last counts.
    fn end(&self, ns: u64) -> u64 {
        let index = self.uncut(ns).saturating_sub(1) / self.interval_ns;
        self.time(ns).max(self.index(index) * self.merged_interval_ns + 1)
    }
}

/// Why an input was read no further.
enum Stop {
    Unsound(String),
    Output(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

fn known<Id: Copy>(ids: &[Id], index: usize) -> Result<Id, Stop> {
    ids.get(index).copied().ok_or_else(|| Stop::Unsound("it uses something that it never defined".into()))
}

#[derive(Clone, Copy)]
enum Located {
    Known(LocationId),
    /// It is in a module that stands for a language, where only its names can tell which it is.
    Unnamed(ModuleId),
}

pub(crate) struct Origin {
    pub(crate) path: PathBuf,
    /// What its processes inherit.
    pub(crate) labels: Labels,
    /// If it has no end, that is because its writer is still at work.
    pub(crate) growing: bool,
}

pub(crate) struct Source {
    reader: Reader<BufReader<File>>,
    origin: Origin,
    clock: Clock,
    measured: Measured,
    modules: Vec<ModuleId>,
    locations: Vec<Located>,
    stacks: Vec<StackId>,
    processes: Vec<ProcessId>,
    threads: Vec<ThreadId>,
    endpoints: Vec<EndpointId>,
    running: BTreeSet<ProcessId>,
    /// The latest time that it has spoken of, on its own clock.
    reached_ns: u64,
    next: Option<Interval>,
    /// The extras of `next`.
    next_extras: Vec<Extra>,
    fold: Fold,
    /// The ways of counting that it had switched on.
    pub(crate) counted: BTreeSet<Counting>,
    has_memory: bool,
    pub(crate) has_scans: bool,
    /// On the merged clock; `None` while it may have more to say.
    pub(crate) end: Option<End>,
}

impl Source {
    pub(crate) fn new(reader: Reader<BufReader<File>>, origin: Origin, merged: &Header) -> Self {
        Self {
            clock: Clock::new(reader.header(), merged),
            reader,
            origin,
            measured: merged.measured,
            modules: Vec::new(),
            locations: Vec::new(),
            stacks: vec![StackId::EMPTY],
            processes: Vec::new(),
            threads: Vec::new(),
            endpoints: Vec::new(),
            running: BTreeSet::new(),
            reached_ns: 0,
            next: None,
            next_extras: Vec::new(),
            fold: Fold::default(),
            counted: BTreeSet::new(),
            has_memory: false,
            has_scans: false,
            end: None,
        }
    }

    /// Those whose memory it does not have in parts.
    pub(crate) fn processes_without_memory(&self) -> &[ProcessId] {
        if self.has_memory { &[] } else { &self.processes }
    }

    pub(crate) fn next_index(&self) -> Option<u64> {
        self.next.as_ref().map(|interval| interval.index)
    }

    /// Adds what this input has for the interval `merged`.
    pub(crate) fn add_to(&mut self, merged: &mut Interval, sink: &mut Sink<impl Write>) -> io::Result<()> {
        while let Some(interval) = self.next.take_if(|next| next.index <= merged.index) {
            self.fold.add(interval, &sink.owners);
            self.next_extras.iter().for_each(|extra| sink.memory.note(extra));
            self.next_extras.drain(..).try_for_each(|extra| sink.writer.add_extra(extra))?;
            self.advance(sink)?;
        }
        self.fold.drain_into(merged);
        Ok(())
    }

    /// Passes on everything up to the next interval.
    pub(crate) fn advance(&mut self, sink: &mut Sink<impl Write>) -> io::Result<()> {
        while self.next.is_none() && self.end.is_none() {
            let cause = match self.reader.next_item() {
                None if self.origin.growing => return Ok(()),
                None => "it was cut short or is still being written".into(),
                Some(Err(error)) => error.to_string(),
                Some(Ok(item)) => match self.pass_on(item, sink) {
                    Ok(()) => continue,
                    Err(Stop::Unsound(cause)) => cause,
                    Err(Stop::Output(error)) => return Err(error),
                },
            };
            let (path, time) = (self.origin.path.display(), units::time(self.reached_ns));
            sink.warn(Warning::new(
                WarningKind::Damaged,
                format!("{path} is included only up to {time}: {cause}"),
            ))?;
            self.finish(self.reached_ns, Exit::Unknown, sink)?;
        }
        Ok(())
    }

    /// Processes that outlive their recording are ended with it, or they would count on for ever.
    fn finish(&mut self, duration_ns: u64, exit: Exit, sink: &mut Sink<impl Write>) -> io::Result<()> {
        let end_ns = self.clock.end(duration_ns);
        for process in std::mem::take(&mut self.running) {
            let end = ProcessEnd { process, end_ns, exit: Exit::Unwatched, max_rss_bytes: None };
            sink.writer.add(Record::ProcessEnd(end))?;
            if self.has_memory {
                sink.memory.cut_off(process, &mut sink.writer)?;
            }
        }
        self.end = Some(End { duration_ns: end_ns, exit });
        Ok(())
    }

    fn pass_on(&mut self, item: Item, sink: &mut Sink<impl Write>) -> Result<(), Stop> {
        match item {
            Item::Record(record) => self.pass_on_record(record, sink),
            Item::Extra(extra) => self.pass_on_extra(extra, sink),
            _ => {
                let message = format!(
                    "{} has data from a newer heaplapse, which is left out; upgrade to keep it",
                    self.origin.path.display()
                );
                Ok(sink.warn(Warning::new(WarningKind::Mixed, message))?)
            }
        }
    }

    fn pass_on_extra(&mut self, extra: Extra, sink: &mut Sink<impl Write>) -> Result<(), Stop> {
        if let Some((boundaries, cut)) = self.clock.undone_cuts.as_mut().zip(Cut::of(&extra)) {
            // In a merged input they come from a release that did not know them, and hold for a part only.
            if self.reader.header().sources.len() <= 1 {
                boundaries.add(&cut);
            }
            return Ok(());
        }
        let extra = extra.map_numbers(|role, number| {
            let index = number as usize;
            Ok::<_, Stop>(match role {
                Role::Time => self.clock.time(number),
                Role::Module => known(&self.modules, index)?.0.into(),
                Role::Location => self.location(index, sink)?.0.into(),
                Role::Stack => known(&self.stacks, index)?.0.into(),
                Role::Process => known(&self.processes, index)?.0.into(),
                Role::Thread => known(&self.threads, index)?.0.into(),
                Role::Endpoint => known(&self.endpoints, index)?.0.into(),
                _ => number,
            })
        })?;
        self.counted.extend(Counted::of(&extra).map(|counted| counted.what));
        self.has_scans |= LostInAll::of(&extra).is_some();
        self.has_memory |= MaxMemory::of(&extra).is_some();
        match extra.layout().place {
            Place::Intervals => self.next_extras.push(extra),
            Place::Definitions => sink.fact(extra)?,
            _ => sink.writer.add_extra(extra)?,
        }
        Ok(())
    }

    /// One that is used before it has names can be matched with no other.
    fn location(&mut self, index: usize, sink: &mut Sink<impl Write>) -> Result<LocationId, Stop> {
        let location = match known(&self.locations, index)? {
            Located::Known(location) => location,
            Located::Unnamed(module) => sink.new_location_in(module)?,
        };
        self.locations[index] = Located::Known(location);
        Ok(location)
    }

    fn pass_on_record(&mut self, record: Record, sink: &mut Sink<impl Write>) -> Result<(), Stop> {
        match record {
            Record::Module(module) => self.modules.push(sink.module(module)?),
            Record::Location(mut location) => {
                if let Location::Code { module, .. } = &mut location {
                    *module = known(&self.modules, module.index())?;
                }
                self.locations.push(match location {
                    Location::Code { module, .. } if sink.has_language(module) => Located::Unnamed(module),
                    _ => Located::Known(sink.location(location)?),
                });
            }
            Record::Names(mut names) => {
                let index = names.location.index();
                if let Located::Unnamed(module) = known(&self.locations, index)? {
                    self.locations[index] = Located::Known(sink.location_named(module, names.symbols)?);
                    return Ok(());
                }
                names.location = self.location(index, sink)?;
                if !sink.names(names)? {
                    let message = "the recordings name some frames differently, and the first name stands: \
                                   link with --build-id so that different builds can be told apart";
                    sink.warn(Warning::new(WarningKind::Mixed, message))?;
                }
            }
            Record::Stack(stack) => {
                let caller = known(&self.stacks, stack.caller.index())?;
                let location = self.location(stack.location.index(), sink)?;
                self.stacks.push(sink.stack(Stack { caller, location })?);
            }
            Record::Process(process) => {
                let process = sink.process(self.adopted(process)?)?;
                self.processes.push(process);
                self.running.insert(process);
            }
            Record::ProcessEnd(end) => {
                let process = known(&self.processes, end.process.index())?;
                self.running.remove(&process);
                self.reached_ns = self.reached_ns.max(end.end_ns);
                let end_ns = self.clock.end(end.end_ns);
                sink.memory.end(process, end_ns);
                let exit = if end.exit == Exit::StillRunning { Exit::Unwatched } else { end.exit };
                sink.writer.add(Record::ProcessEnd(ProcessEnd { process, end_ns, exit, ..end }))?;
            }
            Record::Thread(thread) => {
                let process = known(&self.processes, thread.process.index())?;
                let start_ns = self.clock.time(thread.start_ns);
                self.threads.push(sink.thread(Thread { process, start_ns, ..thread })?);
            }
            Record::ThreadName(ThreadName { thread, at_ns, name }) => {
                let (thread, at_ns) = (known(&self.threads, thread.index())?, self.clock.time(at_ns));
                sink.writer.add(Record::ThreadName(ThreadName { thread, at_ns, name }))?;
            }
            Record::ThreadEnd(ThreadEnd { thread, end_ns }) => {
                let (thread, end_ns) = (known(&self.threads, thread.index())?, self.clock.end(end_ns));
                sink.writer.add(Record::ThreadEnd(ThreadEnd { thread, end_ns }))?;
            }
            Record::Endpoint(endpoint) => self.endpoints.push(sink.endpoint(endpoint)?),
            Record::Interval(interval) => {
                let end_ns = self.clock.end_of(interval.index);
                self.next = Some(self.translated(interval)?);
                self.reached_ns = self.reached_ns.max(end_ns);
            }
            Record::SiteSizes(mut rows) => {
                for row in &mut rows {
                    row.process = known(&self.processes, row.process.index())?;
                    row.stack = known(&self.stacks, row.stack.index())?;
                }
                fold::compact(&mut rows);
                sink.writer.add(Record::SiteSizes(rows))?;
            }
            Record::Warning(warning) => sink.warn(warning)?,
            Record::End(end) => {
                self.reader.check_end().map_err(|error| Stop::Unsound(error.to_string()))?;
                self.finish(end.duration_ns, end.exit, sink)?;
            }
        }
        Ok(())
    }

    fn adopted(&mut self, mut process: Process) -> Result<Process, Stop> {
        process.parent = process.parent.map(|parent| known(&self.processes, parent.index())).transpose()?;
        self.reached_ns = self.reached_ns.max(process.start_ns);
        process.start_ns = self.clock.time(process.start_ns);
        if process.host.is_empty() {
            process.host.clone_from(&self.reader.header().host);
        }
        process.labels = self.origin.labels.clone().into_iter().chain(process.labels).collect();
        Ok(process)
    }

    fn translated(&self, mut interval: Interval) -> Result<Interval, Stop> {
        interval.index = self.clock.index(interval.index);
        // What some input did not measure is unknown for the whole.
        interval.io.retain(|_| self.measured.io);
        interval.mapped.retain(|_| self.measured.mappings);
        for row in interval.heap.iter_mut().chain(&mut interval.mapped) {
            row.thread = known(&self.threads, row.thread.index())?;
            row.stack = known(&self.stacks, row.stack.index())?;
        }
        for row in &mut interval.sizes {
            row.thread = known(&self.threads, row.thread.index())?;
        }
        for row in &mut interval.io {
            row.thread = known(&self.threads, row.thread.index())?;
            row.endpoint = known(&self.endpoints, row.endpoint.index())?;
        }
        for row in &mut interval.threads {
            row.thread = known(&self.threads, row.thread.index())?;
        }
        for row in &mut interval.processes {
            row.process = known(&self.processes, row.process.index())?;
        }
        Ok(interval)
    }
}
