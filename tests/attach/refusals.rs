//! Each exits with 125 and the cause, and leaves the program untouched and no file behind.

use super::*;

#[track_caller]
pub(super) fn assert_refused(program: &Alone, pid: u32, cause: &str) {
    let before = maps_of(pid);
    start_attaching(&program.folder, pid, &[]).wait().fails_with(125, cause);
    assert_eq!(maps_of(pid), before);
    assert_eq!(program.folder.sh("ls -A | grep lapse || true"), "");
}

#[test]
fn what_is_no_process() {
    let server = Server::start("", &["./server"]);
    let refuses = |args: &[&str], cause: &str| {
        server.folder.heaplapse(&[&["record"], args].concat()).fails_with(125, cause)
    };
    refuses(&["--pid", "2147483647"], "no such process");
    refuses(&["--pid", "0"], "--pid");
    refuses(&["--pid", "12x"], "--pid");
    refuses(&["--pid", "2147483647", "--", "true"], "cannot be used with");
    refuses(&["--pid", "2147483647", "--repeat", "2"], "cannot be used with");
    let threads = server.folder.sh(&format!("ls /proc/{}/task", server.pid()));
    let thread = threads.lines().find(|tid| *tid != server.pid().to_string()).unwrap();
    refuses(&["--pid", thread], &format!("its process is {}", server.pid()));
    refuses(&["--pid", &server.pid().to_string(), "-o", "no/folder/x.lapse"], "cannot write");
    assert!(!maps_of(server.pid()).contains("heaplapse"));
    assert_eq!(server.folder.sh("ls -A | grep lapse || true"), "");
}

#[test]
fn a_second_record() {
    let server = Server::start("", &["./server"]);
    let report = record_during(&server.folder, server.pid(), &[], || {
        let second =
            server.folder.heaplapse(&["record", "-o", "second.lapse", "--pid", &server.pid().to_string()]);
        second.fails_with(125, "being recorded already");
        server.order("w");
    });
    assert_work_is_exact(&report);
    assert!(!server.folder.path("second.lapse").exists());
}

#[test]
fn a_program_without_a_safe_moment() {
    let program = Alone::start("handler");
    assert_refused(&program, program.pid(), "no safe moment came in 4 s: its threads were handling signals");
    program.end();
}

#[test]
fn a_program_with_a_thread_that_cannot_be_stopped() {
    let program = Alone::start("vforking");
    assert_refused(&program, program.pid(), "its threads did not all stop in time");
    program.end();
}

#[test]
fn a_stopped_program() {
    let program = Alone::start("waiting for nothing");
    program.running.signal(Signal::STOP);
    let is_stopped = || fs::read_to_string(format!("/proc/{}/stat", program.pid())).unwrap().contains(") T ");
    wait_until("it to stop", is_stopped);
    assert_refused(&program, program.pid(), "it is stopped");
    wait_until("it to be stopped still", is_stopped);
    program.running.signal(Signal::CONT);
    program.end();
}

fn sleeper(compiler: &str) -> Alone {
    let folder = Folder::new();
    folder.write("check.h", source("check.h"));
    folder.write(
        "sleeper.c",
        r#"#include "check.h"
        int main(void) { allow_tracing(), puts("ready"), fflush(stdout); while (access("end", F_OK)) usleep(9000); }"#,
    );
    folder.sh(&format!("{compiler} -o sleeper sleeper.c"));
    Alone::run(folder, &["./sleeper"])
}

#[test]
fn a_static_program() {
    let program = sleeper("cc -static");
    assert_refused(&program, program.pid(), "statically linked");
    program.end();
}

#[test]
#[ignore = "needs musl"]
fn another_c_library() {
    let program = sleeper("musl-gcc");
    assert_refused(&program, program.pid(), "another C library");
    program.end();
}

#[test]
#[ignore = "needs strace"]
fn a_program_that_is_traced() {
    let folder = Folder::new();
    build(&folder, "alone.c", "");
    let program = Alone::run(folder, &["strace", "-o", "/dev/null", "./alone", "waiting"]);
    assert_refused(&program, children_of(program.pid())[0], "already traced by strace");
    program.end();
}
