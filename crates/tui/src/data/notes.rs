//! Findings, then warnings: what looks wrong, and what was not seen.

use std::rc::Rc;

use heaplapse_analysis::Scope;
use heaplapse_analysis::findings::Finding;
use heaplapse_format::WarningKind;

use super::{Data, Memo, News};
use crate::state::State;

/// Part of the warning about a file that has no end, and is not damaged otherwise.
const UNFINISHED: &str = "still being written";

pub(crate) struct Note {
    pub(crate) kind: String,
    pub(crate) message: String,
    /// `None` for a warning.
    pub(crate) finding: Option<Finding>,
}

#[derive(Default)]
pub(super) struct Memos {
    notes: Memo<Scope, Vec<Note>>,
}

impl Data {
    pub(crate) fn awaits_first_process(&self) -> bool {
        self.recording.processes().is_empty()
            && self.recording.warnings().iter().any(|warning| warning.message.contains(UNFINISHED))
    }

    pub(crate) fn notes(&self, state: &State) -> Rc<Vec<Note>> {
        let scope = state.scope();
        self.memos.notes.notes.get(&self.pace, scope.clone(), || {
            let findings = self.or_fail(self.recording.findings(&scope, &self.folding, &self.suppressions));
            let findings = findings.into_iter().map(|finding| Note {
                kind: finding.kind.name().into(),
                message: finding.message.clone(),
                finding: Some(finding),
            });
            let mut warnings = self.recording.warnings();
            warnings.sort_by_key(|warning| warning.is(WarningKind::NoSymbols));
            // A file that is seen to grow was not cut short.
            let warnings = warnings
                .into_iter()
                .filter(|warning| !(self.news == News::Fresh && warning.message.contains(UNFINISHED)))
                .map(|warning| Note { kind: warning.kind, message: warning.message, finding: None });
            findings.chain(warnings).collect()
        })
    }
}
