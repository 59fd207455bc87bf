//! Gathers the [`Figures`] of each kind of thing from the other queries' answers.

use std::cmp::Reverse;

use heaplapse_format::Summary;
use heaplapse_format::extras::Extras;

use crate::{Activity, Figures, Group, Lost, Metric, ProcessActivity, Recording, Scope, Site, Usage, units};

impl Recording {
    /// The totals of a scope, from its usage of the heap and its activity.
    pub fn figures(&self, scope: &Scope, heap: &Usage, activity: &Activity) -> Figures {
        let span = self.span_ns(scope);
        let figures = Figures {
            max_rss_bytes: activity.vitals.max_rss_bytes,
            max_memory_bytes: activity.vitals.max_memory_bytes,
            cpu_ns: activity.vitals.cpu_ns,
            duration_ns: Some(span.end - span.start),
            change_bytes: heap.seen.then(|| heap.total_change_bytes()),
            lost: heap.losses.total(),
            ..Figures::default()
        };
        figures.with_counters(heap.seen.then_some(heap.totals)).with_io(activity.io)
    }
}

impl Usage {
    pub fn process_figures(&self, process: &ProcessActivity) -> Figures {
        let figures = Figures {
            max_rss_bytes: process.vitals.max_rss_bytes,
            max_memory_bytes: process.vitals.max_memory_bytes,
            cpu_ns: process.vitals.cpu_ns,
            lost: self.losses.of_process(process.id),
            change_bytes: self.of(process.id).and_then(|usage| {
                Some(usage.counters?.live_bytes.wrapping_sub(usage.live_at_start).cast_signed())
            }),
            ..Figures::default()
        };
        figures.with_counters(self.of(process.id).and_then(|usage| usage.counters)).with_io(process.io)
    }

    /// Of one of [`Self::sites`].
    pub fn site_figures(&self, site: &Site) -> Figures {
        Figures {
            change_bytes: Some(self.change_bytes(site)),
            lost: self.losses.of_stacks(&[site.stack]),
            ..site.counters.into()
        }
    }

    /// Of some of [`Self::sites`] together.
    pub fn group_figures(&self, group: &Group) -> Figures {
        Figures {
            change_bytes: Some(self.change_of(&group.stacks, group.counters)),
            lost: self.losses.of_stacks(&group.stacks),
            ..group.counters.into()
        }
    }

    /// Largest first. Equals keep their order, and those for which the metric is unknown come last.
    pub fn sort_sites(&mut self, metric: Metric) {
        let mut sites = std::mem::take(&mut self.sites);
        sites.sort_by_cached_key(|site| Reverse(metric.amount(&self.site_figures(site))));
        self.sites = sites;
    }
}

impl Figures {
    /// Adds what the extras of a summary know to the rest of it.
    pub fn with_extras(self, extras: &Extras) -> Self {
        Self { max_memory_bytes: extras.max_memory_bytes(), lost: Lost::in_all(extras), ..self }
    }
}

/// The totals of a whole run, without reading more than its file's ends.
impl From<&Summary> for Figures {
    fn from(summary: &Summary) -> Self {
        // A scheduler's plugin leaves these as labels, under the metrics' keys.
        let waited_ns = |metric: Metric| {
            let time = units::parse_time(summary.header.labels.get(metric.key())?).ok()?;
            time.as_nanos().try_into().ok()
        };
        Self {
            peak_bytes: summary.peak_bytes,
            leaked_bytes: summary.leaked_bytes,
            allocated_bytes: summary.allocated_bytes,
            allocations: summary.allocations,
            frees: summary.frees,
            temporary: summary.temporary,
            max_rss_bytes: summary.max_rss_bytes,
            max_memory_bytes: None,
            read: summary.read,
            written: summary.written,
            io_calls: None,
            cpu_ns: summary.cpu_ns,
            duration_ns: Some(summary.duration_ns),
            queue_wait_ns: waited_ns(Metric::QueueWaitS),
            launch_delay_ns: waited_ns(Metric::LaunchDelayS),
            change_bytes: None,
            lost: None,
        }
    }
}
