//! What the scope can be narrowed to: hosts, labels, thread names and processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use heaplapse_analysis::{Scope, ThreadChoice};
use heaplapse_format::ProcessId;

use super::{Answer, Data, Query};
use crate::state::State;
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    All,
    Host(String),
    Label(String, String),
    Thread(String),
    Process(ProcessId),
}

#[derive(Clone)]
pub(crate) struct Choice {
    pub(crate) part: Part,
    pub(crate) kind: &'static str,
    pub(crate) name: String,
    pub(crate) threads: usize,
    /// `None` where no thread's heap was seen.
    pub(crate) allocated_bytes: Option<u64>,
}

impl Data {
    /// Those that hold `typed`.
    pub(crate) fn choices(&self, state: &State, typed: &str) -> Answer<Arc<Vec<Choice>>> {
        let Scope { from_ns, to_ns, filter, .. } = state.scope();
        let scope = Scope { from_ns, to_ns, filter, ..Scope::default() };
        let all = self.all_choices(&scope)?;
        if typed.is_empty() {
            return Ok(all);
        }
        self.ask(Query::new("searching").large(), (scope, typed.to_lowercase()), |data, (scope, typed)| {
            let holds =
                |choice: &&Choice| format!("{} {}", choice.kind, choice.name.to_lowercase()).contains(typed);
            Ok(data.all_choices(scope)?.iter().filter(holds).cloned().collect())
        })
    }

    /// By kind, and then by bytes allocated.
    fn all_choices(&self, scope: &Scope) -> Answer<Arc<Vec<Choice>>> {
        self.ask(Query::new("listing the threads").large(), scope.clone(), |data, scope| {
            let activity = data.activity(scope)?;
            let mut sums = BTreeMap::from([(Part::All, (0, None::<u64>))]);
            for thread in activity.each_thread() {
                let info = data.recording.thread(thread.id);
                let process = data.recording.process(info.process);
                let labels =
                    process.labels.iter().map(|(key, value)| Part::Label(key.clone(), value.clone()));
                let own = [
                    Part::All,
                    Part::Host(process.host.clone()),
                    Part::Thread(info.name.clone()),
                    Part::Process(info.process),
                ];
                for part in labels.chain(own) {
                    let (threads, bytes) = sums.entry(part).or_default();
                    *threads += 1;
                    if process.heap_seen {
                        *bytes = Some(bytes.unwrap_or(0).saturating_add(thread.allocated_bytes));
                    }
                }
            }
            sums.retain(|part, (threads, _)| *part == Part::All || *threads < activity.each_thread().len());
            let mut choices = Vec::new();
            for (part, (threads, allocated_bytes)) in sums {
                let (kind, name) = data.describe(&part);
                choices.push(Choice { part, kind, name, threads, allocated_bytes });
            }
            for kind in choices.chunk_by_mut(|a, b| a.kind == b.kind) {
                kind.sort_by_key(|choice| Reverse(choice.allocated_bytes));
            }
            Ok(choices)
        })
    }

    fn describe(&self, part: &Part) -> (&'static str, String) {
        match part {
            Part::All => ("all", "every process and thread".into()),
            Part::Host(host) => ("host", host.clone()),
            Part::Label(key, value) => ("label", format!("{key}={value}")),
            Part::Thread(name) => ("thread", name.clone()),
            Part::Process(id) => {
                let process = self.recording.process(*id);
                ("process", format!("{} {}", process.pid, text::command_line(&process.command)))
            }
        }
    }

    /// The filter of `scope`, and `part`.
    pub(crate) fn chosen(&self, scope: &Scope, part: Part) -> Scope {
        let all = Scope { filter: scope.filter.clone(), ..Scope::default() };
        match part {
            Part::All => all,
            Part::Host(host) => Scope { host: Some(host), ..all },
            Part::Label(key, value) => Scope { labels: [(key, value)].into(), ..all },
            Part::Thread(name) => Scope { thread: Some(ThreadChoice::NameOrTid(name)), ..all },
            Part::Process(id) => self.narrowed(&all, id, None),
        }
    }
}
