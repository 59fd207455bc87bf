//! Names frames on a thread beside the collecting loop, which never waits for it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use heaplapse_format::{LocationId, Module, ModuleId, Names, Record};
use heaplapse_symbols::{Debuginfod, ModuleSymbols, Root, STACK_BYTES, Search};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::probes::files::key_of;
use crate::warnings;

/// Modules that no process has any more stay loaded up to this number: a build runs the same few again.
const RELEASED_KEPT: usize = 16;
/// Above this much parsed DWARF in all, only the module in use keeps its own.
const MAX_CACHED_BYTES: usize = 40 << 20;
const POLL: Duration = Duration::from_millis(100);

/// A location, with the link-time address of a byte inside its call instruction.
pub(crate) type Request = (LocationId, ModuleId, u64);

enum Job {
    Load(ModuleId, Option<Arc<Root>>),
    Name(Vec<Request>),
    Release(ModuleId),
}

struct Arrival {
    module: Module,
    file: Option<Arc<File>>,
    /// The file's key when it came.
    key: Option<u64>,
}

/// The worker allocates nothing while it holds a lock, so it can stop for good at any allocation.
#[derive(Default)]
struct Shared {
    /// Modules wait here and not in the queue, so that a busy worker holds one descriptor for each.
    arrivals: Mutex<FxHashMap<ModuleId, Arrival>>,
    current_path: Mutex<String>,
    pending: AtomicUsize,
}

thread_local! {
    /// On a worker's thread, where it tells that it has run out of memory.
    static HAS_GIVEN_UP: Cell<Option<&'static AtomicBool>> = const { Cell::new(None) };
}

