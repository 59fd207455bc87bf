//! `heaplapse export`: a recording in another tool's format.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use heaplapse_analysis::{Listing, Memory, Metric, Recording, Scope};
use heaplapse_export::{Added, Error, Export, Table};
use heaplapse_format::Mode;
use heaplapse_merge::{recordings_in, spare_recording};

use crate::debug_files::DebugArgs;
use crate::findings::SuppressionArgs;
use crate::scope::{FoldArgs, ScopeArgs};
use crate::{failure, input, metric};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The recording, or a folder of them; sqlite takes several, and adds each by itself
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The format to write [default: by the ending of OUT]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What folded weighs stacks by, and what pprof and html open on [default: peak_bytes; for pprof, leaked_bytes]
    #[arg(long, value_name = "KEY", ignore_case = true, value_parser = metric::parser(&[Listing::Sites, Listing::Mappings, Listing::Io]))]
    metric: Option<Metric>,
    /// The table that csv writes [default: sites]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = one_of(Table::ALL))]
    table: Option<Table>,
    #[command(flatten)]
    fold: FoldArgs,
    #[command(flatten)]
    debug: DebugArgs,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One line a stack, for flame graph tools and speedscope
    Folded,
    /// A heap profile for go tool pprof
    Pprof,
    /// For ms_print
    Massif,
    /// Counter tracks for Perfetto's trace viewer
    Perfetto,
    /// One table, for a spreadsheet
    Csv,
    /// Adds to a database that many runs can share
    Sqlite,
    /// One page that needs no network
    Html,
}

impl Format {
    fn of(output: &Path) -> Option<Self> {
        let name = output.file_name()?.to_string_lossy().to_lowercase();
        Some(match name.strip_suffix(".pb.gz").map_or(name.rsplit_once('.')?.1, |_| "pprof") {
            "db" | "sqlite3" => Self::Sqlite,
            "htm" => Self::Html,
            "pftrace" | "perfetto-trace" => Self::Perfetto,
            _ if name.starts_with("massif.out") => Self::Massif,
            ending => Self::from_str(ending, false).ok()?,
        })
    }
}

fn one_of<T: Copy + Send + Sync>(all: &'static [(T, &str)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|(_, name)| PossibleValue::new(name))).try_map(|typed| {
        all.iter()
            .find(|(_, name)| name.eq_ignore_ascii_case(&typed))
            .map(|(value, _)| *value)
            .ok_or("no such name")
    })
}

impl Args {
    fn is_for_stdout(&self) -> bool {
        self.output == Path::new("-")
    }

    /// Other formats get a folder merged. In a database that would count its runs again whenever one more came.
    fn recordings(&self, format: Format) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for place in &self.files {
            if format == Format::Sqlite && place.is_dir() {
                let found = recordings_in(place).with_context(|| place.display().to_string())?;
                ensure!(!found.is_empty(), "{} has no .lapse file", place.display());
                files.extend(found);
            } else {
                files.push(place.clone());
            }
        }
        Ok(files)
    }

    fn deliver(&self, write: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<(), Error> {
        if !self.is_for_stdout() {
            return heaplapse_export::write_file(&self.output, write);
        }
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        write(&mut out)?;
        Ok(out.flush()?)
    }

    /// The format, once everything else that was asked for is known to suit it.
    fn checked_format(&self) -> Result<Format> {
        use Format::*;
        let Some(format) = self.format.or_else(|| Format::of(&self.output)) else {
            bail!("choose a --format: folded, pprof, massif, perfetto, csv, sqlite or html");
        };
        let complaint = match (format, self.metric) {
            _ if self.files.len() > 1 && format != Sqlite => {
                "only sqlite takes several recordings; join them with `heaplapse merge` first"
            }
            _ if self.table.is_some() && format != Csv => "--table is only for --format csv",
            (Massif | Perfetto | Csv | Sqlite, Some(_)) => "--metric is only for folded, pprof and html",
            (Pprof | Html, Some(metric)) if metric.memory() == Some(Memory::Mapped) => {
                "the metrics of mapped memory are only for --format folded"
            }
            (Html, Some(metric)) if metric.is_of_io() => "the metrics of I/O are only for folded and pprof",
            (Html, Some(Metric::Frees)) => "the page does not show frees; --format folded does",
            (Sqlite, _) if self.is_for_stdout() => "a database cannot go to stdout; name a file with -o",
            (Pprof | Perfetto, _) if self.is_for_stdout() && io::stdout().is_terminal() => {
                "this format is binary and stdout is a terminal; name a file with -o"
            }
            _ if self.is_for_stdout() => return Ok(format),
            _ => return spare_recording(&self.output).map(|()| format),
        };
        bail!(complaint)
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let format = args.checked_format()?;
    let (folding, suppressions) = (args.fold.folding(), args.suppressions.read()?);
    let mut code = ExitCode::SUCCESS;
    for file in &args.recordings(format)? {
        let opened = input::open(file).and_then(|recording| {
            Ok((args.scope.scope_in(&recording).with_context(|| file.display().to_string())?, recording))
        });
        let (scope, mut recording) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                // The others are still worth adding.
                code = failure::report(&error, 2);
                continue;
            }
        };
        args.debug.name_frames(&mut recording)?;
        let work = || {
            Export::new(&recording, &scope, &folding).and_then(|mut export| {
                if matches!(format, Format::Sqlite | Format::Html) {
                    export = export.with_findings(recording.findings(&scope, &folding, &suppressions)?);
                }
                write(&args, format, file, &export)
            })
        };
        let written = match args.is_for_stdout() {
            true => crate::progress::while_printing("exporting", work),
            false => crate::progress::during("exporting", work),
        };
        let output = if args.is_for_stdout() { "stdout".into() } else { args.output.display().to_string() };
        written.map_err(|error| match error {
            Error::Write(error) => anyhow!(error).context(format!("cannot write {output}")),
            Error::Read(_) | Error::NotSeen(_) => anyhow!(error).context(file.display().to_string()),
            error => anyhow!(error).context(format!("cannot add to {output}")),
        })?;
        for gap in gaps(&args, format, &recording, &scope) {
            failure::say(&format!("{}: {gap}", file.display()));
        }
    }
    Ok(code)
}

