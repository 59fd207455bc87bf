//! A module's symbols by name, and its code: what it takes to find functions and to read them.

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};

use crate::elf::Elf;
use crate::root::Root;
use crate::search::Search;

/// Longer names are passed over. Nearly all bytes of a large table are in those.
const MAX_NAME_BYTES: usize = 96;
/// Tables are read in pieces that stay in the processor's cache.
const PIECE_BYTES: usize = 10_000 * size_of::<Symbol>();

type Symbol = elf::Sym64<LE>;

pub struct Binary(Elf);

/// A function or a variable, at its link-time address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub is_function: bool,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Definitions {
    pub found: Vec<Definition>,
    /// Otherwise the module is stripped, and only its exports were there to be found.
    pub has_locals: bool,
}

impl Binary {
    pub fn open(file: Arc<File>, path: &Path) -> Option<Self> {
        Elf::from_file(file, path).map(Self)
    }

    /// Those with short names that `is_wanted` picks: from the module's symbol table, or a debug file's, or
    /// else from its exports.
    pub fn definitions(
        &self,
        search: &Search,
        root: Option<&Root>,
        is_wanted: &dyn Fn(&[u8]) -> bool,
    ) -> Definitions {
        let whole = |file: &Elf| read(file, elf::SHT_SYMTAB, is_wanted).filter(|table| table.has_locals);
        let debug_file = || search.debug_file(&self.0.path, &self.0.build_id, self.0.debuglink(), root);
        whole(&self.0)
            .or_else(|| whole(&debug_file()?))
            .or_else(|| read(&self.0, elf::SHT_DYNSYM, is_wanted))
            .unwrap_or_default()
    }

    /// `None` unless it lies within one section of code.
    pub fn code_of(&self, function: &Definition) -> Option<Vec<u8>> {
        let (offset, length) = self.0.code_at(function.address)?;
        self.0.read(offset, (function.size <= length).then_some(function.size as usize)?)
    }

    /// Whether the loader writes to its code.
    pub fn has_text_relocations(&self) -> bool {
        let dynamic =
            self.0.extent_of(elf::SHT_DYNAMIC).and_then(|(at, length)| self.0.read(at, length as usize));
        let dynamic = dynamic.unwrap_or_default();
        let words: Vec<_> = dynamic.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        words.as_chunks().0.iter().any(|&[tag, value]| {
            tag == elf::DT_TEXTREL.into()
                || (tag == elf::DT_FLAGS.into() && value & u64::from(elf::DF_TEXTREL) != 0)
        })
    }
}

fn read(file: &Elf, kind: u32, is_wanted: &dyn Fn(&[u8]) -> bool) -> Option<Definitions> {
    let ((start, length), (names_start, names_length)) = (file.extent_of(kind)?, file.names_of(kind)?);
    let (mut table, mut symbols) = (Definitions::default(), Vec::new());
    for at in (0..length).step_by(PIECE_BYTES) {
        let piece = file.read(start + at, PIECE_BYTES.min((length - at) as usize))?;
        for symbol in object::slice_from_all_bytes::<Symbol>(&piece).ok()? {
            let is_function = symbol.st_type() == elf::STT_FUNC;
            if (is_function || symbol.st_type() == elf::STT_OBJECT) && !symbol.is_undefined(LE) {
                table.has_locals |= is_function && symbol.is_local();
                symbols.push(*symbol);
            }
        }
    }
    symbols.sort_unstable_by_key(|symbol| symbol.st_name(LE));
    let piece_of = |symbol: &Symbol| symbol.st_name(LE) as usize / PIECE_BYTES * PIECE_BYTES;
    for symbols in symbols.chunk_by(|one, other| piece_of(one) == piece_of(other)) {
        let at = piece_of(&symbols[0]);
        let length = (PIECE_BYTES + MAX_NAME_BYTES).min((names_length as usize).checked_sub(at)?);
        let piece = file.read(names_start + at as u64, length)?;
        for symbol in symbols {
            let rest = piece.get(symbol.st_name(LE) as usize - at..)?;
            if let Ok(name) = CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)])
                && is_wanted(name.to_bytes())
            {
                table.found.push(Definition {
                    name: name.to_string_lossy().split('@').next().unwrap_or_default().into(),
                    address: symbol.st_value(LE),
                    size: symbol.st_size(LE),
                    is_function: symbol.st_type() == elf::STT_FUNC,
                });
            }
        }
    }
    Some(table)
}
