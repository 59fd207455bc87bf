//! An open recording: what it defines, and the way to its intervals.

use std::path::Path;

use heaplapse_format::extras::{Boundaries, Extras, Kind, Language, ModuleLanguage};
use heaplapse_format::index::{Fact, Store};
use heaplapse_format::{
    Endpoint, Exit, Header, Labels, Location, LocationId, Module, ModuleId, ProcessEnd, ProcessId, Record,
    Result, Stack, Symbol, ThreadId, Warning, WarningKind,
};

use crate::Mark;
use crate::engine::coarse::Stretches;
use crate::memos::Memos;
use crate::queries::allocators::AllocatorFrames;

/// One program image. Its [`ProcessId`] is its place in [`Recording::processes`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: Option<ProcessId>,
    pub command: Vec<String>,
    pub host: String,
    /// Its own; those of the header apply too.
    pub labels: Labels,
    pub start_ns: u64,
    /// `None` until it has ended.
    pub end_ns: Option<u64>,
    pub exit: Exit,
    /// False where the recorder was not loaded: its heap is unknown, not zero.
    pub heap_seen: bool,
    pub(crate) max_rss_bytes: Option<u64>,
    /// The last interval that has anything of it, unless it outlives the recording.
    pub(crate) last_index: Option<u64>,
}

/// A thread. Its [`ThreadId`] is its place in [`Recording::threads`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ThreadInfo {
    pub process: ProcessId,
    pub tid: u32,
    /// The last name that it had.
    pub name: String,
    /// Each earlier name, with the time at which it was given up.
    pub former_names: Vec<(String, u64)>,
    pub start_ns: u64,
    /// `None` until it or its process has ended.
    pub end_ns: Option<u64>,
}

pub struct Recording {
    pub(crate) store: Store,
    pub(crate) defined: Defined,
    pub(crate) memos: Memos,
}

/// Everything that has an id, by that id.
#[derive(Default)]
pub(crate) struct Defined {
    pub(crate) warnings: Vec<Warning>,
    processes: Vec<ProcessInfo>,
    threads: Vec<ThreadInfo>,
    endpoints: Vec<Endpoint>,
    pub(crate) modules: Vec<Module>,
    pub(crate) languages: Vec<Option<Language>>,
    has_python: bool,
    pub(crate) locations: Vec<Location>,
    pub(crate) names: Vec<Vec<Symbol>>,
    /// Stack `n` is at `n - 1`.
    pub(crate) stacks: Vec<Stack>,
    pub(crate) allocators: AllocatorFrames,
    boundaries: Boundaries,
    pub(crate) stretches: Stretches,
    pub(crate) marks: Vec<Mark>,
}

impl Defined {
    fn add(&mut self, record: Record) {
        match record {
            Record::Module(module) => self.modules.push(module),
            Record::Location(location) => {
                self.allocators.add_location(
                    LocationId(self.locations.len() as u32),
                    location,
                    &self.modules,
                );
                self.locations.push(location);
                self.names.push(Vec::new());
            }
            Record::Names(names) => self.names[names.location.index()] = names.symbols,
            Record::Stack(stack) => {
                let stack = self.allocators.take_off(stack, &self.stacks);
                self.stacks.push(stack);
            }
            Record::Process(process) => self.processes.push(ProcessInfo {
                pid: process.pid,
                parent: process.parent,
                command: process.command,
                host: process.host,
                labels: process.labels,
                start_ns: process.start_ns,
                end_ns: None,
                exit: Exit::Unknown,
                heap_seen: process.heap_seen,
                max_rss_bytes: None,
                last_index: None,
            }),
            Record::Thread(thread) => self.threads.push(ThreadInfo {
                process: thread.process,
                tid: thread.tid,
                name: thread.name,
                former_names: Vec::new(),
                start_ns: thread.start_ns,
                end_ns: None,
            }),
            Record::ThreadName(renamed) => {
                let thread = &mut self.threads[renamed.thread.index()];
                let former = std::mem::replace(&mut thread.name, renamed.name);
                thread.former_names.push((former, renamed.at_ns));
            }
            Record::ThreadEnd(end) => self.threads[end.thread.index()].end_ns = Some(end.end_ns),
            Record::Endpoint(endpoint) => self.endpoints.push(endpoint),
            Record::Warning(warning) => self.warnings.push(warning),
            Record::ProcessEnd(_) | Record::Interval(_) | Record::SiteSizes(_) | Record::End(_) => {}
        }
    }

