//! One cgroup's limit during a recording: how close usage comes to it.

use heaplapse_format::extras::{Last, LimitUsage, Max, Sum};

use crate::output::records::Records;
use crate::probes::cgroup::Cgroup;

/// Usage counts as at the limit from this share on: what the kernel cannot reclaim is known only roughly.
const AT_LIMIT: f64 = 0.9;
/// A limit is near if it may be reached before the flush after next.
const NEAR_NS: u64 = 3_000_000_000;
/// A figure is written again when it has moved by this part of the limit.
const STEPS: u64 = 64;

pub(super) struct Limit {
    pub(super) cgroup: Cgroup,
    pub(super) bytes: u64,
    /// The kernel's figures from before the recording.
    earlier_peak_bytes: Option<u64>,
    earlier_kills: Option<u64>,
    hits: Option<u64>,
    /// When `hits` was last seen to have risen.
    pub(super) hit_ns: Option<u64>,
    peak_bytes: u64,
    oom_kills: u64,
    usage_bytes: u64,
    /// Usage less what can be reclaimed, if that was worth reading.
    held_bytes: Option<u64>,
    sampled_ns: u64,
    pub(super) is_near: bool,
    written: Written,
}

#[derive(Default)]
struct Written {
    peak_bytes: u64,
    oom_kills: u64,
    /// While a kill is imminent.
    held_bytes: Option<u64>,
}

impl Limit {
    pub(super) fn new(cgroup: Cgroup, bytes: u64, now_ns: u64) -> Self {
        let usage_bytes = cgroup.usage_bytes().unwrap_or(0);
        Self {
            bytes,
            earlier_peak_bytes: cgroup.peak_bytes(),
            earlier_kills: cgroup.oom_kills(),
            hits: cgroup.hits(),
            hit_ns: None,
            peak_bytes: usage_bytes,
            oom_kills: 0,
            usage_bytes,
            held_bytes: None,
            sampled_ns: now_ns,
            is_near: false,
            written: Written::default(),
            cgroup,
        }
    }

    fn is_at_limit(&self, bytes: f64) -> bool {
        bytes >= AT_LIMIT * self.bytes as f64
    }

    /// Whether the kernel's own peak shows that it was reached at some time.
    pub(super) fn was_ever_reached(&self) -> bool {
        self.cgroup.peak_bytes().is_some_and(|peak| peak >= self.bytes - self.bytes / STEPS)
    }

    /// Reads one file, and a second where the limit may be near.
    pub(super) fn sample(&mut self, now_ns: u64, records: &mut Records) {
        let Some(usage) = self.cgroup.usage_bytes() else { return };
        let readings_ahead = NEAR_NS as f64 / now_ns.saturating_sub(self.sampled_ns).max(1) as f64;
        let expected =
            |now: u64, before: u64, readings: f64| now as f64 + now.saturating_sub(before) as f64 * readings;
        let mut held = None;
        let mut imminent = None;
        self.is_near = false;
        // The page cache fills any limit, and is no danger.
        if self.is_at_limit(expected(usage, self.usage_bytes, readings_ahead.max(1.0))) {
            let reclaimable = self.cgroup.reclaimable_bytes().unwrap_or(0);
            let now = usage.saturating_sub(reclaimable);
            let before = self.held_bytes.unwrap_or(self.usage_bytes);
            self.is_near = self.is_at_limit(expected(now, before, readings_ahead.max(2.0)));
            held = Some(now);
            if self.is_at_limit(expected(now, before, 2.0)) {
                imminent = held;
            }
        }
        self.usage_bytes = usage;
        self.held_bytes = held;
        self.sampled_ns = now_ns;
        self.peak_bytes = self.peak_bytes.max(usage);

        let has_moved = |now: u64, written: u64| now.abs_diff(written) > self.bytes / STEPS;
        let is_news = match (imminent, self.written.held_bytes) {
            (Some(now), Some(written)) => has_moved(now, written),
            (now, written) => now != written,
        };
        if is_news
            || has_moved(self.peak_bytes, self.written.peak_bytes)
            || self.oom_kills > self.written.oom_kills
        {
            self.write(imminent, 0, records);
        }
    }

    /// Reads the counters that tell what happened between two samples. `kills_inside` are those that a
    /// descendant has counted, which version 1 does not pass up.
    pub(super) fn catch_up(&mut self, kills_inside: u64, now_ns: u64) {
        let hits = self.cgroup.hits();
        if self.hits.is_some() && hits > self.hits {
            self.hit_ns = Some(now_ns);
            self.peak_bytes = self.peak_bytes.max(self.bytes);
        }
        self.hits = hits.or(self.hits);
        if let Some(peak) = self.cgroup.peak_bytes().filter(|peak| Some(*peak) > self.earlier_peak_bytes) {
            self.peak_bytes = self.peak_bytes.max(peak);
        }
        let own =
            self.cgroup.oom_kills().zip(self.earlier_kills).map(|(now, earlier)| now.saturating_sub(earlier));
        self.oom_kills = self.oom_kills.max(kills_inside).max(own.unwrap_or(0));
    }

    pub(super) fn note_kill(&mut self, records: &mut Records) {
        self.peak_bytes = self.peak_bytes.max(self.bytes);
        self.write(self.written.held_bytes, 1, records);
    }

    /// It is watched no longer.
    pub(super) fn close(mut self, records: &mut Records) {
        self.write(None, 0, records);
    }

    /// `imminent` is what is held, if a kill is imminent.
    fn write(&mut self, imminent: Option<u64>, killed: u64, records: &mut Records) {
        let (is_imminent, was_imminent) = (imminent.is_some(), self.written.held_bytes.is_some());
        records.add_extra(LimitUsage::new(
            self.bytes,
            Max(self.peak_bytes),
            Max(self.oom_kills),
            Sum(killed),
            Sum((is_imminent && !was_imminent).into()),
            Sum((was_imminent && !is_imminent).into()),
            imminent.map(Last),
        ));
        self.written =
            Written { peak_bytes: self.peak_bytes, oom_kills: self.oom_kills, held_bytes: imminent };
    }
}
