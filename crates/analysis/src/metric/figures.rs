//! The numbers that metrics are read from.

use crate::{Counters, Io, Lost, Traffic};

/// What is known of one thing: a run, a scope, a worker, a process or a site. Ask a [`Metric`](crate::Metric)
/// for its value here. The default knows nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub(crate) peak_bytes: Option<u64>,
    pub(crate) leaked_bytes: Option<u64>,
    pub(crate) allocated_bytes: Option<u64>,
    pub(crate) allocations: Option<u64>,
    pub(crate) frees: Option<u64>,
    pub(crate) temporary: Option<u64>,
    pub(crate) max_rss_bytes: Option<u64>,
    pub(crate) max_memory_bytes: Option<u64>,
    pub(crate) read: Option<u64>,
    pub(crate) written: Option<u64>,
    pub(crate) io_calls: Option<u64>,
    pub(crate) cpu_ns: Option<u64>,
    pub(crate) duration_ns: Option<u64>,
    pub(crate) queue_wait_ns: Option<u64>,
    pub(crate) launch_delay_ns: Option<u64>,
    pub(crate) change_bytes: Option<i64>,
    pub(crate) lost: Option<Lost>,
}

impl Figures {
    /// `counters` are of the heap or of mappings, whichever the metric is about.
    pub(crate) fn with_counters(self, counters: Option<Counters>) -> Self {
        Self {
            peak_bytes: counters.map(|counters| counters.peak_bytes),
            leaked_bytes: counters.map(|counters| counters.leaked_bytes),
            allocated_bytes: counters.map(|counters| counters.allocated_bytes),
            allocations: counters.map(|counters| counters.allocations),
            frees: counters.map(|counters| counters.frees),
            temporary: counters.map(|counters| counters.temporary),
            ..self
        }
    }

    pub(crate) fn with_io(self, io: Option<Io>) -> Self {
        self.with_traffic(io.map(|io| io.total()))
    }

    fn with_traffic(self, traffic: Option<Traffic>) -> Self {
        Self {
            read: traffic.map(|traffic| traffic.read),
            written: traffic.map(|traffic| traffic.written),
            io_calls: traffic.map(|traffic| traffic.calls()),
            ..self
        }
    }
}

impl From<Traffic> for Figures {
    fn from(traffic: Traffic) -> Self {
        Self::default().with_traffic(Some(traffic))
    }
}

impl From<Counters> for Figures {
    fn from(counters: Counters) -> Self {
        Self::default().with_counters(Some(counters))
    }
}
