//! A plain model of the queries: one pass over every interval, with no index, cursor or shared code.

use std::collections::BTreeMap;
use std::ops::Range;

use heaplapse_analysis::{Counters, Memory, Recording, Scope, ThreadChoice};
use heaplapse_format::{Bucket, Interval, Record, StackId};

/// The sums at the end of one interval, and what happened in it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) live: u64,
    /// The highest of `live` and of any one process's own.
    pub(crate) highest: u64,
    pub(crate) true_peak: u64,
    pub(crate) rss: Option<u64>,
    pub(crate) allocations: u64,
    pub(crate) read: u64,
    /// What the watched stack held.
    pub(crate) watched: u64,
}

#[derive(Default)]
pub(crate) struct Answers {
    pub(crate) range: Range<u64>,
    pub(crate) totals: Counters,
    pub(crate) process_peaks: BTreeMap<usize, u64>,
    pub(crate) sites: BTreeMap<StackId, Counters>,
    /// Those that are not 0.
    pub(crate) changes: BTreeMap<StackId, i64>,
    pub(crate) sizes: BTreeMap<Bucket, u64>,
    /// One for each interval of the range.
    pub(crate) samples: Vec<Sample>,
}

#[derive(Clone, Default)]
struct Process {
    held: BTreeMap<StackId, u64>,
    live: u64,
    rss: Option<u64>,
    peak: u64,
    at_peak: BTreeMap<StackId, u64>,
}