/// For a global allocator to call when it has no memory to give. On the thread that names frames, this
/// never returns, and the recording goes on without further names. On any other it does nothing.
pub fn give_up_if_naming() {
    if let Some(has_given_up) = HAS_GIVEN_UP.get() {
        has_given_up.store(true, Ordering::Release);
        loop {
            thread::sleep(Duration::MAX);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Symbolizer {
    jobs: Sender<Job>,
    shared: Arc<Shared>,
    /// Names and warnings. It disconnects when the worker has done its last job.
    found: Receiver<Record>,
    has_given_up: &'static AtomicBool,
}

impl Symbolizer {
    /// The worker inherits the caller's signal mask. It keeps the caller's priority too, because a
    /// user could not raise it again for [`Self::finish`].
    pub(crate) fn spawn(debug_dirs: Vec<PathBuf>) -> Self {
        let (jobs, queue) = mpsc::channel();
        let (results, found) = mpsc::channel();
        let has_given_up = &*Box::leak(Box::default());
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let work = move || {
            HAS_GIVEN_UP.set(Some(has_given_up));
            let mut worker = Worker::new(Search::new(debug_dirs, Debuginfod::from_env()), theirs, results);
            queue.into_iter().for_each(|job| worker.run(job));
            // Nobody need wait while the worker's memory is freed.
            drop(worker.results);
        };
        // If there is no thread, the requests stay pending and `finish` says so.
        let _detached = thread::Builder::new().name("symbolize".into()).stack_size(STACK_BYTES).spawn(work);
        Self { jobs, shared, found, has_given_up }
    }

    /// Without `file`, names can only come from a debug file that is found by build id.
    pub(crate) fn add_module(
        &self,
        id: ModuleId,
        module: Module,
        file: Option<Arc<File>>,
        root: Option<Arc<Root>>,
    ) {
        {
            let mut arrivals = lock(&self.shared.arrivals);
            if file.is_some() || !arrivals.contains_key(&id) {
                arrivals.insert(id, Arrival { key: file.as_deref().and_then(key_of), module, file });
            }
        }
        self.send(Job::Load(id, root));
    }

    pub(crate) fn request(&self, requests: Vec<Request>) {
        if !requests.is_empty() {
            self.shared.pending.fetch_add(requests.len(), Ordering::Relaxed);
            self.send(Job::Name(requests));
        }
    }

    /// No running process has the module. Earlier requests are still served.
    pub(crate) fn release(&self, id: ModuleId) {
        self.send(Job::Release(id));
    }

    /// The names and warnings that are ready.
    pub(crate) fn take(&mut self) -> Vec<Record> {
        self.found.try_iter().collect()
    }

    /// Whether names are still missing after waiting this long.
    pub(crate) fn is_busy_for(&self, patience: Duration) -> bool {
        let (start, is_busy) = (Instant::now(), || self.shared.pending.load(Ordering::Acquire) > 0);
        while is_busy() && start.elapsed() < patience {
            std::thread::sleep(Duration::from_micros(250));
        }
        is_busy()
    }

    /// Waits for the remaining names. `keep_waiting` is told how many they are, and the module in hand.
    pub(crate) fn finish(self, mut keep_waiting: impl FnMut(usize, &str) -> bool) -> Vec<Record> {
        let Self { jobs, shared, found, has_given_up } = self;
        drop(jobs);
        let (mut records, mut asked) = (Vec::new(), Instant::now());
        while !has_given_up.load(Ordering::Acquire) {
            match found.recv_timeout(POLL) {
                Ok(record) => records.push(record),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if asked.elapsed() >= POLL {
                asked = Instant::now();
                let path = lock(&shared.current_path).clone();
                if !keep_waiting(shared.pending.load(Ordering::Relaxed), &path) {
                    break;
                }
            }
        }
        let pending = shared.pending.load(Ordering::Acquire);
        records.extend(found.try_iter());
        if pending > 0 {
            records.push(Record::Warning(warnings::naming_cut_short(
                pending,
                has_given_up.load(Ordering::Acquire),
            )));
        }
        records
    }

    fn send(&self, job: Job) {
        let _worker_is_gone = self.jobs.send(job);
    }
}

struct Worker {
    search: Search,
    shared: Arc<Shared>,
    results: Sender<Record>,
    modules: FxHashMap<ModuleId, ModuleSymbols>,
    /// Oldest first.
    released: VecDeque<ModuleId>,
    warned: FxHashSet<ModuleId>,
}

impl Worker {
    fn new(search: Search, shared: Arc<Shared>, results: Sender<Record>) -> Self {
        Self {
            search,
            shared,
            results,
            modules: FxHashMap::default(),
            released: VecDeque::new(),
            warned: FxHashSet::default(),
        }
    }

    fn run(&mut self, job: Job) {
        match job {
            Job::Load(id, root) => {
                self.load(id);
                self.modules.entry(id).and_modify(|module| module.set_root(root));
            }
            Job::Name(mut requests) => {
                // In this order each compilation unit is parsed once, even if caches are dropped.
                requests.sort_unstable_by_key(|&(_, module, address)| (module, address));
                requests.chunk_by(|a, b| a.1 == b.1).for_each(|requests| self.name(requests[0].1, requests));
            }
            Job::Release(id) => {
                // A root that is held keeps a container's file systems mounted.
                self.modules.entry(id).and_modify(|module| module.set_root(None));
                self.released.retain(|&other| other != id);
                self.released.push_back(id);
                for oldest in self.released.drain(..self.released.len().saturating_sub(RELEASED_KEPT)) {
                    self.modules.remove(&oldest);
                }
            }
        }
    }

    fn load(&mut self, id: ModuleId) {
        self.released.retain(|&other| other != id);
        let arrival = lock(&self.shared.arrivals).remove(&id);
        if let Some(Arrival { module, file, key }) = arrival {
            let loaded = self.modules.get(&id);
            if !loaded.is_some_and(|loaded| loaded.has_file() || file.is_none()) {
                // From here on the symbols notice by themselves when their file is overwritten.
                let mut symbols = ModuleSymbols::new(module.clone(), file.clone());
                if file.as_deref().and_then(key_of) != key {
                    symbols = ModuleSymbols::new(module, None);
                }
                self.modules.insert(id, symbols);
            }
        }
    }

    fn name(&mut self, id: ModuleId, requests: &[Request]) {
        if self.modules.values().map(ModuleSymbols::cached_bytes).sum::<usize>() > MAX_CACHED_BYTES {
            self.modules.iter_mut().filter(|(other, _)| **other != id).for_each(|(_, it)| it.drop_cache());
        }
        let Some(module) = self.modules.get_mut(&id) else { return };
        let path = module.path().to_owned();
        *lock(&self.shared.current_path) = path;
        for &(location, _, address) in requests {
            let symbols = module.symbols(address, &self.search);
            let is_nameless = symbols.iter().all(|symbol| symbol.function.is_none()) && module.needs_names();
            let warning = (is_nameless && self.warned.insert(id)).then(|| module.warning(&self.search));
            let names = (!symbols.is_empty()).then_some(Names { location, symbols });
            let records = names.map(Record::Names).into_iter().chain(warning.map(Record::Warning));
            records.for_each(|record| _ = self.results.send(record));
            self.shared.pending.fetch_sub(1, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    /// Builds a program whose only function, `only`, is at this address.
    const ONLY: u64 = 0x50_0000;

    fn program(folder: &Path) -> Module {
        std::fs::write(folder.join("a.c"), "void only(void) {}").unwrap();
        let flags = ["-nostdlib", "-no-pie", "-Wl,-e,only,-Ttext=0x500000", "a.c"];
        assert!(Command::new("cc").args(flags).current_dir(folder).status().unwrap().success());
        Module { path: folder.join("a.out").to_str().unwrap().into(), build_id: Vec::new() }
    }

    #[test]
    fn a_module_that_is_deleted_and_released_is_still_named() {
        let folder = tempfile::tempdir().unwrap();
        let symbolizer = Symbolizer::spawn(Vec::new());
        let module = program(folder.path());
        let file = File::open(&module.path).unwrap();
        symbolizer.add_module(ModuleId(0), module, Some(Arc::new(file)), None);
        drop(folder);
        symbolizer.request(vec![(LocationId(7), ModuleId(0), ONLY)]);
        symbolizer.release(ModuleId(0));
        let records = symbolizer.finish(|_, _| true);
        let [Record::Names(names)] = &records[..] else { panic!("{records:?}") };
        assert_eq!((names.location, names.symbols[0].function.as_deref()), (LocationId(7), Some("only")));
    }

    #[test]
    fn a_worker_that_has_run_out_of_memory_is_not_waited_for() {
        let ((jobs, _queue), (_results, found)) = (mpsc::channel(), mpsc::channel());
        let has_given_up = &*Box::leak(Box::default());
        let symbolizer = Symbolizer { jobs, shared: Arc::default(), found, has_given_up };
        symbolizer.request(vec![(LocationId(0), ModuleId(0), ONLY)]);
        give_up_if_naming();
        thread::spawn(move || {
            HAS_GIVEN_UP.set(Some(has_given_up));
            give_up_if_naming();
        });
        let records = symbolizer.finish(|_, _| true);
        assert_eq!(records, [Record::Warning(warnings::naming_cut_short(1, true))]);
    }

    #[test]
    fn a_module_is_warned_about_once_and_only_for_nameless_frames() {
        let symbolizer = Symbolizer::spawn(Vec::new());
        for (id, path) in [(0, "/gone/used.so"), (1, "/gone/unused.so"), (0, "/gone/used.so")] {
            symbolizer.add_module(
                ModuleId(id),
                Module { path: path.into(), build_id: vec![1, 2] },
                None,
                None,
            );
            symbolizer.request(vec![(LocationId(id), ModuleId(0), 0x1000)]);
        }
        let records = symbolizer.finish(|_, _| true);
        let [Record::Warning(warning)] = &records[..] else { panic!("{records:?}") };
        assert_eq!(warning.kind, "no-symbols");
        assert!(warning.message.contains("/gone/used.so") && warning.message.contains("--debug-dir"));
    }
}
