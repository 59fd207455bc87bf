//! `heaplapse task`: `record` as the Slurm plugin and `heaplapse spark` start it. The job comes first:
//! it runs even where profiling cannot, and ends when its own program does.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::SystemTime;

use heaplapse_analysis::text;

use super::outcome::{Failure, Finished, OWN_FAILURE, exit_like};
use super::session::{Descriptors, record};
use super::settings::Settings;
use super::{config, options, site_scripts};
use crate::failure::say;

/// From the plugin, one word a line: how we were started, then what belongs before our arguments.
const PLUGIN_WORDS: &str = "HEAPLAPSE_TASK_WORDS";

/// Only what cannot be wrong is parsed here; the rest is [`RecordFlags`].
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Like --output, with %j, %A, %a, %u and %% replaced
    #[arg(long)]
    folder: Option<OsString>,
    #[arg(long)]
    before: Option<PathBuf>,
    #[arg(long)]
    after: Option<PathBuf>,
    /// When the task was sent on its way, in seconds since 1970
    #[arg(long)]
    launched: Option<f64>,
    /// One of record's flags, as --FLAG=VALUE
    #[arg(long = "with", allow_hyphen_values = true)]
    record_flags: Vec<OsString>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(clap::Parser)]
struct RecordFlags {
    #[command(flatten)]
    args: options::Args,
}

/// The plugin can replace only the first word of a task's command. This puts the other words in.
pub(crate) fn obey_plugin() {
    let Some(given) = env::var_os(PLUGIN_WORDS) else { return };
    let words: Vec<_> = env::args_os().collect();
    let mut given = given.as_bytes().split(|&byte| byte == b'\n').map(OsStr::from_bytes);
    if let Some((program, arguments)) =
        words.split_first().filter(|(program, _)| given.next() == Some(program))
    {
        let error = Command::new(program).args(given).args(arguments).env_remove(PLUGIN_WORDS).exec();
        say(&format!("cannot run {}: {error}", program.display()));
        std::process::exit(OWN_FAILURE.into());
    }
}

pub(super) fn settings(flags: &[OsString], command: &[OsString]) -> anyhow::Result<Settings> {
    let words = [&["record".into()], flags, &["--".into()], command].concat();
    match <RecordFlags as clap::Parser>::try_parse_from(words) {
        Ok(flags) => Ok(Settings {
            quiet: true,
            waits_for_children: false,
            ..config::complete(flags.args)?.into_settings()?
        }),
        Err(error) => anyhow::bail!(crate::failure::in_one_line(&error)),
    }
}

pub(crate) fn run(mut args: Args) -> ExitCode {
    args.command[0] = as_slurm_finds(&args.command[0]);
    let failure = match profile(&args) {
        Ok(finished) => {
            finished.path.iter().for_each(|path| hand_over(&args, path));
            return exit_like(finished.exit);
        }
        Err(Failure::Ours(error)) => {
            say(&format!("this task runs without profiling: {error:#}"));
            let error = Command::new(&args.command[0]).args(&args.command[1..]).exec();
            Failure::cannot_run(&args.command[0], &error)
        }
        Err(failure) => failure,
    };
    failure.report()
}

fn profile(args: &Args) -> Result<Finished, Failure> {
    let mut settings = settings(&args.record_flags, &args.command)?;
    if let Some(folder) = &args.folder {
        settings.output = Some(expand(folder, |name| env::var_os(name)));
    }
    if let Some(before) = &args.before {
        settings.options.labels.extend(site_scripts::before(before));
    }
    if let Some(launched) = args.launched {
        let delay = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - launched;
        settings.options.labels.insert("launch_delay_s".into(), format!("{:.3}", delay.max(0.0)));
    }
    record(&settings, Descriptors::Release)
}

fn hand_over(args: &Args, recording: &Path) {
    let recording = std::path::absolute(recording).unwrap_or_else(|_| recording.into());
    // One line a step, however many tasks it has.
    if env::var_os("SLURM_PROCID").is_none_or(|task| task == "0") {
        let folder = recording.parent().unwrap_or(&recording).display().to_string();
        say(&format!("recorded. Open it with: heaplapse view {}", text::command_line(&[folder])));
    }
    if let Some(after) = &args.after {
        site_scripts::after(after, &recording);
    }
}

/// Slurm looks in the working folder for a program that is not on the path.
fn as_slurm_finds(program: &OsStr) -> OsString {
    let on_path = || {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .any(|folder| folder != Path::new("") && folder.join(program).is_file())
    };
    let is_only_here = !program.as_bytes().contains(&b'/') && Path::new(program).is_file() && !on_path();
    if is_only_here { Path::new(".").join(program).into() } else { program.into() }
}

/// The letters mean what they do in Slurm's `--output`. An unknown one stays as it is.
fn expand(pattern: &OsStr, variable: impl Fn(&str) -> Option<OsString>) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_bytes(), OsString::new());
    while let Some((&first, tail)) = rest.split_first() {
        let value = match rest {
            [b'%', b'%', ..] => Some("%".into()),
            [b'%', b'j', ..] => variable("SLURM_JOB_ID"),
            [b'%', b'A', ..] => variable("SLURM_ARRAY_JOB_ID").or_else(|| variable("SLURM_JOB_ID")),
            [b'%', b'a', ..] => variable("SLURM_ARRAY_TASK_ID").or(Some("0".into())),
            [b'%', b'u', ..] => variable("SLURM_JOB_USER"),
            _ => None,
        };
        path.push(value.as_deref().unwrap_or(OsStr::from_bytes(&[first])));
        rest = &tail[usize::from(value.is_some())..];
    }
    path.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_replaced_once() {
        let variable = |name: &str| (name == "SLURM_JOB_ID").then(|| "12".into());
        assert_eq!(expand("/x/%%j/%j-%A-%a/%z%".as_ref(), variable), Path::new("/x/%j/12-12-0/%z%"));
    }
}
