//! Reads a recording's rows for any scope, decoding as little as it can. It knows no query.
//!
//! A recording stores what changed in each *interval*. A *boundary* is the moment between two intervals, and
//! has the number of the later one. The file's index is a tree over the intervals, whose nodes hold a *digest*
//! (their totals and highs, without stacks) and *sums* (their rows by site).
//!
//! | File | Job |
//! |---|---|
//! | `scope` | What the user asks about: a time range, processes, a thread, a filter |
//! | `coarse` | The stretches of old time that `--keep` has made, which a scope takes whole |
//! | `selection` | A scope worked out for one recording, as ids and a range of intervals |
//! | `walk` | Goes down the index: to intervals where it must, and only to digests or sums where it can |
//! | `replay` | Plays a selection forwards, for all that depends on order, such as peaks and timelines |
//! | `prefix_sums` | Each site's counters up to a boundary. A range's counters are the difference of two |
//! | `progress` | Lets another thread follow a walk, and cancel it |
//!
//! A replay runs at a *resolution*: interval by interval, or in as few steps as the caller's boundaries allow.
//! The file's digests are of every process and thread, so a narrower selection gets a *partial index*: digests
//! of its own, made in one pass and kept.

pub(crate) mod coarse;
pub(crate) mod prefix_sums;
pub(crate) mod progress;
pub(crate) mod replay;
pub(crate) mod scope;
pub(crate) mod selection;
pub(crate) mod walk;
