//! What the other commands make of a scan.

use super::*;

/// With `plain.lapse`, `lists.lapse` and `usable.lapse`, which were scanned, and `unscanned.lapse`.
fn recordings() -> Folder {
    let folder = folder_with("shapes.c");
    folder.sh(r#"for shape in plain lists usable; do "$HEAPLAPSE" record -q --leaks -o $shape.lapse ./shapes $shape; done
        "$HEAPLAPSE" record -q -o unscanned.lapse ./shapes lists"#);
    folder
}

#[test]
fn the_gate_needs_a_scan_and_honours_suppressions() {
    let folder = recordings();
    let gate = |new, more: &[&str]| {
        folder.heaplapse(&[&["diff", "unscanned.lapse", new, "--fail-on", "lost_bytes>0"], more].concat())
    };
    gate("usable.lapse", &[]).success();
    gate("unscanned.lapse", &[]).fails_with(2, "--leaks");
    let broken = gate("lists.lapse", &[]);
    assert!(broken.code == 1 && broken.stdout.contains("make_payload"), "{broken:?}");

    folder.write("some", "leak:lose_ring\n");
    let partly = gate("lists.lapse", &["--suppressions", "some", "--json"]);
    assert_eq!(
        (partly.code, &Report::parse(&partly.stdout)["totals"]["new"]["lost_bytes"]),
        (1, &1400.into())
    );
    // The payloads' stacks have no such frame, but they were lost with the nodes.
    let lines =
        source("shapes.c").replace("node->payload = make_payload();", "node->payload = payloads[length];");
    let lines =
        lines.replace("APART struct node *make_list", "void *payloads[10];\nAPART struct node *make_list");
    let fill = "for (int i = 0; i < 10; i++) payloads[i] = make_payload();\nlast = make_list(10); memset(payloads, 0, 80);";
    folder.compile("apart.c", &lines.replace("last = make_list(10);", fill));
    folder.sh(r#""$HEAPLAPSE" record -q --leaks -o apart.lapse ./apart lists"#);
    folder.write("nodes", "leak:make_list\n");
    assert_eq!(folder.report(&["apart.lapse"]).site("make_payload", "lost_blocks"), 10);
    gate("apart.lapse", &["--suppressions", "nodes"]).success();
    assert_eq!(findings(&folder.report(&["apart.lapse", "--suppressions", "nodes"]), "lost"), [""; 0]);

    let relative = ["diff", "unscanned.lapse", "lists.lapse", "--fail-on", "lost_blocks>+0"];
    folder.heaplapse(&relative).fails_with(2, "the old recording");
}

#[test]
fn a_merge_adds_scans_up_unless_an_input_has_none() {
    let folder = recordings();
    folder.sh(r#""$HEAPLAPSE" merge -o both.lapse plain.lapse lists.lapse
        "$HEAPLAPSE" merge -o mixed.lapse plain.lapse unscanned.lapse"#);
    let both = folder.report(&["both.lapse"]);
    assert_eq!(lost(&both), (424 + (1 << 20) + 1820, 31));
    assert_eq!(way_to(&both, 6400), "cache > hold_table > make_list");
    let mixed = folder.report(&["mixed.lapse"]);
    assert_eq!((&mixed["totals"]["lost_bytes"], mixed.site("plain", "lost_blocks")), (&Value::Null, 5));

    // A folder of runs is judged by the files' summaries alone.
    folder.sh(r#""$HEAPLAPSE" record -q --leaks --repeat 3 -o runs/ ./shapes lists; mkdir mixed
        for run in runs/*.lapse; do "$HEAPLAPSE" merge -o "mixed/${run##*/}" "$run" unscanned.lapse; done"#);
    let gate = |new, rule| folder.heaplapse(&["diff", "runs", new, "--fail-on", rule]);
    assert_eq!([gate("runs", "lost_blocks>26").code, gate("runs", "lost_blocks>25").code], [0, 1]);
    gate("mixed", "lost_blocks>26").fails_with(2, "not measured");
}

#[test]
fn the_report_and_the_exports_have_the_figures() {
    let folder = recordings();
    let text = folder.heaplapse(&["report", "lists.lapse", "--sort", "lost_bytes"]).success().stdout;
    assert!(
        text.contains("1.78 KiB in 26 blocks") && text.contains("held by cache -> hold_table -> make_list"),
        "{text}"
    );
    let folded = folder.sh(r#""$HEAPLAPSE" export lists.lapse --format folded --metric lost_blocks -o -"#);
    assert_eq!(
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        26
    );
    folder
        .heaplapse(&["export", "unscanned.lapse", "--format", "folded", "--metric", "lost_bytes", "-o", "-"])
        .fails_with(2, "--leaks");

    let csv = folder.sh(r#""$HEAPLAPSE" export lists.lapse --format csv -o -"#);
    assert!(csv.contains(",1000,10,\n") && csv.contains(",0,0,cache -> hold_table (shapes.c:"), "{csv}");

    let plain = folder.report(&["unscanned.lapse"]);
    assert!(
        plain.rows("sites").iter().all(|site| site["lost_blocks"].is_null() && site["held_by"].is_null())
    );
    assert!(!folder.heaplapse(&["report", "unscanned.lapse"]).stdout.to_lowercase().contains("lost"));
}

#[test]
fn the_config_file_asks_for_scans_in_any_mode() {
    let folder = folder_with("shapes.c");
    folder.write("scan.toml", "leaks = true\nmode = \"counts\"\n");
    let (_, report) = folder.record_with(&["--config", "scan.toml"], &["./shapes", "lists"]);
    assert_eq!(lost(&report), (1820, 26));
}
