//! Whose code a stack is. A recording can't tell a lost block from one that is kept on purpose, so
//! what is worth saying depends on who made it.

use heaplapse_format::{LocationId, StackId};

use crate::naming::folding::Rank;
use crate::naming::installed;
use crate::naming::python::{self, Source};
use crate::{Folding, Frame, Recording, text};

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

/// The starts of the names of functions that a process calls once, and that may take a second to set a runtime up.
const START_UP: &[&str] = &[
    "MPI_Init",
    "PMPI_Init",
    "ompi_mpi_init",
    "orte_init",
    "opal_init",
    "PMIx_Init",
    "shmem_init",
    "cuInit",
    "Py_Initialize",
    "JNI_CreateJavaVM",
    "gtk_init",
];

/// Least telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// A runtime's own one-time block.
    Runtime,
    /// Only software that came with the system, or an interpreter. Also a recording without stacks.
    Installed,
    /// The user's Python code.
    Script,
    /// Code that either has source lines or lies outside the system's folders.
    Likely,
    /// Code that has source lines and lies outside the system's folders: the user's own.
    Own,
}

impl Origin {
    pub(super) fn is_users(self) -> bool {
        self >= Self::Script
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
        self.gather(recording, folding, stack);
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

    /// The [`Self::of`] of blocks that are left at exit. The interpreter frees what it likes of a script's objects, so
    /// under Python only native code can leak, and the script itself where it calls `malloc` by way of ctypes or cffi.
    pub(super) fn of_leftover(
        &mut self,
        recording: &Recording,
        folding: &Folding,
        stack: StackId,
        blocks_left: u64,
    ) -> Origin {
        let origin = self.of(recording, folding, stack, blocks_left);
        if origin == Origin::Runtime || !recording.has_python() {
            return origin;
        }
        let roles = &self.roles;
        let native = &roles[..roles.iter().take_while(|role| role.python.is_none()).count()];
        let has_python = native.len() < roles.len();
        match native.iter().find(|role| role.origin.is_some()) {
            Some(role) if role.in_python => Origin::Runtime,
            _ if !has_python => origin,
            None => Origin::Runtime,
            _ if is_import(roles) => Origin::Runtime,
            Some(role) if role.calls_for_script && origin.is_users() => Origin::Own,
            _ if native.iter().any(|role| role.origin == Some(Origin::Own)) => Origin::Own,
            _ => Origin::Installed,
        }
    }

    /// Whether a runtime made the blocks as it was set up.
    pub(super) fn is_start_up(&mut self, recording: &Recording, folding: &Folding, stack: StackId) -> bool {
        self.gather(recording, folding, stack);
        self.roles.iter().any(|role| role.starts_up)
    }

    /// Whether an `import` of installed Python code made the blocks.
    pub(super) fn is_import(&mut self, recording: &Recording, folding: &Folding, stack: StackId) -> bool {
        recording.has_python_in(stack) && {
            self.gather(recording, folding, stack);
            is_import(&self.roles)
        }
    }

    /// Whether the interpreter made the blocks, and no native code beneath it.
    pub(super) fn is_pythons(&mut self, recording: &Recording, folding: &Folding, stack: StackId) -> bool {
        recording.has_python_in(stack) && {
            self.gather(recording, folding, stack);
            let innermost = self.roles.iter().find(|role| role.origin.is_some());
            innermost.is_some_and(|role| role.python.is_some() || role.in_python)
        }
    }

    fn gather(&mut self, recording: &Recording, folding: &Folding, stack: StackId) {
        let mut roles = std::mem::take(&mut self.roles);
        roles.clear();
        for id in recording.locations_of(stack) {
            roles.extend_from_slice(self.roles_at(recording, folding, id));
        }
        self.roles = roles;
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
                    Some(Origin::Script) => return None,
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

/// A module of the user's own runs under `import` too, but its lines are the user's.
fn is_import(roles: &[Role]) -> bool {
    roles.iter().take_while(|role| role.python != Some(Source::Script)).any(|role| role.imports)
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
    starts_up: bool,
    purpose: Purpose,
    /// `None` unless it is a Python frame.
    python: Option<Source>,
    imports: bool,
    /// It is CPython's own native code.
    in_python: bool,
    /// It is libffi's, which calls the C function that a script has named.
    calls_for_script: bool,
}

impl Role {
    fn of(frame: &Frame, folding: &Folding) -> Self {
        let module = frame.module.map_or("", |module| text::file_name(&module.path));
        // Without its type arguments, which may name anything.
        let function =
            frame.function.filter(|_| !frame.is_python()).map(crate::short_name).unwrap_or_default();
        let python = frame.is_python().then(|| Source::of(frame));
        let calls_for_script = module.starts_with("libffi") || function.starts_with("ffi_call");
        let named_like = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        let in_keeper = KEEPERS.iter().any(|keeper| module.starts_with(keeper));
        let handing_over = [(HANDED_OVER, 0)].into_iter().chain(HANDED_OVER_IF_MANY);
        Self {
            origin: match python {
                Some(Source::Script | Source::Snippet) => Some(Origin::Script),
                Some(_) if folding.is_claimed(frame) => Some(Origin::Script),
                Some(_) => Some(Origin::Installed),
                None if in_keeper => None,
                None => origin_of(frame, folding),
            },
            in_keeper,
            in_loader: module.starts_with("ld-linux") || module.starts_with("ld-2"),
            hands_over_from: handing_over
                .filter(|(parts, _)| in_keeper && named_like(parts))
                .map(|(_, least)| least)
                .next(),
            // A thread-local's accessor runs its caller's closure, which is often inlined into it.
            sets_up: named_like(ONE_TIME_SETUP) && !function.contains("LocalKey"),
            runs_once: named_like(ONCE),
            starts_up: START_UP.iter().any(|start| function.starts_with(start)),
            purpose: Purpose::of(&function),
            python,
            imports: python::is_importing(frame),
            in_python: installed::is_python(module),
            calls_for_script,
        }
    }
}

/// `None` for a frame that folds, unless it is a dependency's: that may have the user's code inlined into it.
fn origin_of(frame: &Frame, folding: &Folding) -> Option<Origin> {
    let rank = folding.rank_by_rules(frame);
    if rank > Rank::Allocator && folding.is_claimed(frame) {
        return Some(Origin::Own);
    }
    let is_installed = |path| matches!(installed::evidence(path, None), installed::Evidence::Installed);
    match rank {
        _ if rank < Rank::Dependency => None,
        _ if frame.module.is_none() => Some(Origin::Installed),
        Rank::Dependency if frame.module.is_some_and(|module| is_installed(&module.path)) => {
            Some(Origin::Installed)
        }
        Rank::Installed => Some(Origin::Installed),
        Rank::User => Some(Origin::Own),
        _ => Some(Origin::Likely),
    }
}
