//! Plays a selection forwards, and follows what its processes hold.

use std::ops::Range;
use std::sync::Arc;

use heaplapse_format::index::{Detail, Digest, Level, Levels, Table};
use heaplapse_format::{Error, Interval, Result, SiteRow};

use super::selection::{Parts, Selection};
use super::walk::{Piece, fits};
use crate::Recording;
use crate::memos::lock;

/// A partial index's digest stands for at least this many rows, and for this many times its own.
const BLOCK_ROWS: u64 = 1 << 13;
const BLOCK_RATIO: u64 = 16;
/// With more, threads come and go too fast for a digest to pay, and the rest is read interval by interval.
const MOST_DIGEST_ROWS: usize = 1 << 17;
const PARTIAL_INDEXES_KEPT: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Resolution<'a> {
    /// As coarse as can be, but no moment runs across one of these sorted boundaries.
    Within(&'a [u64]),
    Intervals,
    /// Intervals, with their heap rows.
    Sites,
}

/// One or more intervals in which something changed. The first interval of the range is always a moment
/// of its own, in which every running process has a level.
pub(crate) struct Moment<'a> {
    /// Of the selection only.
    pub(crate) digest: &'a Digest,
    /// The sum at its end.
    pub(crate) level: Level,
    /// At [`Resolution::Sites`], all heap rows, also those out of scope.
    pub(crate) heap: &'a [SiteRow],
}

/// The file's digests are of everything. These are of some parts, made in one pass when first needed.
#[derive(Clone)]
struct PartialIndex {
    parts: Parts,
    /// In order, with no interval missing between them.
    digests: Vec<Digest>,
    /// How many intervals the recording had when they were made.
    made_at: u64,
}

fn span(digest: &Digest) -> Range<u64> {
    digest.first..digest.sums.index + 1
}

struct Replayer<'a, V> {
    selection: &'a Selection<'a>,
    levels: Levels,
    /// The first interval that has not been played.
    next: u64,
    visit: V,
}

impl<E, V: FnMut(&Moment) -> Result<(), E>> Replayer<'_, V> {
    fn play(&mut self, piece: Piece) -> Result<(), E> {
        match piece {
            Piece::Interval(interval) => {
                self.idle_until(interval.index).and_then(|()| self.interval(interval))
            }
            Piece::Digest(digest) => {
                self.idle_until(digest.first)?;
                self.levels.skip(digest, self.selection);
                self.show(digest, &[])
            }
        }
    }

    /// Plays the intervals that have no record but matter: the range's first, and those in which a process leaves.
    fn idle_until(&mut self, boundary: u64) -> Result<(), E> {
        let start = self.selection.range.start;
        loop {
            let due = if self.next <= start { Some(start) } else { self.levels.next_leaving() };
            let Some(index) = due.filter(|index| *index < boundary) else { return Ok(()) };
            self.interval(&Interval { index, ..Interval::default() })?;
        }
    }

    fn interval(&mut self, interval: &Interval) -> Result<(), E> {
        let digest =
            self.levels.digest(interval, self.selection, interval.index == self.selection.range.start);
        self.show(&digest, &interval.heap)
    }

    fn show(&mut self, digest: &Digest, heap: &[SiteRow]) -> Result<(), E> {
        self.next = span(digest).end;
        if digest.first < self.selection.range.start {
            return Ok(());
        }
        (self.visit)(&Moment { digest, level: self.levels.sum(), heap })
    }
}

impl Recording {
    pub(crate) fn replay<E: From<Error>>(
        &self,
        selection: &Selection,
        resolution: Resolution,
        visit: impl FnMut(&Moment) -> Result<(), E>,
    ) -> Result<(), E> {
        let range = selection.range.clone();
        if range.is_empty() {
            return Ok(());
        }
        let is_worth_a_partial_index =
            !selection.parts.are_all() && (range.start > 0 || matches!(resolution, Resolution::Within(_)));
        let partial = is_worth_a_partial_index.then(|| self.partial_index(selection)).transpose()?;
        let mut replayer = Replayer { selection, levels: selection.levels(), next: 0, visit };
        let mut play = |range: Range<u64>, cuts: Option<&[u64]>, detail| match &partial {
            Some(partial) => {
                self.each_piece_of(&partial.digests, &range, detail, cuts, &mut |piece| replayer.play(piece))
            }
            None => {
                let cuts = cuts.filter(|_| selection.parts.are_all());
                self.each_piece(self.store.roots(), &range, detail, cuts, &mut |piece| replayer.play(piece))
            }
        };
        let detail = detail(selection);
        play(0..range.start, Some(&[]), detail)?;
        play(
            range.start..range.start + 1,
            None,
            if matches!(resolution, Resolution::Sites) { Detail::Sites } else { detail },
        )?;
        let rest = range.start + 1..range.end;
        match resolution {
            Resolution::Within(edges) => {
                // A stored digest knows nothing of stand-ins.
                let around_stand_ins = selection.stand_ins.iter().flat_map(|(index, _)| [*index, index + 1]);
                let mut cuts: Vec<_> = edges.iter().copied().chain(around_stand_ins).collect();
                cuts.sort_unstable();
                play(rest, Some(&cuts), detail)?;
            }
            Resolution::Intervals => play(rest, None, detail)?,
            Resolution::Sites => play(rest, None, Detail::Sites)?,
        }
        replayer.idle_until(range.end)
    }

