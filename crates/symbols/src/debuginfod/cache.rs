//! The cache that is shared with gdb and elfutils: `BUILD_ID/debuginfo`, where an empty file marks a miss.
//!
//! Nothing depends on it, so what cannot be written or removed is left as it is.

use std::fs::{self, DirBuilder, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use super::settings::{Variables, path};
use super::transfer::read_settings;
use crate::elf::{Elf, open_regular};

/// A file at the top of the cache that holds a number of seconds.
struct Control {
    name: &'static str,
    default: u64,
}

const MISS_LIFETIME: Control = Control { name: "cache_miss_s", default: 600 };
/// The file's time of change is when the cache was last pruned.
const PRUNE_INTERVAL: Control = Control { name: "cache_clean_interval_s", default: 86_400 };
const MAX_UNUSED_AGE: Control = Control { name: "max_unused_age_s", default: 604_800 };
/// How the names of the files that clients fetch begin.
const FETCHED: [&str; 4] = ["debuginfo", "executable", "source", "section"];

pub(super) fn folder(variable: &Variables) -> Option<PathBuf> {
    let home = path(variable, "HOME");
    let older = home.as_ref().map(|home| home.join(".debuginfod_client_cache")).filter(|it| it.exists());
    path(variable, "DEBUGINFOD_CACHE_PATH").or(older).or_else(|| {
        let caches = path(variable, "XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")))?;
        Some(caches.join("debuginfod_client"))
    })
}

pub(super) struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(super) fn path(&self, id: &str) -> PathBuf {
        self.folder.join(id).join("debuginfo")
    }

    pub(super) fn open(&self, id: &str) -> Option<Elf> {
        let file = open_regular(&self.path(id))?;
        // Pruning goes by this time, which many file systems do not keep.
        let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        Elf::from_file(Arc::new(file), &self.path(id))
    }

    pub(super) fn has_recent_miss(&self, id: &str) -> bool {
        let mark = self.path(id).metadata().ok().filter(|file| file.len() == 0);
        mark.is_some_and(|mark| age(mark.modified()) < self.duration(&MISS_LIFETIME))
    }

    pub(super) fn mark_miss(&self, id: &str) {
        // This empties no file that another client has fetched meanwhile.
        let mark = File::options().append(true).create(true).open(self.path(id));
        if let Ok(mark) = mark
            && mark.metadata().is_ok_and(|mark| mark.len() == 0)
        {
            let _ = mark.set_modified(SystemTime::now());
        }
    }

    pub(super) fn partial_file(&self, id: &str) -> io::Result<NamedTempFile> {
        let folder = self.folder.join(id);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        NamedTempFile::with_prefix_in("debuginfo.", folder)
    }

    pub(super) fn keep(&self, id: &str, file: NamedTempFile) -> io::Result<()> {
        file.as_file().set_permissions(Permissions::from_mode(0o400))?;
        file.persist(self.path(id))?;
        Ok(())
    }

    pub(super) fn prune_if_due(&self) {
        let stamp = self.folder.join(PRUNE_INTERVAL.name);
        let Ok(last) = stamp.metadata() else {
            let _ = fs::write(stamp, PRUNE_INTERVAL.default.to_string());
            return;
        };
        if age(last.modified()) < self.duration(&PRUNE_INTERVAL) {
            return;
        }
        let _ = File::open(stamp).and_then(|stamp| stamp.set_modified(SystemTime::now()));
        let max_age = self.duration(&MAX_UNUSED_AGE);
        for build in entries(&self.folder) {
            let is_build_id = build.file_name().as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
            if is_build_id && build.file_type().is_ok_and(|kind| kind.is_dir()) {
                prune(&build.path(), max_age);
            }
        }
    }

    fn duration(&self, control: &Control) -> Duration {
        let text = read_settings(&self.folder.join(control.name)).unwrap_or_default();
        Duration::from_secs(String::from_utf8_lossy(&text).trim().parse().unwrap_or(control.default))
    }
}

fn prune(build: &Path, max_age: Duration) {
    for file in entries(build) {
        let is_fetched = FETCHED.iter().any(|kind| file.file_name().to_string_lossy().starts_with(kind));
        if is_fetched && age(file.metadata().and_then(|file| file.accessed())) >= max_age {
            let _ = fs::remove_file(file.path());
        }
    }
    let _not_empty = fs::remove_dir(build);
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    folder.read_dir().into_iter().flatten().flatten()
}

fn age(time: io::Result<SystemTime>) -> Duration {
    time.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
