//! The `--suppressions` flag, and findings as the report writes them.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use heaplapse_analysis::findings::{Finding, Suppressions, by_cause};
use heaplapse_analysis::{Recording, Site, text, units};
use serde_json::{Value, json};

/// Sentences are wrapped to this many columns.
const COLUMNS: usize = 100;

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct SuppressionArgs {
    /// Report no leak or growth for the stacks that match a `leak:PATTERN` line of this LeakSanitizer file; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
}

impl SuppressionArgs {
    pub(crate) fn read(&self) -> Result<Suppressions> {
        Ok(Suppressions::read(&self.suppressions)?)
    }
}

pub(crate) fn write_text(findings: &[Finding], out: &mut impl Write) -> io::Result<()> {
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
    }
    Ok(())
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
