//! One program image: from its notes and slots, and from what probes see of it, to rows.
//!
//! [`counts`] is what the recorder says, with a file beside it for each kind of thing counted.
//! [`vitals`] is what the kernel says.

mod bypass;
pub(crate) mod counts;
mod descriptors;
pub(crate) mod end;
pub(crate) mod footprint;
mod generated;
mod heap;
pub(crate) mod identity;
mod leaks;
mod mappings;
pub(crate) mod past;
pub(crate) mod site_details;
mod sites;
mod thread_ids;
mod thread_usage;
mod threads;
pub(crate) mod vitals;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heaplapse_format::extras::{Counted, Counting, Max};
use heaplapse_format::{Exit, ProcessEnd, ProcessRow};
use heaplapse_shm::layout::flag;
use heaplapse_shm::view::Corrupt;
use rustc_hash::FxHashMap;

use self::bypass::Seen;
use self::counts::{Counts, Reaped};
use self::end::{Cause, Ended, SampledCpu};
use self::identity::Identity;
use self::leaks::Scans;
use self::past::Past;
use self::vitals::{Baseline, LastUsage, Vitals};
use crate::context::Context;
use crate::ids::{Pid, exit_of};
use crate::probes::files::OpenFiles;
use crate::probes::life::Life;
use crate::protocol::lanes::Lanes;
use crate::protocol::segment::Area;
use crate::{clock, warnings};

/// An `exit` or an `exec` takes less than this.
const LEAVING_NS: u64 = 1_000_000_000;
/// Within this time of the start of an `exit`, most of the delay is the collector's own.
const QUICK_EXIT_NS: u64 = 10_000_000;

pub(crate) enum Inheritance {
    Fork(OpenFiles),
    /// The kernel's counters run on across `exec`.
    Exec(Baseline),
    Attach(Past),
}

const PYTHON_OBJECTS_MISSED: u64 = flag::PYTHON_OBJECTS_UNSEEN
    | flag::PYTHON_ALLOCATOR_TAKEN
    | flag::PYTHON_TOO_OLD
    | flag::PYTHON_TOO_NEW
    | flag::PYTHON_UNUSUAL;

pub(crate) struct Image {
    pub(crate) identity: Identity,
    pub(crate) life: Life,
    /// `None` without a recorder, and once the memory has proved unreadable.
    area: Option<Area>,
    files: FxHashMap<u64, Arc<File>>,
    /// The key and file of the program itself, which it sends first.
    program: Option<(u64, Arc<File>)>,
    /// The modules in which no allocator could be looked for by name.
    pub(crate) stripped: FxHashMap<u64, Arc<File>>,
    lanes: Lanes,
    counts: Counts,
    vitals: Vitals,
    scans: Scans,
    flags_seen: u64,
}

impl Image {
    pub(crate) fn new(
        identity: Identity,
        life: Life,
        area: Option<Area>,
        inheritance: Inheritance,
        context: &mut Context,
    ) -> Self {
        let (mut older_threads, mut program) = (FxHashMap::default(), None);
        let (files, baseline) = match inheritance {
            Inheritance::Attach(Past { mut baseline, threads, files }) => {
                baseline.thread = threads.get(&identity.inner_pid.get()).copied().unwrap_or_default();
                older_threads = threads;
                program = files.first().cloned();
                (files, baseline)
            }
            Inheritance::Fork(files) => (files, Baseline::default()),
            Inheritance::Exec(baseline) if area.is_some() => (Vec::new(), baseline.after_loading_recorder()),
            Inheritance::Exec(baseline) => (Vec::new(), baseline),
        };
        let mut counts = Counts::new(&identity, baseline.thread, area.is_some(), context);
        counts.threads.older = older_threads;
        Self {
            counts,
            vitals: Vitals::new(identity.pid, baseline, context),
            identity,
            life,
            area,
            files: files.into_iter().collect(),
            program,
            stripped: FxHashMap::default(),
            lanes: Lanes::default(),
            scans: Scans::default(),
            flags_seen: 0,
        }
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.area.is_some()
    }

    /// Or was forked from one that is.
    fn is_attached(&self) -> bool {
        let flags = self.area.as_ref().and_then(|area| area.header(|header| header.flags.load(Relaxed)));
        (flags.unwrap_or(0) | self.flags_seen) & flag::ATTACHED != 0
    }

    pub(crate) fn keep_open(&mut self, files: OpenFiles) {
        if self.files.is_empty() {
            self.program = files.first().cloned();
        }
        self.files.extend(files);
    }

    pub(crate) fn open_files(&self) -> OpenFiles {
        self.files.iter().map(|(&key, file)| (key, Arc::clone(file))).collect()
    }

