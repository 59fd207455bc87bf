//! Waits for the moments at which a step can be made.

use std::fs::File;
use std::thread::sleep;
use std::time::{Duration, Instant};

use heaplapse_trace::procfs::{self, Status};
use heaplapse_trace::{Borrowed, Held, Tracer, trace};
use rustix::fs::{FlockOperation, flock};

use crate::process::Process;
use crate::sandbox::{self, Sandbox};
use crate::unwind::Unwinder;
use crate::{Error, moment};

/// For each step.
pub(crate) const PATIENCE: Duration = Duration::from_secs(4);
/// Threads are let go if they have not all stopped and been looked at within this time. That leaves room for
/// the step, and for waking them, within the 100 ms for which any may be held.
const HOLD: Duration = Duration::from_millis(60);
/// The program runs for this long between two looks at one thread, and for this long between two standstills.
const SHORT_PAUSE: Duration = Duration::from_micros(100);
const LONG_PAUSE: Duration = Duration::from_millis(10);
const REFRESH_EVERY: Duration = Duration::from_millis(100);

/// How a try has turned out.
pub(crate) enum Try<T> {
    Done(T),
    /// With the reason, should it be the last.
    Again(&'static str),
}

/// One `record`'s turn at a process, for attaching or for detaching.
pub(crate) struct Visit {
    pub(crate) process: Process,
    sandbox: Sandbox,
    unwinder: Unwinder,
    /// The offsets of `errno` and of the pending `dlerror` from a thread pointer.
    errors: [Option<u64>; 2],
    _turn: File,
}

/// A borrowed thread, and what a step needs with it.
pub(crate) struct Guest<'a> {
    pub(crate) thread: Borrowed<'a>,
    pub(crate) process: &'a Process,
    pub(crate) sandbox: &'a Sandbox,
    /// Where the thread has its pending `dlerror`, which is null for the time being.
    pub(crate) loader_error: Option<u64>,
}

/// All threads, stopped.
pub(crate) struct Standstill<'a> {
    pub(crate) threads: Vec<Held<'a>>,
    pub(crate) process: &'a Process,
    sandbox: &'a mut Sandbox,
    unwinder: &'a mut Unwinder,
    since: Instant,
}

fn persist<T>(pause: Duration, mut attempt: impl FnMut() -> Result<Try<T>, Error>) -> Result<T, Error> {
    let start = Instant::now();
    loop {
        let reason = match attempt() {
            Ok(Try::Done(result)) => return Ok(result),
            Ok(Try::Again(reason)) => reason,
            Err(Error::Trace(heaplapse_trace::Error::Busy)) => {
                "its threads did not all stop in time. One may be waiting for a disk, or there are thousands"
            }
            Err(error) => return Err(error),
        };
        if start.elapsed() > PATIENCE {
            return Err(Error::NoMoment(reason));
        }
        sleep(pause);
    }
}

impl Visit {
    pub(crate) fn begin(pid: u32) -> Result<Self, Error> {
        // Only those who may trace the process can open this file, and so lock it.
        let turn = File::open(format!("/proc/{}/mem", procfs::living_thread(pid)?))?;
        persist(LONG_PAUSE, || match flock(&turn, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Try::Done(())),
            Err(_) => Ok(Try::Again("another heaplapse was attaching or detaching")),
        })?;
        let process = Process::examine(pid)?;
        let errors = ["errno", "__libc_dlerror_result"]
            .map(|name| process.libc.find_thread_local(name, &process.memory));
        Ok(Self { process, sandbox: Sandbox::default(), unwinder: Unwinder::default(), errors, _turn: turn })
    }

    pub(crate) fn refresh(&mut self) -> Result<(), Error> {
        if self.process.refresh()? {
            self.unwinder = Unwinder::default();
        }
        Ok(())
    }

    pub(crate) fn read_sandbox(&mut self) -> Result<&Sandbox, Error> {
        let mut left = match sandbox::has_any_filter(self.process.pid)? {
            true => procfs::threads(self.process.pid)?,
            false => Vec::new(),
        };
        let Self { process, sandbox, .. } = self;
        persist(SHORT_PAUSE, || {
            trace(process.pid, &process.memory, |tracer| {
                while let Some(&tid) = left.last() {
                    tracer.stop_one(tid, HOLD)?.map(|held| sandbox.learn(&held)).transpose()?;
                    left.pop();
                }
                Ok(Try::Done(()))
            })?
        })?;
        Ok(&self.sandbox)
    }

    /// Runs `step` in a thread that may call the C library, until it is done. The others run on, since they
    /// may have locks that it needs.
    pub(crate) fn at_safe_moment<T: Send>(
        &mut self,
        mut step: impl FnMut(&mut Guest) -> Result<Try<T>, Error> + Send,
    ) -> Result<T, Error> {
        let (mut refreshed, mut left) = (Instant::now(), Vec::new());
        persist(SHORT_PAUSE, || {
            if refreshed.elapsed() > REFRESH_EVERY {
                self.refresh()?;
                refreshed = Instant::now();
            }
            if left.is_empty() {
                left = procfs::threads(self.process.pid)?;
                left.reverse();
            }
            let tid = left.pop().ok_or(heaplapse_trace::Error::Gone)?;
            let Self { process, sandbox, unwinder, errors, .. } = self;
            trace(process.pid, &process.memory, |tracer| {
                let Some(held) = tracer.stop_one(tid, HOLD)? else {
                    return Ok(Try::Again("its threads were ending"));
                };
                if held.is_suspended() {
                    return Err(Error::Suspended);
                }
                if let Err(reason) = moment::check(&held, process, unwinder) {
                    return Ok(Try::Again(reason));
                }
                keeping_errors(Guest::new(held, process, sandbox)?, *errors, &mut step)
            })?
        })
    }

    /// Runs `step` while all threads are stopped, until it is done.
    pub(crate) fn at_standstill<T: Send>(
        &mut self,
        mut step: impl FnMut(Standstill) -> Result<Try<T>, Error> + Send,
    ) -> Result<T, Error> {
        persist(LONG_PAUSE, || {
            self.refresh()?;
            let Self { process, sandbox, unwinder, .. } = self;
            trace(process.pid, &process.memory, |tracer: &Tracer| {
                let since = Instant::now();
                let threads = tracer.stop_all(HOLD)?;
                if threads.iter().any(Held::is_suspended) {
                    return Err(Error::Suspended);
                }
                step(Standstill { threads, process, sandbox, unwinder, since })
            })?
        })
    }
}

