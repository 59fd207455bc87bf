//! What /proc tells of a process and its threads. A thread's id works wherever a pid does.

use std::fs;
use std::io;
use std::ops::Range;

/// The file `status`.
pub struct Status(String);

impl Status {
    pub fn read(tid: u32) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/status"))?).into_owned()))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    /// The last number of a field, which for `NSpid` is that of the innermost namespace.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.field(name)?.split_whitespace().next_back()?.parse().ok()
    }

    pub fn has_ended(&self) -> bool {
        self.field("State").is_none_or(|state| state.starts_with(['Z', 'X']))
    }
}

pub(crate) fn has_ended(tid: u32) -> bool {
    Status::read(tid).map_or(true, |status| status.has_ended())
}

pub(crate) fn name(pid: u32) -> String {
    let status = Status::read(pid).ok();
    let name = status.as_ref().and_then(|status| status.field("Name")).unwrap_or("another process");
    name.escape_debug().to_string()
}

/// Oldest first.
pub fn threads(pid: u32) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// The first thread may end before the others, and /proc then shows no memory under the pid.
pub fn living_thread(pid: u32) -> io::Result<u32> {
    let living = threads(pid)?.into_iter().find(|&tid| !has_ended(tid));
    living.ok_or(io::Error::from_raw_os_error(libc::ESRCH))
}

/// An entry of the auxiliary vector, such as `AT_BASE`.
pub fn auxiliary(tid: u32, tag: u64) -> io::Result<Option<u64>> {
    let vector = fs::read(format!("/proc/{tid}/auxv"))?;
    let words: Vec<_> = crate::memory::words(&vector).collect();
    Ok(words.as_chunks().0.iter().find(|[found, _]| *found == tag).map(|&[_, value]| value))
}

/// A line of `maps`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    pub offset: u64,
    pub inode: u64,
    /// A path, a word such as `[stack]`, or nothing.
    pub name: String,
}

/// By address.
pub fn mappings(tid: u32) -> io::Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let access = fields.next()?;
        Some(Mapping {
            range: hex(start)?..hex(end)?,
            is_readable: access.contains('r'),
            is_writable: access.contains('w'),
            is_executable: access.contains('x'),
            is_shared: access.contains('s'),
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_start().to_owned(),
        })
    };
    let text = fs::read(format!("/proc/{tid}/maps"))?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(parse).collect())
}
