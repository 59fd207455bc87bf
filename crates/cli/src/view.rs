//! `heaplapse view`: a recording in the terminal viewer.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use heaplapse_analysis::Recording;
use heaplapse_tui::{Followed, Follower, Options};

use crate::debug_files::{DebugArgs, parse_folder};
use crate::findings::SuppressionArgs;
use crate::input::{self, Check};
use crate::scope::{FoldArgs, ScopeArgs};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording, or a folder of them. It may still be growing
    file: PathBuf,
    /// Compare with this older recording, on the Diff tab
    #[arg(long, value_name = "OLD")]
    base: Option<PathBuf>,
    /// Look for source files below this folder first; may be repeated
    #[arg(long = "source-dir", value_name = "DIR", value_parser = parse_folder)]
    source_dirs: Vec<PathBuf>,
    #[command(flatten)]
    fold: FoldArgs,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    debug: DebugArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

/// Reads `heaplapse FILE` as `heaplapse view FILE`. A mistyped subcommand is left for clap to correct.
pub(crate) fn expand_shorthand(cli: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let is_file = |word: &OsString| {
        let bytes = word.as_encoded_bytes();
        let is_taken = bytes.starts_with(b"-") || word == "help" || cli.find_subcommand(word).is_some();
        !is_taken && (bytes.ends_with(b".lapse") || bytes.contains(&b'/') || Path::new(word).exists())
    };
    if words.get(1).is_some_and(is_file) {
        words.insert(1, "view".into());
    }
    words
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut options = Options::default();
    options.folding = args.fold.folding();
    (options.suppressions, options.source_dirs) = (args.suppressions.read()?, args.source_dirs);
    let open = |path: &Path| -> Result<Recording> {
        let mut recording = input::open(path)?;
        args.debug.name_frames(&mut recording)?;
        Ok(recording)
    };
    let watch = args.file.is_dir().then(|| input::watch(&args.file)).transpose()?;
    // Before opening, so that a file that is replaced in between is opened again.
    let opened = identity(&args.file);
    let (mut recording, check) = match &watch {
        Some(watch) => (input::open(&watch.path())?, None),
        None => input::open_before_checking(&args.file)?,
    };
    args.debug.name_frames(&mut recording)?;
    options.scope = args.scope.scope_in(&recording).with_context(|| args.file.display().to_string())?;
    if let Some(mut watch) = watch {
        options.title = Some(args.file.display().to_string());
        options.follower = Some(Box::new(move |recording| match watch.update(recording, open) {
            Ok(true) => Ok(Followed::Replaced),
            Ok(false) => Ok(Followed::Unchanged),
            Err(error) => Err(format!("{error:#}")),
        }));
    } else {
        options.until_complete = check.is_none();
        options.follower = Some(follow_file(&args.file, opened, check, open));
    }
    options.base = args.base.as_deref().map(open).transpose()?;
    if let Some((base, path)) = options.base.as_ref().zip(args.base.as_ref()) {
        options.base_scope = Some(args.scope.scope_in(base).with_context(|| path.display().to_string())?);
    }
    if !heaplapse_tui::has_terminal() {
        let file = args.file.display();
        let instead =
            args.base.map_or(format!("report {file}"), |old| format!("diff {} {file}", old.display()));
        bail!("view needs a terminal; `heaplapse {instead}` prints text");
    }
    if let Some(reason) =
        recording.why_empty(&options.scope).filter(|_| options.scope.from_ns > Some(recording.duration_ns()))
    {
        bail!("{}: {reason}", args.file.display());
    }
    show(recording, options)
}

/// The device and inode, once the file has anything in it.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().filter(|file| file.len() > 0).map(|file| (file.dev(), file.ino()))
}

/// `record` puts a new file in an old one's place, so the open one would never grow again. A file is also
/// opened again if its `check` finds damage.
fn follow_file<'a>(
    path: &'a Path,
    mut opened: Option<(u64, u64)>,
    check: Option<Check>,
    open: impl Fn(&Path) -> Result<Recording> + 'a,
) -> Follower<'a> {
    Box::new(move |recording| {
        let is_damaged = check.as_ref().is_some_and(Check::has_found_damage);
        if recording.complete() && !is_damaged {
            return Ok(Followed::Unchanged);
        }
        let found = identity(path);
        if is_damaged || found.is_some() && found != opened {
            *recording = open(path).map_err(|error| format!("{error:#}"))?;
            opened = found;
            return Ok(Followed::Replaced);
        }
        heaplapse_tui::refresh(recording)
    })
}

/// Runs the viewer until the user quits. It needs [`heaplapse_tui::has_terminal`].
pub(crate) fn show(recording: Recording, options: Options) -> Result<ExitCode> {
    heaplapse_tui::run(recording, options).context("cannot use the terminal")?;
    Ok(ExitCode::SUCCESS)
}
