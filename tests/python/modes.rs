//! What each value of `--python` counts and shows, and what happens to an interpreter that can't be read.

use serde_json::Value;

use super::{DEBIAN, on_each_version, python, python_frames, source, stack};
use crate::support::{Folder, RECORDING, Report, Run, number};

/// 50,000 small objects on line 4, and a `malloc` on line 6.
const SCRIPT: &str = "import ctypes
def small(count):
    kept = [None] * count
    for index in range(count): kept[index] = bytes(200)
    return kept
def large(): ctypes.CDLL('./native').keep_natively(77777)
kept = small(50_000)
large()
";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("job.py", SCRIPT);
    folder.compile_with("native.c", &source("native.c"), "-shared -fPIC");
    folder
}

/// The sites of the script's two functions.
fn record(folder: &Folder, flags: &[&str], command: &[&str]) -> Report {
    folder.recorder(flags, command).run().success();
    folder.report(&[RECORDING, "--filter", "^(small|keep_natively)$"])
}

fn totals(folder: &Folder) -> Report {
    folder.report(&[RECORDING, "--top", "1"])
}

fn at_line_4<'a>(report: &'a Report, table: &str) -> Vec<&'a Value> {
    let sites = report.rows(table).iter();
    sites.filter(|site| python_frames(site) == ["small:4", "<module>:7"]).collect()
}

fn sum(sites: &[&Value], key: &str) -> u64 {
    sites.iter().map(|site| number(site, key)).sum()
}

/// Closing a generator that has not started runs its frame at the very place where the call has made it.
fn a_generator_is_made_on_its_callers_line(version: &str) {
    const GENERATORS: &str = "def numbers(first):
    yield lambda: first
def make(count):
    kept = [None] * count
    for index in range(count): numbers(0); kept[index] = numbers(0)
    return kept
kept = make(20_000)
";
    let folder = Folder::new();
    folder.write("job.py", GENERATORS);
    folder.recorder(&[], &[&python(version), "-I", "job.py"]).run().success();
    let report = folder.report(&[RECORDING, "--filter", "^make$"]);
    let is_at_call = |site: &&Value| python_frames(site)[0] == "make:5";
    let at_call: Vec<_> = report.rows("sites").iter().filter(is_at_call).collect();
    // Each of the 40,000 takes over 100 bytes, and a cell and an index less.
    assert!(sum(&at_call, "allocated_bytes") > 40_000 * 100, "{}", report["sites"]);
}
on_each_version!(a_generator_is_made_on_its_callers_line);

fn counts_each_object_and_no_arena(version: &str) {
    let folder = folder();
    let report = record(&folder, &[], &[&python(version), "-I", "job.py"]);
    let (sites, bytes) = (at_line_4(&report, "sites"), if version.ends_with('t') { 249 } else { 233 });
    // Most indexes are objects too.
    assert!((50_000..100_010).contains(&sum(&sites, "allocations")));
    assert!((50_000 * bytes..50_000 * (bytes + 49)).contains(&sum(&sites, "allocated_bytes")), "{sites:?}");
    assert!(sum(&sites, "leaked_bytes") < 1000);
    let all = totals(&folder);
    assert!(all.total("peak_bytes") > 50_000 * bytes);
    assert!(
        all.rows("mappings").iter().all(|site| number(site, "peak_bytes") < 200_000),
        "{}",
        all["mappings"]
    );
    // Libraries may lack names, but the interpreter's are not asked for.
    assert!(
        all.rows("warnings").iter().all(|warning| warning["kind"] == "no-symbols"),
        "{}",
        all["warnings"]
    );
    assert!(!all.warnings("no-symbols").iter().any(|message| message.contains("/bin/python")));
}
on_each_version!(counts_each_object_and_no_arena, debian = "debian");

#[test]
#[ignore = "needs python3"]
fn a_malloc_has_the_extensions_frames_below_the_scripts() {
    let folder = folder();
    let report = record(&folder, &[], &[DEBIAN, "job.py"]);
    let [site] = report.sites_with("keep_natively")[..] else { panic!("{report:?}") };
    let [native, .., large, module] = stack(site) else { panic!("{site}") };
    assert_eq!((native.get("language"), &native["line"]), (None, &10.into()));
    assert_eq!(
        (&large["function"], &large["line"], &large["language"]),
        (&"large".into(), &6.into(), &"python".into())
    );
    assert_eq!(
        (&module["function"], &module["file"]),
        (&"<module>".into(), &folder.path("job.py").to_str().into())
    );
    assert_eq!(number(site, "leaked_bytes"), 77777);
}

#[test]
#[ignore = "needs python3-numpy"]
fn numpys_frames_and_the_scripts_line_are_in_one_stack() {
    let folder = Folder::new();
    let script = "import numpy\ndef table():\n    return numpy.empty(1_000_000)\nkept = table()";
    folder.recorder(&["--python", "lines"], &[DEBIAN, "-c", script]).run().success();
    let report =
        folder.report(&[RECORDING, "--filter", "^table$", "--sort", "allocated_bytes", "--top", "1"]);
    let site = &report.rows("sites")[0];
    assert_eq!(
        (number(site, "allocated_bytes"), python_frames(site)),
        (8_000_000, vec!["table:3".into(), "<module>:4".into()])
    );
    assert!(stack(site)[0]["module"].as_str().unwrap().contains("_multiarray_umath"), "{site}");
}

