//! Slots: the cache lines in which a lane sums what it does.
//!
//! A lane's slots come in turns. A turn is one thread's work in one epoch: a [`Turn`] slot, then
//! one slot for each thing that the thread touched, all counted from zero.

pub mod lifetimes;

use core::sync::atomic::AtomicU64;

use self::lifetimes::Lifetimes;
use crate::counters::{ThreadCounters, Transfers};

pub const SLOT_WORDS: usize = 8;
pub type RawSlot = [AtomicU64; SLOT_WORDS];

/// The site of every allocation in the modes that take no stacks.
pub const EMPTY_SITE: u32 = 0;
/// The site of every stack beyond the limit.
pub const MERGED_SITE: u32 = 1;
pub const FIRST_SITE: u32 = 2;
/// Site numbers have 24 bits.
pub const MAX_SITES: u32 = 1 << 24;

/// Where the counters that the recorder updates in place lie in a slot.
pub mod word {
    pub const ALLOCATIONS: usize = 1;
    pub const ALLOCATED_BYTES: usize = 2;
    /// A free counts in one of these two neighbours.
    pub const OTHER_FREES: usize = 3;
    pub const TEMPORARY: usize = OTHER_FREES + 1;
    pub const FREED_BYTES: usize = 5;
    pub const PEAK_SEEN: usize = 6;
    pub const NET_AT_PEAK: usize = 7;

    pub const MAX_LIVE: usize = 2;
    pub const WAITS: usize = 3;
    pub const WAIT_NS: usize = 4;

    /// Each is followed by its count of calls.
    pub const READ: usize = 1;
    pub const WRITTEN: usize = 3;
}

// The low byte of a slot's first word. Lower values are a heap slot's size bucket.
const TURN: u8 = 0xf0;
const IO: u8 = 0xf1;
const MAP: u8 = 0xf2;
const UNMAP: u8 = 0xf3;
const USAGE: u8 = 0xf4;
const LIFETIMES: u8 = 0xf8;
const LAST_BUCKET: u8 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Turn(Turn),
    Heap(Heap),
    Io(Io),
    Mapping(Mapping),
    Usage(Usage),
    Lifetimes(Lifetimes),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub thread: u32,
    pub epoch: u64,
    /// The highest live total of the process that the thread saw.
    pub max_live: u64,
    pub waits: u64,
    pub wait_ns: u64,
}

/// What the turn's thread did to the blocks of one size bucket that `owner` allocated at `site`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heap {
    pub owner: u32,
    pub site: u32,
    pub bucket: u8,
    pub temporary: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub frees: u64,
    pub freed_bytes: u64,
    /// The process's peak when the slot last changed.
    pub peak_seen: u64,
    /// Allocated less freed bytes at the moment of that peak.
    pub net_at_peak: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Io {
    pub endpoint: u32,
    pub site: u32,
    /// Whether the kernel's per-thread counters include these calls.
    pub in_kernel_counters: bool,
    pub read: u64,
    pub read_calls: u64,
    pub written: u64,
    pub write_calls: u64,
}

impl Io {
    pub fn transfers(&self) -> Transfers {
        let Self { read, read_calls, written, write_calls, .. } = *self;
        Transfers { read, read_calls, written, write_calls }
    }
}

/// A range that was mapped or unmapped. These are not summed, since only the collector knows whose
/// pages an unmap hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Orders the changes of all threads.
    pub sequence: u64,
    pub start: u64,
    pub length: u64,
    /// `None` for an unmap.
    pub site: Option<u32>,
    /// For both halves of an `mremap`: the old start. The map counts only if that was anonymous.
    pub moved_from: u64,
    /// For `mremap`: the `sequence` of its unmap.
    pub moved_at: u64,
}

impl Mapping {
    /// Says that a pool's blocks lie in this page, and count in place of its mapping. No real unmap is empty.
    pub fn pool_at(sequence: u64, page: u64) -> Self {
        Self { sequence, start: page, length: 0, site: None, moved_from: 0, moved_at: 0 }
    }

    pub fn is_pool(&self) -> bool {
        *self == Self::pool_at(self.sequence, self.start)
    }
}

/// The kernel's running totals for a thread, less the recorder's own reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub thread: u32,
    pub counters: ThreadCounters,
}

/// The bucket of `heaplapse_format::Bucket`, which the recorder cannot link.
#[inline(always)]
pub const fn bucket_of(size: usize) -> usize {
    (size.saturating_sub(1) | 7).ilog2() as usize - 2
}

#[inline]
fn key(tag: u8, middle: u32, high: u32) -> u64 {
    u64::from(tag) | u64::from(middle) << 8 | u64::from(high) << 32
}

