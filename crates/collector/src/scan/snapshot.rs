//! All that a scan needs of a process, read while that is stopped.

use std::io;
use std::ops::Range;

use heaplapse_shm::layout::PARKED_WORDS;
use heaplapse_shm::layout::tables::{LEAF_BITS, REUSED_BYTES};
use heaplapse_trace::procfs::{self, Mapping};
use heaplapse_trace::{Memory, Pause, RED_ZONE};
use object::{NativeEndian, elf};
use rustc_hash::FxHashMap;

use super::glibc::{self, ControlBlock};
use super::layers::Layers;
use super::words::{Source, Targets, Words};
use crate::probes::blocks::{self, Addresses, Entries, Shadow};
use crate::probes::procfs::name_of;
use crate::protocol::lanes::ScanMarks;

pub(crate) struct Snapshot {
    pub(super) shadow: Shadow,
    /// In order.
    pub(super) entries: Vec<Entries>,
    pub(super) words: Words,
    pub(super) mappings: Vec<Mapping>,
    pub(super) modules: Vec<Module>,
    pub(super) threads: Vec<Thread>,
    pub(super) control_blocks: Vec<ControlBlock>,
    /// The arguments of the threads' start routines.
    pub(super) arguments: Vec<u64>,
    pub(super) glibc_heaps: Vec<Range<u64>>,
    /// Only where the heap has blocks from before a fork or an attach.
    pub(super) reused: Option<Reused>,
}

pub(super) struct Module {
    pub(super) path: String,
    pub(super) bias: u64,
    /// Its segments that are or were writable.
    pub(super) data: Vec<Range<u64>>,
    pub(super) thread_local_bytes: u64,
}

pub(super) struct Thread {
    /// `None` for the first.
    pub(super) name: Option<String>,
    pub(super) thread_pointer: u64,
    /// Nothing below this is in use on the stack that it runs on.
    pub(super) stack_end: u64,
    pub(super) registers: Vec<u64>,
}

impl Snapshot {
    pub(crate) fn take(
        pid: u32,
        pause: &Pause,
        memory: &Memory,
        addresses: &Addresses,
        lanes: &[ScanMarks],
    ) -> io::Result<Self> {
        let tid = procfs::living_thread(pid)?;
        let mappings = procfs::mappings(tid)?;
        let mut wanted = Layers::new();
        for mapping in mappings.iter().filter(|mapping| may_hold_pointers(mapping)) {
            wanted.add(mapping.range.clone(), mapping.is_shared);
        }
        addresses.recorder_ranges(memory)?.into_iter().for_each(|range| wanted.remove(range));
        let sources: Vec<_> = wanted.pieces().map(|(range, is_shared)| Source { range, is_shared }).collect();
        let targets = Targets::new(sources.iter().map(|source| source.range.clone()));
        let words = Words::read(tid, memory, &sources, &targets)?;

        let shadow = Shadow::open(memory, addresses)?;
        let entries = shadow.windows().into_iter().map(|window| shadow.copy(memory, window));
        let parked =
            lanes.iter().filter(|lane| lane.parked != 0).map(|lane| memory.words(lane.parked, PARKED_WORDS));
        let parked: Vec<_> = parked.flatten().collect();
        Ok(Self {
            entries: entries.collect::<io::Result<_>>()?,
            shadow,
            modules: modules(memory, &mappings),
            threads: pause
                .threads()
                .iter()
                .map(|thread| Thread::new(thread, pid, &parked, &mappings))
                .collect(),
            control_blocks: words
                .control_blocks
                .iter()
                .filter_map(|&at| ControlBlock::at(memory, at))
                .collect(),
            arguments: lanes.iter().map(|lane| lane.thread_argument).collect(),
            glibc_heaps: glibc::heaps(memory, &mappings),
            reused: (addresses.reused != 0).then(|| Reused::read(memory, addresses.reused)).transpose()?,
            words,
            mappings,
        })
    }
}

