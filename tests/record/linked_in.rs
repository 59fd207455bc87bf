//! Allocators that are linked in are patched and counted, or else left wholly alone with a warning.

use rustix::process::Signal;

use super::allocators::assert_usual_calls_are_exact;
use super::*;

const IN_PROGRAM: &str = "toy-allocator.c -rdynamic";

/// `./toy-user` linked with `user_flags`, and the allocator as the library `./toy-allocator`.
fn toy(allocator_flags: &str, user_flags: &str) -> Folder {
    let folder = Folder::new();
    build(&folder, "toy-allocator.c", &format!("-shared -fPIC {allocator_flags}"));
    build(&folder, "toy-user.c", user_flags);
    folder
}

#[track_caller]
fn assert_toy_is_exact(report: &Report, how: &str) {
    assert_eq!(counts(report, "toy_calls"), [81, 80, 1 << 20], "{how}: {}", report["warnings"]);
    assert_eq!(report.site("toy_calls", "allocated_bytes"), 20 * 2134 + (1 << 20), "{how}");
    assert_eq!(report.stacks_with("toy_calls")[0][..2], ["toy_calls", "main"], "{how}");
    assert_eq!(counts(report, "by_malloc"), [1, 1, 0], "{how}");
    assert_eq!(report.warnings("allocator"), [""; 0], "{how}");
    assert_eq!(report.rows("mappings"), [(); 0].map(|()| Value::Null), "{how}");
}

#[track_caller]
fn assert_left_alone(report: &Report, cause: &str) {
    let [warning] = report.warnings("allocator")[..] else { panic!("{cause}: {}", report["warnings"]) };
    assert!(warning.contains("has mimalloc linked in") && warning.contains(cause), "{warning}");
    assert_eq!((counts(report, "toy_calls"), counts(report, "by_malloc")), ([0; 3], [1, 1, 0]), "{cause}");
}

#[test]
fn in_a_program_a_library_or_a_plugin() {
    for (flags, arguments) in [
        (IN_PROGRAM, "plain"),
        ("toy-allocator.c -rdynamic -no-pie -fcf-protection", "forks"),
        ("-Wl,--no-as-needed ./toy-allocator", "plain"),
        ("", "plain ./toy-allocator"),
        ("", "deep ./toy-allocator"),
    ] {
        let report = record_unharmed(&toy("", flags), &format!("env ./toy-user {arguments}"));
        assert_toy_is_exact(&report, &format!("{flags} {arguments}"));
        assert_eq!(counts(&report, "toy_constructor"), [1, 1, 0], "{flags} {arguments}");
    }
}

#[test]
fn a_plugin_is_patched_each_time_that_it_is_loaded() {
    let folder = toy("", "");
    let report = record_unharmed(&folder, "./toy-user reloads ./toy-allocator");
    assert_toy_is_exact(&report, "reloads");
    assert_eq!(counts(&report, "toy_constructor"), [101, 101, 0]);
    let (_, report) =
        folder.record_with(&["--mode", "counts"], &["./toy-user", "reloads", "./toy-allocator"]);
    assert!(report.warnings("allocator").is_empty() && report.total("leaked_bytes") >= 1 << 20);
}

#[test]
fn a_stripped_one_needs_its_debug_file() {
    for (flags, module, command) in [
        (IN_PROGRAM, "toy-user", &["./toy-user"][..]),
        ("", "toy-allocator", &["./toy-user", "-", "./toy-allocator"]),
    ] {
        let folder = toy("", flags);
        folder.sh(&format!("mkdir debug; objcopy --only-keep-debug {module} debug/any; strip {module}"));
        let (_, report) = folder.record(command);
        assert_left_alone(&report, &format!("{module} has mimalloc linked in but is stripped"));
        assert_toy_is_exact(&folder.record_with(&["--debug-dir", "debug"], command).1, module);
    }
}

#[test]
fn one_function_in_doubt_leaves_all_alone() {
    for (flag, cause) in [
        ("-DTOO_SHORT", "toy_mi_pvalloc is too short"),
        ("-DJUMPED_INTO", "jumps into the first bytes of toy_mi_pvalloc"),
        ("-DBREAKPOINT", "breakpoint"),
    ] {
        assert_left_alone(&record_unharmed(&toy("", &format!("{IN_PROGRAM} {flag}")), "./toy-user"), cause);
    }
    assert_left_alone(&record_unharmed(&toy("", ""), "./toy-user forbids ./toy-allocator"), "seccomp");
}

