//! What the kernel and the recorder call processes, images and their ends. In shared memory and in
//! packets, 0 stands for "none"; that ends here.

use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};

use heaplapse_format::Exit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pid(NonZeroU32);

impl Pid {
    /// The kernel gives out no pid this high.
    const LIMIT: NonZeroU32 = NonZeroU32::new(1 << 22).unwrap();

    pub(crate) fn new(number: u64) -> Option<Self> {
        NonZeroU32::new(u32::try_from(number).ok()?).map(Self)
    }

    /// For the `index`th process whose pid is unknown.
    pub(crate) fn stand_in(index: u32) -> Self {
        Self(Self::LIMIT.saturating_add(index))
    }

    pub(crate) fn get(self) -> u32 {
        self.0.get()
    }

    /// `None` for a stand-in, about which the kernel cannot be asked.
    pub(crate) fn real(self) -> Option<rustix::process::Pid> {
        if self.0 < Self::LIMIT { rustix::process::Pid::from_raw(self.get().cast_signed()) } else { None }
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// The recorder's name for an image. Unlike a pid, it is the same in every namespace, and is not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ImageKey(NonZeroU64);

impl ImageKey {
    pub(crate) fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }
}

/// What a status from `wait` means.
pub fn exit_of(wait_status: i32) -> Exit {
    if libc::WIFSIGNALED(wait_status) {
        Exit::Signal(libc::WTERMSIG(wait_status))
    } else {
        Exit::Code(libc::WEXITSTATUS(wait_status))
    }
}
