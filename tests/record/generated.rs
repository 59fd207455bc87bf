//! Stacks through generated code, and their names from a perf map.

use super::{Folder, Report, build, number};

/// The program prints its pid, by which its map is removed.
fn record(folder: &Folder, command: &[&str]) -> Report {
    let (run, report) = folder.record(command);
    let _may_be_missing = std::fs::remove_file(format!("/tmp/perf-{}.map", run.success().stdout.trim()));
    report
}

fn jit() -> Folder {
    let folder = Folder::new();
    build(&folder, "jit.c", "-D_GNU_SOURCE");
    folder
}

/// Each stack of `allocate` as far as `main`, with its allocations.
fn stacks(report: &Report) -> Vec<(String, u64)> {
    let describe = |(names, site): (Vec<&str>, _)| {
        let end = names.iter().position(|name| *name == "main").map_or(names.len(), |at| at + 1);
        (names[..end].join(" < "), number(site, "allocations"))
    };
    let sites = report.stacks_with("allocate").into_iter().zip(report.sites_with("allocate"));
    let mut stacks: Vec<_> = sites.map(describe).collect();
    stacks.sort();
    stacks
}

#[track_caller]
fn assert_named(report: &Report) {
    let expected = [
        "allocate < jit_inner < jit_outer < drive < main",
        "allocate < jit_inner < jit_outer < drive < on_coroutine",
        "allocate < jit_with_rubbish < [cut]",
        "allocate < jit_without_frame < [cut]",
    ];
    assert_eq!(stacks(report), expected.map(|stack| (stack.to_owned(), 100)));
    let frame = report.frames("jit_inner")[0];
    assert!(frame["language"] == "generated" && frame["module"].is_null(), "{frame}");
    assert!(!report.warnings("no-symbols").concat().contains("generated"));
    assert!(report.warnings("cut-stacks")[0].contains("keeps no frame pointer"));
}

#[track_caller]
fn assert_passed_over(folder: &Folder, fault: &str, reason: &str) {
    let report = record(folder, &["./jit", fault]);
    assert!(report.warnings("no-symbols").concat().contains(reason), "{fault}: {}", report["warnings"]);
    let whole = ("allocate < [generated code] < [generated code] < drive < main".to_owned(), 100);
    assert!(stacks(&report).contains(&whole), "{fault}: {:?}", stacks(&report));
}

#[test]
fn frame_pointers_give_the_callers_and_invent_none() {
    let folder = jit();
    assert_named(&record(&folder, &["./jit", "none"]));
    assert_named(&record(&folder, &["./jit", "late"]));
    folder.sh(r#""$HEAPLAPSE" merge -o merged.lapse out.lapse"#);
    assert_named(&folder.report(&["merged.lapse"]));
}

#[test]
fn a_map_that_cannot_be_believed_is_passed_over() {
    let folder = jit();
    assert_passed_over(&folder, "missing", "wrote no perf map");
    assert_passed_over(&folder, "malformed", "is malformed");
    assert_passed_over(&folder, "stale", "is older than the process");
    assert_passed_over(&folder, "pipe", "is no regular file");
}

#[test]
#[ignore = "needs root"]
fn another_users_map_is_passed_over() {
    assert_passed_over(&jit(), "foreign", "belongs to another user");
}

#[test]
#[ignore = "needs root"]
fn the_map_is_found_by_the_pid_and_the_tmp_that_the_process_sees() {
    // The program is started by a descriptor, since the new /tmp hides its folder.
    let script = "exec 3<jit; mount -t tmpfs none /tmp; exec /proc/self/fd/3 late";
    let (run, report) = jit().record(&["unshare", "--mount", "--pid", "--fork", "sh", "-ec", script]);
    assert_eq!(run.success().stdout, "1\n");
    assert_named(&report);
}

/// `functions` are among the callers of 5,000 blocks of 70,001 bytes, in this order, and `native` is further out.
#[track_caller]
fn assert_called_by(report: &Report, functions: [&str; 2], native: &str) {
    let is_whole = |names: &[&str]| {
        let mut names = names.iter();
        functions.iter().chain([&native]).all(|function| names.any(|name| name.contains(function)))
    };
    let blocks = |site: &serde_json::Value| {
        let frames = site["stack"].as_array().unwrap().iter();
        let names: Vec<_> = frames.filter_map(|frame| frame["function"].as_str()).collect();
        if is_whole(&names) { number(site, "allocated_bytes") / 70_001 } else { 0 }
    };
    let found: u64 = report.rows("sites").iter().map(blocks).sum();
    assert!(found >= 4_900, "{found} blocks; the largest site is {}", report["sites"][0]);
}

#[test]
#[ignore = "needs node"]
fn a_malloc_under_node_shows_who_called_it() {
    let folder = Folder::new();
    let script = "function grab() { return Buffer.allocUnsafeSlow(70001) }
        function fill() { for (let i = 0; i < 5000; i++) grab() }
        fill(); console.log(String(process.pid))";
    folder.write("a.js", script);
    let flags = ["--perf-basic-prof", "--interpreted-frames-native-stack", "--no-turbo-inlining"];
    let report = record(&folder, &[&["node"], &flags[..], &["a.js"]].concat());
    assert_called_by(&report, ["grab", "fill"], "node::Start");
    let frame = report.frames("fill")[0];
    assert!(frame["language"] == "generated" && frame["line"] == 2, "{frame}");
}

#[test]
#[ignore = "needs a JDK"]
fn a_malloc_under_java_shows_who_called_it() {
    let folder = Folder::new();
    let source = "public class Pool {
        static Object grab() { return java.nio.ByteBuffer.allocateDirect(70001); }
        static void fill() { for (int i = 0; i < 5; i++) grab(); }
        public static void main(String[] arguments) {
            for (int i = 0; i < 1000; i++) fill();
            System.out.println(ProcessHandle.current().pid());
        }
    }";
    folder.write("Pool.java", source);
    folder.sh("javac -J-XX:TieredStopAtLevel=1 Pool.java");
    // Only the two methods are compiled, and at once. The others run in the interpreter, which has one name.
    let command = "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit \
        -XX:MaxDirectMemorySize=20m -Xcomp -XX:-Inline -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet \
        -XX:CompileCommand=compileonly,Pool::grab -XX:CompileCommand=compileonly,Pool::fill Pool";
    let report = record(&folder, &command.split_whitespace().collect::<Vec<_>>());
    assert_called_by(&report, ["Pool.grab", "Pool.fill"], "JavaCalls");
}
