//! Reports and comparisons of made-up runs, checked through their outputs.

mod advice;
mod comparison;
mod outputs;
mod report;
mod scaling;

use heaplapse_format::{Exit, Header, Summary};
use serde_json::Value;

use crate::run::Run;
use crate::{Glyphs, Options, Report, Runs};

const MIB: u64 = 1 << 20;
const SECOND: u64 = 1_000_000_000;

/// Runs `0.lapse`, `1.lapse` and so on, a minute apart. Each takes 10 s, 5 s of CPU and 100 MiB
/// until `adjust` changes it.
fn runs(count: u64, adjust: impl Fn(u64, &mut Summary)) -> Runs {
    let run = |index: u64| {
        let start_unix_ns = (1_800_000_000 + 60 * index) * SECOND;
        let header = Header {
            command: vec!["./job".into()],
            host: "node0".into(),
            start_unix_ns,
            ..Header::default()
        };
        let mut summary = Summary {
            header,
            complete: true,
            exit: Exit::Code(0),
            duration_ns: 10 * SECOND,
            cpu_ns: Some(5 * SECOND),
            peak_bytes: Some(90 * MIB),
            max_rss_bytes: Some(100 * MIB),
            allocations: Some(1_000),
            read: Some(MIB),
            written: Some(0),
            ..Summary::default()
        };
        adjust(index, &mut summary);
        Run::new(format!("{index}.lapse").into(), summary, Default::default())
    };
    Runs::new((0..count).map(run).collect(), Vec::new())
}

fn label(summary: &mut Summary, key: &str, value: impl ToString) {
    summary.header.labels.insert(key.into(), value.to_string());
}

/// Reads flags that are written as on the command line.
fn options(flags: &str) -> Options {
    let mut options = Options::default();
    for pair in flags.split_whitespace().collect::<Vec<_>>().chunks(2) {
        match (pair[0], pair[1]) {
            ("--where", value) => options.conditions.push(value.parse().unwrap()),
            ("--since", value) => options.since = Some(value.parse().unwrap()),
            ("--until", value) => options.until = Some(value.parse().unwrap()),
            ("--group-by", value) => options.group_by.push(value.into()),
            ("--against", value) => options.against = Some(value.into()),
            ("--predict", value) => options.predict = Some(value.into()),
            ("--share", value) => options.share = value.parse().unwrap(),
            ("--margin", value) => options.margin = value.parse().unwrap(),
            (flag, _) => panic!("{flag}"),
        }
    }
    options
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn text(runs: &Runs, flags: &str) -> String {
    written(|out| Report::new(runs, &options(flags)).unwrap().write_text(out, Glyphs::Unicode))
}

fn groups(runs: &Runs, flags: &str) -> Vec<Value> {
    Report::new(runs, &options(flags)).unwrap().json_groups().collect()
}

#[track_caller]
fn group(runs: &Runs, flags: &str) -> Value {
    let [only] = groups(runs, flags).try_into().unwrap();
    only
}

fn error(runs: &Runs, flags: &str) -> String {
    Report::new(runs, &options(flags)).err().unwrap().to_string()
}

/// Asserts that `part` is in `whole`, however its lines are broken.
#[track_caller]
fn assert_says(whole: &impl ToString, part: &str) {
    let whole = whole.to_string();
    assert!(
        whole.split_whitespace().collect::<Vec<_>>().join(" ").contains(part),
        "no {part:?} in:\n{whole}"
    );
}
