//! The SPANK plugin, in a real Slurm cluster on one host. Jobs are submitted by the user `nobody`.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::namespace::Namespace;
use crate::support::{Finished, Folder, HEAPLAPSE, Report, Run, project_path};

/// Task or array job N leaks N + 1 blocks of 1000 bytes. With an argument, it then waits to be ended.
const TASK: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    __attribute__((noinline)) void *grab(void) { return malloc(1000); }
    int main(int argc, char **argv) {
        const char *index = getenv("SLURM_ARRAY_TASK_ID");
        for (int n = atoi(index ? index : getenv("SLURM_PROCID")); n >= 0; n--) grab();
        if (argc > 1 && fclose(fopen(argv[1], "w")) == 0) pause();
    }"#;

pub(super) static SLURM_VERSION: LazyLock<String> =
    LazyLock::new(|| Folder::new().sh("/usr/sbin/slurmd --version"));

/// Cargo builds no `cdylib` for another package's tests.
static PLUGIN: LazyLock<String> = LazyLock::new(|| {
    let target = Path::new(HEAPLAPSE).ancestors().nth(2).unwrap();
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.env("SLURM_VERSION", &*SLURM_VERSION);
    cargo.args(["build", "--package", "heaplapse-spank", "--target-dir"]).arg(target);
    assert!(cargo.current_dir(project_path("")).status().unwrap().success());
    target.join("debug/libheaplapse_spank.so").display().to_string()
});

pub(super) struct Cluster(Namespace);

impl Cluster {
    pub(super) fn start() -> Self {
        Self::start_after("")
    }

    /// `setup` runs in the same shell as the script that starts the cluster.
    pub(super) fn start_after(setup: &str) -> Self {
        let cluster = Self(Namespace::new());
        cluster.folder().compile("task.c", TASK);
        cluster.folder().command("cp", &[&PLUGIN, "bin/plugin.so"]).run().success();
        cluster.configure("");
        cluster.0.run(&[setup, include_str!("start-slurm.sh")].join("\n")).success();
        cluster
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.0.folder
    }

    /// Slurm reads plugstack.conf anew for every step.
    pub(super) fn configure(&self, arguments: &str) {
        let line = format!("optional $PWD/bin/plugin.so heaplapse=$PWD/bin/heaplapse {arguments}");
        self.folder().sh(&format!("echo {line} >plugstack.conf"));
    }

    pub(super) fn script(&self, name: &str, body: &str) {
        self.folder().write(name, format!("#!/bin/bash\n{body}\n"));
        self.folder().sh(&format!("chmod 755 {name}"));
    }

    #[track_caller]
    pub(super) fn run(&self, commands: &str) -> Finished {
        self.folder().write("commands", commands);
        self.0.run(
            "env --ignore-environment SLURM_CONF=$PWD/slurm.conf PATH=$PWD/bin:/usr/bin:/bin \
             setpriv --reuid=nobody --regid=nogroup --clear-groups bash -e commands",
        )
    }

    /// Each file of a folder, in order of name.
    pub(super) fn reports(&self, folder: &str) -> Vec<Report> {
        let names = self.folder().sh(&format!("ls {folder}/*.lapse"));
        names.lines().map(|name| self.folder().report(&[name])).collect()
    }
}

fn seconds(report: &Report, label: &str) -> f64 {
    report["labels"][label].as_str().unwrap_or_else(|| panic!("no {label}")).parse().unwrap()
}

