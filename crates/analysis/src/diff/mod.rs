//! What changed between two recordings.

mod blame;
mod coverage;
mod gate;
mod groups;
mod identity;
mod io_sites;
mod named;
mod names;
mod outline;
mod pairing;
mod rule;
mod sites;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use heaplapse_format::extras::Counting;
use heaplapse_format::extras::Parts;
use heaplapse_format::{Bucket, Exit, Mode};

pub use blame::Blame;
pub use coverage::{Coverage, Mismatch};
pub use gate::Verdict;
pub use groups::{CallerChange, SiteGroup};
pub use io_sites::{IoLineChange, IoSiteChange};
pub use named::{EndpointChange, TaskChange, TaskTotals};
pub use rule::{Rule, RuleError};
pub use sites::SiteChange;

pub use crate::Metric;
use crate::findings::Suppressions;
use crate::{Activity, Counters, Figures, Io, Lost, Memory, Recording, Result, Scope, Usage, text};

/// Something as the old and the new recording have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sides<T> {
    pub old: T,
    pub new: T,
}

impl<T> Sides<T> {
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Sides<U> {
        Sides { old: change(self.old), new: change(self.new) }
    }

    pub fn as_ref(&self) -> Sides<&T> {
        Sides { old: &self.old, new: &self.new }
    }

    pub fn differ(&self) -> bool
    where
        T: PartialEq,
    {
        self.old != self.new
    }

    fn zip<U>(self, other: Sides<U>) -> Sides<(T, U)> {
        Sides { old: (self.old, other.old), new: (self.new, other.new) }
    }

    fn labelled(self) -> [(&'static str, T); 2] {
        [("old", self.old), ("new", self.new)]
    }
}

impl<T> Sides<Option<T>> {
    /// Both values, if both are known.
    pub fn known(self) -> Option<Sides<T>> {
        Some(Sides { old: self.old?, new: self.new? })
    }
}

impl Sides<u64> {
    pub fn change(self) -> i64 {
        (i128::from(self.new) - i128::from(self.old)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

/// The allocations of one range of sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SizeChange {
    pub bucket: Bucket,
    pub allocations: Sides<u64>,
    pub bytes: Sides<u64>,
}

/// Two recordings side by side. Lists hold what is unchanged too, after what changed most.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Diff {
    /// `None` where the heap was not seen, and for both where they counted different things.
    pub totals: Sides<Option<Counters>>,
    /// Empty unless both recordings have stacks.
    pub sites: Vec<SiteChange>,
    /// Smallest sizes first. Empty unless both recordings have sizes.
    pub histogram: Vec<SizeChange>,
    /// The parts of each one's highest memory.
    pub memory: Sides<Option<Parts>>,
    /// `None` unless both recordings have I/O.
    pub io: Option<Sides<Io>>,
    pub endpoints: Vec<EndpointChange>,
    /// `None` unless both recordings have stacks for their I/O, and Python's frames in both or neither.
    pub io_sites: Option<Vec<IoSiteChange>>,
    pub processes: Vec<TaskChange>,
    pub threads: Vec<TaskChange>,
    /// Sentences on what could not be compared, safe to show.
    pub notes: Vec<String>,
    others: Sides<OtherTotals>,
    mismatch: Mismatch,
    /// The programs whose heap the new recording did not see, unless the old one did not either.
    newly_unseen: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct OtherTotals {
    figures: Figures,
    is_whole: bool,
    has_scans: bool,
    exit: Exit,
}

/// One recording's answers within its scope.
struct Run<'a> {
    recording: &'a Recording,
    scope: &'a Scope,
    usage: Usage,
    memory: Option<Parts>,
    /// Without its threads, which may be millions: the next two fields have what is needed of them.
    activity: Activity,
    threads: BTreeMap<&'a str, TaskTotals>,
    peak_leeway: Option<u64>,
    suppressed: Lost,
}

impl<'a> Run<'a> {
    fn new(recording: &'a Recording, scope: &'a Scope) -> Result<Self> {
        let usage = recording.usage(scope, Memory::Heap)?;
        let mut activity = recording.lean_activity(scope)?;
        let threads = named::threads_by_name(recording, &activity);
        let peak_leeway = peak_leeway(recording, scope, &activity);
        activity.forget_threads();
        let memory = recording.memory(scope)?.peak.map(|peak| peak.parts);
        Ok(Self {
            recording,
            scope,
            usage,
            memory,
            activity,
            threads,
            suppressed: Lost::default(),
            peak_leeway,
        })
    }

    fn suppress(&mut self, suppressions: &Suppressions) {
        let kept = self.usage.losses.without(suppressions.matcher(self.recording));
        let (all, left) = (self.usage.losses.found(), kept.found());
        self.suppressed = Lost { bytes: all.bytes - left.bytes, blocks: all.blocks - left.blocks };
        self.usage.losses = kept.into();
    }

    /// Returns whether there were any.
    fn drop_python_sites(&mut self) -> bool {
        let (is_pythons, count) = (self.recording.stacks_of_python(), self.usage.sites.len());
        self.usage.sites.retain(|site| !is_pythons[site.stack.index()]);
        self.usage.sites.len() < count
    }

