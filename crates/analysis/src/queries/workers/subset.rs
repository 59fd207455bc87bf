//! A view of the workers in six fixed metrics, for programs that name those. [`Metric`] has them all.

use super::{Standout, Worker};
use crate::Metric;

/// A [`Standout`] in a [`WorkerMetric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Excess {
    pub metric: WorkerMetric,
    pub value: u64,
    /// The median of the others.
    pub typical: u64,
}

impl Excess {
    pub(super) fn of(Standout { metric, value, typical }: Standout) -> Option<Self> {
        let metric = WorkerMetric::ALL.into_iter().find(|known| Metric::from(*known) == metric)?;
        Some(Self { metric, value, typical })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkerMetric {
    PeakBytes,
    LeakedBytes,
    MaxRssBytes,
    Read,
    Written,
    /// In nanoseconds.
    Cpu,
}

impl From<WorkerMetric> for Metric {
    fn from(metric: WorkerMetric) -> Self {
        match metric {
            WorkerMetric::PeakBytes => Self::PeakBytes,
            WorkerMetric::LeakedBytes => Self::LeakedBytes,
            WorkerMetric::MaxRssBytes => Self::MaxRssBytes,
            WorkerMetric::Read => Self::Read,
            WorkerMetric::Written => Self::Written,
            WorkerMetric::Cpu => Self::CpuS,
        }
    }
}

impl WorkerMetric {
    pub const ALL: [Self; 6] =
        [Self::PeakBytes, Self::LeakedBytes, Self::MaxRssBytes, Self::Read, Self::Written, Self::Cpu];

    pub fn name(self) -> &'static str {
        Metric::from(self).phrase()
    }

    pub fn show(self, value: u64) -> String {
        let metric = Metric::from(self);
        metric.show(metric.value_of(value.into()))
    }
}

impl Worker {
    /// The figure that a scope of just its processes has.
    pub fn value(&self, metric: WorkerMetric) -> Option<u64> {
        self.amount(metric.into())
    }

    pub fn excess(&self, metric: WorkerMetric) -> Option<Excess> {
        self.stands_out.iter().copied().find(|excess| excess.metric == metric)
    }
}
