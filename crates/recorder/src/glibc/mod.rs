//! Everything that is specific to glibc and its loader.

mod early;
pub(crate) mod imports;
mod link_map;
mod load_lock;
pub(crate) mod loaded;
mod module;
mod next;
mod notes;
pub(crate) mod redirect;
pub(crate) mod startup;
pub(crate) mod stdio;
mod symbols;

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

pub(crate) use link_map::NewPlugin;
pub(crate) use load_lock::{LoadLock, NoLock};
pub(crate) use module::Module;
pub(crate) use next::Next;
pub(crate) use symbols::Symbols;

use crate::arch::{PAGE, call};
use crate::sandbox::{self, Verdict};
use crate::sys::{self, Errno};

#[link(name = "c")]
unsafe extern "C" {
    /// Where the kernel put `argc`, followed by the arguments and the environment.
    static __libc_stack_end: *const usize;
    static mut environ: Strings;
    safe fn __errno_location() -> *mut i32;
}

/// A null-terminated array of C strings, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Strings(pub(crate) *const *const c_char);

impl Strings {
    pub(crate) fn pointers(self) -> impl Iterator<Item = *const c_char> + Clone {
        // SAFETY: the program vouches for arrays that it passes to the C library.
        let pointer_at = move |index| (!self.0.is_null()).then(|| unsafe { *self.0.add(index) });
        (0..).map_while(pointer_at).take_while(|pointer| !pointer.is_null())
    }

    pub(crate) fn iter<'a>(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        // SAFETY: as above.
        self.pointers().map(|pointer| unsafe { c_bytes(pointer) })
    }

    /// Whether the array or one of its strings starts in memory that can't be read.
    pub(crate) fn is_wild(self) -> bool {
        // The page that the array was last seen on, and the same for the strings.
        let mut sound = [usize::MAX; 2];
        let mut faults = |kind: usize, address: usize| {
            let page = address & !(PAGE - 1);
            core::mem::replace(&mut sound[kind], page) != page && sys::is_unreadable(page)
        };
        let mut place = self.0;
        while !place.is_null() {
            if faults(0, place as usize) {
                return true;
            }
            // SAFETY: its page can be read.
            match unsafe { place.read_unaligned() } as usize {
                0 => break,
                string if faults(1, string) => return true,
                _ => place = place.wrapping_add(1),
            }
        }
        false
    }

    /// The last value of a variable, which is the one that the loader takes.
    pub(crate) fn value<'a>(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter_map(|entry| value_of(entry, name)).last()
    }
}

pub(crate) fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// # Safety
/// The pointer must be null or lead to a C string that outlives the result.
pub(crate) unsafe fn c_bytes<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if pointer.is_null() { &[] } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}

/// Works before the C library has set `environ`.
pub(crate) fn initial_arguments_and_environment() -> (Strings, Strings) {
    // SAFETY: the loader sets it to the first count.
    unsafe { arguments_and_environment_at(__libc_stack_end) }
}

/// # Safety
/// `stack` must lead to a count, that many arguments, a null and an environment.
unsafe fn arguments_and_environment_at(stack: *const usize) -> (Strings, Strings) {
    // SAFETY: the caller's promise.
    unsafe {
        let count = *stack;
        // Run by name, a loader before glibc 2.36 writes the program's count over its own last argument.
        let skipped = (1..count).find(|&at| *stack.add(at) == count - at).unwrap_or(0);
        (Strings(stack.add(skipped + 1).cast()), Strings(stack.add(count + 2).cast()))
    }
}

pub(crate) fn environment() -> Strings {
    // SAFETY: read as the C library's own `exec` functions read it.
    unsafe { environ }
}

/// # Safety
/// The array and its strings must never be freed, since other threads may be reading them.
pub(crate) unsafe fn set_environment(environment: Strings) {
    // SAFETY: a program may assign to it.
    unsafe { environ = environment };
}

pub(crate) fn set_errno(Errno(number): Errno) {
    // SAFETY: the location is the calling thread's.
    unsafe { *__errno_location() = number };
}

/// The upper end of the stack of the thread with this control block.
pub(crate) fn stack_top(thread_pointer: usize) -> usize {
    let is_first = startup::first_thread() == thread_pointer;
    // SAFETY: set once, by the loader.
    if is_first { unsafe { __libc_stack_end as usize } } else { thread_pointer }
}

