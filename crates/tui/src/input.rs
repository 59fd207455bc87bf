//! Sleeps until the user does something or a query ends, and hands over all that has piled up at once.

use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use signal_hook::SigId;

pub(crate) struct Input {
    resized: UnixStream,
    registration: SigId,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) events: Vec<Event>,
    /// What is on the screen is no longer known.
    pub(crate) disturbed: bool,
    pub(crate) hung_up: bool,
    /// The place of a query that has ended.
    pub(crate) answered: Option<usize>,
}

impl Input {
    pub(crate) fn open() -> io::Result<Self> {
        let (resized, writer) = UnixStream::pair()?;
        let registration = signal_hook::low_level::pipe::register(signal_hook::consts::SIGWINCH, writer)?;
        Ok(Self { resized, registration })
    }

    /// The waiting is done here because crossterm spins for ever on a terminal that has hung up.
    pub(crate) fn wait<'a>(
        &mut self,
        timeout: Option<Duration>,
        queries: impl Iterator<Item = BorrowedFd<'a>>,
    ) -> io::Result<Batch> {
        let stdin = io::stdin();
        let mut sources = vec![PollFd::new(&stdin, PollFlags::IN), PollFd::new(&self.resized, PollFlags::IN)];
        for query in queries {
            sources.push(PollFd::from_borrowed_fd(query, PollFlags::IN));
        }
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut sources, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let (keyboard, resized) = (sources[0].revents(), sources[1].revents());
        let mut batch = Batch {
            hung_up: keyboard.intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL),
            disturbed: resized.contains(PollFlags::IN),
            answered: sources[2..].iter().position(|query| !query.revents().is_empty()),
            events: Vec::new(),
        };
        if batch.disturbed {
            _ = self.resized.read(&mut [0; 256])?;
        }
        if keyboard.contains(PollFlags::IN) && !batch.hung_up {
            while event::poll(Duration::ZERO)? {
                batch.events.push(event::read()?);
            }
            if batch.events.is_empty() {
                // Crossterm reads 1 KiB and then waits for *new* input. Setting the terminal's
                // attributes wakes its readers, so that it takes the rest.
                tcsetattr(&stdin, OptionalActions::Now, &tcgetattr(&stdin)?)?;
            }
        }
        Ok(batch)
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.registration);
    }
}
