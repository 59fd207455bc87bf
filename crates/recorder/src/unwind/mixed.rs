//! Sites in a process that runs Python: a thread's Python frames, mixed with a *part* of its native ones.
//!
//! The part ends at the innermost call of the evaluator, or is the whole stack with `--python native`. It is
//! found as a native site is, by a trie or a walk, and comes first: it shows whether the thread is inside the
//! interpreter at all, and not in a signal handler that has caught that half way through changing its frames.

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::note::{CUT_FRAME, GENERATED_FRAME, MAX_FRAMES, PYTHON_CUT_FRAME};
use heaplapse_shm::session::option;

use super::cfi::Cfa;
use super::recent::Recent;
use super::sites::KnownSites;
use super::trie::Trie;
use super::walk::{Place, Walker};
use super::{HotSite, Site, StackHash, Stacks, WALKS_BEFORE_LEARNING, rules};
use crate::arch::Caller;
use crate::collections::{List, Table};
use crate::glibc::loaded;
use crate::journal::Journal;
use crate::python::{self, Interpreter, Run, Thread};
use crate::{config, memory};

struct Part {
    /// The hash of those of its frames that show, or `None` for no frames.
    shown: Option<u64>,
    /// Otherwise the stack is cut, and may have Python frames further out.
    has_interpreter: bool,
    /// Whether the walk left frames out.
    is_partial: bool,
    walks: u32,
    /// The site where the thread has no Python frames, once that has happened to a whole stack.
    alone: Option<NonNull<Site>>,
}

/// What a lane keeps once it has met the interpreter.
pub(super) struct Mixer {
    python: python::Frames,
    /// Sites of the Python frames alone.
    recent: Recent,
    shows_all: bool,
    trie: Trie<NonNull<Part>>,
    parts: Table<NonNull<Part>>,
    evaluator: Evaluator,
    /// Innermost first.
    frames: List<u32>,
}

impl Stacks {
    /// The usual case of [`Self::object_site`]. It lasts until the lane next looks for a site.
    #[inline(always)]
    pub(crate) fn hot_object_site(&self, python: &Interpreter, thread: Thread) -> Option<NonNull<HotSite>> {
        let Some(mixer) = self.mixer.as_deref() else { return self.only };
        mixer.python.recall(thread, python, |spot| mixer.recent.find(spot))
    }

    /// The site of an object, which shows native frames only on request, or where no Python code runs.
    #[inline(never)]
    pub(crate) fn object_site(
        &mut self,
        python: &Interpreter,
        thread: Option<Thread>,
        caller: Caller,
        journal: &mut Journal,
    ) -> Option<NonNull<Site>> {
        if let Some(only) = self.only {
            // SAFETY: it is permanent.
            return Some(unsafe { only.as_ref() }.site);
        }
        if self.mixer.is_none() {
            self.mixer = Some(Mixer::new()?);
        }
        let mixer = self.mixer.as_deref_mut()?;
        if let Some(thread) = thread
            && !mixer.shows_all
        {
            mixer.python.read_active(thread, python, journal)?;
            if !mixer.python.numbers().is_empty() {
                let site = match self.sites.find(mixer.python.hash().finish()) {
                    Ok(site) => site,
                    Err(hash) => {
                        mixer.frames.clear();
                        // Most sites of an import are never seen again.
                        return mixer.define(hash, &mut self.sites, journal);
                    }
                };
                if let Some(spot) = mixer.python.spot() {
                    mixer.recent.keep(spot, site);
                }
                return Some(site);
            }
        }
        self.mixed_site(python, thread, caller, journal)
    }

