//! The `--suppressions` flag, and findings as the report writes them.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use heaplapse_analysis::findings::{Finding, Suppressions, by_cause};
use heaplapse_analysis::{Folding, Frame, Recording, Site, text, units};
use serde_json::{Value, json};

/// Sentences are wrapped to this many columns.
const COLUMNS: usize = 100;
const CALLERS_SHOWN: usize = 2;
const NAME_COLUMNS: usize = 60;

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct SuppressionArgs {
    /// Report nothing as lost, leaked or grown for the stacks that match a `leak:PATTERN` line of this LeakSanitizer file; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
}

impl SuppressionArgs {
    pub(crate) fn read(&self) -> Result<Suppressions> {
        Ok(Suppressions::read(&self.suppressions)?)
    }
}

pub(crate) fn write_text(
    findings: &[Finding],
    recording: &Recording,
    folding: &Folding,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "\nFINDINGS")?;
    let findings = by_cause(findings);
    let Some(width) = findings.iter().map(|finding| finding.kind.name().len()).max() else {
        return writeln!(out, "  none");
    };
    for finding in &findings {
        let mut label = finding.kind.name();
        for line in text::wrap(&finding.message, COLUMNS - width - 4) {
            writeln!(out, "  {:<width$}  {line}", std::mem::take(&mut label))?;
        }
        for line in callers(finding, recording, folding) {
            writeln!(out, "  {:width$}    {}", "", text::visible(&line))?;
        }
    }
    Ok(())
}

/// Those of the stack that has the largest part in the finding, which the table of sites may not show.
fn callers(finding: &Finding, recording: &Recording, folding: &Folding) -> Vec<String> {
    let [stack, others @ ..] = &finding.stacks[..] else { return Vec::new() };
    let from = |frame: Frame| {
        let line = format!(
            "from {}  {}",
            text::shorten_with(&frame.short_name(), NAME_COLUMNS, "..."),
            frame.place()
        );
        line.trim_end().to_owned()
    };
    let frames = recording.callers(*stack, recording.site_frame(*stack, folding), folding);
    let mut lines: Vec<_> = frames.take(CALLERS_SHOWN).map(from).collect();
    if !lines.is_empty() && !others.is_empty() {
        lines.push(format!("and {}", units::counted(others.len(), "other stack", "other stacks")));
    }
    lines
}

/// `listed` are the sites of the same JSON object, which `site` is an index into.
pub(crate) fn to_json(finding: &Finding, recording: &Recording, listed: &[Site]) -> Value {
    json!({
        "kind": finding.kind.name(),
        "message": finding.message,
        "cause": finding.cause,
        "site": finding.site.and_then(|stack| listed.iter().position(|site| site.stack == stack)),
        "pid": finding.process.map(|id| recording.process(id).pid),
        "from_s": finding.span_ns.as_ref().map(|span| units::seconds(span.start)),
        "to_s": finding.span_ns.as_ref().map(|span| units::seconds(span.end)),
    })
}
