//! Keeps a recording from being lost when its file is emptied, written to, moved, removed or replaced
//! during the run, as by logrotate, `make clean` or another `record`.
//!
//! No file is made before the run's end: the program may be the one that is cleaning up.

mod draft;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::OFlags;

use self::draft::Draft;
use super::output;
use crate::failure::say;

/// Most recordings are far smaller, so a copy costs little.
const MAX_COPY_BYTES: usize = 8 << 20;

/// A regular file that is being written. Clones are the same file.
#[derive(Clone)]
pub(super) struct Custody(Rc<RefCell<State>>);

struct State {
    file: File,
    /// As the user gave it.
    path: PathBuf,
    /// Behind links. `None` where the file has no name of its own, as with `/dev/stdout`.
    home: Option<PathBuf>,
    written: u64,
    /// All that was written, while that is little.
    copy: Option<Vec<u8>>,
    /// Whether another program has written to the output, so that `file` is a nameless spare.
    is_spare: bool,
    was_emptied: bool,
    draft: Option<Draft>,
}

impl Custody {
    /// `file` is empty.
    pub(super) fn new(file: File, path: &Path, home: Option<PathBuf>) -> Self {
        // Or a write just after it was emptied would leave a hole, and the size would not tell.
        let _ = rustix::fs::fcntl_setfl(&file, OFlags::APPEND);
        let (path, copy) = (path.into(), Some(Vec::new()));
        Self(Rc::new(RefCell::new(State {
            file,
            path,
            home,
            written: 0,
            copy,
            is_spare: false,
            was_emptied: false,
            draft: None,
        })))
    }

    /// Whether `other` is the very file that is being written, under whatever name.
    pub(super) fn is(&self, other: &File) -> bool {
        other.metadata().is_ok_and(|found| self.0.borrow().is(found))
    }

    pub(super) fn is_in_place(&self) -> bool {
        let state = self.0.borrow();
        !state.is_spare && state.home.as_ref().is_none_or(|home| state.is_at(home))
    }

    /// Saves the recording if it is not in its place, and says so. Returns where it is.
    pub(super) fn settle(&self) -> Option<PathBuf> {
        self.0.borrow_mut().draft = None;
        let restored = self.0.borrow_mut().restore();
        let state = self.0.borrow();
        let shown = state.path.display();
        if let Err(error) = restored {
            say(&format!("the recording in {shown} is lost: {error}"));
            return None;
        }
        if self.is_in_place() {
            if state.was_emptied {
                say(&format!("{shown} was emptied during the run, and has been written again in full"));
            }
            return Some(state.path.clone());
        }
        if let Some(moved) = state.new_name() {
            say(&format!("{shown} was moved during the run. The recording is in {}", moved.display()));
            return Some(moved);
        }
        let fate = if state.path.exists() { "written over" } else { "removed" };
        let saved = state.save();
        say(&match &saved {
            Ok(path) => {
                format!("{shown} was {fate} during the run. The recording is saved as {}", path.display())
            }
            Err(error) => format!("{shown} was {fate} during the run, and the recording is lost: {error}"),
        });
        saved.ok()
    }
}

