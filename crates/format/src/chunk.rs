//! The framing of a file: magic, version, then chunks of a kind, a length, a payload and a checksum.

use std::io::{self, Read, Write};

use crate::codec::{Packer, Unpacker, put_varint};
use crate::error::{Checked, Fault, ensure};
use crate::stored::{self, Version};
use crate::{Error, Header, Result};

const MAGIC: &[u8; 8] = b"\x89LAPSE\r\n";
const PREAMBLE_BYTES: u64 = MAGIC.len() as u64 + 1;
const MAX_PAYLOAD_BYTES: usize = 128 << 20;
/// Bincode's containers take up to 24 times the bytes that describe them.
const MAX_BINCODE_BYTES: usize = 4 << 20;

pub(crate) const HEADER: u8 = b'H';
pub(crate) const BATCH: u8 = b'B';
pub(crate) const SUMS: u8 = b'S';
pub(crate) const NODE: u8 = b'N';
pub(crate) const TRAILER: u8 = b'T';

/// Ties a chunk to its place in its file, so that one that was moved, lost or taken from another
/// recording is found out, and so that each knows how it is to be decoded.
#[derive(Clone, Copy)]
pub(crate) struct Seal {
    version: Version,
    /// 0 for the header itself.
    header_checksum: u32,
}

impl Seal {
    fn checksum(self, offset: u64, head: &[u8], payload: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        [&self.header_checksum.to_le_bytes()[..], &offset.to_le_bytes(), head, payload]
            .iter()
            .for_each(|part| hasher.update(part));
        hasher.finalize()
    }
}

pub(crate) struct Chunk {
    pub(crate) version: Version,
    pub(crate) kind: u8,
    pub(crate) offset: u64,
    /// The offset of the next chunk.
    pub(crate) end: u64,
    pub(crate) payload: Vec<u8>,
    checksum: u32,
}

impl Chunk {
    /// `None` where the input ends before the chunk's first byte.
    pub(crate) fn read(input: &mut impl Read, offset: u64, seal: Seal) -> Result<Option<Self>> {
        let mut read =
            |bytes: &mut Vec<u8>, count: usize| match input.take(count as u64).read_to_end(bytes)? {
                got if got == count => Ok(()),
                _ => Err(Error::Cut { offset }),
            };
        let mut head = Vec::new();
        match read(&mut head, 2) {
            Err(Error::Cut { .. }) if head.is_empty() => return Ok(None),
            other => other?,
        }
        while head[head.len() - 1] >= 0x80 && head.len() < 6 {
            read(&mut head, 1)?;
        }
        let length =
            Unpacker::plain(&head[1..]).number().ok().filter(|length| *length <= MAX_PAYLOAD_BYTES as u64);
        let length = length.ok_or(Fault("a chunk claims an absurd size").at(offset))? as usize;
        let mut payload = Vec::with_capacity(length.min(1 << 20) + 4);
        read(&mut payload, length + 4)?;
        let checksum = seal.checksum(offset, &head, &payload[..length]);
        if payload[length..] != checksum.to_le_bytes() {
            return Err(Fault("a checksum does not match").at(offset));
        }
        payload.truncate(length);
        Ok(Some(Self {
            version: seal.version,
            kind: head[0],
            offset,
            end: offset + (head.len() + length + 4) as u64,
            payload,
            checksum,
        }))
    }

    pub(crate) fn decode<T>(&self, decode: impl FnOnce(&[u8]) -> Checked<T>) -> Result<T> {
        decode(&self.payload).map_err(|fault| fault.at(self.offset))
    }
}

