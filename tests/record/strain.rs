//! A collector that is short of memory or descriptors.

use rustix::process::{Resource, Rlimit, prlimit};

use super::*;

/// Returns once the program waits for the file `go`, and the collector has written its first chunk.
fn start(folder: &Folder, limits: &str, words: &str) -> Running {
    let script = format!(r#"{limits}; exec "$0" record -q -o {RECORDING} -- ./strain {words}"#);
    let running = folder.command("sh", &["-c", &script, HEAPLAPSE]).start();
    await_mark(folder, "ready");
    await_report(folder, "the program", |report| report.rows("processes").len() == 1);
    running
}

fn status_bytes(running: &Running, key: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid().as_raw_pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() << 10
}

/// Leaves the collector this much more private memory than it has.
fn limit_data(running: &Running, room: u64) {
    let limit = Some(status_bytes(running, "VmData") + room);
    prlimit(Some(running.pid()), Resource::Data, Rlimit { current: limit, maximum: limit }).unwrap();
}

/// Without reading the stacks, which takes long in a debug build.
fn allocations_so_far(folder: &Folder) -> u64 {
    let records = heaplapse_format::Reader::open(&folder.path(RECORDING)).unwrap().map_while(Result::ok);
    let rows = records.flat_map(|record| match record {
        heaplapse_format::Record::Interval(interval) => interval.heap,
        _ => Vec::new(),
    });
    rows.map(|row| row.allocations).sum()
}

#[test]
fn a_burst_of_new_stacks_costs_the_collector_under_two_kibibytes_each() {
    const STACKS: u64 = 30_000;
    let folder = folder_with("strain.c");
    let running = start(&folder, ":", &format!("stacks {STACKS}"));
    let before = status_bytes(&running, "VmHWM");
    // All of them then come in one reading.
    running.signal(rustix::process::Signal::STOP);
    folder.write("go", "");
    await_mark(&folder, "done");
    running.signal(rustix::process::Signal::CONT);
    wait_until("all stacks", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        allocations_so_far(&folder) >= STACKS
    });
    let growth = status_bytes(&running, "VmHWM") - before;
    assert!(growth < STACKS * 2048, "{growth} bytes");
}

#[test]
fn a_collector_short_of_memory_merges_stacks_and_keeps_the_totals() {
    let folder = folder_with("strain.c");
    let mut running = start(&folder, ":", "stacks 5000");
    limit_data(&running, 40 << 20);
    ["go", "release"].into_iter().for_each(|mark| folder.write(mark, ""));
    assert_eq!(running.wait().code, 5);
    let report = folder.report(&[RECORDING, "--top", "1"]);
    assert_eq!((&report["complete"], report.total("allocations")), (&true.into(), 5000));
    assert!(report.warnings("limit")[0].contains("no memory for more stacks"), "{}", report["warnings"]);
}

#[test]
fn a_collector_out_of_memory_leaves_a_readable_file_and_stands_in_for_the_program() {
    let folder = folder_with("strain.c");
    let mut running = start(&folder, ":", "stacks 30000");
    limit_data(&running, 0);
    folder.write("go", "");
    await_stderr(&running, "The recording ends here");
    await_mark(&folder, "done");
    folder.write("release", "");
    assert_eq!(running.wait().code, 5);
    let report = folder.report(&[RECORDING, "--top", "1"]);
    assert_eq!((&report["complete"], report.rows("processes").len()), (&false.into(), 1));
}

#[test]
fn more_processes_than_descriptors_are_all_in_the_peak() {
    let folder = folder_with("strain.c");
    let mut running = start(&folder, "ulimit -n 128", "crowd 300");
    folder.write("go", "");
    await_report(&folder, "all children", |report| report.site("held", "allocations") == 300);
    folder.write("release", "");
    assert_eq!(running.wait().code, 5);
    let report = whole_report(&folder);
    assert_eq!((report.total("peak_bytes"), report.rows("processes").len()), (300_000, 301));
    assert_eq!(report.rows("processes").iter().filter(|row| row["exit"]["code"] == 0).count(), 300);
}

#[test]
#[ignore = "needs root"]
fn resident_memory_is_found_behind_thousands_of_groups() {
    let folder = folder_with("strain.c");
    let is_large = |report: &Report| report["totals"]["max_rss_bytes"].as_u64() >= Some(64 << 20);
    folder.write("go", "");
    let mut running = folder.recorder(&[], &["./strain", "groups", "killed"]).start();
    await_report(&folder, "the collector's sample", is_large);
    folder.write("release", "");
    running.wait();
    // No interval ends, so these are the recorder's own figures.
    assert!(is_large(&folder.record_with(&["--interval", "1h"], &["./strain", "groups"]).1));
}
