//! `/tmp/perf-PID.map`, where a runtime names the code that it generates: a line of `START SIZE NAME` for each piece.
//!
//! Anybody can make a file in /tmp, so this follows no link, waits for no pipe, and believes only the right owner.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use heaplapse_symbols::Root;
use heaplapse_text as text;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{descriptors, procfs};
use crate::ids::Pid;

pub(crate) const MAX_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// File systems round their times down.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Why a map, or a part of it, was passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Missing,
    Unreadable,
    NotRegular,
    OtherOwner,
    Stale,
    TooLarge,
    Malformed,
    SomeLinesMalformed,
}

#[derive(Clone)]
struct Entry {
    end: u64,
    name: Rc<str>,
}

pub(crate) struct PerfMap {
    /// The process's /tmp, which this keeps in reach after it has ended.
    folder: Option<OwnedFd>,
    pub(crate) file_name: String,
    /// The process's user, and ours.
    owners: [u32; 2],
    started: SystemTime,
    contents: Contents,
    pub(crate) fault: Option<Fault>,
}

#[derive(Default)]
struct Contents {
    /// By their starts. None overlap.
    entries: BTreeMap<u64, Entry>,
    bytes_read: u64,
    /// If it is not at the end of what was read any more, the file has been written anew.
    last_line: Vec<u8>,
    good_lines: u64,
    bad_lines: u64,
}

impl PerfMap {
    /// `inner_pid` is the pid as the process sees it. `first_root` serves if it has ended, and is `None` for ours.
    pub(crate) fn of_process(
        pid: Pid,
        inner_pid: Pid,
        first_root: Option<&Root>,
        started: SystemTime,
    ) -> Self {
        let tmp = Path::new("/tmp");
        let at_first = || match first_root {
            Some(root) => root.find(tmp),
            None => rustix::fs::open(tmp, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok(),
        };
        let present = Root::of_process(pid.get()).and_then(|root| root.find(tmp));
        let folder = present.or_else(at_first).and_then(descriptors::keep);
        let user = rustix::process::geteuid().as_raw();
        Self::new(folder, format!("perf-{inner_pid}.map"), [procfs::user(pid).unwrap_or(user), user], started)
    }

    fn new(folder: Option<OwnedFd>, file_name: String, owners: [u32; 2], started: SystemTime) -> Self {
        Self {
            folder,
            file_name,
            owners,
            started,
            contents: Contents::default(),
            fault: Some(Fault::Missing),
        }
    }

    /// Reads what the file has gained. A fault is not final, since the runtime may yet replace the file.
    pub(crate) fn refresh(&mut self) {
        self.fault = match self.open().and_then(|file| self.contents.read(&file)) {
            // The runtime has cleaned up.
            Err(Fault::Missing) if self.contents.bytes_read > 0 => self.contents.fault(),
            Err(fault) => Some(fault),
            Ok(()) => self.contents.fault(),
        };
    }

    pub(crate) fn name_at(&self, address: u64) -> Option<&Rc<str>> {
        let (_, entry) = self.contents.entries.range(..=address).next_back()?;
        (address < entry.end && self.fault != Some(Fault::Malformed)).then_some(&entry.name)
    }

    fn open(&self) -> Result<File, Fault> {
        let (folder, name) = (self.folder.as_ref().ok_or(Fault::Missing)?, self.file_name.as_str());
        let fault = |error| if error == Errno::NOENT { Fault::Missing } else { Fault::Unreadable };
        // Merely opening a device or a pipe can have an effect.
        let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map_err(fault)?;
        if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile {
            return Err(Fault::NotRegular);
        }
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty()).map_err(fault)?);
        let opened = file.metadata().map_err(|_| Fault::Unreadable)?;
        if !opened.is_file() {
            Err(Fault::NotRegular)
        } else if !self.owners.contains(&opened.uid()) {
            Err(Fault::OtherOwner)
        } else if opened.modified().is_ok_and(|modified| modified < self.started - CLOCK_SLACK) {
            Err(Fault::Stale)
        } else if opened.len() > MAX_BYTES {
            Err(Fault::TooLarge)
        } else {
            Ok(file)
        }
    }
}

impl Contents {
    fn read(&mut self, mut file: &File) -> Result<(), Fault> {
        let mut line = vec![0; self.last_line.len()];
        let last_line_at = self.bytes_read - line.len() as u64;
        if file.read_exact_at(&mut line, last_line_at).is_err() || line != self.last_line {
            *self = Self::default();
        }
        file.seek(SeekFrom::Start(self.bytes_read)).map_err(|_| Fault::Unreadable)?;
        let mut lines = BufReader::new(file.take(MAX_BYTES.saturating_sub(self.bytes_read)));
        loop {
            line.clear();
            let read = lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            let length = read.map_err(|_| Fault::Unreadable)? as u64;
            // The rest of the line is still to be written.
            if !line.ends_with(b"\n") && length < MAX_LINE_BYTES {
                return Ok(());
            }
            match parse(&line) {
                Some((start, entry)) => self.insert(start, entry),
                None => self.bad_lines += u64::from(!line.trim_ascii().is_empty()),
            }
            self.bytes_read += length;
            std::mem::swap(&mut self.last_line, &mut line);
        }
    }

