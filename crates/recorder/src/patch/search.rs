//! Has the collector search a module for allocators, and patches them before any of their code runs.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::{ProcessHeader, flag};
use heaplapse_shm::note::Note;
use heaplapse_shm::patch::{MAX_PLAN_BYTES, Outcome};
use heaplapse_shm::session::option;

use crate::ask::{self, Patience};
use crate::glibc::{self, Module, loaded, startup};
use crate::{config, memory};

/// The answer takes a few milliseconds, unless a large file has to come from a slow disk.
const PATIENCE: Patience = Patience { to_be_heard_ms: 2000, for_answer_ms: 3000 };
/// After the collector has kept one module waiting in vain, the next ones don't wait for this long.
const IMPATIENT_NS: u64 = 30_000_000_000;

static IMPATIENT_UNTIL_NS: AtomicU64 = AtomicU64::new(0);

/// The modules that the program started with.
///
/// # Safety
/// The process must have one thread, and be in no signal handler.
pub(crate) unsafe fn startup_modules(header: &ProcessHeader) -> Option<()> {
    for module in startup::get()?.all() {
        // SAFETY: a thread that is inside one of its functions has left the first bytes by a call.
        unsafe { search(module, header) };
    }
    Some(())
}

/// Returns whether anything was patched.
///
/// # Safety
/// No thread may be within the first bytes of any of the module's functions.
pub(crate) unsafe fn search(module: &Module, header: &ProcessHeader) -> bool {
    if !is_worth_searching(module) {
        return false;
    }
    // SAFETY: the caller's promise.
    if unsafe { ask_and_patch(module) }.is_none() {
        header.flags.fetch_or(flag::ALLOCATORS_UNSEARCHED, Relaxed);
    }
    header.flags.fetch_or(super::amend(0), Relaxed);
    super::is_in_module(module.bias)
}

/// The module whose `malloc` the hooks call is not.
pub(crate) fn is_worth_searching(module: &Module) -> bool {
    let mut hooked = startup::get().into_iter().flat_map(|it| [it.recorder(), it.libc(), it.allocator()]);
    !hooked.any(|known| known.symbols.is_same_module(&module.symbols)) && may_have_allocator(module)
}

/// Every allocator gives pages back to the kernel, and has to know when a thread ends. Few others do both.
fn may_have_allocator(module: &Module) -> bool {
    module.symbols.imports_all(&[b"madvise", b"pthread_key_create"])
}

/// `None` where the collector knows nothing of the module.
///
/// # Safety
/// As for [`search`].
#[cold]
unsafe fn ask_and_patch(module: &Module) -> Option<()> {
    let (file, key) = loaded::open_file_of(module)?;
    let question = [Note::File { key }, Note::FindAllocators { key }];
    let report = |index: u64, outcome: Outcome| Note::Patched { key, index, outcome: outcome as u64 };
    if !config::wants(option::PATCH) {
        return ask::tell(&question, &[file.0]).then_some(());
    }
    let patch = |buffer: &mut [u8]| {
        let Some(plan) = ask::ask(&question, &[file.0], PATIENCE, buffer) else {
            IMPATIENT_UNTIL_NS.store(glibc::now_ns() + IMPATIENT_NS, Relaxed);
            return None;
        };
        let mut index = 0;
        super::prepare(module, plan, |prepared| {
            // SAFETY: the caller's promise.
            let outcome =
                prepared.map_or_else(|refusal| refusal, |ready| unsafe { ready.write_jumps(module) });
            ask::tell(&[report(index, outcome)], &[]);
            index += 1;
        });
        Some(())
    };
    if glibc::now_ns() >= IMPATIENT_UNTIL_NS.load(Relaxed)
        && memory::with_buffer(MAX_PLAN_BYTES, patch)?.is_some()
    {
        return Some(());
    }
    ask::tell(&[Note::File { key }, report(0, Outcome::Late)], &[file.0]).then_some(())
}
