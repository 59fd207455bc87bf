//! A loaded ELF module and its segments.

use core::ffi::{c_char, c_void};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::link_map::LinkMap;
use super::notes::{self, ElfNote};
use super::{Symbols, c_bytes, early};
use crate::arch::{PAGE, call};
use crate::sys;

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const PT_PHDR: u32 = 6;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_GNU_RELRO: u32 = 0x6474_e552;

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    _offset: usize,
    address: usize,
    _physical_address: usize,
    file_bytes: usize,
    bytes: usize,
    alignment: usize,
}

/// The start of `struct dl_phdr_info`.
#[repr(C)]
pub(super) struct Info {
    pub(super) bias: usize,
    pub(super) path: *const c_char,
    pub(super) segments: usize,
    pub(super) segment_count: u16,
}

impl Info {
    /// # Safety
    /// A library that is linked for address 0 must be loaded at `start`.
    pub(super) unsafe fn of_header(start: usize) -> Self {
        // SAFETY: the caller's promise; these are `e_phoff` and `e_phnum`.
        let (offset, segment_count) =
            unsafe { (*((start + 32) as *const usize), *((start + 56) as *const u16)) };
        Self { bias: start, path: core::ptr::null(), segments: start + offset, segment_count }
    }

    /// # Safety
    /// The program's segment headers must lie at `segments`.
    pub(super) unsafe fn of_program(segments: usize, segment_count: u16) -> Option<Self> {
        // SAFETY: the caller's promise.
        let headers =
            unsafe { core::slice::from_raw_parts(segments as *const Segment, segment_count.into()) };
        let bias = segments.wrapping_sub(headers.iter().find(|segment| segment.kind == PT_PHDR)?.address);
        Some(Self { bias, path: core::ptr::null(), segments, segment_count })
    }
}

/// A name that only the C library exports.
pub(super) const LIBC_MARK: &[u8] = b"gnu_get_libc_version";

type Iterate = unsafe extern "C" fn(extern "C" fn(&Info, usize, *mut c_void) -> i32, *mut c_void) -> i32;

/// The C library's `dl_iterate_phdr`. The program may have one of its own, which allocates.
fn iterate() -> Option<Iterate> {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    if ADDRESS.load(Relaxed) == 0 {
        let mut modules = early::first_link_map()?.onwards().last()?.backwards().map(LinkMap::symbols);
        let libc = modules.find(|module| module.defines(LIBC_MARK))?;
        ADDRESS.store(libc.address_of(libc.index_of(b"dl_iterate_phdr")?), Relaxed);
    }
    // SAFETY: that is its type.
    unsafe { core::mem::transmute(ADDRESS.load(Relaxed)) }
}

/// Valid only while the module stays loaded.
#[derive(Clone, Copy)]
pub(crate) struct Module {
    pub(crate) bias: usize,
    /// Followed by a zero. Empty for the program itself.
    pub(crate) path: &'static [u8],
    segments: &'static [Segment],
    extent: (usize, usize),
    pub(crate) symbols: Symbols,
}

impl Module {
    /// Visits the modules in the order of lookup until `visit` says `true`. Takes the loader's lock.
    pub(crate) fn each(mut visit: impl FnMut(Self) -> bool) {
        extern "C" fn forward(info: &Info, _: usize, data: *mut c_void) -> i32 {
            // SAFETY: `data` is the reference made below, and the loader vouches for `info`.
            unsafe { (*data.cast::<&mut dyn FnMut(Module) -> bool>())(Module::new(info)).into() }
        }
        if let Some(iterate) = iterate() {
            let mut visit: &mut dyn FnMut(Self) -> bool = &mut visit;
            // SAFETY: `forward` reads `data` as what it is.
            unsafe { iterate(forward, (&raw mut visit).cast()) };
        }
    }

    /// # Safety
    /// `info` must describe a loaded module.
    pub(super) unsafe fn new(info: &Info) -> Self {
        // SAFETY: the caller's promise.
        let (path, segments) = unsafe {
            (c_bytes(info.path), core::slice::from_raw_parts(info.segments as _, info.segment_count.into()))
        };
        let mut module =
            Self { bias: info.bias, path, segments, extent: (0, 0), symbols: Symbols::default() };
        let ranges = module.segments_of(PT_LOAD).map(|(range, _)| range);
        module.extent =
            ranges.fold((usize::MAX, 0), |(start, end), range| (start.min(range.start), end.max(range.end)));
        // SAFETY: as above.
        module.symbols = unsafe { Symbols::new(info.bias, module.dynamic_section().unwrap_or(0)) };
        module
    }

