//! From a hook's caller to its site.
//!
//! A hot site is found in the [`trie`] by a run of loads and compares. Any other is found by a
//! [`walk`] with cached rules, and a hash of the frames that it gives.

mod cfi;
mod check;
mod expression;
mod guard;
mod reader;
mod rules;
mod trace;
mod trie;
mod walk;

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::flag;
use heaplapse_shm::note::Note;
use heaplapse_shm::session::option;
use heaplapse_shm::slot::{EMPTY_SITE, FIRST_SITE, MAX_SITES, MERGED_SITE};

pub(crate) use self::guard::Guard;
pub(crate) use self::trace::{Ending, Registers, trace};
use self::trie::Trie;
use self::walk::Walker;
use crate::arch::Caller;
use crate::collections::{List, Table};
use crate::config::Config;
use crate::glibc::loaded;
use crate::heap::INLINE_BUCKETS;
use crate::hint::rare;
use crate::journal::Journal;
use crate::memory;
use crate::process::{self, LOCAL};

/// A site goes into the trie after this many walks: learning it costs about two more.
const WALKS_BEFORE_LEARNING: u32 = 6;

/// One whole stack, as one lane knows it.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Site {
    /// The present thread's cell for each small size bucket, or 0.
    pub(crate) cells: [u32; INLINE_BUCKETS],
    pub(crate) number: u32,
    walks: u32,
    /// The half of the stack's 128-bit hash that is not its key.
    fingerprint: u64,
}

pub(crate) struct Sites {
    made: AtomicU32,
}

impl Sites {
    pub(crate) const fn new() -> Self {
        Self { made: AtomicU32::new(0) }
    }
}

#[repr(C)]
pub(crate) struct Stacks {
    /// The one site of the modes that take no stacks.
    only: Option<NonNull<Site>>,
    trie: Trie,
    walker: Walker,
    sites: Table<NonNull<Site>>,
    /// Sites are cut from a run of them, which spares the arena's atomics.
    unused: &'static mut [Site],
    merged: NonNull<Site>,
    max_sites: u32,
    /// The frames of the site that was defined last, which the next one builds on.
    previous: List<u32>,
    generation: u64,
    /// Looks for hooks among the callers. The frames that it passes are in no site.
    scout: Walker,
}

impl Stacks {
    pub(crate) fn new(config: &Config) -> Option<Self> {
        let fixed = |number| memory::keep(Site { number, ..Site::default() }).map(NonNull::from);
        Some(Self {
            only: if config.wants(option::STACKS) { None } else { Some(fixed(EMPTY_SITE)?) },
            trie: Trie::new(),
            walker: Walker::default(),
            sites: Table::default(),
            unused: &mut [],
            merged: fixed(MERGED_SITE)?,
            max_sites: config.session.max_stacks.min(MAX_SITES / 2),
            previous: List::default(),
            generation: loaded::generation(),
            scout: Walker::scout(),
        })
    }

    #[inline(always)]
    pub(crate) fn site(&mut self, caller: Caller, journal: &mut Journal) -> Option<NonNull<Site>> {
        self.known_site(caller).or_else(|| self.walk(caller.pc, caller.sp, caller.bp, journal))
    }

    #[inline(always)]
    pub(crate) fn known_site(&self, caller: Caller) -> Option<NonNull<Site>> {
        if self.only.is_some() {
            rare();
            return self.only;
        }
        self.trie.find(caller)
    }

    /// Takes the caller in pieces, which keeps it in registers on the fast path.
    #[inline(never)]
    fn walk(&mut self, pc: usize, sp: usize, bp: usize, journal: &mut Journal) -> Option<NonNull<Site>> {
        let caller = Caller { pc, sp, bp };
        let hash = self.walker.walk(caller, journal)?;
        let mut key = hash.key();
        let mut site = loop {
            match self.sites.get(key) {
                // SAFETY: sites are permanent and this lane's own.
                Some(site) if unsafe { site.as_ref() }.fingerprint == hash.fingerprint() => break site,
                Some(_) => key = key.wrapping_add(2),
                None => break self.define(key, hash.fingerprint(), journal)?,
            }
        };
        // SAFETY: as above.
        let walks = unsafe { &mut site.as_mut().walks };
        *walks += 1;
        if *walks >= WALKS_BEFORE_LEARNING {
            // The same site can be reached with many stack pointers, and each must earn its place.
            *walks = 0;
            if let Some(reads) = self.walker.reads(caller, journal) {
                self.trie.insert(caller, reads, site);
            }
        }
        Some(site)
    }

    fn define(&mut self, key: u64, fingerprint: u64, journal: &mut Journal) -> Option<NonNull<Site>> {
        if LOCAL.sites.made.load(Relaxed) >= self.max_sites || LOCAL.cells.is_crowded() {
            process::raise(flag::STACKS_MERGED);
            return Some(self.merged);
        }
        let number = FIRST_SITE + LOCAL.sites.made.fetch_add(1, Relaxed);
        let frames = self.walker.frames();
        let kept = frames.iter().rev().zip(self.previous.iter()).take_while(|(new, old)| new == old).count();
        let fresh = &frames[..frames.len() - kept];
        // SAFETY: any `u32` is four valid bytes.
        let bytes = unsafe { core::slice::from_raw_parts(fresh.as_ptr().cast(), size_of_val(fresh)) };
        journal.note(Note::Site { site: number.into(), kept: kept as u64, frames: bytes })?;
        self.previous.truncate(kept);
        fresh.iter().rev().try_for_each(|&frame| self.previous.push(frame))?;

        if self.unused.is_empty() {
            let count = self.sites.len().clamp(8, 256);
            let start = memory::permanent(count * size_of::<Site>())?;
            // SAFETY: the memory is fresh, permanent and aligned, and zeros are a valid site.
            self.unused = unsafe { core::slice::from_raw_parts_mut(start.as_ptr().cast(), count) };
        }
        let site = self.unused.split_off_first_mut()?;
        (site.number, site.fingerprint) = (number, fingerprint);
        let site = NonNull::from(site);
        self.sites.insert(key, site).map(|()| site)
    }

    /// Other code may now be where an unloaded module was.
    pub(crate) fn forget_unloaded_code(&mut self) {
        let generation = loaded::generation();
        if core::mem::replace(&mut self.generation, generation) != generation {
            self.trie.clear();
            self.walker.forget_code();
            self.scout.forget_code();
        }
    }

    /// Whether `caller` runs beneath a hook whose own caller's stack pointer and return address are
    /// wanted. `None` where a signal's frame or any other that takes [`trace()`] comes first.
    pub(crate) fn has_hook_among_callers(
        &mut self,
        caller: Caller,
        journal: &mut Journal,
        is_wanted: &dyn Fn(usize, usize) -> bool,
    ) -> Option<bool> {
        self.scout.find_hook(caller, journal, is_wanted)
    }

    pub(crate) fn guard(&mut self) -> &mut Guard {
        &mut self.walker.guard
    }

    pub(crate) fn change_thread(&mut self, stack_bytes: Option<usize>) {
        self.walker.guard = Guard::new(stack_bytes);
        self.scout.guard = Guard::new(stack_bytes);
    }
}
