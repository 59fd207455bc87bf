//! An image's scans for lost blocks: stopping it for one, and the rows and warnings that follow.
//!
//! A scan closes the epoch, and is judged once that has been read: only then are all its sites and mappings known.

use std::hash::Hash;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use heaplapse_format::extras::{Held, Last, Lost, LostInAll, Max, Scanned, Sum};
use heaplapse_format::{ProcessId, StackId};
use heaplapse_shm::layout::flag;
use heaplapse_trace::{Memory, Pause};
use rustc_hash::FxHashMap;

use super::Image;
use super::end::Cause;
use crate::context::Context;
use crate::output::records::Records;
use crate::probes::blocks::Addresses;
use crate::probes::procfs;
use crate::protocol::lanes::ScanMarks;
use crate::protocol::segment::Area;
use crate::scan::holders::{Numbered, Step};
use crate::scan::marking::{Amount, Loss};
use crate::scan::names::Namer;
use crate::scan::{Allocators, Snapshot};
use crate::warnings::scans as words;
use crate::{clock, system};

/// For all threads to stop, and again for a moment when none is in `realloc`.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_micros(500);

const STOPPED_COUNTING: u64 = flag::OUT_OF_MEMORY | flag::OVERRUN | flag::LOCK_LIMIT;
/// A block that is freed past the hooks would show as lost, as would all that only an unseen block holds.
const BYPASSED: u64 = flag::OWN_MALLOC
    | flag::PLUGIN_UNSEEN
    | flag::ALLOCATOR_LOOKED_UP
    | flag::OTHER_NAMESPACE
    | flag::ALLOCATIONS_UNSEEN
    | flag::FREES_UNSEEN
    | flag::DESTRUCTION_UNSEEN;

/// A process that ends within this time of a scan is not said to lack one at its end.
const RECENT: Duration = Duration::from_secs(1);

struct Pending {
    snapshot: Snapshot,
    at_ns: u64,
    has_glibc_malloc: bool,
    /// As they were known before the scan's epoch was read.
    mappings: Vec<(Range<u64>, StackId)>,
}

#[derive(Default)]
pub(super) struct Scans {
    pending: Option<Pending>,
    /// When the last one let the process go on.
    last: Option<Instant>,
    /// Whether one was tried as the process exited or the recording ended.
    has_tried_last: bool,
    /// The levels that the file has.
    lost: FxHashMap<Loss, Amount>,
    held: Numbered,
}

impl Image {
    /// `is_last` says that the process is exiting, or the recording ending.
    pub(crate) fn scan(&mut self, is_last: bool, context: &mut Context) {
        if !context.options.leaks || self.area.is_none() || self.scans.has_tried_last {
            return;
        }
        let taken = self.take_snapshot(context);
        self.area.iter().for_each(|area| _ = area.header(|header| header.is_scan_due.store(0, Release)));
        match taken {
            Ok(pending) => {
                self.scans.pending = Some(pending);
                self.scans.last = Some(Instant::now());
            }
            // Its end will tell.
            Err(_) if self.life.is_over() => return,
            Err(cause) => {
                context.sink.records.warn(words::failed(&self.identity.command, &cause));
                // An earlier scan must not pass for the last, or a gate would pass on it.
                if is_last && self.scans.last.take().is_some() {
                    self.scans.pending = None;
                    context.sink.records.add_extra(Scanned::new(self.identity.id, Last(Scanned::FAILED)));
                }
            }
        }
        self.scans.has_tried_last = is_last;
    }

    fn take_snapshot(&mut self, context: &Context) -> Result<Pending, String> {
        let pid = self
            .identity
            .pid
            .real()
            .map(|_| self.identity.pid)
            .ok_or("its pid is unknown outside its sandbox")?;
        let resident = procfs::resident(pid).map_or(0, |resident| resident.bytes);
        if !system::has_room_for(resident as usize + 1) {
            return Err("`record` may not take the memory for it. Raise `ulimit -v` or `ulimit -d`".into());
        }
        let (pause, lanes) = self.stop_outside_realloc(pid.get())?;
        let memory = Memory::open(pid.get()).map_err(|error| error.to_string())?;
        let header = self
            .area
            .as_ref()
            .and_then(|area| area.header(|it| (it.flags.load(Relaxed), Addresses::read(it))));
        let (flags, addresses) = header.ok_or(DAMAGED)?;
        if flags & STOPPED_COUNTING != 0 {
            return Err("the recorder has stopped counting there".into());
        }
        if flags & BYPASSED != 0 {
            return Err("some of its calls bypass the recorder, so blocks would falsely show as lost".into());
        }
        let is_same_image = || self.area.as_ref().is_some_and(|area| is_mapped_in(area, &memory, &addresses));
        let snapshot =
            is_same_image().then(|| Snapshot::take(pid.get(), &pause, &memory, &addresses, &lanes));
        let snapshot =
            snapshot.filter(|_| is_same_image()).ok_or("it ended or ran another program meanwhile")?;
        self.close_epoch();
        drop(pause);
        Ok(Pending {
            snapshot: snapshot.map_err(|error| format!("its memory cannot be read: {error}"))?,
            at_ns: context.sink.intervals.now_ns(),
            has_glibc_malloc: addresses.has_glibc_malloc,
            mappings: self.counts.mappings.ranges().collect(),
        })
    }

