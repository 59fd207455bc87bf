//! What keys and clicks do, checked against numbers worked out from the fixtures.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, MouseButton, MouseEventKind};
use heaplapse_analysis::Scope;
use heaplapse_analysis::testing::Builder;
use heaplapse_format::{Exit, Mode};

use super::{FULL, Viewer, fixtures};
use crate::update::Effect;
use crate::{Followed, Options};

fn server() -> Viewer {
    Viewer::new(fixtures::server(), (120, 40))
}

#[test]
fn the_first_screen_selects_what_grows_and_one_key_shows_its_line() {
    let mut viewer = Viewer::new(fixtures::server(), (80, 24));
    viewer.shows(&["▶", "+1.95M/s", "Cache::insert", "cache.cpp:5"]).shows(&["! growth", "Cache::insert"]);
    viewer.keys("\n").shows(&["▶ 5", "entry->body.resize(4096);"]).shows(&["serve", "server.cpp:41"]);
    let effect = viewer.send(Event::Key(KeyCode::Char('e').into()));
    assert!(matches!(&effect, Some(Effect::Edit(path, 5)) if path.ends_with("cache.cpp")), "{effect:?}");
    viewer.keys("\x1b").shows(&["GROWTH"]).keys("2").shows(&["[flame]", "top-down"]);
}

#[test]
fn a_brief_spike_tops_the_chart_at_every_zoom_and_keeps_its_owner() {
    let mut viewer = server();
    viewer.keys("p").shows(&["at 7.1s"]);
    for _ in 0..6 {
        viewer.shows(&["44.1M┤"]).shows(&["24.0 MiB", "dump_stats"]).keys("+");
    }
}

#[test]
fn the_table_histogram_and_io_follow_a_replay() {
    let mut viewer = server();
    viewer.keys(" ").app.state.clock.advance(Duration::from_millis(1950));
    // Twenty intervals of 50 blocks, and 64 from the warm-up.
    viewer.keys(" ").shows(&["at 2s"]).shows(&["4.16 MiB", "1064", "Cache::insert"]);
    viewer.keys("3").shows(&["2–4 KiB", "1064", "4.16 MiB"]);
    viewer.keys("4").shows(&["3.91 MiB", "tcp 127.0.0.1:51234"]);
}

#[test]
fn a_drag_selects_a_range_that_report_can_be_given() {
    let (mut viewer, left) = (Viewer::new(fixtures::server(), (147, 40)), MouseButton::Left);
    // The chart starts at column 8, and is 120 cells wide: one for each interval.
    viewer.mouse(MouseEventKind::Down(left), (8 + 49, 6)).mouse(MouseEventKind::Drag(left), (8 + 20, 6));
    viewer
        .mouse(MouseEventKind::Up(left), (8 + 20, 6))
        .shows(&["scope", "2s–5s"])
        .shows(&["1500", "Cache::insert"]);
    viewer
        .keys("/cache\ntworker\ni")
        .shows(&["report FILE --from 2s --to 5s --thread worker --filter"])
        .shows(&["'(?i)cache'"]);
    viewer.shows(&["allocated", "6,144,000 bytes"]).keys("\x1bx").shows(&["whole run", "all threads"]);
}

#[test]
fn a_filter_applies_as_typed_and_a_bad_or_empty_one_says_why() {
    let mut viewer = server();
    viewer.keys("/index").shows(&["load_index"]).lacks("dump_stats");
    viewer.keys("(\n").shows(&["filter index(", "unclosed group"]);
    viewer.keys("\x1b").shows(&["dump_stats"]);
    viewer.keys("/Nowhere\n").shows(&["no function, file or module matches Nowhere"]);
    viewer.keys("\x1b").shows(&["dump_stats"]);
}

#[test]
fn clicks_sort_select_and_open() {
    let mut viewer = server();
    viewer.click("TEMP").shows(&["▶", "json_parse"]).click("load_index").shows(&["▶", "load_index"]);
    viewer.click("load_index").shows(&["[tree]", "bottom-up"]);
    viewer.click("Threads").click("worker").click("worker").shows(&["scope", "pid 100", "thread 101 worker"]);
}

#[test]
fn frames_fold_until_asked_for_and_can_be_found() {
    let mut viewer = server();
    viewer.keys("2").lacks("xmalloc").keys("finsert\n").shows(&["Match 1 of 2; together 14.1 MiB"]);
    viewer.keys("\n").lacks("dump_stats").keys("\x1b\x1b").shows(&["dump_stats"]);
    viewer.keys("w").shows(&["xmalloc"]).keys("wM").shows(&["Arena::grow", "8.00 MiB"]);
}

#[test]
fn functions_lead_to_their_callers_and_callees() {
    let mut viewer = server();
    viewer.keys("2oofinsert\n").shows(&["▶", "14.1 MiB", "Cache::insert"]).shows(&["256 KiB", "warm_up"]);
    viewer
        .keys("\x1bh")
        .shows(&["▶", "13.9 MiB", "serve"])
        .shows(&["13.9 MiB  worker", "13.9 MiB  Cache::insert"]);
    viewer.keys("l").shows(&["▶", "Cache::insert"]).lacks("xmalloc").keys("w").shows(&["xmalloc"]);
    viewer.keys("ws").shows(&["▶", "24.0 MiB", "dump_stats"]);
}

