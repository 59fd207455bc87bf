//! Findings, then warnings: what looks wrong, and what was not seen.

use std::sync::Arc;

use heaplapse_analysis::Memory;
use heaplapse_analysis::findings::{Finding, by_cause};

use super::{Answer, Data, News, Query};
use crate::state::State;

/// Part of the warning about a file that has no end, and is not damaged otherwise.
const UNFINISHED: &str = "still being written";

pub(crate) struct Note {
    pub(crate) kind: String,
    pub(crate) message: String,
    /// `None` for a warning.
    pub(crate) finding: Option<Finding>,
}

impl Data {
    pub(crate) fn awaits_first_process(&self) -> bool {
        self.recording.processes().is_empty()
            && self.recording.warnings().iter().any(|warning| warning.message.contains(UNFINISHED))
    }

    /// Whether reading stopped at damage, and not just at the end of what is written.
    pub(crate) fn is_damaged(&self) -> bool {
        !self.recording.complete()
            && self.recording.warnings().first().is_some_and(|cause| !cause.message.contains(UNFINISHED))
    }

    pub(crate) fn notes(&self, state: &State) -> Answer<Arc<Vec<Note>>> {
        self.ask(Query::new("looking for findings").last(), state.scope(), |data, scope| {
            let findings = data.recording.findings(scope, &data.folding, &data.suppressions)?;
            let findings = by_cause(&findings).into_iter().map(|finding| Note {
                kind: finding.kind.name().into(),
                message: finding.message.clone(),
                finding: Some(finding),
            });
            let warnings = data.recording.brief_warnings(&*data.usage(scope, Memory::Heap)?);
            // A file that is seen to grow was not cut short.
            let warnings = warnings
                .into_iter()
                .filter(|warning| !(data.news == News::Fresh && warning.message.contains(UNFINISHED)))
                .map(|warning| Note { kind: warning.kind, message: warning.message, finding: None });
            Ok(findings.chain(warnings).collect())
        })
    }
}
