//! The socket on which `heaplapse mark` is heard. Anyone may connect, so each must show the recording's
//! file, open for writing: the kernel has then checked the right, by whatever rules the file system has.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use heaplapse_shm::marks::MAX_NAME_BYTES;
use rustix::event::{Timespec, epoll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketFlags};

use super::request;

/// Beyond this many callers that have yet to speak, the oldest is dropped.
const MAX_SILENT: usize = 16;
/// A flood of connections must not keep the collector from its other work.
const MAX_ACCEPTS_AT_ONCE: usize = 64;

pub(super) struct Desk {
    listener: OwnedFd,
    ready: OwnedFd,
    /// Oldest first.
    silent: Vec<Caller>,
    pub(super) is_recording: Box<dyn Fn(&File) -> bool>,
}

pub(super) struct Caller(OwnedFd);

enum Heard {
    Nothing,
    Mark(String),
    Refused,
}

impl Desk {
    pub(super) fn open(recording: u128) -> io::Result<Self> {
        let listener = request::socket(SocketFlags::NONBLOCK)?;
        rustix::net::bind(&listener, &request::address(recording)?)?;
        rustix::net::listen(&listener, MAX_ACCEPTS_AT_ONCE as i32 - 1)?;
        let ready = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let desk = Self { listener, ready, silent: Vec::new(), is_recording: Box::new(|_| false) };
        desk.watch(&desk.listener)?;
        Ok(desk)
    }

    /// By edges, or a connection that cannot be taken for want of descriptors would keep the collector awake.
    fn watch(&self, socket: &OwnedFd) -> rustix::io::Result<()> {
        epoll::add(
            &self.ready,
            socket,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }

    /// The names that have been asked for by those who may.
    pub(super) fn take_requests(&mut self) -> Vec<(String, Caller)> {
        let mut events = [MaybeUninit::uninit(); MAX_SILENT + 1];
        let waited = epoll::wait(&self.ready, &mut events, Some(&Timespec::default()));
        if waited.is_ok_and(|(events, _)| events.is_empty()) {
            return Vec::new();
        }
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted =
            (0..MAX_ACCEPTS_AT_ONCE).map_while(|_| rustix::net::accept_with(&self.listener, flags).ok());
        let mut requests = Vec::new();
        for caller in std::mem::take(&mut self.silent).into_iter().chain(accepted.map(Caller)) {
            match self.listen_to(&caller) {
                Heard::Mark(name) => requests.push((name, caller)),
                Heard::Refused => caller.answer(&request::REFUSAL),
                Heard::Nothing => {
                    // One that was silent before is watched already.
                    let _ = self.watch(&caller.0);
                    if self.silent.len() == MAX_SILENT {
                        self.silent.remove(0);
                    }
                    self.silent.push(caller);
                }
            }
        }
        requests
    }

    fn listen_to(&self, caller: &Caller) -> Heard {
        let mut name = [0; MAX_NAME_BYTES + 1];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut name)];
        let length = match rustix::net::recvmsg(&caller.0, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) => received.bytes,
            Err(Errno::AGAIN) => return Heard::Nothing,
            Err(_) => return Heard::Refused,
        };
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
            _ => None,
        });
        let name = &name[..length];
        if request::is_name(name) && file.is_some_and(|file| is_writable(&file) && (self.is_recording)(&file))
        {
            Heard::Mark(heaplapse_text::from_bytes(name))
        } else {
            Heard::Refused
        }
    }
}

fn is_writable(file: &File) -> bool {
    rustix::fs::fcntl_getfl(file).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
}

impl Caller {
    pub(super) fn confirm(self, at_ns: u64) {
        self.answer(&at_ns.to_le_bytes());
    }

    fn answer(self, packet: &[u8]) {
        let _ = rustix::net::send(&self.0, packet, SendFlags::NOSIGNAL);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use heaplapse_format::Header;

    use super::*;
    use crate::marks::{MarkError, send_mark};

    #[test]
    fn only_the_recording_itself_and_open_for_writing_is_proof() {
        let [recording, other] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let header = Header { id: crate::inbox::random().unwrap(), ..Header::default() };
        let mut desk = Desk::open(header.id).unwrap();
        let inode = recording.as_file().metadata().unwrap().ino();
        desk.is_recording = Box::new(move |file| file.metadata().unwrap().ino() == inode);
        let mut ask = |file: &File| {
            std::thread::scope(|scope| {
                let asking = scope.spawn(|| send_mark(file, &header, b"deploy"));
                while !asking.is_finished() {
                    for (name, caller) in desk.take_requests() {
                        caller.confirm(name.len() as u64);
                    }
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                asking.join().unwrap()
            })
        };
        assert!(matches!(ask(recording.as_file()), Ok(6)));
        assert!(matches!(ask(&File::open(recording.path()).unwrap()), Err(MarkError::OtherFile)));
        assert!(matches!(ask(other.as_file()), Err(MarkError::OtherFile)));
    }
}
