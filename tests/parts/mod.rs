//! Memory in parts, on the programs of `scenes.c`, whose parts are known.

mod findings;
mod outputs;

use serde_json::Value;

use crate::support::{Folder, RECORDING, Report, Run, is_function, number, wait_until};

const MIB: u64 = 1 << 20;
const PARTS: [&str; 7] = ["heap", "allocator", "mappings", "files", "shared", "stacks", "other"];

fn scenes() -> Folder {
    let folder = Folder::new();
    folder.compile("scenes.c", include_str!("scenes.c"));
    folder
}

/// Lets a scene rest until the growing recording shows what `is_there` waits for.
fn record_until(folder: &Folder, command: &[&str], is_there: impl Fn(&Report) -> bool) -> Report {
    _ = std::fs::remove_file(folder.path("go"));
    _ = std::fs::remove_file(folder.path(RECORDING));
    let mut running = folder.recorder(&[], command).start();
    wait_until("the scene", || running.stdout().contains("ready"));
    let mut size = 0;
    wait_until("the recording to show it", || {
        let grown = folder.path(RECORDING).metadata().map_or(0, |file| file.len());
        std::mem::replace(&mut size, grown) != grown && is_there(&folder.report(&[RECORDING]))
    });
    folder.write("go", "");
    running.wait().success();
    folder.report(&[RECORDING])
}

/// Within 5%, or the 2 MiB that the C library may add.
fn is_near(bytes: &Value, mib: u64) -> bool {
    bytes.as_u64().is_some_and(|bytes| bytes.abs_diff(mib * MIB) <= (mib * MIB / 20).max(2 * MIB))
}

fn has_parts(memory: &Value, mib: [u64; 7]) -> bool {
    PARTS.into_iter().zip(mib).all(|(part, mib)| is_near(&memory[part], mib))
}

fn ends_with_parts(report: &Report, mib: [u64; 7]) -> bool {
    report.rows("timeline").last().is_some_and(|point| has_parts(&point["memory"], mib))
}

#[track_caller]
fn assert_parts_add_up(report: &Report) {
    let sum = |row: &Value| PARTS.iter().map(|part| number(&row["memory"], part)).sum::<u64>();
    for row in report.rows("processes").iter().chain([&report["totals"]]) {
        assert_eq!(sum(row), number(row, "max_memory_bytes"), "{row}");
    }
    let points = report.rows("timeline");
    points.iter().for_each(|point| assert_eq!(sum(point), number(point, "memory_bytes"), "{point}"));
    assert_eq!(points.iter().map(sum).max(), Some(report.total("max_memory_bytes")));
}

fn resident_at<'a>(report: &'a Report, function: &str) -> &'a Value {
    let has_it = |row: &&Value| row["stack"].as_array().unwrap().iter().any(|it| is_function(it, function));
    &report.rows("mappings").iter().find(has_it).unwrap()["resident_bytes"]
}

#[test]
fn each_part_is_what_the_program_touched() {
    let (folder, parts) = (scenes(), [48, 0, 24, 32, 20, 12, 16]);
    let report = record_until(&folder, &["./scenes", "parts"], |report| ends_with_parts(report, parts));
    assert!(has_parts(&report["totals"]["memory"], parts), "{}", report["totals"]);
    assert_parts_add_up(&report);
    assert!(is_near(resident_at(&report, "half_used_mapping"), 24), "{}", report["mappings"]);
    let file = &report.rows("mapped_files")[0];
    assert!(file["path"].as_str().unwrap().ends_with("/table.bin") && is_near(&file["resident_bytes"], 32));
    assert!((1..4 * MIB).contains(&report.total("recorder_bytes")));

    let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
    assert!(
        text.find("\nMEMORY").unwrap() < text.find("\nHEAP").unwrap() && text.contains("table.bin"),
        "{text}"
    );
}

#[test]
fn pages_that_forked_workers_share_count_once() {
    let parts = [48, 0, 24, 0, 0, 0, 0];
    let is_there = |report: &Report| report.rows("processes").len() == 4 && ends_with_parts(report, parts);
    let report = record_until(&scenes(), &["./scenes", "shared"], is_there);
    assert!(has_parts(&report["totals"]["memory"], parts), "{}", report["totals"]);
    assert!(report.total("max_rss_bytes") > 4 * 72 * MIB);
    assert!(is_near(resident_at(&report, "half_used_mapping"), 24), "{}", report["mappings"]);
    assert_parts_add_up(&report);
}

#[test]
fn shared_memory_that_workers_divide_counts_whole() {
    let parts = [0, 0, 0, 0, 64, 0, 0];
    let report = record_until(&scenes(), &["./scenes", "segment"], |report| ends_with_parts(report, parts));
    assert!(is_near(&report["totals"]["memory"]["shared"], 64), "{}", report["totals"]);
    assert!(report.warnings("resident").is_empty());
}

#[test]
fn a_spike_between_two_readings_is_the_peak() {
    let (_, report) = scenes().record_with(&["--interval", "1h"], &["./scenes", "spike"]);
    assert!(is_near(&report["totals"]["memory"]["heap"], 96), "{}", report["totals"]);
    assert_parts_add_up(&report);
}

#[test]
fn programs_that_run_one_after_the_other_do_not_add_up() {
    let command = ["sh", "-c", "./scenes spike; ./scenes spike; ./scenes spike"];
    let (_, report) = scenes().record_with(&["--interval", "1h"], &command);
    assert!(is_near(&report["totals"]["memory"]["heap"], 96), "{}", report["totals"]);
}

#[test]
fn memory_that_was_not_measured_is_unknown_and_so_is_a_merge_with_it() {
    let folder = scenes();
    folder.sh("$HEAPLAPSE record -q -o with.lapse -- ./scenes spike");
    let (_, report) = folder.record_with(&["--no-memory-parts"], &["./scenes", "spike"]);
    folder.heaplapse(&["merge", "-o", "both.lapse", "with.lapse", RECORDING]).success();
    for report in [report, folder.report(&["both.lapse"])] {
        assert!(report["totals"]["max_memory_bytes"].is_null() && report["mapped_files"].is_null());
        assert!(report.rows("timeline").iter().all(|point| point["memory"].is_null()));
        assert!(report.total("peak_bytes") >= 96 * MIB);
    }
}

#[test]
fn memory_that_may_not_be_read_is_unknown_and_warned_of() {
    let folder = scenes();
    // Root may read any process, unless it lacks this right.
    let confined = "[ $(id -u) = 0 ] && set -- setpriv --bounding-set=-all --inh-caps=-all";
    folder.sh(&format!(
        "{confined}
         \"$@\" $HEAPLAPSE record -q -o {RECORDING} -- ./scenes private >/dev/null &
         until $HEAPLAPSE report {RECORDING} 2>/dev/null | grep -q smaps; do sleep 0.1; done
         touch go; wait"
    ));
    let report = folder.report(&[RECORDING]);
    assert!(report.warnings("resident")[0].contains("its memory is unknown"));
    assert!(report["totals"]["memory"].is_null() && report["processes"][0]["max_memory_bytes"].is_null());
    assert!(report.total("max_rss_bytes") > 16 * MIB);
}
