//! Every kind of extra. A new one takes the next free number, and a row of the table in docs/format.md.

use std::collections::BTreeSet;

use super::field::choices;
use super::{Extras, Field, Max, Role, Value};
use crate::{ModuleId, extra_kind};

choices! {
    /// Of code that is not native. The names are those of the JSON.
    pub enum Language {
        Python = 0 "python",
        /// A JIT's code, whose names its runtime gave.
        Generated = 1 "generated",
    }
}

extra_kind! {
    /// Says that a module is no file of machine code, but stands for the frames of a language.
    ///
    /// It comes before the module's first location. Such a location is known by its names alone, which come
    /// before its first stack. Its address only tells it from the module's others in this one recording.
    pub struct ModuleLanguage = 1 in Definitions {
        module: ModuleId,
        language: Language,
    }
}

/// The path of the module whose locations tell which allocator served a site. Such a one is the innermost of
/// its stack, and has a name like `[jemalloc]`. The process's `malloc` has none.
pub const ALLOCATORS_MODULE: &str = "[allocator]";

choices! {
    /// A way of counting that makes heap figures differ from those of every `malloc` since the start.
    pub enum Counting {
        PythonObjects = 0 "Python's small objects",
        LinkedInAllocators = 1 "the blocks of linked-in allocators",
        SinceAttach = 2 "only the blocks since attaching",
    }
}

extra_kind! {
    /// Says how far a way of counting was applied. Without it, that was off or did not exist yet.
    pub struct Counted = 2 in Summary {
        what: Counting,
        /// Whether the run had anything that it applies to. If not, the figures are as with it off.
        found: Max<bool>,
        /// Whether it was off, or failed, in some processes or in some inputs of a merge.
        partly: Max<bool>,
    }
}

impl Extras {
    /// What this recording's figures hold that `other` was not looking for everywhere.
    ///
    /// Two recordings compare as they are if neither has any beyond the other.
    pub fn counted_beyond(&self, other: &Self) -> Vec<Counting> {
        let partly_in_other =
            |what| other.all::<Counted>().filter(|row| row.what == what).map(|row| row.partly.0).max();
        let found: BTreeSet<_> =
            self.all::<Counted>().filter(|row| row.found.0).map(|row| row.what).collect();
        found.into_iter().filter(|what| partly_in_other(*what) != Some(false)).collect()
    }
}
