//! Writes recordings in other tools' formats.
//!
//! Make an [`Export`] of a recording within a scope, and call the method of a format. Every number comes
//! from the queries of `heaplapse_analysis`, so an export cannot disagree with the report.

mod csv;
mod folded;
mod html;
mod massif;
mod metric;
mod output;
mod perfetto;
mod pprof;
mod sqlite;
mod tables;

use std::io;

use heaplapse_analysis::findings::Finding;
use heaplapse_analysis::{
    Activity, Folding, IoSite, Memory, Recording, Scope, ThreadChoice, Usage, text, units,
};
use heaplapse_format::Module;

pub use heaplapse_text::escape;
pub use metric::Metric;
pub use output::{behind_links, write_file};
pub use sqlite::Added;
pub use tables::Table;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read the recording")]
    Read(#[from] heaplapse_format::Error),
    #[error("writing failed")]
    Write(#[from] io::Error),
    /// The format has no way to say "unknown", and zero would be wrong.
    #[error("{0} was not recorded in this scope")]
    NotSeen(&'static str),
    #[error("{0}")]
    Database(String),
    #[error("it has version {0} of the schema, and this heaplapse knows version {v}; upgrade heaplapse", v = sqlite::SCHEMA)]
    NewerSchema(i64),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The one frame of a site that has none, in formats that need a name.
const NO_STACK: &str = "[no stack]";

/// Formats that have no table for marks name this many.
const MARKS_NAMED: usize = 20;

/// The part of a recording that is to be exported.
pub struct Export<'a> {
    recording: &'a Recording,
    scope: &'a Scope,
    folding: &'a Folding,
    heap: Usage,
    activity: Activity,
    findings: Vec<Finding>,
}

impl<'a> Export<'a> {
    /// `folding` chooses the frame that a site is named after. Stacks are always exported whole.
    pub fn new(recording: &'a Recording, scope: &'a Scope, folding: &'a Folding) -> Result<Self> {
        let (heap, activity) = (recording.usage(scope, Memory::Heap)?, recording.lean_activity(scope)?);
        Ok(Self { recording, scope, folding, heap, activity, findings: Vec::new() })
    }

    /// Adds the findings of the same scope, for the page and the database.
    pub fn with_findings(self, findings: Vec<Finding>) -> Self {
        Self { findings, ..self }
    }

    fn seen_heap(&self) -> Result<&Usage> {
        self.heap.seen.then_some(&self.heap).ok_or(Error::NotSeen("the heap"))
    }

    /// For a format that weighs stacks by `metric`, and has no way to say "unknown".
    fn check_measured(&self, metric: heaplapse_analysis::Metric) -> Result<()> {
        let is_unknown = metric.needs_scan() && self.heap.losses.total().is_none();
        if is_unknown { Err(Error::NotSeen("what every process lost (record --leaks)")) } else { Ok(()) }
    }

    fn seen_io_sites(&self) -> Result<Vec<IoSite>> {
        self.recording.io_sites(self.scope)?.ok_or(Error::NotSeen("I/O by site"))
    }

    fn command(&self) -> String {
        text::command_line(&self.recording.header().command)
    }

    /// The flags that select the scope. Databases are keyed by this text, so it must never change.
    fn scope_flags(&self) -> String {
        let Scope { from_ns, to_ns, pid, processes, thread, filter, host, labels } = self.scope;
        let mut words = Vec::new();
        let mut flag = |name: &str, value: Option<String>| {
            words.extend(value.into_iter().flat_map(|value| [name.to_owned(), value]));
        };
        flag("--from", from_ns.map(|ns| units::seconds(ns).to_string()));
        flag("--to", to_ns.map(|ns| units::seconds(ns).to_string()));
        flag("--host", host.clone());
        labels.iter().for_each(|(key, value)| flag("--label", Some(format!("{key}={value}"))));
        flag("--pid", pid.map(|pid| pid.to_string()));
        processes.iter().flatten().for_each(|id| flag("process", Some(id.0.to_string())));
        match thread {
            Some(ThreadChoice::NameOrTid(name)) => flag("--thread", Some(name.clone())),
            Some(ThreadChoice::Id(id)) => flag("thread", Some(id.0.to_string())),
            None => {}
        }
        flag("--filter", filter.as_ref().map(|filter| filter.to_string()));
        text::command_line(&words)
    }

    /// The marks in one line, if there are any.
    fn listed_marks(&self) -> Option<String> {
        let marks = self.recording.marks_in(self.scope);
        let named = marks.iter().take(MARKS_NAMED);
        let mut items: Vec<_> =
            named.map(|mark| format!("{} at {}", mark.label(), units::moment(mark.at_ns))).collect();
        if marks.len() > MARKS_NAMED {
            items.push(format!("and {} more", marks.len() - MARKS_NAMED));
        }
        (!items.is_empty()).then(|| format!("marks: {}", text::visible(&items.join(", "))))
    }

    /// What a reader of the numbers must know, for formats with a place for comments.
    fn remarks(&self) -> Vec<String> {
        let scope = (!self.scope.is_everything()).then(|| format!("scope: {}", self.scope_flags()));
        let warnings = self.recording.brief_warnings(&self.heap).into_iter();
        let warnings = warnings.map(|warning| format!("warning: {}", text::visible(&warning.message)));
        scope.into_iter().chain(warnings).collect()
    }
}

/// Whether a module is a program and not a shared library.
fn is_program(module: &Module) -> bool {
    !text::file_name(&module.path).split('.').skip(1).any(|ending| ending == "so")
}
