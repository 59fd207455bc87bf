//! The collector: turns what the processes of a tree count in shared memory into a recording.
//!
//! Open an [`Inbox`], start the program with [`Inbox::session`] in its environment, and drive a
//! [`Collector`] from a loop that waits on its descriptors. Starting and reaping processes, and
//! signals, are the caller's.
//!
//! Each part below uses only those after it. ARCHITECTURE.md defines the words.
//!
//! | Part | Job |
//! |---|---|
//! | `collector` | The steps of a recording: news, an interval's end, a flush, the finish |
//! | `linked_in` | The answer to a recorder that asks for a module's allocators |
//! | `inbox` | The socket on which processes announce themselves |
//! | `marks` | Marks that wait for their interval's end, and the socket of `heaplapse mark` |
//! | `tree` | Which images exist, whose children they are, and how they ended |
//! | `memory` | What all processes have resident, in parts |
//! | `limits` | Their cgroups' limits, and which were killed for lack of memory |
//! | `image` | One image: from its notes and slots to rows |
//! | `scan` | Which blocks of a stopped process are lost, and who holds the others |
//! | `output` | What all images share in the file: the interval's rows, stacks, names, warnings |
//! | `probes` | What is learnt of a process from outside: /proc, pidfds, its files, hardware counters |
//! | `protocol` | Reading shared memory while it is being written |
//! | `secrets` | What the file holds of command lines and labels |

mod clock;
mod collector;
mod context;
mod ids;
mod image;
mod inbox;
mod limits;
mod linked_in;
mod marks;
mod memory;
mod options;
mod output;
mod probes;
mod protocol;
mod scan;
mod secrets;
mod system;
#[cfg(test)]
mod tests;
mod tree;
mod warnings;

pub use heaplapse_keep::Home;

pub use self::clock::Clock;
pub use self::collector::{Collected, Collector, Program};
pub use self::ids::exit_of;
pub use self::image::past::Past;
pub use self::inbox::Inbox;
pub use self::marks::{MarkError, send_mark};
pub use self::options::{Options, Python};
pub use self::output::symbolize::give_up_if_naming;
pub use self::probes::allocators::move_entry;
pub use self::probes::code_files::{CodeFile, code_files};
pub use self::probes::procfs::name_of;
pub use self::secrets::Arguments;
