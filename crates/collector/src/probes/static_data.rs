//! Where a module's zeroed data ends. The kernel joins it with whatever anonymous mapping follows.

use std::path::Path;

use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};
use rustc_hash::FxHashMap;

use super::files;
use super::smaps::Region;
use crate::ids::Pid;

/// By each file's inode and path.
#[derive(Default)]
pub(crate) struct StaticData(FxHashMap<(u64, String), Option<u64>>);

impl StaticData {
    /// `first` is the module's first region.
    pub(crate) fn end(&mut self, first: &Region, pid: Pid) -> Option<u64> {
        let known = self.0.entry((first.inode, first.name.clone()));
        let bytes = known.or_insert_with(|| loaded_bytes(Path::new(&first.name), pid));
        first.range.start.checked_add((*bytes)?)
    }
}

fn loaded_bytes(path: &Path, pid: Pid) -> Option<u64> {
    let (cache, endian) = (ReadCache::new(files::find(None, path, pid)?), Endianness::Little);
    let headers = FileHeader64::<Endianness>::parse(&cache).ok()?.program_headers(endian, &cache).ok()?;
    let mut loaded = headers.iter().filter(|header| header.p_type(endian) == PT_LOAD);
    let (first, last) = (loaded.clone().next()?, loaded.next_back()?);
    let start = first.p_vaddr(endian).checked_sub(first.p_offset(endian))?;
    last.p_vaddr(endian).checked_add(last.p_memsz(endian))?.checked_sub(start)
}
