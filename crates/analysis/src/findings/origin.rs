//! Whose code a stack is. A recording can't tell a lost block from one that is kept on purpose, so
//! what is worth saying depends on who made it.

use heaplapse_format::{LocationId, StackId};

use crate::{Folding, Frame, Recording, text};

const SYSTEM_FOLDERS: &[&str] = &["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/nix/store/", "/snap/"];

/// The folders in which package managers install software in a home folder, without a leading dot or a version.
const PACKAGE_FOLDERS: &[&str] = &[
    "toolchains",
    "site-packages",
    "node_modules",
    "linuxbrew",
    "conda",
    "anaconda",
    "miniconda",
    "miniforge",
    "mamba",
    "mambaforge",
    "micromamba",
];

/// Interpreters and virtual machines, which are often installed in a home folder with debug information.
const INTERPRETERS: &[&str] =
    &["python", "pypy", "perl", "ruby", "php", "php-cgi", "php-fpm", "node", "nodejs", "java", "jvm", "jli"];

/// What may follow the version in an interpreter's name, as in `python3.13t` and `libpypy3-c.so`.
const BUILD_TAGS: &[&str] = &["", "d", "m", "t", "dm", "td", "-c", "-dbg"];

/// Libraries that keep what they allocate until the end, apart from what [`HANDED_OVER`] returns.
const KEEPERS: &[&str] =
    &["libc.so", "libc-2", "ld-linux", "ld-2", "libpthread", "libdl", "libgomp", "libomp", "libgcc_s"];

/// Parts of the names of C library functions whose caller must free the result.
const HANDED_OVER: &[&str] = &[
    "alloc",
    "memalign",
    "strdup",
    "strndup",
    "wcsdup",
    "asprintf",
    "getline",
    "getdelim",
    "realpath",
    "canonicalize",
    "getcwd",
    "get_current_dir",
    "fopen",
    "fdopen",
    "popen",
    "tmpfile",
    "memstream",
    "fmemopen",
    "opendir",
    "scandir",
    "glob",
    "regcomp",
    "tsearch",
    "getifaddrs",
    "backtrace_symbols",
];

/// These hand blocks over too, but also keep up to this many of their own. glibc keeps 40 MiB of the stacks of
/// threads that were joined, each of at least 16 KiB and with one block.
const HANDED_OVER_IF_MANY: [(&[&str], u64); 2] =
    [(&["getaddrinfo"], 32), (&["pthread_create"], (40 << 20) / (16 << 10))];

/// Parts of the names of library functions that set something up once and keep it.
const ONE_TIME_SETUP: &[&str] = &[
    "doallocate",
    "sync_with_stdio",
    "std::locale",
    "__cxa_thread_atexit",
    "std::io::stdio::",
    "std::thread::",
    "std::backtrace",
    "std::sys::backtrace",
];

/// Parts of the names of functions below which all is made once and lasts, whoever's code makes it.
const ONCE: &[&str] = &[
    "eh_alloc",
    "pthread_once",
    "std::sync::once",
    "std::sys::sync::once",
    "once::Once",
    "once_cell::",
    "lazy_static::",
    "tokio::signal::",
    "tokio::runtime::signal::",
    "signal_hook_registry::",
    "std::backtrace_rs::symbolize",
    "backtrace::symbolize::gimli",
];

/// Least telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// A runtime's own one-time block.
    Runtime,
    /// Only software that came with the system, or an interpreter. Also a recording without stacks.
    Installed,
    /// Code that either has source lines or lies outside the system's folders.
    Likely,
    /// Code that has source lines and lies outside the system's folders: the user's own.
    Own,
}

impl Origin {
    pub(super) fn is_users(self) -> bool {
        self >= Self::Likely
    }
}

/// The place where the user's code called an installed library, which then allocated.
#[derive(Clone, Copy)]
pub(super) struct LibraryCall {
    /// The stack that ends in the call.
    pub(super) stack: StackId,
    pub(super) purpose: Purpose,
}

/// What a library's function is for, going by its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    SetUp,
    CleanUp,
    Other,
}

impl Purpose {
    fn of(function: &str) -> Self {
        let name = function.to_ascii_lowercase();
        if ["finalize", "shutdown", "cleanup", "destroy"].iter().any(|word| name.contains(word)) {
            Self::CleanUp
        } else if name.contains("init") {
            Self::SetUp
        } else {
            Self::Other
        }
    }
}

/// Tells the origin of stacks, and reads each location's names only once.
#[derive(Default)]
pub(super) struct Origins {
    /// By location id.
    known: Vec<Option<Box<[Role]>>>,
    /// Those of the last stack, kept for its capacity.
    roles: Vec<Role>,
}

