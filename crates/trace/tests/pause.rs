//! Stops a program whose threads wait in the ways that a stop disturbs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use heaplapse_trace::{Error, Memory, Pause, procfs};

const PATIENCE: Duration = Duration::from_secs(60);

struct Program {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Program {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (source, path) =
            (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/waits.c"), folder.path().join("waits"));
        assert!(Command::new("cc").args([source, "-pthread", "-o"]).arg(&path).status().unwrap().success());
        let mut child = Command::new(path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut program = Self { answers: BufReader::new(child.stdout.take().unwrap()), child };
        program.signals();
        program
    }

    fn signals(&mut self) -> u32 {
        let mut answer = String::new();
        self.child.stdin.as_ref().unwrap().write_all(b"?").unwrap();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim().parse().unwrap()
    }

    fn send(&self, signal: &str) {
        let kill = format!("kill -s {signal} {}", self.child.id());
        assert!(Command::new("bash").args(["-c", &kill]).status().unwrap().success());
    }

    fn wait_for_state(&self, state: char) {
        while !procfs::Status::read(self.child.id()).unwrap().field("State").unwrap().starts_with(state) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[test]
fn no_wait_or_transfer_notices_and_no_signal_is_lost() {
    let mut program = Program::start();
    let pid = program.child.id();
    for round in 1..=30 {
        let pause = Pause::all(pid, PATIENCE).unwrap();
        let living =
            procfs::threads(pid).unwrap().into_iter().filter_map(|tid| procfs::Status::read(tid).ok());
        for status in living.filter(|status| !status.has_ended()) {
            assert!(status.field("State").unwrap().starts_with('t'));
        }
        assert!(pause.threads().len() >= 7 && pause.threads()[0].tid == pid);
        // A control block starts with its own address.
        let block = pause.threads()[1].registers.thread_pointer();
        assert_eq!(Memory::open(pid).unwrap().word(block).unwrap(), block);
        assert!(matches!(Pause::all(pid, PATIENCE), Err(Error::Traced { .. })));
        program.send("RTMIN");
        drop(pause);
        assert_eq!(program.signals(), round);
    }
    assert_eq!(program.child.wait().unwrap().code(), Some(0));
    assert!(matches!(Pause::all(pid, PATIENCE), Err(Error::Gone)));
}

#[test]
fn a_suspended_process_stays_so_and_its_parent_gets_its_status() {
    let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut program = Program { answers: BufReader::new(child.stdout.take().unwrap()), child };
    program.send("STOP");
    program.wait_for_state('T');
    drop(Pause::all(program.child.id(), PATIENCE).unwrap());
    program.wait_for_state('T');
    let pause = Pause::all(program.child.id(), PATIENCE).unwrap();
    program.send("KILL");
    drop(pause);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&program.child.wait().unwrap()), Some(9));
}
