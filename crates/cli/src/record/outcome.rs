//! How a recording turns out, and how `record` exits then.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use heaplapse_format::Exit;

use super::system;
use crate::failure;

/// `record`'s own failure, in the numbering of `env`.
pub(super) const OWN_FAILURE: u8 = 125;

pub(crate) struct Finished {
    /// `None` where the program ran, but not even the start of a recording could be written.
    pub(crate) path: Option<PathBuf>,
    pub(crate) exit: Exit,
    /// Whether a signal asked `record` itself to end.
    pub(crate) interrupted: bool,
}

/// The program never started.
pub(crate) enum Failure {
    Ours(anyhow::Error),
    /// With 127 if it was not found, and else 126.
    CannotRun(u8, String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Ours(error)
    }
}

impl Failure {
    pub(super) fn cannot_run(program: &OsStr, error: &io::Error) -> Self {
        let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self::CannotRun(code, format!("cannot run {}: {error}", program.display()))
    }

    /// Says what went wrong.
    pub(crate) fn report(self) -> ExitCode {
        let (code, message) = match self {
            Self::Ours(error) => (OWN_FAILURE, format!("{error:#}")),
            Self::CannotRun(code, message) => (code, message),
        };
        failure::say(&message);
        code.into()
    }
}

/// Ends as the program did. For a signal, that means dying by it.
pub(crate) fn exit_like(exit: Exit) -> ExitCode {
    match exit {
        Exit::Code(code) => (code as u8).into(),
        Exit::Signal(signal) => {
            system::die_by(signal);
            (128 + signal as u8).into()
        }
        Exit::Exec | Exit::StillRunning | Exit::Unwatched | Exit::Unknown => ExitCode::SUCCESS,
    }
}
