//! The program can write anything anywhere in its shared memory.

use std::sync::atomic::Ordering::Relaxed;

use heaplapse_format::Exit;
use heaplapse_shm::layout::BLOCK_WORDS;
use heaplapse_shm::note::Note;
use heaplapse_shm::slot::{FIRST_SITE, Io, MAX_SITES, Slot, word};

use super::bench::{Bench, FIRST_KEY, arrival, hello};
use super::recorder::{Lane, Process, SEGMENT_BYTES};
use crate::tree::arrival::Message;

/// The interval before `damage` must stay, with nothing of the one that has it, and a warning.
#[track_caller]
fn assert_noticed(damage: impl FnOnce(Process, &mut Lane)) {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    bench.end_interval();
    lane.malloc(200);
    damage(process, &mut lane);
    bench.end_interval();
    bench.reap(0, Exit::Code(0));
    let recording = bench.finish();
    assert_eq!((recording.allocated(), recording.warnings()), (vec![(0, 10)], vec!["damaged"]));
}

#[test]
fn lanes_in_a_loop() {
    assert_noticed(|process, _| {
        let (first, second) = (process.thread(1), process.thread(2));
        first.shared.next.store(second.offset, Relaxed);
    });
}

#[test]
fn a_list_of_lanes_that_has_lost_its_start() {
    assert_noticed(|process, _| process.header.lanes.store(0, Relaxed));
}

#[test]
fn a_lane_beyond_the_segment() {
    assert_noticed(|process, _| process.header.lanes.store(1 << 40, Relaxed));
}

#[test]
fn a_lane_that_is_not_aligned() {
    assert_noticed(|process, lane| process.header.lanes.store(lane.offset + 8, Relaxed));
}

#[test]
fn a_block_that_is_more_than_full() {
    assert_noticed(|_, lane| lane.slots.blocks[0].0.used.store(BLOCK_WORDS as u64 + 8, Relaxed));
}

#[test]
fn a_block_that_has_shrunk() {
    assert_noticed(|_, lane| lane.slots.blocks[0].0.used.store(0, Relaxed));
}

#[test]
fn blocks_in_a_loop() {
    assert_noticed(|_, lane| lane.slots.blocks[0].0.next.store(lane.slots.blocks[0].1, Relaxed));
}

#[test]
fn a_slot_of_no_kind() {
    assert_noticed(|_, lane| lane.malloc(1).0[0].store(0xee, Relaxed));
}

#[test]
fn bytes_that_do_not_fit_their_count() {
    assert_noticed(|_, lane| lane.malloc(1).add(word::ALLOCATED_BYTES, 1 << 30));
}

#[test]
fn temporaries_that_freed_no_bytes() {
    assert_noticed(|_, lane| lane.malloc(100).add(word::TEMPORARY, 5));
}

#[test]
fn a_site_that_was_never_defined() {
    assert_noticed(|_, lane| _ = lane.malloc_at(FIRST_SITE, 1));
}

#[test]
fn a_thread_that_never_started() {
    assert_noticed(|_, lane| lane.free(7, 1));
}

#[test]
fn a_thread_with_an_absurd_number() {
    assert_noticed(|_, lane| lane.start_thread(u32::MAX));
}

#[test]
fn a_note_of_no_kind() {
    assert_noticed(|_, lane| {
        lane.notes.put(&[0xee]);
        lane.notes.publish();
    });
}

#[test]
fn a_note_that_belongs_on_the_socket() {
    assert_noticed(|_, lane| lane.note(Note::ExecFailed {}));
}

#[test]
fn definitions_that_refer_to_nothing() {
    assert_noticed(|_, lane| lane.note(Note::Frame { module: 0, address: 1 }));
    assert_noticed(|_, lane| lane.define_site(FIRST_SITE, 0, &[0]));
    assert_noticed(|_, lane| lane.define_site(FIRST_SITE, 1, &[]));
    assert_noticed(|_, lane| lane.define_site(MAX_SITES, 0, &[]));
}

#[test]
fn a_counter_that_falls_after_it_was_reported() {
    let (mut bench, process) = Bench::new();
    let slot = process.thread(0).call(Slot::Io(Io { written: 5, write_calls: 1, ..Io::default() }));
    bench.end_interval();
    slot.0[word::WRITTEN].store(4, Relaxed);
    let recording = bench.finish();
    assert_eq!((recording.interval(1).io.len(), recording.warnings()), (0, vec!["damaged"]));
}

#[test]
fn turns_that_were_wiped_before_they_were_read() {
    let (mut bench, process) = Bench::new();
    process.thread(0).malloc(10);
    process.header.lanes.store(0, Relaxed);
    bench.reap(0, Exit::Code(0));
    assert_eq!(bench.finish().warnings(), ["damaged"]);
}

#[test]
fn guests_in_a_loop() {
    let (bench, process) = Bench::new();
    let guest = process.guest(2, FIRST_KEY);
    guest.header.guest.next.store(process.segment.guests.load(Relaxed), Relaxed);
    let recording = bench.finish();
    assert_eq!((recording.exits().len(), recording.warnings()), (1, vec!["limit"]));
}

#[test]
fn damage_to_one_process_spares_the_others() {
    let (mut bench, first) = Bench::new();
    let second = bench.start(1, "second", 2, 0);
    first.thread(0).malloc_at(FIRST_SITE, 1);
    second.thread(0).malloc(200);
    bench.end_interval();
    let recording = bench.finish();
    assert_eq!((recording.allocated(), recording.warnings()), (vec![(0, 200)], vec!["damaged"]));
}

#[test]
fn a_segment_too_large_to_map_is_no_damage_and_is_told_to_stop() {
    let (mut bench, process) = (Bench::empty(), Process::new());
    bench.hear(Message::Started(arrival(0, "first", hello(FIRST_KEY, 0, Some(process.area(4096))))));
    process.thread(0).malloc(10);
    bench.end_interval();
    assert_eq!(process.segment.detached.load(Relaxed), 1);
    assert_eq!(bench.finish().warnings(), ["limit"]);
}

#[test]
fn any_word_may_hold_anything() {
    for seed in 0..400 {
        let (mut random, (mut bench, process)) = (fastrand::Rng::with_seed(seed), Bench::new());
        let mut lanes = [process.thread(0), process.thread(1)];
        lanes[0].malloc(10);
        bench.end_interval();
        lanes[1].define_frames(3);
        lanes[1].define_site(FIRST_SITE, 0, &[0, 1, 2]);
        lanes[0].malloc_at(FIRST_SITE, 200);
        lanes[1].free(0, 10);
        lanes[1].call(Slot::Io(Io { read: 5, read_calls: 1, ..Io::default() }));
        let words = &process.view.0[..process.used() as usize / 8];
        // Zeros are mostly room that is not in use. The headers come first.
        let targets: Vec<_> =
            words.iter().enumerate().filter(|(at, word)| *at < 64 || word.load(Relaxed) != 0).collect();
        for _ in 0..random.usize(1..4) {
            let values = [
                0,
                u64::MAX,
                random.u64(..),
                random.u64(..300),
                random.u64(..SEGMENT_BYTES as u64 / 1024) * 64,
            ];
            targets[random.usize(..targets.len())].1.store(values[random.usize(..values.len())], Relaxed);
        }
        bench.end_interval();
        bench.reap(0, Exit::Code(0));
        assert_eq!(bench.finish().allocated()[0], (0, 10), "seed {seed}");
    }
}
