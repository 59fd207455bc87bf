//! The memory limits that the processes run under, and which of them the kernel killed for lack of memory.

mod group;
mod limit;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use heaplapse_format::extras::{ProcessLimit, Time};
use heaplapse_format::{Exit, ProcessEnd, ProcessId, Warning, WarningKind};

use self::group::Group;
use crate::ids::Pid;
use crate::output::records::Records;
use crate::probes::cgroup::{Cgroup, Membership};

/// However short the interval, usage is read no more often.
const SAMPLE_EVERY_NS: u64 = 15_000_000;
/// The same for what seldom changes: limits, and the counts of kills.
const CATCH_UP_EVERY_NS: u64 = 1_000_000_000;
/// A process can be moved to another cgroup at any time. With more than this many, they take turns to be asked.
const MEMBERS_PER_SAMPLE: usize = 4;

struct Member {
    pid: Pid,
    cgroup: Rc<Path>,
    limit_bytes: Option<u64>,
}

pub(crate) struct Limits {
    proc: PathBuf,
    /// By path. `None` for one that cannot be read.
    groups: BTreeMap<Rc<Path>, Option<Group>>,
    members: BTreeMap<ProcessId, Member>,
    /// That of the first process as the recording began.
    first: Option<Rc<Path>>,
    next_to_ask: ProcessId,
    next_sample_ns: u64,
    next_catch_up_ns: u64,
    has_just_killed: bool,
}

impl Limits {
    /// Takes the first readings at once, since the first process may be killed before it is heard of.
    pub(crate) fn new(first: Pid) -> Self {
        Self::below("/proc".into(), first)
    }

    fn below(proc: PathBuf, first: Pid) -> Self {
        let mut limits = Self {
            proc,
            groups: BTreeMap::new(),
            members: BTreeMap::new(),
            first: None,
            next_to_ask: ProcessId(0),
            next_sample_ns: 0,
            next_catch_up_ns: CATCH_UP_EVERY_NS,
            has_just_killed: false,
        };
        limits.first = limits.cgroup_of(first, None, 0);
        limits
    }

    /// Whether the file should be written at once, because the collector may be the next to be killed.
    pub(crate) fn is_urgent(&self) -> bool {
        self.has_just_killed || self.groups.values().flatten().any(Group::is_near_a_limit)
    }

    /// `likely` stands for a process that has gone.
    fn cgroup_of(&mut self, pid: Pid, likely: Option<Rc<Path>>, now_ns: u64) -> Option<Rc<Path>> {
        let Some(membership) = Membership::of(pid, &self.proc) else { return likely };
        if membership.may_be_of_the_dead() && likely.is_some() {
            return likely;
        }
        if let Some((known, _)) = self.groups.get_key_value(&*membership.path) {
            return Some(Rc::clone(known));
        }
        let cgroups = membership.find(&self.proc).filter(|cgroups| !cgroups.iter().any(Cgroup::is_forbidden));
        let path: Rc<Path> = membership.path.into();
        self.groups.insert(Rc::clone(&path), cgroups.map(|cgroups| Group::new(cgroups, &self.proc, now_ns)));
        Some(path)
    }

    pub(crate) fn begin(
        &mut self,
        process: ProcessId,
        pid: Pid,
        parent: Option<ProcessId>,
        now_ns: u64,
        records: &mut Records,
    ) {
        let parent = parent.and_then(|parent| self.members.get(&parent));
        let likely = parent.map(|parent| &parent.cgroup).or(self.first.as_ref()).cloned();
        let Some(cgroup) = self.cgroup_of(pid, likely, now_ns) else { return };
        let group = self.groups.get(&cgroup).and_then(Option::as_ref);
        let limit_bytes = group.and_then(Group::limit_bytes);
        match group {
            Some(_) => records.add_extra(ProcessLimit::new(process, None, limit_bytes)),
            None => records.warn(unreadable()),
        }
        self.members.insert(process, Member { pid, cgroup, limit_bytes });
    }

