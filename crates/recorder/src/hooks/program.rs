//! Looks at the program that is about to run, to see whether the recorder can go with it.

use heaplapse_inspect::{MAX_SCRIPT_DEPTH, Obstacle, Program, changes_identity, inspect};

use crate::arch::call;
use crate::glibc::{self, FolderChange};
use crate::memory::{self, Text};
use crate::sys::{self, Descriptor};

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// A path, relative to a folder's descriptor.
    At(i32, usize),
    /// A name to look for in `PATH`.
    Searched(usize),
    Open(i32),
}

impl Target {
    /// What `execveat` runs.
    pub(super) fn below(folder: i32, path: usize) -> Self {
        // SAFETY: the kernel has vouched for the page. A wild pointer is left for it to refuse.
        let is_empty = !sys::is_unreadable(path & !7) && unsafe { *(path as *const u8) } == 0;
        if is_empty { Self::Open(folder) } else { Self::At(folder, path) }
    }
}

/// There is no such program, so the call will fail.
pub(super) struct Missing;

/// `actions` are those of `posix_spawn`, or 0.
pub(super) fn obstacle(target: Target, actions: usize) -> Result<Option<Obstacle>, Missing> {
    let (mut current, mut _opened) = (sys::AT_FDCWD, None);
    for change in glibc::folder_changes(actions) {
        current = match change {
            FolderChange::ToDescriptor(folder) => folder,
            FolderChange::ToPath(path) => {
                _opened.insert(Descriptor::open(current, path).map_err(|_| Missing)?).0
            }
        };
    }
    match target {
        Target::Open(descriptor) => {
            // It may be open only as a path, which can't be mapped.
            let mut path = [0; 32];
            let mut path = Text::new(&mut path);
            let path = path.add(b"/proc/self/fd/").add_number(descriptor as u32).c_string();
            Ok(of_path(sys::AT_FDCWD, sys::address_of(path), 0).unwrap_or(None))
        }
        Target::At(sys::AT_FDCWD, path) => of_path(current, path, 0),
        Target::At(folder, path) => of_path(folder, path, 0),
        Target::Searched(pointer) => {
            // SAFETY: the program vouches for the name, which the C library reads too.
            let name = unsafe { glibc::c_bytes(pointer as *const _) };
            if name.contains(&b'/') {
                return of_path(current, pointer, 0);
            }
            let folders =
                glibc::environment().value("PATH").unwrap_or(b"/bin:/usr/bin").split(|&byte| byte == b':');
            let mut candidates = folders.filter_map(|folder| {
                memory::with_buffer(folder.len() + name.len() + 3, |buffer| {
                    let folder = if folder.is_empty() { b"." } else { folder };
                    of_path(
                        current,
                        sys::address_of(Text::new(buffer).add(folder).add(b"/").add(name).c_string()),
                        0,
                    )
                })
            });
            candidates.find(Result::is_ok).unwrap_or(Err(Missing))
        }
    }
}

fn of_path(folder: i32, path: usize, depth: usize) -> Result<Option<Obstacle>, Missing> {
    let stat = match sys::status_at(folder, path) {
        Ok(stat) if stat.mode & sys::S_IFMT == sys::S_IFREG && stat.mode & 0o111 != 0 => stat,
        Err(sys::Errno::PERM) => return Ok(None),
        _ => return Err(Missing),
    };
    let file = Descriptor::open(folder, path);
    // Mapped, not read, so that the kernel's I/O counters of this thread stay as they are.
    let size = stat.size as usize;
    let start =
        file.as_ref().ok().and_then(|file| sys::map(size, sys::PROT_READ, sys::MAP_PRIVATE, file.0).ok());
    let mut interpreter = [0; 256];
    let mut interpreter = Text::new(&mut interpreter);
    // SAFETY: the mapping is ours, and what is borrowed from it is copied before it goes.
    let mut obstacle = start.and_then(|start| unsafe {
        let obstacle = match inspect(core::slice::from_raw_parts(start as *const u8, size)) {
            Program::Recordable => None,
            Program::Blocked(obstacle) => Some(obstacle),
            Program::Script(path) => {
                interpreter.add(path);
                None
            }
        };
        sys::unmap(start, size);
        obstacle
    });
    if !interpreter.bytes().is_empty() && depth < MAX_SCRIPT_DEPTH {
        return of_path(sys::AT_FDCWD, sys::address_of(interpreter.c_string()), depth + 1);
    }
    let ids = (sys::id(call::GETUID), sys::id(call::GETGID));
    let has_capabilities = |file: &Descriptor| {
        // SAFETY: with a size of 0 the kernel only tells whether there is a value.
        unsafe {
            sys::checked(call::FGETXATTR, &[file.0 as usize, sys::address_of(c"security.capability"), 0, 0])
        }
        .is_ok()
    };
    if changes_identity(stat.mode, (stat.uid, stat.gid), ids)
        || ids != (sys::id(call::GETEUID), sys::id(call::GETEGID))
        || (ids.0 != 0 && file.as_ref().is_ok_and(has_capabilities))
    {
        obstacle = Some(Obstacle::Privileged);
    }
    Ok(obstacle)
}
