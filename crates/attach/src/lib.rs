//! Puts the recorder into a running process, and lets go of it again.
//!
//! Each step is a short call in a borrowed thread, or a change made while all threads are stopped. Whichever
//! step is the last, the program runs on correctly, and the next [`attach`] clears up what is left.
//!
//! | Part | Job |
//! |---|---|
//! | `steps` | The order of the steps, in and out |
//! | `load`, `control` | Loading the recorder, and calling it |
//! | `detours`, `jumps` | Trampolines for `malloc` and its kin, and the jumps at the start of any allocator's functions |
//! | `visit` | Waiting for a moment at which a step can be made |
//! | `moment`, `unwind` | Whether this is one, by the threads' stacks |
//! | `sandbox` | What the process's seccomp filters allow |
//! | `process`, `module` | What is loaded in the process, read from its memory |
//! | `x86_64` | What is specific to the processor |

mod control;
mod detours;
mod error;
mod jumps;
mod load;
mod module;
mod moment;
mod process;
mod sandbox;
mod steps;
mod unwind;
mod visit;
mod x86_64;

pub use self::error::Error;
pub use self::load::Recorder;
pub use self::process::command_of;
pub use self::steps::{Session, attach, detach};
use self::x86_64 as arch;