fn write(args: &Args, format: Format, file: &Path, export: &Export) -> Result<(), Error> {
    let metric = args.metric.unwrap_or(Metric::PeakBytes);
    match format {
        Format::Folded => {
            let mut has_stacks = false;
            args.deliver(|out| export.folded_by(metric, out).map(|any| has_stacks = any))?;
            if !has_stacks && let Some(reason) = export.why_no_stacks_by(metric) {
                failure::say(&format!("{}: {reason}", file.display()));
            }
            Ok(())
        }
        Format::Pprof => args.deliver(|out| export.pprof_by(args.metric, out)),
        Format::Massif => args.deliver(|out| export.massif(out)),
        Format::Perfetto => args.deliver(|out| export.perfetto(out)),
        Format::Csv => args.deliver(|out| export.csv(args.table.unwrap_or_default(), out)),
        Format::Html => args.deliver(|out| export.html_by(metric, out)),
        Format::Sqlite => export.sqlite(Some(file), &args.output).map(|added| {
            let (file, database) = (file.display(), args.output.display());
            match added {
                Added::Unchanged => failure::say(&format!("{file} is in {database} already")),
                Added::Updated => failure::say(&format!("{file} has grown, and was updated in {database}")),
                _ => {}
            }
        }),
    }
}

/// What the export lacks. Most formats have no place to say so themselves.
fn gaps(args: &Args, format: Format, recording: &Recording, scope: &Scope) -> Vec<String> {
    let header = recording.header();
    let no_stacks =
        (header.mode != Mode::Stacks).then_some("its mode left stacks out, so all is at one site");
    let left_out = match (format, args.table.unwrap_or_default()) {
        (Format::Csv, Table::Mappings) if !header.measured.mappings => Some("mapped memory was not recorded"),
        (Format::Folded | Format::Pprof | Format::Massif, _)
        | (Format::Csv, Table::Sites | Table::Mappings) => no_stacks,
        (Format::Csv, Table::IoSites) => recording.why_no_io_sites(),
        (Format::Csv, Table::Lifetimes) if !recording.has_lifetimes() => {
            Some("it was recorded without --lifetimes")
        }
        (Format::Csv, Table::Lifetimes) if scope.thread.is_some() => Some("lifetimes are not kept by thread"),
        (Format::Csv, Table::Files) if !header.measured.io => Some("I/O was not recorded"),
        (Format::Csv, Table::Sizes) | (Format::Sqlite, _)
            if header.mode == Mode::Counts || scope.filter.is_some() =>
        {
            recording.site_sizes_note(scope)
        }
        _ => None,
    };
    // The export has just asked for it, and has said so if it can't be read.
    let heap = recording.usage(scope, Memory::Heap).unwrap_or_default();
    let warnings = recording.brief_warnings(&heap).into_iter().map(|warning| warning.message);
    recording.why_empty(scope).into_iter().chain(left_out.map(String::from)).chain(warnings).collect()
}
