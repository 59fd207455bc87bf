//! Where stretches begin and end. All numbers here are of intervals.

use std::ops::{Range, RangeInclusive};

/// How many stretches to aim at: one for so many intervals that are kept whole, within these bounds. That keeps
/// the old time's part of the file in proportion.
const INTERVALS_PER_STRETCH: u64 = 16;
const STRETCHES: RangeInclusive<u64> = 64..=256;

/// The boundaries of the stretches, from 0 to where full detail begins.
#[derive(Debug, PartialEq)]
pub(crate) struct Grid(Vec<u64>);

impl Grid {
    /// The last `kept` of `count` intervals stay as they are. A stretch ends at each of `pins`, unless that would
    /// split one of the `earlier` stretches, which are in order.
    ///
    /// Widths are powers of two that grow with age, so that stretches are joined and seldom regrouped. The longer
    /// the run, the faster they grow, which keeps their number the same.
    pub(crate) fn new(
        count: u64,
        kept: u64,
        pins: impl Iterator<Item = u64>,
        earlier: &[Range<u64>],
    ) -> Self {
        let end = count.saturating_sub(kept);
        let aim = (kept / INTERVALS_PER_STRETCH).clamp(*STRETCHES.start(), *STRETCHES.end());
        let per_doubling = aim as f64 / (count as f64 / kept.max(1) as f64).log2().max(2.0);
        // The oldest time, too, needs enough samples for slow growth to show.
        let widest = count / (aim / 2);
        let mut edges = vec![0];
        let mut start = 0;
        while start < end {
            let fits = |width: u64| {
                let age = count.saturating_sub(start + width);
                start % width == 0 && width <= widest && width as f64 <= age as f64 / per_doubling
            };
            let mut width = 2;
            while fits(2 * width) {
                width *= 2;
            }
            start = end.min(start + width);
            edges.push(start);
        }
        edges.extend(pins.filter(|pin| *pin < end));
        edges.retain(|&edge| {
            let next = earlier.get(earlier.partition_point(|stretch| stretch.end <= edge));
            next.is_none_or(|stretch| edge <= stretch.start)
        });
        edges.sort_unstable();
        edges.dedup();
        Self(edges)
    }

    /// The first interval that stays as it is.
    pub(crate) fn end(&self) -> u64 {
        self.0.last().copied().unwrap_or(0)
    }

    /// `None` from the end on.
    pub(crate) fn stretch_of(&self, index: u64) -> Option<Range<u64>> {
        let next = self.0.partition_point(|edge| *edge <= index);
        Some(*self.0.get(next.checked_sub(1)?)?..*self.0.get(next)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 36_000;

    fn stretches(grid: &Grid) -> Vec<Range<u64>> {
        grid.0.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    #[test]
    fn a_year_has_as_many_stretches_as_a_day_and_none_is_ever_split() {
        let (mut earlier, mut counts) = (Vec::new(), Vec::new());
        for hours in 2..=24 * 365 {
            let count = hours * HOUR + hours % 7;
            let grid = Grid::new(count, HOUR, [count / 3].into_iter(), &earlier);
            assert_eq!(grid.end(), count - HOUR);
            let is_whole =
                |old: &Range<u64>| grid.stretch_of(old.start).is_some_and(|new| new.end >= old.end);
            assert!(earlier.iter().all(is_whole));
            earlier = stretches(&grid);
            assert!(earlier.iter().all(|stretch| stretch.end - stretch.start <= count / 64), "{hours}");
            counts.push(earlier.len());
        }
        let (least, most) = (counts[22..].iter().min().unwrap(), counts.iter().max().unwrap());
        assert!(*least > 256 && *most < 450, "{least} to {most}");
    }

    #[test]
    fn a_pin_ends_a_stretch_unless_it_comes_too_late() {
        let grid = Grid::new(10_000, 100, [1_001, 2_001].into_iter(), &[1_990..2_010, 2_010..2_020]);
        assert_eq!(grid.stretch_of(1_000).unwrap().end, 1_001);
        assert!(grid.stretch_of(2_000).unwrap().end >= 2_010);
        assert_eq!(grid.stretch_of(9_900), None);
    }
}
