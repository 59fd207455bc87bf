//! The library that `heaplapse record` preloads into the program.
//!
//! It never calls the program's allocator, takes no lock, leaves `errno` alone, and keeps no
//! descriptor open. The build script of the `heaplapse` package compiles it with `panic = "abort"`;
//! only that build exports the hooks, so that the workspace can test and lint it as a plain crate.

#![cfg_attr(panic = "abort", no_std)]
#![cfg_attr(not(panic = "abort"), allow(dead_code))]
#![allow(unsafe_code)]

#[macro_use]
mod arch;

mod annotations;
mod ask;
mod attach;
mod collections;
mod config;
mod fork;
mod glibc;
mod heap;
mod hint;
mod hooks;
mod io;
mod journal;
mod lane;
mod leaks;
mod link;
mod marks;
mod memory;
mod patch;
mod process;
mod python;
mod ranges;
mod reentry;
mod sandbox;
mod segment;
mod sys;
mod threads;
mod unwind;
mod usage;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::write_to_stderr(b"heaplapse: the recorder broke one of its own invariants; please report this\n");
    arch::trap()
}
