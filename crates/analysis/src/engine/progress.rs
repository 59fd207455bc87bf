//! Lets one thread see how far another's query has come, and cancel it.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use heaplapse_format::Result;

/// A handle on the queries that run inside [`Self::watch`]. Its clones are the same handle.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    cancelled: AtomicBool,
    /// Zero outside a long pass.
    percent: AtomicU8,
}

thread_local! {
    static WATCHING: RefCell<Option<Progress>> = const { RefCell::new(None) };
}

/// Puts back the earlier handle, on a panic too.
struct Restore(Option<Progress>);

impl Drop for Restore {
    fn drop(&mut self) {
        WATCHING.set(self.0.take());
    }
}

impl Progress {
    /// Runs `work` on this thread. Its queries, of any recording, report to this handle.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let _restore = Restore(WATCHING.replace(Some(self.clone())));
        work()
    }

    /// Makes the watched queries fail with [`io::ErrorKind::Interrupted`] when they next read from the file.
    /// Later queries give the answers that they would have given anyway.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Relaxed)
    }

    /// Whether the calling thread's work has been cancelled, for long loops of the caller's own.
    pub fn is_called_off() -> bool {
        WATCHING.with_borrow(|watching| watching.as_ref().is_some_and(Self::is_cancelled))
    }

    /// How far a pass over many intervals has come, while a query makes one.
    pub fn percent(&self) -> Option<u8> {
        Some(self.0.percent.load(Relaxed)).filter(|percent| *percent > 0)
    }
}

/// To be called before each piece of the file that is decoded.
pub(crate) fn go_on() -> Result<()> {
    if Progress::is_called_off() { Err(io::Error::from(io::ErrorKind::Interrupted).into()) } else { Ok(()) }
}

/// Tells of a long pass, which is over once `done` reaches `total`.
pub(crate) fn report(done: u64, total: u64) {
    let percent = if done < total { u128::from(done) * 100 / u128::from(total) } else { 0 };
    WATCHING.with_borrow(|watching| {
        if let Some(progress) = watching {
            progress.0.percent.store(percent as u8, Relaxed);
        }
    });
}

#[cfg(test)]
mod tests {
    use heaplapse_format::Error;

    use super::*;
    use crate::testing::Builder;
    use crate::{Memory, Recording, Scope};

    fn recording() -> Recording {
        let mut run = Builder::new("app");
        let site = run.stack("main@a.c:1");
        (0..5_000).for_each(|_| _ = run.alloc(Builder::MAIN, site, 1, 8).tick());
        run.build()
    }

    #[test]
    fn a_cancelled_query_fails_and_leaves_later_ones_right() {
        let (recording, progress) = (recording(), Progress::default());
        let scope = Scope { filter: Some("main".parse().unwrap()), ..Scope::default() };
        progress.cancel();
        let outcome = progress.watch(|| recording.usage(&scope, Memory::Heap));
        assert!(matches!(outcome, Err(Error::Io(error)) if error.kind() == io::ErrorKind::Interrupted));
        assert!(progress.watch(|| recording.history(&scope, Memory::Heap, 4)).is_err());
        assert_eq!(recording.usage(&scope, Memory::Heap).unwrap().totals.leaked_bytes, 40_000);
    }

    #[test]
    fn a_long_pass_tells_how_far_it_is_and_stops_when_cancelled() {
        let (recording, progress) = (recording(), Progress::default());
        let mut last = 0;
        let outcome = progress.watch(|| {
            recording.each_interval(0..5_000, heaplapse_format::index::Detail::Sites, |interval| {
                last = interval.index;
                if progress.percent() > Some(30) {
                    progress.cancel();
                }
                Ok::<_, Error>(())
            })
        });
        assert!(outcome.is_err() && (1_500..4_999).contains(&last), "{last}");
    }
}
