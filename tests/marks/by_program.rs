//! Marks that a program sets.

use rustix::process::Signal;

use super::*;

#[test]
fn marks_in_quick_succession_are_exact_and_survive_a_merge() {
    let folder = folder();
    let (_, report) = folder.record_with(&["--interval", "1m"], &["./phases", "marked"]);
    let cut = "é".repeat(100);
    assert_eq!(names(&report), ["phase", "phase", "phase", &cut]);
    assert!(report.rows("marks").iter().all(|mark| mark["exact"] == true && mark["process_id"] == 0));
    let levels: Vec<_> =
        report.rows("marks").iter().map(|mark| mark["live_bytes"].as_u64().unwrap()).collect();
    assert_eq!(levels, [0, 100_000, 100_300, 40_300]);
    assert!(seconds(&report["duration_s"]) < 240.0, "no mark waits for its interval");

    folder.sh("mkdir one two; cp out.lapse one; cp out.lapse two; $HEAPLAPSE record --quiet --interval 1m -o two/other.lapse -- true");
    for file in [RECORDING, "one", "two"] {
        assert_eq!(phases(&folder, file, "mark:phase", "mark:phase#2"), [100, 0, 0], "{file}");
        assert_eq!(phases(&folder, file, "mark:phase#2", "mark:phase#3"), [0, 30, 0], "{file}");
        let last = folder.report(&[file, "--from", "mark:phase#3", "--filter", "load"]);
        assert_eq!(
            (&last["totals"]["change_bytes"], last.total("leaked_bytes")),
            (&(-60_000).into(), 40_000),
            "{file}"
        );
    }
    assert_eq!(folder.report(&["one"])["marks"], report["marks"]);
}

#[test]
fn every_output_has_the_marks_and_what_changed() {
    let folder = folder();
    folder.record(&["./phases", "marked"]);
    let run = |words: &str| folder.sh(&format!("$HEAPLAPSE {words} --from mark:phase#2"));
    let has_line = |text: &str, parts: &[&str]| {
        assert!(
            text.lines().any(|line| parts.iter().all(|part| line.contains(part))),
            "{parts:?} in\n{text}"
        );
    };
    let text = run("report out.lapse --sort change_bytes");
    has_line(&text, &["change", "-58.3 KiB"]);
    has_line(&text, &["97.9 KiB", "+300 B", "phase#3"]);
    has_line(&text, &["-58.6 KiB", "load"]);
    assert!(text.find("serve  phases.c") < text.find("load  phases.c:8"), "{text}");

    let folded = run("export out.lapse --format folded --metric change_bytes -o -");
    assert!(folded.ends_with(";main;serve 300\n") && folded.lines().count() == 1, "{folded}");
    has_line(&run("export out.lapse --format csv -o -"), &["load", ",-60000"]);
    has_line(&run("export out.lapse --format csv --table marks -o -"), &[",phase,3,1,0,100300"]);
    let massif = run("export out.lapse --format massif -o -");
    has_line(&massif, &["desc:", "phase＃3 at"]);
    has_line(&massif, &[": 100300 (heap allocation functions)"]);
    run("export out.lapse -o out.perfetto");
    assert!(std::fs::read(folder.path("out.perfetto")).unwrap().windows(5).any(|bytes| bytes == b"phase"));

    run("export out.lapse -o out.db");
    let query = "SELECT (SELECT min(change_bytes) FROM sites), change_bytes, (SELECT count(*) FROM marks) FROM recordings";
    let database = rusqlite::Connection::open(folder.path("out.db")).unwrap();
    assert_eq!(database.query_row(query, [], |row| row.try_into()), Ok((-60_000i64, -59_700i64, 3i64)));

    folder.sh("mv out.lapse old.lapse");
    folder.record(&["sh", "-c", "sleep 0.3; exec ./phases marked"]);
    let diff = Report::parse(&run("diff old.lapse out.lapse --json --to mark:phase#3"));
    for side in ["old", "new"] {
        assert_eq!(
            (&diff["totals"][side]["allocations"], &diff["totals"][side]["change_bytes"]),
            (&30.into(), &300.into())
        );
    }
}

#[test]
fn a_flood_is_thinned_and_a_rare_mark_after_it_is_exact() {
    let folder = folder();
    let (_, report) = folder.record_with(&["--interval", "1m"], &["./phases", "flood"]);
    let exact = report.rows("marks").iter().filter(|mark| mark["exact"] == true).count();
    assert!(
        (510..530).contains(&report.rows("marks").len()) && exact <= 20,
        "{exact} of {:?}",
        names(&report)
    );
    assert!(report.warnings("limit")[0].contains("marks"));
    assert_eq!(phases(&folder, RECORDING, "mark:done", "1h"), [0, 30, 0]);
    assert!(folder.path(RECORDING).metadata().unwrap().len() < 20_000);
}

#[test]
fn a_mark_parts_what_other_processes_do_too() {
    let folder = folder();
    folder.record(&["./phases", "children"]);
    assert_eq!(phases(&folder, RECORDING, "0", "mark:child"), [100, 0, 0]);
    assert_eq!(phases(&folder, RECORDING, "mark:child", "1h"), [0, 30, 0]);
}

#[test]
fn a_stopped_collector_holds_the_program_up_once_and_loses_no_mark() {
    let folder = folder();
    let mut running = folder.recorder(&["--quiet"], &["./phases", "unheard"]).start();
    wait_until("the start", || folder.path("started").exists());
    running.signal(Signal::STOP);
    wait_until("the stop", || {
        folder.sh(&format!("cat /proc/{}/stat", running.pid().as_raw_nonzero())).contains(") T")
    });
    step(&folder, "stopped");
    running.signal(Signal::CONT);
    running.wait().success();
    let report = folder.report(&[RECORDING]);
    assert_eq!(names(&report), ["late"; 10]);
    assert!(report.rows("marks").iter().all(|mark| mark["exact"] == false));
}

#[test]
#[ignore = "needs python3"]
fn python_marks_through_ctypes() {
    let folder = Folder::new();
    let script = "import heaplapse\ndef keep(): return bytearray(1 << 20)\n\
                  heaplapse.mark('é'); kept = keep(); heaplapse.mark('b\\udc80'); more = keep()";
    let path = format!("PYTHONPATH={}", project_path("python").display());
    let command = ["env", &path, "/usr/bin/python3", "-B", "-c", script];
    assert_eq!(folder.command(command[0], &command[1..]).run().success().stderr, "");
    let (_, report) = folder.record(&command);
    assert_eq!(names(&report), ["é", r"b\udc80"]);
    let change =
        folder.report(&[RECORDING, "--from", "mark:é", "--to", r"mark:b\udc80"]).total("change_bytes");
    assert!((1 << 20..(1 << 20) + 4096).contains(&change), "{change}");
}
