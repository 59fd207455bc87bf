//! A scope over time: squeezed into columns for charts, or interval by interval for exports.

use std::collections::BTreeMap;

use heaplapse_format::index::{Choice, Digest, Highs, Level, balance};
use heaplapse_format::{Error, ProcessId, Result, SiteRow, ThreadId};

use crate::counters::add;
use crate::engine::replay::{Moment, Resolution};
use crate::engine::selection::Selection;
use crate::engine::walk::boundaries;
use crate::{Io, Recording, Scope, Traffic};

/// One interval, or several in a row. What the header says was not measured is zero here.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Point {
    pub start_ns: u64,
    pub end_ns: u64,
    /// At its end.
    pub live_bytes: u64,
    /// The highest live heap of the scope, for charts that keep spikes. It is `max_live_bytes`, except
    /// under a thread or filter, where it is the highest at an interval's end.
    pub peak_bytes: u64,
    /// The highest sum at an interval's end, and never less than one whole process's true peak.
    pub max_live_bytes: u64,
    /// The highest at an interval's end.
    pub rss_bytes: Option<u64>,
    /// The highest, taken as `peak_bytes` is.
    pub mapped_bytes: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub frees: u64,
    /// Under a thread, that thread's.
    pub cpu_ns: u64,
    pub io: Io,
}

/// What one thread did in one interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ThreadPoint {
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// The calls that it made, whatever the filter.
    pub frees: u64,
    /// Of the blocks that it allocated, at the interval's end.
    pub live_bytes: u64,
    pub cpu_ns: u64,
    pub waits: u64,
    pub wait_ns: u64,
    pub io: Io,
}

/// One interval in which something in scope changed.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Step {
    pub total: Point,
    /// Those that changed, by id; in the first step, all that were running. A level holds until the
    /// next step that has its process, or until the process ends.
    pub processes: Vec<(ProcessId, Point)>,
    pub threads: Vec<(ThreadId, ThreadPoint)>,
    /// The changes by site.
    pub heap: Vec<SiteRow>,
}

impl Point {
    fn at(level: Level) -> Self {
        Self::reaching(&level.highs(0))
    }

    fn reaching(highs: &Highs) -> Self {
        let (live_bytes, mapped_bytes, rss_bytes) = (highs.live.bytes, highs.mapped.bytes, highs.rss_bytes);
        Self {
            live_bytes,
            peak_bytes: live_bytes,
            max_live_bytes: live_bytes,
            rss_bytes,
            mapped_bytes,
            ..Self::default()
        }
    }

    /// Takes in the counters and highs of `other`, but not its live bytes or times.
    fn absorb(&mut self, other: &Self) {
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        self.max_live_bytes = self.max_live_bytes.max(other.max_live_bytes);
        self.rss_bytes = self.rss_bytes.max(other.rss_bytes);
        self.mapped_bytes = self.mapped_bytes.max(other.mapped_bytes);
        add(&mut self.allocations, other.allocations);
        add(&mut self.allocated_bytes, other.allocated_bytes);
        add(&mut self.frees, other.frees);
        add(&mut self.cpu_ns, other.cpu_ns);
        self.io += other.io;
    }
}

/// Makes columns between `times` of points that may be wider, because they are of coarse time. Each gets its share
/// of their counters, and their highs, which may have been anywhere in them.
fn spread(points: &[Point], times: &[u64]) -> Vec<Point> {
    let column = |times: &[u64]| {
        let mut column = Point { start_ns: times[0], end_ns: times[1], ..Point::default() };
        let later = &points[points.partition_point(|point| point.end_ns <= times[0])..];
        for point in later.iter().take_while(|point| point.start_ns < times[1]) {
            let until = |ns: u64, count: u64| {
                let passed = ns.clamp(point.start_ns, point.end_ns) - point.start_ns;
                (u128::from(count) * u128::from(passed) / u128::from(point.end_ns - point.start_ns).max(1))
                    as u64
            };
            let share = |count| until(times[1], count) - until(times[0], count);
            column.absorb(&Point {
                allocations: share(point.allocations),
                allocated_bytes: share(point.allocated_bytes),
                frees: share(point.frees),
                cpu_ns: share(point.cpu_ns),
                io: point.io.map(share),
                ..*point
            });
        }
        let passed = points.partition_point(|point| point.end_ns <= times[1]);
        column.live_bytes = points[..passed].last().or(points.first()).map_or(0, |point| point.live_bytes);
        column.peak_bytes = column.peak_bytes.max(column.live_bytes);
        column.max_live_bytes = column.max_live_bytes.max(column.live_bytes);
        column
    };
    times.windows(2).map(column).collect()
}

