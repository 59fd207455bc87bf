//! `heaplapse demo` shows a leak, threads and I/O.

use crate::support::{Folder, HEAPLAPSE, RECORDING, number, wait_until};

#[test]
fn without_a_terminal_it_prints_a_report_that_finds_the_leak() {
    let folder = Folder::new();
    let run = folder.heaplapse(&["demo", "-o", RECORDING]).success();
    assert!(run.stdout.contains("open_cart"), "{}", run.stdout);

    let report = folder.report(&[RECORDING]);
    assert_eq!(report.site("open_cart", "leaked_bytes"), 200 * (48 << 10));
    assert!(report.finds("growth", "open_cart"));
    // No path of the build is in the program.
    assert_eq!(report.frames("open_cart")[0]["file"].as_str().unwrap().trim_start_matches("./"), "shop.c");
    let thread = |name| report.rows("threads").iter().find(|thread| thread["name"] == name).unwrap();
    assert_eq!(number(thread("worker-1"), "network.written"), 400 << 12);
    assert_eq!(number(thread("accountant"), "file.written"), 2 << 20);
}

#[test]
fn enter_reaches_the_source_and_only_the_recording_stays() {
    let folder = Folder::new();
    folder.sh("mkdir scratch");
    let mut terminal = folder.on_terminal(&["TMPDIR=scratch", HEAPLAPSE, "demo", "-o", RECORDING]);
    terminal.shows(&["▶", "open_cart", "shop.c:"]).send("\r").shows(&["▶", "malloc(CART_BYTES)"]);
    assert_eq!(terminal.send("j").shows(&["the leak"]).send("q").wait(), 0);
    assert_eq!(folder.sh("ls scratch"), "");
}

#[test]
fn a_signal_leaves_no_folder() {
    let folder = Folder::new();
    folder.sh("mkdir scratch");
    let mut terminal = folder.on_terminal(&["TMPDIR=scratch", HEAPLAPSE, "demo", "-o", RECORDING]);
    terminal.shows(&["recording a small web shop"]);
    assert!(folder.sh("ls scratch").contains("heaplapse-shop-"));
    terminal.send("\x03").wait();
    wait_until("the folder to go", || !folder.sh("ls scratch").contains("heaplapse-shop-"));
}

#[test]
#[ignore = "needs user namespaces"]
fn it_runs_where_the_temporary_folder_is_noexec() {
    let folder = Folder::new();
    let mount = "mkdir -p scratch && mount -t tmpfs -o noexec none scratch";
    let report = folder.sh(&format!("unshare -rm sh -c \"{mount} && TMPDIR=scratch '{HEAPLAPSE}' demo\""));
    assert!(report.contains("open_cart (shop.c:"), "{report}");
}
