//! Growth in a process that was attached to. The frees of older blocks are not counted there, so a cache that
//! replaces those seems to grow until they are gone.

use std::ops::Range;

use heaplapse_format::extras::{Counted, Counting};

use super::MIB;
use super::subject::Subject;
use crate::units;

/// Less may well go into pages that the allocator had to spare.
const LEAST_BYTES: u64 = MIB;

/// A sentence, where resident memory does not bear the growth out.
pub(super) fn doubt(subject: &Subject, span_ns: &Range<u64>, gained: u64) -> Option<String> {
    let mut stated = subject.recording.extras().all::<Counted>();
    if gained < LEAST_BYTES || !stated.any(|row| row.what == Counting::SinceAttach && row.found.0) {
        return None;
    }
    let during = subject.timeline.iter().filter(|point| span_ns.contains(&point.start_ns));
    let mut resident = during.filter_map(|point| point.rss_bytes);
    let first = resident.next()?;
    let resident_gain = resident.max()?.saturating_sub(first);
    // The recorder's table takes up to a quarter of the new blocks' size.
    (resident_gain < gained / 2).then(|| {
        format!(
            "Resident memory grew by only {}, so it may just be replacing blocks from before attaching. If so, it \
             levels off in a longer recording.",
            units::size(resident_gain)
        )
    })
}
