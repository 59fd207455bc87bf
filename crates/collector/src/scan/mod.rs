//! A scan for lost blocks: those to which no chain of pointers leads from a root.
//!
//! The process is stopped only for a [`Snapshot`]: a copy of the shadow table, and of the words of its memory
//! that look like pointers. All else is worked out from that. No word of it is kept.
//!
//! | Part | Job |
//! |---|---|
//! | `snapshot`, `words` | What is read while the process is stopped |
//! | `roots`, `layers` | What each part of the address space is, and so whether its words count |
//! | `graph` | Blocks, and the pointers between them |
//! | `marking`, `holders` | Which blocks are lost, and by what way the others are held |
//! | `names` | What a root is called |
//! | `glibc`, `python` | What is known of the C library's memory, and of the interpreter's |

mod glibc;
mod graph;
pub(crate) mod holders;
mod layers;
pub(crate) mod marking;
pub(crate) mod names;
mod python;
mod roots;
mod snapshot;
mod words;

use heaplapse_format::StackId;

use self::graph::Graph;
use self::marking::Verdict;
use self::names::{KnownVariables, Namer};
pub(crate) use self::roots::Allocators;
use self::roots::Roots;
pub(crate) use self::snapshot::Snapshot;
use crate::options::Options;

/// What is kept from one scan for the next, of whichever process.
pub(crate) struct Known {
    pub(crate) variables: KnownVariables,
    pub(crate) ways: holders::Numbers,
}

impl Known {
    pub(crate) fn new(options: &Options) -> Self {
        Self { variables: KnownVariables::new(options), ways: holders::Numbers::default() }
    }
}

impl Snapshot {
    pub(crate) fn has_older_blocks(&self) -> bool {
        self.reused.is_some()
    }

    /// `stack_of` is asked once for each site.
    pub(crate) fn judge(
        mut self,
        allocators: &Allocators,
        stack_of: impl FnMut(u32) -> StackId,
        mut namer: Namer,
    ) -> Verdict {
        let tables = std::mem::take(&mut self.entries);
        let pages: Vec<_> = tables.iter().flat_map(|entries| entries.pages()).collect();
        let blocks = graph::Blocks::new(tables.into_iter().flat_map(|entries| self.shadow.decode(&entries)));
        let roots = Roots::new(&self, &blocks, &pages, allocators);
        let graph = Graph::new(blocks, &self, &roots, allocators.has_python_objects);
        drop(self.words);
        marking::judge(&graph, stack_of, |origin, place| {
            namer.name(origin, place, &self.modules, &self.threads, &self.mappings)
        })
    }
}
