//! The `heaplapse` command: one module a subcommand.

mod debug_files;
mod demo;
mod diff;
mod export;
mod failure;
mod findings;
mod huge_pages;
mod input;
mod json;
mod manual;
mod mark;
mod merge;
mod metric;
mod progress;
mod record;
mod report;
mod scope;
mod stats;
mod table;
mod view;
mod when;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// An exact heap profiler for Linux that is cheap enough to leave on.
#[derive(Parser)]
#[command(name = "heaplapse", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Each variant holds its module's `Args`, and its doc comment is the subcommand's help.
#[derive(clap::Subcommand)]
enum Command {
    /// Run a command, or attach to a process, and record its heap, I/O and vitals
    Record(record::Args),
    /// Name the present moment of a recording that is being written
    Mark(mark::Args),
    /// Browse a recording in the terminal; `heaplapse FILE` is short for this
    View(view::Args),
    /// Print what a recording holds, as text or JSON
    Report(report::Args),
    /// Compare two recordings, and fail if a total moved too far
    Diff(diff::Args),
    /// Write a recording as folded stacks, pprof, massif, Perfetto, CSV, SQLite or HTML
    Export(export::Args),
    /// Join the recordings of a job into one
    Merge(merge::Args),
    /// Run spark-submit, and record the executors with their Python workers
    Spark(record::spark::Args),
    #[command(hide = true)]
    Task(record::task::Args),
    #[command(hide = true)]
    Keeper(record::keeper::Args),
    #[command(hide = true)]
    StandIn(record::last_resort::Args),
    /// Sum up many runs: what is normal, what is odd, and how much to ask a scheduler for
    Stats(stats::Args),
    /// Record a built-in sample with a slow leak, and open it
    Demo(demo::Args),
    /// Print the completion script for a shell
    Completions(manual::CompletionArgs),
    /// Print the man page
    Man,
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Record(args) => record::run(args),
        Command::Mark(args) => mark::run(args),
        Command::View(args) => view::run(args),
        Command::Completions(args) => manual::completions(Cli::command(), args),
        Command::Man => manual::man_page(Cli::command()),
        Command::Report(args) => report::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Export(args) => export::run(args),
        Command::Stats(args) => stats::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Spark(args) => Ok(record::spark::run(args)),
        Command::Keeper(args) => record::keeper::run(args),
        Command::StandIn(args) => Ok(record::last_resort::run(args)),
        Command::Task(args) => Ok(record::task::run(args)),
    }
}

fn main() -> ExitCode {
    record::task::obey_plugin();
    let words = view::expand_shorthand(&Cli::command(), std::env::args_os().collect());
    // The codes below 125 belong to the recorded program.
    let code = if words.get(1).is_some_and(|word| word == "record" || word == "spark") { 125 } else { 2 };
    match Cli::try_parse_from(words).map(|cli| cli.command) {
        Ok(command) => run(command).unwrap_or_else(|error| failure::report(&error, code)),
        Err(error) => failure::usage(&error, code),
    }
}
