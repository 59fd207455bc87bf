//! The lock that `dlopen` and `dlclose` hold from start to end.
//!
//! It is private, but lies just before the one that `dl_iterate_phdr` holds during its callback, and that
//! can be told by its owner.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::link_map::{Layout, LinkMap};
use super::{Module, startup};
use crate::arch::call;
use crate::sys;

/// `pthread_mutex_t`.
#[repr(C)]
struct Mutex {
    _state_and_count: [AtomicU32; 2],
    owner: AtomicU32,
    _users: AtomicU32,
    kind: AtomicU32,
    _rest: [AtomicU32; 5],
}

pub(crate) enum NoLock {
    Taken,
    NotFound,
}

/// While this lasts, no module is loaded, relocated or unloaded.
pub(crate) struct LoadLock {
    /// `None` in a program that cannot have threads, for which glibc before 2.34 takes no lock.
    mutex: Option<usize>,
    first: &'static LinkMap,
    layout: Layout,
}

impl LoadLock {
    /// The calling thread must not be inside the loader.
    pub(crate) fn try_take() -> Result<Self, NoLock> {
        let modules = startup::get().ok_or(NoLock::NotFound)?;
        let first = modules.rendezvous().and_then(|rendezvous| rendezvous.first).ok_or(NoLock::NotFound)?;
        let layout = Layout::learn(first, &modules.all()[0]).ok_or(NoLock::NotFound)?;
        let mutex = find(modules.loader());
        match mutex {
            Some(mutex) if !super::try_lock(mutex) => Err(NoLock::Taken),
            None if modules.next_module(b"pthread_create").is_some() => Err(NoLock::NotFound),
            _ => Ok(Self { mutex, first, layout }),
        }
    }

    /// Each with the address of its `link_map`.
    pub(crate) fn modules(&self) -> impl Iterator<Item = (usize, Module)> {
        self.first.onwards().map(|map| (sys::address_of(map), self.layout.module_of(map)))
    }
}

impl Drop for LoadLock {
    fn drop(&mut self) {
        self.mutex.into_iter().for_each(super::unlock);
    }
}

fn find(loader: &Module) -> Option<usize> {
    const RECURSIVE: u32 = 1;
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    if ADDRESS.load(Relaxed) == 0 {
        let ((start, bytes), tid) = (loader.find_sized(b"_rtld_global")?, sys::id(call::GETTID));
        let is_pair = |&address: &usize| {
            // SAFETY: it lies within the loader's variable, and any bytes are valid.
            let [wanted, held] = unsafe { &*(address as *const [Mutex; 2]) };
            [wanted, held].iter().all(|mutex| mutex.kind.load(Relaxed) == RECURSIVE)
                && held.owner.load(Relaxed) == tid
                && tid != 0
        };
        let places =
            (start..=start + bytes.checked_sub(size_of::<[Mutex; 2]>())?).step_by(size_of::<usize>());
        Module::each(|_| {
            ADDRESS.store(places.clone().find(is_pair).unwrap_or(0), Relaxed);
            true
        });
    }
    Some(ADDRESS.load(Relaxed)).filter(|&address| address != 0)
}
