//! An ELF file's sections, build id and links to other files.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use gimli::Reader;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadCache, elf};

use crate::root::Root;
use crate::section::{Meter, Section};

type Header = elf::FileHeader64<LittleEndian>;
const LE: LittleEndian = LittleEndian;

/// A compressed section that claims more is taken for damaged.
const MAX_INFLATED: u64 = 4 << 30;
const MAX_MINI_DEBUG_INFO: usize = 64 << 20;

/// Opens a regular file. A FIFO or a device in its place neither blocks nor is read.
pub fn open_regular(path: &Path) -> Option<File> {
    if !path.is_file() {
        return None;
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// Empty where the file has none, or is no ELF file.
pub fn build_id_of(file: &Arc<File>) -> Vec<u8> {
    Elf::from_file(Arc::clone(file), Path::new("")).map(|elf| elf.build_id).unwrap_or_default()
}

/// Bytes that stay as they were at first, or fail to read.
#[derive(Clone)]
pub(crate) enum Source {
    File { file: Arc<File>, len: u64, modified: SystemTime },
    Memory(Rc<[u8]>),
}

impl Source {
    fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } => *len,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    fn is_unchanged(&self) -> bool {
        let Self::File { file, len, modified } = self else { return true };
        file.metadata().is_ok_and(|now| now.len() == *len && now.modified().ok() == Some(*modified))
    }

    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self {
            Self::File { file, .. } => file.read_exact_at(buffer, offset)?,
            Self::Memory(bytes) => bytes.get(offset as usize..).unwrap_or_default().read_exact(buffer)?,
        }
        // `cp` over a module keeps its inode, and the new bytes would give wrong names.
        if self.is_unchanged() { Ok(()) } else { Err(io::Error::other("the file has changed")) }
    }

    fn stream(&self, at: u64, end: u64) -> Stream {
        Stream { source: self.clone(), at, end }
    }
}

/// Reads a range without moving the descriptor's offset, which the recorded program may share.
struct Stream {
    source: Source,
    at: u64,
    end: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.end.saturating_sub(self.at).min(buffer.len() as u64);
        self.source.read_exact_at(&mut buffer[..len as usize], self.at)?;
        self.at += len;
        Ok(len as usize)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::End(delta) => self.end.saturating_add_signed(delta),
            SeekFrom::Current(delta) => self.at.saturating_add_signed(delta),
        };
        Ok(self.at)
    }
}

struct SectionEntry {
    name: Vec<u8>,
    header: elf::SectionHeader64<LittleEndian>,
    /// Inflating is too slow to do twice, so the result lives as long as the file is open.
    inflated: OnceCell<Option<Section>>,
}

/// DWARF 5's `.debug_sup`, which a supplement and the files that use it both have.
struct DebugSup {
    is_supplement: bool,
    path: Vec<u8>,
    checksum: Vec<u8>,
}

pub(crate) struct Elf {
    pub(crate) path: PathBuf,
    /// Empty where there is none. A DWARF 5 supplement goes by its checksum.
    pub(crate) build_id: Vec<u8>,
    source: Source,
    sections: Vec<SectionEntry>,
}

impl Elf {
    pub(crate) fn open(path: &Path) -> Option<Self> {
        Self::from_file(Arc::new(open_regular(path)?), path)
    }

    /// The file at `path` as we see it, and then the one that the program sees.
    pub(crate) fn open_both(path: PathBuf, root: Option<&Root>) -> impl Iterator<Item = Self> {
        let ours = Self::open(&path);
        let theirs = move |root: &Root| Self::from_file(Arc::new(root.open_regular(&path)?), &path);
        ours.into_iter().chain(root.into_iter().filter_map(theirs))
    }

