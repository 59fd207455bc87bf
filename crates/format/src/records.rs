//! What a recording says, apart from how it is stored.
//!
//! A recording is a [`Header`] and a sequence of [`Record`]s. Ids count up from 0 in the order in
//! which their definitions appear, and a definition comes before its first use. Times are
//! nanoseconds since [`Header::start_unix_ns`]. Text from the recorded program is valid UTF-8 (other
//! bytes are spelled `\xNN`) but may hold control characters.
//!
//! No file depends on how the types here encode with bincode: `stored.rs` has the layout.

use std::collections::BTreeMap;

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(ModuleId, LocationId, StackId, ProcessId, ThreadId, EndpointId);

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub struct Header {
    /// Random; it tells copies of one recording from different recordings.
    pub id: u128,
    /// The ids of the recordings that were merged into this one, if any.
    pub sources: Vec<u128>,
    pub command: Vec<String>,
    pub host: String,
    pub labels: Labels,
    pub start_unix_ns: u64,
    pub interval_ns: u64,
    pub mode: Mode,
    pub measured: Measured,
    /// File I/O was counted only below these folders; everywhere if there are none.
    pub io_paths: Vec<String>,
}

/// The level of detail, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode)]
pub enum Mode {
    Counts,
    Sizes,
    #[default]
    Stacks,
}

/// The groups of measurements that were switched on. What was off is unknown, not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Measured {
    pub io: bool,
    pub mappings: bool,
    pub vitals: bool,
    pub waits: bool,
    pub hardware: bool,
}

impl Default for Measured {
    fn default() -> Self {
        Self { io: true, mappings: true, vitals: true, waits: true, hardware: true }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Module(Module),
    Location(Location),
    /// May come long after its location, or never.
    Names(Names),
    Stack(Stack),
    Process(Process),
    ProcessEnd(ProcessEnd),
    Thread(Thread),
    ThreadName(ThreadName),
    ThreadEnd(ThreadEnd),
    Endpoint(Endpoint),
    Interval(Interval),
    /// Adds to the whole run's sizes by site.
    SiteSizes(Vec<SiteSizeRow>),
    Warning(Warning),
    /// The last record. A recording without it was cut short or is still being written.
    End(End),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    pub path: String,
    /// Empty where the module has none.
    pub build_id: Vec<u8>,
}

/// One physical frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// `address` is the module's own (link-time) address of a byte inside the call instruction.
    Code { module: ModuleId, address: u64 },
    /// Code outside every module, such as a JIT's. Its callers are unknown.
    Generated,
    /// Stands for outer frames that are missing: the stack was too deep or could not be unwound.
    Cut,
    /// Stands for all the stacks that were merged because a limit was reached.
    Merged,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub location: LocationId,
    /// Innermost first: inlined calls, then the function that holds them.
    pub symbols: Vec<Symbol>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// A node of the prefix tree of stacks: `location`, called from the stack `caller`.
///
/// [`StackId::EMPTY`] is predefined, so the first `Stack` record has id 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub caller: StackId,
    pub location: LocationId,
}

impl StackId {
    /// The root of the tree, and the one site of the modes that take no stacks.
    pub const EMPTY: Self = Self(0);
}

