//! Answers the screen's open questions on other threads: one at a time, and beside it one that goes last.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use heaplapse_analysis::Progress;

use crate::data::Data;
use crate::data::ask::Question;
use crate::state::Work;

#[derive(Default)]
pub(crate) struct Worker {
    running: Vec<Running>,
}

struct Running {
    question: Arc<dyn Question>,
    progress: Progress,
    started: Instant,
    /// Its other end closes when the thread ends, in whatever way.
    ended: PipeReader,
    thread: JoinHandle<()>,
}

impl Worker {
    /// Cancels the queries that are no longer among `open`, and starts on the first of those if it can.
    pub(crate) fn turn_to(&mut self, open: &[Arc<dyn Question>], data: &Arc<Data>) -> io::Result<()> {
        for running in &self.running {
            if !open.iter().any(|question| question.is(&*running.question)) {
                running.progress.cancel();
            }
        }
        let Some(first) = open.first() else { return Ok(()) };
        if self.running.iter().all(|running| running.question.query().goes_last != first.query().goes_last) {
            self.running.push(Running::start(first.clone(), data.clone())?);
        }
        Ok(())
    }

    /// Each can be polled for the end of a query. [`Self::collect`] is then due, with its place.
    pub(crate) fn end_signals(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.running.iter().map(|running| running.ended.as_fd())
    }

    /// Makes room for another query, or passes on this one's panic.
    pub(crate) fn collect(&mut self, place: usize) {
        if let Err(panic) = self.running.remove(place).thread.join() {
            std::panic::resume_unwind(panic);
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// The most urgent query that runs.
    pub(crate) fn work(&self) -> Option<Work> {
        let wanted = self.running.iter().filter(|running| !running.progress.is_cancelled());
        let running = wanted.min_by_key(|running| running.question.query().goes_last)?;
        Some(Work {
            doing: running.question.query().doing,
            percent: running.progress.percent(),
            seconds: running.started.elapsed().as_secs(),
        })
    }
}

impl Running {
    fn start(question: Arc<dyn Question>, data: Arc<Data>) -> io::Result<Self> {
        let (ended, lives) = io::pipe()?;
        let progress = Progress::default();
        let (asked, watched) = (question.clone(), progress.clone());
        // Queries go down trees by recursion, and get the stack that they have in other commands.
        let thread = thread::Builder::new().name("query".into()).stack_size(8 << 20).spawn(move || {
            let _lives = lives;
            data.answer(&*asked, &watched);
        })?;
        Ok(Self { question, progress, started: Instant::now(), ended, thread })
    }
}

impl Drop for Worker {
    /// Quitting does not wait for a query.
    fn drop(&mut self) {
        for running in &self.running {
            running.progress.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use heaplapse_analysis::testing::Builder;

    use super::*;
    use crate::data::ask::Query;

    fn until_called_off() -> u32 {
        while !Progress::is_called_off() {
            thread::sleep(std::time::Duration::from_millis(1));
        }
        0
    }

    #[test]
    fn a_query_runs_for_as_long_as_it_is_wanted() {
        let (data, mut worker) = (Arc::new(Data::new(Builder::new("app").build())), Worker::default());
        let round = |worker: &mut Worker, endless: bool| {
            let answer = data.ask(Query::new("counting"), endless, |_, &endless| {
                Ok(if endless { until_called_off() } else { 7 })
            });
            worker.turn_to(&data.end_round(), &data).unwrap();
            answer.ok().map(|answer| *answer)
        };
        round(&mut worker, true);
        round(&mut worker, true);
        assert_eq!(worker.work().unwrap().doing, "counting");
        round(&mut worker, false);
        assert!(worker.work().is_none());
        worker.collect(0);
        assert_eq!(round(&mut worker, false), None);
        worker.collect(0);
        assert_eq!(round(&mut worker, false), Some(7));
    }

    #[test]
    fn a_query_that_goes_last_holds_up_no_other() {
        let (data, mut worker) = (Arc::new(Data::new(Builder::new("app").build())), Worker::default());
        let slow = || data.ask(Query::new("searching").last(), (), |_, ()| Ok(until_called_off())).is_ok();
        let quick = || data.ask(Query::new("counting"), (), |_, ()| Ok(7)).is_ok();
        assert!(!slow());
        worker.turn_to(&data.end_round(), &data).unwrap();
        assert!(!slow() && !quick());
        worker.turn_to(&data.end_round(), &data).unwrap();
        worker.collect(1);
        assert!(quick());
        assert_eq!(worker.work().unwrap().doing, "searching");
    }
}
