//! The recorder's own system calls. They bypass the C library, so they set no `errno`, are no
//! cancellation points and meet no hook; and none is made that the program's sandbox forbids.

use core::ffi::CStr;
use core::mem::zeroed;
use core::ops::Range;

use crate::arch::{self, Stat, call};
use crate::sandbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) i32);

impl Errno {
    pub(crate) const PERM: Self = Self(1);
    pub(crate) const SRCH: Self = Self(3);
    pub(crate) const INTR: Self = Self(4);
    pub(crate) const BADF: Self = Self(9);
    pub(crate) const AGAIN: Self = Self(11);
    pub(crate) const NOMEM: Self = Self(12);
    pub(crate) const FAULT: Self = Self(14);
    pub(crate) const INVAL: Self = Self(22);
    pub(crate) const MFILE: Self = Self(24);
    pub(crate) const NOSYS: Self = Self(38);
    pub(crate) const TOOMANYREFS: Self = Self(109);
    pub(crate) const CONNREFUSED: Self = Self(111);
}

pub(crate) type Result<T> = core::result::Result<T, Errno>;

pub(crate) const PROT_READ: usize = 1;
pub(crate) const PROT_WRITE: usize = 2;
pub(crate) const PROT_EXEC: usize = 4;
pub(crate) const MAP_SHARED: usize = 1;
pub(crate) const MAP_PRIVATE: usize = 2;
pub(crate) const MAP_FIXED: usize = 0x10;
pub(crate) const MAP_ANONYMOUS: usize = 0x20;
pub(crate) const MAP_NORESERVE: usize = 0x4000;
pub(crate) const MREMAP_MAY_MOVE: usize = 1;
pub(crate) const AT_FDCWD: i32 = -100;
pub(crate) const S_IFMT: u32 = 0o170_000;
pub(crate) const S_IFREG: u32 = 0o100_000;
pub(crate) const S_IFSOCK: u32 = 0o140_000;
pub(crate) const SOL_SOCKET: usize = 1;
pub(crate) const RLIMIT_FSIZE: usize = 1;
pub(crate) const RLIMIT_STACK: usize = 3;
pub(crate) const RLIMIT_NOFILE: usize = 7;
pub(crate) const RLIMIT_MEMLOCK: usize = 8;

/// # Safety
/// The arguments must be valid for the call.
#[inline(never)]
pub(crate) unsafe fn checked(number: usize, given: &[usize]) -> Result<usize> {
    let mut arguments = [0; 6];
    arguments.iter_mut().zip(given).for_each(|(argument, value)| *argument = *value);
    if sandbox::verdict(number, &arguments) != sandbox::Verdict::Allow {
        return Err(Errno::PERM);
    }
    // SAFETY: the caller's promise.
    match unsafe { arch::syscall(number, arguments) } {
        error @ -4095..0 => Err(Errno(-error as i32)),
        value => Ok(value as usize),
    }
}

pub(crate) fn address_of<T: ?Sized>(value: &T) -> usize {
    core::ptr::from_ref(value).cast::<u8>() as usize
}

pub(crate) fn address_of_mut<T: ?Sized>(value: &mut T) -> usize {
    core::ptr::from_mut(value).cast::<u8>() as usize
}

/// A call without arguments that gives an id. 0 where the sandbox forbids it.
pub(crate) fn id(number: usize) -> u32 {
    // SAFETY: such calls touch no memory.
    unsafe { checked(number, &[]) }.unwrap_or(0) as u32
}

/// A descriptor of the recorder's own, closed before the hook returns.
pub(crate) struct Descriptor(pub(crate) i32);

impl Descriptor {
    /// `path` goes only to the kernel, so it need not be valid.
    pub(crate) fn open(folder: i32, path: usize) -> Result<Self> {
        const NOCTTY_NONBLOCK_CLOEXEC: usize = 0o400 | 0o4000 | 0o2_000_000;
        // SAFETY: the kernel checks the path.
        unsafe { Self::from_call(call::OPENAT, &[folder as usize, path, NOCTTY_NONBLOCK_CLOEXEC]) }
    }

    pub(crate) fn of_process(pid: u32) -> Result<Self> {
        // SAFETY: takes no pointer.
        unsafe { Self::from_call(call::PIDFD_OPEN, &[pid as usize]) }
    }

    pub(crate) fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        // SAFETY: the kernel fills at most the buffer.
        let length =
            unsafe { checked(call::READ, &[self.0 as usize, address_of_mut(buffer), buffer.len()]) }?;
        Ok(&buffer[..length.min(buffer.len())])
    }

    /// # Safety
    /// As for [`checked`]; the call must return a new descriptor.
    pub(crate) unsafe fn from_call(number: usize, arguments: &[usize]) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { checked(number, arguments) }.map(|descriptor| Self(descriptor as i32))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { checked(call::CLOSE, &[self.0 as usize]) };
    }
}

