//! `copied-pages`: forked children that write to what they inherited, and so each get a copy of it.

use heaplapse_format::ProcessId;
use heaplapse_format::extras::{Max, ProcessMemory};
use rustc_hash::FxHashSet;

use super::resident::Line;
use super::subject::Subject;
use super::{Finding, Kind, MIB, percent};
use crate::{Memory, Result, Scope, units};

/// The copies must be this much, and this share of the peak of memory.
const LEAST_BYTES: u64 = 32 * MIB;
const PEAK_DIVISOR: u64 = 4;
/// Every child copies some pages as it starts. It counts once it has copied this much, and this share of what it has inherited.
const LEAST_OF_CHILD: u64 = 8 * MIB;
const INHERITED_DIVISOR: u64 = 4;

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    let footprint = subject.recording.memory(&subject.scope)?;
    let Some(peak) = footprint.peak.filter(|_| subject.has_memory()) else { return Ok(Vec::new()) };
    let bytes = |kib: Option<Max>| kib.map_or(0, Max::kib_as_bytes);
    let holders: FxHashSet<_> = footprint.holders.iter().map(|(id, _)| *id).collect();
    let mut children = subject.rows_until(subject.end_index(), |row: &ProcessMemory| row.process)?;
    children.retain(|row| {
        holders.contains(&row.process)
            && bytes(row.copied) >= LEAST_OF_CHILD.max(bytes(row.inherited) / INHERITED_DIVISOR)
    });
    let copied = children.iter().map(|row| bytes(row.copied)).fold(0, u64::saturating_add);
    let Some(most) = children.iter().max_by_key(|row| row.copied) else { return Ok(Vec::new()) };
    let child = subject.recording.process(most.process);
    let Some(parent) = child.parent.filter(|_| copied >= LEAST_BYTES.max(peak.bytes() / PEAK_DIVISOR)) else {
        return Ok(Vec::new());
    };

    let (who, whose) = match children.len() {
        1 => ("A forked child".into(), "it"),
        count => (format!("{} forked children", units::exact(count as u64)), "each"),
    };
    let mut message = format!(
        "{who} copied {} of pid {}'s pages by writing to them, {} of the peak of memory: up to {} of the {} that {whose} inherited.",
        units::size(copied),
        subject.recording.process(parent).pid,
        percent(copied, peak.bytes()),
        units::size(bytes(most.copied)),
        units::size(bytes(most.inherited)),
    );
    let (heap, mapped) = (
        held(subject, parent, child.start_ns, Memory::Heap)?,
        held(subject, parent, child.start_ns, Memory::Mapped)?,
    );
    // Mappings may be mostly untouched, so they are named only where no heap site could be what was copied.
    let is_large = |line: &Line| line.bytes >= bytes(most.copied) / 2;
    let heap = heap.filter(|line| is_large(line) || !mapped.as_ref().is_some_and(is_large));
    if let Some(line) = heap.as_ref().or(mapped.as_ref()) {
        let name = subject.site_name(line.stacks[0], "The parent");
        message += &format!(" {name} held {} at the fork.", units::size(line.bytes));
    }
    message += match subject.recording.has_python() {
        true => {
            " Python writes a reference count whenever it reads an object. Keep shared data in one array or buffer, such as numpy's or Arrow's; gc.freeze() before the fork spares only what the collector would write."
        }
        false => " Keep what children write apart from what they only read, or put it in shared memory.",
    };
    let stacks = subject.heap_stacks(heap.as_ref());
    Ok(vec![Finding {
        site: stacks.first().copied(),
        stacks,
        process: (children.len() == 1).then_some(most.process),
        span_ns: Some(child.start_ns.clamp(subject.span_ns.start, peak.at_ns)..peak.at_ns),
        ..Finding::new(Kind::CopiedPages, &message)
    }])
}

/// The line that held most in a process at a moment.
fn held(subject: &Subject, process: ProcessId, at_ns: u64, memory: Memory) -> Result<Option<Line>> {
    let scope = Scope { processes: Some(vec![process]), to_ns: Some(at_ns.max(1)), ..Scope::default() };
    let sites = subject.recording.usage(&scope, memory)?.sites;
    Ok(subject.lines(sites.iter().map(|site| (site.stack, site.counters.live_bytes))).into_iter().next())
}
