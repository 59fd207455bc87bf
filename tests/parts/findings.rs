//! The findings on resident memory. Advice is tested by following it.

use super::{MIB, ends_with_parts, record_until, scenes};
use crate::support::{Folder, Report, number};

const KINDS: [&str; 4] = ["fragmentation", "untouched", "copied-pages", "unaccounted"];

fn messages<'a>(report: &'a Report, kinds: &[&str]) -> Vec<&'a str> {
    let found = report.rows("findings").iter().filter(|it| kinds.iter().any(|kind| it["kind"] == *kind));
    found.map(|finding| finding["message"].as_str().unwrap()).collect()
}

fn record_finding(folder: &Folder, command: &[&str], kind: &str) -> (Report, String) {
    let report = record_until(folder, command, |report| !messages(report, &[kind]).is_empty());
    let [message] = messages(&report, &KINDS)[..] else { panic!("{}", report["findings"]) };
    let message = message.to_owned();
    (report, message)
}

/// Records until the allocator holds less than so much, with the scene at rest.
fn follow(folder: &Folder, setting: &str, scene: &str, mib: u64) -> Report {
    let command = [&["env"], &setting.split(' ').collect::<Vec<_>>()[..], &["./scenes", scene]].concat();
    record_until(folder, &command, |report| {
        let mut at_rest = report.rows("timeline").iter().rev().take_while(|point| point["allocations"] == 0);
        at_rest.any(|point| number(&point["memory"], "allocator") < mib * MIB)
    })
}

#[test]
fn blocks_that_pin_every_page_are_named_and_trimming_would_not_help() {
    let folder = scenes();
    // It trims, and the memory stays.
    let (report, message) =
        record_finding(&folder, &["env", "TRIM=1", "./scenes", "pinned"], "fragmentation");
    assert!(report.finds("fragmentation", "index_entry"), "{message}");
    assert!(message.contains("from index_entry") && message.contains("Trimming would not help"), "{message}");
}

#[test]
fn trimming_helps_where_it_is_advised() {
    let folder = scenes();
    let (_, message) = record_finding(&folder, &["./scenes", "trimmable"], "fragmentation");
    assert!(
        message.contains("Trimming would help: malloc_trim(0)") && !message.contains("arenas"),
        "{message}"
    );
    follow(&folder, "TRIM=1", "trimmable", 4);
}

#[test]
fn fewer_arenas_help_where_they_are_advised() {
    let folder = scenes();
    let (many, message) = record_finding(&folder, &["./scenes", "arenas"], "fragmentation");
    assert!(
        message.contains("Fewer arenas would help") && message.contains("MALLOC_ARENA_MAX=1"),
        "{message}"
    );
    let one = follow(&folder, "MALLOC_ARENA_MAX=1", "arenas", 24);
    assert!(one.total("max_memory_bytes") < many.total("max_memory_bytes") / 2);
}

#[test]
fn blocks_and_mappings_that_were_never_written_are_no_memory() {
    let folder = scenes();
    let (report, message) = record_finding(&folder, &["./scenes", "reserved"], "untouched");
    assert!(report.finds("untouched", "over_reserve"), "{message}");
    assert!(report.total("peak_bytes") >= 100 * MIB && report.total("max_memory_bytes") < 5 * MIB);

    let (_, message) = record_finding(&folder, &["./scenes", "unused"], "untouched");
    assert!(
        message.starts_with("unused_mapping") && message.contains("256 MiB, of which 1.00 MiB"),
        "{message}"
    );
}

#[test]
fn children_that_write_to_what_they_inherited_copy_it() {
    let parts = [4 * 48, 0, 24, 0, 0, 0, 0];
    let report = record_until(&scenes(), &["./scenes", "copied"], |report| ends_with_parts(report, parts));
    let [message] = messages(&report, &KINDS)[..] else { panic!("{}", report["findings"]) };
    assert!(
        message.starts_with("3 forked children copied") && report.finds("copied-pages", "table"),
        "{message}"
    );
}

#[test]
fn healthy_programs_get_none() {
    let folder = scenes();
    for scene in ["steady", "shared", "parts"] {
        let has_rested = |report: &Report| report["duration_s"].as_f64() > Some(1.0);
        let report = record_until(&folder, &["./scenes", scene], has_rested);
        assert_eq!(messages(&report, &KINDS), [""; 0], "{scene}");
    }
}

#[test]
#[ignore = "needs jemalloc, mimalloc and tcmalloc"]
fn another_allocators_setting_helps_where_it_is_advised() {
    let folder = scenes();
    for library in ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let preload = format!("LD_PRELOAD={library}");
        let (_, message) = record_finding(&folder, &["env", &preload, "./scenes", "idle"], "fragmentation");
        let settings: Vec<_> = message.split([' ', ')']).filter(|word| word.contains('=')).collect();
        follow(&folder, &format!("{preload} {}", settings.join(" ")), "idle", 16);
    }
}
