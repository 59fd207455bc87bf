//! The `workers` of `report --json`.

use heaplapse_analysis::{Listing, Metric};
use serde_json::{Value, json};

use super::Report;

pub(super) fn json(report: &Report) -> impl Iterator<Item = Value> {
    let listed = &report.heap.sites[..report.heap.sites.len().min(report.args.top.unwrap_or(usize::MAX))];
    report.workers.iter().map(move |worker| {
        let mut row = json!({
            "name": worker.name,
            "host": worker.host,
            "labels": worker.labels,
            "process_ids": worker.processes.iter().map(|id| id.0).collect::<Value>(),
        });
        for metric in Metric::listed(Listing::Workers) {
            row[metric.key()] = crate::json::value(metric, &worker.figures);
        }
        row["stands_out"] = worker.standouts.iter().map(|standout| standout.metric.key()).collect();
        row["failed"] = worker.failure.is_some().into();
        row["site"] =
            worker.site.and_then(|own| listed.iter().position(|site| site.stack == own.stack)).into();
        row
    })
}