/// Calls a function of the C library itself, past anything that the program puts in front of it.
macro_rules! call_libc {
    ($name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {{
        static ADDRESS: AtomicUsize = AtomicUsize::new(0);
        own_function(&ADDRESS, $name.as_bytes()).map(|address| {
            // SAFETY: the types are those of the function's declaration.
            unsafe { core::mem::transmute::<usize, extern "C" fn($($type),*) -> $result>(address)($($argument),*) }
        })
    }};
}

/// The address of the C library's own function, which `cache` keeps.
pub(crate) fn own_function(cache: &AtomicUsize, name: &[u8]) -> Option<usize> {
    if cache.load(Relaxed) == 0 {
        let modules = startup::get()?;
        // Before glibc 2.34 some of these are in libpthread.
        cache.store(modules.libc().find(name).or_else(|| Some(modules.next(name)?.1))?, Relaxed);
    }
    Some(cache.load(Relaxed))
}

/// The monotonic clock, or 0 where a sandbox forbids asking.
pub(crate) fn now_ns() -> u64 {
    const MONOTONIC: i32 = 1;
    let mut time = [0u64; 2];
    if sandbox::verdict(call::CLOCK_GETTIME, &[MONOTONIC as usize, sys::address_of(&time), 0, 0, 0, 0])
        == Verdict::Allow
    {
        call_libc!("clock_gettime"(MONOTONIC => i32, &raw mut time => *mut [u64; 2]) -> i32);
    }
    time[0] * 1_000_000_000 + time[1]
}

pub(crate) fn cpu_clock_of(tid: u32) -> i32 {
    (!tid << 3 | 6) as i32
}

pub(crate) fn tid_of(thread: usize) -> Option<u32> {
    let mut clock = 0;
    let failure = call_libc!("pthread_getcpuclockid"(thread => usize, &raw mut clock => *mut i32) -> i32)?;
    (failure == 0).then_some(!(clock >> 3) as u32)
}

pub(crate) fn create_thread_key(destructor: extern "C" fn(usize)) -> Option<u32> {
    let mut key = 0;
    let failure = call_libc!("pthread_key_create"(&raw mut key => *mut u32, destructor => extern "C" fn(usize)) -> i32)?;
    (failure == 0).then_some(key)
}

/// Makes the key's destructor run when the calling thread ends.
pub(crate) fn arm_thread_key(key: u32) {
    call_libc!("pthread_setspecific"(key => u32, 1 => usize) -> i32);
}

/// `None` for a block that is a fresh mapping.
///
/// # Safety
/// It must be a live block of glibc's `malloc`.
#[inline(always)]
pub(crate) unsafe fn usable_bytes_of_chunk(address: usize) -> Option<usize> {
    const IS_MAPPED: usize = 2;
    const FLAGS: usize = 7;
    // SAFETY: the word before a block has its chunk's size.
    let size = unsafe { *(address as *const usize).sub(1) };
    (size & IS_MAPPED == 0).then(|| (size & !FLAGS) - size_of::<usize>())
}

fn try_lock(mutex: usize) -> bool {
    call_libc!("pthread_mutex_trylock"(mutex => usize) -> i32) == Some(0)
}

fn unlock(mutex: usize) {
    call_libc!("pthread_mutex_unlock"(mutex => usize) -> i32);
}

pub(crate) fn on_exit(handler: extern "C" fn(i32)) {
    call_libc!("on_exit"(handler => extern "C" fn(i32), 0 => usize) -> i32);
}

pub(crate) fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    call_libc!("__register_atfork"(before => extern "C" fn(), in_parent => extern "C" fn(), in_child => extern "C" fn(), 0 => usize) -> i32);
}

pub(crate) fn descriptor_of_stream(stream: usize) -> i32 {
    const FILENO_OFFSET: usize = 112;
    // SAFETY: the program vouches for the `FILE`, whose layout is part of the ABI.
    if stream == 0 { -1 } else { unsafe { *((stream + FILENO_OFFSET) as *const i32) } }
}

pub(crate) fn descriptor_of_folder(folder: usize) -> i32 {
    (folder != 0).then(|| call_libc!("dirfd"(folder => usize) -> i32)).flatten().unwrap_or(-1)
}

pub(crate) enum FolderChange {
    ToPath(usize),
    ToDescriptor(i32),
}

/// The changes of folder among a `posix_spawn_file_actions_t`, which may be null.
pub(crate) fn folder_changes(actions: usize) -> impl Iterator<Item = FolderChange> {
    const CHDIR: u32 = 3;
    const FCHDIR: u32 = 4;
    // SAFETY: the program vouches for it. It holds a count and an array of tagged unions of four
    // words, as it has since glibc 2.29 brought these actions.
    let actions = unsafe {
        match (actions as *const [usize; 2]).as_ref() {
            Some(&[counts, array]) if array != 0 => {
                core::slice::from_raw_parts(array as *const [usize; 4], counts >> 32)
            }
            _ => &[],
        }
    };
    actions.iter().filter_map(|&[tag, argument, ..]| match tag as u32 {
        CHDIR => Some(FolderChange::ToPath(argument)),
        FCHDIR => Some(FolderChange::ToDescriptor(argument as i32)),
        _ => None,
    })
}

/// `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
pub(super) struct FoundObject {
    _flags_and_range: [usize; 3],
    link_map: usize,
    unwind_index: usize,
    _reserved: [usize; 7],
}

/// The outer `None` means that glibc is older than 2.35. Takes no lock.
fn find_object(address: usize) -> Option<Option<FoundObject>> {
    let mut found = FoundObject::default();
    let failure = call_libc!("_dl_find_object"(address => usize, &raw mut found => *mut FoundObject) -> i32)?;
    Some((failure == 0).then_some(found))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_own_arguments_are_passed_over() {
        let [loader, program, flag, variable] =
            [c"ld.so", c"app", c"-v", c"A=b"].map(|text| text.as_ptr() as usize);
        for stack in [&[2, program, flag, 0, variable, 0][..], &[4, loader, 2, program, flag, 0, variable, 0]]
        {
            // SAFETY: both are laid out as a stack is.
            let (arguments, environment) = unsafe { arguments_and_environment_at(stack.as_ptr()) };
            assert!(arguments.iter().eq([&b"app"[..], b"-v"]) && environment.iter().eq([b"A=b"]));
        }
    }
}
