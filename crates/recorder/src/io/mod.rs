//! Counting I/O: bytes and calls, by thread, by site and by what the descriptor leads to.

mod descriptors;

use core::ptr::NonNull;

pub(crate) use descriptors::{Descriptors, accepted, closing, closing_range};
use heaplapse_shm::session::option;
use heaplapse_shm::slot::{Io, Slot, word};

use crate::arch::{Caller, with_caller};
use crate::collections::Table;
use crate::journal::Counters;
use crate::lane::Entered;
use crate::unwind::Site;
use crate::{config, lane, python, reentry};

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read = word::READ as isize,
    Write = word::WRITTEN as isize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    /// Calls that the kernel's per-thread counters include.
    ReadWrite,
    /// `send`, `recv`, `splice` and their kin, which they leave out.
    Other,
}

pub(crate) struct Counts {
    is_on: bool,
    /// This turn's slots, by endpoint, site and family.
    slots: Table<Counters>,
    /// This turn's endpoints for peers that calls named, by a hash of descriptor and address.
    addressed: Table<u32>,
}

impl Default for Counts {
    fn default() -> Self {
        Self { is_on: config::wants(option::IO), slots: Table::default(), addressed: Table::default() }
    }
}

impl Counts {
    pub(crate) fn end_turn(&mut self) {
        self.slots.clear();
        self.addressed.clear();
    }
}

/// Counts one call, given what it returned.
#[inline(always)]
pub(crate) fn count(descriptor: i32, direction: Direction, family: Family, result: usize) {
    count_with_peer(descriptor, &[], direction, family, result);
}

/// `peer` is the `sockaddr` that the call sent to or received from, if any.
#[inline(never)]
pub(crate) fn count_with_peer(
    descriptor: i32,
    peer: &[u8],
    direction: Direction,
    family: Family,
    result: usize,
) -> Option<()> {
    let mut entered = lane::enter().filter(|entered| entered.io.is_on)?;
    let work = &mut *entered;
    let endpoint = match peer {
        [] => descriptors::endpoint(descriptor, &mut work.journal)?,
        _ => descriptors::addressed_endpoint(descriptor, peer, &mut work.io.addressed, &mut work.journal)?,
    };
    let site = with_caller(|caller| site_of(caller, &mut entered))?;
    let work = &mut *entered;
    let in_kernel_counters = family == Family::ReadWrite;
    let key = u64::from(endpoint) << 32 | u64::from(site) << 1 | u64::from(in_kernel_counters);
    let slot = work.io.slots.get(key).or_else(|| {
        let slot = work.journal.open(Slot::Io(Io { endpoint, site, in_kernel_counters, ..Io::default() }))?;
        work.io.slots.insert(key, slot).map(|()| slot)
    })?;
    slot.add(direction as usize, (result as isize).max(0) as u64);
    slot.add(direction as usize + 1, 1);
    Some(())
}

#[inline(always)]
fn site_of(caller: Caller, entered: &mut Entered) -> Option<u32> {
    let site =
        entered.stacks.known_site(caller).or_else(|| walk(caller.pc, caller.sp, caller.bp, entered))?;
    // SAFETY: sites are permanent and this lane's own.
    Some(unsafe { site.as_ref() }.number)
}

/// Signal handlers may call `write`, on a stack that has room for little more. So walks are made on the spare
/// one, which costs two system calls. Under Python every call comes here, and only a likely handler pays that.
#[inline(never)]
fn walk(pc: usize, sp: usize, bp: usize, entered: &mut Entered) -> Option<NonNull<Site>> {
    let has_room = python::get().is_some()
        && lane::current().is_some_and(|first| core::ptr::eq(first, entered.lane))
        && entered.stacks.guard().is_own(sp);
    let (work, mut site) = (&mut **entered, None);
    let mut walk = || site = work.stacks.brief_site(Caller { pc, sp, bp }, &mut work.journal);
    if has_room {
        walk();
    } else {
        reentry::aside(&mut walk);
    }
    site
}
