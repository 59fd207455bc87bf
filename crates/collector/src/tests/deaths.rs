//! A process can be killed between any two stores.

use std::sync::atomic::Ordering::Relaxed;

use heaplapse_format::Exit;
use heaplapse_shm::note::Note;
use heaplapse_shm::slot::{EMPTY_SITE, Heap, Slot, word};

use super::bench::Bench;
use super::recorder::{Lane, Process, words_of};

/// Allocates 10 bytes in one interval and 20 in the next, does `last_steps`, and is killed.
#[track_caller]
fn assert_killed_after(last_steps: impl FnOnce(Process, &mut Lane), more_bytes: u64) {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    bench.end_interval();
    lane.malloc(20);
    last_steps(process, &mut lane);
    bench.reap(0, Exit::Signal(9));
    let recording = bench.finish();
    assert_eq!(recording.allocated(), [(0, 10), (1, 20 + more_bytes)]);
    assert_eq!((recording.exits(), recording.warnings()), (vec![Exit::Signal(9)], vec![]));
}

#[test]
fn between_two_calls() {
    assert_killed_after(|_, _| (), 0);
}

#[test]
fn in_a_call() {
    let last_steps = |_, lane: &mut Lane| {
        lane.enter();
        lane.heap_slot(0, EMPTY_SITE, 300).allocated(300);
    };
    assert_killed_after(last_steps, 300);
}

#[test]
fn between_a_count_and_its_bytes() {
    assert_killed_after(|_, lane| lane.heap_slot(0, EMPTY_SITE, 300).add(word::ALLOCATIONS, 1), 0);
}

#[test]
fn before_a_slot_is_published() {
    let slot = Slot::Heap(Heap { allocations: 1, allocated_bytes: 8, ..Heap::default() });
    assert_killed_after(|_, lane| _ = lane.slots.put(&slot.encode()), 0);
}

#[test]
fn between_counting_a_turn_and_opening_it() {
    assert_killed_after(|process, _| _ = process.header.turns.fetch_add(1, Relaxed), 0);
}

#[test]
fn half_way_through_a_note() {
    let last_steps = |_, lane: &mut Lane| {
        lane.notes.put(&words_of(Note::Module { key: 0, path: b"/a/path/of/several/words" })[..3]);
        lane.notes.publish();
    };
    assert_killed_after(last_steps, 0);
}

#[test]
fn with_a_new_thread_that_has_made_no_call() {
    assert_killed_after(|process, _| _ = process.thread(1), 0);
}

#[test]
fn while_its_epoch_is_closed_and_unread() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    bench.close_epoch();
    lane.malloc(200);
    bench.bury(0, 0);
    bench.collect();
    let recording = bench.finish();
    assert_eq!((recording.allocated(), recording.exits()), (vec![(0, 210)], vec![Exit::Unknown]));
}

#[test]
fn in_a_call_that_was_read_as_it_was() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    let slot = lane.malloc(10);
    lane.enter();
    bench.end_interval();
    slot.allocated(12);
    bench.bury(0, 0);
    assert_eq!(bench.finish().allocated(), [(0, 10), (1, 12)]);
}

#[test]
fn in_its_exit_handlers() {
    let (mut bench, process) = Bench::new();
    process.begin_exit(3);
    bench.reap(0, Exit::Signal(11));
    assert_eq!(bench.finish().exits(), [Exit::Signal(11)]);
}
