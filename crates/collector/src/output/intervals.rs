//! The interval that is being summed: its rows, and which moments belong to it.

use std::time::Duration;

use heaplapse_format::extras::{Cut, Time};
use heaplapse_format::{Bucket, Interval, ProcessId, Record, SiteSizeRow, StackId};
use rustc_hash::FxHashMap;

use super::records::Records;
use crate::clock::Clock;

/// What comes up to this long after an interval's end, and before it is closed, still counts in it.
const LATE_NS: u64 = 20_000_000;
/// Each interval that a mark cuts short puts their count ahead of the clock. It may get this far ahead.
const MAX_INTERVALS_AHEAD: u64 = 32;
/// Until the clock has caught up, intervals are this many times as long.
const STRETCH: u64 = 2;
/// So many sizes by site are mostly of new sites, and summing them here would only keep them twice.
const MAX_SUMMED_SITE_SIZES: usize = 1 << 16;

#[derive(Default)]
struct Allocated {
    allocations: u64,
    bytes: u64,
}

pub(crate) struct Intervals {
    clock: Clock,
    length_ns: u64,
    /// The index of the last interval that began early, and when the one before it ended.
    early_start: Option<(u64, u64)>,
    /// The same for the last that a mark ended.
    early_end: Option<(u64, u64)>,
    pub(crate) rows: Interval,
    pub(crate) site_sizes: Vec<SiteSizeRow>,
    /// Of the closed intervals since the last flush. Only those may go into the file with their rows.
    summed_site_sizes: FxHashMap<(ProcessId, StackId, Bucket), Allocated>,
}

impl Intervals {
    pub(crate) fn new(clock: Clock, length: Duration) -> Self {
        Self {
            clock,
            length_ns: length.as_nanos() as u64,
            early_start: None,
            early_end: None,
            rows: Interval::default(),
            site_sizes: Vec::new(),
            summed_site_sizes: FxHashMap::default(),
        }
    }

    /// The first moment of the interval.
    pub(crate) fn start_ns(&self) -> u64 {
        self.if_of_this_interval(self.early_start).unwrap_or(self.rows.index * self.length_ns) + 1
    }

    pub(crate) fn end_ns(&self) -> u64 {
        let stretched_ns = self.start_ns() - 1 + STRETCH * self.length_ns;
        self.if_of_this_interval(self.early_end).unwrap_or(self.planned_end_ns().min(stretched_ns))
    }

    fn planned_end_ns(&self) -> u64 {
        (self.rows.index + 1) * self.length_ns
    }

    fn if_of_this_interval(&self, time: Option<(u64, u64)>) -> Option<u64> {
        time.and_then(|(index, ns)| (index == self.rows.index).then_some(ns))
    }

    /// Makes the interval be over, unless too many have just been cut short. Returns whether it is.
    pub(crate) fn try_to_end_now(&mut self) -> bool {
        let now_ns = self.clock.now_ns();
        if now_ns < self.end_ns() && self.rows.index < now_ns / self.length_ns + MAX_INTERVALS_AHEAD {
            // Times are shown and typed to the microsecond.
            self.early_end = Some((self.rows.index, (now_ns / 1000 * 1000).max(self.start_ns())));
        }
        self.is_over()
    }

    /// The present, but within the interval.
    pub(crate) fn now_ns(&self) -> u64 {
        self.clock.now_ns().clamp(self.start_ns(), self.end_ns())
    }

    /// What the wall clock, as it is set now, showed at a time of the recording.
    pub(crate) fn wall_time(&self, time_ns: u64) -> std::time::SystemTime {
        std::time::SystemTime::now() - Duration::from_nanos(self.clock.now_ns().saturating_sub(time_ns))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.clock.now_ns() >= self.end_ns()
    }

    /// Whether the collector was stopped or kept busy, and so may have noticed things long after.
    pub(crate) fn is_late(&self) -> bool {
        self.clock.now_ns() > self.end_ns() + LATE_NS
    }

    /// A time that the recorder took, which is 0 or nonsense inside some sandboxes. One that lies well
    /// after the interval moves the interval there.
    pub(crate) fn time_of(&mut self, monotonic_ns: u64) -> u64 {
        let time_ns = self.true_time_of(monotonic_ns);
        if time_ns > self.end_ns() + LATE_NS {
            self.rows.index = self.rows.index.max((time_ns - 1) / self.length_ns);
        }
        time_ns.min(self.end_ns())
    }

    /// The same, whichever interval it lies in.
    pub(crate) fn true_time_of(&self, monotonic_ns: u64) -> u64 {
        let now_ns = self.clock.now_ns();
        monotonic_ns.checked_sub(self.clock.start_ns).map_or(now_ns, |time_ns| time_ns.min(now_ns))
    }

    pub(crate) fn length_ns(&self) -> u64 {
        self.length_ns
    }

    /// After a stop of the collector, what happened meanwhile goes into the last interval missed.
    pub(crate) fn catch_up_with_clock(&mut self) {
        self.rows.index = self.rows.index.max((self.clock.now_ns() / self.length_ns).saturating_sub(1));
    }

    /// Hands the rows over, and begins the next interval.
    pub(crate) fn close(&mut self, records: &mut Records) {
        let next = Interval { index: self.rows.index + 1, ..Interval::default() };
        if self.end_ns() < self.planned_end_ns() && self.is_over() {
            records.add_extra(Cut::new(Time(self.end_ns()), Time(self.planned_end_ns())));
            self.early_start = Some((next.index, self.end_ns()));
        }
        let rows = std::mem::replace(&mut self.rows, next);
        if !rows.processes.is_empty() {
            records.add(Record::Interval(rows));
        }
        let site_sizes = std::mem::take(&mut self.site_sizes);
        if site_sizes.len() > MAX_SUMMED_SITE_SIZES {
            return records.add(Record::SiteSizes(site_sizes));
        }
        for row in site_sizes {
            let sum = self.summed_site_sizes.entry((row.process, row.stack, row.bucket)).or_default();
            sum.allocations = sum.allocations.saturating_add(row.allocations);
            sum.bytes = sum.bytes.saturating_add(row.bytes);
        }
        if self.summed_site_sizes.len() > MAX_SUMMED_SITE_SIZES {
            self.hand_over_site_sizes(records);
        }
    }

    pub(crate) fn hand_over_site_sizes(&mut self, records: &mut Records) {
        let row = |((process, stack, bucket), Allocated { allocations, bytes })| SiteSizeRow {
            process,
            stack,
            bucket,
            allocations,
            bytes,
        };
        let rows: Vec<_> = std::mem::take(&mut self.summed_site_sizes).into_iter().map(row).collect();
        if !rows.is_empty() {
            records.add(Record::SiteSizes(rows));
        }
    }
}
