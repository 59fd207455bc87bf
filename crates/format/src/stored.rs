//! The header and the trailer's small parts as they are stored, apart from the public types that they
//! become. The order of the fields here is the file's layout.

use std::collections::{BTreeMap, BTreeSet};

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use crate::{Error, Result};

/// Whatever decodes a chunk is told this, and matches on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    One = 1,
}

impl Version {
    /// The one that is written. All stay readable.
    pub(crate) const NEWEST: Self = Self::One;

    pub(crate) fn of(byte: u8) -> Result<Self> {
        match byte {
            0 => Err(Error::Foreign),
            1 => Ok(Self::One),
            _ => Err(Error::Newer(byte)),
        }
    }
}

#[derive(Encode, Decode)]
pub(crate) struct Header {
    id: u128,
    sources: Vec<u128>,
    command: Vec<String>,
    host: String,
    labels: BTreeMap<String, String>,
    start_unix_ns: u64,
    interval_ns: u64,
    mode: Mode,
    io: bool,
    mappings: bool,
    vitals: bool,
    waits: bool,
    hardware: bool,
    io_paths: Vec<String>,
}

#[derive(Encode, Decode)]
enum Mode {
    Counts,
    Sizes,
    Stacks,
}

impl From<crate::Header> for Header {
    fn from(header: crate::Header) -> Self {
        let crate::Measured { io, mappings, vitals, waits, hardware } = header.measured;
        Self {
            id: header.id,
            sources: header.sources,
            command: header.command,
            host: header.host,
            labels: header.labels,
            start_unix_ns: header.start_unix_ns,
            interval_ns: header.interval_ns,
            mode: match header.mode {
                crate::Mode::Counts => Mode::Counts,
                crate::Mode::Sizes => Mode::Sizes,
                crate::Mode::Stacks => Mode::Stacks,
            },
            io,
            mappings,
            vitals,
            waits,
            hardware,
            io_paths: header.io_paths,
        }
    }
}

impl From<Header> for crate::Header {
    fn from(header: Header) -> Self {
        let Header { io, mappings, vitals, waits, hardware, .. } = header;
        Self {
            id: header.id,
            sources: header.sources,
            command: header.command,
            host: header.host,
            labels: header.labels,
            start_unix_ns: header.start_unix_ns,
            interval_ns: header.interval_ns,
            mode: match header.mode {
                Mode::Counts => crate::Mode::Counts,
                Mode::Sizes => crate::Mode::Sizes,
                Mode::Stacks => crate::Mode::Stacks,
            },
            measured: crate::Measured { io, mappings, vitals, waits, hardware },
            io_paths: header.io_paths,
        }
    }
}

/// In the trailer, only a code and a signal are followed by their status.
#[derive(Clone, Copy, Default)]
pub(crate) struct Exit {
    pub(crate) kind: u64,
    pub(crate) status: i32,
}

impl Exit {
    const CODE: u64 = 1;
    const SIGNAL: u64 = 2;
}

impl From<crate::Exit> for Exit {
    fn from(exit: crate::Exit) -> Self {
        let (kind, status) = match exit {
            crate::Exit::Unknown => (0, 0),
            crate::Exit::Code(code) => (Self::CODE, code),
            crate::Exit::Signal(signal) => (Self::SIGNAL, signal),
            crate::Exit::Exec => (3, 0),
            crate::Exit::StillRunning => (4, 0),
            crate::Exit::Unwatched => (5, 0),
        };
        Self { kind, status }
    }
}

impl From<Exit> for crate::Exit {
    fn from(exit: Exit) -> Self {
        match exit.kind {
            Exit::CODE => Self::Code(exit.status),
            Exit::SIGNAL => Self::Signal(exit.status),
            3 => Self::Exec,
            4 => Self::StillRunning,
            5 => Self::Unwatched,
            _ => Self::Unknown,
        }
    }
}

impl Encode for Exit {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.kind.encode(encoder)?;
        if matches!(self.kind, Self::CODE | Self::SIGNAL) { self.status.encode(encoder) } else { Ok(()) }
    }
}

impl<Context> Decode<Context> for Exit {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let kind = u64::decode(decoder)?;
        let status = if matches!(kind, Self::CODE | Self::SIGNAL) { i32::decode(decoder)? } else { 0 };
        Ok(Self { kind, status })
    }
}

bincode::impl_borrow_decode!(Exit);

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Totals {
    pub(crate) duration_ns: u64,
    pub(crate) exit: Exit,
    pub(crate) process_labels: BTreeMap<String, String>,
    pub(crate) heap_seen: bool,
    pub(crate) allocations: u64,
    pub(crate) frees: u64,
    pub(crate) allocated_bytes: u64,
    pub(crate) freed_bytes: u64,
    pub(crate) temporary: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) max_rss_bytes: Option<u64>,
    pub(crate) cpu_ns: u64,
    pub(crate) read: u64,
    pub(crate) written: u64,
}

#[derive(Default, Encode, Decode)]
pub(crate) struct Gaps {
    pub(crate) part_is_missing: bool,
    pub(crate) unseen_programs: BTreeSet<String>,
}
