//! A file that is being written, and all that must be known of it before it is read back.

use std::io::{self, Write};
use std::ops::Range;

use heaplapse_format::extras::{
    Boundaries, Cut, Extra, Kind, Mark, MergedThreads, ProcessMemory, Stretch, Tally, merged_processes,
};
use heaplapse_format::index::{High, Level, Levels};
use heaplapse_format::{Exit, Header, Interval, ProcessEnd, ProcessId, Record, Writer};
use heaplapse_text as text;

use crate::ids::Endpoints;

/// Each with the first interval that has it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peaks {
    pub(crate) live: High,
    pub(crate) mapped: High,
    pub(crate) resident: High,
    pub(crate) memory: High,
}

impl Peaks {
    fn raise(&mut self, Level { live_bytes, mapped_bytes, rss_bytes }: Level, index: u64) {
        self.live.raise(High { bytes: live_bytes, index });
        self.mapped.raise(High { bytes: mapped_bytes, index });
        self.resident.raise(High { bytes: rss_bytes.unwrap_or(0), index });
    }
}

pub(crate) struct ProcessFacts {
    pub(crate) program: String,
    pub(crate) heap_seen: bool,
    pub(crate) start_ns: u64,
    /// With its last interval.
    pub(crate) end: Option<(ProcessEnd, u64)>,
    pub(crate) peaks: Peaks,
    /// For how many it stands, if it is no ordinary one.
    pub(crate) merged: Option<u64>,
}

impl ProcessFacts {
    pub(crate) fn life(&self) -> Range<u64> {
        self.start_ns..self.end.as_ref().map_or(u64::MAX, |(end, _)| end.end_ns)
    }
}

pub(crate) struct ThreadFacts {
    pub(crate) start_ns: u64,
    pub(crate) end_ns: Option<u64>,
    pub(crate) merged: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub(crate) processes: Vec<ProcessFacts>,
    pub(crate) threads: Vec<ThreadFacts>,
    /// By thread.
    pub(crate) owners: Vec<ProcessId>,
    /// The bytes read and written, by endpoint.
    pub(crate) traffic: Vec<u64>,
    pub(crate) marks: Vec<Mark>,
    pub(crate) cuts: Vec<Cut>,
    pub(crate) boundaries: Boundaries,
    stretches: Vec<Stretch>,
    levels: Levels,
    tally: Tally,
    /// The rows of the last interval, and of the next.
    last_memory: Vec<ProcessMemory>,
    next_memory: Vec<ProcessMemory>,
    /// Of the sum over all processes, before the last interval.
    pub(crate) peaks: Peaks,
    pub(crate) last_index: u64,
}

impl Census {
    /// In intervals, and in order.
    pub(crate) fn stretches(&self) -> Vec<Range<u64>> {
        let boundary = |ns| self.boundaries.at_or_before(ns);
        self.stretches.iter().map(|stretch| boundary(stretch.from.0)..boundary(stretch.to.0)).collect()
    }

    fn note(&mut self, record: &Record) {
        match record {
            Record::Process(process) => self.processes.push(ProcessFacts {
                program: text::program(&process.command).into(),
                heap_seen: process.heap_seen,
                start_ns: process.start_ns,
                end: None,
                peaks: Peaks::default(),
                merged: merged_processes(&process.labels),
            }),
            Record::ProcessEnd(end) if end.exit != Exit::StillRunning => {
                let index = self.last_index.max(end.end_ns.saturating_sub(1) / self.boundaries.interval_ns());
                self.levels.will_leave(end.process, index);
                self.processes[end.process.index()].end = Some((end.clone(), index));
            }
            Record::Thread(thread) => {
                self.threads.push(ThreadFacts { start_ns: thread.start_ns, end_ns: None, merged: None });
                self.owners.push(thread.process);
            }
            Record::ThreadEnd(end) => self.threads[end.thread.index()].end_ns = Some(end.end_ns),
            Record::Endpoint(_) => self.traffic.push(0),
            Record::Interval(interval) => self.note_interval(interval),
            _ => {}
        }
    }

    fn note_interval(&mut self, interval: &Interval) {
        // Only now is it known which processes ended in the last one.
        self.levels.leave_before(self.last_index + 1);
        self.peaks.raise(self.levels.sum(), self.last_index);
        let bytes = self.tally.highest(&self.last_memory, &|id| self.processes[id.index()].life()).total();
        self.peaks.memory.raise(High { bytes, index: self.last_index });
        self.tally.advance(&self.last_memory);

        self.last_index = interval.index;
        self.last_memory = std::mem::take(&mut self.next_memory);
        for row in &self.last_memory {
            self.processes[row.process.index()]
                .peaks
                .memory
                .raise(High { bytes: row.high_bytes(), index: interval.index });
        }
        let none = Level::default();
        for row in &interval.heap {
            self.levels
                .change(self.owners[row.thread.index()], Level { live_bytes: row.net_bytes(), ..none });
        }
        for row in &interval.mapped {
            self.levels
                .change(self.owners[row.thread.index()], Level { mapped_bytes: row.net_bytes(), ..none });
        }
        for row in &interval.processes {
            let (live_bytes, mapped_bytes, rss_bytes) =
                (row.max_live_bytes, row.max_mapped_bytes, row.rss_bytes);
            self.levels.change(row.process, Level { rss_bytes, ..none });
            self.processes[row.process.index()]
                .peaks
                .raise(Level { live_bytes, mapped_bytes, rss_bytes }, interval.index);
        }
        for row in &interval.io {
            let bytes = &mut self.traffic[row.endpoint.index()];
            *bytes = bytes.saturating_add(row.read).saturating_add(row.written);
        }
    }

    fn note_extra(&mut self, extra: &Extra) {
        self.next_memory.extend(ProcessMemory::of(extra));
        self.marks.extend(Mark::of(extra));
        self.stretches.extend(Stretch::of(extra));
        if let Some(cut) = Cut::of(extra) {
            self.boundaries.add(&cut);
            self.cuts.push(cut);
        }
        if let Some(MergedThreads { thread, count, .. }) = MergedThreads::of(extra) {
            self.threads[thread.index()].merged = Some(count);
        }
    }
}

/// Takes only records whose ids it has defined.
pub(crate) struct File {
    pub(crate) writer: Writer<Box<dyn Write>>,
    pub(crate) census: Census,
}

impl File {
    pub(crate) fn start(out: Box<dyn Write>, header: &Header) -> io::Result<Self> {
        let census = Census { boundaries: Boundaries::every(header.interval_ns), ..Census::default() };
        Ok(Self { writer: Writer::new(out, header)?, census })
    }

    pub(crate) fn add(&mut self, record: Record) -> io::Result<()> {
        self.census.note(&record);
        self.writer.add(record)
    }

    pub(crate) fn add_extra(&mut self, extra: impl Into<Extra>) -> io::Result<()> {
        let extra = extra.into();
        self.census.note_extra(&extra);
        self.writer.add_extra(extra)
    }

    /// Comes between renumbering a row and adding it.
    pub(crate) fn define(&mut self, endpoints: &mut Endpoints) -> io::Result<()> {
        endpoints.undefined.drain(..).try_for_each(|endpoint| self.add(Record::Endpoint(endpoint)))
    }
}
