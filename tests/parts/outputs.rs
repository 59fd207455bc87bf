//! Memory in `diff`, `merge`, the exports and the viewer.

use super::{MIB, assert_parts_add_up, ends_with_parts, is_near, record_until, scenes};
use crate::support::{RECORDING, Report, number};

#[test]
fn diff_compares_the_parts_and_gates_on_their_sum() {
    let folder = scenes();
    folder.write("go", "");
    folder.sh("$HEAPLAPSE record -q -o old.lapse -- ./scenes unused; $HEAPLAPSE record -q -o new.lapse -- ./scenes steady");
    let gate = |old, new| folder.heaplapse(&["diff", old, new, "--fail-on", "max_memory_bytes>+10%"]);
    let worse = gate("old.lapse", "new.lapse");
    assert!(
        worse.code == 1 && worse.stdout.contains("table") && worse.stdout.contains("allocator"),
        "{worse:?}"
    );
    gate("new.lapse", "old.lapse").success();
    let json =
        Report::parse(&folder.heaplapse(&["diff", "--json", "old.lapse", "new.lapse"]).success().stdout);
    assert!(
        is_near(&json["memory"]["new"]["heap"], 64) && number(&json["max_memory_bytes"], "old") < 8 * MIB
    );

    folder.sh("$HEAPLAPSE record -q -o none.lapse --no-vitals -- ./scenes steady");
    gate("none.lapse", "new.lapse").fails_with(2, "did not measure max_memory_bytes");
}

#[test]
fn a_merge_adds_up_the_memory_of_what_ran_at_once() {
    let folder = scenes();
    folder.sh(
        "$HEAPLAPSE record -q -o a.lapse -- ./scenes steady >a.txt & $HEAPLAPSE record -q -o b.lapse -- ./scenes steady >b.txt &
         for name in a b; do
             until $HEAPLAPSE report --json $name.lapse 2>/dev/null | grep -q '\"heap\":6.......,'; do sleep 0.1; done
         done
         touch go; wait
         $HEAPLAPSE merge -o both.lapse a.lapse b.lapse",
    );
    let report = folder.report(&["both.lapse"]);
    assert!(is_near(&report["totals"]["memory"]["heap"], 128), "{}", report["totals"]);
    assert_parts_add_up(&report);
    let (_, extras) = heaplapse_format::read_summary_with_extras(&folder.path("both.lapse")).unwrap();
    assert_eq!(extras.max_memory_bytes(), Some(report.total("max_memory_bytes")));
}

#[test]
fn the_tables_have_the_reports_figures() {
    let folder = scenes();
    let report =
        record_until(&folder, &["./scenes", "parts"], |it| ends_with_parts(it, [48, 0, 24, 32, 20, 12, 16]));
    let highest = |table: &str, column: &str| {
        let csv = folder.sh(&format!("$HEAPLAPSE export {RECORDING} --format csv --table {table} -o -"));
        let mut rows = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
        let from_end = rows.next().unwrap().iter().rev().position(|name| *name == column).unwrap();
        rows.map(|row| row[row.len() - 1 - from_end].parse::<u64>().unwrap()).max().unwrap()
    };
    for (table, column) in [
        ("processes", "max_memory_bytes"),
        ("timeline", "memory_bytes"),
        ("process_intervals", "memory_bytes"),
    ] {
        assert_eq!(highest(table, column), report.total("max_memory_bytes"), "{table}");
    }
    assert_eq!(highest("processes", "memory_shared"), number(&report["totals"]["memory"], "shared"));
    assert_eq!(highest("mapped_files", "resident_bytes"), 32 * MIB);
    assert_eq!(highest("mappings", "resident_bytes"), *super::resident_at(&report, "half_used_mapping"));
}
