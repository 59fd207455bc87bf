//! What a draft is to keep apart, and what it merges.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use heaplapse_format::extras::MERGED_PROCESSES;
use heaplapse_format::index::High;
use heaplapse_format::{EndpointId, Exit, Process, ProcessEnd, ProcessId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::census::{Census, Peaks, ProcessFacts};
use crate::grid::Grid;
use crate::marks::{self, Surplus};

/// For each kind of peak, so many processes have a stretch end with theirs. Those of others keep their heights.
const PINNED_PEAKS: usize = 4;
/// Of the processes that have ended, so many stay apart for each reason that there is to look at one.
const SPARED_PROCESSES: usize = 12;
const SPARED_THREADS: usize = 64;
const SPARED_ENDPOINTS: usize = 256;
const SIGKILL: i32 = 9;

/// Ended processes that become one. As they all ended in one stretch, the sum of their levels is right at the
/// end of every stretch before it.
pub(crate) struct Group {
    /// Without its parent.
    pub(crate) process: Process,
    /// Without its process.
    pub(crate) end: ProcessEnd,
    pub(crate) members: usize,
}

/// Ended threads of one process, or all those of a group, that become one.
pub(crate) struct Threads {
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) count: u64,
}

/// A process of the draft, in the terms of the old file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Process(ProcessId),
    Group(usize),
}

/// Its ids are those of the old file. What that gains meanwhile is kept as it is.
pub(crate) struct Plan {
    pub(crate) grid: Grid,
    pub(crate) surplus: Surplus,
    lives: Vec<Range<u64>>,
    pub(crate) groups: Vec<Group>,
    pub(crate) group_of: FxHashMap<ProcessId, usize>,
    pub(crate) threads: FxHashMap<Owner, Threads>,
    pub(crate) merged_threads: FxHashSet<ThreadId>,
    /// Their rows of old time go under one name for each kind.
    pub(crate) small_endpoints: FxHashSet<EndpointId>,
}

impl Plan {
    /// `kept` is the number of intervals that stay as they are.
    pub(crate) fn new(census: &Census, kept: u64) -> Self {
        let count = census.last_index + 1;
        let pins = boundaries_of_peaks(census).into_iter();
        let grid = Grid::new(count, kept, pins.chain(marks::pins(census)), &census.stretches());
        let mut endpoints: Vec<_> = (0..).map(EndpointId).zip(&census.traffic).collect();
        endpoints.sort_by_key(|(_, bytes)| Reverse(**bytes));
        let mut plan = Self {
            surplus: Surplus::new(census, &grid),
            grid,
            lives: census.processes.iter().map(ProcessFacts::life).collect(),
            groups: Vec::new(),
            group_of: FxHashMap::default(),
            threads: FxHashMap::default(),
            merged_threads: FxHashSet::default(),
            small_endpoints: endpoints.into_iter().skip(SPARED_ENDPOINTS).map(|(id, _)| id).collect(),
        };
        plan.group_processes(census);
        plan.merge_threads(census);
        plan
    }

    pub(crate) fn owner(&self, process: ProcessId) -> Owner {
        self.group_of.get(&process).map_or(Owner::Process(process), |group| Owner::Group(*group))
    }

    pub(crate) fn life(&self, process: ProcessId) -> Range<u64> {
        self.lives.get(process.index()).cloned().unwrap_or(0..u64::MAX)
    }

    fn group_processes(&mut self, census: &Census) {
        // The first process is the command itself.
        let ended: Vec<Ended> = ((0..).map(ProcessId).zip(&census.processes).skip(1))
            .filter_map(|(id, facts)| {
                let (end, index) = facts.end.as_ref()?;
                // A single interval stays as it is, and may be so for the sake of this one's peak.
                let stretch =
                    self.grid.stretch_of(*index).filter(|stretch| stretch.end - stretch.start > 1)?;
                Some(Ended { id, facts, end, stretch: stretch.start })
            })
            .collect();
        let spared = worth_a_look(&ended);
        let mut together: BTreeMap<_, Vec<&Ended>> = BTreeMap::new();
        for process in ended.iter().filter(|process| !spared.contains(&process.id)) {
            together.entry((process.stretch, process.facts.heap_seen)).or_default().push(process);
        }
        for members in together.into_values().filter(|members| members.len() > 1) {
            self.group_of.extend(members.iter().map(|member| (member.id, self.groups.len())));
            self.groups.push(group(&members));
        }
    }