    pub(crate) fn take_reaped(&mut self) -> Vec<(Pid, Reaped)> {
        std::mem::take(&mut self.counts.reaped)
    }

    pub(crate) fn has_exited(&self) -> bool {
        match self.life {
            // It is not seen to die, but may have said that it exits.
            Life::Hidden => {
                self.own_exit().is_some() && self.leaving_for_ns().is_some_and(|time| time > LEAVING_NS)
            }
            _ => self.life.is_over(),
        }
    }

    /// What the process said as it began to exit.
    fn own_exit(&self) -> Option<Exit> {
        let status = self.area.as_ref()?.header(|header| header.exit_status.load(Acquire))?.checked_sub(1)?;
        Some(exit_of(status as i32))
    }

    fn last_usage(&self) -> Option<LastUsage> {
        self.area.as_ref()?.header(|header| LastUsage::read(&header.last_usage))?
    }

    /// How long ago it began an `exit` or an `exec`.
    fn leaving_for_ns(&self) -> Option<u64> {
        self.last_usage().map(|last| clock::age_ns(last.at_ns))
    }

    pub(crate) fn notify(&self) {
        self.area.iter().for_each(Area::notify);
    }

    /// Returns whether to wait for [`Self::has_settled`].
    pub(crate) fn close_epoch(&mut self) -> bool {
        self.area.as_ref().and_then(|area| area.header(|header| self.lanes.close_epoch(header))) == Some(true)
    }

    pub(crate) fn has_settled(&mut self, context: &mut Context) -> bool {
        let Some(area) = &self.area else { return true };
        area.read(|view, header| self.lanes.has_settled(view, header)).unwrap_or_else(|Corrupt| {
            self.give_up(context);
            true
        })
    }

    fn give_up(&mut self, context: &mut Context) {
        let Some(area) = self.area.take() else { return };
        self.lanes = Lanes::default();
        if area.segment.has_outgrown_us() {
            // Logs that nobody reads would take the program's own address space.
            area.segment.detach();
            area.notify();
            context.sink.records.warn(warnings::segment_too_large(&self.identity.command));
        } else {
            context.sink.records.warn(warnings::corrupt(&self.identity.command));
        }
    }

    /// Adds the image's rows to the interval. /proc is left alone unless it is sure to show this image.
    pub(crate) fn collect(&mut self, may_sample: bool, context: &mut Context) {
        // It is about to be ended. Rows now would count it among the living at this interval's end.
        if self.lanes.has_closed_epoch() && self.life.is_watched() && self.life.is_over() {
            return;
        }
        let mut row = ProcessRow { process: self.identity.id, ..ProcessRow::default() };
        let has_read_any = self.lanes.has_closed_epoch() && self.read(&mut row, context);
        self.warn_of_flags(context);
        if !self.lanes.is_behind() {
            self.counts.threads.apply_io_samples();
        }
        if may_sample && !self.is_leaving() && self.vitals.sample(self.identity.pid, context) {
            self.counts.threads.sample(&self.identity, context);
        }
        let has_scanned = !self.lanes.has_closed_epoch() && self.write_scan(context);
        if self.add_rows(&mut row, context) || has_read_any || has_scanned {
            context.sink.intervals.rows.processes.push(row);
        }
    }

    /// Returns whether any heap or mapping changed.
    fn read(&mut self, row: &mut ProcessRow, context: &mut Context) -> bool {
        let Some(area) = &self.area else { return false };
        self.counts.read(&mut self.lanes, area, &self.identity, row, context).unwrap_or_else(|Corrupt| {
            self.give_up(context);
            false
        })
    }

    fn warn_of_flags(&mut self, context: &mut Context) {
        let flags = self.area.as_ref().and_then(|area| area.header(|header| header.flags.load(Relaxed)));
        let new = flags.unwrap_or(0) & !self.flags_seen;
        if new != 0 {
            self.flags_seen |= new;
            if new & (flag::PYTHON_OBJECTS | PYTHON_OBJECTS_MISSED) != 0
                && context.options.python.counts_objects()
            {
                let (found, partly) = (new & flag::PYTHON_OBJECTS != 0, new & PYTHON_OBJECTS_MISSED != 0);
                context.sink.records.add_extra(Counted::new(
                    Counting::PythonObjects,
                    Max(found),
                    Max(partly),
                ));
            }
            for warning in warnings::of_flags(new, &self.identity.command, context.options.max_stacks) {
                context.sink.records.warn(warning);
            }
        }
    }

