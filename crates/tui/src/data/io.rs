//! The tables of the I/O tab.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{Activity, Io, IoSite, Scope, Traffic};
use heaplapse_format::{EndpointId, IoKind, StackId, ThreadId};

use super::{Answer, Data, Query};
use crate::state::State;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IoTable {
    Files,
    /// With pipes, terminals and whatever else is no file.
    Peers,
    Threads,
    Sites,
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
    /// A line, by its busiest stack, with its busiest file or peer and the number of its others.
    Site {
        stack: StackId,
        endpoint: EndpointId,
        others: u32,
    },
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
    pub(crate) fn io_tables(&self) -> &'static [IoTable] {
        use IoTable::{Files, Peers, Sites, Threads};
        &[Files, Peers, Threads, Sites][..3 + usize::from(self.recording.why_no_io_sites().is_none())]
    }

    /// Empty where the recording has none.
    pub(crate) fn io_sites(&self, scope: &Scope) -> Answer<Arc<Vec<IoSite>>> {
        self.ask(Query::new("adding up the I/O").large(), scope.clone(), |data, scope| {
            Ok(data.recording.io_sites(scope)?.unwrap_or_default())
        })
    }

    pub(crate) fn io_table(&self, state: &State) -> Answer<IoTable> {
        if let Some(chosen) = state.io.table {
            return Ok(chosen);
        }
        if state.narrowing.filter.is_some() && self.io_tables().contains(&IoTable::Sites) {
            return Ok(IoTable::Sites);
        }
        let io = self.activity(&state.scope())?.io.unwrap_or_default();
        let bytes = |kind| io.of(kind).bytes();
        let others = [IoKind::Network, IoKind::Pipe, IoKind::Other].map(bytes).into_iter().max();
        let files_lead = bytes(IoKind::File) > 0 && Some(bytes(IoKind::File)) >= others;
        Ok(if files_lead { IoTable::Files } else { IoTable::Peers })
    }

    pub(crate) fn io_rows(&self, state: &State) -> Answer<Arc<Vec<IoRow>>> {
        let endpoint = state.io.opened.map(|(endpoint, ..)| endpoint);
        let key = (state.moment(), self.io_table(state)?, endpoint, state.io.order);
        self.ask(Query::new("sorting the I/O").large(), key, |data, (scope, table, endpoint, order)| {
            let mut rows = match table {
                IoTable::Sites => data.io_site_rows(&data.io_sites(scope)?, *endpoint),
                _ => data.unsorted_io_rows(&*data.activity(scope)?, *table),
            };
            match order.by {
                IoColumn::Name => rows.sort_by_cached_key(|row| data.party_name(row.of)),
                IoColumn::Kind => rows.sort_by_key(|row| match row.of {
                    Party::Thread(id) => (data.recording.thread(id).tid, "".into()),
                    _ => (0, data.party_kind(row.of)),
                }),
                column => rows.sort_by_key(|row| Reverse(column.of(row.traffic))),
            }
            if order.inverted {
                rows.reverse();
            }
            Ok(rows)
        })
    }

    fn io_site_rows(&self, sites: &[IoSite], only: Option<EndpointId>) -> Vec<IoRow> {
        let sites =
            only.map_or(Cow::Borrowed(sites), |id| sites.iter().filter_map(|site| site.on(id)).collect());
        let rows = self.recording.group_io_sites(&sites, &self.folding).into_iter().map(|line| IoRow {
            of: Party::Site {
                stack: line.stacks[0],
                endpoint: line.endpoints[0].id,
                others: line.endpoints.len() as u32 - 1,
            },
            traffic: line.traffic,
        });
        rows.collect()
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

    pub(crate) fn party_name(&self, party: Party) -> Cow<'_, str> {
        match party {
            Party::Thread(id) => self.recording.thread(id).name.as_str().into(),
            Party::Endpoint(id) => self.recording.endpoints()[id.index()].name.as_str().into(),
            Party::Site { stack, .. } => self.site_label(&self.recording, stack, false).name.into(),
        }
    }

    /// The kind of an endpoint, the tid of a thread, or what a site reads and writes.
    pub(crate) fn party_kind(&self, party: Party) -> Cow<'static, str> {
        match party {
            Party::Thread(id) => self.recording.thread(id).tid.to_string().into(),
            Party::Endpoint(id) => Io::name_of(self.recording.endpoints()[id.index()].kind).into(),
            Party::Site { endpoint, others, .. } => {
                let name = text::file_name(&self.recording.endpoints()[endpoint.index()].name);
                if others == 0 { name.to_owned().into() } else { format!("{name} +{others}").into() }
            }
        }
    }
}
