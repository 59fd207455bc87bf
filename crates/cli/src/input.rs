//! Opens the recording that a command was given.

use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heaplapse_analysis::Recording;
use heaplapse_format::index::has_hidden_damage;
use heaplapse_merge::{Merged, Watch};

use crate::progress;

/// Most files are checked by then, and so are never shown as sounder than they are.
const CHECK_WAIT: Duration = Duration::from_millis(100);

pub(crate) fn open(path: &Path) -> Result<Recording> {
    if path.is_dir() {
        return open_file(&progress::during("merging", || Merged::of(path))?.path());
    }
    open_file(path)
}

pub(crate) fn watch(folder: &Path) -> Result<Watch> {
    progress::during("merging", || Watch::start(folder))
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
    let percent = AtomicU8::new(0);
    let mut tell =
        |done: u64, total: u64| percent.store((100 * done / total.max(1)).min(100) as u8, Ordering::Relaxed);
    let recording =
        progress::during_share("reading", || Some(percent.load(Ordering::Relaxed)), || open(path, &mut tell));
    recording.with_context(|| path.display().to_string())
}
