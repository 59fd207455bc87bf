//! CPython keeps freed floats, tuples, lists and dicts for reuse, and calls no allocator for them. A line that makes
//! one as a temporary then seems to grow, while another line takes it from the free list and keeps it.

use super::evidence::blocks_left;
use super::growth::{Growth, View};
use super::subject::{Subject, sum_of};
use crate::{Memory, Result, Scope, units};

/// A float has 24 bytes, and the others at least 48. The longest tuple that is reused has 20 items. An int, which
/// is never reused, lies between.
const REUSED_SIZES: [std::ops::RangeInclusive<u64>; 2] = [23..=25, 36..=216];

/// Takes out what may have come from a free list wherever another line grew meanwhile, as the container that
/// keeps the objects does. That line's finding tells of them.
pub(super) fn blame_keepers(subject: &Subject, view: &View, growths: &mut Vec<Growth>) -> Result<()> {
    let (mut reused, mut others) = (Vec::new(), Vec::new());
    for growth in growths.drain(..) {
        if may_be_reused(subject, view, &growth)? { reused.push(growth) } else { others.push(growth) }
    }
    let mut kept = vec![0u64; others.len()];
    for mut growth in reused {
        let is_meanwhile = |other: &Growth| {
            subject.recording.has_python_in(other.stacks[0])
                && other.span_ns.start < growth.span_ns.end
                && growth.span_ns.start < other.span_ns.end
        };
        match others.iter().position(is_meanwhile) {
            Some(keeper) => kept[keeper] += growth.gained,
            None => {
                growth
                    .remarks
                    .push("Python reuses small objects, so another line may keep these.".to_owned());
                growths.push(growth);
            }
        }
    }
    for (mut keeper, bytes) in others.into_iter().zip(kept) {
        if bytes > 0 {
            keeper.is_large |= keeper.gained.saturating_add(bytes) >= keeper.least_bytes;
            keeper.remarks.push(format!(
                "Small objects grew by {} with it. Python reuses them, so they count at other lines.",
                units::size(bytes)
            ));
        }
        growths.push(keeper);
    }
    Ok(())
}

fn may_be_reused(subject: &Subject, view: &View, growth: &Growth) -> Result<bool> {
    if !subject.is_pythons(growth.stacks[0]) {
        return Ok(false);
    }
    // They all come in whole words, which strings and bytes seldom do.
    let levels = view.history.sum(&growth.stacks);
    let steps: Vec<u64> =
        levels.windows(2).map(|pair| pair[0].abs_diff(pair[1])).filter(|by| *by > 0).collect();
    if steps.iter().filter(|by| by.is_multiple_of(8)).count() * 4 < steps.len() * 3 {
        return Ok(false);
    }
    // Before the interpreter's shutdown frees them.
    let to_ns = growth.span_ns.start.midpoint(growth.span_ns.end);
    let scope = Scope { from_ns: None, to_ns: Some(to_ns), ..view.scope.clone() };
    let counters = sum_of(&subject.recording.usage(&scope, Memory::Heap)?.sites, &growth.stacks);
    let mean = counters.live_bytes / blocks_left(&counters).max(1);
    Ok(REUSED_SIZES.iter().any(|sizes| sizes.contains(&mean)) && !grows_a_table(subject, growth)?)
}

/// A list's items and a dict's table soon outgrow any reused object.
fn grows_a_table(subject: &Subject, growth: &Growth) -> Result<bool> {
    let whole_run = Scope { from_ns: None, to_ns: None, thread: None, ..subject.scope.clone() };
    let histogram = subject.recording.site_histogram(&whole_run, &growth.stacks)?;
    Ok(histogram.classes.iter().any(|class| *class.bucket.sizes().start() > 512))
}
