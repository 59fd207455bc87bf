//! `record --repeat` and `--warmup`: one run after the other, with a line of progress for each.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::ensure;
use heaplapse_analysis::{text, units};
use heaplapse_format::extras::LimitUsage;
use heaplapse_format::{Exit, read_summary_with_extras};
use rustix::fs::{SeekFrom, seek, tell};

use super::outcome::{Finished, OWN_FAILURE, exit_like};
use super::output::Output;
use super::session::{Descriptors, record};
use super::settings::{Plan, Settings};
use super::summary;
use crate::failure;

const INTERRUPTED: u8 = 130;

/// Where `runs` recordings go: `-o` is a folder even if it is not there yet, unless it reads as a file.
fn destination(output: &Path, runs: u32) -> anyhow::Result<PathBuf> {
    let is_folder = output.is_dir() || output.as_os_str().as_bytes().ends_with(b"/");
    if !is_folder && (output.exists() || output.extension().is_some_and(|end| end == "lapse")) {
        ensure!(runs == 1, "with --repeat, -o must name a folder, not the file {}", output.display());
        return Ok(output.into());
    }
    Ok(output.join(""))
}

pub(super) fn run(mut settings: Settings, plan: Plan) -> anyhow::Result<ExitCode> {
    if plan.wants_folder {
        settings.output = settings.output.map(|output| destination(&output, plan.runs)).transpose()?;
    }
    // A place that can't be written must not come to light only after the warm-up.
    drop(Output::prepare(settings.output.as_deref(), &settings.command, &settings.options.labels)?);
    // A warm-up is recorded too, so that it warms whatever a recorded run needs.
    let warmup = Settings { output: Some("/dev/null".into()), ..settings.clone() };
    let mut progress = Progress { plan, start: Instant::now(), done: 0, kept: 0, last: None };
    let stdin_start = tell(io::stdin());
    let (mut first_failure, mut early_end) = (None, None);
    while progress.left() > 0 && early_end.is_none() {
        let _ = stdin_start.and_then(|start| seek(io::stdin(), SeekFrom::Start(start)));
        let is_warmup = progress.done < plan.warmups.into();
        let finished = match record(if is_warmup { &warmup } else { &settings }, Descriptors::Keep) {
            Ok(finished) => finished,
            Err(failure) => return Ok(failure.report()),
        };
        let line = progress.count(&finished, is_warmup);
        if !settings.quiet {
            failure::say(&line);
        }
        if !is_warmup && !matches!(finished.exit, Exit::Code(0) | Exit::StillRunning) {
            first_failure.get_or_insert(finished.exit);
        }
        early_end = reason_to_stop(&finished, progress.left());
    }
    if let Some((reason, _)) = early_end {
        failure::say(&format!("stopped with {} of {} runs recorded: {reason}", progress.kept, plan.runs));
    }
    if let Some(last) = progress.last.filter(|_| !settings.quiet) {
        summary::print(&last, None, &settings.folding);
        if plan.runs > 1 {
            let folder = settings.output.map_or(".".into(), |folder| folder.display().to_string());
            failure::say(&format!(
                "that is the last run. Sum up all with: heaplapse stats {}",
                text::command_line(&[folder])
            ));
        }
    }
    Ok(exit_like(early_end.map(|(_, exit)| exit).or(first_failure).unwrap_or(Exit::Code(0))))
}

/// Why no further run may start, and how `record` then exits.
fn reason_to_stop(finished: &Finished, left: u64) -> Option<(&'static str, Exit)> {
    let ours = Exit::Code(OWN_FAILURE.into());
    match finished.exit {
        Exit::Signal(libc::SIGPIPE) => Some(("the program's output was closed", finished.exit)),
        // As in a shell's loop, a program that dies by Ctrl-C ends it, whoever else got the signal.
        Exit::Signal(signal) if finished.interrupted || signal == libc::SIGINT => {
            Some(("interrupted", finished.exit))
        }
        _ if finished.interrupted => Some(("interrupted", Exit::Code(INTERRUPTED.into()))),
        _ if finished.path.is_none() => Some(("nothing can be written", ours)),
        Exit::StillRunning if left > 0 => {
            Some(("the program still runs, and the next would compete with it", ours))
        }
        _ => None,
    }
}

struct Progress {
    plan: Plan,
    start: Instant,
    /// Warm-ups included.
    done: u64,
    kept: u64,
    last: Option<PathBuf>,
}

impl Progress {
    fn left(&self) -> u64 {
        u64::from(self.plan.warmups) + u64::from(self.plan.runs) - self.done
    }

    /// Counts a run, and describes it.
    fn count(&mut self, finished: &Finished, is_warmup: bool) -> String {
        self.done += 1;
        let mut parts = Vec::new();
        if is_warmup {
            parts.push(format!("warm-up {} of {}", self.done, self.plan.warmups));
        } else {
            parts.push(format!("run {} of {}", self.done - u64::from(self.plan.warmups), self.plan.runs));
            if let Some(path) = &finished.path {
                (self.kept, self.last) = (self.kept + 1, Some(path.clone()));
                // Reading back a pipe or a device would block.
                if let Some(Ok((summary, extras))) = path.is_file().then(|| read_summary_with_extras(path)) {
                    parts.push(units::time(summary.duration_ns));
                    parts.extend(summary.peak_bytes.map(|bytes| format!("peak {}", units::size(bytes))));
                    if extras.all::<LimitUsage>().any(|usage| usage.killed.0 > 0) {
                        parts.push("out of memory".into());
                    }
                }
            }
        }
        match finished.exit {
            Exit::Code(code @ 1..) => parts.push(format!("exit {code}")),
            Exit::Signal(signal) => parts.push(format!("killed by {}", text::signal_name(signal))),
            _ => {}
        }
        let seconds_left = self.start.elapsed().as_secs_f64() / self.done as f64 * self.left() as f64;
        if seconds_left >= 1.0 && !finished.interrupted {
            parts.push(format!("about {} left", units::time((seconds_left.round() * 1e9) as u64)));
        }
        parts.join(", ")
    }
}