    /// Returns whether there were any.
    fn add_rows(&mut self, row: &mut ProcessRow, context: &mut Context) -> bool {
        self.counts.add_rows(row, context) | self.vitals.add_to(row)
    }

    /// Adds the image's last rows to the interval.
    pub(crate) fn end(mut self, cause: Cause, context: &mut Context) -> Ended {
        let left_at_ns = self.moment_of_leaving(context);
        let mut row = ProcessRow { process: self.identity.id, ..ProcessRow::default() };
        self.read_to_end(cause, &mut row, context);
        let last = self.last_usage();
        self.take_last_vitals(cause, last.as_ref(), context);
        self.add_rows(&mut row, context);
        context.sink.intervals.rows.processes.push(row);
        self.warn_of_bypass(context);
        self.end_scans(cause, context);
        self.counts.sites.generated.end(&self.identity, context.sink);
        self.counts.sites.release(&mut context.sink.catalog);

        let end_ns = cause.known_time_ns().unwrap_or_else(|| context.sink.intervals.time_of(left_at_ns));
        let threads = &self.counts.threads;
        let thread = last.map_or_else(|| threads.first_thread_counters(&self.identity), |last| last.thread);
        Ended {
            footprint: (self.footprint(context.options.measured.mappings), self.pieces()),
            record: ProcessEnd {
                process: self.identity.id,
                end_ns: end_ns.max(self.identity.start_ns),
                exit: self.exit(cause),
                max_rss_bytes: self.vitals.max_rss_bytes,
            },
            baseline: self.vitals.baseline(thread),
            sampled_cpu: self.sampled_cpu(),
            reaped: self.counts.reaped,
            identity: self.identity,
            life: self.life,
        }
    }

    /// On the monotonic clock. The start of `exit` misses the teardown, but no wait of the collector's
    /// is in it.
    fn moment_of_leaving(&self, context: &Context) -> u64 {
        let may_have_waited = context.sink.intervals.is_late() || matches!(self.life, Life::Polled(_));
        match (self.own_exit(), self.last_usage()) {
            (Some(_), Some(last)) if may_have_waited || clock::age_ns(last.at_ns) < QUICK_EXIT_NS => {
                last.at_ns
            }
            _ => clock::monotonic_ns(),
        }
    }

    fn read_to_end(&mut self, cause: Cause, row: &mut ProcessRow, context: &mut Context) {
        self.lanes.close_all();
        self.read(row, context);
        // A process that still runs may have made a lane just beyond the view.
        if self.lanes.has_closed_epoch() {
            self.read(row, context);
        }
        let is_whole =
            self.area.as_ref().and_then(|area| area.header(|header| self.lanes.has_read_every_turn(header)));
        if cause == Cause::Death && is_whole == Some(false) {
            self.give_up(context);
        }
        self.warn_of_flags(context);
        self.counts.threads.apply_io_samples();
    }

    fn take_last_vitals(&mut self, cause: Cause, last: Option<&LastUsage>, context: &mut Context) {
        // An `exec` that failed has left figures too, but later samples are higher and so win.
        if let Some(last) = last {
            self.vitals.take_last(last, context.options);
        }
        let is_still_in_proc = cause.known_time_ns().is_none();
        if is_still_in_proc && self.own_exit().is_none() && self.vitals.sample(self.identity.pid, context) {
            self.counts.threads.sample_at_end(&self.identity, context);
        }
        self.vitals.read_hardware();
    }

    fn exit(&self, cause: Cause) -> Exit {
        match cause {
            Cause::Exec { .. } => Exit::Exec,
            Cause::Death | Cause::PidReused { .. } => self.own_exit().unwrap_or(Exit::Unknown),
            Cause::RecordingOver if matches!(self.life, Life::Hidden) => {
                self.own_exit().unwrap_or(Exit::StillRunning)
            }
            Cause::RecordingOver => Exit::StillRunning,
        }
    }

    fn sampled_cpu(&self) -> Option<SampledCpu> {
        let sampled = SampledCpu { cpu_ns: self.vitals.cpu_ns(), only_thread: self.counts.threads.only() };
        self.own_exit().is_none().then_some(sampled)
    }

    fn warn_of_bypass(&self, context: &mut Context) {
        let seen = Seen {
            flags: self.flags_seen,
            heap_peak: self.counts.heap.peak,
            mapped_peak: self.counts.mappings.peak,
            mapped: self.counts.mappings.live,
            max_rss: self.vitals.max_rss_bytes,
            program: self.program.as_ref().map(|(key, file)| (*key, &**file)),
            stripped: &self.stripped,
        };
        if self.area.is_some() {
            seen.warn(&self.identity.command, context);
        }
    }
}