/// One read of a file in /proc.
pub(crate) fn read_file<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    Descriptor::open(AT_FDCWD, address_of(path))?.read(buffer)
}

pub(crate) fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let arguments = [AT_FDCWD as usize, address_of(path), address_of_mut(buffer), buffer.len()];
    // SAFETY: the kernel fills at most the buffer.
    let length = unsafe { checked(call::READLINKAT, &arguments) }?;
    Ok(&buffer[..length.min(buffer.len())])
}

pub(crate) fn status(descriptor: i32) -> Result<Stat> {
    let mut stat = Stat::default();
    // SAFETY: `Stat` has the kernel's layout.
    unsafe { checked(call::FSTAT, &[descriptor as usize, address_of_mut(&mut stat)]) }?;
    Ok(stat)
}

/// `path` goes only to the kernel, so it need not be valid.
pub(crate) fn status_at(folder: i32, path: usize) -> Result<Stat> {
    let mut stat = Stat::default();
    // SAFETY: `Stat` has the kernel's layout.
    unsafe { checked(call::NEWFSTATAT, &[folder as usize, path, address_of_mut(&mut stat)]) }?;
    Ok(stat)
}

pub(crate) fn socket_option(socket: i32, option: usize, value: &mut [u8]) -> Result<usize> {
    let mut length = value.len() as u32;
    let arguments = [socket as usize, SOL_SOCKET, option, address_of_mut(value), address_of_mut(&mut length)];
    // SAFETY: the kernel fills at most `length` bytes.
    unsafe { checked(call::GETSOCKOPT, &arguments) }.map(|_| value.len().min(length as usize))
}

/// Maps at an address of the kernel's choice.
pub(crate) fn map(bytes: usize, protection: usize, flags: usize, descriptor: i32) -> Result<usize> {
    // SAFETY: without MAP_FIXED nothing is replaced.
    unsafe { checked(call::MMAP, &[0, bytes, protection, flags & !MAP_FIXED, descriptor as usize]) }
}

/// # Safety
/// Nothing may use the range again.
pub(crate) unsafe fn unmap(start: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { checked(call::MUNMAP, &[start, bytes]) };
}

#[derive(Clone, Copy)]
pub(crate) enum Advice {
    DontFork = 10,
    DoFork = 11,
    NoHugePages = 15,
    WipeOnFork = 18,
    KeepOnFork = 19,
}

pub(crate) fn advise(range: Range<usize>, advice: Advice) -> Result<()> {
    // SAFETY: none of these changes what this process reads there.
    unsafe { checked(call::MADVISE, &[range.start, range.len(), advice as usize]) }.map(drop)
}

/// Turns private pages into zeros.
///
/// # Safety
/// Nothing may rely on what they held.
pub(crate) unsafe fn discard(range: Range<usize>) -> Result<()> {
    const DONT_NEED: usize = 4;
    // SAFETY: the caller's promise.
    unsafe { checked(call::MADVISE, &[range.start, range.len(), DONT_NEED]) }.map(drop)
}

pub(crate) fn unlock(range: Range<usize>) {
    // SAFETY: changes nothing that this process reads there.
    let _ = unsafe { checked(call::MUNLOCK, &[range.start, range.len()]) };
}

/// Whether the 8 bytes at `address` can be read, without risking a fault.
pub(crate) fn is_readable(address: usize) -> bool {
    address != 0 && probe(address) == Err(Errno::INVAL)
}

/// Unlike [`is_readable`], it errs towards readable where a sandbox forbids asking.
pub(crate) fn is_unreadable(address: usize) -> bool {
    address == 0 || probe(address) == Err(Errno::FAULT)
}

/// The kernel copies the signal set in before it finds that `how` is invalid.
fn probe(address: usize) -> Result<usize> {
    // SAFETY: the call always fails and changes nothing.
    unsafe { checked(call::RT_SIGPROCMASK, &[0xffff, address, 0, 8]) }
}

/// Reads a word that may not be there, but that no other thread unmaps meanwhile.
pub(crate) fn peek(address: usize) -> Option<usize> {
    // SAFETY: it was readable a moment ago.
    is_readable(address).then(|| unsafe { (address as *const usize).read_unaligned() })
}