    /// Returns whether there were any.
    fn drop_linked_in_sites(&mut self) -> bool {
        let count = self.usage.sites.len();
        self.usage.sites.retain(|site| self.recording.allocator_of(site.stack).is_none());
        self.usage.sites.len() < count
    }

    fn other_totals(&self) -> OtherTotals {
        OtherTotals {
            figures: self.recording.figures(self.scope, &self.usage, &self.activity),
            is_whole: self.recording.is_whole(),
            has_scans: self.recording.has_scans(),
            exit: self.recording.exit(),
        }
    }

    /// The file names of the programs in scope whose heap was not seen.
    fn unseen_programs(&self) -> BTreeSet<&str> {
        let unseen = self.usage.processes.iter().map(|process| self.recording.process(process.id));
        unseen.filter(|process| !process.heap_seen).map(|process| text::program(&process.command)).collect()
    }
}

/// How far scheduling alone can move the peak: not at all where each process allocates on one thread.
fn peak_leeway(recording: &Recording, scope: &Scope, activity: &Activity) -> Option<u64> {
    const BATCH_BYTES: u64 = 64 << 10;
    let allocating = activity.each_thread().filter(|thread| thread.allocations > 0);
    let mut owners: Vec<_> = allocating.map(|thread| recording.thread(thread.id).process).collect();
    let threads = owners.len();
    owners.sort_unstable();
    owners.dedup();
    (threads > owners.len() || !scope.has_true_peaks()).then_some(BATCH_BYTES * threads as u64)
}

impl Diff {
    /// Each recording has a scope of its own, since ids and pids hold for one recording only.
    pub fn new(recordings: Sides<&Recording>, scopes: Sides<&Scope>) -> Result<Self> {
        Self::with_suppressions(recordings, scopes, &Suppressions::default())
    }

    /// What `suppressions` match does not count as lost, nor does what was lost with it.
    pub fn with_suppressions(
        recordings: Sides<&Recording>,
        scopes: Sides<&Scope>,
        suppressions: &Suppressions,
    ) -> Result<Self> {
        let mut runs =
            Sides { old: Run::new(recordings.old, scopes.old)?, new: Run::new(recordings.new, scopes.new)? };
        runs.old.suppress(suppressions);
        runs.new.suppress(suppressions);
        let mut mismatch = mismatch(recordings)?;
        let mode = recordings.old.header().mode.min(recordings.new.header().mode);
        let frames_differ = recordings.map(Recording::has_python).differ()
            && recordings.old.runs_python()
            && recordings.new.runs_python();
        let mut lacks_python = false;
        if mode == Mode::Stacks && (frames_differ || mismatch.is_about(Counting::PythonObjects)) {
            lacks_python = runs.old.drop_python_sites() | runs.new.drop_python_sites();
            // The scope may have left Python out.
            let is_narrowed = !scopes.old.is_everything() || !scopes.new.is_everything();
            if is_narrowed && !lacks_python {
                mismatch.forget_python();
            }
        }
        let lacks_linked_in = mismatch.is_about(Counting::LinkedInAllocators)
            && runs.old.drop_linked_in_sites() | runs.new.drop_linked_in_sites();
        let runs = runs.as_ref();
        let totals = runs.map(|run| run.usage.seen.then_some(run.usage.totals));
        let io = runs.map(|run| run.activity.io).known();
        let has_sites = mode == Mode::Stacks && mismatch.spares_some_sites();
        let sites = totals.known().filter(|_| has_sites).map(|totals| {
            let moved = totals.map(|totals| totals.peak_bytes).change().unsigned_abs();
            let leeway = runs.old.peak_leeway.max(runs.new.peak_leeway);
            let peaks_are_comparable = mismatch.is_empty() && leeway.is_none_or(|leeway| moved > leeway);
            sites::compare(recordings, runs.map(|run| &run.usage), peaks_are_comparable)
        });
        let mut first_notes =
            Vec::from_iter(mismatch.note().map(|note| format!("{note} {}.", mismatch.remedy())));
        if lacks_linked_in {
            first_notes.push("The sites of linked-in allocators are not compared.".to_owned());
        }
        if lacks_python && !mismatch.is_about(Counting::PythonObjects) {
            let side = if recordings.old.has_python() { "old" } else { "new" };
            first_notes.push(format!(
                "Only the {side} recording has Python's frames, so the sites under Python are not compared."
            ));
        } else if lacks_python {
            first_notes.push("The sites under Python are not compared.".to_owned());
        }
        let io_sites =
            Sides { old: recordings.old.io_sites(scopes.old)?, new: recordings.new.io_sites(scopes.new)? };
        let io_sites = if frames_differ { None } else { io_sites.known() };
        let tasks = |tasks| if mismatch.is_empty() { tasks } else { named::without_heap(tasks) };
        Ok(Self {
            totals: if mismatch.is_empty() { totals } else { Sides::default() },
            sites: sites.unwrap_or_default(),
            histogram: if mode >= Mode::Sizes && totals.known().is_some() {
                histogram(runs, &mismatch)?
            } else {
                Vec::new()
            },
            memory: runs.map(|run| run.memory),
            io,
            endpoints: io.map(|_| named::endpoints(runs)).unwrap_or_default(),
            io_sites: io_sites.map(|sites| io_sites::compare(recordings, sites)),
            processes: tasks(named::processes(runs)),
            threads: tasks(named::threads(runs)),
            notes: [first_notes, notes(runs)].concat(),
            others: runs.map(Run::other_totals),
            newly_unseen: newly_unseen(runs),
            mismatch,
        })
    }

