//! What a recording holds of command lines and labels.

use super::*;

/// Has the secret in its own arguments, and gives it to a child, a forked shell and a static program.
const SCRIPT: &str = r#"/bin/true --password="$PW" --max-tokens 100; (:); ./static postgres://ann:"$PW"@db; : --token hunter2"#;

/// Returns all that the file holds, as text, and its report.
fn record(flags: &[&str]) -> (String, Report) {
    let folder = Folder::new();
    folder.compile_with("static.c", "int main(void) { return 0; }", "-static");
    folder.write("none.toml", "no-arguments = true");
    let labels = ["--label", "api_key=hunter2", "--label", "job=https://ann:hunter2@ci"];
    let words = [&["record", "-o", "out/"], &labels[..], flags, &["--", "sh", "-c", SCRIPT]].concat();
    folder.command(HEAPLAPSE, &words).env("PW", "hunter2").run().success();
    let path = only_file(&folder);
    let reader = heaplapse_format::Reader::open(&path).unwrap();
    let header = format!("{:?}", reader.header());
    let text = format!("{} {header} {:?}", path.display(), reader.map(Result::unwrap).collect::<Vec<_>>());
    (text, folder.report(&[path.to_str().unwrap()]))
}

fn only_file(folder: &Folder) -> std::path::PathBuf {
    folder.path("out").read_dir().unwrap().next().unwrap().unwrap().path()
}

#[test]
fn secrets_reach_neither_the_file_nor_its_name() {
    let (text, _) = record(&[]);
    assert!(!text.contains("hunter2"), "{text}");
    for kept in [r#""--password=***", "--max-tokens", "100""#, "postgres://ann:***@db", ": --token ***"] {
        assert!(text.contains(kept), "no {kept} in {text}");
    }
}

#[test]
fn keep_arguments_keeps_them_and_wins_over_the_config_file() {
    let (text, _) = record(&["--keep-arguments", "--config", "none.toml"]);
    assert!(text.contains("--password=hunter2") && !text.contains("***"), "{text}");
}

#[test]
fn no_arguments_keeps_only_the_programs() {
    for flags in [&["--no-arguments"][..], &["--config", "none.toml"]] {
        let (text, report) = record(flags);
        let commands = report.rows("processes").iter().map(|row| &row["command"]).chain([&report["command"]]);
        let words: std::collections::BTreeSet<_> = commands.map(Value::to_string).collect();
        assert_eq!(Vec::from_iter(words), [r#"["./static"]"#, r#"["/bin/true"]"#, r#"["sh"]"#]);
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_two_flags_exclude_each_other() {
    let folder = Folder::new();
    folder
        .recorder(&["--keep-arguments", "--no-arguments"], &["true"])
        .run()
        .fails_with(125, "--no-arguments");
}
