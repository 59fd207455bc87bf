//! `heaplapse spark`, on Spark itself and on a stand-in for its launcher.

use std::collections::BTreeSet;

use super::namespace::Namespace;
use crate::support::{Folder, number};

#[test]
#[ignore = "needs Spark at $SPARK_HOME, and root for a network namespace"]
fn two_executors_read_the_input_once() {
    const LINES: u64 = 200_000;
    const PARTS: u64 = 8;
    /// A part reads past its end to finish a line, through two buffers of 64 KiB, one behind the other.
    const READ_AHEAD: u64 = 2 * (64 << 10);

    let place = Namespace::new();
    let folder = &place.folder;
    let input: String = (0..LINES).map(|line| format!("{line:099}\n")).collect();
    folder.write("input/lines.txt", &input);
    folder.write("count_lines.py", include_str!("count_lines.py"));
    let run = place.run(&format!(
        "export SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_DIRS=$PWD/scratch JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1
         export PYSPARK_PYTHON=$(python3 -c 'import sys; print(sys.executable)')
         heaplapse spark -o runs/ --io-path input -- \"${{SPARK_HOME:?}}/bin/spark-submit\" \
             --master 'local-cluster[2,1,1024]' --conf spark.ui.enabled=false \
             count_lines.py $PWD/input/lines.txt {PARTS}"
    ));
    assert_eq!(run.success().stdout, format!("{LINES} lines\n"));

    // With every stack of Java and Python spelled out, the JSON has gigabytes.
    let report = folder.report(&["runs", "--top", "1"]);
    assert_eq!(report["complete"], true);
    let workers = report.rows("workers");
    let names: Vec<_> = workers.iter().map(|worker| worker["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["executor 0", "executor 1"]);
    assert!(report["labels"]["application"].as_str().unwrap().starts_with("app-"));

    let (read, size) = (report.total("file.read"), input.len() as u64);
    assert!((size..=size + (PARTS - 1) * READ_AHEAD).contains(&read), "{read} bytes read of {size}");
    let executors_where = |holds: fn(&serde_json::Value) -> bool| {
        let processes = report.rows("processes").iter().filter(|process| holds(process));
        processes.map(|process| process["labels"]["executor"].to_string()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!(executors_where(|process| number(process, "file.read") > 0), 2);
    assert_eq!(executors_where(|process| process["command"].to_string().contains("pyspark.daemon")), 2);
    assert_eq!(executors_where(|process| process["command"].to_string().contains("SparkSubmit")), 0);
}

/// A launcher that starts one executor as Spark does, and a `java` that says how it was started.
fn stand_ins() -> Folder {
    let folder = Folder::new();
    let launcher = r#"#!/bin/sh
        for word; do case $word in spark.executorEnv.JAVA_HOME=*) export JAVA_HOME="${word#*=}";; esac; done
        cd / && "$JAVA_HOME/bin/java" Backend --executor-id 7 --app-id app-1 && exit 3"#;
    folder.write("spark-submit", launcher);
    folder.write("my jdk/bin/java", "#!/bin/sh\necho \"${JAVA_HOME##*/}: $*\"");
    folder.sh("chmod +x spark-submit 'my jdk/bin/java'");
    folder
}

#[test]
fn executors_get_the_java_that_the_job_asked_for() {
    let folder = stand_ins();
    let java = format!("spark.executorEnv.JAVA_HOME={}", folder.path("my jdk").display());
    let flags = ["spark", "-o", "it's 100%j", "--mode", "sizes", "--label", "try=1"];
    let run = folder.heaplapse(&[&flags[..], &["--", "./spark-submit", "--conf", &java, "job.py"]].concat());
    assert_eq!((run.code, &*run.stdout), (3, "my jdk: Backend --executor-id 7 --app-id app-1\n"), "{run:?}");
    let report = folder.report(&["it's 100%j/java-app-1-executor7.lapse"]);
    assert_eq!(report["labels"], serde_json::json!({"application": "app-1", "executor": "7", "try": "1"}));
    assert_eq!(report["mode"], "sizes");
}

#[test]
fn mistakes_are_named_before_spark_starts() {
    let folder = stand_ins();
    folder
        .heaplapse(&["spark", "-o", "runs", "--mode", "all", "--", "./spark-submit"])
        .fails_with(125, "all");
    folder
        .heaplapse(&["spark", "-o", "spark-submit", "--", "./spark-submit"])
        .fails_with(125, "spark-submit");
    folder.heaplapse(&["spark", "-o", "runs", "--", "./missing"]).fails_with(127, "missing");
    folder.heaplapse(&["spark", "-o", "runs", "--", "true"]).fails_with(0, "no executor");
}
