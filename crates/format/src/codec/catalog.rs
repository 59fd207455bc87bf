//! What has been defined so far. Writer and readers hold every record against it, so that an id that
//! comes out of this crate can be used as an index.

use super::extras::Layouts;
use super::rows::{CONTEXTS, Contexts};
use crate::error::{Checked, ensure};
use crate::extras::{Extra, Role, merged_processes};
use crate::index::Choice;
use crate::{Bucket, Interval, Location, ProcessId, Record, SiteRow, SiteSizeRow, Stack, ThreadId};

const MAX_STACK_DEPTH: u16 = 16_384;
const MAX_INLINED: usize = 1_024;
/// Low enough that sums of indexes cannot overflow.
pub(crate) const MAX_INDEX: u64 = 1 << 56;
const UNDEFINED: &str = "a record refers to something that was not defined";

#[derive(Default)]
pub(crate) struct Catalog {
    modules: usize,
    locations: usize,
    /// Of stack `n` at `n - 1`.
    depths: Vec<u16>,
    /// By stack id: the low ten bits of each of its three innermost locations.
    endings: Vec<u32>,
    contexts: Vec<u16>,
    processes: usize,
    /// In order.
    merged_processes: Vec<ProcessId>,
    owners: Vec<ProcessId>,
    endpoints: usize,
    pub(crate) layouts: Layouts,
}

impl Catalog {
    /// Checks a record, and notes what it defines.
    pub(crate) fn admit(&mut self, record: &Record) -> Checked<()> {
        match record {
            Record::Module(_) => self.modules += 1,
            Record::Location(location) => {
                let is_stray =
                    matches!(location, Location::Code { module, .. } if module.index() >= self.modules);
                ensure(!is_stray, UNDEFINED)?;
                self.locations += 1;
            }
            Record::Names(names) => {
                ensure(names.location.index() < self.locations, UNDEFINED)?;
                ensure(names.symbols.len() <= MAX_INLINED, "calls are inlined absurdly deep")?;
            }
            Record::Stack(stack) => {
                ensure(
                    stack.caller.index() <= self.depths.len() && stack.location.index() < self.locations,
                    UNDEFINED,
                )?;
                let depth = stack.caller.index().checked_sub(1).map_or(0, |at| self.depths[at]);
                ensure(depth < MAX_STACK_DEPTH, "a stack is nested absurdly deep")?;
                self.depths.push(depth + 1);
                self.note_context(stack);
            }
            Record::Process(process) => {
                ensure(process.parent.is_none_or(|parent| self.knows_process(parent)), UNDEFINED)?;
                if merged_processes(&process.labels).is_some() {
                    self.merged_processes.push(ProcessId(self.processes as u32));
                }
                self.processes += 1;
            }
            Record::ProcessEnd(end) => ensure(self.knows_process(end.process), UNDEFINED)?,
            Record::Thread(thread) => {
                ensure(self.knows_process(thread.process), UNDEFINED)?;
                self.owners.push(thread.process);
            }
            Record::ThreadName(name) => ensure(self.knows_thread(name.thread), UNDEFINED)?,
            Record::ThreadEnd(end) => ensure(self.knows_thread(end.thread), UNDEFINED)?,
            Record::Endpoint(_) => self.endpoints += 1,
            Record::Interval(interval) => self.check_interval(interval)?,
            Record::SiteSizes(rows) => self.check_site_sizes(rows)?,
            Record::Warning(_) | Record::End(_) => {}
        }
        Ok(())
    }

    fn note_context(&mut self, stack: &Stack) {
        if self.endings.is_empty() {
            (self.endings, self.contexts) = (vec![0], vec![0]);
        }
        let ending = (self.endings[stack.caller.index()] << 10 | stack.location.0 & 0x3ff) & 0x3fff_ffff;
        self.endings.push(ending);
        self.contexts.push((ending.wrapping_mul(0x9e37_79b1) >> (32 - CONTEXTS.ilog2())) as u16);
    }

    pub(super) fn contexts(&self) -> Contexts<'_> {
        &self.contexts
    }

    pub(crate) fn check_interval(&self, interval: &Interval) -> Checked<()> {
        ensure(interval.index < MAX_INDEX, "an interval lies absurdly late")?;
        self.check_sites(&interval.heap)?;
        self.check_sites(&interval.mapped)?;
        let is_defined =
            interval.sizes.iter().all(|row| self.knows_thread(row.thread) && row.bucket <= Bucket::LAST)
                && interval
                    .io
                    .iter()
                    .all(|row| self.knows_thread(row.thread) && row.endpoint.index() < self.endpoints)
                && interval.threads.iter().all(|row| self.knows_thread(row.thread))
                && interval.processes.iter().all(|row| self.knows_process(row.process));
        ensure(is_defined, UNDEFINED)
    }

    pub(crate) fn check_sites(&self, rows: &[SiteRow]) -> Checked<()> {
        ensure(
            rows.iter().all(|row| self.knows_thread(row.thread) && row.stack.index() <= self.depths.len()),
            UNDEFINED,
        )
    }

    pub(crate) fn check_site_sizes(&self, rows: &[SiteSizeRow]) -> Checked<()> {
        let is_defined = |row: &SiteSizeRow| {
            self.knows_process(row.process)
                && row.stack.index() <= self.depths.len()
                && row.bucket <= Bucket::LAST
        };
        ensure(rows.iter().all(is_defined), UNDEFINED)
    }

    pub(crate) fn check_extra(&self, extra: &Extra) -> Checked<()> {
        for (role, value) in extra.columns() {
            let defined = match role {
                Role::Module => self.modules,
                Role::Location => self.locations,
                Role::Stack => self.depths.len() + 1,
                Role::Process => self.processes,
                Role::Thread => self.owners.len(),
                Role::Endpoint => self.endpoints,
                Role::Number | Role::Text | Role::Time | Role::Sum | Role::Last | Role::Max => continue,
            };
            ensure(value.number().is_none_or(|id| id < defined as u64), UNDEFINED)?;
        }
        Ok(())
    }

    pub(crate) fn knows_process(&self, process: ProcessId) -> bool {
        process.index() < self.processes
    }

    fn knows_thread(&self, thread: ThreadId) -> bool {
        thread.index() < self.owners.len()
    }
}

impl Choice for Catalog {
    /// For a thread that has passed a check.
    fn owner(&self, thread: ThreadId) -> ProcessId {
        self.owners[thread.index()]
    }

    fn is_merged(&self, process: ProcessId) -> bool {
        self.merged_processes.binary_search(&process).is_ok()
    }
}
