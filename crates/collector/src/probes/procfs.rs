//! What /proc says about another process.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use heaplapse_format::Exit;
use heaplapse_shm::counters::{ThreadCounters, Transfers};
use heaplapse_text as text;
use rustc_hash::FxHashSet;

use super::descriptors;
use crate::ids::{Pid, exit_of};

/// Usually one read, unlike `fs::read`: these files are made whole, so a short read is the last.
fn read(path: &str) -> Option<Vec<u8>> {
    let (mut file, mut text, mut length) = (File::open(path).ok()?, vec![0; 4096], 0);
    loop {
        length += file.read(&mut text[length..]).ok()?;
        if length < text.len() {
            text.truncate(length);
            return Some(text);
        }
        text.resize(2 * length, 0);
    }
}

fn value<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))
}

fn first_number(text: &[u8]) -> Option<u64> {
    std::str::from_utf8(text).ok()?.split_whitespace().next()?.parse().ok()
}

fn number(text: &[u8], name: &str) -> Option<u64> {
    first_number(value(text, name)?)
}

pub(crate) struct Stat {
    pub(crate) parent_pid: Option<Pid>,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
    pub(crate) has_reaped_children: bool,
    cpu_ticks: u64,
    is_zombie: bool,
    /// Of a zombie. The kernel shows 0 to those who may not know, so that counts as unknown.
    pub(crate) exit: Option<Exit>,
}

impl Stat {
    pub(crate) fn read(pid: Pid) -> Option<Self> {
        Self::parse(&read(&format!("/proc/{pid}/stat"))?)
    }

    fn parse(text: &[u8]) -> Option<Self> {
        // The name can hold anything, so fields count from its last bracket. proc(5) numbers them.
        let fields: Vec<_> =
            std::str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let is_zombie = *fields.first()? == "Z" && field(20)? <= 1;
        Some(Self {
            parent_pid: Pid::new(field(4)?),
            minor_faults: field(10)?,
            major_faults: field(12)?,
            has_reaped_children: field(11)? != 0,
            cpu_ticks: field(14)? + field(15)?,
            is_zombie,
            exit: field(52).filter(|&status| is_zombie && status != 0).map(|status| exit_of(status as i32)),
        })
    }
}

/// Whether the process is known to have a recorder's shared memory, which `exec` takes away.
pub(crate) fn has_recorder(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/maps"))
        .is_ok_and(|maps| maps.split(|&byte| byte == b'/').any(|name| name.starts_with(b"memfd:heaplapse ")))
}

/// Whether a process that exists cannot be looked at. One that is being reaped is missed by the
/// first look, and is gone by the time of the second.
pub(crate) fn is_hidden(pid: Pid) -> bool {
    File::open(format!("/proc/{pid}/stat")).is_err() && !is_gone(pid)
}

