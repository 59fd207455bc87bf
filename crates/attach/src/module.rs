//! An ELF module, read from the process's memory: its file may be replaced, or in a container.

use std::ops::Range;

use heaplapse_trace::Memory;
use heaplapse_trace::procfs::Mapping;
use object::NativeEndian as Endian;
use object::elf::{self, ProgramHeader64, Rela64, Sym64};

use crate::arch;

/// Tables come from the process, and one that is rubbish must not hold us for long.
const MOST_STEPS: u64 = 1 << 16;

#[derive(Clone)]
pub(crate) struct Module {
    pub(crate) bias: u64,
    segments: Vec<ProgramHeader64<Endian>>,
}

pub(crate) fn mapping_at(mappings: &[Mapping], address: u64) -> Option<usize> {
    let index = mappings.partition_point(|mapping| mapping.range.end <= address);
    mappings.get(index)?.range.contains(&address).then_some(index)
}

impl Module {
    pub(crate) fn at(address: u64, mappings: &[Mapping], memory: &Memory) -> Option<Self> {
        let last = mapping_at(mappings, address).filter(|&index| !mappings[index].name.is_empty())?;
        let of_file =
            mappings[..=last].iter().rev().take_while(|mapping| mapping.name == mappings[last].name);
        let starts: Vec<_> = of_file.filter(|mapping| mapping.offset == 0).collect();
        // In a small file, later segments start in the first page too.
        starts.iter().rev().find_map(|mapping| {
            let segments = memory.segments(mapping.range.start).ok()?;
            let first = segments.iter().find(|segment| segment.p_type.get(Endian) == elf::PT_LOAD)?;
            let bias = mapping.range.start.wrapping_sub(first.p_vaddr.get(Endian) & !(arch::PAGE - 1));
            Some(Self { bias, segments }).filter(|module| module.contains(address))
        })
    }

    fn segments_of(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<u64>> {
        let is_wanted = move |it: &&ProgramHeader64<Endian>| {
            it.p_type.get(Endian) == kind && it.p_flags.get(Endian) & flags == flags
        };
        self.segments.iter().filter(is_wanted).map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr.get(Endian));
            start..start.saturating_add(segment.p_memsz.get(Endian))
        })
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.segments_of(elf::PT_LOAD, 0).any(|segment| segment.contains(&address))
    }

    pub(crate) fn code(&self) -> Option<Range<u64>> {
        self.segments_of(elf::PT_LOAD, elf::PF_X).next()
    }

    pub(crate) fn unwind_index(&self) -> Option<u64> {
        Some(self.segments_of(elf::PT_GNU_EH_FRAME, 0).next()?.start)
    }

    fn dynamic(&self, tag: u32, memory: &Memory) -> Option<u64> {
        let section = self.segments_of(elf::PT_DYNAMIC, 0).next()?;
        let words =
            memory.words(section.start, ((section.end - section.start) / 8).min(MOST_STEPS) as usize).ok()?;
        let mut entries = words.as_chunks().0.iter().take_while(|[found, _]| *found != 0);
        entries.find(|[found, _]| *found == u64::from(tag)).map(|&[_, value]| value)
    }

    /// The loader adds the bias to such an entry, where the section is writable.
    fn table(&self, tag: u32, memory: &Memory) -> Option<u64> {
        let value = self.dynamic(tag, memory)?;
        Some(if self.contains(value) { value } else { self.bias.wrapping_add(value) })
    }

    /// The numbers of the symbols that may have this name.
    fn candidates(&self, name: &str, memory: &Memory) -> Option<Vec<u64>> {
        let word =
            |table: u64, index: u64| Some(memory.word(table.wrapping_add(4 * index)).ok()? & 0xffff_ffff);
        let mut found = Vec::new();
        if let Some(table) = self.table(elf::DT_GNU_HASH, memory) {
            let (bucket_count, first, buckets) = (word(table, 0)?, word(table, 1)?, 4 + 2 * word(table, 2)?);
            let bucket = u64::from(elf::gnu_hash(name.as_bytes())).checked_rem(bucket_count)?;
            for index in (word(table, buckets + bucket)?..).take(MOST_STEPS as usize) {
                found.push(index);
                // The last link of a chain is odd.
                if word(table, buckets + bucket_count + index.checked_sub(first)?)? & 1 != 0 {
                    break;
                }
            }
        } else {
            let table = self.table(elf::DT_HASH, memory)?;
            let bucket_count = word(table, 0)?;
            let first = word(table, 2 + u64::from(elf::hash(name.as_bytes())).checked_rem(bucket_count)?);
            let chain = std::iter::successors(first, |index| word(table, 2 + bucket_count + index));
            found.extend(chain.take_while(|&index| index != 0).take(MOST_STEPS as usize));
        }
        Some(found)
    }

    /// The value and the size of an export, of whichever version.
    fn symbol(&self, name: &str, memory: &Memory) -> Option<(u64, u64)> {
        let (symbols, strings) = (self.table(elf::DT_SYMTAB, memory)?, self.table(elf::DT_STRTAB, memory)?);
        let wanted = [name.as_bytes(), &[0]].concat();
        self.candidates(name, memory)?.into_iter().find_map(|index| {
            let place = symbols.wrapping_add(index * size_of::<Sym64<Endian>>() as u64);
            let symbol = memory.array::<Sym64<Endian>>(place, 1).ok()?[0];
            let found =
                memory.bytes(strings.wrapping_add(symbol.st_name.get(Endian).into()), wanted.len()).ok()?;
            (found == wanted && symbol.st_shndx.get(Endian) != elf::SHN_UNDEF)
                .then(|| (symbol.st_value.get(Endian), symbol.st_size.get(Endian)))
        })
    }

    pub(crate) fn find(&self, name: &str, memory: &Memory) -> Option<Range<u64>> {
        let (value, size) = self.symbol(name, memory)?;
        Some(self.bias.wrapping_add(value)..self.bias.wrapping_add(value).saturating_add(size))
    }

    /// How far a thread-local export lies from the thread pointer. The loader has worked that out for the
    /// module's own variables, which all lie in one block.
    pub(crate) fn find_thread_local(&self, name: &str, memory: &Memory) -> Option<u64> {
        let count = self.dynamic(elf::DT_RELASZ, memory)? as usize / size_of::<Rela64<Endian>>();
        let relocations = memory.array::<Rela64<Endian>>(self.table(elf::DT_RELA, memory)?, count).ok()?;
        let own = relocations
            .iter()
            .find(|it| it.r_info.get(Endian) == u64::from(arch::THREAD_OFFSET_RELOCATION))?;
        let offset = memory.word(self.bias.wrapping_add(own.r_offset.get(Endian))).ok()?;
        Some(offset.wrapping_sub(own.r_addend.get(Endian) as u64).wrapping_add(self.symbol(name, memory)?.0))
    }
}
