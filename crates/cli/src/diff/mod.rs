//! `heaplapse diff`: what changed between two recordings, and whether `--fail-on` allows it.

mod document;
mod folders;
mod json;
mod lost;
mod sections;
mod traffic;

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use heaplapse_analysis::diff::{Diff, Rule, Sides, Verdict};
use heaplapse_analysis::{Folding, Recording};

use crate::debug_files::DebugArgs;
use crate::findings::SuppressionArgs;
use crate::scope::{FoldArgs, ScopeArgs};
use crate::{failure, input};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording to compare with, or a folder of runs
    old: PathBuf,
    /// The recording to judge, or a folder of runs
    new: PathBuf,
    /// Exit with 1 if this holds, as in 'peak_bytes>+10%', 'leaked_bytes>+1MiB' or 'allocations>1e6'; may be repeated
    #[arg(long, value_name = "RULE")]
    fail_on: Vec<Rule>,
    /// Print text, even on a terminal
    #[arg(long, group = "form")]
    text: bool,
    /// Print one JSON object
    #[arg(long, group = "form")]
    json: bool,
    /// Print Markdown for a pull-request comment
    #[arg(long, group = "form")]
    markdown: bool,
    /// List this many sites, files, processes and threads [default: 10, and all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    fold: FoldArgs,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    debug: DebugArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

/// The answers that every form of output is made from.
struct Comparison<'a> {
    args: &'a Args,
    recordings: Sides<&'a Recording>,
    folding: Folding,
    diff: Diff,
    verdicts: Vec<(&'a Rule, Verdict)>,
}

impl Comparison<'_> {
    fn broken(&self) -> impl Iterator<Item = &Rule> {
        self.verdicts.iter().filter(|(_, verdict)| verdict.broken).map(|(rule, _)| *rule)
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    if args.old.is_dir() || args.new.is_dir() {
        return folders::run(&args);
    }
    let suppressions = args.suppressions.read()?;
    let (old, new) = (open(&args, &args.old)?, open(&args, &args.new)?);
    let scope_in =
        |recording, path: &Path| args.scope.scope_in(recording).with_context(|| path.display().to_string());
    let (old_scope, scope) = (scope_in(&old, &args.old)?, scope_in(&new, &args.new)?);
    let prints = args.text || args.json || args.markdown || args.top.is_some() || !args.fail_on.is_empty();
    if !prints && heaplapse_tui::has_terminal() {
        let mut options = heaplapse_tui::Options::default();
        (options.base, options.scope, options.folding) = (Some(old), scope, args.fold.folding());
        options.base_scope = Some(old_scope);
        options.suppressions = suppressions;
        return crate::view::show(new, options);
    }
    let recordings = Sides { old: &old, new: &new };
    if let Some(reason) = new.why_empty(&scope).filter(|_| !args.fail_on.is_empty()) {
        bail!("cannot check --fail-on against {}: {reason}", args.new.display());
    }
    let diff = Diff::with_suppressions(recordings, Sides { old: &old_scope, new: &scope }, &suppressions)?;
    let verdicts = (args.fail_on.iter())
        .map(|rule| Ok((rule, diff.check(rule).with_context(|| format!("cannot check '{rule}'"))?)))
        .collect::<Result<_>>()?;
    let comparison = Comparison { args: &args, recordings, folding: args.fold.folding(), diff, verdicts };
    let broken: Vec<_> = comparison.broken().collect();
    conclude(&args, &broken, |out| json::write(&comparison, out), || sections::document(&comparison))
}

fn open(args: &Args, path: &Path) -> Result<Recording> {
    let mut recording = input::open(path)?;
    args.debug.name_frames(&mut recording)?;
    Ok(recording)
}

/// Prints the form that was asked for, and gives the exit code.
fn conclude(
    args: &Args,
    broken: &[&Rule],
    write_json: impl FnOnce(BufWriter<io::StdoutLock>) -> io::Result<()>,
    document: impl FnOnce() -> document::Document,
) -> Result<ExitCode> {
    let out = BufWriter::new(io::stdout().lock());
    let written = if args.json {
        write_json(out)
    } else if args.markdown {
        document().write_markdown(out)
    } else {
        document().write_text(out)
    };
    // A reader that leaves early must not turn a broken rule into a pass.
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    if args.json || args.markdown {
        // These go to a file, and a job's log should say why it failed.
        broken.iter().for_each(|rule| failure::say(&format!("rule broken: {rule}")));
    }
    Ok(u8::from(!broken.is_empty()).into())
}
