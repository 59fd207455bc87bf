//! An output that vanishes or stalls during the run.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use rustix::process::Signal;

use super::*;

/// Records a shell that meddles with its own recording, `out/run.lapse`. Returns what `record` says.
fn record_meddling(folder: &Folder, script: &str) -> String {
    folder.write("out/other", "");
    let script = format!("until [ -s out/run.lapse ]; do :; done; {script}; exit 3");
    let run = folder.heaplapse(&["record", "-q", "-o", "out/run.lapse", "--", "sh", "-c", &script]);
    assert_eq!(run.code, 3, "{run:?}");
    run.stderr
}

#[test]
fn a_recording_whose_file_is_meddled_with_is_saved_and_that_is_said() {
    for (script, said, found) in [
        ("rm out/run.lapse", "was removed", "out/run.lapse"),
        ("rm -r out", "saved as run.lapse", "run.lapse"),
        (": > out/run.lapse", "was emptied", "out/run.lapse"),
        ("echo text >> out/run.lapse", "saved as out/run-2.lapse", "out/run-2.lapse"),
        ("mv out moved", "was moved", "moved/run.lapse"),
    ] {
        let folder = Folder::new();
        let stderr = record_meddling(&folder, script);
        assert!(stderr.lines().count() == 1 && stderr.contains(said), "{script}: {stderr}");
        assert_eq!(folder.report(&[found])["complete"], true, "{script}");
    }
}

#[test]
fn two_runs_with_one_output_keep_both_recordings_and_their_own_summaries() {
    let folder = folder_with("strain.c");
    let mut first = folder.recorder(&[], &["./strain", "stacks", "7"]).start();
    await_report(&folder, "the first run", |_| true);
    folder.record(&["true"]);
    ["go", "release"].into_iter().for_each(|mark| folder.write(mark, ""));
    let said = first.wait().stderr;
    assert!(said.contains(" 7 allocations") && said.contains("heaplapse view out-2.lapse"), "{said}");
    assert_eq!(folder.report(&[RECORDING])["command"][0], "true");
}

fn folder_with_fifo() -> Folder {
    let folder = folder_with("strain.c");
    folder.sh(&format!("mkfifo {RECORDING}"));
    folder
}

/// Opens the FIFO for reading and writing, and fills it.
fn stall(folder: &Folder) -> File {
    let mut options = File::options();
    let mut fifo =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(folder.path(RECORDING)).unwrap();
    while fifo.write(&[0; 4096]).is_ok() {}
    fifo
}

#[test]
fn sigterm_ends_a_record_that_waits_for_its_fifo_to_be_opened() {
    let folder = folder_with_fifo();
    let mut running = folder.recorder(&[], &["./strain"]).start();
    let call = format!("/proc/{}/syscall", running.pid().as_raw_pid());
    let is_opening = || fs::read_to_string(&call).unwrap().starts_with(&format!("{} ", libc::SYS_openat));
    wait_until("the open", || state_of(running.pid().as_raw_pid()) == Some('S') && is_opening());
    running.signal(Signal::TERM);
    assert_eq!((running.wait().code, folder.path("ready").exists()), (128 + 15, false));
}

#[test]
fn sigterm_ends_the_program_and_a_record_whose_fifo_is_stalled() {
    let folder = folder_with_fifo();
    let _fifo = stall(&folder);
    let mut running = folder.recorder(&[], &["./strain"]).start();
    await_mark(&folder, "ready");
    running.signal(Signal::TERM);
    running.wait().fails_with(128 + 15, "its reader takes nothing");
}

#[test]
fn a_fifo_that_stalls_for_a_while_gets_the_whole_recording() {
    let folder = folder_with_fifo();
    let fifo = stall(&folder);
    let filler = rustix::io::ioctl_fionread(&fifo).unwrap() as usize;
    ["go", "release"].into_iter().for_each(|mark| folder.write(mark, ""));
    let mut running = folder.recorder(&[], &["./strain", "stacks", "7"]).start();
    await_mark(&folder, "done");
    let mut reader = File::open(folder.path(RECORDING)).unwrap();
    drop(fifo);
    let mut bytes = Vec::new();
    std::io::copy(&mut reader, &mut bytes).unwrap();
    folder.write("copy.lapse", &bytes[filler..]);
    assert_eq!((running.wait().code, folder.report(&["copy.lapse"]).total("allocations")), (5, 7));
}
