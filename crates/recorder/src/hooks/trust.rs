//! Whether a new program may load the recorder by its path.
//!
//! `record` picks a path at which no other user can ever put a file, so nothing can change between
//! this check and the loader's. But the process may have come to see other files, after a `chroot` say.

use heaplapse_inspect::preload;

use super::environment::recorder_path;
use crate::arch::{Stat, call};
use crate::config::Config;
use crate::memory::{self, Text};
use crate::sys::{self, Descriptor, Errno};

pub(super) fn may_load_recorder(config: &Config) -> bool {
    let path = recorder_path();
    // The loader would complain on the program's stderr. Descriptors come free as the program starts.
    let is_readable =
        matches!(Descriptor::open(sys::AT_FDCWD, sys::address_of(path)), Ok(_) | Err(Errno::MFILE));
    let check = if preload::is_in_memory(path) { is_collectors_memory } else { is_closed_to_others };
    is_readable && memory::with_buffer(path.len() + 2, |buffer| check(config, path, buffer)) == Some(true)
}

/// The collector may be gone, and its pid another process's.
fn is_collectors_memory(config: &Config, path: &[u8], buffer: &mut [u8]) -> bool {
    let mut target = [0; 64];
    let name = sys::read_link(Text::new(buffer).add(path).c_string(), &mut target)
        .ok()
        .and_then(|target| target.strip_prefix(b"/memfd:"));
    name.is_some_and(|name| name.starts_with(preload::MEMORY_NAME.as_bytes()))
        && sys::status_at(sys::AT_FDCWD, sys::address_of(path))
            .is_ok_and(|file| file.uid == config.session.collector_uid)
}

fn is_closed_to_others(config: &Config, path: &[u8], buffer: &mut [u8]) -> bool {
    let ends = (1..=path.len()).filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
    let mut steps = ends.map(|end| status_of_link(Text::new(buffer).add(&path[..end]).c_string()));
    // In a user namespace the same owners have other numbers. Whoever owns `/` can replace the loader.
    let is_trusted = |owner| {
        [0, config.session.collector_uid].contains(&owner)
            || owner == sys::id(call::GETEUID)
            || status_of_link(c"/").is_some_and(|root| root.uid == owner)
    };
    steps.all(|step| step.is_some_and(|step| !preload::lets_others_write(step.mode) && is_trusted(step.uid)))
}

/// A symbolic link's mode lets everyone write, so none passes.
fn status_of_link(path: &core::ffi::CStr) -> Option<Stat> {
    const AT_SYMLINK_NOFOLLOW: usize = 0x100;
    let mut stat = Stat::default();
    let arguments =
        [sys::AT_FDCWD as usize, sys::address_of(path), sys::address_of_mut(&mut stat), AT_SYMLINK_NOFOLLOW];
    // SAFETY: `Stat` has the kernel's layout.
    unsafe { sys::checked(call::NEWFSTATAT, &arguments) }.ok()?;
    Some(stat)
}
