//! Asks for what takes time, without waiting for it.
//!
//! **To add a query,** give [`Data`] a method that calls [`Data::ask`], as `Data::usage` does, and use it with `?`
//! in a view or a key's handler. Remembering, cancelling, progress and the waiting of keys then come by themselves.
//!
//! On the drawing thread, `ask` gives a remembered answer, or else notes the question and says
//! [`Unanswered::Pending`]. Drawing a frame, and so noting all that it lacks, is a *round*. After it, the
//! `worker` takes up the first of those questions, and the frame is drawn again. Within a query, `ask` works its
//! answer out on the spot.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use heaplapse_analysis::Progress;

use super::Data;

#[derive(Debug, PartialEq)]
pub(crate) enum Unanswered {
    Pending,
    Failed(String),
}

pub(crate) type Answer<T> = Result<T, Unanswered>;

impl From<heaplapse_analysis::Error> for Unanswered {
    fn from(error: heaplapse_analysis::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Query {
    /// Tells the user what is being waited for: "adding up the sites".
    pub(crate) doing: &'static str,
    /// How many answers stay, though the screen no longer shows them.
    kept: usize,
    pub(crate) goes_last: bool,
}

impl Query {
    /// Three answers let the scope, the moment and the zoomed window be asked in turn.
    pub(crate) const fn new(doing: &'static str) -> Self {
        Self { doing, kept: 3, goes_last: false }
    }

    /// Its answers take so much memory that an old one goes before the next is made.
    pub(crate) const fn large(self) -> Self {
        Self { kept: 1, ..self }
    }

    /// It starts when nothing else is open, and what is asked later runs beside it.
    pub(crate) const fn last(self) -> Self {
        Self { goes_last: true, ..self }
    }
}

/// A query with its key.
pub(crate) trait Question: Any + Send + Sync {
    fn query(&self) -> Query;
    fn is(&self, other: &dyn Question) -> bool;
    fn work_out(&self, data: &Data) -> Answer<()>;
}

struct Asked<K, V, F> {
    query: Query,
    key: K,
    work: F,
    answer: PhantomData<fn() -> V>,
}

/// What a query's key must be.
pub(crate) trait Key: Clone + PartialEq + Send + Sync + 'static {}
impl<K: Clone + PartialEq + Send + Sync + 'static> Key for K {}

impl<K, V, F> Question for Asked<K, V, F>
where
    K: Key,
    V: Send + Sync + 'static,
    F: Fn(&Data, &K) -> Answer<V> + Copy + Send + Sync + 'static,
{
    fn query(&self) -> Query {
        self.query
    }

    fn is(&self, other: &dyn Question) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.key == self.key)
    }

    fn work_out(&self, data: &Data) -> Answer<()> {
        data.ask(self.query, self.key.clone(), self.work).map(drop)
    }
}

struct Remembered {
    /// The type of the closure that made it, which no two queries share.
    query: TypeId,
    key: Box<dyn Any + Send>,
    answer: Arc<dyn Any + Send + Sync>,
    /// The last round in which it was asked for.
    round: u64,
}

#[derive(Default)]
pub(super) struct Answers(Mutex<Book>);

#[derive(Default)]
struct Book {
    /// The latest used comes last.
    remembered: Vec<Remembered>,
    open: Vec<Arc<dyn Question>>,
    round: u64,
    failure: Option<String>,
}

impl Book {
    fn recall<K: Key, V: Send + Sync + 'static>(&mut self, query: TypeId, key: &K) -> Option<Arc<V>> {
        let is_it = |known: &Remembered| known.query == query && known.key.downcast_ref() == Some(key);
        let known = self.remembered.remove(self.remembered.iter().position(is_it)?);
        let answer = known.answer.clone().downcast().ok();
        self.remembered.push(Remembered { round: self.round, ..known });
        answer
    }

    /// Takes out the oldest of a query's answers, to make room for one more. Those that the last frame used
    /// stay however many they are, or it might never be whole.
    fn make_room(&mut self, query: TypeId, kept: usize) -> Vec<Remembered> {
        let count = self.remembered.iter().filter(|known| known.query == query).count();
        let last_frame = self.round.saturating_sub(1);
        let unused = self.remembered.extract_if(.., |known| known.query == query && known.round < last_frame);
        unused.take((count + 1).saturating_sub(kept)).collect()
    }
}

thread_local! {
    static IN_QUERY: Cell<bool> = const { Cell::new(false) };
}

