//! Joins the recordings of a job into one ordinary recording.
//!
//! [`gather`] finds the inputs, so that each counts once. A [`Plan`] has their common header, and writes the
//! result: a `source` for each input turns its ids and times into the result's, and the `sink` defines each
//! thing once. [`Merged`] and [`Watch`] let a folder be read as if it were one recording.

mod folder;
mod header;
mod inputs;
mod join;
mod memory;
mod output;
mod sink;
mod source;
#[cfg(test)]
mod tests;

pub use folder::{Merged, Watch};
pub use inputs::{Input, gather, recordings_in};
pub use join::Plan;
pub use output::spare_recording;
