//! All of [`heaplapse_text`], and words for what only a recording has.

use heaplapse_format::{Exit, Mode};
pub use heaplapse_text::*;

/// How a process ended: `exit 0`, `SIGKILL`, `left running`.
pub fn ending(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit {code}"),
        Exit::Signal(signal) => signal_name(signal),
        Exit::Exec => "exec".into(),
        Exit::StillRunning | Exit::Unwatched => "left running".into(),
        Exit::Unknown => "exit unknown".into(),
    }
}

/// As `--mode` and JSON spell it.
pub fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Counts => "counts",
        Mode::Sizes => "sizes",
        Mode::Stacks => "stacks",
    }
}
