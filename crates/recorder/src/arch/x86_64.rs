//! x86-64: system calls, thread-local storage, registers and entry stubs.

use core::arch::{asm, global_asm, naked_asm};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

pub(crate) const PAGE: usize = 4096;
pub(crate) const ADDRESS_BITS: u32 = 47;

/// How the code starts to which a signal handler returns: `mov rax, 15; syscall`.
pub(crate) const SIGNAL_RETURN_CODE: usize = 0x0f00_0000_0fc0_c748;
/// The red zone, the floating-point state and the context take at least this.
pub(crate) const SMALLEST_SIGNAL_FRAME: usize = 1024;

/// DWARF register numbers.
pub(crate) mod register {
    pub(crate) const BP: usize = 6;
    pub(crate) const SP: usize = 7;
    pub(crate) const PC: usize = 16;
    pub(crate) const COUNT: usize = 17;
}

/// Relocation types that fill a slot with a function's address.
pub(crate) const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, LAZY_RELOCATION];
/// The one that may wait for the first call.
pub(crate) const LAZY_RELOCATION: u32 = 7;

/// System call numbers.
pub(crate) mod call {
    macro_rules! calls {
        (made: $($made:ident = $a:literal),*; on_request: $($rare:ident = $c:literal),*;
            watched: $($watched:ident = $b:literal),*) => {
            $(pub(crate) const $made: usize = $a;)*
            // These follow a like call of the program's, or are made only where there is no filter.
            $(pub(crate) const $rare: usize = $c;)*
            $(pub(crate) const $watched: usize = $b;)*
            /// Every call that the recorder makes by itself.
            pub(crate) const MADE: &[usize] = &[$($made),*];
        };
    }
    calls! {
        made: READ = 0, CLOSE = 3, FSTAT = 5, MMAP = 9, MPROTECT = 10, MUNMAP = 11, RT_SIGPROCMASK = 14,
            MREMAP = 25, MADVISE = 28, NANOSLEEP = 35, GETPID = 39, SOCKET = 41, CONNECT = 42, RECVFROM = 45,
            SENDMSG = 46,
            GETSOCKNAME = 51, GETPEERNAME = 52, SETSOCKOPT = 54, GETSOCKOPT = 55, FCNTL = 72, FTRUNCATE = 77, GETRUSAGE = 98,
            GETUID = 102, GETGID = 104, GETEUID = 107, GETEGID = 108, GETPPID = 110,
            PRCTL = 157, GETTID = 186, FGETXATTR = 193, CLOCK_GETTIME = 228, TGKILL = 234, OPENAT = 257,
            NEWFSTATAT = 262, READLINKAT = 267, PRLIMIT64 = 302,
            MEMFD_CREATE = 319, PIDFD_OPEN = 434;
        on_request: MINCORE = 27, MLOCK = 149, MUNLOCK = 150, MLOCKALL = 151, PROCESS_VM_READV = 310, MLOCK2 = 325;
        watched: WRITE = 1, DUP2 = 33, CLONE = 56, FORK = 57, EXECVE = 59, DUP3 = 292, SECCOMP = 317,
            EXECVEAT = 322, CLONE3 = 435, CLOSE_RANGE = 436
    }
}

/// `struct stat`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Stat {
    pub(crate) device: u64,
    pub(crate) inode: u64,
    _links: u64,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    _special_device: u64,
    pub(crate) size: u64,
    _blocks_and_access_time: [u64; 4],
    pub(crate) modified: [u64; 2],
    _rest: [u64; 5],
}

/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub(crate) unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel's calling convention; the rest is the caller's promise.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

pub(crate) fn trap() -> ! {
    // SAFETY: raises SIGILL and touches nothing.
    unsafe { asm!("ud2", options(noreturn, nomem, nostack)) }
}

// One initial-exec word: the general TLS model would call into the loader, which allocates.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 3",
    ".globl heaplapse_thread_word",
    ".hidden heaplapse_thread_word",
    ".type heaplapse_thread_word,@tls_object",
    "heaplapse_thread_word: .zero 8",
    ".popsection",
);

/// Where that word lies from the thread pointer. The GOT tells only once the recorder is relocated, so
/// until a word is set this is the place of `tcbhead_t.sysinfo`, which is always zero on x86-64.
static THREAD_WORD_OFFSET: AtomicUsize = AtomicUsize::new(0x20);

#[inline(always)]
pub(crate) fn thread_word() -> usize {
    let word;
    // SAFETY: reads this thread's copy of the word above, or the zero.
    unsafe {
        asm!("mov {0}, qword ptr fs:[{0}]", inout(reg) THREAD_WORD_OFFSET.load(Relaxed) => word,
            options(nostack, readonly, preserves_flags));
    }
    word
}

