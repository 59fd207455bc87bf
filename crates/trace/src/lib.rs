//! Stops and borrows the threads of another process by ptrace, without its noticing.
//!
//! [`Pause`] stops all threads, for a look at them. [`trace`] gives a [`Tracer`], whose [`Held`] threads can
//! also be [`Borrowed`] to call a function. At every step a thread is in a state from which it runs on
//! correctly if the tracer dies.
//!
//! | Part | Job |
//! |---|---|
//! | `pause`, `tracer` | Stopping threads, from a thread of our own whose end lets go of them all |
//! | `held` | One stopped thread |
//! | `interrupted` | Making up for the system call that a stop has cut short |
//! | `borrowed` | Calls in a stopped thread |
//! | `memory`, `procfs` | What /proc offers |
//! | `x86_64` | Registers, signal frames and machine code |
//! | `system` | The calls that need `unsafe` |

mod borrowed;
mod error;
mod held;
mod interrupted;
mod memory;
mod pause;
pub mod procfs;
mod system;
mod tracer;
mod x86_64;

pub use self::borrowed::{Borrowed, Step, Watcher};
pub use self::error::Error;
pub use self::held::Held;
pub use self::memory::Memory;
pub use self::pause::{Pause, Thread};
pub use self::tracer::{Tracer, trace};
use self::x86_64 as arch;
pub use self::x86_64::{RED_ZONE, Registers, SIGNAL_RETURN_CODE};

/// A system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The arguments that are left out are 0.
    pub fn new(number: i64, given: &[u64]) -> Self {
        Self { number, arguments: std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)) }
    }
}
