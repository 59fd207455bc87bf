//! Changes the ids of processes, threads and endpoints in rows. Those of stacks and their parts never change.

use heaplapse_format::extras::{Extra, Role};
use heaplapse_format::{EndpointId, Interval, ProcessId, SiteSizeRow, ThreadId, fold};

/// A row is left out if any of its ids gives `None`.
pub(crate) trait Numbering {
    fn process(&mut self, id: ProcessId) -> Option<ProcessId>;
    fn thread(&mut self, id: ThreadId) -> Option<ThreadId>;
    fn endpoint(&mut self, id: EndpointId) -> Option<EndpointId>;

    /// Rows may come to share a key. [`compact`] adds those up.
    fn interval(&mut self, interval: &mut Interval) {
        interval.heap.retain_mut(|row| replace(&mut row.thread, |id| self.thread(id)));
        interval.mapped.retain_mut(|row| replace(&mut row.thread, |id| self.thread(id)));
        interval.sizes.retain_mut(|row| replace(&mut row.thread, |id| self.thread(id)));
        interval.threads.retain_mut(|row| replace(&mut row.thread, |id| self.thread(id)));
        interval.processes.retain_mut(|row| replace(&mut row.process, |id| self.process(id)));
        interval.io.retain_mut(|row| {
            replace(&mut row.thread, |id| self.thread(id))
                && replace(&mut row.endpoint, |id| self.endpoint(id))
        });
    }

    fn site_sizes(&mut self, rows: &mut Vec<SiteSizeRow>) {
        rows.retain_mut(|row| replace(&mut row.process, |id| self.process(id)));
    }

    fn extra(&mut self, extra: Extra) -> Option<Extra> {
        let renumbered = extra.map_numbers(|role, number| {
            let id = match role {
                Role::Process => self.process(ProcessId(number as u32)).map(|id| id.0),
                Role::Thread => self.thread(ThreadId(number as u32)).map(|id| id.0),
                Role::Endpoint => self.endpoint(EndpointId(number as u32)).map(|id| id.0),
                _ => return Ok(number),
            };
            id.map(u64::from).ok_or(())
        });
        renumbered.ok()
    }
}

/// Returns whether there is a new id.
fn replace<Id: Copy>(id: &mut Id, new: impl FnOnce(Id) -> Option<Id>) -> bool {
    new(*id).map(|new| *id = new).is_some()
}

/// For an interval in which several threads have become one.
pub(crate) fn compact(interval: &mut Interval) {
    fold::compact(&mut interval.heap);
    fold::compact(&mut interval.mapped);
    fold::compact(&mut interval.sizes);
    fold::compact(&mut interval.io);
    fold::compact(&mut interval.threads);
}