    /// Code moves, so the entry takes its addresses from any earlier ones.
    fn insert(&mut self, start: u64, entry: Entry) {
        self.good_lines += 1;
        if entry.end == start {
            return;
        }
        while let Some((&old_start, old)) = self.entries.range(..entry.end).next_back()
            && old.end > start
        {
            let old = old.clone();
            self.entries.remove(&old_start);
            if old_start < start {
                self.entries.insert(old_start, Entry { end: start, name: old.name.clone() });
            }
            if old.end > entry.end {
                self.entries.insert(entry.end, old);
            }
        }
        self.entries.insert(start, entry);
    }

    /// A name with a line break in it, such as a regular expression's, does not discredit the rest.
    fn fault(&self) -> Option<Fault> {
        match self.bad_lines {
            0 => None,
            bad if bad < self.good_lines => Some(Fault::SomeLinesMalformed),
            _ => Some(Fault::Malformed),
        }
    }
}

fn parse(line: &[u8]) -> Option<(u64, Entry)> {
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    let name = Some(name.trim_ascii()).filter(|name| !name.is_empty())?;
    Some((start, Entry { end: start.checked_add(size)?, name: text::from_bytes(name).into() }))
}

/// The first word, which is hexadecimal, and what follows it.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let word = std::str::from_utf8(word).ok()?;
    Some((u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    fn map_in(folder: &Path, owner_offset: u32) -> PerfMap {
        let owners = [rustix::process::geteuid().as_raw() + owner_offset; 2];
        PerfMap::new(Some(File::open(folder).unwrap().into()), "map".into(), owners, SystemTime::now())
    }

    fn names<const N: usize>(map: &mut PerfMap, addresses: [u64; N]) -> [String; N] {
        map.refresh();
        addresses.map(|address| map.name_at(address).map_or("-".into(), ToString::to_string))
    }

    #[test]
    fn a_map_is_followed_as_it_grows_and_later_entries_win() {
        let folder = tempfile::tempdir().unwrap();
        let (mut map, path) = (map_in(folder.path(), 0), folder.path().join("map"));
        let mut file = File::create(&path).unwrap();
        write!(file, "100 30 first one\r\n0x200 0x10 second\n110 1").unwrap();
        assert_eq!(names(&mut map, [0xff, 0x110, 0x130, 0x20f]), ["-", "first one", "-", "second"]);
        write!(file, "0 inner\n1f0 40 wide\n100 0 empty\n").unwrap();
        assert_eq!(
            names(&mut map, [0x100, 0x110, 0x120, 0x20f]),
            ["first one", "inner", "first one", "wide"]
        );

        fs::write(&path, format!("100 8 anew\n300 8 {}\n", "long".repeat(50))).unwrap();
        assert_eq!(names(&mut map, [0x100, 0x20f]), ["anew", "-"]);
        fs::remove_file(&path).unwrap();
        assert_eq!((names(&mut map, [0x100]), map.fault), (["anew".into()], None));
    }

    #[test]
    fn a_file_that_cannot_be_believed_names_nothing() {
        let fault_of = |owner_offset, spoil: &dyn Fn(&Path, File)| {
            let folder = tempfile::tempdir().unwrap();
            let (mut map, path) = (map_in(folder.path(), owner_offset), folder.path().join("map"));
            let mut file = File::create(&path).unwrap();
            writeln!(file, "100 8 name").unwrap();
            spoil(&path, file);
            assert_eq!(names(&mut map, [0x100]), ["-"]);
            map.fault.unwrap()
        };
        let link = |path: &Path, _| {
            fs::rename(path, path.with_extension("real")).unwrap();
            std::os::unix::fs::symlink("map.real", path).unwrap();
        };
        assert_eq!(fault_of(0, &link), Fault::NotRegular);
        assert_eq!(fault_of(1, &|_, _| {}), Fault::OtherOwner);
        assert_eq!(fault_of(0, &|_, file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap()), Fault::Stale);
        assert_eq!(fault_of(0, &|_, file| file.set_len(MAX_BYTES + 1).unwrap()), Fault::TooLarge);
        assert_eq!(fault_of(0, &|_, file| file.set_len(3 * MAX_LINE_BYTES).unwrap()), Fault::Malformed);
        assert_eq!(
            fault_of(0, &|_, mut file| writeln!(file, "ffffffffffffffff 2 x").unwrap()),
            Fault::Malformed
        );
    }
}
