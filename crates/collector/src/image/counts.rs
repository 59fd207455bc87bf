//! All that the recorder has said of one image. Each kind of note and slot is sent on from here.

use heaplapse_format::{Exit, ProcessRow};
use heaplapse_shm::counters::ThreadCounters;
use heaplapse_shm::marks::Fate;
use heaplapse_shm::note::Note;
use heaplapse_shm::slot::Slot;
use heaplapse_shm::view::Corrupt;

use super::descriptors::Descriptors;
use super::heap::{Heap, Sums};
use super::identity::Identity;
use super::mappings::Mappings;
use super::site_details;
use super::sites::Sites;
use super::threads::Threads;
use crate::context::Context;
use crate::ids::{Pid, exit_of};
use crate::protocol::lanes::{Counted, Lanes};
use crate::protocol::segment::Area;

/// So many notes in one reading are a burst of new stacks, whose pages will not be read again soon.
const NOTES_IN_BURST: usize = 1 << 15;

/// What a parent got from `wait`.
#[derive(Clone, Copy)]
pub(crate) struct Reaped {
    pub(crate) exit: Exit,
    /// With that of the child's own children. 0 where unknown.
    pub(crate) cpu_ns: u64,
}

pub(super) struct Counts {
    pub(super) sites: Sites,
    pub(super) threads: Threads,
    descriptors: Descriptors,
    pub(super) heap: Heap,
    pub(super) mappings: Mappings,
    /// Its children, until the tree takes them.
    pub(super) reaped: Vec<(Pid, Reaped)>,
}

impl Counts {
    pub(super) fn new(
        identity: &Identity,
        baseline: ThreadCounters,
        is_recorded: bool,
        context: &mut Context,
    ) -> Self {
        Self {
            sites: Sites::new(identity.pid),
            threads: Threads::new(identity, baseline, is_recorded, context),
            descriptors: Descriptors::default(),
            heap: Heap::default(),
            mappings: Mappings::default(),
            reaped: Vec::new(),
        }
    }

    /// Either all of the closed epochs' heap counts go into the interval, or none. Returns whether any
    /// heap or mapping changed.
    pub(super) fn read(
        &mut self,
        lanes: &mut Lanes,
        area: &Area,
        identity: &Identity,
        row: &mut ProcessRow,
        context: &mut Context,
    ) -> Result<bool, Corrupt> {
        // A slot was opened after the notes that it refers to were written, in whichever lane. So
        // slots are read first, and applied last.
        let slots = area.read(|view, header| lanes.read_slots(view, header))?;
        let mut notes = 0;
        self.sites.generated.catch_up(identity, context.sink);
        area.read(|view, header| {
            lanes.read_notes(view, header, |lane, note| {
                notes += 1;
                if notes % NOTES_IN_BURST == 0 {
                    area.segment.page_out();
                }
                self.define(lane, note, identity, context)
            })
        })?;
        self.threads.apply_queue(identity, context.sink)?;
        let has_changed = self.apply(slots, identity, row, context)?;
        self.descriptors.forget_replaced();
        self.threads.forget_ended();
        Ok(has_changed)
    }

    fn define(
        &mut self,
        lane: usize,
        note: Note,
        identity: &Identity,
        context: &mut Context,
    ) -> Result<(), Corrupt> {
        match note {
            Note::Module { .. }
            | Note::Frame { .. }
            | Note::GeneratedFrame { .. }
            | Note::Site { .. }
            | Note::PythonText { .. }
            | Note::PythonFrame { .. } => self.sites.define(lane, note, identity, context),
            Note::ThreadStart { .. }
            | Note::ThreadName { .. }
            | Note::ThreadEnd { .. }
            | Note::UnfinishedWait { .. } => self.threads.queue(note),
            Note::FileEndpoint { .. } | Note::SocketEndpoint { .. } => {
                self.descriptors.define(note, identity.pid, context)
            }
            Note::Mark { at_ns, name } => {
                if context.sink.admit_mark(name, false) == Fate::Kept {
                    context.sink.list_mark(name, Some(identity.id), at_ns);
                }
                Ok(())
            }
            Note::ChildExit { .. } if identity.is_apart() => Ok(()),
            Note::ChildExit { pid, status, cpu_ns } => {
                self.reaped
                    .push((Pid::new(pid).ok_or(Corrupt)?, Reaped { exit: exit_of(status as i32), cpu_ns }));
                Ok(())
            }
            _ => Err(Corrupt),
        }
    }

    fn apply(
        &mut self,
        slots: Vec<Counted>,
        identity: &Identity,
        row: &mut ProcessRow,
        Context { options, sink, .. }: &mut Context,
    ) -> Result<bool, Corrupt> {
        let (mut heap, mut mappings) = (Sums::new(identity.id, options.mode, &slots), Vec::new());
        let mut lifetimes = Vec::new();
        for (actor, slot) in slots {
            match slot {
                Slot::Turn(turn) => self.threads.waited(actor, turn.waits, turn.wait_ns)?,
                Slot::Heap(counts) => {
                    let stack =
                        self.sites.stack(counts.site, counts.allocations > 0, &identity.command, sink)?;
                    heap.add(self.threads.id(actor)?, self.threads.id(counts.owner)?, stack, &counts)?;
                }
                Slot::Io(io) => {
                    let stack = self.sites.stack(io.site, false, &identity.command, sink)?;
                    let endpoint = self.descriptors.endpoint(io.endpoint, sink);
                    self.threads.transferred(actor, endpoint, &io)?;
                    if let Some(endpoint) = endpoint {
                        let thread = self.threads.id(actor)?;
                        site_details::add_io(thread, stack, endpoint, io.transfers(), &mut sink.records);
                    }
                }
                Slot::Lifetimes(slot) => {
                    let stack = self.sites.stack(slot.site, false, &identity.command, sink)?;
                    lifetimes.extend(site_details::lifetime_rows(identity.id, stack, slot)?);
                }
                Slot::Mapping(change) => {
                    let stack = change.site.map(|site| self.sites.stack(site, true, &identity.command, sink));
                    mappings.push((self.threads.id(actor)?, stack.transpose()?, change));
                }
                Slot::Usage(usage) => self.threads.used(&usage, usage.thread == actor),
            }
        }
        lifetimes.into_iter().for_each(|row| sink.records.add_extra(row));
        let has_changed = !heap.is_empty() || !mappings.is_empty();
        heap.frees_made().for_each(|(actor, frees)| self.threads.freed(actor, frees));
        row.max_live_bytes = self.heap.add(heap, &mut sink.intervals);
        row.max_mapped_bytes = self.mappings.add(mappings, &mut sink.intervals.rows.mapped);
        Ok(has_changed)
    }

    /// Completes the process's row, and adds those of its threads. Returns whether there were any.
    pub(super) fn add_rows(&mut self, row: &mut ProcessRow, context: &mut Context) -> bool {
        row.max_live_bytes = row.max_live_bytes.max(self.heap.live);
        row.max_mapped_bytes = row.max_mapped_bytes.max(self.mappings.live);
        self.threads.add_rows(row, context)
    }
}
