//! The program never notices, whatever it is doing and whatever becomes of `record`.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, kill_process};

use super::*;

#[test]
fn a_lone_thread_keeps_its_registers_its_waits_and_its_errors() {
    for doing in ["computing", "allocating", "waiting"] {
        let program = Alone::start(doing);
        for _ in 0..attaches() {
            record_during(&program.folder, program.pid(), &[], || {});
        }
        program.end();
    }
}

/// Spread over the time that attaching takes, by a fixed sequence.
fn pause(round: u32) -> Duration {
    Duration::from_micros(u64::from(round.wrapping_mul(2_654_435_761) >> 8) % 60_000)
}

#[test]
fn record_may_be_killed_at_any_moment() {
    let server = Server::start("", &["./server", "busy"]);
    for round in 0..4 * attaches() {
        let mut record = match round % 2 {
            0 => start_attaching(&server.folder, server.pid(), &[]),
            _ => attach(&server.folder, server.pid(), &[]),
        };
        if round % 4 == 3 {
            record.signal(Signal::TERM);
        }
        sleep(pause(round));
        let _ = kill_process(record.pid(), Signal::KILL);
        record.wait();
        server.order("wd");
    }
    assert_work_is_exact(&server.record(&[], "w"));

    let record = attach(&server.folder, server.pid(), &[]);
    record.signal(Signal::KILL);
    wait_until("the keeper to detach", || !is_counting(server.pid()));
}

/// Only a wait that has just been interrupted can tell, so the program makes none.
#[test]
fn so_may_the_process_that_does_the_attaching() {
    for doing in ["computing", "allocating"] {
        let program = Alone::start(doing);
        for round in 0..4 * attaches() {
            let mut record = start_attaching(&program.folder, program.pid(), &["--duration", "1ms"]);
            let is_keeper = |pid: &u32| {
                fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.starts_with(b"heaplapse\0keeper"))
            };
            let find_keeper = || children_of(pid_of(&record)).into_iter().find(is_keeper);
            wait_until("the keeper", || find_keeper().is_some() || maps_of(pid_of(&record)).is_empty());
            sleep(pause(round) / 2);
            // While `record` is stopped it reaps no child, so the pid stays the keeper's.
            record.signal(Signal::STOP);
            find_keeper()
                .map(|keeper| kill_process(Pid::from_raw(keeper.cast_signed()).unwrap(), Signal::KILL));
            record.signal(Signal::CONT);
            record.wait();
        }
        record_during(&program.folder, program.pid(), &[], || {});
        assert!(!is_counting(program.pid()));
        program.end();
    }
}

#[test]
fn a_process_that_is_just_starting_is_waited_for() {
    let folder = Folder::new();
    build(&folder, "alone.c", "");
    let running = folder.command("sh", &["-c", "exec env ./alone"]).start();
    let record = attach(&folder, pid_of(&running), &[]);
    await_site(&folder, "leak_slowly");
    detach(&folder, record);
    Alone { folder, running }.end();
}
