//! `out-of-memory`: a kill for lack of memory, and what held the memory then.

use std::cmp::Reverse;

use heaplapse_format::extras::{LimitUsage, Part};
use heaplapse_format::{Exit, ProcessId, StackId};
use rustc_hash::FxHashMap;

use super::subject::{Culprit, Subject};
use super::{Finding, Kind, Suppressions};
use crate::{Counters, Folding, Kill, Memory, Recording, Result, Scope, Site, text, units};

/// A part or a site below this share of the memory is not named.
const LEAST_SHARE: u64 = 20;
/// Growth is taken over this part of the time for which the process had run.
const LAST_PART: u64 = 4;

/// The moment at which memory ran out.
struct Event {
    /// The one that was killed, or the likeliest.
    process: ProcessId,
    at_ns: u64,
    limit_bytes: Option<u64>,
    sentence: String,
}

impl Recording {
    /// That one of the whole run's [findings](Self::findings), for those who cannot wait for all.
    pub fn out_of_memory_finding(&self, folding: &Folding) -> Result<Option<Finding>> {
        let all = Scope::default();
        if self.kills(&all).is_empty() {
            return Ok(None);
        }
        Ok(find(&Subject::new(self, all, folding, &Suppressions::default())?)?.pop())
    }
}

pub(super) fn find(subject: &Subject) -> Result<Vec<Finding>> {
    let kills = subject.recording.kills(&subject.scope);
    let Some(event) = of_kills(subject, &kills).or_else(|| of_sudden_end(subject)) else {
        return Ok(Vec::new());
    };
    let company = company(subject, &event);
    let since_ns = subject.recording.process(event.process).start_ns.min(event.at_ns);
    let earlier_ns = event.at_ns - (event.at_ns - since_ns) / LAST_PART;
    let (memory_bytes, parts) = parts(subject, &event, &company)?;
    let (site, sites) = sites(subject, &event, &company, earlier_ns, memory_bytes)?;
    let sentences = [event.sentence.as_str(), &parts, &sites].into_iter().filter(|part| !part.is_empty());
    Ok(vec![Finding {
        site,
        process: Some(event.process),
        span_ns: Some(earlier_ns..event.at_ns),
        ..Finding::new(Kind::OutOfMemory, &sentences.collect::<Vec<_>>().join(" "))
    }])
}

fn name(subject: &Subject, id: ProcessId) -> String {
    let phrase = subject.process_phrase(Some(Culprit { id, has_all: true }));
    phrase.strip_prefix(" in ").unwrap_or(&phrase).into()
}

/// The first kill is the one to explain, since it may have caused the others.
fn of_kills(subject: &Subject, kills: &[Kill]) -> Option<Event> {
    let (&Kill { process, at_ns, limit_bytes }, later) = kills.split_first()?;
    let (who, when) = (name(subject, process), units::time(at_ns));
    let mut sentence = match limit_bytes {
        Some(bytes) => format!(
            "The kernel killed {who} at {when}, because its cgroup had reached the memory limit of {}.",
            units::size(bytes)
        ),
        None => format!(
            "The kernel killed {who} at {when} for lack of memory. No limit that could be seen had been reached, so the machine or an outer cgroup ran out."
        ),
    };
    if let Some(last) = later.last() {
        let more = units::counted(later.len(), "more process", "more processes");
        sentence += &format!(" It killed {more} by {}.", units::time(last.at_ns));
    }
    Some(Event { process, at_ns, limit_bytes, sentence })
}

/// A collector that is killed with the program cannot say so.
fn of_sudden_end(subject: &Subject) -> Option<Event> {
    let recording = subject.recording;
    let usage = recording.extras().all().find(LimitUsage::stops_at_limit)?;
    let limits = recording.limits_of_processes(&subject.scope);
    let left = subject.usage.processes.iter().filter(|process| {
        let info = recording.process(process.id);
        let has_no_end = info.end_ns.is_none() || info.exit == Exit::Unwatched;
        has_no_end && limits.contains_key(&process.id)
    });
    let process = left.max_by_key(|process| process.counters.map(|counters| counters.leaked_bytes))?.id;
    let at_ns = recording.process(process).end_ns.unwrap_or(recording.duration_ns());
    let sentence = format!(
        "A probable kill of {}: the recording stops at {}, when its cgroup held {} and was about to reach the memory limit of {}. Unless it is still being written, the kernel probably killed `record` too.",
        name(subject, process),
        units::time(at_ns),
        units::size(usage.held_bytes?.0),
        units::size(usage.bytes)
    );
    (at_ns <= subject.span_ns.end).then_some(Event {
        process,
        at_ns,
        limit_bytes: Some(usage.bytes),
        sentence,
    })
}

/// The other processes in scope that ran on the same host until then.
fn company(subject: &Subject, event: &Event) -> Vec<ProcessId> {
    let host = &subject.recording.process(event.process).host;
    let last_interval_ns = last_interval_ns(subject, event);
    let was_there = |id: &ProcessId| {
        let process = subject.recording.process(*id);
        *id != event.process
            && process.host == *host
            && process.start_ns < event.at_ns
            && process.end_ns.is_none_or(|end_ns| end_ns > last_interval_ns)
    };
    subject.usage.processes.iter().map(|process| process.id).filter(was_there).collect()
}

