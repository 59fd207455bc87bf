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
    /// The recorder's file, for new programs. It is followed by a zero.
    pub(crate) library: &'static [u8],
    /// Whether `malloc` is glibc's own, with no other allocator or wrapper behind the recorder.
    pub(crate) glibc_malloc: bool,
    /// Facts for `ProcessHeader::flags`.
    pub(crate) flags: u64,
}

impl Config {
    pub(crate) fn wants(&self, option: u32) -> bool {
        self.session.options & option != 0
    }

    pub(crate) fn session_value(&self) -> &'static [u8] {
        &self.session_entry[session::VARIABLE.len() + 1..self.session_entry.len() - 1]
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.flags & flag::ATTACHED != 0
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

    /// No later caller makes one.
    ///
    /// # Safety
    /// Nothing may use an earlier value again.
    unsafe fn replace(&self, value: Option<T>) {
        self.state.store(Self::TAKEN, Release);
        if let Some(value) = value {
            // SAFETY: the caller's promise.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(Self::READY, Release);
        }
    }
}

static CONFIG: Once<Config> = Once::new();

/// `None` in a process that no collector asked for, and while the loader is relocating.
#[inline]
pub(crate) fn get() -> Option<&'static Config> {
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
    let modules = startup::get().filter(|modules| !modules.is_recorder_late())?;
    let (arguments, environment) = glibc::initial_arguments_and_environment();
    let flags = if startup::had_early_calls() { flag::EARLY_CALLS } else { 0 };
    let command = &mut |buffer: &mut [u8]| join(arguments, buffer).len();
    // SAFETY: `Once` runs this function once, and before any other is made.
    unsafe { make(environment.value(session::VARIABLE)?, modules.recorder().path, command, flags) }
}

/// For a process that is being attached to.
///
/// # Safety
/// Nothing may use an earlier one again.
pub(crate) unsafe fn set(session: &[u8], library: &[u8], command: &[u8]) -> Option<&'static Config> {
    static mut LIBRARY: [u8; 4096] = [0; _];
    // SAFETY: the caller's promise.
    unsafe {
        let copy = (&raw mut LIBRARY).as_mut()?;
        let length = Text::new(copy).add(library).c_string().count_bytes();
        let command = &mut |buffer: &mut [u8]| Text::new(buffer).add(command).bytes().len();
        CONFIG.replace(make(session, &copy[..length], command, flag::ATTACHED));
    }
    CONFIG.get()
}

/// # Safety
/// As for [`set`].
pub(crate) unsafe fn forget() {
    // SAFETY: the caller's promise.
    unsafe { CONFIG.replace(None) };
}

/// `write_command` gives the length of what it has written.
///
/// # Safety
/// As for [`set`].
unsafe fn make(
    value: &[u8],
    library: &'static [u8],
    write_command: &mut dyn FnMut(&mut [u8]) -> usize,
    flags: u64,
) -> Option<Config> {
    const ENTRY_BYTES: usize = session::VARIABLE.len() + session::MAX_BYTES + 2;
    // Copies, because servers overwrite their arguments and environment to set their title.
    static mut COPIES: [u8; ENTRY_BYTES + MAX_COMMAND_BYTES] = [0; _];
    // SAFETY: the caller's promise.
    let (entry, command) = unsafe { (&raw mut COPIES).as_mut() }?.split_at_mut(ENTRY_BYTES);

    let mut text = Text::new(entry);
    let entry_length = text.add(session::VARIABLE.as_bytes()).add(b"=").add(value).c_string().count_bytes();
    let session = Session::parse(entry.get(session::VARIABLE.len() + 1..entry_length)?)?;
    let command_length = write_command(command);

    let modules = startup::get()?;
    let own_malloc = if modules.is_first(b"malloc") { 0 } else { flag::OWN_MALLOC };
    Some(Config {
        session,
        session_entry: entry.get(..=entry_length)?,
        command: &command[..command_length],
        library,
        glibc_malloc: core::ptr::eq(modules.allocator(), modules.libc()),
        flags: own_malloc | flags,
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
