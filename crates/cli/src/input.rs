//! Opens the recording that a command was given.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heaplapse_analysis::Recording;
use heaplapse_format::index::has_hidden_damage;
use heaplapse_merge::{Merged, Watch, recordings_in};

use crate::failure::say;

/// How long opening may take before a terminal is shown its progress.
const PATIENCE: Duration = Duration::from_millis(300);
/// Most files are checked by then, and so are never shown as sounder than they are.
const CHECK_WAIT: Duration = Duration::from_millis(100);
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
    with_progress(path, Recording::open_with_progress)
}

/// The checksums of a large file, while they are being checked.
pub(crate) struct Check(Receiver<bool>);

impl Check {
    /// True once at most. The file is then to be opened again.
    pub(crate) fn has_found_damage(&self) -> bool {
        self.0.try_recv() == Ok(true)
    }
}

/// Like [`open`], for one who should not wait until all of a large file has been read.
pub(crate) fn open_before_checking(path: &Path) -> Result<(Recording, Option<Check>)> {
    let ((sender, verdict), file, start) = (mpsc::channel(), path.to_owned(), Instant::now());
    let check = move || sender.send(has_hidden_damage(&file).unwrap_or(true));
    if path.is_file()
        && thread::Builder::new().spawn(check).is_ok()
        && let Ok(recording) = with_progress(path, Recording::open_without_check)
    {
        match verdict.recv_timeout(CHECK_WAIT.saturating_sub(start.elapsed())) {
            Ok(false) => return Ok((recording, None)),
            Ok(true) => {}
            Err(_) => return Ok((recording, Some(Check(verdict)))),
        }
    }
    Ok((open(path)?, None))
}

fn with_progress(
    path: &Path,
    open: impl FnOnce(&Path, &mut dyn FnMut(u64, u64)) -> heaplapse_format::Result<Recording>,
) -> Result<Recording> {
    let (start, mut shown) = (Instant::now(), None);
    let is_watched = io::stderr().is_terminal();
    let recording = open(path, &mut |done, total| {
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
