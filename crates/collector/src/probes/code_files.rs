//! The files from which a running process has mapped its code.
//!
//! After an upgrade, other files have their paths. Root can still open the old ones, and anyone the program's own.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heaplapse_shm::note::file_key;
use heaplapse_symbols::open_regular;
use heaplapse_trace::procfs::{self, Mapping};

use super::allocators::Allocators;
use super::files::key_of;
use crate::ids::Pid;

#[non_exhaustive]
pub struct CodeFile {
    /// Of its code.
    pub range: Range<u64>,
    /// What the recorder is to call it. Where there is no file, none has this key.
    pub key: u64,
    pub file: Option<File>,
}

impl CodeFile {
    /// The notes by which the recorder patches the allocators that are linked into it.
    pub fn plan(self, pid: u32, debug_dirs: &[PathBuf]) -> Option<Vec<u8>> {
        let plan = Allocators::new(debug_dirs.to_vec()).plan(
            self.key,
            Some(&Arc::new(self.file?)),
            Pid::new(pid.into())?,
            None,
        )?;
        Some(plan.notes.clone()).filter(|notes| !notes.is_empty())
    }
}

/// By address.
pub fn code_files(pid: u32) -> Vec<CodeFile> {
    let Ok(tid) = procfs::living_thread(pid) else { return Vec::new() };
    let mappings = procfs::mappings(tid).unwrap_or_default();
    let code = mappings.iter().filter(|mapping| mapping.is_executable && mapping.name.starts_with('/'));
    let describe = |mapping: &Mapping| {
        let file = open(tid, mapping);
        let key = file.as_ref().and_then(key_of).unwrap_or(file_key(0, mapping.inode, 0, 0, 0));
        CodeFile { range: mapping.range.clone(), key, file }
    };
    code.map(describe).collect()
}

fn open(tid: u32, mapping: &Mapping) -> Option<File> {
    let Mapping { range, name, inode, .. } = mapping;
    let open = |path: String| open_regular(Path::new(&path));
    open(format!("/proc/{tid}/map_files/{:x}-{:x}", range.start, range.end)).or_else(|| {
        let paths = [format!("/proc/{tid}/root{name}"), name.clone(), format!("/proc/{tid}/exe")];
        paths.into_iter().filter_map(open).find(|file| file.metadata().is_ok_and(|file| file.ino() == *inode))
    })
}
