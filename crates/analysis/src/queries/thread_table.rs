//! What each thread did, in a quarter of the room that a [`ThreadActivity`] for each would take. A server that
//! starts a thread for every request has millions.

use heaplapse_format::{Interval, Measured, ThreadId};

use crate::counters::add;
use crate::{Io, Recording, Scope, Traffic};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ThreadActivity {
    pub id: ThreadId,
    /// This and `allocated_bytes` mean nothing where the process's heap was not seen.
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// The calls that it made, which have no stack: unknown under a filter.
    pub frees: Option<u64>,
    pub io: Option<Io>,
    pub cpu_ns: Option<u64>,
    pub waits: Option<u64>,
    pub wait_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Row {
    id: ThreadId,
    heap_seen: bool,
    allocations: u64,
    allocated_bytes: u64,
    frees: u64,
    cpu_ns: u64,
    waits: u64,
    wait_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ThreadTable {
    /// In order of id, and at that index until [`Self::retain`].
    rows: Vec<Row>,
    /// By kind and then by id. A kind has no room for the threads after the last that used it.
    traffic: [Vec<Traffic>; Io::KINDS.len()],
    measured: Option<Measured>,
    is_filtered: bool,
}

impl ThreadTable {
    /// Has every thread of the recording, idle.
    pub(super) fn new(recording: &Recording, scope: &Scope) -> Self {
        let rows = recording.threads().iter().enumerate().map(|(id, thread)| Row {
            id: ThreadId(id as u32),
            heap_seen: recording.process(thread.process).heap_seen,
            ..Row::default()
        });
        let measured = Some(recording.header().measured);
        Self { rows: rows.collect(), measured, is_filtered: scope.filter.is_some(), ..Self::default() }
    }

    pub(super) fn count(&mut self, recording: &Recording, interval: &Interval) {
        for row in &interval.heap {
            let sums = &mut self.rows[row.thread.index()];
            add(&mut sums.allocations, row.allocations);
            add(&mut sums.allocated_bytes, row.allocated_bytes);
        }
        for row in &interval.threads {
            let sums = &mut self.rows[row.thread.index()];
            add(&mut sums.frees, row.frees);
            add(&mut sums.cpu_ns, row.cpu_ns);
            add(&mut sums.waits, row.waits);
            add(&mut sums.wait_ns, row.wait_ns);
        }
        for row in &interval.io {
            let by_thread = &mut self.traffic[recording.endpoints()[row.endpoint.index()].kind as usize];
            if by_thread.len() <= row.thread.index() {
                by_thread.resize(row.thread.index() + 1, Traffic::default());
            }
            by_thread[row.thread.index()] += Traffic::of(row);
        }
    }

    /// `keep` is given each thread in turn, and whether it did anything that was measured.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(ThreadId, bool) -> bool) {
        let mut rows = std::mem::take(&mut self.rows);
        rows.retain(|row| {
            let thread = self.unpack(row);
            let counts = [thread.frees, thread.cpu_ns, thread.waits, thread.wait_ns];
            let is_active = thread.allocations > 0
                || thread.allocated_bytes > 0
                || counts.into_iter().flatten().any(|count| count > 0)
                || thread.io.is_some_and(|io| io != Io::default());
            keep(row.id, is_active)
        });
        rows.shrink_to_fit();
        self.rows = rows;
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn get(&self, at: usize) -> ThreadActivity {
        self.unpack(&self.rows[at])
    }

    fn unpack(&self, row: &Row) -> ThreadActivity {
        let is_measured = |part: fn(Measured) -> bool| self.measured.is_some_and(part);
        let knows_waits = row.heap_seen && is_measured(|measured| measured.waits);
        let mut io = Io::default();
        for ((kind, _), by_thread) in Io::KINDS.into_iter().zip(&self.traffic) {
            io.count(kind, by_thread.get(row.id.index()).copied().unwrap_or_default());
        }
        ThreadActivity {
            id: row.id,
            allocations: row.allocations,
            allocated_bytes: row.allocated_bytes,
            frees: (row.heap_seen && !self.is_filtered).then_some(row.frees),
            io: is_measured(|measured| measured.io).then_some(io),
            cpu_ns: is_measured(|measured| measured.vitals).then_some(row.cpu_ns),
            waits: knows_waits.then_some(row.waits),
            wait_ns: knows_waits.then_some(row.wait_ns),
        }
    }
}
