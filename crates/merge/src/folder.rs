//! A folder's recordings, merged into a temporary file that has no name.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heaplapse_format::{Header, Writer};

use crate::inputs::recordings_in;
use crate::join::{Plan, scratch_file};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The viewer is often on a login node, which others use too.
const RESTS_PER_MERGE: u32 = 4;
/// An unfinished file that has not changed for this long is taken to have lost its writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// A merged recording in a temporary file.
pub struct Merged(File);

impl Merged {
    /// An input without an end is taken to be cut short.
    pub fn of(folder: &Path) -> Result<Self> {
        merge(folder, &|_| false)
    }

    /// It can be opened until this is dropped, and what was opened stays readable after that.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

fn merge(folder: &Path, growing: &dyn Fn(&Path) -> bool) -> Result<Merged> {
    let (plan, mut merged) = (Plan::new(&[folder.into()])?, scratch_file()?);
    plan.write(&mut merged, growing).with_context(|| format!("cannot merge {}", folder.display()))?;
    Ok(Merged(merged))
}

/// What decides whether a file needs merging again.
#[derive(PartialEq)]
struct Seen {
    path: PathBuf,
    inode: u64,
    bytes: u64,
    growing: bool,
}

fn is_growing(path: &Path) -> bool {
    let quiet =
        path.metadata().and_then(|file| file.modified()).map(|time| time.elapsed().unwrap_or_default());
    quiet.is_ok_and(|quiet| quiet < ABANDONED_AFTER)
}

fn look(folder: &Path) -> Vec<Seen> {
    let see = |path: PathBuf| {
        // Opening makes NFS fetch the size; `stat` alone may answer from its cache for a minute.
        let file = Some(&path).filter(|path| path.is_file()).and_then(|path| File::open(path).ok())?;
        let file = file.metadata().ok()?;
        Some(Seen { inode: file.ino(), bytes: file.len(), growing: is_growing(&path), path })
    };
    recordings_in(folder).unwrap_or_default().into_iter().filter_map(see).collect()
}

/// Merges a folder anew, on a thread of its own, whenever a file in it has grown or appeared.
///
/// Appending to the last result would not do: a task may write about the past at any time, and one that
/// is idle looks the same as one that is late.
pub struct Watch {
    current: Merged,
    updates: Receiver<Result<Merged>>,
}

impl Watch {
    pub fn start(folder: &Path) -> Result<Self> {
        let mut seen = look(folder);
        let current = if has_started(&seen) { merge(folder, &is_growing)? } else { nothing_yet(folder)? };
        let ((sender, updates), folder) = (mpsc::sync_channel(0), folder.to_owned());
        std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(LOOK_EVERY);
                let (start, now) = (Instant::now(), look(&folder));
                let update = (now != seen && has_started(&now)).then(|| merge(&folder, &is_growing));
                let rest = start.elapsed() * RESTS_PER_MERGE;
                if update.is_some_and(|update| sender.send(update).is_err()) {
                    return;
                }
                seen = now;
                std::thread::sleep(rest);
            }
        })?;
        Ok(Self { current, updates })
    }

    /// Valid until the next [`Self::update`].
    pub fn path(&self) -> PathBuf {
        self.current.path()
    }

    /// Replaces `recording` with what `open` makes of a newer merge, and tells whether there was one.
    pub fn update<R>(&mut self, recording: &mut R, open: impl FnOnce(&Path) -> Result<R>) -> Result<bool> {
        let Ok(merged) = self.updates.try_recv() else { return Ok(false) };
        let merged = merged?;
        *recording = open(&merged.path())?;
        self.current = merged;
        Ok(true)
    }
}

/// A task's file is empty until its program has started.
fn has_started(files: &[Seen]) -> bool {
    files.iter().any(|file| file.bytes > 0)
}

/// What a job that is still in the queue looks like.
fn nothing_yet(folder: &Path) -> Result<Merged> {
    recordings_in(folder).with_context(|| folder.display().to_string())?;
    let file = scratch_file()?;
    Writer::new(&file, &Header { interval_ns: 100_000_000, ..Header::default() })?.flush()?;
    Ok(Merged(file))
}
