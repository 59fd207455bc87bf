//! Definitions, and the slots that refer to them.

use std::sync::atomic::Ordering::Relaxed;

use heaplapse_format::IoKind;
use heaplapse_shm::counters::{ThreadCounters, Transfers};
use heaplapse_shm::layout::flag;
use heaplapse_shm::note::{CUT_FRAME, FIRST_FRAME, Note};
use heaplapse_shm::slot::{FIRST_SITE, Io, MERGED_SITE, Mapping, Slot, Usage};

use super::bench::{Bench, Recording, all};
use super::recorder::{FIRST_TID, words_of};

fn stacks(recording: &Recording) -> Vec<(u64, String)> {
    let rows = recording.heap_rows();
    let mut stacks: Vec<_> =
        rows.iter().map(|row| (row.allocated_bytes, recording.stack(row.stack).join(" "))).collect();
    stacks.sort();
    stacks
}

fn written(endpoint: u32, bytes: u64) -> Slot {
    Slot::Io(Io { endpoint, in_kernel_counters: true, written: bytes, write_calls: 1, ..Io::default() })
}

fn file(endpoint: u64, path: &[u8]) -> Note<'_> {
    Note::FileEndpoint { endpoint, descriptor: 3, mode: libc::S_IFREG.into(), inode: 1, path }
}

