//! Finds the allocators that are linked into a module, where they bypass the hooks.
//!
//! By its symbols, an allocator is [found](find) and a [plan] is made for patching it. Where there are none, it
//! can only be known by its [traces].

mod families;
mod find;
mod plan;
mod traces;
mod x86_64;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use heaplapse_shm::patch::MAX_PLAN_BYTES;
use heaplapse_symbols::{Binary, Root, Search};
use heaplapse_text as text;
use rustc_hash::FxHashMap;

use self::families::FAMILIES;
pub use self::x86_64::move_entry;
use crate::ids::Pid;

/// Why a function is not patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    TooShort,
    JumpedInto,
    Immovable,
    Unreadable,
    Ambiguous,
    Relocated,
}

pub(crate) struct Refusal {
    pub(crate) function: String,
    pub(crate) doubt: Doubt,
}

pub(crate) struct Allocator {
    pub(crate) name: &'static str,
    pub(crate) refusal: Option<Refusal>,
}

/// What one module has.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) path: PathBuf,
    pub(crate) allocators: Vec<Allocator>,
    /// The recorder's part, for the allocators that have no refusal.
    pub(crate) notes: Vec<u8>,
    pub(crate) is_stripped: bool,
}

impl Plan {
    pub(crate) fn module_name(&self) -> String {
        let name = text::from_bytes(self.path.file_name().map_or(b"a module", OsStr::as_encoded_bytes));
        text::shorten(&name, 60).into_owned()
    }

    /// The names of the allocators that [`Self::notes`] has, in order.
    pub(crate) fn planned(&self) -> impl Iterator<Item = &'static str> {
        self.allocators.iter().filter(|found| found.refusal.is_none()).map(|found| found.name)
    }
}

/// What was found in each module, by its file's key.
pub(crate) struct Allocators {
    /// It asks no server, since the program waits.
    search: Search,
    plans: FxHashMap<u64, Rc<Plan>>,
    /// A plan changes code, and whoever asks chooses the file and the debug files. So no user is given another's.
    plans_by_user: FxHashMap<(u64, Option<u32>), Rc<Plan>>,
    traces: FxHashMap<u64, Option<&'static str>>,
    rust: FxHashMap<u64, bool>,
}

/// The name of the allocator that is the innermost frame of a site.
pub(crate) fn name_of(frame: u32) -> Option<&'static str> {
    FAMILIES.iter().find(|family| family.frame == frame).map(|family| family.name)
}

impl Allocators {
    pub(crate) fn new(debug_dirs: Vec<PathBuf>) -> Self {
        let (plans, plans_by_user, traces, rust) = Default::default();
        Self { search: Search::new(debug_dirs, None), plans, plans_by_user, traces, rust }
    }

    /// Debug files are also looked for as `pid` sees the files. `None` if that would take the `file`, and there is none.
    pub(crate) fn plan(
        &mut self,
        key: u64,
        file: Option<&Arc<File>>,
        pid: Pid,
        user: Option<u32>,
    ) -> Option<Rc<Plan>> {
        if let Some(plan) = self.plans_by_user.get(&(key, user)) {
            return Some(Rc::clone(plan));
        }
        let path = super::files::path_of(file?).unwrap_or_default();
        let plan = make_plan(file?, &path, &self.search, Root::of_process(pid.get()).as_deref());
        let plan = Rc::new(Plan { path, ..plan.unwrap_or_default() });
        self.plans.insert(key, Rc::clone(&plan));
        self.plans_by_user.insert((key, user), Rc::clone(&plan));
        Some(plan)
    }

    /// The linked-in allocators of a module that [`Self::plan`] has been asked for.
    pub(crate) fn known(&self, key: u64) -> Option<Rc<Plan>> {
        self.plans.get(&key).cloned()
    }

    /// An allocator that the module has by its messages.
    pub(crate) fn traced_in(&mut self, key: u64, module: &File) -> Option<&'static str> {
        *self.traces.entry(key).or_insert_with(|| traces::allocator_in(module))
    }

    /// Whether it is a Rust program with a `#[global_allocator]`, which may yet call `malloc`.
    pub(crate) fn has_rust_allocator(&mut self, key: u64, program: &File) -> bool {
        *self.rust.entry(key).or_insert_with(|| traces::replaces_rust_allocator(program) == Some(true))
    }
}

fn make_plan(file: &Arc<File>, path: &Path, search: &Search, root: Option<&Root>) -> Option<Plan> {
    let binary = Binary::open(Arc::clone(file), path)?;
    let definitions = binary.definitions(search, root, &families::may_matter);
    let mut plan = Plan { is_stripped: !definitions.has_locals, ..Plan::default() };
    for found in find::allocators(&definitions) {
        let refusal = plan::notes_for(&found, &binary).map(|notes| plan.notes.extend(notes)).err();
        plan.allocators.push(Allocator { name: found.family.name, refusal });
    }
    // It would take half a dozen copies of mimalloc.
    (plan.notes.len() <= MAX_PLAN_BYTES).then_some(plan)
}