pub(crate) fn set_thread_word(word: usize) {
    let offset;
    // SAFETY: writes this thread's copy of the word above.
    unsafe {
        asm!("mov {0}, qword ptr [rip + heaplapse_thread_word@GOTTPOFF]", "mov qword ptr fs:[{0}], {1}",
            out(reg) offset, in(reg) word, options(nostack, preserves_flags));
    }
    // Every call of a hook reads its cache line.
    if THREAD_WORD_OFFSET.load(Relaxed) != offset {
        THREAD_WORD_OFFSET.store(offset, Relaxed);
    }
}

/// Clears that word of another thread. A thread that the kernel has started for io_uring has the pointer
/// of its maker, who may be long gone.
///
/// # Safety
/// The thread must be stopped.
pub(crate) unsafe fn clear_thread_word_of(thread_pointer: usize) {
    let word = thread_pointer.wrapping_add(THREAD_WORD_OFFSET.load(Relaxed));
    if crate::sys::peek(thread_pointer) == Some(thread_pointer)
        && crate::sys::peek(word).is_some_and(|it| it != 0)
    {
        // SAFETY: a control block starts with its own address, and has the word at that offset.
        unsafe { (word as *mut usize).write(0) };
    }
}

/// The thread's control block. glibc puts it just above the stack of every thread but the first.
pub(crate) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the block's own address in its first word.
    unsafe {
        asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let sp;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
    sp
}

/// Puts `mark` in a word that holds 0. It is one instruction, so no signal comes between the test and
/// the store, and has no lock, since no other thread writes the word.
#[inline(always)]
pub(crate) fn mark_if_clear(word: &AtomicU64, mark: usize) -> bool {
    // SAFETY: touches only the word.
    unsafe {
        asm!("xor eax, eax", "cmpxchg [{}], {}", "jne {}", in(reg) word, in(reg) mark,
            label { crate::hint::rare(); return false; }, out("rax") _, options(nostack));
    }
    true
}

/// [`mark_if_clear`], with the stack pointer for a mark.
#[inline(always)]
pub(crate) fn mark_here_if_clear(word: &AtomicU64) -> bool {
    // SAFETY: touches only the word.
    unsafe {
        asm!("xor eax, eax", "cmpxchg [{}], rsp", "jne {}", in(reg) word,
            label { crate::hint::rare(); return false; }, out("rax") _, options(nostack));
    }
    true
}

/// Where a walk of the stack starts: a return address and the registers that hold there.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) pc: usize,
    pub(crate) sp: usize,
    pub(crate) bp: usize,
}

/// What a stub made by [`entry!`] passes after the hook's own arguments.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// As it was before the call.
    sp: *const usize,
    bp: usize,
}

impl Entry {
    #[inline(always)]
    pub(crate) fn caller(self) -> Caller {
        // SAFETY: the call has pushed its return address.
        Caller { pc: unsafe { *self.sp.sub(1) }, sp: self.sp as usize, bp: self.bp }
    }
}

/// For hooks without a stub: makes a call, so that the hook itself is the caller. Stacks leave it out.
#[inline(always)]
pub(crate) fn with_caller<T, F: FnOnce(Caller) -> T>(work: F) -> T {
    use core::mem::{ManuallyDrop, MaybeUninit};
    type Job<T, F> = (ManuallyDrop<F>, MaybeUninit<T>);

    extern "C" fn run<T, F: FnOnce(Caller) -> T>(job: &mut Job<T, F>, entry: Entry) {
        // SAFETY: each job is run once.
        job.1.write(unsafe { ManuallyDrop::take(&mut job.0) }(entry.caller()));
    }

    #[unsafe(naked)]
    unsafe extern "C" fn stub(job: *mut (), run: *const ()) {
        naked_asm!(
            ".cfi_startproc",
            "mov rax, rsi",
            "lea rsi, [rsp + 8]",
            "mov rdx, rbp",
            "jmp rax",
            ".cfi_endproc"
        )
    }

    let mut job: Job<T, F> = (ManuallyDrop::new(work), MaybeUninit::uninit());
    // SAFETY: the stub passes the job on to `run`, which writes the result.
    unsafe {
        stub((&raw mut job).cast(), run::<T, F> as *const ());
        job.1.assume_init()
    }
}

