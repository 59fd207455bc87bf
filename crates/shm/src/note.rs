//! Notes: definitions and announcements, sent through a lane's log or over the collector's socket.
//!
//! A note is a header word (kind, number of fields, length of the tail), its fields, and a tail of
//! bytes padded to a whole word.

/// Frame numbers that need no [`Note::Frame`]. A lane numbers the others from [`FIRST_FRAME`] on.
pub const CUT_FRAME: u32 = 0;
pub const GENERATED_FRAME: u32 = 1;
pub const FIRST_ALLOCATOR_FRAME: u32 = 2;
pub const FIRST_FRAME: u32 = 10;
/// Stands for the Python frames beyond the limit on their depth.
pub const PYTHON_CUT_FRAME: u32 = 1 << 31;
/// A lane numbers its [`Note::PythonFrame`]s from here on.
pub const FIRST_PYTHON_FRAME: u32 = PYTHON_CUT_FRAME + 1;

/// The innermost frame of a site whose blocks are not from the process's `malloc`.
pub mod allocator_frame {
    pub const JEMALLOC: u32 = super::FIRST_ALLOCATOR_FRAME;
    pub const MIMALLOC: u32 = JEMALLOC + 1;
    pub const TCMALLOC: u32 = JEMALLOC + 2;
}

/// Stacks are cut beyond this many physical frames.
pub const MAX_FRAMES: usize = 1024;
/// Command lines are cut here.
pub const MAX_COMMAND_BYTES: usize = 32 << 10;
/// The most that one packet on the socket holds.
pub const MAX_PACKET_BYTES: usize = MAX_COMMAND_BYTES + (8 << 10);
pub const MAX_PACKET_DESCRIPTORS: usize = 64;
/// The collector's first word after a [`Note::Question`].
pub const HEARD: u64 = u64::MAX;

macro_rules! notes {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident),* $(; $tail:ident)? }),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Note<'a> {
            $($(#[$doc])* $name { $($field: u64,)* $($tail: &'a [u8])? }),*
        }

        impl<'a> Note<'a> {
            /// Gives `put` the note's words in order.
            #[inline]
            pub fn encode(&self, put: &mut dyn FnMut(u64)) {
                match *self {
                    $(Self::$name { $($field,)* $($tail)? } => {
                        encode($kind, &[$($field),*], [$($tail,)? &[]][0], put)
                    })*
                }
            }

            fn from_parts(kind: u8, fields: &[u8], tail: &'a [u8]) -> Option<Self> {
                let mut fields = fields.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
                match kind {
                    $($kind => {
                        $(let $tail = tail;)?
                        Some(Self::$name { $($field: fields.next()?,)* $($tail)? })
                    })*
                    _ => None,
                }
            }
        }
    };
}

notes! {
    /// Opens every packet.
    1 Token { low, high },
    /// A new image. `parent_image` is 0 unless it was forked. The pids are those of its own
    /// namespace. `command` is a run of strings that each end in a zero.
    2 Hello { image, parent_image, pid, parent_pid, at_ns; command },
    /// A program will run without the recorder, for a `heaplapse_inspect::Obstacle`. It is the
    /// sender's next image, or else its child `child_pid`.
    3 Unseen { obstacle, child_pid, parent_pid, at_ns; command },
    /// Takes back the sender's `Unseen`.
    4 ExecFailed {},
    /// Stands for the packet's next descriptor: the sender's segment.
    5 Segment {},
    /// Stands for the packet's next descriptor: a pidfd of the process announced.
    6 Pidfd {},
    /// Stands for the packet's next descriptor: a module's file, known by its [`file_key`].
    7 File { key },
    /// The packet's last note is a question, and any before that are `File`s. If the sender `waits`, it gets
    /// a packet with [`HEARD`], then one with the length of the answer, and then the answer unless that is empty.
    40 Question { waits },
    /// A question: the sender is exiting, and waits for its scan for lost blocks.
    64 LastScan {},
    /// Asks for the [plan](crate::patch) of a module, whose file comes with it.
    41 FindAllocators { key },
    /// Tells the [`Outcome`](crate::patch::Outcome) for the plan's allocator of this index. `Late` is for all.
    42 Patched { key, index, outcome },
    /// In a plan, whose addresses are link-time ones. `frame` is from [`allocator_frame`], and `helper` may be 0.
    43 Allocator { frame, helper },
    /// A function to patch. `code` is its first `moved_bytes`, and then its trampoline, made for its own address.
    44 Entry { address, action, first_argument, moved_bytes, distances; code },
    /// A function whose calls of `mmap` are the allocator's own.
    45 Mapper { address, bytes },
    /// A moment that the program names. As a question, it asks for the interval to end. It may also be in a lane's log.
    48 Mark { at_ns; name },

    /// Defines the lane's next module number. `key` is 0 where the file could not be opened.
    16 Module { key; path },
    /// Defines the lane's next frame number.
    17 Frame { module, address },
    /// Defines a site of the process. Its stack is the `kept` outermost frames of the lane's
    /// previous site, then `frames`: 32-bit frame numbers, innermost first.
    18 Site { site, kept; frames },
    19 ThreadStart { thread, tid, at_ns; name },
    20 ThreadName { tid, at_ns; name },
    21 ThreadEnd { thread, at_ns; name },
    /// Defines an endpoint that is not a socket. `mode` is `st_mode`, or 0 where it is unknown.
    22 FileEndpoint { endpoint, descriptor, mode, inode; path },
    /// `addresses` is `local_length` bytes of the local `sockaddr`, then the peer's. `role` is from [`role`].
    23 SocketEndpoint { endpoint, descriptor, socket_type, role, local_length; addresses },
    /// The process reaped a child. `cpu_ns` includes the child's own children, and is 0 where unknown.
    24 ChildExit { pid, status, cpu_ns },
    /// The time of a wait on a condition variable that has not returned.
    25 UnfinishedWait { thread, wait_ns },
    /// Defines the lane's next text number. Each character is a code point in `width` bytes: 1, 2 or 4.
    26 PythonText { width; characters },
    /// Defines the lane's next Python frame number, by two text numbers. `line` is 0 where there is none.
    27 PythonFrame { name, file, line },
    /// Defines the lane's next frame number, as [`Note::Frame`] does, for code that is in no module.
    28 GeneratedFrame { address },
}

