//! Finds the recorded program's source files on this machine.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A recording may name any path, so only what could be a source file is read.
const LARGEST_FILE: u64 = 32 << 20;
const FILES_KEPT: usize = 64;

pub(crate) struct SourceFile {
    pub(crate) path: PathBuf,
    /// Where it was found, if that is not the recorded path.
    pub(crate) elsewhere: Option<String>,
    pub(crate) lines: Vec<String>,
}

type Files = HashMap<String, Option<Arc<SourceFile>>>;

#[derive(Default)]
pub(crate) struct Sources {
    folders: Vec<PathBuf>,
    files: Mutex<Files>,
}

impl Sources {
    pub(crate) fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, files: Mutex::default() }
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get(&self, recorded: &str) -> Option<Arc<SourceFile>> {
        let mut files = self.files();
        if files.len() >= FILES_KEPT {
            files.clear();
        }
        let find =
            || self.candidates(Path::new(recorded)).find_map(|path| read(path, recorded)).map(Arc::new);
        files.entry(recorded.to_owned()).or_insert_with(find).clone()
    }

    /// Cheap enough to ask of every file in a recording.
    pub(crate) fn has(&self, recorded: &str) -> bool {
        self.candidates(Path::new(recorded)).any(|path| path.is_file())
    }

    pub(crate) fn forget(&self) {
        self.files().clear();
    }

    /// Each `--source-dir` with ever shorter tails of the path, then the path itself.
    fn candidates(&self, recorded: &Path) -> impl Iterator<Item = PathBuf> {
        let parts: Vec<_> = recorded.components().filter(|part| *part != Component::RootDir).collect();
        let tails = (0..parts.len()).map(move |skipped| parts[skipped..].iter().collect::<PathBuf>());
        tails
            .flat_map(|tail| self.folders.iter().map(move |folder| folder.join(&tail)))
            .chain([recorded.to_owned()])
    }
}

fn read(path: PathBuf, recorded: &str) -> Option<SourceFile> {
    path.metadata().ok().filter(|file| file.is_file() && (1..=LARGEST_FILE).contains(&file.len()))?;
    let bytes = std::fs::read(&path).ok()?;
    let lines =
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(expand_tabs).collect();
    let elsewhere =
        (path != Path::new(recorded)).then(|| path.components().collect::<PathBuf>().display().to_string());
    // Absolute, so that an editor cannot take it for an option.
    Some(SourceFile { path: std::path::absolute(path).ok()?, elsewhere, lines })
}

fn expand_tabs(line: &str) -> String {
    let mut pieces = line.split('\t');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        expanded.push_str(&"    "[usize::from(crate::text::width(&expanded) % 4)..]);
        expanded.push_str(piece);
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_tail_under_a_source_folder_wins() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("net")).unwrap();
        std::fs::write(folder.path().join("util.c"), "wrong").unwrap();
        std::fs::write(folder.path().join("net/util.c"), "\u{feff}a\tb\r\n\tc\r\n").unwrap();
        let sources = Sources::new(vec![folder.path().to_owned()]);
        assert_eq!(sources.get("/build/app/net/util.c").unwrap().lines, ["a   b", "    c"]);
        assert!(sources.get("/build/app/missing.c").is_none());
        assert!(sources.get("/build/net").is_none());
    }
}