    /// `ends` are those of the interval.
    pub(crate) fn end_interval(&mut self, ends: &[ProcessEnd], now_ns: u64, records: &mut Records) {
        self.find_kills(ends, now_ns, records);
        for end in ends {
            self.members.remove(&end.process);
        }
        if now_ns < self.next_sample_ns {
            return;
        }
        self.next_sample_ns = now_ns + SAMPLE_EVERY_NS;
        self.follow_moves(now_ns, records);
        if now_ns >= self.next_catch_up_ns {
            self.next_catch_up_ns = now_ns + CATCH_UP_EVERY_NS;
            self.catch_up(now_ns, records);
        }
        self.groups.values_mut().flatten().for_each(|group| group.sample(now_ns, records));
    }

    fn find_kills(&mut self, ends: &[ProcessEnd], now_ns: u64, records: &mut Records) {
        let mut suspects: Vec<_> =
            ends.iter().filter(|end| end.exit == Exit::Signal(libc::SIGKILL)).collect();
        self.has_just_killed = false;
        if suspects.is_empty() {
            return;
        }
        self.groups.values_mut().flatten().for_each(|group| group.catch_up(&self.proc, now_ns));
        // The kernel picks the largest. Its parent may then have killed the others.
        suspects.sort_by_key(|end| Reverse(end.max_rss_bytes));
        for end in suspects {
            let member = self.members.get(&end.process);
            if let Some(Some(group)) = member.and_then(|member| self.groups.get_mut(&member.cgroup)) {
                self.has_just_killed |= group.claim_kill(end.process, now_ns, records);
            }
        }
    }

    fn follow_moves(&mut self, now_ns: u64, records: &mut Records) {
        let in_turn = self.members.range(self.next_to_ask..).chain(self.members.range(..self.next_to_ask));
        let asked: Vec<_> = in_turn.take(MEMBERS_PER_SAMPLE).map(|(id, _)| *id).collect();
        for id in asked {
            let Some(mut member) = self.members.remove(&id) else { continue };
            let likely = Some(Rc::clone(&member.cgroup));
            member.cgroup = self.cgroup_of(member.pid, likely, now_ns).unwrap_or(member.cgroup);
            match self.groups.get(&member.cgroup) {
                Some(Some(group)) => member.note_limit(id, group, now_ns, records),
                _ => records.warn(unreadable()),
            }
            self.members.insert(id, member);
            self.next_to_ask = ProcessId(id.0 + 1);
        }
    }

    /// Also forgets the cgroups that have no member left.
    fn catch_up(&mut self, now_ns: u64, records: &mut Records) {
        self.groups.values_mut().flatten().for_each(|group| group.catch_up(&self.proc, now_ns));
        self.groups.retain(|path, group| {
            let is_used = Rc::strong_count(path) > 1;
            if let Some(unused) = group.take_if(|_| !is_used) {
                unused.close(records);
            }
            is_used
        });
        self.groups.values_mut().flatten().for_each(|group| group.reread_limits(now_ns, records));
        for (id, member) in &mut self.members {
            if let Some(Some(group)) = self.groups.get(&member.cgroup) {
                member.note_limit(*id, group, now_ns, records);
            }
        }
    }

    /// Writes the last figures. That also says that the recording did not stop for lack of memory.
    pub(crate) fn finish(&mut self, now_ns: u64, records: &mut Records) {
        for mut group in std::mem::take(&mut self.groups).into_values().flatten() {
            group.catch_up(&self.proc, now_ns);
            group.close(records);
        }
    }
}

impl Member {
    fn note_limit(&mut self, id: ProcessId, group: &Group, now_ns: u64, records: &mut Records) {
        if self.limit_bytes != group.limit_bytes() {
            self.limit_bytes = group.limit_bytes();
            records.add_extra(ProcessLimit::new(id, Some(Time(now_ns)), self.limit_bytes));
        }
    }
}

fn unreadable() -> Warning {
    let message = "the files of the program's cgroup cannot be read, so its memory limit and kills for lack of memory are unknown. Make /sys/fs/cgroup readable where `record` runs";
    Warning::new(WarningKind::Cgroup, message)
}
