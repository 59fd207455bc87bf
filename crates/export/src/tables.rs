//! The tables that CSV, SQLite and the page share. Their columns are promised: add to them, never rename.

use heaplapse_analysis::{
    Counters, Frame, Io, Lost, Memory, MemoryCursor, MemoryPeak, Metric, Point, Site, Step, Traffic, Usage,
    text, units,
};
use heaplapse_format::extras::{Part, Parts};
use heaplapse_format::{Exit, StackId};
use rustc_hash::FxHashMap;

use crate::{Export, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Table {
    #[default]
    Sites,
    Timeline,
    Threads,
    Files,
    Processes,
    Sizes,
    Mappings,
    ProcessIntervals,
    ThreadIntervals,
    Marks,
    IoSites,
    Lifetimes,
    MappedFiles,
}

pub(crate) const COUNTERS: &str = "allocations frees allocated_bytes peak_bytes leaked_bytes temporary";
pub(crate) const IO: &str = "read written read_calls write_calls file_read file_written network_read network_written \
    pipe_read pipe_written other_read other_written unattributed_read unattributed_written";
pub(crate) const LOST: &str = "lost_bytes lost_blocks";
pub(crate) const FRAME: &str = "function file line module";
pub(crate) const MEMORY_PEAK: &str = "max_memory_bytes max_memory_s recorder_bytes";
pub(crate) const PARTS: &str =
    "memory_heap memory_allocator memory_mappings memory_files memory_shared memory_stacks memory_other";
const POINT: &str =
    "live_bytes max_live_bytes allocations frees allocated_bytes rss_bytes mapped_bytes cpu_s";

impl Table {
    /// Each with the name that users know it by.
    pub const ALL: &[(Self, &str)] = &[
        (Self::Sites, "sites"),
        (Self::Timeline, "timeline"),
        (Self::Threads, "threads"),
        (Self::Files, "files"),
        (Self::Processes, "processes"),
        (Self::Sizes, "sizes"),
        (Self::Mappings, "mappings"),
        (Self::ProcessIntervals, "process_intervals"),
        (Self::ThreadIntervals, "thread_intervals"),
        (Self::Marks, "marks"),
        (Self::IoSites, "io_sites"),
        (Self::Lifetimes, "lifetimes"),
        (Self::MappedFiles, "mapped_files"),
    ];

    pub(crate) fn columns(self) -> Vec<&'static str> {
        column_names(match self {
            Self::Sites => &["site", FRAME, COUNTERS, "stack change_bytes allocator", LOST, "held_by"],
            Self::Timeline => &["t", POINT, IO, "memory_bytes", PARTS],
            Self::Threads => &[
                "thread process pid tid name start_s end_s allocations frees allocated_bytes cpu_s waits wait_s",
                IO,
            ],
            Self::Files => &["path kind read written read_calls write_calls"],
            Self::Processes => &[
                "process parent_process pid host command start_s end_s exit_code exit_signal",
                COUNTERS,
                "max_rss_bytes cpu_s mapped_peak_bytes",
                IO,
                "change_bytes",
                MEMORY_PEAK,
                PARTS,
                LOST,
                "oom_killed",
            ],
            Self::IoSites => &["site", FRAME, "path kind read written read_calls write_calls stack"],
            Self::Lifetimes => &["site", FRAME, "max_s blocks"],
            Self::Marks => &["t name number exact process live_bytes"],
            Self::MappedFiles => &["path resident_bytes"],
            Self::Sizes => &["min max allocations bytes"],
            Self::Mappings => &["site", FRAME, "mapped_bytes peak_bytes leaked_bytes stack resident_bytes"],
            Self::ProcessIntervals => &["process t pid", POINT, IO, "memory_bytes", PARTS],
            Self::ThreadIntervals => {
                &["thread t tid live_bytes allocations frees allocated_bytes cpu_s waits wait_s", IO]
            }
        })
    }
}