    /// Like [`Self::each_piece`], with `digests` in place of the stored ones.
    fn each_piece_of<E: From<Error>>(
        &self,
        digests: &[Digest],
        range: &Range<u64>,
        detail: Detail,
        cuts: Option<&[u64]>,
        visit: &mut dyn FnMut(Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut next = range.start;
        for digest in
            digests.iter().filter(|digest| cuts.is_some_and(|cuts| fits(&span(digest), range, cuts)))
        {
            self.each_piece(self.store.roots(), &(next..digest.first), detail, None, visit)?;
            visit(Piece::Digest(digest))?;
            next = span(digest).end;
        }
        self.each_piece(self.store.roots(), &(next..range.end), detail, None, visit)
    }

    /// Brings the selection's partial index up to date, or makes it.
    fn partial_index(&self, selection: &Selection) -> Result<Arc<PartialIndex>> {
        // Latest last.
        let memo = self.memos.sums.get::<Vec<Arc<PartialIndex>>>();
        let mut kept = lock(&memo);
        let known =
            kept.iter().position(|partial| selection.parts.extend(&partial.parts)).map(|at| kept.remove(at));
        let (parts, count) = (selection.parts.clone(), self.interval_count());
        let mut partial = known.unwrap_or_else(|| {
            Arc::new(PartialIndex { parts: parts.clone(), digests: Vec::new(), made_at: 0 })
        });
        let is_short = self.store.roots().iter().all(|root| root.is_batch())
            && self.store.roots().iter().fold(0u64, |sum, root| sum.saturating_add(root.cost(Table::Heap)))
                < BLOCK_ROWS;
        if partial.made_at < count && !is_short {
            let partial = Arc::make_mut(&mut partial);
            self.extend_partial_index(&selection.over(0..count), &mut partial.digests)?;
            (partial.parts, partial.made_at) = (parts, count);
        }
        if kept.len() >= PARTIAL_INDEXES_KEPT {
            kept.remove(0);
        }
        kept.push(partial.clone());
        Ok(partial)
    }

    fn extend_partial_index(&self, selection: &Selection, digests: &mut Vec<Digest>) -> Result<()> {
        let mut levels = selection.levels();
        digests.iter().for_each(|digest| levels.skip(digest, selection));
        let next = digests.last().map_or(0, |last| span(last).end);
        let (mut block, mut rows, mut due) = (Vec::new(), 0, BLOCK_ROWS);
        let made = self.each_interval(next..selection.range.end, detail(selection), |interval| {
            block.push(levels.digest(interval, selection, false));
            // Coming by an interval at all costs as much as some dozens of rows.
            rows += interval.row_count() as u64 + 32;
            if rows >= due {
                block = Digest::join(block.drain(..)).into_iter().collect();
                due *= 2;
                if rows >= BLOCK_RATIO * block[0].row_count() as u64 {
                    digests.append(&mut block);
                    (rows, due) = (0, BLOCK_ROWS);
                } else if block[0].row_count() > MOST_DIGEST_ROWS {
                    return Err(Stop::TooManyKeys);
                }
            }
            Ok(())
        });
        match made {
            Err(Stop::Unreadable(error)) => Err(error),
            Ok(()) | Err(Stop::TooManyKeys) => Ok(()),
        }
    }
}

/// Why a partial index ends before the recording does.
enum Stop {
    TooManyKeys,
    Unreadable(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

fn detail(selection: &Selection) -> Detail {
    if selection.parts.stacks.is_some() { Detail::Sites } else { Detail::Threads }
}
