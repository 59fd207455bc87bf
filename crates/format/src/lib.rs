//! Reads and writes `.lapse` recordings, as docs/format.md specifies them.
//!
//! [`Writer`] and [`Reader`] go through a recording from start to end, [`read_summary`] looks only at its
//! ends, and [`index::Store`] reads any part of it on demand.

mod chunk;
mod codec;
mod error;
pub mod index;
#[doc(hidden)]
pub mod parallel;
mod reader;
mod records;
mod source;
mod summary;
mod warning;
mod writer;

pub use error::{Error, Result};
pub use reader::Reader;
pub use records::*;
pub use summary::{Gaps, Summary, read_summary};
pub use warning::WarningKind;
pub use writer::{Writer, to_bytes};
