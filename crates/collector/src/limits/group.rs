//! A cgroup that has recorded processes: the limits above it, and the kills in it.

use std::collections::VecDeque;
use std::path::Path;

use heaplapse_format::ProcessId;
use heaplapse_format::extras::{LimitUsage, Max, OomKill, Sum};

use super::limit::Limit;
use crate::output::records::Records;
use crate::probes::cgroup::{self, Cgroup};

/// A kill is counted as the signal is sent, and a large process may take this long to give its memory back.
const DYING_NS: u64 = 15_000_000_000;
/// Of the kills that may yet be matched with a death.
const MAX_UNCLAIMED: usize = 4_096;

pub(super) struct Group {
    /// Innermost first.
    cgroups: Vec<Cgroup>,
    /// Tightest first, and so innermost first.
    limits: Vec<Limit>,
    /// The innermost cgroup that counts kills, and its count.
    counter: Option<(Cgroup, u64)>,
    /// For a cgroup without a count, such as one that was removed as its last process died.
    all_kills: Option<u64>,
    kills: u64,
    /// When each kill was noticed that has not been matched with a death.
    unclaimed: VecDeque<u64>,
}

impl Group {
    pub(super) fn new(cgroups: Vec<Cgroup>, proc: &Path, now_ns: u64) -> Self {
        let limits = limits_of(&cgroups).into_iter().map(|(cgroup, bytes)| Limit::new(cgroup, bytes, now_ns));
        Self {
            limits: limits.collect(),
            counter: cgroups.iter().find_map(|cgroup| Some((cgroup.clone(), cgroup.oom_kills()?))),
            all_kills: cgroup::all_oom_kills(proc),
            kills: 0,
            unclaimed: VecDeque::new(),
            cgroups,
        }
    }

    pub(super) fn limit_bytes(&self) -> Option<u64> {
        self.limits.first().map(|limit| limit.bytes)
    }

    pub(super) fn is_near_a_limit(&self) -> bool {
        self.limits.iter().any(|limit| limit.is_near)
    }

    pub(super) fn sample(&mut self, now_ns: u64, records: &mut Records) {
        self.limits.iter_mut().for_each(|limit| limit.sample(now_ns, records));
    }

    /// Takes in the kills and peaks since the last call.
    pub(super) fn catch_up(&mut self, proc: &Path, now_ns: u64) {
        let all_kills = cgroup::all_oom_kills(proc);
        let own = self.counter.as_mut().and_then(|(cgroup, known)| {
            let count = cgroup.oom_kills()?;
            Some(count.saturating_sub(std::mem::replace(known, count)))
        });
        let all = all_kills.zip(self.all_kills).map(|(now, known)| now.saturating_sub(known));
        let new = own.or(all).unwrap_or(0);
        self.all_kills = all_kills;
        self.kills += own.unwrap_or(0);
        self.unclaimed.retain(|noticed_ns| noticed_ns + DYING_NS > now_ns);
        self.unclaimed.resize(MAX_UNCLAIMED.min(self.unclaimed.len() + new as usize), now_ns);
        self.limits.iter_mut().for_each(|limit| limit.catch_up(self.kills, now_ns));
    }

    /// Follows a limit that was set, changed or lifted.
    pub(super) fn reread_limits(&mut self, now_ns: u64, records: &mut Records) {
        let mut old = std::mem::take(&mut self.limits);
        for (cgroup, bytes) in limits_of(&self.cgroups) {
            self.limits.push(
                match old.iter().position(|limit| limit.cgroup == cgroup && limit.bytes == bytes) {
                    Some(at) => old.remove(at),
                    None => Limit::new(cgroup, bytes, now_ns),
                },
            );
        }
        old.into_iter().for_each(|limit| limit.close(records));
    }

    /// The kernel names no process, so a SIGKILL is its doing if it has just counted a kill. Returns whether it has.
    pub(super) fn claim_kill(&mut self, process: ProcessId, now_ns: u64, records: &mut Records) -> bool {
        if self.unclaimed.pop_front().is_none() {
            return false;
        }
        let was_just_hit = |limit: &Limit| limit.hit_ns.is_some_and(|hit_ns| hit_ns + DYING_NS > now_ns);
        let place = self.limits.iter().position(was_just_hit);
        let place = place.or_else(|| self.limits.iter().position(Limit::was_ever_reached));
        // Of a cgroup that is gone, the last sample has to tell.
        let place = place.or_else(|| self.limits.iter().position(|limit| limit.is_near));
        records.add_extra(OomKill::new(process, place.map(|place| self.limits[place].bytes)));
        match place {
            Some(place) => self.limits[place].note_kill(records),
            None => records.add_extra(LimitUsage::new(0, Max(0), Max(0), Sum(1), Sum(0), Sum(0), None)),
        }
        true
    }

    pub(super) fn close(self, records: &mut Records) {
        self.limits.into_iter().for_each(|limit| limit.close(records));
    }
}

/// Those that can be reached, tightest first. One that is no tighter than an ancestor's cannot.
fn limits_of(cgroups: &[Cgroup]) -> Vec<(Cgroup, u64)> {
    let mut limits: Vec<(Cgroup, u64)> = Vec::new();
    for cgroup in cgroups.iter().rev() {
        if let Some(bytes) = cgroup.limit_bytes()
            && limits.last().is_none_or(|(_, outer)| bytes < *outer)
        {
            limits.push((cgroup.clone(), bytes));
        }
    }
    limits.reverse();
    limits
}
