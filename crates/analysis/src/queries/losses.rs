//! What is lost in a scope: live at its processes' last scans, with no chain of pointers to it.

use std::fmt;
use std::sync::Arc;

use heaplapse_format::extras::{self, Extras, LostInAll, Scanned};
use heaplapse_format::index::Choice;
use heaplapse_format::{ProcessId, Result, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::selection::Selection;
use crate::{Recording, Scope, Usage, units};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Lost {
    pub bytes: u64,
    pub blocks: u64,
}

impl Lost {
    /// Of a whole run, by its summary.
    pub(crate) fn in_all(summary: &Extras) -> Option<Self> {
        let all = summary.all::<LostInAll>().next().filter(|all| !all.is_partial.0)?;
        Some(Self { bytes: all.bytes.0, blocks: all.blocks.0 })
    }
}

/// `400 B in 2 blocks`.
impl fmt::Display for Lost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let blocks = if self.blocks == 1 { "block" } else { "blocks" };
        write!(out, "{} in {} {blocks}", units::size(self.bytes), units::exact(self.blocks))
    }
}

impl std::ops::AddAssign for Lost {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }
}

impl std::iter::Sum for Lost {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// Some of one site's lost blocks in one process.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Loss {
    pub process: ProcessId,
    pub stack: StackId,
    /// `None` for blocks that were dropped. Others hang from a dropped block of this site, and were lost with it.
    pub with: Option<StackId>,
    pub lost: Lost,
}

/// A figure is known only if every process that has live blocks in it was scanned. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Losses {
    rows: Vec<Loss>,
    by_stack: FxHashMap<StackId, Lost>,
    /// Those that were scanned or have nothing left.
    by_process: FxHashMap<ProcessId, Lost>,
    unscanned: Vec<ProcessId>,
    /// The sites at which those have live blocks.
    in_doubt: FxHashSet<StackId>,
    last_scan_ns: Option<u64>,
}

impl Losses {
    /// Whether anything in the scope was scanned.
    pub fn are_measured(&self) -> bool {
        !self.by_process.is_empty()
    }

    pub fn total(&self) -> Option<Lost> {
        (self.are_measured() && self.unscanned.is_empty()).then(|| self.found())
    }

    /// In the processes that were scanned.
    pub fn found(&self) -> Lost {
        self.rows.iter().map(|row| row.lost).sum()
    }

    pub fn of_process(&self, id: ProcessId) -> Option<Lost> {
        self.by_process.get(&id).copied()
    }

    pub fn of_stacks(&self, stacks: &[StackId]) -> Option<Lost> {
        let of_stack = |stack| {
            (!self.in_doubt.contains(stack)).then(|| self.by_stack.get(stack).copied().unwrap_or_default())
        };
        self.are_measured().then(|| stacks.iter().map(of_stack).sum())?
    }

    pub fn rows(&self) -> &[Loss] {
        &self.rows
    }

    /// The processes that have live blocks and no scan.
    pub fn unscanned(&self) -> &[ProcessId] {
        &self.unscanned
    }

    pub fn last_scan_ns(&self) -> Option<u64> {
        self.last_scan_ns
    }

    /// Leaves out the blocks of some sites, and those that were lost with them.
    pub(crate) fn without(&self, mut is_left_out: impl FnMut(StackId) -> bool) -> Self {
        let mut rows = self.rows.clone();
        rows.retain(|row| !is_left_out(row.stack) && !row.with.is_some_and(&mut is_left_out));
        Self { rows, ..self.clone() }.summed()
    }

    fn summed(mut self) -> Self {
        self.by_stack.clear();
        self.by_process.values_mut().for_each(|lost| *lost = Lost::default());
        for row in &self.rows {
            *self.by_stack.entry(row.stack).or_default() += row.lost;
            *self.by_process.entry(row.process).or_default() += row.lost;
        }
        self
    }
}

impl Recording {
    /// Whether it was made with `--leaks`, or any input of a merge was.
    pub fn has_scans(&self) -> bool {
        self.extras().all::<LostInAll>().next().is_some()
    }

    /// A process is in a scope's last scans if it is in its bytes at the end. A scan knows no threads.
    pub(crate) fn select_scanned(&self, scope: &Scope) -> Option<(Selection<'_>, FxHashSet<ProcessId>)> {
        if !self.has_scans() || scope.thread.is_some() {
            return None;
        }
        let selection = self.select(scope);
        let range = &selection.range;
        let is_left = |&id: &ProcessId| {
            let process = self.process(id);
            let has_lived = self.lived_in(range, process.start_ns, process.end_ns);
            selection.counts(id, range.end) || (has_lived && range.end == self.interval_count())
        };
        let left = selection.processes().filter(is_left).collect();
        Some((selection, left))
    }

    /// What `usage_of` gives of the heap, with [`Usage::losses`] filled in.
    pub(crate) fn with_losses(
        &self,
        scope: &Scope,
        usage_of: impl Fn(&Scope) -> Result<Usage>,
    ) -> Result<Usage> {
        let usage = usage_of(scope)?;
        let Some((selection, left)) = self.select_scanned(scope) else { return Ok(usage) };
        let until_end = [0, selection.range.end];
        let mut losses = Losses::default();
        for Scanned { process, after_ns, .. } in self.series::<Scanned>(&until_end)?.concat() {
            if left.contains(&process) && after_ns.0 != Scanned::FAILED {
                losses.by_process.insert(process, Lost::default());
                let at_ns = self.process(process).start_ns.saturating_add(after_ns.0).min(self.duration_ns());
                losses.last_scan_ns = losses.last_scan_ns.max((after_ns.0 > 0).then_some(at_ns));
            }
        }
        if !losses.are_measured() {
            return Ok(usage);
        }
        for extras::Lost { process, stack, with, bytes, blocks, .. } in self.series(&until_end)?.concat() {
            if blocks.0 > 0 && losses.by_process.contains_key(&process) && selection.has_stack(stack) {
                losses.rows.push(Loss {
                    process,
                    stack,
                    with,
                    lost: Lost { bytes: bytes.0, blocks: blocks.0 },
                });
            }
        }
        for process in usage.processes.iter().filter(|process| left.contains(&process.id)) {
            match process.counters {
                Some(counters) if counters.leaked_bytes == 0 => {
                    _ = losses.by_process.entry(process.id).or_default()
                }
                Some(_) if !losses.by_process.contains_key(&process.id) => losses.unscanned.push(process.id),
                _ => {}
            }
        }
        if !losses.unscanned.is_empty() {
            let theirs = usage_of(&Scope { processes: Some(losses.unscanned.clone()), ..scope.clone() })?;
            let live = theirs.sites.iter().filter(|site| site.counters.leaked_bytes > 0);
            losses.in_doubt = live.map(|site| site.stack).collect();
        }
        Ok(Usage { losses: Arc::new(losses.summed()), ..usage })
    }
}