    /// `active` is the thread's state, where it is known to have the GIL.
    #[inline(never)]
    pub(super) fn mixed_site(
        &mut self,
        python: &Interpreter,
        active: Option<Thread>,
        caller: Caller,
        journal: &mut Journal,
    ) -> Option<NonNull<Site>> {
        if self.mixer.is_none() {
            self.mixer = Some(Mixer::new()?);
        }
        let mixer = self.mixer.as_deref_mut()?;
        let stop = if mixer.shows_all { 0..0 } else { python.evaluator.clone() };
        let (mut part, walked) = match mixer.trie.find(caller) {
            // SAFETY: the trie has just given it.
            Some(leaf) => (unsafe { leaf.read() }, None),
            None => match self.walker.walk_until(caller, &stop, journal)? {
                None => return self.native_site(caller, journal),
                Some(hash) if is_plain(&self.walker, python) => return self.learn(hash, caller, journal),
                Some(hash) => {
                    (mixer.part(hash, python, &stop, caller, &mut self.walker, journal)?, Some(hash))
                }
            },
        };
        // SAFETY: parts are permanent and this lane's own.
        let part = unsafe { part.as_mut() };

        let reading = match active {
            Some(thread) => mixer.python.read_active(thread, python, journal).map(|()| None),
            None => mixer.python.read(python, part.has_interpreter, journal).map(Some),
        };
        if reading.is_none() || mixer.python.numbers().is_empty() {
            drop(reading);
            let walked = walked.filter(|_| !part.is_partial);
            let site = part.alone.or_else(|| self.site_without_python(python, walked, caller, journal));
            if !part.is_partial {
                part.alone = site;
            }
            return site;
        }
        let hash = part.shown.into_iter().fold(mixer.python.hash(), python::Hash::then);
        let hash = match self.sites.find(hash.finish()) {
            Ok(site) => return Some(site),
            Err(hash) => hash,
        };
        if walked.is_none() {
            self.walker.walk_until(caller, &stop, journal)?;
        }
        if mixer.shows_all {
            mixer.interleave(&self.walker, python)?;
            return self.sites.define(hash, &[], &mixer.frames, journal);
        }
        mixer.frames.clear();
        if part.shown.is_some() {
            mixer.add_extension_frames(&self.walker, python)?;
        }
        mixer.define(hash, &mut self.sites, journal)
    }

    /// The site of a thread that runs no Python code. `walked` is its whole stack, if that has just been walked.
    fn site_without_python(
        &mut self,
        python: &Interpreter,
        walked: Option<StackHash>,
        caller: Caller,
        journal: &mut Journal,
    ) -> Option<NonNull<Site>> {
        let walked =
            if walked.is_some() { walked } else { self.walker.walk_until(caller, &(0..0), journal)? };
        let Some(whole) = walked else { return self.native_site(caller, journal) };
        let (mixer, places) = (self.mixer.as_deref_mut()?, self.walker.places());
        if places.iter().any(|place| python.main.contains(&place.address)) {
            python.is_alone_in_module.store(true, Relaxed);
        }
        if mixer.shows_all || !python.is_alone_in_module.load(Relaxed) {
            return self.walked_site(whole, journal);
        }
        mixer.frames.clear();
        foreign_frames(&self.walker, usize::MAX, python).try_for_each(|frame| mixer.frames.push(frame))?;
        let found = self.sites.find(StackHash::of(&mixer.frames));
        found.map_or_else(|hash| self.sites.define(hash, &[], &mixer.frames, journal), Some)
    }

    /// The whole native stack, which the trie must not learn.
    fn native_site(&mut self, caller: Caller, journal: &mut Journal) -> Option<NonNull<Site>> {
        let hash = self.walker.walk(caller, journal)?;
        self.walked_site(hash, journal)
    }
}

/// Whether the stack that was just walked is whole, and the interpreter has no part in it.
fn is_plain(walker: &Walker, python: &Interpreter) -> bool {
    !is_cut(walker) && !walker.places().iter().any(|place| python.code.contains(&place.address))
}

fn is_cut(walker: &Walker) -> bool {
    matches!(walker.frames().last(), Some(&(CUT_FRAME | GENERATED_FRAME)))
}

