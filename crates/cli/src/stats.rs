//! `heaplapse stats`: many runs, summed up as text, JSON, CSV or a page.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use heaplapse_analysis::text;
use heaplapse_export::write_file;
use heaplapse_stats::{Condition, Glyphs, Moment, Options, Percentage, Report, Runs};

use crate::{failure, json};

const RUNS: &str = "Which runs";
const MODEL: &str = "Scaling and advice";
const OUTPUT: &str = "Output";
/// More skipped files than this are only counted on stderr.
const WARNINGS_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format").args(["json", "csv", "html"]))]
pub(crate) struct Args {
    /// Recordings, or folders of them
    #[arg(value_name = "FILE_OR_DIR", required = true)]
    inputs: Vec<PathBuf>,

    /// Keep runs by a label, host or exit, as in host=node3, exit!=0 or 'input_bytes>1G'; repeatable
    #[arg(long = "where", value_name = "KEY=VALUE", help_heading = RUNS)]
    conditions: Vec<Condition>,

    /// Keep runs that started at or after a day (2026-03-14), a time (2026-03-14T09:30) or an age (7d)
    #[arg(long, value_name = "WHEN", help_heading = RUNS)]
    since: Option<Moment>,

    /// Keep runs that started no later than this
    #[arg(long, value_name = "WHEN", help_heading = RUNS)]
    until: Option<Moment>,

    /// Group by a label, host, program or exit; repeatable [default: command]
    #[arg(long, value_name = "KEY", value_delimiter = ',', help_heading = RUNS)]
    group_by: Vec<String>,

    /// Fit each metric to a numeric label, or to `read`, the bytes read
    #[arg(long, value_name = "KEY", help_heading = MODEL)]
    against: Option<String>,

    /// Predict and advise for this size, such as 1e6 or 1.5GiB
    #[arg(long, value_name = "N", help_heading = MODEL)]
    predict: Option<String>,

    /// The share of runs that the advice covers
    #[arg(long, value_name = "PERCENT", default_value_t = Options::default().share, help_heading = MODEL)]
    share: Percentage,

    /// What the advice adds to memory and time
    #[arg(long, value_name = "PERCENT", default_value_t = Options::default().margin, help_heading = MODEL)]
    margin: Percentage,

    /// Write one JSON object
    #[arg(long, help_heading = OUTPUT)]
    json: bool,

    /// Write a row for each run
    #[arg(long, help_heading = OUTPUT)]
    csv: bool,

    /// Write one self-contained page
    #[arg(long, help_heading = OUTPUT)]
    html: bool,

    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "OUT", help_heading = OUTPUT)]
    output: Option<PathBuf>,

    /// The densities' bandwidth, as a multiple of the deviation [default: N^-0.2 for N runs]
    #[arg(long, value_name = "FACTOR", help_heading = OUTPUT)]
    bandwidth: Option<f64>,
}

pub(crate) fn read_runs(places: &[PathBuf]) -> anyhow::Result<Runs> {
    let (inputs, warnings) = heaplapse_merge::gather(places)?;
    let warnings = warnings.into_iter().map(|warning| warning.message).collect();
    Ok(crate::progress::during("reading", || {
        Runs::read(inputs.into_iter().map(|input| input.path), warnings)
    })?)
}

impl Args {
    /// People write `--html runs.html`. A wildcard can bring in such a name too, so it replaces nothing.
    fn find_output_among_inputs(&mut self) -> anyhow::Result<()> {
        let formats = [(self.json, "json"), (self.csv, "csv"), (self.html, "html")];
        let fits =
            |path: &PathBuf| formats.iter().any(|&(on, end)| on && path.extension() == Some(end.as_ref()));
        if let Some(at) = self.inputs.iter().position(fits).filter(|_| self.output.is_none()) {
            let path = self.inputs.remove(at);
            ensure!(!path.exists(), "{0} is no recording; to replace it, write -o {0}", path.display());
            self.output = Some(path);
        }
        Ok(())
    }
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    args.find_output_among_inputs()?;
    args.output.as_deref().map_or(Ok(()), heaplapse_merge::spare_recording)?;
    let has_place = args.output.is_some() || !io::stdout().is_terminal();
    ensure!(!args.html || has_place, "--html writes a page; name its file, as in -o runs.html");
    let mut options = Options::default();
    (options.conditions, options.since, options.until) = (args.conditions, args.since, args.until);
    (options.group_by, options.against, options.predict) = (args.group_by, args.against, args.predict);
    (options.share, options.margin, options.bandwidth) = (args.share, args.margin, args.bandwidth);

    let runs = read_runs(&args.inputs)?;
    runs.warnings().iter().take(WARNINGS_SHOWN).for_each(|warning| failure::say(warning));
    if let Some(more @ 1..) = runs.warnings().len().checked_sub(WARNINGS_SHOWN) {
        failure::say(&format!("{more} more were skipped or are damaged, which --json lists"));
    }
    let report = Report::new(&runs, &options)?;
    let is_utf8 = text::is_utf8_locale(|name| std::env::var(name).ok());
    let write = |out: &mut dyn Write| match (args.json, args.csv, args.html) {
        (true, ..) => write_json(&report, &runs, out),
        (_, true, _) => report.write_csv(out),
        (.., true) => report.write_html(out),
        _ => report.write_text(out, if is_utf8 { Glyphs::Unicode } else { Glyphs::Ascii }),
    };
    match &args.output {
        Some(path) => write_file(path, write).with_context(|| format!("cannot write {}", path.display()))?,
        None => {
            let mut out = BufWriter::new(io::stdout().lock());
            write(&mut out).and_then(|()| out.flush())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write_json(report: &Report, runs: &Runs, out: impl Write) -> io::Result<()> {
    let mut object = json::Object::new(out);
    object.field("schema", 1)?;
    object.list("warnings", runs.warnings())?;
    object.field("against", report.json_against())?;
    object.list("groups", report.json_groups())?;
    object.finish()
}
