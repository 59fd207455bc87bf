//! Memory in parts: what each process has resident, with the pages that it shares counted once.
//!
//! A *reading* of `smaps` is exact, and costs time by the page. So each process has a *model*, which a reading sets
//! right and every interval carries forward. Its *doubt* is how far that may have taken it from the truth.
//! A *round* reads all processes, when their doubt is worth it and the budget allows: one that was read alone would
//! count shared pages by other shares than the rest.
//!
//! An allocator's pages are the anonymous ones that nothing else explains. So a new allocator needs nothing here, as long
//! as its blocks are counted and its own `mmap` calls are not. [`Seen`](crate::image::footprint::Seen) says where that fails.

mod account;
mod budget;
mod census;
mod family;
mod gap;
mod model;
mod pages;
mod reading;
mod watch;
mod written;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use heaplapse_format::extras::{HighWater, Max, MaxMemory, MemoryUnknown, Parts, ProcessMemory};
use heaplapse_format::{ProcessId, ProcessRow};
use rustc_hash::FxHashMap;

use self::account::{Account, LEAST_WATCHED};
use self::budget::{Budget, thread_cpu_ns};
use self::pages::{Use, Uses};
use self::watch::Watch;
use crate::context::Context;
use crate::ids::Pid;
use crate::image::Image;
use crate::image::footprint::{Footprint, Piece};
use crate::image::identity::Identity;
use crate::output::Sink;
use crate::output::records::Records;
use crate::probes::procfs;
use crate::probes::static_data::StaticData;
use crate::{clock, warnings};

const MILLISECOND: u64 = 1_000_000;
/// A round goes on in the next interval once it has taken this much CPU time, and pauses while its debt is as large as
/// its savings can be.
const ROUND_STEP_NS: u64 = 25 * MILLISECOND;
/// A round is due at this much doubt, or this share of all memory if that is more...
const LEAST_DOUBT: u64 = 256 << 10;
const DOUBT_DIVISOR: u64 = 64;
/// ... and after this long in any case: processes outside the tree share pages too.
const ROUND_EVERY_NS: u64 = 30_000 * MILLISECOND;
/// A family's samples are looked at once its faults could have copied this share of what it shares.
const COPIES_DIVISOR: u64 = 32;
/// Its shared memory is, once the members have gained this share of its memory in that, in those that have most of it.
const SHARED_MEMORY_DIVISOR: u64 = 4;
const MOST_SAMPLED: usize = 32;

/// How an image came by its first pages.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Exec,
    /// By this parent, if that is known.
    Fork(Option<ProcessId>),
}

/// The living images, and whether /proc is sure to show each.
pub(crate) struct Images<'a> {
    pub(crate) all: &'a FxHashMap<Pid, Image>,
    pub(crate) may_sample: &'a dyn Fn(Pid) -> bool,
}

impl<'a> Images<'a> {
    fn of(&self, account: &Account) -> Option<&'a Image> {
        self.all.get(&account.pid).filter(|image| image.identity.id == account.id)
    }

    fn readable(&self, account: &Account) -> Option<&'a Image> {
        self.of(account)
            .filter(|image| !account.is_unknown && (self.may_sample)(account.pid) && !image.is_leaving())
    }
}

/// The memory of all processes.
pub(crate) struct Ledger {
    /// A parent comes before its children.
    accounts: BTreeMap<ProcessId, Account>,
    /// Those that ended in the last interval. A child of theirs may yet announce itself.
    gone: BTreeMap<ProcessId, Account>,
    /// Those that the round has yet to read, the next one last.
    round: Vec<ProcessId>,
    round_ns: u64,
    for_readings: Budget,
    for_samples: Budget,
    for_census: Budget,
    static_data: StaticData,
    high_water: HighWater,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            accounts: BTreeMap::new(),
            gone: BTreeMap::new(),
            round: Vec::new(),
            round_ns: clock::monotonic_ns(),
            for_readings: Budget::new(0.004, 40 * MILLISECOND),
            for_samples: Budget::new(0.002, 20 * MILLISECOND),
            for_census: Budget::new(0.002, 40 * MILLISECOND),
            static_data: StaticData::default(),
            high_water: HighWater::default(),
        }
    }
}

impl Ledger {
    pub(crate) fn begin(&mut self, identity: &Identity, origin: Origin) {
        self.accounts.insert(identity.id, Account::new(identity, origin));
    }

    pub(crate) fn end(&mut self, id: ProcessId, end_ns: u64, (footprint, pieces): (Footprint, Vec<Piece>)) {
        if let Some(account) = self.accounts.get_mut(&id) {
            account.footprint = footprint;
            account.end = Some((end_ns, pieces));
        }
    }