/// Tells which native frames are calls of the evaluator.
#[derive(Default)]
struct Evaluator {
    is_cold_part: Table<bool>,
}

impl Evaluator {
    /// The index of the first frame that is the call for this run.
    fn find(&mut self, run: Run, places: &[Place], python: &Interpreter) -> Option<usize> {
        (0..places.len()).find(|&index| {
            let Place { address, sp } = places[index];
            match (run.marker, places.get(index + 1)) {
                (Some(marker), Some(caller)) => (sp..caller.sp).contains(&marker),
                _ if python.evaluator.contains(&address) => true,
                _ => {
                    python.lacks_markers()
                        && python.code.contains(&address)
                        && self.is_in_cold_part(address, python)
                }
            }
        })
    }

    fn is_in_cold_part(&mut self, address: usize, python: &Interpreter) -> bool {
        self.is_cold_part.get(address as u64).unwrap_or_else(|| {
            let is_cold_part = starts_with_frame_of(address, &python.evaluator).unwrap_or(false);
            self.is_cold_part.insert(address as u64, is_cold_part);
            is_cold_part
        })
    }
}

/// A part that the compiler has split off has no symbol. But it has an unwind entry of its own, which unlike a
/// function's starts with the whole frame in place.
fn starts_with_frame_of(address: usize, function: &Range<usize>) -> Option<bool> {
    const PROLOGUE_BYTES: usize = 256;
    let owner = loaded::owner_of(address)?;
    let at_start = rules::describe(&owner, rules::describe(&owner, address)?.function_start)?.row.cfa;
    let has_size =
        matches!(at_start, Cfa::Register(base, _) if usize::from(base) == crate::arch::register::SP);
    Some(has_size && at_start == rules::describe(&owner, function.start + PROLOGUE_BYTES)?.row.cfa)
}

/// Those of the walk's `count` innermost frames that are not the interpreter's own, apart from its `main`.
fn foreign_frames(walker: &Walker, count: usize, python: &Interpreter) -> impl Iterator<Item = u32> {
    let is_own =
        |place: &Place| python.code.contains(&place.address) && !python.main.contains(&place.address);
    let frames = walker.frames().iter().take(count).enumerate();
    frames.filter(move |&(index, _)| !walker.places().get(index).is_some_and(is_own)).map(|(_, &frame)| frame)
}

