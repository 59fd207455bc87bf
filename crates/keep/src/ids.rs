//! The caller's ids, and what they are in the present file. Nothing is kept for a thread or a process that has been
//! merged, so this does not grow with those that come and go.

use std::collections::BTreeMap;
use std::ops::Range;

use heaplapse_format::{Endpoint, EndpointId, ProcessId, ThreadId};
use rustc_hash::FxHashMap;

use crate::draft::NewIds;
use crate::renumber::Numbering;

/// Blocks of thread ids double up to this size.
const LARGEST_BLOCK: u32 = 1 << 16;

struct Process {
    in_file: ProcessId,
    /// The thread that stands for those of its threads that were merged.
    merged_threads: Option<ThreadId>,
    /// The rest of its newest block.
    free: Range<u32>,
    block_size: u32,
}

/// A file defines only the endpoints that it has rows of.
#[derive(Default)]
pub(crate) struct Endpoints {
    all: Vec<(Endpoint, Option<EndpointId>)>,
    in_file: u32,
    /// Those that have been given an id, and are yet to be written.
    pub(crate) undefined: Vec<Endpoint>,
}

impl Endpoints {
    pub(crate) fn add(&mut self, endpoint: Endpoint) -> EndpointId {
        self.all.push((endpoint, None));
        EndpointId(self.all.len() as u32 - 1)
    }

    /// Gives it the file's next id.
    pub(crate) fn define(&mut self, endpoint: Endpoint) -> EndpointId {
        self.undefined.push(endpoint);
        self.in_file += 1;
        EndpointId(self.in_file - 1)
    }

    pub(crate) fn in_file(&mut self, id: EndpointId) -> Option<EndpointId> {
        if let (endpoint, None) = self.all.get(id.index())? {
            self.all[id.index()].1 = Some(self.define(endpoint.clone()));
        }
        self.all[id.index()].1
    }

    /// `new` is by the old file's ids.
    fn follow(&mut self, new: &Self) {
        for (_, in_file) in &mut self.all {
            *in_file = in_file.and_then(|old| new.all[old.index()].1);
        }
        self.in_file = new.in_file;
    }
}

#[derive(Default)]
pub(crate) struct Ids {
    processes: FxHashMap<ProcessId, Process>,
    next_process: u32,
    threads: FxHashMap<ThreadId, ThreadId>,
    /// A thread's blocks can be freed long after it was merged. So each process gets its thread ids in blocks, and
    /// the block still tells whose it was. By their first ids.
    blocks: BTreeMap<u32, ProcessId>,
    next_block: u32,
    pub(crate) endpoints: Endpoints,
    /// Whether a thread that was merged has been asked for.
    pub(crate) has_met_merged: bool,
}

impl Ids {
    pub(crate) fn add_process(&mut self, in_file: ProcessId) -> ProcessId {
        let id = ProcessId(self.next_process);
        self.next_process += 1;
        self.processes.insert(id, Process { in_file, merged_threads: None, free: 0..0, block_size: 1 });
        id
    }

    pub(crate) fn add_thread(&mut self, owner: ProcessId, in_file: ThreadId) -> Option<ThreadId> {
        let process = self.processes.get_mut(&owner)?;
        if process.free.is_empty() {
            process.free = self.next_block..self.next_block.checked_add(process.block_size)?;
            process.block_size = LARGEST_BLOCK.min(2 * process.block_size);
            self.blocks.insert(self.next_block, owner);
            self.next_block = process.free.end;
        }
        let id = ThreadId(process.free.next()?);
        self.threads.insert(id, in_file);
        Some(id)
    }

    /// `None` for one that has been merged.
    pub(crate) fn own_thread(&self, id: ThreadId) -> Option<ThreadId> {
        self.threads.get(&id).copied()
    }

    /// For when a draft has become the file.
    pub(crate) fn follow(&mut self, new: &NewIds) {
        self.processes.retain(|_, process| {
            let kept = new.kept_process(process.in_file);
            if let Some(in_file) = kept {
                process.in_file = in_file;
                process.merged_threads = new.merged_threads_of(in_file);
            }
            kept.is_some()
        });
        self.threads.retain(|_, in_file| new.kept_thread(*in_file).map(|kept| *in_file = kept).is_some());
        self.blocks.retain(|_, owner| self.processes.contains_key(owner));
        self.endpoints.follow(&new.endpoints);
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.processes.len() + self.threads.len() + self.blocks.len()
    }
}

impl Numbering for Ids {
    fn process(&mut self, id: ProcessId) -> Option<ProcessId> {
        self.processes.get(&id).map(|process| process.in_file)
    }

    fn thread(&mut self, id: ThreadId) -> Option<ThreadId> {
        self.own_thread(id).or_else(|| {
            self.has_met_merged = true;
            let (_, owner) = self.blocks.range(..=id.0).next_back()?;
            self.processes.get(owner)?.merged_threads
        })
    }

    fn endpoint(&mut self, id: EndpointId) -> Option<EndpointId> {
        self.endpoints.in_file(id)
    }
}
