//! The words for a scan for lost blocks that is missing, or may have missed some.

use heaplapse_format::{Warning, WarningKind};

use super::program;

pub(crate) fn failed(command: &[String], cause: &str) -> Warning {
    Warning::new(
        WarningKind::Scan,
        format!("{} could not be scanned for lost blocks: {cause}", program(command)),
    )
}

pub(crate) fn none_at_end(command: &[String], has_exited: bool, has_earlier: bool) -> Warning {
    let (cause, advice) = if has_exited {
        (
            "could not ask for a scan as it exited, or had to wait too long",
            "A sandbox may forbid the question",
        )
    } else {
        (
            "ended without calling exit, so it had no last scan",
            "`heaplapse mark` or --duration scans it while it runs",
        )
    };
    let result = if has_earlier {
        "its lost blocks are those of an earlier one"
    } else {
        "its lost blocks are unknown"
    };
    Warning::new(WarningKind::Scan, format!("{} {cause}, and {result}. {advice}", program(command)))
}

pub(crate) fn may_miss(command: &[String]) -> Warning {
    let message = format!(
        "{} may have lost more than is shown: after a fork or an attach, or with --no-mappings, the tables of an allocator other than glibc's count as holders",
        program(command)
    );
    Warning::new(WarningKind::Scan, message)
}
