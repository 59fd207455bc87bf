//! The environment variable through which a process finds its collector.

use core::fmt;

pub const VARIABLE: &str = "HEAPLAPSE_SESSION";
/// The longest value, which leaves room for the longest socket path.
pub const MAX_BYTES: usize = 256;

/// Bits of [`Session::options`].
pub mod option {
    pub const STACKS: u32 = 1;
    pub const IO: u32 = 1 << 1;
    pub const MAPPINGS: u32 = 1 << 2;
    pub const VITALS: u32 = 1 << 3;
    pub const WAITS: u32 = 1 << 4;
    pub const FOLLOW: u32 = 1 << 5;
    /// Without this, an interpreter is a program like any other.
    pub const PYTHON_FRAMES: u32 = 1 << 6;
    pub const PYTHON_OBJECTS: u32 = 1 << 7;
    /// All native frames show beside Python's.
    pub const PYTHON_NATIVE: u32 = 1 << 8;
    /// The functions of linked-in allocators may be patched.
    pub const PATCH: u32 = 1 << 10;
    pub const LIFETIMES: u32 = 1 << 16;
    /// The collector scans for lost blocks.
    pub const LEAKS: u32 = 1 << 15;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Session<'a> {
    /// The secret that admits a process to the collector.
    pub token: u128,
    pub options: u32,
    pub first_pid: u32,
    pub collector_uid: u32,
    /// The most stacks that one process keeps apart.
    pub max_stacks: u32,
    /// The most Python frames that a stack keeps.
    pub python_depth: u32,
    pub interval_ns: u64,
    /// The socket's name in the abstract namespace, for a process that has changed its root.
    pub socket_name: &'a str,
    /// The socket's path, for a process in another network namespace. May be empty.
    pub socket_path: &'a str,
}

impl<'a> Session<'a> {
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let mut parts = value.splitn(9, |&byte| byte == b':').map(core::str::from_utf8);
        let mut part = || parts.next()?.ok();
        Some(Self {
            token: u128::from_str_radix(part()?, 16).ok()?,
            options: part()?.parse().ok()?,
            first_pid: part()?.parse().ok()?,
            collector_uid: part()?.parse().ok()?,
            max_stacks: part()?.parse().ok()?,
            python_depth: part()?.parse().ok()?,
            interval_ns: part()?.parse().ok()?,
            socket_name: part()?,
            socket_path: part()?,
        })
    }
}

impl fmt::Display for Session<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            token,
            options,
            first_pid,
            collector_uid,
            max_stacks,
            python_depth,
            interval_ns,
            socket_name,
            socket_path,
        } = self;
        write!(
            out,
            "{token:032x}:{options}:{first_pid}:{collector_uid}:{max_stacks}:{python_depth}:{interval_ns}:{socket_name}:{socket_path}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_reads_back_as_written() {
        let session = Session {
            token: u128::MAX - 5,
            options: option::IO | option::FOLLOW,
            first_pid: 41,
            collector_uid: 1000,
            max_stacks: 7,
            python_depth: 30,
            interval_ns: 100,
            socket_name: "heaplapse-1",
            socket_path: "/tmp/a:b/socket",
        };
        assert_eq!(Session::parse(session.to_string().as_bytes()), Some(session));
        assert_eq!(Session::parse(b"12:3"), None);
    }
}
