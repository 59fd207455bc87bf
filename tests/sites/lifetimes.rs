use super::{folder_with, list, messages};
use crate::support::{HEAPLAPSE, RECORDING, Report, number};

/// The blocks of a function's sites in the buckets whose upper edges lie in `max_s`.
fn blocks(report: &Report, function: &str, max_s: impl std::ops::RangeBounds<f64>) -> u64 {
    let classes = report.sites_with(function).into_iter().flat_map(|site| list(&site["lifetimes"]));
    let chosen = classes.filter(|class| max_s.contains(&class["max_s"].as_f64().unwrap()));
    chosen.map(|class| number(class, "blocks")).sum()
}

#[test]
fn churn_finds_short_lives_in_any_order_and_buffers_that_double() {
    let (_, report) = folder_with("waste.cpp").record(&["./waste"]);
    let churn = messages(&report, "churn");
    let starts = [
        "split_line (waste.cpp:22) made 1.80M short-lived",
        "pair_in_order (waste.cpp:14) made 600k short-lived",
        "temporary (waste.cpp:35) made 120k temporary",
    ];
    assert!(
        churn.len() == 3 && churn.iter().zip(starts).all(|(it, start)| it.starts_with(start)),
        "{churn:#?}"
    );
    assert!(churn[0].contains("from 32 B up to 256 B: reserving their size would save 450k"), "{churn:#?}");
    assert_eq!(report.site("pair_in_order", "temporary"), 150_000, "only the last of four");
    assert!(report.rows("sites").iter().all(|site| site["lifetimes"].is_null()));
}

#[test]
fn every_freed_block_is_in_the_bucket_of_its_life() {
    let folder = folder_with("lives.c");
    let (run, report) = folder.record_with(&["--lifetimes", "--interval", "10ms"], &["./lives"]);
    let longest_s: f64 = run.success().stdout.trim().parse().unwrap();
    for site in report.rows("sites") {
        let timed: u64 = list(&site["lifetimes"]).iter().map(|class| number(class, "blocks")).sum();
        assert_eq!(timed, number(site, "frees"), "{site}");
    }
    let table = folder
        .heaplapse(&["export", RECORDING, "--format", "csv", "--table", "lifetimes", "-o", "-"])
        .success()
        .stdout;
    let exported =
        table.lines().skip(1).map(|row| row.rsplit(',').next().unwrap().trim().parse::<u64>().unwrap());
    assert_eq!(exported.sum::<u64>(), report.total("frees"));
    assert!(blocks(&report, "brief", ..=1e-5) > 390_000);
    assert_eq!(blocks(&report, "slept", 0.1..=longest_s * 10.0), 3_000);
    assert_eq!(blocks(&report, "handed_over", 0.01..), 1);
    assert_eq!(blocks(&report, "resized", 0.01..), 3);
    assert_eq!(blocks(&report, "kept", ..), 0);
    assert_eq!(report.site("brief", "temporary"), 400_000);

    let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
    let section = text.split_once("LIFETIMES").unwrap().1;
    assert!(section.contains("100ms") && section.contains("slept  lives.c:11"), "{section}");
    assert!(!section.contains("not timed"), "{section}");
    let mut terminal = folder.on_terminal(&[HEAPLAPSE, RECORDING]);
    terminal
        .shows(&["q quit"])
        .send("3oo")
        .shows(&["▶", "403k", "all"])
        .send("jj")
        .shows(&["▶", "3000", "slept"]);
    assert_eq!(terminal.send("q").wait(), 0);
    let one_thread = folder.report(&[RECORDING, "--thread", "lives"]);
    assert!(one_thread["totals"]["lifetimes"].is_null());
}

#[test]
fn the_config_file_asks_for_lifetimes_and_a_merge_says_what_was_not_timed() {
    let folder = folder_with("lives.c");
    folder.write("timed.toml", "lifetimes = true");
    folder.sh(r#"for name in a b; do "$HEAPLAPSE" record -q --config timed.toml -o $name.lapse ./lives; done
        "$HEAPLAPSE" record -q -o c.lapse ./lives
        "$HEAPLAPSE" merge a.lapse b.lapse c.lapse -o all.lapse"#);
    let report = folder.report(&["all.lapse"]);
    assert_eq!((blocks(&report, "slept", 0.1..), report.site("slept", "frees")), (6_000, 9_000));
    let text = folder.heaplapse(&["report", "all.lapse"]).success().stdout;
    assert!(text.contains("more were freed, and not timed"), "{text}");
}
