//! Blocks that a program announces, through `heaplapse.h` and the crate `heaplapse-annotate`.

use crate::support::{Folder, RECORDING, Report, Run, project_path};

const MIB: u64 = 1 << 20;

fn folder_with(files: &[&str]) -> Folder {
    let folder = Folder::new();
    for path in files.iter().chain(&["include/heaplapse.h", "tests/record/programs/common.h"]) {
        std::fs::copy(project_path(path), folder.path(path.rsplit('/').next().unwrap())).unwrap();
    }
    folder
}

/// A scene of `pools.c`, which must succeed alone too, and give no warning.
#[track_caller]
fn record(flags: &[&str], scene: &str) -> Report {
    let folder = folder_with(&["tests/pools/pools.c"]);
    folder.compile("pools.c", &folder.read("pools.c"));
    folder.command("./pools", &[scene]).run().success();
    let (run, report) = folder.record_with(flags, &["./pools", scene]);
    run.success();
    let is_harmless = |warning: &serde_json::Value| warning["kind"] == "no-symbols";
    assert!(report.rows("warnings").iter().all(is_harmless), "{}", report["warnings"]);
    report
}

/// Allocations, frees and leaked bytes of the sites with `function`.
fn counts(report: &Report, function: &str) -> [u64; 3] {
    ["allocations", "frees", "leaked_bytes"].map(|key| report.site(function, key))
}

/// Allocations, frees and the change of live bytes from one mark to another.
#[track_caller]
fn between(folder: &Folder, from: &str, to: &str) -> [i64; 3] {
    let report =
        folder.report(&[RECORDING, "--from", &format!("mark:{from}"), "--to", &format!("mark:{to}")]);
    ["allocations", "frees", "change_bytes"].map(|key| report["totals"][key].as_i64().unwrap())
}

#[test]
fn a_pool_counts_in_place_of_the_memory_that_it_is_carved_from() {
    for flags in [&[][..], &["--lifetimes"], &["--leaks"]] {
        let report = record(flags, "backings");
        assert_eq!(counts(&report, "carve"), [4100, 1600, 4 * 600 * 64 + 100 * 5000], "{flags:?}");
        assert_eq!((counts(&report, "chunk"), counts(&report, "bystander")), ([3, 3, 0], [1, 0, 100]));
        assert_eq!(report.total("leaked_bytes"), 4 * 600 * 64 + 100 * 5000 + 100);
        assert_eq!(report.total("peak_bytes"), 4 * 600 * 64 + 16 * MIB);
        let mapped = report.rows("mappings").iter().map(|row| row["leaked_bytes"].as_u64().unwrap());
        assert_eq!(mapped.sum::<u64>(), MIB);
    }
}

#[test]
fn giving_up_a_pools_memory_frees_its_blocks() {
    let report = record(&[], "released");
    assert_eq!((counts(&report, "dropped"), counts(&report, "chunk")), ([756, 628, 1280], [50, 50, 0]));
    assert_eq!(report.total("peak_bytes"), 4000);
}

#[test]
fn blocks_of_any_size_and_alignment_are_exact() {
    assert_eq!(counts(&record(&[], "packed"), "carve"), [600, 400, (101..=300).sum()]);
}

#[test]
fn a_block_of_malloc_that_is_announced_too_counts_once() {
    let report = record(&[], "wrappers");
    assert_eq!(counts(&report, "wrapped"), [600, 300, 2 * 150 * 151 + 150 * 16]);
}

#[test]
fn threads_and_forked_children_count_their_own() {
    assert_eq!(counts(&record(&["--interval", "10ms"], "threads"), "carve"), [80_000, 76_000, 4000 * 40]);
    let report = record(&[], "fork");
    assert_eq!((counts(&report, "carve"), counts(&report, "dropped")), ([1, 0, 100], [1, 0, 7]));
}

#[test]
fn wrong_calls_harm_nothing() {
    let report = record(&["--interval", "10ms"], "wrong");
    assert_eq!((counts(&report, "bystander"), counts(&report, "carve")), ([1, 0, 100], [1, 1, 0]));
    let [allocations, frees, _] = counts(&report, "wrong");
    assert!(allocations == 250_000 && (200_000..=allocations).contains(&frees), "{allocations}, {frees}");
    assert!(report.rows("marks").is_empty());
}

/// Builds `portable.c` as a program of two units, a library and a plugin, and finds the blocks of all.
#[track_caller]
fn check_header(compiler: &str) {
    let folder = folder_with(&["tests/pools/portable.c"]);
    folder.sh(&format!(
        "CC='{compiler} -Wall -Wextra -pedantic -Werror -s -ffunction-sections -fdata-sections -Wl,--gc-sections,--as-needed'
        $CC -DPART=in_unit -DSIZE=2 -c portable.c -o unit.o
        $CC -DPART=in_library -DSIZE=4 -shared -fPIC portable.c -o library.so
        $CC -DPART=in_plugin -DSIZE=8 -DPLUGIN -shared -fPIC portable.c -o plugin.so
        $CC portable.c -x none unit.o ./library.so -ldl -o portable
        ./portable"
    ));
    let (run, report) = folder.record(&["./portable"]);
    run.success();
    assert_eq!(between(&folder, "begun", "loading"), [4, 2, 7 - 4096], "{compiler}");
    assert_eq!(between(&folder, "loaded", "done"), [1, 0, 8], "{compiler}");
    let is_constructors =
        |site: &serde_json::Value| site["stack"][0]["module"].as_str().unwrap().ends_with("plugin.so");
    assert_eq!(report.rows("sites").iter().filter(|site| is_constructors(site)).count(), 2, "{compiler}");
}

#[test]
fn the_header_serves_c89_and_cxx20_and_survives_strip_and_lto() {
    check_header("cc -std=c89 -O0");
    check_header("c++ -x c++ -std=c++20 -O2 -flto");
}

#[test]
#[ignore = "needs lld and mold"]
fn the_header_survives_other_linkers() {
    check_header("cc -std=c11 -O2 -masm=intel -fuse-ld=lld");
    check_header("cc -std=c99 -Os -fuse-ld=mold");
}

#[test]
fn traced_counts_any_allocator_once_and_survives_strip_and_lto() {
    let folder = folder_with(&["tests/pools/traced.rs"]);
    let library = project_path("crates/annotate/src/lib.rs");
    let rustc = "rustc --edition 2021 -A warnings";
    folder
        .sh(&format!("{rustc} -O --crate-type rlib --crate-name heaplapse_annotate '{}'", library.display()));
    for flags in ["-g", "--cfg bump -O -C lto=fat -C strip=symbols"] {
        folder.sh(&format!("{rustc} {flags} --extern heaplapse_annotate -L . traced.rs; ./traced"));
        let (run, report) = folder.record(&["./traced"]);
        run.success();
        assert_eq!(between(&folder, "before", "after"), [300, 200, 100 * 101], "{flags}");
        assert_eq!(between(&folder, "after", "pooled"), [2, 1, 9], "{flags}");
        assert!(report.total("leaked_bytes") < 20_000 && report.warnings("allocator").is_empty(), "{flags}");
        if flags == "-g" {
            let text = folder.heaplapse(&["report", RECORDING, "--from", "mark:before"]).success().stdout;
            assert!(text.contains("traced::work") && !text.contains("heaplapse_annotate"), "{text}");
        }
    }
}
