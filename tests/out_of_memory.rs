//! Real kills, in cgroups that these tests make below their own and remove.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Folder, RECORDING, Report, Run, number, wait_until};

const LIMIT: u64 = 128 << 20;

/// `hog MIB` takes that much in `grow`, on top of a table. With a second argument, it then waits.
const HOG: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
__attribute__((noinline)) void *table(void) { return memset(malloc(20 << 20), 1, 20 << 20); }
__attribute__((noinline)) void *grow(void) { return memset(malloc(1 << 20), 1, 1 << 20); }
int main(int count, char **words) {
    FILE *score = fopen("/proc/self/oom_score_adj", "w");
    fputs("1000", score);
    fclose(score);
    table();
    for (int mib = atoi(words[1]); mib > 0; mib--) {
        grow();
        usleep(4000);
    }
    if (count > 2) pause();
    return 0;
}
"#;

/// A cgroup with a limit, and one inside it without.
struct Cgroup {
    outer: PathBuf,
    folder: Folder,
}

impl Cgroup {
    fn new(name: &str) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own
            .lines()
            .find_map(|line| line.split_once(":memory:"))
            .expect("version 1's memory controller")
            .1;
        let outer =
            PathBuf::from(format!("/sys/fs/cgroup/memory{own}/heaplapse-{name}-{}", std::process::id()));
        fs::create_dir_all(outer.join("inner")).unwrap();
        let cgroup = Self { outer, folder: Folder::new() };
        fs::write(cgroup.outer.join("memory.limit_in_bytes"), LIMIT.to_string()).unwrap();
        fs::write(cgroup.outer.join("inner/memory.swappiness"), "0").unwrap();
        cgroup.folder.compile("hog.c", HOG);
        cgroup
    }

    /// A script that moves its shell in first.
    fn inside(&self, command: &str) -> String {
        format!("echo $$ > {}/inner/cgroup.procs; {command}", self.outer.display())
    }

    fn run(&self, command: &str) -> crate::support::Running {
        let mut shell = self.folder.command("sh", &["-c", &self.inside(command)]);
        shell.env("HEAPLAPSE", crate::support::HEAPLAPSE).start()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("an empty cgroup", || fs::remove_dir(self.outer.join("inner")).is_ok());
        fs::remove_dir(&self.outer).unwrap();
    }
}

fn first_finding(report: &Report) -> &str {
    assert_eq!(report["findings"][0]["kind"], "out-of-memory", "{}", report["findings"]);
    report["findings"][0]["message"].as_str().unwrap()
}

fn verdicts(report: &Report) -> Value {
    report.rows("processes").iter().map(|process| process["oom_killed"].clone()).collect()
}

#[test]
#[ignore = "needs root, and version 1 of the memory controller"]
fn a_kill_at_an_ancestors_limit_is_explained() {
    let cgroup = Cgroup::new("kill");
    let run = cgroup.run(&format!("exec $HEAPLAPSE record -o {RECORDING} -- ./hog 500")).wait();
    assert!(run.code == 137 && run.stderr.contains("memory limit of 128 MiB"), "{run:?}");
    let report = cgroup.folder.report(&[RECORDING]);
    assert_eq!(report["limit"], json!({"bytes": LIMIT, "peak_bytes": LIMIT, "oom_kills": 1}));
    assert_eq!(verdicts(&report), json!([true]));
    let message = first_finding(&report);
    for part in
        ["The kernel killed hog (pid", "(heap ", "grow (hog.c:7) held", "table (hog.c:6) held 20.0 MiB."]
    {
        assert!(message.contains(part), "no {part:?} in {message}");
    }
    assert!(report.finds("out-of-memory", "grow"));
    let text = cgroup.folder.heaplapse(&["report", RECORDING]).success().stdout;
    assert!(text.contains("killed: out of memory") && text.contains("memory limit: 128 MiB"), "{text}");

    cgroup.folder.heaplapse(&["export", RECORDING, "-o", "out.sqlite"]).success();
    let database = rusqlite::Connection::open(cgroup.folder.path("out.sqlite")).unwrap();
    let query = "SELECT limit_bytes, oom_kills, oom_killed FROM recordings, processes";
    assert_eq!(database.query_row(query, [], |row| row.try_into()), Ok((LIMIT, 1, true)));

    cgroup.folder.heaplapse(&["merge", RECORDING, "-o", "merged.lapse"]).success();
    let merged = cgroup.folder.report(&["merged.lapse"]);
    assert_eq!((&merged["limit"], verdicts(&merged)), (&report["limit"], json!([true])));
}

