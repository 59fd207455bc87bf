//! Ranges of addresses, each with a value. A later one covers what it overlaps.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end and the value of each piece that shows, by its start.
pub(super) struct Layers<T>(BTreeMap<u64, (u64, T)>);

impl<T: Copy> Layers<T> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn add(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.0.insert(range.start, (range.end, value));
        }
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        for (piece, value) in self.overlapping(range.clone()) {
            self.0.remove(&piece.start);
            for rest in [piece.start..range.start, range.end..piece.end] {
                if !rest.is_empty() {
                    self.0.insert(rest.start, (rest.end, value));
                }
            }
        }
    }

    pub(super) fn overlapping(&self, range: Range<u64>) -> Vec<(Range<u64>, T)> {
        let before_end = self.0.range(..range.end).rev().map(|(&start, &(end, value))| (start..end, value));
        before_end.take_while(|(piece, _)| piece.end > range.start && !range.is_empty()).collect()
    }

    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, T)> {
        let (&start, &(end, value)) = self.0.range(..=address).next_back()?;
        (address < end).then_some((start..end, value))
    }

    /// In order.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (Range<u64>, T)> {
        self.0.iter().map(|(&start, &(end, value))| (start..end, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_shows_the_last_range_that_covered_it() {
        let (mut random, mut layers, mut plain) = (fastrand::Rng::with_seed(1), Layers::new(), [None; 64]);
        for value in 0..500 {
            let (start, end) = (random.usize(..64), random.usize(..=64));
            let value = Some(value).filter(|_| random.u8(..4) != 0);
            match value {
                Some(value) => layers.add(start as u64..end as u64, value),
                None => layers.remove(start as u64..end as u64),
            }
            plain[start..end.max(start)].fill(value);
            assert!((0..64).map(|address| layers.at(address).map(|(_, value)| value)).eq(plain));
        }
    }
}