    pub(super) fn segments_address(&self) -> usize {
        sys::address_of(self.segments)
    }

    pub(super) fn dynamic_section(&self) -> Option<usize> {
        Some(self.segments_of(PT_DYNAMIC).next()?.0.start)
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &Segment)> {
        self.segments.iter().filter(move |segment| segment.kind == kind).map(|segment| {
            let start = self.bias.wrapping_add(segment.address);
            (start..start + segment.bytes, segment)
        })
    }

    /// The loaded segment that holds an address, and its protection.
    pub(crate) fn segment_at(&self, address: usize) -> Option<(Range<usize>, usize)> {
        if !(self.extent.0..self.extent.1).contains(&address) {
            return None;
        }
        let (range, segment) = self.segments_of(PT_LOAD).find(|(range, _)| range.contains(&address))?;
        let bits = [(4, sys::PROT_READ), (2, sys::PROT_WRITE), (1, sys::PROT_EXEC)];
        Some((range, bits.iter().filter(|(flag, _)| segment.flags & flag != 0).map(|(_, bit)| bit).sum()))
    }

    /// Other mappings can lie in the gaps between segments.
    pub(crate) fn contains(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }

    pub(crate) fn extent(&self) -> Range<usize> {
        self.extent.0..self.extent.1
    }

    pub(crate) fn code_address(&self) -> Option<usize> {
        Some(self.segments_of(PT_LOAD).find(|(_, segment)| segment.flags & 1 != 0)?.0.start)
    }

    pub(crate) fn unwind_index(&self) -> Option<usize> {
        Some(self.segments_of(PT_GNU_EH_FRAME).next()?.0.start)
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = ElfNote<'static>> {
        let is_readable = |range: &Range<usize>| {
            let loaded = self.segment_at(range.start);
            loaded.is_some_and(|(loaded, protection)| {
                range.end <= loaded.end && protection & sys::PROT_READ != 0
            })
        };
        self.segments_of(PT_NOTE).filter(move |(range, _)| is_readable(range)).flat_map(|(range, segment)| {
            // SAFETY: the range lies in a readable segment.
            notes::parse(
                unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) },
                segment.alignment,
            )
        })
    }

    /// What the loader made read-only after relocating.
    pub(super) fn sealed_data(&self) -> Range<usize> {
        self.segments_of(PT_GNU_RELRO).next().map_or(0..0, |(range, _)| range.start..range.end & !(PAGE - 1))
    }

    /// The initialised data that stays writable.
    pub(super) fn open_data(&self) -> Range<usize> {
        let data = self.segments_of(PT_LOAD).filter(|(_, segment)| segment.flags & 2 != 0).last();
        data.map_or(0..0, |(range, segment)| {
            range.start.max(self.sealed_data().end)..range.start + segment.file_bytes
        })
    }

    /// Runs `change` while a range inside one segment can be written, if that is allowed.
    pub(crate) fn while_writable(&self, range: Range<usize>, change: impl FnOnce()) -> Option<()> {
        let protection = match self.sealed_data().contains(&range.start) {
            true => sys::PROT_READ,
            false => self.segment_at(range.start)?.1,
        };
        let start = range.start & !(PAGE - 1);
        let protect = |wanted: usize| {
            // SAFETY: nothing that was allowed is taken away, so other threads are not disturbed.
            let call =
                || unsafe { sys::checked(call::MPROTECT, &[start, range.end - start, wanted]) }.is_ok();
            protection & sys::PROT_WRITE != 0 || call()
        };
        protect(protection | sys::PROT_WRITE).then(change)?;
        protect(protection);
        Some(())
    }

    /// The address of what the module exports under this name.
    pub(crate) fn find(&self, name: &[u8]) -> Option<usize> {
        Some(self.symbols.address_of(self.symbols.index_of(name)?))
    }

    /// The same, with its size in bytes.
    pub(crate) fn find_sized(&self, name: &[u8]) -> Option<(usize, usize)> {
        let index = self.symbols.index_of(name)?;
        // SAFETY: the symbol is in the table.
        Some((self.symbols.address_of(index), unsafe { (*self.symbols.symbol(index)).size }))
    }

    pub(crate) fn defines(&self, name: &[u8]) -> bool {
        self.symbols.defines(name)
    }
}
