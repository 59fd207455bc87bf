//! The programs that a Slurm site runs before and after each task. Their failures cost only a warning.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use heaplapse_analysis::units;
use heaplapse_format::Labels;
use rustix::fs::{MemfdFlags, memfd_create};

use super::values::parse_label;
use crate::failure::say;

const TIME_BEFORE: Duration = Duration::from_secs(30);
const TIME_AFTER: Duration = Duration::from_secs(300);
const MOST_LABEL_BYTES: u64 = 64 << 10;

/// The labels that `program` prints.
pub(super) fn before(program: &Path) -> Labels {
    let printed = || -> Result<Vec<u8>> {
        // Unlike a pipe, a file is not held open by children that the program leaves behind.
        let (mut file, mut bytes) = (File::from(memfd_create("labels", MemfdFlags::CLOEXEC)?), Vec::new());
        run(Command::new(program).stdout(file.try_clone()?), TIME_BEFORE)?;
        ensure!(
            file.metadata()?.len() <= MOST_LABEL_BYTES,
            "it printed over {}",
            units::size(MOST_LABEL_BYTES)
        );
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let printed = printed().inspect_err(|error| warn("before", program, error)).unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    let lines = printed.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty());
    lines
        .filter_map(|line| parse_label(line).inspect_err(|error| warn("before", program, error)).ok())
        .collect()
}

pub(super) fn after(program: &Path, recording: &Path) {
    if let Err(error) = run(Command::new(program).arg(recording).stdout(io::stderr()), TIME_AFTER) {
        warn("after", program, &error);
    }
}

fn warn(key: &str, program: &Path, error: &anyhow::Error) {
    say(&format!("warning: the site's {key}={}: {error:#}", program.display()));
}

fn run(command: &mut Command, limit: Duration) -> Result<()> {
    let slurm = |name: &str, default: &str| std::env::var_os(name).unwrap_or(default.into());
    let mut child = command
        .env("HEAPLAPSE", std::env::current_exe()?)
        .env("HEAPLAPSE_JOB", slurm("SLURM_JOB_ID", ""))
        .env("HEAPLAPSE_STEP", slurm("SLURM_STEP_ID", "batch"))
        .env("HEAPLAPSE_TASK", slurm("SLURM_PROCID", "0"))
        .stdin(Stdio::null())
        .spawn()?;
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > limit {
            child.kill()?;
            child.wait()?;
            bail!("it was ended after {}", units::time(limit.as_nanos() as u64));
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    let status = child.wait()?;
    ensure!(status.success(), "it failed ({status})");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_is_ended() {
        let error = run(Command::new("sleep").arg("600"), Duration::from_millis(5)).unwrap_err();
        assert_eq!(error.to_string(), "it was ended after 5ms");
    }
}
