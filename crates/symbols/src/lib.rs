//! Turns addresses in ELF modules into functions, files and lines.
//!
//! Everything is read on demand and with `pread`: naming a few frames of a huge module costs
//! little, and a file that is truncated meanwhile gives an error where a mapping would give SIGBUS.

mod binary;
mod crates;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod module;
mod root;
mod search;
mod section;
mod source_names;
mod table;
mod variables;

pub use binary::{Binary, Definition, Definitions};
pub use debuginfod::Debuginfod;
pub use elf::{build_id_of, open_regular};
pub use module::ModuleSymbols;
pub use root::Root;
pub use search::Search;
pub use variables::Variables;

/// The stack that a thread needs to demangle the deepest names.
pub const STACK_BYTES: usize = 32 << 20;
