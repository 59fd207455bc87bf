//! How `record --pid` steers a recorder: by calls of one function, made in a borrowed thread.
//!
//! The caller and the recorder are always of one build. Any step may be the last, should the caller be
//! killed, and each may be made again.

use core::sync::atomic::AtomicU64;

/// The function, which takes a [`Request`].
pub const ENTRY: &str = "heaplapse_control";

/// In the order of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Step {
    /// The input is the instructions of a seccomp filter that the process has.
    Filter,
    /// The input is the session, the recorder's path for new programs, and the command line, each of the
    /// first two followed by a zero.
    Configure,
    /// The output is an address in the code of each module that may have an allocator linked in.
    Survey,
    /// The input is such an address, followed by the [plan](crate::patch) for that module. The output is the
    /// outcome for each of its allocators: a byte each in one word, one more than its number. Their jumps
    /// follow, which are the caller's to write.
    Prepare,
    /// Points the imports of all modules at the hooks, which only pass their calls on as yet.
    Hook,
    /// The input has three words for each module: where the mapping of its code starts, the key of its file, and the outcomes of
    /// [`Self::Prepare`] or 0. Counting begins.
    Start,
    /// Counting ends, if the input is the session or empty. The output is the jumps of all linked-in allocators.
    Stop,
    /// Undoes [`Self::Hook`].
    Unhook,
    /// All other threads are stopped, and none is at work in the recorder. The input is their thread
    /// pointers. It forgets the session, and the output is the start and the size of each mapping to unmap.
    Release,
}

/// A jump in an output is its address, how many bytes it overlaps, its code, and the code that it replaces.
pub const JUMP_WORDS: usize = 4;

/// A step that has gone on for this long leaves the rest to another call.
pub const STEP_NS: u64 = 10_000_000;

#[repr(C)]
pub struct Request {
    pub step: Step,
    /// One from [`answer`].
    pub answer: u64,
    /// How far the step has come. It is 0 at first, and is passed again after [`answer::AGAIN`].
    pub progress: u64,
    pub input: u64,
    pub input_bytes: u64,
    pub output: u64,
    /// The room, and then what was used.
    pub output_words: u64,
    /// After any step: where the [`Detours`] lie.
    pub detours: u64,
}

pub mod answer {
    pub const DONE: u64 = 1;
    /// There is more to do, or this was no good moment.
    pub const AGAIN: u64 = 2;
    /// Another collector has the process.
    pub const TAKEN: u64 = 3;
    /// An earlier session has yet to be released.
    pub const UNFINISHED: u64 = 4;
    /// There is no session.
    pub const IDLE: u64 = 5;
    pub const FAILED: u64 = 6;
}

/// The functions of the process's `malloc` whose first bytes become a jump to their hook. Unlike a changed
/// import, that also catches calls through a pointer that the program has copied.
pub const DETOURED: [&str; 8] =
    ["free", "realloc", "malloc", "calloc", "posix_memalign", "aligned_alloc", "memalign", "valloc"];

#[repr(C)]
pub struct Detours {
    /// The caller may fill in trampolines until the first [`Step::Hook`] sets this.
    pub is_final: AtomicU64,
    pub rows: [Detour; DETOURED.len()],
}

/// All zeros for a function that needs none.
#[repr(C)]
pub struct Detour {
    pub entry: AtomicU64,
    pub bytes: AtomicU64,
    pub hook: AtomicU64,
    /// The caller's part. The function's first word, how many of its bytes have been moved, and where to.
    pub first_word: AtomicU64,
    pub moved_bytes: AtomicU64,
    pub trampoline: AtomicU64,
}

impl Detours {
    pub const fn new() -> Self {
        Self { is_final: AtomicU64::new(0), rows: [const { Detour::new() }; DETOURED.len()] }
    }
}

impl Default for Detours {
    fn default() -> Self {
        Self::new()
    }
}

impl Detour {
    const fn new() -> Self {
        let [entry, bytes, hook, first_word, moved_bytes, trampoline] = [const { AtomicU64::new(0) }; 6];
        Self { entry, bytes, hook, first_word, moved_bytes, trampoline }
    }
}
