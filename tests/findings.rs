//! Findings on real programs: none for healthy ones, and the right one for each fault.

use serde_json::Value;

use crate::support::{Folder, RECORDING, Report};

fn kinds(report: &Report) -> Vec<&str> {
    report.rows("findings").iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

fn record(file: &str, source: &str) -> (Folder, Report) {
    let folder = Folder::new();
    folder.compile(file, source);
    let (run, report) = folder.record_with(&["--interval", "50ms"], &["./app"]);
    run.success();
    (folder, report)
}

#[test]
fn what_the_c_and_cxx_runtimes_keep_is_no_leak() {
    let source = r#"
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <dlfcn.h>
#include <iconv.h>
#include <iostream>
#include <pwd.h>
#include <string>
#include <thread>
int main() {
    std::ios::sync_with_stdio(false);
    setlocale(LC_ALL, "C.UTF-8");
    time_t now = time(nullptr);
    printf("%s %p %p\n", ctime(&now), (void *)getpwuid(0), dlopen("libresolv.so.2", RTLD_NOW));
    char *line = nullptr;
    size_t size = 0;
    getline(&line, &size, stdin);
    free(line);
    for (int i = 0; i < 20; i++) setenv(("NAME" + std::to_string(i)).c_str(), "value", 1);
    iconv_close(iconv_open("UTF-16", "ISO-8859-15"));
    std::thread([] { thread_local std::string own(100, 'x'); std::cout << own; }).join();
}
"#;
    let (_, report) = record("app.cpp", source);
    assert!(report.total("leaked_bytes") > 100_000);
    assert_eq!(report["findings"], Value::Array(Vec::new()));
}

#[test]
fn what_rusts_runtime_keeps_is_no_leak() {
    let source = r#"
static TABLE: std::sync::OnceLock<Vec<u64>> = std::sync::OnceLock::new();
fn main() {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).unwrap();
    println!("{}", std::thread::spawn(|| TABLE.get_or_init(|| vec![1; 9_999]).len()).join().unwrap());
}
"#;
    let (folder, report) = record("app.rs", source);
    assert!(report.total("leaked_bytes") > 80_000);
    assert_eq!(report["findings"], Value::Array(Vec::new()));

    folder.sh("strip app");
    assert_eq!(folder.record(&["./app"]).1["findings"], Value::Array(Vec::new()));
}

#[test]
fn a_linked_in_cxx_runtime_and_cached_thread_stacks_are_no_leak() {
    let source = r#"
#include <pthread.h>
int main() {
    try { throw 1; } catch (int) {}
    pthread_t threads[60];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    for (auto &thread : threads) pthread_create(&thread, &small, [](void *none) { return none; }, nullptr);
    for (auto &thread : threads) pthread_join(thread, nullptr);
}
"#;
    let folder = Folder::new();
    folder.compile_with("app.cpp", source, "-static-libstdc++ -pthread");
    folder.sh("strip -o stripped app");
    for program in ["./app", "./stripped"] {
        let (_, report) = folder.record(&[program]);
        assert!(report.total("leaked_bytes") > 80_000);
        assert_eq!(report["findings"], Value::Array(Vec::new()), "{program}");
    }
}

#[test]
fn everyday_tools_have_no_findings() {
    let folder = Folder::new();
    folder.write("hello.c", "#include <stdio.h>\nint main(void) { return puts(\"hello\"); }\n");
    let (run, report) = folder.record(&["sh", "-ec", "ls -l /usr/bin; seq 100000 | sort -r; cc -O2 hello.c"]);
    run.success();
    assert_eq!(report["findings"], Value::Array(Vec::new()));
}

#[test]
fn leaks_lead_the_report_and_can_be_suppressed() {
    let source = r#"
#include <stdlib.h>
#include <string.h>
void *volatile sink;
__attribute__((noinline)) void known(void) { sink = malloc(50000); }
__attribute__((noinline)) void copy_name(void) { sink = strdup("a name"); }
int main(void) {
    known();
    for (int i = 0; i < 100; i++) copy_name();
}
"#;
    let (folder, report) = record("app.c", source);
    assert!(report.finds("leak", "known") && report.finds("leak", "copy_name"));
    let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
    let lead = text.split_once("\nHEAP\n").unwrap().0;
    assert!(
        lead.contains("leak  copy_name (app.c:6) left 700 B live at exit: none of its 100 blocks was freed."),
        "{text}"
    );

    folder.write("lsan.supp", "\u{feff}# on purpose\r\nleak:^known$\r\n");
    let report = folder.report(&[RECORDING, "--suppressions", "lsan.supp"]);
    assert_eq!((kinds(&report), report.site("known", "leaked_bytes")), (vec!["leak"], 50_000));
    assert!(report.finds("leak", "copy_name"));
    assert_eq!(folder.report(&[RECORDING, "--top", "1"])["findings"][1]["site"], Value::Null);

    folder.write("bad.supp", "leak:a\nknown\n");
    folder.heaplapse(&["report", RECORDING, "--suppressions", "bad.supp"]).fails_with(2, "bad.supp, line 2");
}

