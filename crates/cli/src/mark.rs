//! `heaplapse mark`: names the present moment of a recording that is being written.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use heaplapse_analysis::units;
use heaplapse_collector::{MarkError, send_mark};
use heaplapse_format::Reader;
use heaplapse_merge::recordings_in;

use crate::failure::say;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording, which you must be allowed to write; or a folder, for all that are being written there
    file: PathBuf,
    /// What to call this moment. `--from mark:NAME` and `--to mark:NAME` then find it
    name: OsString,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let is_folder = args.file.is_dir();
    let files = match is_folder {
        true => recordings_in(&args.file).with_context(|| args.file.display().to_string())?,
        false => vec![args.file.clone()],
    };
    let mut has_marked = false;
    for file in files {
        match mark(&file, args.name.as_encoded_bytes()) {
            Ok(at_ns) if io::stderr().is_terminal() => {
                say(&format!("marked {} at {}", file.display(), units::moment(at_ns)));
            }
            Ok(_) => {}
            Err(error) if is_folder && matches!(error.downcast_ref(), Some(MarkError::NotBeingWritten)) => {
                continue;
            }
            Err(error) => return Err(error.context(format!("cannot mark {}", file.display()))),
        }
        has_marked = true;
    }
    ensure!(has_marked, "nothing in {} is being recorded on this host", args.file.display());
    Ok(ExitCode::SUCCESS)
}

fn mark(path: &Path, name: &[u8]) -> Result<u64> {
    let attempt = || -> Result<_> {
        // Opening a pipe would take bytes from its reader, or wait for one.
        if !path.metadata()?.is_file() {
            bail!("only a recording that goes to a regular file can be marked from outside");
        }
        let file = File::options().read(true).append(true).open(path)?;
        let reader = Reader::new(BufReader::new(&file))?;
        Ok(send_mark(&file, reader.header(), name))
    };
    Ok(match attempt()? {
        // `--keep` puts a new file in the old one's place now and then.
        Err(MarkError::OtherFile) => attempt()?,
        outcome => outcome,
    }?)
}
