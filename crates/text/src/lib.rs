//! Text for people: made safe to show, fitted to a width, and with its quantities spelled one way.
//!
//! This crate knows nothing of recordings, so anything may depend on it.

pub mod axis;
mod columns;
pub mod escape;
mod names;
mod rust_names;
mod safe;
pub mod units;

pub use columns::{cut_end, cut_start, end, shorten, shorten_with, start, width, wrap, wrap_within};
pub use names::{command_line, file_name, program, signal_name};
pub use rust_names::rust_crates;
pub use safe::{from_bytes, is_hidden, is_utf8_locale, visible};
