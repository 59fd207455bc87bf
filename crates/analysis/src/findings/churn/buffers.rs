//! Tells from a site's sizes that it grows buffers by copying: in small steps, or by doubling.

use std::collections::BTreeMap;

use heaplapse_format::{Bucket, StackId};
use rustc_hash::FxHashMap;

use super::finding;
use crate::findings::Finding;
use crate::findings::subject::Subject;
use crate::{Group, Result, SizeClass, units};

/// Parts of the names of the functions in which containers grow.
const GROWERS: &[&str] =
    &["realloc", "grow", "_m_mutate", "_m_default_append", "_m_range_insert", "slow_path"];
const FEWEST_DOUBLED_CLASSES: usize = 3;

/// What some stacks did to buffers that double.
#[derive(Clone, Copy)]
pub(super) struct Doublings {
    /// The allocations that took the place of one of half their size.
    pub(super) count: u64,
    pub(super) first_size: u64,
    pub(super) last_size: u64,
    /// The one with the most.
    pub(super) stack: StackId,
}

/// Those of each group, if it has any.
pub(super) fn doublings(subject: &Subject, groups: &[&Group]) -> Result<Vec<Option<Doublings>>> {
    let stacks = groups.iter().flat_map(|group| &group.stacks);
    let mut sizes: FxHashMap<_, BTreeMap<Bucket, SizeClass>> =
        stacks.map(|stack| (*stack, BTreeMap::new())).collect();
    if !sizes.is_empty() && subject.recording.site_sizes_note(&subject.scope).is_none() {
        subject.recording.each_site_size(&subject.scope, |row| {
            // The first class has room for several doublings.
            if let Some(classes) = sizes.get_mut(&row.stack).filter(|_| row.bucket != Bucket(0)) {
                let empty = SizeClass { bucket: row.bucket, allocations: 0, bytes: 0 };
                let class = classes.entry(row.bucket).or_insert(empty);
                class.allocations = class.allocations.saturating_add(row.allocations);
                class.bytes = class.bytes.saturating_add(row.bytes);
            }
        })?;
    }
    let of_stack = |stack: &StackId| {
        let classes: Vec<_> = sizes[stack].values().copied().filter(|class| class.allocations > 0).collect();
        doublings_at(subject, *stack, &classes)
    };
    let of_group = |group: &&Group| {
        let all: Vec<_> = group.stacks.iter().filter_map(of_stack).collect();
        Some(Doublings {
            count: all.iter().fold(0, |sum, one| sum.saturating_add(one.count)),
            first_size: all.iter().map(|one| one.first_size).min()?,
            last_size: all.iter().map(|one| one.last_size).max()?,
            stack: all.iter().max_by_key(|one| one.count)?.stack,
        })
    };
    Ok(groups.iter().map(of_group).collect())
}

/// Buffers that double ask for one size in each class, and no class has more of them than the one before.
fn doublings_at(subject: &Subject, stack: StackId, classes: &[SizeClass]) -> Option<Doublings> {
    let size = |class: &SizeClass| class.bytes / class.allocations;
    let follows = |pair: &[SizeClass]| {
        (1.9..=2.1).contains(&(size(&pair[1]) as f64 / size(&pair[0]) as f64))
            && pair[1].allocations <= pair[0].allocations
    };
    if classes.len() < FEWEST_DOUBLED_CLASSES
        || !classes.iter().all(|class| class.bytes.is_multiple_of(class.allocations))
        || !classes.windows(2).all(follows)
    {
        return None;
    }
    let (first, later) = classes.split_first()?;
    let count = later.iter().fold(0u64, |sum, class| sum.saturating_add(class.allocations));
    // Tables that are made at their final size are powers of two as well, but only by chance equally many.
    let all_go_on = first.allocations - later[0].allocations <= first.allocations / 1000;
    let is_growth =
        subject.counters(stack).frees >= count && (all_go_on || calls_any(subject, stack, GROWERS));
    is_growth.then_some(Doublings { count, first_size: size(first), last_size: size(later.last()?), stack })
}

/// Whether the site allocates through a library function whose name has one of these parts.
fn calls_any(subject: &Subject, stack: StackId, parts: &[&str]) -> bool {
    let inner = subject.recording.frames(stack).take_while(|frame| subject.folding.folds(frame));
    inner.map(|frame| frame.name().to_lowercase()).any(|name| parts.iter().any(|part| name.contains(part)))
}

pub(super) fn small_steps(subject: &Subject, group: &Group) -> Result<Option<Finding>> {
    let histogram = subject.recording.site_histogram(&subject.scope, &group.stacks)?;
    let (stack, counters) = (group.stacks[0], &group.counters);
    let Some(top) = histogram.classes.last().filter(|_| histogram.note.is_none()) else { return Ok(None) };
    let Some(irregularity) = irregularity(&histogram.classes) else { return Ok(None) };
    // Sizes that are drawn at random spread evenly too, but with the irregularity of chance, near 1.
    let reallocates = calls_any(subject, stack, &["realloc"]);
    let one_at_a_time = counters.peak_bytes / 4 <= *top.bucket.sizes().end();
    if !(irregularity < 0.1 || irregularity < 3.0 && reallocates) || !one_at_a_time {
        return Ok(None);
    }
    // The sizes in the top class run evenly from its start to the largest.
    let largest = (top.bytes / top.allocations).saturating_mul(2).saturating_sub(*top.bucket.sizes().start());
    let deed = format!(
        "seems to grow a buffer in small steps: {} allocations of evenly rising size, up to about {}, \
         asked for {} in all. Doubling it or reserving its size would save them.",
        units::exact(counters.allocations),
        units::size(largest),
        units::size(counters.allocated_bytes),
    );
    finding(subject, group, stack, |counters| counters.allocated_bytes, &deed).map(Some)
}

/// Each size class is twice as wide as the one before, so a buffer that grows by a fixed step visits it
/// twice as often. This is the mean chi-squared departure from that, over the largest full classes.
fn irregularity(classes: &[SizeClass]) -> Option<f64> {
    const CLASSES: usize = 6;
    let full = classes.get(classes.len().checked_sub(CLASSES + 1)?..classes.len() - 1)?;
    let total: f64 = full.iter().map(|class| class.allocations as f64).sum();
    let departure = |(at, class): (usize, &SizeClass)| {
        let expected = total * f64::from(1 << at) / f64::from((1 << CLASSES) - 1);
        (class.allocations as f64 - expected).powi(2) / expected
    };
    let unbroken = usize::from(full[CLASSES - 1].bucket.0 - full[0].bucket.0) == CLASSES - 1;
    unbroken.then(|| full.iter().enumerate().map(departure).sum::<f64>() / (CLASSES - 1) as f64)
}
