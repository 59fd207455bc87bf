//! Writes a recording of any length into a bounded file.
//!
//! A [`Keeper`] appends to its file as a plain writer does. Now and then it also reads that file back, a little at a
//! time, into a *draft* in which old intervals are folded into *stretches*. When the draft has caught up, it takes
//! the file's place. So the file is never changed, and a draft that fails costs nothing.
//!
//! | Part | Job |
//! |---|---|
//! | `keeper` | When to make a draft, and the change of files |
//! | `draft` | From the old file's records to the new one's |
//! | `plan` | Which ended threads and processes, and which small files and peers, are merged |
//! | `marks` | Which marks stay exact, and which of a flood go |
//! | `grid` | Where stretches begin and end |
//! | `census` | A file that is being written, and what a plan needs to know of it |
//! | `ids` | From the caller's ids, which last, to the file's, which do not |
//! | `renumber` | The ids in rows |

mod census;
mod draft;
mod grid;
mod ids;
mod keeper;
mod marks;
mod plan;
mod renumber;
#[cfg(test)]
mod tests;

pub use keeper::{Home, Keeper};
