//! Everything that is specific to the processor.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("the recorder supports only x86-64 Linux with glibc");

#[macro_use]
mod x86_64;
mod x86_64_calls;
mod x86_64_checks;
mod x86_64_linking;
mod x86_64_patching;

pub(crate) use x86_64::*;
pub(crate) use x86_64_calls::*;
pub(crate) use x86_64_checks::*;
pub(crate) use x86_64_linking::*;
pub(crate) use x86_64_patching::*;
