//! A section's bytes, read or inflated in pieces when they are first looked at.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::fmt;
use std::io::{BufReader, Read};
use std::rc::Rc;

use gimli::{Error, LittleEndian, Reader, ReaderOffsetId};

use crate::elf::Source;

const PAGE: usize = 16 << 10;
/// Inflating is slower for the first 32 KiB of each step, whose matches lie in the step before.
const PAGES_IN_STEP: usize = 16;

/// Adds up the memory that is cheap to give back, because it can be read again.
#[derive(Clone, Default)]
pub(crate) struct Meter(Rc<Cell<usize>>);

impl Meter {
    pub(crate) fn add(&self, bytes: usize) {
        self.0.set(self.0.get().saturating_add(bytes));
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.get()
    }
}

enum Origin {
    Plain { source: Source, offset: u64, meter: Meter },
    Compressed { stream: Cell<Stream>, pages_done: Cell<usize> },
}

/// A decoder takes tens of KiB, and most sections are never read or are read in one step.
#[derive(Default)]
enum Stream {
    Unopened(Box<dyn FnOnce() -> Option<Box<dyn Read>>>),
    Open(Box<dyn Read>),
    /// At its end, or where it has failed.
    #[default]
    Over,
}

struct Pages {
    pages: Box<[OnceCell<Box<[u8]>>]>,
    len: usize,
    origin: Origin,
}

impl Pages {
    #[inline]
    fn page(&self, index: usize) -> gimli::Result<&[u8]> {
        match self.pages.get(index).and_then(OnceCell::get) {
            Some(page) => Ok(page),
            None => self.load(index).ok_or(Error::Io),
        }
    }

    #[cold]
    fn load(&self, index: usize) -> Option<&[u8]> {
        let cell = self.pages.get(index)?;
        match &self.origin {
            Origin::Plain { source, offset, meter } => {
                let mut page = vec![0; self.page_len(index)].into_boxed_slice();
                source.read_exact_at(&mut page, offset + (index * PAGE) as u64).ok()?;
                meter.add(page.len());
                cell.get_or_init(|| page);
            }
            Origin::Compressed { stream, pages_done } => {
                stream.set(self.inflate_through(index, stream.take(), pages_done).unwrap_or_default());
            }
        }
        cell.get().map(|page| &**page)
    }

    fn page_len(&self, index: usize) -> usize {
        PAGE.min(self.len - index * PAGE)
    }

    /// Returns the stream if it has more to give.
    fn inflate_through(&self, index: usize, stream: Stream, pages_done: &Cell<usize>) -> Option<Stream> {
        let mut reader = match stream {
            Stream::Unopened(open) => open()?,
            Stream::Open(reader) => reader,
            Stream::Over => return None,
        };
        while pages_done.get() <= index {
            let step = pages_done.get()..self.pages.len().min(pages_done.get() + PAGES_IN_STEP);
            let bytes = step.len() * PAGE;
            let mut inflated = BufReader::with_capacity(bytes, reader.by_ref().take(bytes as u64));
            pages_done.set(step.end);
            for next in step {
                let mut page = vec![0; self.page_len(next)].into_boxed_slice();
                inflated.read_exact(&mut page).ok()?;
                self.pages[next].get_or_init(|| page);
            }
        }
        (pages_done.get() < self.pages.len()).then_some(Stream::Open(reader))
    }
}

/// A range of a section, and a cursor for gimli.
#[derive(Clone)]
pub(crate) struct Section {
    pages: Rc<Pages>,
    start: usize,
    end: usize,
}

impl Section {
    pub(crate) fn plain(source: Source, offset: u64, len: usize, meter: &Meter) -> Self {
        Self::new(len, Origin::Plain { source, offset, meter: meter.clone() })
    }

    /// The stream that `open` gives is read no further than the step with the last byte that is asked for.
    pub(crate) fn compressed(open: impl FnOnce() -> Option<Box<dyn Read>> + 'static, len: usize) -> Self {
        let stream = Cell::new(Stream::Unopened(Box::new(open)));
        Self::new(len, Origin::Compressed { stream, pages_done: Cell::new(0) })
    }

