//! `record` and the recorder, on the programs in `programs/` and on real ones.

mod allocators;
mod corners;
mod faults;
mod generated;
mod hard_programs;
mod input;
mod io;
mod last;
mod linked_in;
mod lookups;
mod measures;
mod memory;
mod output;
mod packages;
pub(crate) mod real_programs;
mod reentry;
mod sandboxes;
mod secrets;
mod signals;
mod starts;
mod strain;
mod stress;
mod tree;
mod unharmed;
mod warnings;

use serde_json::Value;

use crate::support::{
    Finished, Folder, HEAPLAPSE, RECORDING, Report, Run, Running, number, project_path, wait_until,
};

/// A new folder with a file of `programs/` built in it: `tree.c` becomes `./tree`.
fn folder_with(file: &str) -> Folder {
    let folder = Folder::new();
    build(&folder, file, "");
    folder
}

fn build(folder: &Folder, file: &str, flags: &str) {
    folder.write("common.h", source("common.h"));
    folder.compile_with(file, &source(file), flags);
}

/// Flags that build for another release, such as `2_39`. The last word alone makes a program run on it.
pub(crate) fn for_glibc(release: &str) -> String {
    let root =
        std::env::var(format!("GLIBC_{release}")).expect("the variable that .ci/install.d/glibc.sh sets");
    format!(
        "--sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 \
         -Wl,--disable-new-dtags,-rpath={root}/lib64,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2"
    )
}

fn source(file: &str) -> String {
    std::fs::read_to_string(project_path("tests/record/programs").join(file)).unwrap()
}

/// Runs a bash script twice: with `$RECORD` empty, and with it standing for `heaplapse record --`.
/// The two must end alike and print the same, on stderr too.
#[track_caller]
fn as_alone(folder: &Folder, script: &str) -> (Finished, Report) {
    folder.sh(&format!(r#"ln -sf "$HEAPLAPSE" heaplapse; rm -f {RECORDING}"#));
    let run = |record: &str| folder.command("bash", &["-c", script]).env("RECORD", record).run();
    let (alone, recorded) = (run(""), run(&format!("./heaplapse record --quiet -o {RECORDING} --")));
    assert_eq!(
        (recorded.status, &recorded.stdout, &recorded.stderr),
        (alone.status, &alone.stdout, &alone.stderr),
        "recorded (left) and alone (right): {script}"
    );
    (recorded, whole_report(folder))
}

/// The report of a command that must succeed, as it does alone.
#[track_caller]
fn record_unharmed(folder: &Folder, command: &str) -> Report {
    let (run, report) = as_alone(folder, &format!("exec $RECORD {command}"));
    run.success();
    report
}

/// The report of a recording that must be complete, and whose tables must add up to its totals.
#[track_caller]
fn whole_report(folder: &Folder) -> Report {
    let report = folder.report(&[RECORDING]);
    assert_eq!(report["complete"], true, "{}", report["warnings"]);
    let tables = ["processes", "threads", "sites"];
    for table in tables.into_iter().filter(|&table| table != "sites" || report["mode"] == "stacks") {
        for key in ["allocations", "frees", "allocated_bytes"] {
            let sum: u64 = report.rows(table).iter().filter_map(|row| row[key].as_u64()).sum();
            assert_eq!(sum, report["totals"][key].as_u64().unwrap_or(0), "{key} of the {table}");
        }
    }
    report
}

/// Waits for the program's `mark(name)`.
#[track_caller]
fn await_mark(folder: &Folder, name: &str) {
    wait_until(&format!("the file {name}"), || folder.path(name).exists());
}

/// Waits until the report of the growing recording satisfies `condition`.
#[track_caller]
fn await_report(folder: &Folder, what: &str, condition: impl Fn(&Report) -> bool) {
    wait_until(what, || {
        let run = folder.heaplapse(&["report", "--json", RECORDING]);
        run.code == 0 && condition(&Report::parse(&run.stdout))
    });
}

#[track_caller]
fn await_stderr(running: &Running, text: &str) {
    wait_until(&format!("{text:?} on stderr"), || running.stderr().contains(text));
}

/// The letter by which /proc tells whether a process runs, sleeps or is stopped.
fn state_of(pid: impl std::fmt::Display) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

#[track_caller]
fn only<'a>(rows: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    match rows.into_iter().collect::<Vec<_>>()[..] {
        [row] => row,
        ref rows => panic!("expected one row, found {rows:?}"),
    }
}

#[track_caller]
fn row<'a>(report: &'a Report, table: &str, key: &str, value: &str) -> &'a Value {
    let rows = report.rows(table);
    let keys: Vec<_> = rows.iter().map(|row| &row[key]).collect();
    assert!(keys.iter().any(|&found| found == value), "no {value} among {keys:?}");
    only(rows.iter().filter(|row| row[key] == value))
}

/// The images whose command line ends with this word.
fn processes_ending<'a>(report: &'a Report, word: &str) -> Vec<&'a Value> {
    let ends_so = |row: &&Value| row["command"].as_array().unwrap().last().is_some_and(|last| last == word);
    report.rows("processes").iter().filter(ends_so).collect()
}

/// Allocations, frees and leaked bytes of the sites with `function`.
fn counts(report: &Report, function: &str) -> [u64; 3] {
    ["allocations", "frees", "leaked_bytes"].map(|key| report.site(function, key))
}