    pub(crate) fn from_file(file: Arc<File>, path: &Path) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Self::parse(Source::File { file, len: metadata.len(), modified: metadata.modified().ok()? }, path)
    }

    fn parse(source: Source, path: &Path) -> Option<Self> {
        let data = &ReadCache::new(source.stream(0, source.len()));
        let header = Header::parse(data).ok().filter(|header| header.is_little_endian())?;
        let table = header.sections(LE, data).unwrap_or_default();
        let in_sections = table.iter().filter_map(|section| section.notes(LE, data).ok()?);
        let segments = header.program_headers(LE, data).unwrap_or_default();
        let in_segments = segments.iter().filter_map(|segment| segment.notes(LE, data).ok()?);
        let build_id = in_sections.chain(in_segments).find_map(build_id).unwrap_or_default();

        let names = header.shstrndx(LE, data).ok().and_then(|index| table.iter().nth(index as usize));
        let names = names.and_then(|section| section.data(LE, data).ok()).unwrap_or_default();
        let sections = table.iter().map(|header| {
            let name = names.iter().skip(header.sh_name(LE) as usize).take_while(|&&byte| byte != 0);
            SectionEntry {
                name: name.take(32).copied().collect(),
                header: *header,
                inflated: OnceCell::new(),
            }
        });
        let mut file = Self { path: path.to_owned(), build_id, sections: sections.collect(), source };
        if let Some(own) = file.debug_sup().filter(|sup| sup.is_supplement) {
            file.build_id = own.checksum;
        }
        Some(file)
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.source.is_unchanged()
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.find(".debug_info").is_some()
    }

    pub(crate) fn has_symtab(&self) -> bool {
        self.symbol_table(elf::SHT_SYMTAB, &Meter::default()).is_some()
    }

    pub(crate) fn section(&self, name: &str, meter: &Meter) -> Option<Section> {
        self.load(self.find(name)?, meter)
    }

    /// Every section of this name.
    pub(crate) fn sections(&self, name: &str, meter: &Meter) -> impl Iterator<Item = Section> {
        self.find_all(name).filter_map(|section| self.load(section, meter))
    }

    /// The symbols and their strings. `kind` is `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub(crate) fn symbol_table(&self, kind: u32, meter: &Meter) -> Option<(Section, Section)> {
        let symbols = self.of_kind(kind)?;
        let strings = self.sections.get(symbols.header.sh_link(LE) as usize)?;
        Some((self.load(symbols, &Meter::default())?, self.load(strings, meter)?))
    }

    /// The offset and the length of the first section of this kind.
    pub(crate) fn extent_of(&self, kind: u32) -> Option<(u64, u64)> {
        let (start, end) = self.extent(self.of_kind(kind)?)?;
        Some((start, end - start))
    }

    /// The same of the strings of that section's symbols.
    pub(crate) fn names_of(&self, kind: u32) -> Option<(u64, u64)> {
        let (start, end) =
            self.extent(self.sections.get(self.of_kind(kind)?.header.sh_link(LE) as usize)?)?;
        Some((start, end - start))
    }

    /// The same from a link-time address to the end of its section of code.
    pub(crate) fn code_at(&self, address: u64) -> Option<(u64, u64)> {
        let is_code =
            |section: &&SectionEntry| section.header.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0;
        self.sections.iter().filter(is_code).find_map(|section| {
            let (start, end) = self.extent(section)?;
            let at = start.checked_add(address.checked_sub(section.header.sh_addr(LE))?)?;
            (at < end).then(|| (at, end - at))
        })
    }

    pub(crate) fn read(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.source.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn of_kind(&self, kind: u32) -> Option<&SectionEntry> {
        self.sections.iter().find(|section| section.header.sh_type(LE) == kind)
    }

    fn find(&self, name: &str) -> Option<&SectionEntry> {
        self.find_all(name).next()
    }

    fn find_all(&self, name: &str) -> impl Iterator<Item = &SectionEntry> {
        let name = name.as_bytes();
        self.sections.iter().filter(move |section| {
            (section.name == name || section.name.strip_prefix(b".z") == name.strip_prefix(b"."))
                && self.extent(section).is_some()
        })
    }

    fn extent(&self, section: &SectionEntry) -> Option<(u64, u64)> {
        let (start, len) = section.header.file_range(LE)?;
        Some((start, start.checked_add(len).filter(|&end| len > 0 && end <= self.source.len())?))
    }

    fn load(&self, section: &SectionEntry, meter: &Meter) -> Option<Section> {
        let (start, end) = self.extent(section)?;
        let gnu_style = section.name.starts_with(b".zdebug");
        if gnu_style || section.header.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) != 0 {
            return section
                .inflated
                .get_or_init(|| inflate(self.source.stream(start, end), gnu_style))
                .clone();
        }
        Some(Section::plain(self.source.clone(), start, (end - start) as usize, meter))
    }

    /// The debug file's name and CRC.
    pub(crate) fn debuglink(&self) -> Option<(Vec<u8>, u32)> {
        let mut section = self.section(".gnu_debuglink", &Meter::default())?;
        let name = section.string_at(0)?;
        section.skip((name.len() + 1).next_multiple_of(4)).ok()?;
        Some((name, section.read_u32().ok()?))
    }

    /// The path and build id of the file into which `dwz` moved what several modules share.
    pub(crate) fn supplement_link(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let standard = self.debug_sup().filter(|sup| !sup.is_supplement);
        standard.map(|sup| (sup.path, sup.checksum)).or_else(|| self.altlink())
    }

    fn debug_sup(&self) -> Option<DebugSup> {
        let mut section = self.section(".debug_sup", &Meter::default())?;
        let _version = section.read_u16().ok()?;
        let is_supplement = section.read_u8().ok()? != 0;
        let path = section.string_at(0)?;
        section.skip(path.len() + 1).ok()?;
        let len = section.read_uleb128().ok()?;
        let checksum = section.split(len as usize).ok()?.to_slice().ok()?.into_owned();
        Some(DebugSup { is_supplement, path, checksum })
    }

    fn altlink(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut section = self.section(".gnu_debugaltlink", &Meter::default())?;
        let path = section.string_at(0)?;
        section.skip(path.len() + 1).ok()?;
        Some((path, section.to_slice().ok()?.into_owned()))
    }

    pub(crate) fn crc(&self) -> Option<u32> {
        let mut stream = self.source.stream(0, self.source.len());
        let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 64 << 10]);
        loop {
            match stream.read(&mut buffer).ok()? {
                0 => return Some(hasher.finalize()),
                len => hasher.update(&buffer[..len]),
            }
        }
    }

    /// The xz-compressed symbol table that Fedora and its kin leave in stripped files.
    pub(crate) fn mini_debug_info(&self) -> Option<Self> {
        let (start, end) = self.extent(self.find(".gnu_debugdata")?)?;
        let mut image = Capped(Vec::new());
        lzma_rs::xz_decompress(&mut BufReader::new(self.source.stream(start, end)), &mut image).ok()?;
        Self::parse(Source::Memory(image.0.into()), &self.path)
    }
}

