//! Passes signals on to the program, so that each reaches it exactly once.
//!
//! The program shares `record`'s process group, so it already has whatever the terminal, `timeout`
//! or a batch system sends to the group. Nothing in a signal says whether it went to the group, so a
//! witness process sits in the group too: what it does not get was meant for `record` alone.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

use heaplapse_collector::exit_of;
use heaplapse_format::Exit;
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{Pid, getpgid, getpgrp, getppid};

use super::system::{self, ChildEvent, HeldSignals, Received};

/// A batch system signals a job's processes one by one.
const WITNESS_PATIENCE_MS: i64 = 20;
/// A witness that takes longer has been stopped, and is given up.
const ANSWER_TIME: Duration = Duration::from_secs(2);

pub(super) struct Signals {
    pub(super) held: HeldSignals,
    witness: Option<(u32, File)>,
    /// Whether `record` has been asked to end.
    interrupted: bool,
    /// The same, since [`Self::take_request_to_end`].
    is_asked_to_end: bool,
    /// Whether the terminal has asked the job to stop, and the program has yet to.
    stop_is_due: bool,
    /// The pid of the last waker, whose SIGCONT is not for the program.
    waker: Option<u32>,
}

impl Signals {
    pub(super) fn hold() -> io::Result<Self> {
        let held = HeldSignals::hold()?;
        let witness =
            system::spawn_witness(WITNESS_PATIENCE_MS).ok().map(|(pid, socket)| (pid, socket.into()));
        Ok(Self {
            held,
            witness,
            interrupted: false,
            is_asked_to_end: false,
            stop_is_due: false,
            waker: None,
        })
    }

    /// Handles all that has come. `program` is its pid while it runs.
    pub(super) fn handle(&mut self, program: Option<u32>) {
        self.handle_with(program, || {});
    }

    /// `last_look` comes before a signal that asks the program to end is passed on.
    pub(super) fn handle_with(&mut self, program: Option<u32>, mut last_look: impl FnMut()) {
        while let Some(received @ Received { signal, sender, .. }) = self.held.next() {
            // The kernel sends SIGPIPE and SIGXFSZ for our own writes as if from ourselves.
            if received.is_news_of_child() || sender == std::process::id() {
                continue;
            }
            self.is_asked_to_end |= ends_record(signal);
            self.interrupted |= ends_record(signal);
            match signal {
                libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.stop_is_due = true,
                libc::SIGCONT => self.stop_is_due = false,
                _ => {}
            }
            let went_to_group = self.witness_has(signal).unwrap_or(sender == 0);
            // A server tells its parent so that it is ready.
            let is_for_parent = program == Some(sender) && !went_to_group && !ends_record(signal);
            if let Some(parent) = is_for_parent.then(|| parent_that_awaits(signal)).flatten() {
                received.pass_to(parent);
                continue;
            }
            match program.filter(|_| self.waker != Some(sender)) {
                Some(pid) if !(went_to_group && shares_our_group(pid)) => {
                    if [libc::SIGINT, libc::SIGTERM].contains(&signal) {
                        last_look();
                    }
                    received.pass_to(pid);
                }
                None if signal == libc::SIGTSTP => system::suffer(signal),
                _ => {}
            }
        }
    }

    pub(super) fn take_request_to_end(&mut self) -> bool {
        std::mem::take(&mut self.is_asked_to_end)
    }

    pub(super) fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    /// Passes signals on to a child until it ends, and reaps every other meanwhile.
    pub(super) fn stand_in_for(&mut self, pid: u32) -> Exit {
        if matches!(system::state_of_child(pid), ChildEvent::NoChildren) {
            return Exit::Unknown;
        }
        loop {
            self.handle(Some(pid));
            match system::next_child_event() {
                ChildEvent::Ended { pid: ended } if ended == pid => return exit_of(system::reap(pid)),
                ChildEvent::Ended { pid } => _ = system::reap(pid),
                ChildEvent::Stopped { pid: stopped, signal } if stopped == pid => {
                    self.program_stopped(pid, signal)
                }
                ChildEvent::Stopped { .. } => {}
                ChildEvent::NoChildren => return Exit::Unknown,
                ChildEvent::Nothing => {
                    _ = rustix::event::poll(&mut [PollFd::new(&self.held.descriptor, PollFlags::IN)], None)
                }
            }
        }
    }

    /// While frames are named at the end, Ctrl-C skips that. SIGTERM often comes twice, and is followed
    /// by time to finish.
    pub(super) fn skips_naming(&mut self, program: Option<u32>) -> bool {
        while let Some(Received { signal, .. }) = self.held.next() {
            if ends_record(signal) {
                self.interrupted = true;
                program.into_iter().for_each(|pid| system::send_signal(pid, signal));
            }
            if signal == libc::SIGINT {
                return true;
            }
        }
        false
    }

    fn witness_has(&mut self, signal: i32) -> Option<bool> {
        let (_, socket) = self.witness.as_mut()?;
        let mut answer = [0];
        set_socket_timeout(&*socket, Timeout::Recv, Some(ANSWER_TIME)).ok()?;
        let answered = socket.write_all(&[signal as u8]).and_then(|()| socket.read_exact(&mut answer));
        if answered.is_err() {
            self.dismiss_witness();
        }
        answered.ok().map(|()| answer[0] != 0)
    }

    /// The shell watches `record`, so that must stop when the program does. Away from a terminal a SIGSTOP
    /// is different: whoever sent it will continue the program alone.
    pub(super) fn program_stopped(&mut self, pid: u32, signal: i32) {
        if signal == libc::SIGSTOP && !self.stop_is_due && !is_in_foreground() {
            return;
        }
        self.stop_is_due = false;
        // The program may be continued or killed by its pid, and nobody else would wake `record`.
        self.waker = system::spawn_waker(pid).ok();
        system::suffer(if signal == libc::SIGSTOP { libc::SIGTSTP } else { signal });
        if let Some(waker) = self.waker {
            system::send_signal(waker, libc::SIGKILL);
            system::reap(waker);
        }
    }

    /// Whether `record` was asked to end, up to the last moment: a series of runs must not miss it.
    pub(super) fn finish(&mut self) -> bool {
        self.dismiss_witness();
        self.interrupted
            || std::iter::from_fn(|| self.held.next()).any(|received| ends_record(received.signal))
    }

    fn dismiss_witness(&mut self) {
        if let Some((pid, _)) = self.witness.take() {
            system::send_signal(pid, libc::SIGKILL);
            system::reap(pid);
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.dismiss_witness();
    }
}

fn ends_record(signal: i32) -> bool {
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&signal)
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// Our parent, if it handles or blocks the signal.
fn parent_that_awaits(signal: i32) -> Option<u32> {
    let parent = getppid()?.as_raw_pid().cast_unsigned();
    let status = std::fs::read(format!("/proc/{parent}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let masks =
        status.lines().filter_map(|line| line.strip_prefix("SigCgt:").or(line.strip_prefix("SigBlk:")));
    let mut masks = masks.filter_map(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    masks.any(|mask| mask >> (signal - 1) & 1 != 0).then_some(parent)
}

fn shares_our_group(pid: u32) -> bool {
    getpgid(Pid::from_raw(pid as i32)).is_ok_and(|group| group == getpgrp())
}
