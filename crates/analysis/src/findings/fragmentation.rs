//! `fragmentation`: free memory that an allocator keeps resident, and the blocks that pin it.

use std::cmp::Reverse;
use std::ops::Range;

use heaplapse_format::extras::{KeptPages, Last, Part, PinnedPages};

use super::resident::Line;
use super::subject::Subject;
use super::{Finding, Kind, MIB, percent};
use crate::engine::walk::boundaries;
use crate::{MemoryPoint, Metric, Result, units};

/// It must be this much, and this share of its process's memory...
const LEAST_BYTES: u64 = 32 * MIB;
const LEAST_PERCENT: u64 = 40;
/// ... for this long, and this share of the process's life. Between two phases, free memory is about to be used again.
const LEAST_NS: u64 = 500_000_000;
const LIFE_DIVISOR: u64 = 4;
/// Each takes a timeline of its own.
const MOST_JUDGED: usize = 3;
const COLUMNS: usize = 128;

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    if !subject.has_memory() {
        return Ok(Vec::new());
    }
    let mut looks = largest_looks(subject)?;
    let others = looks.len().saturating_sub(1);
    looks.truncate(MOST_JUDGED);
    for (look, until) in looks {
        if let Some((span_ns, fullest)) = stretch(subject, &look)? {
            return Ok(vec![describe(subject, &look, until, span_ns, &fullest, others)?]);
        }
    }
    Ok(Vec::new())
}

/// For each process, the look that found most, with an interval by which that had been taken. Largest first.
fn largest_looks(subject: &Subject) -> Result<Vec<(KeptPages, u64)>> {
    let range = subject.recording.indexes(&subject.scope);
    // A look from before the range holds until the next.
    let edges: Vec<_> = [0].into_iter().chain(boundaries(&range, COLUMNS)).collect();
    let columns = subject.recording.series::<KeptPages>(&edges)?.into_iter().zip(&edges[1..]);
    let mut looks: Vec<_> =
        columns.flat_map(|(rows, &end)| rows.into_iter().map(move |row| (row, end))).collect();
    looks
        .retain(|(row, _)| row.kept.kib_as_bytes() >= LEAST_BYTES && subject.usage.of(row.process).is_some());
    looks.sort_by_key(|(row, _)| (row.process, Reverse(row.kept)));
    looks.dedup_by_key(|(row, _)| row.process);
    looks.sort_by_key(|(row, _)| Reverse(row.kept));
    Ok(looks)
}

/// The longest time for which about that much was kept, if it is long enough, and the point nearest to the look.
fn stretch(subject: &Subject, look: &KeptPages) -> Result<Option<(Range<u64>, MemoryPoint)>> {
    let points = subject.recording.memory_timeline(&subject.lifetime_of(look.process), COLUMNS)?;
    let kept = look.kept.kib_as_bytes();
    let is_kept = |point: &MemoryPoint| {
        let allocator = point.parts[Part::Allocator];
        allocator >= kept / 2 && allocator.min(kept) >= point.parts.total() / 100 * LEAST_PERCENT
    };
    let span = |run: &[MemoryPoint]| Some(run.first()?.start_ns..run.last()?.end_ns);
    let length = |run: &[MemoryPoint]| span(run).map_or(0, |span| span.end - span.start);
    let least_ns = LEAST_NS.max(length(&points) / LIFE_DIVISOR);
    let longest = points.split(|point| !is_kept(point)).max_by_key(|run| length(run));
    Ok(longest.filter(|run| length(run) >= least_ns).and_then(|run| {
        Some((span(run)?, *run.iter().min_by_key(|point| point.parts[Part::Allocator].abs_diff(kept))?))
    }))
}

fn describe(
    subject: &Subject,
    look: &KeptPages,
    until: u64,
    span_ns: Range<u64>,
    point: &MemoryPoint,
    others: usize,
) -> Result<Finding> {
    let rows = subject.rows_until(until, |row: &PinnedPages| row.process)?.into_iter();
    let lines = subject.lines(
        rows.filter(|row| row.process == look.process).map(|row| (row.stack, row.free.kib_as_bytes())),
    );
    let (culprit, kept) = (subject.among_several(look.process), look.kept.kib_as_bytes());
    let mut sentences = vec![format!(
        "The allocator{} kept {} of free memory resident beside {} of live blocks, {} of the process's memory, for {}.",
        subject.process_phrase(culprit),
        units::size(kept),
        units::size(point.parts[Part::Heap]),
        percent(kept, point.parts.total()),
        units::time(span_ns.end - span_ns.start),
    )];
    let mut look = look.clone();
    if let Some(name) = linked_in_allocator(subject, &lines) {
        look.allocator = name.into();
    }
    sentences.extend(advice(subject, &look, &lines));
    if others > 0 {
        let others = units::counted(others, "other process", "other processes");
        sentences.push(format!("{others} kept {} or more too.", units::size(LEAST_BYTES)));
    }
    let stacks = subject.heap_stacks(lines.first());
    Ok(Finding {
        site: stacks.first().copied(),
        stacks,
        metric: Metric::LeakedBytes,
        process: culprit.map(|culprit| culprit.id),
        span_ns: Some(span_ns),
        ..Finding::new(Kind::Fragmentation, &sentences.join(" "))
    })
}