impl Origins {
    pub(super) fn of(
        &mut self,
        recording: &Recording,
        folding: &Folding,
        stack: StackId,
        blocks_left: u64,
    ) -> Origin {
        let mut roles = std::mem::take(&mut self.roles);
        roles.clear();
        for id in recording.locations_of(stack) {
            roles.extend_from_slice(self.roles_at(recording, folding, id));
        }
        self.roles = roles;
        let roles = &self.roles;
        let library = &roles[..roles.iter().take_while(|role| role.origin.is_none()).count()];
        // The function through which the program entered the library decides who must free the block.
        let entry = library.iter().take_while(|role| role.in_keeper).last();
        let is_kept = match entry {
            Some(entry) => entry.hands_over_from.is_none_or(|least| blocks_left < least),
            // A runtime that `dlopen` brought in is starting up.
            None => library.iter().any(|role| role.in_loader),
        };
        let is_runtimes = is_kept
            || library.iter().any(|role| role.sets_up)
            || roles.iter().any(|role| role.runs_once)
            // A stack that starts in the loader is a library's start-up code.
            || roles.last().is_some_and(|role| role.in_loader);
        match roles.iter().filter_map(|role| role.origin).max() {
            _ if roles.is_empty() => Origin::Installed,
            Some(origin) if !is_runtimes => origin,
            _ => Origin::Runtime,
        }
    }

    /// `None` where the user's code allocated by itself, or has no part in the stack.
    pub(super) fn library_call(
        &mut self,
        recording: &Recording,
        folding: &Folding,
        mut stack: StackId,
    ) -> Option<LibraryCall> {
        let mut called = None;
        loop {
            let node = recording.node(stack)?;
            for role in self.roles_at(recording, folding, node.location) {
                match role.origin {
                    Some(Origin::Installed) => called = Some(*role),
                    Some(_) => return Some(LibraryCall { stack, purpose: called?.purpose }),
                    None => {}
                }
            }
            stack = node.caller;
        }
    }

    fn roles_at(&mut self, recording: &Recording, folding: &Folding, location: LocationId) -> &[Role] {
        self.known.resize(recording.defined.locations.len(), None);
        let read = || recording.frames_at(location).map(|frame| Role::of(&frame, folding)).collect();
        self.known[location.index()].get_or_insert_with(read)
    }
}

/// What one frame says about the blocks that are allocated below it.
#[derive(Clone, Copy)]
struct Role {
    /// `None` for a frame that folds.
    origin: Option<Origin>,
    in_keeper: bool,
    in_loader: bool,
    /// From how many blocks on they are the caller's to free.
    hands_over_from: Option<u64>,
    sets_up: bool,
    runs_once: bool,
    purpose: Purpose,
}

impl Role {
    fn of(frame: &Frame, folding: &Folding) -> Self {
        let module = frame.module.map_or("", |module| text::file_name(&module.path));
        // Without its type arguments, which may name anything.
        let function = frame.function.map(crate::short_name).unwrap_or_default();
        let named_like = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        let in_keeper = KEEPERS.iter().any(|keeper| module.starts_with(keeper));
        let handing_over = [(HANDED_OVER, 0)].into_iter().chain(HANDED_OVER_IF_MANY);
        Self {
            origin: (!in_keeper && !folding.folds(frame)).then(|| origin_of(frame)),
            in_keeper,
            in_loader: module.starts_with("ld-linux") || module.starts_with("ld-2"),
            hands_over_from: handing_over
                .filter(|(parts, _)| in_keeper && named_like(parts))
                .map(|(_, least)| least)
                .next(),
            sets_up: named_like(ONE_TIME_SETUP),
            runs_once: named_like(ONCE),
            purpose: Purpose::of(&function),
        }
    }
}

fn origin_of(frame: &Frame) -> Origin {
    let Some(module) = frame.module else { return Origin::Installed };
    let installed = SYSTEM_FOLDERS.iter().any(|folder| module.path.starts_with(folder))
        || module.path.rsplit('/').skip(1).any(is_package_folder);
    let part_of_interpreter = is_interpreter(text::file_name(&module.path))
        || ["/lib-dynload/", "/libffi", "/jvm/"].iter().any(|part| module.path.contains(part));
    match (installed, frame.line.is_some()) {
        _ if part_of_interpreter => Origin::Installed,
        (true, false) => Origin::Installed,
        (false, true) => Origin::Own,
        _ => Origin::Likely,
    }
}

fn is_package_folder(name: &str) -> bool {
    let name = name.strip_prefix('.').unwrap_or(name);
    PACKAGE_FOLDERS.iter().any(|folder| name.strip_prefix(folder).is_some_and(is_version))
}

fn is_interpreter(file: &str) -> bool {
    let name = file.strip_prefix("lib").unwrap_or(file);
    let name = name.split_once(".so").map_or(name, |(name, _)| name);
    INTERPRETERS.iter().filter_map(|interpreter| name.strip_prefix(interpreter)).any(|rest| {
        let mut versions = BUILD_TAGS.iter().filter_map(|tag| rest.strip_suffix(tag));
        rest.is_empty() || versions.any(|version| !version.is_empty() && is_version(version))
    })
}

/// `3`, `-3.1`, or nothing.
fn is_version(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || matches!(c, '.' | '-'))
}