/// `recording` is asked only for what is defined: names, owners and lifetimes.
pub(crate) fn answer(
    records: &[Record],
    recording: &Recording,
    scope: &Scope,
    memory: Memory,
    watched: StackId,
) -> Answers {
    let (step, duration) = (recording.interval_ns(), recording.duration_ns());
    let count = duration / step;
    let end = scope.to_ns.map_or(count, |to| to.div_ceil(step).min(count));
    let range = scope.from_ns.map_or(0, |from| (from / step).min(end))..end;

    let (infos, threads) = (recording.processes(), recording.threads());
    let matches = |at: usize| {
        scope.pid.is_none_or(|pid| pid == infos[at].pid)
            && scope.host.as_ref().is_none_or(|host| *host == infos[at].host)
    };
    let has_thread = |at: usize| {
        let (thread, names) =
            (&threads[at], |name: &String| *name == threads[at].name || *name == threads[at].tid.to_string());
        matches(thread.process.index())
            && scope
                .thread
                .as_ref()
                .is_none_or(|choice| matches!(choice, ThreadChoice::NameOrTid(name) if names(name)))
    };
    let has_thread: Vec<_> = (0..threads.len()).map(has_thread).collect();
    let chosen: Vec<_> = (0..infos.len())
        .filter(|at| (0..threads.len()).any(|id| has_thread[id] && threads[id].process.index() == *at))
        .collect();
    let mut stacks = BTreeMap::new();
    let mut has_stack = |stack| {
        let matches =
            |filter: &regex::Regex| recording.frames(stack).any(|frame| filter.is_match(&frame.name()));
        scope.filter.as_ref().is_none_or(|filter| *stacks.entry(stack).or_insert_with(|| matches(filter)))
    };
    let (first, last) =
        (|at: usize| infos[at].start_ns / step, |at: usize| (infos[at].end_ns.unwrap() - 1) / step);

    let intervals: BTreeMap<_, _> = records
        .iter()
        .filter_map(|record| {
            if let Record::Interval(interval) = record { Some((interval.index, interval)) } else { None }
        })
        .collect();
    let mut answers = Answers { range: range.clone(), ..Answers::default() };
    let (mut processes, mut counted, idle) =
        (vec![Process::default(); infos.len()], Vec::new(), Interval::default());
    for index in 0..range.end {
        for at in chosen.iter().filter(|at| index == range.start && last(**at) >= index) {
            for (stack, held) in &processes[*at].held {
                *answers.changes.entry(*stack).or_default() -= held.cast_signed();
            }
        }
        let interval = intervals.get(&index).copied().unwrap_or(&idle);
        let rows = if memory == Memory::Heap { &interval.heap } else { &interval.mapped };
        let rows: Vec<_> =
            rows.iter().filter(|row| has_thread[row.thread.index()] && has_stack(row.stack)).collect();
        for row in &rows {
            let process = &mut processes[threads[row.thread.index()].process.index()];
            let held = process.held.entry(row.stack).or_default();
            *held = *held + row.allocated_bytes - row.freed_bytes;
            process.live = process.live + row.allocated_bytes - row.freed_bytes;
        }
        for row in &interval.processes {
            processes[row.process.index()].rss = row.rss_bytes.or(processes[row.process.index()].rss);
        }
        let present: Vec<_> =
            chosen.iter().copied().filter(|at| (first(*at)..=last(*at)).contains(&index)).collect();
        counted = present.iter().copied().filter(|at| last(*at) > index).collect();
        if counted.is_empty() {
            counted.extend(present.iter().max_by_key(|at| (infos[**at].end_ns, **at)));
        }
        if index < range.start {
            continue;
        }

        let mut sample = Sample {
            live: counted.iter().map(|at| processes[*at].live).sum(),
            rss: counted.iter().filter_map(|at| processes[*at].rss).reduce(|a, b| a + b),
            watched: counted.iter().filter_map(|at| processes[*at].held.get(&watched)).sum(),
            allocations: rows.iter().map(|row| row.allocations).sum(),
            read: interval.io.iter().filter(|row| has_thread[row.thread.index()]).map(|row| row.read).sum(),
            ..Sample::default()
        };
        sample.highest = sample.live;
        for at in present {
            let process = &mut processes[at];
            let row = interval.processes.iter().find(|row| row.process.index() == at);
            let true_peak =
                row.map_or(
                    0,
                    |row| if memory == Memory::Heap { row.max_live_bytes } else { row.max_mapped_bytes },
                );
            // A process that ends without a change has no level in its last interval.
            if row.is_none() && index > range.start && !counted.contains(&at) {
                continue;
            }
            (sample.highest, sample.rss) = (sample.highest.max(process.live), sample.rss.max(process.rss));
            sample.true_peak = sample.true_peak.max(true_peak);
            let peak = if scope.has_true_peaks() { true_peak } else { process.live };
            if peak > process.peak {
                (process.peak, process.at_peak) = (peak, process.held.clone());
                for row in rows
                    .iter()
                    .filter(|row| scope.has_true_peaks() && threads[row.thread.index()].process.index() == at)
                {
                    process
                        .at_peak
                        .entry(row.stack)
                        .and_modify(|held| *held = held.wrapping_add_signed(row.peak_offset));
                }
            }
        }
        answers.samples.push(sample);
        for row in rows {
            let (allocations, frees, allocated_bytes, temporary) =
                (row.allocations, row.frees, row.allocated_bytes, row.temporary);
            *answers.sites.entry(row.stack).or_default() +=
                Counters { allocations, frees, allocated_bytes, temporary, ..Counters::default() };
        }
        for row in interval.sizes.iter().filter(|row| has_thread[row.thread.index()]) {
            *answers.sizes.entry(row.bucket).or_default() += row.allocations;
        }
    }

    for at in chosen.into_iter().filter(|_| !range.is_empty()) {
        let (process, is_counted) = (&processes[at], counted.contains(&at));
        let leaks = is_counted || (range.end == count && last(at) >= range.start);
        for (stack, held) in &process.held {
            *answers.sites.entry(*stack).or_default() += Counters {
                peak_bytes: process.at_peak.get(stack).copied().unwrap_or(0),
                leaked_bytes: held * u64::from(leaks),
                live_bytes: held * u64::from(is_counted),
                ..Counters::default()
            };
        }
        answers.process_peaks.insert(at, process.peak);
    }
    for (stack, counters) in &answers.sites {
        *answers.changes.entry(*stack).or_default() += counters.live_bytes.cast_signed();
    }
    answers.changes.retain(|_, change| *change != 0);
    answers.sites.retain(|_, counters| *counters != Counters::default());
    answers.sites.values().for_each(|counters| answers.totals += *counters);
    let highest_sum = answers.samples.iter().map(|sample| sample.live).max();
    answers.totals.peak_bytes = answers.process_peaks.values().copied().chain(highest_sum).max().unwrap_or(0);
    answers
}
