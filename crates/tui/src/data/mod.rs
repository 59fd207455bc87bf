//! The rows and series that the tabs show. Each comes from a query of `analysis`, made when it is first needed.
//! [`ask`] says how to add one.

pub(crate) mod ask;
pub(crate) mod calltree;
pub(crate) mod choices;
pub(crate) mod diff;
pub(crate) mod functions;
pub(crate) mod holders;
pub(crate) mod io;
pub(crate) mod lifetimes;
pub(crate) mod metrics;
pub(crate) mod notes;
pub(crate) mod series;
pub(crate) mod sites;
pub(crate) mod sizes;
pub(crate) mod stacks;
pub(crate) mod threads;
pub(crate) mod workers;

use std::sync::Arc;

use heaplapse_analysis::diff::Sides;
use heaplapse_analysis::findings::Suppressions;
use heaplapse_analysis::{Activity, Folding, Memory, Recording, Scope, Usage};
use heaplapse_format::{Mode, StackId};

pub(crate) use self::ask::{Answer, Unanswered};
use self::ask::{Answers, Query};
use self::calltree::Label;
use self::metrics::Remains;
use crate::source::Sources;
use crate::state::{State, Tab};

/// Whether the file has been seen to grow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum News {
    Never,
    Fresh,
    Silent { seconds: u64 },
}

pub(crate) struct Data {
    pub(crate) recording: Recording,
    /// The older recording of a diff.
    pub(crate) base: Option<Recording>,
    /// What the viewer was opened with, if the times were worked out for each recording.
    pub(crate) first_scopes: Option<Sides<Scope>>,
    pub(crate) folding: Folding,
    pub(crate) suppressions: Suppressions,
    pub(crate) sources: Sources,
    /// Shown in place of the recorded command.
    pub(crate) title: Option<String>,
    pub(crate) news: News,
    answers: Answers,
}

impl Data {
    pub(crate) fn new(recording: Recording) -> Self {
        Self {
            recording,
            base: None,
            first_scopes: None,
            folding: Folding::default(),
            suppressions: Suppressions::default(),
            sources: Sources::default(),
            title: None,
            news: News::Never,
            answers: Answers::default(),
        }
    }

    /// To be called whenever the recording has changed.
    pub(crate) fn forget(&mut self) {
        self.answers = Answers::default();
    }

    pub(crate) fn usage(&self, scope: &Scope, memory: Memory) -> Answer<Arc<Usage>> {
        self.ask(Query::new("adding up the sites"), (scope.clone(), memory), |data, (scope, memory)| {
            Ok(data.recording.usage(scope, *memory)?)
        })
    }

    pub(crate) fn activity(&self, scope: &Scope) -> Answer<Arc<Activity>> {
        self.ask(Query::new("adding up the threads").large(), scope.clone(), |data, scope| {
            Ok(data.recording.lean_activity(scope)?)
        })
    }

    /// How often the threads waited, and for how many nanoseconds.
    pub(crate) fn waits(&self, scope: &Scope) -> Answer<Arc<Option<(u64, u64)>>> {
        self.ask(Query::new("adding up the waits"), scope.clone(), |data, scope| {
            Ok(data.activity(scope)?.waits())
        })
    }

    pub(crate) fn why_empty(&self, state: &State) -> Answer<Arc<Option<String>>> {
        self.ask(Query::new("applying the scope"), state.narrowing.clone(), |data, scope| {
            Ok(data.recording.why_empty(scope))
        })
    }

    pub(crate) fn tabs(&self) -> &'static [Tab] {
        &Tab::ALL[..Tab::ALL.len() - usize::from(self.base.is_none())]
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.recording.header().mode == Mode::Stacks
    }

    /// What is live has leaked only if the moment shown is the program's exit.
    pub(crate) fn remains(&self, state: &State) -> Remains {
        let is_at_exit = state.clock.moment().is_none() && self.recording.ends_at_exit(&state.scope());
        if is_at_exit { Remains::AtExit } else { Remains::Live }
    }

    /// The frame that a site is named after.
    pub(crate) fn site_label(&self, recording: &Recording, stack: StackId, whole: bool) -> Label {
        self.line_label(recording, &[stack], whole)
    }

    /// For sites that are named after one line, with their allocators. There must be one.
    pub(crate) fn line_label(&self, recording: &Recording, stacks: &[StackId], whole: bool) -> Label {
        let mut label = match recording.site_frame(stacks[0], &self.folding) {
            Some(frame) => Label::new(&frame, &self.folding, whole),
            None => Label { name: "[no stack]".into(), ..Label::default() },
        };
        label.allocator = recording.allocator_label(stacks);
        label
    }
}
