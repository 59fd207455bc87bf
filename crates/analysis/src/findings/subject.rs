//! What every detector looks at: one scope's sites and timeline, and the words to name them.

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::ops::Range;

use heaplapse_format::extras::{Counted, Counting};
use heaplapse_format::{ProcessId, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Suppressions;
use super::origin::{LibraryCall, Origin, Origins};
use crate::naming::folding::Rank;
use crate::{
    Counters, Folding, Frame, Group, Memory, Point, ProcessActivity, Recording, Result, Scope, Site, Usage,
    text,
};

/// Enough to tell a sawtooth from a ramp, and a spike from a phase.
pub(super) const FINE_COLUMNS: usize = 509;

pub(super) struct Subject<'a> {
    pub(super) recording: &'a Recording,
    pub(super) scope: Scope,
    pub(super) folding: &'a Folding,
    pub(super) span_ns: Range<u64>,
    pub(super) usage: Usage,
    pub(super) timeline: Vec<Point>,
    suppressions: &'a Suppressions,
    counters: FxHashMap<StackId, Counters>,
    grouping: OnceCell<Grouping<'a>>,
    origins: RefCell<Origins>,
    by_process: RefCell<FxHashMap<ProcessId, Vec<Site>>>,
    process_activity: OnceCell<Vec<ProcessActivity>>,
}

/// The number of each stack's group, and each group's frame.
type Grouping<'a> = (FxHashMap<StackId, usize>, Vec<Option<Frame<'a>>>);

/// The process that a finding names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Culprit {
    pub(super) id: ProcessId,
    /// Whether the finding's figures are its alone.
    pub(super) has_all: bool,
}

impl Culprit {
    pub(super) fn mostly(self) -> Self {
        Self { has_all: false, ..self }
    }
}

/// What those of `sites` that are among `stacks` amount to.
pub(super) fn sum_of(sites: &[Site], stacks: &[StackId]) -> Counters {
    let (stacks, mut sum) = (FxHashSet::from_iter(stacks), Counters::default());
    sites.iter().filter(|site| stacks.contains(&site.stack)).for_each(|site| sum += site.counters);
    sum
}

impl<'a> Subject<'a> {
    pub(super) fn new(
        recording: &'a Recording,
        scope: Scope,
        folding: &'a Folding,
        suppressions: &'a Suppressions,
    ) -> Result<Self> {
        let usage = recording.usage(&scope, Memory::Heap)?;
        Ok(Self {
            span_ns: recording.span_ns(&scope),
            timeline: recording.timeline(&scope, FINE_COLUMNS)?,
            counters: usage.sites.iter().map(|site| (site.stack, site.counters)).collect(),
            grouping: OnceCell::new(),
            origins: RefCell::default(),
            by_process: RefCell::default(),
            process_activity: OnceCell::new(),
            recording,
            scope,
            folding,
            usage,
            suppressions,
        })
    }

    pub(super) fn scope_of(&self, processes: Vec<ProcessId>) -> Scope {
        Scope { processes: Some(processes), ..self.scope.clone() }
    }

    /// One process, for as much of the range as it lived.
    pub(super) fn lifetime_of(&self, id: ProcessId) -> Scope {
        let process = self.recording.process(id);
        Scope {
            from_ns: Some(process.start_ns.max(self.span_ns.start)),
            to_ns: Some(process.end_ns.map_or(self.span_ns.end, |end| end.min(self.span_ns.end))),
            ..self.scope_of(vec![id])
        }
    }

    pub(super) fn process_activity(&self) -> Result<&[ProcessActivity]> {
        if let Some(known) = self.process_activity.get() {
            return Ok(known);
        }
        let processes = self.recording.lean_activity(&self.scope)?.processes;
        Ok(self.process_activity.get_or_init(|| processes))
    }

    /// What these stacks amount to in one process, or in all.
    pub(super) fn total(&self, stacks: &[StackId], process: Option<ProcessId>) -> Result<Counters> {
        if let Some(id) = process {
            return self.with_sites_of(id, |sites| sum_of(sites, stacks));
        }
        let mut total = Counters::default();
        stacks.iter().for_each(|stack| total += self.counters(*stack));
        Ok(total)
    }

    pub(super) fn duration_ns(&self) -> u64 {
        self.span_ns.end - self.span_ns.start
    }

    pub(super) fn counters(&self, stack: StackId) -> Counters {
        self.counters.get(&stack).copied().unwrap_or_default()
    }