fn build_id(mut notes: NoteIterator<'_, Header>) -> Option<Vec<u8>> {
    loop {
        let note = notes.next().ok()??;
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec());
        }
    }
}

fn inflate(mut stream: Stream, gnu_style: bool) -> Option<Section> {
    let mut header = [0; 24];
    stream.read_exact(&mut header[..if gnu_style { 12 } else { 24 }]).ok()?;
    let (kind, len) = if gnu_style {
        (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*header[4..].first_chunk()?))
    } else {
        (u32::from_le_bytes(*header.first_chunk()?), u64::from_le_bytes(*header[8..].first_chunk()?))
    };
    let open: fn(Stream) -> Option<Box<dyn Read>> = match kind {
        elf::ELFCOMPRESS_ZLIB => |mut stream| {
            // Past zlib's two-byte header it is plain deflate. Its checksum stands at the end,
            // which is not reached, so none is computed.
            stream.at += 2;
            Some(Box::new(flate2::read::DeflateDecoder::new(stream)))
        },
        elf::ELFCOMPRESS_ZSTD => |stream| Some(Box::new(zstd::Decoder::new(stream).ok()?)),
        _ => return None,
    };
    (len <= MAX_INFLATED).then(|| Section::compressed(move || open(stream), len as usize))
}

struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(&bytes[..bytes.len().min(MAX_MINI_DEBUG_INFO - self.0.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
