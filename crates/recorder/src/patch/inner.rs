//! Remembers where an allocator calls its own entry points, since asking the stack each time would be slow.
//!
//! Such a call is known by its return address, and by how far it lies below the call that it serves.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::{ADDRESS_BITS, Caller};
use crate::collections::spread;
use crate::{lane, process};

const PLACE_BITS: u32 = 9;

static KNOWN: [AtomicU64; 1 << PLACE_BITS] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn key_and_place(caller: Caller) -> Option<(u64, &'static AtomicU64)> {
    let lane = lane::current().filter(|lane| lane.serving().is_some())?;
    let depth = u16::try_from(lane.mark()?.wrapping_sub(caller.sp)).ok()?;
    let key = u64::from(depth) << ADDRESS_BITS | caller.pc as u64;
    Some((key, &KNOWN[(spread(key) >> (u64::BITS - PLACE_BITS)) as usize]))
}

#[inline(always)]
pub(crate) fn is_known(caller: Caller) -> bool {
    key_and_place(caller).is_some_and(|(key, place)| place.load(Relaxed) == key)
}

/// For a call that got no lane. While the process is recorded, that is because it is an allocator's own.
#[cold]
pub(crate) fn remember(caller: Caller) {
    if let Some((key, place)) = key_and_place(caller)
        && process::recording().is_some()
    {
        place.store(key, Relaxed);
    }
}
