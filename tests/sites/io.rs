use serde_json::Value;

use super::{folder_with, list, messages};
use crate::support::{Folder, HEAPLAPSE, RECORDING, Report, is_function, number, project_path};

fn sites<'a>(report: &'a Report, function: &str) -> Vec<&'a Value> {
    let has_it = |site: &&Value| list(&site["stack"]).iter().any(|frame| is_function(frame, function));
    report.rows("io_sites").iter().filter(has_it).collect()
}

fn moved(report: &Report, function: &str, key: &str) -> u64 {
    sites(report, function).iter().map(|site| number(site, key)).sum()
}

#[test]
fn bytes_and_calls_go_to_the_stack_that_made_them() {
    let folder = folder_with("writers.cpp");
    let (run, report) = folder.record(&["./writers"]);
    run.success();
    let expected = [
        ("tiny_writes", "written", 60_000),
        ("tiny_writes", "write_calls", 20_000),
        ("one_large_write", "written", 4 << 20),
        ("through_stdio", "written", 10_000),
        ("through_streams", "read", 10_000),
        ("on_a_socket", "read", 77),
        ("on_a_socket", "written", 77),
        ("in_a_handler", "written", 5),
    ];
    assert_eq!(expected.map(|(function, key, _)| (function, key, moved(&report, function, key))), expected);
    assert_eq!(report["io_sites"][0]["stack"][0]["function"], "one_large_write");
    assert_eq!(report["io_sites"][0]["endpoints"][0]["name"], folder.path("log").to_str().unwrap());
    for key in ["read", "written", "read_calls", "write_calls"] {
        let by_site: u64 = report.rows("io_sites").iter().map(|site| number(site, key)).sum();
        assert_eq!(by_site, report.total(&format!("file.{key}")) + report.total(&format!("network.{key}")));
    }

    // The large write hides the tiny ones in the file's mean.
    let found = messages(&report, "small-io");
    assert!(found.len() == 1 && found[0].starts_with("20,000 writes to"), "{found:?}");
    assert!(found[0].contains("They come from tiny_writes (writers.cpp:18)."), "{found:?}");
    let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
    assert!(text.split_once("\nI/O").unwrap().1.contains("through_stdio  writers.cpp:"), "{text}");

    let filtered = folder.report(&[RECORDING, "--filter", "on_a_socket"]);
    assert_eq!((filtered.rows("io_sites").len(), messages(&filtered, "small-io").len()), (2, 0));
    folder.sh(r#""$HEAPLAPSE" record -q -o again.lapse ./writers; "$HEAPLAPSE" merge out.lapse again.lapse -o both.lapse"#);
    assert_eq!(moved(&folder.report(&["both.lapse"]), "tiny_writes", "write_calls"), 40_000);
}

#[test]
fn io_sites_are_unknown_where_they_were_not_recorded() {
    let folder = Folder::new();
    for flags in [&["--no-io"][..], &["--mode", "sizes"]] {
        let (_, report) = folder.record_with(flags, &["echo", "some text"]);
        assert_eq!(report.get("io_sites"), Some(&Value::Null), "{flags:?}");
        std::fs::remove_file(folder.path(RECORDING)).unwrap();
    }
    let old = project_path("tests/fixtures/version-1.lapse");
    assert_eq!(folder.report(&[old.to_str().unwrap()]).get("io_sites"), Some(&Value::Null));
}

#[test]
#[ignore = "needs Python"]
fn python_lines_get_their_io() {
    let folder = Folder::new();
    let script = "import os\ndef log(file):\n    for _ in range(20000):\n        os.write(file, b'abc')\n\
                  def save():\n    with open('saved', 'w') as file:\n        file.write('x' * 100000)\n\
                  log(os.open('log', os.O_WRONLY | os.O_CREAT))\nsave()\n";
    folder.write("job.py", script);
    let (_, report) = folder.record(&["/usr/bin/python3", "job.py"]);
    assert_eq!((moved(&report, "log", "written"), moved(&report, "save", "written")), (60_000, 100_000));
    assert!(messages(&report, "small-io")[0].contains("log (job.py:4)"), "{}", report["findings"]);
}

#[test]
fn diff_names_the_line_whose_io_changed_although_it_has_moved() {
    let folder = folder_with("writers.cpp");
    folder.sh(r#""$HEAPLAPSE" record -q -o old.lapse ./writers"#);
    folder.compile("writers.cpp", &format!("\n\n{}", folder.read("writers.cpp").replace("20000;", "25000;")));
    folder.sh(r#""$HEAPLAPSE" record -q -o new.lapse ./writers"#);
    let diff =
        Report::parse(&folder.heaplapse(&["diff", "old.lapse", "new.lapse", "--json"]).success().stdout);
    let [site] = diff.rows("io_sites") else { panic!("{}", diff["io_sites"]) };
    assert_eq!(
        (&site["stack"][0]["function"], &site["stack"][0]["line"]),
        (&"tiny_writes".into(), &20.into())
    );
    assert_eq!([&site["old"], &site["new"]].map(|side| number(side, "write_calls")), [20_000, 25_000]);

    let gate = folder.heaplapse(&["diff", "old.lapse", "new.lapse", "--fail-on", "written>+1K"]);
    let (rules, rest) = gate.stdout.split_once("TOTALS").unwrap();
    assert!(gate.code == 1 && rules.contains("tiny_writes  writers.cpp:20"), "{gate:?}");
    assert!(rest.lines().any(|line| line.contains("+5,000") && line.contains("tiny_writes")), "{rest}");
}

#[test]
fn exports_weigh_stacks_by_their_io() {
    let folder = folder_with("writers.cpp");
    folder.record(&["./writers"]);
    let export = |flags: &str| folder.sh(&format!(r#""$HEAPLAPSE" export {RECORDING} {flags}"#));
    assert!(
        export("--format folded --metric io_calls -o -")
            .lines()
            .next()
            .unwrap()
            .ends_with(";tiny_writes 20000")
    );
    assert!(export("--format folded --metric written -o -").contains(";one_large_write 4194304\n"));
    let table = export("--format csv --table io_sites -o -");
    assert!(
        table.lines().any(|row| row.contains(",one_large_write,") && row.contains(",0,4194304,0,")),
        "{table}"
    );
    let profile = export("--format pprof --metric io_bytes -o - | gzip -d | tr -cd '[:print:]'");
    assert!(profile.contains("io_calls") && profile.contains("on_a_socket") && !profile.contains("inuse"));
}

#[test]
fn the_viewer_leads_from_a_file_to_its_sites_and_on_to_their_callers() {
    let folder = folder_with("writers.cpp");
    folder.record(&["./writers"]);
    let mut terminal = folder.on_terminal(&[HEAPLAPSE, RECORDING]);
    terminal.shows(&["q quit"]).send("4").shows(&["▶", "/log"]);
    terminal.send("\r").shows(&["▶", "4.00 MiB", "one_large_write"]).lacks("through_stdio");
    terminal.send("j\r").shows(&["tiny_writes", "58.6 KiB read and written"]);
    terminal.send("m").shows(&["tiny_writes", "20.0k I/O calls"]);
    terminal.send("4oooo").shows(&["9.77 KiB", "through_streams"]);
    assert_eq!(terminal.send("q").wait(), 0);
}