    /// Largest change first.
    pub fn changed_sites(&self) -> &[SiteChange] {
        &self.sites[..self.sites.partition_point(|site| site.changed)]
    }

    /// The totals of both scopes.
    pub fn figures(&self) -> Sides<Figures> {
        self.totals.zip(self.others).map(|(counters, others)| others.figures.with_counters(counters))
    }

    /// In bytes, calls or seconds.
    pub fn total(&self, metric: Metric) -> Sides<Option<f64>> {
        let is_compared = metric.memory() != Some(Memory::Mapped);
        self.figures().map(|figures| if is_compared { metric.value(&figures) } else { None })
    }
}

fn mismatch(recordings: Sides<&Recording>) -> Result<Mismatch> {
    let Sides { mut old, mut new } = recordings.map(|recording| Coverage::stated(recording.extras()));
    if Coverage::are_in_doubt([&old, &new]) {
        old = Coverage::found_in(recordings.old)?;
        new = Coverage::found_in(recordings.new)?;
    }
    Ok(Mismatch::between(Sides { old: &[&old], new: &[&new] }))
}

fn newly_unseen(runs: Sides<&Run>) -> Vec<String> {
    let Sides { old, mut new } = runs.map(Run::unseen_programs);
    // The two recorded programs match each other whatever they are called.
    let recorded = runs.map(|run| text::program(&run.recording.header().command));
    if old.contains(recorded.old) {
        new.remove(recorded.new);
    }
    new.difference(&old).map(|name| text::visible(name).into_owned()).collect()
}

fn histogram(runs: Sides<&Run>, mismatch: &Mismatch) -> Result<Vec<SizeChange>> {
    let mut sizes: BTreeMap<Bucket, SizeChange> = BTreeMap::new();
    for class in runs.old.recording.histogram(runs.old.scope)?.classes {
        let size = sizes.entry(class.bucket).or_default();
        (size.allocations.old, size.bytes.old) = (class.allocations, class.bytes);
    }
    for class in runs.new.recording.histogram(runs.new.scope)?.classes {
        let size = sizes.entry(class.bucket).or_default();
        (size.allocations.new, size.bytes.new) = (class.allocations, class.bytes);
    }
    sizes.retain(|bucket, _| mismatch.spares_sizes_from(*bucket.sizes().start()));
    Ok(sizes.into_iter().map(|(bucket, size)| SizeChange { bucket, ..size }).collect())
}

fn notes(runs: Sides<&Run>) -> Vec<String> {
    let mut notes = Vec::new();
    for (side, run) in runs.labelled() {
        let header = run.recording.header();
        let mut note =
            |about: &str| notes.push(text::visible(&format!("The {side} recording {about}")).into_owned());
        match header.mode {
            Mode::Counts => note("was made with --mode counts, so sites and sizes are not compared."),
            Mode::Sizes => note("was made with --mode sizes, so sites are not compared."),
            Mode::Stacks => {}
        }
        if !header.measured.io {
            note("was made without I/O, so I/O is not compared.");
        }
        if run.suppressed.blocks > 0 {
            note(&format!("also lost {}, which the suppressions leave out.", run.suppressed));
        }
        if !run.usage.seen {
            note("could not see the heap, so the heap is not compared.");
        }
        if let Some(reason) = run.recording.why_empty(run.scope) {
            note(&format!("is empty here: {reason}."));
        }
        let mut warnings = run.recording.brief_warnings(&run.usage);
        warnings.sort_by(|a, b| a.kind.cmp(&b.kind));
        for alike in warnings.chunk_by(|a, b| a.kind == b.kind) {
            let more = if alike.len() > 1 {
                format!(" (and {} more like it)", alike.len() - 1)
            } else {
                String::new()
            };
            note(&format!("warns: {}{more}", alike[0].message));
        }
    }
    if !(runs.old.scope.has_true_peaks() && runs.new.scope.has_true_peaks()) {
        notes.push(
            "In this scope, peaks are taken at intervals' ends, so a briefer one is missed.".to_owned(),
        );
    }
    let headers = runs.map(|run| run.recording.header());
    if headers.old.measured.io && headers.new.measured.io && headers.map(|header| &header.io_paths).differ() {
        notes.push("The recordings counted file I/O below different folders (--io-path).".to_owned());
    }
    if runs.map(|run| run.recording.exit()).differ()
        && runs.old.recording.is_whole()
        && runs.new.recording.is_whole()
    {
        notes.push("The two programs did not end the same way, so one may have done less work.".to_owned());
    }
    notes
}
