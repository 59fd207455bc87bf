//! What one query keeps for the next. None of it changes an answer.
//!
//! A memo is found by its type, which is private to the file that uses it. So a recording carries them all
//! without knowing any.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct Memos {
    /// Sums over what the file had, which stay right when it grows.
    pub(crate) sums: Shelf,
    /// What is outdated by a new interval or a new name.
    pub(crate) answers: Shelf,
}

impl Memos {
    /// For when the recording has gained intervals or names.
    pub(crate) fn forget_answers(&mut self) {
        self.answers = Shelf::default();
    }
}

#[derive(Default)]
pub(crate) struct Shelf(Mutex<FxHashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Shelf {
    /// Each memo has a lock of its own, so that queries of different kinds run side by side.
    pub(crate) fn get<T: Default + Send + 'static>(&self) -> Arc<Mutex<T>> {
        let mut memos = lock(&self.0);
        let memo = memos.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(Mutex::new(T::default())));
        memo.clone().downcast().expect("a memo is filed under its own type")
    }
}

pub(crate) fn lock<T>(memo: &Mutex<T>) -> MutexGuard<'_, T> {
    memo.lock().unwrap_or_else(PoisonError::into_inner)
}