    pub(super) fn origin(&self, stack: StackId) -> Origin {
        let counters = self.counters(stack);
        self.origins.borrow_mut().of(
            self.recording,
            self.folding,
            stack,
            counters.allocations.saturating_sub(counters.frees),
        )
    }

    /// See [`Origins::of_leftover`].
    pub(super) fn origin_of_leftover(&self, stack: StackId) -> Origin {
        if self.may_be_objects(stack) {
            return Origin::Runtime;
        }
        let counters = self.counters(stack);
        let blocks = counters.allocations.saturating_sub(counters.frees);
        self.origins.borrow_mut().of_leftover(self.recording, self.folding, stack, blocks)
    }

    pub(super) fn is_start_up(&self, stack: StackId) -> bool {
        self.origins.borrow_mut().is_start_up(self.recording, self.folding, stack)
    }

    pub(super) fn is_import(&self, stack: StackId) -> bool {
        self.origins.borrow_mut().is_import(self.recording, self.folding, stack)
    }

    /// Whether the blocks are Python's own, as far as can be told.
    pub(super) fn is_pythons(&self, stack: StackId) -> bool {
        self.may_be_objects(stack)
            || self.origins.borrow_mut().is_pythons(self.recording, self.folding, stack)
    }

    /// Without stacks, Python's objects are in one site with all else.
    fn may_be_objects(&self, stack: StackId) -> bool {
        let is_of_objects = |row: Counted| row.what == Counting::PythonObjects && row.found.0;
        stack == StackId::EMPTY && self.recording.extras().all().any(is_of_objects)
    }

    pub(super) fn library_call(&self, stack: StackId) -> Option<LibraryCall> {
        self.origins.borrow_mut().library_call(self.recording, self.folding, stack)
    }

    /// The processes that allocated at any of these stacks, or none where that is not known.
    pub(super) fn users_of(&self, stacks: &FxHashSet<StackId>) -> Result<FxHashSet<ProcessId>> {
        let mut users = FxHashSet::default();
        // A recording that was cut short may lack the sizes that tell who used a site.
        if self.recording.is_whole() {
            self.recording.each_site_size(&self.scope, |row| {
                if stacks.contains(&row.stack) {
                    users.insert(row.process);
                }
            })?;
        }
        Ok(users)
    }

