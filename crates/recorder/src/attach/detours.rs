//! The allocator's functions that start with a jump to their hook, in a process that was attached to.
//!
//! `record` writes the jumps, and the trampolines by which the hooks reach the real functions.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heaplapse_shm::control::{DETOURED, Detours};

use crate::glibc::startup;
use crate::sys;

static DETOURS: Detours = Detours::new();

pub(super) fn address() -> u64 {
    sys::address_of(&DETOURS) as u64
}

/// Lists the functions that need a trampoline. Several names may stand for one.
pub(super) fn list() -> Option<()> {
    let modules = startup::get().filter(|modules| modules.is_recorder_late())?;
    if DETOURS.is_final.load(Relaxed) != 0 {
        return Some(());
    }
    for (name, row) in DETOURED.map(str::as_bytes).into_iter().zip(&DETOURS.rows) {
        if let Some((entry, bytes)) = modules.next_module(name).and_then(|module| module.find_sized(name))
            && let Some(hook) = modules.recorder().find(name)
            && DETOURS.rows.iter().all(|other| other.entry.load(Relaxed) != entry as u64)
        {
            row.bytes.store(bytes as u64, Relaxed);
            row.hook.store(hook as u64, Relaxed);
            row.entry.store(entry as u64, Relaxed);
        }
    }
    Some(())
}

/// From here on, hooks may keep what [`around`] gives.
pub(super) fn settle() {
    DETOURS.is_final.store(1, Release);
}

/// The way into a function that does not lead back to its hook.
pub(crate) fn around(entry: usize) -> usize {
    let row = DETOURS.rows.iter().find(|row| row.entry.load(Relaxed) == entry as u64);
    match row.map_or(0, |row| row.trampoline.load(Acquire)) {
        0 => entry,
        trampoline => trampoline as usize,
    }
}

/// Whether a block can be freed unseen, through a pointer to `free` or `realloc`.
pub(super) fn misses_frees() -> bool {
    let [free, realloc, ..] = &DETOURS.rows;
    [free, realloc].iter().any(|row| row.entry.load(Relaxed) != 0 && row.trampoline.load(Relaxed) == 0)
}
