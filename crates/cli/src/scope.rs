//! The flags that narrow a command to a part of a recording, and those that choose site names.

mod folding;

use anyhow::{Result, bail};
use heaplapse_analysis::{Recording, Scope, ThreadChoice, units};
use regex::Regex;

use crate::when::When;

pub(crate) use folding::{FoldArgs, FoldRules};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Scope")]
pub(crate) struct ScopeArgs {
    /// Start at this time since the run began, such as 1.5s or 2m; before its end, -10m; at mark:NAME or mark:NAME#N; or at a date, '2026-03-14 09:30'
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<When>,
    /// End at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<When>,
    /// Only the process with this pid
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// Only the threads with this name or tid, and the blocks that they allocated
    #[arg(long, value_name = "NAME_OR_TID")]
    thread: Option<String>,
    /// Only the stacks in which a function, source file or module matches
    #[arg(long, value_name = "REGEX", value_parser = regex)]
    filter: Option<Regex>,
    /// Only the processes that ran on this host
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Only the processes with this label; may be repeated
    #[arg(long = "label", visible_alias = "where", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl ScopeArgs {
    /// Each recording has its own marks, start and end.
    pub(crate) fn scope_in(&self, recording: &Recording) -> Result<Scope> {
        let ns = |when: &Option<When>| when.as_ref().map(|when| when.ns_in(recording)).transpose();
        let (from_ns, to_ns) = (ns(&self.from)?, ns(&self.to)?);
        if let Some((from, to)) = from_ns.zip(to_ns).filter(|(from, to)| from > to) {
            bail!("--from {} is after --to {}", units::time(from), units::time(to));
        }
        Ok(Scope { from_ns, to_ns, ..self.at_all_times() })
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.from.is_none() && self.to.is_none() && self.at_all_times().is_everything()
    }

    fn at_all_times(&self) -> Scope {
        Scope {
            from_ns: None,
            to_ns: None,
            pid: self.pid,
            processes: None,
            thread: self.thread.clone().map(ThreadChoice::NameOrTid),
            filter: self.filter.clone(),
            host: self.host.clone(),
            labels: self.labels.iter().cloned().collect(),
        }
    }
}

/// The regex crate draws a fault on several lines, of which the last names it.
pub(crate) fn regex(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        let drawing = error.to_string();
        drawing.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("a label is written KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}
