//! Tells the user why `record` takes long to end.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use heaplapse_analysis::text;

const SHOWN_AFTER: Duration = Duration::from_secs(1);

/// A line that is redrawn on a terminal, and written once elsewhere.
pub(super) struct Progress {
    start: Instant,
    is_shown: bool,
}

impl Progress {
    pub(super) fn start() -> Self {
        Self { start: Instant::now(), is_shown: false }
    }

    pub(super) fn show(&mut self, frames: usize, module_path: &str) {
        if self.start.elapsed() < SHOWN_AFTER {
            return;
        }
        let module = text::visible(text::file_name(module_path));
        let line =
            format!("heaplapse: naming {frames} frames ({}); Ctrl-C skips it", text::shorten(&module, 24));
        let _closed = match (io::stderr().is_terminal(), self.is_shown) {
            (true, _) => write!(io::stderr(), "\r{line}\x1b[K"),
            (false, false) => writeln!(io::stderr(), "{line}"),
            (false, true) => Ok(()),
        };
        self.is_shown = true;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown && io::stderr().is_terminal() {
            let _closed = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