/// How a socket came by its peer.
pub mod role {
    pub const CONNECTED: u64 = 0;
    pub const ACCEPTED: u64 = 1;
    /// The peer was named in the call.
    pub const ADDRESSED: u64 = 2;
}

/// Set in an endpoint's `descriptor` where it serves one call, and does not replace the last one.
pub const ONE_CALL: u64 = 1 << 32;

/// Stands in `FileEndpoint::mode` for a descriptor that is not open.
pub const NOT_OPEN: u64 = u64::MAX;

fn encode(kind: u8, fields: &[u64], tail: &[u8], put: &mut dyn FnMut(u64)) {
    put(u64::from(kind) | (fields.len() as u64) << 8 | (tail.len() as u64) << 32);
    fields.iter().for_each(|&field| put(field));
    let (words, rest) = tail.as_chunks();
    words.iter().for_each(|word| put(u64::from_le_bytes(*word)));
    if !rest.is_empty() {
        put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The rest of the note has yet to be written.
    Incomplete,
    Invalid,
}

impl<'a> Note<'a> {
    /// The first note of `bytes`, and what follows it.
    pub fn decode(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let (header, rest) = bytes.split_first_chunk().ok_or(DecodeError::Incomplete)?;
        let header = u64::from_le_bytes(*header);
        let (field_bytes, tail_bytes) = (usize::from((header >> 8) as u8) * 8, (header >> 32) as usize);
        if tail_bytes > MAX_COMMAND_BYTES {
            return Err(DecodeError::Invalid);
        }
        let (body, rest) = rest
            .split_at_checked(field_bytes + tail_bytes.next_multiple_of(8))
            .ok_or(DecodeError::Incomplete)?;
        let (fields, tail) = body.split_at(field_bytes);
        let note = Self::from_parts(header as u8, fields, &tail[..tail_bytes]).ok_or(DecodeError::Invalid)?;
        Ok((note, rest))
    }

    /// The notes of `bytes`, up to the first that is not whole and valid.
    pub fn all_in(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        core::iter::from_fn(move || {
            let (note, rest) = Self::decode(bytes).ok()?;
            bytes = rest;
            Some(note)
        })
    }
}

/// Tells a file from any other, and from itself once it is rewritten. Never 0.
pub fn file_key(device: u64, inode: u64, size: u64, modified_s: u64, modified_ns: u64) -> u64 {
    let mix = |state: u64, value: u64| {
        let product = u128::from(state ^ value) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    [device, inode, size, modified_s, modified_ns].into_iter().fold(0x243f_6a88_85a3_08d3, mix).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_decodes_only_once_it_is_whole() {
        let note = Note::ThreadStart { thread: 3, tid: 4711, at_ns: 99, name: b"worker-eleven" };
        let mut bytes = Vec::new();
        note.encode(&mut |word| bytes.extend(word.to_le_bytes()));
        assert_eq!(Note::decode(&bytes), Ok((note, &[][..])));
        for length in 0..bytes.len() {
            assert_eq!(Note::decode(&bytes[..length]), Err(DecodeError::Incomplete));
        }
        bytes[0] = 0xee;
        assert_eq!(Note::decode(&bytes), Err(DecodeError::Invalid));
    }
}