impl Data {
    fn book(&self) -> MutexGuard<'_, Book> {
        self.answers.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What `work` makes of `key`. A long loop in `work` should stop on [`Progress::is_called_off`].
    pub(crate) fn ask<K, V, F>(&self, query: Query, key: K, work: F) -> Answer<Arc<V>>
    where
        K: Key,
        V: Send + Sync + 'static,
        F: Fn(&Self, &K) -> Answer<V> + Copy + Send + Sync + 'static,
    {
        const { assert!(size_of::<F>() == 0, "all that an answer depends on belongs in its key") };
        let mut book = self.book();
        if let Some(answer) = book.recall(TypeId::of::<F>(), &key) {
            return Ok(answer);
        }
        if !IN_QUERY.get() {
            book.open.push(Arc::new(Asked { query, key, work, answer: PhantomData }));
            return Err(Unanswered::Pending);
        }
        let old = book.make_room(TypeId::of::<F>(), query.kept);
        // Freeing takes time too, which drawing should not wait for.
        drop(book);
        drop(old);
        let answer = Arc::new(work(self, &key)?);
        if Progress::is_called_off() {
            // It may have stopped half way.
            return Err(Unanswered::Pending);
        }
        let mut book = self.book();
        let round = book.round;
        book.remembered.push(Remembered {
            query: TypeId::of::<F>(),
            key: Box::new(key),
            answer: answer.clone(),
            round,
        });
        Ok(answer)
    }

    /// Works out the answer on the calling thread, and remembers it.
    pub(crate) fn answer(&self, question: &dyn Question, progress: &Progress) {
        IN_QUERY.set(true);
        let outcome = progress.watch(|| question.work_out(self));
        IN_QUERY.set(false);
        if let Err(Unanswered::Failed(cause)) = outcome
            && !progress.is_cancelled()
        {
            self.book().failure = Some(cause);
        }
    }

    /// Whether anything that was asked in this round has no answer.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.book().open.is_empty()
    }

    /// Returns the round's open questions, the most urgent first.
    pub(crate) fn end_round(&self) -> Vec<Arc<dyn Question>> {
        let mut book = self.book();
        book.round += 1;
        let mut open = std::mem::take(&mut book.open);
        if book.failure.is_some() {
            open.clear();
        }
        open.sort_by_key(|question| question.query().goes_last);
        open
    }

    /// Why a query failed. No number may be shown then.
    pub(crate) fn failure(&self) -> Option<String> {
        self.book().failure.clone()
    }
}

#[cfg(test)]
mod tests {
    use heaplapse_analysis::testing::Builder;

    use super::*;

    fn data() -> Data {
        Data::new(Builder::new("app").build())
    }

    fn double(data: &Data, number: u32) -> Answer<u32> {
        data.ask(Query::new("doubling").large(), number, |_, number| Ok(2 * number)).map(|answer| *answer)
    }

    fn answer_first(data: &Data) {
        data.answer(&*data.end_round()[0], &Progress::default());
    }

    #[test]
    fn an_answer_is_given_only_for_its_own_key() {
        let data = data();
        assert_eq!(double(&data, 1), Err(Unanswered::Pending));
        answer_first(&data);
        assert_eq!([1, 2].map(|number| double(&data, number)), [Ok(2), Err(Unanswered::Pending)]);
    }

    #[test]
    fn what_a_frame_uses_stays_and_the_rest_makes_room() {
        let data = data();
        for _ in 0..4 {
            assert!((1..=4).try_for_each(|number| double(&data, number).map(drop)).is_err());
            answer_first(&data);
        }
        assert_eq!([1, 2, 3, 4].map(|number| double(&data, number)), [2, 4, 6, 8].map(Ok));
        data.end_round();
        assert!(double(&data, 5).is_err());
        answer_first(&data);
        assert_eq!([4, 5].map(|number| double(&data, number)), [Err(Unanswered::Pending), Ok(10)]);
    }

    #[test]
    fn a_cancelled_query_leaves_neither_an_answer_nor_a_failure() {
        let (data, progress) = (data(), Progress::default());
        let failing =
            || data.ask(Query::new("failing"), (), |_, ()| Err::<(), _>(Unanswered::Failed("cause".into())));
        progress.cancel();
        assert!(failing().is_err() && double(&data, 1).is_err());
        data.end_round().iter().for_each(|question| data.answer(&**question, &progress));
        assert!(failing().is_err() && double(&data, 1).is_err() && data.failure().is_none());
        answer_first(&data);
        assert_eq!(data.failure().unwrap(), "cause");
    }
}
