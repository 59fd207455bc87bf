//! Real programs give their usual results, and stacks that make sense.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use super::*;

/// Nearly every allocation of a native program has a stack that reaches the C library's start of
/// a process or a thread, or the loader's.
#[track_caller]
fn assert_stacks_are_whole(report: &Report) {
    let is_whole = |site: &&Value| {
        let outermost = site["stack"].as_array().unwrap().iter().rev().take(3);
        let mut modules = outermost.filter_map(|frame| frame["module"].as_str());
        modules.any(|module| ["/libc.so", "/libc-2", "/ld-"].iter().any(|name| module.contains(name)))
    };
    let whole: u64 =
        report.rows("sites").iter().filter(is_whole).map(|site| number(site, "allocations")).sum();
    let all = report.total("allocations");
    assert!(all > 0 && whole * 100 >= all * 99, "{whole} of {all}: {}", report["warnings"]);
}

/// The programs that made allocations.
fn programs(report: &Report) -> Vec<&str> {
    let allocating = report.rows("processes").iter().filter(|row| row["allocations"].as_u64() > Some(0));
    allocating.filter_map(|row| row["command"][0].as_str()?.rsplit('/').next()).collect()
}

/// For programs with too many stacks to list in a test.
fn record_top(folder: &Folder, command: &[&str]) -> (Finished, Report) {
    let run = folder.recorder(&[], command).run().success();
    let report = folder.report(&[RECORDING, "--top", "300"]);
    assert_eq!(report["complete"], true, "{}", report["warnings"]);
    (run, report)
}

fn has_function(report: &Report, part: &str) -> bool {
    let mut frames = report.rows("sites").iter().flat_map(|site| site["stack"].as_array().unwrap());
    frames.any(|frame| frame["function"].as_str().is_some_and(|function| function.contains(part)))
}

pub(crate) fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

#[test]
fn cargo_build() {
    let folder = Folder::new();
    folder.write("Cargo.toml", "[package]\nname = 'hello'\nedition = '2021'\n[workspace]\n");
    folder.write("src/main.rs", "fn main() { println!(\"hello\"); }");
    let (_, report) = record_top(&folder, &[env!("CARGO"), "build", "--offline", "--target-dir", "target"]);
    assert_eq!(folder.sh("target/debug/hello"), "hello\n");
    assert!(
        programs(&report).contains(&"cargo") && programs(&report).contains(&"cc"),
        "{:?}",
        programs(&report)
    );
    assert!(has_function(&report, "cargo::"));
}

#[test]
#[ignore = "needs make"]
fn make_with_four_jobs() {
    let folder = Folder::new();
    folder.write("Makefile", "all: a.o b.o c.o main.o\n\tcc -o $@ $^\n");
    folder.write("main.c", "int a(), b(), c(); int main() { return a() + b() + c() != 3; }");
    ["a", "b", "c"]
        .iter()
        .for_each(|name| folder.write(&format!("{name}.c"), format!("int {name}() {{ return 1; }}")));
    let (_, report) = record_top(&folder, &["make", "-j4"]);
    folder.sh("./all");
    assert_eq!(programs(&report).iter().filter(|&&program| program == "cc1").count(), 4);
    assert_eq!(report.warnings("cut-stacks"), [""; 0]);
}

