//! The recorder's tables of live blocks, which lie in its private memory: where they are and how they
//! are laid out, for the collector to read them from outside. The recorder's `heap/shadow/` explains them.

use core::sync::atomic::AtomicU64;

/// Addresses in the process. Each is 0 until its table exists.
#[repr(C)]
pub struct Tables {
    /// The tops of sparse arrays: of entries, of sheets, and of the sheets of the program's own pools.
    pub flat: AtomicU64,
    pub paged: AtomicU64,
    pub pools: AtomicU64,
    /// The top of a sparse array with a bit for each [`REUSED_BYTES`] that a counted block has ever covered.
    /// It is kept only for a leak scan, and only where the heap has older blocks too.
    pub reused: AtomicU64,
    /// The pointers to the chunks of cells.
    pub cells: AtomicU64,
    /// The first chunk of the list of the recorder's mappings.
    pub ranges: AtomicU64,
    /// The recorder's module.
    pub recorder_start: AtomicU64,
    pub recorder_end: AtomicU64,
    /// Where the process sees [`super::ProcessHeader::is_scan_due`], by which its memory is told from another's.
    pub is_scan_due: AtomicU64,
    /// 1 if the process's `malloc` is glibc's.
    pub has_glibc_malloc: AtomicU64,
}

/// A sparse array has a top, which points to middles, which point to leaves. A leaf covers this many
/// bits of an address.
pub const LEAF_BITS: u32 = 22;
pub const MIDDLE_BITS: u32 = 12;
pub const TOP_BITS: u32 = 13;

/// The flat table has an entry for each `1 << FLAT_BITS` bytes.
pub const FLAT_BITS: u32 = 5;
/// The paged one has sheets for the smallest page that any allocator gives to one size, whatever the kernel's is.
pub const PAGE_BITS: u32 = 12;
/// A pointer to a sheet has its granule's logarithm in these bits. The sheet starts with the one to the
/// sheet below, and its entries follow.
pub const GRANULE_MASK: usize = 7;
/// In a sheet's entry: the block starts in the second half of its granule.
pub const HALF_BIT: u32 = 7;
/// The entries after the last of a leaf or a sheet, for the size of a block that starts there.
pub const SPARE: usize = 2;

/// The highest code of an entry, which says that the next two entries have the size.
pub const FLAT_LARGE: u32 = 0xff;
pub const PAGED_LARGE: u32 = (1 << HALF_BIT) - 1;
/// The code of those two entries is this much lower.
pub const SIZE_PART_BELOW_LARGE: u32 = 1;
/// So is that of a large block which is the loader's record of a module. Any lower code is a size.
pub const WATCHED_BELOW_LARGE: u32 = 2;

pub const REUSED_BYTES: usize = 8;

/// Cell numbers have 24 bits in an entry.
pub const MAX_CELLS: usize = 1 << 24;
pub const CHUNK_CELLS: usize = 1 << 11;
/// A cell's first word is 0 until it is used, and its last starts with 32 bits: the site, and a bucket in the low byte.
pub const CELL_WORDS: usize = 4;

/// A chunk of the list of mappings has a pointer to the next, and this many entries. With those it fits in a page.
pub const CHUNK_RANGES: usize = 170;
/// An entry's first two are its start and its bytes.
pub const RANGE_WORDS: usize = 3;
/// The start of an entry that is being filled in.
pub const CLAIMED_RANGE: usize = 1;
