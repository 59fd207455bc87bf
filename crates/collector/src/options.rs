//! What a recording is asked to hold.

use std::path::PathBuf;
use std::time::Duration;

use heaplapse_format::{Labels, Measured, Mode};

use crate::secrets::Arguments;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    pub interval: Duration,
    /// How much of the latest time keeps full detail. It takes [`Collector::keep_in`](crate::Collector::keep_in).
    pub keep: Option<Duration>,
    pub mode: Mode,
    pub measured: Measured,
    /// Whether memory is measured in parts, which also takes `measured.vitals`.
    pub memory_parts: bool,
    /// File I/O counts only below these, if there are any. Absolute, with links resolved.
    pub io_paths: Vec<PathBuf>,
    /// Whether children are recorded.
    pub follow: bool,
    /// In each process, stacks beyond this many are merged into one.
    pub max_stacks: u32,
    pub arguments: Arguments,
    pub python: Python,
    /// The most Python frames that a stack keeps, up to [`Self::MAX_PYTHON_DEPTH`].
    pub python_depth: u32,
    /// Whether each block is timed from its allocation to its free.
    pub lifetimes: bool,
    /// Whether processes are scanned for lost blocks.
    pub leaks: bool,
    /// Whether the functions of linked-in allocators are patched, to count their blocks.
    pub patch: bool,
    pub labels: Labels,
    pub debug_dirs: Vec<PathBuf>,
}

/// What is recorded of a Python interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Python {
    /// Every object and every `malloc`, on its Python frames.
    #[default]
    Objects,
    /// Every `malloc`, on its Python frames.
    Lines,
    /// As `Objects`, with all native frames.
    Native,
    /// What is recorded of any other program.
    Off,
}

impl Python {
    pub(crate) fn counts_objects(self) -> bool {
        matches!(self, Self::Objects | Self::Native)
    }
}

impl Options {
    pub const MAX_PYTHON_DEPTH: u32 = heaplapse_shm::note::MAX_FRAMES as u32;

    pub(crate) fn measures_memory(&self) -> bool {
        self.memory_parts && self.measured.vitals
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(100),
            keep: None,
            mode: Mode::default(),
            measured: Measured::default(),
            memory_parts: true,
            io_paths: Vec::new(),
            follow: true,
            max_stacks: 4_000_000,
            arguments: Arguments::default(),
            python: Python::default(),
            python_depth: Self::MAX_PYTHON_DEPTH,
            lifetimes: false,
            leaks: false,
            patch: true,
            labels: Labels::new(),
            debug_dirs: Vec::new(),
        }
    }
}
