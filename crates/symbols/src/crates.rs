//! Which crates of a Rust program came from a registry. Without debug information, names alone can't tell them
//! from the program's own. But a crate that can panic has its files' paths among the program's constants.

use std::collections::HashMap;

use gimli::Reader;

use crate::elf::Elf;
use crate::section::Meter;

const MARK: &str = "registry/src/";
/// Constants beyond these are most likely embedded data.
const MAX_BYTES: usize = 32 << 20;

/// Each crate's folder, as `registry/src/INDEX/serde_json-1.0.1`, by the name that it has in paths of the language.
#[derive(Default)]
pub(crate) struct Crates(HashMap<String, String>);

impl Crates {
    pub(crate) fn read(file: &Elf) -> Option<Self> {
        let mut constants = file.section(".rodata", &Meter::default())?;
        constants.truncate(constants.len().min(MAX_BYTES)).ok()?;
        Some(Self::find(&constants.to_slice().ok()?))
    }

    fn find(constants: &[u8]) -> Self {
        let mut crates = HashMap::new();
        for text in constants.utf8_chunks().map(|chunk| chunk.valid()).filter(|text| text.len() > MARK.len())
        {
            for (name, folder) in text.match_indices(MARK).filter_map(|(at, _)| crate_at(&text[at..])) {
                crates.entry(name.replace('-', "_")).or_insert_with(|| folder.to_owned());
            }
        }
        Self(crates)
    }

    /// Where a function is from, if no crate but those of registries can have defined it.
    pub(crate) fn folder_of(&self, function: &str) -> Option<&str> {
        let folders: Option<Vec<_>> =
            heaplapse_text::rust_crates(function).map(|name| self.0.get(name)).collect();
        folders?.first().map(|folder| folder.as_str())
    }
}

/// The package's name and its folder, from a path that starts with [`MARK`].
fn crate_at(path: &str) -> Option<(&str, &str)> {
    let mut parts = path[MARK.len()..].splitn(3, '/');
    let (index, package, _file) = (parts.next()?, parts.next()?, parts.next()?);
    // A name has no dot, and a version has one after its first number.
    let (name, _major) = package.split_once('.')?.0.rsplit_once('-')?;
    let folder = &path[..MARK.len() + index.len() + 1 + package.len()];
    folder.chars().all(|c| c.is_ascii_alphanumeric() || "/._+-".contains(c)).then_some((name, folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crates_are_found_by_their_paths() {
        let crates = Crates::find(
            b"\xff/h/.cargo/registry/src/i-1/md-5-0.10.6-rc.1/src/a.rsregistry/src/i-1/log-0.4.0/src/lib.rs\0registry/src/",
        );
        assert_eq!(crates.folder_of("md_5::hash"), Some("registry/src/i-1/md-5-0.10.6-rc.1"));
        assert_eq!(crates.folder_of("<u8 as log::Log>::log"), Some("registry/src/i-1/log-0.4.0"));
        assert_eq!(crates.folder_of("<app::Logger as log::Log>::log"), None);
        assert_eq!(crates.folder_of("core::fmt::write"), None);
    }
}