    fn merge_threads(&mut self, census: &Census) {
        let old_ns = census.boundaries.time_ns(self.grid.end());
        let all = (0..)
            .map(ThreadId)
            .zip(&census.threads)
            .map(|(id, facts)| (id, facts, self.owner(census.owners[id.index()])));
        let (mut merged, mut ended) = (Vec::new(), Vec::new());
        for (id, facts, owner) in all {
            match (owner, facts.end_ns) {
                (Owner::Group(group), _) => merged.push((id, facts, owner, self.groups[group].end.end_ns)),
                (_, Some(end_ns)) if facts.merged.is_some() => merged.push((id, facts, owner, end_ns)),
                (_, Some(end_ns)) if end_ns < old_ns => ended.push((id, facts, owner, end_ns)),
                _ => {}
            }
        }
        ended.sort_by_key(|(_, facts, _, end_ns)| Reverse(end_ns.saturating_sub(facts.start_ns)));
        for (id, facts, owner, end_ns) in merged.into_iter().chain(ended.into_iter().skip(SPARED_THREADS)) {
            let threads =
                self.threads.entry(owner).or_insert(Threads { start_ns: u64::MAX, end_ns: 0, count: 0 });
            threads.start_ns = threads.start_ns.min(facts.start_ns);
            threads.end_ns = threads.end_ns.max(end_ns);
            threads.count += facts.merged.unwrap_or(1);
            self.merged_threads.insert(id);
        }
    }
}

struct Ended<'a> {
    id: ProcessId,
    facts: &'a ProcessFacts,
    end: &'a ProcessEnd,
    /// The start of the one in which it ended.
    stretch: u64,
}

/// Those with the highest peaks, the longest lives, and the first and last that were killed.
fn worth_a_look(ended: &[Ended]) -> FxHashSet<ProcessId> {
    fn killed(process: &Ended, rank: u64) -> Option<u64> {
        (process.end.exit == Exit::Signal(SIGKILL)).then_some(rank)
    }
    let ranks: [fn(&Ended) -> Option<u64>; 7] = [
        |process| Some(process.facts.peaks.live.bytes),
        |process| Some(process.facts.peaks.mapped.bytes),
        |process| Some(process.facts.peaks.resident.bytes.max(process.end.max_rss_bytes.unwrap_or(0))),
        |process| Some(process.facts.peaks.memory.bytes),
        |process| Some(process.end.end_ns.saturating_sub(process.facts.start_ns)),
        |process| killed(process, process.end.end_ns),
        |process| killed(process, u64::MAX - process.end.end_ns),
    ];
    let highest = |rank: fn(&Ended) -> Option<u64>| {
        let ordinary = ended.iter().filter(|process| process.facts.merged.is_none());
        let mut ranked: Vec<_> =
            ordinary.filter_map(|process| Some((Reverse(rank(process)?), process.id))).collect();
        ranked.sort_unstable();
        ranked.into_iter().take(SPARED_PROCESSES).map(|(_, id)| id)
    };
    ranks.into_iter().flat_map(highest).collect()
}

fn group(members: &[&Ended]) -> Group {
    let first = members[0].facts;
    let is_one_program = members.iter().all(|member| member.facts.program == first.program);
    let count: u64 = members.iter().map(|member| member.facts.merged.unwrap_or(1)).sum();
    let process = Process {
        command: vec![if is_one_program { first.program.clone() } else { "(ended processes)".into() }],
        labels: [(MERGED_PROCESSES.into(), count.to_string())].into(),
        start_ns: members.iter().map(|member| member.facts.start_ns).fold(u64::MAX, u64::min),
        heap_seen: first.heap_seen,
        ..Process::default()
    };
    let exit = members[0].end.exit;
    let end = ProcessEnd {
        process: ProcessId(0),
        end_ns: members.iter().map(|member| member.end.end_ns).fold(0, u64::max),
        exit: if members.iter().all(|member| member.end.exit == exit) { exit } else { Exit::Unknown },
        max_rss_bytes: members.iter().filter_map(|member| member.end.max_rss_bytes).max(),
    };
    Group { process, end, members: members.len() }
}

/// A sum over processes is known only at the ends of intervals, so its peak would go with its interval's end.
fn boundaries_of_peaks(census: &Census) -> Vec<u64> {
    let highest = |kind: fn(&Peaks) -> High| {
        let mut peaks: Vec<_> = census.processes.iter().map(|process| kind(&process.peaks)).collect();
        peaks.sort_by_key(|peak| (Reverse(peak.bytes), peak.index));
        peaks.truncate(PINNED_PEAKS);
        peaks.push(kind(&census.peaks));
        peaks.into_iter().filter(|peak| peak.bytes > 0).map(|peak| peak.index)
    };
    let ends = highest(|peaks| peaks.live)
        .chain(highest(|peaks| peaks.mapped))
        .chain(highest(|peaks| peaks.resident));
    // Of memory, a stretch keeps only one moment, so these intervals stay alone.
    let alone = highest(|peaks| peaks.memory).flat_map(|index| [index, index + 1]);
    ends.map(|index| index + 1).chain(alone).collect()
}
