use std::collections::BTreeMap;

use super::*;

fn shadow(glibc_malloc: bool) -> &'static Shadow {
    // SAFETY: a new one is all zeros, as a forked child finds it. It is too large for a test's stack.
    let shadow =
        unsafe { std::alloc::alloc_zeroed(std::alloc::Layout::new::<Shadow>()).cast::<Shadow>().as_ref() }
            .unwrap();
    shadow.start(if glibc_malloc { None } else { Some(MALLOC_SPACING) }, false);
    shadow
}

fn block(size: usize) -> Block {
    Block { cell: (size % 0xff_fff0) as u32 + 1, size }
}

/// A seeded xorshift, which gives numbers below its argument.
fn numbers(mut state: u64) -> impl FnMut(usize) -> usize {
    move |end| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 11) as usize % end
    }
}

impl Shadow {
    fn take_block(&self, address: usize) -> Option<Block> {
        self.take(address).map(|taken| taken.block)
    }
}

#[test]
fn neighbours_keep_their_exact_sizes() {
    for glibc_malloc in [true, false] {
        let shadow = shadow(glibc_malloc);
        // The first block lies at the very end of a leaf.
        let mut address = (5 << 40) - 16;
        let sizes =
            [70_000, 0, 1, 24, 124, 125, 127, 128, 252, 253, 255, 256, 1 << 24, (4 << 30) + 12_345, 8];
        let blocks = sizes.map(|size: usize| {
            let placed = (address, block(size));
            shadow.put(Source::Malloc, placed.0, placed.1).unwrap();
            address += (size + 8).next_multiple_of(16).max(32);
            placed
        });
        assert_eq!(shadow.take_block(blocks[11].0 + 32), None, "a part of a size is no block");
        for (address, block) in blocks {
            assert_eq!(shadow.take_block(address), Some(block));
            assert_eq!(shadow.take_block(address), None);
        }
    }
}

#[test]
fn packed_blocks_of_any_alignment_are_found_at_their_own_address_alone() {
    const START: usize = 7 << 40;
    const BYTES: usize = 3 << 12;
    for (seed, spacing) in (1..=40).zip([1, 4, 8, 16].into_iter().cycle()) {
        let (shadow, mut random) = (shadow(false), numbers(seed * 0x9e37_79b9));
        let mut live = BTreeMap::<usize, Block>::new();
        for round in 0..4000 {
            // Coarse blocks come first, so that they are still live when finer sheets cover theirs.
            let (alignment, least) = if round < 40 { (16, 17) } else { (spacing << random(3), 0) };
            let address = START + random(BYTES / alignment) * alignment;
            let largest = [8, 40, 300][random(3)];
            let size = least + random(largest);
            let end_of = |address: usize, size: usize| address + size.max(spacing);
            match live.range(..end_of(address, size)).next_back() {
                Some((&other, &held)) if end_of(other, held.size) > address => {
                    assert_eq!(shadow.take_block(other), live.remove(&other), "seed {seed}");
                }
                _ => {
                    shadow.put_spaced(address, block(size), spacing).unwrap();
                    live.insert(address, block(size));
                }
            }
        }
        for address in START..START + BYTES {
            let found = shadow.find(address).map(|found| found.block);
            assert_eq!(found, live.get(&address).copied(), "seed {seed}, at {address:#x}");
        }
    }
}

#[test]
fn only_pages_of_tiny_blocks_cost_more_than_an_eighth() {
    let shadow = shadow(false);
    let pages = [(8, 1, 2048), (16, 9, 1024), (32, 17, 512), (48, 33, 512), (320, 300, 512)];
    for (page, (class, size, expected)) in ((9 << 40)..).step_by(4096).zip(pages) {
        for address in (page..page + 4096).step_by(class) {
            shadow.put(Source::Malloc, address, block(size)).unwrap();
        }
        assert_eq!(shadow.paged.entry_bytes(page), expected, "blocks of {class} bytes");
    }
}

#[test]
fn another_allocator_may_share_a_leaf_with_glibc() {
    let shadow = shadow(true);
    let (chunk, arena) = ((3 << 40) + 16, (3 << 40) + (1 << 20));
    shadow.put(Source::Malloc, chunk, block(200_000)).unwrap();
    shadow.put_spaced(arena, block(16), 16).unwrap();
    shadow.put_spaced(arena + 16, block(12), 16).unwrap();
    let taken = [arena + 16, chunk, arena].map(|address| shadow.take_block(address));
    assert_eq!(taken, [12, 200_000, 16].map(|size| Some(block(size))));
}

#[test]
fn leaves_that_share_a_shortcut_stay_apart() {
    for glibc_malloc in [true, false] {
        let shadow = shadow(glibc_malloc);
        let addresses = [1 << 34, 2 << 34, 3 << 34];
        for (size, address) in addresses.into_iter().enumerate() {
            shadow.put(Source::Malloc, address, block(size)).unwrap();
        }
        assert_eq!(
            addresses.map(|address| shadow.take_block(address)),
            [0, 1, 2].map(|size| Some(block(size)))
        );
    }
}

#[test]
fn a_watched_block_keeps_its_size_and_an_uncounted_one_has_no_cell() {
    for glibc_malloc in [true, false] {
        let shadow = shadow(glibc_malloc);
        let (counted, uncounted) = ((2 << 40) + 16, (2 << 40) + 2048);
        shadow.put(Source::Malloc, counted, block(1200)).unwrap();
        for address in [counted, uncounted, counted] {
            shadow.watch(address);
        }
        let [counted, uncounted] = [counted, uncounted].map(|address| shadow.find(address).unwrap());
        assert_eq!((counted.is_watched, counted.block), (true, block(1200)));
        assert_eq!((uncounted.is_watched, uncounted.block.cell), (true, 0));
    }
}

#[test]
fn threads_that_refine_one_page_at_once_lose_nothing() {
    const START: usize = 11 << 40;
    const PAGES: usize = 500;
    let shadow = shadow(false);
    let blocks_of = |quarter: usize| {
        let size = [64, 16, 8, 32][quarter];
        let starts = (0..PAGES).map(move |page| START + page * 4096 + quarter * 1024);
        starts.flat_map(move |start| [start, start + size]).map(|address| (address, size)).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        for blocks in (0..4).map(blocks_of) {
            scope.spawn(|| {
                blocks
                    .into_iter()
                    .for_each(|(at, size)| _ = shadow.put(Source::Malloc, at, block(size)).unwrap())
            });
        }
    });
    for (address, size) in (0..4).flat_map(blocks_of) {
        assert_eq!(shadow.take_block(address), Some(block(size)));
    }
}
