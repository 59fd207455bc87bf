//! The levels of things that are merged. Folding would keep the last one's, where their sum is meant.

use std::hash::Hash;

use heaplapse_format::extras::{Extra, Role, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Levels<Key> {
    /// By the keys of the old file, and of the draft.
    members: FxHashMap<Key, u64>,
    sums: FxHashMap<Key, u64>,
}

impl<Key> Default for Levels<Key> {
    fn default() -> Self {
        Self { members: FxHashMap::default(), sums: FxHashMap::default() }
    }
}

impl<Key: Hash + Eq> Levels<Key> {
    /// Returns the new sum.
    pub(super) fn set(&mut self, member: Key, merged: Key, level: u64) -> u64 {
        let before = self.members.insert(member, level).unwrap_or(0);
        let sum = self.sums.entry(merged).or_default();
        *sum = sum.wrapping_sub(before).wrapping_add(level);
        *sum
    }
}

impl Levels<(Extra, usize)> {
    /// `new` is `old` with the draft's ids. Returns it with the sums in place of its levels.
    pub(super) fn add_up(&mut self, old: &Extra, new: &Extra) -> Extra {
        let values = new.columns().enumerate().map(|(column, (role, value))| match (role, value.number()) {
            (Role::Last, Some(level)) => {
                Value::Number(self.set((key(old), column), (key(new), column), level))
            }
            _ => value.clone(),
        });
        Extra::new(new.layout(), values)
    }
}

/// The keys with a text that have a level above 0. Such keys, as those of mapped files, may be new each time.
#[derive(Default)]
pub(super) struct Standing(FxHashSet<Extra>);

impl Standing {
    /// Takes the rows of stretches, in order. False for one whose level has come and gone within its stretch.
    pub(super) fn is_needed(&mut self, extra: &Extra) -> bool {
        let has = |role| extra.layout().roles.contains(&role);
        if !has(Role::Text) || !has(Role::Last) || has(Role::Sum) || has(Role::Max) {
            return true;
        }
        if extra.columns().all(|(role, value)| role != Role::Last || value.number() == Some(0)) {
            return self.0.remove(&key(extra));
        }
        self.0.insert(key(extra));
        true
    }
}

fn key(extra: &Extra) -> Extra {
    without(extra, |role| matches!(role, Role::Sum | Role::Last | Role::Max))
}

/// The row with the values of some roles missing.
pub(super) fn without(extra: &Extra, is_left_out: impl Fn(Role) -> bool) -> Extra {
    let values =
        extra.columns().map(|(role, value)| if is_left_out(role) { Value::Missing } else { value.clone() });
    Extra::new(extra.layout(), values)
}
