//! A module's dynamic symbols, their versions, and the relocations that refer to them.
//!
//! `dlsym` takes a lock, allocates and changes `dlerror`, so the recorder looks symbols up itself.

use core::ffi::c_char;
use core::iter::successors;
use core::ops::Range;

use heaplapse_inspect::{gnu_hash, sysv_hash};

use super::module::LIBC_MARK;
use super::{c_bytes, redirect};

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
pub(super) const DT_RELA: usize = 7;
pub(super) const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
pub(super) const DT_DEBUG: usize = 21;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_VERDEF: usize = 0x6fff_fffc;
const DT_VERNEED: usize = 0x6fff_fffe;

/// In a symbol's version word: only a reference that names the version can bind to it.
pub(super) const HIDDEN_VERSION: u16 = 0x8000;
/// Lower numbers mean that a symbol has no version.
const FIRST_VERSION: u16 = 2;

/// `Elf64_Sym`.
#[repr(C)]
pub(super) struct Symbol {
    name: u32,
    pub(super) info: u8,
    pub(super) visibility: u8,
    section: u16,
    pub(super) value: usize,
    pub(super) size: usize,
}

/// `Elf64_Rela`.
#[repr(C)]
pub(super) struct Relocation {
    pub(super) offset: usize,
    pub(super) kind: u32,
    pub(super) symbol: u32,
    pub(super) addend: usize,
}

/// Valid only while the module stays loaded. An absent table has the address 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Symbols {
    pub(crate) bias: usize,
    dynamic: usize,
    symbols: usize,
    strings: usize,
    versions: usize,
    gnu_hash: usize,
    sysv_hash: usize,
}

/// The tags and values of a dynamic section.
///
/// # Safety
/// `start` must be 0, or lead to one that outlives the result.
#[inline(always)]
pub(super) unsafe fn dynamic_entries(start: usize) -> impl Iterator<Item = [usize; 2]> {
    // SAFETY: the section ends with a zero tag.
    let entry = move |index| (start != 0).then(|| unsafe { *(start as *const [usize; 2]).add(index) });
    (0..).map_while(entry).take_while(|&[tag, _]| tag != 0)
}

// Lookups are rare, and inlining them would only make the library larger.
impl Symbols {
    /// # Safety
    /// `dynamic` must be 0, or the dynamic section of a loaded module with this bias.
    pub(super) unsafe fn new(bias: usize, dynamic: usize) -> Self {
        let mut found = Self { bias, dynamic, ..Self::default() };
        // SAFETY: the caller's promise.
        for [tag, value] in unsafe { dynamic_entries(dynamic) } {
            match tag {
                DT_SYMTAB => found.symbols = found.locate(value),
                DT_STRTAB => found.strings = found.locate(value),
                DT_VERSYM => found.versions = found.locate(value),
                DT_GNU_HASH => found.gnu_hash = found.locate(value),
                DT_HASH => found.sysv_hash = found.locate(value),
                _ => {}
            }
        }
        found
    }

    /// The loader adds the bias to some entries of the dynamic section, and only where that is writable.
    fn locate(&self, value: usize) -> usize {
        let moved = self.bias.wrapping_add(value);
        if moved.abs_diff(self.dynamic) < value.abs_diff(self.dynamic) { moved } else { value }
    }

    #[inline(never)]
    fn entry(&self, wanted: usize) -> Option<usize> {
        // SAFETY: the promise to `new`.
        unsafe { dynamic_entries(self.dynamic) }.find(|&[tag, _]| tag == wanted).map(|[_, value]| value)
    }

    fn read<T: Copy>(&self, address: usize) -> T {
        // SAFETY: every address comes from the module's own tables, which the loader has read too.
        unsafe { *(address as *const T) }
    }

    fn word(&self, table: usize, index: u32) -> u32 {
        self.read(table + index as usize * size_of::<u32>())
    }