/// Reads the start of a file, and gives the offset at which the rest begins.
pub(crate) fn read_header(input: &mut impl Read) -> Result<(Header, Seal, u64)> {
    let mut start = Vec::new();
    input.take(PREAMBLE_BYTES).read_to_end(&mut start)?;
    let version = match start.strip_prefix(MAGIC) {
        None if start.is_empty() => return Err(Error::Empty),
        Some(&[version]) => Version::of(version)?,
        _ if MAGIC.starts_with(&start) => return Err(Error::Cut { offset: 0 }),
        _ => return Err(Error::Foreign),
    };
    let seal = Seal { version, header_checksum: 0 };
    let chunk = Chunk::read(input, PREAMBLE_BYTES, seal)?.ok_or(Error::Cut { offset: PREAMBLE_BYTES })?;
    let header = chunk.decode(|payload| {
        ensure(chunk.kind == HEADER, "the header is missing")?;
        let header = match version {
            Version::One => Header::from(from_bincode::<stored::Header>(payload)?),
        };
        ensure(header.interval_ns > 0, "the interval is zero").map(|()| header)
    })?;
    Ok((header, Seal { header_checksum: chunk.checksum, ..seal }, chunk.end))
}

/// A frame that holds `value` as bincode.
pub(crate) fn to_bincode(value: &impl bincode::Encode) -> io::Result<Vec<u8>> {
    let bytes = bincode::encode_to_vec(value, bincode::config::standard()).map_err(io::Error::other)?;
    ensure(bytes.len() <= MAX_BINCODE_BYTES, "a command line or its labels are absurdly long")?;
    Packer::from(bytes).frame()
}

/// Bytes after the value are left for later versions.
pub(crate) fn from_bincode<T: bincode::Decode<()>>(mut payload: &[u8]) -> Checked<T> {
    let frame = crate::codec::Frame::take(&mut payload)?;
    let bytes = frame.decompress(MAX_BINCODE_BYTES)?;
    let config = bincode::config::standard().with_limit::<{ 8 * MAX_BINCODE_BYTES }>();
    Ok(bincode::decode_from_slice(&bytes, config).map_err(|_| Fault("a chunk cannot be decoded"))?.0)
}

/// Appends chunks, and hands them to `out` together.
pub(crate) struct Appender<W> {
    out: W,
    seal: Seal,
    written: u64,
    unsent: Vec<u8>,
    /// After a failed write the file may end inside a chunk, and nothing can follow that.
    failure: Option<io::ErrorKind>,
}

impl<W: Write> Appender<W> {
    pub(crate) fn start(out: W, header: Header) -> io::Result<Self> {
        let seal = Seal { version: Version::NEWEST, header_checksum: 0 };
        let unsent = [&MAGIC[..], &[seal.version as u8]].concat();
        let mut appender = Self { out, seal, written: 0, unsent, failure: None };
        appender.seal.header_checksum =
            appender.frame(HEADER, &to_bincode(&stored::Header::from(header))?)?;
        appender.send().map(|()| appender)
    }

    pub(crate) fn position(&self) -> u64 {
        self.written + self.unsent.len() as u64
    }

    /// Returns the chunk's offset.
    pub(crate) fn append(&mut self, kind: u8, payload: &[u8]) -> io::Result<u64> {
        let offset = self.position();
        self.frame(kind, payload).map(|_| offset)
    }

    fn frame(&mut self, kind: u8, payload: &[u8]) -> io::Result<u32> {
        ensure(payload.len() <= MAX_PAYLOAD_BYTES, "one interval holds too much")?;
        let mut head = vec![kind];
        put_varint(&mut head, payload.len() as u64);
        let checksum = self.seal.checksum(self.position(), &head, payload);
        [&head, payload, &checksum.to_le_bytes()].iter().for_each(|part| self.unsent.extend_from_slice(part));
        Ok(checksum)
    }

    pub(crate) fn send(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.unsent);
        if let Some(kind) = self.failure {
            return Err(kind.into());
        }
        let sent = self.out.write_all(&bytes).and_then(|()| self.out.flush());
        sent.inspect_err(|error| self.failure = Some(error.kind()))?;
        self.written += bytes.len() as u64;
        Ok(())
    }
}
