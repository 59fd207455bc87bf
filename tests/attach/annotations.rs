//! Marks and pools of a program that was running before `record` came.

use super::*;

const POOL: &str = r#"
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "heaplapse.h"

__attribute__((noipa)) void carve(char *block) {
    heaplapse_alloc(block, 100);
}

int main(void) {
    char *pool = malloc(1 << 16);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    while (write(1, "\n", 1) == 1) {
        while (unlink("go") != 0) usleep(1000);
        heaplapse_mark("before");
        for (int i = 0; i < 10; i++) carve(pool + 128 * i);
        heaplapse_free(pool);
        heaplapse_mark("after");
    }
}
"#;

const SCRIPT: &str = "import ctypes, heaplapse, os, time
ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1))  # PR_SET_PTRACER_ANY
while True:
    print(flush=True)
    while not os.path.exists('go'): time.sleep(0.001)
    os.unlink('go')
    heaplapse.mark('before')
    heaplapse.mark('after')";

/// Records two rounds of the program's work, each after one that is not recorded.
#[track_caller]
fn record_rounds(folder: &Folder, running: &Running) -> [Report; 2] {
    wait_until("the start", || !running.stdout().is_empty());
    let round = || {
        let before = running.stdout().len();
        folder.write("go", "");
        wait_until("a round", || running.stdout().len() > before);
    };
    [(); 2].map(|()| {
        round();
        let report = record_during(folder, pid_of(running), &[], round);
        let marks = report.rows("marks").iter().map(|mark| (mark["name"].as_str(), mark["exact"] == true));
        assert_eq!(marks.collect::<Vec<_>>(), [(Some("before"), true), (Some("after"), true)]);
        report
    })
}

#[test]
fn the_header_works_in_each_recording_and_is_harmless_between_them() {
    let folder = Folder::new();
    folder.write("heaplapse.h", fs::read_to_string(project_path("include/heaplapse.h")).unwrap());
    folder.compile("pool.c", POOL);
    let running = folder.command("./pool", &[]).start();
    for report in record_rounds(&folder, &running) {
        assert_eq!(
            ["allocations", "frees", "leaked_bytes"].map(|key| report.site("carve", key)),
            [10, 1, 900]
        );
    }
}

#[test]
#[ignore = "needs python3"]
fn python_finds_a_recorder_that_came_after_its_first_mark() {
    let folder = Folder::new();
    let path = format!("PYTHONPATH={}", project_path("python").display());
    record_rounds(&folder, &folder.command("env", &[&path, "/usr/bin/python3", "-B", "-c", SCRIPT]).start());
}
