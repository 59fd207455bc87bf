//! A process's anonymous mappings: whose pages each map and unmap hits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use heaplapse_format::{SiteRow, StackId, ThreadId};
use heaplapse_shm::slot::Mapping;
use rustc_hash::{FxHashMap, FxHashSet};

const PAGE: u64 = 4096;

/// One call of `mmap`. Each piece that is left of it holds one reference.
struct Origin {
    thread: ThreadId,
    stack: StackId,
    sequence: u64,
}

#[derive(Default)]
pub(crate) struct Mappings {
    /// The start and the end of each piece. The end is the one that was asked for, not rounded.
    pieces: BTreeMap<u64, (u64, Rc<Origin>)>,
    pub(crate) live: u64,
    pub(crate) peak: u64,
    /// The `mremap`s that began in one of the pieces, and whose second half has yet to come.
    moving: FxHashSet<u64>,
}

/// An interval's rows, each with the peak at its last change and what it held at that peak.
#[derive(Default)]
struct Rows(FxHashMap<(ThreadId, StackId), (SiteRow, u64, i64)>);

fn net(row: &SiteRow) -> i64 {
    row.allocated_bytes.wrapping_sub(row.freed_bytes) as i64
}

impl Rows {
    fn of(&mut self, &Origin { thread, stack, .. }: &Origin, peak: u64) -> &mut SiteRow {
        let (row, peak_seen, at_peak) = self.0.entry((thread, stack)).or_insert((
            SiteRow { thread, stack, ..SiteRow::default() },
            peak,
            0,
        ));
        if std::mem::replace(peak_seen, peak) != peak {
            *at_peak = net(row);
        }
        row
    }
}

impl Mappings {
    /// The most that they can have resident.
    pub(super) fn spanned(&self) -> u64 {
        self.live.saturating_add(self.pieces.len() as u64 * PAGE)
    }

    /// Each piece that is left, with its site.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = (Range<u64>, StackId)> {
        self.pieces.iter().map(|(&start, (end, origin))| (start..end.next_multiple_of(PAGE), origin.stack))
    }

    /// Each change has its thread, and a stack if it is a map. Returns the highest total meanwhile.
    pub(crate) fn add(
        &mut self,
        mut changes: Vec<(ThreadId, Option<StackId>, Mapping)>,
        out: &mut Vec<SiteRow>,
    ) -> u64 {
        changes.sort_unstable_by_key(|(_, _, change)| change.sequence);
        let (mut rows, mut highest, old_peak) = (Rows::default(), self.live, self.peak);
        forget_maps_of_pools(&mut changes);
        for (thread, stack, change) in changes {
            let Mapping { sequence, start, length, moved_from, moved_at, .. } = change;
            if change.is_pool() {
                if let Some((&first, &(end, _))) =
                    self.pieces.range(..=start).next_back().filter(|(_, (end, _))| start < *end)
                {
                    self.remove(first, end, sequence, &mut rows);
                }
                continue;
            }
            let Some(end) = start.checked_add(length).filter(|&end| end < 1 << 57) else { continue };
            if stack.is_none()
                && moved_from != 0
                && self.pieces.range(..=start).next_back().is_some_and(|(_, (end, _))| start < *end)
            {
                self.moving.insert(sequence);
            }
            self.remove(start, end.next_multiple_of(PAGE), sequence, &mut rows);
            if let Some(stack) =
                stack.filter(|_| (moved_from == 0 || self.moving.remove(&moved_at)) && length > 0)
            {
                let origin = Origin { thread, stack, sequence };
                let row = rows.of(&origin, self.peak);
                (row.allocations, row.allocated_bytes) =
                    (row.allocations + 1, row.allocated_bytes.saturating_add(length));
                if let Some((old_end, _)) = self.pieces.insert(start, (end, Rc::new(origin))) {
                    self.live -= old_end - start;
                }
                self.live = self.live.saturating_add(length);
                (highest, self.peak) = (highest.max(self.live), self.peak.max(self.live));
            }
        }
        out.extend(rows.0.into_values().map(|(row, peak_seen, at_peak)| {
            let has_changed_since_new_peak = self.peak > old_peak && peak_seen == self.peak;
            SiteRow {
                peak_offset: if has_changed_since_new_peak { at_peak.wrapping_sub(net(&row)) } else { 0 },
                ..row
            }
        }));
        highest
    }

    /// An unmap is logged after its call, so it can come an interval after a newer map of its range.
    fn remove(&mut self, start: u64, end: u64, sequence: u64, rows: &mut Rows) {
        let overlapping = self
            .pieces
            .range(..end)
            .rev()
            .take_while(|(_, (piece_end, _))| start < *piece_end && start < end);
        let older: Vec<u64> = overlapping
            .filter(|(_, (_, origin))| origin.sequence < sequence)
            .map(|(&start, _)| start)
            .collect();
        for piece_start in older {
            let Some((piece_end, origin)) = self.pieces.remove(&piece_start) else { continue };
            for (from, to) in
                [(piece_start, start), (end, piece_end)].into_iter().filter(|(from, to)| from < to)
            {
                self.pieces.insert(from, (to, Rc::clone(&origin)));
            }
            let (bytes, row) = (piece_end.min(end) - piece_start.max(start), rows.of(&origin, self.peak));
            row.freed_bytes = row.freed_bytes.saturating_add(bytes);
            row.frees += u64::from(Rc::strong_count(&origin) == 1);
            self.live = self.live.saturating_sub(bytes);
        }
    }
}

