//! The kinds that hold memory in parts. Their fields are in KiB, and their methods in bytes.

use super::{Extras, Last, Max, Parts};
use crate::{ProcessId, StackId, extra_kind};

fn bytes(kib: u64) -> u64 {
    kib.saturating_mul(1 << 10)
}

impl Last {
    /// A level that is stored in KiB.
    pub fn kib_of(bytes: u64) -> Self {
        Self(bytes >> 10)
    }

    pub fn kib_as_bytes(self) -> u64 {
        bytes(self.0)
    }
}

impl Max {
    /// A high that is stored in KiB.
    pub fn kib_of(bytes: u64) -> Self {
        Self(bytes >> 10)
    }

    pub fn kib_as_bytes(self) -> u64 {
        bytes(self.0)
    }
}

extra_kind! {
    /// A process's memory. Its last row has a level of 0, and what it held before as its brief high.
    pub struct ProcessMemory = 10 in Intervals {
        process: ProcessId,
        /// The sum of the brief parts if there are any, or else of the others.
        high: Max,
        /// These seven are the level at the interval's end.
        heap: Last,
        allocator: Last,
        mappings: Last,
        files: Last,
        shared: Last,
        stacks: Last,
        other: Last;
        /// These seven are a high within the interval.
        brief_heap: Option<Last> = None,
        brief_allocator: Option<Last> = None,
        brief_mappings: Option<Last> = None,
        brief_files: Option<Last> = None,
        brief_shared: Option<Last> = None,
        brief_stacks: Option<Last> = None,
        brief_other: Option<Last> = None,
        /// The recorder's own, which is in no part.
        recorder: Option<Max> = None,
        swapped: Option<Max> = None,
        /// Of a forked child: what it shared with its parent at first, and how much of that it has copied.
        inherited: Option<Max> = None,
        copied: Option<Max> = None,
    }
}

impl ProcessMemory {
    pub fn at(process: ProcessId, level: Parts, brief: Option<Parts>) -> Self {
        let stored = |parts: Parts| super::Part::ALL.map(|part| Last::kib_of(parts[part]));
        let high = Max(stored(brief.unwrap_or(level)).iter().map(|kib| kib.0).sum());
        let [heap, allocator, mappings, files, shared, stacks, other] = stored(level);
        let mut row = Self::new(process, high, heap, allocator, mappings, files, shared, stacks, other);
        if let Some(brief) = brief {
            [
                row.brief_heap,
                row.brief_allocator,
                row.brief_mappings,
                row.brief_files,
                row.brief_shared,
                row.brief_stacks,
                row.brief_other,
            ] = stored(brief).map(Some);
        }
        row
    }

    pub fn level(&self) -> Parts {
        let kib =
            [self.heap, self.allocator, self.mappings, self.files, self.shared, self.stacks, self.other];
        Parts::from_fn(|part| kib[part as usize].kib_as_bytes())
    }

    pub fn brief(&self) -> Option<Parts> {
        let kib = [
            self.brief_heap?,
            self.brief_allocator?,
            self.brief_mappings?,
            self.brief_files?,
            self.brief_shared?,
            self.brief_stacks?,
            self.brief_other?,
        ];
        Some(Parts::from_fn(|part| kib[part as usize].kib_as_bytes()))
    }

    pub fn high_bytes(&self) -> u64 {
        self.high.kib_as_bytes()
    }

    /// The parts of [`Self::high_bytes`]. Where intervals were joined, only the last proportions are left.
    pub fn highest(&self) -> Parts {
        let level = self.level();
        self.brief()
            .filter(|brief| brief.total() > level.total())
            .unwrap_or(level)
            .scaled_to(self.high_bytes())
    }
}

extra_kind! {
    /// The highest memory of all processes together.
    pub struct MaxMemory = 11 in Summary {
        high: Max,
        /// Whether the memory of some process is unknown, and so the sum is.
        partly: Max<bool>,
    }
}

impl Extras {
    /// The whole run's `max_memory_bytes`, which a summary has too.
    pub fn max_memory_bytes(&self) -> Option<u64> {
        let MaxMemory { high, partly } = self.all().next()?;
        (!partly.0 && high.0 != 0).then(|| high.kib_as_bytes())
    }
}

extra_kind! {
    /// A process whose memory could not be read, or that a merge took from a recording without any.
    pub struct MemoryUnknown = 12 in Definitions {
        process: ProcessId,
    }
}

extra_kind! {
    /// What the anonymous mappings of one site have of a process's memory.
    pub struct MappingMemory = 13 in Intervals {
        process: ProcessId,
        stack: StackId,
        resident: Last,
        /// The same, as a high.
        high: Max,
    }
}

extra_kind! {
    /// The same for a mapped file or a segment of shared memory.
    pub struct FileMemory = 14 in Intervals {
        process: ProcessId,
        path: String,
        resident: Last,
    }
}

extra_kind! {
    /// A look at a process whose allocators held much more than its live blocks need.
    pub struct KeptPages = 15 in Intervals {
        process: ProcessId,
        /// `glibc`, `jemalloc`, `mimalloc` or `tcmalloc`, or nothing for any other.
        allocator: String,
        /// The part `allocator`, less headers and rounding.
        kept: Last,
        /// The most that the live blocks have ever needed, with those.
        needed: Last,
        /// How many heaps of glibc's there are beside the first. Each arena has one at least.
        arenas: Last,
        /// Of `kept`: what lies in pages with a live block, and glibc's pages without any. Both are unknown if the
        /// blocks could not be read.
        pinned: Option<Last>,
        trimmable: Option<Last>,
    }
}

extra_kind! {
    /// The free bytes in the pages that one site's live blocks lie in.
    pub struct PinnedPages = 16 in Intervals {
        process: ProcessId,
        stack: StackId,
        free: Last,
    }
}

extra_kind! {
    /// The pages of one site's live blocks that were not resident, at a look that found many such.
    pub struct UntouchedBlocks = 17 in Intervals {
        process: ProcessId,
        stack: StackId,
        untouched: Max,
    }
}

extra_kind! {
    /// How much of one site's private mappings could be written to, where that is much. A reservation cannot.
    pub struct WritableMappings = 18 in Intervals {
        process: ProcessId,
        stack: StackId,
        writable: Max,
    }
}