#[test]
#[ignore = "needs root, and version 1 of the memory controller"]
fn a_child_that_moves_into_a_cgroup_is_followed_there() {
    let cgroup = Cgroup::new("child");
    cgroup.folder.write("job", cgroup.inside("exec ./hog 500"));
    let (run, report) = cgroup.folder.record(&["sh", "-c", "sh job; true"]);
    assert_eq!((run.code, number(&report["limit"], "bytes")), (0, LIMIT));
    let killed: Vec<_> =
        report.rows("processes").iter().filter(|process| process["oom_killed"] == true).collect();
    assert_eq!((killed.len(), &killed[0]["command"][0]), (1, &json!("./hog")));
    assert!(first_finding(&report).contains("killed hog"));
}

#[test]
#[ignore = "needs root, and version 1 of the memory controller"]
fn a_file_that_stops_at_the_limit_has_a_probable_kill() {
    let cgroup = Cgroup::new("cut");
    let mut running = cgroup.run(&format!("exec $HEAPLAPSE record -o {RECORDING} -- ./hog 20 wait"));
    let report = || {
        Some(cgroup.folder.heaplapse(&["report", "--json", RECORDING]))
            .filter(|run| run.code == 0)
            .map(|run| Report::parse(&run.stdout))
    };
    wait_until("all blocks", || report().is_some_and(|report| report.site("grow", "allocations") == 20));
    assert!(!report().unwrap()["findings"].to_string().contains("out-of-memory"));
    // How much `record` itself takes varies, so the limit comes to the program.
    let stat = fs::read_to_string(cgroup.outer.join("memory.stat")).unwrap();
    let cache: u64 =
        stat.lines().find_map(|line| line.strip_prefix("total_cache ")).unwrap().parse().unwrap();
    let usage: u64 =
        fs::read_to_string(cgroup.outer.join("memory.usage_in_bytes")).unwrap().trim().parse().unwrap();
    fs::write(cgroup.outer.join("memory.limit_in_bytes"), ((usage - cache) / 100 * 107).to_string()).unwrap();
    wait_until("the finding", || report().unwrap()["findings"][0]["kind"] == "out-of-memory");
    kill_process_group(running.pid(), Signal::KILL).unwrap();
    running.wait();
    let report = report().unwrap();
    assert!(first_finding(&report).contains("probable kill of hog"));
    assert_eq!(verdicts(&report), json!([null]));
}

#[test]
#[ignore = "needs root, and version 1 of the memory controller"]
fn another_sigkill_and_a_full_page_cache_are_no_lack_of_memory() {
    let cgroup = Cgroup::new("calm");
    let job = "truncate -s 200M big; cat big > /dev/null; echo $$; exec sleep 100";
    let mut running = cgroup.run(&format!("exec $HEAPLAPSE record -o {RECORDING} -- sh -c '{job}'"));
    wait_until("the pid", || running.stdout().ends_with('\n'));
    kill_process(Pid::from_raw(running.stdout().trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    assert_eq!(running.wait().code, 137);
    let report = cgroup.folder.report(&[RECORDING]);
    assert_eq!([number(&report["limit"], "bytes"), number(&report["limit"], "oom_kills")], [LIMIT, 0]);
    assert!(report.rows("processes").iter().all(|process| process["oom_killed"] == false));
    assert!(!report["findings"].to_string().contains("out-of-memory"));
}

#[test]
#[ignore = "needs root, and version 1 of the memory controller"]
fn advice_is_above_the_limit_that_killed_one_of_the_runs() {
    let cgroup = Cgroup::new("advice");
    let record = "$HEAPLAPSE record -q -o runs/ --";
    cgroup
        .run(&format!("{record} ./hog 500; for run in 1 2 3 4 5; do {record} ./hog 1; done"))
        .wait()
        .success();
    let stats =
        cgroup.folder.heaplapse(&["stats", "--json", "--group-by", "program", "runs"]).success().stdout;
    let group = &serde_json::from_str::<Value>(&stats).unwrap()["groups"][0];
    assert_eq!([&group["runs"], &group["advice"]["memory_bytes"]], [5, 154 << 20]);
    assert_eq!(group["failed"][0]["reason"], "killed by SIGKILL, out of memory at a limit of 128 MiB");
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn without_the_cgroups_files_the_limit_is_unknown() {
    let folder = Folder::new();
    folder.sh(&format!(
        "unshare --mount sh -c 'mount -t tmpfs none /sys/fs/cgroup; $HEAPLAPSE record -o {RECORDING} true'"
    ));
    let report = folder.report(&[RECORDING]);
    assert_eq!((&report["limit"], verdicts(&report)), (&Value::Null, json!([null])));
    assert_eq!(report.warnings("cgroup").len(), 1);
}
