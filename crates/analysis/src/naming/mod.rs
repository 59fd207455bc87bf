//! Turns the ids in a recording into names.
//!
//! A *location* is one return address. It has a *frame* for its function and one for each call that was inlined
//! there (`frames`). A site is named after the innermost frame of the user's own code: allocators, wrappers and
//! libraries *fold* away (`folding`). `installed`, `dependencies` and `python` tell whose code a frame is.
//! `short_name` trims a C++ or Rust name to what a person would say.
//!
//! Nothing here reads an interval, so nothing here can fail.

pub(crate) mod call_tree;
pub(crate) mod dependencies;
pub(crate) mod folding;
pub(crate) mod frames;
pub(crate) mod installed;
pub(crate) mod python;
pub(crate) mod short_name;
