//! Whether a process has died, and how.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use heaplapse_format::{Exit, ProcessId};
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::process::{PidfdFlags, pidfd_open};

use super::{descriptors, procfs};
use crate::ids::{Pid, exit_of};
use crate::system;

/// How the collector learns of one process's death.
pub(crate) enum Life {
    /// [`Deaths`] tells at once.
    Watched(OwnedFd),
    /// It has to ask: the kernel has no pidfds, or there is no descriptor to spare.
    Polled(Pid),
    /// Its pid is a stand-in.
    Hidden,
    /// It has died, and its pidfd has been given up.
    Over(Exit),
}

impl Life {
    /// `pidfd` is one that came with the process's announcement.
    pub(crate) fn of(pid: Pid, pidfd: Option<OwnedFd>) -> Self {
        let Some(real) = pid.real() else { return Self::Hidden };
        let pidfd = pidfd.or_else(|| pidfd_open(real, PidfdFlags::empty()).ok());
        pidfd.and_then(descriptors::keep).map_or(Self::Polled(pid), Self::Watched)
    }

    pub(crate) fn is_watched(&self) -> bool {
        matches!(self, Self::Watched(_))
    }

    pub(crate) fn is_over(&self) -> bool {
        match self {
            Self::Watched(pidfd) => {
                rustix::event::poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default()))
                    == Ok(1)
            }
            Self::Polled(pid) => procfs::has_exited(*pid),
            Self::Hidden => false,
            Self::Over(_) => true,
        }
    }

    /// As far as the kernel tells.
    pub(crate) fn exit(&self) -> Exit {
        match self {
            Self::Watched(pidfd) => system::status_by_pidfd(pidfd.as_fd()).map_or(Exit::Unknown, exit_of),
            Self::Polled(_) | Self::Hidden => Exit::Unknown,
            Self::Over(exit) => *exit,
        }
    }

    /// Gives up the pidfd of a process that has died.
    pub(crate) fn release_if_over(&mut self) {
        if self.is_watched() && self.is_over() {
            *self = Self::Over(self.exit());
        }
    }
}

/// Tells of the deaths of all watched processes.
pub(crate) struct Deaths(OwnedFd);

impl Deaths {
    pub(crate) fn new() -> std::io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Readable when there is one.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub(crate) fn watch(&self, life: &mut Life, pid: Pid, id: ProcessId) {
        let key = epoll::EventData::new_u64(u64::from(id.0) << 32 | u64::from(pid.get()));
        if let Life::Watched(pidfd) = &life
            && epoll::add(&self.0, pidfd, key, epoll::EventFlags::IN | epoll::EventFlags::ONESHOT).is_err()
        {
            *life = Life::Polled(pid);
        }
    }

    /// Some of those that have not been told yet.
    pub(crate) fn take(&self) -> Vec<(Pid, ProcessId)> {
        let mut events = [MaybeUninit::uninit(); 256];
        let Ok((events, _)) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())) else {
            return Vec::new();
        };
        let keys = events.iter().map(|event| event.data.u64());
        keys.filter_map(|key| Some((Pid::new(key & u64::from(u32::MAX))?, ProcessId((key >> 32) as u32))))
            .collect()
    }
}
