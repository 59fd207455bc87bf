//! CPython, seen from inside its process without its help: its frames, and its small objects.
//!
//! [`interpreter`] finds it, and [`layout`] says where that version keeps things. [`frames`] gives a thread's
//! Python stack to `unwind`, so whatever asks that for a site gets Python frames too. [`objects`] counts what
//! the interpreter's own allocator serves, and [`lifetime`] says when any of this may be touched.

mod chain;
mod code;
mod frames;
mod interpreter;
mod layout;
mod lifetime;
mod lines;
mod objects;
mod read;

pub(crate) use chain::{Hash, Spot};
pub(crate) use frames::{Frames, Run};
pub(crate) use interpreter::{Interpreter, forget, get, leave, meet_running, notice, unloaded};
pub(crate) use lifetime::{Readers, maps_an_arena};
pub(crate) use read::Thread;
