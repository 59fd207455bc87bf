//! Epochs, turns and busy lanes.

use std::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::layout::{BLOCK_WORDS, NOTICE};
use heaplapse_shm::slot::{EMPTY_SITE, SLOT_WORDS, word};

use super::bench::{Bench, all};
use super::recorder::Counters;

const SLOTS_IN_BLOCK: usize = BLOCK_WORDS / SLOT_WORDS;

#[test]
fn each_epoch_counts_in_its_own_interval() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    lane.malloc(20);
    bench.end_interval();
    bench.end_interval();
    lane.malloc(400);
    bench.end_interval();
    assert_eq!(bench.finish().allocated(), [(0, 30), (2, 400)]);
}

#[test]
fn an_idle_process_keeps_its_epoch() {
    let (mut bench, process) = Bench::new();
    process.thread(0).malloc(10);
    bench.end_interval();
    assert_eq!((bench.close_epoch(), process.epoch()), (false, 2));
}

#[test]
fn a_turn_that_begins_after_the_close_waits_for_the_next_interval() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    bench.close_epoch();
    lane.malloc(200);
    process.thread(1).malloc(3000);
    bench.collect();
    bench.end_interval();
    assert_eq!(bench.finish().allocated(), [(0, 10), (1, 3200)]);
}

#[test]
fn a_notice_begins_no_epoch() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    process.header.clock.fetch_add(NOTICE, Relaxed);
    bench.close_epoch();
    lane.malloc(200);
    bench.collect();
    assert_eq!(bench.finish().allocated(), [(0, 10), (1, 200)]);
}

#[test]
fn a_call_under_way_is_waited_for() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.enter();
    bench.close_epoch();
    assert!(!bench.has_settled());
    lane.heap_slot(0, EMPTY_SITE, 10).allocated(10);
    lane.leave();
    assert!(bench.has_settled());
    bench.collect();
    assert_eq!(bench.finish().allocated(), [(0, 10)]);
}

#[test]
fn a_call_of_the_new_epoch_is_not_waited_for() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    bench.close_epoch();
    lane.enter();
    assert!(bench.has_settled());
}

#[test]
fn a_lane_that_stays_busy_is_read_as_it_is_and_the_rest_later() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    let slot = lane.malloc(10);
    lane.enter();
    bench.end_interval();
    slot.allocated(12);
    lane.heap_slot(0, EMPTY_SITE, 100).allocated(100);
    lane.leave();
    bench.end_interval();
    assert!(!bench.close_epoch(), "nothing is left to look for");
    assert_eq!(bench.finish().allocated(), [(0, 10), (1, 112)]);
}

#[test]
fn a_thread_that_is_stopped_in_a_call_is_waited_for_once_and_counted_once() {
    let (mut bench, process) = Bench::new();
    let (mut stopped, mut other) = (process.thread(0), process.thread(1));
    stopped.malloc(10);
    stopped.enter();
    bench.end_interval();
    for _ in 0..2 {
        other.malloc(200);
        bench.close_epoch();
        assert!(bench.has_settled());
        bench.collect();
    }
    assert_eq!(bench.finish().allocated(), [(0, 10), (1, 200), (2, 200)]);
}

#[test]
fn a_call_that_is_read_between_two_stores_adds_up() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.enter();
    let slot = lane.heap_slot(0, EMPTY_SITE, 10);
    slot.add(word::ALLOCATIONS, 1);
    bench.end_interval();
    slot.add(word::ALLOCATED_BYTES, 10);
    lane.leave();
    bench.end_interval();
    let recording = bench.finish();
    let rows: Vec<_> =
        recording.heap_rows().iter().map(|row| (row.allocations, row.allocated_bytes)).collect();
    assert_eq!((rows, recording.warnings()), (vec![(1, 0), (0, 10)], vec![]));
}