#[test]
fn a_pattern_as_leak_sanitizer_prints_it_suppresses_a_template() {
    let source = r#"
void *volatile sink;
template <class T> __attribute__((noinline)) T *make() { return new T[5000]; }
int main() {
    sink = make<int>();
    sink = make<long>();
}
"#;
    let (folder, _) = record("app.cpp", source);
    folder.write("lsan.supp", "leak:int* make<int>()\n");
    let report = folder.report(&[RECORDING, "--suppressions", "lsan.supp"]);
    assert!(report.finds("leak", "make<long>") && kinds(&report) == ["leak"], "{}", report["findings"]);
}

#[test]
fn a_buffer_grown_and_written_a_few_bytes_at_a_time() {
    let source = r#"
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((noinline)) char *append(char *text, size_t size) { return realloc(text, size); }
int main(void) {
    char *text = 0;
    int log = open("log.txt", O_WRONLY | O_CREAT, 0600);
    for (size_t size = 10; size <= 300000; size += 10) {
        text = append(text, size);
        if (write(log, "0123456789", 10) != 10) return 1;
    }
    free(text);
}
"#;
    let (_, report) = record("app.c", source);
    assert!(report.finds("churn", "append"), "{}", report["findings"]);
    let messages = report["findings"].to_string();
    assert!(messages.contains("small steps: 30,000 allocations"), "{messages}");
    let files = report.rows("files");
    let log = files.iter().find(|file| file["path"].as_str().unwrap().ends_with("log.txt")).unwrap();
    assert_eq!([&log["write_calls"], &log["written"]], [30_000, 300_000]);
    // The finding needs 1,000 calls a second, so the run's own length says whether it is due.
    let is_due = report["duration_s"].as_f64().unwrap() <= 30.0;
    assert_eq!(messages.contains("log.txt moved 10 B each"), is_due, "{messages}");
}

#[test]
fn mappings_that_pile_up_are_unaccounted() {
    let source = r#"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
__attribute__((noinline)) void *grow_pool(void) {
    return mmap(0, 1 << 18, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
int main(void) {
    for (int i = 0; i < 150; i++) {
        memset(grow_pool(), 1, 1 << 18);
        usleep(10000);
    }
}
"#;
    let (_, report) = record("app.c", source);
    assert_eq!(kinds(&report), ["unaccounted"]);
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("grow_pool (app.c:6)"));
}

#[test]
fn findings_lead_the_closing_summary_and_come_before_warnings() {
    let folder = Folder::new();
    for name in ["one", "two"] {
        let source = format!(
            "#include <stdlib.h>\n__attribute__((noinline)) static void *hide(void) {{ return malloc(9); }}
            void {name}(void) {{ void *volatile block = hide(); free(block); }}"
        );
        folder.compile_with(&format!("lib{name}.so.c"), &source, "-shared -fPIC -s");
    }
    let source = "#include <stdlib.h>\nvoid one(void), two(void), *volatile sink;
        int main(void) { one(); two(); sink = malloc(5000); }";
    folder.compile_with("app.c", source, "./libone.so ./libtwo.so");
    let summary = folder.heaplapse(&["record", "-o", RECORDING, "./app"]).success().stderr;
    assert!(summary.starts_with("heaplapse: leak: main (app.c:3) left 4.88 KiB"), "{summary}");

    let text = folder.heaplapse(&["report", RECORDING]).success().stdout;
    assert!(text.find("FINDINGS").unwrap() < text.find("WARNINGS").unwrap(), "{text}");
    let exported =
        folder.heaplapse(&["export", RECORDING, "--format", "folded", "-o", "out"]).success().stderr;
    for output in [summary, text, exported] {
        let [line] = output.lines().filter(|line| line.contains("no name")).collect::<Vec<_>>()[..] else {
            panic!("{output}")
        };
        assert!(line.contains("libone.so") && line.contains("libtwo.so"), "{line}");
    }
    assert_eq!(folder.report(&[RECORDING]).warnings("no-symbols").len(), 2);
}

#[test]
#[ignore = "needs python3"]
fn growth_of_reused_python_objects_is_put_on_the_line_that_keeps_them() {
    let script = "import time
kept = []
def measure(number):
    point = (number, number)
    return len(point)
for number in range(12_000):
    measure(number)
    kept.append((None, kept))
    if number % 100 == 0:
        time.sleep(0.01)";
    let folder = Folder::new();
    folder.write("job.py", script);
    let (_, report) = folder.record_with(&["--interval", "50ms"], &["/usr/bin/python3", "job.py"]);
    let [finding] = report.rows("findings") else { panic!("{}", report["findings"]) };
    let message = finding["message"].as_str().unwrap();
    assert!(
        message.starts_with("<module> (job.py:8) grew") && message.contains("Small objects"),
        "{message}"
    );
}
