//! What a scan knows of glibc's memory, on x86-64: its heaps, its chunks and its threads' control blocks.

use std::ops::Range;

use heaplapse_trace::Memory;
use heaplapse_trace::procfs::Mapping;

/// A heap of any arena but the first is aligned to this, and starts with a `heap_info`.
const HEAP_ALIGNMENT: u64 = 64 << 20;
const CHUNK_ALIGNMENT: u64 = 16;
const SMALLEST_CHUNK: u64 = 32;

/// `struct pthread` has more than this, and the bounds of its stack come earlier.
const CONTROL_BLOCK_BYTES: u64 = 2048;
/// It lies within this of the top of its stack, unless thread-local storage is aligned to more.
pub(super) const CONTROL_BLOCK_REACH: u64 = 8192;
const CONTROL_BLOCK_ALIGNMENT: u64 = 64;
/// Words of a control block. The first points to the block itself, too.
const VECTOR_WORD: u64 = 1;
const SELF_WORD: usize = 2;
const TID_WORD: usize = 90;

pub(super) fn is_libc(path: &str) -> bool {
    let name = heaplapse_text::file_name(path);
    name.starts_with("libc.so") || name.starts_with("libc-2.")
}

/// Where `malloc` keeps all but its largest blocks, in order.
pub(super) fn heaps(memory: &Memory, mappings: &[Mapping]) -> Vec<Range<u64>> {
    let mut heaps = Vec::new();
    for Mapping { range, name, .. } in mappings.iter().filter(|it| it.is_writable && !it.is_shared) {
        if name == "[heap]" {
            heaps.push(range.clone());
        } else if !name.starts_with('/') {
            // A heap is followed by its reserve, which is another mapping, unless it is full.
            let starts =
                (range.start.next_multiple_of(HEAP_ALIGNMENT)..range.end).step_by(HEAP_ALIGNMENT as usize);
            heaps.extend(starts.filter_map(|start| heap_at(memory, start)));
        }
    }
    heaps
}

fn heap_at(memory: &Memory, start: u64) -> Option<Range<u64>> {
    let [arena, _previous, used, writable] = memory.words(start, 4).ok()?.try_into().ok()?;
    // An arena comes right after the `heap_info` of its first heap.
    let has_arena = arena > HEAP_ALIGNMENT && [0x20, 0x30].contains(&(arena % HEAP_ALIGNMENT));
    let has_sizes =
        0 < used && used <= writable && writable <= HEAP_ALIGNMENT && (used | writable) % 4096 == 0;
    (has_arena && has_sizes).then(|| start..start + writable)
}

/// The most that `malloc_usable_size` says of a block in a heap. A chunk keeps a rest that is too small to split off.
pub(super) fn most_usable_bytes(size: u64) -> u64 {
    (size + 8).next_multiple_of(CHUNK_ALIGNMENT).max(SMALLEST_CHUNK) - 8 + CHUNK_ALIGNMENT
}

/// Whether a word of the allocator's that points into `block` may mean the next chunk, whose header overlaps it.
pub(super) fn may_mean_next_chunk(value: u64, block: &Range<u64>) -> bool {
    value > block.start && value.is_multiple_of(CHUNK_ALIGNMENT) && value + 8 >= block.end
}

/// For a word that points to itself, and the bytes from there on.
pub(super) fn may_start_control_block(place: u64, bytes: &[u8]) -> bool {
    place.is_multiple_of(CONTROL_BLOCK_ALIGNMENT)
        && bytes.as_chunks().0.get(SELF_WORD) == Some(&place.to_ne_bytes())
}

/// Of a thread other than the first. The C library keeps it, with the stack, after the thread has ended.
pub(super) struct ControlBlock {
    pub(super) address: u64,
    /// With the thread-local storage and the control block, which lie at its top.
    pub(super) stack: Range<u64>,
    /// It is detached or has been joined.
    is_unwanted: bool,
}

impl ControlBlock {
    pub(super) fn at(memory: &Memory, address: u64) -> Option<Self> {
        let words = memory.words(address, CONTROL_BLOCK_BYTES as usize / 8).ok()?;
        // Their place differs between releases, but only the stack's start and size add up to just above it.
        let top = address + CONTROL_BLOCK_BYTES..address + CONTROL_BLOCK_REACH;
        let mut stacks =
            words[TID_WORD..].windows(2).filter_map(|pair| Some(pair[0]..pair[0].checked_add(pair[1])?));
        let stack = stacks.find(|stack| {
            top.contains(&stack.end) && stack.start > stack.end - stack.start && stack.start < address
        })?;
        let (is_joined, is_detached) = (words[TID_WORD] as i32 == -1, words[TID_WORD..].contains(&address));
        Some(Self { address, stack, is_unwanted: is_joined || is_detached })
    }

    /// What still holds blocks once the thread has ended: its vector of thread-local blocks, and its result if
    /// that can yet be asked for.
    pub(super) fn remains(&self) -> Range<u64> {
        let vector = self.address + VECTOR_WORD * 8;
        if self.is_unwanted { vector..vector + 8 } else { self.address..self.stack.end }
    }
}
