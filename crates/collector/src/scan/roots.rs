//! What each part of a process's memory is, outside its live blocks.
//!
//! All of it is a root, except what is known to be dead: an allocator's free memory, and stacks below their
//! pointers. A root too many can only hide a leak, while one too few would report a held block as lost.

use std::ops::Range;

use heaplapse_format::StackId;

use super::glibc::CONTROL_BLOCK_REACH;
use super::graph::Blocks;
use super::layers::Layers;
use super::python;
use super::snapshot::Snapshot;

/// The loader's own mappings are smaller than this, and what other allocators map for their tables is not.
const SMALLEST_ALLOCATOR_MAPPING: u64 = 1 << 20;
/// What the loader sets aside for the thread-local storage of modules to come.
const SPARE_THREAD_LOCAL_BYTES: u64 = 2048;

/// What is known of where a process's blocks and mappings come from.
pub(crate) struct Allocators {
    /// There is one besides glibc's and Python's own.
    pub(crate) has_other: bool,
    pub(crate) has_python_objects: bool,
    /// The program's own anonymous mappings, each with its site. `None` if they are not recorded.
    pub(crate) mappings: Option<Vec<(Range<u64>, StackId)>>,
}

/// Numbers are places in the [`Snapshot`]'s lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Module(usize),
    /// With the thread's registers.
    Stack(usize),
    ThreadLocal,
    EndedThread,
    ThreadArgument,
    OwnMapping(StackId),
    /// A file or shared memory.
    Named(usize),
    /// What the program's own pools are carved from.
    Pool,
    Loader,
    /// No memory: an object of Python's that says so of itself.
    Immortal,
    /// An allocator's memory that may have blocks from before a fork or an attach.
    OlderBlocks,
    Anonymous,
}

pub(super) struct Roots(Layers<Origin>);

impl Roots {
    /// `pages` are those in which a block has ever started, in order.
    pub(super) fn new(
        snapshot: &Snapshot,
        blocks: &Blocks,
        pages: &[Range<u64>],
        allocators: &Allocators,
    ) -> Self {
        let mut roots = Self(Layers::new());
        for (index, mapping) in snapshot.mappings.iter().enumerate() {
            let is_named = mapping.is_shared || mapping.name.starts_with('/');
            roots
                .0
                .add(mapping.range.clone(), if is_named { Origin::Named(index) } else { Origin::Anonymous });
        }
        let has_older_blocks = snapshot.reused.is_some();
        snapshot.glibc_heaps.iter().for_each(|heap| roots.give_to_allocator(heap.clone(), has_older_blocks));
        for (range, stack) in allocators.mappings.iter().flatten() {
            roots.0.add(range.clone(), Origin::OwnMapping(*stack));
        }
        for (index, module) in snapshot.modules.iter().enumerate() {
            module.data.iter().for_each(|data| roots.0.add(data.clone(), Origin::Module(index)));
        }
        roots.add_threads(snapshot);
        blocks.uncounted.iter().for_each(|(range, origin)| roots.0.add(range.clone(), *origin));
        roots.find_other_allocators(blocks, pages, allocators, has_older_blocks);
        if allocators.has_python_objects {
            roots.add_first_object(snapshot, blocks, pages);
        }
        roots
    }

    fn give_to_allocator(&mut self, range: Range<u64>, has_older_blocks: bool) {
        if has_older_blocks { self.0.add(range, Origin::OlderBlocks) } else { self.0.remove(range) }
    }

    fn add_threads(&mut self, snapshot: &Snapshot) {
        let is_alive = |address| snapshot.threads.iter().any(|thread| thread.thread_pointer == address);
        for ended in snapshot.control_blocks.iter().filter(|block| !is_alive(block.address)) {
            // A stack that the program supplied may be in use for something else by now.
            if self.0.at(ended.address).is_some_and(|(_, origin)| origin == Origin::Anonymous) {
                self.0.remove(ended.stack.clone());
                self.0.add(ended.remains(), Origin::EndedThread);
            }
        }
        let first_stack = snapshot.mappings.iter().find(|mapping| mapping.name == "[stack]");
        let local_bytes =
            snapshot.modules.iter().fold(0, |sum, it| it.thread_local_bytes.saturating_add(sum));
        for (index, thread) in snapshot.threads.iter().enumerate() {
            let pointer = thread.thread_pointer;
            let own = snapshot.control_blocks.iter().find(|block| block.address == pointer);
            let stack = own
                .map(|own| &own.stack)
                .or(first_stack.filter(|_| thread.name.is_none()).map(|it| &it.range));
            let mut locals = match own {
                Some(own) => pointer.saturating_sub(local_bytes).max(own.stack.start)..own.stack.end,
                None => {
                    let Some((within, _)) = self.0.at(pointer) else { continue };
                    let start = pointer.saturating_sub(local_bytes.saturating_add(SPARE_THREAD_LOCAL_BYTES));
                    start.max(within.start)..within.end.min(pointer + CONTROL_BLOCK_REACH / 2)
                }
            };
            if let Some(stack) = stack {
                self.0.add(stack.clone(), Origin::Stack(index));
                // If it runs on another, as a coroutine does, any of this one may be in use.
                if stack.contains(&thread.stack_end) {
                    self.0.remove(stack.start..thread.stack_end);
                    if stack.contains(&pointer) {
                        locals.start = locals.start.max(thread.stack_end);
                    }
                }
            }
            self.0.add(locals, Origin::ThreadLocal);
        }
    }

    /// Their memory is among the anonymous memory that nobody is known to have mapped.
    fn find_other_allocators(
        &mut self,
        blocks: &Blocks,
        pages: &[Range<u64>],
        allocators: &Allocators,
        has_older_blocks: bool,
    ) {
        let unknown: Vec<_> = self.0.pieces().filter(|(_, origin)| *origin == Origin::Anonymous).collect();
        for (range, _) in unknown {
            let first = pages.partition_point(|page| page.end <= range.start);
            let used = &pages[first..first + pages[first..].partition_point(|page| page.start < range.end)];
            if blocks.has_pooled_in(&range) {
                self.0.add(range, Origin::Pool);
            } else if has_older_blocks {
                if !used.is_empty() || range.end - range.start >= SMALLEST_ALLOCATOR_MAPPING {
                    self.0.add(range, Origin::OlderBlocks);
                }
            } else if allocators.has_other && allocators.mappings.is_some() {
                if !used.is_empty() || range.end - range.start >= SMALLEST_ALLOCATOR_MAPPING {
                    self.0.remove(range);
                }
            } else if allocators.has_python_objects && allocators.mappings.is_some() {
                used.iter()
                    .for_each(|page| self.0.remove(page.start.max(range.start)..page.end.min(range.end)));
            }
        }
    }

    /// It is in no table, but lies among the counted ones, and one of the interpreter's globals points to it.
    fn add_first_object(&mut self, snapshot: &Snapshot, blocks: &Blocks, pages: &[Range<u64>]) {
        let data = snapshot.modules.iter().flat_map(|module| &module.data);
        for address in data.flat_map(|data| snapshot.words.within(data)).map(|word| word.value) {
            let page = pages.get(pages.partition_point(|page| page.end <= address));
            let is_in_arena = page.is_some_and(|page| page.contains(&address))
                && !snapshot.glibc_heaps.iter().any(|heap| heap.contains(&address));
            if is_in_arena && self.0.at(address).is_none() && blocks.find(address).is_none() {
                self.0.add(address..address + python::FIRST_OBJECT_BYTES, Origin::Anonymous);
            }
        }
    }

    /// In order.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (Range<u64>, Origin)> {
        self.0.pieces()
    }
}
