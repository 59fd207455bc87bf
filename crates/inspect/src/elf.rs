//! The few facts about an ELF file that decide whether a preload works in it.

use crate::{Obstacle, file_name, is_sanitizer};

const X86_64: u64 = 62;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_INTERP: u64 = 3;
const DT_NEEDED: u64 = 1;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SONAME: u64 = 14;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

pub const fn gnu_hash(name: &[u8]) -> u32 {
    let (mut hash, mut index) = (5381u32, 0);
    while index < name.len() {
        hash = hash.wrapping_mul(33).wrapping_add(name[index] as u32);
        index += 1;
    }
    hash
}

/// The hash of the older table, `.hash`.
pub fn sysv_hash(name: &[u8]) -> u32 {
    name.iter().fold(0, |hash: u32, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    })
}

/// `None` also for a file that makes no sense, which the kernel will refuse by itself.
pub(crate) fn obstacle(file: &[u8]) -> Option<Obstacle> {
    let elf = Elf(file);
    match file.strip_prefix(b"\x7fELF")?.first()? {
        1 => return Some(Obstacle::ThirtyTwoBit),
        _ if elf.number(18, 2)? != X86_64 => return Some(Obstacle::Foreign),
        _ => {}
    }
    let is_glibc_loader =
        |path: &[u8]| !file_name(path).starts_with(b"ld-musl") && !path.ends_with(b"linker64");
    let Some(interpreter) = elf.segments().find(|segment| segment.kind == PT_INTERP) else {
        // The loader, run by name, has no interpreter but does preload.
        let is_loader = elf.names(DT_SONAME).any(|name| name.starts_with(b"ld-linux"));
        return (!is_loader).then_some(Obstacle::Static);
    };
    if !is_glibc_loader(elf.string(interpreter.offset)?) {
        return Some(Obstacle::Foreign);
    }
    // clang exports the runtime's interface. gcc does not, but the runtime imports a weak hook.
    let linked_in = elf.exports(b"__sanitizer_get_allocated_size") == Some(true)
        || (elf.exports(b"malloc") == Some(true)
            && elf.mentions(b"__sanitizer_symbolize_code") == Some(true));
    (linked_in || elf.names(DT_NEEDED).any(is_sanitizer)).then_some(Obstacle::Sanitizer)
}

#[derive(Clone, Copy)]
struct Elf<'a>(&'a [u8]);

struct Segment {
    kind: u64,
    offset: u64,
    address: u64,
    size: u64,
}

impl<'a> Elf<'a> {
    fn number(self, offset: u64, bytes: usize) -> Option<u64> {
        let field = self.0.get(offset as usize..)?.get(..bytes)?;
        Some(field.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn string(self, offset: u64) -> Option<&'a [u8]> {
        self.0.get(offset as usize..)?.split(|&byte| byte == 0).next()
    }

    fn segments(self) -> impl Iterator<Item = Segment> {
        (0..self.number(56, 2).unwrap_or(0)).map_while(move |index| {
            let at = self.number(32, 8)?.checked_add(index * 56)?;
            let kind = self.number(at, 4)?;
            let (offset, address) = (self.number(at + 8, 8)?, self.number(at + 16, 8)?);
            Some(Segment { kind, offset, address, size: self.number(at + 32, 8)? })
        })
    }

    fn dynamic(self, wanted: u64) -> impl Iterator<Item = u64> {
        let start = self.segments().find(|segment| segment.kind == PT_DYNAMIC).map(|segment| segment.offset);
        (0..)
            .map_while(move |index| {
                let at = start?.checked_add(index * 16)?;
                Some((self.number(at, 8).filter(|&tag| tag != 0)?, self.number(at + 8, 8)?))
            })
            .filter_map(move |(tag, value)| (tag == wanted).then_some(value))
    }

    /// Where in the file the table lies that a dynamic entry points to.
    fn table(self, tag: u64) -> Option<u64> {
        let address = self.dynamic(tag).next()?;
        let segment =
            self.segments().find(|s| s.kind == PT_LOAD && address.wrapping_sub(s.address) < s.size)?;
        segment.offset.checked_add(address.wrapping_sub(segment.address))
    }

    fn names(self, tag: u64) -> impl Iterator<Item = &'a [u8]> {
        let strings = self.table(DT_STRTAB);
        self.dynamic(tag).filter_map(move |offset| self.string(strings?.checked_add(offset)?))
    }

    fn mentions(self, name: &[u8]) -> Option<bool> {
        let strings = self.0.get(self.table(DT_STRTAB)? as usize..)?;
        let strings = strings.get(..self.dynamic(DT_STRSZ).next()? as usize)?;
        Some(strings.split(|&byte| byte == 0).any(|string| string == name))
    }

    fn exports(self, name: &[u8]) -> Option<bool> {
        match self.table(DT_GNU_HASH) {
            Some(table) => self.is_in_gnu_table(table, name),
            None => self.is_in_sysv_table(self.table(DT_HASH)?, name),
        }
    }

    fn is_in_sysv_table(self, table: u64, name: &[u8]) -> Option<bool> {
        let word = |index: u64| self.number(table.checked_add(index * 4)?, 4);
        let (bucket_count, symbols, strings) = (word(0)?, self.table(DT_SYMTAB)?, self.table(DT_STRTAB)?);
        let mut symbol = word(2 + u64::from(sysv_hash(name)).checked_rem(bucket_count)?)?;
        // A damaged chain can be a circle.
        for _ in 0..word(1)?.min(self.0.len() as u64) {
            let entry = symbols.checked_add(symbol * 24)?;
            let found = self.string(strings.checked_add(self.number(entry, 4)?)?)?;
            if symbol == 0 || found == name {
                return Some(self.number(entry + 6, 2)? != 0);
            }
            symbol = word(2 + bucket_count + symbol)?;
        }
        None
    }

    /// Goes by the name's 31-bit hash alone, which spares the pages of the symbol table.
    fn is_in_gnu_table(self, table: u64, name: &[u8]) -> Option<bool> {
        let hash = u64::from(gnu_hash(name));
        let (bucket_count, first_symbol) = (self.number(table, 4)?, self.number(table + 4, 4)?);
        let buckets = table + 16 + self.number(table + 8, 4)? * 8;
        let symbol = self.number(buckets + hash.checked_rem(bucket_count)? * 4, 4)?;
        let mut at = buckets + (bucket_count + symbol.checked_sub(first_symbol.max(1))?) * 4;
        loop {
            let link = self.number(at, 4)?;
            if link | 1 == hash | 1 || link & 1 != 0 {
                return Some(link | 1 == hash | 1);
            }
            at += 4;
        }
    }
}
