//! Puts the embedded recorder where the loader can find it, at a path that no other user can ever take.
//!
//! Programs that the recorder cannot see, such as static ones, pass that path on unchecked, also after the
//! file has been removed. So `/tmp` will not do, nor any other place below a folder that others can write.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use heaplapse_inspect::preload::{self, MEMORY_INFIX, MEMORY_NAME, RECORDER_PREFIX};
use rustix::fs::{MemfdFlags, SealFlags, StatVfsMountFlags};
use rustix::process::geteuid;

pub(super) const RECORDER: &[u8] = include_bytes!(env!("RECORDER_PATH"));

pub(super) struct Library {
    pub(super) path: String,
    /// Our own folder, where there is one.
    pub(super) folder: Option<String>,
    _memory: Option<File>,
}

impl Library {
    pub(super) fn extract() -> anyhow::Result<Self> {
        let mut any_folder = None;
        for folder in parents().iter().filter_map(|parent| own_folder(parent)) {
            if let Some(path) = place_in(&folder) {
                return Ok(Self { path, folder: Some(folder), _memory: None });
            }
            any_folder.get_or_insert(folder);
        }
        let memory = in_memory().context("cannot unpack the recorder, neither to a folder nor to memory")?;
        let path = format!("/proc/{}{MEMORY_INFIX}{}", std::process::id(), memory.as_raw_fd());
        Ok(Self { path, folder: any_folder, _memory: Some(memory) })
    }
}

/// Only root's programs can change user, and they must still be able to read the file.
fn parents() -> Vec<PathBuf> {
    let user = geteuid();
    if user.is_root() {
        return ["/var/cache", "/run"].map(PathBuf::from).into();
    }
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let cache = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
    // These may be gone before the program is: at logout, or at the end of a job step.
    let passing = [Some(format!("/run/user/{}", user.as_raw()).into()), variable("TMPDIR")];
    cache.into_iter().chain(passing).flatten().filter(|parent| parent.is_absolute()).collect()
}

fn is_closed_to_others(path: &Path) -> bool {
    let is_safe = |found: fs::Metadata| {
        [0, geteuid().as_raw()].contains(&found.uid()) && !preload::lets_others_write(found.mode())
    };
    path.ancestors().all(|step| fs::symlink_metadata(step).is_ok_and(is_safe))
}

/// Makes the folder if it is missing, and gives its path without symbolic links.
fn safe_folder(path: &Path, mode: u32) -> Option<PathBuf> {
    if !path.exists() && is_closed_to_others(&path.parent()?.canonicalize().ok()?) {
        // Another `record` may be making it too.
        let _ = DirBuilder::new().mode(mode).create(path);
    }
    path.canonicalize().ok().filter(|path| is_closed_to_others(path))
}

fn own_folder(parent: &Path) -> Option<String> {
    let folder = safe_folder(&safe_folder(parent, 0o700)?.join("heaplapse"), 0o755)?;
    let found = fs::metadata(&folder).ok()?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() {
        return None;
    }
    if found.mode() & 0o777 != 0o755 {
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).ok()?;
    }
    // The loader splits LD_PRELOAD at spaces and colons, and expands `$`.
    folder.into_os_string().into_string().ok().filter(|folder| !folder.contains([' ', ':', '$']))
}

fn place_in(folder: &str) -> Option<String> {
    if rustix::fs::statvfs(folder).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return None;
    }
    let path = format!("{folder}/{RECORDER_PREFIX}{}.so", env!("RECORDER_HASH"));
    let is_in_place =
        || is_closed_to_others(Path::new(&path)) && fs::read(&path).is_ok_and(|bytes| bytes == RECORDER);
    if !is_in_place() {
        let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
        file.write_all(RECORDER).ok()?;
        file.as_file().set_permissions(Permissions::from_mode(0o555)).ok()?;
        // On NFS, replacing a sound file would crash the programs of other hosts that have it mapped.
        if let Err(refused) = file.persist_noclobber(&path)
            && !is_in_place()
        {
            refused.file.persist(&path).ok()?;
        }
    }
    Some(path)
}

fn in_memory() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut memory = File::from(rustix::fs::memfd_create(MEMORY_NAME, flags)?);
    memory.write_all(RECORDER)?;
    rustix::fs::fcntl_add_seals(&memory, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(memory)
}