    fn string(&self, offset: u32) -> &'static [u8] {
        // SAFETY: as in `read`.
        unsafe { c_bytes((self.strings + offset as usize) as *const c_char) }
    }

    /// The names of the libraries that it was linked with.
    pub(super) fn needed(&self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: the promise to `new`.
        let entries = unsafe { dynamic_entries(self.dynamic) };
        entries.filter(|&[tag, _]| tag == DT_NEEDED).map(|[_, name]| self.string(name as u32))
    }

    pub(super) fn own_name(&self) -> Option<&'static [u8]> {
        Some(self.string(self.entry(DT_SONAME)? as u32))
    }

    pub(crate) fn is_same_module(&self, other: &Self) -> bool {
        self.dynamic == other.dynamic
    }

    pub(super) fn symbol(&self, index: u32) -> *mut Symbol {
        (self.symbols as *mut Symbol).wrapping_add(index as usize)
    }

    pub(crate) fn name_of(&self, index: u32) -> &'static [u8] {
        // SAFETY: as in `read`.
        self.string(unsafe { (*self.symbol(index)).name })
    }

    /// The GNU table's buckets, its chains and the first symbol in them.
    fn gnu_table(&self) -> (usize, usize, u32) {
        let [bucket_count, first, filter_words, _]: [u32; 4] = self.read(self.gnu_hash);
        let buckets = self.gnu_hash + 16 + filter_words as usize * 8;
        (buckets, buckets + bucket_count as usize * 4, first)
    }

    /// The first symbol with this name's hash that satisfies `is_match`.
    #[inline(never)]
    fn search(&self, name: &[u8], is_match: &dyn Fn(u32) -> bool) -> Option<u32> {
        if self.gnu_hash != 0 {
            let ((buckets, chains, first), hash) = (self.gnu_table(), gnu_hash(name));
            let mut index = self.word(buckets, hash.checked_rem(self.word(self.gnu_hash, 0))?);
            // Each link holds its symbol's hash, and the last of a chain is odd.
            while index != 0 {
                let link = self.word(chains, index.checked_sub(first)?);
                if link | 1 == hash | 1 && is_match(index) {
                    return Some(index);
                }
                index = if link & 1 == 0 { index + 1 } else { 0 };
            }
        } else if self.sysv_hash != 0 {
            let bucket_count = self.word(self.sysv_hash, 0);
            let first = self.word(self.sysv_hash, 2 + sysv_hash(name).checked_rem(bucket_count)?);
            let chain =
                successors(Some(first), |index| Some(self.word(self.sysv_hash, 2 + bucket_count + index)));
            return chain.take_while(|&index| index != 0).find(|&index| is_match(index));
        }
        None
    }

    /// How many symbols there are.
    #[inline(never)]
    pub(super) fn count(&self) -> u32 {
        if self.sysv_hash != 0 {
            return self.word(self.sysv_hash, 1);
        }
        if self.gnu_hash != 0 {
            let (buckets, chains, first) = self.gnu_table();
            let starts = (0..self.word(self.gnu_hash, 0)).map(|bucket| self.word(buckets, bucket));
            if let Some(last_chain @ 1..) = starts.max()
                && let Some(last) = (last_chain..).find(|index| self.word(chains, index - first) & 1 != 0)
            {
                return last + 1;
            }
        }
        // A GNU table without exports does not count the imports.
        self.relocations().map(|relocation| relocation.symbol + 1).max().unwrap_or(0)
    }

    pub(super) fn table(&self) -> Range<usize> {
        self.symbols..self.symbol(self.count()) as usize
    }

    fn is_defined(&self, index: u32) -> bool {
        // SAFETY: as in `read`.
        unsafe { (*self.symbol(index)).section != 0 }
    }

    /// Whether the loader would bind other modules to it.
    #[inline(never)]
    fn is_exported(&self, index: u32) -> bool {
        const LOCAL: u8 = 0;
        // SAFETY: as in `read`.
        let binding = unsafe { (*self.symbol(index)).info } >> 4;
        self.is_defined(index) && binding != LOCAL && redirect::original_value(self.symbol(index)) != 0
    }

    pub(super) fn exports(&self) -> impl Iterator<Item = u32> {
        (1..self.count()).filter(|&index| self.is_exported(index))
    }

    pub(super) fn imports(&self) -> impl Iterator<Item = u32> {
        (1..self.count()).filter(|&index| !self.is_defined(index))
    }

    /// It reads only the start of the table where it can, since it is asked of every module.
    pub(crate) fn imports_all(&self, names: &[&[u8]]) -> bool {
        let first_export = (self.gnu_hash != 0).then(|| self.gnu_table().2).filter(|&first| first > 1);
        let unhashed = 1..first_export.unwrap_or_else(|| self.count());
        let is_imported = |name: &&[u8]| {
            let is_it = |index| self.name_of(index) == *name && !self.is_defined(index);
            // An import whose address is taken may be hashed like an export.
            unhashed.clone().any(is_it) || self.search(name, &is_it).is_some()
        };
        names.iter().all(is_imported)
    }

    /// The first export of this name, of whatever version, that satisfies `is_wanted`.
    pub(super) fn export_where(&self, name: &[u8], is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        self.search(name, &|index| self.name_of(index) == name && self.is_exported(index) && is_wanted(index))
    }

    /// The export that `dlsym` would find.
    #[inline(never)]
    pub(super) fn index_of(&self, name: &[u8]) -> Option<u32> {
        self.export_where(name, |index| !self.is_hidden(index))
    }

    pub(crate) fn defines(&self, name: &[u8]) -> bool {
        self.index_of(name).is_some()
    }

    /// Before glibc 2.34, libpthread has copies of `read`, `write` and others.
    pub(crate) fn is_libc_or_libpthread(&self) -> bool {
        self.defines(LIBC_MARK) || self.defines(b"__pthread_unwind_next")
    }

    /// The export that an import of another module would bind to.
    #[inline(never)]
    pub(crate) fn answer_to(&self, importer: &Self, import: u32) -> Option<u32> {
        let name = importer.name_of(import);
        self.export_where(name, |index| match (importer.version_of(import), self.version_of(index)) {
            (Some(wanted), Some(offered)) => wanted == offered,
            _ => !self.is_hidden(index),
        })
    }

    #[inline(never)]
    pub(crate) fn address_of(&self, index: u32) -> usize {
        const INDIRECT_FUNCTION: u8 = 10;
        let symbol = self.symbol(index);
        let address = self.bias.wrapping_add(redirect::original_value(symbol));
        // SAFETY: the symbol is in the table; an indirect function is a resolver without arguments.
        unsafe {
            if (*symbol).info & 0xf == INDIRECT_FUNCTION {
                return core::mem::transmute::<usize, extern "C" fn() -> usize>(address)();
            }
        }
        address
    }

    pub(super) fn version_word(&self, index: u32) -> Option<*mut u16> {
        (self.versions != 0).then(|| (self.versions as *mut u16).wrapping_add(index as usize))
    }

    fn version_number(&self, index: u32) -> u16 {
        self.version_word(index).map_or(0, |word| self.read(word as usize))
    }

    pub(super) fn is_hidden(&self, index: u32) -> bool {
        self.version_number(index) & HIDDEN_VERSION != 0
    }

    pub(super) fn has_version(&self, index: u32) -> bool {
        self.version_number(index) & !HIDDEN_VERSION >= FIRST_VERSION
    }

    /// The version that an export has, or that an import asks for.
    #[inline(never)]
    pub(super) fn version_of(&self, index: u32) -> Option<&'static [u8]> {
        if !self.has_version(index) {
            return None;
        }
        let wanted = self.version_number(index) & !HIDDEN_VERSION;
        let mut versions = self.defined_versions().chain(self.needed_versions());
        versions.find(|&(number, _)| number & !HIDDEN_VERSION == wanted).map(|(_, name)| self.string(name))
    }

    pub(super) fn needs_version(&self, version: &[u8]) -> bool {
        self.needed_versions().any(|(_, name)| self.string(name) == version)
    }

    /// Records in which the word at `link` is the distance to the next.
    fn records(&self, first: Option<usize>, link: u32) -> impl Iterator<Item = usize> {
        successors(first, move |&record| match self.word(record, link) {
            0 => None,
            distance => Some(record + distance as usize),
        })
    }

    /// The number and the name of each `Elf64_Verdef`.
    fn defined_versions(&self) -> impl Iterator<Item = (u16, u32)> {
        self.records(self.entry(DT_VERDEF).map(|table| self.locate(table)), 4)
            .map(|version| (self.read(version + 4), self.read(version + self.word(version, 3) as usize)))
    }

    /// The same of each `Elf64_Vernaux`, which the `Elf64_Verneed` of each needed library leads to.
    fn needed_versions(&self) -> impl Iterator<Item = (u16, u32)> {
        self.records(self.entry(DT_VERNEED).map(|table| self.locate(table)), 3)
            .flat_map(|library| self.records(Some(library + self.word(library, 2) as usize), 3))
            .map(|version| (self.read(version + 6), self.word(version, 2)))
    }

    pub(super) fn relocations(&self) -> impl Iterator<Item = &'static Relocation> {
        let tables =
            [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(|(tag, size)| {
                let (start, count) =
                    (self.locate(self.entry(tag)?), self.entry(size)? / size_of::<Relocation>());
                // SAFETY: as in `read`.
                (count > 0).then(|| unsafe { core::slice::from_raw_parts(start as *const Relocation, count) })
            });
        tables.flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::glibc::startup;

    #[test]
    fn every_export_of_the_c_library_is_found_by_name_and_version() {
        let libc = startup::get().unwrap().libc().symbols;
        let mut with_one_table = vec![Symbols { sysv_hash: 0, ..libc }];
        if libc.sysv_hash != 0 {
            with_one_table.push(Symbols { gnu_hash: 0, ..libc });
        }
        for symbols in with_one_table {
            assert!(symbols.exports().count() > 2000 && symbols.count() == libc.count());
            for index in symbols.exports() {
                assert_eq!(symbols.answer_to(&symbols, index), Some(index));
            }
            assert_eq!(symbols.version_of(symbols.index_of(b"posix_spawn").unwrap()).unwrap(), b"GLIBC_2.15");
            assert_eq!(symbols.index_of(b"cfree"), None);
        }
    }
}
