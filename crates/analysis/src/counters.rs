//! The groups of numbers that every query shares.

use std::ops::AddAssign;

use heaplapse_format::{IoKind, IoRow};

/// Implements `+=` field by field. Sums wrap, so that no file can make them panic.
macro_rules! summable {
    ($type:ty: $($field:ident),*) => {
        impl std::ops::AddAssign for $type {
            fn add_assign(&mut self, other: Self) {
                $(self.$field = self.$field.wrapping_add(other.$field);)*
            }
        }
    };
}

/// What a site, a process or a whole scope did with the heap, or with mappings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub allocations: u64,
    pub frees: u64,
    pub allocated_bytes: u64,
    /// Of a site: what it held at its processes' peaks.
    pub peak_bytes: u64,
    /// Live when the process ended; under a range that ends before the recording does, `live_bytes`.
    pub leaked_bytes: u64,
    /// Live at the range's end, without the processes that had ended by then.
    pub live_bytes: u64,
    pub temporary: u64,
}

summable!(Counters: allocations, frees, allocated_bytes, peak_bytes, leaked_bytes, live_bytes, temporary);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub read: u64,
    pub written: u64,
    pub read_calls: u64,
    pub write_calls: u64,
}

summable!(Traffic: read, written, read_calls, write_calls);

impl Traffic {
    pub fn bytes(&self) -> u64 {
        self.read.saturating_add(self.written)
    }

    pub fn calls(&self) -> u64 {
        self.read_calls.saturating_add(self.write_calls)
    }

    pub(crate) fn of(row: &IoRow) -> Self {
        Self {
            read: row.read,
            written: row.written,
            read_calls: row.read_calls,
            write_calls: row.write_calls,
        }
    }
}

/// I/O by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Io([Traffic; 5]);

impl Io {
    /// Each kind with the name that users know it by.
    pub const KINDS: [(IoKind, &'static str); 5] = [
        (IoKind::File, "file"),
        (IoKind::Network, "network"),
        (IoKind::Pipe, "pipe"),
        (IoKind::Other, "other"),
        (IoKind::Unattributed, "unattributed"),
    ];

    pub fn name_of(kind: IoKind) -> &'static str {
        Self::KINDS[kind as usize].1
    }

    pub fn of(&self, kind: IoKind) -> Traffic {
        self.0[kind as usize]
    }

    pub fn total(&self) -> Traffic {
        let mut total = Traffic::default();
        self.0.into_iter().for_each(|traffic| total += traffic);
        total
    }

    pub(crate) fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self(self.0.map(|traffic| Traffic {
            read: change(traffic.read),
            written: change(traffic.written),
            read_calls: change(traffic.read_calls),
            write_calls: change(traffic.write_calls),
        }))
    }

    pub(crate) fn count(&mut self, kind: IoKind, traffic: Traffic) {
        self.0[kind as usize] += traffic;
    }
}

impl AddAssign for Io {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, traffic)| *sum += traffic);
    }
}

pub(crate) fn add(sum: &mut u64, more: u64) {
    *sum = sum.wrapping_add(more);
}