    /// Adds the memory of every process to the interval, which has all its other rows.
    pub(crate) fn close_interval(&mut self, images: &Images, Context { options, sink, .. }: &mut Context) {
        for account in self.accounts.values_mut() {
            if let Some(image) = images.of(account) {
                account.footprint = image.footprint(options.measured.mappings);
            }
        }
        let counted: FxHashMap<_, _> =
            sink.intervals.rows.processes.iter().map(|row| (row.process, *row)).collect();
        self.follow(images, &counted);
        self.sample_families(images);
        self.go_on_with_round(images, &mut sink.records);
        self.take_census(images, sink);

        let mut written = Vec::new();
        for account in self.accounts.values_mut() {
            let image = images.of(account);
            let Some(row) = account.row(image, &mut sink.records) else { continue };
            // Queries take an interval without a process's row for one in which that did not change.
            if !counted.contains_key(&account.id) {
                sink.intervals.rows.processes.extend(image.map(Image::idle_row));
            }
            written.push(row);
        }
        self.write(written, &mut sink.records);
        let ended: Vec<_> = self.accounts.values().filter(|it| it.end.is_some()).map(|it| it.id).collect();
        self.gone = ended.iter().filter_map(|id| self.accounts.remove_entry(id)).collect();
    }

    fn write(&mut self, rows: Vec<ProcessMemory>, records: &mut Records) {
        let life = |id| {
            let account = &self.accounts[&id];
            account.start_ns..account.end.as_ref().map_or(u64::MAX, |(end_ns, _)| *end_ns)
        };
        if let Some(high) = self.high_water.advance(&rows, &life) {
            records.add_extra(high);
        }
        rows.into_iter().for_each(|row| records.add_extra(row));
    }

    /// Carries every model forward, through this interval's forks and exits.
    fn follow(&mut self, images: &Images, counted: &FxHashMap<ProcessId, ProcessRow>) {
        let mut peers: FxHashMap<Option<&String>, u64> = FxHashMap::default();
        self.accounts.values().for_each(|account| *peers.entry(account.command.first()).or_default() += 1);
        let peers: Vec<_> = self.accounts.values().map(|it| (it.id, peers[&it.command.first()])).collect();
        // For each family that has changed, the shares of the members that it has lost.
        let mut left: FxHashMap<ProcessId, Uses> = FxHashMap::default();
        let mut pieces: FxHashMap<ProcessId, Rc<[Piece]>> = FxHashMap::default();
        for (id, peers) in peers {
            if let Some(parent) = self.accounts.get_mut(&id).and_then(|account| account.forked_by.take())
                && let Some(mut child) = self.accounts.remove(&id)
            {
                if let Some(parent) = self.accounts.get_mut(&parent).or_else(|| self.gone.get_mut(&parent)) {
                    let pieces =
                        pieces.entry(parent.id).or_insert_with(|| parent.pieces(images.of(parent)).into());
                    child.inherit(parent, Rc::clone(pieces));
                    left.entry(child.family).or_default();
                }
                self.accounts.insert(id, child);
            }
            let Some(account) = self.accounts.get_mut(&id) else { continue };
            let shared = account.model.uses[Use::Shared].shared;
            account.follow(counted.get(&id), peers);
            if let gained @ 1.. = account.model.uses[Use::Shared].shared.saturating_sub(shared) {
                account.doubt.shared_memory += gained;
                left.entry(account.family).or_default();
            }
        }
        for account in self.accounts.values().filter(|account| account.end.is_some()) {
            left.entry(account.family).or_default().add(&account.model.uses);
        }
        if !left.is_empty() {
            for members in self.families() {
                if let Some(left) = left.get(&members[0].family) {
                    settle(members, left);
                }
            }
        }
    }

    fn families(&mut self) -> impl Iterator<Item = Vec<&mut Account>> {
        let mut families: FxHashMap<_, Vec<_>> = FxHashMap::default();
        self.accounts
            .values_mut()
            .for_each(|account| families.entry(account.family).or_default().push(account));
        families.into_values()
    }

    fn sample_families(&mut self, images: &Images) {
        let is_in_doubt = |account: &Account| account.doubt.faults != 0 || account.doubt.shared_memory != 0;
        if self.for_samples.balance() < 0.0 || !self.accounts.values().any(is_in_doubt) {
            return;
        }
        let start_ns = thread_cpu_ns();
        for mut members in self.families() {
            members.retain(|member| member.end.is_none());
            if members.len() > 1 {
                look_at_shared_memory(&mut members, images);
                look_for_copies(members, images);
            }
        }
        self.for_samples.charge_since(start_ns);
    }

    /// Of one process, the one with the widest gap.
    fn take_census(&mut self, images: &Images, sink: &mut Sink) {
        let due = self.accounts.values_mut().filter_map(|it| Some((it.gap.due()?, images.readable(it)?, it)));
        if let Some((_, image, account)) = due.max_by_key(|(bytes, ..)| *bytes)
            && self.for_census.balance() > 0.0
        {
            let start_ns = thread_cpu_ns();
            account.take_census(image, sink);
            self.for_census.charge_since(start_ns);
        }
    }

