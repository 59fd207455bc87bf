//! All threads of a process, stopped for a look at them.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::tracer::supervise;
use crate::{Error, Held, Memory, Registers, Tracer};

#[derive(Clone)]
#[non_exhaustive]
pub struct Thread {
    /// In our namespace.
    pub tid: u32,
    pub registers: Registers,
    vector_words: Vec<u64>,
}

impl Thread {
    fn of(held: &Held) -> Result<Self, Error> {
        Ok(Self { tid: held.tid, registers: held.registers, vector_words: held.vector_words()? })
    }

    /// The content of its vector registers, where pointers can be too.
    pub fn vector_words(&self) -> &[u64] {
        &self.vector_words
    }
}

/// The process runs on when this is dropped, or when we die. If it is our child, nothing must wait for
/// that to stop meanwhile.
pub struct Pause {
    threads: Vec<Thread>,
    /// Hanging up makes the tracing thread end.
    tracer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Pause {
    /// Also stops the threads that start meanwhile. If one has not stopped within `patience`, all are let go.
    pub fn all(pid: u32, patience: Duration) -> Result<Self, Error> {
        let memory = Memory::open(pid)?;
        let ((answer, answered), (line, hung_up)) = (mpsc::channel(), mpsc::channel());
        let job = move || match Tracer::new(pid, &memory).stop_all(patience) {
            Ok(held) => {
                let _ = answer.send(held.iter().map(Thread::of).collect());
                let _ = hung_up.recv();
            }
            Err(error) => _ = answer.send(Err(error)),
        };
        let tracer = thread::Builder::new().spawn(job).map_err(Error::Io)?;
        let mut pause = Self { threads: Vec::new(), tracer: Some((line, tracer)) };
        pause.threads = supervise(pid, &answered)??;
        Ok(pause)
    }

    /// The process's first thread comes first, unless it has ended.
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some((line, tracer)) = self.tracer.take() {
            drop(line);
            let _ = tracer.join();
        }
    }
}
