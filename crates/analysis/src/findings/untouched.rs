//! `untouched`: blocks or mappings that were never written, and so are no memory.

use heaplapse_format::extras::{MappingMemory, ProcessMemory, UntouchedBlocks, WritableMappings};
use heaplapse_format::{Exit, ProcessId};
use rustc_hash::FxHashMap;

use super::origin::Origin;
use super::resident::Line;
use super::subject::Subject;
use super::{Finding, Kind, MIB, percent};
use crate::{Result, Site, units};

/// It must be this much, and half of the heap or of the site's mappings.
const LEAST_BYTES: u64 = 32 * MIB;
/// Smaller blocks share pages with others, which have been written.
const LEAST_BLOCK_BYTES: u64 = 16 << 10;

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    // Within a range, neither the heap's peak nor the kernel's high-water mark is the true one.
    if !subject.has_memory() || subject.scope.has_time_range() {
        return Ok(Vec::new());
    }
    let rows = subject.rows_until(subject.end_index(), |row: &ProcessMemory| row.process)?;
    let swapped: FxHashMap<_, _> = rows.iter().filter_map(|row| Some((row.process, row.swapped?))).collect();
    // Whatever a process wrote to was resident or swapped, so what exceeds this is proved untouched.
    let mut written = FxHashMap::default();
    for process in subject.process_activity()? {
        let swapped = swapped.get(&process.id).map_or(0, |kib| kib.kib_as_bytes());
        written.extend(process.vitals.max_rss_bytes.map(|bytes| (process.id, bytes.saturating_add(swapped))));
    }
    Ok([blocks(subject, &written)?, mappings(subject, &written)?].into_iter().flatten().collect())
}

fn is_much(untouched: u64, of: u64) -> bool {
    untouched >= LEAST_BYTES.max(of / 2)
}

fn blocks(subject: &Subject, written: &FxHashMap<ProcessId, u64>) -> Result<Option<Finding>> {
    let candidates = subject.usage.processes.iter().filter_map(|process| {
        let peak = process.counters?.peak_bytes;
        Some((peak.saturating_sub(*written.get(&process.id)?), peak, process.id))
    });
    let Some((untouched, peak, id)) =
        candidates.filter(|&(untouched, peak, _)| is_much(untouched, peak)).max()
    else {
        return Ok(None);
    };
    let Some(line) = untouched_line(subject, id, written[&id])? else { return Ok(None) };
    // Installed software sizes its buffers for the largest input, and its user can do nothing about that.
    if !subject.origin(line.stacks[0]).is_users() {
        return Ok(None);
    }
    let (held, culprit) = (subject.total(&line.stacks, Some(id))?.peak_bytes, subject.among_several(id));
    let message = format!(
        "{} of the heap's peak of {}{} ({}) were never written, and take no memory. {} held {}, with about {} untouched. \
         Size the job by its memory; reserve less only if address space or overcommit is limited.",
        units::size(untouched),
        units::size(peak),
        subject.process_phrase(culprit),
        percent(untouched, peak),
        subject.site_name(line.stacks[0], "The program"),
        units::size(held),
        units::size(line.bytes.min(held)),
    );
    let stacks = subject.heap_stacks(Some(&line));
    let (site, process) = (stacks.first().copied(), culprit.map(|culprit| culprit.id));
    Ok(Some(Finding { site, stacks, process, ..Finding::new(Kind::Untouched, &message) }))
}

/// The line with most such bytes: by a look at the blocks, or else by what it held beyond all that was `written`.
fn untouched_line(subject: &Subject, id: ProcessId, written: u64) -> Result<Option<Line>> {
    let rows = subject.rows_until(subject.end_index(), |row: &UntouchedBlocks| row.process)?;
    let seen: FxHashMap<_, _> = rows
        .iter()
        .filter(|row| row.process == id)
        .map(|row| (row.stack, row.untouched.kib_as_bytes()))
        .collect();
    // One that was stopped short may have been about to write them.
    if seen.is_empty() && !matches!(subject.recording.process(id).exit, Exit::Code(_) | Exit::Exec) {
        return Ok(None);
    }
    subject.with_sites_of(id, |sites| {
        let is_large = |site: &&Site| {
            site.counters.allocated_bytes / site.counters.allocations.max(1) >= LEAST_BLOCK_BYTES
        };
        let proved =
            subject.lines(sites.iter().filter(is_large).map(|site| (site.stack, site.counters.peak_bytes)));
        let proved =
            proved.into_iter().map(|line| Line { bytes: line.bytes.saturating_sub(written), ..line });
        let looked = sites
            .iter()
            .filter_map(|site| Some((site.stack, site.counters.peak_bytes.min(*seen.get(&site.stack)?))));
        proved.chain(subject.lines(looked)).filter(|line| line.bytes != 0).max_by_key(|line| line.bytes)
    })
}

fn mappings(subject: &Subject, written: &FxHashMap<ProcessId, u64>) -> Result<Option<Finding>> {
    let rows = subject.rows_until(subject.end_index(), |row: &WritableMappings| row.process)?;
    // A runtime or a library maps pools for what it may come to need.
    let is_own = |stack| subject.origin(stack) >= Origin::Likely && subject.library_call(stack).is_none();
    let is_untouched = |row: &&WritableMappings| {
        let writable = row.writable.kib_as_bytes();
        written.get(&row.process).is_some_and(|&written| is_much(writable.saturating_sub(written), writable))
    };
    let largest =
        rows.iter().filter(is_untouched).filter(|row| is_own(row.stack)).max_by_key(|row| row.writable);
    let Some(&WritableMappings { process, stack, writable, .. }) = largest else { return Ok(None) };
    let levels = subject.rows_until(subject.end_index(), |row: &MappingMemory| row.process)?;
    let resident = levels.iter().find(|row| (row.process, row.stack) == (process, stack));
    let culprit = subject.among_several(process);
    let message = format!(
        "{}{} mapped {}, of which {} were seen resident. The rest was never written, and takes no memory.",
        subject.site_name(stack, "The program"),
        subject.process_phrase(culprit),
        units::size(writable.kib_as_bytes()),
        units::size(resident.map_or(0, |row| row.high.kib_as_bytes())),
    );
    Ok(Some(Finding {
        process: culprit.map(|culprit| culprit.id),
        ..Finding::new(Kind::Untouched, &message)
    }))
}