#[test]
fn a_site_keeps_the_outer_frames_of_the_one_before() {
    let (bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.define_frames(5);
    lane.define_site(FIRST_SITE, 0, &[0, 1, 2]);
    lane.define_site(FIRST_SITE + 1, 2, &[3, 4]);
    lane.malloc_at(FIRST_SITE, 1);
    lane.malloc_at(FIRST_SITE + 1, 2);
    assert_eq!(stacks(&bench.finish()), [(1, "0 1 2".into()), (2, "0 1 3 4".into())]);
}

#[test]
fn a_slot_may_refer_to_a_note_of_a_later_lane() {
    let (mut bench, process) = Bench::new();
    let (mut first, mut second) = (process.thread(0), process.thread(1));
    second.define_frames(1);
    second.define_site(FIRST_SITE, 0, &[0]);
    first.malloc_at(FIRST_SITE, 7);
    first.free(1, 8);
    bench.end_interval();
    let recording = bench.finish();
    assert_eq!((stacks(&recording), recording.warnings()), (vec![(0, "".into()), (7, "0".into())], vec![]));
}

#[test]
fn processes_share_their_stacks() {
    let (mut bench, first) = Bench::new();
    for process in [first, bench.start(1, "second", 2, 0)] {
        let mut lane = process.thread(0);
        lane.define_frames(2);
        lane.define_site(FIRST_SITE, 0, &[0, 1]);
        lane.malloc_at(FIRST_SITE, 7);
    }
    let recording = bench.finish();
    assert_eq!(
        (recording.heap_rows().len(), all!(recording, Stack).len(), all!(recording, Module).len()),
        (2, 2, 1)
    );
}

#[test]
fn a_note_may_span_blocks_and_readings() {
    let (mut bench, process) = Bench::new();
    let (mut lane, path) = (process.thread(0), "/long".repeat(2000));
    let words = words_of(file(1, path.as_bytes()));
    for part in words.chunks(400) {
        lane.malloc(1);
        bench.end_interval();
        part.iter().for_each(|&word| _ = lane.notes.put(&[word]));
        lane.notes.publish();
    }
    lane.call(written(1, 5));
    let recording = bench.finish();
    assert_eq!((&all!(recording, Endpoint)[0].name, recording.warnings()), (&path, vec![]));
}

#[test]
fn a_cut_stack_is_warned_of_once_and_only_if_it_allocates() {
    for (allocations, warnings) in [(0, vec![]), (2, vec!["cut-stacks"])] {
        let (bench, process) = Bench::new();
        let mut lane = process.thread(0);
        lane.define_frames(1);
        let frames = [FIRST_FRAME, CUT_FRAME].map(u32::to_ne_bytes);
        lane.note(Note::Site { site: FIRST_SITE.into(), kept: 0, frames: frames.as_flattened() });
        (0..allocations).for_each(|_| _ = lane.malloc_at(FIRST_SITE, 7));
        assert_eq!(bench.finish().warnings(), warnings);
    }
}

#[test]
fn merged_stacks_keep_their_counts() {
    let (bench, process) = Bench::new();
    process.header.flags.store(flag::STACKS_MERGED, Relaxed);
    process.thread(0).malloc_at(MERGED_SITE, 7);
    let recording = bench.finish();
    assert_eq!((stacks(&recording), recording.warnings()), (vec![(7, "Merged".into())], vec!["limit"]));
}

#[test]
fn a_flag_is_warned_of_while_the_process_is_idle() {
    let (mut bench, process) = Bench::new();
    process.header.flags.store(flag::OUT_OF_MEMORY, Relaxed);
    bench.end_interval();
    process.header.flags.store(0, Relaxed);
    assert_eq!(bench.finish().warnings(), ["limit"]);
}

#[test]
fn blocks_of_a_thread_that_ended_long_ago_can_be_freed() {
    let (mut bench, process) = Bench::new();
    let (mut main, mut worker) = (process.thread(0), process.thread(1));
    worker.malloc(200);
    worker.note(Note::ThreadName { tid: FIRST_TID + 1, at_ns: 0, name: b"renamed" });
    worker.note(Note::ThreadEnd { thread: 1, at_ns: 0, name: b"renamed" });
    for _ in 0..10 {
        main.malloc(1);
        bench.end_interval();
    }
    main.free(1, 200);
    let recording = bench.finish();
    let freed: Vec<_> =
        recording.interval(10).heap.iter().map(|row| (row.thread.0, row.freed_bytes)).collect();
    assert_eq!(
        (freed, all!(recording, ThreadName).len(), all!(recording, ThreadEnd).len()),
        (vec![(1, 200)], 1, 1)
    );
}

#[test]
fn an_idle_lane_may_outlast_the_endpoints_of_its_last_turn() {
    let (mut bench, process) = Bench::new();
    let (mut idle, mut other) = (process.thread(0), process.thread(1));
    idle.note(file(1, b"/old"));
    idle.call(written(1, 5));
    other.note(file(2, b"/new"));
    for _ in 0..10 {
        other.call(written(2, 1));
        bench.end_interval();
    }
    let recording = bench.finish();
    assert_eq!(
        all!(recording, Endpoint).iter().map(|endpoint| &endpoint.name).collect::<Vec<_>>(),
        ["/old", "/new"]
    );
}

#[test]
fn what_the_kernel_counted_beyond_the_hooks_is_unattributed() {
    let (bench, process) = Bench::new();
    let mut lane = process.thread(0);
    lane.note(file(1, b"/log"));
    lane.call(written(1, 5));
    let io = Transfers { written: 105, write_calls: 3, ..Transfers::default() };
    lane.call(Slot::Usage(Usage {
        thread: 0,
        counters: ThreadCounters { cpu_ns: 9, io, ..Default::default() },
    }));
    let recording = bench.finish();
    let (endpoints, interval) = (all!(recording, Endpoint), recording.interval(0));
    let mut rows: Vec<_> = interval
        .io
        .iter()
        .map(|row| (endpoints[row.endpoint.index()].kind, row.written, row.write_calls))
        .collect();
    rows.sort();
    assert_eq!(
        (rows, interval.threads[0].cpu_ns),
        (vec![(IoKind::File, 5, 1), (IoKind::Unattributed, 100, 2)], 9)
    );
}

#[test]
fn mappings_go_by_their_sequence_and_are_applied_once() {
    let (mut bench, process) = Bench::new();
    let (mut first, mut second) = (process.thread(0), process.thread(1));
    let change = |sequence, site| {
        Slot::Mapping(Mapping { sequence, start: 4096, length: 4096, site, moved_from: 0, moved_at: 0 })
    };
    second.call(change(1, Some(0)));
    first.call(change(2, None));
    first.enter();
    bench.end_interval();
    bench.end_interval();
    let recording = bench.finish();
    let rows = all!(recording, Interval).into_iter().flat_map(|interval| &interval.mapped);
    assert_eq!(rows.map(|row| (row.allocated_bytes, row.freed_bytes)).collect::<Vec<_>>(), [(4096, 4096)]);
}
