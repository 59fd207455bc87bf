//! The names of functions, or of variables, from an ELF symbol table.

use gimli::Reader;
use object::elf;

use crate::elf::Elf;
use crate::section::{Meter, Section};

/// Smaller string tables are read at once, so that they outlive a file that is overwritten.
const READ_AT_ONCE: usize = 128 << 10;

struct Entry {
    start: u64,
    /// The highest end of this and all earlier entries.
    reach: u64,
    size: u32,
    name: u32,
    local: bool,
}

pub(crate) struct Table {
    /// Sorted by start.
    entries: Vec<Entry>,
    strings: Section,
}

impl Table {
    /// Reads the full table, or else the exported symbols.
    pub(crate) fn read(file: &Elf) -> Option<Self> {
        Self::of_kinds(file, &[elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE])
    }

    pub(crate) fn of_variables(file: &Elf) -> Option<Self> {
        Self::of_kinds(file, &[elf::STT_OBJECT])
    }

    fn of_kinds(file: &Elf, kinds: &[u8]) -> Option<Self> {
        let meter = Meter::default();
        let (mut symbols, strings) = file
            .symbol_table(elf::SHT_SYMTAB, &meter)
            .or_else(|| file.symbol_table(elf::SHT_DYNSYM, &meter))?;
        let mut entries = Vec::new();
        while let Ok(symbol) = symbols.read_u8_array::<[u8; 24]>() {
            entries.extend(entry(&symbol, kinds));
        }
        entries.sort_unstable_by_key(|entry| entry.start);
        entries.shrink_to_fit();
        let mut reach = 0;
        for entry in &mut entries {
            reach = reach.max(entry.reach);
            entry.reach = reach;
        }
        if strings.len() <= READ_AT_ONCE {
            strings.to_slice().ok()?;
        }
        Some(Self { entries, strings })
    }

    fn holders(&self, address: u64) -> impl Iterator<Item = &Entry> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let reaching = before.iter().rev().take_while(move |entry| entry.reach > address);
        reaching.filter(move |entry| address - entry.start < u64::from(entry.size))
    }

    /// Where the innermost symbol that holds `address` starts.
    pub(crate) fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.holders(address).next()?.start)
    }

    /// The mangled name of the symbol that holds `address`. Of aliases, it is the one that a
    /// programmer would write: `strdup`, not `__GI___strdup`.
    pub(crate) fn name(&self, address: u64) -> Option<String> {
        self.holders(address)
            .filter_map(|entry| {
                let mut name = heaplapse_text::from_bytes(&self.strings.string_at(entry.name as usize)?);
                name.truncate(name.find('@').unwrap_or(name.len()));
                let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
                (!name.is_empty()).then_some((entry.size, entry.local, underscores, name.len(), name))
            })
            .min()
            .map(|(.., name)| name)
    }
}

/// Decodes an `Elf64_Sym`. One with no size is left out: nothing says where it ends.
fn entry(symbol: &[u8; 24], kinds: &[u8]) -> Option<Entry> {
    let (kind, binding) = (symbol[4] & 0xf, symbol[4] >> 4);
    let section = u16::from_le_bytes(*symbol[6..].first_chunk()?);
    let start = u64::from_le_bytes(*symbol[8..].first_chunk()?);
    let size = u32::try_from(u64::from_le_bytes(*symbol[16..].first_chunk()?)).ok()?;
    (kinds.contains(&kind) && size > 0 && !matches!(section, elf::SHN_UNDEF | elf::SHN_ABS)).then_some(
        Entry {
            start,
            reach: start.checked_add(size.into())?,
            size,
            name: u32::from_le_bytes(*symbol.first_chunk()?),
            local: binding == elf::STB_LOCAL,
        },
    )
}