#[test]
#[ignore = "needs git"]
fn git_log_with_patches() {
    let folder = Folder::new();
    folder.sh("export HOME=. GIT_CONFIG_NOSYSTEM=1; git init -q
        for n in 1 2 3 4 5; do seq $n 7 900 >numbers; git add numbers; git -c user.name=t -c user.email=t commit -qm $n; done");
    let (run, report) = as_alone(&folder, "$RECORD git log -p");
    assert_eq!(run.success().stdout.matches("diff --git").count(), 5);
    assert_stacks_are_whole(&report);
}

#[test]
#[ignore = "needs python3"]
fn a_python_multiprocessing_pool() {
    let folder = Folder::new();
    for method in ["fork", "spawn"] {
        let script = format!(
            "import multiprocessing as m; p = m.get_context('{method}').Pool(3); print(sum(map(len, p.map(bytes, [10**6] * 6)))); p.close(); p.join()"
        );
        let (run, report) = record_top(&folder, &["/usr/bin/python3", "-c", &script]);
        assert_eq!(run.stdout, "6000000\n");
        assert!(programs(&report).len() >= 4 && has_function(&report, "mapstar"));
        assert!(report.total("pipe.read") >= 6_000_000);
    }
}

#[test]
#[ignore = "needs node"]
fn node() {
    let script = "const kept = []; for (let i = 0; i < 200; i++) kept.push(Buffer.alloc(1e5));
        require('fs').promises.writeFile('out', kept[0]).then(() =>
            console.log(kept.length, require('child_process').execSync('echo child').toString().trim()))";
    let (run, report) = record_top(&Folder::new(), &["node", "-e", script]);
    assert_eq!(run.stdout, "200 child\n");
    assert!(report.total("peak_bytes") >= 20_000_000 && has_function(&report, "v8::"));
}

#[test]
#[ignore = "needs java"]
fn java() {
    let folder = Folder::new();
    folder.write(
        "Main.java",
        "class Main { public static void main(String[] words) throws Exception {
            Thread thread = new Thread(() -> java.nio.ByteBuffer.allocateDirect(30_000_000), \"direct\");
            thread.start();
            thread.join();
            System.out.println(new ProcessBuilder(\"true\").start().waitFor());
        } }",
    );
    let (run, report) = record_top(&folder, &["java", "-XX:TieredStopAtLevel=1", "-Xmx128m", "Main.java"]);
    assert_eq!(run.stdout, "0\n");
    assert!(number(row(&report, "threads", "name", "direct"), "allocated_bytes") >= 30_000_000);
    assert!(report.total("mapped_peak_bytes") >= 128 << 20);
}

pub(crate) fn nginx_config(workers: u32, port: &str) -> String {
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path temp;"));
    format!(
        "daemon off; worker_processes {workers}; pid pid; error_log stderr notice; events {{}}
        http {{ access_log off; sendfile on; {} server {{ listen 127.0.0.1:{port}; root html; }} }}",
        temporary.concat()
    )
}

#[test]
#[ignore = "needs nginx"]
fn nginx_with_its_workers() {
    let (folder, port) = (Folder::new(), free_port());
    folder.write("html/index.html", "x".repeat(50_000));
    folder.write("nginx.conf", nginx_config(2, &port));
    folder.sh("chmod -R a+rX .");
    let mut running = folder.recorder(&[], &["nginx", "-e", "stderr", "-p", ".", "-c", "nginx.conf"]).start();
    await_stderr(&running, "start worker processes");
    let mut received = 0;
    for _ in 0..20 {
        let mut client = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        received += client.read_to_end(&mut Vec::new()).unwrap() as u64;
    }
    running.signal(Signal::QUIT);
    running.wait().success();
    let report = whole_report(&folder);
    assert_eq!(programs(&report), ["nginx"; 3]);
    assert_eq!(
        number(row(&report, "peers", "peer", &format!("tcp 127.0.0.1 to port {port}")), "written"),
        received
    );
    assert_eq!(
        number(row(&report, "files", "path", folder.path("html/index.html").to_str().unwrap()), "read"),
        1_000_000
    );
    assert_stacks_are_whole(&report);
}

#[test]
#[ignore = "needs redis"]
fn redis_under_its_benchmark() {
    let (folder, port) = (Folder::new(), free_port());
    let mut running = folder.recorder(&[], &["redis-server", "--bind", "127.0.0.1", "--port", &port]).start();
    wait_until("redis to listen", || running.stdout().contains("Ready to accept"));
    folder.sh(&format!("redis-benchmark -h 127.0.0.1 -p {port} -q -n 3000 -d 1000 -t lpush,set"));
    assert_eq!(folder.sh(&format!("redis-cli -h 127.0.0.1 -p {port} llen mylist")), "3000\n");
    folder.sh(&format!("redis-cli -h 127.0.0.1 -p {port} bgsave"));
    wait_until("the forked child to save", || running.stdout().contains("saving terminated with success"));
    running.signal(Signal::TERM);
    running.wait().success();
    let report = whole_report(&folder);
    assert!(report.site("pushGenericCommand", "allocated_bytes") >= 3_000_000);
    assert!(report.total("network.read") >= 6_000_000 && report.rows("processes").len() == 2);
    assert_stacks_are_whole(&report);
}
