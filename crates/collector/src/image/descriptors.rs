//! Names for what descriptors lead to: a file's path, a socket's peer.

use std::ffi::OsStr;
use std::fs;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use heaplapse_format::{EndpointId, IoKind};
use heaplapse_shm::note::{NOT_OPEN, Note, ONE_CALL, role};
use heaplapse_shm::view::Corrupt;
use heaplapse_text as text;
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::ids::Pid;
use crate::output::Sink;

/// One process's endpoint numbers.
#[derive(Default)]
pub(crate) struct Descriptors {
    /// `None` for a file outside `--io-path`.
    by_number: FxHashMap<u32, Option<EndpointId>>,
    newest: FxHashMap<u64, u32>,
    /// Numbers that no new slot will have, by the reading in which that was learnt.
    replaced: [Vec<u32>; 3],
}

impl Descriptors {
    pub(crate) fn define(
        &mut self,
        note: Note,
        pid: Pid,
        Context { options, sink, .. }: &mut Context,
    ) -> Result<(), Corrupt> {
        let (number, descriptor, named) = match note {
            Note::FileEndpoint { endpoint, descriptor, mode, inode, path } => {
                let from_outside = || path_from_outside(pid, descriptor & !ONE_CALL, inode);
                let path = if path.is_empty() && inode != 0 {
                    from_outside().unwrap_or_default()
                } else {
                    path.to_vec()
                };
                (endpoint as u32, descriptor, name_file(mode, &path, &options.io_paths))
            }
            Note::SocketEndpoint { endpoint, descriptor, socket_type, role, local_length, addresses } => {
                let (local, peer) = addresses.split_at_checked(local_length as usize).ok_or(Corrupt)?;
                let name = name_socket(socket_type as i32, role, local, peer);
                (endpoint as u32, descriptor, Some((IoKind::Network, name)))
            }
            _ => return Err(Corrupt),
        };
        self.by_number
            .insert(number, named.map(|(kind, name)| sink.endpoints.id(kind, name, &mut sink.records)));
        let replaced = match Some(descriptor).filter(|descriptor| descriptor & ONE_CALL == 0) {
            None => Some(number),
            // Lanes are read one after another, so the newer of two may come first.
            Some(descriptor) => self.newest.insert(descriptor, number).map(|other| {
                let (older, newer) =
                    if number.wrapping_sub(other) < 1 << 31 { (other, number) } else { (number, other) };
                self.newest.insert(descriptor, newer);
                older
            }),
        };
        self.replaced[0].extend(replaced);
        Ok(())
    }

    pub(crate) fn endpoint(&self, number: u32, sink: &mut Sink) -> Option<EndpointId> {
        self.by_number
            .get(&number)
            .copied()
            .unwrap_or_else(|| Some(sink.endpoints.id(IoKind::Other, "(unknown)".into(), &mut sink.records)))
    }

    /// Called after each reading, so that a server's connections don't add up.
    pub(crate) fn forget_replaced(&mut self) {
        self.replaced.rotate_right(1);
        self.replaced[0].drain(..).for_each(|number| _ = self.by_number.remove(&number));
    }
}

/// For a process that has no /proc or may not read it.
fn path_from_outside(pid: Pid, descriptor: u64, inode: u64) -> Option<Vec<u8>> {
    let link = format!("/proc/{pid}/fd/{descriptor}");
    let path = fs::read_link(&link).ok()?;
    (fs::metadata(&link).ok()?.ino() == inode).then(|| path.into_os_string().into_vec())
}

fn name_file(mode: u64, path: &[u8], io_paths: &[PathBuf]) -> Option<(IoKind, String)> {
    let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
    let name = if path.is_empty() { "(unknown)".into() } else { text::from_bytes(path) };
    let is_wanted = || {
        io_paths.is_empty()
            || io_paths.iter().any(|folder| Path::new(OsStr::from_bytes(path)).starts_with(folder))
    };
    match mode as u32 & libc::S_IFMT {
        _ if mode == NOT_OPEN => Some((IoKind::Other, "(not open)".into())),
        libc::S_IFIFO => Some((IoKind::Pipe, if path.starts_with(b"/") { name } else { "pipe".into() })),
        // Newer kernels give eventfd and its kin the mode of a regular file.
        _ if path.starts_with(b"anon_inode:") => Some((IoKind::Other, name)),
        libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR => is_wanted().then_some((IoKind::File, name)),
        _ => Some((IoKind::Other, name)),
    }
}

fn family(address: &[u8]) -> i32 {
    address.first_chunk().map_or(libc::AF_UNSPEC, |family| u16::from_ne_bytes(*family).into())
}

fn internet_address(address: &[u8]) -> Option<SocketAddr> {
    let ip: IpAddr = match family(address) {
        libc::AF_INET => (*address.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*address.get(8..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*address.get(2..)?.first_chunk()?)))
}

fn unix_path(address: &[u8]) -> Option<String> {
    match address.get(2..).filter(|_| family(address) == libc::AF_UNIX)? {
        [] => None,
        [0, name @ ..] => Some(format!("@{}", text::from_bytes(name).trim_end_matches('\0'))),
        path => path.split(|&byte| byte == 0).next().map(text::from_bytes),
    }
}

/// A client's port changes with each connection, so the serving side leaves it out.
fn name_socket(socket_type: i32, role: u64, local: &[u8], peer: &[u8]) -> String {
    const FIRST_EPHEMERAL_PORT: u16 = 32768;
    let protocol = match socket_type {
        libc::SOCK_STREAM => "tcp",
        libc::SOCK_DGRAM => "udp",
        _ => "ip",
    };
    match (family(local), internet_address(local), internet_address(peer)) {
        (_, Some(local), Some(peer)) => {
            let looks_served =
                (1..FIRST_EPHEMERAL_PORT).contains(&local.port()) && peer.port() >= FIRST_EPHEMERAL_PORT;
            match role == role::ACCEPTED || looks_served {
                true => format!("{protocol} {} to port {}", peer.ip(), local.port()),
                false => format!("{protocol} {peer}"),
            }
        }
        (_, Some(local), None) => format!("{protocol} any peer of port {}", local.port()),
        (libc::AF_UNIX, ..) => {
            let (first, second) = if role == role::ACCEPTED { (local, peer) } else { (peer, local) };
            unix_path(first)
                .or_else(|| unix_path(second))
                .map_or("unix socket".into(), |path| format!("unix {path}"))
        }
        (libc::AF_NETLINK, ..) => "netlink".into(),
        (libc::AF_PACKET, ..) => "packet socket".into(),
        (libc::AF_UNSPEC, ..) => "socket".into(),
        (family, ..) => format!("socket of family {family}"),
    }
}