#[test]
fn a_slow_rate_is_not_rounded_up() {
    let mut run = Builder::new("idler");
    let site = run.stack("main@a.c:1");
    run.alloc(Builder::MAIN, site, 1, 8);
    (0..100).for_each(|_| _ = run.tick());
    Viewer::new(run.build(), (80, 24)).shows(&["allocs", "mean", "<1/s"]);
}

#[test]
fn a_bucket_lists_its_sites() {
    server()
        .keys("3G\n")
        .shows(&["▶", "24.0 MiB", "dump_stats"])
        .keys("\n")
        .shows(&["stats.cpp:58"])
        .keys("\x1b")
        .shows(&["16–32 MiB"]);
}

#[test]
fn the_worker_that_stands_out_leads_to_its_site() {
    let mut viewer = Viewer::new(fixtures::job(), (100, 30));
    viewer.keys("5").shows(&["▶", "rank 2", "*24.0M"]).keys("\n1").shows(&["scope", "host node1", "rank=2"]);
    viewer.shows(&["▶", "20.0 MiB", "exchange"]);
}

#[test]
fn what_is_missing_is_explained_and_never_shown_as_zero() {
    Viewer::new(fixtures::empty(), (80, 24))
        .shows(&["Nothing is written yet"])
        .keys("6")
        .shows(&["--base OLD"]);
    Viewer::new(fixtures::server(), (30, 8)).shows(&["50x14"]);
    let mut counts = fixtures::server_in(Mode::Counts, 9);
    counts.header.measured.io = false;
    let mut viewer = Viewer::new(counts.build(), (80, 24));
    for (key, reason) in [
        ("1", "--mode counts"),
        ("2", "--mode counts"),
        ("3", "--mode counts"),
        ("4", "--no-io"),
        ("5", "n/a"),
    ] {
        viewer.keys(key).shows(&[reason]);
    }
    let options = Options { scope: Scope { pid: Some(101), ..Scope::default() }, ..Options::default() };
    let mut viewer = Viewer::with(fixtures::unseen(), options, FULL, (80, 24));
    viewer.shows(&["heap not seen"]).shows(&["heap", "n/a"]).shows(&["warning", "statically linked"]);
}

#[test]
fn following_keeps_the_selection_and_ends_with_the_recording() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("live.lapse");
    let mut run = Builder::new("server");
    let (first, second) = (run.stack("first@a.c:1"), run.stack("second@a.c:2"));
    run.alloc(Builder::MAIN, first, 1, 900).alloc(Builder::MAIN, second, 1, 100).tick();
    run.alloc(Builder::MAIN, second, 1, 5000).tick();
    let (header, records) = run.records();
    let mut writer = heaplapse_format::Writer::new(std::fs::File::create(&path).unwrap(), &header).unwrap();
    let mut steps = records.split_inclusive(|record| matches!(record, heaplapse_format::Record::Interval(_)));
    let mut write = || {
        steps.next().unwrap().iter().for_each(|record| writer.add(record.clone()).unwrap());
        writer.flush().unwrap();
    };
    write();
    let mut viewer = Viewer::new(heaplapse_analysis::Recording::open(&path).unwrap(), (80, 24));
    assert!(!viewer.keys("j").shows(&["unfinished"]).app.follow());
    write();
    assert!(viewer.app.follow());
    viewer.shows(&["● live"]).shows(&["▶", "4.98 KiB", "second"]).lacks("warning");
    assert!(!viewer.app.follow());
    viewer.app.last_grew = Some(Instant::now() - Duration::from_secs(12));
    assert!(viewer.app.follow());
    viewer.shows(&["no news for 1"]).shows(&["warning", "cut short"]).lacks("● live");
    write();
    assert!(viewer.app.follow());
    viewer.shows(&["exit 0"]);
}

#[test]
fn a_live_view_selects_what_grows_until_the_user_chooses() {
    let live = || {
        let follower = Box::new(|recording: &mut _| {
            *recording = fixtures::server();
            Ok(Followed::Replaced)
        });
        let options = Options { follower: Some(follower), ..Options::default() };
        Viewer::with(fixtures::empty(), options, FULL, (80, 24))
    };
    let mut viewer = live();
    viewer.shows(&["Nothing is written yet"]).lacks("not seen").keys("3").app.follow();
    viewer.shows(&["SIZE"]).keys("1").shows(&["▼GROWTH"]).shows(&["▶", "Cache::insert"]);
    viewer.click("load_index").app.follow();
    viewer.shows(&["▶", "load_index"]);
    let mut viewer = live();
    viewer.keys("s").app.follow();
    viewer.lacks("▼GROWTH");
}

