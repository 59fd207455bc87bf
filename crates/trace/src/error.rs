//! Why a process cannot be stopped, in words for the user.

use std::{fs, io};

use crate::procfs;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("there is no such process")]
    Gone,
    #[error("{}", why_denied())]
    Denied,
    #[error("it is already traced by {} (pid {by})", procfs::name(*by))]
    Traced { by: u32 },
    /// It may well work a moment later.
    #[error("a thread did not stop in time, as when it waits for a disk")]
    Busy,
    /// The thread has been put back as it was.
    #[error("a call in it ended with signal {signal}")]
    Faulted { signal: i32 },
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH | libc::ENOENT | libc::ECHILD) => Self::Gone,
            Some(libc::EPERM | libc::EACCES) => Self::Denied,
            _ => Self::Io(error),
        }
    }
}

fn why_denied() -> String {
    const SYS_PTRACE: u32 = 19;
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let status = procfs::Status::read(std::process::id());
    let capabilities = status.ok().and_then(|status| u64::from_str_radix(status.field("CapEff")?, 16).ok());
    explain_denial(scope.trim(), capabilities.is_some_and(|set| set >> SYS_PTRACE & 1 != 0))
}

fn explain_denial(yama_scope: &str, is_capable: bool) -> String {
    let cause = match (yama_scope, is_capable) {
        ("3", _) => "kernel.yama.ptrace_scope is 3, which forbids it to everyone until a reboot".into(),
        (_, true) => {
            "CAP_SYS_PTRACE does not reach it, or a security module or a seccomp filter forbids ptrace".into()
        }
        ("1" | "2", false) => format!(
            "kernel.yama.ptrace_scope is {yama_scope}. Run as root or with CAP_SYS_PTRACE; for a process \
             of your own, setting it to 0 does too"
        ),
        (_, false) => {
            "it is another user's, or has made itself undumpable. Run as root or with CAP_SYS_PTRACE".into()
        }
    };
    format!("no permission to trace it: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_names_the_setting_or_the_capability() {
        assert!(explain_denial("1", false).contains("ptrace_scope is 1. Run as root or with CAP_SYS_PTRACE"));
        assert!(explain_denial("3", true).contains("ptrace_scope is 3"));
        assert!(!explain_denial("1", true).contains("yama"));
        assert!(explain_denial("", false).contains("another user's"));
    }
}
