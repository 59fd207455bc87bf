//! The file that a recording goes to: checked before the program starts, and claimed once it has.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use heaplapse_format::Labels;
use tempfile::NamedTempFile;

/// The labels that go into a file's name, in order, each with its prefix there.
const NAMING_LABELS: [(&str, &str); 6] = [
    ("job", "job"),
    ("array_index", "index"),
    ("step", "step"),
    ("rank", "rank"),
    ("application", ""),
    ("executor", "executor"),
];

/// A place that is known to be writable. Dropping it unopened leaves everything as it was.
pub(crate) struct Output {
    path: PathBuf,
    /// Behind links, unless they lead to an open descriptor.
    pub(super) home: Option<PathBuf>,
    place: Place,
}

enum Place {
    /// A new file in a folder.
    Reserved(File, Leftovers),
    /// A hidden file that takes the place of `target`, so that whoever reads the old one keeps it.
    Beside { new: NamedTempFile, target: PathBuf, old: Option<File> },
    /// A device, a pipe, or a file that can be written but not replaced.
    Existing(File),
}

/// What to remove if the program never starts.
#[derive(Default)]
struct Leftovers {
    file: Option<PathBuf>,
    /// Innermost first.
    folders: Vec<PathBuf>,
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            let _ = fs::remove_file(file);
        }
        // A folder that another task has put a file in is not empty, and stays.
        for folder in &self.folders {
            let _ = fs::remove_dir(folder);
        }
    }
}

impl Output {
    pub(crate) fn prepare(
        target: Option<&Path>,
        command: &[OsString],
        labels: &Labels,
    ) -> anyhow::Result<Self> {
        let stem = file_stem(command, labels);
        match target {
            None => Self::in_folder(Path::new(""), &stem).context("cannot write to the current folder"),
            Some(folder) if folder.is_dir() || folder.as_os_str().as_bytes().ends_with(b"/") => {
                Self::in_folder(folder, &stem)
                    .with_context(|| format!("cannot write to the folder {}", folder.display()))
            }
            Some(file) => Self::at(file).with_context(|| format!("cannot write {}", file.display())),
        }
    }

    /// `--keep` puts a new file in the old one's place, again and again.
    pub(crate) fn check_for_keeping(&self) -> anyhow::Result<()> {
        let is_replaceable = !matches!(self.place, Place::Existing(_));
        let shown = self.path.display();
        anyhow::ensure!(
            is_replaceable,
            "--keep needs a regular file in a folder that can be written, and {shown} is none"
        );
        Ok(())
    }

    /// The empty file and its path. Only now is an existing recording replaced.
    pub(crate) fn open(self) -> io::Result<(File, PathBuf)> {
        let file = match self.place {
            Place::Reserved(file, mut leftovers) => {
                leftovers.file = None;
                leftovers.folders.clear();
                file
            }
            Place::Beside { new, target, old } => match (new.persist(target), old) {
                (Ok(file), _) => file,
                // A mount point, or another user's file in a sticky folder.
                (Err(_), Some(old)) => emptied(old)?,
                (Err(failure), None) => return Err(failure.error),
            },
            Place::Existing(file) => emptied(file)?,
        };
        Ok((file, self.path))
    }

