//! Opens the recording that a command was given.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heaplapse_analysis::Recording;
use heaplapse_merge::{Merged, Watch, recordings_in};

use crate::failure::say;

/// How long opening may take before a terminal is shown its progress.
const PATIENCE: Duration = Duration::from_millis(300);
/// From this many bytes in a folder on, a terminal is told what it is waiting for.
const SLOW_BYTES: u64 = 4 << 20;

pub(crate) fn open(path: &Path) -> Result<Recording> {
    if path.is_dir() {
        announce(path);
        return open_file(&Merged::of(path)?.path());
    }
    open_file(path)
}

pub(crate) fn watch(folder: &Path) -> Result<Watch> {
    announce(folder);
    Watch::start(folder)
}

fn announce(folder: &Path) {
    if io::stderr().is_terminal()
        && let Ok(files) = recordings_in(folder)
        && files.iter().flat_map(|file| file.metadata()).map(|file| file.len()).sum::<u64>() >= SLOW_BYTES
    {
        say(&format!("merging {} recordings in {}", files.len(), folder.display()));
    }
}

fn open_file(path: &Path) -> Result<Recording> {
    let (start, mut shown) = (Instant::now(), None);
    let is_watched = io::stderr().is_terminal();
    let recording = Recording::open_with_progress(path, &mut |done, total| {
        let percent = (100 * done / total.max(1)).min(100);
        if is_watched && start.elapsed() > PATIENCE && shown.replace(percent) != Some(percent) {
            let _ = write!(io::stderr(), "\rheaplapse: reading {percent}%");
        }
    });
    if shown.is_some() {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
    recording.with_context(|| path.display().to_string())
}
