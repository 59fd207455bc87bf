//! `stats`, `record --repeat` and `diff` of folders, on real runs.

use std::fs;

use rustix::process::{Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Folder, Run, wait_until};

const HOLD: &str = r#"#include <stdlib.h>
void *hold(size_t bytes) { return malloc(bytes); }
int main(int argc, char **argv) { return !hold(atol(argv[1])); }"#;

fn json_of(folder: &Folder, line: &str) -> Value {
    serde_json::from_str(&folder.sh(&format!("$HEAPLAPSE {line} --json"))).unwrap()
}

fn files_in(folder: &Folder, name: &str) -> usize {
    fs::read_dir(folder.path(name)).unwrap().count()
}

#[test]
fn a_size_that_was_not_recorded_is_predicted_and_stays_within_the_advice() {
    let folder = Folder::new();
    folder.compile_sample("scaling.c");
    let record = |lines: u32, flags: &str| {
        folder.sh(&format!(
            "seq -f %0200.0f {lines} > input
             $HEAPLAPSE record -q {flags} --label input_bytes=$(wc -c < input) -- ./scaling input"
        ))
    };
    for lines in [20_000, 80_000, 40_000, 120_000] {
        record(lines, "--repeat 2 -o runs");
    }
    record(240_000, "-o real.lapse");
    let real = json_of(&folder, "report real.lapse");
    let peak = real["totals"]["peak_bytes"].as_f64().unwrap();
    let resident = real["processes"][0]["max_rss_bytes"].as_f64().unwrap();

    for key in ["input_bytes", "read"] {
        let group = &json_of(&folder, &format!("stats runs --against {key} --predict {}", 240_000 * 201))["groups"]
            [0];
        for (metric, real) in [("peak_bytes", peak), ("max_rss_bytes", resident)] {
            let predicted = group["prediction"][metric]["value"].as_f64().unwrap();
            println!("{metric} against {key}: predicted {predicted}, real {real}");
            assert!((predicted / real - 1.0).abs() < 0.05, "{metric}: {predicted} for {real}");
        }
        let advised = group["advice"]["memory_bytes"].as_f64().unwrap();
        let memory = real["totals"]["max_memory_bytes"].as_f64().unwrap();
        assert!((memory..1.5 * memory).contains(&advised), "{advised} for {memory}");
    }
}

#[test]
fn repeats_are_kept_and_warm_ups_are_not() {
    let folder = Folder::new();
    folder.write("input", "line\n");
    let said = folder.sh("$HEAPLAPSE record --repeat 3 --warmup 2 -o runs -- cat < input 2>&1 > seen");
    assert_eq!((folder.read("seen"), files_in(&folder, "runs")), ("line\n".repeat(5), 3));
    for part in ["warm-up 2 of 2", "run 3 of 3", "heaplapse stats runs"] {
        assert!(said.contains(part), "{said}");
    }

    folder.write("config.toml", "repeat = 2\nwarmup = 1\noutput = 'runs'\nquiet = true");
    let run = folder.heaplapse(&["record", "--config", "config.toml", "--", "echo"]).success();
    assert_eq!((run.stdout.len(), run.stderr.len(), files_in(&folder, "runs")), (3, 0, 5));
}

#[test]
fn a_failed_run_is_kept_apart_and_sets_the_exit_code() {
    let folder = Folder::new();
    let script = "test -e once || { : > once; exit 7; }";
    assert_eq!(
        folder.heaplapse(&["record", "--repeat", "3", "-o", "runs", "--", "sh", "-c", script]).code,
        7
    );
    let group = &json_of(&folder, "stats runs")["groups"][0];
    assert_eq!(group["runs"], 2);
    assert_eq!(group["failed"], json!([{"file": "runs/sh.lapse", "reason": "exit 7"}]));
}

#[test]
fn repeats_that_cannot_start_leave_nothing() {
    let folder = Folder::new();
    folder.write("file", "kept");
    let record = |line: &str| folder.heaplapse(&line.split(' ').collect::<Vec<_>>());
    record("record --repeat 3 -o runs -- ./missing").fails_with(127, "./missing");
    record("record --repeat 0 -o runs -- true").fails_with(125, "--repeat");
    record("record --repeat 2 -o runs.lapse -- true").fails_with(125, "must name a folder");
    record("record --repeat 2 --warmup 1 -o file -- touch ran").fails_with(125, "file");
    assert_eq!((files_in(&folder, "."), folder.read("file").as_str()), (1, "kept"));
}

#[test]
fn ctrl_c_stops_the_repeats_even_if_the_program_ends_well() {
    let folder = Folder::new();
    let script = "trap 'exit 0' INT; echo ready; while :; do sleep 0.05; done";
    let args = ["record", "--repeat", "50", "-o", "runs", "--", "sh", "-c", script];
    let mut running = folder.interruptible(&args).start();
    wait_until("the first run", || running.stdout().contains("ready"));
    kill_process_group(running.pid(), Signal::INT).unwrap();
    let run = running.wait();
    assert_eq!((run.code, run.stdout.as_str(), files_in(&folder, "runs")), (130, "ready\n", 1), "{run:?}");
}