/// A mapping that turns out to hold a pool counts no longer. If it is among the same changes, which are in order, it
/// need never count at all.
fn forget_maps_of_pools(changes: &mut [(ThreadId, Option<StackId>, Mapping)]) {
    let mut later_pools = BTreeSet::new();
    for (_, stack, change) in changes.iter_mut().rev() {
        if change.is_pool() {
            later_pools.insert(change.start);
        }
        while let Some(&page) =
            later_pools.range(change.start..change.start.saturating_add(change.length)).next()
        {
            later_pools.remove(&page);
            // Without a stack it is an unmap, of whatever it replaced. The halves of a move must stay a pair.
            if change.moved_from == 0 {
                *stack = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(
        sequence: u64,
        stack: Option<u32>,
        start: u64,
        length: u64,
    ) -> (ThreadId, Option<StackId>, Mapping) {
        (
            ThreadId(0),
            stack.map(StackId),
            Mapping { sequence, start, length, site: stack, moved_from: 0, moved_at: 0 },
        )
    }

    #[test]
    fn an_unmap_takes_its_pages_from_whoever_mapped_them() {
        let (mut mappings, mut rows) = (Mappings::default(), Vec::new());
        let changes = vec![
            change(3, None, 12 * PAGE, 1),
            change(1, Some(1), 10 * PAGE, 10 * PAGE),
            change(2, Some(2), 20 * PAGE, 100),
            change(4, None, 19 * PAGE, 2 * PAGE),
        ];
        assert_eq!(mappings.add(changes, &mut rows), 10 * PAGE + 100);
        rows.sort_by_key(|row| row.stack);
        let summary: Vec<_> = rows.iter().map(|row| (row.frees, row.freed_bytes, row.peak_offset)).collect();
        assert_eq!(summary, [(0, 2 * PAGE, 2 * PAGE as i64), (1, 100, 100)]);
        assert_eq!(mappings.live, 8 * PAGE);
    }

    #[test]
    fn a_move_is_followed_however_much_comes_between_its_halves() {
        let half =
            |(thread, stack, change)| (thread, stack, Mapping { moved_from: PAGE, moved_at: 2, ..change });
        let mut changes = vec![change(1, Some(1), PAGE, PAGE), half(change(2, None, PAGE, PAGE))];
        for turn in 2..200 {
            changes.extend([change(2 * turn, Some(2), 9 * PAGE, 1), change(2 * turn + 1, None, 9 * PAGE, 1)]);
        }
        let mut mappings = Mappings::default();
        mappings.add(changes, &mut Vec::new());
        mappings.add(vec![half(change(500, Some(1), 4 * PAGE, 2 * PAGE))], &mut Vec::new());
        assert_eq!((mappings.live, mappings.moving.len()), (2 * PAGE, 0));
    }

    #[test]
    fn a_pool_takes_its_whole_mapping_away_and_no_other() {
        let pool = |sequence, page| (ThreadId(0), None, Mapping::pool_at(sequence, page * PAGE));
        let (mut mappings, mut rows) = (Mappings::default(), Vec::new());
        let changes = vec![
            change(1, Some(1), PAGE, PAGE),
            change(2, None, PAGE, PAGE),
            change(3, Some(2), PAGE, 4 * PAGE),
            change(4, Some(3), 5 * PAGE, 2 * PAGE),
            pool(5, 1),
        ];
        assert_eq!((mappings.add(changes, &mut rows), rows.len()), (2 * PAGE, 2));
        mappings.add(vec![pool(6, 7)], &mut rows);
        assert_eq!(mappings.live, 2 * PAGE);
        mappings.add(vec![pool(7, 6)], &mut rows);
        assert_eq!(mappings.live, 0);
    }

    #[test]
    fn a_late_unmap_spares_a_newer_map() {
        let mut mappings = Mappings::default();
        mappings.add(vec![change(1, Some(1), PAGE, PAGE), change(3, Some(2), PAGE, 7)], &mut Vec::new());
        mappings.add(vec![change(2, None, PAGE, PAGE)], &mut Vec::new());
        assert_eq!(mappings.live, 7);
    }
}
