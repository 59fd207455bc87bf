//! What a Python site is known by: its user's own frames. Those of the standard library and of packages change
//! with each version of either, and so do the ways in which they come to allocate.

use heaplapse_format::{LocationId, StackId};
use rustc_hash::FxHashMap;

use crate::naming::folding::Rank;
use crate::{Folding, Frame, Recording};

/// From 3.12 these have no frames of their own.
const COMPREHENSIONS: [&str; 3] = ["<listcomp>", "<setcomp>", "<dictcomp>"];

pub(super) struct Outline {
    /// Innermost first, each with the location that gives its line.
    pub(super) locations: Vec<(LocationId, LocationId)>,
    /// The stack without what lies below these.
    pub(super) stack: StackId,
}

#[derive(Clone, Copy)]
struct Kind {
    rank: Rank,
    is_comprehension: bool,
}

/// For one recording.
#[derive(Default)]
pub(super) struct Outlines {
    kinds: FxHashMap<LocationId, Kind>,
}

impl Outlines {
    /// `None` for a stack without Python frames. One without the user's is known by all its Python frames.
    pub(super) fn of(&mut self, recording: &Recording, stack: StackId) -> Option<Outline> {
        if !recording.has_python_in(stack) {
            return None;
        }
        let stacks = std::iter::successors(Some(stack), |stack| Some(recording.node(*stack)?.caller));
        let links: Vec<_> = (stacks.zip(recording.locations_of(stack)))
            .map(|(stack, id)| (stack, id, *self.kinds.entry(id).or_insert_with(|| Kind::of(recording, id))))
            .collect();
        let highest = links.iter().map(|(.., kind)| kind.rank).max()?;
        let least = if highest >= Rank::PythonSnippet { highest } else { highest.min(Rank::PythonLibrary) };
        let mut kept = links.into_iter().filter(|(.., kind)| kind.rank >= least).peekable();
        let mut outline = Outline { locations: Vec::new(), stack: kept.peek()?.0 };
        let mut comprehension = None;
        for (_, id, kind) in kept {
            if kind.is_comprehension {
                comprehension.get_or_insert(id);
            } else {
                outline.locations.push((id, comprehension.take().unwrap_or(id)));
            }
        }
        Some(outline)
    }
}

impl Kind {
    fn of(recording: &Recording, id: LocationId) -> Self {
        let is_comprehension = |frame: Frame| {
            frame.is_python() && COMPREHENSIONS.iter().any(|name| frame.name().ends_with(name))
        };
        let ranks = recording.frames_at(id).map(|frame| Folding::default().rank(&frame));
        Self {
            rank: ranks.max().unwrap_or(Rank::Startup),
            is_comprehension: recording.frames_at(id).any(is_comprehension),
        }
    }
}