#[test]
fn calls_that_are_not_seen_give_a_warning() {
    let folder = toy("", IN_PROGRAM);
    for (scene, cause) in
        [("hides", "frees some"), ("inlines", "inlined"), ("destroys", "mi_heap_visit_blocks")]
    {
        let report = record_unharmed(&folder, &format!("./toy-user {scene}"));
        assert!(matches!(report.warnings("allocator")[..], [warning] if warning.contains(cause)), "{scene}");
    }
}

#[test]
fn a_program_goes_on_without_an_answer() {
    for signal in [Signal::STOP, Signal::KILL] {
        let folder = toy("", "");
        let mut running = folder.recorder(&[], &["./toy-user", "waits", "./toy-allocator"]).start();
        await_mark(&folder, "ready");
        running.signal(signal);
        folder.write("go", "");
        await_mark(&folder, "done");
        if signal == Signal::STOP {
            running.signal(Signal::CONT);
            running.wait().success();
            assert_left_alone(&whole_report(&folder), "stopped or too slow");
        }
    }
}

#[test]
fn a_baseline_without_these_blocks_is_compared_in_what_it_has() {
    let folder = toy("", IN_PROGRAM);
    folder.write("off.toml", "patch = false");
    for flags in [&["--no-patch"][..], &["--config", "off.toml"]] {
        assert_left_alone(&folder.record_with(flags, &["./toy-user"]).1, "--no-patch");
    }
    folder.sh(&format!("mv {RECORDING} old.lapse"));
    folder.record(&["./toy-user"]);
    let diff = |flags: &[&str]| folder.heaplapse(&[&["diff", "old.lapse", RECORDING], flags].concat());
    let gated = diff(&["--fail-on", "peak_bytes>+10%"]);
    assert!(gated.code > 1 && gated.stderr.contains("with --no-patch"), "{gated:?}");
    let shown = diff(&[]).success().stdout;
    assert!(shown.contains("linked-in") && !shown.contains("toy_calls"), "{shown}");
    folder.record_with(&["--no-patch"], &["./toy-user"]);
    diff(&["--fail-on", "peak_bytes>+10%"]).success();
}

