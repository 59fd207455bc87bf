//! The recording's files and peers, each defined once for all processes.

use std::path::Path;

use heaplapse_format::{Endpoint, EndpointId, IoKind, Record};
use rustc_hash::FxHashMap;

use super::records::Records;
use crate::warnings;

/// Further files and peers are summed under one name for each kind.
const MAX_ENDPOINTS: usize = 200_000;

#[derive(Default)]
pub(crate) struct Endpoints {
    ids: FxHashMap<Endpoint, EndpointId>,
}

impl Endpoints {
    pub(crate) fn id(&mut self, kind: IoKind, name: String, records: &mut Records) -> EndpointId {
        let mut endpoint = Endpoint { kind, name };
        if self.ids.len() >= MAX_ENDPOINTS && !self.ids.contains_key(&endpoint) {
            endpoint.name = "(others)".into();
            records.warn(warnings::too_many_endpoints(MAX_ENDPOINTS));
        }
        let next = EndpointId(self.ids.len() as u32);
        *self.ids.entry(endpoint).or_insert_with_key(|endpoint| {
            records.add(Record::Endpoint(endpoint.clone()));
            next
        })
    }

    pub(crate) fn has_any_below(&self, folder: &Path) -> bool {
        self.ids.keys().any(|endpoint| Path::new(&endpoint.name).starts_with(folder))
    }
}
