//! The files of a program that has another root folder or other mounts than we have.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::elf::open_regular;

/// The kernel asks for another try where a rename or a mount, anywhere, may have raced with a `..`.
const MAX_TRIES: usize = 8;
/// Each root takes two descriptors, which a recording needs more for its processes.
const MAX_OPEN: usize = 64;

/// The device and inode of a mount namespace and of a root folder. Processes that share both share a [`Root`].
type View = [(u64, u64); 2];

/// A folder in which paths are resolved as if it were `/`, links and `..` included.
pub struct Root {
    folder: OwnedFd,
    /// What the kernel puts before the paths of the files in it: `/` in a container, the jail in a chroot.
    prefix: PathBuf,
    /// Keeps the mounts below the folder in place after the program has ended.
    _namespace: Option<File>,
}

impl Root {
    pub fn new(folder: &Path) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(folder, flags, Mode::empty()).ok()?;
        Some(Self { prefix: fs::read_link(name_of(&folder)).ok()?, folder, _namespace: None })
    }

    /// `None` where the process sees the same files as we do, has ended, or is closed to us.
    pub fn of_process(pid: u32) -> Option<Arc<Self>> {
        static OURS: LazyLock<Option<View>> = LazyLock::new(|| view_of(Path::new("/proc/self")));
        static OPEN: Mutex<Vec<(View, Weak<Root>)>> = Mutex::new(Vec::new());

        let process = Path::new("/proc").join(pid.to_string());
        let view = view_of(&process).filter(|&view| Some(view) != *OURS)?;
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, root)| root.strong_count() > 0);
        let shared = open.iter().filter(|(known, _)| *known == view).find_map(|(_, root)| root.upgrade());
        if shared.is_some() || open.len() >= MAX_OPEN {
            return shared;
        }
        let namespace = File::open(process.join("ns/mnt")).ok();
        let root = Arc::new(Self { _namespace: namespace, ..Self::new(&process.join("root"))? });
        open.push((view, Arc::downgrade(&root)));
        Some(root)
    }

    pub(crate) fn open_regular(&self, path: &Path) -> Option<File> {
        open_regular(&name_of(&self.find(path)?))
    }

    /// The path that the program has for `path`, which may start with the root's own.
    pub(crate) fn inner(&self, path: &Path) -> PathBuf {
        Path::new("/").join(path.strip_prefix(&self.prefix).unwrap_or(path))
    }

    pub(crate) fn canonicalize(&self, path: &Path) -> Option<PathBuf> {
        Some(self.inner(&fs::read_link(name_of(&self.find(path)?)).ok()?))
    }

    /// A descriptor of the `O_PATH` kind.
    pub fn find(&self, path: &Path) -> Option<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let find = || rustix::fs::openat2(&self.folder, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        std::iter::repeat_with(find).take(MAX_TRIES).find(|found| !matches!(found, Err(Errno::AGAIN)))?.ok()
    }
}

fn view_of(process: &Path) -> Option<View> {
    let identity = |name| process.join(name).metadata().ok().map(|file| (file.dev(), file.ino()));
    Some([identity("ns/mnt")?, identity("root")?])
}

fn name_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
