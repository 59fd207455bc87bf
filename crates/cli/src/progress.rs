//! One line on a terminal's stderr that says what a long command is at.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use heaplapse_analysis::{Progress, text};

/// Work that is done by then shows nothing.
const PATIENCE: Duration = Duration::from_millis(300);
const RENEW_EVERY: Duration = Duration::from_millis(100);

/// What stands on the terminal's last line.
static SHOWN: Mutex<String> = Mutex::new(String::new());

/// Runs `work`, and meanwhile shows `doing` with how far its queries are, or else for how long it has run.
pub(crate) fn during<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    let progress = Progress::default();
    during_share(doing, || progress.percent(), || progress.watch(work))
}

/// Like [`during`], for work that knows its own `percent`.
pub(crate) fn during_share<T>(
    doing: &str,
    percent: impl Fn() -> Option<u8> + Sync,
    work: impl FnOnce() -> T,
) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (start, percent) = (Instant::now(), &percent);
    let (working, has_ended) = mpsc::channel::<()>();
    let tell = move || {
        let mut wait = PATIENCE;
        while has_ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let how_far = match (percent(), start.elapsed().as_secs()) {
                (Some(percent), _) => format!(" {percent}%"),
                (None, 0) => String::new(),
                (None, seconds) => format!(", {seconds}s"),
            };
            replace(format!("heaplapse: {}{how_far}", text::visible(doing)), "");
            wait = RENEW_EVERY;
        }
        replace(String::new(), "");
    };
    thread::scope(|scope| {
        // Without a thread to spare, the work is still done.
        let _ = thread::Builder::new().spawn_scoped(scope, tell);
        let _working = working;
        work()
    })
}

/// Like [`during`], unless the work itself writes to the terminal.
pub(crate) fn while_printing<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    // What reads a pipe, such as a pager, may be drawing on that terminal.
    let is_to_file = rustix::fs::fstat(io::stdout())
        .is_ok_and(|status| rustix::fs::FileType::from_raw_mode(status.st_mode).is_file());
    if is_to_file { during(doing, work) } else { work() }
}

/// Writes whole lines to stderr, in the place of any progress.
pub(crate) fn write_lines(lines: &str) {
    replace(String::new(), lines);
}

fn replace(line: String, before: &str) {
    let mut shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if *shown != line || !before.is_empty() {
        let erase = if shown.is_empty() { "" } else { "\r\x1b[K" };
        let _ = io::stderr().write_all(format!("{erase}{before}{line}").as_bytes());
        *shown = line;
    }
}
