//! `record --keep`, at an interval that makes days of a second.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::{Signal, kill_process_group};

use crate::support::{Folder, RECORDING, Report, Run, Running, number, wait_until};

/// Serves until the file `stop` exists, with a thread for each request and a child for some. It prints their number.
const SERVER: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
__attribute__((noinline)) void *leak(void) { return malloc(1000); }
__attribute__((noinline)) void *spike(void) { return malloc(64 << 20); }
__attribute__((noinline)) void *job(void) { return malloc(8 << 20); }
void *request(void *unused) { return malloc(100); }
int main(void) {
    static void *replies[200];
    int count = 0;
    free(spike());
    for (; count < 400 || access("stop", F_OK); count++) {
        pthread_t thread;
        free(replies[count % 200]);
        pthread_create(&thread, NULL, request, NULL);
        pthread_join(thread, &replies[count % 200]);
        leak();
        if (count % 4 == 0 && fork() == 0) _exit(!job());
        wait(NULL);
        usleep(2000);
    }
    printf("%d\n", count);
}
"#;

fn start(folder: &Folder, output: &str) -> Running {
    folder.compile("server.c", SERVER);
    folder.write("keep.toml", "keep = '50ms'\ninterval = '5ms'\n");
    let running = folder
        .command(crate::support::HEAPLAPSE, &["record", "--config", "keep.toml", "-o", output, "./server"])
        .start();
    wait_until("the file", || folder.path(output).metadata().is_ok_and(|file| file.len() > 0));
    running
}

/// Every reading must work, and have all that the last one had.
fn read_until(folder: &Folder, file: &str, is_done: impl Fn(&Report) -> bool) -> Report {
    let mut last = 0;
    wait_until("thinning", || {
        let report = folder.report(&[file]);
        let requests = report.site("leak", "allocations");
        assert!(requests >= std::mem::replace(&mut last, requests));
        is_done(&report)
    });
    folder.report(&[file])
}

fn has_merged_processes(report: &Report) -> bool {
    report.rows("processes").iter().any(|process| process["labels"]["merged_processes"].is_string())
}

fn names(folder: &Folder, below: &str) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder.path(below))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn totals_stay_exact_while_the_file_is_replaced() {
    let folder = Folder::new();
    let mut running = start(&folder, RECORDING);
    fs::set_permissions(folder.path(RECORDING), fs::Permissions::from_mode(0o640)).unwrap();
    read_until(&folder, RECORDING, |report| !report["coarse"].is_null());
    folder.heaplapse(&["mark", RECORDING, "deploy"]).success();
    read_until(&folder, RECORDING, |report| {
        has_merged_processes(report)
            && report["coarse"]["until_s"].as_f64() > report["marks"][0]["t"].as_f64().or(Some(f64::MAX))
    });
    folder.write("stop", "");
    let requests: u64 = running.wait().success().stdout.trim().parse().unwrap();

    let report = folder.report(&[RECORDING]);
    assert_eq!(report.site("leak", "leaked_bytes"), 1000 * requests);
    assert_eq!(
        [report.site("request", "allocations"), report.site("request", "leaked_bytes")],
        [requests, 200 * 100]
    );
    assert_eq!(report.site("job", "allocations"), requests.div_ceil(4));
    assert_eq!(report.total("threads_created"), requests);
    assert!((report.rows("threads").len() as u64) < requests);
    assert_eq!([report.total("peak_bytes") >> 20, report.site("spike", "peak_bytes") >> 20], [64, 64]);
    assert!(report.rows("workers").is_empty());
    assert!(report.finds("growth", "leak"), "{}", report["findings"]);
    assert_eq!((report.warnings("coarse").len(), report["complete"].as_bool()), (1, Some(true)));
    assert_eq!(folder.path(RECORDING).metadata().unwrap().mode() & 0o777, 0o640);

    let halves = [["--to", "mark:deploy"], ["--from", "mark:deploy"]]
        .map(|[flag, mark]| folder.report(&[RECORDING, flag, mark]));
    assert_eq!(halves[0].site("leak", "allocations") + halves[1].site("leak", "allocations"), requests);

    folder.heaplapse(&["merge", RECORDING, "-o", "merged.lapse"]).success();
    let merged = folder.report(&["merged.lapse"]);
    for key in ["allocations", "leaked_bytes", "peak_bytes", "max_memory_bytes"] {
        assert_eq!(merged.total(key), report.total(key), "{key}");
    }
    let stats = folder.heaplapse(&["stats", "--json", RECORDING]).success().stdout;
    let metrics = &serde_json::from_str::<serde_json::Value>(&stats).unwrap()["groups"][0]["metrics"];
    for key in ["peak_bytes", "max_memory_bytes"] {
        assert_eq!(metrics[key]["max"], number(&report["totals"], key) as f64, "{key}");
    }
}

#[test]
fn a_kill_loses_nothing_and_a_moved_file_is_still_thinned() {
    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    let mut running = start(&folder, "out/first.lapse");
    let until_s = |report: &Report| report["coarse"]["until_s"].as_f64();
    read_until(&folder, "out/first.lapse", |report| until_s(report).is_some());
    // While it is stopped, no draft can be on its way to the old name.
    running.signal(Signal::STOP);
    fs::rename(folder.path("out"), folder.path("moved")).unwrap();
    running.signal(Signal::CONT);
    let moved_s = folder.report(&["moved/first.lapse"])["duration_s"].as_f64();
    let before = read_until(&folder, "moved/first.lapse", |report| until_s(report) > moved_s);
    kill_process_group(running.pid(), Signal::KILL).unwrap();
    running.wait();
    assert!(folder.report(&["moved/first.lapse"]).total("allocations") >= before.total("allocations"));
    assert!(names(&folder, "moved").contains(&"first.lapse".into()));
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn a_disk_without_room_for_a_second_file_loses_nothing() {
    let folder = Folder::new();
    folder.compile("server.c", SERVER);
    // One inode for the folder, and one for the recording.
    folder.sh(&format!(
        "touch stop; mkdir small; unshare --mount sh -ec 'mount -t tmpfs -o nr_inodes=2 none small
        $HEAPLAPSE record --keep 50ms --interval 5ms -o small/ ./server; cp small/server.lapse {RECORDING}'"
    ));
    let report = folder.report(&[RECORDING]);
    assert_eq!((report.site("leak", "allocations"), report["complete"].as_bool()), (400, Some(true)));
    assert!(report.warnings("limit")[0].contains("No space left"), "{}", report["warnings"]);
}

#[test]
fn what_cannot_be_kept_is_refused_before_the_program_starts() {
    let folder = Folder::new();
    folder
        .heaplapse(&["record", "--keep", "1h", "-o", "/dev/null", "touch", "ran"])
        .fails_with(125, "--keep needs a regular file");
    folder.heaplapse(&["record", "--keep", "0", "touch", "ran"]).fails_with(125, "leaves no time");
    assert_eq!(names(&folder, ""), [""; 0]);
}
