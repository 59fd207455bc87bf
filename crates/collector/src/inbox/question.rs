//! A recorder's question, and the way back for its answer.

use std::os::fd::OwnedFd;

use heaplapse_shm::note::{HEARD, Note};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};

use crate::ids::Pid;
use crate::probes::files::OpenFiles;

pub(crate) struct Asked {
    pub(crate) pid: Pid,
    /// Those that came with the question.
    pub(crate) files: OpenFiles,
    pub(super) note: Vec<u8>,
    pub(crate) reply: Reply,
}

impl Asked {
    pub(crate) fn note(&self) -> Option<Note<'_>> {
        Some(Note::decode(&self.note).ok()?.0)
    }
}

/// The thread that asked waits until this is used or dropped, or its own patience ends.
#[derive(Default)]
pub(crate) struct Reply {
    /// `None` where nobody waits.
    socket: Option<OwnedFd>,
}

impl Reply {
    /// Tells the recorder that its question is heard.
    pub(super) fn on(socket: &OwnedFd) -> Self {
        let reply = Self { socket: socket.try_clone().ok() };
        if reply.socket.is_none() {
            let _ = rustix::net::shutdown(socket, Shutdown::Write);
        }
        reply.put(&HEARD.to_le_bytes());
        reply
    }

    /// Whether the thread still waits. It closes the connection when its patience ends.
    pub(crate) fn is_awaited(&self) -> bool {
        let peek =
            |socket| rustix::net::recv(socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT).err();
        self.socket.as_ref().and_then(peek) == Some(Errno::AGAIN)
    }

    /// Who asked, as the kernel knows it.
    pub(crate) fn user(&self) -> Option<u32> {
        Some(rustix::net::sockopt::socket_peercred(self.socket.as_ref()?).ok()?.uid.as_raw())
    }

    /// Only the first answer is read.
    pub(crate) fn send(&self, answer: &[u8]) {
        self.put(&(answer.len() as u64).to_le_bytes());
        if !answer.is_empty() {
            self.put(answer);
        }
    }

    fn put(&self, packet: &[u8]) {
        if let Some(socket) = &self.socket {
            let _ = rustix::net::send(socket, packet, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // The inbox has the connection open too, so closing this would not be noticed.
        if let Some(socket) = &self.socket {
            let _ = rustix::net::shutdown(socket, Shutdown::Write);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

    use super::*;

    /// The packets that a recorder reads, up to the end of the connection.
    fn packets_after(act: impl FnOnce(Reply)) -> Vec<Vec<u8>> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::NONBLOCK, None).unwrap();
        act(Reply::on(&ours));
        let next = || {
            let mut packet = [0; 64];
            let length = rustix::io::read(&theirs, &mut packet).unwrap();
            (length > 0).then(|| packet[..length].to_vec())
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn the_wait_ends_with_an_answer_or_without() {
        let word = |word: u64| word.to_le_bytes().to_vec();
        assert_eq!(packets_after(|reply| reply.send(b"yes")), [word(HEARD), word(3), b"yes".to_vec()]);
        assert_eq!(packets_after(|reply| reply.send(b"")), [word(HEARD), word(0)]);
        assert_eq!(packets_after(drop), [word(HEARD)]);
    }
}
