//! The page's findings, each with its stacks and with what they held over time.

use std::cmp::Reverse;

use heaplapse_analysis::findings::{Finding, by_cause};
use heaplapse_analysis::{Memory, Scope};
use heaplapse_format::{Mode, StackId};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::sites::Sites;
use super::tree::Tree;
use super::{COLUMNS, shown};
use crate::{Export, Result};

const MOST_STACKS: usize = 50;

impl Export<'_> {
    /// The stacks that [`Self::findings_json`] refers to.
    pub(super) fn stacks_of_findings(&self) -> impl Iterator<Item = StackId> {
        by_cause(&self.findings).into_iter().flat_map(|finding| finding.stacks.into_iter().take(MOST_STACKS))
    }

    pub(super) fn findings_json(&self, sites: &Sites, tree: &mut Tree) -> Result<Value> {
        by_cause(&self.findings).iter().map(|finding| self.finding_json(finding, sites, tree)).collect()
    }

    fn finding_json(&self, finding: &Finding, sites: &Sites, tree: &mut Tree) -> Result<Value> {
        let mut object = json!({"kind": finding.kind.name(), "message": finding.message});
        let frame = finding.site.and_then(|site| self.recording.site_frame(site, self.folding));
        let (Some(frame), Mode::Stacks) = (frame, self.recording.header().mode) else { return Ok(object) };

        // The figures beside a finding about one process are that process's.
        let processes = finding.process.map(|id| vec![id]).or_else(|| self.scope.processes.clone());
        let scope = Scope { processes, ..self.scope.clone() };
        let usage = self.recording.usage(&scope, Memory::Heap)?;
        let mut shown_stacks: Vec<_> = finding.stacks.iter().copied().take(MOST_STACKS).collect();
        let of_finding = usage.sites.iter().filter(|site| shown_stacks.contains(&site.stack));
        let amounts: FxHashMap<_, _> = of_finding
            .filter_map(|site| Some((site.stack, finding.metric.amount(&usage.site_figures(site))?)))
            .collect();
        shown_stacks.sort_by_key(|stack| Reverse(amounts.get(stack)));
        let title = self.title_of(finding.metric, "At peak");
        let stack_json = |stack: &StackId| {
            let value = amounts.get(stack).map(|amount| finding.metric.value_of(*amount));
            let heading = value.map(|value| format!("{title}: {}", finding.metric.show(value)));
            json!({"node": tree.node_of(*stack), "group": sites.group_of(*stack), "heading": heading})
        };
        object["stacks"] = shown_stacks.iter().map(stack_json).collect();
        object["stackCount"] = finding.stacks.len().into();

        let held = self.recording.site_timeline(&scope, Memory::Heap, &finding.stacks, COLUMNS)?;
        object["site"] = json!({
            "name": shown(format!("{} {}", frame.short_name(), frame.place()).trim_end()),
            "live": held.iter().map(|point| point.live_bytes).collect::<Value>(),
        });
        Ok(object)
    }
}
