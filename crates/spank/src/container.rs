//! Whether a task that runs in a container can be profiled.
//!
//! Slurm's `exec` cannot fall back, so a command is changed only once its file system is the final one.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::slurm::Task;

/// Pyxis's flags and variables that put a task in a container.
const PYXIS_FLAGS: [&std::ffi::CStr; 2] = [c"container-image", c"container-name"];
const PYXIS_VARIABLES: [&str; 2] = ["PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_NAME"];

/// The task's mount namespace before Slurm gave up root.
static MOUNTS_AT_FIRST: OnceLock<Option<PathBuf>> = OnceLock::new();

fn mounts() -> Option<PathBuf> {
    fs::read_link("/proc/self/ns/mnt").ok()
}

pub(crate) fn note_mounts() {
    MOUNTS_AT_FIRST.get_or_init(mounts);
}

/// Whether a plugin before this one has moved the task into a container.
fn is_entered() -> bool {
    MOUNTS_AT_FIRST.get().is_some_and(|first| *first != mounts())
}

pub(crate) fn check_none_follows(task: &Task) -> Result<(), String> {
    let is_set = |name: &str| task.get(name).is_some_and(|value| !value.is_empty());
    if is_set("SLURM_CONTAINER") {
        return Err("--container starts it in a file system of its own. \
                    Put `heaplapse record -o FOLDER/ --` before the command in the container"
            .into());
    }
    let wants_pyxis =
        PYXIS_FLAGS.iter().any(|flag| task.has_flag(flag)) || PYXIS_VARIABLES.map(is_set).contains(&true);
    if wants_pyxis && !is_entered() {
        return Err(
            "Pyxis has yet to start its container: heaplapse must follow Pyxis in plugstack.conf".into()
        );
    }
    Ok(())
}

/// A container's own files go when it does.
pub(crate) fn check_outlives(folder: &Path) -> Result<(), String> {
    let nearest = || std::path::absolute(folder).ok()?.ancestors().find_map(mount_of);
    if is_entered() && nearest() == mount_of(Path::new("/")) {
        return Err(format!("{} is not mounted in its container", folder.display()));
    }
    Ok(())
}

fn mount_of(folder: &Path) -> Option<String> {
    let folder = File::open(folder).ok()?;
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", folder.as_raw_fd())).ok()?;
    facts.lines().find_map(|line| line.strip_prefix("mnt_id:")).map(str::to_owned)
}

/// Who `uid` is outside the task's container, in which the job's user may go by root.
pub(crate) fn outer_user(uid: u32) -> Option<u32> {
    if !is_entered() {
        return None;
    }
    fs::read_to_string("/proc/self/uid_map").ok()?.lines().find_map(|line| {
        let numbers: Vec<u32> = line.split_whitespace().flat_map(str::parse).collect();
        let [inner, outer, count] = numbers[..] else { return None };
        outer.checked_add(uid.checked_sub(inner).filter(|&offset| offset < count)?)
    })
}