/// Has the kernel read a word that may go at any moment. Under seccomp, it can only [`peek`].
pub(crate) fn read_word(address: usize) -> Result<usize> {
    let mut word = 0usize;
    let (to, from) = ([address_of_mut(&mut word), 8], [address, 8]);
    let arguments = [id(call::GETTID) as usize, address_of(&to), 1, address_of(&from), 1];
    let copied = match sandbox::is_absent() {
        // SAFETY: the kernel writes only `word`.
        true => unsafe { checked(call::PROCESS_VM_READV, &arguments) },
        // Filters often kill for that call, and one from before this image is not known.
        false => Err(Errno::PERM),
    };
    match copied {
        Ok(8) => Ok(word),
        Ok(_) | Err(Errno::FAULT) => Err(Errno::FAULT),
        Err(_) if is_unreadable(address) => Err(Errno::FAULT),
        Err(refusal) => peek(address).ok_or(refusal),
    }
}

/// Keeps signal handlers from running on this thread until it is dropped.
pub(crate) struct HeldSignals {
    /// `None` where a sandbox forbids it.
    before: Option<u64>,
}

impl HeldSignals {
    pub(crate) const BLOCK: usize = 0;
    pub(crate) const SET: usize = 2;

    pub(crate) fn new() -> Self {
        // SIGILL, SIGTRAP, SIGBUS, SIGSEGV and SIGSYS kill a thread that causes one while it is blocked.
        static HELD: u64 = !(1 << 3 | 1 << 4 | 1 << 6 | 1 << 10 | 1 << 30);
        let mut before = 0u64;
        let undoing = [Self::SET, address_of(&before), 0, 8, 0, 0];
        let is_held = sandbox::verdict(call::RT_SIGPROCMASK, &undoing) == sandbox::Verdict::Allow
            // SAFETY: a signal set is one word.
            && unsafe { checked(call::RT_SIGPROCMASK, &[Self::BLOCK, address_of(&HELD), address_of_mut(&mut before), 8]) }.is_ok();
        Self { before: is_held.then_some(before) }
    }

    pub(crate) fn is_in_force(&self) -> bool {
        self.before.is_some()
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        if let Some(before) = &self.before {
            // SAFETY: a signal set is one word.
            let _ = unsafe { checked(call::RT_SIGPROCMASK, &[Self::SET, address_of(before), 0, 8]) };
        }
    }
}

/// The soft and the hard limit, before any change.
pub(crate) fn limit(resource: usize, change_to: Option<&[u64; 2]>) -> Result<[u64; 2]> {
    let mut old = [0; 2];
    // SAFETY: an `rlimit` is two words.
    unsafe {
        checked(call::PRLIMIT64, &[0, resource, change_to.map_or(0, address_of), address_of_mut(&mut old)])
    }?;
    Ok(old)
}

pub(crate) fn sleep_ms(milliseconds: u64) {
    let time = [0, milliseconds * 1_000_000];
    // SAFETY: a `timespec` is two words.
    let _ = unsafe { checked(call::NANOSLEEP, &[address_of(&time)]) };
}

pub(crate) fn thread_is_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 only asks.
    unsafe { checked(call::TGKILL, &[pid as usize, tid as usize, 0]) == Err(Errno::SRCH) }
}

pub(crate) fn thread_name(buffer: &mut [u8; 16]) -> &[u8] {
    const PR_GET_NAME: usize = 16;
    // SAFETY: the kernel writes 16 bytes.
    let _ = unsafe { checked(call::PRCTL, &[PR_GET_NAME, address_of_mut(buffer)]) };
    buffer.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub(crate) fn clock_ns(clock: i32) -> Result<u64> {
    let mut time = [0u64; 2];
    // SAFETY: a `timespec` is two words.
    unsafe { checked(call::CLOCK_GETTIME, &[clock as usize, address_of_mut(&mut time)]) }?;
    Ok(time[0] * 1_000_000_000 + time[1])
}

/// `struct rusage`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ResourceUsage {
    /// Seconds and microseconds, in user code and in the kernel.
    pub(crate) times: [[u64; 2]; 2],
    _sizes: [u64; 4],
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
    _unused: [u64; 6],
    pub(crate) voluntary_switches: u64,
    pub(crate) involuntary_switches: u64,
}

/// Of the process, or of the calling thread. All zero where the sandbox forbids the call.
pub(crate) fn resource_usage(of_thread: bool) -> ResourceUsage {
    // SAFETY: it is all integers, in the kernel's layout.
    unsafe {
        let mut usage = zeroed();
        let _ = checked(call::GETRUSAGE, &[of_thread.into(), address_of_mut(&mut usage)]);
        usage
    }
}

pub(crate) fn write_to_stderr(text: &[u8]) {
    // SAFETY: the kernel only reads the text.
    let _ = unsafe { checked(call::WRITE, &[2, address_of(text), text.len()]) };
}