    /// As [`Recording::group_sites`] for sites in scope, but it names them once for all the detectors.
    pub(super) fn group(&self, sites: &[Site]) -> Vec<Group<'a>> {
        if sites.len() < self.usage.sites.len() / 16 {
            return self.recording.group_sites(sites, self.folding);
        }
        let (numbers, frames) = self.grouping.get_or_init(|| {
            let groups = self.recording.group_sites(&self.usage.sites, self.folding);
            let numbered = groups
                .iter()
                .enumerate()
                .flat_map(|(number, group)| group.stacks.iter().map(move |stack| (*stack, number)));
            (numbered.collect(), groups.iter().map(|group| group.frame).collect())
        });
        let (mut groups, mut places) = (Vec::new(), vec![None; frames.len()]);
        for (site, &number) in sites.iter().filter_map(|site| Some((site, numbers.get(&site.stack)?))) {
            let at = *places[number].get_or_insert_with(|| {
                groups.push(Group {
                    frame: frames[number],
                    stacks: Vec::new(),
                    counters: Counters::default(),
                });
                groups.len() - 1
            });
            groups[at].stacks.push(site.stack);
            groups[at].counters += site.counters;
        }
        groups
    }

    pub(super) fn unsuppressed(&self, mut sites: Vec<Site>) -> Vec<Site> {
        let mut is_suppressed = self.suppressions.matcher(self.recording);
        sites.retain(|site| !is_suppressed(site.stack));
        sites
    }

    /// `Cache::insert (cache.cpp:88)`, or `without_stacks`.
    pub(super) fn site_name(&self, stack: StackId, without_stacks: &str) -> String {
        let Some(frame) = self.recording.site_frame(stack, self.folding) else {
            return without_stacks.to_owned();
        };
        // An address alone says little, but a stripped program still names what it exports.
        let mut named = self
            .recording
            .frames(stack)
            .filter(|outer| outer.function.is_some() && !self.folding.folds(outer));
        match frame.function.is_none().then(|| named.next()).flatten() {
            Some(outer) => format!("{} (below {})", frame.name(), text::shorten(&outer.short_name(), 80)),
            None => frame_name(&frame),
        }
    }

    /// The user's frame that called the one that the site is named after.
    pub(super) fn caller_name(&self, stack: StackId) -> Option<String> {
        let frame = self.recording.site_frame(stack, self.folding);
        self.recording.callers(stack, frame, self.folding).next().map(|caller| frame_name(&caller))
    }

    /// Where the site is named after an installed library's function: the user's frame that led there.
    pub(super) fn own_caller(&self, stack: StackId) -> Option<Frame<'a>> {
        let frame = self.recording.site_frame(stack, self.folding);
        if self.folding.rank(&frame?) != Rank::Installed {
            return None;
        }
        let mut callers = self.recording.callers(stack, frame, self.folding);
        callers.find(|caller| self.folding.rank(caller) > Rank::Installed)
    }

    /// ` in rank 2 (solver, pid 4242)` or `, mostly in solver (pid 4242),`, to follow a site's name, or nothing.
    pub(super) fn process_phrase(&self, culprit: Option<Culprit>) -> String {
        let Some(Culprit { id, has_all }) = culprit else { return String::new() };
        let process = self.recording.process(id);
        let program = text::program(&process.command);
        let several_hosts = self.recording.processes().iter().any(|other| other.host != process.host);
        let host = if several_hosts { format!(" on {}", process.host) } else { String::new() };
        let name = match ["rank", "executor"].iter().find_map(|key| process.labels.get_key_value(*key)) {
            Some((key, value)) => format!("{key} {value} ({program}, pid {}{host})", process.pid),
            None => format!("{program} (pid {}{host})", process.pid),
        };
        if has_all { format!(" in {name}") } else { format!(", mostly in {name},") }
    }

    /// The sites of one process.
    pub(super) fn with_sites_of<T>(&self, id: ProcessId, read: impl FnOnce(&[Site]) -> T) -> Result<T> {
        Ok(match self.by_process.borrow_mut().entry(id) {
            Entry::Occupied(known) => read(known.get()),
            Entry::Vacant(new) => {
                read(new.insert(self.recording.usage(&self.scope_of(vec![id]), Memory::Heap)?.sites))
            }
        })
    }

    /// The one process among several that has most of what `stacks` amount to in `usage`, which is the
    /// subject's or that of some of its processes.
    pub(super) fn culprit(
        &self,
        usage: &Usage,
        stacks: &[StackId],
        amount: fn(&Counters) -> u64,
    ) -> Result<Option<Culprit>> {
        // Each try is a query of its own.
        const MOST_TRIES: usize = 3;
        if self.usage.processes.len() < 2 {
            return Ok(None);
        }
        let stacks: FxHashSet<_> = stacks.iter().copied().collect();
        let sum = |sites: &[Site]| {
            let chosen = sites.iter().filter(|site| stacks.contains(&site.stack));
            chosen.fold(0u64, |sum, site| sum.saturating_add(amount(&site.counters)))
        };
        let all = sum(&usage.sites);
        let most = all / 5 * 3;
        let users = self.users_of(&stacks)?;
        if users.len() == 1 {
            return Ok(users.into_iter().next().map(|id| Culprit { id, has_all: true }));
        }
        let mut suspects: Vec<_> = (usage.processes.iter())
            .filter(|process| users.is_empty() || users.contains(&process.id))
            .filter_map(|process| Some((process.id, amount(&process.counters?))))
            .filter(|(_, own)| *own > most)
            .collect();
        suspects.sort_by_key(|(_, own)| Reverse(*own));
        for (id, _) in suspects.into_iter().take(MOST_TRIES) {
            let own = self.with_sites_of(id, sum)?;
            if own > most {
                return Ok(Some(Culprit { id, has_all: own >= all }));
            }
        }
        Ok(None)
    }
}

pub(super) fn frame_name(frame: &Frame) -> String {
    let name = frame.short_name();
    let name = text::shorten(&name, 80);
    match frame.place() {
        place if place.is_empty() => name.into_owned(),
        place => format!("{name} ({place})"),
    }
}

pub(super) fn is_one_line<'a>(a: Option<Frame<'a>>, b: Option<Frame<'a>>) -> bool {
    let name = |frame: Frame<'a>| (frame.line, frame.file, frame.name());
    a.map(name) == b.map(name)
}