/// The allocator of the blocks that pin most, or where none do, one that has served most bytes.
fn linked_in_allocator<'a>(subject: &Subject<'a>, lines: &[Line]) -> Option<&'a str> {
    if let Some(line) = lines.first() {
        return subject.recording.allocator_of(line.stacks[0]);
    }
    let half = subject.usage.totals.allocated_bytes / 2;
    let mut allocators = subject.recording.allocators(&subject.usage.sites).into_iter();
    Some(allocators.find(|allocator| allocator.counters.allocated_bytes > half)?.name)
}

/// Only what would give back this share of the free memory is advised.
const HELPFUL_DIVISOR: u64 = 4;

fn advice(subject: &Subject, look: &KeptPages, lines: &[Line]) -> Vec<String> {
    let (kept, needed) = (look.kept.kib_as_bytes(), look.needed.kib_as_bytes());
    let helps = |bytes: u64| bytes >= kept / HELPFUL_DIVISOR;
    let mut sentences = Vec::new();
    if let Some((pinned, trimmable)) =
        look.pinned.map(Last::kib_as_bytes).zip(look.trimmable.map(Last::kib_as_bytes))
    {
        let names = pinning_sites(subject, lines);
        if helps(pinned) {
            sentences.push(format!(
                "{} lie in pages that also hold live blocks{names}: allocate those apart from what is freed sooner, or copy them afterwards.",
                units::size(pinned)
            ));
        } else if !names.is_empty() {
            sentences.push(format!("Live blocks lie scattered in it{names}."));
        }
        if helps(trimmable) {
            sentences.push(format!(
                "Trimming would help: malloc_trim(0) gives back up to {}.",
                units::size(trimmable)
            ));
        } else if look.allocator == "glibc" {
            sentences.push("Trimming would not help.".into());
        }
        let rest = kept.saturating_sub(pinned).saturating_sub(trimmable);
        if helps(rest) {
            sentences.push(format!(
                "{} are pages without a live block{}.",
                units::size(rest),
                remedy(subject, look)
            ));
        }
    }
    // One arena would have used the same memory again, and so held about what the blocks needed at their peak.
    if look.allocator == "glibc" && look.arenas.0 >= 2 {
        sentences.push(match helps(kept.saturating_sub(needed)) {
            true => format!(
                "Fewer arenas would help: the heap never needed more than {}, but each thread's arena keeps its own peak. Set MALLOC_ARENA_MAX=1, or 2 if threads then wait.",
                units::size(needed)
            ),
            false => "Fewer arenas would not help.".into(),
        });
    }
    sentences
}

/// `, from f (a.c:3) and g (a.c:9)`, or nothing.
fn pinning_sites(subject: &Subject, lines: &[Line]) -> String {
    let named = lines.iter().take(3).filter(|line| line.bytes >= lines[0].bytes / 8);
    let names: Vec<_> =
        named.map(|line| subject.site_name(line.stacks[0], "")).filter(|it| !it.is_empty()).collect();
    if names.is_empty() { String::new() } else { format!(", from {}", names.join(" and ")) }
}

fn remedy(subject: &Subject, look: &KeptPages) -> &'static str {
    match &*look.allocator {
        "jemalloc" => {
            ", which MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0 gives back at once (in Rust, _RJEM_MALLOC_CONF)"
        }
        "mimalloc" => {
            ", which MIMALLOC_PURGE_DELAY=0 (before 2.1, MIMALLOC_DECOMMIT_DELAY=0) gives back at once"
        }
        "tcmalloc" => ", which TCMALLOC_AGGRESSIVE_DECOMMIT=true gives back at once",
        _ if subject.recording.has_python() => {
            ": Python gives back an arena only once all its objects are gone, and a library's allocator has its own rules"
        }
        _ => ", which the allocator may have a setting to give back",
    }
}