impl Slot {
    #[inline]
    pub fn encode(self) -> [u64; SLOT_WORDS] {
        match self {
            Self::Turn(t) => [key(TURN, 0, t.thread), t.epoch, t.max_live, t.waits, t.wait_ns, 0, 0, 0],
            Self::Heap(h) => [
                key(h.bucket, h.site, h.owner),
                h.allocations,
                h.allocated_bytes,
                h.frees.wrapping_sub(h.temporary),
                h.temporary,
                h.freed_bytes,
                h.peak_seen,
                h.net_at_peak as u64,
            ],
            Self::Io(io) => {
                let key = key(IO, io.in_kernel_counters.into(), io.endpoint);
                [key, io.read, io.read_calls, io.written, io.write_calls, io.site.into(), 0, 0]
            }
            Self::Mapping(m) => {
                let key = m.site.map_or(key(UNMAP, 0, 0), |site| key(MAP, site, 0));
                [key, m.sequence, m.start, m.length, m.moved_from, m.moved_at, 0, 0]
            }
            Self::Usage(Usage { thread, counters }) => {
                let [a, b, c, d, e, f, g] = counters.to_words();
                [key(USAGE, 0, thread), a, b, c, d, e, f, g]
            }
            Self::Lifetimes(Lifetimes { site, first_bucket, blocks: [a, b, c, d, e, f, g] }) => {
                [key(LIFETIMES, site, first_bucket), a, b, c, d, e, f, g]
            }
        }
    }

    /// What has been added since the slot was `earlier`. `None` if it cannot have been that: it counts
    /// something else, has fallen, or is of a kind that never changes.
    pub fn since(self, earlier: Self) -> Option<Self> {
        if self.encode()[0] != earlier.encode()[0] {
            return None;
        }
        Some(match (self, earlier) {
            (Self::Turn(now), Self::Turn(then)) => Self::Turn(Turn {
                max_live: if now.max_live > then.max_live { now.max_live } else { 0 },
                waits: now.waits.checked_sub(then.waits)?,
                wait_ns: now.wait_ns.checked_sub(then.wait_ns)?,
                ..now
            }),
            (Self::Heap(now), Self::Heap(then)) => Self::Heap(Heap {
                temporary: now.temporary.checked_sub(then.temporary)?,
                allocations: now.allocations.checked_sub(then.allocations)?,
                allocated_bytes: now.allocated_bytes.checked_sub(then.allocated_bytes)?,
                frees: now.frees.checked_sub(then.frees)?,
                freed_bytes: now.freed_bytes.checked_sub(then.freed_bytes)?,
                net_at_peak: now
                    .net_at_peak
                    .wrapping_sub(then.allocated_bytes.wrapping_sub(then.freed_bytes) as i64),
                ..now
            }),
            (Self::Io(now), Self::Io(then)) => Self::Io(Io {
                read: now.read.checked_sub(then.read)?,
                read_calls: now.read_calls.checked_sub(then.read_calls)?,
                written: now.written.checked_sub(then.written)?,
                write_calls: now.write_calls.checked_sub(then.write_calls)?,
                ..now
            }),
            (Self::Lifetimes(now), Self::Lifetimes(then)) => Self::Lifetimes(now.since(then)?),
            _ => return None,
        })
    }

    pub fn decode([key, a, b, c, d, e, f, g]: [u64; SLOT_WORDS]) -> Option<Self> {
        let (tag, middle, high) = (key as u8, key as u32 >> 8, (key >> 32) as u32);
        Some(match tag {
            0..=LAST_BUCKET => Self::Heap(Heap {
                owner: high,
                site: middle,
                bucket: tag,
                temporary: d,
                allocations: a,
                allocated_bytes: b,
                frees: c.checked_add(d)?,
                freed_bytes: e,
                peak_seen: f,
                net_at_peak: g as i64,
            }),
            TURN => Self::Turn(Turn { thread: high, epoch: a, max_live: b, waits: c, wait_ns: d }),
            IO => Self::Io(Io {
                endpoint: high,
                site: e.try_into().ok()?,
                in_kernel_counters: middle != 0,
                read: a,
                read_calls: b,
                written: c,
                write_calls: d,
            }),
            MAP | UNMAP => Self::Mapping(Mapping {
                sequence: a,
                start: b,
                length: c,
                site: (tag == MAP).then_some(middle),
                moved_from: d,
                moved_at: e,
            }),
            LIFETIMES => {
                Self::Lifetimes(Lifetimes { site: middle, first_bucket: high, blocks: [a, b, c, d, e, f, g] })
            }
            USAGE => Self::Usage(Usage {
                thread: high,
                counters: ThreadCounters::from_words([a, b, c, d, e, f, g]),
            }),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_updated_in_place_are_the_ones_decoded() {
        let mut words = Slot::Heap(Heap { owner: 7, site: 9, bucket: 3, ..Heap::default() }).encode();
        words[word::TEMPORARY] = 1;
        words[word::ALLOCATIONS] = 2;
        words[word::ALLOCATED_BYTES] = 3;
        words[word::OTHER_FREES] = 3;
        words[word::FREED_BYTES] = 5;
        words[word::PEAK_SEEN] = 6;
        words[word::NET_AT_PEAK] = -7i64 as u64;
        let expected = Heap {
            owner: 7,
            site: 9,
            bucket: 3,
            temporary: 1,
            allocations: 2,
            allocated_bytes: 3,
            frees: 4,
            freed_bytes: 5,
            peak_seen: 6,
            net_at_peak: -7,
        };
        assert_eq!(Slot::decode(words), Some(Slot::Heap(expected)));
    }

    #[test]
    fn buckets_end_at_powers_of_two() {
        let buckets = [0, 8, 9, 16, 17, 4096, 4097].map(bucket_of);
        assert_eq!(buckets, [0, 0, 1, 1, 2, 9, 10]);
    }
}