    fn end(&mut self, end: &ProcessEnd, last_index: u64) {
        let process = &mut self.processes[end.process.index()];
        (process.end_ns, process.exit, process.max_rss_bytes) =
            (Some(end.end_ns), end.exit, end.max_rss_bytes);
        process.last_index = (end.exit != Exit::StillRunning).then_some(last_index);
    }
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with_progress(path, &mut |_, _| {})
    }

    /// Calls `progress` now and then with the bytes read and the bytes to read.
    pub fn open_with_progress(path: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        Self::read(Store::open(path)?, progress)
    }

    /// Does not read a large file whole, and so may miss damage. See [`Store::without_check`].
    pub fn open_without_check(path: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        Self::read(Store::open(path)?.without_check(), progress)
    }

    /// Opens the bytes of a file.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::read(Store::from_bytes(bytes)?, &mut |_, _| {})
    }

    /// Without a [`Record::End`], the recording is one that was cut short.
    pub fn from_records(header: &Header, records: impl IntoIterator<Item = Record>) -> Result<Self> {
        Self::from_bytes(heaplapse_format::to_bytes(header, records)?)
    }

    /// Reads what a growing file has gained, and tells whether there was anything. Ids stay valid.
    pub fn refresh(&mut self) -> Result<bool> {
        self.load(&mut |_, _| {})
    }

    fn read(store: Store, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        let defined =
            Defined { boundaries: Boundaries::every(store.header().interval_ns), ..Defined::default() };
        let mut recording = Self { store, defined, memos: Memos::default() };
        recording.load(progress).map(|_| recording)
    }

    fn load(&mut self, progress: &mut dyn FnMut(u64, u64)) -> Result<bool> {
        let defined = &mut self.defined;
        let mut learn = |fact| match fact {
            Fact::Definition(record) => defined.add(record),
            Fact::ProcessEnd(end, last_index) => defined.end(&end, last_index),
        };
        let loaded = self.store.load(&mut learn, progress);
        if !matches!(loaded, Ok(false)) {
            self.memos.forget_answers();
            defined.boundaries = Boundaries::of(self.store.header(), self.store.extras());
            defined.stretches = Stretches::of(self.store.header(), self.store.extras(), &defined.boundaries);
            defined.marks = Mark::all_of(self.store.extras(), &defined.boundaries, &defined.stretches);
            defined.languages.resize(defined.modules.len(), None);
            for row in self.store.extras().all::<ModuleLanguage>() {
                defined.languages[row.module.index()] = Some(row.language);
                defined.has_python |= row.language == Language::Python;
            }
            for thread in &mut defined.threads {
                thread.end_ns = thread.end_ns.or(defined.processes[thread.process.index()].end_ns);
            }
        }
        loaded
    }

    pub fn header(&self) -> &Header {
        self.store.header()
    }

    pub fn interval_ns(&self) -> u64 {
        self.header().interval_ns
    }

    /// When each interval begins, which is earlier than usual after a mark.
    pub fn boundaries(&self) -> &Boundaries {
        &self.defined.boundaries
    }

    /// Of a recording that is not complete: up to the end of its last interval, or to its last mark.
    pub fn duration_ns(&self) -> u64 {
        let recorded = || {
            let marked_ns = self.marks().last().map_or(0, |mark| mark.at_ns);
            self.boundaries().time_ns(self.recorded_intervals()).max(marked_ns)
        };
        self.store.end().map_or_else(recorded, |end| end.duration_ns)
    }

    /// False if the file is cut short, damaged or still being written.
    pub fn complete(&self) -> bool {
        self.store.end().is_some() && self.store.damage().is_none()
    }

    /// Whether the totals cover the whole run: the file is complete, and so was all that was merged into it.
    pub fn is_whole(&self) -> bool {
        self.complete() && !self.defined.warnings.iter().any(Warning::is_about_missing_part)
    }

    /// Whether the totals reach the program's exit, so that what is live at the end has leaked.
    pub fn has_ended(&self) -> bool {
        self.is_whole() && self.exit() != Exit::StillRunning
    }

    pub fn exit(&self) -> Exit {
        self.store.end().map_or(Exit::Unknown, |end| end.exit)
    }

    /// Those of the recorder, and one of kind `damaged` unless the recording is complete.
    pub fn warnings(&self) -> Vec<Warning> {
        let damaged = (!self.complete()).then(|| {
            let unfinished = || "the recording was cut short or is still being written".into();
            let cause = self.store.damage().map_or_else(unfinished, ToString::to_string);
            let message =
                format!("{cause}; this covers its first {}", crate::units::time(self.duration_ns()));
            Warning::new(WarningKind::Damaged, message)
        });
        damaged.into_iter().chain(self.defined.warnings.iter().cloned()).collect()
    }

    pub fn processes(&self) -> &[ProcessInfo] {
        &self.defined.processes
    }

    pub fn process(&self, id: ProcessId) -> &ProcessInfo {
        &self.defined.processes[id.index()]
    }

    pub fn threads(&self) -> &[ThreadInfo] {
        &self.defined.threads
    }

    pub fn thread(&self, id: ThreadId) -> &ThreadInfo {
        &self.defined.threads[id.index()]
    }

    /// By [`heaplapse_format::EndpointId`].
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.defined.endpoints
    }

    pub fn modules(&self) -> &[Module] {
        &self.defined.modules
    }

    /// `None` for a module of native code.
    pub fn language_of(&self, module: ModuleId) -> Option<Language> {
        self.defined.languages[module.index()]
    }

    /// Whether any stack has a Python frame.
    pub fn has_python(&self) -> bool {
        self.defined.has_python
    }

    /// The extras that belong to no interval, such as what was counted.
    pub fn extras(&self) -> &Extras {
        self.store.extras()
    }

    /// The extras of one kind between each two neighbours of `edges`, which are rising indexes of intervals, folded
    /// to one row for each key.
    pub fn series<K: Kind>(&self, edges: &[u64]) -> Result<Vec<Vec<K>>> {
        self.store.series(edges)
    }

    fn recorded_intervals(&self) -> u64 {
        self.store.roots().last().map_or(0, |last| last.range().end)
    }

    pub(crate) fn interval_count(&self) -> u64 {
        self.recorded_intervals().max(self.boundaries().at_or_after(self.duration_ns()).min(u64::MAX / 4))
    }

    /// The time at which interval `index` starts, and the one before it ends.
    pub(crate) fn boundary_ns(&self, index: u64) -> u64 {
        self.boundaries().time_ns(index).min(self.duration_ns())
    }
}
