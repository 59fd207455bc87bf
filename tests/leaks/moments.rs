//! When a scan is made, and what is said where none can be.

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::{HEAPLAPSE, Run, Running, wait_until};

fn start_server(folder: &Folder, threads: &str) -> Running {
    let running = folder.recorder(&["--leaks", "--interval", "20ms"], &["./server", threads]).start();
    wait_until("the server", || folder.path("ready").exists());
    running
}

fn server_of(record: &Running) -> Pid {
    let pid = record.pid().as_raw_pid();
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let is_server = |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "server\n";
    Pid::from_raw(children.split_whitespace().find(is_server).unwrap().parse().unwrap()).unwrap()
}

#[test]
fn marks_tell_a_cache_from_a_leak_while_threads_resize_what_holds_their_blocks() {
    let folder = folder_with("server.c");
    let mut running = start_server(&folder, "4");
    for _ in 0..8 {
        folder.heaplapse(&["mark", RECORDING, "busy"]).success();
    }
    folder.write("end", "");
    running.wait().success();
    for number in 1..=8 {
        let report = folder.report(&[RECORDING, "--to", &format!("mark:busy#{number}")]);
        assert_eq!(lost(&report), (3500, 7), "at mark {number}");
        assert_eq!(way(&report, report.sites_with("copy_text")[0]), "sessions > remember");
    }
    let at_mark = folder.report(&[RECORDING, "--to", "mark:busy"]);
    let growth = findings(&at_mark, "growth");
    assert!(growth[0].contains("It is held by sessions → remember (server.c:"), "{growth:?}");

    let whole = folder.report(&[RECORDING]);
    assert_eq!(lost(&whole), (5000, 10));
    assert!(findings(&whole, "growth")[0].contains("it was held by sessions → remember (server.c:"));
    let before = folder.report(&[RECORDING, "--to", "100ms"]);
    assert_eq!(before["totals"]["lost_bytes"], Value::Null);
}

#[test]
fn a_program_that_outlives_the_recording_is_scanned_and_runs_on() {
    let folder = folder_with("server.c");
    let script = "(./server 1; touch done) & until [ -e ready ]; do sleep 0.05; done";
    let mut running = folder.recorder(&["--leaks"], &["sh", "-c", script]).start();
    wait_until("the wait for the server", || running.stderr().contains("waiting for"));
    running.signal(Signal::TERM);
    running.wait();
    folder.write("end", "");
    wait_until("the server's own end", || folder.path("done").exists());
    assert_eq!(folder.report(&[RECORDING]).site("forget_to_free", "lost_bytes"), 3500);
}

#[test]
fn a_program_that_is_ended_through_record_is_scanned_first() {
    let folder = folder_with("server.c");
    let mut running = start_server(&folder, "1");
    running.signal(Signal::TERM);
    assert_eq!(running.wait().code, 143);
    assert_eq!(lost(&folder.report(&[RECORDING])), (3500, 7));
}

#[test]
fn a_killed_program_has_no_figures_and_fails_the_gate() {
    let folder = folder_with("server.c");
    let mut running = start_server(&folder, "0");
    kill_process(server_of(&running), Signal::KILL).unwrap();
    running.wait();
    let report = folder.report(&[RECORDING]);
    assert!(report.rows("sites").iter().chain([&report["totals"]]).all(|row| row["lost_bytes"].is_null()));
    assert!(report.warnings("scan")[0].contains("heaplapse mark"), "{}", report["warnings"]);
    folder.heaplapse(&["diff", RECORDING, RECORDING, "--fail-on", "lost_bytes>0"]).fails_with(2, "no scan");
}

#[test]
fn a_program_runs_on_when_record_is_killed_in_a_scan() {
    let folder = Folder::new();
    // Reading this much takes long enough to be caught at it.
    let ballast = "#include <string.h>\nstatic char ballast[96 << 20];\n\
        __attribute__((constructor)) static void fill(void) { memset(ballast, 1, sizeof ballast); }\n\
        __attribute__((destructor)) static void say(void) { close(creat(\"done\", 0600)); }";
    folder.compile("server.c", &(source("server.c") + ballast));
    let mut running = start_server(&folder, "2");
    let status = format!("/proc/{}/status", server_of(&running).as_raw_pid());
    let marks = format!("while {HEAPLAPSE} mark {RECORDING} again; do :; done");
    let _marking = folder.command("sh", &["-c", &marks]).start();
    wait_until("a scan", || std::fs::read_to_string(&status).unwrap().contains("tracing stop"));
    running.signal(Signal::KILL);
    running.wait();
    folder.write("end", "");
    wait_until("the server's own end", || folder.path("done").exists());
}

#[test]
fn a_program_that_frees_past_the_recorder_has_no_figures() {
    let folder = Folder::new();
    let program = r#"#include <dlfcn.h>
        #include <stdlib.h>
        int main(void) {
            void (*release)(void *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "free");
            release(malloc(100));
        }"#;
    folder.compile_with("past.c", program, "-ldl");
    let report = scan(&folder, &["./past"]);
    assert_eq!((&report["totals"]["lost_bytes"], findings(&report, "lost").len()), (&Value::Null, 0));
    assert!(report.warnings("scan")[0].contains("bypass"), "{}", report["warnings"]);
}

#[test]
fn a_wrapper_that_execs_needs_no_scan_and_a_killed_sibling_leaves_the_others_figures() {
    let folder = folder_with("shapes.c");
    let report = scan(&folder, &["env", "./shapes", "interior"]);
    assert_eq!((lost(&report), report.warnings("scan").len()), ((40, 1), 0));

    folder.compile(
        "dies.c",
        "#include <signal.h>\n#include <stdlib.h>\nint main(void) { if (malloc(9)) raise(9); }",
    );
    let report = scan(&folder, &["sh", "-c", "./dies; exec ./shapes interior"]);
    assert_eq!((&report["totals"]["lost_bytes"], report.site("interior", "lost_bytes")), (&Value::Null, 40));
    let unknown = report.rows("processes").iter().filter(|process| process["lost_bytes"].is_null());
    assert_eq!(unknown.map(|process| &process["command"][0]).collect::<Vec<_>>(), ["./dies"]);
}

#[test]
#[ignore = "needs the right to attach"]
fn blocks_from_before_an_attach_hold_newer_ones() {
    let folder = folder_with("server.c");
    let mut server = folder.command("./server", &["2"]).start();
    wait_until("the server", || folder.path("ready").exists());
    let pid = server.pid().as_raw_pid().to_string();
    for _ in 0..2 {
        folder
            .heaplapse(&["record", "--leaks", "--pid", &pid, "--duration", "300ms", "-o", RECORDING])
            .success();
        let report = folder.report(&[RECORDING]);
        assert_eq!(lost(&report), (0, 0));
    }
    let mut record =
        folder.command(HEAPLAPSE, &["record", "--leaks", "--pid", &pid, "-o", RECORDING]).start();
    wait_until("the attach", || record.stderr().contains("attached to"));
    folder.write("end", "");
    server.wait().success();
    record.wait().success();
    assert_eq!(lost(&folder.report(&[RECORDING])), (1500, 3));
}