#[test]
fn every_output_names_the_allocator() {
    let folder = toy("", IN_PROGRAM);
    let (_, report) = folder.record(&["./toy-user"]);
    assert!(report.sites_with("toy_calls").iter().all(|site| site["allocator"] == "mimalloc"));
    assert_eq!(only(report.sites_with("by_malloc"))["allocator"], Value::Null);
    let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
    assert!(text.lines().any(|line| line.contains("toy_calls") && line.contains("[mimalloc]")), "{text}");
    let folded = folder.sh(&format!(r#""$HEAPLAPSE" export --format folded {RECORDING} -o out; cat out"#));
    assert!(folded.contains("toy_calls;[mimalloc] 1048576"), "{folded}");
    let csv = folder.sh(&format!(r#""$HEAPLAPSE" export --format csv --filter mimalloc {RECORDING} -o -"#));
    assert!(csv.lines().count() > 1 && csv.lines().skip(1).all(|row| row.contains(",mimalloc")), "{csv}");
    folder.sh(&format!(r#""$HEAPLAPSE" merge {RECORDING} -o merged.lapse"#));
    assert_eq!(folder.report(&["merged.lapse"]).sites_with("toy_calls")[0]["allocator"], "mimalloc");
}

/// Flags that link mimalloc's line `v2` or `v3` in.
pub(super) fn mimalloc(line: &str) -> String {
    let folder =
        std::env::var("MIMALLOC_OBJECTS").expect("the variable that .ci/install.d/allocators.sh sets");
    format!("{folder}/{line}.o")
}

fn assert_exact_in_cxx(flags: &str, name: &str) {
    let folder = Folder::new();
    for more in ["-fPIC", "-fPIC -static-libstdc++ -no-pie"] {
        build(&folder, "allocators.cpp", &format!("{more} {flags}"));
        let report = record_unharmed(&folder, "./allocators");
        assert_usual_calls_are_exact(&report, more);
        assert_eq!(
            (counts(&report, "extended"), report.site("extended", "allocated_bytes")),
            ([4, 4, 0], 2116)
        );
        assert!(report.sites_with("usual").iter().all(|site| site["allocator"] == name), "{more}");
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn jemalloc_in_cxx() {
    assert_exact_in_cxx("-l:libjemalloc_pic.a -lm", "jemalloc");
}

#[test]
#[ignore = "needs mimalloc's sources"]
fn mimalloc_in_cxx() {
    assert_exact_in_cxx(&mimalloc("v2"), "mimalloc");
    assert_exact_in_cxx(&mimalloc("v3"), "mimalloc");
}

#[test]
#[ignore = "needs tcmalloc"]
fn tcmalloc_in_cxx() {
    assert_exact_in_cxx("-l:libtcmalloc_minimal.a", "tcmalloc");
}

#[test]
#[ignore = "needs mimalloc's sources"]
fn a_heap_of_mimalloc_takes_its_blocks_with_it() {
    let folder = Folder::new();
    for line in ["v2", "v3"] {
        build(&folder, "mimalloc-heaps.c", &mimalloc(line));
        let report = record_unharmed(&folder, "./mimalloc-heaps");
        assert_eq!(
            (counts(&report, "in_heap"), report.site("in_heap", "allocated_bytes")),
            ([14, 14, 0], 1004)
        );
        assert_eq!((counts(&report, "rare"), report.site("rare", "allocated_bytes")), ([2, 2, 0], 300));
        assert_eq!(
            (report.site("main", "leaked_bytes"), report.warnings("allocator").len()),
            (0, 0),
            "{line}"
        );
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_arena_of_jemalloc_takes_its_blocks_with_it() {
    let folder = Folder::new();
    build(&folder, "jemalloc-arenas.c", "-l:libjemalloc_pic.a -lm");
    let report = record_unharmed(&folder, "./jemalloc-arenas");
    for (function, frees) in
        [("destroyed", 300), ("reset", 300), ("by_number", 300), ("stays", 0), ("refused", 0)]
    {
        assert_eq!(counts(&report, function)[..2], [300, frees], "{function}");
    }
    assert_eq!(
        (counts(&report, "in_place"), report.site("in_place", "allocated_bytes")),
        ([2, 2, 0], 150_000)
    );
    assert_eq!(report.warnings("allocator"), [""; 0]);
}

#[test]
#[ignore = "needs glibc 2.28 and 2.39"]
fn other_releases_of_glibc() {
    for release in ["2_28", "2_39"] {
        let flags = for_glibc(release);
        let folder = toy(&flags, &format!("{flags} -ldl"));
        assert_toy_is_exact(&record_unharmed(&folder, "./toy-user reloads ./toy-allocator"), release);
        build(&folder, "toy-user.c", &format!("{flags} -ldl -Wl,--no-as-needed ./toy-allocator"));
        let report = record_unharmed(&folder, "./toy-user");
        assert_toy_is_exact(&report, release);
        assert_eq!(counts(&report, "toy_constructor"), [1, 1, 0], "{release}");
    }
}

#[test]
#[ignore = "needs mimalloc's sources"]
fn a_rust_global_allocator_with_and_without_lto() {
    let folder = Folder::new();
    for lto in ["off", "thin", "fat"] {
        build(&folder, "global-allocator.rs", &format!("-C lto={lto} -C link-arg={}", mimalloc("v3")));
        let report = record_unharmed(&folder, "./global-allocator");
        assert_eq!(counts(&report, "grows_and_leaks"), [300, 200, 2400], "{lto}");
        assert_eq!(report.warnings("allocator"), [""; 0], "{lto}");
    }
}

#[test]
#[ignore = "needs pyarrow and polars"]
fn python_libraries_that_bring_their_own() {
    let packages =
        std::env::var("HEAPLAPSE_ARROW").expect("the variable that .ci/install.d/allocators.sh sets");
    let folder = Folder::new();
    folder.write("job.py", source("arrow.py"));
    let (run, report) =
        folder.record_with(&["--python", "lines"], &[&format!("{packages}/bin/python"), "job.py"]);
    let arrows_own: u64 = run.success().stdout.trim().parse().unwrap();
    let live = number(row(&report, "allocators", "name", "mimalloc"), "leaked_bytes");
    assert!(live.abs_diff(arrows_own) <= arrows_own / 100, "{live} against {arrows_own}");
    let live_in = |function, allocator: &str| {
        let sites = report.sites_with(function).into_iter().filter(|site| site["allocator"] == allocator);
        sites.map(|site| number(site, "leaked_bytes")).sum::<u64>()
    };
    assert_eq!(live_in("buffers", "mimalloc"), 8 << 20);
    assert!((8_000_000..8_100_000).contains(&live_in("column", "jemalloc")));
    assert_eq!(report.warnings("allocator"), [""; 0]);
}
