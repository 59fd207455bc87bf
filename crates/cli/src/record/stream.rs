//! An output that is a pipe or a device, and so can stall. Signals are held while `record` runs, and
//! would wait for ever behind a write that blocks.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;

use super::signals::Signals;
use super::system::{self, ChildEvent};

/// Once `record` has been asked to end and the program has ended, the reader has this long to take more.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Stream {
    file: File,
    signals: Rc<RefCell<Signals>>,
    program: u32,
}

impl Stream {
    /// `record` must have opened the file itself, so that nobody shares its flags.
    pub(super) fn new(file: File, signals: Rc<RefCell<Signals>>, program: u32) -> io::Result<Self> {
        rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
        Ok(Self { file, signals, program })
    }

    /// Waits a little for room, and passes signals on. Returns whether there is more reason to wait.
    fn wait(&self) -> bool {
        let mut signals = self.signals.borrow_mut();
        let sources = [(self.file.as_fd(), PollFlags::OUT), (signals.held.descriptor.as_fd(), PollFlags::IN)];
        let _ = rustix::event::poll(
            &mut sources.map(|(source, flags)| PollFd::from_borrowed_fd(source, flags)),
            Some(&POLL),
        );
        let state = system::state_of_child(self.program);
        let is_running = matches!(state, ChildEvent::Nothing | ChildEvent::Stopped { .. });
        signals.handle(is_running.then_some(self.program));
        if let ChildEvent::Stopped { pid, signal } = system::state_of_child(self.program) {
            signals.program_stopped(pid, signal);
        }
        is_running || !signals.was_interrupted()
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut last_reason = Instant::now();
        loop {
            match self.file.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            if self.wait() {
                last_reason = Instant::now();
            } else if last_reason.elapsed() > PATIENCE {
                return Err(io::Error::other("its reader takes nothing, and `record` was asked to end"));
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
