//! The one way into the file. It keeps a failure to write for the end of the step, so that nothing
//! else has to deal with one.

use std::io::{self, Write};

use heaplapse_format::extras::Extra;
use heaplapse_format::{End, Header, Process, ProcessId, Record, Thread, ThreadId, Warning, Writer};
use rustc_hash::FxHashSet;

use crate::secrets;

const MAX_WARNINGS: usize = 200;

pub(crate) struct Records {
    writer: Writer<Box<dyn Write>>,
    /// After one, records are dropped.
    failure: Option<io::Error>,
    warnings: FxHashSet<Warning>,
    processes: u32,
    threads: u32,
}

impl Records {
    /// Writes the header at once.
    pub(crate) fn start(out: Box<dyn Write>, header: &Header) -> io::Result<Self> {
        let writer = Writer::new(out, header)?;
        Ok(Self { writer, failure: None, warnings: FxHashSet::default(), processes: 0, threads: 0 })
    }

    fn write(&mut self, write: impl FnOnce(&mut Writer<Box<dyn Write>>) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = write(&mut self.writer).err();
        }
    }

    pub(crate) fn add(&mut self, record: Record) {
        match record {
            Record::Warning(warning) => self.warn(warning),
            _ => self.write(|writer| writer.add(record)),
        }
    }

    pub(crate) fn add_extra(&mut self, extra: impl Into<Extra>) {
        self.write(|writer| writer.add_extra(extra));
    }

    pub(crate) fn begin_process(&mut self, process: Process) -> ProcessId {
        self.add(Record::Process(process));
        self.processes += 1;
        ProcessId(self.processes - 1)
    }

    pub(crate) fn begin_thread(&mut self, thread: Thread) -> ThreadId {
        self.add(Record::Thread(thread));
        self.threads += 1;
        ThreadId(self.threads - 1)
    }

    /// Each is written once.
    pub(crate) fn warn(&mut self, mut warning: Warning) {
        // One may name a server, such as debuginfod's.
        warning.message = secrets::mask_urls(&warning.message);
        if self.warnings.len() >= MAX_WARNINGS && !self.warnings.contains(&warning) {
            warning.message = format!(
                "there were more than {MAX_WARNINGS} warnings; further ones of this kind are left out"
            );
        }
        if self.warnings.insert(warning.clone()) {
            self.write(|writer| writer.add(Record::Warning(warning)));
        }
    }

    pub(crate) fn flush(&mut self) {
        self.write(Writer::flush);
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    /// Whether all that was added has been taken.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }

    pub(crate) fn finish(self, end: End) -> io::Result<()> {
        self.check()?;
        self.writer.finish(end).map(drop)
    }
}