impl Mixer {
    #[cold]
    fn new() -> Option<&'static mut Self> {
        let config = config::get()?;
        memory::keep(Self {
            python: python::Frames::new((config.session.python_depth as usize).clamp(1, MAX_FRAMES))?,
            recent: Recent::new()?,
            shows_all: config.wants(option::PYTHON_NATIVE),
            trie: Trie::new()?,
            parts: Table::default(),
            evaluator: Evaluator::default(),
            frames: List::default(),
        })
    }

    /// The part that has just been walked.
    fn part(
        &mut self,
        hash: StackHash,
        python: &Interpreter,
        stop: &Range<usize>,
        caller: Caller,
        walker: &mut Walker,
        journal: &mut Journal,
    ) -> Option<NonNull<Part>> {
        let key = hash.key;
        let mut part = match self.parts.get(key | 1) {
            Some(part) => part,
            None => {
                self.frames.clear();
                foreign_frames(walker, usize::MAX, python).try_for_each(|frame| self.frames.push(frame))?;
                let shown = if self.shows_all { hash } else { StackHash::of(&self.frames) };
                let part = NonNull::from(memory::keep(Part {
                    shown: (self.shows_all || !self.frames.is_empty()).then_some(shown.fingerprint),
                    has_interpreter: walker.places().iter().any(|place| python.code.contains(&place.address)),
                    is_partial: walker.places().last().is_some_and(|last| stop.contains(&last.address)),
                    walks: 0,
                    alone: None,
                })?);
                self.parts.insert(key | 1, part)?;
                part
            }
        };
        // SAFETY: parts are permanent and this lane's own.
        let walks = unsafe { &mut part.as_mut().walks };
        *walks += 1;
        if *walks >= WALKS_BEFORE_LEARNING {
            *walks = 0;
            match walker.reads(caller, stop, journal) {
                Some(reads) => _ = self.trie.insert(caller, reads, part),
                // The attempt may have left the walker with other frames.
                None => _ = walker.walk_until(caller, stop, journal)?,
            }
        }
        Some(part)
    }

    /// Adds the native frames that lie below the innermost Python frame, without the interpreter's own.
    fn add_extension_frames(&mut self, walker: &Walker, python: &Interpreter) -> Option<()> {
        self.python.divide(python, 1)?;
        let places = walker.places();
        let count = match self.evaluator.find(*self.python.runs().first()?, places, python) {
            Some(evaluator) => evaluator,
            None if is_cut(walker) => walker.frames().len(),
            // Only what the interpreter has called is sure to be below it.
            None => places.iter().take_while(|place| !python.code.contains(&place.address)).count(),
        };
        foreign_frames(walker, count, python).try_for_each(|frame| self.frames.push(frame))
    }

    /// Defines the site whose stack is the Python frames, with `frames` below them.
    #[inline(never)]
    fn define(
        &mut self,
        hash: StackHash,
        sites: &mut KnownSites,
        journal: &mut Journal,
    ) -> Option<NonNull<Site>> {
        let numbers = self.python.numbers();
        if !self.python.is_cut() && numbers.len() + self.frames.len() <= MAX_FRAMES {
            return sites.define(hash, numbers, &self.frames, journal);
        }
        numbers.iter().rev().try_for_each(|&frame| self.frames.push(frame))?;
        self.finish_frames()?;
        sites.define(hash, &[], &self.frames, journal)
    }

    /// Lists all native frames, with each run of Python frames just below the evaluator that runs it.
    fn interleave(&mut self, walker: &Walker, python: &Interpreter) -> Option<()> {
        self.python.divide(python, usize::MAX)?;
        self.frames.clear();
        let (mut natives, mut places) = (walker.frames(), walker.places());
        let mut numbers = self.python.numbers().iter().rev();
        let mut is_at_evaluator = false;
        for &run in self.python.runs() {
            // The last run's evaluator is still to be listed, and is not this one's.
            let skipped = usize::from(is_at_evaluator);
            let evaluator = self.evaluator.find(run, &places[skipped..], python);
            let count = match evaluator {
                Some(evaluator) => skipped + evaluator,
                None if is_cut(walker) => natives.len(),
                None => 0,
            };
            let frames = natives[..count].iter().chain(numbers.by_ref().take(run.length));
            frames.copied().try_for_each(|frame| self.frames.push(frame))?;
            (natives, places) = (&natives[count..], places.get(count..).unwrap_or_default());
            is_at_evaluator = !places.is_empty() && (is_at_evaluator || evaluator.is_some());
        }
        if !self.python.is_cut() {
            natives.iter().try_for_each(|&frame| self.frames.push(frame))?;
        }
        self.finish_frames()
    }

    /// Marks the outer end of `frames`, if any are missing there.
    fn finish_frames(&mut self) -> Option<()> {
        if self.frames.len() > MAX_FRAMES || self.python.is_cut() {
            let mark = if self.frames.len() > MAX_FRAMES { CUT_FRAME } else { PYTHON_CUT_FRAME };
            self.frames.truncate(MAX_FRAMES);
            self.frames.push(mark)?;
        }
        Some(())
    }

    pub(super) fn forget_code(&mut self) {
        self.trie.clear();
        self.parts.clear();
        self.evaluator.is_cold_part.clear();
    }

    pub(super) fn change_thread(&mut self) {
        self.python.change_thread();
    }
}