    fn is_round_due(&mut self) -> bool {
        let balance = self.for_readings.balance();
        let living = || self.accounts.values().filter(|account| account.end.is_none() && !account.is_unknown);
        let sum = |bytes: fn(&Account) -> u64| living().map(bytes).fold(0, u64::saturating_add);
        let (doubt, new_doubt) = (sum(|account| account.doubt.all), sum(|account| account.doubt.new));
        let is_in_doubt = doubt
            >= LEAST_DOUBT.max(sum(|account| account.model.parts().total()) / DOUBT_DIVISOR)
            || living().any(|account| account.read_ns.is_none());
        // The last of the savings are for when things have come to rest, since that is how they will stay.
        let is_worth_it = balance > 0.5 || new_doubt <= doubt / 8;
        balance > 0.0 && ((is_in_doubt && is_worth_it) || clock::age_ns(self.round_ns) > ROUND_EVERY_NS)
    }

    fn go_on_with_round(&mut self, images: &Images, records: &mut Records) {
        if self.round.is_empty() {
            if !self.is_round_due() {
                return;
            }
            self.round_ns = clock::monotonic_ns();
            self.round = self.accounts.keys().copied().collect();
            // Relatives are read one after the other.
            self.round.sort_by_key(|id| Reverse((self.accounts[id].family, *id)));
        }
        if self.for_readings.balance() < -1.0 {
            return;
        }
        let mut sizes: FxHashMap<ProcessId, usize> = FxHashMap::default();
        self.accounts.values().for_each(|account| *sizes.entry(account.family).or_default() += 1);
        let start_ns = thread_cpu_ns();
        while thread_cpu_ns() - start_ns < ROUND_STEP_NS
            && let Some(id) = self.round.pop()
        {
            let Some(account) = self.accounts.get_mut(&id) else { continue };
            let Some(image) = images.readable(account) else { continue };
            let read = account.read(image, sizes[&account.family] > 1, &mut self.static_data, records);
            let is_alive = || account.pid.real().is_none() || !procfs::has_exited(account.pid);
            if read.is_err() && !image.is_leaving() && is_alive() {
                account.is_unknown = true;
                records.add_extra(MemoryUnknown::new(id));
                records.add_extra(ProcessMemory::at(id, Parts::default(), None));
                records.add_extra(MaxMemory::new(Max(0), Max(true)));
                records.warn(warnings::memory_unknown(&account.command));
            }
        }
        self.for_readings.charge_since(start_ns);
    }
}

fn look_at_shared_memory(members: &mut [&mut Account], images: &Images) {
    let gained: u64 = members.iter().map(|member| member.doubt.shared_memory).sum();
    let memory: u64 = members.iter().map(|member| member.model.parts().total()).sum();
    if gained < LEAST_WATCHED.max(memory / SHARED_MEMORY_DIVISOR) {
        return;
    }
    members.iter_mut().for_each(|member| member.doubt.shared_memory = 0);
    let mut users: Vec<_> = members.iter().filter(|member| images.readable(member).is_some()).collect();
    users.sort_by_key(|member| Reverse(member.model.uses[Use::Shared].resident()));
    let pids: Vec<_> = users.iter().take(MOST_SAMPLED).map(|member| member.pid).collect();
    if let Some(bytes) = watch::shared_memory_in_use(&pids) {
        let mut uses: Vec<_> = members.iter_mut().map(|member| &mut member.model.uses).collect();
        family::raise_shared_memory(&mut uses, bytes);
    }
}

fn look_for_copies(mut members: Vec<&mut Account>, images: &Images) {
    let shared = |member: &Account| member.model.uses.anonymous().shared;
    let faults = members.iter().fold(0u64, |sum, member| sum.saturating_add(member.doubt.faults));
    let all_shared: u64 = members.iter().map(|member| shared(member)).sum();
    let is_watched = |member: &Account| shared(member) >= LEAST_WATCHED && images.readable(member).is_some();
    if faults < all_shared / COPIES_DIVISOR || !members.iter().any(|member| is_watched(member)) {
        return;
    }
    let mut after_fork = None;
    for member in members.iter_mut().rev().filter(|member| is_watched(member)) {
        if member.watch.is_none() {
            member.watch = after_fork.get_or_insert_with(|| Watch::after_fork(member.pid)).clone();
        }
        member.look_for_copies(faults);
    }
    settle(members, &Uses::default());
}

/// Those that have ended keep their shares only if no relative is left to take them.
fn settle(members: Vec<&mut Account>, left: &Uses) {
    let (living, ended): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| member.end.is_none());
    if !living.is_empty() {
        ended.into_iter().for_each(|member| member.model.uses = member.model.uses.without_shares());
        family::settle(
            &mut living.into_iter().map(|member| &mut member.model.uses).collect::<Vec<_>>(),
            left,
        );
    }
}
