//! Recognises an allocator that cannot be patched, by its messages or its kind of symbols.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadCache};
use regex::bytes::RegexSet;

/// Messages and symbols of each allocator's own code. Messages are there in a stripped program too.
const MARKS: [(&str, &str); 4] = [
    ("jemalloc", "<jemalloc>: "),
    ("mimalloc", "mimalloc: (error|warning)"),
    ("tcmalloc", "tcmalloc: large alloc|TCMALLOC_TRANSFER_NUM_OBJ|TCMallocInternalNew"),
    ("snmalloc", "sn_rust_alloc"),
];
const STEP: usize = 1 << 18;
/// Of a section, or of a file that lists none, where read-only data comes long before debug information.
const MAX_BYTES: u64 = 256 << 20;

/// Goes by the symbols alone: the debug information names the default allocator in any case.
pub(super) fn replaces_rust_allocator(program: &File) -> Option<bool> {
    let cache = ReadCache::new(program);
    let sections =
        FileHeader64::<Endianness>::parse(&cache).ok()?.sections(Endianness::Little, &cache).ok()?;
    let names =
        sections.section_by_name(Endianness::Little, b".strtab")?.1.data(Endianness::Little, &cache).ok()?;
    let found = RegexSet::new([r"__rust_alloc\x00", r"__rdl_alloc\x00"]).ok()?.matches(names);
    Some(found.matched(0) && !found.matched(1))
}

pub(super) fn allocator_in(program: &File) -> Option<&'static str> {
    let (name, _) = MARKS[search(program, &MARKS.map(|(_, mark)| mark))?];
    // CPython has had a copy since 3.13. It uses it only for its objects, which are counted by other means.
    let is_pythons = name == "mimalloc" && search(program, &["PYTHONMALLOC"]).is_some();
    (!is_pythons).then_some(name)
}

/// The index of the first of `marks` that is among the program's messages and symbols.
fn search(program: &File, marks: &[&str]) -> Option<usize> {
    let marks = RegexSet::new(marks).ok()?;
    // Pieces overlap, so that no mark is cut in two.
    let mut piece = vec![0; STEP + 64];
    let parts = strings_in(program).unwrap_or_else(|| vec![(0, MAX_BYTES)]);
    let offsets = parts
        .into_iter()
        .flat_map(|(start, size)| (start..start.saturating_add(size.min(MAX_BYTES))).step_by(STEP));
    let findings = offsets.map_while(|offset| {
        let length = program.read_at(&mut piece, offset).ok().filter(|&length| length != 0)?;
        Some(marks.is_match(&piece[..length]).then(|| marks.matches(&piece[..length]).into_iter().next()))
    });
    findings.flatten().flatten().next()
}

/// The offsets and sizes of the sections that hold messages and symbols, if the file lists any.
fn strings_in(program: &File) -> Option<Vec<(u64, u64)>> {
    let cache = ReadCache::new(program);
    let sections =
        FileHeader64::<Endianness>::parse(&cache).ok()?.sections(Endianness::Little, &cache).ok()?;
    let range = |name: &str| {
        sections.section_by_name(Endianness::Little, name.as_bytes())?.1.file_range(Endianness::Little)
    };
    Some(
        [range(".rodata")?].into_iter().chain([".dynstr", ".strtab"].into_iter().filter_map(range)).collect(),
    )
}
