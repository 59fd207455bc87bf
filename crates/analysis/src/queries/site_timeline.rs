//! What a few sites held over time, for charts.

use std::collections::hash_map::Entry;
use std::ops::Range;

use heaplapse_format::index::{Choice, Level, Levels, balance};
use heaplapse_format::{Result, SiteRow, StackId, ThreadId};
use rustc_hash::FxHashMap;

use crate::engine::selection::Selection;
use crate::engine::walk::{Sites, boundaries};
use crate::memos::lock;
use crate::{Memory, Recording, Scope};

const MOST_WATCHED_ROWS: usize = 1 << 19;

/// What some sites held together during one column of a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SitePoint {
    /// At the column's end.
    pub live_bytes: u64,
    /// The highest at an interval's end.
    pub peak_bytes: u64,
}

/// The rows of the stacks that were last asked for, so that a chart that moves decodes only what is new.
#[derive(Default)]
struct Watched {
    memory: Memory,
    stacks: Vec<StackId>,
    /// By the offset of their holder, each with its span.
    rows: FxHashMap<u64, Vec<(Range<u64>, SiteRow)>>,
    row_count: usize,
}

/// The level at the end of a span, and the highest that is known within it.
struct Sample {
    span: Range<u64>,
    point: SitePoint,
}

struct Line<'a> {
    selection: &'a Selection<'a>,
    levels: Levels,
    /// Wrapped balances, but none of zero: most of a million short threads end at that.
    held: FxHashMap<(ThreadId, StackId), u64>,
    samples: Vec<Sample>,
}

impl Line<'_> {
    /// Takes in rows of one span.
    fn change(&mut self, rows: &[(Range<u64>, SiteRow)]) {
        let (span, mut spike) = (rows[0].0.clone(), 0);
        self.idle_until(span.start);
        for (_, row) in rows.iter().filter(|(_, row)| self.selection.has_thread(row.thread)) {
            self.levels.change(
                self.selection.owner(row.thread),
                Level { live_bytes: row.net_bytes(), ..Level::default() },
            );
            let key = (row.thread, row.stack);
            let held = self.held.remove(&key).unwrap_or(0).wrapping_add(row.net_bytes());
            if held != 0 {
                self.held.insert(key, held);
            }
            if span.end - span.start > 1 && row.peak_offset > 0 {
                spike = spike.max(balance(held.wrapping_add_signed(row.peak_offset)));
            }
        }
        self.sample(span, spike);
    }

    fn sample(&mut self, span: Range<u64>, spike: u64) {
        self.levels.leave_before(span.end);
        let live_bytes = self.levels.sum().live_bytes;
        self.samples
            .push(Sample { span, point: SitePoint { live_bytes, peak_bytes: live_bytes.max(spike) } });
    }

    fn idle_until(&mut self, boundary: u64) {
        while let Some(index) = self.levels.next_leaving().filter(|index| *index < boundary) {
            self.sample(index..index + 1, 0);
        }
    }

    fn into_columns(self, edges: &[u64]) -> Vec<SitePoint> {
        let (mut samples, mut level) = (self.samples.into_iter().peekable(), 0);
        while let Some(sample) = samples.next_if(|sample| sample.span.end <= edges[0]) {
            level = sample.point.live_bytes;
        }
        let column = |edges: &[u64]| {
            let is_carried = samples.peek().is_none_or(|sample| sample.span.start > edges[0]);
            let mut peak_bytes = if is_carried { level } else { 0 };
            while let Some(Sample { point, .. }) = samples.next_if(|sample| sample.span.end <= edges[1]) {
                (level, peak_bytes) = (point.live_bytes, peak_bytes.max(point.peak_bytes));
            }
            let live_bytes = samples.peek().filter(|next| next.span.start < edges[1]).map_or(level, |next| {
                let share = (edges[1] - next.span.start) as f64 / (next.span.end - next.span.start) as f64;
                (level as f64 + (next.point.live_bytes as f64 - level as f64) * share) as u64
            });
            SitePoint { live_bytes, peak_bytes: peak_bytes.max(live_bytes) }
        };
        edges.windows(2).map(column).collect()
    }
}

impl Recording {
    /// What `stacks` held together, in the columns of [`Self::timeline`].
    ///
    /// Where a long recording would take too long to read, the line is drawn straight between the ends of
    /// stored sums, and a spike within one shows at its end, as high as the largest stack's share.
    pub fn site_timeline(
        &self,
        scope: &Scope,
        memory: Memory,
        stacks: &[StackId],
        columns: usize,
    ) -> Result<Vec<SitePoint>> {
        let selection = self.select(scope);
        let mut stacks: Vec<_> = stacks.iter().copied().filter(|stack| selection.has_stack(*stack)).collect();
        stacks.sort_unstable();
        let memo = self.memos.sums.get::<Watched>();
        let mut watched = lock(&memo);
        if (watched.memory, &watched.stacks) != (memory, &stacks) {
            *watched = Watched { memory, stacks: stacks.clone(), ..Watched::default() };
        }
        let (sites, edges) = (Sites { memory, wanted: Some(&stacks) }, boundaries(&selection.range, columns));
        let (range, cuts) = (0..selection.range.end, self.affordable(edges.clone(), sites)?);
        let mut line = Line {
            selection: &selection,
            levels: selection.levels(),
            held: FxHashMap::default(),
            samples: Vec::new(),
        };
        self.each_holder(self.store.roots(), (&range, &cuts), memory, &mut |holder| {
            if watched.row_count > MOST_WATCHED_ROWS {
                (watched.rows, watched.row_count) = Default::default();
            }
            let Watched { rows: known, row_count, .. } = &mut *watched;
            let rows = match known.entry(*holder.entry.offsets().end()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let mut found = Vec::new();
                    self.each_rows(&holder, sites, |span, rows| {
                        found.extend(
                            rows.iter().filter(|row| sites.wants(row.stack)).map(|row| (span.clone(), *row)),
                        );
                    })?;
                    *row_count += found.len() + 1;
                    new.insert(found)
                }
            };
            rows.chunk_by(|a, b| a.0 == b.0)
                .filter(|rows| rows[0].0.end <= range.end)
                .for_each(|rows| line.change(rows));
            Ok(())
        })?;
        line.idle_until(range.end);
        Ok(line.into_columns(&edges))
    }
}