pub(crate) fn column_names(groups: &[&'static str]) -> Vec<&'static str> {
    groups.iter().flat_map(|group| group.split_whitespace()).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell {
    Unknown,
    Whole(u64),
    Real(f64),
    /// Without control characters.
    Text(String),
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Whole(number)
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        // CSV and SQLite both write a whole real as an integer.
        number.try_into().map_or(Self::Real(number as f64), Self::Whole)
    }
}

impl From<u32> for Cell {
    fn from(number: u32) -> Self {
        Self::Whole(number.into())
    }
}

impl From<usize> for Cell {
    fn from(number: usize) -> Self {
        Self::Whole(number as u64)
    }
}

impl From<&str> for Cell {
    fn from(content: &str) -> Self {
        Self::Text(text::visible(content).into())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(known: Option<T>) -> Self {
        known.map_or(Self::Unknown, Into::into)
    }
}

/// Cells in the order of their columns. Each method adds one column, or the group that it is named after.
#[derive(Default)]
pub(crate) struct Row(Vec<Cell>);

impl std::ops::Deref for Row {
    type Target = [Cell];

    fn deref(&self) -> &[Cell] {
        &self.0
    }
}

impl Row {
    pub(crate) fn of(cell: impl Into<Cell>) -> Self {
        Self::default().and(cell)
    }

    pub(crate) fn and(mut self, cell: impl Into<Cell>) -> Self {
        self.0.push(cell.into());
        self
    }

    fn all<const N: usize>(self, known: Option<[u64; N]>) -> Self {
        (0..N).fold(self, |row, at| row.and(known.map(|numbers| numbers[at])))
    }

    pub(crate) fn seconds(self, ns: impl Into<Option<u64>>) -> Self {
        self.and(ns.into().map(|ns| Cell::Real(units::seconds(ns))))
    }

    pub(crate) fn counters(self, counters: Option<Counters>) -> Self {
        self.all(
            counters.map(|c| {
                [c.allocations, c.frees, c.allocated_bytes, c.peak_bytes, c.leaked_bytes, c.temporary]
            }),
        )
    }

    pub(crate) fn lost(self, lost: Option<Lost>) -> Self {
        self.all(lost.map(|lost| [lost.bytes, lost.blocks]))
    }

    fn traffic(self, traffic: Option<Traffic>) -> Self {
        self.all(
            traffic.map(|traffic| [traffic.read, traffic.written, traffic.read_calls, traffic.write_calls]),
        )
    }

    pub(crate) fn io(self, io: Option<Io>) -> Self {
        Io::KINDS.into_iter().fold(self.traffic(io.map(|io| io.total())), |row, (kind, _)| {
            row.all(io.map(|io| [io.of(kind).read, io.of(kind).written]))
        })
    }

    fn parts(self, parts: Option<Parts>) -> Self {
        self.all(parts.map(|parts| Part::ALL.map(|part| parts[part])))
    }

    fn memory(self, parts: Option<Parts>) -> Self {
        self.and(parts.map(|parts| parts.total())).parts(parts)
    }

    /// With its parts.
    pub(crate) fn memory_peak(self, peak: Option<&MemoryPeak>) -> Self {
        self.and(peak.map(MemoryPeak::bytes))
            .seconds(peak.map(|peak| peak.at_ns))
            .and(peak.map(|peak| peak.recorder_bytes))
            .parts(peak.map(|peak| peak.parts))
    }

    pub(crate) fn frame(self, frame: Option<Frame>) -> Self {
        self.and(frame.map(|frame| frame.name()).as_deref())
            .and(frame.and_then(|frame| frame.file))
            .and(frame.and_then(|frame| frame.line))
            .and(frame.and_then(|frame| Some(frame.module?.path.as_str())))
    }

    /// The exit code and the signal, of which at most one is known.
    pub(crate) fn exit(self, exit: Exit) -> Self {
        let (code, signal) = match exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(signal) => (None, Some(signal)),
            _ => (None, None),
        };
        self.and(code.map(i32::cast_unsigned)).and(signal.map(i32::cast_unsigned))
    }
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

impl Export<'_> {
    /// `stack` gives a site's column of that name, which each format fills in its own way.
    pub(crate) fn each_row(
        &self,
        table: Table,
        stack: &mut dyn FnMut(StackId) -> Cell,
        visit: Visit,
    ) -> Result<()> {
        match table {
            Table::Sites => {
                let holders = self.recording.holders(self.scope)?;
                self.site_rows(&self.heap, visit, |row, site| {
                    let way = holders.held_by(&[site.stack]);
                    row.counters(Some(site.counters))
                        .and(stack(site.stack))
                        .and(self.heap.change_bytes(site))
                        .and(self.recording.allocator_of(site.stack))
                        .lost(self.heap.losses.of_stacks(&[site.stack]))
                        .and(
                            way.map(|way| self.recording.describe_way(&way, self.folding, " -> ")).as_deref(),
                        )
                })
            }
            Table::Mappings => {
                let mapped = self.recording.usage(self.scope, Memory::Mapped)?;
                let memory = self.recording.memory(self.scope)?;
                let resident = memory.by_site();
                self.site_rows(&mapped, visit, |row, site| {
                    let Counters { allocated_bytes, peak_bytes, leaked_bytes, .. } = site.counters;
                    row.and(allocated_bytes)
                        .and(peak_bytes)
                        .and(leaked_bytes)
                        .and(stack(site.stack))
                        .and(resident(site.stack))
                })
            }
            Table::Threads => self.thread_rows(visit),
            Table::Processes => self.process_rows(visit),
            Table::Files => {
                self.activity.endpoints.iter().try_for_each(|used| visit(self.endpoint(Row::default(), used)))
            }
            Table::Sizes => self.recording.histogram(self.scope)?.classes.iter().try_for_each(|class| {
                let (min, max) = class.bucket.sizes().into_inner();
                visit(Row::of(min).and(max).and(class.allocations).and(class.bytes))
            }),
            Table::MappedFiles => {
                let files = self.recording.memory(self.scope)?.files;
                files.iter().try_for_each(|(path, bytes)| visit(Row::of(&**path).and(*bytes)))
            }
            Table::Timeline => self.each_step_with_memory(|step, memory| {
                let row = self.point(Row::default().seconds(step.total.end_ns), &step.total, self.heap.seen);
                visit(row.memory(memory.map(|(parts, _)| parts)))
            }),
            Table::ProcessIntervals => self.each_step_with_memory(|step, memory| {
                step.processes.iter().try_for_each(|(id, point)| {
                    let info = self.recording.process(*id);
                    let row =
                        self.point(Row::of(id.0).seconds(point.end_ns).and(info.pid), point, info.heap_seen);
                    visit(row.memory(memory.and_then(|(_, cursor)| cursor.of(*id))))
                })
            }),
            Table::ThreadIntervals => self.thread_interval_rows(visit),
            Table::IoSites => self.io_site_rows(stack, visit),
            Table::Lifetimes => self.lifetime_rows(visit),
            Table::Marks => {
                self.recording.heap_at_marks(self.scope)?.into_iter().try_for_each(|(mark, live_bytes)| {
                    let row = Row::default().seconds(mark.at_ns).and(&*mark.name).and(mark.number);
                    let row = row.and(u64::from(mark.is_exact)).and(mark.process.map(|id| id.0));
                    visit(row.and(self.heap.seen.then_some(live_bytes)))
                })
            }
        }
    }

    /// Where memory is known, each step comes with its highest, and with the way to each process's.
    pub(crate) fn each_step_with_memory(
        &self,
        mut visit: impl FnMut(&Step, Option<(Parts, &MemoryCursor)>) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.recording.memory_cursor(self.scope)?;
        self.recording.each_step(self.scope, |step| {
            let parts = cursor.as_mut().map(|cursor| cursor.at(step.total.start_ns)).transpose()?;
            visit(step, parts.zip(cursor.as_ref()))
        })
    }

    fn site_rows(
        &self,
        usage: &Usage,
        visit: Visit,
        mut complete: impl FnMut(Row, &Site) -> Row,
    ) -> Result<()> {
        let groups = self.recording.group_sites(&usage.sites, self.folding);
        let named: FxHashMap<_, _> =
            groups.iter().flat_map(|group| group.stacks.iter().map(move |stack| (stack, group))).collect();
        usage
            .sites
            .iter()
            .enumerate()
            .try_for_each(|(at, site)| visit(complete(Row::of(at).frame(named[&site.stack].frame), site)))
    }

    fn endpoint(&self, row: Row, used: &heaplapse_analysis::EndpointActivity) -> Row {
        let endpoint = &self.recording.endpoints()[used.id.index()];
        row.and(&*endpoint.name).and(Io::name_of(endpoint.kind)).traffic(Some(used.traffic))
    }

    /// One for each site and each of its files and peers.
    fn io_site_rows(&self, stack: &mut dyn FnMut(StackId) -> Cell, visit: Visit) -> Result<()> {
        for (at, site) in self.recording.io_sites(self.scope)?.iter().flatten().enumerate() {
            let (frame, stack) = (self.recording.site_frame(site.stack, self.folding), stack(site.stack));
            for used in &site.endpoints {
                visit(self.endpoint(Row::of(at).frame(frame), used).and(stack.clone()))?;
            }
        }
        Ok(())
    }

    /// One for each site of the heap and each bucket that has blocks of it.
    fn lifetime_rows(&self, visit: Visit) -> Result<()> {
        let Some(lifetimes) = self.recording.lifetimes(self.scope)? else { return Ok(()) };
        for (at, site) in self.heap.sites.iter().enumerate() {
            let frame = self.recording.site_frame(site.stack, self.folding);
            for class in lifetimes.of_site(site.stack) {
                visit(Row::of(at).frame(frame).seconds(class.max_ns).and(class.blocks))?;
            }
        }
        Ok(())
    }

    fn process_rows(&self, visit: Visit) -> Result<()> {
        let by_id = |usage: &Usage| -> FxHashMap<_, _> {
            usage.processes.iter().filter_map(|process| Some((process.id, process.counters?))).collect()
        };
        let (heap, mapped) = (by_id(&self.heap), by_id(&self.recording.usage(self.scope, Memory::Mapped)?));
        let memory = self.recording.memory(self.scope)?;
        self.activity.processes.iter().try_for_each(|process| {
            let info = self.recording.process(process.id);
            let row = Row::of(process.id.0)
                .and(info.parent.map(|parent| parent.0))
                .and(info.pid)
                .and(&*info.host)
                .and(&*text::command_line(&info.command))
                .seconds(info.start_ns)
                .seconds(info.end_ns)
                .exit(info.exit)
                .counters(heap.get(&process.id).copied())
                .and(process.vitals.max_rss_bytes)
                .seconds(process.vitals.cpu_ns)
                .and(mapped.get(&process.id).map(|counters| counters.peak_bytes));
            let change = Metric::ChangeBytes.amount(&self.heap.process_figures(process));
            visit(
                row.io(process.io)
                    .and(change.map(|bytes| bytes as i64))
                    .memory_peak(memory.of(process.id))
                    .lost(self.heap.losses.of_process(process.id))
                    .and(self.recording.oom_killed(process.id).map(u64::from)),
            )
        })
    }

    fn thread_rows(&self, visit: Visit) -> Result<()> {
        self.activity.each_thread().try_for_each(|thread| {
            let info = self.recording.thread(thread.id);
            let process = self.recording.process(info.process);
            let row = Row::of(thread.id.0)
                .and(info.process.0)
                .and(process.pid)
                .and(info.tid)
                .and(&*info.name)
                .seconds(info.start_ns)
                .seconds(info.end_ns)
                .and(process.heap_seen.then_some(thread.allocations))
                .and(thread.frees)
                .and(process.heap_seen.then_some(thread.allocated_bytes))
                .seconds(thread.cpu_ns)
                .and(thread.waits)
                .seconds(thread.wait_ns);
            visit(row.io(thread.io))
        })
    }

    fn thread_interval_rows(&self, visit: Visit) -> Result<()> {
        let measured = self.recording.header().measured;
        self.recording.each_step(self.scope, |step| {
            step.threads.iter().try_for_each(|(id, point)| {
                let info = self.recording.thread(*id);
                let seen = self.recording.process(info.process).heap_seen;
                let row = Row::of(id.0)
                    .seconds(step.total.end_ns)
                    .and(info.tid)
                    .all(seen.then_some([point.live_bytes, point.allocations]))
                    .and((seen && self.scope.filter.is_none()).then_some(point.frees))
                    .and(seen.then_some(point.allocated_bytes))
                    .seconds(measured.vitals.then_some(point.cpu_ns))
                    .and((seen && measured.waits).then_some(point.waits))
                    .seconds((seen && measured.waits).then_some(point.wait_ns));
                visit(row.io(measured.io.then_some(point.io)))
            })
        })
    }

    fn point(&self, row: Row, point: &Point, heap_seen: bool) -> Row {
        let measured = self.recording.header().measured;
        let heap =
            [point.live_bytes, point.max_live_bytes, point.allocations, point.frees, point.allocated_bytes];
        row.all(heap_seen.then_some(heap))
            .and(point.rss_bytes)
            .and((heap_seen && measured.mappings).then_some(point.mapped_bytes))
            .seconds(measured.vitals.then_some(point.cpu_ns))
            .io(measured.io.then_some(point.io))
    }
}
