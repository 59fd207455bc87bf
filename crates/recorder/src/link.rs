//! A connection to the collector's socket, open only for as long as one announcement or question takes.

use heaplapse_shm::note::{MAX_PACKET_DESCRIPTORS, Note};

use crate::arch::call;
use crate::config::Config;
use crate::memory::{self, Text};
use crate::sys::{self, Descriptor, Errno};

/// How long the program may be held up by a collector that takes nothing off its socket.
const PATIENCE_MS: u64 = 2000;

#[derive(PartialEq, Eq)]
pub(crate) enum Failure {
    CollectorGone,
    Unreachable,
}

pub(crate) struct Link {
    socket: Descriptor,
    token: u128,
}

impl Link {
    pub(crate) fn connect(config: &Config) -> Result<Self, Failure> {
        const AF_UNIX: usize = 1;
        const SEQPACKET_CLOEXEC: usize = 5 | 0o2_000_000;
        const SO_PEERCRED: usize = 17;
        const SO_SNDTIMEO: usize = 21;
        let session = &config.session;
        // SAFETY: takes no pointer.
        let socket = unsafe { Descriptor::from_call(call::SOCKET, &[AF_UNIX, SEQPACKET_CLOEXEC]) }
            .map_err(|_| Failure::Unreachable)?;
        let _ = set_timeout(&socket, SO_SNDTIMEO, PATIENCE_MS);

        let connect = |prefix: &[u8], name: &str| {
            let mut address = [0; 110];
            let mut text = Text::new(&mut address);
            let address = text.add(&(AF_UNIX as u16).to_ne_bytes()).add(prefix).add(name.as_bytes()).bytes();
            // SAFETY: the kernel reads only the address.
            retry(|| unsafe {
                sys::checked(call::CONNECT, &[socket.0 as usize, sys::address_of(address), address.len()])
            })
        };
        let by_path = if session.socket_path.is_empty() {
            Err(Errno::INVAL)
        } else {
            connect(b"", session.socket_path)
        };
        match by_path {
            Ok(()) => {}
            Err(Errno::CONNREFUSED) => return Err(Failure::CollectorGone),
            Err(Errno::AGAIN) => return Err(Failure::Unreachable),
            Err(_) => {
                connect(b"\0", session.socket_name).map_err(|_| Failure::Unreachable)?;
                // Anyone can take an abstract name once the collector has left it.
                let mut credentials = [0; 12];
                let is_known = sys::socket_option(socket.0, SO_PEERCRED, &mut credentials).is_ok();
                if !is_known || credentials[4..8] != session.collector_uid.to_ne_bytes() {
                    return Err(Failure::Unreachable);
                }
            }
        }
        Ok(Self { socket, token: session.token })
    }

    /// Sends one packet. Each descriptor goes with the next note that stands for one.
    pub(crate) fn send(&self, notes: &[Note], descriptors: &[i32]) -> bool {
        notes.split_first().is_some_and(|(&first, rest)| self.send_after(first, rest, descriptors))
    }

    /// The same, with one more note in front.
    pub(crate) fn send_after(&self, first: Note, notes: &[Note], descriptors: &[i32]) -> bool {
        let token = Note::Token { low: self.token as u64, high: (self.token >> 64) as u64 };
        let encode =
            |put: &mut dyn FnMut(u64)| [token, first].iter().chain(notes).for_each(|note| note.encode(put));
        let mut bytes = 0;
        encode(&mut |_| bytes += 8);
        let sent = memory::with_buffer(bytes, |buffer| {
            let mut packet = Text::new(buffer);
            encode(&mut |word| {
                packet.add(&word.to_le_bytes());
            });
            let mut result = self.transmit(packet.bytes(), descriptors);
            // Descriptors in flight count against the sender's limit while the collector is stopped.
            if result == Err(Errno::TOOMANYREFS)
                && let Ok([soft, hard]) = sys::limit(sys::RLIMIT_NOFILE, None)
            {
                let _ = sys::limit(sys::RLIMIT_NOFILE, Some(&[hard, hard]));
                for _ in 0..PATIENCE_MS / 10 {
                    result = self.transmit(packet.bytes(), descriptors);
                    // The collector can find module files by their paths.
                    if result != Err(Errno::TOOMANYREFS) || matches!(first, Note::File { .. }) {
                        break;
                    }
                    sys::sleep_ms(10);
                }
                let _ = sys::limit(sys::RLIMIT_NOFILE, Some(&[soft, hard]));
            }
            result.is_ok()
        });
        sent == Some(true)
    }

    /// The length of the next packet, or 0 once the collector has no more to say. The patience must not be 0.
    pub(crate) fn receive(&self, patience_ms: u64, packet: &mut [u8]) -> sys::Result<usize> {
        const SO_RCVTIMEO: usize = 20;
        set_timeout(&self.socket, SO_RCVTIMEO, patience_ms)?;
        // The kernel would count a `read` among the program's I/O.
        let arguments = [self.socket.0 as usize, sys::address_of_mut(packet), packet.len()];
        // SAFETY: the kernel fills at most the packet.
        unsafe { sys::checked(call::RECVFROM, &arguments) }
    }

    fn transmit(&self, packet: &[u8], descriptors: &[i32]) -> sys::Result<()> {
        const SCM_RIGHTS: i32 = 1;
        const MSG_NOSIGNAL: usize = 0x4000;
        #[repr(C)]
        struct Rights(usize, i32, i32, [i32; MAX_PACKET_DESCRIPTORS]);

        let length = 16 + size_of_val(descriptors);
        let mut rights = Rights(length, sys::SOL_SOCKET as i32, SCM_RIGHTS, [0; _]);
        rights.3.get_mut(..descriptors.len()).ok_or(Errno::INVAL)?.copy_from_slice(descriptors);
        let data = [sys::address_of(packet), packet.len()];
        let control = if descriptors.is_empty() { 0 } else { length };
        let message = [0, 0, sys::address_of(&data), 1, sys::address_of(&rights), control, 0];
        let arguments = [self.socket.0 as usize, sys::address_of(&message), MSG_NOSIGNAL];
        // SAFETY: `message` is a `msghdr`, and all that it points to outlives the call.
        retry(|| unsafe { sys::checked(call::SENDMSG, &arguments) })
    }
}

fn set_timeout(socket: &Descriptor, option: usize, milliseconds: u64) -> sys::Result<usize> {
    let time = [milliseconds / 1000, milliseconds % 1000 * 1000];
    let arguments = [socket.0 as usize, sys::SOL_SOCKET, option, sys::address_of(&time), size_of_val(&time)];
    // SAFETY: a `timeval` is two words.
    unsafe { sys::checked(call::SETSOCKOPT, &arguments) }
}

/// Repeats an interrupted call, but not for ever: each try waits afresh.
fn retry(mut attempt: impl FnMut() -> sys::Result<usize>) -> sys::Result<()> {
    (0..100)
        .map(|_| attempt())
        .find(|result| *result != Err(Errno::INTR))
        .unwrap_or(Err(Errno::AGAIN))
        .map(drop)
}
