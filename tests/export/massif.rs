use heaplapse_analysis::testing::Builder;

use super::{folder, in_every_mode_and_scope};
use crate::support::Folder;

struct Snapshot {
    ms: u64,
    bytes: u64,
    is_peak: bool,
    /// The bytes and label of each node just below the root.
    top: Vec<(u64, String)>,
}

fn parse(massif: &str) -> Vec<Snapshot> {
    let snapshot = |text: &str| {
        let number = |key| text.lines().find_map(|line| line.strip_prefix(key)).unwrap().parse().unwrap();
        let top = text.lines().filter(|line| line.starts_with(" n")).map(|line| {
            let words: Vec<_> = line.trim().splitn(3, ' ').collect();
            (words[1].parse().unwrap(), words[2].into())
        });
        Snapshot {
            ms: number("time="),
            bytes: number("mem_heap_B="),
            is_peak: text.contains("\nheap_tree=peak"),
            top: top.collect(),
        }
    };
    massif.split("\nsnapshot=").skip(1).map(snapshot).collect()
}

#[test]
fn the_peak_is_the_reports_and_trees_add_up() {
    in_every_mode_and_scope(|case| {
        let massif = case.export(&["--format", "massif", "-o", "-"]);
        // massif-visualizer takes exactly these, whatever there is to say of the scope.
        let keys: Vec<_> = massif.lines().take(3).map(|line| line.split_once(": ").unwrap().0).collect();
        assert_eq!(keys, ["desc", "cmd", "time_unit"]);
        let snapshots = parse(&massif);
        let peaks: Vec<_> =
            snapshots.iter().filter(|snapshot| snapshot.is_peak).map(|peak| peak.bytes).collect();
        assert_eq!(peaks, [case.report.total("peak_bytes")]);
        assert!(snapshots.is_sorted_by_key(|snapshot| snapshot.ms));
        for snapshot in &snapshots {
            assert!(snapshot.bytes <= peaks[0]);
            assert!(
                snapshot.top.is_empty()
                    || snapshot.top.iter().map(|node| node.0).sum::<u64>() == snapshot.bytes
            );
        }
        let last =
            case.report.rows("timeline").last().map_or(0, |point| point["live_bytes"].as_u64().unwrap());
        assert_eq!(snapshots.last().unwrap().bytes, last);
    });
}

#[test]
fn a_peak_of_several_processes_has_what_they_held_then() {
    let mut run = Builder::new("parent");
    let child = run.spawn("child", |_| {});
    let [early, late, other] = ["early@a.c:1", "late@a.c:2", "other@b.c:3"].map(|stack| run.stack(stack));
    run.alloc(Builder::MAIN, early, 1, 500).free(Builder::MAIN, early, 1, 500).tick();
    run.alloc(Builder::MAIN, late, 1, 400).alloc(child, other, 1, 300).tick().tick();
    let folder = Folder::new();
    run.save(&folder.path("run.lapse"));
    let snapshots = parse(&folder.sh("$HEAPLAPSE export run.lapse --format massif -o -"));
    let peak = snapshots.iter().find(|snapshot| snapshot.is_peak).unwrap();
    let held: Vec<_> =
        peak.top.iter().map(|(bytes, label)| (*bytes, label.split_once(' ').unwrap().1)).collect();
    assert_eq!((peak.ms, peak.bytes, held), (200, 700, vec![(400, "late (a.c:2)"), (300, "other (b.c:3)")]));
}

#[test]
fn a_deep_stack_is_cut_short_of_perls_limit() {
    let (folder, mut run) = (Folder::new(), Builder::new("deep"));
    let stack = run.stack(&["descend"; 200].join(" < "));
    run.alloc(Builder::MAIN, stack, 1, 500);
    run.save(&folder.path("run.lapse"));
    let massif = folder.sh("$HEAPLAPSE export run.lapse --format massif -o -");
    assert!(massif.contains(&format!("\n{}n0: 500 ", " ".repeat(90))), "{massif}");
}

#[test]
#[ignore = "needs ms_print, from valgrind"]
fn ms_print_reads_it() {
    in_every_mode_and_scope(|case| {
        case.export(&["-o", "massif.out.1"]);
        let printed = case.folder.sh("ms_print massif.out.1 2>warnings");
        let peak = heaplapse_analysis::units::exact(case.report.total("peak_bytes"));
        assert!(
            printed.contains("(peak)") && printed.contains(&format!("({peak}B) (heap allocation")),
            "{printed}"
        );
        assert_eq!(case.folder.read("warnings"), "");
    });
    let printed = folder().sh("$HEAPLAPSE export run.lapse -o out.massif; ms_print out.massif");
    assert!(
        printed.contains("82.56% (8,000,000B) 0x") && printed.contains(": burst (parse.c:9)"),
        "{printed}"
    );
    assert!(printed.contains(&super::ODD_NAME_SHOWN.replace('#', "＃")), "{printed}");
}
