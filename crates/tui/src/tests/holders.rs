//! What a scan for lost blocks adds.

use heaplapse_analysis::testing::Builder;
use heaplapse_format::extras::{Extra, Held, Last, Lost, LostInAll, Max, Scanned, Sum};
use heaplapse_format::{ProcessId, Record, Writer};

use super::*;

/// A cache whose table holds entries, and a dropped node with its payload.
fn scanned() -> Recording {
    scanned_after(150_000_000)
}

fn scanned_after(after_ns: u64) -> Recording {
    let (mut run, process) = (Builder::new("./server"), ProcessId(0));
    let [table, entry, node, payload] = ["make_table", "make_entry", "make_node", "make_payload"]
        .map(|name| run.stack(&format!("{name}@/src/a.c:1 < main")));
    run.alloc(Builder::MAIN, table, 1, 1024).alloc(Builder::MAIN, entry, 8, 1024).tick();
    run.alloc(Builder::MAIN, node, 1, 40).alloc(Builder::MAIN, payload, 1, 100).tick();
    let mut scan: Vec<Extra> = vec![
        LostInAll::new(Sum(140), Sum(2), Max(false)).into(),
        Scanned::new(process, Last(after_ns)).into(),
        Lost::new(process, node, None, Last(40), Last(1)).into(),
        Lost::new(process, payload, Some(node), Last(100), Last(1)).into(),
        Held::new(process, 0, None, None, Some("cache".into()), Last(0), Last(0), Last(9216)).into(),
        Held::new(process, 1, Some(0), Some(table), None, Last(1024), Last(1), Last(9216)).into(),
        Held::new(process, 2, Some(1), Some(entry), None, Last(8192), Last(8), Last(8192)).into(),
    ];
    let ((header, records), mut bytes) = (run.records(), Vec::new());
    let mut writer = Writer::new(&mut bytes, &header).unwrap();
    for record in records {
        match record {
            Record::Interval(ref interval) if interval.index == 1 => {
                scan.drain(..).for_each(|extra| writer.add_extra(extra).unwrap());
                writer.add(record).unwrap();
            }
            Record::End(end) => {
                writer.finish(end).unwrap();
                return Recording::from_bytes(bytes).unwrap();
            }
            _ => writer.add(record).unwrap(),
        }
    }
    panic!("the run has no end");
}

#[test]
fn a_last_scan_that_failed_leaves_what_is_lost_unknown() {
    let is_known = |recording: Recording| {
        recording.usage(&Default::default(), heaplapse_analysis::Memory::Heap).unwrap().losses.are_measured()
    };
    assert!(is_known(scanned()) && !is_known(scanned_after(Scanned::FAILED)));
}

#[test]
fn the_first_screen_has_what_is_lost_and_one_key_leads_to_a_sites_holders() {
    let mut viewer = Viewer::new(scanned(), (80, 24));
    viewer.shows(&["LOST"]).shows(&["100 B", "make_payload"]).shows(&["O holder"]);
    viewer.click("make_entry").keys("O").shows(&["[holders]", "scan at 150ms"]);
    viewer.shows(&["9.00 KiB", "cache"]).shows(&["8.00 KiB", "• make_entry"]).shows(&["140 B", "▸ lost"]);
    // Up to the table, which is then closed.
    viewer.keys("hh").shows(&["▸ make_table"]).lacks("make_entry");
    viewer.keys("fpayload\n").shows(&["140 B", "▾ make_node"]).shows(&["100 B", "• make_payload"]);
    viewer.keys("0").shows(&["No scan was made up to this moment"]);
    viewer.keys("\x1b\x1b").shows(&["AT PEAK"]);
}

#[test]
fn without_a_scan_nothing_of_it_is_offered() {
    let mut viewer = Viewer::new(fixtures::server_in(heaplapse_format::Mode::Stacks, 4).build(), (120, 40));
    viewer.lacks("LOST").keys("O").shows(&["record --leaks"]).keys("2").lacks("holders");
    for _ in 0..12 {
        viewer.keys("m").lacks("lost");
    }
}
