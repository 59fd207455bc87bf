//! The lines of `/proc/PID/maps`, with their access rights.

use std::ops::Range;
use std::{fs, io};

pub(super) struct Mapping {
    pub(super) range: Range<u64>,
    pub(super) is_readable: bool,
    pub(super) is_writable: bool,
    pub(super) is_executable: bool,
    pub(super) is_shared: bool,
    pub(super) offset: u64,
    pub(super) name: String,
}

pub(super) fn mappings(tid: u32) -> io::Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let [is_readable, is_writable, is_executable, is_shared] =
            ['r', 'w', 'x', 's'].map(|it| access.contains(it));
        let (range, offset) = (hex(start)?..hex(end)?, hex(fields.next()?)?);
        let name = fields.nth(2).unwrap_or_default().trim_start().to_owned();
        Some(Mapping { range, is_readable, is_writable, is_executable, is_shared, offset, name })
    };
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/maps"))?).lines().filter_map(parse).collect())
}
