//! `heaplapse export`: every format against the report, in every mode and scope, with its real reader.

mod command;
mod csv;
mod folded;
mod html;
mod html_in_browser;
mod massif;
mod perfetto;
mod pprof;
mod sqlite;

use heaplapse_analysis::testing::Builder;
use heaplapse_format::{Exit, IoKind, Mode};
use serde_json::Value;

use crate::support::{Folder, Report, Run, browser_flags};

const COUNTERS: [&str; 6] =
    ["allocations", "frees", "allocated_bytes", "peak_bytes", "leaked_bytes", "temporary"];
/// Syntax of every format, as a function's, a thread's and a file's name.
const ODD_NAME: &str = "=1+1;\"a\",b\n\x1b[2J#0</script><img/src=x/onerror=document.title='ran'>";
/// The same, as exports spell it.
const ODD_NAME_SHOWN: &str = r#"=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title='ran'>"#;

/// A server with a cache that grows, a worker that churns and spikes, and a child that execs.
fn server(mode: Mode, intervals: u64) -> Builder {
    let mut run = Builder::new("./server --port 8080");
    run.header.mode = mode;
    run.header.labels.insert("branch".into(), "main".into());
    let (main, worker, odd) =
        (Builder::MAIN, run.thread(Builder::MAIN, "worker"), run.thread(Builder::MAIN, ODD_NAME));
    let index = run.stack("xmalloc@util.c:3 < load_index@index.c:31 < main@main.c:10");
    let cache = run.stack("Cache::insert(int)@cache.cpp:88 < serve@main.c:40 < main@main.c:20");
    let parse = run.stack("parse@parse.c:5 < /usr/lib/libwork.so!?1 < work@main.c:50");
    let burst = run.stack("burst@parse.c:9 < work@main.c:51");
    let strange = run.stack(&format!("{ODD_NAME}@{ODD_NAME}.c:1 < main@main.c:30"));
    run.alloc(main, index, 4, 250_000).alloc(odd, strange, 3, 30_000).map(main, index, 1 << 20);
    run.read(odd, IoKind::File, ODD_NAME, 2, 5_000);
    let mut child = None;
    for interval in 0..intervals {
        run.alloc(main, cache, 10, 10_000)
            .churn(worker, parse, 1_000, 48)
            .rss(main, 9_000_000 + 100_000 * interval);
        run.read(worker, IoKind::Network, "tcp 127.0.0.1:5000", 5, 700).cpu(worker, 20_000_000);
        run.write(main, IoKind::File, "/var/log/server.log", 1, 90);
        match interval {
            5 => _ = run.alloc(worker, burst, 1, 8_000_000).free(worker, burst, 1, 8_000_000),
            8 => {
                let shell = run.spawn("sh -c gzip", |process| process.pid = 200);
                run.alloc(shell, parse, 2, 64).exit(shell, Exit::Exec);
                let gzip = *child.insert(run.spawn("gzip", |process| process.pid = 200));
                run.alloc(gzip, index, 7, 100_000).write(gzip, IoKind::Pipe, "pipe", 3, 333);
            }
            14 => _ = run.exit(child.unwrap(), Exit::Code(3)),
            // Idle intervals have no record.
            20 => _ = run.tick().tick().tick(),
            _ => {}
        }
        run.tick();
    }
    run.free(main, cache, 10 * intervals, 10_000).warn("no-symbols", "libwork.so has no symbols");
    run
}

/// A folder with the server as `run.lapse`.
fn folder() -> Folder {
    let folder = Folder::new();
    server(Mode::Stacks, 30).save(&folder.path("run.lapse"));
    folder
}

/// One recording in one scope, and what `report` says about it.
struct Case<'a> {
    folder: &'a Folder,
    args: Vec<&'a str>,
    report: Report,
}

impl Case<'_> {
    /// Returns stdout.
    #[track_caller]
    fn export(&self, flags: &[&str]) -> String {
        self.folder.heaplapse(&[&["export"], &self.args[..], flags].concat()).success().stdout
    }

    /// A counter summed over the report's sites. It is the total's too, but for the peaks of several processes.
    fn of_sites(&self, key: &str) -> u64 {
        let sum = self.report.rows("sites").iter().map(|site| site[key].as_u64().unwrap()).sum();
        assert!(
            sum == self.report.total(key) || (key == "peak_bytes" && self.report.rows("processes").len() > 1)
        );
        sum
    }

    fn io(&self, key: &str) -> u64 {
        io_total(&self.report["totals"], key)
    }
}

fn io_total(row: &Value, key: &str) -> u64 {
    row["io"].as_object().unwrap().values().map(|kind| kind[key].as_u64().unwrap()).sum()
}

fn in_every_mode_and_scope(check: impl Fn(&Case)) {
    let folder = folder();
    server(Mode::Sizes, 30).save(&folder.path("sizes.lapse"));
    server(Mode::Counts, 30).save(&folder.path("counts.lapse"));
    let cases = [
        "run.lapse",
        "run.lapse --from 650ms --to 1.2s",
        "run.lapse --from 2s",
        "run.lapse --pid 200",
        "run.lapse --thread worker",
        "run.lapse --filter Cache|load_ --to 2",
        "run.lapse --from 1h",
        "sizes.lapse --pid 100",
        "counts.lapse",
    ];
    for case in cases {
        println!("case: {case}");
        let args: Vec<_> = case.split(' ').collect();
        check(&Case { folder: &folder, report: folder.report(&args), args });
    }
}

/// The page at `url` as headless Chromium has it once its scripts have run, and what they logged.
fn browse(folder: &Folder, url: &str) -> (String, String) {
    let mut args = browser_flags();
    args.extend(["--enable-logging=stderr", "--virtual-time-budget=20000", "--dump-dom", url]);
    let run = folder.command("chromium", &args).run().success();
    (run.stdout, run.stderr.lines().filter(|line| line.contains(":CONSOLE")).collect())
}
