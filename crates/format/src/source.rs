//! The bytes of a recording, read at any offset.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::chunk::{self, Chunk};
use crate::{Error, Result};

/// For reading a file from start to end.
const SCAN_BUFFER_BYTES: usize = 64 << 10;

pub(crate) enum Source {
    File(File),
    Bytes(Vec<u8>),
}

impl Source {
    /// What cannot be read at any offset, such as a pipe, is read into memory.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        if file.metadata()?.is_file() {
            return Ok(Self::File(file));
        }
        // An endless device is turned away by its first bytes.
        let mut copying = Copying { input: &mut file, copy: Vec::new() };
        chunk::read_header(&mut copying)?;
        let mut bytes = copying.copy;
        file.read_to_end(&mut bytes)?;
        Ok(Self::Bytes(bytes))
    }

    pub(crate) fn len(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Bytes(bytes) => Ok(bytes.len() as u64),
        }
    }

    pub(crate) fn at(&self, offset: u64) -> impl Read {
        BufReader::with_capacity(1_024, Tail { source: self, offset })
    }

    /// Whether every chunk up to a trailer has its checksum, and that trailer ends the file. It decodes
    /// only the header. `progress` is told the offset reached.
    pub(crate) fn is_intact(&self, progress: &mut dyn FnMut(u64)) -> Result<bool> {
        let input = &mut BufReader::with_capacity(SCAN_BUFFER_BYTES, Tail { source: self, offset: 0 });
        let (_, seal, mut offset) = chunk::read_header(input)?;
        loop {
            match Chunk::read(input, offset, seal) {
                Ok(Some(chunk)) if chunk.kind == chunk::TRAILER => return Ok(chunk.end == self.len()?),
                Ok(Some(chunk)) => offset = chunk.end,
                Ok(None) | Err(Error::Cut { .. } | Error::Damaged { .. }) => return Ok(false),
                Err(error) => return Err(error),
            }
            progress(offset);
        }
    }
}

struct Copying<R> {
    input: R,
    copy: Vec<u8>,
}

impl<R: Read> Read for Copying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|count| self.copy.extend_from_slice(&buffer[..*count]))
    }
}

struct Tail<'a> {
    source: &'a Source,
    offset: u64,
}

impl Read for Tail<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.source {
            Source::File(file) => file.read_at(buffer, self.offset)?,
            Source::Bytes(bytes) => bytes.get(self.offset as usize..).unwrap_or_default().read(buffer)?,
        };
        self.offset += count as u64;
        Ok(count)
    }
}
