//! Marks on the charts, the keys that go from one to the next, and what changed between them.

use heaplapse_analysis::Recording;
use heaplapse_analysis::testing::Builder;
use heaplapse_format::extras::{Cut, Mark, Time};
use heaplapse_format::{Record, Writer};

use super::{FULL, Viewer, fixtures};
use crate::Options;

/// Loads for `loading` intervals and serves for ten. Marks end both, 40 ms early, and five more follow.
fn marked(loading: u64) -> Recording {
    let mut run = Builder::new("server");
    let [load, serve] = ["load@a.c:1 < main@a.c:9", "serve@a.c:2 < main@a.c:9"].map(|stack| run.stack(stack));
    (0..loading).for_each(|_| _ = run.alloc(Builder::MAIN, load, 1, 1 << 20).tick());
    (0..10)
        .for_each(|_| _ = run.alloc(Builder::MAIN, serve, 3, 1024).free(Builder::MAIN, load, 1, 1024).tick());
    (0..5).for_each(|_| _ = run.alloc(Builder::MAIN, load, 1, 100).tick());
    let ((header, records), mut bytes) = (run.records(), Vec::new());
    let mut writer = Writer::new(&mut bytes, &header).unwrap();
    for (name, boundary) in [("loaded", loading), ("served", loading + 10)] {
        let planned_ns = boundary * header.interval_ns;
        writer.add_extra(Cut::new(Time(planned_ns - 40_000_000), Time(planned_ns))).unwrap();
        writer.add_extra(Mark::new(Time(planned_ns - 40_000_000), name.into(), None)).unwrap();
    }
    records.into_iter().try_for_each(|record: Record| writer.add(record)).unwrap();
    Recording::from_bytes(bytes).unwrap()
}

#[test]
fn one_key_selects_from_mark_to_mark_and_shows_what_changed() {
    let mut viewer = Viewer::new(marked(10), (120, 40));
    viewer.shows(&["┊loaded", "┊served"]).shows(&["◆"]).shows(&["b B marks"]).lacks("CHANGE");
    viewer.keys("b").shows(&["960ms–1.96s", "loaded → served"]);
    viewer.shows(&["▶", "+30.0 KiB", "serve"]).shows(&["-10.0 KiB", "load"]);
    viewer.keys("2").shows(&["all  30.0 KiB", "other stacks shrank by 10.0 KiB"]);
    viewer.keys("1b").shows(&["1.96s–end", "after served"]).shows(&["▶", "+500 B", "load"]);
    viewer.keys("b").shows(&["0s–960ms", "before loaded"]);
    viewer.keys("BB").shows(&["loaded → served"]);
    viewer.keys("x$b").shows(&["after served"]);

    let mut unmarked = Viewer::new(fixtures::server(), (120, 40));
    unmarked.lacks("b B marks").keys("b").shows(&["There are no marks"]);
}

#[test]
fn a_diff_takes_each_recordings_own_marks() {
    let options = Options { base: Some(marked(3)), ..Options::default() };
    let mut viewer = Viewer::with(marked(10), options, FULL, (120, 40));
    let scope = viewer.keys("b").app.state.scope();
    let diff = viewer.app.data.diff(&scope).unwrap();
    let allocations = diff.as_ref().as_ref().unwrap().sites.iter().map(|site| site.counters.old.allocations);
    assert_eq!(allocations.sum::<u64>(), 30);
}
