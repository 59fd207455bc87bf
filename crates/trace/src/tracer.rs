//! Stopping threads.
//!
//! A thread can be let go only once it has stopped, or by the end of the thread that traces it. So all
//! tracing is done by a thread of its own, which ends with the job.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::system::{self, Order};
use crate::{Error, Held, Memory, procfs};

const POLL: Duration = Duration::from_micros(50);
/// Only a thread that takes longer than this to stop is suspected of having ended.
const USUAL_TIME: Duration = Duration::from_millis(2);
/// How long a thread that was too slow is waited for, after the others have been let go.
const STRAGGLERS_TIME: Duration = Duration::from_secs(1);
const REAP_EVERY: Duration = Duration::from_millis(50);

/// Stops threads of one process. After a failure the job must end, which lets go of what is left.
pub struct Tracer<'a> {
    pub(crate) pid: u32,
    pub(crate) memory: &'a Memory,
    /// The kernel takes requests only from the thread that has seized.
    stays_in_thread: PhantomData<*const ()>,
}

/// Runs `job` on a new thread. All threads of the process run freely again when it returns.
pub fn trace<T: Send>(pid: u32, memory: &Memory, job: impl FnOnce(&Tracer) -> T + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new()
            .spawn_scoped(scope, move || _ = sender.send(job(&Tracer::new(pid, memory))))
            .map_err(Error::Io)?;
        supervise(pid, &receiver)
    })
}

/// Waits for the tracing thread's answer. An `exec` waits for the traced threads that it has killed to be
/// reaped, and the tracer may be waiting for that `exec` in turn.
pub(crate) fn supervise<T>(pid: u32, answer: &Receiver<T>) -> Result<T, Error> {
    loop {
        match answer.recv_timeout(REAP_EVERY) {
            Ok(answer) => return Ok(answer),
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Gone),
            Err(RecvTimeoutError::Timeout) => {}
        }
        for tid in procfs::threads(pid).unwrap_or_default() {
            if tid != pid && system::stop_of(tid).is_err() {
                system::reap(tid);
            }
        }
    }
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(pid: u32, memory: &'a Memory) -> Self {
        Self { pid, memory, stays_in_thread: PhantomData }
    }

    /// `None` if it has ended.
    pub fn stop_one(&self, tid: u32, patience: Duration) -> Result<Option<Held<'_>>, Error> {
        let mut tids = Some(vec![tid]);
        Ok(self.stop(patience, || Ok(tids.take().unwrap_or_default()))?.pop())
    }

    /// Also those that start meanwhile. If one has not stopped within `patience`, all are let go.
    pub fn stop_all(&self, patience: Duration) -> Result<Vec<Held<'_>>, Error> {
        let mut seen = HashSet::new();
        let mut held = self.stop(patience, || {
            Ok(procfs::threads(self.pid)?.into_iter().filter(|&tid| seen.insert(tid)).collect())
        })?;
        held.sort_by_key(|thread| (thread.tid() != self.pid, thread.tid()));
        if held.is_empty() { Err(Error::Gone) } else { Ok(held) }
    }

    /// Asks for `more` threads whenever all have stopped, until there are none.
    fn stop(
        &self,
        patience: Duration,
        mut more: impl FnMut() -> Result<Vec<u32>, Error>,
    ) -> Result<Vec<Held<'_>>, Error> {
        let (deadline, mut held, mut pending) = (Instant::now() + patience, Vec::new(), Vec::new());
        let mut stop_them = || loop {
            let tids = more()?;
            if tids.is_empty() {
                return Ok(());
            }
            for tid in tids {
                if Instant::now() > deadline {
                    return Err(Error::Busy);
                }
                if interrupt(tid)? {
                    pending.push(tid);
                }
            }
            self.gather(&mut pending, deadline, |thread| held.push(thread))?;
        };
        let outcome: Result<(), Error> = stop_them();
        if let Err(error) = outcome {
            drop(held);
            let _ = self.gather(&mut pending, Instant::now() + STRAGGLERS_TIME, drop);
            return Err(error);
        }
        Ok(held)
    }

    /// Hands each of `pending` to `take` as it stops.
    fn gather<'t>(
        &'t self,
        pending: &mut Vec<u32>,
        deadline: Instant,
        mut take: impl FnMut(Held<'t>),
    ) -> Result<(), Error> {
        let start = Instant::now();
        loop {
            pending.retain(|&tid| match system::stop_of(tid) {
                Ok(Some(stop)) => {
                    // This fails only for one that has just been killed.
                    let _ = Held::new(self, tid, stop).map(&mut take);
                    false
                }
                // There is no news of a first thread that ends before the others.
                Ok(None) => tid != self.pid || start.elapsed() < USUAL_TIME || !procfs::has_ended(tid),
                Err(_) => false,
            });
            if pending.is_empty() {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(Error::Busy);
            }
            thread::sleep(POLL.max(start.elapsed() / 16));
        }
    }
}

/// Returns `false` for a thread that has ended.
fn interrupt(tid: u32) -> Result<bool, Error> {
    let Err(error) = system::order(tid, Order::Seize).and_then(|()| system::order(tid, Order::Interrupt))
    else {
        return Ok(true);
    };
    match procfs::Status::read(tid).ok().filter(|status| !status.has_ended()) {
        None => Ok(false),
        Some(status) => match status.number("TracerPid") {
            Some(by @ 1..) => Err(Error::Traced { by }),
            _ => Err(error.into()),
        },
    }
}
