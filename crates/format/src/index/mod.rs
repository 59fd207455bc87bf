//! Reads any part of a long recording at once.
//!
//! The batches of a file are the leaves of a tree that grows as the file does. A [`Node`] may hold a
//! [`Digest`] of all that lies below it, and sums by site, so that a query reads raw intervals only at the
//! edges of its range.

mod builder;
mod cache;
mod digest;
mod levels;
mod node;
mod series;
mod store;

pub(crate) use builder::Builder;
pub use digest::{Digest, High, Highs, ProcessHighs};
pub use levels::{Choice, Level, Levels, balance};
pub(crate) use node::StoredEntry;
pub use node::{Entry, Node, Shard, Table};
pub use store::{Detail, Fact, Rows, Store, has_hidden_damage};
