//! Valgrind's massif format: the heap at up to a hundred moments, some with a tree of who held it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use heaplapse_analysis::{CallTree, Frame, Memory, Scope, TreeDetail, text};
use heaplapse_format::StackId;

use crate::{Export, MARKS_NAMED, Result};

const SNAPSHOTS: usize = 100;
const DETAILED_SNAPSHOTS: usize = 10;
/// Callers that hold less than one part in this many are summed up.
const THRESHOLD: u64 = 1000;

/// Perl, and so ms_print, complains at 100 levels of recursion.
const DEEPEST: usize = 90;

/// Nodes of a [`CallTree`], each with the bytes that its stack held.
type Holders = Vec<(Option<usize>, u64)>;

struct Snapshot {
    bytes: u64,
    holders: Option<Holders>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    /// Somewhere within the interval, so it goes first.
    Peak,
    IntervalEnd,
}

impl Export<'_> {
    pub fn massif(&self, out: &mut dyn Write) -> Result<()> {
        let mut tree = CallTree::new(self.recording, TreeDetail::Line);
        let snapshots = self.snapshots(&mut tree)?;
        // ms_print takes any number of these lines, but massif-visualizer refuses a second.
        let (origin, marks) = (vec!["exported by heaplapse".to_owned()], Vec::from_iter(self.listed_marks()));
        let description = [origin, self.remarks(), marks].concat().join("; ");
        writeln!(out, "desc: {}", without_comment(&description))?;
        writeln!(out, "cmd: {}\ntime_unit: ms", without_comment(&self.command()))?;
        for (number, ((ns, moment), Snapshot { bytes, holders })) in snapshots.into_iter().enumerate() {
            let kind = match (moment, &holders) {
                (Moment::Peak, _) => "peak",
                (_, Some(_)) => "detailed",
                (_, None) => "empty",
            };
            writeln!(out, "#-----------\nsnapshot={number}\n#-----------\ntime={}", ns.div_ceil(1_000_000))?;
            writeln!(out, "mem_heap_B={bytes}\nmem_heap_extra_B=0\nmem_stacks_B=0\nheap_tree={kind}")?;
            if let Some(holders) = holders {
                write_tree(out, &tree, bytes, holders)?;
            }
        }
        Ok(())
    }

    fn snapshots(&self, tree: &mut CallTree) -> Result<BTreeMap<(u64, Moment), Snapshot>> {
        let heap = self.seen_heap()?;
        let mut holders = |sites: Vec<(StackId, u64)>| -> Holders {
            sites
                .into_iter()
                .filter(|(_, bytes)| *bytes > 0)
                .map(|(id, bytes)| (tree.add(id), bytes))
                .collect()
        };
        let mut snapshots = BTreeMap::new();
        for point in self.recording.timeline(self.scope, SNAPSHOTS)? {
            let snapshot = Snapshot { bytes: point.live_bytes, holders: None };
            snapshots.insert((point.end_ns, Moment::IntervalEnd), snapshot);
        }
        let history = self.recording.history(self.scope, Memory::Heap, DETAILED_SNAPSHOTS)?;
        for (at, &ns) in history.times_ns().iter().enumerate() {
            let mut sites: Vec<_> = history.sites().map(|(stack, bytes)| (stack, bytes[at])).collect();
            sites.sort_unstable();
            let holders = holders(sites);
            // What was live before the range is not part of it, and can be above its peak.
            if at > 0 || holders.is_empty() {
                let entry = snapshots.entry((ns, Moment::IntervalEnd));
                let snapshot = entry.or_insert(Snapshot { bytes: sum(&holders), holders: None });
                snapshot.holders = (at > 0).then_some(holders);
            }
        }
        let start_ns = self.recording.span_ns(self.scope).start;
        let marks = self.recording.marks_in(self.scope).iter().take(MARKS_NAMED);
        for mark in marks.filter(|mark| mark.is_exact && mark.at_ns > start_ns) {
            let usage = self
                .recording
                .usage(&Scope { to_ns: Some(mark.at_ns), ..self.scope.clone() }, Memory::Heap)?;
            let holders =
                holders(usage.sites.iter().map(|site| (site.stack, site.counters.live_bytes)).collect());
            let snapshot = Snapshot { bytes: usage.totals.live_bytes, holders: Some(holders) };
            snapshots.insert((mark.at_ns, Moment::IntervalEnd), snapshot);
        }
        let peak = Snapshot { bytes: heap.totals.peak_bytes, holders: Some(holders(self.held_at_peak()?)) };
        snapshots.insert((heap.peak_ns, Moment::Peak), peak);
        Ok(snapshots)
    }

    /// Sites' own peaks don't do for several processes: each is at its process's peak, at another time.
    fn held_at_peak(&self) -> Result<Vec<(StackId, u64)>> {
        let heap = &self.heap;
        let alone = heap.processes.iter().find(|process| {
            process.peak_ns == heap.peak_ns
                && process.counters.is_some_and(|counters| counters.peak_bytes == heap.totals.peak_bytes)
        });
        let scope = match alone {
            Some(process) => Scope { processes: Some(vec![process.id]), ..self.scope.clone() },
            None => Scope { to_ns: Some(heap.peak_ns), ..self.scope.clone() },
        };
        let sites = self.recording.usage(&scope, Memory::Heap)?.sites.into_iter();
        let held = |counters: heaplapse_analysis::Counters| {
            alone.map_or(counters.live_bytes, |_| counters.peak_bytes)
        };
        Ok(sites.map(|site| (site.stack, held(site.counters))).collect())
    }
}

