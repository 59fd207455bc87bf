//! What the process's seccomp filters allow. A filter of one thread counts for all, as it does in the recorder.

use heaplapse_inspect::seccomp::{self, Verdict};
use heaplapse_trace::procfs::{self, Status};
use heaplapse_trace::{Borrowed, Call, Held, Step, Watcher};

use crate::Error;

const STRICT: u32 = 1;

#[derive(Default)]
pub(crate) struct Sandbox {
    pub(crate) filters: Vec<Vec<u64>>,
}

fn mode_of(tid: u32) -> u32 {
    Status::read(tid).ok().and_then(|status| status.number("Seccomp")).unwrap_or(0)
}

pub(crate) fn has_any_filter(pid: u32) -> Result<bool, Error> {
    Ok(procfs::threads(pid)?.into_iter().any(|tid| mode_of(tid) != 0))
}

/// Those without which nothing can be recorded, with the arguments that filters commonly look at. The loader
/// and the recorder do without any other that is forbidden.
fn needed_calls() -> [(&'static str, Call); 15] {
    use libc::{MAP_ANONYMOUS, MAP_DENYWRITE, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
    use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
    let call = |number, arguments: &[i32]| {
        Call::new(number, &arguments.iter().map(|&argument| argument as u64).collect::<Vec<_>>())
    };
    let map = |access, flags, file| call(libc::SYS_mmap, &[0, 4096, access, flags, file]);
    let socket_type = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
    [
        ("memfd_create", call(libc::SYS_memfd_create, &[0, libc::MFD_CLOEXEC as i32])),
        ("read", call(libc::SYS_read, &[3])),
        ("close", call(libc::SYS_close, &[3])),
        ("mapping code", map(PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, 3)),
        ("mapping shared memory", map(PROT_READ | PROT_WRITE, MAP_SHARED, 3)),
        ("mmap", map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)),
        ("mprotect", call(libc::SYS_mprotect, &[0, 4096, PROT_READ])),
        ("mremap", call(libc::SYS_mremap, &[0, 0, 4096, libc::MREMAP_MAYMOVE])),
        ("socket", call(libc::SYS_socket, &[libc::AF_UNIX, socket_type])),
        ("connect", call(libc::SYS_connect, &[3])),
        ("sendmsg", call(libc::SYS_sendmsg, &[3, 0, libc::MSG_NOSIGNAL])),
        ("ftruncate", call(libc::SYS_ftruncate, &[3])),
        ("fcntl", call(libc::SYS_fcntl, &[3, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK])),
        ("prlimit64", call(libc::SYS_prlimit64, &[0, libc::RLIMIT_FSIZE as i32])),
        ("gettid", call(libc::SYS_gettid, &[])),
    ]
}

impl Sandbox {
    /// Adds the thread's filters.
    pub(crate) fn learn(&mut self, held: &Held) -> Result<(), Error> {
        let filters = match mode_of(held.tid()) {
            0 => return Ok(()),
            STRICT => return Err(Error::Forbidden("mmap")),
            _ => held.seccomp_filters().map_err(Error::UnreadableFilter)?,
        };
        for filter in filters {
            if !self.filters.contains(&filter) {
                self.filters.push(filter);
            }
        }
        Ok(())
    }

    pub(crate) fn verdict(&self, call: &Call) -> Verdict {
        let (number, arguments) = (call.number as usize, call.arguments.map(|argument| argument as usize));
        let verdicts =
            self.filters.iter().map(|it| seccomp::verdict(&|at| it.get(at).copied(), number, &arguments));
        verdicts.max().unwrap_or(Verdict::Allow)
    }

    fn allows(&self, calls: impl IntoIterator<Item = (&'static str, Call)>) -> Result<(), Error> {
        match calls.into_iter().find(|(_, call)| self.verdict(call) != Verdict::Allow) {
            Some((name, _)) => Err(Error::Forbidden(name)),
            None => Ok(()),
        }
    }

    pub(crate) fn allows_borrowing(&self) -> Result<(), Error> {
        self.allows(Borrowed::own_calls())
    }

    pub(crate) fn allows_recording(&self) -> Result<(), Error> {
        self.allows(needed_calls()).and(self.allows_borrowing())
    }
}

/// Whatever a borrowed thread calls, its filter does not get to kill it.
impl Watcher for &Sandbox {
    fn before(&mut self, call: &Call) -> Step {
        if self.verdict(call) == Verdict::Harm { Step::Fail { errno: libc::EPERM } } else { Step::Make }
    }
}
