//! Reads and writes `.lapse` recordings, as docs/format.md specifies them.
//!
//! [`Writer`] and [`Reader`] go through a recording from start to end, [`read_summary`] decodes only its
//! ends, and [`index::Store`] reads any part of it on demand. [`Record`] is closed: whatever is added to a
//! recording is one of the [`extras`].

mod chunk;
mod codec;
mod error;
pub mod extras;
#[doc(hidden)]
pub mod fold;
pub mod index;
#[doc(hidden)]
pub mod parallel;
mod reader;
mod records;
mod source;
mod stored;
mod summary;
mod trailer;
mod warning;
mod writer;

pub use error::{Error, Result};
pub use reader::{Item, Reader};
pub use records::*;
pub use summary::{Gaps, Summary, read_summary, read_summary_with_extras};
pub use warning::WarningKind;
pub use writer::{Writer, to_bytes};