fn is_gone(pid: Pid) -> bool {
    pid.real().is_none_or(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

/// For a process of which the collector has no pidfd.
pub(crate) fn has_exited(pid: Pid) -> bool {
    Stat::read(pid).map_or_else(|| is_gone(pid), |stat| stat.is_zombie)
}

/// The kernel's name for a process or a thread, or nothing if it is gone.
pub fn name_of(pid: u32) -> String {
    let name = read(&format!("/proc/{pid}/comm")).unwrap_or_default();
    text::from_bytes(name.strip_suffix(b"\n").unwrap_or(&name))
}

/// The user that owns the files which the process makes.
pub(crate) fn user(pid: Pid) -> Option<u32> {
    let status = read(&format!("/proc/{pid}/status"))?;
    std::str::from_utf8(value(&status, "Uid")?).ok()?.split_whitespace().last()?.parse().ok()
}

/// The pid in our namespace, while the process has not been reaped.
pub(crate) fn pid_of(pidfd: &OwnedFd) -> Option<Pid> {
    Pid::new(number(&read(&format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?, "Pid")?)
}

/// How many connections may wait on a socket. A further one has to wait to connect.
pub(crate) fn socket_backlog() -> Option<usize> {
    first_number(&read("/proc/sys/net/core/somaxconn")?)?.try_into().ok()
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Resident {
    pub(crate) bytes: u64,
    /// The highest so far.
    pub(crate) max_bytes: u64,
    /// These three make up `bytes`.
    pub(crate) anonymous: u64,
    pub(crate) of_files: u64,
    pub(crate) shared_memory: u64,
    pub(crate) swapped: u64,
}

pub(crate) fn resident(pid: Pid) -> Option<Resident> {
    let bytes = |status: &[u8]| {
        // Each search would else go through the long lines that come before.
        let start = status.split(|&byte| byte == b'\n').take_while(|line| !line.starts_with(b"VmHWM"));
        let status = status.get(start.map(|line| line.len() + 1).sum::<usize>()..)?;
        let bytes = |name| number(status, name).map(|kib| kib << 10);
        Some(Resident {
            bytes: bytes("VmRSS")?,
            max_bytes: bytes("VmHWM")?,
            anonymous: bytes("RssAnon").unwrap_or(0),
            of_files: bytes("RssFile").unwrap_or(0),
            shared_memory: bytes("RssShmem").unwrap_or(0),
            swapped: bytes("VmSwap").unwrap_or(0),
        })
    };
    let status = read(&format!("/proc/{pid}/status"))?;
    // A first thread that has ended shows no memory, while the others live on.
    bytes(&status).or_else(|| {
        let others = (number(&status, "Threads")? > 1).then(|| tids(pid))??;
        others.iter().find_map(|tid| bytes(&read(&format!("/proc/{pid}/task/{tid}/status"))?))
    })
}

pub(crate) fn tids(pid: Pid) -> Option<FxHashSet<u32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    Some(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

fn parse_io(text: &[u8]) -> Option<Transfers> {
    Some(Transfers {
        read: number(text, "rchar")?,
        read_calls: number(text, "syscr")?,
        written: number(text, "wchar")?,
        write_calls: number(text, "syscw")?,
    })
}

pub(crate) fn open_io(pid: Pid) -> Option<File> {
    File::open(format!("/proc/{pid}/io")).ok().and_then(descriptors::keep)
}

pub(crate) fn read_io(file: &File) -> Option<Transfers> {
    // The four lines that are wanted come first, and take 112 bytes at most.
    let mut text = [0; 512];
    let length = file.read_at(&mut text, 0).ok()?;
    parse_io(&text[..length])
}

pub(crate) struct ThreadSample {
    pub(crate) counters: ThreadCounters,
    pub(crate) name: String,
    /// Whether it was asleep or dead just after the counters were read.
    pub(crate) is_at_rest: bool,
}

/// `None` also if its CPU time is still `unless_cpu_ns`.
pub(crate) fn sample_thread(pid: Pid, tid: u32, unless_cpu_ns: u64, with_io: bool) -> Option<ThreadSample> {
    let file = |name: &str| read(&format!("/proc/{pid}/task/{tid}/{name}"));
    let from_ticks = || {
        Some(
            Stat::parse(&file("stat")?)?.cpu_ticks
                * (1_000_000_000 / rustix::param::clock_ticks_per_second()),
        )
    };
    let cpu_ns = file("schedstat")
        .and_then(|text| first_number(&text))
        .filter(|&cpu_ns| cpu_ns != 0)
        .or_else(from_ticks)?;
    if cpu_ns == unless_cpu_ns && cpu_ns != 0 {
        return None;
    }
    let io = with_io.then(|| parse_io(&file("io")?)).flatten().unwrap_or_default();
    let status = file("status")?;
    let is_at_rest = matches!(value(&status, "State")?.trim_ascii_start(), [b'S' | b'Z' | b'X', ..]);
    let [voluntary_switches, involuntary_switches] =
        ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
            .map(|name| number(&status, name).unwrap_or(0));
    // `status` escapes some bytes of a name, and `comm` does not.
    let name = value(&status, "Name")?.strip_prefix(b"\t")?;
    let name = if name.contains(&b'\\') { name_of(tid) } else { text::from_bytes(name) };
    let counters = ThreadCounters { cpu_ns, voluntary_switches, involuntary_switches, io };
    Some(ThreadSample { counters, name, is_at_rest })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_any_length_is_read_whole() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for length in [0, 4095, 4096, 8192, 700_000] {
            fs::write(&file, vec![b'7'; length]).unwrap();
            assert_eq!(read(file.path().to_str().unwrap()), Some(vec![b'7'; length]));
        }
    }
}
