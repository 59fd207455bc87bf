//! The socket on which processes announce themselves and hand over their memory and module files.
//!
//! Anyone may connect, since servers change user. Only a packet with the tree's token is heard,
//! and nothing is sent back but the answer to a question in one.

mod files;
mod packet;
pub(crate) mod question;

use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heaplapse_format::Mode;
use heaplapse_shm::note::{MAX_PACKET_BYTES, MAX_PACKET_DESCRIPTORS};
use heaplapse_shm::session::{Session, option};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};

use self::files::Files;
use self::packet::Heard;
use self::question::Asked;
use crate::ids::Pid;
use crate::options::{Options, Python};
use crate::probes::descriptors;
use crate::probes::files::{ModuleFiles, key_of};
use crate::tree::arrival::{Arrival, Hello, Kind, Message};

/// Beyond this, the connection that has gone longest without showing the token is closed.
const MAX_STRANGERS: usize = 256;
/// Where descriptors are short, a connection has this long to show the token while others wait.
const STRANGERS_TIME: Duration = Duration::from_secs(2);
/// A flood of connections must not keep the collector from its other work.
const MAX_ACCEPTS_AT_ONCE: usize = 8192;
/// Each may hold a descriptor.
const MAX_WAITING_MESSAGES: usize = 128;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

struct Connection {
    socket: OwnedFd,
    pid: Pid,
    since: Instant,
    is_trusted: bool,
}

/// Where the processes of one recording find its collector. It must be open before the first starts.
pub struct Inbox {
    token: u128,
    /// In the abstract namespace.
    name: String,
    path: Option<String>,
    /// The first is the one that a recorder tries first.
    listeners: Vec<OwnedFd>,
    /// Oldest first.
    connections: Vec<Connection>,
    ready: OwnedFd,
    /// Whether the last connection took a descriptor of the reserve.
    is_short: bool,
    /// How many have been accepted since [`Self::take_accepted`].
    accepted: usize,
    packet: Vec<u8>,
    messages: VecDeque<Message>,
    questions: Vec<Asked>,
    files: Files,
}

pub(crate) fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u128::from_ne_bytes(bytes))
}

fn listen(address: rustix::io::Result<SocketAddrUnix>) -> io::Result<OwnedFd> {
    bind_and_listen(Inbox::socket()?, address)
}

