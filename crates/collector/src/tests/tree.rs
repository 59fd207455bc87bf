//! Images that begin and end.

use std::sync::atomic::Ordering::Relaxed;

use heaplapse_format::Exit;
use heaplapse_inspect::Obstacle;
use heaplapse_shm::layout::NOTICE;
use heaplapse_shm::note::Note;

use super::bench::{Bench, FIRST_KEY, Recording, all, arrival, hello, pid};
use crate::tree::arrival::{Kind, Message};

/// Each image's command, and the number of its parent.
fn family(recording: &Recording) -> Vec<(String, Option<u32>)> {
    all!(recording, Process)
        .iter()
        .map(|process| (process.command.join(" "), process.parent.map(|id| id.0)))
        .collect()
}

fn execs_static() -> Message {
    Message::Execs(arrival(0, "static", Kind::Unseen(Obstacle::Static)))
}

#[test]
fn an_exec_ends_one_image_with_all_its_counts_and_begins_another() {
    let (mut bench, first) = Bench::new();
    first.thread(0).malloc(10);
    bench.start(0, "second --token x", 2, 0).thread(0).malloc(200);
    bench.reap(0, Exit::Code(3));
    let recording = bench.finish();
    assert_eq!(family(&recording), [("first --flag".into(), None), ("second --token ***".into(), Some(0))]);
    assert_eq!((recording.exits(), recording.allocated()), (vec![Exit::Exec, Exit::Code(3)], vec![(0, 210)]));
}

#[test]
fn a_child_that_announces_itself_late_finds_its_parent() {
    let (mut bench, _) = Bench::new();
    bench.reap(0, Exit::Code(0));
    bench.end_interval();
    bench.start(1, "", 2, FIRST_KEY);
    assert_eq!(family(&bench.finish())[1], ("first --flag".into(), Some(0)));
}

#[test]
fn a_fork_with_a_known_pid_is_no_exec() {
    let (mut bench, _) = Bench::new();
    bench.start(1, "old", 2, FIRST_KEY);
    bench.start(1, "new", 3, FIRST_KEY);
    let recording = bench.finish();
    assert_eq!((family(&recording)[2].1, recording.exits()[1]), (Some(0), Exit::Unknown));
}

#[test]
fn a_death_that_is_told_after_an_exec_ends_nothing() {
    let (mut bench, _) = Bench::new();
    bench.start(0, "second", 2, 0);
    bench.bury(0, 0);
    assert_eq!(bench.finish().exits(), [Exit::Exec, Exit::StillRunning]);
}

#[test]
fn an_exec_without_the_recorder_is_shown_with_a_warning() {
    let (mut bench, _) = Bench::new();
    bench.hear(execs_static());
    bench.reap(0, Exit::Code(0));
    let recording = bench.finish();
    let heap_seen: Vec<_> = all!(recording, Process).iter().map(|process| process.heap_seen).collect();
    assert_eq!((heap_seen, recording.warnings()), (vec![true, false], vec!["static"]));
}

#[test]
fn an_exec_that_fails_leaves_no_trace() {
    let (mut bench, _) = Bench::new();
    bench.hear(execs_static());
    bench.hear(Message::ExecFailed { pid: pid(0) });
    let recording = bench.finish();
    assert_eq!((recording.exits(), recording.warnings()), (vec![Exit::StillRunning], vec![]));
}

#[test]
fn a_first_process_that_is_never_heard_of_is_shown_with_a_warning() {
    let mut bench = Bench::empty();
    bench.reap(0, Exit::Code(127));
    let recording = bench.finish();
    assert_eq!((recording.exits(), recording.warnings()), (vec![Exit::Code(127)], vec!["not-loaded"]));
}

#[test]
fn a_process_whose_memory_could_not_be_taken_is_shown_with_a_warning() {
    let (mut bench, _) = Bench::new();
    bench.hear(Message::Started(arrival(1, "", hello(2, FIRST_KEY, None))));
    let recording = bench.finish();
    assert_eq!((all!(recording, Process)[1].heap_seen, recording.warnings()), (false, vec!["limit"]));
}

#[test]
fn a_parent_tells_how_its_child_ended() {
    let (mut bench, parent) = Bench::new();
    bench.start(1, "child", 2, FIRST_KEY);
    bench.bury(1, 1);
    let mut lane = parent.thread(0);
    lane.malloc(1);
    lane.note(Note::ChildExit { pid: pid(1).get().into(), status: 9, cpu_ns: 500 });
    bench.end_interval();
    let recording = bench.finish();
    let cpu_ns: u64 = recording.interval(0).processes.iter().map(|row| row.cpu_ns).sum();
    assert_eq!((recording.exits()[1], cpu_ns), (Exit::Signal(9), 500));
}

#[test]
fn a_guest_counts_as_a_process_of_its_own() {
    let (mut bench, parent) = Bench::new();
    parent.thread(0).malloc(10);
    let guest = parent.guest(2, FIRST_KEY);
    guest.thread(0).malloc(200);
    bench.end_interval();
    guest.begin_exit(4);
    let recording = bench.finish();
    assert_eq!(family(&recording)[1], ("first --flag".into(), Some(0)));
    let mut live: Vec<_> =
        recording.interval(0).processes.iter().map(|row| (row.process.0, row.max_live_bytes)).collect();
    live.sort_unstable();
    assert_eq!((live, recording.exits()[1]), (vec![(0, 10), (1, 200)], Exit::Code(4)));
}

#[test]
fn a_segment_outlives_its_owner_for_a_guest_that_came_late() {
    let (mut bench, parent) = Bench::new();
    bench.reap(0, Exit::Code(0));
    parent.guest(2, FIRST_KEY).thread(0).malloc(200);
    assert_eq!(bench.finish().allocated(), [(0, 200)]);
}

#[test]
fn a_process_that_outlives_the_recording_is_told_to_stop() {
    let (bench, process) = Bench::new();
    process.thread(0).malloc(10);
    let recording = bench.finish();
    assert_eq!((recording.allocated(), recording.exits()), (vec![(0, 10)], vec![Exit::StillRunning]));
    assert_eq!((process.segment.detached.load(Relaxed), process.header.clock.load(Relaxed) / NOTICE), (1, 1));
}
