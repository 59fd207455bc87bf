//! The table for any allocator's blocks: each page has a *sheet* of entries, as fine as its blocks need.
//!
//! A sheet with an entry for each G bytes takes the blocks that are aligned to G/2 and longer than
//! G/2. No two of those start within one granule, and one bit says in which half a block does, so its
//! address is exact. jemalloc, mimalloc, tcmalloc and pymalloc keep one size to a page, so only the
//! pages of their smallest blocks need a G below 32.
//!
//! A block that is too fine for its page's sheet puts a finer one on top. Entries never move, since
//! other threads may be using them: a search that misses goes on to the sheet below.

mod untrusted;

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use heaplapse_shm::layout::tables::{GRANULE_MASK, HALF_BIT, PAGE_BITS, PAGED_LARGE};

pub(in crate::heap) use self::untrusted::Held;
use super::entry::{Block, Coding, Entries, EntryId, Found, SPARE};
use super::sparse::Sparse;
use crate::hint::rare;
use crate::memory::{self, Window};

/// A coarser sheet would suit only the sizes that are aligned to 32.
const COARSEST_BITS: u32 = 5;
/// Sheets are cut from pieces of this size, because whole cache lines would waste a tenth.
const STOCK_BYTES: usize = 256 << 10;

type Code = Coding<PAGED_LARGE>;

/// What comes before a sheet's entries.
#[repr(C, align(8))]
struct Head {
    below: Option<Sheet>,
}

const _: () = assert!(align_of::<Head>() > GRANULE_MASK && size_of::<Head>() == size_of::<u64>());

/// A pointer to a [`Head`], with the granule's logarithm in its low three bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Sheet(NonNull<Head>);

impl Sheet {
    #[inline(always)]
    fn granule_bits(self) -> u32 {
        (self.0.addr().get() & GRANULE_MASK) as u32
    }

    #[inline(always)]
    fn head(self) -> *mut Head {
        self.0.as_ptr().map_addr(|address| address & !GRANULE_MASK)
    }

    fn below(self) -> Option<Self> {
        // SAFETY: a sheet is permanent, and its head was written before it was published.
        unsafe { (*self.head()).below }
    }

    /// The entries of the granule in which a block at `address` starts, and the tag of its half. `None`
    /// where the address is not aligned for this sheet.
    #[inline(always)]
    fn place(self, address: usize) -> Option<(&'static Entries, u32)> {
        let halves = halves_before(self.granule_bits(), address)?;
        // SAFETY: a sheet is permanent, and has an entry for each granule of a page, and the spare ones.
        let entries = unsafe { &*self.head().add(1).cast::<AtomicU32>().add(halves / 2).cast() };
        Some((entries, (halves as u32 % 2) << HALF_BIT))
    }

    #[inline(always)]
    fn find(self, address: usize) -> Option<Found<'static>> {
        let (entries, tag) = self.place(address)?;
        Code::read(entries, tag)
    }
}

/// How many half granules of its page lie before `address`, if that is a whole number.
#[inline(always)]
fn halves_before(granule_bits: u32, address: usize) -> Option<usize> {
    // A remainder turns up in the high bits, so one comparison tells.
    let halves = (address as u32 % (1 << PAGE_BITS) * 2).rotate_right(granule_bits);
    (halves < 2 << PAGE_BITS).then_some(halves as usize)
}

/// Whether a block that has `extent` bytes to itself is longer than half a granule.
#[inline(always)]
fn is_long_enough(granule_bits: u32, extent: usize) -> bool {
    extent > (1 << granule_bits) / 2
}

pub(in crate::heap) struct Paged {
    top_sheets: Sparse<AtomicPtr<Head>, PAGE_BITS>,
    stock: AtomicPtr<Window>,
}

impl Paged {
    pub(in crate::heap) const fn new() -> Self {
        Self { top_sheets: Sparse::new(), stock: AtomicPtr::new(core::ptr::null_mut()) }
    }

    pub(in crate::heap) fn address(&self) -> u64 {
        self.top_sheets.address()
    }

    #[inline(always)]
    fn top_sheet(place: NonNull<AtomicPtr<Head>>) -> Option<Sheet> {
        // SAFETY: an element of a `Sparse` is permanent, and valid as zeros.
        NonNull::new(unsafe { place.as_ref() }.load(Acquire)).map(Sheet)
    }