#[test]
#[ignore = "needs python3"]
fn lines_leaves_objects_in_their_arenas() {
    let folder = folder();
    let report = record(&folder, &["--python", "lines"], &[DEBIAN, "job.py"]);
    assert!(sum(&at_line_4(&report, "sites"), "allocations") < 10);
    assert!(sum(&at_line_4(&report, "mappings"), "mapped_bytes") > 10 << 20);
    assert_eq!(python_frames(report.sites_with("keep_natively")[0]), ["large:6", "<module>:8"]);
}

#[test]
#[ignore = "needs python3"]
fn off_is_as_for_any_c_program() {
    let folder = folder();
    folder.write("off.toml", "python = off");
    let report = record(&folder, &["--config", "off.toml"], &[DEBIAN, "job.py"]);
    let [stack] = &report.stacks_with("keep_natively")[..] else { panic!("{report:?}") };
    assert!(stack.contains(&"_PyEval_EvalFrameDefault") && !stack.contains(&"large"), "{stack:?}");
    assert!(totals(&folder).total("allocations") < 10_000);
}

#[test]
#[ignore = "needs python3"]
fn objects_add_up_to_what_malloc_would_have_served() {
    let folder = folder();
    let count = |flags: &[&str], allocator: &str| {
        let mut recorder = folder.recorder(flags, &[DEBIAN, "job.py"]);
        recorder.env("PYTHONHASHSEED", "0").env("PYTHONMALLOC", allocator).run().success();
        let report = totals(&folder);
        (report.total("allocations"), report.total("peak_bytes"))
    };
    let (allocations, peak) = count(&["--python", "off"], "malloc");
    for (flags, allocator) in [(&[][..], "pymalloc"), (&[], "malloc"), (&["--mode", "counts"], "pymalloc")] {
        let counted = count(flags, allocator);
        assert!(
            counted.0.abs_diff(allocations) < 50 && counted.1.abs_diff(peak) < 2000,
            "{counted:?} {allocations} {peak}"
        );
    }
}

#[test]
#[ignore = "needs python3"]
fn exec_in_a_loop_adds_no_sites() {
    let folder = Folder::new();
    let script = "for _ in range(3000): exec('def made(): return bytes(500)\\nmade()')";
    let (_, report) = folder.record_with(&["--max-stacks", "20000"], &[DEBIAN, "-S", "-c", script]);
    assert!(report.site("made", "allocations") >= 3000 && report.sites_with("made").len() == 1);
    folder.recorder(&["--max-stacks", "5000"], &[DEBIAN, "-S", "-c", script]).run().success();
    assert_eq!(totals(&folder).warnings("limit"), [""; 0]);
}

#[test]
#[ignore = "needs python3"]
fn workers_of_a_pool_have_their_lines_however_they_start() {
    let folder = Folder::new();
    let script = "import multiprocessing, sys
def work(count): return len([bytes(300) for _ in range(count)])
if __name__ == '__main__':
    for method in ('fork', 'spawn', 'forkserver'):
        with multiprocessing.get_context(method).Pool(1) as pool: pool.map(work, [1000])";
    folder.write("pool.py", script);
    folder.recorder(&["--python-depth", "3"], &[DEBIAN, "pool.py"]).run().success();
    let report = folder.report(&[RECORDING, "--filter", "^work$"]);
    assert!((3000..6000).contains(&report.site("work", "allocations")));
    assert_eq!(
        report.warnings("cut-stacks").iter().filter(|text| text.contains("--python-depth")).count(),
        1
    );
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn an_old_version_keeps_native_stacks() {
    let folder = folder();
    let report = record(&folder, &[], &[&python("3.8"), "job.py"]);
    assert!(report.stacks_with("keep_natively")[0].contains(&"_PyEval_EvalFrameDefault"));
    assert!(report.warnings("python")[0].contains("older than 3.9"));
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn objects_in_mimalloc_beside_the_gil_are_said_to_be_unseen() {
    let folder = folder();
    let report = record(&folder, &[], &["env", "PYTHONMALLOC=mimalloc", &python("3.14"), "job.py"]);
    assert_eq!(python_frames(report.sites_with("keep_natively")[0]), ["large:6", "<module>:8"]);
    assert!(report.warnings("python")[0].contains("mimalloc"));
}

#[test]
fn an_unknown_interpreter_is_never_called() {
    let folder = Folder::new();
    let program = "
        #include <stdlib.h>
        const unsigned long Py_Version = VERSION;
        long PyCode_Type[50], PyFrame_Type[50];
        void PyGILState_GetThisThreadState(void) { abort(); }
        int main(void) { return !malloc(7); }";
    for (version, reason) in
        [("0x030f00f0", "newer than 3.14"), ("0x030e00b2", "an alpha or a beta"), ("0x030c04f0", "laid out")]
    {
        folder.compile_with("fake.c", program, &format!("-rdynamic -DVERSION={version}"));
        let (run, report) = folder.record(&["./fake"]);
        assert_eq!((run.code, report.site("main", "leaked_bytes")), (0, 7));
        assert!(report.warnings("python")[0].contains(reason), "{report:?}");
    }
    assert_eq!(folder.record_with(&["--python", "off"], &["./fake"]).1.warnings("python"), [""; 0]);
}

#[test]
fn wrong_values_are_refused() {
    let folder = Folder::new();
    for (flag, value, cause) in
        [("--python", "line", "did you mean \"lines\""), ("--python-depth", "0", "between 1 and 1,024")]
    {
        let run = folder.recorder(&[flag, value], &["true"]).run();
        assert!(run.code == 125 && run.stderr.contains(cause), "{run:?}");
    }
}
