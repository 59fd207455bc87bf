//! A view of the exports in nine fixed metrics, for programs that name those. The methods that end in `_by`
//! take any [`heaplapse_analysis::Metric`] that sites have.

use std::io::Write;

use heaplapse_analysis::{Memory, Metric as Listed};

use crate::{Export, Result};

/// The number by which stacks are weighed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    #[default]
    PeakBytes,
    LeakedBytes,
    AllocatedBytes,
    Allocations,
    Frees,
    Temporary,
    MappedBytes,
    MappedPeakBytes,
    MappedLeakedBytes,
}

impl Metric {
    /// Each with the name that users know it by.
    pub const ALL: &[(Self, &str)] = &[
        (Self::PeakBytes, "peak_bytes"),
        (Self::LeakedBytes, "leaked_bytes"),
        (Self::AllocatedBytes, "allocated_bytes"),
        (Self::Allocations, "allocations"),
        (Self::Frees, "frees"),
        (Self::Temporary, "temporary"),
        (Self::MappedBytes, "mapped_bytes"),
        (Self::MappedPeakBytes, "mapped_peak_bytes"),
        (Self::MappedLeakedBytes, "mapped_leaked_bytes"),
    ];

    pub fn memory(self) -> Memory {
        Listed::from(self).memory().unwrap_or_default()
    }
}

impl From<Metric> for Listed {
    fn from(metric: Metric) -> Self {
        match metric {
            Metric::PeakBytes => Self::PeakBytes,
            Metric::LeakedBytes => Self::LeakedBytes,
            Metric::AllocatedBytes => Self::AllocatedBytes,
            Metric::Allocations => Self::Allocations,
            Metric::Frees => Self::Frees,
            Metric::Temporary => Self::Temporary,
            Metric::MappedBytes => Self::MappedBytes,
            Metric::MappedPeakBytes => Self::MappedPeakBytes,
            Metric::MappedLeakedBytes => Self::MappedLeakedBytes,
        }
    }
}

impl Export<'_> {
    /// As [`Self::folded_by`].
    pub fn folded(&self, metric: Metric, out: &mut dyn Write) -> Result<bool> {
        self.folded_by(metric.into(), out)
    }

    /// As [`Self::why_no_stacks_by`].
    pub fn why_no_folded_stacks(&self, metric: Metric) -> Option<String> {
        self.why_no_stacks_by(metric.into())
    }

    /// As [`Self::pprof_by`].
    pub fn pprof(&self, metric: Option<Metric>, out: &mut dyn Write) -> Result<()> {
        self.pprof_by(metric.map(Listed::from), out)
    }

    /// As [`Self::html_by`].
    pub fn html(&self, metric: Metric, out: &mut dyn Write) -> Result<()> {
        self.html_by(metric.into(), out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_the_listed_metric_of_its_name() {
        for (metric, name) in Metric::ALL {
            assert_eq!(Listed::from(*metric).key(), *name);
        }
    }
}
