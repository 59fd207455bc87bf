//! What holds for a program image and all its forks: the session, the command line, the allocator.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heaplapse_shm::layout::flag;
use heaplapse_shm::note::MAX_COMMAND_BYTES;
use heaplapse_shm::session::{self, Session};

use crate::glibc::{self, Strings, startup};
use crate::memory::Text;

pub(crate) struct Config {
    pub(crate) session: Session<'static>,
    /// `HEAPLAPSE_SESSION=...`, followed by a zero.
    pub(crate) session_entry: &'static [u8],
    pub(crate) command: &'static [u8],
    /// Whether `malloc` is glibc's own, with no other allocator or wrapper behind the recorder.
    pub(crate) glibc_malloc: bool,
    /// Facts for `ProcessHeader::flags`.
    pub(crate) flags: u64,
}

impl Config {
    pub(crate) fn wants(&self, option: u32) -> bool {
        self.session.options & option != 0
    }
}

/// A value that the first caller makes. Callers that come meanwhile get nothing, and don't wait.
pub(crate) struct Once<T> {
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the value is written once, by any thread, before `state` says so, and then shared by all.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    const TAKEN: u8 = 1;
    const READY: u8 = 2;

    pub(crate) const fn new() -> Self {
        Self { state: AtomicU8::new(0), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    #[inline]
    pub(crate) fn get_or_make(&self, make: impl FnOnce() -> Option<T>) -> Option<&T> {
        if self.state.load(Relaxed) == 0
            && self.state.compare_exchange(0, Self::TAKEN, Acquire, Relaxed).is_ok()
        {
            let value = make()?;
            // SAFETY: only the winner of the exchange gets here.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(Self::READY, Release);
        }
        self.get()
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: READY is stored after the value.
        (self.state.load(Acquire) == Self::READY).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}

/// `None` in a process that no collector asked for, and while the loader is relocating.
#[inline]
pub(crate) fn get() -> Option<&'static Config> {
    static CONFIG: Once<Config> = Once::new();
    CONFIG.get().or_else(|| startup::is_complete().then(|| CONFIG.get_or_make(read))?)
}

#[inline]
pub(crate) fn wants(option: u32) -> bool {
    get().is_some_and(|config| config.wants(option))
}

#[inline]
pub(crate) fn has_glibc_malloc() -> bool {
    get().is_some_and(|config| config.glibc_malloc)
}

#[cold]
#[inline(never)]
fn read() -> Option<Config> {
    const ENTRY_BYTES: usize = session::VARIABLE.len() + session::MAX_BYTES + 2;
    // Copies, because servers overwrite their arguments and environment to set their title.
    static mut COPIES: [u8; ENTRY_BYTES + MAX_COMMAND_BYTES] = [0; _];
    // SAFETY: `Once` runs this function once.
    let (entry, command) = unsafe { (&raw mut COPIES).as_mut() }?.split_at_mut(ENTRY_BYTES);

    let (arguments, environment) = glibc::initial_arguments_and_environment();
    let value = environment.value(session::VARIABLE)?;
    let entry_length = Text::new(entry).add(session::VARIABLE.as_bytes()).add(b"=").add(value).bytes().len();
    let session = Session::parse(&entry[session::VARIABLE.len() + 1..entry_length])?;
    let command_length = join(arguments, command).len();

    let modules = startup::get()?;
    let own_malloc = if modules.is_first(b"malloc") { 0 } else { flag::OWN_MALLOC };
    let early_calls = if startup::had_early_calls() { flag::EARLY_CALLS } else { 0 };
    Some(Config {
        session,
        session_entry: entry.get(..=entry_length)?,
        command: &command[..command_length],
        glibc_malloc: core::ptr::eq(modules.allocator(), modules.libc()),
        flags: own_malloc | early_calls,
    })
}

/// A command line as notes carry it.
pub(crate) fn join(arguments: Strings, buffer: &mut [u8]) -> &[u8] {
    let room = buffer.len().min(MAX_COMMAND_BYTES);
    let mut text = Text::new(&mut buffer[..room]);
    for argument in arguments.iter() {
        text.add(argument).add(b"\0");
    }
    let length = text.bytes().len();
    &buffer[..length]
}
