//! A process's shared memory, as the collector has it mapped.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heaplapse_shm::layout::{NOTICE, OWNER_OFFSET, ProcessHeader, SegmentHeader};
use heaplapse_shm::view::{Corrupt, View};

use crate::ids::{ImageKey, Pid};
use crate::system::SharedMemory;

const FIRST_BYTES: usize = 256 << 10;
/// Twice what the recorder lets wait. More means that the list has a loop.
const MAX_GUESTS_AT_ONCE: usize = 8192;

/// The start of a segment, of which more can be brought into view.
pub(crate) trait Memory {
    fn words(&self) -> &[AtomicU64];
    fn grow(&mut self, bytes: usize) -> io::Result<()>;
    fn page_out(&self) {}
}

impl Memory for SharedMemory {
    fn words(&self) -> &[AtomicU64] {
        self.words()
    }

    fn grow(&mut self, bytes: usize) -> io::Result<()> {
        self.grow(bytes)
    }

    fn page_out(&self) {
        self.page_out();
    }
}

pub(crate) struct Segment {
    memory: RefCell<Box<dyn Memory>>,
    newest_guest: Cell<u64>,
    has_outgrown_us: Cell<bool>,
}

/// A forked child that counts in its parent's segment, and what it says of itself.
pub(crate) struct Guest {
    pub(crate) pid: Option<Pid>,
    pub(crate) key: Option<ImageKey>,
    pub(crate) parent_key: Option<ImageKey>,
    pub(crate) at_ns: u64,
    pub(crate) area: Area,
}

impl Segment {
    pub(crate) fn new(memory: impl Memory + 'static) -> Rc<Self> {
        Rc::new(Self {
            memory: RefCell::new(Box::new(memory)),
            newest_guest: Cell::new(0),
            has_outgrown_us: Cell::new(false),
        })
    }

    pub(crate) fn map(memory: &OwnedFd) -> io::Result<Rc<Self>> {
        SharedMemory::map(memory, FIRST_BYTES).map(Self::new)
    }

    fn with_header<T>(&self, read: impl FnOnce(&SegmentHeader) -> T) -> Option<T> {
        View(self.memory.borrow().words()).at(0).map(read)
    }

    /// Views all that had been handed out before this call.
    fn with_view<T>(&self, read: impl FnOnce(View) -> Result<T, Corrupt>) -> Result<T, Corrupt> {
        let used = self.with_header(|header| header.used.load(Acquire)).ok_or(Corrupt)?;
        if self.memory.borrow_mut().grow(used as usize).is_err() {
            self.has_outgrown_us.set(true);
            return Err(Corrupt);
        }
        read(View(self.memory.borrow().words()))
    }

    /// Whether a read has failed for lack of address space, and not for what the memory holds.
    pub(crate) fn has_outgrown_us(&self) -> bool {
        self.has_outgrown_us.get()
    }

    /// The pages that have been read count as the collector's too, also when the kernel picks a process
    /// to kill for memory. This leaves them to the program.
    pub(crate) fn page_out(&self) {
        self.memory.borrow().page_out();
    }

    /// Lets its processes stop counting.
    pub(crate) fn detach(&self) {
        self.with_header(|header| header.detached.store(1, Release));
    }

    /// How much of it has been handed out.
    pub(crate) fn used_bytes(&self) -> u64 {
        self.with_header(|header| header.used.load(Relaxed)).unwrap_or(0)
    }

    pub(crate) fn awaits_fork(&self) -> bool {
        self.with_header(|header| header.forks_pending.load(Acquire) != 0) == Some(true)
    }

    pub(crate) fn has_unseen_guests(&self) -> bool {
        self.with_header(|header| header.guests.load(Acquire) != self.newest_guest.get()) == Some(true)
    }

    /// The guests that have moved in since the last call, oldest first.
    pub(crate) fn new_guests(self: &Rc<Self>) -> Result<Vec<Guest>, Corrupt> {
        let Some(mut offset) = self.with_header(|header| header.guests.load(Acquire)) else {
            return Ok(Vec::new());
        };
        let known = self.newest_guest.replace(offset);
        let mut guests = Vec::new();
        while offset != known {
            if offset == 0 || guests.len() == MAX_GUESTS_AT_ONCE {
                return Err(Corrupt);
            }
            let area = Area { segment: Rc::clone(self), offset };
            self.with_view(|view| {
                let guest = &view.at::<ProcessHeader>(offset).ok_or(Corrupt)?.guest;
                guests.push(Guest {
                    pid: Pid::new(guest.pid.load(Relaxed)),
                    key: ImageKey::new(guest.image.load(Relaxed)),
                    parent_key: ImageKey::new(guest.parent_image.load(Relaxed)),
                    at_ns: guest.at_ns.load(Relaxed),
                    area,
                });
                offset = guest.next.load(Relaxed);
                Ok(())
            })?;
        }
        if !guests.is_empty() {
            self.with_header(|header| header.unseen_guests.store(0, Relaxed));
        }
        guests.reverse();
        Ok(guests)
    }
}

/// One process's part of a segment.
pub(crate) struct Area {
    pub(crate) segment: Rc<Segment>,
    offset: u64,
}

impl Area {
    pub(crate) fn of_owner(segment: Rc<Segment>) -> Self {
        Self { segment, offset: OWNER_OFFSET }
    }

    pub(crate) fn is_owners(&self) -> bool {
        self.offset == OWNER_OFFSET
    }

    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(View, &ProcessHeader) -> Result<T, Corrupt>,
    ) -> Result<T, Corrupt> {
        self.segment.with_view(|view| read(view, view.at(self.offset).ok_or(Corrupt)?))
    }

    /// Makes every thread of the process look at its segment's header.
    pub(crate) fn notify(&self) {
        self.header(|header| header.clock.fetch_add(NOTICE, Release));
    }

    /// A header is in view from the moment when its process is known.
    pub(crate) fn header<T>(&self, read: impl FnOnce(&ProcessHeader) -> T) -> Option<T> {
        View(self.segment.memory.borrow().words()).at(self.offset).map(read)
    }
}
