//! What the old file's ids are in the draft.

use heaplapse_format::{Endpoint, EndpointId, IoKind, ProcessId, ThreadId};
use rustc_hash::FxHashMap;

use crate::ids::Endpoints;
use crate::plan::Plan;
use crate::renumber::Numbering;

const SMALL_ENDPOINTS: &str = "(smaller ones, in coarse time)";

#[derive(Clone, Copy)]
pub(super) struct New<Id> {
    pub(super) id: Id,
    /// Whether others have the same.
    pub(super) is_merged: bool,
}

#[derive(Default)]
pub(crate) struct NewIds {
    /// By the old id.
    pub(super) processes: Vec<New<ProcessId>>,
    pub(super) threads: Vec<New<ThreadId>>,
    pub(crate) endpoints: Endpoints,
    /// By the new id of their process.
    pub(super) merged_threads: FxHashMap<ProcessId, ThreadId>,
    /// What stands for the small endpoints of each kind.
    small_endpoints: FxHashMap<IoKind, EndpointId>,
    /// The kinds of those, by their old ids.
    coarse_endpoints: FxHashMap<EndpointId, IoKind>,
    /// Whether the rows at hand are of old time.
    pub(super) is_old: bool,
}

impl NewIds {
    pub(crate) fn kept_process(&self, old: ProcessId) -> Option<ProcessId> {
        self.processes.get(old.index()).filter(|new| !new.is_merged).map(|new| new.id)
    }

    pub(crate) fn kept_thread(&self, old: ThreadId) -> Option<ThreadId> {
        self.threads.get(old.index()).filter(|new| !new.is_merged).map(|new| new.id)
    }

    pub(crate) fn merged_threads_of(&self, new: ProcessId) -> Option<ThreadId> {
        self.merged_threads.get(&new).copied()
    }

    pub(super) fn add_endpoint(&mut self, endpoint: Endpoint, plan: &Plan) {
        let (kind, stands_for_small) = (endpoint.kind, endpoint.name == SMALL_ENDPOINTS);
        let id = self.endpoints.add(endpoint);
        if stands_for_small || plan.small_endpoints.contains(&id) {
            self.coarse_endpoints.insert(id, kind);
        }
    }
}

impl Numbering for NewIds {
    fn process(&mut self, id: ProcessId) -> Option<ProcessId> {
        self.processes.get(id.index()).map(|new| new.id)
    }

    fn thread(&mut self, id: ThreadId) -> Option<ThreadId> {
        self.threads.get(id.index()).map(|new| new.id)
    }

    fn endpoint(&mut self, id: EndpointId) -> Option<EndpointId> {
        match self.coarse_endpoints.get(&id).filter(|_| self.is_old) {
            Some(&kind) => {
                Some(*self.small_endpoints.entry(kind).or_insert_with(|| {
                    self.endpoints.define(Endpoint { kind, name: SMALL_ENDPOINTS.into() })
                }))
            }
            None => self.endpoints.in_file(id),
        }
    }
}
