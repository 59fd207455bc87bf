use heaplapse_analysis::testing::Builder;
use heaplapse_analysis::units;
use serde_json::Value;

use super::in_every_mode_and_scope;
use crate::support::Folder;

/// The counters of the page's stacks, in their order.
const METRICS: [&str; 5] = ["peak_bytes", "leaked_bytes", "allocated_bytes", "allocations", "temporary"];

fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"<script id="data" type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn sum(rows: &Value, value: impl Fn(&Value) -> &Value) -> u64 {
    rows.as_array().unwrap().iter().map(|row| value(row).as_u64().unwrap()).sum()
}

#[test]
fn the_pages_numbers_are_the_reports() {
    in_every_mode_and_scope(|case| {
        let data = data(&case.export(&["--format", "html", "-o", "-"]));
        for (at, key) in METRICS.into_iter().enumerate() {
            assert_eq!(sum(&data["groups"], |group| &group[key]), case.of_sites(key));
            assert_eq!(sum(&data["tree"]["stacks"], |stack| &stack[2 + at]), case.of_sites(key));
        }
        assert_eq!(data["tiles"][0]["value"], units::size(case.report.total("peak_bytes")));
        assert_eq!(sum(&data["timeline"]["allocations"], |count| count), case.report.total("allocations"));
        assert_eq!(sum(&data["endpoints"], |endpoint| &endpoint["read"]), case.io("read"));
        let messages = |findings: &Value| -> Vec<Value> {
            findings.as_array().unwrap().iter().map(|finding| finding["message"].clone()).collect()
        };
        assert_eq!(messages(&data["findings"]), messages(&case.report["findings"]));
    });
}

#[test]
fn a_huge_call_tree_is_cut_down_and_still_adds_up() {
    let mut run = Builder::new("compiler");
    for site in 0..3_000 {
        let calls: Vec<_> = (0..20).map(|depth| format!("f{depth}")).collect();
        let stack = run.stack(&format!("leaf{} < {} < pass{site} < main", site % 3, calls.join(" < ")));
        run.alloc(Builder::MAIN, stack, 1 + site, 16);
    }
    let folder = Folder::new();
    run.save(&folder.path("run.lapse"));
    let tree = &data(&folder.sh("$HEAPLAPSE export run.lapse --format html -o -"))["tree"];
    assert!((49_000..=50_000).contains(&tree["nodes"].as_array().unwrap().len()));
    assert!(tree["stacks"].as_array().unwrap().iter().any(|stack| stack[1] == "merged"));
    assert_eq!(sum(&tree["stacks"], |stack| &stack[5]), 3_000 * 3_001 / 2);
}
