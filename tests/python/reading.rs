//! What the commands make of Python's frames and objects.

use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::Value;

use super::{DEBIAN, folder_with, python, source};
use crate::support::{Folder, RECORDING, Report, Run, project_path, wait_until};

/// A program of the virtual environment that has Flask, gunicorn and pandas.
fn in_environment(program: &str) -> String {
    super::prefix("packages").join("bin").join(program).display().to_string()
}

fn record(folder: &Folder, file: &str, flags: &[&str], command: &[&str]) {
    folder.heaplapse(&[&["record", "-o", file], flags, &["--"], command].concat()).success();
}

fn findings(folder: &Folder, flags: &[&str]) -> Vec<String> {
    let report = folder.report(&[&[RECORDING, "--top", "1"], flags].concat());
    let describe = |finding: &Value| {
        format!("{}: {}", finding["kind"].as_str().unwrap(), finding["message"].as_str().unwrap())
    };
    report.rows("findings").iter().map(describe).collect()
}

fn diff(folder: &Folder, old: &str, new: &str) -> Report {
    Report::parse(&folder.heaplapse(&["diff", old, new, "--json"]).success().stdout)
}

#[test]
#[ignore = "needs python3"]
fn the_sample_grows_at_its_own_line_in_every_output() {
    let folder = Folder::new();
    folder.write("sessions.py", std::fs::read(project_path("samples/sessions.py")).unwrap());
    record(&folder, RECORDING, &[], &[DEBIAN, "sessions.py"]);
    let found = findings(&folder, &[]);
    assert!(found[0].starts_with("growth: log_in (sessions.py:11) grew"), "{found:?}");
    assert!(found.iter().all(|finding| finding.starts_with("growth")), "{found:?}");
    for (pattern, is_suppressed) in [("^log_in$", true), ("sessions.py", true), ("<unknown module>", false)] {
        folder.write("known", format!("leak:{pattern}"));
        let found = findings(&folder, &["--suppressions", "known"]).concat();
        assert_eq!(!found.contains("log_in"), is_suppressed, "{pattern}");
    }

    folder.heaplapse(&["merge", "-o", "merged.lapse", RECORDING]).success();
    let text = folder.heaplapse(&["report", "merged.lapse"]).success().stdout;
    assert!(text.contains("sessions.py:11") && text.contains("<module>"), "{text}");
    for format in ["folded", "massif", "csv", "html", "sqlite", "pprof"] {
        folder.heaplapse(&["export", "merged.lapse", "--format", format, "-o", format]).success();
        let exported = folder.sh(&format!("gzip -dcf {format} | tr -cd '[:print:]\\n'"));
        assert!(exported.contains("log_in") && !exported.contains("[python]"), "{format}");
    }
    let massif = folder.read("massif");
    assert!(massif.contains("0x0: log_in (sessions.py:11)"), "{massif}");
}

#[test]
#[ignore = "needs the packages of .ci/install.d/python.sh"]
fn a_leak_in_a_flask_view_under_gunicorn_is_the_first_finding() {
    let folder = folder_with(&["web.py"]);
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64().to_string();
    let command: [&str; 6] =
        [&in_environment("gunicorn"), "--workers", "2", "--bind", "unix:web.sock", "web:create()"];
    let mut server = folder.recorder(&[], &command).env("HOME", folder.path("")).start();
    wait_until("gunicorn to listen", || server.stderr().contains("Booting worker"));
    folder.command(DEBIAN, &["web.py", &start]).run().success();
    server.signal(Signal::TERM);
    server.wait();
    let line = 1 + source("web.py").lines().position(|line| line.ends_with("# planted")).unwrap();
    let found = findings(&folder, &[]);
    assert!(found[0].starts_with("growth: ") && found[0].contains(&format!("(web.py:{line})")), "{found:?}");
    assert!(!found.concat().contains("healthy") && !found.concat().contains("leak:"), "{found:?}");
}

#[test]
#[ignore = "needs the packages of .ci/install.d/python.sh"]
fn healthy_scripts_have_no_findings() {
    let folder = Folder::new();
    folder.write("imports.py", "import pandas\ntable = pandas.DataFrame({'a': range(100_000)})");
    let keeps = "import os\ntable = [str(n) for n in range(100_000)]\nsum(n * 1.5 for n in range(500_000))\nos._exit(0)";
    folder.write("keeps.py", keeps);
    record(&folder, RECORDING, &[], &[&in_environment("python"), "imports.py"]);
    assert_eq!(findings(&folder, &[]), [""; 0]);
    for flags in [&["--interval", "1s"][..], &["--interval", "1s", "--mode", "counts"]] {
        record(&folder, RECORDING, flags, &[&python("3.13"), "keeps.py"]);
        assert_eq!(findings(&folder, &[]), [""; 0], "{flags:?}");
    }
}

