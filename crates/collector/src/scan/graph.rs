//! The live blocks, and the pointers to them from each other and from roots.

use std::ops::Range;

use heaplapse_shm::layout::tables::PAGE_BITS;
use rustc_hash::FxHashMap;

use super::roots::{Origin, Roots};
use super::snapshot::Snapshot;
use super::words::Word;
use super::{glibc, python};
use crate::probes::blocks::LiveBlock;

/// There may be a hundred million, so it is packed.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// With `POOLED`.
    address: u64,
    /// The site is in the low 24 bits.
    size_and_site: u64,
}

impl Block {
    const POOLED: u64 = 1 << 63;
    const SITE_BITS: u32 = 24;

    pub(super) fn size(self) -> u64 {
        self.size_and_site >> Self::SITE_BITS
    }

    pub(super) fn site(self) -> u32 {
        (self.size_and_site % (1 << Self::SITE_BITS)) as u32
    }

    fn start(self) -> u64 {
        self.address & !Self::POOLED
    }

    /// A block of no bytes can be pointed to as well.
    fn range(self) -> Range<u64> {
        self.start()..self.start() + self.size().max(1)
    }

    fn is_pooled(self) -> bool {
        self.address & Self::POOLED != 0
    }

    /// How far the program may have written: some ask the allocator what is usable, and fill that.
    fn usable_end(self, is_in_glibc_heap: bool) -> u64 {
        let size = self.size();
        self.start()
            + match (self.is_pooled(), is_in_glibc_heap) {
                (true, _) => size,
                (false, true) => glibc::most_usable_bytes(size),
                // The others have at least four sizes between two powers of two.
                (false, false) => size.next_multiple_of((size.next_power_of_two() / 8).max(16)),
            }
    }
}

#[derive(Default)]
pub(super) struct Blocks {
    /// In order.
    pub(super) all: Vec<Block>,
    /// Which of them start in each page that has any.
    by_page: FxHashMap<u64, Range<u32>>,
    /// The loader's records of modules.
    watched: Vec<u64>,
    /// Blocks that are roots themselves.
    pub(super) uncounted: Vec<(Range<u64>, Origin)>,
}

impl Blocks {
    /// `live` is in order.
    pub(super) fn new(live: impl Iterator<Item = LiveBlock>) -> Self {
        let mut blocks = Self::default();
        for LiveBlock { address, size, site, is_pooled, is_watched } in live {
            let Some(site) = site else {
                blocks
                    .uncounted
                    .push((address..address + size, if is_watched { Origin::Loader } else { Origin::Pool }));
                continue;
            };
            if let Some(outer) = blocks.all.pop_if(|last| is_pooled && last.range().contains(&address)) {
                blocks.uncounted.push((outer.range(), Origin::Pool));
            }
            if is_watched {
                blocks.watched.push(address);
            }
            let size = size.min(u64::MAX >> Block::SITE_BITS);
            let address = if is_pooled { address | Block::POOLED } else { address };
            blocks.all.push(Block { address, size_and_site: size << Block::SITE_BITS | u64::from(site) });
        }
        let mut first = 0;
        for page in blocks.all.chunk_by(|one, next| one.start() >> PAGE_BITS == next.start() >> PAGE_BITS) {
            blocks.by_page.insert(page[0].start() >> PAGE_BITS, first..first + page.len() as u32);
            first += page.len() as u32;
        }
        blocks
    }

    pub(super) fn has_pooled_in(&self, range: &Range<u64>) -> bool {
        let rest = &self.all[self.all.partition_point(|block| block.start() < range.start)..];
        rest.iter().take_while(|block| block.start() < range.end).any(|block| block.is_pooled())
    }

    /// The one that has this address in it.
    pub(super) fn find(&self, address: u64) -> Option<usize> {
        let among = self
            .by_page
            .get(&(address >> PAGE_BITS))
            .map_or(0..self.all.len(), |among| among.start as usize..among.end as usize);
        let index = (among.start + self.all[among].partition_point(|block| block.start() <= address))
            .checked_sub(1)?;
        self.all[index].range().contains(&address).then_some(index)
    }
}

/// A pointer, by the place of its block among all.
#[derive(Clone, Copy)]
pub(super) struct Edge(u32);

impl Edge {
    const WEAK: u32 = 1 << 31;

    pub(super) fn new(target: usize, is_weak: bool) -> Self {
        Self(target as u32 | if is_weak { Self::WEAK } else { 0 })
    }

    pub(super) fn target(self) -> usize {
        (self.0 & !Self::WEAK) as usize
    }

    /// It holds its block, but is less likely to be the owner's: it points into the middle, for example.
    pub(super) fn is_weak(self) -> bool {
        self.0 & Self::WEAK != 0
    }
}

pub(super) struct RootEdge {
    pub(super) origin: Origin,
    pub(super) place: u64,
    pub(super) edge: Edge,
}

pub(super) struct Graph {
    pub(super) blocks: Vec<Block>,
    /// Where the edges of each block begin. Those of the last few may be left out, if they have none.
    firsts: Vec<usize>,
    edges: Vec<Edge>,
    pub(super) from_roots: Vec<RootEdge>,
}