    fn new(len: usize, origin: Origin) -> Self {
        let pages = (0..len.div_ceil(PAGE)).map(|_| OnceCell::new()).collect();
        Self { pages: Rc::new(Pages { pages, len, origin }), start: 0, end: len }
    }

    /// The NUL-terminated string at `offset`.
    pub(crate) fn string_at(&self, offset: usize) -> Option<Vec<u8>> {
        let mut rest = self.clone();
        rest.skip(offset).ok()?;
        Some(rest.read_null_terminated_slice().ok()?.to_slice().ok()?.into_owned())
    }

    /// The bytes from `at` to the end of their page or of the range.
    #[inline]
    fn run(&self, at: usize) -> gimli::Result<&[u8]> {
        let rest = &self.pages.page(at / PAGE)?[at % PAGE..];
        Ok(&rest[..rest.len().min(self.end - at)])
    }

    #[inline]
    fn require(&self, len: usize) -> gimli::Result<()> {
        if len > self.len() { Err(Error::UnexpectedEof(self.offset_id())) } else { Ok(()) }
    }
}

impl Default for Section {
    fn default() -> Self {
        Self::compressed(|| None, 0)
    }
}

impl fmt::Debug for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Section({}..{})", self.start, self.end)
    }
}

impl Reader for Section {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.end = self.start + len;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let mut at = self.start;
        while at < self.end {
            let run = self.run(at)?;
            if let Some(index) = run.iter().position(|&b| b == byte) {
                return Ok(at + index - self.start);
            }
            at += run.len();
        }
        Err(Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.start += len;
        Ok(())
    }

    fn split(&mut self, len: usize) -> gimli::Result<Self> {
        let mut head = self.clone();
        head.truncate(len)?;
        self.start += len;
        Ok(head)
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        let mut bytes = Vec::new();
        while bytes.len() < self.len() {
            bytes.extend_from_slice(self.run(self.start + bytes.len())?);
        }
        Ok(bytes.into())
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(heaplapse_text::from_bytes(&self.to_slice()?).into())
    }

    #[inline]
    fn read_slice(&mut self, mut buffer: &mut [u8]) -> gimli::Result<()> {
        self.require(buffer.len())?;
        while !buffer.is_empty() {
            let run = self.run(self.start)?;
            let len = run.len().min(buffer.len());
            buffer[..len].copy_from_slice(&run[..len]);
            buffer = &mut buffer[len..];
            self.start += len;
        }
        Ok(())
    }

    // Most of DWARF is LEB128, which gimli reads through this.
    #[inline]
    fn read_u8(&mut self) -> gimli::Result<u8> {
        self.require(1)?;
        let byte = self.pages.page(self.start / PAGE)?[self.start % PAGE];
        self.start += 1;
        Ok(byte)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn inflating(bytes: Vec<u8>, len: usize) -> Section {
        Section::compressed(|| Some(Box::new(Cursor::new(bytes))), len)
    }

    #[test]
    fn steps_join_up_in_whatever_order_they_are_asked_for() {
        let len = 3 * PAGES_IN_STEP * PAGE + 5;
        let bytes: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let section = inflating(bytes.clone(), len);
        for at in [7, 2 * PAGES_IN_STEP * PAGE, PAGE, len - 1] {
            let mut rest = section.clone();
            rest.skip(at).unwrap();
            assert_eq!(rest.read_u8(), Ok(bytes[at]));
        }
        assert_eq!(section.to_slice().unwrap(), bytes);
    }

    #[test]
    fn reads_across_pages() {
        let mut bytes = vec![b'a'; 3 * PAGE];
        bytes[2 * PAGE + 1] = 0;
        let mut section = inflating(bytes, 3 * PAGE);
        assert_eq!(section.string_at(PAGE - 1).unwrap().len(), PAGE + 2);
        assert_eq!(section.string_at(2 * PAGE + 2), None);
        section.skip(2 * PAGE - 2).unwrap();
        assert_eq!(section.read_u32(), Ok(0x0061_6161));
    }

    #[test]
    fn a_stream_that_ends_early_keeps_its_whole_pages() {
        let section = inflating(vec![0; PAGE + 9], 4 * PAGE);
        assert_eq!(section.string_at(3 * PAGE), None);
        assert_eq!(section.string_at(PAGE), None);
        assert_eq!(section.string_at(5), Some(Vec::new()));
    }
}