fn labels(report: &Report, keys: &[&str]) -> Value {
    keys.iter().map(|key| report["labels"][key].clone()).collect()
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn srun_gives_each_task_a_labelled_file() {
    let cluster = Cluster::start();
    let run = cluster.run("srun --heaplapse -n 2 ./task").success();
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    assert_eq!(
        cluster.folder().sh("stat -c '%U %n' heaplapse-1/*"),
        "nobody heaplapse-1/task-job1-step0-rank0.lapse\nnobody heaplapse-1/task-job1-step0-rank1.lapse\n"
    );
    for (rank, report) in (0..).zip(cluster.reports("heaplapse-1")) {
        assert_eq!(labels(&report, &["job", "step", "rank"]), json!(["1", "0", rank.to_string()]));
        assert_eq!((report.site("grab", "allocations"), &report["host"]), (rank + 1, &json!("localhost")));
        assert!(seconds(&report, "queue_wait_s") < 100.0);
        assert!((0.001..100.0).contains(&seconds(&report, "launch_delay_s")));
    }
    assert_eq!(cluster.folder().report(&["heaplapse-1"]).site("grab", "leaked_bytes"), 3000);

    cluster
        .run("salloc --heaplapse=inside --heaplapse-mode=counts --heaplapse-interval=2s srun task")
        .success();
    let report = cluster.folder().report(&["inside"]);
    assert_eq!((&report["mode"], &report["interval_s"]), (&json!("counts"), &json!(2.0)));
    assert!(seconds(&report, "queue_wait_s") < 100.0);
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn sbatch_records_an_array_and_the_steps_of_a_script() {
    let cluster = Cluster::start();
    cluster.script("array.sh", "./task");
    cluster.script("steps.sh", "cd bin; /usr/bin/srun ../task");
    let commands = "
        job=$(sbatch --parsable --hold --heaplapse=array --array=0-2 array.sh)
        sbatch --heaplapse=steps --export=NONE -n 2 steps.sh
        sleep 1; scontrol release $job
        while squeue --noheader | grep -q .; do sleep 0.1; done";
    cluster.run(commands).success();

    let mut array = cluster.reports("array");
    array.sort_by_key(|report| report["labels"]["array_index"].to_string());
    assert_eq!(array.len(), 3);
    for (index, report) in (0..).zip(array) {
        assert_eq!(
            labels(&report, &["array_job", "array_index", "step"]),
            json!(["1", index.to_string(), "batch"])
        );
        assert_eq!(report.site("grab", "allocations"), index + 1);
        assert!((1.0..100.0).contains(&seconds(&report, "queue_wait_s")));
    }
    let steps = cluster.reports("steps");
    let tasks = steps
        .iter()
        .map(|report| json!([labels(report, &["step", "rank"]), report.site("grab", "allocations")]));
    assert_eq!(tasks.collect::<Value>(), json!([[["batch", null], 0], [["0", "0"], 1], [["0", "1"], 2]]));
    assert!(steps.iter().all(|report| seconds(report, "queue_wait_s") == seconds(&steps[0], "queue_wait_s")));
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn a_cancelled_job_leaves_whole_files() {
    let cluster = Cluster::start();
    let commands = "
        job=$(sbatch --parsable --heaplapse=runs --wrap 'srun ./task started')
        until [ -e started ]; do sleep 0.1; done
        scancel $job
        while squeue --noheader | grep -q .; do sleep 0.1; done";
    cluster.run(commands).success();
    let reports = cluster.reports("runs");
    assert_eq!(
        reports.iter().map(|report| report["complete"].clone()).collect::<Value>(),
        json!([true, true])
    );
    assert_eq!(
        (reports[1].site("grab", "leaked_bytes"), &reports[1]["exit"]),
        (1000, &json!({"signal": 15}))
    );
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn flags_are_in_the_help_and_bad_values_queue_nothing() {
    let cluster = Cluster::start();
    for (command, job) in [("srun", "true"), ("salloc", "true"), ("sbatch", "--wrap true")] {
        let help = cluster.run(&format!("{command} --help")).stdout;
        for flag in ["--heaplapse=[FOLDER]", "--heaplapse-mode=MODE", "--heaplapse-interval=TIME"] {
            assert!(help.contains(flag), "{help}");
        }
        for (flag, cause) in
            [("-mode=all", "stacks, sizes"), ("-interval=0", "1ms"), ("=task", "not a folder")]
        {
            let run = cluster.run(&format!("{command} --heaplapse{flag} {job}"));
            assert!(run.code != 0 && run.stderr.contains(cause), "{run:?}");
        }
    }
    assert_eq!(cluster.run("srun printenv SLURM_JOB_ID").stdout, "1\n");
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn a_task_runs_as_it_would_alone() {
    let cluster = Cluster::start();
    cluster.script("prolog", "echo export FROM_PROLOG=yes; heaplapse --version >/dev/null");
    cluster.script(
        "show",
        r#"sleep 600 >/dev/null 2>&1 & read -r line; echo "$line $FROM_PROLOG $(ulimit -n) [$1]"; exit 7"#,
    );
    let show = |flag: &str| {
        cluster.run(&format!("ulimit -Sn 300; echo hi | srun {flag} --task-prolog=$PWD/prolog show 'a b'"))
    };
    let runs_with = |flag: &str, remark: &str| {
        let run = show(flag);
        assert_eq!((run.code, &*run.stdout), (7, "hi yes 300 [a b]\n"), "{run:?}");
        assert!(run.stderr.contains(remark), "{run:?}");
    };
    runs_with("", "");
    assert_eq!(cluster.run("srun env | grep -i '^[^=]*heaplapse' || ls | grep heaplapse || true").stdout, "");
    runs_with("--heaplapse=runs", "");
    assert_eq!(cluster.folder().report(&["runs"])["exit"], json!({"code": 7}));

    runs_with("--heaplapse=bin/forbidden", "without profiling: cannot write to the folder");
    cluster.configure("mode=everything");
    runs_with("--heaplapse", "without profiling");
    cluster.configure("heaplapse=/missing/heaplapse");
    runs_with("--heaplapse", "without profiling: cannot run /missing/heaplapse");
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn a_recorded_srun_keeps_its_recorder_to_itself() {
    let run = Cluster::start().run("LD_PRELOAD=libm.so.6 heaplapse record -q -- srun env").success();
    let ours: Vec<_> =
        run.stdout.lines().filter(|line| line.contains("PRELOAD") || line.contains("HEAPLAPSE")).collect();
    assert_eq!(ours, ["LD_PRELOAD=libm.so.6"]);
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn a_site_sets_defaults_and_runs_its_scripts_as_the_user() {
    let cluster = Cluster::start();
    cluster.script(
        "before",
        r#"echo "told=$HEAPLAPSE_JOB.$HEAPLAPSE_STEP.$HEAPLAPSE_TASK"; echo "user=$(id -un)""#,
    );
    let example = project_path("examples/slurm_to_sqlite.py");
    cluster.folder().command("cp", &[example.to_str().unwrap(), "after"]).run().success();
    cluster.configure("folder=$PWD/site/%u/%j mode=sizes interval=1s before=$PWD/before after=$PWD/after");
    cluster.run("HEAPLAPSE_DATABASE=$PWD/jobs.db srun --heaplapse-interval=50ms -n 2 ./task").success();

    let report = &cluster.reports("site/nobody/1")[1];
    assert_eq!(labels(report, &["told", "user"]), json!(["1.0.1", "nobody"]));
    assert_eq!((&report["mode"], &report["interval_s"]), (&json!("sizes"), &json!(0.05)));
    let query = "import sqlite3; rows = sqlite3.connect('jobs.db').execute
print(*rows('SELECT job, step, task, user FROM slurm_tasks ORDER BY task'), *rows('SELECT count(*) FROM recordings'))";
    let answer = cluster.folder().command("python3", &["-c", query]).run().success().stdout;
    assert_eq!(answer, "(1, '0', 0, 'nobody') (1, '0', 1, 'nobody') (2,)\n");

    cluster.configure("before=/bin/false after=/missing");
    let run = cluster.run("srun --heaplapse=runs ./task").success();
    assert!(run.stderr.contains("/bin/false") && run.stderr.contains("/missing"), "{run:?}");
    assert_eq!(cluster.folder().report(&["runs"]).site("grab", "allocations"), 1);
}
