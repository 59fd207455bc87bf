//! From a packet and its descriptors to a message or a question.

use std::os::fd::OwnedFd;

use heaplapse_inspect::Obstacle;
use heaplapse_shm::note::Note;

use super::Connection;
use super::files::Files;
use super::question::{Asked, Reply};
use crate::ids::{ImageKey, Pid};
use crate::probes::procfs;
use crate::protocol::segment::{Area, Segment};
use crate::tree::arrival::{Arrival, Hello, Kind, Message};

pub(super) enum Heard {
    Message(Message),
    Question(Asked),
}

/// `None` for a packet that does not open with the token, or makes no sense.
pub(super) fn parse(
    token: u128,
    from: &Connection,
    packet: &[u8],
    mut descriptors: impl Iterator<Item = OwnedFd>,
    files: &mut Files,
) -> Option<Heard> {
    let (first, packet) = Note::decode(packet).ok()?;
    if first != (Note::Token { low: token as u64, high: (token >> 64) as u64 }) {
        return None;
    }
    let (Note::Question { waits }, mut rest) = Note::decode(packet).ok()? else {
        return message(from.pid, packet, descriptors, files).map(Heard::Message);
    };
    let mut kept = Vec::new();
    while let (Note::File { key }, after) = Note::decode(rest).ok()? {
        kept.extend(descriptors.next().and_then(|file| Some((key, files.keep(key, file)?))));
        rest = after;
    }
    let reply = if waits == 0 { Reply::default() } else { Reply::on(&from.socket) };
    Some(Heard::Question(Asked { pid: from.pid, files: kept, note: rest.to_vec(), reply }))
}

fn message(
    sender: Pid,
    packet: &[u8],
    mut descriptors: impl Iterator<Item = OwnedFd>,
    files: &mut Files,
) -> Option<Message> {
    let mut notes = Note::all_in(packet);
    let arrival = |parent_pid, at_ns, command: &[u8], pidfd, kind| Arrival {
        pid: sender,
        parent_pid: Pid::new(parent_pid),
        at_ns,
        command: command.to_vec(),
        pidfd,
        kind,
    };
    Some(match notes.next()? {
        Note::Hello { image, parent_image, pid, parent_pid, at_ns, command } => {
            let segment = descriptors.next().and_then(|memory| Segment::map(&memory).ok());
            let hello = Hello {
                key: ImageKey::new(image),
                parent_key: ImageKey::new(parent_image),
                inner_pid: Pid::new(pid),
                area: segment.map(Area::of_owner),
            };
            Message::Started(arrival(parent_pid, at_ns, command, descriptors.next(), Kind::Recorded(hello)))
        }
        Note::Unseen { obstacle, child_pid, parent_pid, at_ns, command } => {
            let kind = Kind::Unseen(Obstacle::from_number(obstacle)?);
            let arrival = arrival(parent_pid, at_ns, command, descriptors.next(), kind);
            match Pid::new(child_pid) {
                None => Message::Execs(arrival),
                Some(inner_pid) => {
                    let pid = arrival.pidfd.as_ref().and_then(procfs::pid_of).unwrap_or(inner_pid);
                    Message::Started(Arrival { pid, parent_pid: Some(sender), ..arrival })
                }
            }
        }
        Note::ExecFailed {} => Message::ExecFailed { pid: sender },
        first @ Note::File { .. } => {
            let keys = [first].into_iter().chain(notes).map_while(|note| match note {
                Note::File { key } => Some(key),
                _ => None,
            });
            let kept = keys.zip(descriptors).filter_map(|(key, file)| Some((key, files.keep(key, file)?)));
            Message::Files { pid: sender, files: kept.collect() }
        }
        _ => return None,
    })
}
