//! `heaplapse spark`: records a Spark job's executors, by giving them a `java` that is a script of ours.

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, Permissions};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heaplapse_analysis::text;
use heaplapse_format::{Exit, read_summary};
use heaplapse_merge::recordings_in;

use super::outcome::{Failure, exit_like};
use super::signals::Signals;
use super::system;
use super::task;
use crate::failure::say;

const JAVA_SETTING: &str = "spark.executorEnv.JAVA_HOME=";
/// Spark stops its executors after the driver has gone, and gives them 10 s.
const TIME_TO_FINISH: Duration = Duration::from_secs(12);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for the recordings. Every node must see it at the same path
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    /// The timeline's resolution [default: 100ms]
    #[arg(long, value_name = "TIME")]
    interval: Option<OsString>,
    /// The level of detail: stacks, sizes (no stacks) or counts [default: stacks]
    #[arg(long)]
    mode: Option<OsString>,
    /// Count file I/O only below this folder; repeatable
    #[arg(long = "io-path", value_name = "DIR")]
    io_paths: Vec<PathBuf>,
    /// Don't count I/O
    #[arg(long)]
    no_io: bool,
    /// Store a label with each recording; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<OsString>,
    /// Record arguments and labels as they are, without masking what looks like a secret
    #[arg(long)]
    keep_arguments: bool,
    /// Record only each program's name, and none of its arguments
    #[arg(long)]
    no_arguments: bool,
    /// Read record's options from a TOML file, which every node must see
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where Java is on the nodes [default: as the command sets it, or $JAVA_HOME, or on the path]
    #[arg(long, value_name = "DIR")]
    java_home: Option<OsString>,
    /// spark-submit, pyspark, spark-shell, spark-sql or python, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    /// Executors run in other folders, so every path is absolute.
    fn record_flags(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let mut flags = vec![joined("--output=", folder)];
        flags.extend(self.interval.iter().map(|interval| joined("--interval=", interval)));
        flags.extend(self.mode.iter().map(|mode| joined("--mode=", mode)));
        flags.extend(self.labels.iter().map(|label| joined("--label=", label)));
        flags.extend(self.no_io.then(|| "--no-io".into()));
        flags.extend(self.keep_arguments.then(|| "--keep-arguments".into()));
        flags.extend(self.no_arguments.then(|| "--no-arguments".into()));
        let from_environment = std::env::var_os("HEAPLAPSE_CONFIG").filter(|path| !path.is_empty());
        if let Some(config) = self.config.clone().or(from_environment.map(PathBuf::from)) {
            flags.push(joined("--config=", path::absolute(config)?));
        }
        for path in &self.io_paths {
            flags.push(joined("--io-path=", path::absolute(path)?));
        }
        Ok(flags)
    }
}

fn joined(start: &str, rest: impl AsRef<OsStr>) -> OsString {
    [start.as_ref(), rest.as_ref()].join("".as_ref())
}

pub(crate) fn run(args: Args) -> ExitCode {
    submit(args).map_or_else(Failure::report, exit_like)
}

fn submit(mut args: Args) -> Result<Exit, Failure> {
    let cannot_write = || format!("cannot write to the folder {}", args.output.display());
    let folder = path::absolute(args.output.join("")).with_context(cannot_write)?;
    let flags = args.record_flags(&folder).context("a path is empty")?;
    task::settings(&flags, &args.command)?;
    let in_command = take_java_setting(&mut args.command);
    let java_home =
        args.java_home.or(in_command).or_else(|| std::env::var_os("JAVA_HOME")).unwrap_or_default();
    let setting = joined(JAVA_SETTING, write_java(&folder, &java_home, &flags).with_context(cannot_write)?);

    let mut environment: Vec<_> = std::env::vars_os().collect();
    if Path::new(&args.command[0]).file_name().is_some_and(|name| name.as_bytes().starts_with(b"python")) {
        const NAME: &str = "PYSPARK_SUBMIT_ARGS";
        let others = std::env::var(NAME).unwrap_or("pyspark-shell".into());
        environment.retain(|(name, _)| name != NAME);
        environment.push((NAME.into(), format!("--conf {} {others}", quoted(&setting)?).into()));
    } else {
        args.command.splice(1..1, ["--conf".into(), setting]);
    }

    let earlier = recordings_in(&folder).unwrap_or_default().into_iter().collect();
    let exit = stand_in_for(&args.command, environment)?;
    conclude(&folder, &earlier, exit);
    Ok(exit)
}