impl Recording {
    /// Divides the scope's range into `columns` points, or one for each interval if those are fewer.
    pub fn timeline(&self, scope: &Scope, columns: usize) -> Result<Vec<Point>> {
        let selection = self.select(scope);
        let edges = boundaries(&selection.range, columns);
        let stretches = &self.defined.stretches;
        if edges.iter().all(|edge| stretches.has_boundary(*edge)) {
            return self.points_between(scope, &selection, &edges);
        }
        let mut known: Vec<_> = edges.iter().map(|edge| stretches.around(*edge).start).collect();
        known
            .extend(edges.iter().skip(1).map(|edge| stretches.around(edge - 1).end.min(selection.range.end)));
        known.sort_unstable();
        known.dedup();
        let points = self.points_between(scope, &selection, &known)?;
        let times: Vec<_> = edges.iter().map(|edge| self.boundary_ns(*edge)).collect();
        Ok(spread(&points, &times))
    }

    fn points_between(&self, scope: &Scope, selection: &Selection, edges: &[u64]) -> Result<Vec<Point>> {
        let mut points: Vec<Point> = Vec::new();
        let mut level = Level::default();
        let open = |points: &mut Vec<Point>, index: u64, idle: Level| {
            while points.len() + 1 < edges.len() && edges[points.len()] <= index {
                let (start, end) = (edges[points.len()], edges[points.len() + 1]);
                let point = if start < index { Point::at(idle) } else { Point::default() };
                points.push(Point {
                    start_ns: self.boundary_ns(start),
                    end_ns: self.boundary_ns(end),
                    ..point
                });
            }
        };
        self.replay(selection, Resolution::Within(edges), |moment| {
            open(&mut points, moment.digest.first, level);
            level = moment.level;
            if let Some(point) = points.last_mut() {
                point.absorb(&self.total(scope, selection, moment));
                point.live_bytes = level.live_bytes;
            }
            Ok::<_, Error>(())
        })?;
        open(&mut points, u64::MAX, level);
        Ok(points)
    }

    /// Visits the totals of [`Self::each_step`] alone, which is quicker.
    pub fn each_point<E: From<Error>>(
        &self,
        scope: &Scope,
        mut visit: impl FnMut(&Point) -> Result<(), E>,
    ) -> Result<(), E> {
        let selection = self.select(scope);
        self.each_change(&selection, Resolution::Intervals, |moment| {
            visit(&self.total(scope, &selection, moment))
        })
    }

    /// Visits the first interval of the range, and each later one in which something in scope changed.
    pub fn each_step<E: From<Error>>(
        &self,
        scope: &Scope,
        mut visit: impl FnMut(&Step) -> Result<(), E>,
    ) -> Result<(), E> {
        let selection = self.select(scope);
        let mut live = vec![0u64; self.threads().len()];
        let hold = |live: &mut [u64], moment: &Moment| {
            moment
                .digest
                .sums
                .heap
                .iter()
                .for_each(|row| add(&mut live[row.thread.index()], row.net_bytes()));
        };
        self.replay(&selection.over(0..selection.range.start), Resolution::Within(&[]), |moment| {
            hold(&mut live, moment);
            Ok::<_, Error>(())
        })?;
        self.each_change(&selection, Resolution::Sites, |moment| {
            hold(&mut live, moment);
            let total = self.total(scope, &selection, moment);
            let mut processes: BTreeMap<ProcessId, Point> = BTreeMap::new();
            self.each_share(scope, &selection, moment.digest, |id, share| {
                let point = processes.entry(id).or_insert(Point {
                    start_ns: total.start_ns,
                    end_ns: total.end_ns,
                    ..Point::default()
                });
                point.absorb(&share);
                point.live_bytes = point.live_bytes.max(share.live_bytes);
            });
            let threads = self.thread_points(moment.digest).into_iter();
            let threads = threads
                .map(|(id, point)| (id, ThreadPoint { live_bytes: balance(live[id.index()]), ..point }));
            let heap = moment.heap.iter().filter(|row| selection.has_row(row)).copied().collect();
            visit(&Step {
                total,
                processes: processes.into_iter().collect(),
                threads: threads.collect(),
                heap,
            })
        })
    }

