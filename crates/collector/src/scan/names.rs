//! What a root is called: the variable that holds the pointer, or else a description.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use heaplapse_symbols::{Search, Variables};
use heaplapse_text as text;
use heaplapse_trace::procfs::Mapping;
use rustc_hash::FxHashMap;

use super::holders::Step;
use super::roots::Origin;
use super::snapshot::{Module, Thread};
use crate::options::Options;

/// Each keeps a descriptor or two.
const MAX_KNOWN_MODULES: usize = 32;

/// The variables of the modules that earlier scans have met, by their files' keys.
pub(crate) struct KnownVariables {
    search: Search,
    modules: FxHashMap<u64, Variables>,
}

impl KnownVariables {
    /// No server is asked for debug files: other processes may be waiting for their scans.
    pub(crate) fn new(options: &Options) -> Self {
        Self { search: Search::new(options.debug_dirs.clone(), None), modules: FxHashMap::default() }
    }
}

/// For one scan.
pub(crate) struct Namer<'a> {
    known: &'a mut KnownVariables,
    /// Those that the process has handed over, by the paths that its mappings show.
    files: FxHashMap<String, (u64, &'a Arc<File>)>,
    descriptions: FxHashMap<Origin, Rc<str>>,
}

impl<'a> Namer<'a> {
    pub(crate) fn new(known: &'a mut KnownVariables, files: &'a FxHashMap<u64, Arc<File>>) -> Self {
        let by_path = |(&key, file): (&u64, &'a Arc<File>)| {
            let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            Some((path.to_string_lossy().into_owned(), (key, file)))
        };
        Self { known, files: files.iter().filter_map(by_path).collect(), descriptions: FxHashMap::default() }
    }

    pub(super) fn name(
        &mut self,
        origin: Origin,
        place: u64,
        modules: &[Module],
        threads: &[Thread],
        mappings: &[Mapping],
    ) -> Step {
        if let Origin::OwnMapping(stack) = origin {
            return Step::Mapping(stack);
        }
        if let Origin::Module(index) = origin
            && let Some(name) = self.variable(&modules[index], place)
        {
            return Step::Root(name);
        }
        let describe = || match origin {
            Origin::Module(index) => format!("the data of {}", file_name(&modules[index].path)),
            Origin::Stack(index) => match &threads[index].name {
                None => "the main thread's stack".into(),
                Some(name) => format!("the stack of thread {name}"),
            },
            Origin::ThreadLocal => "thread-local storage".into(),
            Origin::EndedThread => "a thread that has ended".into(),
            Origin::ThreadArgument => "a thread's argument".into(),
            Origin::Named(index) if mappings[index].is_shared => "shared memory".into(),
            Origin::Named(index) => format!("a mapping of {}", file_name(&mappings[index].name)),
            Origin::Pool => "a pool's own memory".into(),
            Origin::Immortal => "the interpreter, which never frees it".into(),
            Origin::Loader => "the dynamic loader".into(),
            Origin::OlderBlocks => "a block from before the fork or attach".into(),
            Origin::OwnMapping(_) | Origin::Anonymous => "anonymous memory".into(),
        };
        Step::Root(Rc::clone(self.descriptions.entry(origin).or_insert_with(|| describe().into())))
    }

    fn variable(&mut self, module: &Module, place: u64) -> Option<Rc<str>> {
        let (&(key, file), KnownVariables { search, modules }) =
            (self.files.get(&module.path)?, &mut *self.known);
        if modules.len() == MAX_KNOWN_MODULES && !modules.contains_key(&key) {
            modules.clear();
        }
        let read = || Variables::read(Arc::clone(file), Path::new(&module.path), search);
        modules.entry(key).or_insert_with(read).at(place.wrapping_sub(module.bias))
    }
}

fn file_name(path: &str) -> &str {
    text::file_name(path.strip_suffix(" (deleted)").unwrap_or(path))
}
