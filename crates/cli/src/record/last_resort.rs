//! What `record` does when it runs out of memory or has a fault of its own. To abort would tell its
//! caller that the program had crashed, and leave that running with nobody to signal or wait for it.
//!
//! So it execs `heaplapse stand-in`, which keeps the pid and the children, and needs almost no memory.
//! The file stays as it is, and opens up to its last whole chunk.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, CString};
use std::process::ExitCode;
use std::sync::{Mutex, Once};

use heaplapse_format::Exit;

use super::outcome::{OWN_FAILURE, exit_like};
use super::signals::Signals;
use crate::failure::say;

#[global_allocator]
static ALLOCATOR: Guarded = Guarded;
/// The stand-in's arguments for what is left to do and what is lost, while a program has been started.
static PLAN: Mutex<Option<[CString; 2]>> = Mutex::new(None);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long)]
    cause: String,
    #[arg(long)]
    loss: String,
    /// The program's pid, if it still runs
    #[arg(long)]
    wait_for: Option<u32>,
    #[arg(long)]
    signal: Option<i32>,
    #[arg(long, default_value_t = 0)]
    code: i32,
}

pub(crate) fn run(args: Args) -> ExitCode {
    say(&format!("`record` {}. {}", args.cause, args.loss));
    let exit = match args.wait_for {
        Some(pid) => Signals::hold().map_or(Exit::Unknown, |mut signals| signals.stand_in_for(pid)),
        None => args.signal.map_or(Exit::Code(args.code), Exit::Signal),
    };
    if exit == Exit::Unknown { OWN_FAILURE.into() } else { exit_like(exit) }
}

/// While this lives, there is a plan.
pub(super) struct LastResort(());

impl LastResort {
    pub(super) fn wait_for(pid: u32) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                report(panic);
                // A recording can do without its other threads.
                if std::thread::current().name() == Some("main") {
                    take_over(c"--cause=has a bug, which is named above");
                }
            }));
        });
        plan(format!("--wait-for={pid}"), "The recording ends here, and the program runs on");
        Self(())
    }

    pub(super) fn program_ended(&self, exit: Exit) {
        plan(ending(exit), "The recording lacks its end");
    }

    /// From here on nothing is waited for.
    pub(super) fn file_is_closed(&self, exit: Exit) {
        plan(ending(exit), "Only its summary is missing");
    }
}

impl Drop for LastResort {
    fn drop(&mut self) {
        let _ = PLAN.lock().map(|mut plan| plan.take());
    }
}

fn ending(exit: Exit) -> String {
    match exit {
        Exit::Signal(signal) => format!("--signal={signal}"),
        Exit::Code(code) => format!("--code={code}"),
        _ => "--code=0".into(),
    }
}

fn plan(task: String, loss: &str) {
    let arguments = [task, format!("--loss={loss}")].map(|word| CString::new(word).unwrap_or_default());
    let _ = PLAN.lock().map(|mut plan| plan.replace(arguments));
}

/// Allocates nothing. Returns if there is no plan, or it cannot be carried out.
fn take_over(cause: &CStr) {
    if let Ok(plan) = PLAN.try_lock()
        && let Some([task, loss]) = &*plan
    {
        let words = [
            c"heaplapse".as_ptr(),
            c"stand-in".as_ptr(),
            cause.as_ptr(),
            task.as_ptr(),
            loss.as_ptr(),
            std::ptr::null(),
        ];
        // SAFETY: the list ends in a null, and its strings outlive the call.
        unsafe { libc::execv(c"/proc/self/exe".as_ptr(), words.as_ptr()) };
    }
}

/// The system's allocator, but for what follows a failure.
struct Guarded;

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    #[cold]
    fn out_of_memory() {
        heaplapse_collector::give_up_if_naming();
        take_over(c"--cause=ran out of memory (see `ulimit -v` and `ulimit -d`)");
    }
    if block.is_null() {
        out_of_memory();
    }
    block
}

// SAFETY: every call and its result are passed on unchanged, and nothing here unwinds.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
