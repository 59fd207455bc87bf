//! A process's mappings, as /proc/PID/smaps lists them.

use std::ops::Range;
use std::{fs, io};

use heaplapse_text as text;

use super::procfs;
use crate::ids::Pid;

/// One mapping of the kernel's, which joins neighbours that are alike. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Region {
    pub(crate) range: Range<u64>,
    pub(crate) is_accessible: bool,
    pub(crate) is_writable: bool,
    pub(crate) is_executable: bool,
    pub(crate) is_shared: bool,
    /// In its file.
    pub(crate) offset: u64,
    pub(crate) inode: u64,
    /// A path, a word in brackets, or nothing.
    pub(crate) name: String,
    pub(crate) resident: u64,
    /// With a page that n processes have counting 1/n.
    pub(crate) proportional: u64,
    /// Resident in this process alone.
    pub(crate) private: u64,
    pub(crate) anonymous: u64,
    pub(crate) in_huge_pages: u64,
    pub(crate) is_wiped_on_fork: bool,
    pub(crate) refuses_huge_pages: bool,
}

impl Region {
    pub(crate) fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Private, and of no file.
    pub(crate) fn is_anonymous(&self) -> bool {
        !self.is_shared && (self.inode == 0 || self.name == "/dev/zero")
    }

    fn from_heading(line: &str) -> Option<Self> {
        let number = |hex| u64::from_str_radix(hex, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (rights, offset, inode) = (fields.next()?, fields.next()?, fields.nth(1)?);
        let name = fields.next().unwrap_or_default().trim_start();
        Some(Self {
            range: Some(number(start)?..number(end)?).filter(|range| !range.is_empty())?,
            is_accessible: !rights.starts_with("---"),
            is_writable: rights.contains('w'),
            is_executable: rights.contains('x'),
            is_shared: rights.ends_with('s'),
            offset: number(offset)?,
            inode: inode.parse().ok()?,
            name: name.strip_suffix(" (deleted)").unwrap_or(name).into(),
            ..Self::default()
        })
    }

    fn note(&mut self, line: &str) -> Option<()> {
        let (key, value) = line.split_once(':')?;
        let field = match key {
            "Rss" => &mut self.resident,
            "Pss" => &mut self.proportional,
            "Private_Clean" | "Private_Dirty" => &mut self.private,
            "Anonymous" => &mut self.anonymous,
            "AnonHugePages" => &mut self.in_huge_pages,
            "VmFlags" => {
                self.is_wiped_on_fork = value.contains(" wf");
                self.refuses_huge_pages = value.contains(" nh");
                return Some(());
            }
            _ => return None,
        };
        *field += value.strip_suffix(" kB")?.rsplit(' ').next()?.parse::<u64>().ok()? << 10;
        Some(())
    }
}

fn parse(text: &str) -> Vec<Region> {
    let mut regions: Vec<Region> = Vec::new();
    for line in text.split('\n') {
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            regions.extend(Region::from_heading(line));
        } else if let Some(region) = regions.last_mut() {
            region.note(line);
        }
    }
    // The file is made a page at a time, and a mapping that grew meanwhile is in it twice.
    regions.dedup_by(|later, earlier| {
        let is_again = later.range.start < earlier.range.end;
        if is_again {
            std::mem::swap(later, earlier);
        }
        is_again
    });
    regions
}

/// The regions of one process, by address. There are none once it has died.
pub(crate) struct Regions {
    /// A thread that shows the memory, which a first thread that has ended does not.
    pub(crate) task: Pid,
    pub(crate) all: Vec<Region>,
}

impl Regions {
    /// The kernel walks each mapping's pages, and `mmap` and its kin wait meanwhile.
    pub(crate) fn with_sizes(pid: Pid) -> io::Result<Self> {
        Self::read(pid, "smaps")
    }

    /// Costs the same however much is resident.
    pub(crate) fn without_sizes(pid: Pid) -> io::Result<Self> {
        Self::read(pid, "maps")
    }

    fn read(pid: Pid, file: &str) -> io::Result<Self> {
        let through = |task: Pid| match fs::read(format!("/proc/{task}/{file}")) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(Self { task, all: Vec::new() }),
            read => read.map(|bytes| Self { task, all: parse(&text::from_bytes(&bytes)) }),
        };
        let first = through(pid)?;
        if !first.all.is_empty() {
            return Ok(first);
        }
        let others = procfs::tids(pid).into_iter().flatten().filter_map(|tid| Pid::new(tid.into()));
        Ok(others.filter_map(|task| through(task).ok()).find(|other| !other.all.is_empty()).unwrap_or(first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_has_its_sizes_and_a_name_with_spaces() {
        let regions = parse(
            "1000-3000 rw-s 00002000 00:01 77         /tmp/a b:c (deleted)\nRss:    8 kB\nPss:   5 kB\nPss_Dirty: 1 kB\n\
             Private_Clean:  1 kB\nPrivate_Dirty:  2 kB\nVmFlags: rd wr sh \n\
             a000-b000 rw-p 00000000 00:00 0 \nRss: 4 kB\n\
             a000-c000 ---p 00000000 00:00 0 \nRss: 8 kB\nVmFlags: mr wf nh\n",
        );
        let [file, grown] = &regions[..] else { panic!("{regions:?}") };
        assert_eq!((&*file.name, file.offset, file.inode, file.is_shared), ("/tmp/a b:c", 0x2000, 77, true));
        assert_eq!([file.resident, file.proportional, file.private], [8 << 10, 5 << 10, 3 << 10]);
        assert_eq!((grown.bytes(), grown.resident), (0x2000, 8 << 10));
        assert!(grown.is_anonymous() && grown.is_wiped_on_fork && !grown.is_accessible);
    }
}
