//! How a command ends when it cannot do its job: one line on stderr, and an exit code.

use std::io;
use std::process::ExitCode;

use clap::error::ErrorKind;
use heaplapse_analysis::text;

/// Says what went wrong, unless the reader of our output merely left, as `head` does.
pub(crate) fn report(error: &anyhow::Error, code: u8) -> ExitCode {
    if error.chain().any(is_broken_pipe) {
        return ExitCode::SUCCESS;
    }
    say(&format!("{error:#}"));
    code.into()
}

fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let from_json = || error.downcast_ref::<serde_json::Error>()?.io_error_kind();
    error.downcast_ref::<io::Error>().map(io::Error::kind).or_else(from_json)
        == Some(io::ErrorKind::BrokenPipe)
}

/// Prints the help that was asked for, or boils clap's complaint down to one line.
pub(crate) fn usage(error: &clap::Error, code: u8) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return if error.use_stderr() { code.into() } else { ExitCode::SUCCESS };
    }
    say(&in_one_line(error));
    code.into()
}

pub(crate) fn in_one_line(error: &clap::Error) -> String {
    let rendered = error.render().to_string();
    let paragraphs = rendered
        .trim_start_matches("error: ")
        .split("\n\n")
        .filter(|paragraph| {
            !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more information")
        })
        .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "));
    paragraphs.collect::<Vec<_>>().join("; ")
}

/// Writes `heaplapse: MESSAGE` as one line. Unlike `eprintln!`, it survives a closed stderr.
pub(crate) fn say(message: &str) {
    crate::progress::write_lines(&format!("heaplapse: {}\n", text::visible(message)));
}
