//! The recording's id for each of the recorder's thread numbers. It outlives the thread, whose blocks can be freed at
//! any time.

use std::collections::VecDeque;

use heaplapse_format::ThreadId;
use heaplapse_keep::Keeper;
use heaplapse_shm::view::Corrupt;
use rustc_hash::FxHashMap;

/// Threads announce themselves out of order, but not by this much.
const MAX_NUMBER_GAP: usize = 1 << 20;

#[derive(Default)]
pub(super) struct ThreadIds {
    /// By number, from `first` on.
    newer: VecDeque<Option<ThreadId>>,
    first: usize,
    /// Those before `first` that `--keep` has not merged.
    older: FxHashMap<usize, ThreadId>,
    /// Stands for all others before `first`.
    merged: Option<ThreadId>,
    thinnings: u64,
}

impl ThreadIds {
    /// How many numbers have been given out.
    pub(super) fn count(&self) -> usize {
        self.first + self.newer.len()
    }

    pub(super) fn check(&self, number: usize) -> Result<(), Corrupt> {
        if number > self.count() + MAX_NUMBER_GAP { Err(Corrupt) } else { Ok(()) }
    }

    pub(super) fn insert(&mut self, number: usize, id: ThreadId) {
        match number.checked_sub(self.first) {
            Some(place) => {
                self.newer.resize(self.newer.len().max(place + 1), None);
                self.newer[place] = Some(id);
            }
            None => _ = self.older.insert(number, id),
        }
    }

    #[inline]
    pub(super) fn get(&self, number: usize) -> Option<ThreadId> {
        match number.checked_sub(self.first) {
            Some(place) => *self.newer.get(place)?,
            None => self.older.get(&number).copied().or(self.merged),
        }
    }

    /// Keeps one id for all the threads that have become one.
    pub(super) fn follow(&mut self, keeper: &Keeper) {
        if std::mem::replace(&mut self.thinnings, keeper.thinnings()) != keeper.thinnings() {
            self.forget(|id| keeper.has_merged(id));
        }
    }

    fn forget(&mut self, is_merged: impl Fn(ThreadId) -> bool) {
        let count = self.newer.iter().rposition(|id| id.is_some_and(&is_merged)).map_or(0, |last| last + 1);
        let numbered = (self.first..).zip(self.newer.drain(..count));
        self.older.extend(numbered.filter_map(|(number, id)| Some((number, id?))));
        self.first += count;
        self.older.retain(|_, id| {
            let is_merged = is_merged(*id);
            if is_merged {
                self.merged = Some(*id);
            }
            !is_merged
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_threads_share_an_id_and_take_no_room() {
        let mut ids = ThreadIds::default();
        (0..100)
            .filter(|number| *number != 7)
            .for_each(|number| ids.insert(number, ThreadId(1_000 + number as u32)));
        let is_merged = |id: ThreadId| (1_002..1_090).contains(&id.0) && id.0 != 1_050;
        ids.forget(is_merged);
        ids.insert(7, ThreadId(1));
        let own = [0, 7, 50, 90, 99, 100].map(|number| ids.get(number).map(|id| id.0));
        assert_eq!(own, [Some(1_000), Some(1), Some(1_050), Some(1_090), Some(1_099), None]);
        assert!(is_merged(ids.get(20).unwrap()));
        assert_eq!((ids.count(), ids.newer.len(), ids.older.len()), (100, 10, 4));
    }
}
