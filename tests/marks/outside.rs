//! `heaplapse mark`.

use super::*;

fn mark(folder: &Folder, file: &str, name: &str) {
    folder.heaplapse(&["mark", file, name]).success();
}

#[test]
fn figures_at_a_mark_are_exact_and_in_the_file_at_once() {
    let folder = folder();
    let mut running = start_steps(&folder);
    step(&folder, "load");
    mark(&folder, RECORDING, "step");
    step(&folder, "serve");
    mark(&folder, ".", "step");
    let growing = folder.report(&[RECORDING, "--from", "mark:step"]);
    assert_eq!((growing.total("allocations"), names(&growing)), (30, vec!["step", "step"]));
    step(&folder, "unload");
    mark(&folder, RECORDING, "a #1: \u{1b}");
    folder.write("exit", "");
    running.wait().success();

    assert_eq!(phases(&folder, RECORDING, "0", "mark:step"), [100, 0, 0]);
    assert_eq!(phases(&folder, RECORDING, "mark:step#1", "mark:step#2"), [0, 30, 0]);
    assert_eq!(phases(&folder, RECORDING, "mark:step#2", "mark:a #1: \u{1b}"), [0, 0, 1]);

    // Times stay true, though four intervals of a minute have been used.
    let report = folder.report(&[RECORDING]);
    let times: Vec<_> = report.rows("marks").iter().map(|mark| seconds(&mark["t"])).collect();
    let points: Vec<_> = report.rows("timeline").iter().map(|point| seconds(&point["t"])).collect();
    assert_eq!((&points[..3], points[3]), (&times[..], seconds(&report["duration_s"])));
    assert!(seconds(&report["processes"][0]["end_s"]) == points[3] && points[3] < 180.0, "{points:?}");

    let before_end = format!("-{}s", points[3] - times[1] - 1e-7);
    assert_eq!(phases(&folder, RECORDING, &before_end, "1h"), [0, 0, 1]);
    let between = seconds(&report["start_unix_s"]) + (times[0] + times[1]) / 2.0;
    let date = folder.sh(&format!("date -d @{between} '+%F %T.%N%:z'"));
    assert_eq!(phases(&folder, RECORDING, &date, &date), [0, 30, 0]);

    let listed = r"there is no mark 'step#3'; the recording has 'step' (#1 to #2), 'a #1: \x1b'";
    for command in
        ["report out.lapse", "view out.lapse", "diff out.lapse out.lapse", "export out.lapse -o a.csv"]
    {
        let words: Vec<_> = command.split(' ').chain(["--to", "mark:step#3"]).collect();
        folder.heaplapse(&words).fails_with(2, listed);
    }
    folder
        .heaplapse(&["report", RECORDING, "--from", "mark:step#2", "--to", "mark:step"])
        .fails_with(2, "is after");
}

#[test]
fn what_cannot_be_marked_says_why() {
    let folder = folder();
    let mut running = start_steps(&folder);
    let fails = |file, name, cause| folder.heaplapse(&["mark", file, name]).fails_with(2, cause);
    folder.sh("cp out.lapse copy.lapse; mkfifo pipe.lapse; mkdir empty");
    fails("copy.lapse", "a", "it is a copy");
    fails("pipe.lapse", "a", "regular file");
    fails("missing.lapse", "a", "No such file");
    fails("phases.c", "a", "cannot mark phases.c");
    fails("empty", "a", "nothing in empty is being recorded");
    fails(RECORDING, "", "1 to 200 bytes");
    let long = "x".repeat(201);
    fails(RECORDING, &long, "1 to 200 bytes");
    folder.sh("touch load serve unload exit");
    running.wait().success();
    fails(RECORDING, "a", "it is not being recorded");
    assert_eq!(names(&folder.report(&[RECORDING])), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn only_who_may_write_the_recording_may_mark_it() {
    let folder = folder();
    let mut running = start_steps(&folder);
    folder.sh(r#"cp "$HEAPLAPSE" heaplapse; chmod 755 .; chmod 644 out.lapse"#);
    let as_nobody = |name| {
        let words =
            ["--reuid=65534", "--regid=65534", "--clear-groups", "./heaplapse", "mark", RECORDING, name];
        folder.command("setpriv", &words).run()
    };
    as_nobody("reader").fails_with(2, "Permission denied");
    folder.sh("chmod 666 out.lapse");
    as_nobody("writer").success();
    folder.sh("touch load serve unload exit");
    running.wait().success();
    assert_eq!(names(&folder.report(&[RECORDING])), ["writer"]);
}
