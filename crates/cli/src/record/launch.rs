//! Finds the command, sees whether the recorder can go into it, and starts it.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use heaplapse_inspect::{MAX_SCRIPT_DEPTH, Obstacle, Program, changes_identity, inspect, preload};
use heaplapse_shm::session;
use rustix::fs::Access;
use rustix::process::{getegid, geteuid, getgid, getuid};

use super::outcome::Failure;
use super::system::{self, HeldSignals};

pub(super) struct Launch {
    path: PathBuf,
    pub(super) obstacle: Option<Obstacle>,
}

impl Launch {
    pub(super) fn find(command: &[OsString]) -> Result<Self, Failure> {
        let name = command.first().map_or(OsStr::new(""), OsString::as_os_str);
        let path = search(name).map_err(|error| Failure::cannot_run(name, &error))?;
        let is_sanitized =
            std::env::var_os(preload::VARIABLE).is_some_and(|list| preload::has_sanitizer(list.as_bytes()));
        let obstacle = if is_sanitized { Some(Obstacle::Sanitizer) } else { obstacle(&path, 0) };
        Ok(Self { path, obstacle })
    }

    /// `session` is the entry of the environment that names the collector. Returns the pid.
    pub(super) fn start(
        &self,
        command: &[OsString],
        library: &str,
        session: &str,
        signals: &HeldSignals,
    ) -> Result<u32, Failure> {
        let c_string = |bytes: Vec<u8>| CString::new(bytes).context("the command holds a zero byte");
        let c_strings =
            |list: Vec<Vec<u8>>| list.into_iter().map(c_string).collect::<anyhow::Result<Vec<_>>>();
        let arguments = c_strings(command.iter().cloned().map(OsString::into_vec).collect())?;
        let words = command.iter().map(|word| word.as_bytes());
        let with_recorder = self.obstacle.is_none_or(|obstacle| obstacle.keeps_variables(words));
        let environment = c_strings(environment(with_recorder.then_some((library, session))))?;
        let path = c_string(self.path.clone().into_os_string().into_vec())?;
        let started =
            system::spawn(&path, &arguments, &environment, signals).context("cannot start a process")?;
        started.map_err(|error| Failure::cannot_run(&command[0], &self.explained(error)))
    }

    /// The program's own file was found, so what is missing is what would run it.
    fn explained(&self, error: io::Error) -> io::Error {
        let content = File::open(&self.path).and_then(|file| system::FileView::map(&file));
        let Some(content) = content.ok().filter(|_| error.kind() == io::ErrorKind::NotFound) else {
            return error;
        };
        let cause = match inspect(content.bytes()) {
            Program::Script(path) if path.ends_with(b"\r") => "its #! line ends in a carriage return".into(),
            Program::Script(path) => format!("its interpreter {} is missing", String::from_utf8_lossy(path)),
            _ => "its dynamic loader is missing".into(),
        };
        io::Error::new(error.kind(), cause)
    }
}

/// As `execvp` does it, but the path is needed beforehand.
fn search(name: &OsStr) -> io::Result<PathBuf> {
    let runnable = |path: PathBuf| match fs::metadata(&path)?.is_dir() {
        true => Err(io::Error::from(rustix::io::Errno::ISDIR)),
        false => Ok(rustix::fs::access(&path, Access::EXEC_OK).map(|()| path)?),
    };
    if name.as_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "command not found");
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into())) {
        let path = Path::new(".").join(folder).join(name);
        match (path.is_file(), runnable(path)) {
            (_, Ok(path)) => return Ok(path),
            (true, Err(error)) => failure = error,
            (false, Err(_)) => {}
        }
    }
    Err(failure)
}

fn obstacle(path: &Path, depth: usize) -> Option<Obstacle> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut obstacle = None;
    if let Ok(content) = File::open(path).and_then(|file| system::FileView::map(&file)) {
        match inspect(content.bytes()) {
            Program::Script(interpreter) if depth < MAX_SCRIPT_DEPTH => {
                return self::obstacle(Path::new(OsStr::from_bytes(interpreter)), depth + 1);
            }
            Program::Blocked(blocked) => obstacle = Some(blocked),
            _ => {}
        }
    }
    let ids = (getuid().as_raw(), getgid().as_raw());
    let is_privileged = changes_identity(file.mode(), (file.uid(), file.gid()), ids)
        || ids != (geteuid().as_raw(), getegid().as_raw())
        || (ids.0 != 0 && rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]).is_ok());
    if is_privileged { Some(Obstacle::Privileged) } else { obstacle }
}

/// Our own environment, with this recorder in place of any outer one. The session comes last.
fn environment(recorder: Option<(&str, &str)>) -> Vec<Vec<u8>> {
    let entry = |name: &[u8], value: &[u8]| [name, b"=", value].concat();
    let others =
        std::env::vars_os().filter(|(name, _)| name != preload::VARIABLE && name != session::VARIABLE);
    let mut entries: Vec<_> = others.map(|(name, value)| entry(name.as_bytes(), value.as_bytes())).collect();

    let (inherited, mut list) = (std::env::var_os(preload::VARIABLE).unwrap_or_default(), Vec::new());
    let library = recorder.map(|(library, _)| library.as_bytes());
    preload::rewrite(inherited.as_bytes(), library.unwrap_or_default(), library, |piece| list.extend(piece));
    entries.extend((!list.is_empty()).then(|| entry(preload::VARIABLE.as_bytes(), &list)));
    entries.extend(recorder.map(|(_, session)| session.as_bytes().to_vec()));
    entries
}

/// Lets go of all that the program inherited but stderr, so that the other end of a pipe sees
/// the program close it.
pub(super) fn release_descriptors() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
    }
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.into_iter().filter(|&number| number > 2).for_each(system::close_inherited);
}