/// The start of the interval in which it happened.
fn last_interval_ns(subject: &Subject, event: &Event) -> u64 {
    let scope = Scope { from_ns: Some(event.at_ns.saturating_sub(1)), ..Scope::default() };
    subject.recording.span_ns(&scope).start
}

/// The memory at the last reading, and a sentence about it.
fn parts(subject: &Subject, event: &Event, company: &[ProcessId]) -> Result<(u64, String)> {
    let from_ns = Some(last_interval_ns(subject, event));
    let processes = [company, &[event.process]].concat();
    let scope = Scope { from_ns, to_ns: Some(event.at_ns), ..subject.scope_of(processes) };
    let footprint = subject.recording.memory(&scope)?;
    let Some(peak) = footprint.peak else { return Ok((0, String::new())) };
    let least = peak.bytes() / LEAST_SHARE;
    let mut parts: Vec<(Part, u64)> = peak.parts.iter().filter(|(_, bytes)| *bytes > least).collect();
    parts.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let parts: Vec<_> =
        parts.iter().map(|(part, bytes)| format!("{} {}", part.name(), units::size(*bytes))).collect();
    let whose = match footprint.holders.len() {
        ..2 => "Its memory".into(),
        count => format!("The memory of {count} processes"),
    };
    let mut sentences =
        format!("{whose} was {} at the last reading ({})", units::size(peak.bytes()), parts.join(", "));
    if peak.recorder_bytes > least {
        sentences += &format!(", and the recorder took {}", units::size(peak.recorder_bytes));
    }
    sentences += ".";
    if event.limit_bytes.is_some_and(|limit| peak.bytes() + peak.recorder_bytes < limit / 2) {
        sentences += " The rest was taken after that reading, by other processes, or by files in a tmpfs.";
    }
    if let Some(&(stack, bytes)) = footprint.mappings.first().filter(|(_, bytes)| *bytes > least) {
        sentences += &format!(
            " The mappings of {} held {}.",
            subject.site_name(stack, "the program"),
            units::size(bytes)
        );
    }
    if let Some((path, bytes)) = footprint.files.first().filter(|(_, bytes)| *bytes > peak.bytes() / 4) {
        sentences += &format!(" {} held {}.", text::shorten(path, 80), units::size(*bytes));
    }
    Ok((peak.bytes(), sentences))
}

/// What each site of some processes held at a time.
fn held(
    subject: &Subject,
    processes: Vec<ProcessId>,
    at_ns: u64,
    into: &mut FxHashMap<StackId, u64>,
) -> Result<()> {
    if !processes.is_empty() {
        let scope = Scope { from_ns: None, to_ns: Some(at_ns), ..subject.scope_of(processes) };
        for site in subject.recording.usage(&scope, Memory::Heap)?.sites {
            *into.entry(site.stack).or_default() += site.counters.live_bytes;
        }
    }
    Ok(())
}

/// The site that held most, and sentences about the largest and the one that grew most.
fn sites(
    subject: &Subject,
    event: &Event,
    company: &[ProcessId],
    earlier_ns: u64,
    memory_bytes: u64,
) -> Result<(Option<StackId>, String)> {
    let last_interval_ns = last_interval_ns(subject, event);
    let earlier_ns = subject
        .recording
        .span_ns(&Scope { from_ns: Some(earlier_ns.min(last_interval_ns)), ..Scope::default() })
        .start;
    let (mut now, mut earlier) = (FxHashMap::default(), FxHashMap::default());
    held(subject, vec![event.process], event.at_ns, &mut now)?;
    // By the interval's end, the others may have exited because of it.
    held(subject, company.to_vec(), last_interval_ns, &mut now)?;
    held(subject, [company, &[event.process]].concat(), earlier_ns, &mut earlier)?;

    let site =
        |(&stack, &live_bytes)| Site { stack, counters: Counters { live_bytes, ..Counters::default() } };
    let mut sites: Vec<Site> = now.iter().map(site).collect();
    sites.sort_by_key(|site| (Reverse(site.counters.live_bytes), site.stack));
    let least = memory_bytes.max(now.values().sum()) / LEAST_SHARE;
    let mut holders: Vec<Holder> = (subject.recording.group_sites(&sites, subject.folding).iter())
        .filter(|group| group.counters.live_bytes > least)
        .map(|group| {
            let before: u64 = group.stacks.iter().filter_map(|stack| earlier.get(stack)).sum();
            let bytes = group.counters.live_bytes;
            Holder { stack: group.stacks[0], bytes, gained: bytes.saturating_sub(before) }
        })
        .collect();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    let fastest = holders.iter().map(|holder| holder.gained).max();
    let named = (holders.iter().enumerate())
        .filter(|(rank, holder)| *rank < 2 || (Some(holder.gained) == fastest && holder.gained > 0));
    let sentences = named.map(|(_, holder)| {
        let growth = match holder.gained {
            gained if gained > holder.bytes / LEAST_SHARE => format!(
                ", and had grown by {} in the last {}",
                units::size(gained),
                units::time(event.at_ns - earlier_ns)
            ),
            _ => String::new(),
        };
        format!("{} held {}{growth}.", subject.site_name(holder.stack, "The heap"), units::size(holder.bytes))
    });
    Ok((holders.first().map(|holder| holder.stack), sentences.collect::<Vec<_>>().join(" ")))
}

struct Holder {
    stack: StackId,
    bytes: u64,
    gained: u64,
}
