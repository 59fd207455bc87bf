//! What is known of a site beyond its heap rows: its I/O, and how long its blocks lived.

use super::field::choices;
use super::{Extras, Field, Role, Sum, Value};
use crate::{EndpointId, ProcessId, StackId, ThreadId, extra_kind};

choices! {
    pub enum SiteDetail {
        Io = 0 "I/O by site",
        Lifetimes = 1 "lifetimes",
    }
}

extra_kind! {
    /// Says that a detail was recorded, so that no rows mean none. In a merged file it holds for some input.
    pub struct HasSiteDetail = 55 in Summary {
        what: SiteDetail,
    }
}

extra_kind! {
    /// The part of an [`IoRow`](crate::IoRow) that one stack made.
    pub struct SiteIo = 56 in Intervals {
        thread: ThreadId,
        stack: StackId,
        endpoint: EndpointId,
        read: Sum,
        read_calls: Sum,
        written: Sum,
        write_calls: Sum,
    }
}

extra_kind! {
    /// The blocks of a site that were freed in the interval, after a life in one bucket.
    pub struct SiteLifetime = 57 in Intervals {
        process: ProcessId,
        stack: StackId,
        /// The bucket's upper edge, in microseconds.
        max_us: u64,
        blocks: Sum,
    }
}

impl Extras {
    pub fn has_site_detail(&self, what: SiteDetail) -> bool {
        self.all::<HasSiteDetail>().any(|row| row.what == what)
    }
}