    fn in_folder(folder: &Path, stem: &str) -> io::Result<Self> {
        let missing = folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists());
        let mut leftovers = Leftovers { file: None, folders: missing.map(Path::to_path_buf).collect() };
        let numbered = |number: u64| match number {
            1 => folder.join(format!("{stem}.lapse")),
            _ => folder.join(format!("{stem}-{number}.lapse")),
        };
        let mut number = first_free(|number| numbered(number).exists());
        let mut retries = 0..10;
        loop {
            let path = numbered(number);
            // Exclusive creation is atomic on NFS, Lustre and GPFS too, where locks may be off.
            match fs::create_dir_all(folder).and_then(|()| File::create_new(&path)) {
                Ok(file) => {
                    leftovers.file = Some(path.clone());
                    return Ok(Self {
                        home: Some(path.clone()),
                        path,
                        place: Place::Reserved(file, leftovers),
                    });
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    if !folder.join(".").is_dir() {
                        return Err(ErrorKind::NotADirectory.into());
                    }
                    number += 1;
                }
                // Another task, whose program did not start, has just removed the folder.
                Err(error) if error.kind() == ErrorKind::NotFound && retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn at(path: &Path) -> io::Result<Self> {
        let old = match OpenOptions::new().write(true).open(path) {
            Ok(file) => Some(file),
            Err(error) if error.kind() == ErrorKind::NotFound && path.file_name().is_some() => None,
            Err(error) => return Err(error),
        };
        let metadata = old.as_ref().map(File::metadata).transpose()?;
        let replaceable = metadata.as_ref().is_none_or(fs::Metadata::is_file);
        let home = heaplapse_export::behind_links(path);
        let hidden = match home.clone().filter(|_| replaceable) {
            Some(target) => hidden_beside(&target, |path| File::create_new(path)).map(|new| (new, target)),
            None => Err(ErrorKind::NotFound.into()),
        };
        let place = match (hidden, old) {
            (Ok((new, target)), old) => {
                if let Some(metadata) = metadata {
                    // Some file systems have no permissions to set.
                    let _ = new.as_file().set_permissions(metadata.permissions());
                }
                Place::Beside { new, target, old }
            }
            (Err(_), Some(old)) => Place::Existing(old),
            (Err(error), None) => return Err(error),
        };
        Ok(Self { path: path.into(), home, place })
    }
}

/// A new file in a folder, with a name that is not taken.
pub(super) fn create_in(folder: &Path, stem: &str) -> io::Result<(File, PathBuf)> {
    Output::in_folder(folder, stem)?.open()
}

fn emptied(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn hidden_beside<F>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    // Unlike `tempfile_in`, this keeps the hidden file's name out of an error message.
    tempfile::Builder::new().prefix(".heaplapse-").make_in(folder_of(target), make)
}

/// The number after a run of taken ones, in logarithmic time: a folder may hold thousands of runs.
fn first_free(taken: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, 1);
    while high < 1 << 32 && taken(high) {
        (low, high) = (high, high * 2);
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        if taken(middle) { low = middle } else { high = middle }
    }
    high
}

/// Such as `solver-job812-step0-rank3`.
fn file_stem(command: &[OsString], labels: &Labels) -> String {
    let program = command.first().and_then(|program| Path::new(program).file_name()).unwrap_or_default();
    let program = plain(program.to_string_lossy().trim_start_matches(['.', '-']));
    let mut stem = if program.is_empty() { "recording".into() } else { program };
    for (label, prefix) in NAMING_LABELS {
        match labels.get(label) {
            Some(value) if value == "batch" => stem += "-batch",
            Some(value) => stem += &format!("-{prefix}{}", plain(value)),
            None => {}
        }
    }
    stem.truncate(200);
    stem
}

/// Needs no quoting in a shell.
fn plain(text: &str) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || "._+-".contains(c) { c } else { '_' };
    text.chars().take(60).map(keep).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs::Permissions;
    use std::io::{Read, Write};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn prepare(target: &Path) -> anyhow::Result<Output> {
        Output::prepare(Some(target), &["./bin/app".into()], &Labels::new())
    }

    fn names(folder: &Path) -> BTreeSet<OsString> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    #[test]
    fn names_carry_engine_labels_and_stay_in_their_folder() {
        let labels = [("rank", "3"), ("job", "../8"), ("step", "0"), ("colour", "red")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        assert_eq!(file_stem(&["/opt/my app".into()], &labels), "my_app-job.._8-step0-rank3");
        assert_eq!(file_stem(&["..".into()], &Labels::new()), "recording");
    }

    #[test]
    fn racing_writers_each_get_a_file() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("a/b/");
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..10).for_each(|_| drop(prepare(&folder).unwrap().open().unwrap())));
            }
        });
        assert_eq!(names(&folder).len(), 80);
        assert_eq!(prepare(&folder).unwrap().open().unwrap().1, folder.join("app-81.lapse"));
    }

    #[test]
    fn an_unopened_output_leaves_everything_as_it_was() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("old.lapse"), "old").unwrap();
        for target in ["a/b/", "", "new.lapse", "old.lapse"] {
            drop(prepare(&root.path().join(target)).unwrap());
        }
        assert_eq!(names(root.path()), ["old.lapse".into()].into());
        assert_eq!(fs::read(root.path().join("old.lapse")).unwrap(), b"old");
    }

    #[test]
    fn replacing_keeps_links_permissions_and_readers_of_the_old_file() {
        let root = tempfile::tempdir().unwrap();
        let (real, link) = (root.path().join("real.lapse"), root.path().join("link.lapse"));
        fs::write(&real, "old").unwrap();
        fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink("real.lapse", &link).unwrap();
        let mut viewer = File::open(&real).unwrap();

        prepare(&link).unwrap().open().unwrap().0.write_all(b"new").unwrap();

        let mut seen = String::new();
        viewer.read_to_string(&mut seen).unwrap();
        assert_eq!((seen.as_str(), fs::read_to_string(&real).unwrap().as_str()), ("old", "new"));
        assert!(link.is_symlink());
        assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_pipe_is_written_and_not_replaced() {
        let root = tempfile::tempdir().unwrap();
        let fifo = root.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| fs::read(&fifo).unwrap());
            prepare(&fifo).unwrap().open().unwrap().0.write_all(b"data").unwrap();
            assert_eq!(reader.join().unwrap(), b"data");
        });
    }

    #[test]
    fn an_unwritable_place_is_named_with_the_cause() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("file"), "").unwrap();
        for (target, cause) in [("missing/x.lapse", "no such file"), ("file/", "not a directory")] {
            let message = format!("{:#}", prepare(&root.path().join(target)).err().unwrap());
            assert!(message.contains(target) && message.to_lowercase().contains(cause), "{message}");
        }
    }
}