/// The processor may hold the store of the mark back, while the call goes on in the old epoch.
#[test]
fn a_call_whose_busy_mark_was_never_seen_is_counted() {
    for has_next_call in [true, false] {
        let (mut bench, process) = Bench::new();
        let mut lane = process.thread(0);
        let slot = lane.malloc(10);
        bench.end_interval();
        slot.allocated(12);
        if has_next_call {
            lane.free(0, 10);
            bench.end_interval();
        }
        assert_eq!(bench.finish().allocated(), [(0, 10), (1, 12)]);
    }
}

#[test]
fn blocks_are_handed_back_only_once_their_turn_is_final() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    (0..3 * SLOTS_IN_BLOCK).for_each(|_| _ = lane.malloc(8));
    bench.end_interval();
    assert_eq!(lane.slots.log.released.load(Relaxed), 0);
    lane.malloc(1);
    bench.end_interval();
    assert_eq!(lane.slots.log.released.load(Relaxed), 3);
    // The writer may now use them for anything.
    lane.slots.blocks[..3]
        .iter()
        .flat_map(|(block, _)| &block.words)
        .for_each(|word| word.store(!0, Relaxed));
    let recording = bench.finish();
    assert_eq!(recording.allocated(), [(0, 8 * 3 * SLOTS_IN_BLOCK as u64), (1, 1)]);
    assert_eq!(recording.warnings(), [""; 0]);
}

#[test]
fn threads_that_share_a_lane_in_one_epoch_keep_their_own_counts() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    lane.start_thread(1);
    lane.malloc(200);
    lane.free(0, 10);
    bench.end_interval();
    let recording = bench.finish();
    let mut rows: Vec<_> =
        recording.heap_rows().iter().map(|row| (row.thread.0, row.allocated_bytes, row.frees)).collect();
    rows.sort_unstable();
    assert_eq!(rows, [(0, 10, 1), (1, 200, 0)]);
    let frees_made: Vec<_> =
        recording.interval(0).threads.iter().map(|row| (row.thread.0, row.frees)).collect();
    assert_eq!(frees_made, [(1, 1)]);
}

#[test]
fn a_peak_between_two_readings_is_found_with_who_held_it() {
    let (mut bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.malloc(10);
    lane.enter().add(word::MAX_LIVE, 1010);
    let spike = lane.malloc(1000);
    spike.add(word::PEAK_SEEN, 1010);
    spike.add(word::NET_AT_PEAK, 1000);
    spike.freed(1000);
    bench.end_interval();
    let recording = bench.finish();
    let interval = recording.interval(0);
    assert_eq!((interval.processes[0].max_live_bytes, interval.heap[0].peak_offset), (1010, 1000));
}

#[test]
fn any_order_of_calls_and_readings_gives_exact_totals() {
    for seed in 0..50 {
        let (mut random, (mut bench, process)) = (fastrand::Rng::with_seed(seed), Bench::new());
        let mut lanes: Vec<_> =
            (0..3).map(|number| (number, process.thread(number), None::<Counters>)).collect();
        let mut expected = 0;
        for _ in 0..300 {
            let (number, lane, call) = &mut lanes[random.usize(..3)];
            match (random.u8(..8), *call) {
                (0, _) => _ = bench.close_epoch(),
                (1, _) => bench.collect(),
                (choice, None) => {
                    lane.enter();
                    *call = Some(lane.heap_slot(*number, EMPTY_SITE, 16));
                    if choice == 2 {
                        // As if the mark were not visible yet.
                        lane.leave();
                    }
                }
                (_, Some(slot)) => {
                    slot.allocated(16);
                    *call = None;
                    lane.leave();
                    expected += 1;
                }
            }
        }
        let recording = bench.finish();
        let by_site: u64 = recording.heap_rows().iter().map(|row| row.allocations).sum();
        let by_size: u64 = all!(recording, SiteSizes).into_iter().flatten().map(|row| row.allocations).sum();
        assert_eq!((by_site, by_size, recording.warnings()), (expected, expected, vec![]), "seed {seed}");
    }
}