#[test]
#[ignore = "needs python3"]
fn native_code_under_a_script_can_leak() {
    let folder = Folder::new();
    folder.compile_with(
        "own.c",
        "#include <stdlib.h>\nvoid *lose(void) { return malloc(5000); }",
        "-shared -fPIC",
    );
    let script = "import ctypes\nctypes.CDLL('./own').lose()\nctypes.CDLL(None).malloc(9000)";
    folder.write("job.py", script);
    record(&folder, RECORDING, &["--interval", "1s"], &[DEBIAN, "job.py"]);
    let found = findings(&folder, &[]);
    let [script, native] = &found[..] else { panic!("{found:?}") };
    assert!(
        script.starts_with("leak: <module> (job.py:3)") && native.starts_with("leak: lose (own.c:2)"),
        "{found:?}"
    );
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn sites_match_across_moved_lines_and_another_python() {
    let folder = Folder::new();
    let script = |margin: &str, count: u32| {
        format!(
            "import json\n{margin}class Job:\n    def same(self):\n        return [json.dumps('x' * 5000) for _ in range(200)]\n\
             {margin}    def more(self):\n        return [bytes(9000) for _ in range({count})]\nkept = Job().same(), Job().more()"
        )
    };
    folder.write("old/job.py", script("", 100));
    folder.write("new/job.py", script("\n\n\n", 300));
    record(&folder, "old.lapse", &[], &[&python("3.9"), "old/job.py"]);
    record(&folder, "new.lapse", &[], &[&python("3.13"), "new/job.py"]);
    let diff = diff(&folder, "old.lapse", "new.lapse");
    let blocks = |function, size| {
        let [site] = diff.sites_with(function)[..] else { panic!("{:?}", diff.sites_with(function)) };
        ["old", "new"].map(|side| site[side]["peak_bytes"].as_u64().unwrap() / size)
    };
    assert_eq!(blocks("Job.more", 900_000), [1, 3]);
    assert_eq!(blocks("Job.same", 1_000_000), [1, 1]);
}

#[test]
#[ignore = "needs python3"]
fn runs_that_counted_different_things_give_no_false_verdict() {
    let folder = Folder::new();
    folder.write("job.py", "kept = [str(n) for n in range(20_000)]\nprint(len(kept))");
    let runs = |name, flags: &[&str], allocator: &str| {
        let command = ["env", &format!("PYTHONMALLOC={allocator}"), DEBIAN, "-S", "job.py"];
        record(&folder, name, &[flags, &["--repeat", "3"]].concat(), &command);
        folder.sh(&format!("cp \"$(ls {name}*.lapse | head -1)\" {}.lapse", name.trim_end_matches('/')));
    };
    runs("arenas/", &["--python", "off"], "pymalloc");
    runs("malloc/", &["--python", "off"], "malloc");
    runs("lines/", &["--python", "lines"], "pymalloc");
    runs("objects/", &[], "pymalloc");
    folder.heaplapse(&["merge", "-o", "mixed.lapse", "arenas.lapse", "objects.lapse"]).success();

    let gate = |old: &str, new: &str, rule| folder.heaplapse(&["diff", old, new, "--fail-on", rule]);
    for ending in [".lapse", ""] {
        let [arenas, malloc, lines, objects] =
            ["arenas", "malloc", "lines", "objects"].map(|name| name.to_owned() + ending);
        gate(&arenas, &objects, "peak_bytes>+10%").fails_with(2, "--python off");
        gate(&objects, &lines, "peak_bytes>+10%").fails_with(2, "--python objects");
        assert!(
            gate(&arenas, &objects, "written>+10%").success().stdout.contains("counted different things")
        );
        assert_eq!(gate(&arenas, &objects, "written>1").code, 1);
        gate(&malloc, &objects, "peak_bytes>+10%").success();
        gate(&arenas, &lines, "peak_bytes>+10%").success();
    }
    gate("mixed.lapse", "objects.lapse", "allocations>+10%").fails_with(2, "counted different things");

    let unlike = diff(&folder, "arenas.lapse", "objects.lapse");
    assert!(
        unlike["totals"]["new"]["peak_bytes"].is_null() && unlike["histogram"][0]["min"] == 513,
        "{unlike:?}"
    );
    let alike = diff(&folder, "malloc.lapse", "objects.lapse");
    assert!(
        alike["notes"][0].as_str().unwrap().contains("Only the new recording has Python's frames"),
        "{alike:?}"
    );

    let stats = |old| {
        folder.heaplapse(&["stats", old, "objects", "--group-by", "program", "--json"]).success().stdout
    };
    let [unlike, alike] = ["arenas", "malloc"].map(stats);
    assert!(unlike.contains("counted different things") && !alike.contains("counted different things"));
    let [unlike, alike] = [unlike, alike].map(|json| Report::parse(&json)["groups"][0]["metrics"].clone());
    assert!(
        unlike["peak_bytes"].is_null() && alike["peak_bytes"].is_object() && unlike["written"].is_object()
    );
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn the_trampolines_for_perf_do_no_harm() {
    let folder = Folder::new();
    folder.write("job.py", "import os\ndef inner(): return bytearray(7_000_000)\ndef outer(): return inner()\nouter()\nprint(os.getpid())");
    for (version, mode) in [("3.12", "objects"), ("3.14", "objects"), ("3.14", "native")] {
        let run =
            folder.recorder(&["--python", mode], &[&python(version), "-X", "perf", "job.py"]).run().success();
        std::fs::remove_file(format!("/tmp/perf-{}.map", run.stdout.trim())).unwrap();
        let report = folder.report(&[RECORDING, "--top", "1"]);
        assert_eq!(
            super::python_frames(&report["sites"][0]),
            ["inner:2", "outer:3", "<module>:4"],
            "{version} {mode}"
        );
    }
}
