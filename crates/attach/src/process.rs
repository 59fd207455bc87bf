//! What a process has loaded: glibc, its allocator, and maybe a recorder.

use std::ops::Range;

use heaplapse_inspect::preload;
use heaplapse_trace::procfs::{self, Mapping};
use heaplapse_trace::{Memory, SIGNAL_RETURN_CODE};

use crate::Error;
use crate::module::Module;

/// Modules before the C library, in a list that may be rubbish.
const MOST_MODULES: usize = 4096;

/// Whose code an address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Libc,
    /// The loader, the vDSO or a library with a `malloc`.
    Runtime,
    Recorder,
    Program,
}

pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) memory: Memory,
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) libc: Module,
    /// Before glibc 2.34, a part of the C library.
    libpthread: Option<Module>,
    pub(crate) recorder: Option<Module>,
    /// The loader's state, with its locks.
    pub(crate) loader_state: Range<u64>,
    runtime: Vec<Module>,
    /// Whether the program itself has a `malloc`, whose code can't be told from the rest.
    pub(crate) has_own_malloc: bool,
    /// Where the C library has the code for returning from a signal. There is at least one.
    pub(crate) signal_returns: Vec<u64>,
}

/// Its arguments, or the title that a server has put in their place.
pub fn command_of(tid: u32) -> Vec<Vec<u8>> {
    let text = std::fs::read(format!("/proc/{tid}/cmdline")).unwrap_or_default();
    // A title is followed by zeros or spaces.
    let length = text.iter().rposition(|byte| !b"\0 ".contains(byte)).map_or(0, |last| last + 1);
    text[..length].split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

fn file_name(mapping: &Mapping) -> &str {
    mapping.name.rsplit('/').next().unwrap_or_default()
}

fn module_named(is_it: impl Fn(&str) -> bool, mappings: &[Mapping], memory: &Memory) -> Option<Module> {
    let mut code = mappings.iter().filter(|mapping| mapping.is_executable && is_it(file_name(mapping)));
    code.find_map(|mapping| Module::at(mapping.range.start, mappings, memory))
}

fn find_recorder(mappings: &[Mapping], memory: &Memory) -> Option<Module> {
    module_named(|name| preload::is_recorders_mapping(name.as_bytes()), mappings, memory)
}

fn signal_return_in(module: &Module, memory: &Memory) -> Option<u64> {
    let code = module.code()?;
    let bytes = memory.bytes(code.start, (code.end - code.start) as usize).ok()?;
    Some(code.start + memchr::memmem::find(&bytes, SIGNAL_RETURN_CODE)? as u64)
}

impl Process {
    pub(crate) fn examine(pid: u32) -> Result<Self, Error> {
        let memory = Memory::open(pid)?;
        let tid = procfs::living_thread(pid)?;
        let mappings = procfs::mappings(tid)?;
        if mappings.iter().any(|mapping| preload::has_sanitizer(file_name(mapping).as_bytes())) {
            return Err(Error::Sanitizer);
        }
        let Some(loader) = module_named(|name| name.starts_with("ld-"), &mappings, &memory) else {
            // The kernel writes the vector last of all in an `exec`.
            return Err(match procfs::auxiliary(tid, libc::AT_BASE)? {
                None => Error::Starting,
                Some(0) => Error::Static,
                Some(_) => Error::Foreign,
            });
        };
        let find = |name| loader.find(name, &memory).ok_or(Error::Foreign);
        let (loader_state, rendezvous) = (find("_rtld_global")?, find("_r_debug")?);

        let mut modules = modules_of(rendezvous.start, &mappings, &memory).enumerate();
        let (recorder, mut runtime, mut has_own_malloc) =
            (find_recorder(&mappings, &memory), Vec::new(), false);
        let libc = loop {
            let (position, module) = modules.next().ok_or(Error::Starting)?;
            if module.find("gnu_get_libc_version", &memory).is_some() {
                break module;
            }
            match module.find("malloc", &memory) {
                Some(_) if position == 0 => has_own_malloc = true,
                Some(_) => runtime.push(module),
                None => {}
            }
        };
        drop(modules);
        runtime.extend(module_named(|name| name == "[vdso]", &mappings, &memory));
        runtime.push(loader);

        let libpthread = module_named(|name| name.starts_with("libpthread"), &mappings, &memory);
        let mut signal_returns = vec![signal_return_in(&libc, &memory).ok_or(Error::Foreign)?];
        signal_returns.extend(libpthread.as_ref().and_then(|module| signal_return_in(module, &memory)));
        Ok(Self {
            pid,
            memory,
            mappings,
            libc,
            libpthread,
            recorder,
            loader_state,
            runtime,
            has_own_malloc,
            signal_returns,
        })
    }

    /// Returns whether any code has come or gone.
    pub(crate) fn refresh(&mut self) -> Result<bool, Error> {
        let code = |mappings: &[Mapping]| -> Vec<_> {
            mappings.iter().filter(|it| it.is_executable).map(|it| (it.range.clone(), it.inode)).collect()
        };
        let mappings = procfs::mappings(procfs::living_thread(self.pid)?)?;
        if self.has_execed() {
            return Err(Error::Starting);
        }
        let has_changed = code(&mappings) != code(&self.mappings);
        self.mappings = mappings;
        if self.recorder.is_none() {
            self.recorder = find_recorder(&self.mappings, &self.memory);
        }
        Ok(has_changed)
    }

    /// Or has ended.
    pub(crate) fn has_execed(&self) -> bool {
        !procfs::living_thread(self.pid).is_ok_and(|tid| self.memory.is_of(tid))
    }

    pub(crate) fn owner_of(&self, address: u64) -> Owner {
        let is_in = |module: &Module| module.contains(address);
        if is_in(&self.libc) || self.libpthread.iter().any(is_in) {
            Owner::Libc
        } else if self.recorder.iter().any(is_in) {
            Owner::Recorder
        } else if self.runtime.iter().any(is_in) {
            Owner::Runtime
        } else {
            Owner::Program
        }
    }

    /// Whether some thread has one of the loader's locks, which are the recursive mutexes among its state.
    pub(crate) fn is_loader_busy(&self) -> bool {
        const RECURSIVE: u64 = 1;
        let is_taken = |mutex: &[u64]| {
            let [state, count] = [mutex[0] & 0xffff_ffff, mutex[0] >> 32];
            state <= 2 && (1..1000).contains(&count) && mutex[2] == RECURSIVE && mutex[3..] == [0, 0]
        };
        let Range { start, end } = self.loader_state;
        self.memory
            .words(start, (end - start) as usize / 8)
            .map_or(true, |words| words.windows(5).any(is_taken))
    }
}

/// In the order of lookup, by the list that the loader keeps for debuggers.
fn modules_of(rendezvous: u64, mappings: &[Mapping], memory: &Memory) -> impl Iterator<Item = Module> {
    const FIRST: u64 = 8;
    const DYNAMIC_SECTION: u64 = 16;
    const NEXT: u64 = 24;
    let field = |record: u64, offset| memory.word(record.wrapping_add(offset)).ok().filter(|&word| word != 0);
    let link_maps = std::iter::successors(field(rendezvous, FIRST), move |&map| field(map, NEXT));
    link_maps
        .take(MOST_MODULES)
        .map_while(move |map| Module::at(field(map, DYNAMIC_SECTION)?, mappings, memory))
}