fn keeping_errors<T>(
    mut guest: Guest,
    offsets: [Option<u64>; 2],
    step: impl FnOnce(&mut Guest) -> Result<T, Error>,
) -> Result<T, Error> {
    let (memory, pointer) = (&guest.process.memory, guest.thread.registers().thread_pointer());
    let [errno, loader_error] = offsets.map(|offset| Some(pointer.wrapping_add(offset?)));
    // Of the C library's functions that copy, this one is exported as it is, and not by a resolver.
    let copy = guest.process.libc.find("wmemcpy", memory).ok_or(Error::Foreign)?.start;
    let mut saved = Vec::new();
    for (place, bytes) in [(errno, size_of::<i32>()), (loader_error, size_of::<u64>())] {
        if let Some(place) = place {
            let value = memory.bytes(place, bytes)?;
            let (source, units) = (guest.thread.place(&value)?, bytes / size_of::<libc::wchar_t>());
            guest.thread.call_if_abandoned(copy, &[place, source, units as u64])?;
            saved.push((place, value));
        }
    }
    // `dlopen` would free it.
    loader_error.map(|place| memory.write_words(place, &[0])).transpose()?;
    guest.loader_error = loader_error;
    let result = step(&mut guest);
    saved.iter().try_for_each(|(place, bytes)| memory.write(*place, bytes))?;
    result
}

impl<'a> Guest<'a> {
    fn new(held: Held<'a>, process: &'a Process, sandbox: &'a mut Sandbox) -> Result<Self, Error> {
        if Status::read(held.tid())?.field("x86_Thread_features").is_some_and(|on| on.contains("shstk")) {
            return Err(Error::ShadowStack);
        }
        // It may have got a filter just now.
        sandbox.learn(&held)?;
        sandbox.allows_borrowing()?;
        Ok(Self {
            thread: Borrowed::new(held, process.signal_returns[0])?,
            process,
            sandbox,
            loader_error: None,
        })
    }
}

impl<'a> Standstill<'a> {
    /// Whether a thread is one of which `is_in_the_way` says so. If there are too many to tell in time, the
    /// next try is quicker for what this one has learnt of their code.
    pub(crate) fn has_thread(
        &mut self,
        is_in_the_way: impl Fn(&Held, &Process, &mut Unwinder) -> bool,
    ) -> bool {
        self.threads
            .iter()
            .any(|held| self.since.elapsed() > HOLD || is_in_the_way(held, self.process, self.unwinder))
    }

    /// One of the threads, for code that needs nothing of the process, and the others.
    pub(crate) fn borrow_one(mut self) -> Result<Option<(Guest<'a>, Vec<Held<'a>>)>, Error> {
        let Some(index) = self.threads.iter().position(|held| moment::can_be_borrowed(held, self.process))
        else {
            return Ok(None);
        };
        let guest = Guest::new(self.threads.swap_remove(index), self.process, self.sandbox)?;
        Ok(Some((guest, self.threads)))
    }
}