fn sum(holders: &Holders) -> u64 {
    holders.iter().fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes))
}

/// Writes the allocating frames, and below each its callers.
fn write_tree(out: &mut dyn Write, tree: &CallTree, total: u64, holders: Holders) -> io::Result<()> {
    let root = "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.";
    let mut pending = vec![(0, root.to_owned(), total, holders)];
    while let Some((depth, label, bytes, holders)) = pending.pop() {
        let mut by_frame: BTreeMap<usize, Holders> = BTreeMap::new();
        for (node, bytes) in holders.into_iter().filter_map(|(node, bytes)| Some((tree.node(node?), bytes))) {
            let caller = node.caller.filter(|_| depth + 1 < DEEPEST);
            by_frame.entry(node.frame).or_default().push((caller, bytes));
        }
        let (large, small): (Vec<_>, Vec<_>) =
            by_frame.into_iter().partition(|(_, holders)| sum(holders) >= total / THRESHOLD);
        let mut children: Vec<_> = large
            .into_iter()
            .map(|(frame, holders)| (depth + 1, describe(&tree.frames()[frame]), sum(&holders), holders))
            .collect();
        children.sort_by_key(|(_, _, bytes, _)| Reverse(*bytes));
        if !small.is_empty() {
            let places = if small.len() == 1 { "place," } else { "places, all" };
            let percent = 100.0 / THRESHOLD as f64;
            let label = format!("in {} {places} below massif's threshold ({percent:.2}%)", small.len());
            let bytes = sum(&small.into_iter().flat_map(|(_, holders)| holders).collect());
            children.push((depth + 1, label, bytes, Vec::new()));
        }
        // With several threads, the sites' shares of a peak can add up to a little more than the peak,
        // and ms_print dies on a node above the total.
        writeln!(out, "{:depth$}n{}: {} {label}", "", children.len(), bytes.min(total))?;
        pending.extend(children.into_iter().rev());
    }
    Ok(())
}

fn describe(frame: &Frame) -> String {
    let address = frame.address().unwrap_or(0);
    let place = match (frame.file, frame.module) {
        (Some(_), _) => format!(" ({})", frame.place()),
        (None, Some(module)) => format!(" (in {})", module.path),
        (None, None) => String::new(),
    };
    without_comment(&text::visible(&format!("0x{address:X}: {}{place}", frame.name())))
}

/// ms_print drops the rest of a line at `#`, which closures have in their names.
fn without_comment(line: &str) -> String {
    line.replace('#', "＃")
}
