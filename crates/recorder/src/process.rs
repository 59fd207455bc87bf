//! The state of one recorded process, and how it starts and stops.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use heaplapse_inspect::Obstacle;
use heaplapse_shm::layout::{NOTICE, ProcessHeader, flag};
use heaplapse_shm::note::Note;
use heaplapse_shm::session::option;

use crate::arch::{self, call};
use crate::config::{self, Config};
use crate::glibc::{self, loaded};
use crate::link::{self, Link};
use crate::memory::{Arena, FirstWindow};
use crate::ranges::Ranges;
use crate::sys::{self, Descriptor, HeldSignals};
use crate::{collections, fork, heap, io, python, segment, threads, unwind};

/// Everything that a forked child must not inherit. The kernel wipes it on every kind of fork,
/// and the child then starts afresh at its first call; [`fork`] has the exceptions.
#[repr(C, align(4096))]
pub(crate) struct Local {
    status: AtomicU8,
    pid: AtomicU32,
    header: AtomicPtr<ProcessHeader>,
    pub(crate) arena: Arena,
    pub(crate) segment: segment::Windows,
    pub(crate) threads: threads::Registry,
    pub(crate) sites: unwind::Sites,
    pub(crate) total: heap::Total,
    pub(crate) mapping_sequence: AtomicU64,
    pub(crate) marks: crate::marks::Marks,
    pub(crate) python_readers: python::Readers,
    pub(crate) descriptors: io::Descriptors,
    pub(crate) cells: heap::Cells,
    pub(crate) shadow: heap::Shadow,
    pub(crate) ranges: Ranges,
    pub(crate) first_window: FirstWindow,
}

pub(crate) static LOCAL: Local = Local {
    status: AtomicU8::new(FRESH),
    pid: AtomicU32::new(0),
    header: AtomicPtr::new(null_mut()),
    arena: Arena::new(),
    segment: segment::Windows::new(),
    threads: threads::Registry::new(),
    sites: unwind::Sites::new(),
    total: heap::Total::new(),
    mapping_sequence: AtomicU64::new(0),
    marks: crate::marks::Marks::new(),
    python_readers: python::Readers::new(),
    descriptors: io::Descriptors::new(),
    cells: heap::Cells::new(),
    shadow: heap::Shadow::new(),
    ranges: Ranges::new(),
    first_window: FirstWindow::new(),
};

const FRESH: u8 = 0;
const OFF: u8 = 1;
const ON: u8 = 2;

// These two are inherited.
/// Names this image to the collector. In a fresh forked child it is still the parent's.
static IMAGE: AtomicU64 = AtomicU64::new(0);
static COLLECTOR_GONE: AtomicBool = AtomicBool::new(false);

/// The process's header, while it is being recorded. The first call starts the recording.
pub(crate) fn recording() -> Option<&'static ProcessHeader> {
    if is_fresh() && glibc::startup::is_complete() {
        try_to_start();
    }
    if LOCAL.status.load(Acquire) != ON || fork::is_frozen() {
        return None;
    }
    if collector_is_gone() {
        stop(0);
        return None;
    }
    header()
}

pub(crate) fn is_fresh() -> bool {
    LOCAL.status.load(Relaxed) == FRESH
}

#[cold]
fn try_to_start() {
    // A handler's calls would go uncounted meanwhile, and its fork would find half a start.
    let _held = HeldSignals::new();
    if LOCAL.status.compare_exchange(FRESH, OFF, Acquire, Relaxed).is_ok() {
        switch_on(|| {});
    }
}

/// `prepare` runs when all is there, and nothing counts yet.
fn switch_on(prepare: impl FnOnce()) -> bool {
    let Some(header) = config::get().and_then(start) else { return false };
    LOCAL.header.store(core::ptr::from_ref(header).cast_mut(), Relaxed);
    prepare();
    LOCAL.status.store(ON, Release);
    true
}

/// For a process that is being attached to. Returns whether it has worked.
pub(crate) fn start_session(prepare: impl FnOnce()) -> bool {
    COLLECTOR_GONE.store(false, Relaxed);
    switch_on(prepare)
}

/// Neither the process nor a child of it counts until the next session starts.
pub(crate) fn end_session() {
    COLLECTOR_GONE.store(true, Relaxed);
    stop(0);
}

/// Makes the process one that has never been recorded.
///
/// # Safety
/// No other thread may be running, and none may go on with what it has read of `LOCAL`.
pub(crate) unsafe fn forget() {
    // SAFETY: the caller's promise.
    unsafe { fork::zero_local() };
    LOCAL.status.store(OFF, Relaxed);
    IMAGE.store(0, Relaxed);
}

