//! The process that attaches and detaches for `record --pid`.
//!
//! It is in a session of its own and takes no signal, so whatever stops or kills `record`, no thread of the
//! program is left held or half way through a step. It detaches when `record` hangs up, for whichever reason.
//!
//! `record` sends a line with the session and one with the recorder's path, and the answer is a line with the
//! cause of a failure, or an empty one. In the end it sends the pid of each living process, and gets a line for
//! each that could not be let go of.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use heaplapse_attach::{Error, Recorder, Session};

use super::library::RECORDER;
use super::system::HeldSignals;

/// Longer than all the steps for one process may take together.
const ANSWER_TIME: Duration = Duration::from_secs(60);
/// A thread that is held waits for this process's turn on a processor.
const PRIORITY: i32 = -15;

#[derive(clap::Args)]
pub(crate) struct Args {
    pid: u32,
    debug_dirs: Vec<PathBuf>,
}

pub(super) struct Keeper {
    line: BufReader<UnixStream>,
    child: Child,
}

impl Keeper {
    /// Returns once the process is counting.
    pub(super) fn attach(
        pid: u32,
        session: &str,
        library: &str,
        debug_dirs: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let mut keeper = Self::start(pid, debug_dirs).context("cannot start a process")?;
        let mut answer = String::new();
        writeln!(keeper.line.get_ref(), "{session}\n{library}")
            .and_then(|()| keeper.line.read_line(&mut answer))
            .ok()
            .filter(|&length| length > 0)
            .context("the process that attaches has died or hangs")?;
        ensure!(answer == "\n", "{}", answer.trim_end());
        Ok(keeper)
    }

    fn start(pid: u32, debug_dirs: &[PathBuf]) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(ANSWER_TIME))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("heaplapse")
            .args(["keeper", "--", &pid.to_string()])
            .args(debug_dirs)
            .stderr(Stdio::null());
        let child =
            command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn()?;
        Ok(Self { line: BufReader::new(ours), child })
    }

    /// Has it begin to let go of these processes.
    pub(super) fn detach_from(&self, pids: &[u32]) {
        let list: String = pids.iter().map(|pid| format!("{pid}\n")).collect();
        let _ = self.line.get_ref().write_all(list.as_bytes());
        let _ = self.line.get_ref().shutdown(Shutdown::Write);
    }

    /// Waits for that, and returns what went wrong.
    pub(super) fn finish(mut self) -> Vec<String> {
        self.detach_from(&[]);
        let lines: io::Result<Vec<_>> = self.line.lines().collect();
        if lines.is_ok() {
            let _ = self.child.wait();
        }
        lines.unwrap_or_else(|error| vec![format!("detaching has not ended: {error}")])
    }
}

pub(crate) fn run(Args { pid, debug_dirs }: Args) -> anyhow::Result<ExitCode> {
    let _held = HeldSignals::hold()?;
    let _ = rustix::process::setsid();
    let _ = rustix::process::setpriority_process(None, PRIORITY);
    let mut lines = io::stdin().lines().map_while(Result::ok);
    let (value, library) = lines.next().zip(lines.next()).context("only `record` starts this")?;
    let recorder = Recorder::new(RECORDER.to_vec()).context("the recorder is damaged")?;
    let mut session = Session::new(&recorder, &value, &library);
    session.debug_dirs = &debug_dirs;
    // `record` may be gone.
    let say = |line: String| _ = writeln!(io::stdout(), "{}", line.replace('\n', " "));
    if let Err(error) = heaplapse_attach::attach(pid, &session) {
        say(error.to_string());
        return Ok(ExitCode::FAILURE);
    }
    say(String::new());

    let mut pids: Vec<u32> = lines.filter_map(|line| line.parse().ok()).collect();
    if pids.is_empty() {
        pids = family_of(pid);
    }
    for pid in pids {
        match heaplapse_attach::detach(pid, &session) {
            Ok(()) | Err(Error::Trace(heaplapse_trace::Error::Gone) | Error::Starting) => {}
            Err(error) => say(format!(
                "process {pid} has stopped counting, but keeps the recorder's memory until the next attach: {error}"
            )),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The process and its descendants, where `record` has not said which it was recording.
fn family_of(pid: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&parent) = family.get(next) {
        for tid in heaplapse_trace::procfs::threads(parent).unwrap_or_default() {
            let children = std::fs::read_to_string(format!("/proc/{parent}/task/{tid}/children"));
            family.extend(
                children.unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()),
            );
        }
        next += 1;
    }
    family.retain(|&member| member != std::process::id());
    family
}
