//! Describes a stack by what it is, in terms that hold from one build to the next.

use std::borrow::Cow;

use heaplapse_format::{LocationId, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::{bare_function, lasting_function, lasting_module};
use super::outline::Outlines;
use super::pairing::{Candidate, Step, Work};
use crate::{Frame, Recording, Site, text};

#[derive(PartialEq, Eq, Hash)]
enum Term<'a> {
    /// Within one build, an address says it all, whether or not it has a name.
    Address(&'a [u8], u64),
    Function(Cow<'a, str>),
    Module(&'a str),
    /// A function, and the name of its file.
    Python(&'a str, &'a str),
}

/// Numbers the terms of both recordings alike.
pub(super) struct Identities<'a> {
    shared_builds: FxHashSet<&'a [u8]>,
    terms: FxHashMap<Term<'a>, u32>,
}

impl<'a> Identities<'a> {
    pub(super) fn new(old: &'a Recording, new: &'a Recording) -> Self {
        Self { shared_builds: shared_builds(old, new), terms: FxHashMap::default() }
    }

    /// With each comes the stack that it was known by, which for a Python site is a part of the whole.
    pub(super) fn describe(
        &mut self,
        recording: &'a Recording,
        sites: &[Site],
    ) -> (Vec<Candidate>, Vec<StackId>) {
        let mut outlines = Outlines::default();
        let mut known: FxHashMap<LocationId, Vec<(Step, u32)>> = FxHashMap::default();
        let describe = |site: &Site| {
            let mut steps = Vec::new();
            let mut add = |(id, line_from): (LocationId, LocationId)| {
                steps.extend_from_slice(known.entry(id).or_insert_with(|| self.steps(recording, id)));
                if line_from != id
                    && let Some(line) = recording.frames_at(line_from).find_map(|frame| frame.line)
                    && let Some((_, place)) = steps.last_mut()
                {
                    *place = line;
                }
            };
            let stack = if let Some(outline) = outlines.of(recording, site.stack) {
                outline.locations.into_iter().for_each(add);
                outline.stack
            } else {
                recording.locations_of(site.stack).for_each(|id| add((id, id)));
                site.stack
            };
            let (path, place) = steps.into_iter().rev().unzip();
            let crate::Counters { allocations, allocated_bytes, frees, leaked_bytes, peak_bytes, .. } =
                site.counters;
            let work = Work { allocations, allocated_bytes, frees, leaked_bytes };
            (Candidate { path, place, work, peak_bytes }, stack)
        };
        sites.iter().map(describe).unzip()
    }

    /// For each number so far, one that all spellings of its function share.
    pub(super) fn bare_numbers(&self) -> Vec<u32> {
        let mut numbers: Vec<u32> = (0..self.terms.len() as u32).collect();
        let mut known = FxHashMap::default();
        for (term, &number) in &self.terms {
            let bare = match term {
                Term::Function(name) => bare_function(name),
                // Before 3.11 a function's name lacks its class.
                Term::Python(name, _) => name.rsplit('.').next().unwrap_or(name).to_owned(),
                Term::Address(..) | Term::Module(_) => continue,
            };
            numbers[number as usize] = *known.entry(bare).or_insert(number);
        }
        numbers
    }

    fn steps(&mut self, recording: &'a Recording, id: LocationId) -> Vec<(Step, u32)> {
        let mut steps = Vec::new();
        for frame in recording.frames_at(id) {
            let (build, address) = address_of(&frame).unwrap_or_default();
            if self.shared_builds.contains(build) {
                return vec![(Step::known(self.number(Term::Address(build, address))), 0)];
            }
            let step = match (frame.function, frame.module) {
                (Some(function), _) if frame.is_python() => {
                    Step::known(self.number(Term::Python(function, frame.file.map_or("", text::file_name))))
                }
                (Some(function), _) => Step::known(self.number(Term::Function(lasting_function(function)))),
                (None, Some(module)) => {
                    Step::unnamed(self.number(Term::Module(lasting_module(&module.path))))
                }
                (None, None) => Step::known(self.number(Term::Function(frame.name()))),
            };
            steps.push((step, frame.line.unwrap_or(address as u32)));
        }
        steps
    }

    fn number(&mut self, term: Term<'a>) -> u32 {
        let next = self.terms.len() as u32;
        *self.terms.entry(term).or_insert(next)
    }
}

fn address_of<'a>(frame: &Frame<'a>) -> Option<(&'a [u8], u64)> {
    Some((&frame.module?.build_id, frame.address()?))
}

/// The build ids that both recordings have. A linker can be told to give every build one id, so an id
/// does not count if the two disagree on what is at an address.
fn shared_builds<'a>(old: &'a Recording, new: &'a Recording) -> FxHashSet<&'a [u8]> {
    let ids = |recording: &'a Recording| -> FxHashSet<&'a [u8]> {
        recording.modules().iter().map(|module| &module.build_id[..]).filter(|id| !id.is_empty()).collect()
    };
    let named = |recording: &'a Recording| {
        let frames = (0..recording.defined.locations.len() as u32)
            .filter_map(|id| recording.frames_at(LocationId(id)).next());
        frames.filter_map(|frame| Some((address_of(&frame)?, (frame.function?, frame.line))))
    };
    let mut shared = &ids(old) & &ids(new);
    let in_old: FxHashMap<_, _> = named(old).collect();
    for (address, name) in named(new) {
        // With debug information on one side only, the names differ for another reason.
        if in_old.get(&address).is_some_and(|other| other.1.is_some() == name.1.is_some() && *other != name) {
            shared.remove(address.0);
        }
    }
    shared
}
