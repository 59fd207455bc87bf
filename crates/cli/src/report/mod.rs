//! `heaplapse report`: a recording as text or JSON.

mod functions;
mod held;
mod json;
mod limit;
pub(crate) mod parts;
mod stacks;
mod text;
mod workers;

use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use heaplapse_analysis::findings::{Finding, Suppressions};
use heaplapse_analysis::{
    Activity, Footprint, Histogram, Holders, IoSite, Lifetimes, Listing, Memory, Metric, Recording, Scope,
    Traffic, Usage, Worker,
};
use heaplapse_format::{IoKind, Warning};

use self::functions::Functions;
use crate::debug_files::DebugArgs;
use crate::findings::SuppressionArgs;
use crate::scope::{FoldArgs, ScopeArgs};
use crate::{huge_pages, input, metric, progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording, or a folder of them to merge
    file: PathBuf,
    /// Print one JSON object, with everything in scope
    #[arg(long)]
    json: bool,
    /// In the JSON, write each frame and stack once, and refer to them by number
    #[arg(long, requires = "json")]
    compact: bool,
    /// List functions, each with its own and total figures, its callers and its callees
    #[arg(long)]
    functions: bool,
    /// Order the sites by this counter
    #[arg(long, value_name = "KEY", ignore_case = true, default_value = "peak_bytes", value_parser = metric::parser(&[Listing::Sites]))]
    sort: Metric,
    /// List this many sites, mappings, files and peers [default: 10 in text, all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show whole stacks and names in the text: fold nothing, shorten nothing, group nothing
    #[arg(long, conflicts_with = "fold")]
    full: bool,
    #[command(flatten)]
    fold: FoldArgs,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    debug: DebugArgs,
}

/// The answers that both the text and the JSON are made from.
struct Report<'a> {
    args: &'a Args,
    recording: &'a Recording,
    scope: &'a Scope,
    /// The sites of this and of `mapped` are in the order of `--sort`.
    heap: Usage,
    mapped: Usage,
    memory: Footprint,
    activity: Activity,
    histogram: Histogram,
    /// Each with the live heap at it.
    marks: Vec<(&'a heaplapse_analysis::Mark, u64)>,
    holders: Holders,
    lifetimes: Option<Lifetimes>,
    io_sites: Option<Vec<IoSite>>,
    workers: Vec<Worker>,
    warnings: Vec<Warning>,
    findings: Vec<Finding>,
    /// With `--functions`.
    functions: Option<Functions<'a>>,
}

impl<'a> Report<'a> {
    fn new(
        args: &'a Args,
        recording: &'a Recording,
        scope: &'a Scope,
        suppressions: &Suppressions,
    ) -> Result<Self> {
        let usage = |memory| {
            recording.usage(scope, memory).map(|mut usage| {
                usage.sort_sites(args.sort);
                usage
            })
        };
        let (heap, mapped) = (usage(Memory::Heap)?, usage(Memory::Mapped)?);
        let (activity, histogram) = (recording.lean_activity(scope)?, recording.histogram(scope)?);
        let memory = recording.memory(scope)?;
        let workers = recording.workers(scope)?;
        let is_brief = !args.json && !args.full;
        let mut warnings = if is_brief { recording.brief_warnings(&heap) } else { recording.warnings() };
        warnings.extend(recording.scope_warning(scope, &histogram));
        let findings = recording.findings(scope, &args.fold.folding(), suppressions)?;
        let functions = args.functions.then(|| Functions::new(args, recording, &heap)).transpose()?;
        Ok(Self {
            args,
            recording,
            scope,
            heap,
            mapped,
            memory,
            activity,
            histogram,
            marks: recording.heap_at_marks(scope)?,
            holders: recording.holders(scope)?,
            lifetimes: recording.lifetimes(scope)?,
            io_sites: recording.io_sites(scope)?,
            workers,
            warnings,
            findings,
            functions,
        })
    }

    /// The names and traffic of the endpoints of some kinds, busiest first.
    fn endpoints(&self, kinds: &[IoKind]) -> impl Iterator<Item = (&str, Traffic)> {
        self.activity.endpoints.iter().filter_map(|activity| {
            let endpoint = &self.recording.endpoints()[activity.id.index()];
            kinds.contains(&endpoint.kind).then_some((&*endpoint.name, activity.traffic))
        })
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let suppressions = args.suppressions.read()?;
    huge_pages::use_for_heap();
    let mut recording = input::open(&args.file)?;
    let scope = args.scope.scope_in(&recording).with_context(|| args.file.display().to_string())?;
    args.debug.name_frames(&mut recording)?;
    let report = progress::during("adding up", || Report::new(&args, &recording, &scope, &suppressions))
        .with_context(|| args.file.display().to_string())?;
    let out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.json {
        progress::while_printing("writing", || json::write(&report, out))?;
    } else {
        text::write(&report, out)?;
    }
    // The process ends here, and the kernel frees it sooner.
    drop(report);
    std::mem::forget(recording);
    Ok(ExitCode::SUCCESS)
}
