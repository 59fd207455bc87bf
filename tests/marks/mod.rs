//! Marks, from outside and by the program, and the scopes that they and other times give.

mod by_program;
mod outside;

use serde_json::Value;

use crate::support::{Folder, RECORDING, Report, Run, Running, project_path, wait_until};

/// A new folder with `phases.c` built in it.
fn folder() -> Folder {
    let folder = Folder::new();
    let source = |path: &str| std::fs::read_to_string(project_path(path)).unwrap();
    folder.write("common.h", source("tests/record/programs/common.h"));
    folder.write("heaplapse.h", source("include/heaplapse.h"));
    folder.compile("phases.c", &source("tests/marks/phases.c"));
    folder
}

fn names(report: &Report) -> Vec<&str> {
    report.rows("marks").iter().map(|mark| mark["name"].as_str().unwrap()).collect()
}

fn seconds(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The allocations of each of the program's three phases, between two times.
#[track_caller]
fn phases(folder: &Folder, file: &str, from: &str, to: &str) -> [u64; 3] {
    let report = folder.report(&[file, "--from", from, "--to", to]);
    ["load", "serve", "unload"].map(|function| report.site(function, "allocations"))
}

/// Lets `phases steps` take a step, and waits until it has.
fn step(folder: &Folder, name: &str) {
    folder.write(name, "");
    wait_until(name, || folder.path(&format!("{name}-done")).exists());
}

/// Starts `phases steps` with intervals that would never end by themselves.
fn start_steps(folder: &Folder) -> Running {
    let running = folder.recorder(&["--quiet", "--interval", "1m"], &["./phases", "steps"]).start();
    wait_until("the header", || folder.path(RECORDING).metadata().is_ok_and(|file| file.len() > 0));
    running
}
