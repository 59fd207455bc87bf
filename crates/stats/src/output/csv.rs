//! The runs as a spreadsheet, a row each.

use std::collections::BTreeSet;
use std::io::{self, Write};

use heaplapse_text::escape;

use crate::metric::{self, Metric};
use crate::{Report, select};

impl Report<'_> {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let runs = self.groups.iter().flat_map(|group| group.runs.iter().chain(&group.failed));
        let labels: BTreeSet<&String> = runs.flat_map(|run| run.summary.header.labels.keys()).collect();
        let fixed = ["file", "group", "command", "host", "start", "exit", "counted", "outlier_in"];
        // Scripts count columns, so metrics that came later stand behind the labels.
        let (first, later): (Vec<_>, Vec<_>) =
            metric::all().partition(|metric| *metric != Metric::MaxMemoryBytes);
        let names = fixed.into_iter().chain(first.iter().copied().map(Metric::key)).map(String::from);
        let label_names = labels.iter().map(|key| format!("label_{key}"));
        write_row(out, names.chain(label_names).chain(later.iter().map(|metric| metric.key().to_owned())))?;
        for group in &self.groups {
            for row in group.rows() {
                let (run, header) = (row.run, &row.run.summary.header);
                let odd: Vec<&str> = row.odd_in.iter().map(|metric| metric.key()).collect();
                let fixed = [
                    run.name(),
                    group.key.clone(),
                    run.command(),
                    header.host.clone(),
                    format!("{:.3}", select::start_of(run)),
                    run.exit(),
                    row.counted.to_string(),
                    odd.join(" "),
                ];
                let value = |metric: &Metric| run.value(*metric).map(|v| v.to_string()).unwrap_or_default();
                let labels = labels.iter().map(|&key| header.labels.get(key).cloned().unwrap_or_default());
                write_row(
                    out,
                    fixed
                        .into_iter()
                        .chain(first.iter().map(value))
                        .chain(labels)
                        .chain(later.iter().map(value)),
                )?;
            }
        }
        Ok(())
    }
}

fn write_row(out: &mut dyn Write, cells: impl Iterator<Item = String>) -> io::Result<()> {
    let cells: Vec<String> = cells.map(|cell| escape::csv(&cell).into_owned()).collect();
    writeln!(out, "{}", cells.join(","))
}
