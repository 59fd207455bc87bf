//! Mapped memory, vitals, and the three levels of detail.

use serde_json::json;

use super::*;
use crate::support::is_function;

const MIB: u64 = 1 << 20;

fn seconds(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap_or_else(|| panic!("{key} of {row}"))
}

#[test]
fn anonymous_mappings_are_counted_apart_from_the_heap() {
    let report = record_unharmed(&folder_with("measures.c"), "./measures maps");
    let mebibytes = |function| {
        let site =
            only(report.rows("mappings").iter().filter(|site| is_function(&site["stack"][0], function)));
        ["mapped_bytes", "peak_bytes", "leaked_bytes"].map(|key| number(site, key) as f64 / MIB as f64)
    };
    assert_eq!(mebibytes("trimmed"), [8.0, 4.0, 4.0]);
    assert_eq!(mebibytes("on_top"), [1.0, 1.0, 1.0]);
    assert_eq!(mebibytes("small"), [1.0, 0.0, 0.0]);
    assert_eq!(mebibytes("grown"), [4.0, 4.0, 3.0]);
    assert_eq!(report.rows("mappings").len(), 4);
    let peaks: Vec<_> = report.rows("processes").iter().map(|row| number(row, "mapped_peak_bytes")).collect();
    assert_eq!((&peaks[..], report.total("peak_bytes")), (&[9 * MIB, 0][..], 64 * MIB));
}

#[test]
fn vitals_belong_to_their_image_and_thread() {
    let folder = folder_with("measures.c");
    let report = record_unharmed(&folder, "./measures vitals ./measures");
    let [_parent, first, second] = report.rows("processes") else { panic!() };
    assert!((32 * MIB..48 * MIB).contains(&number(first, "max_rss_bytes")), "{first}");
    assert!(number(second, "max_rss_bytes") < 16 * MIB, "{second}");
    assert!(number(first, "minor_faults") > number(second, "minor_faults"));
    assert!(number(first, "voluntary_switches") >= 1 && report.total("threads_created") == 2);

    let (spin, waits) =
        (row(&report, "threads", "name", "spin\x1b[2J\\xff"), row(&report, "threads", "name", "waits"));
    assert!(spin["former_names"].to_string().contains("first name"), "{spin}");
    assert!(seconds(spin, "cpu_s") >= 0.05 && seconds(first, "cpu_s") >= seconds(spin, "cpu_s"));
    // Neither the next thread nor the next image is charged for the spinning. A millisecond is for rounding.
    let at_most = |file| folder.read(file).parse::<f64>().unwrap() + 0.001;
    assert!(seconds(waits, "cpu_s") <= at_most("waits.cpu"), "{waits}");
    assert!(seconds(first, "cpu_s") + seconds(second, "cpu_s") <= at_most("child.cpu"), "{first} {second}");
    assert!(
        seconds(spin, "start_s") < seconds(spin, "end_s")
            && seconds(spin, "end_s") <= seconds(waits, "start_s")
    );
    assert_eq!((number(waits, "waits"), number(spin, "waits")), (3, 0));
    assert!(seconds(waits, "wait_s") > 0.0);
    assert!(!folder.heaplapse(&["report", RECORDING]).stdout.contains('\x1b'));
    // Where the machine has no such counter, it is unknown.
    assert_ne!(first["instructions"], 0);
}

#[test]
fn a_static_program_has_vitals_and_io_totals() {
    let folder = Folder::new();
    build(&folder, "unseen.c", "-static");
    for command in [&["./unseen", "works"][..], &["env", "./unseen", "works"]] {
        folder.sh("rm -f stop out.lapse");
        let mut running = folder.recorder(&[], command).start();
        await_report(&folder, "its memory", |report| {
            report["totals"]["max_rss_bytes"].as_u64() >= Some(8 * MIB)
        });
        folder.write("stop", "");
        let run = running.wait();
        let report = whole_report(&folder);
        let process = report.rows("processes").last().unwrap();
        assert!(seconds(process, "cpu_s") > 0.0 && number(process, "minor_faults") > 0);
        let io = ["written", "write_calls"].map(|key| number(process, &format!("unattributed.{key}")));
        assert_eq!(io, [100 + run.stdout.len() as u64, 101], "{command:?}");
    }
}

#[test]
fn each_switch_makes_its_figures_unknown() {
    let folder = folder_with("measures.c");
    let switches = [
        ("--no-io", "io"),
        ("--no-mappings", "mapped_peak_bytes"),
        ("--no-vitals", "cpu_s"),
        ("--no-waits", "waits"),
    ];
    for (switch, _) in switches {
        let (_, report) = folder.record_with(&[switch], &["./measures", "maps"]);
        for (other, key) in switches {
            assert_eq!(report["totals"][key].is_null(), other == switch, "{key} with {switch}");
        }
        assert_eq!(report.total("peak_bytes"), 64 * MIB);
    }
}

#[test]
fn every_mode_has_the_same_totals() {
    let folder = folder_with("allocators.cpp");
    let [stacks, sizes, counts] = ["stacks", "sizes", "counts"].map(|mode| {
        folder.recorder(&["--mode", mode], &["./allocators"]).run().success();
        whole_report(&folder)
    });
    for report in [&sizes, &counts] {
        for key in
            ["allocations", "frees", "allocated_bytes", "peak_bytes", "leaked_bytes", "temporary", "io"]
        {
            assert_eq!(report["totals"][key], stacks["totals"][key], "{key} in {}", report["mode"]);
        }
        assert!(report.rows("sites").iter().all(|site| site["stack"] == json!([])));
        assert_ne!(report["left_out"], stacks["left_out"]);
    }
    assert_eq!((&sizes["histogram"], &counts["histogram"]), (&stacks["histogram"], &Value::Null));
}
