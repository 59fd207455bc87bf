//! What every site held at a few moments, for trends and growth.

use heaplapse_format::index::balance;
use heaplapse_format::{Result, StackId};
use rustc_hash::FxHashMap;

use crate::counters::add;
use crate::engine::prefix_sums::PrefixSums;
use crate::engine::selection::Selection;
use crate::engine::walk::{Sites, boundaries};
use crate::{Memory, Recording, Scope, units};

/// The live bytes of every site at a few moments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    times_ns: Vec<u64>,
    /// Where each site's values start.
    sites: FxHashMap<StackId, usize>,
    values: Vec<u64>,
}

impl History {
    /// Rising, from the start of the range to its end. In a long recording they are only roughly even.
    pub fn times_ns(&self) -> &[u64] {
        &self.times_ns
    }

    /// The sites that held anything at one of the times, in no order, each with a value for every time.
    pub fn sites(&self) -> impl Iterator<Item = (StackId, &[u64])> {
        self.sites.iter().map(|(stack, start)| (*stack, self.values_from(*start)))
    }

    fn values_from(&self, start: usize) -> &[u64] {
        &self.values[start..][..self.times_ns.len()]
    }

    /// What these sites held together at each time.
    pub fn sum(&self, stacks: &[StackId]) -> Vec<u64> {
        let mut sum = vec![0; self.times_ns.len()];
        for start in stacks.iter().filter_map(|stack| self.sites.get(stack)) {
            sum.iter_mut().zip(self.values_from(*start)).for_each(|(sum, value)| add(sum, *value));
        }
        sum
    }

    /// The least-squares slope of [`Self::sum`] in bytes a second. The two ends are left out, so that
    /// starting up and freeing everything at exit do not count.
    pub fn growth(&self, stacks: &[StackId]) -> f64 {
        let trim = usize::from(self.times_ns.len() > 3);
        let all =
            self.times_ns.iter().zip(self.sum(stacks)).map(|(t, bytes)| (units::seconds(*t), bytes as f64));
        let points: Vec<_> = all.take(self.times_ns.len() - trim).skip(trim).collect();
        let mean_t = points.iter().map(|(t, _)| t).sum::<f64>() / points.len() as f64;
        let spread: f64 = points.iter().map(|(t, _)| (t - mean_t).powi(2)).sum();
        let rise: f64 = points.iter().map(|(t, bytes)| (t - mean_t) * (bytes - points[0].1)).sum();
        if spread > 0.0 { rise / spread } else { 0.0 }
    }
}

impl Recording {
    /// Samples every site at the start of the range and at the end of each of up to `columns` parts of it.
    pub fn history(&self, scope: &Scope, memory: Memory, columns: usize) -> Result<History> {
        let selection = self.select(scope);
        let edges = self.affordable(boundaries(&selection.range, columns), Sites { memory, wanted: None })?;
        self.with_prefix_sums(&selection, memory, |sums| self.sample_sites(sums, &selection, memory, &edges))
    }

    fn sample_sites(
        &self,
        prefix_sums: &mut PrefixSums,
        selection: &Selection,
        memory: Memory,
        edges: &[u64],
    ) -> Result<History> {
        let mut cursor = prefix_sums.at(self, memory, selection.range.start)?;
        let mut history = History {
            times_ns: edges.iter().map(|edge| self.boundary_ns(*edge)).collect(),
            ..History::default()
        };
        // Growing it would copy it several times. What stays unused is never touched.
        let _ = history.values.try_reserve_exact(prefix_sums.len().saturating_mul(edges.len()));
        let mut starts: Vec<Option<usize>> = Vec::new();
        for (column, &edge) in edges.iter().enumerate() {
            prefix_sums.seek(self, memory, &mut cursor, edge)?;
            starts.resize(prefix_sums.len(), None);
            let counting = selection.processes().filter(|id| selection.counts(*id, edge));
            for slot in counting.flat_map(|id| prefix_sums.slots(id, selection)) {
                let bytes = balance(cursor.sums(slot).net_bytes);
                if bytes > 0 {
                    let start = *starts[prefix_sums.site(slot)].get_or_insert_with(|| {
                        let start = history.values.len();
                        history.values.resize(start + edges.len(), 0);
                        history.sites.insert(prefix_sums.stack(slot), start);
                        start
                    });
                    add(&mut history.values[start + column], bytes);
                }
            }
        }
        Ok(history)
    }
}