/// One program image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: u32,
    /// The image that forked, spawned or exec'd this one.
    pub parent: Option<ProcessId>,
    pub command: Vec<String>,
    pub host: String,
    pub labels: Labels,
    pub start_ns: u64,
    /// False where the recorder was not loaded (a static program, say): its heap is unknown, not zero.
    pub heap_seen: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProcessEnd {
    pub process: ProcessId,
    pub end_ns: u64,
    pub exit: Exit,
    /// The kernel's high-water mark.
    pub max_rss_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub enum Exit {
    #[default]
    Unknown,
    Code(i32),
    Signal(i32),
    /// The image was replaced by `exec`.
    Exec,
    /// The recording ended first.
    StillRunning,
    /// In a merged recording: its own recording ended first, and it counts only until then.
    Unwatched,
}

impl Exit {
    /// Whether the process was alive when it was last seen.
    pub fn was_running(self) -> bool {
        matches!(self, Self::StillRunning | Self::Unwatched)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
    pub start_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ThreadName {
    pub thread: ThreadId,
    pub at_ns: u64,
    pub name: String,
}

/// A thread without this record ended with its process.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadEnd {
    pub thread: ThreadId,
    pub end_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IoKind {
    File,
    Network,
    Pipe,
    Other,
    /// What the kernel counted beyond the hooks.
    Unattributed,
}

/// What a descriptor leads to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub kind: IoKind,
    /// A file's path, a socket's peer (`tcp 127.0.0.1:80`), or a description (`pipe`).
    pub name: String,
}

/// What changed in one interval. Indexes rise, and an idle interval has no record.
///
/// Each table holds a key at most once, in any order. Counters are changes, not running totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    /// The interval ends at `(index + 1) * interval_ns`, or with the recording if that is sooner.
    pub index: u64,
    pub heap: Vec<SiteRow>,
    /// The program's own anonymous mappings: `allocations` are maps and `frees` are unmaps.
    pub mapped: Vec<SiteRow>,
    pub sizes: Vec<SizeRow>,
    pub io: Vec<IoRow>,
    pub threads: Vec<ThreadRow>,
    pub processes: Vec<ProcessRow>,
}

impl Interval {
    pub fn row_count(&self) -> usize {
        self.heap.len()
            + self.mapped.len()
            + self.sizes.len()
            + self.io.len()
            + self.threads.len()
            + self.processes.len()
    }
}

/// The blocks that `thread` allocated at `stack`, whichever thread freed them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteRow {
    pub thread: ThreadId,
    pub stack: StackId,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub frees: u64,
    pub freed_bytes: u64,
    pub temporary: u64,
    /// Where the process reached a new peak in this interval: live bytes at that moment less live
    /// bytes at the interval's end. Otherwise 0.
    pub peak_offset: i64,
}

impl SiteRow {
    /// The change in live bytes, wrapped where it is negative.
    pub fn net_bytes(&self) -> u64 {
        self.allocated_bytes.wrapping_sub(self.freed_bytes)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SizeRow {
    pub thread: ThreadId,
    pub bucket: Bucket,
    pub allocations: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteSizeRow {
    pub process: ProcessId,
    pub stack: StackId,
    pub bucket: Bucket,
    pub allocations: u64,
    pub bytes: u64,
}

/// A range of sizes: 0 to 8 bytes, 9 to 16, 17 to 32 and so on, up to bucket 60.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(pub u8);

impl Bucket {
    pub const LAST: Self = Self(60);

    pub fn of(size: u64) -> Self {
        Self(((size.saturating_sub(1) | 7).ilog2() as u8 - 2).min(Self::LAST.0))
    }

    /// Both ends are included.
    pub fn sizes(self) -> std::ops::RangeInclusive<u64> {
        let max = 8u64 << self.0.min(Self::LAST.0);
        (if self.0 == 0 { 0 } else { max / 2 + 1 })..=max
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoRow {
    pub thread: ThreadId,
    pub endpoint: EndpointId,
    pub read: u64,
    pub written: u64,
    pub read_calls: u64,
    pub write_calls: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadRow {
    pub thread: ThreadId,
    /// The frees that this thread made, of anyone's blocks.
    pub frees: u64,
    pub cpu_ns: u64,
    /// Condition-variable waits, counted in the interval in which they begin.
    pub waits: u64,
    /// A wait's whole time counts in the interval in which it ends, or its thread does.
    pub wait_ns: u64,
}

/// Present whenever anything about the process changed.
///
/// Its last rows come in the same flush as its [`ProcessEnd`], or in an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessRow {
    pub process: ProcessId,
    /// The highest live heap in the interval, however brief. Where it is above every earlier
    /// interval's, it is the process's new peak, and `peak_offset` in `heap` says who held it.
    pub max_live_bytes: u64,
    /// The same for `mapped`.
    pub max_mapped_bytes: u64,
    /// A level, not a change: it holds until the next sample. `None` where none was taken.
    pub rss_bytes: Option<u64>,
    pub cpu_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    /// Hardware counters: `None` where the machine has no such counter.
    pub instructions: Option<u64>,
    pub branches: Option<u64>,
    pub loads: Option<u64>,
    pub stores: Option<u64>,
}

/// Something that was not seen, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Warning {
    /// The name of a [`crate::WarningKind`], or of one that a later release added.
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub duration_ns: u64,
    /// How the command that was recorded ended.
    pub exit: Exit,
}
