//! The rows and series that the tabs show. Each comes from a query of `analysis`, made when it is first needed.

pub(crate) mod calltree;
pub(crate) mod choices;
pub(crate) mod diff;
pub(crate) mod io;
mod memo;
pub(crate) mod notes;
pub(crate) mod series;
pub(crate) mod sites;
pub(crate) mod sizes;
pub(crate) mod stacks;
pub(crate) mod threads;
pub(crate) mod workers;

use std::cell::RefCell;
use std::rc::Rc;

use heaplapse_analysis::findings::Suppressions;
use heaplapse_analysis::{Activity, Folding, Memory, Recording, Scope, Usage};
use heaplapse_format::{Mode, StackId};

use self::calltree::Label;
use self::memo::{Memo, Pace};
use crate::source::Sources;
use crate::state::{State, Tab};

#[derive(Default)]
struct Memos {
    usage: Memo<(Scope, Memory), Usage>,
    activity: Memo<Scope, Activity>,
    why_empty: Memo<Scope, Option<String>>,
    series: series::Memos,
    sites: sites::Memos,
    stacks: stacks::Memos,
    sizes: sizes::Memos,
    io: io::Memos,
    diff: diff::Memos,
    threads: threads::Memos,
    workers: workers::Memos,
    notes: notes::Memos,
    choices: choices::Memos,
}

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
    pub(crate) folding: Folding,
    pub(crate) suppressions: Suppressions,
    pub(crate) sources: RefCell<Sources>,
    /// Shown in place of the recorded command.
    pub(crate) title: Option<String>,
    pub(crate) news: News,
    pub(crate) pace: Pace,
    /// Why a query failed. No number may be shown then.
    pub(crate) failure: RefCell<Option<String>>,
    memos: Memos,
}

impl Data {
    pub(crate) fn new(recording: Recording) -> Self {
        Self {
            recording,
            base: None,
            folding: Folding::default(),
            suppressions: Suppressions::default(),
            sources: RefCell::default(),
            title: None,
            news: News::Never,
            pace: Pace::default(),
            failure: RefCell::default(),
            memos: Memos::default(),
        }
    }

    /// To be called whenever the recording has changed.
    pub(crate) fn forget(&mut self) {
        self.memos = Memos::default();
        self.failure.take();
    }

    fn or_fail<T: Default>(&self, answer: heaplapse_analysis::Result<T>) -> T {
        answer.unwrap_or_else(|error| {
            self.failure.replace(Some(error.to_string()));
            T::default()
        })
    }

    pub(crate) fn usage(&self, scope: &Scope, memory: Memory) -> Rc<Usage> {
        let query = || self.or_fail(self.recording.usage(scope, memory));
        self.memos.usage.get(&self.pace, (scope.clone(), memory), query)
    }

    pub(crate) fn activity(&self, scope: &Scope) -> Rc<Activity> {
        self.memos.activity.get(&self.pace, scope.clone(), || self.or_fail(self.recording.activity(scope)))
    }

    pub(crate) fn why_empty(&self, state: &State) -> Rc<Option<String>> {
        let scope = &state.narrowing;
        self.memos.why_empty.get(&self.pace, scope.clone(), || self.recording.why_empty(scope))
    }

    pub(crate) fn tabs(&self) -> &'static [Tab] {
        &Tab::ALL[..Tab::ALL.len() - usize::from(self.base.is_none())]
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.recording.header().mode == Mode::Stacks
    }

    /// Whether the moment shown is the end of the run, so that what is live has leaked.
    pub(crate) fn is_at_exit(&self, state: &State) -> bool {
        state.clock.moment().is_none() && self.recording.ends_at_exit(&state.scope())
    }

    /// The frame that a site is named after.
    pub(crate) fn site_label(&self, recording: &Recording, stack: StackId, whole: bool) -> Label {
        match recording.site_frame(stack, &self.folding) {
            Some(frame) => Label::new(&frame, &self.folding, whole),
            None => Label { name: "[no stack]".into(), ..Label::default() },
        }
    }
}