/// Spark would let the command's own setting win over ours.
fn take_java_setting(command: &mut Vec<OsString>) -> Option<OsString> {
    let value = |word: &OsString, start: &str| {
        let value = word.as_bytes().strip_prefix(start.as_bytes())?.strip_prefix(JAVA_SETTING.as_bytes())?;
        Some(OsStr::from_bytes(value).to_owned())
    };
    let (mut found, mut at) = (None, 1);
    while at < command.len() {
        let next = command.get(at + 1).filter(|_| command[at] == "--conf" || command[at] == "-c");
        let in_one_word = value(&command[at], "--conf=").map(|home| (home, 1));
        match in_one_word.or_else(|| Some((value(next?, "")?, 2))) {
            Some((home, words)) => {
                found = Some(home);
                command.drain(at..at + words);
            }
            None => at += 1,
        }
    }
    found
}

fn quoted(word: &OsStr) -> Result<String> {
    let word = word.to_str().with_context(|| format!("{} is not UTF-8", word.display()))?;
    Ok(format!("'{}'", word.replace('\'', r"'\''")))
}

/// Returns the folder that has `bin/java`. It stays, since a job may outlive its submission, and is
/// named after its content, so that jobs with different flags can share an output folder.
fn write_java(folder: &Path, java_home: &OsStr, flags: &[OsString]) -> Result<PathBuf> {
    let flags =
        flags.iter().map(|flag| Ok(format!("--with {}", quoted(flag)?))).collect::<Result<Vec<_>>>()?;
    let script = include_str!("java.sh")
        .replacen("@FLAGS@", &flags.join(" "), 1)
        .replacen("@HEAPLAPSE@", &quoted(std::env::current_exe()?.as_os_str())?, 1)
        .replacen("@JAVA_HOME@", &quoted(java_home)?, 1);
    let home = folder.join(format!(".java-{:016x}", rustc_hash::FxBuildHasher.hash_one(&script)));
    let java = home.join("bin/java");
    fs::create_dir_all(home.join("bin"))?;
    let mut file = tempfile::NamedTempFile::new_in(&home)?;
    file.write_all(script.as_bytes())?;
    // Executors often run as another user.
    for path in [&home, &home.join("bin"), file.path()] {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    file.into_temp_path().persist(&java)?;
    ensure!(
        rustix::fs::access(&java, rustix::fs::Access::EXEC_OK).is_ok(),
        "programs may not run from there"
    );
    Ok(home)
}

/// Runs the command to its end, with signals passed on as `record` does.
fn stand_in_for(command: &[OsString], environment: Vec<(OsString, OsString)>) -> Result<Exit, Failure> {
    let c_string = |word: OsString| CString::new(word.into_vec()).unwrap_or_default();
    let words: Vec<_> = command.iter().cloned().map(c_string).collect();
    let entries = environment.into_iter().map(|(name, value)| c_string([name, value].join("=".as_ref())));
    let mut signals = Signals::hold().context("cannot take over signals")?;
    let pid = system::spawn(&words[0], &words, &entries.collect::<Vec<_>>(), &signals.held)
        .context("cannot start a process")?
        .map_err(|error| Failure::cannot_run(&command[0], &error))?;
    Ok(signals.stand_in_for(pid))
}

/// Waits a little for the executors' files, so that the user's next command sees them whole.
fn conclude(folder: &Path, earlier: &BTreeSet<PathBuf>, exit: Exit) {
    let mut unfinished = recordings_in(folder).unwrap_or_default();
    unfinished.retain(|path| !earlier.contains(path));
    let (count, start) = (unfinished.len(), Instant::now());
    loop {
        unfinished.retain(|path| !read_summary(path).is_ok_and(|summary| summary.complete));
        if unfinished.is_empty() || start.elapsed() > TIME_TO_FINISH {
            break;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    if count > 0 {
        let late =
            if unfinished.is_empty() { String::new() } else { format!(", {} unfinished", unfinished.len()) };
        let (noun, folder) =
            (if count == 1 { "executor" } else { "executors" }, folder.display().to_string());
        say(&format!(
            "recorded {count} {noun}{late}. Open it with: heaplapse view {}",
            text::command_line(&[folder])
        ));
    } else if exit == Exit::Code(0) {
        say("no executor has been recorded. With --master local there are none: use `heaplapse record`. \
             Otherwise their logs say why");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_own_java_is_taken_out_in_each_spelling() {
        let line = format!("submit --conf={JAVA_SETTING}/a --conf x=1 -c {JAVA_SETTING}/b job.py");
        let mut command: Vec<OsString> = line.split(' ').map(Into::into).collect();
        assert_eq!(take_java_setting(&mut command), Some("/b".into()));
        assert_eq!(command, ["submit", "--conf", "x=1", "job.py"]);
    }
}
