//! What is known of a site beyond its counters: its waste, its blocks' lifetimes and its I/O.

mod io;
mod lifetimes;

use serde_json::Value;

use crate::support::{Folder, Report, project_path};

fn folder_with(file: &str) -> Folder {
    let folder = Folder::new();
    folder.compile(file, &std::fs::read_to_string(project_path("tests/sites").join(file)).unwrap());
    folder
}

fn messages<'a>(report: &'a Report, kind: &str) -> Vec<&'a str> {
    let of_kind = report.rows("findings").iter().filter(|finding| finding["kind"] == kind);
    of_kind.map(|finding| finding["message"].as_str().unwrap()).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}
