//! Which of a process's pages are resident. The kernel takes the mapping lock for 2 MiB at a time only.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::ids::Pid;

/// Pages that are asked for at once.
const WINDOW: u64 = 512;
/// Of a range with more windows than this, so many are read, at even distances.
const MOST_WINDOWS: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Page {
    Absent,
    Swapped,
    /// No other process has it.
    Private,
    /// Also the kernel's page of zeros, which stands for one that was only read.
    Shared,
}

impl Page {
    fn of(entry: [u8; 8]) -> Self {
        const PRESENT: u64 = 1 << 63;
        const SWAPPED: u64 = 1 << 62;
        const EXCLUSIVE: u64 = 1 << 56;
        match u64::from_ne_bytes(entry) {
            entry if entry & SWAPPED != 0 => Self::Swapped,
            entry if entry & PRESENT == 0 => Self::Absent,
            entry if entry & EXCLUSIVE != 0 => Self::Private,
            _ => Self::Shared,
        }
    }

    pub(crate) fn is_resident(self) -> bool {
        matches!(self, Self::Private | Self::Shared)
    }
}

/// Bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Present {
    pub(crate) private: u64,
    pub(crate) shared: u64,
}

pub(crate) fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

pub(crate) struct Pagemap(File);

impl Pagemap {
    pub(crate) fn open(task: Pid) -> Option<Self> {
        File::open(format!("/proc/{task}/pagemap")).ok().map(Self)
    }

    /// From the one that has `address` on. `None` once the process has died.
    pub(crate) fn pages(&self, address: u64, count: u64) -> Option<impl Iterator<Item = Page> + use<>> {
        let mut entries = vec![[0; 8]; count as usize];
        self.0.read_exact_at(entries.as_flattened_mut(), address / page_bytes() * 8).ok()?;
        Some(entries.into_iter().map(Page::of))
    }

    pub(crate) fn page(&self, address: u64) -> Option<Page> {
        self.pages(address, 1)?.next()
    }

    /// Exact up to 1 GiB, and from a sample beyond.
    pub(crate) fn count(&self, range: &Range<u64>) -> Option<Present> {
        let page = page_bytes();
        let pages = (range.end - range.start).div_ceil(page);
        let stride = WINDOW.max(pages.div_ceil(MOST_WINDOWS));
        let mut present = Present::default();
        for first in (0..pages).step_by(stride as usize) {
            let stands_for = stride.min(pages - first);
            let count = WINDOW.min(stands_for);
            let each = page * stands_for / count;
            for state in self.pages(range.start + first * page, count)? {
                match state {
                    Page::Private => present.private += each,
                    Page::Shared => present.shared += each,
                    Page::Absent | Page::Swapped => {}
                }
            }
        }
        Some(present)
    }
}
