//! Folded stacks: `main;load;parse 4096`, one line a stack, for flame graph tools.

use std::cmp::Reverse;
use std::io::Write;

use heaplapse_analysis::{CallTree, Figures, Memory, Metric, TreeDetail, text};
use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use crate::{Error, Export, NO_STACK, Result};

impl Export<'_> {
    /// Stacks that differ only in their lines share one line of output. The largest come first, and
    /// what shrank is left out, since the format has no negative weights.
    /// Returns whether there was any.
    pub fn folded_by(&self, metric: Metric, out: &mut dyn Write) -> Result<bool> {
        self.check_measured(metric)?;
        let mut tree = CallTree::new(self.recording, TreeDetail::Function);
        let mut weights: FxHashMap<(Option<usize>, Option<&str>), i128> = FxHashMap::default();
        self.each_stack(metric, |stack, figures| {
            let weight = metric.amount(&figures).unwrap_or(0);
            if weight != 0 {
                *weights.entry((tree.add(stack), self.recording.allocator_of(stack))).or_default() += weight;
            }
        })?;
        let mut weights: Vec<_> = weights.into_iter().filter(|(_, weight)| *weight > 0).collect();
        weights.sort_unstable_by_key(|&(node, weight)| (Reverse(weight), node));
        let names: Vec<_> = tree.frames().iter().map(|frame| frame_name(&frame.name())).collect();
        for &((node, allocator), weight) in &weights {
            let mut path: Vec<_> = tree.path(node).map(|frame| names[frame].as_str()).collect();
            path.reverse();
            let allocator = allocator.map(|name| frame_name(&format!("[{name}]")));
            path.extend(allocator.as_deref());
            writeln!(out, "{} {weight}", if path.is_empty() { NO_STACK.into() } else { path.join(";") })?;
        }
        Ok(!weights.is_empty())
    }

    /// Visits the sites that have `metric`.
    fn each_stack(&self, metric: Metric, mut visit: impl FnMut(StackId, Figures)) -> Result<()> {
        if metric.is_of_io() {
            self.seen_io_sites()?.iter().for_each(|site| visit(site.stack, site.traffic.into()));
            return Ok(());
        }
        let usage = match metric.memory().unwrap_or_default() {
            Memory::Heap => self.seen_heap()?,
            Memory::Mapped => &self.recording.usage(self.scope, Memory::Mapped)?,
        };
        if !usage.seen {
            return Err(Error::NotSeen("mapped memory"));
        }
        usage.sites.iter().for_each(|site| visit(site.stack, usage.site_figures(site)));
        Ok(())
    }

    /// Why [`Self::folded_by`] wrote nothing, although the scope matches something.
    pub fn why_no_stacks_by(&self, metric: Metric) -> Option<String> {
        if self.recording.why_empty(self.scope).is_some() {
            return None;
        }
        let is_peak = matches!(metric, Metric::PeakBytes | Metric::MappedPeakBytes);
        let hint = if is_peak && !self.scope.has_true_peaks() {
            ": in this scope, peaks are taken at intervals' ends. Try another --metric"
        } else {
            ""
        };
        let amount = if metric == Metric::ChangeBytes { "0 or less" } else { "0" };
        Some(format!("the output is empty, because {} is {amount} for every stack{hint}", metric.key()))
    }
}

/// The format has no escapes, so what readers would take for its syntax is replaced.
fn frame_name(name: &str) -> String {
    let name = text::visible(name).trim().replace(';', ",");
    match name.rsplit_once(char::is_whitespace) {
        // It would be read as the first of the two weights of a differential graph.
        Some((start, end)) if end.parse::<f64>().is_ok() => format!("{start}_{end}"),
        _ if name.is_empty() || name.starts_with('#') => format!("_{name}"),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_break_its_line() {
        assert_eq!(
            ["<[u8; 4]>::to_vec", "a\nb", "worker 12", " ", "# x", "f(int, char)"].map(super::frame_name),
            ["<[u8, 4]>::to_vec", r"a\nb", "worker_12", "_", "_# x", "f(int, char)"]
        );
    }
}
