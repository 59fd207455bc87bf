//! `record --pid`. `HEAPLAPSE_ATTACHES` sets how many times in a row the long tests attach.

mod annotations;
mod counts;
mod others;
mod refusals;
mod servers;
mod unnoticed;

use std::fs;
use std::io::Write;

use rustix::process::Signal;

use crate::support::{
    Finished, Folder, HEAPLAPSE, RECORDING, Report, Run, Running, project_path, wait_until,
};

fn attaches() -> u32 {
    std::env::var("HEAPLAPSE_ATTACHES").map_or(5, |number| number.parse().unwrap())
}

fn source(file: &str) -> String {
    fs::read_to_string(project_path("tests/attach/programs").join(file)).unwrap()
}

fn build(folder: &Folder, file: &str, flags: &str) {
    folder.write("check.h", source("check.h"));
    folder.compile_with(file, &source(file), &format!("-ldl {flags}"));
}

fn pid_of(running: &Running) -> u32 {
    running.pid().as_raw_pid().cast_unsigned()
}

fn start_attaching(folder: &Folder, pid: u32, flags: &[&str]) -> Running {
    let _ = fs::remove_file(folder.path(RECORDING));
    folder
        .command(HEAPLAPSE, &[&["record", "-o", RECORDING, "--pid", &pid.to_string()], flags].concat())
        .start()
}

/// Returns once the process is being recorded.
#[track_caller]
fn attach(folder: &Folder, pid: u32, flags: &[&str]) -> Running {
    let record = start_attaching(folder, pid, flags);
    wait_until("record to say something", || record.stderr().ends_with('\n'));
    assert!(record.stderr().contains("attached to"), "{}", record.stderr());
    record
}

#[track_caller]
fn detach(folder: &Folder, mut record: Running) -> Report {
    record.signal(Signal::TERM);
    let run = record.wait().success();
    assert!(!run.stderr.contains("keeps the recorder's memory"), "{}", run.stderr);
    folder.report(&[RECORDING])
}

/// Records what `work` has the process do.
#[track_caller]
fn record_during(folder: &Folder, pid: u32, flags: &[&str], work: impl FnOnce()) -> Report {
    let record = attach(folder, pid, flags);
    work();
    detach(folder, record)
}

fn maps_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap()
}

fn children_of(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

fn is_counting(pid: u32) -> bool {
    maps_of(pid).contains("memfd:heaplapse ")
}

/// `server.c`, running.
struct Server {
    folder: Folder,
    running: Running,
}

impl Server {
    fn start(flags: &str, command: &[&str]) -> Self {
        Self::run(Self::folder(flags), command)
    }

    fn folder(flags: &str) -> Folder {
        let folder = Folder::new();
        build(&folder, "server.c", flags);
        for name in ["early", "late", "passing"] {
            let flags = format!("-shared -fPIC -DNAME='\"{name}.txt\"' {flags}");
            folder.compile_with(&format!("{name}.c"), &source("plugin.c"), &flags);
        }
        folder.sh("mkfifo orders");
        folder
    }

    fn run(folder: Folder, command: &[&str]) -> Self {
        let running = folder.command(command[0], &command[1..]).start();
        wait_until("the server to start", || !running.stdout().is_empty() || !running.stderr().is_empty());
        Self { folder, running }
    }

    fn pid(&self) -> u32 {
        pid_of(&self.running)
    }

    fn send(&self, orders: &str) {
        let fifo = fs::File::options().read(true).write(true).open(self.folder.path("orders"));
        fifo.unwrap().write_all(orders.as_bytes()).unwrap();
    }

    /// Returns once they are carried out.
    #[track_caller]
    fn order(&self, orders: &str) {
        let lines = self.running.stdout().lines().count() + orders.len();
        self.send(orders);
        wait_until("the server to answer", || {
            assert_eq!(self.running.stderr(), "");
            assert!(!maps_of(self.pid()).is_empty(), "the server has died");
            self.running.stdout().lines().count() == lines
        });
    }

    #[track_caller]
    fn record(&self, flags: &[&str], orders: &str) -> Report {
        record_during(&self.folder, self.pid(), flags, || self.order(orders))
    }
}

/// Checks the counts of one order `w`.
#[track_caller]
fn assert_work_is_exact(report: &Report) {
    let counts =
        |function| ["allocations", "allocated_bytes", "leaked_bytes"].map(|key| report.site(function, key));
    assert_eq!(counts("leak_in_main"), [10, 10_000, 10_000]);
    assert_eq!(counts("leak_in_old_thread"), [7, 2100, 2100]);
    assert_eq!(counts("leak_in_new_thread"), [5, 55, 55]);
    assert_eq!(counts("through_copies"), [40, 2000, 0]);
    assert_eq!(counts("use_old_blocks"), [1, 5000, 5000]);
    assert_eq!(counts("other_calls"), [4, 11 + 128 + 7 + 300_000, 11 + 128]);
    assert_eq!(["stream.txt", "plain.txt"].map(|file| written_to(report, file)), [12, 7]);
}

fn written_to(report: &Report, name: &str) -> u64 {
    let files = report.rows("files").iter().filter(|file| file["path"].as_str().unwrap().ends_with(name));
    files.map(|file| file["written"].as_u64().unwrap()).sum()
}

/// `alone.c`, running.
struct Alone {
    folder: Folder,
    running: Running,
}

impl Alone {
    fn start(doing: &str) -> Self {
        let folder = Folder::new();
        build(&folder, "alone.c", "");
        Self::run(folder, &["./alone", doing])
    }

    fn run(folder: Folder, command: &[&str]) -> Self {
        let running = folder.command(command[0], &command[1..]).start();
        wait_until("the program to start", || {
            assert_eq!(running.stderr(), "");
            running.stdout() == "ready\n"
        });
        Self { folder, running }
    }

    fn pid(&self) -> u32 {
        pid_of(&self.running)
    }

    /// It must have noticed nothing.
    #[track_caller]
    fn end(mut self) -> Finished {
        self.folder.write("end", "");
        self.running.wait().success()
    }
}

/// Waits until the live file shows a block of `function`.
#[track_caller]
fn await_site(folder: &Folder, function: &str) {
    wait_until("the site to show", || folder.report(&[RECORDING]).site(function, "allocations") > 0);
}
