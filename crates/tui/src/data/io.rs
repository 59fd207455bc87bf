//! The tables of the I/O tab.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{Activity, Io, Traffic};
use heaplapse_format::{EndpointId, IoKind, ThreadId};

use super::{Answer, Data, Query};
use crate::state::State;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IoTable {
    Files,
    /// With pipes, terminals and whatever else is no file.
    Peers,
    Threads,
}

impl IoTable {
    pub(crate) const ALL: [Self; 3] = [Self::Files, Self::Peers, Self::Threads];
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum IoColumn {
    #[default]
    Total,
    Read,
    ReadCalls,
    ReadSize,
    Written,
    WriteCalls,
    WriteSize,
    Kind,
    Name,
}

/// It holds no text, since there may be a million.
pub(crate) struct IoRow {
    pub(crate) of: Party,
    pub(crate) traffic: Traffic,
}

#[derive(Clone, Copy)]
pub(crate) enum Party {
    Thread(ThreadId),
    Endpoint(EndpointId),
}

impl IoColumn {
    /// `None` for text, and for the mean of no calls.
    pub(crate) fn of(self, traffic: Traffic) -> Option<u64> {
        match self {
            Self::Total => Some(traffic.bytes()),
            Self::Read => Some(traffic.read),
            Self::ReadCalls => Some(traffic.read_calls),
            Self::ReadSize => traffic.read.checked_div(traffic.read_calls),
            Self::Written => Some(traffic.written),
            Self::WriteCalls => Some(traffic.write_calls),
            Self::WriteSize => traffic.written.checked_div(traffic.write_calls),
            Self::Kind | Self::Name => None,
        }
    }
}

impl Data {
    pub(crate) fn io_table(&self, state: &State) -> Answer<IoTable> {
        if let Some(chosen) = state.io.table {
            return Ok(chosen);
        }
        let io = self.activity(&state.scope())?.io.unwrap_or_default();
        let bytes = |kind| io.of(kind).bytes();
        let others = [IoKind::Network, IoKind::Pipe, IoKind::Other].map(bytes).into_iter().max();
        let files_lead = bytes(IoKind::File) > 0 && Some(bytes(IoKind::File)) >= others;
        Ok(if files_lead { IoTable::Files } else { IoTable::Peers })
    }

    pub(crate) fn io_rows(&self, state: &State) -> Answer<Arc<Vec<IoRow>>> {
        let key = (state.moment(), self.io_table(state)?, state.io.order);
        self.ask(Query::new("sorting the I/O").large(), key, |data, (scope, table, order)| {
            let mut rows = data.unsorted_io_rows(&*data.activity(scope)?, *table);
            match order.by {
                IoColumn::Name => rows.sort_by_key(|row| data.party_name(row.of)),
                IoColumn::Kind => rows.sort_by_key(|row| match row.of {
                    Party::Thread(id) => (data.recording.thread(id).tid, "".into()),
                    Party::Endpoint(_) => (0, data.party_kind(row.of)),
                }),
                column => rows.sort_by_key(|row| Reverse(column.of(row.traffic))),
            }
            if order.inverted {
                rows.reverse();
            }
            Ok(rows)
        })
    }

    fn unsorted_io_rows(&self, activity: &Activity, table: IoTable) -> Vec<IoRow> {
        let is_used = |row: &IoRow| row.traffic != Traffic::default();
        if table == IoTable::Threads {
            let rows = activity.each_thread().map(|thread| IoRow {
                of: Party::Thread(thread.id),
                traffic: thread.io.unwrap_or_default().total(),
            });
            return rows.filter(is_used).collect();
        }
        let is_file = |id: EndpointId| self.recording.endpoints()[id.index()].kind == IoKind::File;
        let endpoints =
            activity.endpoints.iter().filter(|endpoint| is_file(endpoint.id) == (table == IoTable::Files));
        endpoints
            .map(|endpoint| IoRow { of: Party::Endpoint(endpoint.id), traffic: endpoint.traffic })
            .filter(is_used)
            .collect()
    }

    pub(crate) fn party_name(&self, party: Party) -> &str {
        match party {
            Party::Thread(id) => &self.recording.thread(id).name,
            Party::Endpoint(id) => &self.recording.endpoints()[id.index()].name,
        }
    }

    /// The kind of an endpoint, or the tid of a thread.
    pub(crate) fn party_kind(&self, party: Party) -> Cow<'static, str> {
        match party {
            Party::Thread(id) => self.recording.thread(id).tid.to_string().into(),
            Party::Endpoint(id) => Io::name_of(self.recording.endpoints()[id.index()].kind).into(),
        }
    }
}
