//! Picks the largest of many rows without holding them all.

use std::cmp::Reverse;

/// Sorting is put off until this many rows are spare.
const SLACK: usize = 1 << 10;

/// The rows with the largest keys, as a stable sort of all of them would begin.
pub struct Top<K, T> {
    most: usize,
    offered: usize,
    rows: Vec<(Reverse<K>, T)>,
}

impl<K: Ord, T> Top<K, T> {
    pub fn new(most: usize) -> Self {
        Self { most, offered: 0, rows: Vec::new() }
    }

    pub fn offer(&mut self, key: K, row: T) {
        self.offered += 1;
        self.rows.push((Reverse(key), row));
        if self.rows.len() / 2 >= self.most.saturating_add(SLACK) {
            self.cut();
        }
    }

    /// How many rows were offered, kept or not.
    pub fn offered(&self) -> usize {
        self.offered
    }

    /// Largest first.
    pub fn into_rows(mut self) -> Vec<T> {
        self.cut();
        self.rows.into_iter().map(|(_, row)| row).collect()
    }

    fn cut(&mut self) {
        self.rows.sort_by(|a, b| a.0.cmp(&b.0));
        self.rows.truncate(self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_keep_their_order_across_cuts() {
        let mut top = Top::new(3);
        for row in 0..10_000 {
            top.offer(row % 4_000, row);
            assert!(top.rows.len() < 3 * SLACK);
        }
        assert_eq!((top.offered(), top.into_rows()), (10_000, vec![3_999, 7_999, 3_998]));
    }
}
