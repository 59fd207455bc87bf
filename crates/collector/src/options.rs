//! What a recording is asked to hold.

use std::path::PathBuf;
use std::time::Duration;

use heaplapse_format::{Labels, Measured, Mode};

use crate::secrets::Arguments;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    pub interval: Duration,
    pub mode: Mode,
    pub measured: Measured,
    /// File I/O counts only below these, if there are any. Absolute, with links resolved.
    pub io_paths: Vec<PathBuf>,
    /// Whether children are recorded.
    pub follow: bool,
    /// In each process, stacks beyond this many are merged into one.
    pub max_stacks: u32,
    pub arguments: Arguments,
    pub labels: Labels,
    pub debug_dirs: Vec<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            interval: Duration::from_millis(100),
            mode: Mode::default(),
            measured: Measured::default(),
            io_paths: Vec::new(),
            follow: true,
            max_stacks: 4_000_000,
            arguments: Arguments::default(),
            labels: Labels::new(),
            debug_dirs: Vec::new(),
        }
    }
}
