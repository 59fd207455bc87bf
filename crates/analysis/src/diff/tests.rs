use heaplapse_format::{IoKind, Mode};

use super::*;
use crate::testing::Builder;

const MAIN: heaplapse_format::ThreadId = Builder::MAIN;

/// A run of the program at `path`, whose sites each leave some blocks of 100 bytes.
fn run(path: &str, sites: &[(&str, u64)]) -> Builder {
    let mut run = Builder::new(path);
    for (frames, count) in sites {
        let stack = run.stack(&format!("{path}!{}", frames.replace(" < ", &format!(" < {path}!"))));
        run.alloc(MAIN, stack, *count, 100);
    }
    run
}

fn diff(old: &Recording, new: &Recording) -> Diff {
    let all = Scope::default();
    Diff::new(Sides { old, new }, Sides { old: &all, new: &all }).unwrap()
}

/// The innermost function and the old and new allocations of each changed site.
fn changes(old: Builder, new: Builder) -> Vec<(String, u64, u64)> {
    let recordings = Sides { old: &old.build(), new: &new.build() };
    let describe = |site: &SiteChange| {
        let (recording, stack) = site.stack(recordings);
        let name = recording.frames(stack).next().unwrap().name().into_owned();
        (name, site.counters.old.allocations, site.counters.new.allocations)
    };
    diff(recordings.old, recordings.new).changed_sites().iter().map(describe).collect()
}

#[test]
fn only_real_changes_show_after_a_rebuild_largest_first() {
    let old = run(
        "/a/old",
        &[("f.isra.0@/a/x.c:5 < main@/a/x.c:9", 3), ("g@/a/x.c:7 < main@/a/x.c:10", 4), ("gone < main", 1)],
    );
    let new = run(
        "/b/new",
        &[("added < main", 2), ("g@/b/x.c:5 < main@/b/x.c:9", 40), ("f@/b/x.c:15 < main@/b/x.c:19", 3)],
    );
    assert_eq!(changes(old, new), [("g".into(), 4, 40), ("added".into(), 0, 2), ("gone".into(), 1, 0)]);
}

#[test]
fn a_later_free_changes_the_peak_alone() {
    let overlapping = |overlap: bool, threads: bool, size: u64| {
        let mut run = Builder::new("app");
        let (first, second) = (run.stack("first"), run.stack("second"));
        let other = if threads { run.thread(MAIN, "other") } else { MAIN };
        run.alloc(MAIN, first, 1, size);
        if overlap {
            run.alloc(other, second, 1, 2 * size).free(MAIN, first, 1, size);
        } else {
            run.free(MAIN, first, 1, size).alloc(other, second, 1, 2 * size);
        }
        run
    };
    let changed =
        |threads, size| changes(overlapping(false, threads, size), overlapping(true, threads, size));
    assert_eq!(changed(false, 100), [("first".into(), 1, 1)]);
    assert_eq!(changed(true, 100), [], "scheduling explains as much");
    assert_eq!(changed(true, 1 << 20), [("first".into(), 1, 1)]);
}

#[test]
fn different_modes_compare_what_they_share() {
    let mut old = Builder::new("app");
    (old.header.mode, old.header.measured.io) = (Mode::Sizes, false);
    let stack = old.stack("f");
    old.alloc(MAIN, stack, 1, 100);
    let diff = diff(&old.build(), &run("app", &[("f", 3)]).build());
    assert_eq!(diff.total(Metric::Allocations), Sides { old: Some(1.0), new: Some(3.0) });
    assert_eq!(diff.histogram[0].allocations, Sides { old: 1, new: 3 });
    assert_eq!((diff.sites.len(), diff.io, diff.notes.len()), (0, None, 2));
    assert!(diff.notes[0].contains("old recording was made with --mode sizes"), "{:?}", diff.notes);

    let check = |rule: &str| diff.check(&rule.parse().unwrap()).map(|verdict| verdict.broken);
    assert_eq!((check("allocations>+100%"), check("read>0")), (Ok(true), Ok(false)));
    assert_eq!(check("read>+1").unwrap_err().to_string(), "the old recording did not measure read");
}

#[test]
fn a_recording_that_was_cut_short_never_passes() {
    let (header, mut records) = run("app", &[("f", 3)]).records();
    records.pop();
    let diff = diff(&run("app", &[("f", 1)]).build(), &Recording::from_records(&header, records).unwrap());
    assert!(diff.check(&"allocations>+1".parse().unwrap()).unwrap().broken);
    assert!(diff.check(&"allocations>+5".parse().unwrap()).is_err());
}