    fn each_change<E: From<Error>>(
        &self,
        selection: &Selection,
        resolution: Resolution,
        mut visit: impl FnMut(&Moment) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut level = None;
        self.replay(selection, resolution, |moment| {
            let moved = level.replace(moment.level) != level;
            // A range's first interval is always played, but inside a stretch it says nothing.
            let is_known = self.defined.stretches.has_boundary(moment.digest.sums.index + 1);
            if is_known && (moved || moment.digest.row_count() > 0) { visit(moment) } else { Ok(()) }
        })
    }

    fn total(&self, scope: &Scope, selection: &Selection, moment: &Moment) -> Point {
        let digest = moment.digest;
        let first = self.defined.stretches.around(digest.first).start;
        let (start_ns, end_ns) = (self.boundary_ns(first), self.boundary_ns(digest.sums.index + 1));
        let mut total =
            Point { start_ns, end_ns, live_bytes: moment.level.live_bytes, ..Point::reaching(&digest.total) };
        self.each_share(scope, selection, digest, |_, share| total.absorb(&share));
        total
    }

    /// Gives what each row of a digest adds to the point of its process.
    fn each_share(
        &self,
        scope: &Scope,
        selection: &Selection,
        digest: &Digest,
        mut visit: impl FnMut(ProcessId, Point),
    ) {
        let (sums, none) = (&digest.sums, Point::default());
        for highs in &digest.processes {
            visit(highs.process, Point::reaching(&highs.ends));
            let mut brief = Point { max_live_bytes: highs.live.bytes, ..none };
            if scope.thread.is_none() && scope.filter.is_none() {
                (brief.peak_bytes, brief.mapped_bytes) = (highs.live.bytes, highs.mapped.bytes);
            }
            visit(highs.process, brief);
        }
        for &SiteRow { thread, allocations, allocated_bytes, frees, .. } in &sums.heap {
            visit(selection.owner(thread), Point { allocations, allocated_bytes, frees, ..none });
        }
        for row in &sums.io {
            let mut point = none;
            point.io.count(self.endpoints()[row.endpoint.index()].kind, Traffic::of(row));
            visit(selection.owner(row.thread), point);
        }
        if scope.thread.is_some() {
            sums.threads
                .iter()
                .for_each(|row| visit(selection.owner(row.thread), Point { cpu_ns: row.cpu_ns, ..none }));
        } else {
            sums.processes.iter().for_each(|row| visit(row.process, Point { cpu_ns: row.cpu_ns, ..none }));
        }
    }

    fn thread_points(&self, digest: &Digest) -> BTreeMap<ThreadId, ThreadPoint> {
        let mut threads: BTreeMap<ThreadId, ThreadPoint> = BTreeMap::new();
        for row in &digest.sums.heap {
            let thread = threads.entry(row.thread).or_default();
            (thread.allocations, thread.allocated_bytes) = (row.allocations, row.allocated_bytes);
        }
        for row in &digest.sums.io {
            threads
                .entry(row.thread)
                .or_default()
                .io
                .count(self.endpoints()[row.endpoint.index()].kind, Traffic::of(row));
        }
        for row in &digest.sums.threads {
            let thread = threads.entry(row.thread).or_default();
            (thread.frees, thread.cpu_ns, thread.waits, thread.wait_ns) =
                (row.frees, row.cpu_ns, row.waits, row.wait_ns);
        }
        threads
    }
}
