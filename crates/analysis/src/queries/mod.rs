//! The questions that every output asks, so that no two can disagree.
//!
//! Each file adds methods to [`Recording`](crate::Recording) that take a [`Scope`](crate::Scope), and defines
//! the types that they return. A *site* is one whole call stack that allocated.
//!
//! | File | Question |
//! |---|---|
//! | `usage` | Who allocated what? The counters of a scope, its processes and its sites |
//! | `groups` | Which sites come from one line of the user's code? |
//! | `allocators` | Which linked-in allocator serves a site? |
//! | `functions` | What does each function allocate, itself and through its callees? |
//! | `activity` | What else did processes and threads do? I/O, CPU, waits and vitals. `thread_table` holds the threads' |
//! | `memory` | What was resident, in parts: at its highest, and over time? |
//! | `sizes` | How large were the blocks? |
//! | `lifetimes` | How long did they live? |
//! | `io_sites` | Which code read and wrote? |
//! | `timeline` | How did the totals move? |
//! | `site_timeline` | How did a few sites move, column by column? |
//! | `history` | What did every site hold at a few moments? |
//! | `marks` | Which moments were named? |
//! | `workers` | How do a job's ranks or tasks compare? |
//! | `figures` | What is a metric's value for this scope, process or site? |
//! | `brief_warnings` | Which warnings should a person be shown? |
//! | `limit` | What limit did the cgroup have, and whom did the kernel kill? |
//! | `coarse` | Which time has `--keep` thinned? |
//! | `gaps` | What was not seen, and why does a scope hold nothing? |

pub(crate) mod activity;
pub(crate) mod allocators;
mod brief_warnings;
pub(crate) mod coarse;
mod figures;
pub(crate) mod functions;
mod gaps;
pub(crate) mod groups;
pub(crate) mod history;
pub(crate) mod holders;
pub(crate) mod io_sites;
pub(crate) mod lifetimes;
pub(crate) mod limit;
pub(crate) mod losses;
pub(crate) mod marks;
pub(crate) mod memory;
pub(crate) mod site_timeline;
pub(crate) mod sizes;
pub(crate) mod thread_table;
pub(crate) mod timeline;
pub(crate) mod usage;
pub(crate) mod workers;