impl Graph {
    pub(super) fn new(blocks: Blocks, snapshot: &Snapshot, roots: &Roots, has_python_objects: bool) -> Self {
        let reader = Pointers { blocks: &blocks, snapshot, has_python_objects };
        let (mut firsts, mut edges, mut from_roots) = (Vec::new(), Vec::new(), Vec::new());
        let (mut pieces, mut heaps) = (roots.pieces().peekable(), snapshot.glibc_heaps.iter().peekable());
        // Words, blocks, roots and heaps are all in order, so one pass finds what each word lies in.
        for word in snapshot.words.all() {
            while blocks.all.get(firsts.len()).is_some_and(|next| next.start() <= word.place) {
                firsts.push(edges.len());
            }
            while pieces.next_if(|(piece, _)| piece.end <= word.place).is_some() {}
            while heaps.next_if(|heap| heap.end <= word.place).is_some() {}
            let root =
                pieces.peek().filter(|(piece, _)| piece.start <= word.place).map(|&(_, origin)| origin);
            let last = blocks.all[..firsts.len()].last();
            if let Some(block) = last.filter(|block| word.place < block.start() + block.size()) {
                edges.extend(reader.edge(word, word.place - block.start()));
                if has_python_objects && word.place == block.start() && python::says_immortal(word) {
                    let edge = Edge::new(firsts.len() - 1, true);
                    from_roots.push(RootEdge { origin: Origin::Immortal, place: word.place, edge });
                }
                continue;
            }
            let is_in_glibc_heap = heaps.peek().is_some_and(|heap| heap.start <= word.place);
            if let Some(origin) = root.filter(|&origin| !reader.is_left_behind(word, origin)) {
                from_roots.extend(reader.root_edge(word, origin));
            } else if last.is_some_and(|block| word.place < block.usable_end(is_in_glibc_heap)) {
                // This may be the allocator's word already, and none of those points to a live block's start.
                let target = blocks.find(word.value).filter(|&index| blocks.all[index].start() == word.value);
                edges.extend(target.map(|target| Edge::new(target, true)));
            }
        }
        let mut add = |origin, values: &[u64]| {
            from_roots
                .extend(values.iter().filter_map(|&value| reader.root_edge(Word::new(0, value), origin)));
        };
        for (index, thread) in snapshot.threads.iter().enumerate() {
            add(Origin::Stack(index), &thread.registers);
            add(Origin::Stack(index), &[thread.thread_pointer]);
        }
        add(Origin::ThreadArgument, &snapshot.arguments);
        add(Origin::Loader, &blocks.watched);
        Self { blocks: blocks.all, firsts, edges, from_roots }
    }

    pub(super) fn edges_of(&self, block: usize) -> &[Edge] {
        let first = |block: usize| self.firsts.get(block).copied().unwrap_or(self.edges.len());
        &self.edges[first(block)..first(block + 1)]
    }

    /// Blocks of one byte each, with these sites and pointers.
    #[cfg(test)]
    pub(super) fn made_up(blocks: &[(u32, &[Edge])], from_roots: Vec<RootEdge>) -> Self {
        let mut graph = Self { blocks: Vec::new(), firsts: Vec::new(), edges: Vec::new(), from_roots };
        for &(site, edges) in blocks {
            graph.blocks.push(Block { address: 0, size_and_site: 1 << Block::SITE_BITS | u64::from(site) });
            graph.firsts.push(graph.edges.len());
            graph.edges.extend(edges);
        }
        graph
    }
}

/// Says what words point to.
struct Pointers<'a> {
    blocks: &'a Blocks,
    snapshot: &'a Snapshot,
    has_python_objects: bool,
}

impl Pointers<'_> {
    /// `offset` is the word's within its block.
    fn edge(&self, word: Word, offset: u64) -> Option<Edge> {
        let target = self.blocks.find(word.value)?;
        let depth = word.value - self.blocks.all[target].start();
        if word.is_tagged {
            // Too much other data would pass for a pointer into the middle.
            return (depth == 0).then(|| Edge::new(target, true));
        }
        let is_weak = if self.has_python_objects {
            depth > python::MOST_BYTES_BEFORE_OBJECT
                || (offset < python::MOST_BYTES_BEFORE_OBJECT
                    && python::is_list_link(word, &self.snapshot.words))
        } else {
            depth > 0
        };
        Some(Edge::new(target, is_weak))
    }

    fn root_edge(&self, word: Word, origin: Origin) -> Option<RootEdge> {
        let edge = self.edge(word, 0)?;
        let may_be_glibcs = match origin {
            Origin::Module(index) => glibc::is_libc(&self.snapshot.modules[index].path),
            _ => origin == Origin::OlderBlocks,
        };
        if may_be_glibcs && glibc::may_mean_next_chunk(word.value, &self.blocks.all[edge.target()].range()) {
            return None;
        }
        Some(RootEdge { origin, place: word.place, edge })
    }

    /// Whether a counted block has been where the word is, so that no older one can be.
    fn is_left_behind(&self, word: Word, origin: Origin) -> bool {
        origin == Origin::OlderBlocks
            && self.snapshot.reused.as_ref().is_some_and(|reused| reused.has(word.place))
    }
}