#[test]
fn bad_inputs_are_named() {
    let folder = Folder::new();
    fs::create_dir(folder.path("runs")).unwrap();
    folder.heaplapse(&["stats", "runs"]).fails_with(2, "no .lapse file");
    folder.heaplapse(&["stats", "missing"]).fails_with(2, "No such file");
    folder.write("runs/notes.lapse", "these are only notes");
    folder.heaplapse(&["stats", "runs"]).fails_with(2, "not a heaplapse recording");

    folder.sh("$HEAPLAPSE record --repeat 3 -o runs -- true; cp runs/true.lapse runs/copy.lapse");
    folder.sh("truncate -s $(($(wc -c < runs/true-2.lapse) * 2 / 3)) runs/true-2.lapse");
    let run = folder.heaplapse(&["stats", "runs"]).success();
    assert!(run.stderr.contains("notes.lapse") && run.stdout.contains("2 runs, and 1 failed"), "{run:?}");
    folder.heaplapse(&["stats", "runs", "--where", "host"]).fails_with(2, "KEY=VALUE");
    folder.heaplapse(&["stats", "runs", "--since", "soon"]).fails_with(2, "expected a day");
    folder
        .heaplapse(&["stats", "runs/true.lapse", "--html", "-o", "no/page.html"])
        .fails_with(2, "no/page.html");
}

#[test]
fn each_output_gives_the_totals_of_report() {
    let folder = Folder::new();
    folder.compile("hold.c", HOLD);
    folder.sh(
        "$HEAPLAPSE record --repeat 3 -o runs -- ./hold 3145728; $HEAPLAPSE stats runs --html -o page.html",
    );
    let totals = &json_of(&folder, "report runs/hold.lapse")["totals"];
    let metrics = &json_of(&folder, "stats runs")["groups"][0]["metrics"];
    for key in ["peak_bytes", "allocations"] {
        assert_eq!(metrics[key]["mean"].as_f64(), totals[key].as_f64());
    }
    assert_eq!(folder.sh("$HEAPLAPSE stats runs --csv").matches(",3145728,").count(), 3);
    assert!(folder.read("page.html").contains("3.00 MiB in every run"));
}

#[test]
fn folders_are_compared_and_gated() {
    let folder = Folder::new();
    folder.compile("hold.c", HOLD);
    folder.sh("$HEAPLAPSE record --repeat 3 -o old -- ./hold 100000; $HEAPLAPSE record --repeat 3 -o new -- ./hold 150000");
    let diff =
        |args: &[&str]| folder.heaplapse(&[&["diff", "--fail-on", "leaked_bytes>+10%"], args].concat());
    diff(&["old", "old"]).success();
    for flags in [&[][..], &["--markdown"]] {
        let run = diff(&[&["old", "new"], flags].concat());
        assert!(run.code == 1 && run.stdout.contains("+50%") && run.stdout.contains("hold.c"), "{run:?}");
    }
    let json: Value = serde_json::from_str(&diff(&["old", "new", "--json"]).stdout).unwrap();
    assert_eq!(json["broken"], json!(["leaked_bytes>+10%"]));
    assert_eq!(json["groups"][0]["changes"]["peak_bytes"]["ci95"], json!([50_000.0, 50_000.0]));
    assert_eq!(json["sites"][0]["stack"][0]["function"], "hold");
    diff(&["old", "new/hold.lapse"]).fails_with(2, "needs 3 runs");
}

#[test]
#[ignore = "needs chromium"]
fn the_page_gives_its_advice_and_its_range_to_keys_and_fingers() {
    let folder = Folder::new();
    folder.compile("hold.c", HOLD);
    // The sizes say little of what is held, so that the prediction's range is far wider than the runs'.
    folder.sh("for run in 1:2000 2:30000 3:900 4:52000 5:7000 6:64000; do
             $HEAPLAPSE record -o runs/ --label n=${run%:*} -- ./hold ${run#*:}
         done
         $HEAPLAPSE stats runs --against n --predict 12 --html -o page.html");
    let mut page = folder.in_browser("page.html");
    let advice = page.tab_to(".paste", "sbatch").ask("getSelection().toString()");
    assert!(advice.as_str().unwrap().starts_with("sbatch --mem"), "{advice}");

    let figure = "named('figure', 'Peak heap')";
    let labels = format!("[...{figure}.querySelectorAll('.range')]");
    let range = page.ask(&format!("{labels}.map((label) => label.textContent).join(' to ')"));
    page.has(&format!("{figure}.querySelector('tr:last-child td:last-child').textContent"), range);
    // A clipped range would end at the picture's top.
    page.has(&format!("{figure}.querySelector('.prediction').getBBox().y > 20"), true);

    let first_runs = "texts('tbody td:first-child').filter((name) => name.endsWith('.lapse')).slice(0, 2).map((name) => name.split('/').pop())";
    page.tab_to("th button", "Peak heap")
        .press("Enter")
        .has(first_runs, json!(["hold-6.lapse", "hold-4.lapse"]));
    page.press("Enter").has(first_runs, json!(["hold-3.lapse", "hold.lapse"]));
    page.become_phone()
        .click("th button", "Peak heap")
        .has(first_runs, json!(["hold-6.lapse", "hold-4.lapse"]));
    page.has("all('.list td')[0].getBoundingClientRect().left > 0", true);
}
