//! The list of libraries in `LD_PRELOAD`.

use crate::{file_name, is_sanitizer};

pub const VARIABLE: &str = "LD_PRELOAD";
/// How the file name of every build of the recorder starts.
pub const RECORDER_PREFIX: &str = "libheaplapse-";

/// The name of the memfd that holds the recorder where no folder is safe.
pub const MEMORY_NAME: &str = "heaplapse-recorder";
/// Stands between pid and descriptor in that memfd's path. The dot tells it from the user's own preloads.
pub const MEMORY_INFIX: &str = "/fd/./";

pub fn is_in_memory(path: &[u8]) -> bool {
    let folder = &path[..path.len() - file_name(path).len()];
    folder.starts_with(b"/proc/") && folder.ends_with(MEMORY_INFIX.as_bytes())
}

/// Whether a name in a process's `maps` is that of a recorder, of whichever build.
pub fn is_recorders_mapping(name: &[u8]) -> bool {
    let name = file_name(name);
    name.starts_with(RECORDER_PREFIX.as_bytes())
        || name.strip_prefix(b"memfd:").is_some_and(|name| name.starts_with(MEMORY_NAME.as_bytes()))
}

/// Whether users besides the owner may write to a file or folder with this `st_mode`. The group's bits also
/// cover access lists. The sticky bit does not help: once a cleaner has removed a name, anyone can take it.
pub fn lets_others_write(mode: u32) -> bool {
    mode & 0o022 != 0
}

pub fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|entry| !entry.is_empty())
}

pub fn has_sanitizer(list: &[u8]) -> bool {
    entries(list).any(is_sanitizer)
}

/// Gives `put` the pieces of `list` without any recorder, after `first` if there is one.
pub fn rewrite(list: &[u8], recorder: &[u8], first: Option<&[u8]>, mut put: impl FnMut(&[u8])) {
    let is_recorder = |entry: &[u8]| {
        entry == recorder || is_in_memory(entry) || file_name(entry).starts_with(RECORDER_PREFIX.as_bytes())
    };
    for (index, entry) in
        first.into_iter().chain(entries(list).filter(|entry| !is_recorder(entry))).enumerate()
    {
        if index > 0 {
            put(b":");
        }
        put(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(list: &str, first: Option<&str>) -> String {
        let mut out = Vec::new();
        rewrite(list.as_bytes(), b"/proc/7/fd/3", first.map(str::as_bytes), |piece| out.extend(piece));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_users_libraries_stay_in_order() {
        assert_eq!(rewritten("a.so /t/libheaplapse-1.so:b.so", Some("/new.so")), "/new.so:a.so:b.so");
        assert_eq!(rewritten("/proc/7/fd/3::a.so", None), "a.so");
        assert_eq!(rewritten("/proc/8/fd/./4:/proc/8/fd/5", None), "/proc/8/fd/5");
        assert_eq!(rewritten("", None), "");
    }
}
