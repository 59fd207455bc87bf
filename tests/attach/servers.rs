//! Real servers answer correctly under load while they are attached to again and again.

use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::python::python;
use crate::record::real_programs::{free_port, nginx_config};

const CLIENTS: usize = 2;
const GET: &str = "GET / HTTP/1.0\r\n\r\n";
const TOTAL: &str = r#"{"total": 4950}"#;

struct Load<'a> {
    port: &'a str,
    request: &'a str,
    answer_ends_with: &'a str,
}

impl Load<'_> {
    fn ask(&self) -> std::io::Result<String> {
        let (mut client, mut answer) =
            (TcpStream::connect(format!("127.0.0.1:{}", self.port))?, String::new());
        client.set_read_timeout(Some(Duration::from_secs(60)))?;
        client.write_all(self.request.as_bytes())?;
        client.read_to_string(&mut answer)?;
        Ok(answer)
    }

    /// `check` gets each recording, during which some requests were answered.
    fn attach_in_a_row(
        &self,
        folder: &Folder,
        pid: impl FnOnce() -> u32,
        times: u32,
        check: impl Fn(&Report),
    ) {
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        wait_until("the server to answer", || self.ask().is_ok());
        let (pid, is_done, answers) = (pid(), AtomicBool::new(false), AtomicU64::new(0));
        thread::scope(|scope| {
            let _done = Done(&is_done);
            let client = || {
                let _done = Done(&is_done);
                while !is_done.load(Relaxed) {
                    let answer = self.ask().unwrap();
                    assert!(answer.ends_with(self.answer_ends_with), "{answer}");
                    answers.fetch_add(1, Relaxed);
                    // Or the connections that have been closed would use up the ports.
                    thread::sleep(Duration::from_millis(5));
                }
            };
            (0..CLIENTS).for_each(|_| _ = scope.spawn(client));
            for _ in 0..times {
                check(&record_during(folder, pid, &[], || {
                    let enough = answers.load(Relaxed) + 3 * CLIENTS as u64;
                    wait_until("some answers", || answers.load(Relaxed) > enough || is_done.load(Relaxed));
                }));
            }
        });
        eprintln!("{times} attaches, {} answers", answers.load(Relaxed));
    }
}

#[test]
#[ignore = "needs redis, and the right to trace it"]
fn redis() {
    let (folder, port) = (Folder::new(), free_port());
    let server =
        folder.command("redis-server", &["--bind", "127.0.0.1", "--port", &port, "--save", ""]).start();
    let request = "MULTI\r\nDEL l\r\nRPUSH l a b c\r\nLINDEX l 1\r\nEXEC\r\nQUIT\r\n";
    let load = Load { port: &port, request, answer_ends_with: ":3\r\n$1\r\nb\r\n+OK\r\n" };
    load.attach_in_a_row(
        &folder,
        || pid_of(&server),
        attaches(),
        |report| {
            assert!(report.site("pushGenericCommand", "allocations") > 0 && report.total("network.read") > 0);
        },
    );
}

#[test]
#[ignore = "needs nginx, and the right to trace it"]
fn a_worker_of_nginx() {
    let (folder, port, page) = (Folder::new(), free_port(), "x".repeat(50_000));
    folder.write("html/index.html", &page);
    folder.write("nginx.conf", nginx_config(1, &port));
    folder.sh("chmod -R a+rX .");
    let master = folder.command("nginx", &["-e", "stderr", "-p", ".", "-c", "nginx.conf"]).start();
    let worker = || children_of(pid_of(&master))[0];
    Load { port: &port, request: GET, answer_ends_with: &page }.attach_in_a_row(
        &folder,
        worker,
        attaches(),
        |report| {
            assert!(
                report.site("ngx_create_pool", "allocations") > 0 && report.total("network.written") > 50_000
            );
        },
    );
    assert!(
        !master.stderr().contains("exited") && !master.stderr().contains("[alert]"),
        "{}",
        master.stderr()
    );
}

#[test]
#[ignore = "needs the service of .ci/install.d/attach.sh, and the right to trace it"]
fn a_service_on_tokio() {
    let (folder, port) = (Folder::new(), free_port());
    let server = folder.command(std::env::var("HEAPLAPSE_TOKIO").expect("HEAPLAPSE_TOKIO"), &[&port]).start();
    let load = Load { port: &port, request: GET, answer_ends_with: TOTAL };
    load.attach_in_a_row(
        &folder,
        || pid_of(&server),
        attaches(),
        |report| {
            assert!(
                report.site("remember", "leaked_bytes") >= GET.len() as u64
                    && report.total("network.read") > 0
            );
        },
    );
}

fn attach_to_python(version: &str, times: u32) {
    let (folder, port) = (Folder::new(), free_port());
    folder.write("service.py", source("service.py"));
    let server = folder.command(python(version), &["service.py", &port]).start();
    let load = Load { port: &port, request: GET, answer_ends_with: TOTAL };
    load.attach_in_a_row(
        &folder,
        || pid_of(&server),
        times,
        |report| {
            // Only the interpreter's own allocator sees the 160 bytes of each list.
            assert!(report.site("remember", "leaked_bytes") >= 160, "{version}");
            // A free-threaded interpreter copies the bytecode for a new thread, at the function's first line.
            let is_right = |frame: &&Value| frame["line"] == 11 || version == "3.14t" && frame["line"] == 10;
            let frames = report.frames("remember");
            assert!(
                frames.iter().all(is_right) && frames.iter().any(|frame| frame["line"] == 11),
                "{frames:?}"
            );
        },
    );
    let off = record_during(&folder, pid_of(&server), &["--python", "off"], || drop(load.ask()));
    assert!(off.frames("remember").is_empty() && off.total("allocations") < 100, "{version}");
    assert_eq!(server.stderr(), "");
}

#[test]
#[ignore = "needs Python, and the right to trace it"]
fn a_service_in_python() {
    attach_to_python("debian", attaches());
}

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh, and the right to trace them"]
fn each_version_of_python() {
    for version in ["3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t"] {
        attach_to_python(version, 2);
    }
}

#[test]
#[ignore = "needs Python, and the right to trace it"]
fn tracemalloc_is_left_alone() {
    let (folder, port) = (Folder::new(), free_port());
    folder.write("service.py", source("service.py"));
    let server = folder.command(python("debian"), &["-X", "tracemalloc", "service.py", &port]).start();
    let load = Load { port: &port, request: GET, answer_ends_with: TOTAL };
    load.attach_in_a_row(
        &folder,
        || pid_of(&server),
        2,
        |report| assert!(report.warnings("python")[0].contains("tracemalloc")),
    );
}