fn header() -> Option<&'static ProcessHeader> {
    // SAFETY: shared memory stays mapped for the life of the process.
    unsafe { LOCAL.header.load(Relaxed).as_ref() }
}

pub(crate) fn collector_is_gone() -> bool {
    COLLECTOR_GONE.load(Relaxed) || segment::header().is_some_and(|header| header.detached.load(Relaxed) != 0)
}

/// From now on every hook only passes its call on.
#[cold]
pub(crate) fn stop(reason: u64) {
    LOCAL.status.store(OFF, Relaxed);
    raise(reason);
    notify_threads();
}

pub(crate) fn raise(flags: u64) {
    header().map(|header| header.flags.fetch_or(flags, Relaxed));
}

/// Makes each thread look at the process's state again on its next call.
pub(crate) fn notify_threads() {
    header().map(|header| header.clock.fetch_add(NOTICE, Release));
}

pub(crate) fn pid() -> u32 {
    LOCAL.pid.load(Relaxed)
}

/// Whether the caller is a `vfork` child, which borrows this memory but is another process.
pub(crate) fn is_borrowed() -> bool {
    ![0, pid()].contains(&sys::id(call::GETPID))
}

#[cold]
fn start(config: &Config) -> Option<&'static ProcessHeader> {
    // A forked child still points at its parent's lane, whose wiped memory is about to be used again.
    arch::set_thread_word(0);
    let (pid, parent_image, at_ns) = (sys::id(call::GETPID), IMAGE.load(Relaxed), glibc::now_ns());
    LOCAL.pid.store(pid, Relaxed);
    let is_wanted = config.wants(option::FOLLOW) || (pid == config.session.first_pid && parent_image == 0);
    if parent_image == 0 {
        fork::have_local_wiped();
    }
    if !is_wanted || collector_is_gone() {
        return None;
    }
    let image = (collections::spread(at_ns ^ parent_image) ^ u64::from(pid)).max(1);
    IMAGE.store(image, Relaxed);
    let parent_pid = sys::id(call::GETPPID).into();
    let hello =
        Note::Hello { image, parent_image, pid: pid.into(), parent_pid, at_ns, command: config.command };

    let link = Link::connect(config);
    if link.as_ref().is_err_and(|failure| *failure == link::Failure::CollectorGone) {
        COLLECTOR_GONE.store(true, Relaxed);
        return None;
    }
    let own = link.as_ref().ok().and_then(|link| {
        segment::create(|memory| {
            introduce(
                link,
                hello,
                memory,
                parent_image == 0 && config.wants(option::STACKS) && !config.is_attached(),
            )
        })
    });
    // A process whose parent is in another pid namespace is told that it has none.
    let outer_pid = if parent_pid == 0 { 0 } else { pid };
    let Some(header) = own.or_else(|| segment::join_as_guest(outer_pid, image, parent_image, at_ns)) else {
        let obstacle = Obstacle::NoResources as u64;
        let unseen = Note::Unseen { obstacle, child_pid: 0, parent_pid, at_ns, command: config.command };
        let _ = link.map(|link| link.send(&[unseen], &[]));
        return None;
    };
    // Its own `malloc` may yet be patched.
    header.flags.fetch_or(config.flags & !flag::OWN_MALLOC, Relaxed);
    let has_older_blocks = parent_image != 0 || config.flags & (flag::EARLY_CALLS | flag::ATTACHED) != 0;
    crate::hooks::pin_allocator();
    heap::start(config, has_older_blocks, &header.tables)?;
    header.tables.is_scan_due.store(sys::address_of(&header.is_scan_due) as u64, Release);
    if parent_image == 0 {
        crate::hooks::install(config, header);
    } else {
        loaded::watch_inherited();
    }
    header.flags.fetch_or(crate::patch::amend(config.flags), Relaxed);
    Some(header)
}

/// Hands the collector the segment, a pidfd, and the files of the modules while they still exist.
fn introduce(link: &Link, hello: Note, memory: &Descriptor, with_modules: bool) -> bool {
    let sent = match Descriptor::of_process(pid()) {
        Ok(pidfd) => link.send(&[hello, Note::Segment {}, Note::Pidfd {}], &[memory.0, pidfd.0]),
        Err(_) => link.send(&[hello, Note::Segment {}], &[memory.0]),
    };
    if sent && with_modules {
        loaded::send_startup_files(link);
    }
    sent
}
