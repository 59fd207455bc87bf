//! From a hook's caller to its site.
//!
//! A hot site is found in the [`trie`] by a run of loads and compares. Any other is found by a
//! [`walk`] with cached rules, and a hash of the frames that it gives. Where Python runs, the two are [`mixed`].

mod calls;
mod cfi;
mod check;
mod expression;
mod guard;
mod mixed;
mod reader;
mod recent;
mod rules;
mod sites;
mod trace;
mod trie;
mod walk;

use core::ptr::NonNull;

use heaplapse_shm::session::option;
use heaplapse_shm::slot::EMPTY_SITE;

pub(crate) use self::guard::Guard;
use self::mixed::Mixer;
use self::sites::KnownSites;
pub(crate) use self::sites::{HotSite, Site, Sites, StackHash, has_no_room_for_sites};
pub(crate) use self::trace::{Ending, Registers, registers_of_program, trace};
use self::trie::Trie;
use self::walk::Walker;
use crate::arch::Caller;
use crate::config::Config;
use crate::glibc::loaded;
use crate::journal::Journal;
use crate::{memory, python};

/// A site goes into the trie after this many walks: learning it costs about two more.
const WALKS_BEFORE_LEARNING: u32 = 6;

#[repr(C)]
pub(crate) struct Stacks {
    /// The one site of the modes that take no stacks, whose trie stays empty.
    only: Option<NonNull<HotSite>>,
    /// It has no stack that an interpreter is on, since native frames don't tell those apart.
    trie: Trie<HotSite>,
    mixer: Option<&'static mut Mixer>,
    walker: Walker,
    sites: KnownSites,
    generation: u64,
    /// Looks for hooks among the callers. The frames that it passes are in no site.
    scout: Walker,
}

impl Stacks {
    pub(crate) fn new(config: &Config) -> Option<Self> {
        let only = if config.wants(option::STACKS) {
            None
        } else {
            Some(NonNull::from(memory::keep(HotSite::new(Site::fixed(EMPTY_SITE)?))?))
        };
        Some(Self {
            only,
            trie: Trie::new()?,
            mixer: None,
            walker: Walker::default(),
            sites: KnownSites::new()?,
            generation: loaded::generation(),
            scout: Walker::scout(),
        })
    }

    /// The site of any call, with the thread's Python frames if it has some.
    #[inline(always)]
    pub(crate) fn site(&mut self, caller: Caller, journal: &mut Journal) -> Option<NonNull<Site>> {
        self.known_site(caller).or_else(|| self.walk(caller.pc, caller.sp, caller.bp, journal))
    }

    /// [`Self::site`], cut at a signal's frame or any other that takes [`trace()`]. That is too slow for a
    /// call that handlers make: under a fast timer, the program would never get on.
    pub(crate) fn brief_site(&mut self, caller: Caller, journal: &mut Journal) -> Option<NonNull<Site>> {
        self.walker.is_brief = true;
        let site = self.walk(caller.pc, caller.sp, caller.bp, journal);
        self.walker.is_brief = false;
        site
    }

    #[inline(always)]
    pub(crate) fn known_site(&self, caller: Caller) -> Option<NonNull<Site>> {
        // SAFETY: the trie has just given it.
        self.hot_site(caller).map(|hot| unsafe { hot.as_ref() }.site)
    }

    /// It lasts until the lane next walks, or catches up.
    #[inline(always)]
    pub(crate) fn hot_site(&self, caller: Caller) -> Option<NonNull<HotSite>> {
        self.trie.find_or(caller, &self.only)
    }

    /// Takes the caller in pieces, which keeps it in registers on the fast path.
    #[inline(never)]
    fn walk(&mut self, pc: usize, sp: usize, bp: usize, journal: &mut Journal) -> Option<NonNull<Site>> {
        let caller = Caller { pc, sp, bp };
        if python::get().is_none() {
            let hash = self.walker.walk(caller, journal)?;
            // The walk may be the one that meets the interpreter.
            if python::get().is_none() {
                return self.learn(hash, caller, journal);
            }
        }
        self.mixed_site(python::get()?, None, caller, journal)
    }

    /// The site of the stack that was just walked.
    #[inline(always)]
    fn walked_site(&mut self, hash: StackHash, journal: &mut Journal) -> Option<NonNull<Site>> {
        self.sites
            .find(hash)
            .map_or_else(|hash| self.sites.define(hash, &[], self.walker.frames(), journal), Some)
    }

    /// The same, and in time it goes into the trie.
    #[inline(always)]
    fn learn(&mut self, hash: StackHash, caller: Caller, journal: &mut Journal) -> Option<NonNull<Site>> {
        let mut site = self.walked_site(hash, journal)?;
        // SAFETY: sites are permanent and this lane's own.
        let walks = unsafe { &mut site.as_mut().walks };
        *walks += 1;
        if *walks >= WALKS_BEFORE_LEARNING {
            // The same site can be reached with many stack pointers, and each must earn its place.
            *walks = 0;
            if let Some(reads) = self.walker.reads(caller, &(0..0), journal) {
                self.trie.insert(caller, reads, HotSite::new(site));
            }
        }
        Some(site)
    }

    /// Other code may now be where an unloaded module was.
    pub(crate) fn forget_unloaded_code(&mut self) {
        let generation = loaded::generation();
        if core::mem::replace(&mut self.generation, generation) != generation {
            self.trie.clear();
            self.walker.forget_code();
            self.scout.forget_code();
            if let Some(mixer) = &mut self.mixer {
                mixer.forget_code();
            }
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
        if let Some(mixer) = &mut self.mixer {
            mixer.change_thread();
        }
    }
}