#[test]
fn threads_processes_and_files_match_by_name() {
    let build = |program: &str, workers: u64| {
        let mut run = Builder::new(program);
        let stack = run.stack("f");
        for _ in 0..workers {
            let worker = run.thread(MAIN, "worker");
            run.alloc(worker, stack, 5, 10).read(worker, IoKind::File, "/data", 1, 7);
        }
        run.spawn("/bin/gzip -9", |_| {});
        run.build()
    };
    let diff = diff(&build("./app-old", 2), &build("./app-new", 3));
    let names = |tasks: &[TaskChange]| tasks.iter().map(|task| task.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(&diff.processes), ["app-new", "gzip"]);
    assert_eq!(names(&diff.threads), ["worker", "app-new", "gzip"]);
    let workers = diff.threads[0].totals.map(|totals| (totals.count, totals.allocations));
    assert_eq!(workers, Sides { old: (2, Some(10)), new: (3, Some(15)) });
    assert_eq!(diff.endpoints[0].traffic.map(|traffic| traffic.read), Sides { old: 14, new: 21 });
}

#[test]
fn a_function_is_itself_inlined_or_not_and_overloads_stay_apart() {
    let old =
        run("/old", &[("load@x.cc:5 < main", 3), ("f(int)@x.cc:1 < main", 1), ("f(char)@x.cc:1 < main", 2)]);
    let new = run(
        "/new",
        &[("load(int)@x.cc:5 < main", 9), ("f(int)@x.cc:1 < main", 2), ("f(char)@x.cc:1 < main", 1)],
    );
    let mut changes = changes(old, new);
    changes.sort();
    assert_eq!(changes, [("f(char)".into(), 2, 1), ("f(int)".into(), 1, 2), ("load(int)".into(), 3, 9)]);
}

#[test]
fn a_line_is_not_both_gone_and_new() {
    let old = run("/old", &[("load@/a/x.cc:5 < first", 3), ("load@/a/x.cc:6 < first", 1)]).build();
    let new = run("/new", &[("load(int)@/b/x.cc:5 < second", 9)]).build();
    let diff = diff(&old, &new);
    let groups = diff.changed_groups(Sides { old: &old, new: &new }, &crate::Folding::default());
    let counts: Vec<_> = groups.iter().map(|group| group.counters.map(|side| side.allocations)).collect();
    assert_eq!(counts, [Sides { old: 3, new: 9 }, Sides { old: 1, new: 0 }]);
}

#[test]
fn a_line_that_moved_has_its_unchanged_and_its_gone_callers() {
    let old = run("/old", &[("load@x.cc:5 < first", 3), ("load@x.cc:5 < second", 4)]).build();
    let new = run("/new", &[("load@x.cc:8 < first", 3)]).build();
    let (diff, folding) = (diff(&old, &new), crate::Folding::default());
    let recordings = Sides { old: &old, new: &new };
    let [line] = &diff.changed_groups(recordings, &folding)[..] else { panic!() };
    assert_eq!(line.counters.map(|side| side.allocations), Sides { old: 7, new: 3 });
    let [caller] = &line.changed_callers(recordings, &folding, 1)[..] else { panic!() };
    assert_eq!((caller.frames[0].function, caller.counters.old.allocations), (Some("second"), 4));
}

fn check(old: &Recording, new: &Recording, rule: &str) -> Result<bool, String> {
    let verdict = diff(old, new).check(&rule.parse().unwrap());
    verdict.map(|verdict| verdict.broken).map_err(|error| error.to_string())
}

#[test]
fn a_run_that_newly_fails_never_passes() {
    let ending = |exit| {
        let (header, mut records) = run("app", &[("f", 3)]).records();
        if let Some(heaplapse_format::Record::End(end)) = records.last_mut() {
            end.exit = exit;
        }
        Recording::from_records(&header, records).unwrap()
    };
    let good = ending(Exit::Code(0));
    for bad in [Exit::Code(1), Exit::Signal(9), Exit::StillRunning].map(ending) {
        assert!(check(&good, &bad, "allocations>+1").unwrap_err().contains("did not end as the old"));
        assert_eq!(check(&good, &bad, "allocations>1"), Ok(true));
        assert_eq!(check(&bad, &bad, "allocations>+1"), Ok(false));
    }
}

#[test]
fn a_heap_that_is_newly_unseen_never_passes() {
    let [seen, unseen] = [true, false].map(|heap_seen| {
        let mut run = run("sh", &[("f", 3)]);
        run.spawn("./tool", |process| process.heap_seen = heap_seen);
        run.build()
    });
    assert!(check(&seen, &unseen, "peak_bytes>+10%").unwrap_err().ends_with("the heap of tool"));
    assert_eq!(check(&seen, &unseen, "read>+0"), Ok(false));
    assert_eq!(check(&unseen, &unseen, "peak_bytes>+10%"), Ok(false));
}