    /// No other block starts within `spacing` bytes after this one's start, however small it is.
    #[inline(always)]
    pub(super) fn put(&self, address: usize, block: Block, spacing: usize) -> Option<EntryId> {
        self.put_quickly(address, block, spacing).or_else(|| {
            rare();
            let (entries, tag) = self.fitting_sheet(address, block.size.max(spacing))?.place(address)?;
            Some(Code::write(entries, tag, block))
        })
    }

    /// The usual case of [`Paged::put`], which makes no call.
    #[inline(always)]
    pub(super) fn put_quickly(&self, address: usize, block: Block, spacing: usize) -> Option<EntryId> {
        let sheet = Self::top_sheet(self.top_sheets.by_shortcut(address)?)?;
        if !is_long_enough(sheet.granule_bits(), block.size.max(spacing)) {
            return None;
        }
        let (entries, tag) = sheet.place(address)?;
        Some(Code::write(entries, tag, block))
    }

    #[inline(never)]
    fn fitting_sheet(&self, address: usize, extent: usize) -> Option<Sheet> {
        let place = self.top_sheets.make(address)?;
        let fits = |&bits: &u32| is_long_enough(bits, extent) && halves_before(bits, address).is_some();
        let granule_bits = (1..=COARSEST_BITS).rfind(fits).unwrap_or(0);
        loop {
            let below = Self::top_sheet(place);
            if let Some(sheet) = below
                && sheet.granule_bits() <= granule_bits
            {
                return Some(sheet);
            }
            let fresh = self.new_sheet(granule_bits, below)?;
            let expected = below.map_or(core::ptr::null_mut(), |sheet| sheet.0.as_ptr());
            // SAFETY: as in `top_sheet`.
            if unsafe { place.as_ref() }.compare_exchange(expected, fresh.0.as_ptr(), AcqRel, Acquire).is_ok()
            {
                return Some(fresh);
            }
        }
    }

    fn new_sheet(&self, granule_bits: u32, below: Option<Sheet>) -> Option<Sheet> {
        let entries = (1 << (PAGE_BITS - granule_bits)) + SPARE;
        let head = self.cut(size_of::<Head>() + entries * size_of::<AtomicU32>())?.cast::<Head>();
        // SAFETY: the memory is fresh, and aligned, since every sheet's size is a multiple of 8.
        unsafe { head.write(Head { below }) };
        Some(Sheet(head.map_addr(|address| address | granule_bits as usize)))
    }

    fn cut(&self, bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: a stock is permanent.
        if let Some(stock) = unsafe { self.stock.load(Acquire).as_ref() }
            && let Some(position) = stock.cut(bytes)
        {
            return NonNull::new(core::ptr::with_exposed_provenance_mut(stock.start + position));
        }
        let piece = memory::permanent(STOCK_BYTES)?;
        let start = piece.as_ptr().expose_provenance();
        let stock = memory::keep(Window { start, bytes: STOCK_BYTES, used: bytes.into(), offset: 0 })?;
        self.stock.store(stock, Release);
        Some(piece)
    }

    /// The usual case of [`Paged::find`], which makes no call. `None` proves nothing.
    #[inline(always)]
    pub(super) fn find_quickly(&self, address: usize) -> Option<Found<'_>> {
        Self::top_sheet(self.top_sheets.by_shortcut(address)?)?.find(address)
    }

    pub(super) fn find(&self, address: usize) -> Option<Found<'_>> {
        let top = Self::top_sheet(self.top_sheets.by_tree(address)?);
        core::iter::successors(top, |sheet| sheet.below())
            .find_map(|sheet| sheet.find(address).filter(|found| !found.is_empty()))
    }

    pub(super) fn starts_in(&self, page: usize) -> impl Iterator<Item = usize> {
        let top = self.top_sheets.by_tree(page).and_then(Self::top_sheet);
        core::iter::successors(top, |sheet| sheet.below()).flat_map(move |sheet| {
            let half_granule = (1usize << sheet.granule_bits()).div_ceil(2);
            (page..page + (1 << PAGE_BITS))
                .step_by(half_granule)
                .filter(move |&start| sheet.find(start).is_some())
        })
    }

    /// The bytes of the sheets of the page that holds `address`.
    #[cfg(test)]
    pub(super) fn entry_bytes(&self, address: usize) -> usize {
        let top = self.top_sheets.by_tree(address).and_then(Self::top_sheet);
        let sheets = core::iter::successors(top, |sheet| sheet.below());
        sheets.map(|sheet| size_of::<AtomicU32>() << (PAGE_BITS - sheet.granule_bits())).sum()
    }
}
