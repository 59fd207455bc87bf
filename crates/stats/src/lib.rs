//! Statistics over many recordings: [`Runs`] reads their summaries, a [`Report`] describes them, and a
//! [`Comparison`] tells the change between two sets from their noise.

mod advice;
mod axis;
mod comparison;
mod group;
mod grouping;
mod job;
mod kills;
mod math;
mod metric;
mod options;
mod output;
mod report;
mod run;
mod select;
mod series;
#[cfg(test)]
mod tests;
mod words;

pub use comparison::Comparison;
pub use options::{Options, Percentage};
pub use output::{ChangeTable, Glyphs};
pub use report::Report;
pub use run::Runs;
pub use select::{Condition, Moment};

/// Why there is no answer, in one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
