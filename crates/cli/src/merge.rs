//! `heaplapse merge`: joins the recordings of a job into one ordinary recording.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use heaplapse_analysis::units;
use heaplapse_format::WarningKind::{Damaged, Mixed, Skipped};
use heaplapse_merge::Plan;

use crate::failure::say;
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Recordings, and folders of them
    #[arg(value_name = "FILE_OR_DIR", required = true)]
    inputs: Vec<PathBuf>,
    /// The merged recording; it replaces only an earlier merge, or a recording that it wholly holds
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let plan = progress::during("reading", || Plan::new(&args.inputs))?;
    plan.check_output(&args.output)?;
    let mut warnings = Vec::new();
    let write = || {
        heaplapse_export::write_file(&args.output, |out| {
            plan.write(out, &|_| false).map(|all| warnings = all)
        })
    };
    progress::during("merging", write).with_context(|| format!("cannot write {}", args.output.display()))?;
    // The recorders' own warnings were given when they ran, and are in the file.
    let own = [Skipped, Damaged, Mixed];
    for warning in warnings.iter().filter(|warning| own.iter().any(|kind| warning.is(*kind))) {
        say(&format!("warning: {}", warning.message));
    }
    let recordings = units::counted(plan.recordings(), "recording", "recordings");
    say(&format!("merged {recordings} into {}", args.output.display()));
    Ok(ExitCode::SUCCESS)
}