#[test]
fn a_peak_at_intervals_ends_says_so_and_leads_to_the_spike() {
    let mut viewer = Viewer::new(fixtures::server(), (80, 24));
    viewer.lacks("intervals' ends").keys("phhvllllv").shows(&["peak 2", "(at intervals' ends)"]);
    for tab in ["2", "1"] {
        viewer
            .keys(tab)
            .shows(&["44.1 MiB between intervals' ends", "x clears the scope and shows who held it."]);
    }
    viewer.keys("i").shows(&["peak", "bytes) (at intervals' ends)"]).keys("\x1b");
    viewer.keys("x").lacks("intervals' ends").shows(&["24.0 MiB", "dump_stats"]);
    viewer.keys("/cache\n").shows(&["peak", "(at intervals' ends)"]).lacks("between intervals");
}

#[test]
fn a_lesser_spike_promises_no_owner() {
    let mut run = Builder::new("app");
    let site = run.stack("main@a.c:1");
    run.churn(Builder::MAIN, site, 1, 9 << 20).tick().churn(Builder::MAIN, site, 1, 5 << 20).tick().tick();
    let mut viewer = Viewer::new(run.build(), (80, 24));
    viewer.keys("0lvlv").shows(&["5.00 MiB between intervals' ends", "not recorded"]);
}

#[test]
fn a_zoomed_legend_is_all_about_what_is_in_view() {
    let mut viewer = server();
    viewer.keys("0++").app.state.clock.cursor = None;
    // Thirty intervals of 50 blocks, 64 from the warm-up, and the index.
    viewer.shows(&["highest in view"]).shows(&["site", "6.11 MiB"]).shows(&["heap", "12.1 MiB"]);
}

#[test]
fn a_sum_of_peaks_is_labelled_and_a_pids_images_stay_together() {
    let mut run = Builder::new("sh");
    let site = run.stack("main@a.c:1");
    let forks = [("left", 7), ("right", 8)].map(|(name, pid)| (run.spawn(name, |fork| fork.pid = pid), pid));
    for ((fork, pid), name) in forks.into_iter().zip(["sort", "uniq"]) {
        let parent = Some(run.tick().exit(fork, Exit::Exec).process_of(fork));
        let image = run.spawn(name, |image| (image.pid, image.parent) = (pid, parent));
        run.alloc(image, site, 1, 1 << 20).tick().free(image, site, 1, 1 << 20);
    }
    let mut viewer = Viewer::new(run.build(), (80, 24));
    viewer.keys("2").shows(&["peak 1.00 MiB"]).shows(&["all  2.00 MiB", "each process at its own peak"]);
    viewer.keys("o").shows(&["each process at its own peak"]).keys("mm").lacks("own peak");
    let screen = viewer.keys("5").shows(&["BYTES", "PEAK"]).screen();
    assert!(["left", "sort", "right", "uniq"].map(|name| screen.find(name).unwrap()).is_sorted(), "{screen}");
    server().keys("tworker\n2").shows(&["all  23"]).lacks("own peak");
}

#[test]
fn labels_stand_on_their_own() {
    let run = || {
        let mut run = Builder::new("app");
        let site = run.stack("main@a.c:1");
        run.alloc(Builder::MAIN, site, 1, 8).tick();
        run.build()
    };
    Viewer::new(run(), (80, 24)).shows(&["1 allocation"]).keys("2mm").lacks("1 allocations");
    server().keys("2?").shows(&[", .", "move the cursor"]);
    server().keys("\n").shows(&["src/tests/sources/cache.cpp:5"]);

    let mut warned = fixtures::server_in(Mode::Stacks, 50);
    (0..8).for_each(|number| _ = warned.warn("limit", &format!("limit {number}")));
    let options = Options { base: Some(run()), ..Options::default() };
    Viewer::with(warned.build(), options, FULL, (80, 24)).shows(&["6 Diff", "! 1 finding, 8 more"]);
}

#[test]
fn what_is_live_is_at_exit_only_where_the_whole_run_was_seen() {
    server().shows(&["AT EXIT"]).keys("0").shows(&["LIVE"]);
    let mut partial = fixtures::server_in(Mode::Stacks, 50);
    partial.warn(heaplapse_format::WarningKind::Damaged.name(), "a part of the job was cut short");
    Viewer::new(partial.build(), (120, 40)).shows(&["LIVE"]).lacks("AT EXIT").keys("2m").lacks("at exit");
}

#[test]
fn a_file_that_turns_out_to_be_damaged_is_not_called_live() {
    let follower = Box::new(|recording: &mut _| {
        let (header, records) = fixtures::server_in(Mode::Stacks, 50).records();
        let mut bytes = heaplapse_format::to_bytes(&header, records).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        *recording = heaplapse_analysis::Recording::from_bytes(bytes).unwrap();
        Ok(Followed::Replaced)
    });
    let options = Options { follower: Some(follower), ..Options::default() };
    let mut viewer = Viewer::with(fixtures::server(), options, FULL, (80, 24));
    assert!(viewer.app.follow());
    viewer.shows(&["server", "damaged"]).lacks("● live");
}
