//! The asking end of `heaplapse mark`, and what both ends agree on.
//!
//! A request is one packet: the name, with a descriptor of the recording that is open for writing. The answer
//! is the mark's time in 8 bytes, or one byte for a refusal.

use std::fmt;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use heaplapse_format::Header;
use heaplapse_shm::marks::MAX_NAME_BYTES;
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};

pub(super) const REFUSAL: [u8; 1] = [0];
/// Beyond the wait for an interval's end. A scan of a large heap takes some of it.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a recording was not marked.
#[derive(Debug)]
#[non_exhaustive]
pub enum MarkError {
    BadName,
    NotBeingWritten,
    /// The file is a copy of the recording, or another has just taken its place.
    OtherFile,
    NoAnswer,
    System(io::Error),
}

impl fmt::Display for MarkError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::BadName => write!(out, "a mark's name has 1 to {MAX_NAME_BYTES} bytes"),
            Self::NotBeingWritten => out.write_str(
                "it is not being recorded: its `record` has ended, or runs on another host or in another container",
            ),
            Self::OtherFile => out.write_str("it is a copy of the file that `record` is writing"),
            Self::NoAnswer => {
                out.write_str("its `record` does not answer; if that is stopped, it sets the mark when it goes on")
            }
            Self::System(error) => error.fmt(out),
        }
    }
}

impl std::error::Error for MarkError {}

impl From<Errno> for MarkError {
    fn from(error: Errno) -> Self {
        match error {
            Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE => Self::NotBeingWritten,
            Errno::AGAIN => Self::NoAnswer,
            other => Self::System(other.into()),
        }
    }
}

pub(super) fn address(recording: u128) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("heaplapse-marks-{recording:032x}").as_bytes())
}

pub(super) fn socket(flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)
}

pub(super) fn is_name(name: &[u8]) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
}

/// Names the present moment of a recording that is being written, and returns its time once it is in the file.
///
/// `file` is that recording, open for writing, which proves the right to mark it. Nothing is written through it.
pub fn send_mark(file: &File, header: &Header, name: &[u8]) -> Result<u64, MarkError> {
    if !is_name(name) {
        return Err(MarkError::BadName);
    }
    let socket = socket(SocketFlags::empty())?;
    let patience = PATIENCE + 2 * Duration::from_nanos(header.interval_ns);
    sockopt::set_socket_timeout(&socket, Timeout::Send, Some(patience))?;
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(patience))?;
    rustix::net::connect(&socket, &address(header.id)?)?;

    // Once `record` has gone, anyone can take its address, and must not be handed the file.
    let owner = file.metadata().map_err(MarkError::System)?.uid();
    let listener = sockopt::socket_peercred(&socket)?.uid;
    if !(listener.is_root() || listener.as_raw() == owner || listener == rustix::process::geteuid()) {
        return Err(MarkError::NotBeingWritten);
    }

    let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(&socket, &[IoSlice::new(name)], &mut control, SendFlags::NOSIGNAL)?;
    let mut answer = [0; 8];
    match rustix::io::retry_on_intr(|| rustix::net::recv(&socket, &mut answer, RecvFlags::empty()))?.0 {
        0 => Err(MarkError::NotBeingWritten),
        8 => Ok(u64::from_le_bytes(answer)),
        _ => Err(MarkError::OtherFile),
    }
}
