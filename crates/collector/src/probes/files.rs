//! The files of a process's modules.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heaplapse_shm::note::file_key;
use heaplapse_symbols::open_regular;

use super::descriptors;
use crate::ids::Pid;

/// Files with their keys. They stay open for as long as these are kept.
pub(crate) type OpenFiles = Vec<(u64, Arc<File>)>;

/// The files that processes have handed over.
pub(crate) trait ModuleFiles {
    /// `None` also if somebody has written over it since.
    fn file(&mut self, key: u64) -> Option<Arc<File>>;
}

/// The recorder's name for a file as it is now.
pub(crate) fn key_of(file: &File) -> Option<u64> {
    let file = file.metadata().ok()?;
    Some(file_key(file.dev(), file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64))
}

/// Where an open file is, or was.
pub(crate) fn path_of(file: &File) -> Option<PathBuf> {
    let link = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let path = link.as_os_str().as_bytes();
    Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into())
}

/// Looks for a file that the process could not hand over. `path` is the loader's name for it there:
/// empty for the program, and maybe relative.
pub(crate) fn find(key: Option<u64>, path: &Path, pid: Pid) -> Option<File> {
    let candidates = match path.strip_prefix("/") {
        _ if path.as_os_str().is_empty() => vec![format!("/proc/{pid}/exe").into()],
        Ok(relative) => vec![Path::new(&format!("/proc/{pid}/root")).join(relative), path.into()],
        Err(_) => vec![Path::new(&format!("/proc/{pid}/cwd")).join(path)],
    };
    let mut files = candidates.iter().filter_map(|path| open_regular(path));
    files.find(|file| key.is_none() || key_of(file) == key).and_then(descriptors::keep)
}