fn bind_and_listen(socket: OwnedFd, address: rustix::io::Result<SocketAddrUnix>) -> io::Result<OwnedFd> {
    rustix::net::bind(&socket, &address?)?;
    rustix::net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

fn watch(ready: &OwnedFd, socket: &OwnedFd) -> rustix::io::Result<()> {
    epoll::add(ready, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN | epoll::EventFlags::ET)
}

impl Inbox {
    /// With a `folder`, the socket has a path there too, for processes in another network namespace.
    pub fn open(folder: Option<&str>) -> io::Result<Self> {
        let name = format!("heaplapse-{:016x}", random()? as u64);
        let mut listeners = vec![listen(SocketAddrUnix::new_abstract_name(name.as_bytes()))?];
        let path = folder.map(|folder| format!("{folder}/{name}")).filter(|path| {
            listen(SocketAddrUnix::new(path.as_str())).map(|socket| listeners.insert(0, socket)).is_ok()
                && fs::set_permissions(path, Permissions::from_mode(0o666)).is_ok()
        });
        let ready = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        listeners.iter().try_for_each(|listener| watch(&ready, listener))?;
        Ok(Self {
            token: random()?,
            name,
            path,
            listeners,
            connections: Vec::new(),
            ready,
            is_short: false,
            accepted: 0,
            packet: vec![0; MAX_PACKET_BYTES],
            messages: VecDeque::new(),
            questions: Vec::new(),
            files: Files::default(),
        })
    }

    /// One for [`Self::listen_on`], in the network namespace of the calling thread.
    pub fn socket() -> io::Result<OwnedFd> {
        Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
    }

    /// Takes its abstract name in another network namespace too.
    pub fn listen_on(&mut self, socket: OwnedFd) -> io::Result<()> {
        let listener = bind_and_listen(socket, SocketAddrUnix::new_abstract_name(self.name.as_bytes()))?;
        watch(&self.ready, &listener)?;
        self.listeners.push(listener);
        Ok(())
    }

    /// Takes a file as if a process had sent it.
    pub(crate) fn keep_file(&mut self, key: u64, file: &File) -> Option<Arc<File>> {
        self.files.keep(key, file.try_clone().ok()?.into())
    }

    /// The entry of the environment, `NAME=value`, that leads a recorder here.
    pub fn session(&self, options: &Options, first_pid: u32) -> String {
        let switches = [
            (option::STACKS, options.mode == Mode::Stacks),
            (option::IO, options.measured.io),
            (option::MAPPINGS, options.measured.mappings),
            (option::VITALS, options.measured.vitals),
            (option::WAITS, options.measured.waits),
            (option::LIFETIMES, options.lifetimes),
            (option::LEAKS, options.leaks),
            (option::FOLLOW, options.follow),
            (option::PATCH, options.patch),
            (option::PYTHON_FRAMES, options.python != Python::Off),
            (option::PYTHON_OBJECTS, options.python.counts_objects()),
            (option::PYTHON_NATIVE, options.python == Python::Native),
        ];
        let session = Session {
            token: self.token,
            options: switches.iter().filter(|(_, is_on)| *is_on).map(|(bit, _)| bit).sum(),
            first_pid,
            collector_uid: rustix::process::geteuid().as_raw(),
            max_stacks: options.max_stacks,
            python_depth: options.python_depth,
            interval_ns: options.interval.as_nanos() as u64,
            socket_name: &self.name,
            socket_path: self.path.as_deref().unwrap_or_default(),
        };
        format!("{}={session}", heaplapse_shm::session::VARIABLE)
    }

    /// Closes it, and lets the processes that have not been heard yet stop counting.
    pub fn dismiss(mut self) {
        while let Some(message) = self.next() {
            if let Message::Started(Arrival {
                kind: Kind::Recorded(Hello { area: Some(area), .. }), ..
            }) = message
            {
                area.segment.detach();
                area.notify();
            }
        }
    }

    /// Readable when something new has come.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }

    /// The next message, of all that were sent before this call.
    pub(crate) fn next(&mut self) -> Option<Message> {
        if self.messages.is_empty() {
            self.receive();
        }
        self.messages.pop_front()
    }

    /// The questions that have been received. What came before them has been, too.
    pub(crate) fn take_questions(&mut self, is_wanted: impl Fn(&Asked) -> bool) -> Vec<Asked> {
        self.questions.extract_if(.., |asked| is_wanted(asked)).collect()
    }

    /// Whether one has been received, which [`Self::descriptor`] then no longer tells.
    pub(crate) fn has_question(&self) -> bool {
        !self.questions.is_empty()
    }

    /// How many connections have been accepted since the last call.
    pub(crate) fn take_accepted(&mut self) -> usize {
        std::mem::take(&mut self.accepted)
    }

    fn receive(&mut self) {
        let mut events = [MaybeUninit::uninit(); 64];
        let now = rustix::event::Timespec::default();
        while epoll::wait(&self.ready, &mut events, Some(&now)).is_ok_and(|(_, unused)| unused.is_empty()) {}
        // Older connections come first, which keeps the messages of one process in order.
        self.read_connections(|_| true);
        for listener in 0..self.listeners.len() {
            let mut left = MAX_ACCEPTS_AT_ONCE;
            while let Some(socket) = self.accept(listener, &mut left) {
                // A child that has lost the way there, as by `chroot`, must not be heard before its parent.
                while listener > 0
                    && let Some(earlier) = self.accept(0, &mut left)
                {
                    self.admit(earlier);
                }
                self.admit(socket);
            }
        }
    }

    /// `left` is how many more may be accepted.
    fn accept(&mut self, listener: usize, left: &mut usize) -> Option<OwnedFd> {
        *left = left.checked_sub(1)?;
        self.make_room().then_some(())?;
        let socket = rustix::net::accept_with(&self.listeners[listener], FLAGS).ok()?;
        self.is_short = descriptors::is_in_reserve(&socket);
        self.accepted += 1;
        Some(socket)
    }

    /// Returns whether one more connection can be taken, with the descriptors that it brings.
    fn make_room(&mut self) -> bool {
        if !self.is_short {
            return self.messages.len() < MAX_WAITING_MESSAGES;
        }
        let most_connections = (descriptors::reserve() / 2).max(1) as usize;
        if self.connections.len() >= most_connections {
            self.connections
                .retain(|connection| connection.is_trusted || connection.since.elapsed() < STRANGERS_TIME);
        }
        self.messages.is_empty() && self.connections.len() < most_connections
    }

    fn admit(&mut self, socket: OwnedFd) -> Option<()> {
        let pid = Pid::new(rustix::net::sockopt::socket_peercred(&socket).ok()?.pid.as_raw_pid() as u64)?;
        self.read_connections(|earlier| earlier.pid == pid);
        let mut connection = Connection { socket, pid, since: Instant::now(), is_trusted: false };
        self.read(&mut connection).then_some(())?;
        watch(&self.ready, &connection.socket).ok()?;
        if self.connections.len() >= MAX_STRANGERS
            && let Some(oldest) = self.connections.iter().position(|connection| !connection.is_trusted)
        {
            self.connections.remove(oldest);
        }
        self.connections.push(connection);
        Some(())
    }

    fn read_connections(&mut self, is_chosen: impl Fn(&Connection) -> bool) {
        let mut connections = std::mem::take(&mut self.connections);
        connections.retain_mut(|connection| !is_chosen(connection) || self.read(connection));
        self.connections = connections;
    }

    /// Returns whether more may come.
    fn read(&mut self, connection: &mut Connection) -> bool {
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_PACKET_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let data = &mut [IoSliceMut::new(&mut self.packet)];
            let length =
                match rustix::net::recvmsg(&connection.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
                    Ok(received) => received.bytes,
                    Err(error) => return error == Errno::AGAIN,
                };
            let descriptors = control.drain().filter_map(|message| match message {
                RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
                _ => None,
            });
            let packet = &self.packet[..length];
            match packet::parse(self.token, connection, packet, descriptors.flatten(), &mut self.files) {
                Some(Heard::Message(message)) => self.messages.push_back(message),
                Some(Heard::Question(asked)) => self.questions.push(asked),
                None => return false,
            }
            connection.is_trusted = true;
        }
    }
}

impl ModuleFiles for Inbox {
    fn file(&mut self, key: u64) -> Option<Arc<File>> {
        // A file is sent before the note that names it, but may not have been received.
        if self.files.get(key).is_none() {
            self.receive();
        }
        self.files.get(key).filter(|file| key_of(file) == Some(key))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let _ = self.path.as_ref().map(fs::remove_file);
    }
}