    fn stop_outside_realloc(&mut self, pid: u32) -> Result<(Pause, Vec<ScanMarks>), String> {
        let (area, start) = (self.area.as_ref().ok_or(DAMAGED)?, Instant::now());
        let mut lanes = || area.read(|view, header| self.lanes.scan_marks(view, header)).map_err(|_| DAMAGED);
        let is_resizing = |lanes: &[ScanMarks]| lanes.iter().any(|lane| lane.is_resizing);
        while start.elapsed() < PATIENCE {
            area.header(|header| header.is_scan_due.store(1, Release));
            if !is_resizing(&lanes()?) {
                let pause = Pause::all(pid, PATIENCE).map_err(|error| error.to_string())?;
                let lanes = lanes()?;
                if !is_resizing(&lanes) {
                    return Ok((pause, lanes));
                }
            }
            std::thread::sleep(RETRY_AFTER);
        }
        Err("a thread never left `realloc`".into())
    }

    /// Adds the rows of a scan whose epoch has been read. Returns whether there was one.
    pub(super) fn write_scan(&mut self, context: &mut Context) -> bool {
        let Some(Pending { snapshot, at_ns, has_glibc_malloc, mut mappings }) = self.scans.pending.take()
        else {
            return false;
        };
        let Context { options, sink, probes, .. } = context;
        mappings.extend(self.counts.mappings.ranges());
        let allocators = Allocators {
            has_other: !has_glibc_malloc || self.flags_seen & flag::LINKED_IN != 0,
            has_python_objects: self.flags_seen & flag::PYTHON_OBJECTS != 0,
            mappings: options.measured.mappings.then_some(mappings),
        };
        if allocators.has_other && (snapshot.has_older_blocks() || allocators.mappings.is_none()) {
            sink.records.warn(words::may_miss(&self.identity.command));
        }
        let stack_of = |site| self.counts.sites.known_stack(site, sink).unwrap_or(StackId::EMPTY);
        let verdict =
            snapshot.judge(&allocators, stack_of, Namer::new(&mut probes.scans.variables, &self.files));

        let (process, records) = (self.identity.id, &mut sink.records);
        records.add_extra(Scanned::new(process, Last(at_ns.saturating_sub(self.identity.start_ns).max(1))));
        self.scans.write_levels(process, verdict.lost, probes.scans.ways.number(verdict.ways), records);
        true
    }

    /// After its last counts have been read.
    pub(super) fn end_scans(&mut self, cause: Cause, context: &mut Context) {
        if !context.options.leaks || self.identity.key.is_none() {
            return;
        }
        self.write_scan(context);
        let (process, records) = (self.identity.id, &mut context.sink.records);
        let is_empty = self.area.is_some() && self.counts.heap.live == 0;
        let needs_none = is_empty || matches!(cause, Cause::Exec { .. });
        if needs_none && self.scans.last.is_none() {
            records.add_extra(Scanned::new(process, Last(0)));
        } else if !needs_none
            && !self.scans.has_tried_last
            && self.scans.last.is_none_or(|last| last.elapsed() > RECENT)
        {
            let has_exited = self.own_exit().is_some();
            records.warn(words::none_at_end(&self.identity.command, has_exited, self.scans.last.is_some()));
        }
        let sum =
            |part: fn(&Amount) -> u64| Sum(self.scans.lost.values().map(part).fold(0, u64::saturating_add));
        let is_partial = !needs_none && self.scans.last.is_none();
        records.add_extra(LostInAll::new(sum(|lost| lost.bytes), sum(|lost| lost.blocks), Max(is_partial)));
    }
}

const DAMAGED: &str = "it has written over the recorder's memory";

/// Whether `memory` is that of the image that counts in `area`, and still there. The process must be stopped.
fn is_mapped_in(area: &Area, memory: &Memory, addresses: &Addresses) -> bool {
    area.header(|header| {
        header.is_scan_due.store(clock::monotonic_ns(), Release);
        memory.word(addresses.is_scan_due).is_ok_and(|word| word == header.is_scan_due.load(Acquire))
    }) == Some(true)
}

impl Scans {
    fn write_levels(
        &mut self,
        process: ProcessId,
        lost: FxHashMap<Loss, Amount>,
        held: Numbered,
        records: &mut Records,
    ) {
        change(&mut self.lost, lost, |&Loss { stack, with }, amount| {
            records.add_extra(Lost::new(process, stack, with, Last(amount.bytes), Last(amount.blocks)));
        });
        change(&mut self.held, held, |(way, (holder, step)), (own, total_bytes)| {
            let (stack, root) = match step {
                Step::Root(name) => (None, Some(name.to_string())),
                Step::Mapping(stack) | Step::Site(stack) => (Some(*stack), None),
            };
            let [bytes, blocks, total_bytes] = [own.bytes, own.blocks, total_bytes].map(Last);
            records.add_extra(Held::new(process, *way, *holder, stack, root, bytes, blocks, total_bytes));
        });
    }
}

/// Gives `write` each level that differs. One that is gone becomes zero.
fn change<K: Eq + Hash, V: Copy + Default + PartialEq>(
    levels: &mut FxHashMap<K, V>,
    new: FxHashMap<K, V>,
    mut write: impl FnMut(&K, V),
) {
    levels.keys().filter(|key| !new.contains_key(key)).for_each(|key| write(key, V::default()));
    new.iter()
        .filter(|(key, level)| levels.get(key) != Some(level))
        .for_each(|(key, level)| write(key, *level));
    *levels = new;
}
