//! The page's I/O by kind and by the line that made it.

use heaplapse_analysis::{Io, IoGroup, IoSite, Traffic, units};
use heaplapse_format::StackId;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::shown;
use super::tree::Tree;
use crate::{Export, NO_STACK, Result};

const MOST_LINES: usize = 200;
const MOST_STACKS: usize = 9;

pub(super) struct IoLines<'a> {
    sites: FxHashMap<StackId, IoSite>,
    groups: Vec<IoGroup<'a>>,
    pub(super) unlisted: usize,
}

impl<'a> IoLines<'a> {
    pub(super) fn new(export: &Export<'a>) -> Result<Self> {
        let sites = export.recording.io_sites(export.scope)?.unwrap_or_default();
        let mut groups = export.recording.group_io_sites(&sites, export.folding);
        let unlisted = groups.len().saturating_sub(MOST_LINES);
        groups.truncate(MOST_LINES);
        Ok(Self { sites: sites.into_iter().map(|site| (site.stack, site)).collect(), groups, unlisted })
    }

    /// Those that [`Self::to_json`] refers to.
    pub(super) fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.groups.iter().flat_map(|group| group.stacks.iter().copied().take(MOST_STACKS))
    }

    pub(super) fn to_json(&self, tree: &mut Tree) -> Value {
        let line = |group: &IoGroup| {
            let stack = |stack: &StackId| {
                let traffic = self.sites[stack].traffic;
                let (bytes, calls) = (units::size(traffic.bytes()), units::exact(traffic.calls()));
                json!({"node": tree.node_of(*stack), "heading": format!("{bytes}; calls: {calls}")})
            };
            let mut row = traffic_json(group.traffic);
            row["name"] = group.frame.map_or(NO_STACK.into(), |frame| shown(&frame.short_name())).into();
            row["place"] = group.frame.map_or(String::new(), |frame| shown(&frame.place())).into();
            row["stacks"] = group.stacks.iter().take(MOST_STACKS).map(stack).collect();
            row["stackCount"] = group.stacks.len().into();
            row
        };
        self.groups.iter().map(line).collect()
    }
}

impl Export<'_> {
    pub(super) fn io_kinds(&self) -> Value {
        let io = self.activity.io.unwrap_or_default();
        let used = Io::KINDS.into_iter().filter(|(kind, _)| io.of(*kind) != Traffic::default());
        used.map(|(kind, name)| {
            let mut row = traffic_json(io.of(kind));
            row["kind"] = name.into();
            row
        })
        .collect()
    }
}

fn traffic_json(Traffic { read, written, read_calls, write_calls }: Traffic) -> Value {
    json!({"read": read, "written": written, "read_calls": read_calls, "write_calls": write_calls})
}
