//! What was not seen is said, in the summary and the report, and the program still runs as alone.

use serde_json::json;

use super::*;

#[track_caller]
fn assert_warns(folder: &Folder, command: &[&str], kind: &str, advice: &str) -> Report {
    let (run, report) = folder.record(command);
    let [message] = report.warnings(kind)[..] else { panic!("{command:?}: {}", report["warnings"]) };
    assert!(message.contains(advice) && run.stderr.contains(message), "{message}: {run:?}");
    assert!(folder.heaplapse(&["report", RECORDING]).stdout.contains(advice.split(' ').next().unwrap()));
    report
}

/// `change` turns the program `./odd`, built with `flags`, into one that can't be recorded.
fn assert_runs_unseen(flags: &str, change: &str, kind: &str, advice: &str) {
    let folder = Folder::new();
    build(&folder, "unseen.c", flags);
    folder.sh(&format!("mv unseen odd; chmod 755 .; {change}"));
    build(&folder, "unseen.c", "");
    let report = assert_warns(&folder, &["./odd"], kind, advice);
    assert_eq!(report["totals"]["allocations"], Value::Null);
    for command in ["./odd", "env ./odd", "sh -c './odd; exit $?'", "./unseen spawns ./odd"] {
        let (run, report) = as_alone(&folder, &format!("exec $RECORD {command}"));
        assert_eq!((run.code, &*run.stdout), (6, "./odd ran\n"));
        assert_eq!(report.warnings(kind).len(), 1, "{command}: {}", report["warnings"]);
        let odd = only(report.rows("processes").iter().filter(|row| row["command"] == json!(["./odd"])));
        assert_eq!((&odd["allocations"], &odd["exit"]), (&Value::Null, &json!({"code": 6})), "{command}");
    }
}

#[test]
fn a_way_to_the_allocator_that_leads_past_the_recorder() {
    let source = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
            void *handle = RTLD_DEFAULT;
            if (argv[1][0] == 'p') handle = dlopen(NULL, RTLD_NOW);
            if (argv[1][0] == 'l') handle = dlopen("libc.so.6", RTLD_NOW);
            if (argv[1][0] == 'n') return !dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW);
            ((void (*)(void *))dlsym(handle, "free"))(malloc(1 << 20));
        }"#;
    let folder = Folder::new();
    folder.compile("prog.c", source);
    for seen in ["default", "program"] {
        let (_, report) = folder.record(&["./prog", seen]);
        assert_eq!(report.warnings("allocator"), [""; 0]);
        assert!(report.total("peak_bytes") >= 1 << 20 && report.total("leaked_bytes") < 1 << 20, "{seen}");
    }
    for (unseen, advice) in [("library", "RTLD_DEFAULT"), ("namespace", "dlmopen")] {
        assert_eq!(assert_warns(&folder, &["./prog", unseen], "allocator", advice)["exit"]["code"], 0);
    }
}

#[test]
fn a_static_program() {
    assert_runs_unseen("-static", "", "static", "dynamically");
    assert_runs_unseen("-static-pie", "", "static", "dynamically");
}

#[test]
#[ignore = "needs root"]
fn a_setuid_program() {
    assert_runs_unseen("", "chown 65534 odd; chmod u+s odd", "setuid", "copy");
}

#[test]
#[ignore = "needs gcc-multilib"]
fn a_32_bit_program() {
    assert_runs_unseen("-m32", "", "32-bit", "x86-64");
}

#[test]
#[ignore = "needs gcc's sanitizers"]
fn a_sanitized_program() {
    for flags in ["-fsanitize=address", "-fsanitize=address -static-libasan -s", "-fsanitize=thread"] {
        assert_runs_unseen(flags, "", "sanitizer", "-fsanitize");
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_allocator_that_is_linked_in_and_stripped() {
    let folder = Folder::new();
    build(&folder, "unseen.c", "-s -l:libjemalloc_pic.a -lm");
    assert_warns(&folder, &["./unseen", "stacks"], "allocator", "--debug-dir");
}

#[test]
fn the_copy_of_mimalloc_in_cpython_is_no_linked_allocator() {
    let folder = Folder::new();
    for (also, warnings) in [("", 1), ("PYTHONMALLOC", 0)] {
        let source = format!(
            r#"#include <sys/mman.h>
            const char *messages = "mimalloc: error {also}";
            int main(void) {{ return mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED; }}"#
        );
        folder.compile("app.c", &source);
        assert_eq!(folder.record(&["./app"]).1.warnings("allocator").len(), warnings, "{also}");
    }
}

#[test]
fn a_rust_allocator_that_bypasses_malloc() {
    let folder = folder_with("own-allocator.rs");
    assert_warns(&folder, &["./own-allocator"], "allocator", "#[global_allocator]");
}

#[test]
fn resident_memory_far_above_what_was_seen() {
    assert_warns(&folder_with("unseen.c"), &["./unseen", "resident"], "resident", "smaps");
}

#[test]
fn a_stack_is_cut_only_beyond_256_frames() {
    let folder = folder_with("unseen.c");
    let report = assert_warns(&folder, &["./unseen", "deep", "20000"], "cut-stacks", "frames");
    assert!(report.stacks_with("deep")[0].len() >= 256);
    let (_, report) = folder.record(&["./unseen", "deep", "250"]);
    assert!(report.stacks_with("deep")[0].contains(&"main") && report.warnings("cut-stacks").is_empty());
}

#[test]
fn stacks_beyond_the_limit_are_merged_and_the_totals_stay_exact() {
    let folder = folder_with("unseen.c");
    let (_, all) = folder.record(&["./unseen", "stacks"]);
    assert_eq!((all.sites_with("branch").len(), all.warnings("limit").len()), (256, 0));
    folder.record_with(&["--max-stacks", "100"], &["./unseen", "stacks"]);
    let limited = whole_report(&folder);
    assert!(limited.rows("sites").len() <= 101 && limited.warnings("limit")[0].contains("--max-stacks"));
    for key in ["allocations", "frees", "allocated_bytes", "peak_bytes", "leaked_bytes", "temporary"] {
        assert_eq!(limited.total(key), all.total(key), "{key}");
    }
}
