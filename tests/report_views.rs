//! `report --functions` and `--compact`, and the progress that a terminal is shown.

use heaplapse_analysis::testing::Builder;
use serde_json::{Value, json};

use crate::support::{Folder, HEAPLAPSE, project_path};

fn shop() -> Folder {
    let mut run = Builder::new("shop");
    let stacks = [
        ("xmalloc@util.c:1 < add_item@cart.c:10 < serve@main.c:20 < main@main.c:5", 4_096),
        ("xmalloc@util.c:1 < add_item@cart.c:12 < restore@main.c:30 < main@main.c:4", 1_024),
        ("serve@main.c:22 < main@main.c:5", 512),
    ];
    for (stack, size) in stacks {
        let stack = run.stack(stack);
        run.alloc(Builder::MAIN, stack, 2, size).map(Builder::MAIN, stack, 4_096);
    }
    let folder = Folder::new();
    run.save(&folder.path("run.lapse"));
    folder
}

fn json(folder: &Folder, flags: &str) -> Value {
    serde_json::from_str(&folder.sh(&format!("$HEAPLAPSE report run.lapse --json {flags}"))).unwrap()
}

#[test]
fn functions_have_own_and_total_figures_callers_and_callees() {
    let report = json(&shop(), "--functions");
    let peaks = |calls: &Value| -> Value {
        calls.as_array().unwrap().iter().map(|call| json!([call["function"], call["peak_bytes"]])).collect()
    };
    let rows = report["functions"].as_array().unwrap().iter().map(|it| {
        json!([
            it["function"],
            it["own"]["peak_bytes"],
            it["total"]["allocations"],
            peaks(&it["callers"]),
            peaks(&it["callees"])
        ])
    });
    let expected = json!([
        ["main", 0, 6, [], [["serve", 9_216], ["restore", 2_048]]],
        ["add_item", 10_240, 4, [["serve", 8_192], ["restore", 2_048]], []],
        ["serve", 1_024, 4, [["main", 9_216]], [["add_item", 8_192]]],
        ["restore", 0, 2, [["main", 2_048]], [["add_item", 2_048]]],
    ]);
    assert_eq!(rows.collect::<Value>(), expected);
}

#[test]
fn the_functions_text_is_as_the_manual_shows_it() {
    let folder = shop();
    let shown = folder.sh("$HEAPLAPSE report run.lapse --functions --top 1");
    let section = &shown[shown.find("FUNCTIONS").unwrap()..];
    let manual = std::fs::read_to_string(project_path("docs/report.md")).unwrap();
    assert!(manual.contains(section), "{section}");
    assert!(
        !shown.contains("xmalloc")
            && folder.sh("$HEAPLAPSE report run.lapse --functions --full").contains("xmalloc")
    );
}

#[test]
fn compact_json_holds_the_same_with_each_frame_and_stack_once() {
    let folder = shop();
    let (whole, mut compact) = (json(&folder, ""), json(&folder, "--compact"));
    let [frames, stacks] =
        ["frames", "stacks"].map(|key| compact.as_object_mut().unwrap().remove(key).unwrap());
    assert_eq!([&frames, &stacks].map(|table| table.as_array().unwrap().len()), [8, 9]);
    let spell_out = |stack: &Value| -> Value {
        let links = std::iter::successors(stack.as_u64(), |at| stacks[*at as usize][1].as_u64());
        links.map(|at| frames[stacks[at as usize][0].as_u64().unwrap() as usize].clone()).collect()
    };
    let lists = compact.as_object_mut().unwrap().values_mut().filter_map(Value::as_array_mut);
    lists.flatten().filter_map(|row| row.get_mut("stack")).for_each(|stack| *stack = spell_out(stack));
    assert_eq!(compact, whole);
    folder.heaplapse(&["report", "run.lapse", "--compact"]).fails_with(2, "--json");
}

#[test]
fn a_terminal_is_told_of_a_long_wait_and_keeps_no_trace_of_it() {
    let folder = shop();
    folder.sh("mkfifo slow");
    let mut terminal = folder.on_terminal(&[HEAPLAPSE, "export", "slow", "-o", "out.folded"]);
    terminal.shows(&["heaplapse: reading"]);
    folder.sh("cat run.lapse >slow");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(terminal.screen().contents(), "");
}
