//! Scoped queries, findings and diffs over recordings.
//!
//! Open a [`Recording`], describe a [`Scope`], and call the recording's queries with it. A long
//! recording is read on demand, so a query can fail. Times are nanoseconds since the recording began,
//! and `None` is what was not measured. Text is as the program had it: pass it through [`text::visible`]
//! before showing it.
//!
//! Each part uses only those before it: `recording`, `naming`, `engine`, `metric`, `queries`, `findings`, `diff`.

mod counters;
pub mod diff;
mod engine;
pub mod findings;
mod memos;
mod metric;
mod naming;
mod queries;
mod recording;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
mod top;

pub use counters::{Counters, Io, Traffic};
pub use engine::progress::Progress;
pub use engine::scope::{Memory, Scope, ThreadChoice};
pub use heaplapse_format::{Error, Result};
pub use heaplapse_text::units;
pub use metric::{Figures, Listing, Metric, Unit};
pub use naming::call_tree::{CallTree, TreeDetail, TreeNode};
pub use naming::folding::Folding;
pub use naming::frames::Frame;
pub use naming::short_name::{after_namespace, short_name};
pub use queries::activity::{Activity, EndpointActivity, ProcessActivity, Vitals};
pub use queries::allocators::Allocator;
pub use queries::coarse::Coarse;
pub use queries::functions::Function;
pub use queries::groups::Group;
pub use queries::history::History;
pub use queries::holders::{HeldBy, Holder, Holders, Root, Way};
pub use queries::io_sites::{IoGroup, IoSite};
pub use queries::lifetimes::{LifetimeClass, Lifetimes};
pub use queries::limit::{Kill, Limit};
pub use queries::losses::{Loss, Losses, Lost};
pub use queries::marks::{Mark, NoSuchMark};
pub use queries::memory::{Footprint, MemoryCursor, MemoryPeak, MemoryPoint};
pub use queries::site_timeline::SitePoint;
pub use queries::sizes::{Histogram, SiteSizes, SizeClass};
pub use queries::thread_table::ThreadActivity;
pub use queries::timeline::{Point, Step, ThreadPoint};
pub use queries::usage::{ProcessUsage, Site, Usage};
pub use queries::workers::{Excess, Standout, Worker, WorkerMetric};
pub use recording::{ProcessInfo, Recording, ThreadInfo};
pub use top::Top;
