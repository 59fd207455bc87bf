//! A row for each metric. Outputs follow this order, so a new row goes last.

use Metric::{CpuS, DurationS, LaunchDelayS, QueueWaitS};

use super::Listing::{Diff, Io, Mappings, Sites, Stats, Workers};
use super::{About, Source, Unit};
use crate::Memory::{Heap, Mapped};

/// Declares the enum and its rows together, so that neither can lack a metric.
macro_rules! metrics {
    ($($name:ident { $($about:tt)* })*) => {
        /// A number that a run, a process or a site may have. Its key is the manual's name for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Metric {
            $($name,)*
        }

        pub(super) static ROWS: &[(Metric, About)] = &[$((Metric::$name, About { $($about)* }),)*];
    };
}

/// The source of a metric that is one field of the figures.
macro_rules! field {
    ($name:ident) => {
        Source::Amount(|figures| figures.$name.map(i128::from))
    };
}

const BYTES: About = About {
    key: "",
    aliases: &[],
    title: "",
    heading: "",
    phrase: "",
    unit: Unit::Bytes,
    memory: None,
    listings: &[],
    resolution: 4096.0,
    least_excess: 256 << 10,
    source: Source::Amount(|_| None),
};
const CALLS: About = About { unit: Unit::Count, resolution: 10.0, least_excess: 10_000, ..BYTES };
const SECONDS: About = About { unit: Unit::Seconds, resolution: 0.01, least_excess: 500_000_000, ..BYTES };
const SHARE: About = About { unit: Unit::Share, resolution: 0.0, least_excess: 0, ..BYTES };

