//! Keeps the collector from running out of descriptors. Hearing of a process takes three for a
//! moment, and all that are held for longer can be done without.
//!
//! The kernel gives out the lowest number that is free. So the highest numbers are a reserve, as
//! long as nothing stays in them.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::process::{Resource, getrlimit};

pub(crate) fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// How many are kept free.
pub(crate) fn reserve() -> u64 {
    reserve_of(limit())
}

fn reserve_of(limit: u64) -> u64 {
    (limit / 3).min(256)
}

pub(crate) fn is_in_reserve(descriptor: impl AsFd) -> bool {
    let limit = limit();
    descriptor.as_fd().as_raw_fd() as u64 >= limit - reserve_of(limit)
}

/// The descriptor, if there is room to hold it for long.
pub(crate) fn keep<T: AsFd + From<OwnedFd>>(descriptor: T) -> Option<T> {
    if !is_in_reserve(&descriptor) {
        return Some(descriptor);
    }
    let lowest = rustix::io::fcntl_dupfd_cloexec(&descriptor, 0).ok()?;
    (!is_in_reserve(&lowest)).then(|| lowest.into())
}
