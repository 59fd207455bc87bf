//! `record --leaks`: what is lost, who holds the rest, and the gate that `diff` makes of it.

mod moments;
mod outputs;
mod shapes;

use serde_json::Value;

use crate::support::{Folder, RECORDING, Report, project_path};

fn source(file: &str) -> String {
    std::fs::read_to_string(project_path("tests/leaks").join(file)).unwrap()
}

fn folder_with(file: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(file, &source(file));
    folder
}

#[track_caller]
fn scan(folder: &Folder, command: &[&str]) -> Report {
    let (run, report) = folder.record_with(&["--leaks"], command);
    run.success();
    report
}

#[track_caller]
fn lost(report: &Report) -> (u64, u64) {
    assert!(!report["totals"]["lost_bytes"].is_null(), "{}", report["warnings"]);
    (report.total("lost_bytes"), report.total("lost_blocks"))
}

fn findings<'a>(report: &'a Report, kind: &str) -> Vec<&'a str> {
    let of_kind = report.rows("findings").iter().filter(|finding| finding["kind"] == kind);
    of_kind.map(|finding| finding["message"].as_str().unwrap()).collect()
}

/// The root, and the innermost function of each site on the way.
fn way(report: &Report, site: &Value) -> String {
    let name = |index: &Value| &report["sites"][index.as_u64().unwrap() as usize]["stack"][0]["function"];
    let owners = site["held_by"]["sites"].as_array().into_iter().flatten().map(name);
    let names: Vec<_> =
        [&site["held_by"]["root"]].into_iter().chain(owners).filter_map(Value::as_str).collect();
    names.join(" > ")
}

/// The way to the one site whose live blocks have this many bytes.
#[track_caller]
fn way_to(report: &Report, bytes: u64) -> String {
    let sites: Vec<_> = report.rows("sites").iter().filter(|site| site["leaked_bytes"] == bytes).collect();
    assert_eq!(sites.len(), 1, "sites with {bytes} bytes");
    way(report, sites[0])
}