impl State {
    fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| self.is(found))
    }

    fn is(&self, found: fs::Metadata) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        self.file.metadata().is_ok_and(|ours| identity(ours) == identity(found))
    }

    fn new_name(&self) -> Option<PathBuf> {
        let path = fs::read_link(in_proc(&self.file)).ok()?;
        // NFS gives a removed file such a name until it is closed.
        (self.is_at(&path) && !path.file_name()?.as_bytes().starts_with(b".nfs")).then_some(path)
    }

    /// Makes `file` hold what was written to it, and nothing else.
    fn restore(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if length == self.written {
            return Ok(());
        }
        let Some(copy) = &self.copy else {
            return Err(io::Error::other("another program has emptied it or written to it"));
        };
        if length == 0 {
            self.was_emptied = true;
        } else {
            let spare = tempfile::tempfile()?;
            spare.set_permissions(self.file.metadata()?.permissions())?;
            self.file = spare;
            self.is_spare = true;
        }
        self.file.write_all(copy)
    }

    /// Under its own name if that is free, or else a new one: beside it, here, or among temporary files.
    fn save(&self) -> io::Result<PathBuf> {
        let home = self.home.as_ref().unwrap_or(&self.path);
        let stem = home.file_stem().unwrap_or_default().to_string_lossy();
        let fill = |(mut file, path): (File, PathBuf)| {
            let _ = self.file.metadata().and_then(|ours| file.set_permissions(ours.permissions()));
            let filled = match &self.copy {
                Some(copy) => file.write_all(copy),
                None => File::open(in_proc(&self.file))
                    .and_then(|mut ours| io::copy(&mut ours, &mut file))
                    .map(drop),
            };
            filled.inspect_err(|_| _ = fs::remove_file(&path)).map(|()| path.clone())
        };
        let beside = self.home.as_ref().and_then(|home| home.parent()).filter(|folder| folder.is_dir());
        let folders = beside.map(PathBuf::from).into_iter().chain([PathBuf::new(), std::env::temp_dir()]);
        folders.fold(File::create_new(home).and_then(|file| fill((file, home.clone()))), |saved, folder| {
            saved.or_else(|_| output::create_in(&folder, &stem).and_then(fill))
        })
    }
}

fn in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Adds to a copy, or gives it up.
fn remember(copy: &mut Option<Vec<u8>>, bytes: &[u8]) {
    match copy {
        Some(copy) if copy.len() + bytes.len() <= MAX_COPY_BYTES => copy.extend(bytes),
        _ => *copy = None,
    }
}

impl Write for Custody {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let state = &mut *self.0.borrow_mut();
        state.restore()?;
        let length = match state.file.write(bytes) {
            Err(_) if state.draft.as_mut().is_some_and(Draft::make_room) => state.file.write(bytes)?,
            written => written?,
        };
        state.written += length as u64;
        remember(&mut state.copy, &bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes `start`, lets `meddle` at the file, and writes on. Returns the name that the whole is under.
    fn name_after(start: &[u8], meddle: impl FnOnce(&Path)) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.lapse");
        let mut custody = Custody::new(File::create_new(&path).unwrap(), &path, Some(path.clone()));
        custody.write_all(start).unwrap();
        meddle(&path);
        let left = fs::read(&path).ok().filter(|left| !left.is_empty() && left != start);
        let written = custody.write_all(b" end");
        let found = custody.settle();
        assert_eq!(written.is_ok(), found.is_some());
        assert!(left.is_none() || fs::read(&path).ok() == left, "what another has put there stays");
        assert!(fs::read(found.as_ref()?).unwrap() == [start, b" end"].concat());
        Some(found?.file_name()?.to_str()?.into())
    }

    #[test]
    fn a_small_recording_survives_whatever_befalls_its_file() {
        let name = |meddle: fn(&Path)| name_after(b"start", meddle).unwrap();
        assert_eq!(name(|_| ()), "run.lapse");
        assert_eq!(name(|path| fs::write(path, "").unwrap()), "run.lapse");
        assert_eq!(name(|path| fs::remove_file(path).unwrap()), "run.lapse");
        assert_eq!(name(|path| fs::write(path, "another file").unwrap()), "run-2.lapse");
        assert_eq!(name(|path| fs::rename(path, path.with_extension("old")).unwrap()), "run.old");
        assert_eq!(name(|path| fs::remove_file(path).and(fs::write(path, "other")).unwrap()), "run-2.lapse");
    }

    #[test]
    fn a_large_recording_survives_removal_and_fails_when_emptied() {
        let large = vec![7; MAX_COPY_BYTES + 1];
        assert_eq!(name_after(&large, |path| fs::remove_file(path).unwrap()).unwrap(), "run.lapse");
        assert_eq!(name_after(&large, |path| fs::write(path, "").unwrap()), None);
    }
}