metrics! {
    PeakBytes {
        key: "peak_bytes",
        aliases: &["peak"],
        title: "Peak heap",
        heading: "Peak",
        phrase: "peak heap",
        memory: Some(Heap),
        listings: &[Sites, Diff, Stats, Workers],
        source: field!(peak_bytes),
        ..BYTES
    }
    LeakedBytes {
        key: "leaked_bytes",
        aliases: &["leaked", "leaks", "live"],
        title: "Heap at the end",
        heading: "At end",
        phrase: "heap at the end",
        memory: Some(Heap),
        listings: &[Sites, Diff, Workers],
        source: field!(leaked_bytes),
        ..BYTES
    }
    AllocatedBytes {
        key: "allocated_bytes",
        aliases: &["allocated", "bytes"],
        title: "Bytes allocated",
        heading: "Allocated",
        phrase: "bytes allocated",
        memory: Some(Heap),
        listings: &[Sites, Diff],
        source: field!(allocated_bytes),
        ..BYTES
    }
    Allocations {
        key: "allocations",
        aliases: &["allocs"],
        title: "Allocations",
        heading: "Allocations",
        phrase: "allocations",
        memory: Some(Heap),
        listings: &[Sites, Diff, Stats],
        source: field!(allocations),
        ..CALLS
    }
    Frees {
        key: "frees",
        title: "Frees",
        heading: "Frees",
        phrase: "frees",
        memory: Some(Heap),
        listings: &[Sites, Diff],
        source: field!(frees),
        ..CALLS
    }
    Temporary {
        key: "temporary",
        aliases: &["temporaries"],
        title: "Temporary allocations",
        heading: "Temporary",
        phrase: "temporary allocations",
        memory: Some(Heap),
        listings: &[Sites, Diff],
        source: field!(temporary),
        ..CALLS
    }
    MaxRssBytes {
        key: "max_rss_bytes",
        title: "Peak resident memory",
        heading: "Resident",
        phrase: "resident memory",
        listings: &[Diff, Stats, Workers],
        resolution: 1_048_576.0,
        least_excess: 8 << 20,
        source: field!(max_rss_bytes),
        ..BYTES
    }
    Read {
        key: "read",
        title: "Read",
        heading: "Read",
        phrase: "bytes read",
        listings: &[Diff, Stats, Workers, Io],
        source: field!(read),
        ..BYTES
    }
    Written {
        key: "written",
        title: "Written",
        heading: "Written",
        phrase: "bytes written",
        listings: &[Diff, Stats, Workers, Io],
        source: field!(written),
        ..BYTES
    }
    CpuS {
        key: "cpu_s",
        title: "CPU time",
        heading: "CPU",
        phrase: "CPU time",
        listings: &[Diff, Stats, Workers],
        resolution: 0.02,
        source: field!(cpu_ns),
        ..SECONDS
    }
    DurationS {
        key: "duration_s",
        title: "Duration",
        heading: "Duration",
        phrase: "duration",
        listings: &[Diff, Stats],
        source: field!(duration_ns),
        ..SECONDS
    }
    MappedBytes {
        key: "mapped_bytes",
        title: "Bytes mapped",
        heading: "Mapped",
        phrase: "bytes mapped",
        memory: Some(Mapped),
        listings: &[Mappings],
        source: field!(allocated_bytes),
        ..BYTES
    }
    MappedPeakBytes {
        key: "mapped_peak_bytes",
        title: "Peak mapped memory",
        heading: "Peak",
        phrase: "peak mapped memory",
        memory: Some(Mapped),
        listings: &[Mappings],
        source: field!(peak_bytes),
        ..BYTES
    }
    MappedLeakedBytes {
        key: "mapped_leaked_bytes",
        title: "Mapped at the end",
        heading: "At end",
        phrase: "memory mapped at the end",
        memory: Some(Mapped),
        listings: &[Mappings],
        source: field!(leaked_bytes),
        ..BYTES
    }
    QueueWaitS {
        key: "queue_wait_s",
        title: "Queue wait",
        heading: "Queued",
        phrase: "queue wait",
        listings: &[Stats],
        resolution: 1.0,
        source: field!(queue_wait_ns),
        ..SECONDS
    }
    LaunchDelayS {
        key: "launch_delay_s",
        title: "Launch delay",
        heading: "Launch",
        phrase: "launch delay",
        listings: &[Stats],
        resolution: 0.05,
        source: field!(launch_delay_ns),
        ..SECONDS
    }
    CpuEfficiency {
        key: "cpu_efficiency",
        title: "Efficiency (CPU / duration)",
        heading: "CPU use",
        phrase: "CPU efficiency",
        listings: &[Stats],
        source: Source::Ratio(|figures| Some(CpuS.value(figures)? / DurationS.value(figures)?)),
        ..SHARE
    }
    TurnaroundEfficiency {
        key: "turnaround_efficiency",
        title: "Efficiency (run / turnaround)",
        heading: "Turnaround",
        phrase: "turnaround efficiency",
        listings: &[Stats],
        source: Source::Ratio(|figures| {
            let waited = QueueWaitS.value(figures)? + LaunchDelayS.value(figures).unwrap_or(0.0);
            let ran = DurationS.value(figures)?;
            Some(ran / (waited + ran))
        }),
        ..SHARE
    }
    ChangeBytes {
        key: "change_bytes",
        aliases: &["change"],
        title: "Change of the heap",
        heading: "Change",
        phrase: "growth",
        memory: Some(Heap),
        listings: &[Sites],
        source: field!(change_bytes),
        ..BYTES
    }
    MaxMemoryBytes {
        key: "max_memory_bytes",
        aliases: &["memory"],
        title: "Peak memory",
        heading: "Memory",
        phrase: "memory",
        listings: &[Diff, Stats],
        resolution: 2_097_152.0,
        least_excess: 8 << 20,
        source: field!(max_memory_bytes),
        ..BYTES
    }
    LostBytes {
        key: "lost_bytes",
        aliases: &["lost"],
        title: "Bytes lost",
        heading: "Lost",
        phrase: "bytes lost",
        memory: Some(Heap),
        listings: &[Sites, Diff],
        resolution: 1.0,
        source: Source::Amount(|figures| figures.lost.map(|lost| lost.bytes.into())),
        ..BYTES
    }
    LostBlocks {
        key: "lost_blocks",
        title: "Blocks lost",
        heading: "Lost blocks",
        phrase: "blocks lost",
        memory: Some(Heap),
        listings: &[Sites, Diff],
        resolution: 1.0,
        source: Source::Amount(|figures| figures.lost.map(|lost| lost.blocks.into())),
        ..CALLS
    }
    IoBytes {
        key: "io_bytes",
        aliases: &["io"],
        title: "Bytes read and written",
        heading: "I/O",
        phrase: "read and written",
        listings: &[Io],
        source: Source::Amount(|figures| Some(i128::from(figures.read?) + i128::from(figures.written?))),
        ..BYTES
    }
    IoCalls {
        key: "io_calls",
        title: "Reads and writes",
        heading: "Calls",
        phrase: "I/O calls",
        listings: &[Io],
        source: field!(io_calls),
        ..CALLS
    }
}
