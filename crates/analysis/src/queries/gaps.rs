//! What an answer lacks: what was not recorded, and why a scope holds nothing.

use heaplapse_format::{Mode, Warning, WarningKind};

use crate::{Histogram, Recording, Scope, ThreadChoice, text, units};

impl Recording {
    /// What the recording's mode and switches left out, as JSON names it.
    pub fn left_out(&self) -> Vec<&'static str> {
        let header = self.header();
        let parts = [
            ("stacks", header.mode == Mode::Stacks),
            ("sizes", header.mode >= Mode::Sizes),
            ("io", header.measured.io),
            ("mappings", header.measured.mappings),
            ("vitals", header.measured.vitals),
            ("waits", header.measured.waits),
            ("hardware", header.measured.hardware),
        ];
        parts.into_iter().filter(|(_, measured)| !measured).map(|(name, _)| name).collect()
    }

    /// Says that a scope holds nothing, or else that its `histogram` could not follow all of it.
    pub fn scope_warning(&self, scope: &Scope, histogram: &Histogram) -> Option<Warning> {
        let message = match self.why_empty(scope) {
            Some(reason) => reason,
            // In other modes the note is about the mode, which `left_out` tells.
            None if self.header().mode == Mode::Stacks => histogram.note?.into(),
            None => return None,
        };
        Some(Warning::new(WarningKind::Scope, message))
    }

    /// Names the part of a scope that nothing in the recording matches, if there is one.
    pub fn why_empty(&self, scope: &Scope) -> Option<String> {
        let selection = self.select(scope);
        let no_process = |part: Scope| self.select(&part).processes().next().is_none();
        let all = Scope::default;
        let reason = if self.processes().is_empty() {
            "no process was recorded".into()
        } else if scope.from_ns.is_some_and(|from| from >= self.duration_ns()) && selection.range.is_empty() {
            format!("the recording ends at {}, before the range starts", units::time(self.duration_ns()))
        } else if scope.has_time_range() && selection.range.is_empty() {
            "the time range is empty".into()
        } else if let Some(pid) = scope.pid.filter(|_| no_process(Scope { pid: scope.pid, ..all() })) {
            format!("no process has the pid {pid}")
        } else if let Some(host) =
            scope.host.as_ref().filter(|_| no_process(Scope { host: scope.host.clone(), ..all() }))
        {
            format!("no process ran on the host {host}")
        } else if no_process(Scope { labels: scope.labels.clone(), ..all() }) {
            let labels: Vec<_> = scope.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            format!("no process is labelled {}", labels.join(" and "))
        } else if selection.processes().next().is_none() {
            match &scope.thread {
                Some(ThreadChoice::NameOrTid(name)) => {
                    format!("no thread in scope has the name or tid {name}")
                }
                _ => "no process matches every part of the scope".into(),
            }
        } else if scope.filter.is_some() && self.header().mode != Mode::Stacks {
            "a filter needs stacks, which this recording's mode left out".into()
        } else if selection.parts.stacks.is_some_and(|stacks| !stacks.contains(&true)) {
            format!("no function, file or module matches {}", scope.filter.as_ref()?)
        } else {
            return None;
        };
        Some(text::visible(&reason).into_owned())
    }
}
