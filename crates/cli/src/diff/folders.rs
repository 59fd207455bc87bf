//! `heaplapse diff` of two folders of runs: each change with its interval, and rules that allow for noise.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use heaplapse_analysis::Scope;
use heaplapse_analysis::diff::{Diff, Sides};
use heaplapse_analysis::findings::Suppressions;
use heaplapse_stats::Comparison as Means;

use super::document::Span::{Code, Plain};
use super::document::{Document, Row};
use super::{Args, Comparison, conclude, json, open, sections};
use crate::json::Object;
use crate::stats::read_runs;

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    ensure!(args.scope.is_everything(), "folders are compared as whole runs; a scope needs two recordings");
    ensure!(
        args.suppressions.read()? == Suppressions::default(),
        "folders are compared by their totals; --suppressions needs two recordings"
    );
    let [old, new] = [&args.old, &args.new].map(|place| read_runs(std::slice::from_ref(place)));
    let (old, new) = (old?, new?);
    let means = Means::new(&old, &new, &args.fail_on)?;

    let [old, new] = means.typical().map(|path| open(args, path));
    let recordings = Sides { old: &old?, new: &new? };
    let scope = &Scope::default();
    let diff = Diff::new(recordings, Sides { old: scope, new: scope })?;
    let typical = Comparison { args, recordings, folding: args.fold.folding(), diff, verdicts: Vec::new() };
    conclude(args, &means.broken(), |out| write_json(&means, &typical, out), || document(&means, &typical))
}

fn write_json(means: &Means, typical: &Comparison, out: impl Write) -> io::Result<()> {
    let mut object = Object::new(out);
    means.json().as_object().into_iter().flatten().try_for_each(|(key, value)| object.field(key, value))?;
    object.list("sites", json::sites(typical))?;
    object.finish()
}

fn document(means: &Means, typical: &Comparison) -> Document {
    let mut document = Document::default();
    let args = typical.args;
    for (side, place) in [("old: ", &args.old), ("new: ", &args.new)] {
        document.line([Plain(side.into()), Code(place.display().to_string())]);
    }
    for table in means.tables() {
        let [old, new] = table.runs;
        document.heading(&format!("Means of {old} old and {new} new runs"));
        document.line([Plain("of ".into()), Code(table.command)]);
        let rows = table.rows.into_iter().map(|(total, figures)| Row {
            figures: figures.into(),
            name: total.key().into(),
            details: Vec::new(),
        });
        document.table(&["Old", "New", "Change", "95% interval", "Verdict", "Total"], rows);
        for (rule, verdict) in args.fail_on.iter().zip(table.verdicts) {
            document.line([Code(rule.to_string()), Plain(format!(" {verdict}"))]);
        }
        document.line([Plain("Typical runs: ".into()), Code(table.diff_command)]);
    }
    if !means.notes().is_empty() {
        document.heading("Notes");
        means.notes().iter().for_each(|note| document.line([Code(note.clone())]));
    }
    let groups = typical.diff.changed_groups(typical.recordings, &typical.folding);
    sections::sites(typical, &groups, &mut document);
    if !typical.diff.sites.is_empty() {
        let [old, new] = means.typical().map(|path| Code(path.display().to_string()));
        document.line([
            Plain("This compares ".into()),
            old,
            Plain(" with ".into()),
            new,
            Plain(" alone.".into()),
        ]);
    }
    document
}