/// Reading a device's memory can have effects.
fn may_hold_pointers(Mapping { name, is_readable, is_writable, is_shared, .. }: &Mapping) -> bool {
    let is_memory = ["/dev/zero", "/dev/shm/", "/dev/hugepages/"].iter().any(|start| name.starts_with(start));
    let is_device =
        ["/dev/", "/sys/", "anon_inode:", "socket:", "[v"].iter().any(|start| name.starts_with(start));
    *is_readable
        && (*is_writable || !is_shared)
        && (is_memory || !is_device)
        && !name.starts_with("/memfd:heaplapse ")
}

fn modules(memory: &Memory, mappings: &[Mapping]) -> Vec<Module> {
    let module = |(index, first): (usize, &Mapping)| {
        // A program may map an ELF file just to read it.
        let mut own = mappings[index..]
            .iter()
            .filter(|it| it.name.starts_with('/'))
            .take_while(|it| it.name == first.name);
        if first.offset != 0
            || first.is_shared
            || !may_hold_pointers(first)
            || !first.name.starts_with('/')
            || !own.any(|it| it.is_executable)
        {
            return None;
        }
        let segments = memory.segments(first.range.start).ok()?;
        let of_kind = |kind| segments.iter().filter(move |segment| segment.p_type.get(NativeEndian) == kind);
        let lowest = of_kind(elf::PT_LOAD).next()?;
        let linked_at = lowest.p_vaddr.get(NativeEndian).wrapping_sub(lowest.p_offset.get(NativeEndian));
        let bias = first.range.start.wrapping_sub(linked_at);
        let writable =
            of_kind(elf::PT_LOAD).filter(|segment| segment.p_flags.get(NativeEndian) & elf::PF_W != 0);
        let data = writable.map(|segment| {
            let start = bias.wrapping_add(segment.p_vaddr.get(NativeEndian));
            start..start.saturating_add(segment.p_memsz.get(NativeEndian))
        });
        let thread_local_bytes = of_kind(elf::PT_TLS).next().map_or(0, |segment| {
            segment.p_memsz.get(NativeEndian).saturating_add(segment.p_align.get(NativeEndian))
        });
        Some(Module { path: first.name.clone(), bias, data: data.collect(), thread_local_bytes })
    };
    mappings.iter().enumerate().filter_map(module).collect()
}

impl Thread {
    fn new(thread: &heaplapse_trace::Thread, pid: u32, parked: &[Vec<u64>], mappings: &[Mapping]) -> Self {
        let (registers, name) = (&thread.registers, (thread.tid != pid).then(|| name_of(thread.tid)));
        let thread_pointer = registers.thread_pointer();
        if let Some(state) = parked.iter().find(|state| state[0] == thread_pointer) {
            return Self { name, thread_pointer, stack_end: state[1], registers: state[2..].to_vec() };
        }
        let mut live = registers.words().to_vec();
        // The C library's calls keep nothing in the red zone or the vector registers, where old values abound.
        let code = mappings.iter().find(|mapping| mapping.range.contains(&registers.pc()));
        if registers.system_call().is_some() && code.is_some_and(|code| glibc::is_libc(&code.name)) {
            return Self { name, thread_pointer, stack_end: registers.sp(), registers: live };
        }
        live.extend(thread.vector_words());
        Self { name, thread_pointer, stack_end: registers.sp().saturating_sub(RED_ZONE), registers: live }
    }
}

/// A copy of [`heaplapse_shm::layout::tables::Tables::reused`]: its leaves, by the first address that each covers.
pub(super) struct Reused(FxHashMap<u64, Vec<u64>>);

impl Reused {
    const LEAF_BYTES: u64 = 1 << LEAF_BITS;

    fn read(memory: &Memory, top: u64) -> io::Result<Self> {
        let count = Self::LEAF_BYTES as usize / REUSED_BYTES / 64;
        let leaves = blocks::leaves(memory, top)?.into_iter();
        leaves.map(|(covers, at)| Ok((covers, memory.words(at, count)?))).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn has(&self, address: u64) -> bool {
        let bit = (address % Self::LEAF_BYTES) as usize / REUSED_BYTES;
        self.0
            .get(&(address & !(Self::LEAF_BYTES - 1)))
            .is_some_and(|leaf| leaf[bit / 64] >> (bit % 64) & 1 != 0)
    }
}