/// Runs `work` on another stack.
///
/// # Safety
/// `top` must be the 16-aligned end of memory that is large enough, and that nothing else uses meanwhile.
pub(crate) unsafe fn run_on_stack(top: usize, mut work: &mut dyn FnMut()) {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch(work: *mut (), top: usize) {
        naked_asm!(
            ".cfi_startproc",
            "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16",
            "mov rbp, rsp", ".cfi_def_cfa_register rbp",
            "mov rsp, rsi", "call {}",
            "leave", ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
            sym run,
        )
    }

    // SAFETY: the caller's promise.
    unsafe { switch((&raw mut work).cast(), top) }
}

/// The registers that outlive a call, by DWARF number.
#[inline(always)]
pub(crate) fn capture(registers: &mut [usize; register::COUNT]) {
    // SAFETY: writes only inside `registers`.
    unsafe {
        asm!("mov [rdi + 3*8], rbx", "mov [rdi + 6*8], rbp", "mov [rdi + 7*8], rsp", "mov [rdi + 12*8], r12",
            "mov [rdi + 13*8], r13", "mov [rdi + 14*8], r14", "mov [rdi + 15*8], r15",
            "lea rax, [rip]", "mov [rdi + 16*8], rax",
            in("rdi") registers.as_mut_ptr(), out("rax") _, options(preserves_flags));
    }
}

/// Defines the exported function `$name`, which passes its `$count` arguments on to `$hook`,
/// followed by an [`Entry`]. Six arguments leave no register, and are followed by the return address.
macro_rules! entry {
    ($name:ident, 6, $hook:path) => {
        #[unsafe(naked)]
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push qword ptr [rsp]", ".cfi_def_cfa_offset 16",
                "call {}",
                "pop rcx", ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                sym $hook,
            )
        }
    };
    ($name:ident, $count:tt, $hook:path) => {
        entry!(unexported #[cfg_attr(panic = "abort", unsafe(no_mangle))] $name, $count, $hook);
    };
    (unexported $(#[$it:meta])* $name:ident, 1, $hook:path) => { entry!(@ $(#[$it])* $name, "lea rsi, [rsp + 8]", "mov rdx, rbp", $hook); };
    (unexported $(#[$it:meta])* $name:ident, 2, $hook:path) => { entry!(@ $(#[$it])* $name, "lea rdx, [rsp + 8]", "mov rcx, rbp", $hook); };
    (unexported $(#[$it:meta])* $name:ident, 3, $hook:path) => { entry!(@ $(#[$it])* $name, "lea rcx, [rsp + 8]", "mov r8, rbp", $hook); };
    (@ $(#[$attribute:meta])* $name:ident, $sp:literal, $bp:literal, $hook:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", $sp, $bp, "jmp {}", ".cfi_endproc", sym $hook)
        }
    };
}

/// Defines the exported function `$name(first, ...)`, which calls `$hook(first, rest)` with all
/// further arguments in one array.
macro_rules! variadic_entry {
    ($name:ident, $hook:path) => {
        #[unsafe(naked)]
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        unsafe extern "C" fn $name() {
            // The return address moves down, so that the registers join the arguments on the stack.
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 40", ".cfi_def_cfa_offset 48",
                "mov rax, [rsp + 40]", "mov [rsp], rax", ".cfi_offset rip, -48",
                "mov [rsp + 8], rsi", "mov [rsp + 16], rdx", "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "lea rsi, [rsp + 8]", "call {}",
                "mov rcx, [rsp]", "mov [rsp + 40], rcx", ".cfi_offset rip, -8",
                "add rsp, 40", ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                sym $hook,
            )
        }
    };
}

/// Defines `$name`, which asks `$choose(its arguments)` for a [`Jump`] and takes it, leaving no frame
/// of its own and all other arguments as they were.
macro_rules! dispatching_entry {
    ($(#[$attribute:meta])* $name:ident, $choose:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 40", ".cfi_def_cfa_offset 48",
                "mov [rsp], rsi", "mov [rsp + 8], rdx", "mov [rsp + 16], rcx",
                "mov [rsp + 24], r8", "mov [rsp + 32], r9",
                "call {}", "mov rdi, rdx",
                "mov rsi, [rsp]", "mov rdx, [rsp + 8]", "mov rcx, [rsp + 16]",
                "mov r8, [rsp + 24]", "mov r9, [rsp + 32]",
                "add rsp, 40", ".cfi_def_cfa_offset 8",
                "jmp rax",
                ".cfi_endproc",
                sym $choose,
            )
        }
    };
}

#[repr(C)]
pub(crate) struct Jump {
    pub(crate) target: usize,
    pub(crate) first_argument: usize,
}
