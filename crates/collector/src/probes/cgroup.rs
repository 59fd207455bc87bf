//! The memory controller's files, in versions 1 and 2 of cgroups.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::ids::Pid;

/// Version 1 spells "no limit" as a number just below 2^63.
const NO_LIMIT: u64 = 1 << 62;

/// What a version calls things.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Version {
    limit: &'static str,
    usage: &'static str,
    peak: &'static str,
    /// The file with the line `oom_kill`.
    kills: &'static str,
    /// The lines of `memory.stat` for what the kernel drops before it kills.
    reclaimable: &'static [&'static str],
}

const ONE: Version = Version {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    peak: "memory.max_usage_in_bytes",
    kills: "memory.oom_control",
    reclaimable: &["total_active_file", "total_inactive_file"],
};

const TWO: Version = Version {
    limit: "memory.max",
    usage: "memory.current",
    peak: "memory.peak",
    kills: "memory.events",
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// A line of /proc/PID/cgroup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    version: &'static Version,
    pub(crate) path: PathBuf,
}

impl Membership {
    /// `proc` is where procfs is mounted.
    pub(crate) fn of(pid: Pid, proc: &Path) -> Option<Self> {
        let text = fs::read_to_string(proc.join(format!("{pid}/cgroup"))).ok()?;
        let path_of = |controller: &str| {
            text.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == controller).then(|| PathBuf::from(path))
            })
        };
        match path_of("memory") {
            Some(path) => Some(Self { version: &ONE, path }),
            None => Some(Self { version: &TWO, path: path_of("")? }),
        }
    }

    /// Version 1 shows every process that has begun to exit as a member of the root.
    pub(crate) fn may_be_of_the_dead(&self) -> bool {
        *self.version == ONE && self.path == Path::new("/")
    }

    /// The cgroup and those of its ancestors that are mounted here, innermost first.
    pub(crate) fn find(&self, proc: &Path) -> Option<Vec<Cgroup>> {
        // That of another namespace starts with `/..`.
        if self.path.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let mounts = fs::read(proc.join("self/mountinfo")).ok()?;
        let found =
            String::from_utf8_lossy(&mounts).lines().filter_map(|line| self.below(line)).max_by_key(Vec::len);
        found.filter(|cgroups| cgroups.first().is_some_and(|own| own.folder.is_dir()))
    }

    /// A container may have only its own part of the hierarchy mounted.
    fn below(&self, mount: &str) -> Option<Vec<Cgroup>> {
        let (place, kind) = mount.split_once(" - ")?;
        let is_ours = match kind.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => *self.version == ONE && options.split(',').any(|name| name == "memory"),
            ["cgroup2", ..] => *self.version == TWO,
            _ => false,
        };
        let mut paths =
            place.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        let (root, point) = (paths.next()?, paths.next()?);
        let inner = self.path.strip_prefix(root).ok().filter(|_| is_ours)?;
        let cgroup = |path: &Path| Cgroup {
            version: self.version,
            folder: Path::new(&point).join(path),
            is_outermost: path.as_os_str().is_empty(),
        };
        Some(inner.ancestors().map(cgroup).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cgroup {
    version: &'static Version,
    folder: PathBuf,
    is_outermost: bool,
}

impl Cgroup {
    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(file)).ok()
    }

    fn number(&self, file: &str) -> Option<u64> {
        self.read(file)?.trim().parse().ok()
    }

    /// Whether it may have a limit that cannot be read. Without the controller, there is no such file.
    pub(crate) fn is_forbidden(&self) -> bool {
        fs::File::open(self.folder.join(self.version.limit))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    }

    pub(crate) fn limit_bytes(&self) -> Option<u64> {
        let bytes = if self.is_outermost && *self.version == ONE {
            // This has the limits of the ancestors that are not mounted, too.
            line(&self.read("memory.stat")?, "hierarchical_memory_limit")
        } else {
            self.number(self.version.limit)
        };
        bytes.filter(|bytes| *bytes < NO_LIMIT)
    }

    pub(crate) fn usage_bytes(&self) -> Option<u64> {
        self.number(self.version.usage)
    }

    /// Since the cgroup was made. Version 2 has it from Linux 5.19 on.
    pub(crate) fn peak_bytes(&self) -> Option<u64> {
        self.number(self.version.peak)
    }

    /// It costs the kernel more than the others.
    pub(crate) fn reclaimable_bytes(&self) -> Option<u64> {
        let stat = self.read("memory.stat")?;
        Some(self.version.reclaimable.iter().filter_map(|name| line(&stat, name)).sum())
    }

    /// How often usage has run into the limit.
    pub(crate) fn hits(&self) -> Option<u64> {
        if *self.version == TWO {
            // The other file also counts its descendants' hits of their own limits.
            let events = self.read("memory.events.local").or_else(|| self.read(TWO.kills))?;
            return line(&events, "max");
        }
        // Where swap is limited to nothing, the limit on memory and swap together is the one that is hit.
        Some(self.number("memory.failcnt")? + self.number("memory.memsw.failcnt").unwrap_or(0))
    }

    /// Of its own processes, whichever limit was reached. Version 2 adds those of its descendants.
    pub(crate) fn oom_kills(&self) -> Option<u64> {
        line(&self.read(self.version.kills)?, "oom_kill")
    }
}

/// The kills on the whole machine.
pub(crate) fn all_oom_kills(proc: &Path) -> Option<u64> {
    line(&fs::read_to_string(proc.join("vmstat")).ok()?, "oom_kill")
}

fn line(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
}
