//! What the kernel counts for a thread, and how that lies in shared memory.

/// Bytes and calls of I/O. Of two readings of one thread, the later is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfers {
    pub read: u64,
    pub read_calls: u64,
    pub written: u64,
    pub write_calls: u64,
}

impl Transfers {
    /// Applies `operation` to each counter and its counterpart.
    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            read: operation(self.read, other.read),
            read_calls: operation(self.read_calls, other.read_calls),
            written: operation(self.written, other.written),
            write_calls: operation(self.write_calls, other.write_calls),
        }
    }
}

/// Each is 0 where it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadCounters {
    pub cpu_ns: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    pub io: Transfers,
}

impl ThreadCounters {
    pub const WORDS: usize = 7;

    /// Applies `operation` to each counter and its counterpart.
    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_ns: operation(self.cpu_ns, other.cpu_ns),
            voluntary_switches: operation(self.voluntary_switches, other.voluntary_switches),
            involuntary_switches: operation(self.involuntary_switches, other.involuntary_switches),
            io: self.io.combine(other.io, operation),
        }
    }

    pub fn to_words(self) -> [u64; Self::WORDS] {
        let Self { cpu_ns, voluntary_switches, involuntary_switches, io } = self;
        [cpu_ns, voluntary_switches, involuntary_switches, io.read, io.read_calls, io.written, io.write_calls]
    }

    pub fn from_words(words: [u64; Self::WORDS]) -> Self {
        let [cpu_ns, voluntary_switches, involuntary_switches, read, read_calls, written, write_calls] =
            words;
        let io = Transfers { read, read_calls, written, write_calls };
        Self { cpu_ns, voluntary_switches, involuntary_switches, io }
    }
}
